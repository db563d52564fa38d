"""A policy that meets real users."""

import functools
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike

from bayes_oasm.live.answers import OpenEpisode
from bayes_oasm.live.catalogue import AgentCatalogue, Label, listed
from bayes_oasm.live.episode import Episode
from bayes_oasm.live.state import AgentState
from bayes_oasm.live.steps import AgentSteps, chances_and_indices
from bayes_oasm.observations import Log
from bayes_oasm.policies.inspection import before_fit
from bayes_oasm.policies.policy import BasePolicy, check_policy
from bayes_oasm.policies.prepare import may_read_context
from bayes_oasm.protocols import Index
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.compiler import float64
from bayes_oasm.runtime.component import overrides, snapshot
from bayes_oasm.runtime.status import warn
from bayes_oasm.runtime.system import PathLike, as_path
from bayes_oasm.runtime.tracing import name_of

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from bayes_oasm.datasets.read import Columns
    from bayes_oasm.posterior.groups import ArvizData
    from bayes_oasm.posterior.history import Using

_DEFAULT_DRAWS, _LEAST_DRAWS, _MOST_DRAWS = 2000, 10, 10**6


class Agent:
    """Run a policy on real users: start an episode, ask, tell and finish.

    Told the states of run 0 of a `compare` with the same seed, it makes the same picks. Bad input
    raises a `ValueError` and changes nothing. Use it from one thread at a time.

    Parameters
    ----------
    features : array or DataFrame, shape (items, d)
        With a DataFrame, items are named by its index, and otherwise by their positions.
    objective, budget, costs, max_cost
        As for `Problem`.
    policy
        Any that `compare` takes. `LinOASM(rho="theory")` needs its `horizon`, or the agent's.
    seed : int
    forgetting : float, from 0 to 1
        The share of its weight that every observation loses with each episode, finished or in a
        log, so that about the last 1 / `forgetting` episodes count. The prior is not discounted.
    horizon : int, optional
        The number of episodes that you expect, which an index reads as `step.horizon`.
    propensities : bool, or int of at least 10
        Whether to record each pick's chance of being made, which `evaluate` needs of a log. It
        changes no pick. Where it has no closed form it is a share of 2,000 draws, or of so many.
    """

    @float64()
    def __init__(
        self,
        features: ArrayLike,
        objective: object,
        budget: int,
        policy: BasePolicy,
        seed: int = 0,
        *,
        forgetting: float = 0.0,
        horizon: int | None = None,
        propensities: bool | int = False,
        costs: ArrayLike | None = None,
        max_cost: float | None = None,
    ) -> None:
        check_policy("policy", policy)
        self.state = state = AgentState(
            AgentCatalogue.from_arguments(features, objective, budget, costs, max_cost),
            snapshot(policy.starting_from(None)),
            checks.seed(seed),
            checks.number("forgetting", forgetting, 0, 1),
            None if horizon is None else checks.integer("horizon", horizon, 1),
            draws=_draws_for(propensities),
        )
        if state.forgetting and overrides(policy.inference, ["observe"], since="discount"):
            warn(
                f"{name_of(policy.inference)} defines `observe` but not `discount`, so what it "
                "keeps in its own state is never forgotten. Only the observations are discounted",
                UserWarning,
            )
        if policy.starting_log is not None:
            self._learn_log(policy.starting_log)
        elif not may_read_context(policy):
            state.ensure_compiled(None)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_episodes"}

    @property
    def items(self) -> list[Label]:
        """The items that are not retired."""
        catalogue = self.state.catalogue
        return [
            catalogue.label(item) for item in range(len(catalogue)) if item not in catalogue.retired
        ]

    @property
    def budget(self) -> int:
        """K, the most picks in an episode."""
        return self.state.catalogue.budget

    @property
    def finished(self) -> int:
        """How many episodes have finished. The next one plays at t = `finished` + 1."""
        return self.state.finished

    @property
    def open_episodes(self) -> list[Episode]:
        """The episodes that are not finished, oldest first."""
        return [self._episode(one) for one in self.state.open.values()]

    def __repr__(self) -> str:
        return (
            f"Agent({len(self.items)} items, budget={self.budget}, "
            f"{type(self.state.policy).__name__}, {self.state.finished} episodes finished, "
            f"{len(self.state.open)} open, {self.state.history.size})"
        )

    @float64()
    def start(
        self,
        available: object = None,
        context: ArrayLike | None = None,
        *,
        answers: "Mapping[Any, object] | pd.Series | None" = None,
    ) -> Episode:
        """Begin an episode, with the posterior as it is now.

        Parameters
        ----------
        available : collection of items, or boolean mask over them, optional
            Ask only about these. The default is all. Retired items are never asked.
        context : array, shape (c,), optional
            What is known of this user, for `Hierarchical` or for a transform's `seen.context`.
        answers : dict or Series from item to state, optional
            What is already known of this user, in order. They count as the first picks, and are
            learned at `finish`. They need not be available.
        """
        state, catalogue = self.state, self.state.catalogue
        offered = None if available is None else catalogue.subset("available", available)
        items, hits = ([], []) if answers is None else catalogue.known_answers(answers)
        context = state.ensure_compiled(context)
        steps = state.steps
        known = steps.logged(items, hits, context) if items else []
        episode = state.next_episode(context)
        if offered is not None:
            episode.offered &= np.bincount(np.array(offered, int), minlength=len(catalogue)) > 0
        if state.draws and steps.randomness.in_fit:
            episode.unfitted = before_fit(state.learned, episode.learned)
        for answer in known:
            if isinstance(steps.prepared.policy.index, Index):  # whose update reads these
                chance, index = steps.run(chances_and_indices, episode)[:, answer.item]
                answer = answer._replace(predicted=float(chance), index=float(index))
            episode.append(answer)
        episode.known, state.open[episode.number] = len(known), episode
        state.learned, state.started = episode.learned, episode.number
        return self._episode(episode)

    @float64()
    def learn(
        self,
        items: object,
        states: object = None,
        context: ArrayLike | None = None,
        *,
        columns: "Columns | None" = None,
        contexts: ArrayLike | None = None,
        encoding: str | None = None,
        decimal: str | None = None,
    ) -> None:
        """Take logged or late observations. Episodes that are open do not see them.

        `learn(items, states)` takes some answers. Their order does not matter, and items may
        repeat. With latent types, or features that change, one call is one user's episode, in
        order. `learn(log)` takes many episodes, and forgets with each as with one of its own.

        Parameters
        ----------
        items : items, or a log
            A log is a DataFrame or a file, with the columns item and state, and perhaps episode.
        states : states of the items
            None or NaN is a skip.
        context : array, shape (c,), optional
            That of the items' user.
        columns, contexts, encoding, decimal : optional
            For a log, as for `fit`.
        """
        if states is None:
            from bayes_oasm.datasets.log import read_log

            if not (hasattr(items, "columns") or isinstance(items, str | os.PathLike | Log)):
                raise ValueError("states is needed, unless a log is given: a DataFrame or a file")
            if context is not None:
                raise ValueError("a log takes contexts, with a row for each episode, not context")
            if not isinstance(items, Log):
                items = read_log(
                    items, columns=columns, contexts=contexts, encoding=encoding, decimal=decimal
                )
            self._learn_log(items)
            return
        of_log = {
            "columns": columns,
            "contexts": contexts,
            "encoding": encoding,
            "decimal": decimal,
        }
        if given := [name for name, value in of_log.items() if value is not None]:
            raise ValueError(f"{given[0]} goes with a log, and not with items and states")
        state = self.state
        positions = state.catalogue.positions("items", items)
        hits = [None if checks.is_gap(x) else checks.state("states", x) for x in listed(states)]
        if len(positions) != len(hits):
            raise ValueError(f"items has {len(positions)} values, but states has {len(hits)}")
        context = state.ensure_compiled(context)
        told = np.array([at for at, x in zip(positions, hits, strict=True) if x is not None], int)
        state.steps.require_episodes("items", told, 0 * told)
        if answers := state.steps.logged(positions, hits, context):
            state.learned = state.steps.observe(state.learned, answers)
            state.history.extend(0, state.finished, answers)

    @float64()
    def add(
        self, features: ArrayLike, objective: object = None, *, costs: ArrayLike | None = None
    ) -> list[Label]:
        """Add items, keep all that was learned, and return their labels or positions.

        Parameters
        ----------
        features : array or DataFrame, shape (new items, d)
        objective
            For the new items alone, or for all items with the retired ones. It may be left out
            if the agent's objective fits any number of items.
        costs : array or Series, shape (new items,)
            Needed if the agent has costs.
        """
        state, before = self.state, len(self.state.catalogue)
        catalogue = state.catalogue.extended(features, objective, costs)
        if state.ready:
            steps = AgentSteps(catalogue, state.policy, state.seed, state.horizon, state.context)
            learned, _ = steps.resize_state(state.learned, before)
            # All are resized before any is replaced, so that an error changes nothing.
            resized = [steps.resize_episode(one, before) for one in state.open.values()]
            state.steps, state.learned = steps, learned
            for episode, (fit, unfitted) in zip(state.open.values(), resized, strict=True):
                episode.learned, episode.unfitted = fit, unfitted
                episode.offered = np.pad(episode.offered, (0, len(catalogue) - before))
                episode.withdraw(list(range(before, len(catalogue))))
        state.catalogue = catalogue
        return [catalogue.label(item) for item in range(before, len(catalogue))]

    def retire(self, items: object) -> None:
        """Never ask about these items again. What they taught stays, and late answers count."""
        state, positions = self.state, self.state.catalogue.subset("items", items)
        state.catalogue = replace(state.catalogue, retired=state.catalogue.retired | set(positions))
        for episode in state.open.values():
            episode.withdraw(positions)

    def history(self) -> "pd.DataFrame":
        """Return every answer and skip learned, in order of learning.

        The columns are `episode`, `pick`, `item`, `state` and `predicted`, the item's estimated
        chance when it was asked, and `propensity` if the agent records it. Answers that it did not
        ask for have neither number. The episodes of logs are numbered -1, -2, ..., and other
        answers given to `learn` have no episode or pick. If there are skips, their state is
        missing, and a column `answered` marks the other rows.
        """
        from bayes_oasm.live import review

        return review.table(self.state)

    def posterior(
        self,
        *,
        using: "Using | None" = None,
        context: ArrayLike | None = None,
        chains: int = 4,
        draws: int = 500,
        seed: int = 0,
    ) -> "ArvizData":
        """Fit a model afresh to the history, and return ArviZ data as `Results.posterior` does.

        Answers count by what forgetting has left of their weight. With features that change,
        `chance` is that at a first pick, for `context` or else the agent's first context.
        """
        from bayes_oasm.live import review

        return review.posterior(self.state, using, context, chains, draws, seed)

    def plot_reliability(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the chances predicted when items were asked, against how often they were hits."""
        from bayes_oasm.live import review

        return review.reliability(self.state, ax)

    def save(self, path: PathLike) -> None:
        """Write a file from which `load` continues exactly. A failure leaves the last one whole."""
        from bayes_oasm.live import saving

        saving.write_agent(as_path(path), self.state)

    def _learn_log(self, log: Log) -> None:
        state, log = self.state, self.state.checked_log(log)
        name = f"the items under each episode of {log.source}"
        state.steps.require_episodes(name, log.item[log.answered], log.episode[log.answered])
        state.learned, features = state.steps.observe_log(state.learned, log, state.forgetting)
        state.history.extend_by_log(log, state.finished, features)

    @functools.cached_property
    def _episodes(self) -> WeakValueDictionary[int, Episode]:
        """Those that the user holds, so that `open_episodes` gives the same objects."""
        return WeakValueDictionary()

    def _episode(self, episode: OpenEpisode) -> Episode:
        return self._episodes.setdefault(episode.number, Episode(self.state, episode))


def agent_from_state(state: AgentState) -> Agent:
    """Return the agent whose state was read from a file."""
    agent = Agent.__new__(Agent)
    agent.state = state
    return agent


def _draws_for(setting: bool | int) -> int:
    """Return the number of draws that `Agent(propensities=)` asks for, or 0 to record nothing."""
    if isinstance(setting, bool | np.bool_):
        return _DEFAULT_DRAWS if setting else 0
    return checks.integer("propensities, unless True or False,", setting, _LEAST_DRAWS, _MOST_DRAWS)
