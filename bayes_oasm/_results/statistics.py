"""Returns and regrets, with their uncertainty over runs."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from scipy.special import stdtrit

LEVEL = 0.95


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
        return Estimate(mean, *np.full((3, *mean.shape), np.nan))
    se = values.std("run", ddof=1, skipna=False).values / np.sqrt(runs)
    half = stdtrit(runs - 1, (1 + LEVEL) / 2) * se
    return Estimate(mean, se, mean - half, mean + half)


def per_step_return(data: xr.Dataset) -> xr.DataArray:
    """Return the cumulative reward up to each episode n, divided by n (Section 4)."""
    return data["reward"].cumsum("episode") / data["episode"]


def regret(data: xr.Dataset) -> xr.DataArray:
    """Return the oracle's cumulative reward less the policy's, on the same users (Equation 13)."""
    return -(data["reward"] - data["oracle_reward"]).cumsum("episode") + 0.0


def summarise(
    data: xr.Dataset, timings: dict[str, dict[str, float]], baseline: str | None
) -> pd.DataFrame:
    """Return one row per policy, at the last episode."""
    names = data["policy"].values.tolist()
    returns = per_step_return(data).isel(episode=-1)
    columns: dict[str, Any] = {}
    for name, values in (("per_step_return", returns), ("regret", regret(data).isel(episode=-1))):
        columns[name], columns[f"{name}_se"], _, _ = over_runs(values)
    if baseline is not None:
        difference = over_runs(returns - returns.sel(policy=baseline, drop=True))
        suffixes = ("", "_se", "_low", "_high")
        columns |= {f"difference{s}": part for s, part in zip(suffixes, difference, strict=True)}
    columns["oracle_return"] = float(data["oracle_reward"].mean())
    for name in ("seconds", "compile_seconds"):
        columns[name] = [timings[policy][name] for policy in names]
    columns["divergences"] = data["divergences"].sum(("run", "episode")).values
    columns["failures"] = (data["status"] != 0).sum(("run", "episode")).values
    return pd.DataFrame(columns, index=pd.Index(names, name="policy"))
