"""Run policies side by side on the same simulated users."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from bayes_oasm._base import checks
from bayes_oasm._base.compile import call, float64
from bayes_oasm._base.linalg import largest_norm
from bayes_oasm._base.random import RunKeys
from bayes_oasm._base.warnings import NumericalWarning, recorded, warn
from bayes_oasm._episode.lane import Lane, oracle_of
from bayes_oasm._episode.loop import Crowd
from bayes_oasm._episode.play import Learner, Task
from bayes_oasm._episode.schedule import play_all
from bayes_oasm._episode.sizing import Job
from bayes_oasm._episode.stage import Stage
from bayes_oasm._features.view import AnyTransform, View, check_scale
from bayes_oasm._inference import newton
from bayes_oasm._inference.laplace import LaplaceInference
from bayes_oasm._policies import BasePolicy, check_policy
from bayes_oasm._problem import Problem
from bayes_oasm._results.assemble import assemble
from bayes_oasm._results.results import Results
from bayes_oasm._results.trouble import troubles
from bayes_oasm._states.kinds import Truth


@float64()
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
    if not isinstance(problem, Problem):
        raise ValueError(f"problem must be a bo.Problem, not {type(problem).__name__}")
    _check_policies(policies)
    episodes = checks.integer("episodes", episodes, 1, 2**31 - 1)
    runs, seed = checks.integer("runs", runs, 1, 2**31 - 1), checks.seed(seed)
    items, size = problem.features.shape
    job = Job(items, size, problem.budget, episodes, runs, len(policies))
    job.require_memory()
    with recorded() as early:
        lanes, oracle, truths = _lanes(problem, policies, job, seed)
    done = play_all([*lanes.values(), oracle], episodes, progress)

    results = assemble(problem, policies, lanes, oracle, truths, seed, episodes, done)
    with recorded() as late:
        if results.interrupted:
            message = f"interrupted: the results hold the first {done} of {episodes} episodes"
            warn(message, UserWarning)
        for message in troubles(results.data):
            warn(message, NumericalWarning)
        _check_fits(lanes)
    results._contents.settings["warnings"] = early + late
    return results


def _check_policies(policies: Any) -> None:
    if not isinstance(policies, Mapping) or not policies:
        raise ValueError(
            'policies must be a dict from names to policies, such as {"TS": bo.Thompson()}, '
            f"not {policies!r}"
        )
    for name, policy in policies.items():
        if not isinstance(name, str) or not name or not name.isprintable():
            raise ValueError(f"policies must be named by printable text, not {name!r}")
        check_policy(f"policies[{name!r}]", policy)


def _lanes(
    problem: Problem, policies: Mapping[str, BasePolicy], job: Job, seed: int
) -> tuple[dict[str, Lane], Lane, list[Truth]]:
    """Return each policy's runs, the oracle's, and each run's truth."""
    (budget, episodes, runs), contexts, batch = job[2:5], problem.contexts, job.batch()
    context = None if contexts is None else contexts[0]
    keys = [RunKeys.of(seed, run) for run in range(runs)]
    truths = problem.states._truths(problem._scene, keys)
    placed = jax.device_put({id(truth): truth.world for truth in truths})  # runs may share one
    engine, table = jax.device_put((problem._objective._engine, contexts))

    def stage_of(transform: AnyTransform) -> Stage:
        view = View.of(transform, problem.features, budget, context)
        return Stage(view, budget, context, range(1, episodes + 1), episodes)

    def lane(stage: Stage, task: Task, learners: list[Learner], told: Any) -> Lane:
        start = stage.ignorance(learners[0].inference, episodes * budget, runs)
        crowds = {key: Crowd(world, told) for key, world in placed.items()}
        return Lane(task, learners, [crowds[id(t)] for t in truths], keys, episodes, start, batch)

    plain = stage_of(None)
    shared, lanes, norms = jax.device_put(plain.task(engine)), {}, set()
    for name, policy in policies.items():
        stage, task = plain, shared
        if policy._transform is not None:
            stage = stage_of(policy._transform)
            task = jax.device_put(stage.task(engine))
        lanes[name] = lane(stage, task, [jax.device_put(policy._learner(stage))] * runs, table)
        norms.add(largest_norm(stage.view.opening))
    check_scale(min(norms), max(norms))
    rows = None if contexts is None else jax.device_put(np.arange(len(contexts)))
    oracles = {key: oracle_of(world) for key, world in placed.items()}
    return lanes, lane(plain, shared, [oracles[id(truth)] for truth in truths], rows), truths


def _check_fits(lanes: Mapping[str, Lane]) -> None:
    """Warn of each Laplace fit of a user's model that misses the first run's final posterior."""
    for name, lane in lanes.items():
        inference = lane.inference
        if isinstance(inference, LaplaceInference) and not getattr(
            inference.model, "gaussian_glm", True
        ):
            from bayes_oasm._results.posterior import warn_if_missed

            rows, state = lane.first_knowledge()
            fit, _ = call(newton.fit, inference.model, rows, state)
            warn_if_missed(name, "Laplace", inference.model, rows, fit)
