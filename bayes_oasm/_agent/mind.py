"""A policy compiled for one shelf of items."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from bayes_oasm._agent import programs
from bayes_oasm._agent.history import Answer
from bayes_oasm._agent.shelf import Shelf
from bayes_oasm._base.checks import Floats
from bayes_oasm._base.compile import TRACING, call, capacity_for, compiled
from bayes_oasm._base.random import RunKeys
from bayes_oasm._episode.play import Learner
from bayes_oasm._episode.stage import Stage
from bayes_oasm._features.view import View
from bayes_oasm._indices.step import Seen
from bayes_oasm._inference.protocol import Knowledge
from bayes_oasm._inference.rows import Log, gram_of
from bayes_oasm._policies import BasePolicy

_AHEAD = 256  # the episodes whose keys and schedules are prepared at once


class Mind:
    """It holds no knowledge: methods take it and return it, so a failure changes nothing.

    With built-in parts only, the items are padded to a power of two, so that adding one seldom
    changes a shape. Users' functions see the true size.
    """

    def __init__(self, shelf: Shelf, policy: BasePolicy, seed: int, context: Floats | None) -> None:
        self._policy, self._keys, self.budget = policy, RunKeys.of(seed, 0), shelf.budget
        features, objective = shelf.features, shelf.objective
        padded = (
            None if policy._traces_own_code() else objective._padded(capacity_for(len(shelf), 64))
        )
        self._own_code = padded is None
        if padded is not None:
            filler = np.repeat(features[:1], (padded._count or 0) - len(shelf), axis=0)
            features, objective = np.vstack([features, filler]), padded
        founders = shelf.features[: shelf.founding]
        self.view = View.of(policy._transform, features, shelf.budget, context, founders)
        self.changing, self.size = self.view.transform is not None, len(features)
        self._stage = Stage(self.view, shelf.budget, context, range(1, _AHEAD + 1), None)
        self.task = jax.device_put(self._stage.task(objective._engine))
        self._first = jax.device_put(policy._learner(self._stage))
        self._programs: dict[Any, Any] = {}
        self._learners = functools.lru_cache(2)(self._learner)
        self._key_words = functools.lru_cache(2)(self._words)

    def ignorance(self) -> Knowledge:
        """Return the knowledge before any observation."""
        return jax.device_put(self._stage.ignorance(self._first.inference, 0))

    def rehearse(self, context: Floats | None) -> None:
        """Trace a pick, so that a mistake in users' code shows before anything is changed."""
        if self._own_code:
            own = self.ignorance(), np.ones(self.size, bool), context, self.words(1, 1)
            with TRACING:
                jax.eval_shape(programs.ask, self.task, self._first, *own)

    def words(self, number: int, time: int) -> Any:
        """Return the words of a new episode with that number, which plays at t = `time`."""
        block, place = divmod(number - 1, _AHEAD)
        return programs.new_words(self._key_words(block)[place], time, self.budget)

    def learner(self, time: int) -> Learner:
        """Return the policy with its schedules evaluated around that t."""
        return self._learners((time - 1) // _AHEAD)

    def run(self, function: Callable[..., Any], knowledge: Knowledge, *arguments: Any) -> Any:
        """Run one of `programs` on arguments that hold this knowledge."""
        key = function, len(knowledge.rows.table.item)
        if key not in self._programs:
            self._programs[key] = compiled(function, *arguments)
        return self._programs[key](*arguments)

    def updated(self, knowledge: Knowledge, words: Any) -> tuple[Knowledge, Any]:
        """Return the knowledge fitted for an episode, with the status and the divergences."""
        state, report = self.run(
            programs.update, knowledge, self._first.inference, knowledge, words
        )
        return Knowledge(knowledge.rows, state), np.asarray(report)

    def faded(self, knowledge: Knowledge, keep: float) -> Knowledge:
        """Return the knowledge with its weight multiplied by `keep`."""
        return self.run(programs.fade, knowledge, self._first.inference, knowledge, keep)

    def taught(self, knowledge: Knowledge, answers: Sequence[Answer]) -> Knowledge:
        """Return the knowledge after these answers."""
        inference, budget = self._first.inference, self.budget
        table = np.zeros((len(answers), 3 + self.view.opening.shape[1]))
        table[:, :3] = [(answer.item, 1, answer.state) for answer in answers]
        items = table[:, 0].astype(int)
        table[:, 3:] = [a.features for a in answers] if self.changing else self.view.opening[items]
        if not self.changing and len(set(items.tolist())) < len(items):
            _, first, row = np.unique(items, return_index=True, return_inverse=True)
            counts = [np.bincount(row, column) for column in table.T[1:3]]
            table = np.column_stack([items[first], *counts, table[first, 3:]])
        knowledge = self._with_room(knowledge, len(table))
        for start in range(0, len(table), budget):
            some = np.zeros((budget, table.shape[1]))
            some[: len(table) - start] = table[start : start + budget]
            knowledge = self.run(programs.learn, knowledge, inference, knowledge, some)
        return knowledge

    def logged(self, items: list[int], states: list[bool], context: Any) -> list[Answer]:
        """Return answers that came in this order, with the features that they had."""
        seen, answers = Seen.nothing(self.size, context), []
        for item, state in zip(items, states, strict=True):
            features = None
            if self.changing:
                features = np.array(call(programs.features_at, self.task, self._first, seen, item))
                seen = Seen(seen.picked.copy(), seen.hit.copy(), context)
                seen.picked[item], seen.hit[item] = True, state
            answers.append(Answer(item, state, np.nan, features))
        return answers

    def adopted(self, knowledge: Knowledge) -> tuple[Knowledge, bool]:
        """Return knowledge from a smaller shelf, and whether its fit had to start again."""
        (rows, state), fresh = jax.device_get(knowledge), jax.device_get(self.ignorance())
        if (type(rows), rows.gram.shape) != (type(fresh.rows), fresh.rows.gram.shape):
            raise ValueError("the transform's width must not change with the number of items")
        if isinstance(rows, Log):
            rows = replace(rows, counts=_fitted(rows.counts, self.size, 0))
        else:
            table = rows.table.padded(max(len(rows.table.item), len(fresh.rows.table.item)))
            used = np.arange(len(table.item))[:, None] < rows.count
            features = np.where(used, self.view.opening[table.item], 0)
            if not np.array_equal(features, table.features):  # a transform has moved old items
                table = table._replace(features=features)
                rows = replace(rows, gram=gram_of(table))
            rows = replace(rows, table=table, row_of=_fitted(rows.row_of, self.size, -1))
        same = _shapes(state) == _shapes(fresh.state)
        return jax.device_put(Knowledge(rows, state if same else fresh.state)), not same

    def _with_room(self, knowledge: Knowledge, more: int) -> Knowledge:
        rows = knowledge.rows
        most = self.size if not self.changing else 2**62 * self._first.inference.reads_rows
        if len(rows.table.item) >= most:
            return knowledge
        if (needed := min(int(rows.count) + more, most)) <= len(rows.table.item):
            return knowledge
        table = jax.device_put(rows.table.padded(capacity_for(needed)))
        return Knowledge(replace(rows, table=table), knowledge.state)

    def _learner(self, block: int) -> Learner:
        if block == 0:
            return self._first
        stage = self._stage._replace(episodes=range(block * _AHEAD + 1, (block + 1) * _AHEAD + 1))
        return replace(self._first, index=jax.device_put(self._policy._index(stage)))

    def _words(self, block: int) -> Any:
        numbers = block * _AHEAD + np.arange(1, _AHEAD + 1)
        return np.asarray(call(programs.key_words, self._keys, numbers, np.zeros(self.budget)))


def _shapes(state: Any) -> Any:
    return jax.tree.structure(state), [np.shape(leaf) for leaf in jax.tree.leaves(state)]


def _fitted(values: Any, size: int, filler: int) -> Any:
    """Cut or pad the last axis, which is over the items and their padding."""
    padding = [(0, 0)] * (values.ndim - 1) + [(0, max(size - values.shape[-1], 0))]
    return np.pad(values[..., :size], padding, constant_values=filler)
