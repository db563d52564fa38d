"""The results file. `docs/results.md` describes it."""

import json
from pathlib import Path
from typing import Any

import xarray as xr

from bayes_oasm._inference.nuts import SUMMARY_WINDOW
from bayes_oasm._objectives.base import BaseObjective
from bayes_oasm._statistics import Timings
from bayes_oasm._storage import netcdf
from bayes_oasm._storage.objectives import take_objective, with_objective

_REQUIRED = (
    *("item", "state", "predicted", "reward", "status", "divergences"),
    *("oracle_reward", "features", "chance"),
)


def write_results(
    path: Path,
    data: xr.Dataset,
    settings: dict[str, Any],
    timings: Timings,
    objective: BaseObjective,
) -> None:
    """Write the file whole, or leave what was there."""
    attributes = {"settings": json.dumps(settings), "timings": json.dumps(timings)}
    netcdf.write(path, "results", with_objective(data, objective).assign_attrs(attributes))


def unpack_results(
    dataset: xr.Dataset,
) -> tuple[xr.Dataset, dict[str, Any], Timings, BaseObjective]:
    """Return what `write_results` was given, from a file of any format version."""
    if missing := [name for name in _REQUIRED if name not in dataset]:
        raise KeyError(*missing)
    settings, timings = (json.loads(dataset.attrs.pop(name)) for name in ("settings", "timings"))
    # Before version 3, only the states' name told these facts, and a window that of summaries.
    kind, windows = settings["states"]["type"], settings.get("windows", {})
    facts = {"from_prior": kind == "PriorStates", "population": kind == "PopulationStates"}
    settings.setdefault("truth", facts)
    settings.setdefault("summaries", [name for name in windows if windows[name] == SUMMARY_WINDOW])
    data, objective = take_objective(dataset)
    return data, settings, timings, objective
