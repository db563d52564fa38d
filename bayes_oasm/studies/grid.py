"""A sweep: a study's whole grid, with its tables and a plot along each axis."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.container import ErrorbarContainer
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from matplotlib.transforms import ScaledTranslation

from bayes_oasm.reporting.document import Document, Table, Text
from bayes_oasm.reporting.files import remove, write_csv, write_figure
from bayes_oasm.reporting.plots import colour, legend, plain
from bayes_oasm.reporting.text import decimals, shortened, with_error
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.system import PathLike, as_path, locked_folder, protect
from bayes_oasm.statistics import LEVEL
from bayes_oasm.studies.board import BOARD_FILES, Board, confirm
from bayes_oasm.studies.cells import Cells, Columns, groups
from bayes_oasm.studies.identity import plan
from bayes_oasm.studies.store import Store
from bayes_oasm.studies.study import Label, Study, read_study, title
from bayes_oasm.studies.workers import AnyExecutor, check_executor

# Each plot's column of the summary, and its label.
_METRICS = {
    "regret": ("regret", "cumulative regret"),
    "return": ("per_step_return", "per-step return"),
}
_MARKERS, _DASHES = "os^DvPX<>*", ("-", "--", ":", "-.")
_MOST_PANELS, _MOST_LISTED = 24, 48


def sweep(
    study: PathLike | Mapping[str, Any],
    out: PathLike | None = None,
    executor: AnyExecutor = None,
    progress: bool = True,
) -> "Sweep":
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
    return run_sweep(read_study(study), out, executor, progress)


def run_sweep(
    study: Study,
    out: PathLike | None,
    executor: AnyExecutor,
    progress: bool = True,
    formats: Sequence[str] = (),
) -> "Sweep":
    """Sweep, and write the plots as PNG and in those formats."""
    check_executor(executor)
    with study_folder(study, out) as folder:
        planned = plan(study, progress)
        cells = Store(folder).run(study, planned, executor, progress)
        write_tables(cells)
        found, summary = Sweep(cells, progress, formats), cells.summary()
        for metric in _METRICS if cells.computed + cells.reused else ():
            for axis in found.axes or ["policy"]:
                figure = _draw(Figure(layout="constrained"), cells.columns, summary, axis, metric)
                write_figure(figure, folder, f"{metric}-by-{axis}", formats, dpi=120)
    cells.warn("table.csv")
    return found


def study_folder(study: Study, out: PathLike | None) -> AbstractContextManager[Path]:
    """Provide the study's folder, unless it is in use or a table would replace an input there."""
    name = study.path.stem if study.path else "study"
    folder = Path("out", name) if out is None else as_path(out)
    protect(study.files, folder, ["table.csv", "summary.csv", *BOARD_FILES])
    return locked_folder(folder)


def write_tables(cells: Cells) -> None:
    """Write the tables of the runs and of their means, and remove what those outdate."""
    folder, table = cells.out, cells.out / "table.csv"
    before = table.read_bytes() if table.is_file() else None
    write_csv(table, cells.table)
    if table.read_bytes() != before:  # a board of other cells would mislead
        for path in (path for name in BOARD_FILES for path in folder.glob(name)):
            path.unlink()
    write_csv(folder / "summary.csv", cells.summary())
    for metric in _METRICS:
        remove(folder, f"{metric}-by-*")  # an earlier grid's plots would mislead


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

    def __init__(self, cells: Cells, progress: bool, formats: Sequence[str]) -> None:
        self._cells, self._progress, self._formats = cells, progress, formats
        self.out, self.computed, self.reused = cells.out, cells.computed, cells.reused
        self.errors, self.interrupted = cells.errors, cells.interrupted

    def __repr__(self) -> str:
        counts = f"computed={self.computed}, reused={self.reused}, failed={len(self.errors)}"
        return f"Sweep({str(self.out)!r}, {counts}{', interrupted' if self.interrupted else ''})"

    @property
    def axes(self) -> list[str]:
        """The columns in which a problem or a policy takes several values, but for the seed."""
        columns, table = self._cells.columns, self._cells.table
        return [
            name
            for owner, *names in (columns.of_problem, columns.of_policy)
            for name in names
            if table.groupby(owner)[name].nunique().max() > 1
        ]

    def table(self) -> pd.DataFrame:
        """Return a row for each cell and run, with a column for each axis.

        `per_step_return`, `regret`, `oracle_return`, `divergences` and `failures` are as in
        `Results.summary`, for one run. `error` is empty unless the cell failed or was not run.
        `cell` is its file in `out`, which `load` opens.
        """
        return self._cells.table.copy()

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
        return self._cells.summary(baseline)

    def confirm(
        self,
        baseline: str | None = None,
        *,
        per_problem: bool = True,
        runs: int | None = None,
        seed: int | Iterable[int] | None = None,
        executor: AnyExecutor = None,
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
            serves all: that with the best mean score.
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
        check_executor(executor)
        fresh = self._cells.study.against(baseline).fresh(runs, seed)
        with study_folder(fresh, self.out):
            return confirm(
                self._cells,
                fresh,
                executor,
                per_problem=checks.flag("per_problem", per_problem),
                progress=self._progress,
                formats=self._formats,
            )

    def plot(self, axis: str | None = None, metric: str = "regret") -> Figure:
        """Draw a figure at the last episode against an axis, with 95% confidence intervals.

        Parameters
        ----------
        axis : str, optional
            One of `axes`, or "policy". The default is the first.
        metric : "regret" or "return"
        """
        import matplotlib.pyplot as plt

        axes = [*self.axes, "policy"]
        axis = axes[0] if axis is None else checks.choice("axis", axis, axes)
        checks.choice("metric", metric, _METRICS)
        figure = plt.figure(layout="constrained")
        return _draw(figure, self._cells.columns, self.summary(), axis, metric)

    def document(self) -> Document:
        """Return what the command prints: a table of the policies for each problem."""
        columns, baseline = self._cells.columns, self._cells.study.baseline
        tables = [
            _problem_table(title(problem.pop("problem"), problem), rows, columns, baseline)
            for problem, rows in groups(self.summary(), columns.of_problem)
        ]
        note = "Means over the runs of all seeds ± standard errors."
        if baseline is not None:
            note += ' "vs" is the paired difference in per-step return.'
        note += " div.: divergent NUTS transitions. fail.: episodes with a numerical failure."
        return Document("A sweep", [*tables, Text(note, "note")])


def _problem_table(name: str, rows: pd.DataFrame, columns: Columns, baseline: str | None) -> Table:
    fine = decimals(rows["oracle_return"].max(), 5)
    coarse = decimals(rows["regret"].abs().max(), 4)

    def means(column: str, places: int, sign: str = "") -> pd.Series:
        pairs = zip(rows[column], rows[f"{column}_se"], strict=True)
        shown = [with_error(mean, error, places, sign) for mean, error in pairs]
        return pd.Series(shown, rows.index).where(rows["runs"] > 0, "")

    table = {
        "policy": [title(one.pop("policy"), one) for one, _ in groups(rows, columns.of_policy)],
        "per-step return": means("per_step_return", fine),
        "regret": means("regret", coarse),
    }
    if baseline is not None:
        is_base = (rows["policy"] == baseline) & (rows["difference"] == 0)
        table[f"vs {baseline}"] = means("difference", fine, "+").mask(is_base, "")
    table["runs"] = [
        f"{runs} of {runs + missing}" if missing else str(runs)
        for runs, missing in zip(rows["runs"], rows["missing_runs"], strict=True)
    ]
    table["div."], table["fail."] = rows["divergences"].astype(str), rows["failures"].astype(str)
    shown = Table.from_columns(table)
    return Table([name, *shown.columns[1:]], shown.rows)


# A figure at the last episode, against one axis of the grid


def _draw(
    figure: Figure, columns: Columns, summary: pd.DataFrame, axis: str, metric: str
) -> Figure:
    """Draw a panel for each problem, and in it a curve for each policy at its other settings."""
    column, label = _METRICS[metric]
    problems = groups(summary, [name for name in columns.of_problem if name != axis])
    panels = [(problem, rows) for problem, rows in problems if rows[axis].notna().any()]
    note = f"means over runs, with {LEVEL:.0%} confidence intervals"
    if len(panels) > _MOST_PANELS:
        note, panels = f"{note}; {_MOST_PANELS} of {len(panels)} problems", panels[:_MOST_PANELS]
    across = 2 if len(panels) == 4 else min(len(panels), 3)
    down = -(-len(panels) // across)
    policies = list(dict.fromkeys(summary["policy"]))
    others = [name for name in columns.policy_axes.values() if name != axis]
    handles: dict[str, Any] = {}  # a legend takes error bars too, which are no Artist
    for number, (problem, rows) in enumerate(panels, start=1):
        ax = figure.add_subplot(down, across, number)
        # A policy that does not vary along the axis is there for reference, if it has one setting.
        single = rows["policy"].map(rows["policy"].value_counts()) == 1
        shown = rows[rows[axis].notna() | single]
        curves, scale = groups(shown, ["policy", *others]), _Scale.from_column(rows[axis])
        handles |= _draw_curves(ax, curves, axis, column, policies, scale)
        ax.set(xlabel=axis, ylabel=label)
        least, most = shown[column].min(), shown[column].max()
        if metric == "regret" and 0 < 10 * least < most:  # one curve would flatten the rest
            ax.set(yscale="log", ylim=(least / 2, most * 1.6), ylabel=f"{label} (log scale)")
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if most < 1000 * least else (1,)))
            ax.yaxis.set_major_formatter("{x:g}")
            ax.yaxis.set_minor_formatter(NullFormatter())
        heading = title(problem.pop("problem"), problem)
        ax.set_title(plain(heading, 120), fontsize="small", wrap=True)
        ax.grid(alpha=0.25)
    labels, width = list(handles)[:_MOST_LISTED], max(6.4, 4.2 * across)
    abreast = max(1, min(len(labels), int(width / (0.6 + 0.06 * max(map(len, labels))))))
    figure.set_size_inches(width, 0.5 + 3.4 * down + 0.2 * -(-len(labels) // abreast))
    figure.suptitle(note, fontsize="small", x=0.01, ha="left")
    listed = [handles[label] for label in labels]
    legend(figure, listed, labels, 90, loc="outside lower center", ncols=abreast, frameon=False)
    return figure


class _Scale(NamedTuple):
    """The places of an axis's values. Words, and numbers among words, are evenly spaced."""

    places: dict[Label, float]
    numeric: bool

    @classmethod
    def from_column(cls, column: pd.Series) -> "_Scale":
        values = list(dict.fromkeys(column.dropna().tolist()))
        if all(isinstance(value, int | float) and np.isfinite(value) for value in values):
            return cls({value: value for value in sorted(values)}, True)
        return cls({value: place for place, value in enumerate(values)}, False)

    def mark(self, ax: Axes) -> None:
        places = np.array(list(self.places.values()), float)
        if self.numeric and places[0] > 0 and len(places) > 2:
            straight, logged = (np.diff(x).min() / np.ptp(x) for x in (places, np.log(places)))
            if logged > straight:  # whichever spreads the values better
                ax.set_xscale("log")
        if not self.numeric or len(places) <= 8:
            labels = [f"{x:g}" if isinstance(x, float) else plain(str(x)) for x in self.places]
            if sum(map(len, labels)) > 30:
                ax.set_xticks(places, labels, rotation=25, ha="right")
            else:
                ax.set_xticks(places, labels)
            ax.set_xticks([], minor=True)
        if not self.numeric:
            ax.set_xlim(-0.5, len(places) - 0.5)


def _draw_curves(
    ax: Axes,
    curves: list[tuple[dict[str, Any], pd.DataFrame]],
    axis: str,
    column: str,
    policies: list[str],
    scale: _Scale,
) -> dict[str, Artist | ErrorbarContainer]:
    """Draw each policy's curves in shades of its colour, and return the legend's entries."""
    owners = [settings.pop("policy") for settings, _ in curves]
    along = [place for place, (_, points) in enumerate(curves) if points[axis].notna().any()]
    handles: dict[str, Artist | ErrorbarContainer] = {}
    for place, (settings, points) in enumerate(curves):
        policy = owners[place]
        label = shortened(title(policy, settings), 90)
        nth, position = owners[:place].count(policy), policies.index(policy)
        shade = tuple(np.array(to_rgb(colour(position))) * (1 - 0.9 * nth / owners.count(policy)))
        dashes = _DASHES[nth % len(_DASHES)]
        mean, low, high = (points[column + end].to_numpy() for end in ("", "_low", "_high"))
        if place not in along:
            if np.isfinite(low[0]):
                ax.axhspan(low[0], high[0], color=shade, alpha=0.15, linewidth=0)
            handles[label] = ax.axhline(mean[0], color=shade, linestyle=dashes, linewidth=1.2)
            continue
        places = np.array([scale.places[value] for value in points[axis].tolist()], float)
        order = np.argsort(places)
        handles[label] = curve = ax.errorbar(
            places[order],
            mean[order],
            (mean - low)[order],
            color=shade,
            linestyle=dashes if scale.numeric else "none",
            linewidth=1.4,
            marker=_MARKERS[(position + nth) % len(_MARKERS)],
            markersize=4.5,
            capsize=3,
        )
        # Curves move sideways by a few points, so that their intervals do not hide each other.
        peers = [other for other in along if axis != "policy" or owners[other] == policy]
        shift = (peers.index(place) - (len(peers) - 1) / 2) * min(4, 28 / len(peers))
        moved = ax.transData + ScaledTranslation(shift / 72, 0, ax.figure.dpi_scale_trans)
        for artist in curve.get_children():
            artist.set_transform(moved)
    scale.mark(ax)
    return handles
