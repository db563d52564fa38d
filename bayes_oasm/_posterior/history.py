"""A history of answers on the host, and its replay through an inference."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array, lax
from jax.tree_util import Partial

from bayes_oasm import algorithm
from bayes_oasm._base.checks import Floats
from bayes_oasm._base.compile import call
from bayes_oasm._base.pytree import select
from bayes_oasm._base.random import RunKeys
from bayes_oasm._features.transforms import PolicyFeatures
from bayes_oasm._policies.prepare import Prepared
from bayes_oasm.algorithm import PolicyState
from bayes_oasm.observations import Batch, EpisodeLog, Numbers, ObservationLog, Observations
from bayes_oasm.protocols import Inference, State, UpdateInfo

_CHUNK = 256  # episodes in one call


class AnswerHistory(NamedTuple):
    """Answers in order, and the features on which all items are to be predicted."""

    at_first_pick: Floats  # (items, width)
    items: Numbers
    hits: Numbers
    features: Floats | None = None  # of each answer, where they change
    weights: Floats | None = None  # of each answer, where an agent forgets
    episodes: Numbers | None = None  # of each answer, where an episode may have fewer than K

    @classmethod
    def from_run(
        cls, data: xr.Dataset, transformed: PolicyFeatures, episodes: int
    ) -> "AnswerHistory":
        """Return the first episodes of one policy's run, with the features for its first user."""
        items, hits = (data[name].values[:episodes] for name in ("item", "state"))
        if transformed.transform is None:
            return cls(transformed.at_first_pick, items.ravel(), hits.ravel())
        contexts = data["contexts"].values[data["user"].values] if "contexts" in data else None
        first = transformed.for_context(None if contexts is None else contexts[0]).at_first_pick
        features = transformed.observed(items, hits, contexts).reshape(items.size, first.shape[1])
        return cls(first, items.ravel(), hits.ravel(), features)

    def first(self, count: int) -> "AnswerHistory":
        """Return the first so many answers."""
        parts: Any = (None if part is None else part[:count] for part in self[1:])
        return AnswerHistory(self.at_first_pick, *parts)

    def observations(self) -> Observations:
        """Return the answers as an inference takes them."""
        if self.features is None:
            return Observations.from_answers(
                self.at_first_pick, self.items, self.hits, weights=self.weights
            )
        return ObservationLog.from_batch(self._rows(), len(self.at_first_pick))

    def by_episode(self, budget: int) -> EpisodeLog:
        """Return the answers as a model with latent types takes them. The features are fixed."""
        batches = self.batches(budget)
        rows = batches._replace(features=self.at_first_pick[batches.item])
        return EpisodeLog.from_episodes(rows, len(self.at_first_pick))

    def places(self, budget: int) -> Numbers:
        """Return each answer's row, if every episode has `budget` rows."""
        places = np.arange(len(self.items))
        if self.episodes is not None:  # logged answers go in groups of distinct items
            group, last, items = -1, None, set[int]()
            for number, (episode, item) in enumerate(zip(self.episodes, self.items, strict=True)):
                if episode != last or item in items or len(items) == budget:
                    group, last, items = group + 1, episode, set()
                places[number] = group * budget + len(items)
                items.add(item)
        return places

    def batches(self, budget: int) -> Batch:
        """Return a batch for each episode along the first axis. Fixed features are left out."""
        places = self.places(budget)
        size = -(-(places.max(initial=-1) + 1) // budget) * budget

        def placed(values: Numbers) -> Numbers:
            padded = np.zeros((size, *values.shape[1:]), values.dtype)
            padded[places] = values
            return padded.reshape(-1, budget, *values.shape[1:])

        return jax.tree.map(placed, self._rows())

    def _rows(self) -> Batch:
        weights = np.ones(len(self.items)) if self.weights is None else self.weights
        return Batch(self.features, self.items.astype(np.int32), weights, weights * self.hits)


def bytes_per_draw(typed: bool, features_change: bool) -> tuple[int, int]:
    """Return the memory that one draw of a posterior needs for each answer, and for each item."""
    if typed:
        return 40, 160
    return 32 if features_change else 9, 24


def _status(state: State, info: UpdateInfo) -> Array:
    return jnp.stack([info.status, info.divergences])


class Replay:
    """The states that an inference passes through, with the keys that `compare` gives it.

    `summarise` is applied to the inference's state and the `UpdateInfo` after every update.
    """

    def __init__(
        self,
        prepared: Prepared,
        history: AnswerHistory,
        keys: RunKeys,
        summarise: Partial | None = None,
    ) -> None:
        budget = prepared.setup.budget
        fixed = (
            prepared.policy.inference,
            summarise or Partial(_status),
            history.at_first_pick,
            keys,
        )
        self._fixed, batches = jax.device_put(fixed), history.batches(budget)
        self.episodes = len(batches.item)
        # The update of episode t comes after the batch of episode t - 1.
        self._batches = jax.tree.map(
            lambda x: np.pad(x, [(1, _CHUNK)] + [(0, 0)] * (x.ndim - 1)), batches
        )
        self._state = prepared.init_state(keys, (self.episodes + 1) * budget)
        self._summaries: list[Floats] = []
        self._updates = 0

    def after(self, episodes: int) -> tuple[PolicyState, Floats]:
        """Return the state given that many episodes, and the summaries after 1, 2, ... of them.

        Calls must come in rising order.
        """
        while (done := self._updates) <= episodes:
            count = min(episodes + 1 - done, _CHUNK)
            batches = jax.tree.map(lambda x: x[done : done + _CHUNK], self._batches)
            self._state, summaries = call(_replay, *self._fixed, self._state, batches, done, count)
            self._summaries.append(np.asarray(summaries)[:count])
            self._updates += count
        return self._state, np.concatenate(self._summaries)[1:]


def _replay(
    inference: Inference,
    summarise: Partial,
    features: Array,
    keys: RunKeys,
    state: PolicyState,
    batches: Batch,
    done: Array,
    count: Array,
) -> tuple[PolicyState, Array]:
    def advance(place: Array, carry: tuple[PolicyState, Array]) -> tuple[PolicyState, Array]:
        batch, episode = jax.tree.map(lambda values: values[place], batches), done + place + 1
        if batch.features is None:
            batch = batch._replace(features=features[batch.item])
        told = algorithm.observe(inference, carry[0], batch)
        state = told._replace(inference=select(episode > 1, told.inference, carry[0].inference))
        state, info = algorithm.begin_episode(inference, state, keys.episode(episode, 1).inference)
        return state, carry[1].at[place].set(summarise(state.inference, info))

    shape = jax.eval_shape(summarise, state.inference, UpdateInfo().as_arrays()).shape
    return lax.fori_loop(0, count, advance, (state, jnp.zeros((_CHUNK, *shape))))
