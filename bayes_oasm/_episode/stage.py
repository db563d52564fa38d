"""What a policy is prepared for."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayes_oasm._base.checks import Floats
from bayes_oasm._base.compile import TRACING, capacity_for
from bayes_oasm._base.random import RunKeys
from bayes_oasm._base.system import require_memory
from bayes_oasm._episode.play import Learner, Play, Progress, Task
from bayes_oasm._features.view import View
from bayes_oasm._inference.protocol import Inference, Knowledge
from bayes_oasm._inference.rows import Block, Log, Rows
from bayes_oasm._objectives.protocol import Engine
from bayes_oasm._objectives.top import Sum


class Stage(NamedTuple):
    """The policy's view of the items, the episodes ahead, and their total if it is known."""

    view: View
    budget: int
    context: Floats | None  # any one
    episodes: range
    horizon: int | None

    def task(self, objective: Engine) -> Task:
        return Task(np.ascontiguousarray(self.view.features.T), objective, self.budget)

    def ignorance(self, inference: Inference, room: int, copies: int = 1) -> Knowledge:
        """Return the knowledge before any observation, with room for that many."""
        opening = self.view.opening
        if self.view.transform is None:
            rows = Rows.of(opening, room=room)
        else:
            room *= inference.reads_rows
            size = 8 * (opening.shape[1] + 3) * capacity_for(room) * (copies + 2)
            require_memory(f"a row for each of {room} observations in {copies} runs", size)
            none = Block(opening[:0], np.zeros(0, np.int32), np.zeros(0), np.zeros(0))
            rows = Log.observed(none, len(opening), room)
        return Knowledge(rows, inference.start(opening.shape[1]))

    def asked_by(self, learner: Learner) -> set[str]:
        """Trace the learner's index, and return the names that it asks its belief for."""
        asked: set[str] = set()

        def trace(task: Task, knowledge: Knowledge, context: Any) -> None:
            episode, progress = jnp.ones((), int), Progress.start(task, context)
            keys = RunKeys.of(0, 0).episode(episode, self.budget)
            play = Play(task, learner, knowledge, keys, episode)
            learner.index(_Listener(play.belief(progress.seen), asked), play.step(progress))

        task = self.task(Sum(np.ones(len(self.view.features)), 0.0))
        with TRACING:
            jax.eval_shape(trace, task, self.ignorance(learner.inference, 0), self.context)
        return asked


class _Listener:
    def __init__(self, belief: Any, asked: set[str]) -> None:
        self._belief, self._asked = belief, asked

    def __getattr__(self, name: str) -> Any:
        self._asked.add(name)
        return getattr(self._belief, name)
