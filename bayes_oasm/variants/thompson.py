"""Thompson sampling with the draw changed, and greedy on a fit to perturbed answers."""

# Each class here goes with one inference, and names the belief or state that it gets.
# mypy: disable-error-code="override"

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax

import bayes_oasm as bo
from bayes_oasm.features import AnyTransform
from bayes_oasm.inference.ridge import RidgeBelief
from bayes_oasm.runtime import checks
from bayes_oasm.variants.knobs import ScaledIndex, with_grid


@with_grid(scale=[0.25, 0.5, 1.0, 2.0])
def inflated(
    scale: float = 2.0, *, prior_scale: float = 1.0, transform: AnyTransform = None
) -> bo.Thompson:
    """Thompson sampling with a stretched draw, as the frequentist proofs need.

    Source: Agrawal and Goyal (2013), *Thompson sampling for contextual bandits with linear
    payoffs*. Their model is linear, and their stretch grows as the root of d. Ours stretches the
    Laplace approximation by a constant, which is GLM-TSL (Kveton et al., 2020).

    Parameters
    ----------
    scale : float, at least 0
        The stretch. The grid goes below 1, since the proofs ask for more than pays.
    prior_scale, transform : optional
        As for `Laplace` and `Policy`.
    """
    return bo.Thompson(bo.Laplace(prior_scale=prior_scale), scale, transform=transform)


@with_grid(scale=[0.25, 0.5, 1.0, 2.0])
def optimistic(
    scale: float = 1.0, *, prior_scale: float = 1.0, transform: AnyTransform = None
) -> bo.Policy:
    """Let a draw raise an item's chance above its posterior mean, but never lower it.

    Source: May, Korda, Lee and Leslie (2012), *Optimistic Bayesian sampling in contextual-bandit
    problems*. They draw for each arm apart. Ours takes all items' chances at one draw of theta,
    from the Laplace approximation.

    Parameters
    ----------
    scale : float, at least 0
        Stretches the draw about the mode.
    prior_scale, transform : optional
        As for `Laplace` and `Policy`.
    """
    return bo.Policy(bo.Laplace(prior_scale=prior_scale), OptimisticDraw(scale), transform)


class OptimisticDraw(ScaledIndex):
    """The larger of the episode's draw and the posterior mean."""

    def __call__(self, state: None, belief: bo.Belief, step: bo.Step) -> Array:
        return jnp.maximum(belief.draw(step.episode_key, self.scale), belief.mean())


@with_grid(scale=[0.25, 0.5, 1.0, 2.0])
def fresh_draw(
    scale: float = 1.0, *, prior_scale: float = 1.0, transform: AnyTransform = None
) -> bo.Policy:
    """Thompson sampling with a new draw for each pick, and the same posterior for all K.

    Source: the draw for each slot in Dimakopoulou, Vlassis and Jebara (2019), *Marginal posterior
    sampling for slate bandits*. They keep a posterior for each slot and see only the slate's
    reward. Ours has one posterior, and sees each item's state.

    Parameters
    ----------
    scale : float, at least 0
        Stretches each draw about the mode.
    prior_scale, transform : optional
        As for `Laplace` and `Policy`.
    """
    return bo.Policy(bo.Laplace(prior_scale=prior_scale), DrawPerPick(scale), transform)


class DrawPerPick(ScaledIndex):
    """The chances at a draw from the pick's own key."""

    def __call__(self, state: None, belief: bo.Belief, step: bo.Step) -> Array:
        return belief.draw(step.key, self.scale)


@with_grid(scale=[0.25, 0.5, 1.0, 2.0])
def variational(
    scale: float = 1.0, *, prior_scale: float = 1.0, transform: AnyTransform = None
) -> bo.Thompson:
    """Thompson sampling from a variational posterior.

    Source: Urteaga and Wiggins (2018), *Variational inference for the multi-armed contextual
    bandit*. Their rewards are mixtures of Gaussians, fitted by mean-field updates. Ours fits one
    Gaussian to the logistic model's posterior, by `SVI`.

    Parameters
    ----------
    scale : float, at least 0
        Stretches the draw about the Gaussian's mean.
    prior_scale, transform : optional
        As for `SVI` and `Policy`.
    """
    return bo.Thompson(bo.SVI(prior_scale=prior_scale), scale, transform=transform)


@with_grid(noise=[0.125, 0.25, 0.5, 1.0])
def perturbed_leader(
    noise: float = 0.5, *, regularization: float = 1.0, transform: AnyTransform = None
) -> bo.Policy:
    """Refit with new Gaussian noise added to every past answer.

    Source: GLM-FPL in Kveton, Zaheer, Szepesvári, Li, Ghavamzadeh and Boutilier (2020),
    *Randomized exploration in generalized linear bandits*. They start by pulling d arms that span
    the features. Ours has a ridge penalty in place of that, so it explores no direction in which it
    has seen nothing.

    Parameters
    ----------
    noise : float, at least 0
        The noise's standard deviation, their a. The default is the largest that an answer can have.
    regularization, transform : optional
        As for `Ridge` and `Policy`.
    """
    inference = bo.Ridge(regularization=regularization)
    return bo.Policy(inference, PerturbedLeader(noise), transform)


@dataclass(frozen=True)
class PerturbedLeader(bo.Index):
    """The chances after a refit with N(0, noise^2) added to each answer."""

    noise: float

    def __post_init__(self) -> None:
        self._set(noise=checks.number("noise", self.noise, 0))

    def __call__(self, state: None, belief: RidgeBelief, step: bo.Step) -> Array:
        rows = belief.observations
        summed = jnp.sqrt(rows.pulls) * jax.random.normal(step.episode_key, rows.pulls.shape)
        theta = refit(belief, rows.pulls, rows.wins + self.noise * summed, start=belief.theta)
        return jax.nn.sigmoid(theta @ belief.features.T)


@with_grid(pseudo_answers=[0.125, 0.25, 0.5, 1.0, 2.0])
def perturbed_history(
    pseudo_answers: float = 0.5, *, regularization: float = 1.0, transform: AnyTransform = None
) -> bo.Policy:
    """Refit with ceil(a n) new tosses of a fair coin added to an item's n answers.

    Source: LogPHE in Kveton, Szepesvári, Ghavamzadeh and Boutilier (2019), *Perturbed-history
    exploration in stochastic linear bandits*. The coins pull a chance p to (p + a/2) / (1 + a).
    That keeps the arms' order, which is all that they need. The greedy step weighs gains by the
    chances, so ours undoes it, and its index may leave [0, 1].

    A ridge penalty replaces their first d pulls. More than 64 tosses are drawn from a rounded
    Gaussian. With features that change, n counts the answers that had the same features.

    Parameters
    ----------
    pseudo_answers : float, at least 0
        a, the tosses for each answer.
    regularization, transform : optional
        As for `Ridge` and `Policy`.
    """
    inference = bo.Ridge(regularization=regularization)
    return bo.Policy(inference, PerturbedHistory(pseudo_answers), transform)


@dataclass(frozen=True)
class PerturbedHistory(bo.Index):
    """The chances after a refit with fair coins among the answers, less the coins' pull to 1/2."""

    pseudo_answers: float

    def __post_init__(self) -> None:
        self._set(pseudo_answers=checks.number("pseudo_answers", self.pseudo_answers, 0))

    def __call__(self, state: None, belief: RidgeBelief, step: bo.Step) -> Array:
        rows, share = belief.observations, self.pseudo_answers
        tosses = jnp.ceil(share * rows.pulls)
        theta = refit(belief, rows.pulls + tosses, rows.wins + heads(step.episode_key, tosses))
        return (1 + share) * jax.nn.sigmoid(theta @ belief.features.T) - share / 2


def refit(belief: RidgeBelief, pulls: Array, wins: Array, start: Array | None = None) -> Array:
    """Return the logistic estimate for other counts in the belief's rows, with its penalty."""
    features, prior_scale = belief.observations.features, belief.model.regularization**-0.5
    return bo.fit_logistic(features, pulls, wins, prior_scale=prior_scale, start=start).mode


def heads(key: Array, tosses: Array) -> Array:
    """Draw Binomial(tosses, 1/2), without the loops of `jax.random.binomial`.

    Up to 64 tosses it counts random bits. Beyond, it rounds a Gaussian, whose distribution function
    is within 0.0005 of the binomial's.
    """
    bits = jax.random.bits(key, tosses.shape, jnp.uint64)
    unused = jnp.clip(64 - tosses, 0, 64).astype(jnp.uint64)
    exact = lax.population_count(lax.shift_right_logical(bits, unused))
    normal = 2**0.5 * lax.erf_inv(((bits >> 12) + 0.5) * 2.0**-51 - 1)
    rounded = jnp.clip(jnp.round((tosses + jnp.sqrt(tosses) * normal) / 2), 0, tosses)
    return jnp.where(tosses <= 64, exact.astype(float), rounded)
