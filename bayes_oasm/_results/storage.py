"""The results file. `docs/results.md` describes it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import xarray as xr

from bayes_oasm._objectives.base import BaseObjective
from bayes_oasm._objectives.stored import take_objective, with_objective
from bayes_oasm._policies import BasePolicy, restore_policy
from bayes_oasm._storage import netcdf

_REQUIRED = (
    *("item", "state", "predicted", "reward", "status", "divergences"),
    *("oracle_reward", "features", "chance"),
)


class Contents(NamedTuple):
    """All that results hold. Their file holds the same, but for users' code."""

    data: xr.Dataset
    settings: dict[str, Any]
    timings: dict[str, dict[str, float]]
    objective: BaseObjective
    policies: dict[str, BasePolicy]


def write(path: Path, contents: Contents) -> None:
    """Write the file whole, or leave what was there."""
    dataset = with_objective(contents.data, contents.objective).assign_attrs(
        settings=json.dumps(contents.settings), timings=json.dumps(contents.timings)
    )
    netcdf.write(path, "results", dataset)


def unpack(dataset: xr.Dataset, code: Mapping[str, Any]) -> Contents:
    """Return the contents of a file of any format version."""
    if missing := [name for name in _REQUIRED if name not in dataset]:
        raise KeyError(*missing)
    settings, timings = (json.loads(dataset.attrs.pop(name)) for name in ("settings", "timings"))
    data, objective = take_objective(dataset)
    policies = {name: restore_policy(saved, code) for name, saved in settings["policies"].items()}
    return Contents(data, settings, timings, objective, policies)
