"""Run policies side by side on the same simulated users."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
import numpyro
import xarray as xr

from bayes_oasm import storage
from bayes_oasm.algorithm import KnownProblem, Learner
from bayes_oasm.inference.bayesian import check_site_names
from bayes_oasm.inference.counts import Counts
from bayes_oasm.inference.laplace import Laplace
from bayes_oasm.inference.nuts import NUTS
from bayes_oasm.inference.ridge import Ridge
from bayes_oasm.observations import Log, Numbers
from bayes_oasm.policies.policy import BasePolicy, check_policy
from bayes_oasm.policies.prepare import Prepared, check_scale, prepare
from bayes_oasm.posterior.history import warn_of_split_episodes
from bayes_oasm.posterior.replay import first_states, logged_history
from bayes_oasm.problem import Problem, objective_in, setup_of
from bayes_oasm.protocols import inherited_method_applies
from bayes_oasm.reporting.text import oracle_name
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.compiler import float64
from bayes_oasm.runtime.component import evolve, snapshot
from bayes_oasm.runtime.status import NumericalWarning, recorded, warn
from bayes_oasm.runtime.system import cores, signals_held
from bayes_oasm.runtime.tracing import UserFunction
from bayes_oasm.runtime.version import __version__
from bayes_oasm.simulation.loop import (
    DecisionTree,
    Outcomes,
    oracle_chunk,
    simulate_chunk,
    truths_of_runs,
    users_of_runs,
)
from bayes_oasm.simulation.results import Results, log_variables
from bayes_oasm.simulation.runner import ComparisonSize, Listener, Runner, Runs, play_all
from bayes_oasm.simulation.sharing import in_shared_form
from bayes_oasm.states import may_skip
from bayes_oasm.statistics import Timings, failure_messages
from bayes_oasm.storage import describe

# Gets a policy's name, and the outcomes and timings of it and of the first policy.
OnFinish = Callable[[str, xr.Dataset, Timings], None]
_Variables = dict[str, tuple[tuple[str, ...], Numbers]]  # each with its axes


class InterruptedWarning(UserWarning):
    """Ctrl-C ended the work early, and what was finished is kept."""


def compare(
    problem: Problem,
    policies: Mapping[str, BasePolicy],
    episodes: int = 1000,
    runs: int = 10,
    seed: int = 0,
    progress: bool = True,
) -> Results:
    """Run each policy, and the oracle, for `runs` independent runs of `episodes` episodes.

    Within a run all policies meet the same users, so their differences are paired. A policy's
    result in a run depends on the problem, the seed and the run's number, and on nothing else
    in the call.

    Parameters
    ----------
    problem : Problem
    policies : dict from name to policy
    episodes, runs : int, at least 1
    seed : int, at least 0
    progress : bool
        Whether to show a progress bar on standard error.

    Returns
    -------
    Results
        After Ctrl-C, the episodes that all policies had finished in all runs, with a warning.

    Warns
    -----
    NumericalWarning
        If a fit failed or NUTS diverged. `Results.data` tells in which episodes.
    DataWarning
        If the features are all zero, or huge.
    """
    return compare_in_turn(problem, policies, episodes, runs, seed, progress)


@float64()
def compare_in_turn(
    problem: Problem,
    policies: Mapping[str, BasePolicy],
    episodes: int,
    runs: int,
    seed: int,
    progress: bool,
    on_finish: OnFinish | None = None,
    meanwhile: Callable[[], object] = lambda: None,
) -> Results:
    """Do what `compare` does, and tell `on_finish` of each policy as soon as it has all episodes.

    With it, one core calls `meanwhile` while others compile.
    """
    if not isinstance(problem, Problem):
        raise ValueError(f"problem must be a bo.Problem, not {type(problem).__name__}")
    _check_policies(policies)
    for labels in (problem.item_labels, problem.feature_labels, problem.context_labels):
        storage.check_labels(labels)
    episodes = checks.integer("episodes", episodes, 1, 2**31 - 1)
    runs, seed = checks.integer("runs", runs, 1, 2**31 - 1), checks.seed(seed)
    items, width = problem.features.shape
    size = ComparisonSize(items, width, problem.budget, episodes, runs, len(policies))
    size.require_memory()
    policies = {name: snapshot(policy) for name, policy in policies.items()}
    with recorded() as warnings:
        comparison = _Comparison(problem, policies, size, Runs(seed, runs, progress))
        settings = comparison.settings(policies)
        listener = on_finish and Listener(partial(comparison.tell, on_finish), meanwhile)
        done = play_all(comparison.in_order(), episodes, progress, listener)
        with signals_held():  # a second Ctrl-C must not cost what the first one kept
            data = comparison.data(done)
            if done < episodes:
                message = f"interrupted: the results hold the first {done} of {episodes} episodes"
                warn(message, InterruptedWarning)
            for message in failure_messages(data):
                warn(message, NumericalWarning)
            if done == episodes:
                comparison.check_fits()
    settings["warnings"] = [str(warning) for warning in warnings]
    settings["warning_kinds"] = [type(warning).__name__ for warning in warnings]
    return Results(data, settings, comparison.timings(), objective_in(problem), policies)


def _check_policies(policies: object) -> None:
    if not isinstance(policies, Mapping) or not policies:
        raise ValueError(
            'policies must be a dict from names to policies, such as {"TS": bo.Thompson()}, '
            f"not {policies!r}"
        )
    for name, policy in policies.items():
        if not isinstance(name, str) or not name or not name.isprintable():
            raise ValueError(f"policies must be named by printable text, not {name!r}")
        check_policy(f"policies[{name!r}]", policy)


class _Comparison:
    """The runners of all policies and of the oracle, and what results are made of."""

    def __init__(
        self, problem: Problem, policies: Mapping[str, BasePolicy], size: ComparisonSize, keys: Runs
    ) -> None:
        self._problem, self._size, self._keys = problem, size, keys
        self._users = users_of_runs(problem, self._keys, size.episodes)
        self._truths = truths_of_runs(self._users, self._keys, size.episodes)
        objective = objective_in(problem)
        objective.check_code()
        self._objective = jax.device_put(objective.steps)
        setup, episodes = setup_of(problem, size.episodes), range(1, size.episodes + 1)
        logs = {
            name: one.starting_log.for_items(problem.item_labels)
            for name, one in policies.items()
            if one.starting_log is not None
        }
        self._logs = log_variables(logs)
        self._prepared = {name: prepare(one, setup, episodes) for name, one in policies.items()}
        check_scale(self._prepared.values())
        for prepared in self._prepared.values():
            check_site_names(prepared.policy.inference)
        self._plain = KnownProblem(
            jax.device_put(np.ascontiguousarray(problem.features.T)),
            self._objective,
            problem.budget,
            horizon=None,
            costs=jax.device_put(setup.costs),
        )
        self.runners = {
            name: self._runner(in_shared_form(policies[name], one, episodes), logs.get(name))
            for name, one in self._prepared.items()
        }
        self.oracle, self._told = self._oracle(), set[str]()

    def in_order(self) -> dict[str, Runner[Any]]:
        """Return the first policy and the oracle, which every row needs, and then the cheapest.

        Given a second core, the dearest starts early, or else it would end alone.
        """

        def cost(name: str) -> int:
            inference = self._prepared[name].policy.inference
            return (
                0 if isinstance(inference, Counts) else 2 - isinstance(inference, Ridge | Laplace)
            )

        first, *others = self.runners
        others.sort(key=cost)
        others = others[-1:] + others[:-1] if cores() > 1 else others
        start: dict[str, Runner[Any]] = {first: self.runners[first]}
        start[oracle_name(list(self.runners))] = self.oracle
        return start | {name: self.runners[name] for name in others}

    def tell(self, on_finish: OnFinish) -> None:
        """Tell of the policies that have finished since the last call, once the first has too."""
        episodes, first = self._size.episodes, next(iter(self.runners))
        ready = [name for name, one in self.runners.items() if min(one.done) == episodes]
        for name in ready if first in ready and min(self.oracle.done) == episodes else ():
            if name not in self._told:
                self._told.add(name)
                on_finish(
                    name, self._outcomes([*dict.fromkeys([first, name])], episodes), self.timings()
                )

    def _runner(self, prepared: Prepared, log: Log | None) -> Runner[Outcomes]:
        size, known = self._size, replace(self._plain, horizon=prepared.horizon)
        if prepared.features.features is not self._problem.features:
            known = jax.device_put(prepared.known_problem(self._objective))
        policy = prepared.policy
        if prepared.index_trace and isinstance(policy.index, UserFunction):
            policy = evolve(policy, index=policy.index.known_by(prepared.index_trace))
        logged = None if log is None else logged_history(prepared, log)
        if logged is not None:
            warn_of_split_episodes(prepared, logged)
        return Runner(
            simulate_chunk,
            Learner(known, jax.device_put(policy)),
            users=self._users,
            keys=self._keys,
            states=first_states(prepared, self._keys, size.episodes, logged),
            outcomes=Outcomes.empty((size.runs, size.episodes), size.budget),
            unpack=Outcomes.unpacked,
            batch=size.batch(),
        )

    def _oracle(self) -> Runner[Floats]:
        size = self._size
        tree = DecisionTree.empty(size.budget, may_skip(self._problem.states))
        return Runner(
            oracle_chunk,
            self._plain,
            users=self._users,
            keys=self._keys,
            states=[jax.device_put(tree)] * size.runs,
            outcomes=np.zeros((size.runs, size.episodes)),
            unpack=lambda rows: rows[..., 0],
            batch=size.batch(),
        )

    def check_fits(self) -> None:
        """Let each inference warn of the first run's last fit."""
        for name, prepared in self._prepared.items():
            inference, state = prepared.policy.inference, self.runners[name].state_of_first_run()
            if inherited_method_applies(inference, "check"):
                inference.check(state.inference, state.observations, name)

    def data(self, done: int) -> xr.Dataset:
        """Return the first `done` episodes, with the features and the truth."""
        problem, variables = self._problem, _Variables()
        coordinates: dict[str, Numbers] = {
            "candidate": problem.item_labels,
            "feature": problem.feature_labels,
        }
        if problem.contexts is not None:
            variables["contexts"] = (("row", "context"), problem.contexts)
            coordinates["context"] = problem.context_labels
        if problem.costs is not None:
            variables["cost"] = (("candidate",), problem.costs)
        variables["features"] = (("candidate", "feature"), problem.features)
        rest = xr.Dataset(variables | self._truth(done) | self._logs.variables, coordinates)
        return self._outcomes(list(self.runners), done).merge(rest)

    def _outcomes(self, policies: list[str], done: int) -> xr.Dataset:
        variables = _Variables()
        for name in Outcomes._fields:
            values = np.stack([getattr(self.runners[x].outcomes, name)[:, :done] for x in policies])
            variables[name] = (("policy", "run", "episode", "pick")[: values.ndim], values)
        variables["oracle_reward"] = (("run", "episode"), self.oracle.outcomes[:, :done])
        coordinates = {
            "policy": policies,
            "run": np.arange(self._size.runs),
            "episode": np.arange(1, done + 1),
            "pick": np.arange(1, self._size.budget + 1),
        }
        return xr.Dataset(variables, coordinates)

    def _truth(self, done: int) -> _Variables:
        truths, users = self._truths, self._users
        if done < self._size.episodes:
            truths = truths_of_runs(self._users, self._keys, done)
        chance = np.stack([one.chance for one in truths])
        has_contexts = self._problem.contexts is not None
        variables: _Variables = {"chance": (("run", "candidate"), chance)}
        if answered := [one.answer_chance for one in truths if one.answer_chance is not None]:
            variables["answer_chance"] = (("run", "candidate"), np.stack(answered))
        if thetas := [truth.theta for truth in truths if truth.theta is not None]:
            axis = "term" if truths[0].transformed else "feature"
            variables["theta"] = (("run", axis), np.stack(thetas))
        if truths[0].population or has_contexts:
            rows = [one.rows(keys, done) for keys, one in zip(self._keys, users, strict=True)]
            variables["user"] = (("run", "episode"), np.stack(rows))
        if has_contexts and not truths[0].population:
            runs = zip(self._keys, users, strict=True)
            first = np.stack([one.mean_chances(keys, 1) for keys, one in runs])
            if not np.array_equal(first, chance):
                variables["opening_chance"] = (("run", "candidate"), first)
        return variables

    def settings(self, policies: Mapping[str, BasePolicy]) -> dict[str, Any]:
        inferences = {name: one.policy.inference for name, one in self._prepared.items()}
        truth = self._truths[0]
        return {
            "seed": self._keys.seed,
            "episodes": self._size.episodes,
            "max_cost": self._problem.max_cost,
            "policies": {name: describe(one) for name, one in policies.items()},
            "logs": self._logs.numbers,
            "windows": {name: x.window for name, x in inferences.items() if isinstance(x, NUTS)},
            "summaries": [name for name, one in self._prepared.items() if one.setup.summaries],
            "description": self._problem.description,
            "states": describe(self._problem.states),
            "truth": {"from_prior": truth.from_prior, "population": truth.population},
            "versions": {"bayes-oasm": __version__}
            | {one.__name__: one.__version__ for one in (jax, numpyro, np)},
        }

    def timings(self) -> Timings:
        return {
            name: {"seconds": runner.seconds, "compile_seconds": runner.compile_seconds}
            for name, runner in self.runners.items()
        }
