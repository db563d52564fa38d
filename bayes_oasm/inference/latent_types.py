"""Models that give a logit for each of several types of user, with an episode's type summed out.

All types are equally likely before the first answer, and given the type the states are independent.
Types are on the last axis of `logits`.
"""

import abc
import inspect
import operator
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array, lax
from jax.scipy.special import logit
from numpyro import handlers
from numpyro.infer import init_to_feasible

from bayes_oasm.inference.model import ANSWERS, ModelFunction, Predictor
from bayes_oasm.inference.numpyro_model import NumPyroModel
from bayes_oasm.observations import Batch
from bayes_oasm.protocols import Seen, Setup
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.compiler import TRACING, call, capacity_for
from bayes_oasm.runtime.component import pytree, static
from bayes_oasm.runtime.status import warn
from bayes_oasm.runtime.tracing import UserFunction

_LARGEST_LOGIT = 30.0  # so that no chance rounds to 0 or 1
_BLOCK = 1280  # answers whose chances for every type are held at once
_MOST_FACTORS = 10  # so that a product of such chances, and its square, cannot underflow


def chances(logits: Array) -> Array:
    """Return each type's chance of a hit."""
    return jax.nn.sigmoid(jnp.clip(logits, -_LARGEST_LOGIT, _LARGEST_LOGIT))


def answers_in(seen: Seen, budget: int) -> tuple[Array, Array]:
    """Return K items, and a sign for each: 1 for a hit, -1 for a miss and 0 if it is not picked."""
    (items,) = jnp.nonzero(seen.picked, size=budget, fill_value=-1)
    return items, jnp.where(items < 0, 0.0, 2.0 * jnp.asarray(seen.hit)[items] - 1)


def weights_given(logits: Array, signs: Array) -> Array:
    """Return each type's probability, given answers with those logits (picks, types)."""
    return jax.nn.softmax(jnp.abs(signs) @ jax.nn.log_sigmoid(signs[:, None] * logits))


def chances_given(logits: Array, picked: Array, hit: Array) -> Array:
    """Return each item's chance after the episode's answers, from logits (items, types)."""
    signs = jnp.where(picked, 2.0 * hit - 1, 0.0)
    return jax.nn.sigmoid(logits) @ weights_given(logits, signs)


def mean_logit(logits: Array, weights: Array) -> Array:
    """Return the logit of each row's chance, which is its weighted mean over the types."""
    return logit(chances(logits) @ weights)


class Followed(NamedTuple):
    """Episodes, pick by pick."""

    probability: Array  # (picks, episodes) of each answer, given the earlier ones
    before: Array  # (picks, episodes, types) the types' weights before each pick


def pick_by_pick(likelihoods: Array) -> Followed:
    """Follow episodes, given each type's probability of each answer as (picks, episodes, types)."""

    def answer(weights: Array, likelihood: Array) -> tuple[Array, tuple[Array, Array]]:
        probability = jnp.sum(weights * likelihood, axis=-1)
        return weights * likelihood / probability[:, None], (probability, weights)

    equal = jnp.full(likelihoods.shape[1:], 1 / likelihoods.shape[-1])
    return Followed(*lax.scan(answer, equal, likelihoods)[1])


def log_likelihoods(likelihoods: Array) -> Array:
    """Return each episode's, given each type's probability of answers (episodes, picks, types)."""
    if likelihoods.shape[1] > _MOST_FACTORS:
        return jnp.log(pick_by_pick(likelihoods.swapaxes(0, 1)).probability).sum(axis=0)
    return jnp.log(likelihoods.prod(axis=1).mean(axis=-1))


class TypedPredictor(Predictor):
    """A predictor whose `logits` come from a mean over types."""

    @abc.abstractmethod
    def type_logits(self, point: Array, features_t: Array, items: Array | None = None) -> Array:
        """Return the logit of each column for every type. The columns are as for `logits`."""

    def answer_logits(self, points: Array, features_t: Array, episodes: Batch) -> Array:
        """Return the logit of a hit at each point and row, given the episode's earlier answers."""
        items, hits = episodes.item.T, episodes.wins.T[..., None] > 0

        def at(point: Array) -> Array:
            if episodes.features is None:
                of_hit = chances(self.type_logits(point, features_t))[items]
            else:
                rows = episodes.features.swapaxes(0, 1).reshape(items.size, -1)
                of_hit = chances(self.type_logits(point, rows.T, items.ravel()))
                of_hit = of_hit.reshape(*items.shape, -1)
            answered = logit(pick_by_pick(jnp.where(hits, of_hit, 1 - of_hit)).probability)
            return jnp.where(hits[..., 0], answered, -answered).T

        return lax.map(at, points)

    def answer_logits_on_host(self, points: Floats, features: Floats, episodes: Batch) -> Floats:
        """Return the same for points (..., size), with a column for each answer.

        Episodes of like length are taken together, so that a long one does not slow the others.
        """
        flat, lengths = points.reshape(-1, points.shape[-1]), np.count_nonzero(episodes.pulls, 1)
        starts, logits = np.cumsum(lengths) - lengths, np.empty((len(flat), lengths.sum()))
        widths = np.minimum(4 ** np.ceil(np.log2(lengths) / 2), lengths.max()).astype(int)
        for width in np.unique(widths).tolist():
            (alike,) = np.nonzero(widths == width)
            size = min(capacity_for(len(alike)), max(_BLOCK // width, 1))
            for some in np.split(alike, range(size, len(alike), size)):
                rows = operator.itemgetter((np.resize(some, size), slice(width)))
                block = jax.tree.map(rows, episodes)
                found = np.asarray(call(type(self).answer_logits, self, flat, features.T, block))
                episode, pick = np.nonzero(block.pulls[: len(some)])
                logits[:, starts[some[episode]] + pick] = found[:, episode, pick]
        return logits.reshape(*points.shape[:-1], -1)


@pytree
class TypedModel(NumPyroModel, TypedPredictor):
    """A model whose `logits` are those of the population, or of the user who was `seen`.

    Its observations are an `EpisodeLog`.
    """

    types: int = static(default=2)
    seen: Seen | None = None

    def examined(self, features: Floats) -> Self:
        model = replace(super().examined(features), gaussian_glm=False)
        if self.types == features.shape[1] and call(_keeps_features_apart, model, features[:9]):
            warn(
                f"{self.title} returns one column for each feature, and they are taken for "
                f"{self.types} types of user. If you meant one logit for each row, sum them: "
                "write features @ theta, and not features * theta",
                UserWarning,
            )
        return model

    def given(self, seen: Seen) -> Self:
        return replace(self, seen=seen)

    def type_logits(self, point: Array, features_t: Array, items: Array | None = None) -> Array:
        return self.returned(point, features_t, items)

    def logits(self, point: Array, features_t: Array, items: Array | None = None) -> Array:
        logits = self.returned(point, features_t, items)
        weights = jnp.full(self.types, 1 / self.types)
        if self.seen is not None:
            picks, signs = answers_in(self.seen, self.budget)
            weights = weights_given(logits[picks], signs)
        return mean_logit(logits, weights)

    def declare_answers(self, logits: Array, batch: Batch) -> None:
        """Declare each episode's mean over the types of the product over its picks."""
        of_answer = chances(jnp.where(batch.wins[:, None] > 0, logits, -logits))
        of_answer = jnp.where(batch.pulls[:, None] > 0, of_answer, 1.0)
        episodes = log_likelihoods(of_answer.reshape(-1, self.budget, self.types))
        numpyro.factor(ANSWERS, batch.pulls[:: self.budget] @ episodes)

    def _call(self, features: Array, items: Array) -> Array:
        logits = self.function(features, items, self.items)
        shape = len(items), self.types
        return self.function.numbers(logits, shape, "a logit for each row and type")


def with_catalogue(function: ModelFunction, catalogue: Floats | None) -> ModelFunction:
    """Give a model all items' features, if it requires the keyword `catalogue`."""
    try:
        parameter = inspect.signature(function).parameters.get("catalogue")
    except (TypeError, ValueError):  # it is no function, or has no signature
        return function
    if (
        parameter
        and parameter.kind is parameter.KEYWORD_ONLY
        and parameter.default is parameter.empty
    ):
        return partial(function, catalogue=catalogue)
    return function


def model_of(function: ModelFunction, setup: Setup) -> NumPyroModel:
    """Return a user's function as a model of these items, with types if it returns a table."""
    features, catalogue = setup.features, np.array(setup.features)
    catalogue.flags.writeable = False
    own = UserFunction("model", with_catalogue(function, catalogue))
    model = NumPyroModel(own, filler=features[0], items=len(features), budget=setup.budget)
    with TRACING:
        shape, other = (_shape_returned(own, features, rows) for rows in (2, 3))
    if len(shape) == 2 and shape[1] > 1 and (shape, other) == ((2, shape[1]), (3, shape[1])):
        model = TypedModel(**vars(model), types=shape[1])
    return model.examined(features)


def _shape_returned(function: UserFunction, features: Floats, rows: int) -> tuple[int, ...]:
    shapes = []

    def trace(some: Array, items: Array) -> None:
        seeded = handlers.seed(lambda: function(some, items, len(features)), rng_seed=0)
        value = handlers.substitute(seeded, substitute_fn=init_to_feasible)()
        shapes.append(getattr(value, "shape", ()))

    try:
        jax.eval_shape(trace, np.zeros((rows, features.shape[1])), np.zeros(rows, np.int32))
    except ValueError:  # `examined` meets the same error, on the problem's own number of rows
        return ()
    return shapes[0]


def _keeps_features_apart(model: TypedModel, features: Array) -> Array:
    """Tell whether each type's logit reads the feature of the same number, and no other."""
    point, items = jnp.asarray(model.start(0).mode), jnp.arange(len(features), dtype=jnp.int32)
    slopes = jax.jacfwd(lambda shift: model.returned(point, (features + shift).T, items))
    reads = (slopes(jnp.zeros(model.types)) != 0).any(axis=0)
    return (reads == jnp.eye(model.types, dtype=bool)).all()
