"""One policy's run, ready to be fitted again or replayed."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr
from jax import Array, lax

from bayes_oasm import algorithm
from bayes_oasm.algorithm import (
    EpisodeInputs,
    KnownProblem,
    Picker,
    PolicyState,
    PreparedPolicy,
    Progress,
)
from bayes_oasm.features import column_names
from bayes_oasm.objectives.base import BaseObjective
from bayes_oasm.observations import Log
from bayes_oasm.policies.explanation import explanation, explanation_table
from bayes_oasm.policies.policy import BasePolicy
from bayes_oasm.policies.prepare import policy_features, prepare, prepare_inference
from bayes_oasm.posterior.draws import PosteriorLabels, PosteriorRequest, Refit
from bayes_oasm.posterior.history import AnswerHistory, first_states, logged_history
from bayes_oasm.posterior.model_fit import Truth
from bayes_oasm.protocols import EpisodeRecord, Inference, Setup
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.compiler import call, capacity_for
from bayes_oasm.runtime.random import RunKeys
from bayes_oasm.runtime.status import NumericalWarning, warn


@dataclass(frozen=True)
class Run:
    """The data of one policy and one run, with what `compare` gave that policy."""

    data: xr.Dataset
    policy: BasePolicy
    setup: Setup
    keys: RunKeys

    @property
    def log(self) -> Log | None:
        """The log that the policy started from."""
        return self.policy.starting_log

    def refit(self, using: Inference, request: PosteriorRequest, episodes: int) -> Refit:
        """Return that inference with the first so many episodes, after the log's."""
        data, budget = self.data, self.setup.budget
        transformed = policy_features(self.policy, self.setup)
        prepared = prepare_inference(using, self.setup, transformed)
        history = AnswerHistory.from_run(data, transformed, episodes)
        when, logged = np.indices((episodes, budget)).reshape(2, -1) + 1, 0
        if self.log is not None:
            history = history.following(logged_history(prepared, self.log), budget)
            logged = self.log.episodes
            when = np.hstack([[self.log.episode + 1 - logged, self.log.pick + 1], when])
        columns: list[Any] = [data[x].values if x in data else [] for x in ("feature", "context")]
        labels = PosteriorLabels(
            data["candidate"].values,
            column_names(self.policy.transform, history.at_first_pick.shape[1], *columns),
            {"episode": when[0], "pick": when[1]},
        )
        return Refit(prepared, history, labels, request, self.keys, logged)

    def truth(self) -> Truth:
        """Return the true values that a fit on the policy's features can be held against."""
        data = self.data
        plain = "theta" in data and "feature" in data["theta"].dims and not self.policy.transform
        chance = None if "contexts" in data else data["chance"].values
        return Truth(chance, data["theta"].values if plain else None)

    def explain(
        self, objective: BaseObjective, episode: int, pick: int, level: float
    ) -> pd.DataFrame:
        """Return the table of `Episode.explain` for that pick."""
        objective.check_code()
        horizon = self.setup.horizon or 0
        prepared = prepare(self.policy, self.setup, range(1, horizon + 1))
        log = None if self.log is None else logged_history(prepared, self.log)
        (state,) = first_states(prepared, [self.keys], horizon, log)
        given = prepared.known_problem(objective.steps), prepared.policy, state, self.keys
        rows = scores_at(*given, self.data, (episode, pick), level)
        picked = self.data["item"].values[episode - 1, :pick]
        items = np.append(picked[-1], np.setdiff1d(np.arange(rows.shape[1]), picked))
        labels = self.data["candidate"].values[items].tolist()
        table = explanation_table(rows[:, items], labels, self.policy.scores)
        own, *others = table["score"].to_numpy()[:2]
        if others and own < others[0] and not np.isclose(own, others[0], rtol=1e-5):
            warn(
                f"explain: the replay ranks {table.index[1]!r} above the item that was picked, so "
                "its figures are not those of the run. A sampler's draws differ between machines "
                "and versions, and your own code may have changed",
                NumericalWarning,
            )
        return table


def scores_at(
    problem: KnownProblem,
    policy: PreparedPolicy,
    state: PolicyState,
    keys: RunKeys,
    run: xr.Dataset,
    when: tuple[int, int],
    level: float,
) -> Floats:
    """Return the `explanation` at that episode and pick, given the run's first state."""
    some = np.minimum(np.arange(capacity_for(run.sizes["episode"], 1024)), run.sizes["episode"] - 1)
    contexts = run["contexts"].values[run["user"].values[some]] if "contexts" in run else None
    history = run["item"].values[some], run["state"].values[some], contexts
    return np.asarray(call(_replay, problem, policy, state, keys, history, *when, level))


def _replay(
    problem: KnownProblem,
    policy: PreparedPolicy,
    state: PolicyState,
    keys: RunKeys,
    history: Any,
    last: Array,
    last_pick: Array,
    level: Array,
) -> Array:
    """Take the recorded picks, so that no rounding can lead the replay to another history."""
    items, hits, contexts = history

    def begun(episode: Array, state: PolicyState) -> Picker:
        own = keys.episode(episode, problem.budget)
        inputs = EpisodeInputs(episode, own, None if contexts is None else contexts[episode - 1])
        fitted, _ = algorithm.begin_episode(policy.inference, state, own.inference)
        return Picker(problem, policy, fitted, inputs)

    def play(episode: Array, state: PolicyState) -> PolicyState:
        picker, answers = begun(episode, state), (items[episode - 1], hits[episode - 1])

        def pick(progress: Progress, answer: tuple[Array, Array]) -> tuple[Progress, Any]:
            item, features = answer[0], picker.features(progress)
            belief = picker.belief(progress, features)
            index = picker.index(belief, picker.step(progress))[item]
            return picker.after(progress, *answer), (
                belief.estimate_of(item),
                index,
                features[item],
            )

        end, (predicted, index, features) = lax.scan(pick, picker.start(), answers)
        answered, reward = jnp.ones(problem.budget, bool), problem.objective.value(end.memory)
        record = EpisodeRecord(episode, *answers, predicted, index, answered, reward)
        return algorithm.end_episode(policy, picker.state, record, features)

    picker = begun(last, lax.fori_loop(1, last, play, state))

    def tell(place: Array, progress: Progress) -> Progress:
        return picker.after(progress, items[last - 1, place], hits[last - 1, place])

    return explanation(picker, lax.fori_loop(0, last_pick - 1, tell, picker.start()), level)
