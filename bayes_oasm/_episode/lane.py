"""All runs of one policy, advanced a chunk at a time from outside the compiled loop."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayes_oasm._base.compile import compiled, float64
from bayes_oasm._base.random import RunKeys
from bayes_oasm._episode.loop import Chunk, Crowd, Record, run_chunk
from bayes_oasm._episode.play import Learner, Task
from bayes_oasm._indices import builtin
from bayes_oasm._inference.frequentist import CountInference
from bayes_oasm._inference.protocol import Knowledge
from bayes_oasm._states.worlds import PopulationWorld, World

CHUNK = 256
_Parts = dict[str, Any]  # arguments of `run_chunk`, by name


def oracle_of(world: World) -> Learner:
    """Return the greedy policy that knows the world. It has no use for its counts."""
    return Learner(
        CountInference(),
        Partial(builtin.oracle, world=world),
        None,
        isinstance(world, PopulationWorld),
    )


class Lane:
    """One learner per run, each against that run's world, with the records so far.

    Runs advance in groups of `batch`. One suits a CPU, whose cores take a group each. A GPU needs
    many in one program.
    """

    def __init__(
        self,
        task: Task,
        learners: Sequence[Learner],
        crowds: Sequence[Crowd],
        keys: Sequence[RunKeys],
        episodes: int,
        start: Knowledge,
        batch: int = 1,
    ) -> None:
        runs, self._batch = len(keys), batch
        parts: dict[str, Sequence[Any]] = {"learner": learners, "crowd": crowds}
        self._shared = {name: each[0] for name, each in parts.items() if each[0] is each[-1]}
        parts = {name: each for name, each in parts.items() if name not in self._shared}
        parts |= {"keys": keys, "knowledge": [jax.device_put(start)] * runs}
        self._shared["task"] = task
        self.groups = range(-(-runs // batch))
        self._own = [
            {name: self._group(each, n) for name, each in parts.items()} for n in self.groups
        ]
        self._program: Callable[..., tuple[Knowledge, Any]]
        self.records = Record.empty((runs, episodes), task.budget)
        self.inference = learners[0].inference
        self.window: int | None = getattr(self.inference, "window", None)
        self.seconds = 0.0
        self.compile_seconds = 0.0

    @float64()
    def compile(self) -> None:
        """Get the program ready, compiling it unless these shapes have been compiled before."""
        function = _run_one if self._batch == 1 else _run_batch
        self._program = compiled(function, self._shared, self._own[0], Chunk(1, 0, CHUNK))

    def first_knowledge(self) -> Knowledge:
        """Return what run 0 has learned so far."""
        knowledge = self._own[0]["knowledge"]
        return knowledge if self._batch == 1 else jax.tree.map(lambda x: x[0], knowledge)

    @float64()
    def advance(self, group: int, done: int, count: int) -> None:
        """Play the `count` episodes after a group's first `done`. Groups may go in parallel."""
        own = self._own[group]
        own["knowledge"], records = self._program(self._shared, own, Chunk(done + 1, count, CHUNK))
        rows = np.asarray(records).reshape(self._batch, CHUNK, -1)[:, :count]
        for kept, new in zip(self.records, Record.unpacked(rows), strict=True):
            place = kept[group * self._batch : (group + 1) * self._batch, done : done + count]
            place[:] = new[: len(place)]

    def _group(self, each: Sequence[Any], number: int) -> Any:
        """Return a group's part, stacked. The last group repeats its last run to fill up."""
        if self._batch == 1:
            return each[number]
        some = [each[min(number * self._batch + n, len(each) - 1)] for n in range(self._batch)]
        if some[0] is some[-1]:
            return jax.tree.map(
                lambda x: jnp.broadcast_to(x, (self._batch, *jnp.shape(x))), some[0]
            )
        return jax.device_put(jax.tree.map(_stack, *some))


def _stack(*leaves: Any) -> Any:
    if jax.dtypes.issubdtype(jax.typeof(leaves[0]).dtype, jax.dtypes.prng_key):
        words = np.stack([jax.random.key_data(leaf) for leaf in leaves])
        return jax.random.wrap_key_data(jnp.asarray(words), impl="threefry2x32")
    return np.stack(leaves)


def _run_one(shared: _Parts, own: _Parts, chunk: Chunk) -> tuple[Knowledge, Any]:
    return run_chunk(**shared, **own, chunk=chunk)


def _run_batch(shared: _Parts, own: _Parts, chunk: Chunk) -> tuple[Knowledge, Any]:
    return jax.vmap(lambda own: run_chunk(**shared, **own, chunk=chunk, alone=False))(own)
