"""Feed a recorded history to an inference again, episode by episode."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from bayes_oasm._base.compile import call
from bayes_oasm._base.random import RunKeys
from bayes_oasm._episode.lane import CHUNK
from bayes_oasm._episode.loop import Chunk
from bayes_oasm._inference.evidence import Evidence
from bayes_oasm._inference.protocol import Inference, Knowledge, Report
from bayes_oasm._inference.rows import Block

Observer = Callable[[Any, Report], Array]


class Replay:
    """The states that an inference passes through, with the keys that `compare` gives it."""

    def __init__(
        self,
        inference: Inference,
        observer: Observer,
        evidence: Evidence,
        budget: int,
        keys: RunKeys,
    ) -> None:
        self._fixed = jax.device_put((inference, observer, evidence.opening, keys))
        history = evidence.items, evidence.states, evidence.features
        self._history = jax.tree.map(lambda values: _by_episode(values, budget), history)
        rows = evidence.first(0).rows(room=len(evidence.items) + budget)
        self._knowledge = Knowledge(rows, inference.start(evidence.opening.shape[1]))
        self._observed: list[NDArray[np.float64]] = []
        self._updates = 0

    def after(self, episodes: int) -> tuple[Any, NDArray[np.float64]]:
        """Return the state given that many episodes, and what was observed after 1, 2, ... of them.

        Calls must come in rising order.
        """
        while (done := self._updates) <= episodes:
            chunk = Chunk(done + 1, min(episodes + 1 - done, CHUNK), CHUNK)
            history = jax.tree.map(itemgetter(slice(done, done + CHUNK)), self._history)
            self._knowledge, observed = call(_replay, *self._fixed, self._knowledge, history, chunk)
            self._observed.append(np.asarray(observed)[: chunk.count])
            self._updates += chunk.count
        return jax.device_get(self._knowledge.state), np.concatenate(self._observed)[1:]


def _by_episode(values: NDArray[Any], budget: int) -> NDArray[Any]:
    episodes = values.reshape(-1, budget, *values.shape[1:])
    return np.pad(episodes, [(0, CHUNK)] + [(0, 0)] * values.ndim)


def _replay(
    inference: Inference,
    observer: Observer,
    features: Array,
    keys: RunKeys,
    knowledge: Knowledge,
    history: tuple[Array, Array, Array | None],
    chunk: Chunk,
) -> tuple[Knowledge, Array]:
    def advance(place: Array, carry: tuple[Knowledge, Array]) -> tuple[Knowledge, Array]:
        knowledge, observed = carry
        items, states, own = jax.tree.map(lambda values: values[place], history)
        key = keys.episode(chunk.first + place, len(items)).inference
        knowledge, report = knowledge.updated(inference, key)
        new = Block.of(features[items] if own is None else own, items, states)
        return knowledge.learn(inference, new), observed.at[place].set(
            observer(knowledge.state, report)
        )

    shape = jax.eval_shape(observer, knowledge.state, Report.of()).shape
    return lax.fori_loop(0, chunk.count, advance, (knowledge, jnp.zeros((chunk.capacity, *shape))))
