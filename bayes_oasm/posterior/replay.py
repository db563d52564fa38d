"""How an inference learns a history: all at once, or episode by episode as its policy did."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from bayes_oasm import algorithm
from bayes_oasm.algorithm import PolicyState
from bayes_oasm.observations import (
    Batch,
    Log,
    Numbers,
)
from bayes_oasm.policies.prepare import Prepared
from bayes_oasm.posterior.history import History
from bayes_oasm.protocols import Inference, State, UpdateInfo
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.compiler import call, capacity_for
from bayes_oasm.runtime.component import cast_like, select
from bayes_oasm.runtime.random import RunKeys

_CHUNK = 256  # episodes in one call


def logged_history(prepared: Prepared, log: Log) -> History:
    """Return the log from which a policy starts, as that policy would have seen it."""
    return History.from_starting_log(log, prepared.setup, prepared.features)


def first_states(
    prepared: Prepared, keys: Sequence[RunKeys], episodes: int, log: History | None
) -> list[PolicyState]:
    """Return each run's state before the first of so many episodes, having learned the log."""
    room = episodes * prepared.setup.budget
    if log is None:
        return prepared.init_states(keys, room)
    states = prepared.init_states(keys, log.padded_size + room)
    distinct = {id(state): state for state in states}
    if len(skips := log.as_played.skips):
        distinct = {key: state.with_skips(skips) for key, state in distinct.items()}
    learned = {key: observe_all(prepared, state, log) for key, state in distinct.items()}
    return [learned[id(state)] for state in states]


def observe_all(
    prepared: Prepared, state: PolicyState, history: History, keep: float | None = None
) -> PolicyState:
    """Return the state after these answers, for which its observations must have room.

    With `keep`, each episode leaves that share of all earlier answers' weight.
    """
    batches, forgetting = history.batches(), None
    count, played = len(batches.item), history.as_played
    spare = capacity_for(count, _CHUNK) - count
    if keep is not None:
        episode, last = played.episode[history.places % history.setup.budget == 0], played.episodes
        shares = keep ** np.diff(episode, prepend=0), keep ** (last - episode)
        before, own = (np.pad(share, (0, spare)) for share in shares)
        forgetting = _Forgetting(keep**last, before, own, keep ** (last - episode.max(initial=0)))
    inference, features = prepared.policy.inference, prepared.setup.features
    batches = _padded(batches, 0, spare)
    return call(_observe_all, inference, features, state, batches, count, forgetting)


class _Forgetting(NamedTuple):
    """The shares of their weight that answers keep."""

    earlier: Numbers  # those from before the batches, at the end
    before: Numbers  # (batches,) all so far, before each batch
    own: Numbers  # (batches,) each batch's, at the end
    last: Numbers  # all, in the episodes without an answer that follow the last batch


def _observe_all(
    inference: Inference,
    features: Array,
    state: PolicyState,
    batches: Batch,
    count: Array,
    forgetting: _Forgetting | None,
) -> PolicyState:
    def observe(place: Array, state: PolicyState) -> PolicyState:
        batch = _batch_at(batches, place, features)
        if forgetting is None:
            return algorithm.observe(inference, state, batch)
        faded = inference.discount(state.inference, forgetting.before[place])
        fit = cast_like(
            inference.observe(cast_like(faded, state.inference), batch), state.inference
        )
        # The rows get their last weight at once, since to discount them all takes long.
        weight, rows = forgetting.own[place], state.observations
        added = rows.add(batch._replace(pulls=weight * batch.pulls, wins=weight * batch.wins))
        added = replace(added, total=rows.total + batch.pulls.sum())
        return state._replace(observations=added, inference=fit)

    if forgetting is None:
        return lax.fori_loop(0, count, observe, state)
    state = state._replace(observations=state.observations.discounted(forgetting.earlier))
    state = lax.fori_loop(0, count, observe, state)
    faded = inference.discount(state.inference, forgetting.last)
    return state._replace(inference=cast_like(faded, state.inference))


def _padded(batches: Batch, before: int, after: int) -> Batch:
    return jax.tree.map(lambda x: np.pad(x, [(before, after)] + [(0, 0)] * (x.ndim - 1)), batches)


def _batch_at(batches: Batch, place: Array, features: Array) -> Batch:
    batch = jax.tree.map(lambda values: values[place], batches)
    return batch._replace(features=features[batch.item]) if batch.features is None else batch


class Replay:
    """The states that an inference passes through, with the keys that `compare` gives it.

    `summarise` is applied to the inference's state and the `UpdateInfo` after every update. The
    logged episodes are learned at once, before the first.
    """

    def __init__(
        self, prepared: Prepared, history: History, keys: RunKeys, summarise: Partial | None = None
    ) -> None:
        log, own = None, history
        if history.logged:
            log, own = history.after(0), history.select(history.episodes >= history.logged)
        inference, summarise = prepared.policy.inference, summarise or Partial(_status)
        self._fixed = jax.device_put(_Fixed(inference, summarise, history.at_first_pick, keys))
        batches = own.batches()
        if own.played and len(batches.item) == len(own.starts):  # some may have had no answer
            rows = np.full(own.last_episode, -1)
            rows[own.episode_labels - 1] = np.arange(len(own.starts))
            batches = jax.tree.map(lambda part: part[rows], _padded(batches, 0, 1))
        self.episodes = len(batches.item)
        # The update of episode t comes after the batch of episode t - 1.
        self._batches = _padded(batches, 1, _CHUNK)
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
            self._state, summaries = call(_replay, self._fixed, self._state, batches, done, count)
            self._summaries.append(np.asarray(summaries)[:count])
            self._updates += count
        return self._state, np.concatenate(self._summaries)[1:]


class _Fixed(NamedTuple):
    """What stays the same throughout a replay."""

    inference: Inference
    summarise: Partial
    features: Numbers
    keys: RunKeys


def _status(state: State, info: UpdateInfo) -> Array:
    return jnp.stack([info.status, info.divergences])


def _replay(
    fixed: _Fixed, state: PolicyState, batches: Batch, done: Array, count: Array
) -> tuple[PolicyState, Array]:
    def advance(place: Array, carry: tuple[PolicyState, Array]) -> tuple[PolicyState, Array]:
        before, summaries = carry
        batch, episode = _batch_at(batches, place, fixed.features), done + place + 1
        told = algorithm.observe(fixed.inference, before, batch)
        told = told._replace(inference=select(episode > 1, told.inference, before.inference))
        key = fixed.keys.episode(episode, 1).inference
        after, info = algorithm.begin_episode(fixed.inference, told, key)
        return after, summaries.at[place].set(fixed.summarise(after.inference, info))

    shape = jax.eval_shape(fixed.summarise, state.inference, UpdateInfo().as_arrays()).shape
    return lax.fori_loop(0, count, advance, (state, jnp.zeros((_CHUNK, *shape))))
