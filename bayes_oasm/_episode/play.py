"""One episode: K greedy picks under a posterior that stays fixed (Algorithm 1's inner loop)."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bayes_oasm._base.pytree import pytree, static
from bayes_oasm._base.random import EpisodeKeys, uniform_at
from bayes_oasm._episode.greedy import choose, leader
from bayes_oasm._indices.step import Index, Seen, Step
from bayes_oasm._inference.protocol import Inference, Knowledge
from bayes_oasm._objectives.protocol import Engine


@pytree
class Task:
    """All that a policy may know of a problem."""

    columns: Any  # (d, items) the features
    objective: Engine
    budget: int = static()


@pytree
class Learner:
    """A policy as compiled code sees it."""

    inference: Inference
    index: Index
    transform: Any = None  # for features that change
    often_ties: bool = static(default=False)


class Progress(NamedTuple):
    """An episode between two picks."""

    memory: Any
    seen: Seen
    pick: Array

    @classmethod
    def start(cls, task: Task, context: Array | None) -> "Progress":
        seen = jax.tree.map(jnp.asarray, Seen.nothing(task.columns.shape[1], context))
        return cls(task.objective.start(), seen, jnp.ones((), int))

    def tell(self, task: Task, item: Array, state: Array) -> "Progress":
        """Return the episode after `item` was found in `state`."""
        memory = task.objective.add(self.memory, item, state)
        return Progress(memory, self.seen.after(item, state), self.pick + 1)


class Outlook(NamedTuple):
    """Every item at one pick."""

    indices: Array
    estimate: Array
    columns: Array


@dataclass(frozen=True)
class Play:
    """What stays fixed during an episode. `compare` and `Agent` both pick through it."""

    task: Task
    learner: Learner
    knowledge: Knowledge
    keys: EpisodeKeys
    episode: Array
    offered: Array | None = None  # the items that may be picked, if not all

    def belief(self, seen: Seen) -> Any:
        """Return the belief about all items, with their features at this pick."""
        columns, transform = self.task.columns, self.learner.transform
        if transform is not None:
            columns = transform(columns.T, seen).T
        return self.learner.inference.belief(self.knowledge.state, columns, self.knowledge.rows)

    def step(self, progress: Progress) -> Step:
        """Return what an index is told."""
        _, seen, pick = progress
        keys = self.keys.picks[pick - 1], self.keys.episode
        return Step(self.episode, pick, self.task.budget, seen, self._available(seen), *keys)

    def outlook(self, progress: Progress) -> Outlook:
        """Return every item's index, estimate and features."""
        belief = self.belief(progress.seen)
        index = self.learner.index(belief, self.step(progress))
        return Outlook(index, belief.estimate(), belief._columns)

    def pick(self, progress: Progress, index: Array) -> tuple[Array, Array]:
        """Return the next item, and a status."""
        hit, miss = self.task.objective.gains(progress.memory)
        luck = partial(uniform_at, self.keys.ties, progress.pick)
        return choose(index, hit, miss, self._available(progress.seen), luck)

    def guess(self, progress: Progress, index: Array) -> tuple[Array, Array]:
        """Return a best item, and whether `pick` would take it with no tie and no failure."""
        hit, miss = self.task.objective.gains(progress.memory)
        return leader(index, hit, miss, self._available(progress.seen))

    def _available(self, seen: Seen) -> Array:
        return ~seen.picked if self.offered is None else self.offered & ~seen.picked
