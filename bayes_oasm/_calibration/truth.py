"""What the intervals are measured against."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import expit, logit

from bayes_oasm._base.checks import Floats
from bayes_oasm._base.compile import call
from bayes_oasm._base.linalg import largest_norm
from bayes_oasm._inference.model import GLM
from bayes_oasm._inference.refit import fit_afresh
from bayes_oasm._inference.rows import Rows


class Truth(NamedTuple):
    """Each run's true values, with runs on the first axis."""

    chance: Floats
    logit: Floats
    theta: Floats | None
    best_fit: Floats | None  # for a population: the chances of the model's best fit to all shares
    norm_bound: Floats  # S of Equation 21
    norm_bound_source: str


def truth_of(data: xr.Dataset, norm_bound: float | None) -> Truth:
    """Return the truth of the results. A population's is each item's share of its users."""
    if "chance" not in data or not np.isfinite(data["chance"]).all():
        raise ValueError("results hold no true chances, so there is nothing to calibrate against")
    features, chance = data["features"].values, data["chance"].values
    theta = fitted = None
    if "theta" in data and "feature" in data["theta"].dims:
        theta = data["theta"].values
        logits, norms, source = (
            theta @ features.T,
            np.linalg.norm(theta, axis=1),
            "the true norm of theta",
        )
    else:
        best = best_fit(features, chance[0])
        logits, fitted = logit(chance), expit(features @ best)
        norms = np.full(len(chance), np.linalg.norm(best))
        source = "the norm of the best logistic fit to all shares, as there is no true theta"
    if norm_bound is not None:
        norms, source = np.full(len(chance), norm_bound), "as given"
    return Truth(chance, logits, theta, fitted, np.maximum(norms, 1e-9), source)


def best_fit(features: Floats, shares: Floats) -> Floats:
    """Fit all items' shares equally. The faint prior keeps separable shares' fit finite."""
    model = GLM(100 / (largest_norm(features) or 1.0))
    fit, status = call(fit_afresh, model, Rows.of(features, np.arange(len(shares)), shares))
    if status:
        raise ValueError("the logistic model cannot be fitted to the shares; rescale the features")
    return np.asarray(fit.mode)
