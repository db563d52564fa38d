"""A history of answers on the host, and its replay through an inference."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array, lax
from jax.tree_util import Partial

from bayes_oasm import algorithm
from bayes_oasm.algorithm import PolicyState
from bayes_oasm.features import PolicyFeatures
from bayes_oasm.observations import (
    Batch,
    EpisodeLog,
    Log,
    Numbers,
    ObservationLog,
    Observations,
    places_within,
)
from bayes_oasm.policies.prepare import Prepared
from bayes_oasm.protocols import Inference, State, UpdateInfo
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.compiler import call, capacity_for
from bayes_oasm.runtime.component import select
from bayes_oasm.runtime.random import RunKeys
from bayes_oasm.runtime.status import DataWarning, warn
from bayes_oasm.runtime.system import require_memory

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

    @classmethod
    def from_log(cls, log: Log, transformed: PolicyFeatures, budget: int) -> "AnswerHistory":
        """Return a log whose items are rows of the features, with those for its first user."""
        history = cls(transformed.at_first_pick, log.item, log.hit, episodes=log.episode)
        if transformed.transform is None:
            return history
        history.require_room(budget)
        batches, places, contexts = history.batches(budget), history.places(budget), None
        if log.contexts is not None:
            contexts = log.contexts[log.episode[places % budget == 0]]
        features = transformed.observed(batches.item, batches.wins > 0, contexts)
        return history._replace(features=features.reshape(batches.item.size, -1)[places])

    def following(self, earlier: "AnswerHistory", budget: int) -> "AnswerHistory":
        """Return this history of a run, after the earlier one of a log."""
        assert earlier.episodes is not None
        episodes = earlier.episodes[-1] + 1 + np.arange(len(self.items)) // budget
        pairs = zip(earlier[1:], self._replace(episodes=episodes)[1:], strict=True)
        parts: Any = (None if own is None else np.concatenate([old, own]) for old, own in pairs)
        return AnswerHistory(self.at_first_pick, *parts)

    def first(self, count: int) -> "AnswerHistory":
        """Return the first so many answers."""
        return self.rows(slice(count))

    def rows(self, which: Any) -> "AnswerHistory":
        """Return the answers that a slice or a mask selects."""
        parts: Any = (None if part is None else part[which] for part in self[1:])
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
        self.require_room(budget)
        batches = self.batches(budget)
        rows = batches._replace(features=self.at_first_pick[batches.item])
        return EpisodeLog.from_episodes(rows, len(self.at_first_pick))

    def places(self, budget: int) -> Numbers:
        """Return each answer's row, if every episode has `budget` rows.

        An episode that is longer, or that repeats an item, goes on as a new one.
        """
        if self.episodes is None or not len(self.items):
            return np.arange(len(self.items))
        picks = places_within(self.episodes)
        groups = np.cumsum(picks == 0) - 1
        pairs = np.sort(groups * len(self.at_first_pick) + self.items)
        if picks.max() < budget and np.diff(pairs).all():
            return groups * budget + picks
        places, group, items = [], -1, set[int]()
        for pick, item in zip(picks.tolist(), self.items.tolist(), strict=True):
            if not pick or item in items or len(items) == budget:
                group, items = group + 1, set()
            places.append(group * budget + len(items))
            items.add(item)
        return np.array(places)

    def padded(self, budget: int) -> int:
        """Return the number of rows, if every episode has `budget`."""
        return int(-(-(self.places(budget).max(initial=-1) + 1) // budget) * budget)

    def require_room(self, budget: int) -> None:
        """Refuse a history whose padded rows of features would not fit in memory."""
        rows = self.padded(budget)
        size = 40 * rows * (self.at_first_pick.shape[1] + 3)
        require_memory(f"{rows // budget:,} episodes, each padded to {budget} answers,", size)

    def batches(self, budget: int) -> Batch:
        """Return a batch for each episode along the first axis. Fixed features are left out."""
        places, size = self.places(budget), self.padded(budget)

        def placed(values: Numbers) -> Numbers:
            padded = np.zeros((size, *values.shape[1:]), values.dtype)
            padded[places] = values
            return padded.reshape(-1, budget, *values.shape[1:])

        return jax.tree.map(placed, self._rows())

    def _rows(self) -> Batch:
        weights = np.ones(len(self.items)) if self.weights is None else self.weights
        return Batch(self.features, self.items.astype(np.int32), weights, weights * self.hits)


def logged_history(prepared: Prepared, log: Log) -> AnswerHistory:
    """Return a log as a prepared policy would have seen it."""
    own = prepared.setup.context
    if own is None or not prepared.features.reads_context(own):
        contexts = None if own is None else np.broadcast_to(own, (log.episodes, len(own)))
        log = replace(log, contexts=contexts)
    elif log.contexts is None or log.contexts.shape[1] != len(own):
        raise ValueError(
            f"the policy reads a context of {len(own)} numbers, so its log needs contexts= with "
            "as many columns, and a row for each episode"
        )
    return AnswerHistory.from_log(log, prepared.features, prepared.setup.budget)


def warn_of_split_episodes(prepared: Prepared, history: AnswerHistory) -> None:
    """Warn if a model that follows an episode's answers gets some episodes in pieces."""
    budget, episodes = prepared.setup.budget, history.episodes
    typed = prepared.policy.inference.reads_episodes
    follows = typed or prepared.features.reads_answers(prepared.setup.context)
    if (
        follows
        and episodes is not None
        and history.padded(budget) > budget * len(np.unique(episodes))
    ):
        warn(
            f"some episodes of the log repeat an item or have over {budget} answers. The model "
            "takes what follows as another user's",
            DataWarning,
        )


def observe_all(prepared: Prepared, state: PolicyState, history: AnswerHistory) -> PolicyState:
    """Return the state after these answers, for which its observations must have room."""
    batches = history.batches(prepared.setup.budget)
    count = len(batches.item)
    spare = capacity_for(count, _CHUNK) - count
    batches = jax.tree.map(lambda x: np.pad(x, [(0, spare)] + [(0, 0)] * (x.ndim - 1)), batches)
    given = prepared.policy.inference, prepared.setup.features, state, batches, count
    return call(_observe_all, *given)


def _observe_all(
    inference: Inference, features: Array, state: PolicyState, batches: Batch, count: Array
) -> PolicyState:
    def observe(place: Array, state: PolicyState) -> PolicyState:
        return algorithm.observe(inference, state, _batch_at(batches, place, features))

    return lax.fori_loop(0, count, observe, state)


def _batch_at(batches: Batch, place: Array, features: Array) -> Batch:
    batch = jax.tree.map(lambda values: values[place], batches)
    return batch._replace(features=features[batch.item]) if batch.features is None else batch


def first_states(
    prepared: Prepared, keys: Sequence[RunKeys], episodes: int, log: AnswerHistory | None
) -> list[PolicyState]:
    """Return each run's state before the first of so many episodes, having learned the log."""
    budget = prepared.setup.budget
    logged = 0 if log is None else log.padded(budget) // budget
    states = prepared.init_states(keys, (logged + episodes) * budget)
    if log is None:
        return states
    distinct = {id(state): state for state in states}
    learned = {key: observe_all(prepared, state, log) for key, state in distinct.items()}
    return [learned[id(state)] for state in states]


def _status(state: State, info: UpdateInfo) -> Array:
    return jnp.stack([info.status, info.divergences])


class Replay:
    """The states that an inference passes through, with the keys that `compare` gives it.

    `summarise` is applied to the inference's state and the `UpdateInfo` after every update.
    The `log` is learned before the first episode.
    """

    def __init__(
        self,
        prepared: Prepared,
        history: AnswerHistory,
        keys: RunKeys,
        summarise: Partial | None = None,
        log: AnswerHistory | None = None,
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
        (self._state,) = first_states(prepared, [keys], self.episodes + 1, log)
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
        batch, episode = _batch_at(batches, place, features), done + place + 1
        told = algorithm.observe(inference, carry[0], batch)
        state = told._replace(inference=select(episode > 1, told.inference, carry[0].inference))
        state, info = algorithm.begin_episode(inference, state, keys.episode(episode, 1).inference)
        return state, carry[1].at[place].set(summarise(state.inference, info))

    shape = jax.eval_shape(summarise, state.inference, UpdateInfo().as_arrays()).shape
    return lax.fori_loop(0, count, advance, (state, jnp.zeros((_CHUNK, *shape))))
