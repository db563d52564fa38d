"""What all plots share: a look for each policy, safe labels, axes, and the forest plot."""

import io
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import LogLocator, NullLocator, SymmetricalLogLocator
from numpy.typing import ArrayLike

from bayes_oasm.reporting.text import shortened

# Okabe and Ito's colour-blind-safe palette, with a darker yellow and grey in place of black.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#666666", "#A39A00")
# Neighbours alternate dashes, since similar policies often draw the same curve.
_DASHES = ("-", "--", "-.", (0, (4, 1, 1, 1, 1, 1)))
_PAGE_STYLE = {
    "svg.fonttype": "none",  # the browser sets the text, and has fonts for every script
    "svg.hashsalt": "bayes-oasm",
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def colour(position: int) -> str:
    """Return the colour of the policy at that position in the results, the same in every plot."""
    return _COLOURS[position % len(_COLOURS)]


def style(position: int) -> dict[str, Any]:
    """Return that policy's colour and dashes, as keywords for a line."""
    lap, place = divmod(position, len(_COLOURS))
    dashes = _DASHES[(place % 2 + 2 * lap + lap // 2) % len(_DASHES)]
    return {"color": colour(position), "linestyle": dashes}


def plain(label: str, limit: int = 36) -> str:
    """Keep a user's label from being read as mathematics, or from crowding out the plot."""
    return shortened(label, limit).replace("$", r"\$")


def legend(
    owner: Axes | Figure,
    handles: Sequence[Artist],
    labels: Sequence[str],
    limit: int = 36,
    **options: Any,
) -> None:
    """Add a legend of users' labels. Matplotlib 3.9 would drop those with a leading underscore."""
    box = owner.legend(handles, ["label"] * len(labels), fontsize="small", **options)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=plain(label, limit), usetex=False, parse_math=True)


def legend_below(figure: Figure, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """Add a legend under all axes, in as many columns as fit. The figure grows to hold it."""
    width, height = figure.get_size_inches()
    each = 0.6 + 0.07 * max(len(plain(label)) for label in labels)
    columns = max(1, min(len(labels), int(width / each)))
    figure.set_size_inches(width, height + 0.1 + 0.19 * np.ceil(len(labels) / columns))
    legend(figure, handles, labels, loc="outside lower center", ncols=columns, frameon=False)


class Interval(NamedTuple):
    """One bar of a forest plot, with its dot."""

    label: str
    low: float
    middle: float
    high: float
    colour: str = _COLOURS[0]
    filled: bool = True


def forest(
    ax: Axes,
    intervals: Iterable[Interval],
    truth: Mapping[str, float] | None = None,
    *,
    marker: str = "o",
    letters: int = 24,
) -> None:
    """Draw a row for each label, from the top, beside a line at 0.

    Intervals with the same label share a row. A black bar marks a row's `truth`. Labels are cut
    to so many `letters`. The caller names the horizontal axis, and sets its scale beforehand.
    """
    truth = truth or {}
    rows: dict[str, list[Interval]] = defaultdict(list)
    for interval in intervals:
        rows[interval.label].append(interval)
    labels = list(dict.fromkeys([*rows, *truth]))
    bars: list[Interval] = []
    heights: list[float] = []
    for place, label in enumerate(labels):
        bars += rows[label]
        heights += list(place + np.linspace(-0.45, 0.45, len(rows[label]) + 2)[1:-1])
        if place % 2 == 0:
            ax.axhspan(place - 0.5, place + 0.5, color="0.96", linewidth=0, zorder=0)
    colours = [bar.colour for bar in bars]
    faces = [bar.colour if bar.filled else "white" for bar in bars]
    area = 22 if len(bars) <= len(labels) else 8
    ax.hlines(heights, [bar.low for bar in bars], [bar.high for bar in bars], colours, lw=1.7)
    middles = [bar.middle for bar in bars]
    ax.scatter(middles, heights, area, faces, marker=marker, edgecolors=colours, zorder=3)
    if truth:
        places = np.array([labels.index(label) for label in truth])
        ax.vlines(list(truth.values()), places - 0.44, places + 0.44, "k", lw=1.4, zorder=4)
    ax.axvline(0, color="0.5", linewidth=0.8, zorder=1)
    # Letters of other scripts may be twice as wide.
    ticks = [plain(label, letters if label.isascii() else letters * 2 // 3) for label in labels]
    ax.set_yticks(range(len(labels)), ticks, fontsize="small")
    ax.set_ylim(len(labels) - 0.5, -0.5)
    if ax.get_xscale() == "linear":
        ax.locator_params(axis="x", nbins=5)
    ax.grid(axis="x", alpha=0.25)


def show_differences(ax: Axes, sizes: ArrayLike) -> bool:
    """Make the y axis logarithmic away from 0 if some sizes dwarf the rest, and tell if it is."""
    sizes = np.abs(np.asarray(sizes, float))
    sizes = sizes[sizes > 0]  # without NaN too
    if not len(sizes) or sizes.max() < 10 * (usual := np.quantile(sizes, 0.25, method="lower")):
        return False
    linear = 10 ** np.round(np.log10(max(usual, sizes.max() / 1000)))
    ax.set_yscale("symlog", linthresh=linear)
    ax.yaxis.set_major_locator(SymmetricalLogLocator(linthresh=linear, base=10))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_locator(NullLocator())
    return True


def episodes_across(ax: Axes) -> None:
    """Make the horizontal axis one of episodes, on a logarithmic scale."""
    ax.set(xscale="log", xlabel="episode")
    low, high = ax.get_xlim()
    ax.xaxis.set_major_locator(LogLocator(subs=(1,) if high > 30 * low else (1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_locator(NullLocator())  # they would take a third of the time to draw


@contextmanager
def page_style() -> Iterator[None]:
    """Draw in the pages' style, whatever the user's."""
    with matplotlib.style.context(["default", _PAGE_STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def laid_out(draw: Callable[[Figure], object]) -> Figure:
    """Return a figure in the pages' style, whose layout no saving need work out again."""
    with page_style():
        draw(figure := Figure(layout=(engine := ConstrainedLayoutEngine())))
        engine.execute(figure)
        figure.set_layout_engine(None)
    return figure


def svg(figure: Figure) -> bytes:
    """Return the figure with no date or version in it, so that a page is the same each time."""
    image, unsigned = io.BytesIO(), dict.fromkeys(("Date", "Creator", "Format", "Type"))
    figure.savefig(image, format="svg", metadata=unsigned)
    return image.getvalue()
