"""A board's figures. All differences in score share one axis, and colours go by family."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, NullLocator
from scipy.special import stdtrit

from bayes_oasm.reporting.plots import Interval, colour, forest, legend_below, plain
from bayes_oasm.statistics import LEVEL
from bayes_oasm.studies.cells import Cells
from bayes_oasm.studies.scores import (
    BAYESIAN,
    BETTER,
    FLOOR,
    FREQUENTIST,
    OWN,
    WORSE,
    OnProblem,
    Runs,
    Scores,
)
from bayes_oasm.studies.significance import MARGIN

_MOST_PANELS = 24
_FIXED = {FREQUENTIST: colour(0), OWN: colour(1), BAYESIAN: colour(2), FLOOR: "0.55"}
_TICKS = [-1, -0.2, -MARGIN, 0, MARGIN, 0.2, 1]
_BAND = f"Shaded: within {MARGIN:g}. Beyond that the axis is logarithmic."


def ranking(scores: Scores, figure: Figure) -> None:
    """Draw each policy's mean difference from the baseline, and a tick for each problem."""
    rows, colours = scores.ranking.set_index("policy"), _colours(scores)
    figure.set_size_inches(6.0, 1.4 + 0.21 * len(rows))
    ax = figure.add_subplot()
    _axis_of_scores(ax, "x")
    for place, name in enumerate(rows.index):
        own = scores.table["score_difference"][scores.table["policy"] == name]
        ax.plot(own, np.full(len(own), place), "|", color=colours[name], alpha=0.45, markersize=7)
    _forest(ax, scores, rows.assign(filled=True), "D")
    ax.set_xlabel(_lead_label(scores))
    words = f"The mean over problems with its {LEVEL:.0%} interval, and a tick for each problem."
    _finish(figure, scores, f"{words}\n{_BAND}", families_only=True)


def runs(scores: Scores, figure: Figure) -> None:
    """Draw each run's difference from the baseline on the same users."""
    names, colours = scores.ranking["policy"], _colours(scores)
    for ax, problem in _panels(scores, figure, 0.8 + 0.19 * len(names), sharex=True):
        _axis_of_scores(ax, "x")
        for place, name in enumerate(names):
            if name != scores.baseline:
                values = scores.lead(problem, name).values
                heights = place + 0.7 * (np.arange(len(values)) * 0.618 % 1 - 0.5)
                ax.scatter(values, heights, 5, colours[name], alpha=0.5, lw=0, rasterized=True)
        rows = scores.rows_on(problem)
        _forest(ax, scores, rows.assign(filled=rows["verdict"].isin([BETTER, WORSE])), "o", "k")
        ax.tick_params(labelleft=ax.get_subplotspec().is_first_col())  # type: ignore[union-attr]
        ax.set_xlabel(_lead_label(scores), fontsize="small")
    words = (
        f"A dot for each run, and in black their mean with its {LEVEL:.0%} interval, filled if it "
        "is better or worse."
    )
    _finish(figure, scores, f"{words} {_BAND}", families_only=True)


def curves(scores: Scores, figure: Figure) -> None:
    """Draw the mean regret over the episodes."""
    for ax, problem in _panels(scores, figure, 2.5, sharex=False):
        ends = {}
        for name, style in _line_styles(scores).items():
            if (curve := _curve(scores.cells, problem.policies[name])) is not None:
                episodes, mean, half = curve
                ax.plot(episodes, mean, **style)
                ends[name] = mean[-1]
                if name in _marked(scores):
                    band = {"color": style["color"], "alpha": 0.2, "linewidth": 0}
                    ax.fill_between(episodes, mean - half, mean + half, **band)
        # The floors would flatten the others, so they may leave the panel.
        top = 2 * max((end for name, end in ends.items() if name in _marked(scores)), default=0)
        if 0 < top < ax.get_ylim()[1]:
            ax.set_ylim(min(0, *ends.values()) - 0.05 * top, top)
        ax.set_xlabel("episode", fontsize="small")
        ax.set_ylabel("cumulative regret", fontsize="small")
    words = f"Mean regret over the fresh runs. Bands are Student's {LEVEL:.0%} intervals."
    _finish(figure, scores, words)


def tuning(scores: Scores, figure: Figure) -> None:
    """Draw what each setting lost against the chosen one, on the runs that both played."""
    for ax, problem in _panels(scores, figure, 2.5, sharex=True):
        _axis_of_scores(ax, "y")
        for name, style in _line_styles(scores).items():
            tuned = problem.policies[name].tuned
            for axis in tuned.best.point.entry.axes:
                line, best = tuned.along(axis), tuned.best
                steps = np.arange(len(line)) - [one is best for one in line].index(True)
                leads = [best.behind(one).mean() / problem.span for one in line]
                if name not in _marked(scores):
                    ax.plot(steps, leads, **style)
                    continue
                ax.plot(steps, leads, marker="o", markersize=3, **style)
                shift = (0, -9 if name == scores.baseline else 4)
                text = {"color": style["color"], "fontsize": "x-small", "ha": "center"}
                for one, step, lead in zip(line, steps, leads, strict=True):
                    label = plain(str(one.point.labels[axis]), 12)
                    ax.annotate(label, (step, lead), shift, textcoords="offset points", **text)
        ax.locator_params(axis="x", integer=True)
        ax.set_xlabel("steps along the grid, from the chosen setting", fontsize="small")
        ax.set_ylabel("score less the chosen setting's", fontsize="small")
    _finish(figure, scores, f"Each setting on the runs that tuned it. {_BAND}")


KINDS = {"ranking": ranking, "runs": runs, "curves": curves, "tuning": tuning}


def _marked(scores: Scores) -> list[str]:
    return [scores.baseline, *scores.own]


def _colours(scores: Scores) -> dict[str, str]:
    """Return each policy's colour. A sweep knows no families, so there each has its own."""
    if not scores.known:
        return {name: colour(place) for place, name in enumerate(scores.families)}
    others = sorted(set(scores.families.values()) - set(_FIXED), reverse=True)
    colours = _FIXED | {family: colour(3 + place) for place, family in enumerate(others)}
    return {name: colours[family] for name, family in scores.families.items()}


def _line_styles(scores: Scores) -> dict[str, dict[str, Any]]:
    """Return each policy's line, with the marked ones last so that they are on top."""
    colours = _colours(scores)
    styles = {name: {"color": x, "linewidth": 0.7, "alpha": 0.5} for name, x in colours.items()}
    for place, name in enumerate(_marked(scores)):
        dashes = ("-", "-", "--", ":", "-.")[place % 5] if scores.known else "-"
        styles[name] = {"color": styles.pop(name)["color"], "linewidth": 2, "linestyle": dashes}
    return styles


def _curve(cells: Cells, own: Runs) -> tuple[list[float], np.ndarray, np.ndarray] | None:
    """Return some episodes, the mean regret at each and its interval's half width, if all ran."""
    found = [cells.notes[cell.key].curve for cell in own.cells if cell.key in cells.notes]
    if len(found) < len(own.cells):
        return None
    mean, square = (np.mean([one[name] for one in found], axis=0) for name in ("mean", "square"))
    freedom = max(len(own.regret) - 1, 1)
    half = stdtrit(freedom, (1 + LEVEL) / 2) * np.sqrt(np.maximum(square - mean**2, 0) / freedom)
    return found[0]["episode"], mean, half


def _panels(
    scores: Scores, figure: Figure, height: float, sharex: bool
) -> Iterator[tuple[Axes, OnProblem]]:
    problems = scores.problems[:_MOST_PANELS]
    across = 2 if len(problems) == 4 else min(len(problems), 3)
    down = -(-len(problems) // across)
    figure.set_size_inches(max(6.0, 1.2 + 3.0 * across), 0.4 + down * height)
    for place, problem in enumerate(problems, start=1):
        first = figure.axes[0] if figure.axes and sharex else None
        ax = figure.add_subplot(down, across, place, sharex=first)
        ax.set_title(plain(problem.title, 40), fontsize="medium")
        ax.tick_params(labelsize="small")
        yield ax, problem


def _axis_of_scores(ax: Axes, which: Literal["x", "y"]) -> None:
    scale, axis, shade = (
        (ax.set_xscale, ax.xaxis, ax.axvspan)
        if which == "x"
        else (ax.set_yscale, ax.yaxis, ax.axhspan)
    )
    scale("symlog", linthresh=MARGIN, linscale=0.7)
    axis.set_major_locator(FixedLocator(_TICKS))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(NullLocator())
    shade(-MARGIN, MARGIN, color="#F0E442", alpha=0.15, linewidth=0, zorder=0.5)


def _forest(ax: Axes, scores: Scores, rows: Any, marker: str, ink: str | None = None) -> None:
    colours, name = _colours(scores), "score_difference"
    bars = [
        Interval(
            policy,
            row[f"{name}_low"],
            row[name],
            row[f"{name}_high"],
            ink or colours[policy],
            row["filled"],
        )
        for policy, row in rows.iterrows()
    ]
    forest(ax, bars, marker=marker, letters=32)
    for label, policy in zip(ax.get_yticklabels(), rows.index, strict=True):
        if scores.known and scores.families[policy] == OWN:
            label.set(fontweight="bold", color=colours[policy])


def _lead_label(scores: Scores) -> str:
    return f"score less that of {plain(scores.baseline, 24)}"


def _finish(figure: Figure, scores: Scores, caption: str, families_only: bool = False) -> None:
    """Add the caption, and a legend of the marked policies and the families."""
    if len(figure.axes) > 1 and len(scores.problems) > _MOST_PANELS:
        caption += f" {_MOST_PANELS} of {len(scores.problems)} problems."
    figure.suptitle(caption, fontsize="small", wrap=True)
    styles, handles = _line_styles(scores), {}
    if not families_only:
        named = _marked(scores) if scores.known else list(styles)
        handles = {name: Line2D([], [], **styles[name]) for name in named}
    for name, family in scores.families.items() if scores.known else ():
        if families_only or family != OWN:
            width = 4 if families_only else 0.7
            handles[family] = Line2D([], [], color=styles[name]["color"], linewidth=width)
    if handles:
        legend_below(figure, list(handles.values()), list(handles))
