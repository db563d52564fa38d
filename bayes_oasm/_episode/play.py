"""One episode: K greedy picks under a belief that stays fixed (Algorithm 1's inner loop)."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from bayes_oasm._core.hoist import hoist
from bayes_oasm._core.keys import EpisodeKeys, uniform_at
from bayes_oasm._core.pytree import pytree, static
from bayes_oasm._episode.greedy import choose
from bayes_oasm._indices.step import Index, Seen, Step
from bayes_oasm._inference.protocol import Inference
from bayes_oasm._objectives.protocol import Objective


@pytree
class Task:
    """All that a policy may know of a problem."""

    columns: Any  # (d, items) the features
    objective: Objective
    budget: int = static()


@pytree
class Learner:
    """A policy as compiled code sees it."""

    inference: Inference
    index: Index


class Progress(NamedTuple):
    """An episode between two picks."""

    memory: Any
    seen: Seen
    pick: Array

    @classmethod
    def start(cls, task: Task) -> "Progress":
        nothing = jnp.zeros(task.columns.shape[1], bool)
        return cls(task.objective.start(), Seen(nothing, nothing), jnp.ones((), int))

    def tell(self, task: Task, item: Array, state: Array) -> "Progress":
        """Return the episode after `item` was found in `state`."""
        seen = Seen(self.seen.picked.at[item].set(True), self.seen.hit.at[item].set(state))
        return Progress(task.objective.add(self.memory, item, state), seen, self.pick + 1)


def asker(
    task: Task, index: Index, belief: Any, keys: EpisodeKeys, episode: Array
) -> Callable[[Progress], tuple[Array, Array]]:
    """Return the function that gives this episode's next pick, and a status."""

    def indices(progress: Progress) -> Array:
        _, seen, pick = progress
        key, episode_key = keys.picks[pick - 1], keys.episode
        return index(belief, Step(episode, pick, task.budget, seen, ~seen.picked, key, episode_key))

    indices_at = hoist(indices, Progress.start(task))

    def ask(progress: Progress) -> tuple[Array, Array]:
        hit, miss = task.objective.gains(progress.memory)
        luck = partial(uniform_at, keys.ties, progress.pick)
        return choose(indices_at(progress), hit, miss, ~progress.seen.picked, luck)

    return ask
