"""Choose each policy's best setting on a sweep's seeds, run it on fresh ones, and test."""

import bisect
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtr, stdtrit

from bayes_oasm.reporting.board_tables import BASELINE, BETTER, TIED, UNDECIDED, WORSE, BoardSection
from bayes_oasm.reporting.text import counted
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.statistics import LEVEL, POWER
from bayes_oasm.studies import identity, tables
from bayes_oasm.studies.board import Board, write_board
from bayes_oasm.studies.cells import NOT_RUN, Cell, CellNote, replanned
from bayes_oasm.studies.sources import Sources
from bayes_oasm.studies.study import Study, Variant, title
from bayes_oasm.studies.workers import ExecutorFactory, Outcomes, errors_of, run_cells, warn_of

_RESAMPLES, _AT_ONCE = 2000, 50
_MOST_RUNS = 10**9


def paired_p(gaps: Floats) -> float:
    """Return the two-sided p-value of Student's paired test. One pair gives none."""
    if (runs := len(gaps)) < 2:
        return math.nan
    if np.ptp(gaps) <= 1e-12 * np.abs(gaps).max():
        # Rewards take few values, so a few runs may agree by luck. This is the sign test.
        return 2.0 ** (1 - runs) if gaps.any() else 1.0
    return float(2 * stdtr(runs - 1, -abs(gaps.mean()) / gaps.std(ddof=1) * math.sqrt(runs)))


def holm(p_values: Floats) -> Floats:
    """Return p-values adjusted by Holm's step-down rule. A NaN stays, and counts as a test."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    scaled = p_values[order] * np.arange(len(p_values), 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return adjusted


def more_runs(gaps: Floats, tests: int) -> float:
    """Return how many more runs would show a difference of this size, with the chance `POWER`.

    It is for the strictest of Holm's steps, and takes the observed mean and spread to be true.
    """
    if len(gaps) < 2:
        return math.nan
    tail, size, spread = (1 - LEVEL) / tests / 2, abs(gaps.mean()), gaps.std(ddof=1)

    def enough(runs: int) -> bool:
        if spread <= 1e-12 * size:
            return 2.0**-runs < tail
        needed = stdtrit(runs - 1, POWER) - stdtrit(runs - 1, tail)
        return bool(size * math.sqrt(runs) >= needed * spread)

    more = range(len(gaps) + 1, _MOST_RUNS)
    return 1 + bisect.bisect_left(more, True, key=enough) if size and enough(more[-1]) else math.inf


def regret_scale(regrets: Floats) -> Floats:
    """Return the size of the regrets along the last axis: their mean, unless some are negative."""
    return np.abs(regrets).mean(axis=-1, keepdims=True)


def overall(regrets: Floats, baseline: int) -> dict[str, Floats]:
    """Return each policy's aggregates and their intervals, from (problems, policies, runs).

    Regrets are in units of the baseline's on each problem, and each aggregate is less the
    baseline's own, so that its interval gains from the pairing.

    They follow Agarwal, Schwarzer, Castro, Courville and Bellemare (2021), whose bootstrap
    resamples each problem's runs apart. Ours resamples whole runs, since run r of every problem
    and policy has the same random numbers. Percentile intervals are too short with few runs, so
    they are taken as far out as Student's interval lies for a mean.
    """
    runs = regrets.shape[-1]
    found = _aggregates(regrets, baseline)
    bounds = np.full((2, *found.shape), np.nan)
    if runs > 1:
        chosen = np.random.default_rng(0).integers(runs, size=(_RESAMPLES, runs))
        parts = np.split(chosen, _RESAMPLES // _AT_ONCE)
        again = [_aggregates(np.moveaxis(regrets[..., part], 2, 0), baseline) for part in parts]
        tail = ndtr(math.sqrt(runs / (runs - 1)) * stdtrit(runs - 1, (1 - LEVEL) / 2))
        bounds = np.quantile(np.concatenate(again, axis=1), [tail, 1 - tail], axis=1)
    return {
        name + suffix: values[place]
        for place, name in enumerate(("iqm", "mean", "beats_baseline"))
        for suffix, values in (("", found), ("_low", bounds[0]), ("_high", bounds[1]))
    }


def _aggregates(regrets: Floats, baseline: int) -> Floats:
    """Return the three figures, as (3, ..., policies), from (..., problems, policies, runs)."""
    scales, base = regret_scale(regrets), regrets[..., [baseline], :]
    # Where the baseline has no regret at all, the worst policy's is the unit.
    worst, scale = np.fmax.reduce(scales, axis=-2, keepdims=True), scales[..., [baseline], :]
    scale = np.where(scale == 0, np.where(worst == 0, 1, worst), scale)
    relative = np.moveaxis(regrets / scale, -2, -3)
    pooled = np.sort(relative.reshape(*relative.shape[:-2], -1))
    count = pooled.shape[-1]
    mean, iqm = pooled.mean(axis=-1), pooled[..., count // 4 : count - count // 4].mean(axis=-1)
    beats = (1 + np.sign(base - regrets).mean(axis=(-3, -1))) / 2
    both = np.stack([np.where(np.isnan(mean), np.nan, iqm), mean])
    return np.stack([*(both - both[..., [baseline]]), beats])


_FRESH = 1_000_000  # from a study's seed to the fresh one


class Tuning(NamedTuple):
    """A finished sweep."""

    study: Study
    sources: Sources
    cells: list[Cell]
    outcomes: Outcomes
    progress: bool


class Request(NamedTuple):
    """The arguments of `confirm`, checked."""

    baseline: str
    per_problem: bool
    runs: int
    seeds: list[int]

    @classmethod
    def checked(
        cls, study: Study, baseline: Any, per_problem: Any, runs: Any, seed: Any
    ) -> "Request":
        names = [entry.name for entry in study.policies]
        baseline = (study.baseline or names[0]) if baseline is None else baseline
        seeds = [] if seed is None else [checks.seed(x) for x in checks.one_or_more("seed", seed)]
        if used := [x for x in seeds if x in study.seeds]:
            raise ValueError(f"seed {used[0]} is not fresh: the study chooses the settings on it")
        if len(set(seeds)) < len(seeds):
            raise ValueError("seed lists a value twice, whose runs would count twice")
        for fresh in study.seeds if seed is None else ():
            while fresh in study.seeds or fresh in seeds:
                fresh = (fresh + _FRESH) % 2**63
            seeds.append(fresh)
        return cls(
            checks.choice("baseline", baseline, names),
            checks.flag("per_problem", per_problem),
            study.runs if runs is None else checks.integer("runs", runs, 1, 2**31 - 1),
            seeds,
        )


def confirm(
    tuning: Tuning,
    request: Request,
    out: Path,
    make_executor: ExecutorFactory,
    formats: Sequence[str] = (),
) -> Board:
    """Run the fresh cells that `out` lacks, and write the board there."""
    if NOT_RUN in tuning.outcomes.values():
        raise ValueError("the sweep was interrupted. Run it again to its end before you confirm it")
    chosen = _best_settings(tuning, request.per_problem)
    cells = replanned(tuning.study._replace(runs=request.runs, seeds=request.seeds), chosen)
    outcomes, reused = run_cells(cells, tuning.sources, out, make_executor, tuning.progress)
    grid = tables.Grid.from_study(tuning.study)
    runs = tables.tidy(grid, cells, outcomes)
    table, ranking = _compared(grid, runs, chosen, request.baseline)
    section = BoardSection(
        table,
        ranking,
        [_problem_title(cell, tuning.study) for cell in chosen],
        request.baseline,
        _facts(tuning.study, request),
        list(_troubles(tuning, cells, outcomes)),
    )
    board = Board(section, runs, outcomes, reused, errors_of(cells, outcomes), out)
    write_board(board, formats)
    warn_of(cells, outcomes, "fresh-runs.csv")
    return board


def _best_settings(tuning: Tuning, per_problem: bool) -> list[Cell]:
    """Return a cell of the chosen setting for each problem and then each policy."""
    study, cells = tuning.study, tuning.cells
    missing = [np.nan] * study.runs
    notes = [tuning.outcomes[cell.key] for cell in cells]
    regrets = np.array([x.figures["regret"] if isinstance(x, CellNote) else missing for x in notes])
    # The cells come by problem, setting, episodes and seed. A number of episodes makes a problem.
    counts = [len(list(entry.variants())) for entry in study.policies]
    shape = -1, sum(counts), len(study.episodes), len(study.seeds)
    places = np.arange(len(cells)).reshape(shape).swapaxes(1, 2).reshape(-1, *shape[1::2])
    chosen = []
    for own in np.split(places, np.cumsum(counts)[:-1], axis=1):
        best = _best(regrets[own].reshape(*own.shape[:2], -1), per_problem)
        chosen.append(own[np.arange(len(own)), best, 0])
    return [cells[place] for place in np.transpose(chosen).ravel()]


def _best(regrets: Floats, per_problem: bool) -> list[int]:
    """Return the setting for each problem, from one policy's (problems, settings, runs)."""

    def least(settings: Floats) -> int:
        return min(range(len(settings)), key=lambda place: tables.standing(settings[place]))

    best = [least(settings) for settings in regrets]
    if per_problem:
        return best
    scale = regret_scale(regrets[np.arange(len(best)), best])
    relative = regrets / np.where(scale > 0, scale, 1)[:, None]
    return [least(relative.swapaxes(0, 1))] * len(best)


def _compared(
    grid: tables.Grid, runs: pd.DataFrame, chosen: list[Cell], baseline: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the table of paired differences, and the ranking."""
    names = list(dict.fromkeys(runs["policy"]))
    shape, base = (len(chosen) // len(names), len(names), -1), names.index(baseline)
    returns, regrets = (runs[name].to_numpy(float).reshape(shape) for name in tables.METRICS)
    gaps = [row[np.isfinite(row)] for row in np.concatenate(returns - returns[:, [base]])]
    table = tables.summarise(grid, runs, baseline)
    tested = (table["policy"] != baseline).to_numpy()
    p_values, adjusted = np.full((2, len(table)), np.nan)
    p_values[tested] = np.array([paired_p(row) for row in gaps])[tested]
    adjusted[tested] = holm(p_values[tested])
    verdicts = np.where(
        tested, [_verdict(*row) for row in zip(gaps, adjusted, strict=True)], BASELINE
    )
    whos = [cell.pair.who for cell in chosen]
    table.insert(len(grid.world + grid.player), "settings", [_settings(who) for who in whos])
    table.insert(len(grid.world + grid.player) + 1, "at_edge", [_edges(who) for who in whos])
    more = [
        more_runs(row, tested.sum()) if verdict == UNDECIDED else np.nan
        for row, verdict in zip(gaps, verdicts, strict=True)
    ]
    table = table.assign(p_value=p_values, p_adjusted=adjusted, verdict=verdicts, more_runs=more)
    ranking = pd.DataFrame({"policy": names} | overall(regrets, base))
    for verdict in (BETTER, WORSE):
        ranking[verdict] = (verdicts.reshape(shape[:2]) == verdict).sum(axis=0)
    ranking.insert(0, "rank", ranking["iqm"].rank(method="min").astype("Int64"))
    return table, ranking.sort_values("iqm", kind="stable", ignore_index=True)


def _verdict(gaps: Floats, p_adjusted: float) -> str:
    if p_adjusted < 1 - LEVEL:
        return BETTER if gaps.mean() > 0 else WORSE
    return TIED if len(gaps) > 1 and not gaps.any() else UNDECIDED


def _settings(who: Variant) -> str:
    return ", ".join(f"{name}={who.labels[name]}" for name in who.entry.axes)


def _edges(who: Variant) -> str:
    """Name the options whose value is the least or the largest of several numbers."""
    found = []
    for name in who.entry.axes:
        numbers = [x for x in who.entry.values[name] if type(x) in (int, float)]
        if len(numbers) > 1 and type(value := who.options[name]) in (int, float):
            ends = {min(numbers): "lowest", max(numbers): "highest"}
            found += [f"{ends[value]} {name}"] if value in ends else []
    return ", ".join(found)


def _problem_title(cell: Cell, study: Study) -> str:
    where = cell.pair.where
    axes = {name: where.labels[name] for name in where.entry.axes}
    return title(
        where.entry.name, axes | ({"episodes": cell.episodes} if study.episodes[1:] else {})
    )


def _facts(study: Study, request: Request) -> dict[str, str]:
    """Return how the settings were chosen and confirmed, and among which."""

    def sized(runs: int, seeds: list[int]) -> str:
        return f"{counted(runs, 'run')} of seed {', and of '.join(map(str, seeds))}"

    facts = {
        "Episodes": ", ".join(f"{count:,}" for count in study.episodes),
        "Chosen on": sized(study.runs, study.seeds),
        "Settings": "the best on each problem" if request.per_problem else "one for all problems",
        "Confirmed on": sized(request.runs, request.seeds),
        "Versions": ", ".join(f"{name} {number}" for name, number in identity.versions().items()),
    }
    for entry in study.policies:
        labels = [variant.labels for variant in entry.variants()]
        values = {name: dict.fromkeys(str(one[name]) for one in labels) for name in entry.values}
        options = "; ".join(f"{name}: {', '.join(own)}" for name, own in values.items())
        facts[f"Grid of {entry.name}"] = options or "its defaults"
    return facts


def _troubles(tuning: Tuning, cells: list[Cell], outcomes: Outcomes) -> Iterator[str]:
    """Yield what failed or warned, in the sweep and on the fresh seeds."""
    if failed := errors_of(tuning.cells, tuning.outcomes):
        yield (
            f"{counted(len(failed), 'cell')} of the sweep failed, so a best setting may have been "
            f"passed over. The first is {next(iter(failed))}: {next(iter(failed.values()))}"
        )
    if NOT_RUN in outcomes.values():
        yield "The confirmation was interrupted, so some rows lack runs. Start it again to finish."
    for cell, error in errors_of(cells, outcomes).items():
        yield f"{cell} failed: {error}"
    for one in cells:
        if isinstance(note := outcomes[one.key], CellNote):
            yield from (f"{one}: {words}" for words in note.warnings)
