"""The page's plots: panels narrow enough for a phone, which sit side by side on a desktop.

Their legend is in the page, where long names wrap.
"""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from bayes_oasm.reporting import calibration_plots, curves
from bayes_oasm.reporting.sections import CalibrationSection, PosteriorSection

_WIDTH = 4.0
_STYLE = {
    "svg.fonttype": "none",  # the browser sets the text, and has fonts for every script
    "svg.hashsalt": "bayes-oasm",
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_DASHES = {"-": "none", "--": "7 3", "-.": "9 3 2 3"}


class Picture(NamedTuple):
    """An SVG image as a data address, with its description and its size in pixels."""

    source: str
    alt: str
    width: int
    height: int


def swatches(names: list[str]) -> dict[str, tuple[str, str]]:
    """Return each policy's colour and dashes, as SVG spells them."""
    looks = {name: curves.style(position) for position, name in enumerate(names)}
    return {
        name: (look["color"], _DASHES.get(look["linestyle"], "7 2 2 2 2 2"))
        for name, look in looks.items()
    }


@contextmanager
def drawing() -> Iterator[None]:
    """Draw in the pages' style, whatever the user's."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def picture(figure: Figure, alt: str) -> Picture:
    """Return a figure as a page holds it."""
    image = io.BytesIO()
    figure.savefig(
        image, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    width, height = figure.get_size_inches() * 96
    return Picture(source, alt, round(width), round(height))


def _panel(height: float, width: float = _WIDTH) -> Any:
    return Figure((width, height), layout="constrained").subplots()


@drawing()
def curve(data: xr.Dataset, metric: str, baseline: str) -> Picture:
    """Draw a metric over the episodes, at few enough of them to keep the page small."""
    ax, names = _panel(3.3), data["policy"].values.tolist()
    curves.draw_curves(ax, data, metric, names, max(40, min(240, 2400 // len(names))), baseline)
    ax.get_legend().remove()
    ax.set_title("", loc="left")
    label = ax.get_ylabel().replace("\n", " ")
    alt = f"Each policy's {label}, by episode. The ranking gives the last values."
    ax.set_ylabel(ax.get_ylabel().replace(" against the oracle", ""))
    return picture(ax.figure, alt)


@drawing()
def differences(summary: pd.DataFrame, names: list[str]) -> Picture:
    """Draw the paired differences of a ranked summary."""
    ax = _panel(0.8 + 0.27 * len(summary), 4.4)
    for place, row in enumerate(summary.itertuples()):
        colour = curves.style(names.index(row.Index))["color"]
        ax.plot([row.difference_low, row.difference_high], [place] * 2, color=colour, linewidth=2)
        ax.plot(row.difference, place, "o", color=colour, markersize=4)
    _rows(ax, summary.index.tolist())
    ax.set_xlabel("difference in per-step return")
    alt = "Each policy's difference from the baseline with its 95% interval, as in the table."
    return picture(ax.figure, alt)


@drawing()
def forests(beliefs: PosteriorSection, names: list[str]) -> list[Picture]:
    """Draw every policy's interval for each parameter, with the truth, half to a panel."""
    entries = [entry for own in beliefs.intervals.values() for entry in own]
    entries = list(dict.fromkeys([*entries, *beliefs.truth])) if entries else []
    if not entries:
        return []
    each = len(entries) if len(entries) < 4 else (len(entries) + 1) // 2
    height = 0.7 + each * max(0.3, 0.085 * (len(beliefs.intervals) + 2))
    axes = []
    for start in range(0, len(entries), each):
        axes.append(ax := _panel(height))
        ax.sharex(axes[0])
        _forest(ax, beliefs, entries[start : start + each], names)
        ax.set(xlabel="value", ylim=(each - 0.5, -0.5))
    alt = "Each policy's posterior median and 95% interval for the model's parameters"
    return [picture(ax.figure, alt + ", with the truth" * bool(beliefs.truth)) for ax in axes]


def _forest(ax: Any, beliefs: PosteriorSection, entries: list[str], names: list[str]) -> None:
    offsets = np.linspace(-0.45, 0.45, len(beliefs.intervals) + 2)[1:-1]
    for offset, (name, own) in zip(offsets, beliefs.intervals.items(), strict=True):
        low, median, high = np.array([own.get(entry, [np.nan] * 3) for entry in entries]).T
        places, colour = np.arange(len(entries)) + offset, curves.style(names.index(name))["color"]
        ax.hlines(places, low, high, color=colour, linewidth=1.6)
        ax.plot(median, places, "o", color=colour, markersize=3)
    for place, entry in enumerate(entries):
        if place % 2 == 0:
            ax.axhspan(place - 0.5, place + 0.5, color="0.96", linewidth=0, zorder=0)
        if entry in beliefs.truth:
            ax.vlines(beliefs.truth[entry], place - 0.44, place + 0.44, color="k", linewidth=1.4)
    _rows(ax, entries)


def _rows(ax: Any, labels: list[str]) -> None:
    # Letters of other scripts may be twice as wide.
    ticks = [curves.plain(label, 20 if label.isascii() else 14) for label in labels]
    ax.set_yticks(range(len(labels)), ticks)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.axvline(0, color="0.5", linewidth=0.8, zorder=1)
    ax.locator_params(axis="x", nbins=5)
    ax.grid(axis="x", alpha=0.25)


@dataclass(frozen=True)
class _Columns(calibration_plots.Canvas):
    """A canvas that gives each column of a grid its own figure, and keeps the grid's note."""

    grids: list[tuple[Any, str]] = field(default_factory=list)

    def grid(
        self,
        rows: int,
        columns: int,
        note: str,
        size: tuple[float, float] = (2.6, 2.1),
        **share: Any,
    ) -> Any:
        width, height = (_WIDTH, 3.1) if (rows, columns) == (1, 2) else (3.4, 1.85 * rows + 0.75)
        # Fixed margins, since a layout engine would double the time for some thirty axes.
        margins = {"left": 0.9 / width, "right": 0.96, "hspace": 0.12}
        margins |= {"bottom": 0.5 / height, "top": 1 - 0.3 / height}
        figures = [Figure((width, height)) for _ in range(columns)]
        axes = np.hstack(
            [f.subplots(rows, squeeze=False, sharex=True, gridspec_kw=margins) for f in figures]
        )
        for (row, _), ax in np.ndenumerate(axes):
            ax.grid(alpha=0.25)
            if share.get("sharey"):
                ax.sharey(axes[row if share["sharey"] == "row" else 0, 0])
        self.grids.append((axes, note))
        return axes


@drawing()
def calibration(section: CalibrationSection, kind: str, title: str) -> tuple[list[Picture], str]:
    """Draw one of a calibration's plots column by column, and return its note too."""
    canvas = _Columns(section.positions, section.level)
    calibration_plots.PLOTS[kind](canvas, section.tables[kind])
    [(axes, note)] = canvas.grids
    for (row, _), ax in np.ndenumerate(axes):
        ax.set_ylabel(ax.get_ylabel() or axes[row, 0].get_ylabel())
    tops = {ax.figure: ax.get_title() or ax.get_ylabel() for ax in axes[0]}
    return [picture(figure, f"{title}: {top}") for figure, top in tops.items()], note
