"""All tuned policies over all problems: the ranking, and the differences on each problem."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayes_oasm.reporting import figures
from bayes_oasm.reporting.board_tables import BETTER, WORSE, BoardSection
from bayes_oasm.reporting.curves import plain, show_differences, style
from bayes_oasm.statistics import LEVEL

_MOST_PROBLEMS = 23


def caption(section: BoardSection, baseline: str) -> str:
    """Return how to read the panels."""
    problems = len(section.table) // len(section.ranking)
    return (
        f"Tuned policies on fresh seeds, with {LEVEL:.0%} intervals. On a problem, a filled dot "
        f"differs from {baseline} after Holm's correction."
    ) + f" {_MOST_PROBLEMS} of {problems} problems." * (problems > _MOST_PROBLEMS)


def draw(figure: Figure, section: BoardSection) -> Figure:
    """Draw all panels in a grid, with the policies in the order of the ranking."""
    count = 1 + min(len(section.table) // len(section.ranking), _MOST_PROBLEMS)
    columns = 2 if count == 4 else min(count, 3 if count < 10 else 4)
    rows = -(-count // columns)
    figure.set_size_inches(1.6 + 3.1 * columns, 0.4 + rows * _height(section))
    axes = [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
    _panels(axes, section, 32)
    for number, ax in enumerate(axes):
        ax.tick_params(labelleft=number % columns == 0)
    figure.suptitle(caption(section, plain(section.baseline)), fontsize="small", wrap=True)
    return figure


@figures.drawing()
def pictures(section: BoardSection) -> list[figures.Picture]:
    """Draw each panel apart, for a page."""
    count = 1 + min(len(section.table) // len(section.ranking), _MOST_PROBLEMS)
    axes: list[Any] = [
        Figure((4.6, _height(section)), layout="constrained").subplots() for _ in range(count)
    ]
    _panels(axes, section, 22)
    alts = ["The ranking", *(f"The differences on {name}" for name, _ in section.panels())]
    return [
        figures.picture(ax.figure, f"{alt}, as in its table")
        for ax, alt in zip(axes, alts, strict=False)
    ]


def _height(section: BoardSection) -> float:
    return 1.1 + 0.22 * len(section.ranking)


def _panels(axes: list[Any], section: BoardSection, letters: int) -> None:
    overall, ranking = axes[0], section.ranking.set_index("policy")
    _forest(overall, section, ranking, "iqm", "excess regret, IQM (less is better)")
    overall.invert_xaxis()  # so that better is to the right in every panel
    overall.set_title("all problems", fontsize="medium", fontweight="bold")
    for ax, (problem, rows) in zip(axes[1:], section.panels(), strict=False):
        _forest(ax, section, rows, "difference", "difference in per-step return (more is better)")
        ax.set_title(plain(problem, 40), fontsize="medium")
    for ax in axes:
        ax.set_yticks(range(len(ranking)), [plain(name, letters) for name in ranking.index])
        ax.set_ylim(len(ranking) - 0.5, -0.5)
        ax.tick_params(labelsize="small")
        ax.grid(alpha=0.25)


def _forest(ax: Any, section: BoardSection, rows: pd.DataFrame, name: str, label: str) -> None:
    values = rows[[name, f"{name}_low", f"{name}_high"]].to_numpy(float)
    if logged := show_differences(ax, "x", np.fmax.reduce(np.abs(values), axis=1)):
        label += "\n(log scale away from 0)"
    ax.axvline(0, color="0.5", linewidth=0.8, zorder=1)
    for place, (policy, row) in enumerate(rows.iterrows()):
        colour = style(section.policies.index(policy))["color"]
        ax.plot(values[place, 1:], [place] * 2, color=colour, linewidth=1.8)
        face = colour if row.get("verdict") in (BETTER, WORSE, None) else "white"
        marker = "o" if "verdict" in row else "D"
        ax.plot(values[place, 0], place, marker, color=colour, markersize=5, markerfacecolor=face)
    if not logged:
        ax.locator_params(axis="x", nbins=5)
    ax.set_xlabel(label, fontsize="small")
