"""The compiled loop over episodes (Algorithm 1's outer loop), against a simulated world."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayes_oasm._core.keys import EpisodeKeys, RunKeys
from bayes_oasm._core.pytree import pytree, static
from bayes_oasm._episode.play import Learner, Progress, Task, asker
from bayes_oasm._inference.rows import Rows
from bayes_oasm._states.worlds import World

# Unrolled picks run a fifth faster, but take longer to compile.
_MOST_UNROLLED = 8


class Knowledge(NamedTuple):
    """What a policy carries from one episode to the next."""

    rows: Rows
    state: Any


class Record(NamedTuple):
    """What happened in an episode. The fields are variables of `Results.data`."""

    item: Any
    state: Any
    predicted: Any
    reward: Any
    status: Any
    divergences: Any


@pytree
class Chunk:
    """`count` episodes from `first` on. One program serves any count up to `capacity`."""

    first: int
    count: int
    capacity: int = static()


def run_episode(
    task: Task,
    learner: Learner,
    world: World,
    keys: EpisodeKeys,
    knowledge: Knowledge,
    episode: Array,
) -> tuple[Knowledge, Record]:
    """Update the belief, make K picks for this episode's user, and record their states."""
    rows = knowledge.rows
    state, report = learner.inference.update(knowledge.state, rows, keys.inference)
    belief = learner.inference.belief(state, task.columns, rows)
    ask = asker(task, learner.index, belief, keys, episode)

    def pick(carry: tuple[Progress, Array], _: None) -> Any:
        progress, status = carry
        item, failure = ask(progress)
        hit = world.state(keys.user, item)
        return (progress.tell(task, item, hit), status | failure), (item, hit)

    start = (Progress.start(task), report.status)
    (end, status), (items, hits) = lax.scan(
        pick, start, length=task.budget, unroll=task.budget <= _MOST_UNROLLED
    )
    reward = task.objective.value(end.memory)
    record = Record(items, hits, belief.estimate()[items], reward, status, report.divergences)
    return Knowledge(rows.add(task.columns[:, items].T, items, hits), state), record


def run_chunk(
    task: Task, learner: Learner, world: World, keys: RunKeys, knowledge: Knowledge, chunk: Chunk
) -> tuple[Knowledge, Record]:
    """Run a chunk of episodes. Only the first `chunk.count` records mean anything."""

    episodes = chunk.first + jnp.arange(chunk.capacity)
    all_keys = jax.vmap(lambda episode: keys.episode(episode, task.budget))(episodes)

    def advance(place: Array, carry: tuple[Knowledge, Record]) -> tuple[Knowledge, Record]:
        own = jax.tree.map(lambda all_: all_[place], all_keys)
        knowledge, record = run_episode(task, learner, world, own, carry[0], chunk.first + place)
        return knowledge, jax.tree.map(lambda all_, one: all_.at[place].set(one), carry[1], record)

    records = empty_records(jnp, (chunk.capacity,), task.budget)
    return lax.fori_loop(0, chunk.count, advance, (knowledge, records))


def empty_records(xp: Any, shape: tuple[int, ...], budget: int) -> Record:
    """Return zeroed records for episodes laid out in `shape`, as NumPy or JAX arrays."""
    per_pick = [xp.zeros((*shape, budget), kind) for kind in ("int32", "bool", "float64")]
    return Record(*per_pick, *(xp.zeros(shape, kind) for kind in ("float64", "int32", "int32")))
