"""Sensitivity plots: a figure at the last episode against one axis of the grid."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from matplotlib.transforms import ScaledTranslation

from bayes_oasm.reporting.curves import legend, plain, style
from bayes_oasm.reporting.text import shortened
from bayes_oasm.statistics import LEVEL
from bayes_oasm.studies.study import title
from bayes_oasm.studies.tables import Grid, groups

METRICS = {
    "regret": ("regret", "cumulative regret"),
    "return": ("per_step_return", "per-step return"),
}
_MARKERS, _DASHES = "os^DvPX<>*", ("-", "--", ":", "-.")
_MOST_PANELS, _MOST_LISTED = 24, 48
Curves = list[tuple[dict[str, Any], pd.DataFrame]]


class _Scale(NamedTuple):
    """The places of an axis's values. Words, and numbers among words, are evenly spaced."""

    places: dict[Any, float]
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
            slanted: Any = {"rotation": 25, "ha": "right"} if sum(map(len, labels)) > 30 else {}
            ax.set_xticks(places, labels, **slanted)
            ax.set_xticks([], minor=True)
        if not self.numeric:
            ax.set_xlim(-0.5, len(places) - 0.5)


def draw(figure: Figure, grid: Grid, summary: pd.DataFrame, axis: str, metric: str) -> None:
    """Draw a panel for each problem, and in it a curve for each policy at its other settings."""
    name, label = METRICS[metric]
    worlds, players = ([c for c in side if c != axis] for side in (grid.world, grid.player))
    panels = [panel for panel in groups(summary, worlds) if panel[1][axis].notna().any()]
    note = f"means over runs, with {LEVEL:.0%} confidence intervals"
    if len(panels) > _MOST_PANELS:
        note, panels = f"{note}; {_MOST_PANELS} of {len(panels)} problems", panels[:_MOST_PANELS]
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows = -(-len(panels) // columns)
    names = list(dict.fromkeys(summary["policy"]))
    handles: dict[str, Any] = {}
    for number, (world, panel) in enumerate(panels, start=1):
        ax, scale = figure.add_subplot(rows, columns, number), _Scale.from_column(panel[axis])
        curves = _curves(panel, axis, players)
        handles |= _draw_curves(ax, curves, axis, name, scale, names)
        scale.mark(ax)
        means = pd.concat([points[name] for _, points in curves])
        logged = metric == "regret" and 0 < 10 * means.min() < means.max()
        if logged:  # one curve would flatten the rest
            _logarithmic(ax, means.min(), means.max())
        ax.set(xlabel=axis, ylabel=label + " (log scale)" * bool(logged))
        ax.set_title(plain(title(world.pop("problem"), world), 120), fontsize="small", wrap=True)
        ax.grid(alpha=0.25)
    _finish(figure, dict(list(handles.items())[:_MOST_LISTED]), note, rows, columns)


def _curves(panel: pd.DataFrame, axis: str, players: list[str]) -> Curves:
    """Return the policies along the axis, and for reference those with one setting in all."""
    single = panel["policy"].map(panel["policy"].value_counts()) == 1
    shown = panel[panel[axis].notna() | single]
    return groups(shown, list(dict.fromkeys(["policy", *players])))


def _draw_curves(
    ax: Axes, curves: Curves, axis: str, name: str, scale: _Scale, names: list[str]
) -> dict[str, Any]:
    """Draw each policy in shades of its colour, and return the legend's entries."""
    owners, handles = [settings["policy"] for settings, _ in curves], {}
    along = [place for place, (_, points) in enumerate(curves) if points[axis].notna().any()]
    for place, (settings, points) in enumerate(curves):
        policy = settings.pop("policy")
        nth, position = owners[:place].count(policy), names.index(policy)
        shade = np.array(to_rgb(style(position)["color"])) * (1 - 0.9 * nth / owners.count(policy))
        look = {"color": tuple(shade), "linestyle": _DASHES[nth % len(_DASHES)]}
        if place in along:
            look["marker"] = _MARKERS[(position + nth) % len(_MARKERS)]
            handle = _curve(ax, points, axis, name, scale, look)
            peers = [p for p in along if axis != "policy" or owners[p] == policy]
            _nudge(
                ax, handle, (peers.index(place) - (len(peers) - 1) / 2) * min(4, 28 / len(peers))
            )
        else:
            handle = _level(ax, points.iloc[0], name, look)
        handles[shortened(title(policy, settings), 90)] = handle
    return handles


def _nudge(ax: Axes, curve: Any, points: float) -> None:
    """Move a curve sideways by so many points, so that intervals do not hide each other."""
    for artist in curve.get_children():
        artist.set_transform(
            ax.transData + ScaledTranslation(points / 72, 0, ax.figure.dpi_scale_trans)
        )


def _level(ax: Axes, point: pd.Series, name: str, look: dict[str, Any]) -> Any:
    low, high = point[f"{name}_low"], point[f"{name}_high"]
    if np.isfinite(low):
        ax.axhspan(low, high, color=look["color"], alpha=0.15, linewidth=0)
    return ax.axhline(point[name], linewidth=1.2, **look)


def _curve(
    ax: Axes, points: pd.DataFrame, axis: str, name: str, scale: _Scale, look: dict[str, Any]
) -> Any:
    places = np.array([scale.places[value] for value in points[axis].tolist()], float)
    order = np.argsort(places)
    mean, low = (points[column].to_numpy()[order] for column in (name, f"{name}_low"))
    if not scale.numeric:
        look = look | {"linestyle": "none"}
    return ax.errorbar(
        places[order], mean, mean - low, capsize=3, markersize=4.5, linewidth=1.4, **look
    )


def _logarithmic(ax: Axes, least: float, most: float) -> None:
    ax.set(yscale="log", ylim=(least / 2, most * 1.6))
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if most < 1000 * least else (1,)))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter(NullFormatter())


def _finish(figure: Figure, handles: dict[str, Any], note: str, rows: int, columns: int) -> None:
    width = max(6.4, 4.2 * columns)
    across = max(1, min(len(handles), int(width / (0.6 + 0.06 * max(map(len, handles))))))
    figure.set_size_inches(width, 0.5 + 3.4 * rows + 0.2 * -(-len(handles) // across))
    figure.suptitle(note, fontsize="small", x=0.01, ha="left")
    place = {"loc": "outside lower center", "ncols": across, "frameon": False}
    legend(figure, list(handles.values()), list(handles), 90, **place)
