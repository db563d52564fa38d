"""Curves of regret and per-step return."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayes_oasm import _statistics as statistics
from bayes_oasm._display.text import oracle_name, shortened

# Okabe and Ito's colour-blind-safe palette, with a darker yellow and grey in place of black.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#666666", "#A39A00")
# Neighbours alternate dashes, since similar policies often draw the same curve.
_DASHES = ("-", "--", "-.", (0, (4, 1, 1, 1, 1, 1)))
SIZE = (7.0, 4.4)
METRICS = {
    "regret": (statistics.regret, "cumulative regret against the oracle"),
    "return": (statistics.per_step_return, "per-step return (mean reward so far)"),
}


def style(position: int) -> dict[str, Any]:
    """Return the look of the policy at that position in the results, the same in every plot."""
    lap, place = divmod(position, len(_COLOURS))
    dashes = _DASHES[(place % 2 + 2 * lap + lap // 2) % len(_DASHES)]
    return {"color": _COLOURS[place], "linestyle": dashes}


def plain(label: str, limit: int = 36) -> str:
    """Keep a user's label from being read as mathematics, or from crowding out the plot."""
    return shortened(label, limit).replace("$", r"\$")


def legend(
    owner: Any, handles: Sequence[Any], labels: Sequence[str], limit: int = 36, **options: Any
) -> None:
    """Add a legend of users' labels. Matplotlib 3.9 would drop those with a leading underscore."""
    box = owner.legend(handles, ["label"] * len(labels), fontsize="small", **options)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=plain(label, limit), usetex=False, parse_math=True)


def _thinned(count: int, points: int | None) -> np.ndarray:
    """Return at most so many positions, which suit both a linear and a logarithmic axis."""
    if points is None or count <= points:
        return np.arange(count)
    spread = [space(1, count, points // 2) for space in (np.linspace, np.geomspace)]
    return np.unique(np.rint(spread).astype(int)) - 1


def draw_curves(
    ax: Axes, data: xr.Dataset, metric: str, policies: Sequence[str], points: int | None = None
) -> None:
    """Draw the policies' means over runs, with pointwise bands, at all or so many episodes."""
    curve, label = METRICS[metric]
    names, runs = data["policy"].values.tolist(), data.sizes["run"]
    shown = _thinned(data.sizes["episode"], points)
    episodes = data["episode"].values[shown]
    estimate = statistics.over_runs(curve(data).isel(episode=shown))
    marker = "o" if len(episodes) == 1 else None
    lines, labels = [], list(policies)
    for name in policies:
        position = names.index(name)
        mean, _, low, high = (part[position] for part in estimate)
        look = style(position)
        lines += ax.plot(episodes, mean, label=plain(name), marker=marker, linewidth=1.6, **look)
        if runs > 1:
            ax.fill_between(episodes, low, high, color=look["color"], alpha=0.15, linewidth=0)
    if metric == "return":
        oracle = np.cumsum(data["oracle_reward"].mean("run").values)[shown] / episodes
        labels.append(oracle_name(names))
        lines += ax.plot(episodes, oracle, "k:", label=labels[-1], marker=marker, linewidth=1.4)
    ends = [estimate.mean[names.index(name), -1] for name in policies]
    if metric == "regret" and 0 < 10 * min(ends) < max(ends):  # one curve would flatten the rest
        ax.set(yscale="log", ylim=(min(ends) / 8, 1.5 * max(ends)))
        label += " (log scale)"
    if metric == "return" and episodes[-1] >= 100:
        ax.set_xscale("log")  # most of the learning is over in the first tenth
    else:
        ticks = MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
        ax.xaxis.set_major_locator(ticks)
    note = f"mean of {runs} runs; bands: pointwise {statistics.LEVEL:.0%} confidence intervals"
    ax.set_title(note if runs > 1 else "one run, so no bands", fontsize="small", loc="left")
    ax.set(xlabel="episode", ylabel=label)
    ax.margins(x=0)
    ax.grid(alpha=0.25)
    legend(ax, lines, labels, ncols=1 + (len(lines) > 5))
