"""One live episode."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from bayes_oasm.live.answers import Answer
from bayes_oasm.live.catalogue import Label
from bayes_oasm.live.state import AgentState, OpenEpisode, warn_of_failures
from bayes_oasm.live.steps import ask, explain, likelier, value
from bayes_oasm.observations import Numbers
from bayes_oasm.policies.inspection import explanation_table
from bayes_oasm.runtime import checks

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
        return {self._agent.catalogue.label(a.item): a.hit for a in self._episode.answers}

    @property
    def done(self) -> bool:
        """Whether nothing is left to ask: the picks or the available items are used up."""
        episode = self._episode
        if self._closed or self._waiting:
            return self._closed
        used = len(episode.answers) + episode.spent
        return used == self._agent.catalogue.budget or not np.count_nonzero(episode.offered)

    @property
    def value(self) -> float:
        """f(A, state) of the answers so far."""
        return float(self._agent.run(value, self._episode))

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
            asked, episode = self._next(), self._episode
            if self._agent.draws:
                episode.chances, episode.possible = self._agent.propensities(episode, asked.item)
                asked = asked._replace(propensity=float(episode.chances[asked.item]))
            episode.pending = asked
        return self._agent.catalogue.label(asked.item)

    def tell(self, item: Label, state: Any) -> None:
        """Give the asked item's state: a boolean, 0/1 or -1/1. The agent learns it at `finish`."""
        asked, episode = self._asked(item), self._episode
        state = checks.state("state", state)
        if self._agent.draws and not self._agent.randomness.shared:
            episode.possible = None  # the next pick has random numbers of its own
        episode.append(asked._replace(hit=state))
        episode.pending = None
        episode.planned = episode.planned[1:] if state == likelier(asked.predicted) else []

    def skip(self, item: Label, *, spend: bool = False) -> None:
        """Pass over the asked item. It teaches nothing, and is not asked again in this episode.

        Another item takes its place, unless `spend` says that showing it used up a pick.
        """
        asked, spend = self._asked(item), checks.flag("spend", spend)
        self._episode.offered[asked.item], self._episode.pending = False, None
        self._episode.forget_derived()
        self._episode.spent += spend

    def finish(self) -> None:
        """End the episode, early or not, and teach the agent its answers."""
        self._require_open()
        self._agent.finish(self._episode)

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
            `scores=True` the index itself. If the agent records them, `propensity` is each item's
            chance of being asked now.
        """
        self._require_open()
        level, episode = checks.number("level", level, 0, 1, strict=True), self._episode
        items = np.zeros(0, int)
        if not self.done:
            first = (self._waiting or self._next()).item
            items = np.append(first, np.setdiff1d(np.flatnonzero(episode.offered), first))
        rows = self._agent.run(explain, episode, level)[:, items]
        labels = [self._agent.catalogue.label(item) for item in items.tolist()]
        more = {"propensity": self._propensities(items)} if self._agent.draws else {}
        return explanation_table(rows, labels, self._agent.policy.scores, **more)

    @property
    def _closed(self) -> bool:
        return self.number not in self._agent.open

    @property
    def _waiting(self) -> Answer | None:
        """The item that was asked. Once it is retired, it may be told but is not asked again."""
        pending = self._episode.pending
        return pending if pending and pending.item not in self._agent.catalogue.retired else None

    def _next(self) -> Answer:
        episode = self._episode
        episode.planned = episode.planned or self._agent.run(ask, episode).tolist()
        item, status, divergences, chance, index, *features = episode.planned[0]
        warn_of_failures(self.number, int(status), int(divergences))
        return Answer(int(item), False, chance, features, index)

    def _propensities(self, items: Numbers) -> Numbers:
        """Return the propensities of these items, the first of which is the one to ask."""
        if not len(items):
            return np.zeros(0)
        chances = self._episode.chances if self._waiting else None
        if chances is None:
            chances = self._agent.propensities(self._episode, items[0]).chances
        return chances[items]

    def _asked(self, item: Label) -> Answer:
        self._require_open()
        catalogue, episode = self._agent.catalogue, self._episode
        position = catalogue.position("item", item)
        if episode.pending is not None and episode.pending.item == position:
            return episode.pending
        if any(answer.item == position for answer in episode.answers):
            raise ValueError(f"item {item!r} was already told in this episode")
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
