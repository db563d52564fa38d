"""A policy that meets real users."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from bayes_oasm._agent.episode import Course, Episode, report
from bayes_oasm._agent.history import Answer, History
from bayes_oasm._agent.mind import Mind
from bayes_oasm._agent.shelf import Label, Shelf, listed
from bayes_oasm._base import checks
from bayes_oasm._base.checks import Floats
from bayes_oasm._base.compile import float64
from bayes_oasm._base.linalg import largest_norm
from bayes_oasm._base.system import PathLike, as_path
from bayes_oasm._features.adaptive import AdaptiveFeatures
from bayes_oasm._features.view import check_scale
from bayes_oasm._inference.choices import Posterior
from bayes_oasm._inference.protocol import Knowledge
from bayes_oasm._policies import BasePolicy, check_policy

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class Agent:
    """Run a policy where no simulator knows the states: start an episode, ask, tell and finish.

    Told the states of run 0 of a `compare` with the same seed, it makes the same picks. Bad input
    raises a `ValueError` and changes nothing. Use it from one thread at a time.

    Parameters
    ----------
    features : array or DataFrame, shape (items, d)
        With a DataFrame, items go by its index. Otherwise they go by position.
    objective, budget
        As for `Problem`.
    policy
        Any that `compare` takes. `LinOASM(rho="theory")` needs its `horizon`.
    seed : int
    forgetting : float, from 0 to 1
        The share of its weight that every observation loses with each finished episode, so that
        about the last 1 / `forgetting` episodes count. The prior never fades.
    """

    @float64()
    def __init__(
        self,
        features: Any,
        objective: Any,
        budget: int,
        policy: BasePolicy,
        seed: int = 0,
        *,
        forgetting: float = 0.0,
    ) -> None:
        check_policy("policy", policy)
        self._set_up(Shelf.of(features, objective, budget), policy, seed, forgetting)
        if isinstance(policy._transform, AdaptiveFeatures | None):  # no context can matter
            self._wake(None)

    def _set_up(self, shelf: Shelf, policy: BasePolicy, seed: int, forgetting: float) -> None:
        self._shelf, self._policy, self._seed = shelf, policy, checks.seed(seed)
        self._forgetting = checks.number("forgetting", forgetting, 0, 1)
        self._history, self._started, self._finished = History(), 0, 0
        self._open: dict[int, Episode] = {}
        self._context: Floats | None = None  # the first one, which fixes the width of all
        self._knowledge: Any = None  # until the first context is known
        self._offer: tuple[bytes, Any] = b"", None
        self._mind: Mind

    @property
    def items(self) -> list[Label]:
        """The items that are not retired."""
        shelf = self._shelf
        return [shelf.label(item) for item in range(len(shelf)) if item not in shelf.retired]

    @property
    def budget(self) -> int:
        """K, the picks per episode."""
        return self._shelf.budget

    @property
    def finished(self) -> int:
        """How many episodes have finished. The next one plays at t = `finished` + 1."""
        return self._finished

    @property
    def open_episodes(self) -> list[Episode]:
        """The episodes that are not finished, oldest first."""
        return list(self._open.values())

    def __repr__(self) -> str:
        return (
            f"Agent({len(self._shelf) - len(self._shelf.retired)} items, budget={self.budget}, "
            f"{type(self._policy).__name__}, {self._finished} episodes finished, "
            f"{len(self._open)} open, {len(self._history)} answers)"
        )

    @float64()
    def start(self, available: Any = None, context: Any = None) -> Episode:
        """Begin an episode, with the posterior as it is now.

        Parameters
        ----------
        available : collection of items, optional
            Ask only about these. The default is all. Retired items are never asked.
        context : array, shape (c,), optional
            What the policy's transform reads as `seen.context`.
        """
        offered = np.full(len(self._shelf), available is None)
        if available is not None:
            offered[self._shelf.positions("available", available)] = True
        if self._shelf.retired:
            offered[list(self._shelf.retired)] = False
        context = self._wake(context)
        number, time = self._started + 1, self._finished + 1
        self._mind.learner(time)  # a schedule's bad value is found before anything changes
        knowledge, trouble = self._mind.updated(self._knowledge, self._mind.words(number, time))
        report(number, *trouble.tolist())
        episode = Episode(self, Course(number, time, knowledge, offered, context))
        self._knowledge, self._started, self._open[number] = knowledge, number, episode
        return episode

    @float64()
    def learn(self, items: Any, states: Any, context: Any = None) -> None:
        """Take logged or late observations. Episodes that are open do not see them.

        Their order does not matter, and items may repeat. With features that change, one call is
        one episode, in order.
        """
        positions = self._shelf.positions("items", items)
        hits = [checks.state("states", state) for state in listed(states)]
        if len(positions) != len(hits):
            raise ValueError(f"items has {len(positions)} values, but states has {len(hits)}")
        context = self._wake(context)
        if self._mind.changing and not len(positions) == len(set(positions)) <= self.budget:
            raise ValueError(
                "items must be one episode's, since the features change: distinct, in order, and "
                f"at most {self.budget}"
            )
        self._teach(self._knowledge, self._mind.logged(positions, hits, context), 0, self._finished)

    @float64()
    def add(self, features: Any, objective: Any = None) -> list[Label]:
        """Add items, keep all that was learned, and return their labels or positions.

        Parameters
        ----------
        features : array or DataFrame, shape (new items, d)
        objective
            For the new items alone, or for all items with the retired ones. It may be left out
            if the agent's objective fits any number of items.
        """
        shelf, before = self._shelf.extended(features, objective), len(self._shelf)
        if self._knowledge is not None:
            mind = self._checked_mind(shelf, self._context)
            knowledge, kept = mind.adopted(self._knowledge)[0], []
            for course in (episode._course for episode in self._open.values()):
                own, restarted = mind.adopted(course.knowledge)
                words = mind.words(course.number, course.time)
                kept.append(mind.updated(own, words)[0] if restarted else own)
            self._mind, self._knowledge = mind, knowledge
            for episode, own in zip(self._open.values(), kept, strict=True):
                course = episode._course
                course.knowledge, course.offered = (
                    own,
                    np.pad(course.offered, (0, len(shelf) - before)),
                )
                episode._withdraw([])
        self._shelf, self._offer = shelf, (b"", None)
        return [shelf.label(item) for item in range(before, len(shelf))]

    def retire(self, items: Any) -> None:
        """Never ask about these items again. What they taught stays, and late answers count."""
        positions = self._shelf.positions("items", items)
        self._shelf = replace(self._shelf, retired=self._shelf.retired | set(positions))
        for episode in self._open.values():
            episode._withdraw(positions)

    def history(self) -> "pd.DataFrame":
        """Return every answer learned, in order of learning.

        The columns are `episode`, `pick`, `item`, `state` and `predicted`, the item's estimated
        chance when it was asked. Answers given to `learn` have only an item and a state.
        """
        from bayes_oasm._agent import review

        return review.table(self)

    def posterior(
        self,
        *,
        using: Posterior | None = None,
        context: Any = None,
        chains: int = 4,
        draws: int = 500,
        seed: int = 0,
    ) -> Any:
        """Fit a model afresh to the history, and return ArviZ data as `Results.posterior` does.

        Answers count by what forgetting has left of their weight. With features that change,
        `chance` is that at a first pick, for `context` or else the agent's first context.
        """
        from bayes_oasm._agent import review

        return review.posterior(self, using, context, chains, draws, seed)

    def plot_reliability(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the chances predicted when items were asked, against how often they were hits."""
        from bayes_oasm._agent import review

        return review.reliability(self, ax)

    def save(self, path: PathLike) -> None:
        """Write a file from which `load` continues exactly. A failure leaves the last one whole."""
        from bayes_oasm._agent import storage

        storage.write(as_path(path), self)

    def _wake(self, given: Any) -> Floats | None:
        """Check a context, and compile the policy if this is the first."""
        context = None
        if given is not None and not isinstance(self._policy._transform, AdaptiveFeatures | None):
            context = checks.real_array("context", np.atleast_1d(given), ("value",))
        if self._knowledge is None:
            mind = self._checked_mind(self._shelf, context)
            check_scale(*[largest_norm(mind.view.opening)] * 2)
            self._mind, self._context, self._knowledge = mind, context, mind.ignorance()
        elif not self._mind.changing:
            return self._context
        elif getattr(context, "size", None) != getattr(self._context, "size", None):
            first = "None" if self._context is None else f"{len(self._context)} numbers"
            raise ValueError(
                f"context must be {first}, as it was in the first episode, not {given!r}"
            )
        return context

    def _checked_mind(self, shelf: Shelf, context: Floats | None) -> Mind:
        mind = Mind(shelf, self._policy, self._seed, context)
        mind.rehearse(context)
        return mind

    def _place(self, offered: Any) -> Any:
        """Return a mask of items as compiled code takes it. Most episodes share the last one."""
        if (key := offered.tobytes()) != self._offer[0]:
            self._offer = key, jax.device_put(np.pad(offered, (0, self._mind.size - len(offered))))
        return self._offer[1]

    @float64()
    def _finish(self, course: Course) -> None:
        knowledge = self._knowledge
        if self._forgetting:
            knowledge = self._mind.faded(knowledge, 1 - self._forgetting)
        self._teach(knowledge, course.answers, course.number, self._finished + 1)
        self._finished += 1
        del self._open[course.number]

    def _teach(self, knowledge: Knowledge, answers: list[Answer], number: int, time: int) -> None:
        if answers:
            knowledge = self._mind.taught(knowledge, answers)
            self._history.extend(number, time, answers, self._mind.changing)
        self._knowledge = knowledge
