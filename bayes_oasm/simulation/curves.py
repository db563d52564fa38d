"""A comparison's curves of regret, per-step return and paired differences."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayes_oasm import statistics
from bayes_oasm.reporting.plots import legend, legend_below, plain, show_differences, style
from bayes_oasm.reporting.text import oracle_name
from bayes_oasm.statistics import METRICS

SIZE = (7.0, 4.4)


def draw(
    ax: Axes,
    data: xr.Dataset,
    metric: str,
    policies: Sequence[str],
    baseline: str | None = None,
    *,
    on_page: bool = False,
) -> None:
    """Draw the policies' means over runs, with pointwise bands.

    Differences are from the `baseline`, or else from the first policy in the data. A page's plot
    is small: it has fewer points, which keeps the file small too, and its legend is below it.
    """
    names, runs, label = data["policy"].values.tolist(), data.sizes["run"], METRICS[metric]
    curve = statistics.regret(data) if metric == "regret" else statistics.per_step_return(data)
    if metric == "difference":
        baseline = names[0] if baseline is None else baseline
        curve = curve - curve.sel(policy=baseline, drop=True)
        policies = list(dict.fromkeys([baseline, *policies]))
    count = data.sizes["episode"]
    shown = _thinned(count, max(40, min(240, 2400 // len(policies))) if on_page else count)
    episodes = data["episode"].values[shown]
    estimate = statistics.over_runs(curve.isel(episode=shown))
    marker = "o" if len(episodes) == 1 else None
    lines, labels = [], list(policies)
    for name in policies:
        position = names.index(name)
        mean, low, high = estimate.mean[position], estimate.low[position], estimate.high[position]
        look = style(position)
        lines += ax.plot(episodes, mean, label=plain(name), marker=marker, linewidth=1.6, **look)
        if runs > 1:
            ax.fill_between(episodes, low, high, color=look["color"], alpha=0.15, linewidth=0)
    chosen = [names.index(name) for name in policies]
    means, bands = estimate.mean[chosen], np.stack([estimate.low[chosen], estimate.high[chosen]])
    ends = means[:, -1]
    if metric == "regret":
        if 0 < 10 * min(ends) < max(ends):  # one curve would flatten the rest
            ax.set(yscale="log", ylim=(min(ends) / 8, 1.5 * max(ends)))
            label += "\n(log scale)"
    elif metric == "return":
        oracle = np.cumsum(data["oracle_reward"].mean("run").values)[shown] / episodes
        labels.append(oracle_name(names))
        lines += ax.plot(episodes, oracle, "k:", label=labels[-1], marker=marker, linewidth=1.4)
        _frame(ax, episodes, np.vstack([means, oracle]), bands)
    else:
        labels[0] += " (baseline)"
        if show_differences(ax, abs(bands[..., -1]).max(0)):
            label += "\n(log scale away from 0)"
        _frame(ax, episodes, means, bands)
    ticks = MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
    ax.xaxis.set_major_locator(ticks)
    note = f"mean of {runs} runs; bands: pointwise {statistics.LEVEL:.0%} confidence intervals"
    ax.set_title(note if runs > 1 else "one run, so no bands", fontsize="small", loc="left")
    ax.set(xlabel="episode", ylabel=label)
    ax.margins(x=0)
    ax.grid(alpha=0.25)
    if on_page:
        legend_below(cast(Figure, ax.figure), lines, labels)
    else:
        legend(ax, lines, labels, ncols=2 if len(lines) > 5 else 1)


def _thinned(count: int, points: int) -> np.ndarray:
    """Return at most so many positions, which suit both a linear and a logarithmic axis."""
    if count <= points:
        return np.arange(count)
    spread = [space(1, count, points // 2) for space in (np.linspace, np.geomspace)]
    return np.unique(np.rint(spread).astype(int)) - 1


def _frame(ax: Axes, episodes: np.ndarray, means: np.ndarray, bands: np.ndarray) -> None:
    """Fit the vertical axis to the later episodes, since the first few are mostly noise."""
    later, last = (episodes >= episodes[-1] / part for part in (10, 2))
    values = np.concatenate([means[..., later].ravel(), bands[..., last].ravel()])
    scale = ax.yaxis.get_transform()
    values = scale.transform(values[np.isfinite(values)])
    if len(values) and (margin := 0.08 * np.ptp(values)) > 0:
        ends = np.array([values.min() - margin, values.max() + margin])
        ax.set_ylim(*scale.inverted().transform(ends))
