"""From the lanes' records to labelled results."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from bayes_oasm._base.random import RunKeys
from bayes_oasm._episode.lane import Lane
from bayes_oasm._episode.loop import Record
from bayes_oasm._policies import BasePolicy
from bayes_oasm._problem import Problem
from bayes_oasm._results.results import Results
from bayes_oasm._results.storage import Contents
from bayes_oasm._states.kinds import Truth
from bayes_oasm._states.worlds import IndependentWorld, PopulationWorld
from bayes_oasm._version import __version__

_DIMENSIONS = ("policy", "run", "episode", "pick")


def assemble(
    problem: Problem,
    policies: Mapping[str, BasePolicy],
    lanes: Mapping[str, Lane],
    oracle: Lane,
    truths: Sequence[Truth],
    seed: int,
    episodes: int,
    done: int,
) -> Results:
    """Return the results of the first `done` of the `episodes` that were asked for."""
    variables: dict[str, Any] = {}
    for name in Record._fields:
        values = np.stack([getattr(lane.records, name)[:, :done] for lane in lanes.values()])
        variables[name] = (_DIMENSIONS[: values.ndim], values)
    variables["oracle_reward"] = (("run", "episode"), oracle.records.reward[:, :done])
    coordinates = {
        "policy": list(policies),
        "run": np.arange(len(truths)),
        "episode": np.arange(1, done + 1),
        "pick": np.arange(1, problem.budget + 1),
        "candidate": problem.item_labels,
        "feature": problem.feature_labels,
    }
    if (contexts := problem.contexts) is not None:
        variables["contexts"] = (("row", "context"), contexts)
        labels = problem._context_labels
        coordinates["context"] = np.arange(contexts.shape[1]) if labels is None else labels
    variables["features"] = (("candidate", "feature"), problem.features)
    variables |= _truth(problem, truths, seed, done)
    settings = {
        "seed": seed,
        "episodes": episodes,
        "policies": {name: policy._settings() for name, policy in policies.items()},
        "windows": {name: lane.window for name, lane in lanes.items() if lane.window},
        "description": problem.description,
        "states": problem.states._settings(),
        "versions": {"bayes-oasm": __version__}
        | {name: version(name) for name in ("jax", "numpyro", "numpy")},
    }
    timings = {
        name: {"seconds": lane.seconds, "compile_seconds": lane.compile_seconds}
        for name, lane in lanes.items()
    }
    data = xr.Dataset(variables, coordinates)
    return Results(Contents(data, settings, timings, problem._objective, dict(policies)))


def _truth(problem: Problem, truths: Sequence[Truth], seed: int, done: int) -> dict[str, Any]:
    variables = {"chance": (("run", "candidate"), np.stack([truth.chance for truth in truths]))}
    world = truths[0].world
    if thetas := [truth.theta for truth in truths if truth.theta is not None]:
        own = getattr(problem.states, "transform", None) is None
        variables["theta"] = (("run", "feature" if own else "term"), np.stack(thetas))
    if isinstance(world, PopulationWorld) or problem.contexts is not None:
        users = np.stack([world.met(RunKeys.of(seed, run), done) for run in range(len(truths))])
        variables["user"] = (("run", "episode"), users)
        if isinstance(world, IndependentWorld) and world.chance.ndim == 2:
            variables["opening_chance"] = (("run", "candidate"), world.chance[users[:, 0]])
    return variables
