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

from bayes_oasm.inference.links import loss, residual, slope
from bayes_oasm.inference.newton import Gaussian
from bayes_oasm.observations import Batch, Observations
from bayes_oasm.runtime.component import pytree, select
from bayes_oasm.runtime.linalg import at, norms, whitener

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(20)
_BATCH = 128  # directions solved together, the most for which XLA tiles a product
_GAMMAS = (1.0, 3.0, 10.0)
# A search ends once its step moves no logit by more. The bound's excess goes with the fourth power.
_SETTLED = 0.03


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
        padded = jnp.pad(directions, ((0, 0), (0, -count % _BATCH)), mode="edge")
        batches = padded.reshape(size, -1, _BATCH).swapaxes(0, 1)
        bounds = lax.map(of_directions, batches).ravel()[:count]
        return jnp.where(directions.any(axis=0), bounds, 0.0)


def evidence_bound(observations: Observations, fit: Gaussian, prior_scale: float) -> Array:
    """Return the ELBO of the Gaussian, a lower bound on log Z, by quadrature for each row."""

    def expected_loss(batch: Batch) -> Array:
        spread = norms(fit.root, batch.features.T)
        logits = batch.features @ fit.mode + spread * _NODES[:, None]
        return jnp.average(loss(logits, batch.pulls, batch.wins).sum(axis=1), weights=_WEIGHTS)

    root, mode = fit.root / prior_scale, fit.mode / prior_scale
    divergence = (jnp.sum(root**2) + mode @ mode - len(mode)) / 2 - jnp.log(jnp.diag(root)).sum()
    return -observations.sum(expected_loss) - divergence


class _Step(NamedTuple):
    """A step to the optimum on the constraint's quadratic model, where gradient = scale * a."""

    theta: Array  # (d, directions)
    move: Array
    scale: Array


class _Search(NamedTuple):
    step: _Step
    going: Array  # (directions,) which have not settled
    steps: Array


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
    (rows, columns), places = np.triu_indices(size), np.zeros((size, size), int)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))

    def step_from(theta: Array) -> _Step:
        def expansion(batch: Batch) -> tuple[Array, Array, Array]:
            x, pulls, wins = batch.features.T, batch.pulls[:, None], batch.wins[:, None]
            logits, products = x.T @ theta, x[rows] * x[columns]
            value = jnp.ones(len(logits)) @ loss(logits, pulls, wins)
            return value, x @ residual(logits, pulls, wins), products @ (pulls * slope(logits))

        value, gradient, triangle = observations.sum(expansion)
        value, gradient = value + gamma * _dot(theta, theta) / 2, gradient + gamma * theta
        # The jitter lets the solve pass while the items seen do not span all features.
        ridge = gamma + 1e-12 * triangle[places.diagonal()].sum(axis=0)
        towards, newton = _solve(triangle[places] + ridge * np.eye(size)[..., None], a, gradient)
        room = jnp.maximum(2 * (limit - value) + _dot(gradient, newton), 1e-3)
        scale = jnp.sqrt(room / _dot(a, towards))
        return _Step(jnp.broadcast_to(theta, a.shape), scale * towards - newton, scale)

    def unsettled(step: _Step) -> Array:
        far = observations.sum(lambda b: jnp.sum(~(abs(b.features @ step.move) <= _SETTLED), 0))
        return (far > 0) & a.any(axis=0)

    def advance(search: _Search) -> _Search:
        last = search.step  # A direction's result must not depend on those beside it.
        step = select(search.going, step_from(last.theta + last.move), last)
        return _Search(step, unsettled(step), search.steps + 1)

    start = _Search(step_from(mode[:, None]), a.any(axis=0), jnp.int32(1))
    return lax.while_loop(lambda s: s.going.any() & (s.steps < steps), advance, start).step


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
    size = len(matrices)
    if matrices.shape[-1] == 1:
        root = whitener(matrices[..., 0])
        return root.T @ (root @ first), root.T @ (root @ second)

    def with_pivot(table: Array, pivot: Array | int) -> tuple[Array, Array, Array]:
        row = at(table, pivot)
        return table, at(table, pivot, axis=1), row / at(row, pivot)

    def eliminate(pivot: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        table, column, row = carry
        table = lax.dynamic_update_index_in_dim(table - column[:, None] * row, row, pivot, 0)
        return with_pivot(table, pivot + 1)

    table = jnp.concatenate([matrices, first[:, None], second[:, None]], axis=1)
    table, _, _ = lax.fori_loop(0, size, eliminate, with_pivot(table, 0))
    return table[:, -2], table[:, -1]
