"""Run a study's missing cells, and gather what they found."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayes_oasm.reporting.files import remove, write_csv, write_figure
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.system import PathLike, as_path
from bayes_oasm.studies import tables
from bayes_oasm.studies.board import Board
from bayes_oasm.studies.cells import NOT_RUN, CellNote, plan
from bayes_oasm.studies.confirm import Request, Tuning, confirm
from bayes_oasm.studies.sources import Sources
from bayes_oasm.studies.study import Study, read_study
from bayes_oasm.studies.workers import (
    ExecutorFactory,
    checked_executor,
    errors_of,
    run_cells,
    warn_of,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Sweep:
    """The tables and plots of a study. Get one from `sweep`.

    Attributes
    ----------
    out : Path
        The folder with the tables, plots and cells.
    computed, reused : int
        How many cells this call finished, and how many it found finished.
    errors : dict
        From the description of each failed cell to what went wrong.
    interrupted : bool
        Whether Ctrl-C left cells that were not run.
    """

    def __init__(self, tuning: Tuning, reused: int, out: Path) -> None:
        self._tuning, study, cells, outcomes = tuning, tuning.study, tuning.cells, tuning.outcomes
        self._study, self._grid = study, tables.Grid.from_study(study)
        self._table = tables.tidy(self._grid, cells, outcomes)
        self.out, self.reused = out, reused
        self.computed = sum(isinstance(outcome, CellNote) for outcome in outcomes.values()) - reused
        self.interrupted = NOT_RUN in outcomes.values()
        self.errors = errors_of(cells, outcomes)

    def __repr__(self) -> str:
        counts = f"computed={self.computed}, reused={self.reused}, failed={len(self.errors)}"
        return f"Sweep({str(self.out)!r}, {counts}{', interrupted' * self.interrupted})"

    @property
    def axes(self) -> list[str]:
        """The columns in which a problem or a policy takes several values, but for the seed."""
        grid, table = self._grid, self._table
        sides = (("problem", grid.world[1:]), ("policy", grid.player[1:]))
        return [
            name
            for owner, names in sides
            for name in names
            if table.groupby(owner)[name].nunique().max() > 1
        ]

    def table(self) -> pd.DataFrame:
        """Return a row for each cell and run, with a column for each axis.

        `per_step_return`, `regret`, `oracle_return`, `divergences` and `failures` are as in
        `Results.summary`, for one run. `error` is empty unless the cell failed or was not run.
        `cell` is its file in `out`, which `load` opens.
        """
        return self._table.copy()

    def summary(self, baseline: str | None = None) -> pd.DataFrame:
        """Return a row for each point of the grid, with means over the runs of all seeds.

        Each mean has a standard error (`_se`) and a 95% interval (`_low`, `_high`).

        Parameters
        ----------
        baseline : str, optional
            A policy. Adds the `difference` in per-step return from it on the same problem, paired
            by seed and run, and from its best setting there if it has several. The default is the
            study's, if it has one.
        """
        if baseline is not None:
            checks.choice("baseline", baseline, [entry.name for entry in self._study.policies])
        return tables.summarise(self._grid, self._table, baseline or self._study.baseline)

    def confirm(
        self,
        baseline: str | None = None,
        *,
        per_problem: bool = True,
        runs: int | None = None,
        seed: int | Iterable[int] | None = None,
        executor: Any = None,
    ) -> Board:
        """Run each policy's best setting on fresh seeds, and compare it with the baseline's.

        The best of many settings looks better than it is on the seeds that chose it. The new cells
        are kept and reused like the sweep's, and the board's files are written to `out`.

        Parameters
        ----------
        baseline : str, optional
            A policy, which is tuned like the others. The default is the study's, or else the first.
        per_problem : bool
            Whether to take the setting with the least mean regret on each problem. Otherwise one
            serves all: that with the least mean, over problems, of its regret over the best one's.
        runs : int, optional
            For each fresh seed. The default is the study's.
        seed : int or list of int, optional
            The fresh seeds, which the study must not have. The default is each of its own plus
            1,000,000.
        executor : optional
            As for `sweep`. The sweep's own is not kept, since it may have been shut down.

        Returns
        -------
        Board
            After Ctrl-C, with the cells that were finished.
        """
        checked = checked_executor(executor)
        request = Request.checked(self._study, baseline, per_problem, runs, seed)
        return confirm(self._tuning, request, self.out, lambda: nullcontext(checked))

    def plot(self, axis: str | None = None, metric: str = "regret") -> "Figure":
        """Draw a figure at the last episode against an axis, with 95% confidence intervals.

        Parameters
        ----------
        axis : str, optional
            One of `axes`, or "policy". The default is the first.
        metric : "regret" or "return"
        """
        import matplotlib.pyplot as plt

        from bayes_oasm.studies import plots

        axes = [*self.axes, "policy"]
        axis = axes[0] if axis is None else checks.choice("axis", axis, axes)
        metric = "return" if metric == "per_step_return" else metric
        checks.choice("metric", metric, plots.METRICS)
        figure = plt.figure(layout="constrained")
        plots.draw(figure, self._grid, self.summary(), axis, metric)
        return figure


def tuning_of(found: Sweep) -> Tuning:
    """Return what a confirmation starts from."""
    return found._tuning  # noqa: SLF001


def write_files(found: Sweep, grid: tables.Grid, formats: Sequence[str] | None) -> None:
    """Write the tables, and the plots as PNG and in those formats, to the sweep's folder."""
    from matplotlib.figure import Figure

    from bayes_oasm.studies import plots

    summary = found.summary()
    write_csv(found.out / "table.csv", found.table())
    write_csv(found.out / "summary.csv", summary)
    for metric in plots.METRICS:
        remove(found.out, f"{metric}-by-*")  # an earlier grid's would mislead
        if formats is None:
            continue
        for axis in (found.axes or ["policy"]) if summary["runs"].any() else []:
            figure = Figure(layout="constrained")
            plots.draw(figure, grid, summary, axis, metric)
            write_figure(figure, found.out, f"{metric}-by-{axis}", formats, dpi=120)


def sweep(
    study: PathLike | Mapping[str, Any],
    out: PathLike | None = None,
    executor: Any = None,
    progress: bool = True,
) -> Sweep:
    """Run a grid of problems, policies, settings and seeds, except for the cells already in `out`.

    A cell is one policy on one problem with one seed. Its result is that of `compare`, wherever
    it ran. It is reused only while its arrays, its settings, what your functions trace to, and the
    versions of this package, JAX and NumPyro stay the same.

    Parameters
    ----------
    study : path of a TOML file, or a dict of the same form
        `policies` and `problems` map names to options, and a list of values is an axis of the
        grid. `episodes`, `runs`, `seed` and `baseline` apply to all. A dict may also hold
        problems, policies and functions themselves.
    out : str or Path, optional
        Gets `table.csv`, `summary.csv`, the plots and `cells/`. The default is `out/NAME` for
        `NAME.toml`, and `out/study` for a dict.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Runs the cells. The default is one after another here, each on all cores. A process pool
        must not start by fork.
    progress : bool
        Whether to show a progress bar on standard error.

    Returns
    -------
    Sweep
        After Ctrl-C, with the cells that were finished.

    Raises
    ------
    ValueError
        For a mistake in the study, before any cell runs.

    Warns
    -----
    UserWarning
        If cells failed or were not run. The next call tries them again.
    NumericalWarning, DataWarning
        As `compare` does, also for cells that were reused.
    """
    checked = checked_executor(executor)
    return run_study(study, out, lambda: nullcontext(checked), progress)[0]


def run_study(
    given: Any,
    out: PathLike | None,
    make_executor: ExecutorFactory,
    progress: bool,
    formats: Sequence[str] | None = (),
) -> tuple[Sweep, Study]:
    """Sweep, and call `make_executor` for an executor only once there is work for one.

    With None as the `formats`, no plots are written.
    """
    study = read_study(given)
    path = study.document.path
    folder = Path("out", path.stem if path else "study") if out is None else as_path(out)
    sources = Sources.from_folder(study.document.folder)
    cells = plan(study, sources, progress)
    outcomes, reused = run_cells(cells, sources, folder, make_executor, progress)
    found = Sweep(Tuning(study, sources, cells, outcomes, progress), reused, folder)
    write_files(found, tables.Grid.from_study(study), formats)
    warn_of(cells, outcomes, "table.csv")
    return found, study
