"""`Hierarchical`: when the model is refitted, and the belief and the posterior that it gives.

The logit of each chance is taken to be linear in the parameters about the mode. The model itself
would be biased on the Gaussian's draws: noise in W makes every type more extreme, and so pulls all
chances towards a half.
"""

from dataclasses import replace
from typing import NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name
from jax.scipy.special import logit, ndtri
from numpy.typing import ArrayLike

from bayes_oasm.inference import latent_types, links
from bayes_oasm.inference.bayesian import ModelDraws
from bayes_oasm.inference.beliefs import SUMMARY, chance_moments
from bayes_oasm.inference.hierarchical.fit import Fit, Tolerance, refit
from bayes_oasm.inference.hierarchical.model import Design, HierarchicalModel, LinearisedModel
from bayes_oasm.observations import EpisodeLog, Observations
from bayes_oasm.protocols import Belief, Inference, Seen, Setup, UpdateInfo
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.compiler import call
from bayes_oasm.runtime.component import evolve, extensible
from bayes_oasm.runtime.linalg import norms
from bayes_oasm.runtime.random import normal
from bayes_oasm.runtime.status import warn_of_status

_GROWTH = 1.1  # of the answers between fits, so that all fits together cost as much as eleven
_IN_LOOP, _AFRESH = Tolerance(0.1, 0.2), Tolerance(0.1, 0.02)
_MOST_RANK, _MOST_TYPES = 10, 1024
_NEGLIGIBLE = 1e-6


class HierarchicalState(NamedTuple):
    """The last fit, and how far the answers have moved on since."""

    fit: Fit
    covariances: Array | None  # of each item's terms, kept if the index asks for summaries
    weight: Array  # of the answers that the fit saw
    kept: Array  # the share of that weight which an agent has not yet forgotten


@extensible
class Hierarchical(Inference):
    """The model of real users: smooth and item-level effects, and a latent type for each episode.

    logit(i, c) = b_i . (theta + W c) + u_i, for the item's basis b_i and the user's type c. Each
    answer reweights the types, so the belief follows the episode. The fit is a Gaussian at the
    mode, with scales that are learned from the answers. It is renewed whenever they have grown by
    a tenth. The features must be fixed, and their units do not matter.

    Parameters
    ----------
    rank : int, from 0 to 10
        The number of traits that make up a type. With 0 the states are independent.
    types : int, a power of two from 32 to 1024
        The number of points over which the type is summed out.
    effects : bool
        Whether each item has an effect of its own.
    learn_scales : bool
        Whether the scales are learned, or stay at their priors' medians.
    """

    rank: int = 6
    types: int = 64
    effects: bool = True
    learn_scales: bool = True

    def __post_init__(self) -> None:
        self._set(
            rank=checks.integer("rank", self.rank, 0, _MOST_RANK),
            types=checks.integer("types", self.types, 32, _MOST_TYPES),
            effects=checks.flag("effects", self.effects),
            learn_scales=checks.flag("learn_scales", self.learn_scales),
        )
        if self.types & (self.types - 1):
            raise ValueError(f"types must be a power of two, such as 64 or 128, not {self.types}")

    @property
    def reads_episodes(self) -> bool:
        return True

    def design(self, features: ArrayLike) -> Design:
        """Return the model's constants for items with these features, of shape (items, d).

        They are the `basis`, the `block` of each of its columns, how many columns are `typed`, the
        `cloud` of types, and the priors' medians `scales` with their `scale_spread`.
        """
        values = checks.real_array("features", features, ("item", "column"))
        return self._design_of(values, len(values))

    def prepare(self, setup: Setup) -> Self:
        design = self._design_of(setup.features, setup.initial_items or len(setup.features))
        return evolve(super().prepare(setup), _design=design)

    def init(self, setup: Setup, key: Array) -> HierarchicalState:
        fit = call(Fit.prior, self._prepared)
        covariances = call(term_covariances, self._prepared, fit) if setup.summaries else None
        return HierarchicalState(fit, covariances, jnp.zeros(()), jnp.ones(()))

    def update(
        self, state: HierarchicalState, observations: Observations, key: Array
    ) -> tuple[HierarchicalState, UpdateInfo]:
        design, log = self._prepared, cast(EpisodeLog, observations)
        pulls, _ = observations.per_item()
        weight = pulls.sum()

        def renewed(carry: tuple[HierarchicalState, Array]) -> tuple[HierarchicalState, Array]:
            old, _ = carry
            fit, status = refit(design, old.fit, log, key, _IN_LOOP)
            covariances = None if old.covariances is None else term_covariances(design, fit)
            return HierarchicalState(fit, covariances, weight, jnp.ones(())), status

        def due(carry: tuple[HierarchicalState, Array]) -> Array:
            old, _ = carry
            return (weight > _GROWTH * old.weight * old.kept) | (_GROWTH * old.kept < 1)

        # It runs at most once. Unlike `lax.cond`, a loop does not copy the fit when it is skipped.
        state, status = lax.while_loop(due, renewed, (state, jnp.int32(0)))
        return state, UpdateInfo(status)

    def belief(
        self, state: HierarchicalState, features: Array, observations: Observations
    ) -> Belief:
        log = cast(EpisodeLog, observations)
        return HierarchicalBelief(features, log, self._prepared, state.fit, state.covariances)

    def discount(self, state: HierarchicalState, keep: Array) -> HierarchicalState:
        return state._replace(kept=keep * state.kept)

    def sample(
        self, observations: Observations, setup: Setup, key: Array, chains: int, draws: int
    ) -> ModelDraws:
        design, (fit_key, draw_key) = self._prepared, jax.random.split(key)
        fit = call(Fit.prior, design)
        if observations.count:
            fit, status = call(refit, design, fit, observations, fit_key, _AFRESH)
            warn_of_status("posterior", int(status))
        points = call(_draws, fit, jax.random.split(draw_key, chains * draws))
        return ModelDraws(
            LinearisedModel(design, np.asarray(fit.mode)),
            np.reshape(points, (chains, draws, -1)),
            {},
        )

    @property
    def prepared_model(self) -> HierarchicalModel:
        """The model that its draws are of."""
        return HierarchicalModel(self._prepared)

    @property
    def _prepared(self) -> Design:
        if "_design" not in vars(self):
            raise ValueError("bo.Hierarchical() must be prepared first: call prepare(setup)")
        return vars(self)["_design"]

    def _design_of(self, features: checks.Floats, measured: int) -> Design:
        design = Design.from_features(features, measured, self.rank, self.types)
        if not self.effects:
            design = replace(design, scales=design.scales | {"effect_scale": _NEGLIGIBLE})
        return design if self.learn_scales else replace(design, scale_spread=_NEGLIGIBLE)


class HierarchicalBelief(Belief):
    """The belief about the population, or about the user who gave an episode's answers."""

    source = "bo.Hierarchical()"

    def __init__(
        self,
        features: Array,
        observations: EpisodeLog,
        design: Design,
        fit: Fit,
        covariances: Array | None,
    ) -> None:
        super().__init__(features, observations)
        self._design, self._fit, self._covariances = design, fit, covariances
        self._budget, self._terms = observations.budget, design.terms(fit.mode)
        self._chances = latent_types.chances(design.type_logits(self._terms))
        self._picks, self._signs = jnp.zeros(0, int), jnp.zeros(0)

    def given(self, seen: Seen) -> Belief:
        picks, signs = latent_types.answers_in(seen, self._budget)
        return evolve(self, _picks=picks, _signs=signs)

    def estimate(self) -> Array:
        return jax.nn.sigmoid(self._logits(self._chances, self._terms[self._picks]))

    def mean(self) -> Array:
        mean, _ = chance_moments(*self._logit_moments())
        return mean

    def std(self) -> Array:
        _, std = chance_moments(*self._logit_moments())
        return std

    def quantile(self, q: Array | float) -> Array:
        mean, std = self._logit_moments()
        return jax.nn.sigmoid(mean + ndtri(jnp.asarray(q, float)) * std)

    def draw(self, key: Array, scale: float = 1.0) -> Array:
        move = self._move(normal(key, len(self._fit.mode)))
        of_chances = self._chances * (1 - self._chances) * self._design.type_logits(move)
        at = self._chances, self._terms[self._picks]
        centre, change = jax.jvp(self._logits, at, (of_chances, move[self._picks]))
        return jax.nn.sigmoid(centre + scale * change)

    def gram_norm(self) -> Array:
        return norms(self.observations.whitener(1.0), self.features.T)

    def _weights(self, of_picks: Array) -> Array:
        """Return the types' weights, given the terms of the episode's picks."""
        return latent_types.weights_given(self._design.type_logits(of_picks), self._signs)

    def _logits(self, chances: Array, of_picks: Array) -> Array:
        """Return the logit of every item's chance, given each type's."""
        return logit(chances @ self._weights(of_picks))

    def _move(self, white: Array) -> Array:
        return self._design.terms(self._fit.offset(white))

    def _logit_moments(self) -> tuple[Array, Array]:
        """Return each logit, and its standard deviation through its own terms and the picks'."""
        chances, of_picks = self._chances, self._terms[self._picks]
        centre = checkpoint_name(self._logits(chances, of_picks), SUMMARY)
        weighted = self._weights(of_picks)[:, None] * self._design.extended_cloud()
        by_own = (chances * (1 - chances)) @ weighted / links.slope(centre)[:, None]
        own = self._covariances
        own = term_covariances(self._design, self._fit) if own is None else own
        variance = jnp.sum(by_own[:, :, None] * own * by_own[:, None], axis=(1, 2))
        if len(self._picks):
            by_picks = jax.jacfwd(self._logits, 1)(chances, of_picks).reshape(len(centre), -1)
            with_own, among = self._covariances_with_picks(by_own)
            variance += jnp.sum(by_picks * (2 * with_own.T + by_picks @ among), axis=1)
        return centre, jnp.sqrt(jnp.maximum(variance, 0))

    def _covariances_with_picks(self, by_own: Array) -> tuple[Array, Array]:
        """Return the covariances of the picks' terms with `by_own` . terms, and among them."""
        transposed = jax.linear_transpose(
            lambda z: self._move(z)[self._picks].ravel(), self._fit.mode
        )

        def of_term(unit: Array) -> tuple[Array, Array]:
            covariance = self._move(*transposed(unit))
            return jnp.sum(by_own * covariance, axis=1), covariance[self._picks].ravel()

        count = len(self._picks) * by_own.shape[1]
        return lax.map(of_term, jnp.eye(count), batch_size=min(count, 48))


def term_covariances(design: Design, fit: Fit) -> Array:
    """Return the covariance of each item's terms, of shape (items, 1 + rank, 1 + rank)."""

    def add(total: Array, direction: Array) -> tuple[Array, None]:
        move = design.terms(fit.with_effects(direction, jnp.zeros_like(fit.effect_spread)))
        return total + move[:, :, None] * move[:, None], None

    own = jnp.zeros((len(design.basis), design.rank + 1, design.rank + 1))
    total, _ = lax.scan(add, own.at[:, 0, 0].set(fit.effect_spread**2), fit.root)
    return total


def _draws(fit: Fit, keys: Array) -> Array:
    """Return a draw of the parameters and of the scales' logarithms for each key."""

    def draw(key: Array) -> Array:
        size = len(fit.mode)
        own, of_scales = jnp.split(jax.random.normal(key, (size + len(fit.log_scales),)), [size])
        log_scales = fit.log_scales + fit.log_scale_spread * of_scales
        return jnp.concatenate([fit.mode + fit.offset(own), log_scales])

    return lax.map(draw, keys)
