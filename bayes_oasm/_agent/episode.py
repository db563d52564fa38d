"""One live episode."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from bayes_oasm._agent import programs
from bayes_oasm._agent.history import Answer
from bayes_oasm._agent.shelf import Label
from bayes_oasm._base import checks
from bayes_oasm._base.compile import float64
from bayes_oasm._base.status import EXPLANATIONS
from bayes_oasm._base.warnings import NumericalWarning, warn
from bayes_oasm._inference.protocol import Knowledge

if TYPE_CHECKING:
    import pandas as pd

    from bayes_oasm._agent.agent import Agent


@dataclass
class Course:
    """All that an open episode has, and so all that is saved of it."""

    number: int
    time: int
    knowledge: Knowledge  # as it was at the start
    offered: Any  # (items,) those that may still be asked
    context: Any
    answers: list[Answer] = field(default_factory=list)
    pending: Answer | None = None  # asked, with no state yet
    spent: int = 0  # picks used up without an answer


class Episode:
    """Up to K picks for one user, under the posterior of its start. Get one from `Agent.start`."""

    def __init__(self, agent: "Agent", course: Course) -> None:
        self._agent, self._course, self._finished = agent, course, False
        self._words = agent._mind.words(course.number, course.time)
        for place, answer in enumerate(course.answers):
            programs.write_answer(self._words, agent.budget, place, answer.item, answer.state)
        self._placed: Any = None  # `offered`, as the compiled code takes it
        self._ahead: list[list[float]] = []  # the rows of `programs.ask` that still hold

    @property
    def number(self) -> int:
        """Which of the agent's episodes this is, in order of starting, from 1."""
        return self._course.number

    @property
    def answers(self) -> dict[Label, bool]:
        """The states told so far, by item."""
        return {self._agent._shelf.label(a.item): a.state for a in self._course.answers}

    @property
    def done(self) -> bool:
        """Whether nothing is left to ask: the picks or the available items are used up."""
        course = self._course
        if course.pending is not None and not self._finished:
            return False
        used = len(course.answers) + course.spent
        return self._finished or used == self._agent.budget or not np.count_nonzero(course.offered)

    @property
    def value(self) -> float:
        """f(A, state) of the answers so far."""
        return float(self._run(programs.value))

    def __repr__(self) -> str:
        state = "finished" if self._finished else "open"
        return f"Episode(number={self.number}, {state}, answers={self.answers})"

    def __iter__(self) -> Iterator[Label]:
        """Yield each item to ask about. Tell or skip one before taking the next."""
        while (item := self.ask()) is not None:
            asked = self._course.pending
            yield item
            if self._finished:
                return
            if self._course.pending is asked:
                raise ValueError(f"tell or skip {item!r} before taking the next item")

    def ask(self) -> Label | None:
        """Return the item to ask about, the same until it is told or skipped, or None when done."""
        self._require_open()
        if self.done:
            return None
        if self._course.pending is None:
            self._course.pending = self._next()
        return self._agent._shelf.label(self._course.pending.item)

    def tell(self, item: Label, state: Any) -> None:
        """Give the asked item's state: a boolean, 0/1 or -1/1. The agent learns it at `finish`."""
        asked, course = self._asked(item), self._course
        state = checks.state("state", state)
        programs.write_answer(
            self._words, self._agent.budget, len(course.answers), asked.item, state
        )
        course.answers.append(asked._replace(state=state))
        course.offered[asked.item], course.pending = False, None
        self._ahead = self._ahead[1:] if state == programs.likelier(asked.predicted) else []

    def skip(self, item: Label, *, spend: bool = False) -> None:
        """Pass over the asked item. It teaches nothing, and is not asked again in this episode.

        Another item takes its place, unless `spend` says that showing it used up a pick.
        """
        asked, spend = self._asked(item), checks.flag("spend", spend)
        self._withdraw([asked.item])
        self._course.pending = None
        self._course.spent += spend

    def finish(self) -> None:
        """End the episode, early or not, and teach the agent its answers."""
        self._require_open()
        self._agent._finish(self._course)
        self._finished = True

    def explain(self, level: float = 0.95) -> "pd.DataFrame":
        """Return a row for each item that could be asked now, best first, as `ask` ranks them.

        Returns
        -------
        DataFrame
            `chance` is the point estimate, and `low` and `high` its central interval at `level`.
            `gain` is what a hit would add, and `miss_gain` a miss. `index` is the policy's
            stand-in for the chance, and `score` is miss_gain + index * (gain - miss_gain).
        """
        import pandas as pd

        self._require_open()
        level, course = checks.number("level", level, 0, 1, strict=True), self._course
        items = np.zeros(0, int)
        if not self.done:
            first = (course.pending or self._next()).item
            items = np.append(first, np.setdiff1d(np.flatnonzero(course.offered), first))
        *values, index, hit, miss = np.asarray(self._run(programs.explain, level))[:, items]
        with np.errstate(invalid="ignore", over="ignore"):
            score = np.where(np.isinf(index), index, miss + index * (hit - miss))
        columns = ("chance", "low", "high", "gain", "miss_gain", "index", "score")
        table = pd.DataFrame(
            dict(zip(columns, (*values, hit, miss, index, score), strict=True)),
            pd.Index([self._agent._shelf.label(item) for item in items.tolist()], name="item"),
        )
        others = np.lexsort((-hit[1:], -score[1:])) + 1
        return table.iloc[np.append(np.arange(len(items))[:1], others)]

    def _next(self) -> Answer:
        if not self._ahead:
            self._ahead = np.asarray(self._run(programs.ask)).tolist()
        item, status, chance, *features = self._ahead[0]
        report(self.number, int(status))
        return Answer(int(item), False, chance, features)

    @float64()
    def _run(self, function: Callable[..., Any], *first: Any) -> Any:
        mind, course = self._agent._mind, self._course
        if self._placed is None:
            self._placed = self._agent._place(course.offered)
        own = course.knowledge, self._placed, course.context, self._words.copy()
        return mind.run(
            function, course.knowledge, *first, mind.task, mind.learner(course.time), *own
        )

    def _withdraw(self, items: list[int]) -> None:
        """Take these items off the offer, and drop all that was worked out from the old one."""
        self._course.offered[items], self._placed, self._ahead = False, None, []

    def _asked(self, item: Label) -> Answer:
        self._require_open()
        shelf, course = self._agent._shelf, self._course
        position = shelf.position("item", item)
        if course.pending is not None and course.pending.item == position:
            return course.pending
        if any(answer.item == position for answer in course.answers):
            raise ValueError(f"item {item!r} was already told in this episode")
        waiting = "nothing is waiting for an answer"
        if course.pending is not None:
            waiting = f"the episode is waiting for {shelf.label(course.pending.item)!r}"
        raise ValueError(
            f"item {item!r} was not asked: {waiting}. Give other observations to agent.learn"
        )

    def _require_open(self) -> None:
        if self._finished:
            raise ValueError(
                f"episode {self.number} is finished. Start another, or give late answers to "
                "agent.learn"
            )


def report(number: int, status: int, divergences: int = 0) -> None:
    """Warn of an episode's numerical trouble."""
    for bit, explanation in EXPLANATIONS.items() if status else ():
        if status & bit.value:
            warn(f"episode {number}: {explanation}", NumericalWarning)
    if divergences:
        message = f"NUTS had {divergences} divergent transitions, so its draws may be biased"
        warn(f"episode {number}: {message}", NumericalWarning)
