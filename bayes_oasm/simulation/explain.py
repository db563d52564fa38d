"""Why a policy made a pick in a comparison, found by replaying its run."""

from typing import NamedTuple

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
from bayes_oasm.objectives.base import BaseObjective
from bayes_oasm.observations import Numbers
from bayes_oasm.policies.inspection import explanation, explanation_table
from bayes_oasm.policies.policy import BasePolicy
from bayes_oasm.policies.prepare import prepare
from bayes_oasm.posterior.replay import first_states, logged_history
from bayes_oasm.protocols import EpisodeRecord, Setup
from bayes_oasm.runtime.compiler import call, capacity_for
from bayes_oasm.runtime.random import RunKeys
from bayes_oasm.runtime.status import NumericalWarning, warn


def explain_pick(
    run: xr.Dataset,
    policy: BasePolicy,
    setup: Setup,
    objective: BaseObjective,
    keys: RunKeys,
    *,
    episode: int,
    pick: int,
    level: float,
) -> pd.DataFrame:
    """Return the table of `Episode.explain`, given one run and what `compare` gave its policy."""
    objective.check_code()
    horizon = setup.horizon or 0
    prepared = prepare(policy, setup, range(1, horizon + 1))
    log = None if policy.starting_log is None else logged_history(prepared, policy.starting_log)
    (state,) = first_states(prepared, [keys], horizon, log)
    problem, recorded = prepared.known_problem(objective.steps), _Recorded.from_run(run, keys)
    rows = np.asarray(
        call(_replay, problem, prepared.policy, state, recorded, episode, pick, level)
    )

    picked = run["item"].values[episode - 1, :pick]
    items = np.append(picked[-1], np.setdiff1d(np.arange(rows.shape[1]), picked))
    labels = run["candidate"].values[items].tolist()
    table = explanation_table(rows[:, items], labels, policy.scores)
    own, *others = table["score"].to_numpy()[:2]
    if others and own < others[0] and not np.isclose(own, others[0], rtol=1e-5):
        warn(
            f"explain: the replay ranks {table.index[1]!r} above the item that was picked, so "
            "its figures are not those of the run. A sampler's draws differ between machines "
            "and versions, and your own code may have changed",
            NumericalWarning,
        )
    return table


class _Recorded(NamedTuple):
    """A run's keys, and a row for each episode. Padding lets runs of many lengths share code."""

    keys: RunKeys
    items: Numbers
    hits: Numbers
    contexts: Numbers | None

    @classmethod
    def from_run(cls, run: xr.Dataset, keys: RunKeys) -> "_Recorded":
        episodes = run.sizes["episode"]
        rows = np.minimum(np.arange(capacity_for(episodes, 1024)), episodes - 1)
        contexts = run["contexts"].values[run["user"].values[rows]] if "contexts" in run else None
        return cls(keys, run["item"].values[rows], run["state"].values[rows], contexts)


class _AtPick(NamedTuple):
    """What a policy made of the item that it picked."""

    predicted: Array
    value: Array  # of its index
    features: Array


def _replay(
    problem: KnownProblem,
    policy: PreparedPolicy,
    state: PolicyState,
    run: _Recorded,
    last: Array,
    last_pick: Array,
    level: Array,
) -> Array:
    """Take the recorded picks, so that no rounding can lead the replay to another history."""

    def begun(episode: Array, state: PolicyState) -> Picker:
        keys = run.keys.episode(episode, problem.budget)
        context = None if run.contexts is None else run.contexts[episode - 1]
        updated = algorithm.begin_episode(policy.inference, state, keys.inference)
        return Picker(problem, policy, updated.state, EpisodeInputs(episode, keys, context))

    def play(episode: Array, state: PolicyState) -> PolicyState:
        picker, items, hits = begun(episode, state), run.items[episode - 1], run.hits[episode - 1]

        def pick(progress: Progress, answer: tuple[Array, Array]) -> tuple[Progress, _AtPick]:
            item, hit = answer
            features = picker.features(progress)
            belief = picker.belief(progress, features)
            index = picker.index(belief, picker.step(progress))
            made = _AtPick(belief.estimate_of(item), index[item], features[item])
            return picker.after(progress, item, hit), made

        end, picks = lax.scan(pick, picker.start(), (items, hits))
        record = EpisodeRecord(
            episode=episode,
            item=items,
            hit=hits,
            predicted=picks.predicted,
            index=picks.value,
            answered=jnp.ones(problem.budget, bool),
            reward=problem.objective.value(end.memory),
        )
        return algorithm.end_episode(policy, picker.state, record, picks.features)

    picker = begun(last, lax.fori_loop(1, last, play, state))
    progress = picker.resume(run.items[last - 1], run.hits[last - 1], last_pick - 1)
    return explanation(picker, progress, level)
