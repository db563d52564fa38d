"""Feed a recorded history to an inference again, episode by episode."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from bayes_oasm._core.compiled import call
from bayes_oasm._core.keys import RunKeys
from bayes_oasm._episode.lane import CHUNK
from bayes_oasm._episode.loop import Chunk, Knowledge
from bayes_oasm._inference.protocol import Inference, Report
from bayes_oasm._inference.rows import Rows

Observer = Callable[[Any, Report], Array]


class Replay:
    """The states that an inference passes through, with the keys that `compare` gives it."""

    def __init__(
        self,
        inference: Inference,
        observer: Observer,
        features: NDArray[np.float64],
        history: tuple[NDArray[Any], NDArray[Any]],
        keys: RunKeys,
    ) -> None:
        self._fixed = jax.device_put((inference, observer, features, keys))
        self._history = [np.pad(values, ((0, CHUNK), (0, 0))) for values in history]
        rows = Rows.of(features, room=history[0].size + 1)
        self._knowledge = Knowledge(rows, inference.start(features.shape[1]))
        self._observed: list[NDArray[np.float64]] = []
        self._updates = 0

    def after(self, episodes: int) -> tuple[Any, NDArray[np.float64]]:
        """Return the state given that many episodes, and what was observed after 1, 2, ... of them.

        Calls must come in rising order.
        """
        while (done := self._updates) <= episodes:
            chunk = Chunk(done + 1, min(episodes + 1 - done, CHUNK), CHUNK)
            history = [values[done : done + CHUNK] for values in self._history]
            self._knowledge, observed = call(_replay, *self._fixed, self._knowledge, history, chunk)
            self._observed.append(np.asarray(observed)[: chunk.count])
            self._updates += chunk.count
        return jax.device_get(self._knowledge.state), np.concatenate(self._observed)[1:]


def _replay(
    inference: Inference,
    observer: Observer,
    features: Array,
    keys: RunKeys,
    knowledge: Knowledge,
    history: list[Array],
    chunk: Chunk,
) -> tuple[Knowledge, Array]:
    def advance(place: Array, carry: tuple[Knowledge, Array]) -> tuple[Knowledge, Array]:
        (rows, state), observed = carry
        items, states = (values[place] for values in history)
        key = keys.episode(chunk.first + place, len(items)).inference
        state, report = inference.update(state, rows, key)
        knowledge = Knowledge(rows.add(features[items], items, states), state)
        return knowledge, observed.at[place].set(observer(state, report))

    shape = jax.eval_shape(observer, knowledge.state, Report.of()).shape
    return lax.fori_loop(0, chunk.count, advance, (knowledge, jnp.zeros((chunk.capacity, *shape))))
