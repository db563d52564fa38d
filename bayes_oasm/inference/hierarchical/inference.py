"""`Hierarchical`: when its sampler runs, and the belief and the posterior that its draws give."""

from functools import partial
from typing import NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name
from jax.scipy.special import logit, ndtri
from numpy.typing import ArrayLike

from bayes_oasm.inference import latent_types
from bayes_oasm.inference.bayesian import ChainRequest, Draws, ModelDraws
from bayes_oasm.inference.beliefs import SUMMARY
from bayes_oasm.inference.hierarchical.design import Design, Parameters
from bayes_oasm.inference.hierarchical.gibbs import Sampler, start
from bayes_oasm.inference.hierarchical.model import HierarchicalModel, as_point
from bayes_oasm.observations import Batch, EpisodeLog, Observations
from bayes_oasm.protocols import Belief, Inference, Seen, Setup, UpdateInfo
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.compiler import ONE_BLAS_THREAD, call, compiled, jax_workers
from bayes_oasm.runtime.component import evolve, extensible, select
from bayes_oasm.runtime.linalg import Scaling, norms
from bayes_oasm.runtime.random import normal
from bayes_oasm.runtime.status import Status
from bayes_oasm.runtime.system import result_of

# The loop renews its draws when the answers have grown by this factor, and by some more.
_GROWTH, _MORE = 1.2, 15
_DRAWS, _DRAWS_FOR_SUMMARIES = 12, 32
_SWEEPS, _WARM_UP = 2, 300  # for each draw, and before the first of a new chain
_MOST_RANK, _MOST_TYPES, _MOST_CONTEXTS = 10, 1024, 20
_MOST_AT_ONCE = 2**24  # chances, of draws by items by types
_EDGE = 1e-7  # how near a chance comes to 0 or 1, in single precision


class HierarchicalState(NamedTuple):
    """The chain, its last draws, and what those were given."""

    chain: Parameters
    terms: Array  # (draws, terms, items) in single precision
    scaling: Scaling  # of the contexts
    answers: Array  # their weight
    remembered: Array  # the share of that weight which an agent has not yet forgotten
    checksum: Array  # of the basis, which changes when an agent gets new items


@extensible
class Hierarchical(Inference):
    """The model of real users: smooth and item-level effects, and a latent type for each episode.

    logit(i, c) = b_i . (theta + W c) + u_i + v_i . c, for the item's basis b_i and the user's type
    c. A context enters like a known part of the type. Each answer reweights the types, so the
    belief follows the episode. Every part has a scale, and shrinks away if the answers do not need
    it. A Gibbs sampler draws from the posterior. The features must be fixed, and their units do not
    matter.

    Parameters
    ----------
    rank : int, from 0 to 10
        The number of traits that make up a type. With 0 the states are independent.
    types : int, a power of two from 32 to 1024
        The number of types.
    effects : bool
        Whether each item has an effect and loadings of its own.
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

    @property
    def reads_contexts(self) -> bool:
        return True

    def design(self, features: ArrayLike) -> Design:
        """Return the model's constants for items with these features, of shape (items, d).

        They are the `basis`, the `block` of each of its columns, how many columns are `typed`, the
        `cloud` of types, and the `scales` of the scales' priors.
        """
        values = checks.real_array("features", features, ("item", "column"))
        return self._design_of(values, len(values), 0)

    def prepare(self, setup: Setup) -> Self:
        contexts = 0 if setup.context is None else len(setup.context)
        if contexts > _MOST_CONTEXTS:
            raise ValueError(
                f"bo.Hierarchical() takes contexts of up to {_MOST_CONTEXTS} numbers, not "
                f"{contexts:,}. Give it their first principal components"
            )
        features = setup.features[:, : setup.features.shape[1] - contexts]
        design = self._design_of(features, setup.initial_items or len(features), contexts)
        return evolve(super().prepare(setup), _design=design, _checksum=abs(design.basis).sum())

    def init(self, setup: Setup, key: Array) -> HierarchicalState:
        design = self._prepared
        draws = _DRAWS_FOR_SUMMARIES if setup.summaries else _DRAWS
        terms = np.zeros((draws, len(design.scales), len(design.basis)), np.float32)
        scaling = Scaling(*np.ones((3, design.contexts)))
        rest = jax.device_put((terms, scaling, np.zeros(()), np.ones(()), np.zeros(())))
        return HierarchicalState(call(start, design), *rest)

    def update(
        self, state: HierarchicalState, observations: Observations, key: Array
    ) -> tuple[HierarchicalState, UpdateInfo]:
        design, log = self._prepared, cast(EpisodeLog, observations)
        answers, checksum = log.per_item()[0].sum(), vars(self)["_checksum"]

        def due(carry: tuple[HierarchicalState, Array]) -> Array:
            old, _ = carry
            grown = answers > _GROWTH * old.answers * old.remembered + _MORE
            return grown | (_GROWTH * old.remembered < 1) | (old.checksum != checksum)

        def renewed(carry: tuple[HierarchicalState, Array]) -> tuple[HierarchicalState, Array]:
            # Tied to the carry, or XLA moves the sampler's sorting out to where it always runs.
            old, answered = lax.optimization_barrier((carry[0], log))
            sampler = self._sampler(answered)
            # The chain goes on from its last draw. It warms up only after a leap, as by a log.
            leap = jnp.log((answers + 5 * _MORE) / (old.answers * old.remembered + 5 * _MORE))
            warm_up = (_WARM_UP * jnp.clip((leap - 0.4) / 2, 0, 1)).astype(int)

            def draw(chain: Parameters, number: Array) -> tuple[Parameters, Array]:
                sweeps = _SWEEPS + (number == 0) * warm_up
                chain, _ = sampler.advance(chain, jax.random.fold_in(key, number), sweeps)
                return chain, design.terms(chain).T.astype(jnp.float32)

            new = lax.scan(draw, old.chain, jnp.arange(len(old.terms)))
            good = jnp.isfinite(new[1].sum())
            chain, terms = select(good, new, (old.chain, old.terms))
            scaling = design.context_scaling(answered)
            state = HierarchicalState(chain, terms, scaling, answers, jnp.ones(()), checksum)
            return state, Status.NOT_POSITIVE_DEFINITE.when(~good)

        # It runs at most once. Unlike `lax.cond`, a loop copies nothing when it is skipped.
        state, status = lax.while_loop(due, renewed, (state, jnp.int32(0)))
        return state, UpdateInfo(status)

    def observe(self, state: HierarchicalState, batch: Batch) -> HierarchicalState:
        """Until the next renewal, move the picked items' draws as an ensemble Kalman filter does.

        It is the square-root form (Whitaker and Hamill, 2002), for each item by its own answer.
        """
        design, hit = self._prepared, batch.wins[:, None] > 0
        terms = state.terms[:, :, batch.item].transpose(2, 0, 1)  # (picks, draws, terms)
        context = state.scaling(design.context_of(batch.features[0]))
        by_type = latent_types.chances(design.type_logits(terms, context)).astype(float)
        by_type = jnp.clip(by_type, _EDGE, 1 - _EDGE)
        before = latent_types.pick_by_pick(jnp.where(hit[..., None], by_type, 1 - by_type)).before
        chances = jnp.sum(before * by_type, axis=-1)
        mean = chances.mean(axis=1, keepdims=True)
        deviations, variance = chances - mean, mean * (1 - mean)
        gain = jnp.mean(deviations[..., None] * terms, axis=1) / variance
        explained = jnp.mean(deviations**2, axis=1, keepdims=True) / variance
        surprise = hit - mean - deviations / (1 + jnp.sqrt(1 - explained))
        change = (batch.pulls[:, None] * surprise)[..., None] * gain[:, None]
        change = change.transpose(1, 2, 0).astype(jnp.float32)
        return state._replace(terms=state.terms.at[:, :, batch.item].add(change))

    def belief(
        self, state: HierarchicalState, features: Array, observations: Observations
    ) -> Belief:
        return HierarchicalBelief(features, cast(EpisodeLog, observations), self._prepared, state)

    def discount(self, state: HierarchicalState, keep: Array) -> HierarchicalState:
        return state._replace(remembered=keep * state.remembered)

    def sample(
        self, observations: Observations, setup: Setup, key: Array, chains: int, draws: int
    ) -> ModelDraws:
        design = self._prepared
        requests = [ChainRequest(jax.random.fold_in(key, chain), draws) for chain in range(chains)]
        program = partial(compiled(_chain, design, observations, requests[0]), design, observations)
        with ONE_BLAS_THREAD, jax_workers() as pool:
            pending = [pool.submit(lambda x: jax.device_get(program(x)), one) for one in requests]
            sampled = jax.tree.map(lambda *values: np.stack(values), *map(result_of, pending))
        return ModelDraws(self.model_of(cast(EpisodeLog, observations)), *sampled)

    def model_of(self, log: EpisodeLog) -> HierarchicalModel:
        """Return the model that the draws given these answers are of."""
        scaling = jax.device_get(call(Design.context_scaling, self._prepared, log))
        return HierarchicalModel.from_design(self._prepared, scaling)

    @property
    def _prepared(self) -> Design:
        if "_design" not in vars(self):
            raise ValueError("bo.Hierarchical() must be prepared first: call prepare(setup)")
        return vars(self)["_design"]

    def _sampler(self, log: EpisodeLog) -> Sampler:
        return Sampler(self._prepared, log)

    def _design_of(self, features: checks.Floats, measured: int, contexts: int) -> Design:
        settings = {name: getattr(self, name) for name in Hierarchical.__annotations__}
        return Design.from_features(features, measured, contexts=contexts, **settings)


def _chain(design: Design, log: EpisodeLog, request: ChainRequest) -> Draws:
    sampler = Sampler(design, log)

    def draw(chain: Parameters, number: Array) -> tuple[Parameters, Draws]:
        sweeps = _SWEEPS + (number == 0) * max(_WARM_UP, request.draws // 2)
        chain, kept = sampler.advance(chain, jax.random.fold_in(request.key, number), sweeps)
        return chain, Draws(as_point(kept.parameters), {"lp": kept.log_density})

    return lax.scan(draw, start(design), jnp.arange(request.draws))[1]


class HierarchicalBelief(Belief):
    """The belief about the population, or about the user who gave an episode's answers.

    It is the Gaussian with the mean and the covariance of the last draws of the items' terms.
    """

    source = "bo.Hierarchical()"

    def __init__(
        self, features: Array, observations: EpisodeLog, design: Design, state: HierarchicalState
    ) -> None:
        super().__init__(features, observations)
        self._design, self._terms, self._budget = design, state.terms, observations.budget
        self._context = state.scaling(design.context_of(features[0]))
        self._picks, self._signs = jnp.zeros(0, int), jnp.zeros(0)

    def given(self, seen: Seen) -> Belief:
        picks, signs = latent_types.answers_in(seen, self._budget)
        return evolve(self, _picks=picks, _signs=signs)

    def estimate(self) -> Array:
        """Return the chances at the mean terms, shrunk for their variance (MacKay, 1992)."""
        mean = self._terms.mean(axis=0)
        variance = jnp.sum((self._terms - mean) ** 2, axis=(0, 1)) / (len(self._terms) - 1)
        return self.chances_at(mean / jnp.sqrt(1 + np.float32(np.pi / 8) * variance))

    def mean(self) -> Array:
        return self._at_draws().mean(axis=0)

    def std(self) -> Array:
        return self._at_draws().std(axis=0, ddof=1)

    def quantile(self, q: Array | float) -> Array:
        logits = logit(self._at_draws())
        spread = ndtri(jnp.asarray(q, float)) * logits.std(axis=0, ddof=1)
        return jax.nn.sigmoid(logits.mean(axis=0) + spread)

    def draw(self, key: Array, scale: float = 1.0) -> Array:
        count, centre = len(self._terms), self.estimate()
        noise = normal(key, count) / np.sqrt(count - 1)
        weights = (noise - noise.mean() + 1 / count).astype(jnp.float32)
        drawn = self.chances_at(jnp.tensordot(weights, self._terms, 1))
        return jnp.clip(centre + scale * (drawn - centre), 0, 1)

    def gram_norm(self) -> Array:
        return norms(self.observations.whitener(1.0), self.features.T)

    def chances_at(self, terms: Array) -> Array:
        """Return each item's chance for this user, given terms of shape (terms, items)."""
        logits = self._design.type_logits(terms.T, self._context)
        weights = latent_types.weights_given(logits[self._picks], self._signs.astype(jnp.float32))
        return jnp.clip((jax.nn.sigmoid(logits) @ weights).astype(float), _EDGE, 1 - _EDGE)

    def _at_draws(self) -> Array:
        terms = self._terms
        if terms[:, 0].size * len(self._design.cloud) > _MOST_AT_ONCE:
            return checkpoint_name(lax.map(self.chances_at, terms), SUMMARY)
        return checkpoint_name(jax.vmap(self.chances_at)(terms), SUMMARY)
