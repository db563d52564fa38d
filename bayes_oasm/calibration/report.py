"""A calibration for people to read: its summary, its section of the page, its plots and files."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from bayes_oasm.calibration import verdict
from bayes_oasm.calibration.measure import RANK_QUANTITIES, RANK_SOURCES
from bayes_oasm.calibration.tables import RANK_BAND, Findings
from bayes_oasm.reporting.document import Block, Details, Document, Plot, Section, Table, Text
from bayes_oasm.reporting.files import write_csv, write_figure
from bayes_oasm.reporting.plots import episodes_across, legend_below, style
from bayes_oasm.reporting.text import counted, percent, with_error
from bayes_oasm.runtime.system import replacing
from bayes_oasm.statistics import LEVEL

_SHARE = (-0.03, 1.03)
_GUIDE: dict[str, Any] = {"color": "k", "linestyle": ":", "linewidth": 1.2}
_ERRORS = "one standard error over runs"
_COVERAGES = {"coverage": "coverage, all items", "picked_coverage": "coverage, picked items"}
_WIDE = 0.25  # an interval for a share of hits that says little


def summary(found: Findings) -> Document:
    """Return a row for each interval, over all policies, and the verdict in brief."""
    plan, last = found.plan, found.last("intervals")
    shares, rows = _shares(last), []
    for method in plan.used_methods:
        for level, own in last[last["method"] == method.name].groupby("level"):
            flagged = (own["flag"] != "").sum()
            rows.append(
                [
                    method.name,
                    f"{100 * level:g}%",
                    *(verdict.span(own[name], percent) for name in shares.values()),
                    verdict.span(own["width"], "{:.2f}".format),
                    f"{flagged} of {len(own)}" if flagged else "none",
                ]
            )
    note = (
        f"After {counted(plan.episodes[-1], 'episode')}, over {counted(plan.runs, 'run')}. Ranges "
        f"are over the policies' histories. {_meanings(last)}"
    )
    table = Table(["Interval", "Level", *shares, "Width", "Flagged"], rows)
    return Document(
        "Calibration", [table, Text(note, "note"), Text(" ".join(verdict.in_brief(found)))]
    )


def full_verdict(found: Findings) -> Document:
    """Return a paragraph on each interval and on each check."""
    return Document("The verdict in full", [Text(line) for line in verdict.in_full(found)])


def view(found: Findings) -> Document:
    """Return the summary, with the whole verdict and each policy's rows folded below it."""
    brief, whole = summary(found), full_verdict(found)
    by_policy = Details("Each policy's intervals at the last episode", _by_policy(found))
    return Document(brief.title, [*brief.blocks, Details(whole.title, whole.blocks), by_policy])


def all_plots(found: Findings) -> dict[str, Plot]:
    """Return the plot of each table that has one."""
    return {kind: plot(found, kind) for kind in PLOTS if kind in found.tables}


def section(found: Findings, plots: dict[str, Plot]) -> Section:
    """Return the view with `all_plots`, and the call that would make them again."""
    plan = found.plan
    shown = [Details(PLOTS[kind].title, [x], open=kind == "intervals") for kind, x in plots.items()]
    call = (
        f"bo.calibrate(results, {plan.levels}, norm_bound={plan.norm_bound}, "
        f"methods={plan.methods}, policies={list(plan.policies)}, episodes={plan.episodes}, "
        f"draws={plan.draws}, seed={plan.seed})"
    )
    blocks: list[Block] = [*view(found).blocks, *shown, Details("The call", [Text(call, "code")])]
    return Section("Calibration", blocks, "calibration")


def plot(
    found: Findings, kind: str, policies: Iterable[str] | None = None, level: float | None = None
) -> Plot:
    """Return the plot of a table, by default for all policies and at the level nearest to 95%."""
    plan = found.plan
    positions = {name: plan.policies[name].position for name in policies or plan.policies}

    def draw(figure: Figure) -> None:
        PLOTS[kind].draw(_Canvas(figure, positions, level or plan.main_level), found.tables[kind])

    return Plot(draw, f"{PLOTS[kind].title}, with a line for each policy")


def write_files(found: Findings, plots: dict[str, Plot], folder: Path) -> None:
    """Write the whole verdict, every table as CSV, and every plot as PNG."""
    with replacing(folder / "calibration.txt") as path:
        path.write_text(f"{full_verdict(found).text()}\n", encoding="utf-8")
    for suffix in (".csv", ".png"):  # only some reports have ranks; an earlier one's would mislead
        (folder / f"calibration-ranks{suffix}").unlink(missing_ok=True)
    for kind, table in found.tables.items():
        name = "calibration" if kind == "intervals" else f"calibration-{kind}"
        write_csv(folder / f"{name}.csv", table)
        if kind in plots:
            write_figure(plots[kind].figure, folder, name, formats=(), dpi=120)


def _shares(rows: pd.DataFrame) -> dict[str, str]:
    """Return the shares to show by heading, with the band's own if there is a band."""
    shares = {"Coverage": "coverage", "Of picked": "picked_coverage"}
    if "multiple" in rows:
        shares["All inside"] = "all_inside"
    return shares | {"Simultaneous": "simultaneous"}


def _meanings(rows: pd.DataFrame) -> str:
    text = (
        "Coverage is the share of items whose true chance is inside its interval. Simultaneous is "
        "the share of runs in which no item was ever outside"
    )
    return (
        f"{text}, and all inside that in which none is now." if "multiple" in rows else f"{text}."
    )


def _by_policy(found: Findings) -> list[Block]:
    """Return the intervals at the last episode, and the notes that their flags refer to."""
    last = found.last("intervals")
    numbers = {flag: f"[{n}]" for n, flag in enumerate(filter(None, last["flag"].unique()), 1)}
    columns = {
        "Policy": last["policy"],
        "Method": last["method"],
        "Level": [f"{level:g}" for level in last["level"]],
    }
    for heading, name in (_shares(last) | {"Width": "width"}).items():
        pairs = zip(last[name], last[f"{name}_se"], strict=True)
        columns[heading] = [with_error(mean, error, 3) for mean, error in pairs]
    if numbers:
        columns["Flag"] = [numbers.get(flag, "") for flag in last["flag"]]
    notes = ["Means over runs ± standard errors."] if found.plan.runs > 1 else []
    notes += [f"{number} {flag}" for flag, number in numbers.items()]
    return [Table.from_columns(columns), *(Text(note, "note") for note in notes)]


@dataclass(frozen=True)
class _Canvas:
    """A figure, the policies to draw with their positions in the results, and the level to show."""

    figure: Figure
    positions: dict[str, int]
    level: float

    def grid(
        self,
        rows: int,
        columns: int,
        note: str,
        size: tuple[float, float] = (2.6, 2.1),
        sharex: bool = True,
        sharey: bool | Literal["row"] = False,
    ) -> NDArray[Any]:
        """Return a grid of axes of that size each, under a note and above the policies' legend."""
        width, height = size
        self.figure.set_size_inches(max(width * columns + 0.6, 6.6), height * rows + 0.8)
        axes = self.figure.subplots(rows, columns, squeeze=False, sharex=sharex, sharey=sharey)
        self.figure.suptitle(note, fontsize="small", wrap=True)
        handles = [Line2D([], [], **style(position)) for position in self.positions.values()]
        legend_below(self.figure, handles, list(self.positions))
        for ax in axes.flat:
            ax.grid(alpha=0.25)
        return axes

    def each(self, frame: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, dict[str, Any]]]:
        """Yield each policy's rows and look."""
        for name, position in self.positions.items():
            yield frame[frame["policy"] == name], style(position)

    def curves(self, ax: Axes, frame: pd.DataFrame, x: str, y: str) -> None:
        """Draw each policy's curve with its standard error, and cross out flagged points."""
        for rows, look in self.each(frame):
            xs, ys, error = (np.asarray(rows.get(name, 0), float) for name in (x, y, f"{y}_se"))
            ax.plot(xs, ys, marker=".", linewidth=1.3, **look)
            ax.fill_between(
                xs, ys - error, ys + error, color=look["color"], alpha=0.15, linewidth=0
            )
            if (flagged := np.asarray(rows.get("flag", "") != "")).any():
                ax.plot(xs[flagged], ys[flagged], "x", color=look["color"], markersize=7)


def _coverages(frame: pd.DataFrame) -> dict[str, str]:
    """Return the columns to draw, with the one that the band is judged by if there is a band."""
    return _COVERAGES | (
        {"all_inside": "runs with all items inside"} if "multiple" in frame else {}
    )


def _coverage(canvas: _Canvas, frame: pd.DataFrame) -> None:
    """Draw coverage, simultaneous coverage and width over time, with a column per method."""
    frame = frame[frame["level"] == canvas.level]
    figures = _coverages(frame) | {
        "simultaneous": "runs with no miss so far",
        "width": "mean width",
    }
    note = f"Dotted: the level, {100 * canvas.level:g}%. Bands: {_ERRORS}. Crosses: flagged."
    axes = canvas.grid(len(figures), frame["method"].nunique(), note, sharey="row")
    for column, (method, rows) in zip(axes.T, frame.groupby("method", sort=False), strict=True):
        column[0].set_title(method)
        for ax, name in zip(column, figures, strict=True):
            ax.set(ylim=_SHARE, autoscalex_on=False)  # or each band would rescale all the axes
            canvas.curves(ax, rows, "episode", name)
            if name != "width":
                ax.axhline(canvas.level, **_GUIDE)
    axes[-1, -1].autoscale(axis="x")
    episodes_across(axes[-1, -1])
    for ax in axes[-1]:
        ax.set_xlabel("episode")
    for ax, label in zip(axes[:, 0], figures.values(), strict=True):
        ax.set_ylabel(label)


def _levels(canvas: _Canvas, frame: pd.DataFrame) -> None:
    """Draw observed against nominal coverage."""
    note = (
        f"After {frame['episode'].iloc[0]} episodes. Below the diagonal, an interval covers less "
        f"than it claims. Bands: {_ERRORS}. Crosses: flagged."
    )
    figures, methods = _coverages(frame), frame["method"].nunique()
    axes = canvas.grid(len(figures), methods, note, (2.6, 2.4), sharey=True)
    for column, (method, rows) in zip(axes.T, frame.groupby("method", sort=False), strict=True):
        column[0].set(title=method, xlim=_SHARE, ylim=_SHARE)
        column[-1].set_xlabel("nominal level")
        for ax, name in zip(column, figures, strict=True):
            ax.axline((0, 0), slope=1, **_GUIDE)
            canvas.curves(ax, rows, "level", name)
    for ax, label in zip(axes[:, 0], figures.values(), strict=True):
        ax.set_ylabel(label)


def _radii(canvas: _Canvas, frame: pd.DataFrame) -> None:
    """Draw the needed rho beside the tuned one, and beside Equation 21."""
    frame = frame[frame["level"] == canvas.level]
    note = f"Colours: the least rho that would have held every item so far. Bands: {_ERRORS}."
    near, far = canvas.grid(1, 2, note, (4.2, 3.3), sharex=False)[0]
    canvas.curves(near, frame, "episode", "needed")
    canvas.curves(far, frame, "episode", "needed_projected")
    for rows, _ in canvas.each(frame):
        near.plot(rows["episode"], rows["tuned"], marker=".", **_GUIDE)
        far.plot(
            rows["episode"], rows["theory"].where(rows["theory"] < 1e200), marker=".", **_GUIDE
        )
    near.set(title="dotted: the tuned rho", ylabel="rho", ylim=(0, None))
    title = f"dotted: Equation 21, S = {frame['norm_bound'].mean():.3g}"
    far.set(title=title, ylabel="rho (log scale)", yscale="log")
    for ax in (near, far):
        episodes_across(ax)


def _ranks(canvas: _Canvas, frame: pd.DataFrame) -> None:
    """Draw the ranks' ECDF less the uniform one, at the episode where it strays furthest."""
    frame = frame[frame["policy"].isin(canvas.positions)]
    stray = (frame["ecdf"] - frame["rank"]).abs() / (frame["high"] - frame["low"])
    episode = frame["episode"][(stray + frame["outside"]).idxmax()]
    frame = frame[frame["episode"] == episode].assign(excess=lambda f: f["ecdf"] - f["rank"])
    note = (
        f"Ranks of the true theta at episode {episode}, where they stray most. "
        f"A right posterior stays in the grey simultaneous {RANK_BAND:.1%} band."
    )
    sources = [source for source in RANK_SOURCES if source in set(frame["source"])]
    axes = canvas.grid(len(sources), 3, note, (3.0, 2.1), sharey=True)
    band = frame.drop_duplicates("rank")
    for row, source in zip(axes, sources, strict=True):
        row[0].set_ylabel(f"{RANK_SOURCES[source]}\nECDF less uniform")
        for ax, quantity in zip(row, RANK_QUANTITIES, strict=True):
            x = band["rank"]
            ax.fill_between(x, band["low"] - x, band["high"] - x, color="0.88", linewidth=0)
            own = frame[(frame["source"] == source) & (frame["quantity"] == quantity)]
            canvas.curves(ax, own, "rank", "excess")
    for top, bottom, quantity in zip(axes[0], axes[-1], RANK_QUANTITIES, strict=True):
        top.set_title(quantity, fontsize="medium")
        bottom.set(xlabel="rank", xlim=(0, 1))


def _reliability(canvas: _Canvas, frame: pd.DataFrame) -> None:
    """Draw the share of hits against the chance predicted before the pick."""
    note = (
        f"Picks grouped by their predicted chance. Bars: {LEVEL:.0%} intervals, with runs as the "
        f"independent units. Faint: wider than {_WIDE:g}."
    )
    curve, counts = canvas.grid(1, 2, note, (4.2, 3.5))[0]
    curve.axline((0, 0), slope=1, **_GUIDE)
    for rows, look in canvas.each(frame):
        bounds = ["predicted", "observed", "observed_low", "observed_high"]
        x, y, low, high = rows[bounds].to_numpy(float).T
        wide, colour = high - low > _WIDE, look["color"]
        curve.vlines(x[wide], low[wide], high[wide], colour, alpha=0.25, linewidth=1)
        curve.plot(x[wide], y[wide], "o", color=colour, alpha=0.4, markersize=3, fillstyle="none")
        curve.vlines(x[~wide], low[~wide], high[~wide], colour, linewidth=1.3)
        curve.plot(x, np.where(wide, np.nan, y), marker="o", markersize=4, linewidth=1.3, **look)
    canvas.curves(
        counts, frame.assign(picks=frame["picks"].astype(np.float64)), "predicted", "picks"
    )
    curve.set(xlabel="predicted chance", ylabel="share of hits", xlim=_SHARE, ylim=_SHARE)
    counts.set(xlabel="predicted chance", ylabel="picks in the group (log scale)", yscale="log")


class _Kind(NamedTuple):
    title: str
    draw: Callable[[_Canvas, pd.DataFrame], None]


PLOTS = {
    "intervals": _Kind("Coverage and width over time", _coverage),
    "levels": _Kind("Coverage against the nominal level", _levels),
    "radii": _Kind("The radius that was needed", _radii),
    "ranks": _Kind("Ranks of the true theta", _ranks),
    "reliability": _Kind("Predictions against outcomes", _reliability),
}
