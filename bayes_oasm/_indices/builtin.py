"""The built-in indices. Each is a function of (belief, step), with its settings bound by name."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from bayes_oasm._base.random import among, uniform_at
from bayes_oasm._base.user_code import UserFunction
from bayes_oasm._indices.schedules import Schedule
from bayes_oasm._indices.step import Step
from bayes_oasm._states.worlds import World


def optimistic(belief: Any, step: Step, *, rho: Schedule) -> Array:
    """Return LinOASM's estimate plus bonus (Equations 19 and 20), not clipped at 1."""
    return belief.estimate() + rho(step.episode, step.pick) * belief.gram_norm()


def optimistic_by_theory(belief: Any, step: Step, *, rho: Callable[..., Array]) -> Array:
    """Return the same, for features that change: Equation 21 takes the largest norm so far."""
    return optimistic(belief, step, rho=partial(rho, feature_norm=belief.feature_norm))


def thompson(belief: Any, step: Step, *, scale: float) -> Array:
    """Return the chances at one posterior draw, the same for all picks of the episode."""
    return belief.draw(step.episode_key, scale)


def upper_quantile(belief: Any, step: Step, *, level: Schedule) -> Array:
    """Return Bayes-UCB's posterior quantile."""
    return belief.quantile(level(step.episode, step.pick))


def upper_bound(belief: Any, step: Step, *, level: float, norm_bound: float | None) -> Array:
    """Return the upper end of the mixture interval."""
    return belief.confidence_bounds(level, norm_bound)[1]


def item_bound(belief: Any, step: Step) -> Array:
    """Return OASM's mean plus sqrt(2 log t / pulls), which is infinite for an unseen item."""
    bonus = jnp.sqrt(2 * jnp.log(step.episode) / jnp.where(belief.pulls > 0, belief.pulls, 1))
    return jnp.where(belief.pulls > 0, belief.estimate() + bonus, jnp.inf)


def epsilon_greedy(belief: Any, step: Step, *, epsilon: float) -> Array:
    """Return the estimate, or with chance epsilon rank a uniform available item first."""
    estimate = belief.estimate()
    return jax.lax.cond(
        uniform_at(step.key, 0) < epsilon,
        lambda: estimate.at[among(uniform_at(step.key, 1), step.available)].set(jnp.inf),
        lambda: estimate,
    )


def own(function: UserFunction, belief: Any, step: Step) -> Array:
    """Return a user's index."""
    return function.numbers(function(belief, step), step.available.shape, "a number for each item")


def oracle(belief: Any, step: Step, *, world: World) -> Array:
    """Return the true chances given what the episode has seen (Equations 5 and 6)."""
    return world.chances(*step.seen)
