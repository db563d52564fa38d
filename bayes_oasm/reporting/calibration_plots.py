"""The calibration report's figures. A policy has the same colour as in the results' plots."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from bayes_oasm.reporting.curves import legend, plain, style
from bayes_oasm.statistics import LEVEL, RANK_BAND, RANK_QUANTITIES, RANK_SOURCES

_SHARE = (-0.03, 1.03)
_GUIDE: dict[str, Any] = {"color": "k", "linestyle": ":", "linewidth": 1.2}
_ERRORS = "one standard error over runs"
_COVERAGES = {"coverage": "coverage, all items", "picked_coverage": "coverage, picked items"}
_WIDE = 0.25  # an interval for a share of hits that says little


@dataclass(frozen=True)
class Canvas:
    """The policies to draw, each with its position in the results, and the level to show."""

    positions: dict[str, int]
    level: float

    def grid(
        self,
        rows: int,
        columns: int,
        note: str,
        size: tuple[float, float] = (2.6, 2.1),
        **share: Any,
    ) -> Any:
        """Return a grid of axes under a note, with the policies' legend below."""
        inches = max(size[0] * columns + 0.6, 6.6), size[1] * rows + 1.1
        figure, axes = plt.subplots(
            rows, columns, figsize=inches, layout="constrained", squeeze=False, **share
        )
        figure.suptitle(note, fontsize="small", wrap=True)
        handles = [Line2D([], [], **style(position)) for position in self.positions.values()]
        each = max(1.5, 0.6 + 0.07 * max(len(plain(name)) for name in self.positions))
        columns = max(1, min(len(handles), int(inches[0] / each)))
        legend(figure, handles, list(self.positions), loc="outside lower center", ncols=columns)
        for ax in axes.flat:
            ax.grid(alpha=0.25)
        return axes

    def each(self, frame: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, dict[str, Any]]]:
        """Yield each policy's rows and look."""
        for name, position in self.positions.items():
            yield frame[frame["policy"] == name], style(position)

    def curves(self, ax: Any, frame: pd.DataFrame, x: str, y: str) -> None:
        """Draw each policy's curve with its standard error, and cross out flagged points."""
        for rows, look in self.each(frame):
            xs, ys, error = (np.asarray(rows.get(name, 0), float) for name in (x, y, f"{y}_se"))
            ax.plot(xs, ys, marker=".", linewidth=1.3, **look)
            ax.fill_between(
                xs, ys - error, ys + error, color=look["color"], alpha=0.15, linewidth=0
            )
            if (flagged := np.asarray(rows.get("flag", "") != "")).any():
                ax.plot(xs[flagged], ys[flagged], "x", color=look["color"], markersize=7)


def episodes_across(ax: Any) -> None:
    ax.set(xscale="log", xlabel="episode")
    low, high = ax.get_xlim()
    ax.xaxis.set_major_locator(LogLocator(subs=(1,) if high > 30 * low else (1, 2, 5)))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    ax.xaxis.set_minor_locator(NullLocator())  # they would take a third of the time to draw


def _coverages(frame: pd.DataFrame) -> dict[str, str]:
    """Return the columns to draw, with the one that the band is judged by if there is a band."""
    return _COVERAGES | (
        {"all_inside": "runs with all items inside"} if "multiple" in frame else {}
    )


def coverage(canvas: Canvas, frame: pd.DataFrame) -> Figure:
    """Draw coverage, simultaneous coverage and width over time, with a column per method."""
    frame = frame[frame["level"] == canvas.level]
    figures = _coverages(frame) | {
        "simultaneous": "runs with no miss so far",
        "width": "mean width",
    }
    note = f"Dotted: the level, {100 * canvas.level:g}%. Bands: {_ERRORS}. Crosses: flagged."
    axes = canvas.grid(len(figures), frame["method"].nunique(), note, sharex=True, sharey="row")
    for column, (method, rows) in zip(axes.T, frame.groupby("method", sort=False), strict=True):
        column[0].set_title(method)
        for ax, name in zip(column, figures, strict=True):
            canvas.curves(ax, rows, "episode", name)
            ax.set_ylim(_SHARE)
            if name != "width":
                ax.axhline(canvas.level, **_GUIDE)
        episodes_across(column[-1])
    for ax, label in zip(axes[:, 0], figures.values(), strict=True):
        ax.set_ylabel(label)
    return axes[0, 0].figure


def levels(canvas: Canvas, frame: pd.DataFrame) -> Figure:
    """Draw observed against nominal coverage."""
    note = (
        f"After {frame['episode'].iloc[0]} episodes. Below the diagonal, an interval covers less "
        f"than it claims. Bands: {_ERRORS}. Crosses: flagged."
    )
    figures, methods = _coverages(frame), frame["method"].nunique()
    axes = canvas.grid(len(figures), methods, note, (2.6, 2.4), sharex=True, sharey=True)
    for column, (method, rows) in zip(axes.T, frame.groupby("method", sort=False), strict=True):
        column[0].set(title=method, xlim=_SHARE, ylim=_SHARE)
        column[-1].set_xlabel("nominal level")
        for ax, name in zip(column, figures, strict=True):
            ax.axline((0, 0), slope=1, **_GUIDE)
            canvas.curves(ax, rows, "level", name)
    for ax, label in zip(axes[:, 0], figures.values(), strict=True):
        ax.set_ylabel(label)
    return axes[0, 0].figure


def radii(canvas: Canvas, frame: pd.DataFrame) -> Figure:
    """Draw the needed rho beside the tuned one, and beside Equation 21."""
    frame = frame[frame["level"] == canvas.level]
    note = f"Colours: the least rho that would have held every item so far. Bands: {_ERRORS}."
    near, far = canvas.grid(1, 2, note, (4.2, 3.3))[0]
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
    return near.figure


def ranks(canvas: Canvas, frame: pd.DataFrame) -> Figure:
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
    axes = canvas.grid(len(sources), 3, note, (3.0, 2.1), sharex=True, sharey=True)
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
    return axes[0, 0].figure


def reliability(canvas: Canvas, frame: pd.DataFrame) -> Figure:
    """Draw the share of hits against the chance predicted before the pick."""
    note = (
        f"Picks grouped by their predicted chance. Bars: {LEVEL:.0%} intervals, with runs as the "
        f"independent units. Faint: wider than {_WIDE:g}."
    )
    curve, counts = canvas.grid(1, 2, note, (4.2, 3.5), sharex=True)[0]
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
    return curve.figure


PLOTS: dict[str, Callable[[Canvas, pd.DataFrame], Figure]] = {
    "intervals": coverage,
    "levels": levels,
    "radii": radii,
    "ranks": ranks,
    "reliability": reliability,
}
