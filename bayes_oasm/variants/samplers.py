"""Thompson sampling with draws that are carried from one episode to the next."""

# Each class here goes with one inference, and names the belief or state that it gets.
# mypy: disable-error-code="override"

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import bayes_oasm as bo
from bayes_oasm.features import AnyTransform
from bayes_oasm.observations import Batch, Numbers
from bayes_oasm.runtime import checks
from bayes_oasm.variants.knobs import with_grid

_INTERVAL_DRAWS = 500


@with_grid(noise=[0.25, 0.5, 1.0, 2.0])
def ensemble(
    noise: float = 1.0,
    *,
    members: int = 20,
    prior_scale: float = 1.0,
    transform: AnyTransform = None,
) -> bo.Thompson:
    """Follow one random member of an ensemble in each episode.

    Each member fits the answers with its own draw from the prior and its own noise on every answer,
    and keeps both for ever.

    Source: Lu and Van Roy (2017), *Ensemble sampling*. Their rewards have Gaussian noise of known
    variance. Ours gives an answer the variance p (1 - p), at the estimate when it came. Only the
    member that plays is fitted, exactly, so more members cost little.

    Parameters
    ----------
    noise : float, at least 0
        Multiplies both perturbations. At 1 the members' spread is about the posterior's.
    members : int, at least 2
    prior_scale, transform : optional
        As for `Laplace` and `Policy`.
    """
    inference = PerturbedEnsemble(noise=noise, members=members, prior_scale=prior_scale)
    return bo.Thompson(inference, transform=transform)


@with_grid(temperature=[0.0625, 0.25, 1.0, 4.0])
def langevin(
    temperature: float = 1.0,
    *,
    steps: int = 20,
    step_size: float = 0.1,
    prior_scale: float = 1.0,
    transform: AnyTransform = None,
) -> bo.Policy:
    """Continue one Langevin chain in each episode, and follow its last state.

    Source: Xu, Zheng, Mazumdar, Azizzadenesheli and Anandkumar (2022), *Langevin Monte Carlo for
    contextual bandits*. As there, no Metropolis step corrects the chain. Their steps are the same
    in all directions, and must shrink as answers come. Ours are scaled by the Laplace covariance,
    as in Russo et al. (2018), *A tutorial on Thompson sampling*, so one size serves throughout.

    Parameters
    ----------
    temperature : float, at least 0
        The chain aims at the posterior's density to the power 1 / temperature.
    steps : int, at least 1
        In each episode. Successive draws have a correlation of about (1 - step_size)^steps.
    step_size : float, strictly between 0 and 1
        On a Gaussian posterior, the chain's variance is too large by 1 / (1 - step_size / 2).
    prior_scale, transform : optional
        As for `Laplace` and `Policy`.
    """
    inference = LangevinChain(
        temperature=temperature, steps=steps, step_size=step_size, prior_scale=prior_scale
    )
    return bo.Policy(inference, ChainState(), transform)


class SamplerBelief(bo.Belief):
    """The belief of a sampler of theta, which gives `one` draw to play, or `many` for intervals."""

    def __init__(
        self,
        features: Array,
        observations: bo.Observations,
        mode: Array,
        one: Callable[[Array], Array],
        many: Callable[[], Array],
    ) -> None:
        super().__init__(features, observations)
        self.mode, self.one, self.many = mode, one, many

    def estimate(self) -> Array:
        return jax.nn.sigmoid(self.mode @ self.features.T)

    def draw(self, key: Array, scale: float = 1.0) -> Array:
        return jax.nn.sigmoid((self.mode + scale * (self.one(key) - self.mode)) @ self.features.T)

    def interval(self, level: Array | float) -> tuple[Array, Array]:
        return bo.DrawsBelief(self.features, self.observations, self.many()).interval(level)


class Sampler(bo.Laplace):
    """An inference that keeps the logistic model's exact Laplace fit, and draws in its own way."""

    _is_extension = True  # so `calibrate` judges its own draws, and not the Laplace fit

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model is not None or self.recursive:
            raise ValueError(f"{type(self).__name__} takes neither a model nor recursive=True")

    def _fit(self, observations: bo.Observations) -> bo.Gaussian:
        features, pulls, wins = observations.features, observations.pulls, observations.wins
        return bo.fit_logistic(features, pulls, wins, prior_scale=self.prior_scale)


class EnsembleState(NamedTuple):
    """The Laplace fit, and what each member's perturbations add to the log posterior's gradient."""

    fit: bo.Gaussian
    shifts: Numbers  # (members, d)
    undrawn: Numbers  # the share of the prior's variance that `shifts` lack until the next update
    key: Array


@dataclass(frozen=True, kw_only=True)
class PerturbedEnsemble(Sampler):
    """The inference of `ensemble`."""

    noise: float = 1.0
    members: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            noise=checks.number("noise", self.noise, 0),
            members=checks.integer("members", self.members, 2, 10**5),
        )

    def init(self, setup: bo.Setup, key: Array) -> EnsembleState:
        size = setup.features.shape[1]
        shifts = np.zeros((self.members, size))
        return EnsembleState(bo.Gaussian.standard(size), shifts, np.float64(1), key)

    def update(
        self, state: EnsembleState, observations: bo.Observations, key: Array
    ) -> tuple[EnsembleState, bo.UpdateInfo]:
        fit, info = super().update(state.fit, observations, key)
        key, own = jax.random.split(key)
        of_prior = jax.random.normal(own, state.shifts.shape) / self.prior_scale
        shifts = state.shifts + jnp.sqrt(state.undrawn) * of_prior
        return EnsembleState(fit, shifts, 0.0, key), info

    def observe(self, state: EnsembleState, batch: Batch) -> EnsembleState:
        key, own = jax.random.split(state.key)
        of_answers = _answers_noise(own, batch, state.fit.mode, (self.members,))
        return state._replace(shifts=state.shifts + of_answers, key=key)

    def discount(self, state: EnsembleState, keep: Array) -> EnsembleState:
        # The answers' noise fades with their weight. What the prior's loses is drawn again.
        undrawn = 1 - keep * (1 - state.undrawn)
        return state._replace(shifts=jnp.sqrt(keep) * state.shifts, undrawn=undrawn)

    def belief(
        self, state: EnsembleState, features: Array, observations: bo.Observations
    ) -> bo.Belief:
        member, shifts = partial(self._member, observations, state.fit), jnp.asarray(state.shifts)

        def one(key: Array) -> Array:
            return member(shifts[(self.members * jax.random.uniform(key)).astype(int)])

        many = partial(lax.map, member, shifts)
        return SamplerBelief(features, observations, state.fit.mode, one, many)

    def sample(
        self, observations: bo.Observations, setup: bo.Setup, key: Array, chains: int, draws: int
    ) -> Array:
        """Return new members, each with the noise that all answers would get if they came now."""
        fit = self._fit(observations)

        def member(key: Array) -> Array:
            first, second = jax.random.split(key)
            of_prior = jax.random.normal(first, fit.mode.shape) / self.prior_scale
            shift = of_prior + _answers_noise(second, observations, fit.mode, ())
            return self._member(observations, fit, shift)

        return lax.map(member, jax.random.split(key, chains * draws)).reshape(chains, draws, -1)

    def _member(self, observations: bo.Observations, fit: bo.Gaussian, shift: Array) -> Array:
        """Return a member's theta. Its perturbations are together a shift of the prior's mean."""
        shift = self.noise * shift
        return bo.fit_logistic(
            observations.features,
            observations.pulls,
            observations.wins,
            prior_mean=self.prior_scale**2 * shift,
            prior_scale=self.prior_scale,
            start=fit.mode + (fit.root @ shift) @ fit.root,
        ).mode


def _answers_noise(
    key: Array, rows: Batch | bo.Observations, theta: Array, shape: tuple[int, ...]
) -> Array:
    """Return the sum of x times Gaussian noise over the answers, of shape (*shape, d)."""
    chance = jax.nn.sigmoid(rows.features @ theta)
    spread = jnp.sqrt(rows.pulls * chance * (1 - chance))
    return (spread * jax.random.normal(key, (*shape, len(spread)))) @ rows.features


class LangevinState(NamedTuple):
    """The Laplace fit, and where the chain is."""

    fit: bo.Gaussian
    theta: Numbers


class ChainBelief(SamplerBelief):
    """A belief that also knows the state of its chain."""

    last: Array


@dataclass(frozen=True)
class ChainState(bo.Index):
    """The chances at the last state of the chain."""

    def __call__(self, state: None, belief: ChainBelief, step: bo.Step) -> Array:
        return jax.nn.sigmoid(belief.last @ belief.features.T)


@dataclass(frozen=True, kw_only=True)
class LangevinChain(Sampler):
    """The inference of `langevin`. Its draws are what the chain would reach with no new answers."""

    temperature: float = 1.0
    steps: int = 20
    step_size: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            temperature=checks.number("temperature", self.temperature, 0),
            steps=checks.integer("steps", self.steps, 1),
            step_size=checks.number("step_size", self.step_size, 0, 1, strict=True),
        )

    def init(self, setup: bo.Setup, key: Array) -> LangevinState:
        fit = bo.Gaussian.standard(setup.features.shape[1])
        return LangevinState(fit, self.initial_point(setup))

    def update(
        self, state: LangevinState, observations: bo.Observations, key: Array
    ) -> tuple[LangevinState, bo.UpdateInfo]:
        fit, info = super().update(state.fit, observations, key)
        return LangevinState(fit, self._advance(observations, fit, state.theta, key)), info

    def belief(
        self, state: LangevinState, features: Array, observations: bo.Observations
    ) -> bo.Belief:
        one = partial(self._forget, observations, state.fit, state.theta)

        def many() -> Array:
            return lax.map(one, jax.random.split(jax.random.key(0), _INTERVAL_DRAWS))

        belief = ChainBelief(features, observations, state.fit.mode, one, many)
        belief.last = state.theta
        return belief

    def sample(
        self, observations: bo.Observations, setup: bo.Setup, key: Array, chains: int, draws: int
    ) -> Array:
        """Return chains with `steps` steps from one draw to the next, as the policy has."""
        fit = self._fit(observations)

        def advance(theta: Array, key: Array) -> tuple[Array, Array]:
            return (self._advance(observations, fit, theta, key),) * 2

        def chain(keys: Array) -> Array:
            start = self._forget(observations, fit, fit.mode, keys[0])
            _, thetas = lax.scan(advance, start, keys[1:])
            return thetas

        return lax.map(chain, jax.random.split(key, (chains, 1 + draws)))

    def _advance(
        self, observations: bo.Observations, fit: bo.Gaussian, theta: Array, key: Array
    ) -> Array:
        """Take `steps` steps: h C grad log p + N(0, 2 h temperature C), for the covariance C."""
        gradient, size = jax.grad(self.log_density(observations)), self.step_size

        def move(theta: Array, noise: Array) -> tuple[Array, None]:
            return theta + (size * (fit.root @ gradient(theta)) + noise) @ fit.root, None

        normal = jax.random.normal(key, (self.steps, len(theta)))
        theta, _ = lax.scan(move, theta, jnp.sqrt(2 * size * self.temperature) * normal)
        return theta

    def _forget(
        self, observations: bo.Observations, fit: bo.Gaussian, theta: Array, key: Array
    ) -> Array:
        """Advance until the correlation with `theta` is below about e^-5."""

        def advance(number: Array, theta: Array) -> Array:
            return self._advance(observations, fit, theta, jax.random.fold_in(key, number))

        rounds = jnp.ceil(5 / (self.steps * self.step_size)).astype(int)
        return lax.fori_loop(0, rounds, advance, jnp.asarray(theta))
