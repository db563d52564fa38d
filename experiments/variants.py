"""Nine of `bo.variants` at their default knobs, as plain functions that a file can be named by.

bayes-oasm compare --policy ts-laplace --policy experiments/variants.py:perturbed_leader

Saved results know these policies by their functions' names. For new work, use `bo.variants`.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

import bayes_oasm as bo
from bayes_oasm.variants.baselines import BetaDraw, BetaQuantile
from bayes_oasm.variants.baselines import beta_quantile as beta_quantile
from bayes_oasm.variants.baselines import gamma as gamma
from bayes_oasm.variants.optimism import HessianBonus
from bayes_oasm.variants.thompson import DrawPerPick, OptimisticDraw, perturbed_wins


def estimate(belief: Any, step: Any) -> Array:
    """The index of `greedy`."""
    return belief.estimate()


def wide_draw(belief: Any, step: Any, scale: float = 2.0) -> Array:
    """The index of `inflated`."""
    return belief.draw(step.episode_key, scale)


def hopeful_draw(belief: Any, step: Any) -> Array:
    """The index of `optimistic`."""
    return OptimisticDraw(1.0)(None, belief, step)


def draw_per_pick(belief: Any, step: Any) -> Array:
    """The index of `fresh_draw`."""
    return DrawPerPick(1.0)(None, belief, step)


def perturbed_fit(belief: Any, step: Any, noise: float = 0.5) -> Array:
    """The index of `perturbed_leader`, for fixed features and a ridge penalty of 1.

    It draws its noise by item and the package by row, so a seed gives the two other picks.
    """
    wins = perturbed_wins(step.episode_key, belief.pulls, belief.wins, noise)
    theta = ridge_fit(belief.features, belief.pulls, wins, belief.theta)
    return jax.nn.sigmoid(belief.features @ theta)


def hessian_index(belief: Any, step: Any) -> Array:
    """The index of `hessian_bonus`, for any belief that has a precision."""
    features = belief.features
    width = jnp.sqrt(jnp.sum(features @ jnp.linalg.inv(belief.precision) * features, axis=1))
    return HessianBonus(1.0).bound(belief.estimate(), width, step)


def beta_draw(belief: Any, step: Any) -> Array:
    """The index of `beta_thompson`."""
    return BetaDraw(1.0)(None, belief, step)


def beta_bound(belief: Any, step: Any) -> Array:
    """The index of `beta_ucb`."""
    return BetaQuantile(1.0)(None, belief, step)


def ridge_fit(features: Array, pulls: Array, wins: Array, start: Array) -> Array:
    """Solve Equation 15 by Newton's method, for wins that may be any numbers. NaN if it fails.

    `bo.fit_logistic` stops elsewhere and gives up sooner, which would change a seed's picks.
    """

    def newton(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        theta, _, count = state
        chance = jax.nn.sigmoid(features @ theta)
        gradient = (pulls * chance - wins) @ features + theta
        hessian = (features.T * (pulls * chance * (1 - chance))) @ features + jnp.eye(len(theta))
        move = jnp.linalg.solve(hessian, gradient)
        # A logit that moves by r changes its curvature by at most e^r, so this step goes downhill.
        reach = jnp.abs(jnp.where(pulls > 0, features @ move, 0)).max() + 1e-12
        return theta - jnp.log1p(reach) / reach * move, reach, count + 1

    first = start, jnp.array(jnp.inf), 0
    theta, reach, _ = lax.while_loop(lambda s: (s[1] > 0.01) & (s[2] < 10_000), newton, first)
    return jnp.where(reach <= 0.01, theta, jnp.nan)


greedy = bo.Policy(bo.Ridge(), estimate)
inflated = bo.Policy(bo.Laplace(), wide_draw)
optimistic = bo.Policy(bo.Laplace(), hopeful_draw)
fresh_draw = bo.Policy(bo.Laplace(), draw_per_pick)
perturbed_leader = bo.Policy(bo.Ridge(), perturbed_fit)
hessian_bonus = bo.Policy(bo.Laplace(), hessian_index)
beta_thompson = bo.Policy(bo.Counts(), beta_draw)
beta_ucb = bo.Policy(bo.Counts(), beta_bound)
variational = bo.Thompson(bo.SVI())
