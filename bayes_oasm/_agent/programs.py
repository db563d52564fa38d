"""The compiled steps of a live episode. They pick through the same `Play` as `compare`.

Each call has a fixed cost for every array that crosses to or from the host. So all that changes
from pick to pick travels in one array of words, and each answer comes back in one array.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_oasm._base.jaxpr import hoist
from bayes_oasm._base.random import EpisodeKeys, RunKeys
from bayes_oasm._episode.play import Learner, Play, Progress, Task
from bayes_oasm._indices.step import Seen
from bayes_oasm._inference.protocol import Inference, Knowledge
from bayes_oasm._inference.rows import Block

_MOST_ITEMS_AHEAD = 2048


def key_words(keys: RunKeys, numbers: Array, picks: Array) -> Array:
    """Return each episode's keys as words, for as many picks as `picks` has entries."""

    def words(number: Array) -> Array:
        own = keys.episode(number, len(picks))
        return jnp.concatenate([jax.random.key_data(key).ravel() for key in own])

    return jax.vmap(words)(numbers)


def new_words(keys: Any, time: int, budget: int) -> Any:
    """Return an episode's words: its keys, t, the number of answers, and (item, state) for each."""
    words = np.zeros(len(keys) + 2 + 2 * budget, np.uint32)
    words[: len(keys)], words[len(keys)] = keys, time
    return words


def write_answer(words: Any, budget: int, place: int, item: int, state: bool) -> None:
    """Write the answer at that place, counted from 0, as the last."""
    start = len(words) - 2 * budget
    words[start - 1] = place + 1
    words[start + 2 * place], words[start + 2 * place + 1] = item, state


def _read(words: Array) -> tuple[EpisodeKeys, Array, Array, Array]:
    pairs = words.reshape(-1, 2)
    budget = (len(pairs) - 5) // 2
    keys = jax.random.wrap_key_data(pairs[: budget + 4], impl="threefry2x32")
    time, count = pairs[budget + 4].astype(int)
    own = EpisodeKeys(keys[0], keys[1], keys[2], keys[3:-1], keys[-1])
    return own, time, count, pairs[budget + 5 :].astype(jnp.int32)


def update(inference: Inference, knowledge: Knowledge, words: Array) -> tuple[Any, Array]:
    """Return the inference's state for a new episode, and its status and divergences."""
    knowledge, report = knowledge.updated(inference, _read(words)[0].inference)
    return knowledge.state, jnp.stack(report)


def _resume(
    task: Task, learner: Learner, knowledge: Knowledge, offered: Array, context: Any, words: Array
) -> tuple[Play, Progress]:
    keys, time, count, answers = _read(words)
    progress = lax.fori_loop(
        0,
        count,
        lambda place, progress: progress.tell(task, answers[place, 0], answers[place, 1] > 0),
        Progress.start(task, context),
    )
    return Play(task, learner, knowledge, keys, time, offered), progress


def ask(*episode: Any) -> Array:
    """Return the next picks, as rows of (item, status, estimated chance, changing features).

    Each row after the first is the pick if the items before it get their likelier answers. Where
    picks are cheap, looking ahead costs far less than the calls that it saves.
    """
    play, start = _resume(*episode)
    task, changing = play.task, play.learner.transform is not None
    ahead = 1 if changing or task.columns.shape[1] > _MOST_ITEMS_AHEAD else min(task.budget, 8)
    outlook_at = hoist(play.outlook, start)

    def pick(place: Array, carry: tuple[Progress, Array]) -> tuple[Progress, Array]:
        progress, outlook = carry[0], outlook_at(carry[0])
        item, status = play.pick(progress, outlook.indices)
        chance, features = outlook.estimate[item], outlook.columns[: None if changing else 0, item]
        row = jnp.append(jnp.stack([item, status, chance]), features)
        return progress.tell(task, item, likelier(chance)), carry[1].at[place].set(row)

    rows = jnp.zeros((ahead, 3 + changing * len(outlook_at(start).columns)))
    return lax.fori_loop(0, jnp.minimum(ahead, task.budget + 1 - start.pick), pick, (start, rows))[
        1
    ]


def likelier(chance: Any) -> Any:
    """Return the answer that `ask` assumes when it looks ahead."""
    return chance >= 0.5


def explain(level: Array, *episode: Any) -> Array:
    """Return every item's chance, interval, index and two gains, as rows."""
    play, progress = _resume(*episode)
    outlook, belief = play.outlook(progress), play.belief(progress.seen)
    gains = play.task.objective.gains(progress.memory)
    return jnp.stack([outlook.estimate, *belief._interval(level), outlook.indices, *gains])


def value(*episode: Any) -> Array:
    """Return f(A, state) of the answers so far."""
    play, progress = _resume(*episode)
    return play.task.objective.value(progress.memory)


def features_at(task: Task, learner: Learner, seen: Seen, item: Array) -> Array:
    """Return an item's features at that point of an episode."""
    return learner.transform(task.columns.T, seen)[item]


def learn(inference: Inference, knowledge: Knowledge, table: Array) -> Knowledge:
    """Return the knowledge after these rows of (item, pulls, wins, features)."""
    items, pulls, wins = table.T[:3]
    return knowledge.learn(inference, Block(table[:, 3:], items.astype(jnp.int32), pulls, wins))


def fade(inference: Inference, knowledge: Knowledge, keep: Array) -> Knowledge:
    """Return the knowledge with every observation's weight multiplied by `keep`."""
    return Knowledge(knowledge.rows.faded(keep), inference.fade(knowledge.state, keep))
