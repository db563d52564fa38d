"""A Gaussian at the mode given the scales, and scales that maximise its evidence.

The precision is an arrow: dense in the shared parameters and diagonal in the effects. So it is
kept as the shared parameters' Gaussian, and each effect's Gaussian given them.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayes_oasm.inference.hierarchical.model import Design, information, loss
from bayes_oasm.observations import EpisodeLog
from bayes_oasm.runtime.component import select
from bayes_oasm.runtime.linalg import whitener
from bayes_oasm.runtime.random import normal
from bayes_oasm.runtime.status import Status

MOST_COUPLED = 512  # the effects of items picked less often are independent of the rest
_MOST_ROUNDS = 60
# In each round. The first rounds' scales are rough, so their searches are short. But a short search
# may end before it has undone its jitter, and then no number of rounds would converge.
_EVALUATIONS, _SHORT_ROUNDS, _MOST_EVALUATIONS = 20, 2, 200
_JITTER = 0.1  # in posterior standard deviations. W = 0 is a saddle, which a search must leave.
_MEMORY = 6  # the steps that L-BFGS remembers


class Tolerance(NamedTuple):
    """When a fit is done."""

    gradient: float  # its squared norm, in posterior standard deviations
    scales: float  # the last change of their logarithms


class Fit(NamedTuple):
    """A Gaussian of the parameters, and one of the scales' logarithms."""

    mode: Array
    root: Array  # W with W^T W the covariance of the shared parameters
    coupled: Array  # the most picked items
    regression: Array  # (coupled, shared) of their effects on the shared parameters
    effect_spread: Array  # (items,) standard deviations, given the shared parameters
    log_scales: Array
    log_scale_spread: Array

    @classmethod
    def prior(cls, design: Design) -> "Fit":
        """Return the Gaussian before any answer."""
        log_scales, count = design.log_medians(), min(len(design.basis), MOST_COUPLED)
        spread = jnp.exp(log_scales)[design.scale_numbers()]
        return cls(
            mode=jnp.zeros_like(spread),
            root=jnp.diag(spread[: design.shared]),
            coupled=jnp.arange(count, dtype=jnp.int32),
            regression=jnp.zeros((count, design.shared)),
            effect_spread=spread[design.shared :],
            log_scales=log_scales,
            log_scale_spread=jnp.full(len(log_scales), design.scale_spread, float),
        )

    def offset(self, white: Array) -> Array:
        """Return a draw's distance from the mode, given standard normal numbers."""
        shared, own = jnp.split(white, [len(self.root)])
        return self.with_effects(shared @ self.root, own * self.effect_spread)

    def with_effects(self, shared: Array, own: Array) -> Array:
        """Return a move of the shared parameters, followed by that of the effects."""
        return jnp.concatenate([shared, own.at[self.coupled].add(self.regression @ shared)])


class _Rounds(NamedTuple):
    fit: Fit
    status: Array
    done: Array


def refit(
    design: Design, fit: Fit, observations: EpisodeLog, key: Array, tolerance: Tolerance
) -> tuple[Fit, Array]:
    """Alternate between the mode and the scales until both settle. Return the fit and a status."""

    def one_round(last: _Rounds) -> _Rounds:
        old, number = last.fit, last.done
        jitter = _JITTER * normal(jax.random.fold_in(key, number), design.rank * design.typed)
        most = jnp.where(number < _SHORT_ROUNDS, _EVALUATIONS, _MOST_EVALUATIONS)
        mode, converged = _mode(design, old, observations, jitter, tolerance.gradient, most)
        new = _with_new_scales(design, _gaussian_at(design, old, mode, observations))
        settled = converged & (jnp.abs(new.log_scales - old.log_scales).max() <= tolerance.scales)
        finite = jnp.isfinite(new.log_scales.sum())  # which every other part enters
        status = Status.NOT_POSITIVE_DEFINITE.when(~finite)
        status |= Status.NOT_CONVERGED.when(finite & ~settled)
        return _Rounds(select(finite, new, old), status, number + 1)

    def unfinished(last: _Rounds) -> Array:
        return (last.status == Status.NOT_CONVERGED.value) & (last.done < _MOST_ROUNDS)

    start = _Rounds(fit, jnp.int32(Status.NOT_CONVERGED.value), jnp.zeros((), int))
    end = lax.while_loop(unfinished, one_round, start)
    return end.fit, end.status


def _mode(
    design: Design, fit: Fit, observations: EpisodeLog, jitter: Array, tolerance: float, most: Array
) -> tuple[Array, Array]:
    """Search in coordinates whitened by the last fit, where few steps suffice."""
    spread = jnp.exp(fit.log_scales)[design.scale_numbers()]

    def terms_and_penalty(white: Array) -> tuple[Array, Array]:
        point = fit.mode + fit.offset(white)
        return design.terms(point), jnp.sum((point / spread) ** 2) / 2

    def value_and_gradient(white: Array) -> tuple[Array, Array]:
        (terms, penalty), pull_back = jax.vjp(terms_and_penalty, white)
        value, gradient = loss(design, terms, observations)
        (by_white,) = pull_back((gradient, jnp.ones(())))
        return value + penalty, by_white

    start = jnp.zeros_like(fit.mode).at[len(design.block) : design.shared].set(jitter)
    white, converged = minimise(value_and_gradient, start, tolerance, most)
    return fit.mode + fit.offset(white), converged


def _gaussian_at(design: Design, fit: Fit, mode: Array, observations: EpisodeLog) -> Fit:
    """Add the prior's precision to the information, and eliminate the effects."""
    prior = jnp.exp(-2 * fit.log_scales)[design.scale_numbers()]
    pulls, _ = observations.per_item()
    _, coupled = lax.top_k(pulls, len(fit.coupled))
    found = information(design, design.terms(mode), observations, coupled)
    of_effects = found.effects + prior[design.shared :]
    regression = -found.between / of_effects[coupled, None]
    root = whitener(found.shared + found.between.T @ regression + jnp.diag(prior[: design.shared]))
    return fit._replace(
        mode=mode, root=root, coupled=coupled, regression=regression, effect_spread=of_effects**-0.5
    )


def _with_new_scales(design: Design, fit: Fit) -> Fit:
    """Take a Newton step on the Laplace evidence, with the parameters integrated out.

    Its slope in a scale's logarithm is the squared size of that scale's parameters, less the
    number of them that the data determine (MacKay, 1992). The joint mode would put it at zero.
    """
    numbers = design.scale_numbers()
    through_shared = jnp.sum((fit.regression @ fit.root.T) ** 2, axis=1)
    of_effects = (fit.effect_spread**2).at[fit.coupled].add(through_shared)
    variances = jnp.concatenate([jnp.sum(fit.root**2, axis=0), of_effects])
    prior = jnp.exp(-2 * fit.log_scales)[numbers]
    size, determined = (
        jnp.zeros_like(fit.log_scales).at[numbers].add(each)
        for each in (prior * fit.mode**2, 1 - prior * variances)
    )
    stiffness = design.scale_spread**-2
    slope = size - determined - stiffness * (fit.log_scales - design.log_medians())
    curvature = size + determined + stiffness
    step = jnp.clip(slope / curvature, -0.5, 0.5)
    return fit._replace(log_scales=fit.log_scales + step, log_scale_spread=curvature**-0.5)


class _Pairs(NamedTuple):
    """The latest steps and changes of the gradient, newest first. Unused pairs are zero."""

    steps: Array
    changes: Array
    inverse_curvatures: Array

    def with_pair(self, step: Array, change: Array) -> "_Pairs":
        new = step[None], change[None], 1 / (step @ change)[None]
        return _Pairs(*(jnp.concatenate([a, b[:-1]]) for a, b in zip(new, self, strict=True)))

    def descent(self, gradient: Array) -> Array:
        """Return the next step, by the two-loop recursion (Nocedal and Wright, Algorithm 7.4)."""
        steps, changes, rho = self
        alphas = []
        for n in range(_MEMORY):
            alphas.append(rho[n] * steps[n] @ gradient)
            gradient -= alphas[n] * changes[n]
        gradient *= jnp.where(rho[0] > 0, 1 / (rho[0] * changes[0] @ changes[0]), 1.0)
        for n in reversed(range(_MEMORY)):
            gradient += (alphas[n] - rho[n] * changes[n] @ gradient) * steps[n]
        return -gradient


class _Search(NamedTuple):
    point: Array
    value: Array
    gradient: Array
    step: Array
    pairs: _Pairs
    evaluations: Array


def minimise(
    value_and_gradient: Callable[[Array], tuple[Array, Array]],
    start: Array,
    tolerance: Array | float,
    most_evaluations: Array | int,
) -> tuple[Array, Array]:
    """Return L-BFGS's best point, and whether its gradient's squared norm is within tolerance."""

    def converged(search: _Search) -> Array:
        return jnp.isfinite(search.value) & (search.gradient @ search.gradient <= tolerance)

    def advance(search: _Search) -> _Search:
        point, value, gradient, step, pairs, evaluations = search
        trial, slope = value_and_gradient(point + step)
        accept, change = trial <= value + 1e-4 * gradient @ step, slope - gradient
        pairs = select(accept & (change @ step > 1e-10), pairs.with_pair(step, change), pairs)
        moved = _Search(point + step, trial, slope, pairs.descent(slope), pairs, evaluations + 1)
        return select(accept, moved, search._replace(step=0.3 * step, evaluations=evaluations + 1))

    # A zero step from an infinite value makes the first evaluation part of the loop, so that it
    # is compiled once.
    zeros, none = jnp.zeros_like(start), jnp.zeros((_MEMORY, len(start)))
    pairs = _Pairs(none, none, jnp.zeros(_MEMORY))
    search = lax.while_loop(
        lambda search: ~converged(search) & (search.evaluations < most_evaluations),
        advance,
        _Search(start, jnp.full((), jnp.inf), zeros, zeros, pairs, jnp.zeros((), int)),
    )
    return search.point, converged(search)
