"""Run each policy's best setting on fresh seeds, and write the board of their comparison."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayes_oasm import statistics, variants
from bayes_oasm.reporting.document import Document
from bayes_oasm.reporting.files import remove, write_csv, write_figure
from bayes_oasm.reporting.text import counted, listed
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.system import PathLike, replacing
from bayes_oasm.simulation.compare import compare
from bayes_oasm.simulation.results import Results
from bayes_oasm.studies import figures, report
from bayes_oasm.studies.cells import Cells
from bayes_oasm.studies.identity import Cell, replanned, versions
from bayes_oasm.studies.scores import Scores, floor_regrets, scored, span_of
from bayes_oasm.studies.store import Store
from bayes_oasm.studies.study import Entry, Study
from bayes_oasm.studies.tuning import one_setting_for_all, tuned_on_each_problem
from bayes_oasm.studies.workers import AnyExecutor, kept_running

BOARD_FILES = (
    *(f"board.{suffix}" for suffix in ("csv", "tex", "html", "png", "pdf", "svg")),
    *("ranking.csv", "ranking.tex", "board-regret.tex", "fresh-runs.csv"),
)
(_UNIFORM,) = Entry("uniform", "variants.uniform", {}, [], "the floor").points()


class Board:
    """Tuned policies on fresh seeds, from `benchmark` or `Sweep.confirm`. Print it for a summary.

    A run's score is (return - uniform) / (oracle - uniform), with both ends averaged over all runs
    of its problem. It may exceed 1, since the oracle is greedy.

    Attributes
    ----------
    baseline : str
    out, computed, reused, errors, interrupted
        As for `Sweep`, of the fresh cells.
    """

    def __init__(self, scores: Scores, warnings: list[str], facts: dict[str, str]) -> None:
        self._scores, self._warnings, self._facts = scores, warnings, facts
        self.baseline, cells = scores.baseline, scores.cells
        self.out, self.computed, self.reused = cells.out, cells.computed, cells.reused
        self.errors, self.interrupted = cells.errors, cells.interrupted

    def __repr__(self) -> str:
        return Document("", report.summary(self._scores, self._warnings)).text()

    def _repr_html_(self) -> str:
        return self.overview().view()

    def table(self) -> pd.DataFrame:
        """Return a row for each problem and policy, with the columns of `Sweep.summary` and more.

        `score_difference` is from the baseline on the same users, so above 0 is better. Its
        interval is not widened for the number of comparisons. `p_adjusted` and `p_equal` are, and
        give the `verdict`: better, worse, equal within 0.05, or undecided. `more_runs` estimates
        what an undecided row needs. `stuck` is the share of runs that end far behind. `settings`
        has the chosen values, and `at_edge` names those at an end of their grid.
        """
        return self._scores.table.reset_index(drop=True)

    def ranking(self) -> pd.DataFrame:
        """Return a row for each policy, by its mean `score` over all problems, best first.

        `score_difference` is from the baseline, and `beats_baseline` is the share of runs with a
        higher return than the baseline's on the same users. Each of the three has a 95% interval,
        `_low` to `_high`. The last four columns count the table's verdicts.
        """
        return self._scores.ranking.copy()

    def runs(self) -> pd.DataFrame:
        """Return a row for each fresh cell and run, as `Sweep.table` does."""
        return self._scores.cells.table.copy()

    def results(self, problem: str, policy: str, seed: int | None = None) -> Results:
        """Play a policy's fresh runs again beside the baseline's, and return every pick.

        Parameters
        ----------
        problem : str
            Its name, or if it has axes its title in the report, such as "generated (items=100)".
        policy : str
        seed : int, optional
            One of the fresh seeds. The default is the first.
        """
        problems, cells = {one.title: one for one in self._scores.problems}, self._scores.cells
        runs = problems[checks.choice("problem", problem, problems)].policies
        seeds = cells.study.seeds
        if seed is not None and checks.seed(seed) not in seeds:
            raise ValueError(f"seed {seed} is not one of the fresh seeds, {listed(seeds)}")
        place = 0 if seed is None else seeds.index(seed)
        names = self.baseline, checks.choice("policy", policy, runs)
        own, cell = {name: runs[name].cells[place] for name in names}, runs[policy].cells[place]
        policies = {name: one.pair.policy for name, one in own.items()}
        results = compare(cell.pair.problem, policies, cell.episodes, cell.runs, cell.seed, False)
        again = statistics.regret(results.data).isel(episode=-1).sel(policy=policy).values
        before = cells.figure("regret", [cell])
        # Another machine's rounding may change a pick here and there, but not most runs.
        if not results.interrupted and np.mean(abs(again - before) > 1e-6 * abs(before)) > 0.5:
            raise ValueError(
                f"{cell} no longer plays as it did. Has something that its code reads changed? "
                "Run the study again"
            )
        return results

    def latex(self, kind: str = "table") -> str:
        """Return a `tabular` for pdfLaTeX with the package booktabs, or one for each page.

        Parameters
        ----------
        kind : "table", "ranking" or "regret"
            The paired differences, the ranking, or the regrets with a column for each problem.
        """
        return report.LATEX[checks.choice("kind", kind, report.LATEX)](self._scores)

    def plot(self, kind: str = "ranking") -> Figure:
        """Draw the policies in the colours of their families, with yours marked.

        Parameters
        ----------
        kind : "ranking", "runs", "curves" or "tuning"
            The differences in score from the baseline, over all problems. Or for each problem: a
            dot for each run, the regret over the episodes, or the score of each setting.
        """
        import matplotlib.pyplot as plt

        draw = figures.KINDS[checks.choice("kind", kind, figures.KINDS)]
        draw(self._scores, figure := plt.figure(layout="constrained"))
        return figure

    def report(self, path: PathLike) -> None:
        """Write one self-contained HTML page."""
        report.page(self._scores, self._warnings, self._facts).write(path)

    def overview(self) -> Document:
        """Return what the command prints, and a notebook shows."""
        return report.overview(self._scores, self._warnings)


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
    store, tuned = Store(tuning.out), tuned_on_each_problem(tuning)
    with kept_running(executor) as running:
        if not per_problem:
            floors = floor_cells(tuning.study, tuning.planned)
            if (played := store.run(tuning.study, floors, running, progress)).interrupted:
                raise KeyboardInterrupt
            spans = np.array(list(map(span_of, floor_regrets(played, floors))))
            tuned = one_setting_for_all(tuned, spans)
        best = [own.best.cells[0] for policies in tuned for own in policies]
        planned = [cell for one in best for cell in replanned(fresh, one)]
        floors = floor_cells(fresh, tuning.planned)
        cells = replace(store.run(fresh, floors + planned, running, progress), planned=planned)
    facts = study_facts(tuning, cells, per_problem)
    return written_board(scored(tuned, cells, floors, {}), tuning, facts, formats)


def floor_cells(study: Study, planned: list[Cell]) -> list[Cell]:
    """Return the cells of uniform picks, for each problem of these cells and the study's seeds."""
    found = []
    for cell in {(x.pair.problem_point, x.episodes): x for x in planned}.values():
        pair = cell.pair._replace(policy_point=_UNIFORM, policy=variants.uniform(), arguments={})
        found += replanned(study, cell._replace(pair=pair))
    return found


def written_board(
    scores: Scores, tuning: Cells, facts: dict[str, str], formats: Sequence[str]
) -> Board:
    """Return the board, once its files are written."""
    board, out = Board(scores, list(_warnings(tuning, scores)), facts), tuning.out
    tables = {"board": scores.table, "ranking": scores.ranking, "fresh-runs": scores.cells.table}
    for name, rows in tables.items():
        write_csv(out / f"{name}.csv", rows)
    for kind, name in (("table", "board"), ("ranking", "ranking"), ("regret", "board-regret")):
        with replacing(out / f"{name}.tex") as path:
            path.write_text(board.latex(kind), "utf-8")
    remove(out, "board")
    figures.ranking(scores, figure := Figure(layout="constrained"))
    write_figure(figure, out, "board", formats, dpi=120)
    board.report(out / "board.html")
    scores.cells.warn("fresh-runs.csv")
    return board


def study_facts(tuning: Cells, fresh: Cells, per_problem: bool) -> dict[str, str]:
    """Return how the settings were chosen and confirmed, and among which."""

    def sized(cells: Iterable[Cell]) -> str:
        runs: dict[int, set[int]] = {}
        for cell in cells:
            runs.setdefault(cell.seed, set()).add(cell.runs)
        return ", and ".join(
            f"{f'{min(x)} to ' if len(x) > 1 else ''}{counted(max(x), 'run')} of seed {seed}"
            for seed, x in runs.items()
        )

    facts = {
        "Episodes": ", ".join(f"{count:,}" for count in tuning.study.episodes),
        "Chosen on": sized(tuning.planned),
        "Settings": "the best on each problem" if per_problem else "one for all problems",
        "Confirmed on": sized(fresh.planned),
        "Versions": ", ".join(f"{name} {number}" for name, number in versions().items()),
    }
    for entry in tuning.study.policies:
        points = [x.pair.policy_point for x in tuning.planned if x.pair.policy_point.entry is entry]
        values = {key: dict.fromkeys(str(x.labels[key]) for x in points) for key in entry.values}
        options = "; ".join(f"{key}: {', '.join(own)}" for key, own in values.items())
        facts[f"Grid of {entry.name}"] = options or "its defaults"
    return facts


def _warnings(tuning: Cells, scores: Scores) -> Iterator[str]:
    """Yield what failed or warned, in the sweep and on the fresh seeds."""
    if failed := tuning.errors:
        first = next(iter(failed))
        yield (
            f"{counted(len(failed), 'cell')} of the sweep failed, so a best setting may have "
            f"been passed over. The first is {first}: {failed[first]}"
        )
    if (cells := scores.cells).interrupted:
        yield "The confirmation was interrupted, so some rows lack runs. Start it again to finish."
    elif unscored := [one.title for one in scores.problems if np.isnan(one.span)]:
        yield (
            f"There are no scores on {listed(unscored)}: the oracle earns no more than uniform "
            "picks there, or those failed. The ranking leaves that out."
        )
    yield from (f"{cell} failed: {error}" for cell, error in cells.errors.items())
    yield from cells.warnings()
