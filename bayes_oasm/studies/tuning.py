"""Choosing a policy's setting: among those that a sweep tried, or by a race."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeGuard

import numpy as np

from bayes_oasm.runtime.checks import Floats
from bayes_oasm.studies.cells import Cells, standing
from bayes_oasm.studies.identity import Cell, Pair, cells_of
from bayes_oasm.studies.names import resolve
from bayes_oasm.studies.sources import Sources
from bayes_oasm.studies.study import Point, Study

_MOST_ADDED = 3  # values beyond a grid's edges
_HOPELESS = 4.0  # standard errors behind the leader


class Setting(NamedTuple):
    """One setting of a policy on one problem, with its cells and each of their runs' regret."""

    cells: list[Cell]
    regrets: Floats

    @property
    def point(self) -> Point:
        return self.cells[0].pair.policy_point

    def behind(self, other: "Setting") -> Floats:
        """Return by how much more regret it had, in each run that both played."""
        runs = min(len(self.regrets), len(other.regrets))
        return self.regrets[:runs] - other.regrets[:runs]


class Tuned(NamedTuple):
    """The settings that a policy tried on one problem, and the chosen one."""

    settings: list[Setting]
    best: Setting

    @classmethod
    def from_settings(cls, settings: list[Setting]) -> "Tuned":
        return cls(settings, min(settings, key=lambda one: standing(one.regrets)))

    def along(self, axis: str) -> list[Setting]:
        """Return the settings that differ from the best in that option alone, numbers in order."""
        others = {k: x for k, x in self.best.point.labels.items() if k != axis}.items()
        line = [one for one in self.settings if others <= one.point.labels.items()]
        if all(_is_number(one.point.options[axis]) for one in line):
            line.sort(key=lambda one: one.point.labels[axis])
        return line

    def edges(self) -> Iterator[tuple[str, str, float, float]]:
        """Yield each option whose best value is the lowest or highest, with it and the next."""
        for axis in self.best.point.entry.axes:
            values = (one.point.options[axis] for one in self.along(axis))
            numbers = sorted(filter(_is_number, values))
            if len(numbers) > 1 and _is_number(best := self.best.point.options[axis]):
                if best == numbers[0]:
                    yield axis, "lowest", best, numbers[1]
                if best == numbers[-1]:
                    yield axis, "highest", best, numbers[-2]


def tuned_on_each_problem(tuning: Cells) -> list[list[Tuned]]:
    """Return each problem's policies. A number of episodes makes a problem."""
    found: dict[tuple[Point, int], dict[str, dict[Point, list[Cell]]]] = {}
    for cell in tuning.planned:
        policies = found.setdefault((cell.pair.problem_point, cell.episodes), {})
        settings = policies.setdefault(cell.pair.policy_point.entry.name, {})
        settings.setdefault(cell.pair.policy_point, []).append(cell)
    return [
        [
            Tuned.from_settings([Setting(x, tuning.figure("regret", x)) for x in settings.values()])
            for settings in policies.values()
        ]
        for policies in found.values()
    ]


def one_setting_for_all(tuned: list[list[Tuned]], spans: Floats) -> list[list[Tuned]]:
    """Give each policy its setting with the best mean score, from each problem's unit of score."""

    def best(on_problems: Sequence[Tuned]) -> int:
        regrets = np.array([[one.regrets for one in own.settings] for own in on_problems])
        shares = (regrets / spans[:, None, None]).swapaxes(0, 1)
        return min(range(len(shares)), key=lambda place: standing(shares[place]))

    places = [best(on_problems) for on_problems in zip(*tuned, strict=True)]
    return [
        [own._replace(best=own.settings[place]) for own, place in zip(row, places, strict=True)]
        for row in tuned
    ]


class Round(NamedTuple):
    """The runs that the settings still in a race play next."""

    runs: int
    seed: int


class Race:
    """Tunes one policy on one problem by successive halving (Karnin, Koren and Somekh, 2013).

    After each round the better half of the settings goes on, and at least two, unless they are
    hopeless. A leader at an edge of its grid gets a neighbour beyond it, who first catches up.
    """

    def __init__(self, study: Study, first: list[Cell], rounds: list[Round]) -> None:
        self._study, self._rounds, self._played = study, rounds, 1
        self._planned = {
            (cell.pair.policy_point, Round(cell.runs, cell.seed)): cell for cell in first
        }
        self._cells: dict[Point, list[Cell]] = {}
        self._most_settings = len(first) + _MOST_ADDED
        self._running = [self._caught_up(cell.pair) for cell in first]

    @property
    def cells(self) -> list[Cell]:
        """All that the race has asked for so far, by setting."""
        return list(itertools.chain(*self._cells.values()))

    def advance(self, played: Cells) -> bool:
        """Read the results of `cells`, and tell whether there are now more of them."""
        settings = [Setting(x, played.figure("regret", x)) for x in self._cells.values()]
        tuned = Tuned.from_settings(settings)
        if len(settings) < self._most_settings and self._widen(tuned):
            return True
        running = [one for one in settings if one.point in self._running]
        running.sort(key=lambda one: standing(one.regrets))
        half = running[: max(2, math.ceil(len(running) / 2))]
        half = [one for one in half if not _is_hopeless(one.behind(half[0]))]
        if len(half) < 2 or self._played == len(self._rounds):
            return False
        self._played += 1
        self._running = [self._caught_up(one.cells[0].pair) for one in half]
        return True

    def _caught_up(self, pair: Pair) -> Point:
        """Ask for the setting's cells of all rounds so far."""
        own = self._cells.get(point := pair.policy_point, [])
        for runs, seed in self._rounds[len(own) : self._played]:
            planned = self._planned.get((point, Round(runs, seed)))
            sized = replace(self._study, runs=runs, seeds=[seed])
            own = [*own, planned or next(cells_of(sized, [pair]))]
        self._cells[point] = own
        return point

    def _widen(self, tuned: Tuned) -> bool:
        """Go on by the ratio of the last two values, if the policy takes such a value."""
        pair = tuned.best.cells[0].pair
        for axis, _, best, before in tuned.edges():
            if best * before > 0 and (value := _rounded(best * best / before, best)) != best:
                point = pair.policy_point.moved(axis, value)
                with suppress(ValueError):
                    sources = Sources(self._study.folder)
                    made = resolve(point.entry.kind, point.options, pair.problem, sources=sources)
                    wider = Pair(
                        pair.problem_point, point, pair.problem, made.policy, made.arguments
                    )
                    self._running.append(self._caught_up(wider))
                    return True
        return False


def run_races(races: list[Race], play: Callable[[list[Cell]], Cells]) -> None:
    """Take all to their ends. They go together, so that an executor has many cells at a time."""
    while races:
        played = play([cell for race in races for cell in race.cells])
        races = [race for race in races if race.advance(played)]


def _is_hopeless(behind: Floats) -> bool:
    error = behind.std(ddof=1) / math.sqrt(len(behind))
    return not behind.mean() <= _HOPELESS * error  # so with NaN too


def _rounded(value: float, like: float) -> float:
    """Return a value with a short label, which is an integer if it can be and `like` is one."""
    value = float(f"{value:.4g}")
    return int(value) if isinstance(like, int) and value.is_integer() else value


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
