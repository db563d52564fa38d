"""Choose each policy's best setting on a sweep's seeds, run it on fresh ones, and test."""

import bisect
import math
from collections.abc import Iterator, Sequence
from typing import TypeGuard

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import ndtr, stdtr, stdtrit

from bayes_oasm.reporting.document import Document, Text
from bayes_oasm.reporting.files import remove, write_csv, write_figure
from bayes_oasm.reporting.text import counted
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.system import PathLike, replacing
from bayes_oasm.statistics import LEVEL, POWER
from bayes_oasm.studies import report
from bayes_oasm.studies.cells import METRICS, Cells, standing
from bayes_oasm.studies.identity import Cell, replanned, versions
from bayes_oasm.studies.report import BASELINE, BETTER, TIED, UNDECIDED, WORSE
from bayes_oasm.studies.study import Point, Study, spelt, title
from bayes_oasm.studies.workers import AnyExecutor

BOARD_FILES = (
    *(f"board.{suffix}" for suffix in ("csv", "tex", "html", "png", "pdf", "svg")),
    *("ranking.csv", "ranking.tex", "board-regret.tex", "fresh-runs.csv"),
)
_RESAMPLES, _AT_ONCE = 2000, 50
_MOST_RUNS = 10**9


class Board:
    """Tuned policies on fresh seeds, from `Sweep.confirm`. Print it for the findings.

    Attributes
    ----------
    baseline : str
    out, computed, reused, errors, interrupted
        As for `Sweep`, of the fresh cells.
    """

    def __init__(
        self,
        cells: Cells,
        table: pd.DataFrame,
        ranking: pd.DataFrame,
        warnings: list[str],
        facts: dict[str, str],
    ) -> None:
        self._cells, self._table, self._ranking = cells, table, ranking
        self._warnings, self._facts = warnings, facts
        self.baseline = report.baseline_of(self._table)
        self.out, self.computed, self.reused = cells.out, cells.computed, cells.reused
        self.errors, self.interrupted = cells.errors, cells.interrupted

    def __repr__(self) -> str:
        findings = report.findings(self._table, self._ranking, self._warnings)
        return "\n".join(Document("", [Text(finding)]).text() for finding in findings)

    def _repr_html_(self) -> str:
        return report.overview(self._table, self._ranking, self._warnings).view()

    def table(self) -> pd.DataFrame:
        """Return a row for each problem and policy, with the columns of `Sweep.summary` and more.

        `difference` is in per-step return from the baseline, so above 0 is better. Its interval is
        not widened for the number of comparisons. `p_adjusted` is, by Holm's rule over the whole
        table, and gives the `verdict`. `more_runs` estimates what an undecided row needs.
        `settings` has the chosen values, and `at_edge` names those at an end of their grid.
        """
        return self._table.reset_index(drop=True)

    def ranking(self) -> pd.DataFrame:
        """Return a row for each policy over all problems, best first, with 95% bootstrap intervals.

        Each run's regret is divided by the baseline's mean absolute regret on that problem. `iqm`
        and `mean` are the interquartile mean and the mean of those, less the baseline's, so below 0
        is better. `beats_baseline` is the share of runs with less regret than the baseline on the
        same users. `better` and `worse` count the table's verdicts.
        """
        return self._ranking.copy()

    def runs(self) -> pd.DataFrame:
        """Return a row for each fresh cell and run, as `Sweep.table` does."""
        return self._cells.table.copy()

    def latex(self, kind: str = "table") -> str:
        """Return a `tabular` for LaTeX with the package booktabs.

        Parameters
        ----------
        kind : "table", "ranking" or "regret"
            The paired differences, the ranking, or the regrets with a column for each problem.
        """
        return report.LATEX[checks.choice("kind", kind, report.LATEX)](self._table, self._ranking)

    def plot(self) -> Figure:
        """Draw the ranking, and every policy's difference from the baseline on every problem."""
        import matplotlib.pyplot as plt

        return report.draw(self._table, self._ranking, plt.figure(layout="constrained"))

    def report(self, path: PathLike) -> None:
        """Write one self-contained HTML page."""
        self.document().write(path)

    def document(self) -> Document:
        """Return what the page shows, and the command prints."""
        return report.document(self._table, self._ranking, self._warnings, self._facts)


def confirm(
    tuning: Cells,
    fresh: Study,
    executor: AnyExecutor,
    *,
    per_problem: bool,
    progress: bool,
    formats: Sequence[str],
) -> Board:
    """Run the best settings on the fresh study's seeds, and write the board beside the sweep."""
    if tuning.interrupted:
        raise ValueError("the sweep was interrupted. Run it again to its end before you confirm it")
    planned, out = replanned(fresh, _best_settings(tuning, per_problem)), tuning.out
    cells = Cells.run(fresh, planned, out, executor, progress)
    table, ranking = _compared(cells)
    warnings, facts = list(_warnings(tuning, cells)), _facts(tuning.study, fresh, per_problem)
    board = Board(cells, table, ranking, warnings, facts)
    for name, rows in {"board": table, "ranking": ranking, "fresh-runs": cells.table}.items():
        write_csv(out / f"{name}.csv", rows)
    for kind, name in (("table", "board"), ("ranking", "ranking"), ("regret", "board-regret")):
        with replacing(out / f"{name}.tex") as path:
            path.write_text(board.latex(kind), "utf-8")
    remove(out, "board")
    figure = report.draw(table, ranking, Figure(layout="constrained"))
    write_figure(figure, out, "board", formats, dpi=120)
    board.report(out / "board.html")
    cells.warn("fresh-runs.csv")
    return board


def _best_settings(tuning: Cells, per_problem: bool) -> list[Cell]:
    """Return a cell of the chosen setting for each problem and then each policy."""
    study, cells = tuning.study, tuning.planned
    regrets = tuning.table["regret"].to_numpy(float).reshape(len(cells), study.runs)
    # The cells come by problem, setting, episodes and seed. A number of episodes makes a problem.
    counts = [len(entry.points()) for entry in study.policies]
    settings, seeds = sum(counts), len(study.seeds)
    as_planned = np.arange(len(cells)).reshape(-1, settings, len(study.episodes), seeds)
    places = as_planned.swapaxes(1, 2).reshape(-1, settings, seeds)
    problems, chosen = np.arange(len(places)), []
    for own in np.split(places, np.cumsum(counts)[:-1], axis=1):
        best = _best(regrets[own].reshape(len(problems), -1, seeds * study.runs), per_problem)
        chosen.append(own[problems, best, 0])
    return [cells[place] for place in np.transpose(chosen).ravel()]


def _best(regrets: Floats, per_problem: bool) -> list[int]:
    """Return the setting for each problem, from one policy's (problems, settings, runs)."""

    def least(settings: Floats) -> int:
        return min(range(len(settings)), key=lambda place: standing(settings[place]))

    best = [least(settings) for settings in regrets]
    if per_problem:
        return best
    scale = regret_scale(regrets[np.arange(len(best)), best])
    relative = regrets / np.where(scale > 0, scale, 1)[:, None]
    return [least(relative.swapaxes(0, 1))] * len(best)


def _compared(cells: Cells) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the table of paired differences, indexed by the problems' titles, and the ranking."""
    study, table = cells.study, cells.summary()
    names = [entry.name for entry in study.policies]
    tested = (table["policy"] != study.baseline).to_numpy()
    base = int(np.argmin(tested))
    problems = len(table) // len(names)
    returns, regrets = (
        cells.table[name].to_numpy(float).reshape(problems, len(names), -1) for name in METRICS
    )
    gaps = [row[np.isfinite(row)] for row in np.concatenate(returns - returns[:, [base]])]
    p_values, adjusted = np.full((2, len(table)), np.nan)
    p_values[tested] = np.array([paired_p(row) for row in gaps])[tested]
    adjusted[tested] = holm(p_values[tested])
    verdicts = np.where(
        tested, [_verdict(*row) for row in zip(gaps, adjusted, strict=True)], BASELINE
    )
    more = [
        more_runs(row, tested.sum()) if verdict == UNDECIDED else np.nan
        for row, verdict in zip(gaps, verdicts, strict=True)
    ]
    table = table.assign(p_value=p_values, p_adjusted=adjusted, verdict=verdicts, more_runs=more)

    chosen = [cell for cell in cells.planned if cell.seed == study.seeds[0]]  # one for each row
    points, place = [cell.pair.policy_point for cell in chosen], table.columns.get_loc("runs")
    table.insert(place, "settings", [spelt(point.settings) for point in points])
    table.insert(place + 1, "at_edge", [_edges(point) for point in points])
    table.index = [_problem_title(cell, study) for cell in chosen]

    ranking = pd.DataFrame({"policy": names} | overall(regrets, base))
    for verdict in (BETTER, WORSE):
        ranking[verdict] = (verdicts.reshape(problems, -1) == verdict).sum(axis=0)
    ranking.insert(0, "rank", ranking["iqm"].rank(method="min").astype("Int64"))
    return table, ranking.sort_values("iqm", kind="stable", ignore_index=True)


def _verdict(gaps: Floats, p_adjusted: float) -> str:
    if p_adjusted < 1 - LEVEL:
        return BETTER if gaps.mean() > 0 else WORSE
    return TIED if len(gaps) > 1 and not gaps.any() else UNDECIDED


def _edges(point: Point) -> str:
    """Name the options whose value is the least or the largest of several numbers."""
    found = []
    for name in point.entry.axes:
        values, value = point.entry.values[name], point.options[name]
        numbers = [x for x in values if _is_number(x)]
        if len(numbers) > 1 and _is_number(value):
            ends = {"lowest": min(numbers), "highest": max(numbers)}
            found += [f"{end} {name}" for end, number in ends.items() if value == number]
    return ", ".join(found)


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _problem_title(cell: Cell, study: Study) -> str:
    point = cell.pair.problem_point
    episodes = {"episodes": cell.episodes} if len(study.episodes) > 1 else {}
    return title(point.entry.name, point.settings | episodes)


def _warnings(tuning: Cells, cells: Cells) -> Iterator[str]:
    """Yield what failed or warned, in the sweep and on the fresh seeds."""
    if failed := tuning.errors:
        first = next(iter(failed))
        yield (
            f"{counted(len(failed), 'cell')} of the sweep failed, so a best setting may have "
            f"been passed over. The first is {first}: {failed[first]}"
        )
    if cells.interrupted:
        yield "The confirmation was interrupted, so some rows lack runs. Start it again to finish."
    yield from (f"{cell} failed: {error}" for cell, error in cells.errors.items())
    yield from cells.warnings()


def _facts(study: Study, fresh: Study, per_problem: bool) -> dict[str, str]:
    """Return how the settings were chosen and confirmed, and among which."""

    def sized(one: Study) -> str:
        return f"{counted(one.runs, 'run')} of seed {', and of '.join(map(str, one.seeds))}"

    facts = {
        "Episodes": ", ".join(f"{count:,}" for count in study.episodes),
        "Chosen on": sized(study),
        "Settings": "the best on each problem" if per_problem else "one for all problems",
        "Confirmed on": sized(fresh),
        "Versions": ", ".join(f"{name} {number}" for name, number in versions().items()),
    }
    for entry in study.policies:
        points = entry.points()
        values = {key: dict.fromkeys(str(x.labels[key]) for x in points) for key in entry.values}
        options = "; ".join(f"{key}: {', '.join(own)}" for key, own in values.items())
        facts[f"Grid of {entry.name}"] = options or "its defaults"
    return facts


# Tests and aggregates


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
