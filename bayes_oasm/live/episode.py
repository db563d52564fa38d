"""One live episode: its questions, their propensities, and its answers."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayes_oasm.algorithm import NO_PICK
from bayes_oasm.live.answers import Answer, OpenEpisode
from bayes_oasm.live.catalogue import Label
from bayes_oasm.live.state import AgentState
from bayes_oasm.live.steps import likelier, value
from bayes_oasm.observations import Numbers
from bayes_oasm.policies.inspection import exact_branches, explanation
from bayes_oasm.protocols import Index
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.compiler import float64

if TYPE_CHECKING:
    import pandas as pd


class Episode:
    """Up to K picks for one user, from the posterior at the time of `Agent.start`."""

    def __init__(self, agent: AgentState, episode: OpenEpisode) -> None:
        self._agent, self._episode, self._discarded = agent, episode, False

    @property
    def number(self) -> int:
        """Which of the agent's episodes this is, in order of starting, from 1."""
        return self._episode.number

    @property
    def answers(self) -> dict[Label, bool]:
        """The states told so far, by item."""
        told = (answer for answer in self._episode.answers if answer.answered)
        return {self._agent.catalogue.label(answer.item): answer.hit for answer in told}

    @property
    def done(self) -> bool:
        """Whether nothing is left to ask: the picks are used up, or no item may be picked."""
        if self._closed or self._waiting:
            return self._closed
        return not self._agent.steps.can_pick(self._episode)

    @property
    def value(self) -> float:
        """f(A, state) of the answers so far."""
        return float(self._agent.steps.run(value, self._episode))

    def __repr__(self) -> str:
        state = "discarded" if self._discarded else "finished" if self._closed else "open"
        return f"Episode(number={self.number}, {state}, answers={self.answers})"

    def __iter__(self) -> Iterator[Label]:
        """Yield each item to ask about. Tell or skip one before taking the next."""
        while (item := self.ask()) is not None:
            asked = self._episode.pending
            yield item
            if self._closed:
                return
            if self._waiting and self._episode.pending is asked:
                raise ValueError(f"tell or skip {item!r} before taking the next item")

    def ask(self) -> Label | None:
        """Return the item to ask about, the same until it is told or skipped, or None when done."""
        self._require_open()
        if self.done:
            return None
        if (asked := self._waiting) is None:
            asked, episode = self._agent.steps.next_pick(self._episode), self._episode
            if self._agent.draws:
                episode.chances, episode.possible = self._propensities(asked.item)
                asked = asked._replace(propensity=float(episode.chances[asked.item]))
            episode.pending = asked
        return self._agent.catalogue.label(asked.item)

    def tell(self, item: Label, state: object) -> None:
        """Give the asked item's state: a boolean, 0/1 or -1/1. The agent learns it at `finish`."""
        asked, episode = self._asked(item), self._episode
        hit = checks.state("state", state)
        self._record(asked._replace(hit=hit))
        # If the item has been retired since, the plan may be one that was made without it.
        planned = episode.planned and episode.planned[0][0] == asked.item
        episode.planned = (
            episode.planned[1:] if planned and hit == likelier(asked.predicted) else []
        )

    def skip(self, item: Label, *, spend: bool = False) -> None:
        """Pass over the asked item. It is not asked again in this episode.

        At `finish` the agent learns that it went unanswered, and nothing of its state. Another item
        takes its place, unless `spend` says that it used up a pick and its cost, as in `compare`.
        """
        asked, spend = self._asked(item), checks.flag("spend", spend)
        self._record(asked._replace(answered=False, spends=spend))

    @float64()
    def finish(self) -> None:
        """End the episode, early or not, and teach the agent its answers and skips."""
        self._require_open()
        agent, episode, steps = self._agent, self._episode, self._agent.steps
        reward = (
            self.value if isinstance(steps.prepared.policy.index, Index) else 0.0
        )  # else unread
        learned = agent.learned
        if agent.forgetting:
            learned = steps.discount(learned, 1 - agent.forgetting)
        agent.learned = steps.end(learned, episode, reward)
        agent.finished += 1
        known = [one._replace(predicted=np.nan) for one in episode.answers[: episode.known]]
        agent.history.extend(self.number, agent.finished, known + episode.answers[episode.known :])
        del agent.open[self.number]

    def discard(self) -> None:
        """Drop the episode. The agent learns nothing from it, and does not count it as finished."""
        self._require_open()
        del self._agent.open[self.number]
        self._discarded = True

    def explain(self, level: float = 0.95) -> "pd.DataFrame":
        """Return a row for each item that could be asked now, best first, as `ask` ranks them.

        Returns
        -------
        DataFrame
            `chance` is the point estimate, and `low` and `high` its central interval at `level`.
            `gain` is what a hit would add, and `miss_gain` a miss. `index` is the policy's
            stand-in for the chance. `score` is miss_gain + index * (gain - miss_gain), or with
            `scores=True` the index itself. After a skip it is multiplied by `answer_chance`, and
            with costs divided by `cost`. If the agent records them, `propensity` is each item's
            chance of being asked now.
        """
        self._require_open()
        level, episode = checks.number("level", level, 0, 1, strict=True), self._episode
        agent, first, chances = self._agent, None, np.zeros(0)
        if not self.done:
            first = (self._waiting or agent.steps.next_pick(episode)).item
            if self._waiting and episode.chances is not None:
                chances = episode.chances
            elif agent.draws:
                chances = self._propensities(first).chances
        more = {"propensity": chances} if agent.draws else {}
        found = agent.steps.run(explanation, episode, level)
        return found.table(first, agent.catalogue.every_label, **more)

    def _record(self, answer: Answer) -> None:
        if answer.spends and self._agent.draws and not self._agent.steps.randomness.shared:
            self._episode.possible = None  # the next pick has random numbers of its own
        self._episode.append(answer)
        self._episode.pending = None

    @property
    def _closed(self) -> bool:
        return self.number not in self._agent.open

    @property
    def _waiting(self) -> Answer | None:
        """The item that was asked. Once it is retired, it may be told but is not asked again."""
        pending = self._episode.pending
        return pending if pending and pending.item not in self._agent.catalogue.retired else None

    def _propensities(self, asked: int) -> "_Propensities":
        """Return every item's chance of being the next question, which is `asked`."""
        agent, episode, size = self._agent, self._episode, len(self._agent.catalogue)
        if agent.steps.randomness.exact:
            branches = agent.steps.run(exact_branches, episode)[:, :size]
            return _from_branches(branches, episode.possible, asked)
        possible = np.ones(agent.draws, bool) if episode.possible is None else episode.possible
        return _from_draws(agent.steps.drawn_items(episode, possible), possible, asked, size)

    def _asked(self, item: Label) -> Answer:
        self._require_open()
        catalogue, episode = self._agent.catalogue, self._episode
        position = catalogue.position("item", item)
        if episode.pending is not None and episode.pending.item == position:
            return episode.pending
        for answer in episode.answers:
            if answer.item == position:
                what = "told" if answer.answered else "skipped"
                raise ValueError(f"item {item!r} was already {what} in this episode")
        waiting = "nothing is waiting for an answer"
        if episode.pending is not None:
            waiting = f"the episode is waiting for {catalogue.label(episode.pending.item)!r}"
        raise ValueError(
            f"item {item!r} was not asked: {waiting}. Give other observations to agent.learn"
        )

    def _require_open(self) -> None:
        if self._closed:
            state = "discarded" if self._discarded else "finished"
            raise ValueError(
                f"episode {self.number} is {state}. "
                "Start another, or give late answers to agent.learn"
            )


class _Propensities(NamedTuple):
    """Every item's chance of being asked, and what the item that was asked reveals."""

    chances: Floats  # (items,)
    possible: Numbers  # as in `OpenEpisode`


def _from_draws(items: Numbers, possible: Numbers, asked: int, size: int) -> _Propensities:
    """Return the items' shares among the possible draws, which picked `items`, and the real one.

    With the real draw among them no pick has a share of 0, and the inverse of an episode's product
    is unbiased, but for a term of (1 - p)^(draws + 1).
    """
    counts = np.bincount(items[items != NO_PICK], minlength=size)
    counts[asked] += 1
    still = possible.copy()
    still[possible] = items == asked
    return _Propensities(counts / (len(items) + 1), still)


def _from_branches(branches: Floats, possible: Floats | None, asked: int) -> _Propensities:
    """Return the exact chances. Each row of `branches` has that branch's chance at its items.

    A branch takes the item at which a uniform number falls. The question after a skip uses the same
    numbers again, so only the range that led to the skipped item is still possible.
    """
    possible = np.array([[0.0, 1.0]] * 2) if possible is None else possible
    low, high = possible.T[:, :, None]
    ends = np.cumsum(branches > 0, axis=1)
    sizes = np.maximum(ends[:, -1:], 1)
    starts = np.maximum(ends - (branches > 0), low * sizes)
    ends = np.maximum(np.minimum(ends, high * sizes), starts)
    chances = np.sum(branches * (ends - starts) / sizes, axis=0)
    if not chances[asked]:  # two programs rounded a near tie differently
        return _Propensities(1.0 * (np.arange(len(chances)) == asked), possible)
    total = branches.max(axis=1) @ (high - low)
    return _Propensities(
        np.minimum(chances / total, 1), np.column_stack([starts[:, asked], ends[:, asked]]) / sizes
    )
