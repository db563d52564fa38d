"""The mixture interval: each logit's range over {theta: loss(theta) <= log(1/delta) - log Z}.

Z is the marginal likelihood. Z over the likelihood at the true theta is a martingale of mean one,
so by Ville's inequality the set holds that theta at all times with probability 1 - delta. Every
approximation below can only widen the interval.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import xlogy

from bayes_oasm._base.linalg import norms
from bayes_oasm._base.pytree import pytree
from bayes_oasm._inference.links import loss, residual, slope
from bayes_oasm._inference.newton import Gaussian
from bayes_oasm.observations import Batch, Observations

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(20)
_BATCH = 128  # directions solved together, few enough to stay in the cache
_GAMMAS = (1.0, 3.0, 10.0)


def evidence_bound(observations: Observations, fit: Gaussian, prior_scale: float) -> Array:
    """Return the ELBO of the Gaussian, a lower bound on log Z, by quadrature for each row."""

    def expected_loss(batch: Batch) -> Array:
        spread = norms(fit.root, batch.features.T)
        logits = batch.features @ fit.mode + spread * _NODES[:, None]
        return jnp.average(loss(logits, batch.pulls, batch.wins).sum(axis=1), weights=_WEIGHTS)

    root, mode = fit.root / prior_scale, fit.mode / prior_scale
    divergence = (jnp.sum(root**2) + mode @ mode - len(mode)) / 2 - jnp.log(jnp.diag(root)).sum()
    return -observations.sum(expected_loss) - divergence


@pytree
class Mixture:
    """The prior that is mixed over, and S if the set is also cut to that ball."""

    prior_scale: float
    norm_bound: float | None

    def upper(
        self, observations: Observations, fit: Gaussian, directions: Array, level: float
    ) -> Array:
        """Return an upper bound on a . theta over the set, for each column a of `directions`."""
        limit = -jnp.log1p(-level) - evidence_bound(observations, fit, self.prior_scale)

        def of_directions(batch: Array) -> Array:
            bound = _bound_without_ball(observations, fit.mode, batch, limit)
            if (radius := self.norm_bound) is None:
                return bound
            # Within the ball, adding gamma (|theta|^2 - S^2) / 2 cannot raise the loss.
            cut = lax.map(
                lambda g: _bound_with_ridge(
                    observations, fit.mode, batch, limit + g * radius**2 / 2, g
                ),
                jnp.array(_GAMMAS) / self.prior_scale**2,
            )
            return jnp.minimum(
                jnp.minimum(bound, cut.min(0)), radius * jnp.linalg.norm(batch, axis=0)
            )

        size, count = directions.shape
        padded = jnp.pad(directions, ((0, 0), (0, -count % _BATCH)))
        bounds = lax.map(of_directions, padded.reshape(size, -1, _BATCH).swapaxes(0, 1)).ravel()[
            :count
        ]
        return jnp.where(directions.any(axis=0), bounds, 0.0)


class _Step(NamedTuple):
    """A step to the optimum on the constraint's quadratic model, where gradient = scale * a."""

    theta: Array  # (d, directions)
    move: Array
    scale: Array


def _search(
    observations: Observations,
    mode: Array,
    a: Array,
    limit: Array,
    gamma: Array | float,
    steps: int,
) -> _Step:
    """Maximise each a . theta subject to loss + gamma |theta|^2 / 2 <= limit, approximately."""
    size = len(mode)

    def advance(_: Array, last: _Step) -> _Step:
        theta = last.theta + last.move

        def expansion(batch: Batch) -> tuple[Array, Array, Array]:
            x, counts = batch.features, (batch.pulls[:, None], batch.wins[:, None])
            logits, outer = x @ theta, (x.T[:, None] * x.T[None]).reshape(size * size, -1)
            hessian = outer @ (counts[0] * slope(logits))
            return loss(logits, *counts).sum(0), x.T @ residual(logits, *counts), hessian

        value, gradient, hessian = observations.sum(expansion)
        value, gradient = value + gamma * _dot(theta, theta) / 2, gradient + gamma * theta
        hessian = hessian.reshape(size, size, -1)
        # The jitter lets the solve pass while the items seen do not span all features.
        hessian += (gamma + 1e-12 * jnp.trace(hessian)) * jnp.eye(size)[..., None]
        towards, newton = _solve(hessian, a, gradient)
        room = jnp.maximum(2 * (limit - value) + _dot(gradient, newton), 1e-3)
        scale = jnp.sqrt(room / _dot(a, towards))
        return _Step(theta, scale * towards - newton, scale)

    start = _Step(jnp.broadcast_to(mode[:, None], a.shape), jnp.zeros_like(a), jnp.ones(a.shape[1]))
    return lax.fori_loop(0, steps, advance, start)


def _cut(observations: Observations, step: _Step) -> tuple[Array, Array]:
    """Return (g, b) with loss(theta) >= g . theta - b for every theta, nearly tight after the step.

    This is Fenchel's inequality at the chances that the step predicts, so it holds however far
    the search is from converging.
    """

    def of_batch(batch: Batch) -> tuple[Array, Array]:
        logits = batch.features @ step.theta
        q = jnp.clip(jax.nn.sigmoid(logits) + slope(logits) * (batch.features @ step.move), 0, 1)
        gradient = batch.features.T @ (batch.pulls[:, None] * q - batch.wins[:, None])
        return gradient, batch.pulls @ (xlogy(q, q) + xlogy(1 - q, 1 - q))

    return observations.sum(of_batch)


def _bound_without_ball(observations: Observations, mode: Array, a: Array, limit: Array) -> Array:
    """Return the Lagrange dual's value, or infinity where the cut is not parallel to `a`."""
    step = _search(observations, mode, a, limit, 0.0, steps=8)
    gradient, offset = _cut(observations, step)
    error = gradient / step.scale - a
    return jnp.where(
        _dot(error, error) < 1e-14 * _dot(a, a), (limit + offset) / step.scale, jnp.inf
    )


def _bound_with_ridge(
    observations: Observations, mode: Array, a: Array, limit: Array, gamma: Array
) -> Array:
    """Return the Lagrange dual's value: the cut and the ridge term confine theta to a ball."""
    gradient, offset = _cut(observations, _search(observations, mode, a, limit, gamma, steps=4))
    centre = -gradient / gamma
    radius_squared = jnp.maximum(2 * (limit + offset) / gamma + _dot(centre, centre), 0)
    bound = _dot(a, centre) + jnp.sqrt(_dot(a, a) * radius_squared)
    return jnp.where(jnp.isnan(bound), jnp.inf, bound)


def _dot(left: Array, right: Array) -> Array:
    return jnp.sum(left * right, axis=0)


def _solve(matrices: Array, first: Array, second: Array) -> tuple[Array, Array]:
    """Solve many positive definite systems (d, d, many) for two sides, by Gauss-Jordan.

    With the systems on the last axis it vectorises, where LAPACK would be called once for each.
    """
    places = jnp.arange(len(matrices))[:, None, None]

    def eliminate(pivot: Array, table: Array) -> Array:
        row = table[pivot] / table[pivot, pivot]
        return jnp.where(places == pivot, row, table - table[:, pivot, None] * row)

    table = jnp.concatenate([matrices, first[:, None], second[:, None]], axis=1)
    table = lax.fori_loop(0, len(matrices), eliminate, table)
    return table[:, -2], table[:, -1]
