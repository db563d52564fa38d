"""A user's NumPyro model that returns a logit for each of several types of user."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro import handlers
from numpyro.infer import init_to_feasible

from bayes_oasm._base.checks import Floats
from bayes_oasm._base.compile import TRACING, call
from bayes_oasm._base.pytree import pytree, static
from bayes_oasm._base.user_code import UserFunction
from bayes_oasm._base.warnings import warn
from bayes_oasm._inference import latent_types
from bayes_oasm._inference.latent_types import TypedPredictor
from bayes_oasm._inference.model import ANSWERS
from bayes_oasm._inference.numpyro_model import NumPyroModel
from bayes_oasm.observations import Batch
from bayes_oasm.protocols import Seen, Setup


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

    def type_logits(self, point: Array, features_t: Array) -> Array:
        return self.returned(point, features_t)

    def logits(self, point: Array, features_t: Array, items: Array | None = None) -> Array:
        logits = self.returned(point, features_t, items)
        weights = jnp.full(self.types, 1 / self.types)
        if self.seen is not None:
            picks, signs = latent_types.answers_in(self.seen, self.budget)
            weights = latent_types.weights_given(logits[picks], signs)
        return latent_types.mean_logit(logits, weights)

    def declare_answers(self, logits: Array, batch: Batch) -> None:
        """Declare each episode's mean over the types of the product over its picks."""
        of_answer = latent_types.chances(jnp.where(batch.wins[:, None] > 0, logits, -logits))
        of_answer = jnp.where(batch.pulls[:, None] > 0, of_answer, 1.0)
        episodes = latent_types.log_likelihoods(of_answer.reshape(-1, self.budget, self.types))
        numpyro.factor(ANSWERS, batch.pulls[:: self.budget] @ episodes)

    def _call(self, features: Array, items: Array) -> Array:
        logits = self.function(features, items, self.items)
        shape = len(items), self.types
        return self.function.numbers(logits, shape, "a logit for each row and type")


def with_catalogue(function: Any, catalogue: Floats | None) -> Any:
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


def model_of(function: Callable[..., Any], setup: Setup) -> NumPyroModel:
    """Return a user's function as a model of these items, with types if it returns a table."""
    features, catalogue = setup.features, np.array(setup.features)
    catalogue.flags.writeable = False
    own = UserFunction("model", with_catalogue(function, catalogue))
    parts = own, features[0], len(features), setup.budget
    with TRACING:
        shape, other = (_shape_returned(own, features, rows) for rows in (2, 3))
    if len(shape) == 2 and shape[1] > 1 and (shape, other) == ((2, shape[1]), (3, shape[1])):
        return TypedModel(*parts, types=shape[1]).examined(features)
    return NumPyroModel(*parts).examined(features)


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
