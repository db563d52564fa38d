"""Why a policy made a pick in a comparison, found by replaying its run."""

from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
import xarray as xr
from jax import Array, lax

from bayes_oasm import algorithm
from bayes_oasm.algorithm import (
    NO_PICK,
    EpisodeInputs,
    KnownProblem,
    Pick,
    Picker,
    PolicyState,
    PreparedPolicy,
    Progress,
)
from bayes_oasm.objectives.base import BaseObjective
from bayes_oasm.observations import Numbers
from bayes_oasm.policies.inspection import Explanation, explanation
from bayes_oasm.policies.policy import BasePolicy
from bayes_oasm.policies.prepare import prepare
from bayes_oasm.posterior.replay import first_states, logged_history
from bayes_oasm.protocols import Setup
from bayes_oasm.reporting.text import counted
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
    picked = run["item"].values[episode - 1]
    if pick > (made := np.count_nonzero(picked != NO_PICK)):
        raise ValueError(
            f"there is no pick {pick} in episode {episode}, which ended after "
            f"{counted(int(made), 'pick')}: no item was left that fitted the cap on costs and had "
            "an index above -inf"
        )
    objective.check_code()
    horizon = setup.horizon or 0
    prepared = prepare(policy, setup, range(1, horizon + 1))
    log = None if policy.starting_log is None else logged_history(prepared, policy.starting_log)
    (state,) = first_states(prepared, [keys], horizon, log)
    problem, recorded = prepared.known_problem(objective.steps), _Recorded.from_run(run, keys)
    found = call(_replay, problem, prepared.policy, state, recorded, episode, pick, level)
    table = jax.device_get(found).table(int(picked[pick - 1]), run["candidate"].values.tolist())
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
    answered: Numbers
    contexts: Numbers | None

    @classmethod
    def from_run(cls, run: xr.Dataset, keys: RunKeys) -> "_Recorded":
        episodes = run.sizes["episode"]
        rows = np.minimum(np.arange(capacity_for(episodes, 1024)), episodes - 1)
        contexts = run["contexts"].values[run["user"].values[rows]] if "contexts" in run else None
        items, hits, answered = (run[name].values[rows] for name in ("item", "state", "answered"))
        return cls(keys, items, hits, answered, contexts)

    def picks(self, episode: Array) -> tuple[Array, Array, Array]:
        """Return an episode's items, and which were hits and which were answered."""
        return self.items[episode - 1], self.hits[episode - 1], self.answered[episode - 1]


def _replay(
    problem: KnownProblem,
    policy: PreparedPolicy,
    state: PolicyState,
    run: _Recorded,
    last: Array,
    last_pick: Array,
    level: Array,
) -> Explanation:
    """Take the recorded picks, so that no rounding can lead the replay to another history."""

    def begun(episode: Array, state: PolicyState) -> Picker:
        keys = run.keys.episode(episode, problem.budget)
        context = None if run.contexts is None else run.contexts[episode - 1]
        updated = algorithm.begin_episode(policy.inference, state, keys.inference)
        return Picker(problem, policy, updated.state, EpisodeInputs(episode, keys, context))

    def play(episode: Array, state: PolicyState) -> PolicyState:
        picker = begun(episode, state)

        def pick(progress: Progress, recorded: tuple[Array, Array, Array]) -> tuple[Progress, Pick]:
            item, hit, answered = recorded
            features = picker.features(progress)
            belief = picker.belief(progress, features)
            index = picker.index(belief, picker.step(progress))
            made = Pick(item, hit, answered, belief.estimate_of(item), index[item], features[item])
            return picker.after(progress, item, hit, answered), made

        end, picks = lax.scan(pick, picker.start(), run.picks(episode))
        record = picks.record(episode, problem.objective.value(end.memory))
        return algorithm.end_episode(policy, picker.state, record, picks.features)

    picker = begun(last, lax.fori_loop(1, last, play, state))
    progress = picker.resume(*run.picks(last), last_pick - 1)
    return explanation(picker, progress, level)
