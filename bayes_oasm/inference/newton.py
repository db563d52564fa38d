"""The posterior's mode, which is also the regularised MLE (Equation 15), by damped Newton."""

from typing import ClassVar, NamedTuple, Protocol, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_oasm.observations import Batch, Numbers, Observations
from bayes_oasm.runtime.component import pytree, select
from bayes_oasm.runtime.kernel import kernel
from bayes_oasm.runtime.linalg import solve_transposed, whitener
from bayes_oasm.runtime.status import Status

Rows = TypeVar("Rows", bound=Observations | Batch, contravariant=True)

# Newton stops when its next step would move no observed logit by more than this. The Hessian is
# then within that share of the one at the mode, and taking the step squares the error of the
# logits. The Newton decrement promises neither: on separable data it is tiny far from the mode.
TOLERANCE = 1e-4
_MOST_EVALUATIONS = 300


@pytree
class Gaussian:
    """A Gaussian distribution of a model's parameters.

    Parameters
    ----------
    mode : array, shape (size,)
    root : array, shape (size, size)
        W, with W^T W the covariance. A draw is mode + z @ W, for a standard normal z.
    """

    mode: Numbers
    root: Numbers

    @classmethod
    def standard(cls, size: int) -> "Gaussian":
        """Return N(0, I)."""
        return cls(np.zeros(size), np.eye(size))

    @classmethod
    def from_precision(cls, mode: Array, precision: Array) -> "Gaussian":
        """Return the Gaussian with that inverse covariance. It is NaN if that is not valid."""
        return cls(mode, whitener(precision))


def whiten(fit: Gaussian, point: Array) -> Array:
    """Return the point's z. The fit's W must be lower triangular, as Newton's is."""
    return solve_transposed(fit.root, point - fit.mode)


class Expansion(NamedTuple):
    """The negative log posterior at a point, to second order."""

    value: Array
    gradient: Array
    hessian: Array


class NewtonModel(Protocol[Rows]):
    """What Newton's method asks of a `Model`."""

    convex: ClassVar[bool]

    def expansion(self, point: Array, observations: Rows) -> Expansion: ...
    def gradient(self, point: Array, observations: Rows) -> Array: ...
    def movement(self, point: Array, step: Array, batch: Batch) -> Array: ...


class _Point(NamedTuple):
    theta: Array
    value: Array
    root: Array  # NaN unless the Hessian is positive definite
    step: Array
    decrement: Array
    logit_change: Array  # the most that the step moves a logit


class _Search(NamedTuple):
    point: _Point  # the best so far
    length: Array  # of the next step
    evaluations: Array


@kernel
def fit(
    model: NewtonModel[Rows], observations: Rows, previous: Gaussian, tolerance: float = TOLERANCE
) -> tuple[Gaussian, Array]:
    """Return the fit and its status, starting from `previous`, which is kept if all fails."""

    def evaluate(theta: Array) -> _Point:
        value, gradient, hessian = model.expansion(theta, observations)
        root = whitener(hessian)
        step = (root @ gradient) @ root
        if not model.convex:
            step = lax.cond(
                jnp.isfinite(step).all(), lambda: step, lambda: _descent(gradient, hessian)
            )
        decrement = step @ gradient
        logit_change = observations.largest(
            lambda batch: jnp.abs(model.movement(theta, step, batch))
        )
        if not model.convex:  # some sites may move no logit that was observed
            logit_change = jnp.maximum(
                logit_change, jnp.sqrt(jnp.abs(step @ hessian @ step) + decrement)
            )
        return _Point(theta, value, root, step, decrement, logit_change)

    def unfinished(search: _Search) -> Array:
        point, length, evaluations = search
        started = (evaluations == 0) | jnp.isfinite(point.value)
        going = (evaluations < _MOST_EVALUATIONS) & (model.convex | (length > 1e-9))
        return started & (point.logit_change > tolerance) & going

    def advance(search: _Search) -> _Search:
        point, length, evaluations = search
        trial = evaluate(point.theta - length * point.step)
        # Armijo's rule. The last term lets a step pass once the loss cannot tell it from rounding.
        bound = point.value - 1e-4 * length * point.decrement + 1e-13 * (1 + abs(point.value))
        accept = (trial.value <= bound) & jnp.isfinite(trial.value + trial.decrement)
        best = select(accept, trial, point)
        return _Search(best, jnp.where(accept, 1.0, length / 2), evaluations + 1)

    # A zero step from an infinite loss makes the first evaluation part of the loop, so that it
    # is compiled once.
    guess, one = _guess(model, observations, previous), jnp.ones(())
    start = _Point(guess, jnp.inf * one, previous.root, jnp.zeros_like(guess), one, one)
    point = lax.while_loop(unfinished, advance, _Search(start, one, jnp.int32(0))).point

    usable = jnp.isfinite(point.value) & (model.convex or jnp.isfinite(point.root).all())
    converged = point.logit_change <= tolerance
    found = select(usable, Gaussian(point.theta - converged * point.step, point.root), previous)
    status = Status.NOT_POSITIVE_DEFINITE.when(~usable)
    return found, status | Status.NOT_CONVERGED.when(usable & ~converged)


def _guess(model: NewtonModel[Rows], observations: Rows, previous: Gaussian) -> Array:
    """Return where to start: after a Newton step with the last Hessian, if that step is short."""
    white = previous.root @ model.gradient(previous.mode, observations)
    return jnp.where(white @ white < 1, previous.mode - white @ previous.root, previous.mode)


def _descent(gradient: Array, hessian: Array) -> Array:
    """Return a step to subtract where the Hessian is not positive definite.

    It uses the eigenvalues' absolute values. The last term leaves a saddle, where the gradient
    is zero.
    """
    curvatures, axes = jnp.linalg.eigh(hessian)
    sizes = jnp.maximum(jnp.abs(curvatures), 1e-8 * jnp.abs(curvatures).max() + 1e-12)
    along = gradient @ axes
    escape = (curvatures[0] <= -sizes[0]) * jnp.copysign(sizes[0] ** -0.5, along[0])
    return axes @ (along / sizes) + escape * axes[:, 0]
