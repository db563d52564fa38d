"""The one module that talks to ArviZ, whose versions 0.23 and 1.x differ."""

import functools
import warnings
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from bayes_oasm.runtime.checks import Floats, Labels

with warnings.catch_warnings():
    # 0.23 announces 1.x on import, which a user of Python 3.11 can do nothing about.
    warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
    import arviz as az

_BEFORE_1 = az.__version__.startswith("0.")
if _BEFORE_1:
    from arviz.stats import ecdf_utils

    _arrays = az
else:
    from arviz_stats import ecdf_utils  # type: ignore[no-redef]
    from arviz_stats.base import array_stats

    _arrays = array_stats


class Group(NamedTuple):
    """One of ArviZ's groups, such as the posterior."""

    values: dict[str, ArrayLike]  # by variable
    coordinates: dict[str, Labels]  # by dimension
    dimensions: dict[str, list[str]]  # by variable, without chain and draw


def build(groups: dict[str, Group]) -> Any:
    """Return an `InferenceData` under ArviZ 0.23, and a `DataTree` under 1.x.

    Each group has its own variables, coordinates and dimensions, so their names cannot clash.
    """
    datasets = {}
    with warnings.catch_warnings():
        # ArviZ guesses that the axes were swapped. Here they never are.
        warnings.filterwarnings("ignore", r".*(More chains|chain dimension to be longer)")
        for name, (values, coordinates, dimensions) in groups.items():
            axes = {"coords": coordinates, "dims": dimensions}
            if _BEFORE_1:
                draws = [] if name.endswith("_data") else ["chain", "draw"]
                datasets[name] = az.dict_to_dataset(values, default_dims=draws, **axes)
            else:
                datasets[name] = az.from_dict({name: values}, **axes)[name].to_dataset()
    return az.InferenceData(**datasets) if _BEFORE_1 else xr.DataTree.from_dict(datasets)


def convergence(values: Floats) -> dict[str, float]:
    """Return rank-normalised R-hat, both ESS, and the mean's MCSE in standard deviations.

    `values` is (chains, draws). Chains that never move get an infinite R-hat and no ESS.
    """
    if not np.ptp(values, axis=1).any():
        return {"r_hat": np.inf, "ess_bulk": 0.0, "ess_tail": 0.0, "mcse": np.inf}
    return {
        "r_hat": float(_arrays.rhat(values, method="rank")),
        "ess_bulk": float(_arrays.ess(values, method="bulk")),
        "ess_tail": float(_arrays.ess(values, method="tail", prob=(0.05, 0.95))),
        "mcse": np.asarray(_arrays.mcse(values, method="mean")).item() / values.std(),
    }


def bfmi(energy: Floats) -> Floats:
    """Return each chain's Bayesian fraction of missing information."""
    return np.asarray(_arrays.bfmi(energy))


def pareto_k(log_weights: Floats) -> float:
    """Return the shape of the importance weights' tail. Above 0.7 the proposal is unreliable."""
    if not np.isfinite(log_weights.max()):
        return np.inf
    if np.ptp(log_weights) < 1e-6:  # an exact proposal, whose weights have no tail to fit
        return -np.inf
    try:
        # 1.x takes log likelihoods, and negates them itself.
        signed = np.array(log_weights if _BEFORE_1 else -log_weights)
        with np.errstate(over="ignore"):  # candidates for k whose weight is then rightly zero
            _, found = _arrays.psislw(signed)
        shape = float(found)
    except ValueError:  # 1.x, where 0.23 gives infinity: a few draws carry all the weight
        return np.inf
    return np.inf if np.isnan(shape) else shape


def loo(log_likelihoods: Floats) -> tuple[Floats, Floats]:
    """Return each column's elpd and Pareto k by PSIS-LOO, given independent draws as rows."""
    count = len(log_likelihoods)
    elpd = np.log(count) - logsumexp(-log_likelihoods, axis=0)  # without smoothing
    shape = np.where(np.ptp(log_likelihoods, axis=0) < 1e-9, -np.inf, np.inf)
    # A tail can be fitted only to weights that differ, and the draws of an ensemble repeat.
    tail = np.sort(log_likelihoods, axis=0)[: int(min(count / 5, 3 * np.sqrt(count))) + 1]
    varies = (shape > 0) & (np.sum(np.diff(tail, axis=0) > 0, axis=0) >= max(len(tail) / 2, 5))
    if varies.any():
        values: dict[str, ArrayLike] = {"state": log_likelihoods[None, :, varies]}
        data = build({"log_likelihood": Group(values, {}, {"state": ["episode"]})})
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")  # of a large k, which is returned
            found = az.loo(data, pointwise=True, reff=1.0)
        elpd[varies] = found.loo_i if _BEFORE_1 else found.elpd_i
        shape[varies] = found.pareto_k
    return elpd, shape


@functools.cache
def ecdf_band(count: int, points: tuple[float, ...], probability: float) -> tuple[Floats, Floats]:
    """Return a band that holds the ECDF of `count` uniform numbers at all `points` at once."""
    at, random, trials = np.array(points), np.random.default_rng(0), 20_000
    if _BEFORE_1:
        return ecdf_utils.ecdf_confidence_band(count, at, at, probability, method="optimized")
    pointwise = ecdf_utils.simulate_confidence_bands(count, 1, at, probability, trials, random)
    # Counts are discrete, and 1.x's level falls exactly on one, which the band would then exclude.
    pointwise = 1 - 0.999 * (1 - pointwise)
    low, high = ecdf_utils.get_pointwise_confidence_band(pointwise, count, at)
    return np.nan_to_num(low, nan=0.0), np.nan_to_num(high, nan=1.0)
