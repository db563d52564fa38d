"""The posterior's mode, which is also the regularised MLE (Equation 15), by damped Newton."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_oasm._core.linalg import whitener
from bayes_oasm._core.pytree import pytree, select
from bayes_oasm._core.status import Status
from bayes_oasm._inference.model import Density
from bayes_oasm._inference.rows import Rows

# Newton stops when its next step would move no observed logit by more than this. The Hessian is
# then within that share of the one at the mode, and taking the step squares the error of the
# logits. The Newton decrement promises neither: on separable data it is tiny far from the mode.
TOLERANCE = 1e-4
_MOST_EVALUATIONS = 300


@pytree
class Gaussian:
    """A mode, and a lower triangular W with W^T W the covariance. A draw is mode + z @ W."""

    mode: Any
    root: Any

    @classmethod
    def standard(cls, size: int) -> "Gaussian":
        return cls(np.zeros(size), np.eye(size))


class _Point(NamedTuple):
    theta: Array
    value: Array
    root: Array
    step: Array
    decrement: Array
    reach: Array  # the most that the step moves a logit


def fit(
    density: Density, rows: Rows, previous: Gaussian, tolerance: float = TOLERANCE
) -> tuple[Gaussian, Array]:
    """Return the fit and its status, starting from `previous`, which is kept if all fails."""

    def evaluate(theta: Array) -> _Point:
        value, gradient, hessian = density.expansion(theta, rows)
        root = whitener(hessian)
        white = root @ gradient
        step = white @ root
        reach = jnp.max(jnp.abs(rows.table.features @ step))
        return _Point(theta, value, root, step, white @ white, reach)

    def unfinished(carry: tuple[_Point, Array, Array]) -> Array:
        point, _, evaluations = carry
        started = (evaluations == 0) | jnp.isfinite(point.value)
        return started & (point.reach > tolerance) & (evaluations < _MOST_EVALUATIONS)

    def advance(carry: tuple[_Point, Array, Array]) -> tuple[_Point, Array, Array]:
        point, length, evaluations = carry
        trial = evaluate(point.theta - length * point.step)
        # Armijo's rule. The last term lets a step pass once the loss cannot tell it from rounding.
        bound = point.value - 1e-4 * length * point.decrement + 1e-13 * (1 + abs(point.value))
        accept = (trial.value <= bound) & jnp.isfinite(trial.value + trial.decrement)
        return select(accept, trial, point), jnp.where(accept, 1.0, length / 2), evaluations + 1

    # A zero step from an infinite loss makes the first evaluation part of the loop, so that it
    # is compiled once.
    guess, one = _guess(density, rows, previous), jnp.ones(())
    start = _Point(guess, jnp.inf * one, previous.root, jnp.zeros_like(guess), one, one)
    point, _, _ = lax.while_loop(unfinished, advance, (start, one, jnp.zeros((), int)))

    usable, converged = jnp.isfinite(point.value), point.reach <= tolerance
    theta = jnp.where(usable, point.theta - converged * point.step, previous.mode)
    status = Status.NOT_POSITIVE_DEFINITE.when(~usable)
    return Gaussian(theta, point.root), status | Status.NOT_CONVERGED.when(usable & ~converged)


def _guess(density: Density, rows: Rows, previous: Gaussian) -> Array:
    """Step with the last Hessian if the mode moved little. One new Hessian is then often enough."""
    white = previous.root @ jax.grad(density.potential(rows))(previous.mode)
    return jnp.where(white @ white < 1, previous.mode - white @ previous.root, previous.mode)
