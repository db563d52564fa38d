"""What the intervals are measured against."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import expit, logit

from bayes_oasm._base.checks import Floats
from bayes_oasm._base.compile import call
from bayes_oasm._base.linalg import largest_norm
from bayes_oasm._inference.bayesian import fit_laplace
from bayes_oasm._inference.glm import GLM
from bayes_oasm.observations import Observations


class CalibrationTruth(NamedTuple):
    """Each run's true values, with runs on the first axis."""

    chance: Floats
    logit: Floats
    theta: Floats | None
    best_fit: Floats | None  # with no true theta: the chances of the model's best fit
    norm_bound: Floats  # S of Equation 21
    norm_bound_source: str


class Target(NamedTuple):
    """What one run's intervals should hold."""

    chance: Floats
    logit: Floats
    best_fit: Floats | None  # the chances of the logistic model's best fit, if it is not right
    norm_bound: float


def truth_of(data: xr.Dataset, norm_bound: float | None) -> CalibrationTruth:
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
        distinct, of_run = np.unique(chance, axis=0, return_inverse=True)
        best = np.stack([best_fit(features, shares) for shares in distinct])[of_run.ravel()]
        logits, fitted, norms = (
            logit(chance),
            expit(best @ features.T),
            np.linalg.norm(best, axis=1),
        )
        source = "the norm of the best logistic fit to all shares, as there is no true theta"
    if norm_bound is not None:
        norms, source = np.full(len(chance), norm_bound), "as given"
    return CalibrationTruth(chance, logits, theta, fitted, np.maximum(norms, 1e-9), source)


def best_fit(features: Floats, shares: Floats) -> Floats:
    """Fit all items' shares equally. The faint prior keeps separable shares' fit finite."""
    model = GLM(100 / (largest_norm(features) or 1.0))
    fit, status = call(
        fit_laplace, model, Observations.from_answers(features, np.arange(len(shares)), shares)
    )
    if status:
        raise ValueError("the logistic model cannot be fitted to the shares; rescale the features")
    return np.asarray(fit.mode)
