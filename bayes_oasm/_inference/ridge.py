"""LinOASM's inference: the regularised MLE, its projection, and the Gram matrix."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jax import Array
from jax.scipy.special import ndtri

from bayes_oasm._base import checks
from bayes_oasm._base.component import takes_added_settings
from bayes_oasm._base.linalg import norms
from bayes_oasm._inference import newton
from bayes_oasm._inference.beliefs import ModeBelief
from bayes_oasm._inference.glm import GLM
from bayes_oasm._inference.links import LINKS
from bayes_oasm._inference.newton import Gaussian
from bayes_oasm._inference.nuts import NUTS
from bayes_oasm._inference.projection import project
from bayes_oasm.observations import Numbers, Observations
from bayes_oasm.protocols import Belief, Inference, Setup, UpdateInfo


class RidgeState(NamedTuple):
    """The MLE, its projection, and W with W^T W the inverse of the Gram matrix M."""

    fit: Gaussian
    theta: Numbers
    whitener: Numbers


@takes_added_settings
@dataclass(frozen=True, kw_only=True)
class Ridge(Inference):
    """LinOASM's inference: the regularised estimate (Equation 15) and its projection (17).

    Parameters
    ----------
    regularization : float, above 0
        The ridge penalty lambda.
    norm_bound : float, above 0, optional
        S. With it, the estimate is projected onto the ball of that radius.
    link : "logistic", "probit" or "cloglog"
        The mean function mu.
    """

    regularization: float = 1.0
    norm_bound: float | None = None
    link: str = "logistic"

    def __post_init__(self) -> None:
        self._set(regularization=checks.positive("regularization", self.regularization))
        if self.norm_bound is not None:
            self._set(norm_bound=checks.positive("norm_bound", self.norm_bound))
        checks.choice("link", self.link, LINKS)

    @property
    def glm(self) -> GLM:
        """The model whose posterior mode is the estimate."""
        return GLM(self.regularization**-0.5, self.link)

    def init(self, setup: Setup, key: Array) -> RidgeState:
        size = setup.features.shape[1]
        return RidgeState(Gaussian.standard(size), np.zeros(size), np.eye(size))

    def update(
        self, state: RidgeState, observations: Observations, key: Array
    ) -> tuple[RidgeState, UpdateInfo]:
        fit, status = newton.fit(self.glm, observations, state.fit)  # Equation 15
        whitener, theta = observations.whitener(self.regularization), fit.mode  # Equation 18
        if self.norm_bound is not None:  # Equation 17
            theta, projected = project(self.glm, theta, observations, whitener, self.norm_bound)
            status |= projected
        return RidgeState(fit, theta, whitener), UpdateInfo(status)

    def belief(self, state: RidgeState, features: Array, observations: Observations) -> Belief:
        return RidgeBelief(features, observations, state, self.glm)

    def bayesian_counterpart(self) -> Inference:
        return NUTS(prior_scale=self.regularization**-0.5)


class RidgeBelief(ModeBelief):
    """The chances at the projected estimate, and each item's width."""

    def __init__(
        self, features: Array, observations: Observations, state: RidgeState, model: GLM
    ) -> None:
        super().__init__(features, observations, state.theta, model)
        self.fit, self._whitener, self._mean = state.fit, state.whitener, model.link.mean

    def estimate(self) -> Array:
        """Return mu(x . theta), the first term of Equation 19."""
        return self._mean(self._logits(self.point))

    def gram_norm(self) -> Array:
        """Return ||x||_{M^-1}, the width in Equation 20."""
        return norms(self._whitener, self.features.T, lower=True)

    def interval(self, level: Array | float) -> tuple[Array, Array]:
        """Return Wald's interval from the Hessian, around the estimate."""
        centre = self._logits(self.point)
        half = ndtri((1 + level) / 2) * norms(self.fit.root, self.features.T)
        return self._mean(centre - half), self._mean(centre + half)
