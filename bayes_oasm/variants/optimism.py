"""Indices that value what is unknown: by optimism, or by the information in an answer."""

# Each class here goes with one inference, and names the belief or state that it gets.
# mypy: disable-error-code="override"

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import bayes_oasm as bo
from bayes_oasm.features import AnyTransform
from bayes_oasm.inference.ridge import RidgeBelief
from bayes_oasm.runtime import checks
from bayes_oasm.variants.knobs import ScaledIndex, with_grid

# The values of RandUCB's Z, and their distribution.
_SHARES = np.linspace(0, 1, 20)
# The whole radius keeps a small fixed weight, on which the source's regret bound rests.
_WEIGHTS = np.append(8 / np.sqrt(2 * np.pi) * np.exp(-((8 * _SHARES[:-1]) ** 2) / 2), 1e-6)
_CUMULATIVE = np.cumsum(_WEIGHTS)[:-1] / _WEIGHTS.sum()
_LEAST_INFORMATION = 1e-30  # so that an item that is surely the best has the ratio 0, and not 0/0


@with_grid(scale=[0.25, 0.5, 1.0, 2.0, 4.0])
def hessian_bonus(
    scale: float = 1.0, *, prior_scale: float = 1.0, transform: AnyTransform = None
) -> bo.Policy:
    """Add rho mu'(x . theta) ||x||_{H^-1} to the estimate, where H is the Hessian.

    Source: the leading term of Logistic-UCB-2's bonus in Faury, Abeille, Calauzènes and Fercoq
    (2020), *Improved optimistic algorithms for logistic bandits*. Ours leaves out their second
    term and their projection, and has rho = 0.2 log(tK + k). Where chances are 1/2, H is M / 4 but
    for the prior, so that gives LinOASM's tuned bonus there.

    Parameters
    ----------
    scale : float, at least 0
        Multiplies rho.
    prior_scale, transform : optional
        As for `Laplace` and `Policy`.
    """
    return bo.Policy(bo.Laplace(prior_scale=prior_scale), HessianBonus(scale), transform)


class HessianBonus(ScaledIndex):
    """The estimate plus rho of its standard errors."""

    def __call__(self, state: None, belief: bo.GaussianBelief, step: bo.Step) -> Array:
        chance, (_, width) = belief.estimate(), belief.logit_moments()
        rho = self.scale * 0.2 * jnp.log(step.episode * step.budget + step.pick)
        return chance + rho * (chance * (1 - chance) * width)


@with_grid(scale=[0.01, 0.02, 0.05, 0.1, 0.2])
def self_concordant(
    scale: float = 0.05,
    *,
    norm_bound: float = 3.0,
    level: float = 0.95,
    prior_scale: float = 1.0,
    transform: AnyTransform = None,
) -> bo.Policy:
    """Take each item's best chance in the ellipsoid ||theta - estimate||_H^2 <= gamma.

    Source: OFUGLB-e in Lee, Yun and Jun (2024), *A unified confidence sequence for generalized
    linear models, with applications to bandits*. Their set holds every theta whose likelihood ratio
    is within beta^2 = log(1/delta) + d log max(e, 2e S (1 + S/2) n / d) of the best, after n
    answers. Self-concordance puts it inside the ellipsoid with gamma = 2 (1 + S) (1 + beta^2).

    They centre it on the best fit of norm at most S, cut it to that ball, and add (1 + S) / (2 S^2)
    to the Hessian. Ours takes the Laplace fit's mode and Hessian, and does not cut, so it has no
    guarantee at any scale. `MixtureUCB` has one. Their features have norms up to 1, so our S is
    `norm_bound` times the largest norm.

    Parameters
    ----------
    scale : float, at least 0
        Multiplies the root of gamma. 1 is the source's radius, which is tens of standard errors.
    norm_bound : float, above 0
        A bound on the norm of the true theta.
    level : float, strictly between 0 and 1
        1 - delta.
    prior_scale, transform : optional
        As for `Laplace` and `Policy`.
    """
    index = EllipsoidBound(scale, norm_bound, level)
    return bo.Policy(bo.Laplace(prior_scale=prior_scale), index, transform)


@dataclass(frozen=True)
class EllipsoidBound(ScaledIndex):
    """mu(x . theta + scale sqrt(gamma) ||x||_{H^-1})."""

    norm_bound: float
    level: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            norm_bound=checks.positive("norm_bound", self.norm_bound),
            level=checks.number("level", self.level, 0, 1, strict=True),
        )

    def __call__(self, state: None, belief: bo.GaussianBelief, step: bo.Step) -> Array:
        size, bound = belief.features.shape[1], self.norm_bound * belief.feature_norm
        lipschitz = (1 + bound / 2) * belief.pulls.sum()
        growth = 1 + jnp.log(jnp.maximum(1, 2 * bound * lipschitz / size))
        gamma = 2 * (1 + bound) * (1 - jnp.log1p(-self.level) + size * growth)
        logit, width = belief.logit_moments()
        return jax.nn.sigmoid(logit + self.scale * jnp.sqrt(gamma) * width)


@with_grid(scale=[0.25, 0.5, 1.0, 2.0, 4.0])
def randomised_ucb(
    scale: float = 1.0, *, regularization: float = 1.0, transform: AnyTransform = None
) -> bo.Policy:
    """Add a random share Z of a confidence radius to every logit, with one Z for the episode.

    Source: RandUCB in Vaswani, Mehrabian, Durand and Kveton (2020), *Old dog learns new tricks:
    randomized UCB for bandit problems*. As in their code for logistic bandits, Z is one of 20
    evenly spaced points from 0 to 1, weighted by N(0, 1/64), and the index is
    x . theta + Z r ||x||_{M^-1}, with r = 2 sqrt(d/2 log(1 + 2n/d) + log n).

    Their n is the horizon, and their penalty 1e-4. Ours has n = tK, so it needs no horizon, and
    turns the logit into a chance, which the greedy step needs.

    Parameters
    ----------
    scale : float, at least 0
        Multiplies r.
    regularization, transform : optional
        As for `Ridge` and `Policy`.
    """
    return bo.Policy(bo.Ridge(regularization=regularization), RandomisedBound(scale), transform)


class RandomisedBound(ScaledIndex):
    """mu(x . theta + scale Z r ||x||_{M^-1})."""

    def __call__(self, state: None, belief: RidgeBelief, step: bo.Step) -> Array:
        size, answers = len(belief.theta), step.episode * step.budget
        radius = 2 * jnp.sqrt(size / 2 * jnp.log1p(2 * answers / size) + jnp.log(answers))
        share = _SHARES[1] * jnp.sum(jax.random.uniform(step.episode_key) > _CUMULATIVE)
        bonus = self.scale * share * radius * belief.gram_norm()
        return jax.nn.sigmoid(belief.theta @ belief.features.T + bonus)


@with_grid(scale=[0.5, 1.0, 2.0])
def information_directed(
    scale: float = 1.0, *, draws: int = 64, prior_scale: float = 1.0, transform: AnyTransform = None
) -> bo.Policy:
    """Draw each pick from the distribution with the least squared regret per information.

    Source: the variance-based form, from posterior draws, in Russo and Van Roy (2018), *Learning to
    optimize via information-directed sampling*. As there, the distribution mixes at most two items.

    Ours treats each pick as their round: the best item is the available one with the largest
    expected gain now. An item's information is the variance, over which item is best, of its
    expected state. They take its reward, but a state tells as much whatever it earns. The draws
    come from the Laplace approximation, once an episode.

    Parameters
    ----------
    scale : float, at least 0
        Stretches the draws about the mode.
    draws : int, at least 2
        The time of a pick grows with draws times items. An item that is best with a chance below
        about 1 / draws is seldom explored.
    prior_scale, transform : optional
        As for `Laplace` and `Policy`.
    """
    index = InformationDirected(scale, draws)
    return bo.Policy(bo.Laplace(prior_scale=prior_scale), index, transform, scores=True)


@dataclass(frozen=True)
class InformationDirected(ScaledIndex):
    """A score of 1 for the item that was drawn and for its exact equals, and of 0 for the rest."""

    draws: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(draws=checks.integer("draws", self.draws, 2, 10**5))

    def __call__(self, state: None, belief: bo.Belief, step: bo.Step) -> Array:
        keys = jax.random.split(step.episode_key, self.draws)
        chances = jax.vmap(lambda key: belief.draw(key, self.scale))(keys)
        regret, information = regret_and_information(chances, step)
        pair = best_mixture(regret, information, step.available)
        item = jnp.where(jax.random.uniform(step.key) < pair.share, pair.second, pair.first)
        drawn = (regret == regret[item]) & (information == information[item])
        return jnp.where(jnp.isnan(regret), jnp.nan, drawn)


def regret_and_information(chances: Array, step: bo.Step) -> tuple[Array, Array]:
    """Return each item's expected regret and information, given draws (draws, items) of chances."""
    (hit, miss), draws = step.gains, len(chances)
    gains = step.weight * (miss + chances * (hit - miss))
    best = jnp.where(step.available, gains, -jnp.inf).argmax(axis=1)
    regret = jnp.mean(jnp.take_along_axis(gains, best[:, None], axis=1) - gains, axis=0)
    # Draws with the same best item form a group, which has the number of the first of them.
    alike = best[:, None] == best
    sums = jax.ops.segment_sum(chances - chances.mean(axis=0), alike.argmax(axis=1), draws)
    information = (1 / (draws * alike.sum(axis=1))) @ sums**2
    return regret, step.weight * information + _LEAST_INFORMATION


class Pair(NamedTuple):
    """A mixture of two items."""

    first: Array
    second: Array
    share: Array  # of the second
    ratio: Array  # of the squared regret to the information


def best_mixture(regret: Array, information: Array, available: Array) -> Pair:
    """Return the mixture with the least information ratio.

    The source tries all pairs. Here each item of the pair in turn gets its best partner. The ratio
    is convex in (regret, information), so a pair that neither turn improves is the best of all.
    """

    def best_partner(item: Array) -> Pair:
        more_regret, more_information = regret - regret[item], information - information[item]
        stationary = regret[item] / more_regret - 2 * information[item] / more_information
        dominates = (more_regret <= 0) & (more_information >= 0)
        share = jnp.where(more_regret * more_information > 0, jnp.clip(stationary, 0, 1), dominates)
        mixed_regret, mixed_information = (
            (1 - share) * values[item] + share * values for values in (regret, information)
        )
        ratio = jnp.where(available, mixed_regret**2 / mixed_information, jnp.inf)
        partner = ratio.argmin()
        return Pair(item, partner, share[partner], ratio[partner])

    def improves(pairs: tuple[Pair, Pair]) -> Array:
        best, trial = pairs
        return trial.ratio < best.ratio

    def turn(pairs: tuple[Pair, Pair]) -> tuple[Pair, Pair]:
        _, better = pairs
        return better, best_partner(better.second)

    start = jnp.where(available, regret, jnp.inf).argmin()
    alone = Pair(start, start, jnp.zeros(()), jnp.array(jnp.inf))
    best, _ = lax.while_loop(improves, turn, (alone, best_partner(start)))
    return best
