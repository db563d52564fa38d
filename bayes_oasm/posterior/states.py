"""Simulated users whose world is drawn from a posterior."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from scipy.special import expit, logit

from bayes_oasm.inference import latent_types
from bayes_oasm.inference.glm import GLM
from bayes_oasm.inference.latent_types import TypedPredictor
from bayes_oasm.inference.model import Predictor, at_each
from bayes_oasm.observations import Numbers
from bayes_oasm.posterior.draws import PosteriorDraws
from bayes_oasm.protocols import RunTruth, Seen, Setup, States, User
from bayes_oasm.runtime.checks import Floats, Labels, matching
from bayes_oasm.runtime.component import evolve
from bayes_oasm.runtime.random import below, uniform_at


def posterior_states(draws: PosteriorDraws, name: str) -> States:
    """Return states whose `oracle` gives the model's chances, given an episode's answers."""
    draws.require_predictions(f"{name} cannot be simulated")
    if draws.history.features is None:
        return PosteriorStates(draws, name)
    return TransformedPosteriorStates(draws, name)


class TableWorld(NamedTuple):
    """Each item's logit for each type of user. Without latent types there is one type."""

    logits: Numbers  # (items, types)
    theta: Numbers | None  # if the problem's features give the logits


class _FromPosterior(States):
    """A model and its draws, without the answers, which a sweep would send to every worker."""

    def __init__(self, draws: PosteriorDraws, name: str) -> None:
        self._model, self._points = draws.model, draws.pooled
        self._features, self._labels = draws.history.policy_features, draws.history.item_labels
        self._name, self._answers = name, len(draws.history)
        self._order = np.arange(len(self._labels))  # of the problem's items among the model's

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._name}, {self._answers:,} answers)"

    def for_items(
        self, shape: tuple[int, ...], items: Labels | None, columns: Labels | None
    ) -> Self:
        if shape[0] != len(self._labels):
            raise ValueError(
                f"states were fitted to {len(self._labels)} items, but features has {shape[0]}"
            )
        order = matching("states", self._labels, items, "features' items")
        order = np.arange(shape[0]) if order is None else order
        if self._features.transform is not None and (np.diff(order) != 1).any():
            raise ValueError(
                "states were fitted with a transform, so the items must keep their order"
            )
        return evolve(self, _order=order)

    def describe(self) -> dict[str, Any]:
        return {"inference": self._name, "answers": self._answers}

    def _point(self, key: Array) -> Floats:
        return self._points[int(jax.random.randint(key, (), 0, len(self._points)))]


class PosteriorStates(_FromPosterior):
    """For fixed features. The oracle knows the world, and infers the type from the answers."""

    def init(self, setup: Setup, key: Array) -> TableWorld:
        point, model, features = self._point(key), self._model, self._features.at_first_pick
        if isinstance(model, TypedPredictor):
            by_type = at_each(type(model).type_logits, model, point[None], features.T)[0]
        else:
            logits = logit(point) if model is None else model.logits_on_host(point[None], features)
            by_type = logits.reshape(-1, 1)
        same = isinstance(model, GLM) and np.array_equal(features[self._order], setup.features)
        return TableWorld(by_type[self._order], point if same else None)

    def chances(self, world: TableWorld, user: User) -> Array:
        return _of_own_type(world.logits, user)

    def oracle(self, world: TableWorld, user: User, seen: Seen) -> Array:
        return _given(world.logits, seen)

    def truth(self, world: TableWorld) -> RunTruth:
        return RunTruth(expit(world.logits).mean(axis=1), world.theta)


def _of_own_type(logits: Numbers, user: User) -> Array:
    # The items' answers take the positions from 0, and the row of the contexts -1.
    kind = below(uniform_at(user.key, -2), logits.shape[1])
    return jax.nn.sigmoid(jnp.asarray(logits)[:, kind])


def _given(logits: Numbers, seen: Seen) -> Array:
    if logits.shape[1] == 1:
        return jax.nn.sigmoid(logits[:, 0])
    return latent_types.chances_given(logits, seen.picked, seen.hit)


class TransformedWorld(NamedTuple):
    """A model with one value of its parameters, and the features that it sees."""

    model: Predictor
    point: Numbers
    features: Numbers
    transform: Partial

    def logits(self, seen: Seen) -> Array:
        """Return each item's logit for each type, as in a `TableWorld`."""
        features_t = self.transform(self.features, seen).T
        if isinstance(self.model, TypedPredictor):
            return self.model.type_logits(self.point, features_t)
        return self.model.logits(self.point, features_t)[:, None]


class TransformedPosteriorStates(_FromPosterior):
    """For features that change. Only `oracle` follows an episode's answers."""

    def init(self, setup: Setup, key: Array) -> TransformedWorld:
        features, transform = self._features.features, self._features.transform
        assert self._model is not None
        assert transform is not None
        return TransformedWorld(self._model, self._point(key), features, transform)

    def chances(self, world: TransformedWorld, user: User) -> Array:
        nothing = jnp.zeros(len(world.features), bool)
        return _of_own_type(world.logits(Seen(nothing, nothing, user.context)), user)

    def oracle(self, world: TransformedWorld, user: User, seen: Seen) -> Array:
        return _given(world.logits(seen._replace(context=user.context)), seen)
