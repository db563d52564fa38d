"""The compiled loop over episodes (Algorithm 1's outer loop), against a simulated world."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_oasm._base.jaxpr import hoist
from bayes_oasm._base.pytree import pytree, static
from bayes_oasm._base.random import EpisodeKeys, RunKeys
from bayes_oasm._base.status import Status
from bayes_oasm._episode.play import Learner, Outlook, Play, Progress, Task
from bayes_oasm._inference.protocol import Knowledge
from bayes_oasm._inference.rows import Block
from bayes_oasm._states.worlds import World

# Unrolled picks need far fewer operations, but take longer to compile.
_MOST_UNROLLED = 8


@pytree
class Crowd:
    """The simulated users: their states, and what a policy is told of them."""

    world: World
    contexts: Any  # (users, ...), or None

    def context(self, user: Array) -> Array | None:
        return None if self.contexts is None else self.contexts[self.world.row(user)]


class Record(NamedTuple):
    """What happened in an episode. The fields are variables of `Results.data`."""

    item: Any
    state: Any
    predicted: Any
    reward: Any
    status: Any
    divergences: Any

    @classmethod
    def empty(cls, shape: tuple[int, ...], budget: int) -> "Record":
        """Return zeroed records on the host, for episodes laid out in `shape`."""
        per_pick = [np.zeros((*shape, budget), kind) for kind in ("int32", "bool", "float64")]
        return cls(*per_pick, *(np.zeros(shape, kind) for kind in ("float64", "int32", "int32")))

    def packed(self) -> Array:
        """Return one episode's record as one row, which takes one operation to store."""
        return jnp.concatenate([jnp.ravel(part).astype(float) for part in self])

    @classmethod
    def unpacked(cls, rows: Any) -> "Record":
        """Undo `packed` along the last axis."""
        return cls(*np.split(rows[..., :-3], 3, axis=-1), *np.moveaxis(rows[..., -3:], -1, 0))


@pytree
class Chunk:
    """`count` episodes from `first` on. One program serves any count up to `capacity`."""

    first: int
    count: int
    capacity: int = static()


def run_episode(
    task: Task,
    learner: Learner,
    crowd: Crowd,
    keys: EpisodeKeys,
    knowledge: Knowledge,
    episode: Array,
    alone: bool = True,
) -> tuple[Knowledge, Record]:
    """Update the belief, make K picks for this episode's user, and record their states.

    Exact ties and failures are rare, and looking out for them at each pick would cost more than
    the picks. So a run that is `alone`, not in a batch, first tries the episode without.
    """
    knowledge, report = knowledge.updated(learner.inference, keys.inference)
    play = Play(task, learner, knowledge, keys, episode)
    start = Progress.start(task, crowd.context(keys.user))
    outlook_at, changing = hoist(play.outlook, start), learner.transform is not None

    def picks(choose: Callable[..., tuple[Array, Array]], unroll: bool) -> tuple[Any, Array]:
        def pick(progress: Progress, _: None) -> Any:
            outlook = outlook_at(progress)
            item, note = choose(progress, outlook.indices)
            hit = crowd.world.state(keys.user, item)
            shown = _shown(outlook, item) if changing else None
            return progress.tell(task, item, hit), (item, hit, shown, note)

        end, (items, hits, shown, notes) = lax.scan(pick, start, length=task.budget, unroll=unroll)
        return (items, hits, shown, task.objective.value(end.memory)), notes

    def with_care() -> tuple[Any, Array]:
        outcome, statuses = picks(play.pick, unroll=False)
        return outcome, jnp.bitwise_or.reduce(statuses)

    if alone and task.budget <= _MOST_UNROLLED and not (changing or learner.often_ties):
        guessed, clear = picks(play.guess, unroll=True)
        outcome, status = lax.cond(clear.all(), lambda: (guessed, jnp.int32(0)), with_care)
    else:
        outcome, status = with_care()
    items, hits, shown, reward = outcome
    predicted, features = shown or _shown(outlook_at(start), items)
    status |= report.status | Status.OBJECTIVE_NOT_FINITE.when(~jnp.isfinite(reward))
    record = Record(items, hits, predicted, reward, status, report.divergences)
    return knowledge.learn(learner.inference, Block.of(features, items, hits)), record


def _shown(outlook: Outlook, items: Array) -> tuple[Array, Array]:
    return outlook.estimate[items], outlook.columns[:, items].T


def run_chunk(
    task: Task,
    learner: Learner,
    crowd: Crowd,
    keys: RunKeys,
    knowledge: Knowledge,
    chunk: Chunk,
    alone: bool = True,
) -> tuple[Knowledge, Array]:
    """Run a chunk of episodes. Only the first `chunk.count` packed records mean anything."""
    episodes = chunk.first + jnp.arange(chunk.capacity)
    all_keys = jax.vmap(lambda episode: keys.episode(episode, task.budget))(episodes)

    def advance(place: Array, carry: tuple[Knowledge, Array]) -> tuple[Knowledge, Array]:
        own, episode = jax.tree.map(lambda all_: all_[place], all_keys), chunk.first + place
        knowledge, record = run_episode(task, learner, crowd, own, carry[0], episode, alone)
        return knowledge, lax.dynamic_update_index_in_dim(carry[1], record.packed(), place, 0)

    records = jnp.zeros((chunk.capacity, 3 * task.budget + 3))
    return lax.fori_loop(0, chunk.count, advance, (knowledge, records))
