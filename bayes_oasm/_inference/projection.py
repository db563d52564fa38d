"""The projection of the estimate onto the ball of radius S (Equation 17)."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bayes_oasm._base import linalg
from bayes_oasm._base.status import Status
from bayes_oasm._inference.glm import GLM
from bayes_oasm.observations import Batch, Observations

_LENGTHS = (0.0, 2.0, *(0.5**power for power in range(14)))
_MOST_STEPS = 200
_TOLERANCE = 1e-13  # on the relative fall of the loss in one step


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


def _least_squares_in_ball(matrix: Array, target: Array, radius: float) -> Array:
    """Minimise ||matrix x - target|| over ||x|| <= radius, by Newton on the secular equation."""
    normal, along, identity = matrix.T @ matrix, matrix.T @ target, jnp.eye(len(target))
    least_shift = 1e-13 * jnp.trace(normal)  # keeps the system positive definite beyond rounding

    def improve(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        shift, _, _, steps = carry
        root = linalg.whitener(normal + shift * identity)
        point = (root @ along) @ root
        norm = jnp.linalg.norm(point)
        # From below the root, Newton rises to it and never overshoots.
        change = (norm / radius - 1) * norm**2 / jnp.sum((root @ point) ** 2)
        return shift + change, point, norm > radius * (1 + 1e-9), steps + 1

    start = least_shift, along, jnp.array(True), jnp.zeros((), int)
    return lax.while_loop(lambda carry: carry[2] & (carry[3] < 30), improve, start)[1]
