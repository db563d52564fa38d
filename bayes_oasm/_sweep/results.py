"""What a sweep found."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from bayes_oasm._base import checks
from bayes_oasm._base.system import replacing
from bayes_oasm._display import spreadsheet
from bayes_oasm._sweep import tables
from bayes_oasm._sweep.cells import Cell, CellNote
from bayes_oasm._sweep.study import Study, check_baseline

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NOT_RUN = "not run, since the sweep was interrupted"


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

    def __init__(
        self,
        study: Study,
        cells: list[Cell],
        outcomes: Mapping[str, CellNote | str],
        reused: int,
        out: Path,
    ) -> None:
        self._study, self._grid = study, tables.Grid.from_study(study)
        self._table = tables.tidy(self._grid, cells, outcomes)
        self.out, self.reused = out, reused
        self.computed = sum(isinstance(outcome, CellNote) for outcome in outcomes.values()) - reused
        self.interrupted = NOT_RUN in outcomes.values()
        self.errors = {
            str(cell): outcome
            for cell in cells
            if isinstance(outcome := outcomes[cell.key], str) and outcome != NOT_RUN
        }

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
            A policy with one setting. Adds the `difference` in per-step return from it on the same
            problem, paired by seed and run. The default is the study's, if it has one.
        """
        if baseline is not None:
            check_baseline(baseline, self._study.policies)
        return tables.summarise(self._grid, self._table, baseline or self._study.baseline)

    def plot(self, axis: str | None = None, metric: str = "regret") -> "Figure":
        """Draw a figure at the last episode against an axis, with 95% confidence intervals.

        Parameters
        ----------
        axis : str, optional
            One of `axes`, or "policy". The default is the first.
        metric : "regret" or "return"
        """
        import matplotlib.pyplot as plt

        from bayes_oasm._sweep import plots

        axes = [*self.axes, "policy"]
        axis = axes[0] if axis is None else checks.choice("axis", axis, axes)
        metric = "return" if metric == "per_step_return" else metric
        checks.choice("metric", metric, plots.METRICS)
        figure = plt.figure(layout="constrained")
        plots.draw(figure, self._grid, self.summary(), axis, metric)
        return figure


def write_files(found: Sweep, grid: tables.Grid) -> None:
    """Write the tables and the plots to the sweep's folder."""
    from matplotlib.figure import Figure

    from bayes_oasm._sweep import plots

    summary = found.summary()
    spreadsheet.write(found.out / "table.csv", found.table())
    spreadsheet.write(found.out / "summary.csv", summary)
    for metric in plots.METRICS:
        for path in found.out.glob(f"{metric}-by-*.png"):  # an earlier grid's would mislead
            path.unlink()
        for axis in (found.axes or ["policy"]) if summary["runs"].any() else []:
            figure = Figure(layout="constrained")
            plots.draw(figure, grid, summary, axis, metric)
            with replacing(found.out / f"{metric}-by-{axis}.png") as path:
                figure.savefig(path, dpi=120)
