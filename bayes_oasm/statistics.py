"""Returns and regrets with their uncertainty over runs, and numerical trouble in words."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

from bayes_oasm.algorithm import NO_PICK
from bayes_oasm.protocols import Costs
from bayes_oasm.runtime.status import Status, explanations

Timings = dict[str, dict[str, float]]  # seconds and compile_seconds, by policy
LEVEL = 0.95
METRICS = {
    "regret": "cumulative regret against the oracle",
    "return": "per-step return (mean reward so far)",
    "difference": "paired difference in per-step return",
}
POWER = 0.8  # with which more runs are to decide a comparison
# The band of simulation-based calibration. It is high, because each policy's posterior is tested on
# three quantities at every listed episode.
RANK_BAND = 0.999
_RESCALE = (
    "Rescaling the features or a stronger prior or penalty usually helps, and bo.NUTS for a "
    "hierarchical model."
)
_CURES: dict[int, str] = {
    Status.INDEX_IS_NAN: "bo.check_index tests an index of your own; else rescale the features.",
    Status.OBJECTIVE_NOT_FINITE: "bo.check_objective looks for such picks.",
}


class Estimate(NamedTuple):
    """A mean over runs, its standard error, and Student's interval at `LEVEL`."""

    mean: NDArray[np.float64]
    se: NDArray[np.float64]
    low: NDArray[np.float64]
    high: NDArray[np.float64]


def over_runs(values: xr.DataArray) -> Estimate:
    """Summarise independent runs. One run says nothing of their spread, which is then NaN."""
    runs, mean = values.sizes["run"], values.mean("run", skipna=False).values
    if runs == 1:
        unknown = np.full(mean.shape, np.nan)
        return Estimate(mean, se=unknown, low=unknown, high=unknown)
    se = values.std("run", ddof=1, skipna=False).values / np.sqrt(runs)
    half = stdtrit(runs - 1, (1 + LEVEL) / 2) * se
    return Estimate(mean, se, mean - half, mean + half)


def has_true_theta(data: xr.Dataset) -> bool:
    """Tell whether the states came from a logistic model on the problem's own features."""
    return "theta" in data and "feature" in data["theta"].dims


def per_step_return(data: xr.Dataset) -> xr.DataArray:
    """Return the cumulative reward up to each episode n, divided by n (Section 4)."""
    return data["reward"].cumsum("episode") / data["episode"]


def regret(data: xr.Dataset) -> xr.DataArray:
    """Return the oracle's cumulative reward less the policy's, on the same users (Equation 13)."""
    return -(data["reward"] - data["oracle_reward"]).cumsum("episode") + 0.0


def costs_of(data: xr.Dataset, settings: dict[str, Any]) -> Costs | None:
    """Return the problem's costs and their cap."""
    return Costs(data["cost"].values, settings["max_cost"] or np.inf) if "cost" in data else None


def use_of_picks(data: xr.Dataset) -> pd.DataFrame:
    """Return each policy's mean `picks`, `skips` and `cost` in an episode, where they tell any."""
    index = pd.Index(data["policy"].values.tolist(), name="policy")
    items, answered = data["item"].values, data["answered"].values
    if answered.all() and "cost" not in data:
        return pd.DataFrame({}, index)
    made = items != NO_PICK
    means = {"picks": made.sum(axis=-1)}
    if (skipped := made & ~answered).any():
        means["skips"] = skipped.sum(axis=-1)
    if "cost" in data:
        means["cost"] = np.sum(data["cost"].values[items], axis=-1, where=made)
    return pd.DataFrame({name: each.mean(axis=(1, 2)) for name, each in means.items()}, index)


def summarise(data: xr.Dataset, timings: Timings, baseline: str | None) -> pd.DataFrame:
    """Return one row per policy, at the last episode."""
    names = data["policy"].values.tolist()
    returns = per_step_return(data).isel(episode=-1)
    columns: dict[str, ArrayLike] = {}
    for name, values in (("per_step_return", returns), ("regret", regret(data).isel(episode=-1))):
        estimate = over_runs(values)
        columns[name], columns[f"{name}_se"] = estimate.mean, estimate.se
    if baseline is not None:
        difference = over_runs(returns - returns.sel(policy=baseline, drop=True))
        columns["difference"], columns["difference_se"] = difference.mean, difference.se
        columns["difference_low"], columns["difference_high"] = difference.low, difference.high
    columns["oracle_return"] = float(data["oracle_reward"].mean())
    for name in ("seconds", "compile_seconds"):
        columns[name] = [timings[policy][name] for policy in names]
    columns["divergences"] = data["divergences"].sum(("run", "episode")).values
    columns["failures"] = (data["status"] != 0).sum(("run", "episode")).values
    return pd.DataFrame(columns, index=pd.Index(names, name="policy")).join(use_of_picks(data))


def failure_messages(data: xr.Dataset) -> Iterator[str]:
    """Yield a message for each policy and each kind of trouble that it had."""
    for position, name in enumerate(data["policy"].values.tolist()):
        status = data["status"].values[position]
        for bit, explanation in explanations(int(np.bitwise_or.reduce(status, None))).items():
            run, episode = (places := np.argwhere(status & bit))[0]
            yield (
                f"{name}: {explanation}, in {len(places)} of {status.size} episodes (status "
                f"{bit}; first in run {run}, episode {episode + 1}). {_CURES.get(bit, _RESCALE)}"
            )
        divergences = data["divergences"].values[position]
        if divergences.any():
            yield (
                f"{name}: the sampler had {divergences.sum()} divergent transitions, in "
                f"{np.count_nonzero(divergences)} of {divergences.size} episodes, whose draws may "
                "be biased. Smaller features, a smaller prior_scale, or the non-centred form of a "
                "hierarchical model usually help."
            )
