"""Policies that do not explore, do not learn, or make no use of the features."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

import bayes_oasm as bo
from bayes_oasm.features import AnyTransform
from bayes_oasm.runtime import checks
from bayes_oasm.variants.knobs import ScaledIndex, with_grid


@with_grid(regularization=[0.01, 0.1, 1.0, 10.0, 100.0])
def greedy(regularization: float = 1.0, *, transform: AnyTransform = None) -> bo.EpsilonGreedy:
    """Never explore: an item's index is its estimated chance.

    Source: Bastani, Bayati and Khosravi (2021), *Mostly exploration-free algorithms for contextual
    bandits*. Ours has a ridge penalty, and is not their Greedy-First, which may start to explore.

    Parameters
    ----------
    regularization : float, above 0
        The ridge penalty lambda.
    transform : optional
        As for `Policy`.
    """
    return bo.EpsilonGreedy(0.0, regularization=regularization, transform=transform)


@with_grid()
def uniform() -> bo.Policy:
    """Pick K distinct items uniformly, whatever their gains. It is a floor, and has no knobs."""
    # All scores are equal, and the greedy step breaks ties at random.
    return bo.Policy(bo.Counts(), ConstantIndex(0.0), scores=True)


@with_grid()
def never_learns(chance: float = 0.5) -> bo.Policy:
    """Pick greedily as if all items had the same chance for ever.

    It is the floor for a policy that knows the objective: what another earns above it comes from
    learning. Its gains still follow the answers within an episode.

    Parameters
    ----------
    chance : float, from 0 to 1
        It has no default grid, since it changes no pick where a miss earns a fixed share of a hit.
    """
    return bo.Policy(bo.Counts(), ConstantIndex(chance))


@dataclass(frozen=True)
class ConstantIndex(bo.Index):
    """The same number for every item."""

    chance: float

    def __post_init__(self) -> None:
        self._set(chance=checks.number("chance", self.chance, 0, 1))

    def __call__(self, state: None, belief: bo.Belief, step: bo.Step) -> Array:
        return jnp.full(len(step.available), self.chance)


@with_grid(scale=[0.125, 0.25, 0.5, 1.0])
def beta_thompson(scale: float = 1.0) -> bo.Policy:
    """Draw each item's chance from Beta(1 + hits, 1 + misses), once an episode.

    Source: Thompson (1933), *On the likelihood that one unknown probability exceeds another in view
    of the evidence of two samples*. The knob is ours.

    Parameters
    ----------
    scale : float, above 0
        An answer counts 1 / scale^2 times, which stretches the posterior by about `scale`.
    """
    return bo.Policy(bo.Counts(), BetaDraw(scale))


@with_grid(scale=[0.125, 0.25, 0.5, 1.0])
def beta_ucb(scale: float = 1.0) -> bo.Policy:
    """Take the quantile of each item's Beta(1 + hits, 1 + misses) at 1 - 1/(t + 1).

    Source: Kaufmann, Cappé and Garivier (2012), *On Bayesian upper confidence bounds for bandit
    problems*. Their level is 1 - 1/t, and their quantile is exact. Ours is a closed formula, within
    0.15 posterior standard deviations of it up to episode 10,000 if the counts are whole, as they
    are on the grid. With fractions it can be off by more than one. The knob is ours.

    Parameters
    ----------
    scale : float, above 0
        An answer counts 1 / scale^2 times, which stretches the posterior by about `scale`.
    """
    return bo.Policy(bo.Counts(), BetaQuantile(scale))


class BetaIndex(ScaledIndex):
    """An index of each item's own posterior, from a uniform prior."""

    def __post_init__(self) -> None:
        self._set(scale=checks.positive("scale", self.scale))

    def shapes(self, belief: bo.Belief) -> Array:
        """Return the two parameters of each item's Beta, (2, items)."""
        return 1 + jnp.stack([belief.wins, belief.pulls - belief.wins]) / self.scale**2


class BetaDraw(BetaIndex):
    """An exact draw, as a share of two Gamma draws."""

    def __call__(self, state: None, belief: bo.Belief, step: bo.Step) -> Array:
        hits, misses = gamma(step.episode_key, self.shapes(belief))
        return hits / (hits + misses)


class BetaQuantile(BetaIndex):
    """The quantile at 1 - 1/(t + 1)."""

    def __call__(self, state: None, belief: bo.Belief, step: bo.Step) -> Array:
        return beta_quantile(1 - 1 / (step.episode + 1), *self.shapes(belief))


def gamma(key: Array, shape: Array) -> Array:
    """Draw Gamma(shape) exactly, for shapes of at least 1 (Marsaglia and Tsang, 2000).

    All entries are tried at once. On a CPU, `jax.random.gamma` loops over them.
    """
    centre = shape - 1 / 3

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        key, drawn = carry  # which is 0 until a draw is accepted
        key, own = jax.random.split(key)
        first, second = jax.random.uniform(own, (2, *shape.shape))
        normal = ndtri(first)
        cube = (1 + normal / jnp.sqrt(9 * centre)) ** 3
        accept = jnp.log(second) < normal**2 / 2 + centre * (1 - cube + jnp.log(cube))
        return key, jnp.where((drawn == 0) & accept, centre * cube, drawn)

    def unfinished(carry: tuple[Array, Array]) -> Array:
        _, drawn = carry
        return (drawn == 0).any()

    _, drawn = lax.while_loop(unfinished, attempt, (key, 0 * centre))
    return drawn


def beta_quantile(level: Array, a: Array, b: Array) -> Array:
    """Approximate the quantile of Beta(a, b) by Abramowitz and Stegun's formula 26.5.22.

    For whole a and b, and levels from 0.5 to 0.9999, it is within 0.15 standard deviations.
    """
    z, left, right = ndtri(level), 1 / (2 * a - 1), 1 / (2 * b - 1)
    bend, size = (z**2 - 3) / 6, 2 / (left + right)
    shift = z * jnp.sqrt(size + bend) / size + (right - left) * (bend + 5 / 6 - 2 / (3 * size))
    general = a / (a + b * jnp.exp(-2 * shift))
    # The formula is poor where a or b is 1, and there the CDF is a power.
    return jnp.select([b == 1, a == 1], [level ** (1 / a), 1 - (1 - level) ** (1 / b)], general)
