"""The agent's file. `docs/agent.md` describes it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr

from bayes_oasm._agent.agent import Agent
from bayes_oasm._agent.episode import Course, Episode
from bayes_oasm._agent.history import Answer, History
from bayes_oasm._agent.shelf import Shelf
from bayes_oasm._base.compile import float64
from bayes_oasm._inference.protocol import Knowledge
from bayes_oasm._objectives.base import BaseObjective
from bayes_oasm._objectives.stored import take_objective, with_objective
from bayes_oasm._policies import BasePolicy, restore_policy
from bayes_oasm._storage import netcdf


class Saved(NamedTuple):
    """A file's contents, before users' code is handed back."""

    dataset: xr.Dataset
    about: dict[str, Any]
    policy: BasePolicy
    objective: BaseObjective


def write(path: Path, agent: Agent) -> None:
    """Write the file whole, or leave what was there."""
    shelf, courses = agent._shelf, [episode._course for episode in agent.open_episodes]
    about = {
        "policy": agent._policy._settings(),
        "seed": agent._seed,
        "forgetting": agent._forgetting,
        "budget": shelf.budget,
        "labels": shelf.labels,
        "columns": shelf.columns,
        "retired": sorted(shelf.retired),
        "founding": shelf.founding,
        "started": agent._started,
        "finished": agent._finished,
        "context": agent._context,
        "awake": agent._knowledge is not None,
        "open": [
            {
                name: value
                for name, value in vars(course).items()
                if name not in ("knowledge", "offered")
            }
            for course in courses
        ],
    }
    arrays = {f"history.{name}": values for name, values in agent._history.columns().items()}
    arrays |= _leaves("knowledge", agent._knowledge)
    for course in courses:
        arrays |= _leaves(f"episode{course.number}", course.knowledge)
        arrays[f"episode{course.number}.offered"] = course.offered
    variables = {
        name: ([f"size{n}_{axis}" for axis, n in enumerate(x.shape)], x)
        for name, x in arrays.items()
    }
    dataset = xr.Dataset({"features": (("candidate", "feature"), shelf.features), **variables})
    # Text, so that no label or setting can be of a type that netCDF lacks.
    text = json.dumps(about, default=np.ndarray.tolist).encode()
    dataset["about"] = ("about_byte", np.frombuffer(text, np.uint8))
    netcdf.write(path, "agent", with_objective(dataset, shelf.objective))


def unpack(dataset: xr.Dataset, code: Mapping[str, Any]) -> Saved:
    """Return the contents of a file of any format version."""
    about = json.loads(dataset["about"].values.tobytes())
    dataset, objective = take_objective(dataset)
    return Saved(dataset, about, restore_policy(about["policy"], code), objective)


@float64()
def revive(path: Path, saved: Saved, policy: BasePolicy, objective: BaseObjective) -> Agent:
    """Return the agent as it was saved."""
    dataset, about, agent = saved.dataset, saved.about, Agent.__new__(Agent)
    with netcdf.unpacking(path):
        names, retired = (about["labels"], about["columns"]), frozenset(about["retired"])
        features, budget = dataset["features"].values, about["budget"]
        shelf = Shelf(features, *names, objective, budget, retired, about["founding"])
        agent._set_up(shelf, policy, about["seed"], about["forgetting"])
        agent._started, agent._finished = about["started"], about["finished"]
        agent._history = History({n: dataset[f"history.{n}"].values for n in History().columns()})
        agent._context = _array(about["context"])
        awake = about["awake"]
    if not awake:  # it had not met its first context
        return agent
    agent._mind = agent._checked_mind(shelf, agent._context)
    like = agent._mind.ignorance()
    agent._knowledge = _knowledge(path, dataset, "knowledge", like)
    for own in about["open"]:
        name = f"episode{own['number']}"
        knowledge = _knowledge(path, dataset, name, like)
        with netcdf.unpacking(path):
            own |= {
                "context": _array(own["context"]),
                "answers": [Answer(*answer) for answer in own["answers"]],
                "pending": own["pending"] and Answer(*own["pending"]),
            }
            course = Course(**own, knowledge=knowledge, offered=dataset[f"{name}.offered"].values)
            agent._open[course.number] = Episode(agent, course)
    return agent


def _array(values: Any) -> Any:
    return None if values is None else np.array(values, float)


def _leaves(prefix: str, knowledge: Knowledge | None) -> dict[str, Any]:
    """Name each array by its path. These names are part of the format."""
    paths = jax.tree.leaves_with_path(knowledge)
    return {prefix + jax.tree_util.keystr(path): np.asarray(leaf) for path, leaf in paths}


def _knowledge(path: Path, dataset: xr.Dataset, prefix: str, like: Knowledge) -> Knowledge:
    leaves = []
    for name, example in _leaves(prefix, like).items():
        grows = ".table." in name
        if name not in dataset or dataset[name].shape[grows:] != example.shape[grows:]:
            raise ValueError(
                f"{path} does not fit the policy: its {name} is missing or has another shape. "
                "Have the model's sites or the transform's width changed since it was saved?"
            )
        leaves.append(dataset[name].values.astype(example.dtype))
    return jax.device_put(jax.tree.unflatten(jax.tree.structure(like), leaves))
