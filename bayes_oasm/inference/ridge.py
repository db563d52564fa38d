"""LinOASM's inference: the regularised MLE, its projection (Equation 17), and the Gram matrix."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from bayes_oasm.inference import newton
from bayes_oasm.inference.beliefs import ModeBelief
from bayes_oasm.inference.glm import GLM
from bayes_oasm.inference.links import LINKS
from bayes_oasm.inference.newton import Gaussian
from bayes_oasm.inference.nuts import NUTS
from bayes_oasm.observations import Batch, Numbers, Observations
from bayes_oasm.protocols import Belief, Inference, Setup, UpdateInfo
from bayes_oasm.runtime import checks, linalg
from bayes_oasm.runtime.component import extensible
from bayes_oasm.runtime.linalg import norms
from bayes_oasm.runtime.status import Status

# Of the projection's search.
_LENGTHS = (0.0, 2.0, *(0.5**power for power in range(14)))
_MOST_STEPS = 200
_TOLERANCE = 1e-13  # on the relative fall of the loss in one step


class RidgeState(NamedTuple):
    """The MLE, its projection, and W with W^T W the inverse of the Gram matrix M."""

    fit: Gaussian
    theta: Numbers
    whitener: Numbers


@extensible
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


class _Search(NamedTuple):
    theta: Array
    loss: Array
    moving: Array
    steps: Array


def project(
    model: GLM, estimate: Array, observations: Observations, whitener: Array, radius: float
) -> tuple[Array, Array]:
    """Return the point of the ball that minimises ||h(theta) - h(estimate)||_{M^-1}, and a status.

    `whitener` is W with W^T W = M^-1. By Equation 15, h(theta) - h(estimate) is the gradient of
    the regularised loss at theta. The problem is not convex, and rescaling the estimate does
    not solve it. Gauss-Newton steps start there and stay on the sphere, where the minimum lies
    since h is invertible.
    """
    residual, slope, regularization = model.link.residual, model.link.slope, model.regularization

    def errors(thetas: Array) -> Array:
        def of_batch(batch: Batch) -> Array:
            return residual(thetas @ batch.features.T, batch.pulls, batch.wins) @ batch.features

        return (observations.sum(of_batch) + regularization * thetas) @ whitener.T

    def jacobian(theta: Array) -> Array:
        def of_batch(batch: Batch) -> Array:
            return (batch.features.T * batch.pulls * slope(batch.features @ theta)) @ batch.features

        return whitener @ observations.sum(of_batch) + regularization * whitener

    def to_sphere(thetas: Array) -> Array:
        return radius * thetas / jnp.linalg.norm(thetas, axis=-1, keepdims=True)

    def advance(search: _Search) -> _Search:
        theta, matrix = search.theta, jacobian(search.theta)
        goal = _least_squares_in_ball(matrix, matrix @ theta - errors(theta), radius)
        trials = to_sphere(theta + jnp.array(_LENGTHS)[:, None] * (goal - theta))
        trials = trials.at[0].set(theta)
        losses = jnp.nan_to_num(jnp.sum(errors(trials) ** 2, axis=1), nan=jnp.inf, posinf=jnp.inf)
        best = jnp.argmin(losses)
        moving = losses[best] < losses[0] * (1 - _TOLERANCE)
        return _Search(trials[best], losses[best], moving, search.steps + 1)

    def solve() -> tuple[Array, Array]:
        start = _Search(to_sphere(estimate), jnp.zeros(()), jnp.array(True), jnp.zeros((), int))
        end = lax.while_loop(lambda s: s.moving & (s.steps < _MOST_STEPS), advance, start)
        return end.theta, Status.PROJECTION_NOT_CONVERGED.when(end.moving | jnp.isinf(end.loss))

    return lax.cond(jnp.linalg.norm(estimate) > radius, solve, lambda: (estimate, jnp.int32(0)))


class _Shifted(NamedTuple):
    shift: Array  # the constraint's multiplier
    point: Array
    outside: Array  # whether the point is outside the ball
    steps: Array


def _least_squares_in_ball(matrix: Array, target: Array, radius: float) -> Array:
    """Minimise ||matrix x - target|| over ||x|| <= radius, by Newton on the secular equation."""
    normal, along, identity = matrix.T @ matrix, matrix.T @ target, jnp.eye(len(target))
    least_shift = 1e-13 * jnp.trace(normal)  # keeps the system positive definite beyond rounding

    def improve(last: _Shifted) -> _Shifted:
        root = linalg.whitener(normal + last.shift * identity)
        point = (root @ along) @ root
        norm = jnp.linalg.norm(point)
        # From below the root, Newton rises to it and never overshoots.
        change = (norm / radius - 1) * norm**2 / jnp.sum((root @ point) ** 2)
        return _Shifted(last.shift + change, point, norm > radius * (1 + 1e-9), last.steps + 1)

    start = _Shifted(least_shift, along, jnp.array(True), jnp.zeros((), int))
    return lax.while_loop(lambda last: last.outside & (last.steps < 30), improve, start).point
