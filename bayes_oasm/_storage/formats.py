"""Results and objectives as netCDF variables. `docs/results.md` describes them."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import xarray as xr

from bayes_oasm._base.user_code import name_of
from bayes_oasm._inference.nuts import SUMMARY_WINDOW
from bayes_oasm._objectives import custom
from bayes_oasm._objectives.base import BaseObjective, MatrixObjective
from bayes_oasm._objectives.coverage import Coverage
from bayes_oasm._objectives.graded import FacilityLocation, ProbabilisticCoverage
from bayes_oasm._objectives.top import TopK
from bayes_oasm._statistics import Timings
from bayes_oasm._storage import netcdf

_AXES = ("policy", "run", "episode", "pick")
_REQUIRED = {
    **dict.fromkeys(("item", "state", "predicted"), _AXES),
    **dict.fromkeys(("reward", "status", "divergences"), _AXES[:3]),
    "oracle_reward": ("run", "episode"),
    "features": ("candidate", "feature"),
    "chance": ("run", "candidate"),
}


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
    _check_results(dataset, settings)
    # Before version 3 these two were not saved, and follow from the states' name and the windows.
    kind, windows = settings["states"]["type"], settings.get("windows", {})
    facts = {"from_prior": kind == "PriorStates", "population": kind == "PopulationStates"}
    settings.setdefault("truth", facts)
    settings.setdefault("summaries", [name for name in windows if windows[name] == SUMMARY_WINDOW])
    data, objective = take_objective(dataset)
    return data, settings, timings, objective


_MATRICES = {kind.__name__: kind for kind in (Coverage, FacilityLocation, ProbabilisticCoverage)}


def _check_results(data: xr.Dataset, settings: dict[str, Any]) -> None:
    """Raise unless the data are the first runs and episodes of some of the saved policies."""
    for name, axes in _REQUIRED.items():
        if data[name].dims != axes or not data[name].size:
            raise ValueError(f"its {name} must have the axes {axes}, not {dict(data[name].sizes)}")
    for axis, first in (("run", 0), ("episode", 1), ("pick", 1)):
        numbers = data[axis].values
        if axis not in data.coords or (numbers != first + np.arange(len(numbers))).any():
            raise ValueError(
                f"its {axis}s run from {numbers[0]} to {numbers[-1]}, and every figure needs them "
                f"to count up from {first}. Load the whole file, and select from `results.data`"
            )
    names, items = data["policy"].values.tolist(), np.sort(data["item"].values)
    if len(set(names)) < len(names) or set(names) - set(settings["policies"]):
        raise ValueError(f"its policies {names} are not those that were run")
    if data.sizes["episode"] > settings["episodes"]:
        raise ValueError(f"it has more than the {settings['episodes']} episodes that were run")
    if items.min() < 0 or items.max() >= data.sizes["candidate"] or not np.diff(items).all():
        raise ValueError("some of its picks are no items, or repeat within an episode")


def with_objective(dataset: xr.Dataset, objective: BaseObjective) -> xr.Dataset:
    """Return the dataset with the objective's variables, and its kind as an attribute."""
    parts: dict[str, Any] = {}
    about: dict[str, Any]
    if isinstance(objective, MatrixObjective):
        matrix, labels = objective.matrix, objective.element_labels
        name = next(name for name, kind in _MATRICES.items() if isinstance(objective, kind))
        about = {"type": name, "elements": None if labels is None else labels.tolist()}
        parts = {
            "count": ("candidate", np.diff(matrix.indptr).astype(np.int64)),
            "element": ("objective_entry", matrix.indices.astype(np.int64)),
            "weight": ("element", objective.weights),
            "miss": objective.miss,
        }
        if not isinstance(objective, Coverage):
            parts["strength"] = ("objective_entry", matrix.data)
    elif isinstance(objective, TopK):
        about, parts = {"type": "TopK"}, {"miss": objective.miss}
        if objective.sized_by_data:
            parts["weight"] = ("candidate", objective.steps.values)
    else:
        about = {"type": "Objective", "function": name_of(custom.code_of(objective))}
    variables = {f"objective_{name}": part for name, part in parts.items()}
    return dataset.assign(variables).assign_attrs(objective=json.dumps(about))


def take_objective(dataset: xr.Dataset) -> tuple[xr.Dataset, BaseObjective]:
    """Undo `with_objective`. Results of format version 1 name no kind, and hold a coverage."""
    about = json.loads(dataset.attrs.pop("objective", '{"type": "Coverage"}'))
    names = [name for name in map(str, dataset) if name.startswith("objective_")]
    parts: dict[str, Any] = {
        name.removeprefix("objective_"): dataset[name].values for name in names
    }
    count, rest = dataset.sizes["candidate"], dataset.drop_vars(names)
    if about["type"] == "Objective":
        return rest, custom.missing_objective(about["function"], count)
    if about["type"] == "TopK":
        return rest, TopK(parts.get("weight"), parts["miss"]).for_items(count, None)
    entries = parts.get("strength", np.ones(len(parts["element"]), bool)), parts["element"]
    starts = np.concatenate([[0], np.cumsum(parts["count"])])
    matrix = scipy.sparse.csr_array((*entries, starts), shape=(count, len(parts["weight"])))
    matrix.check_format()
    objective = _MATRICES[about["type"]](matrix, parts["weight"], parts["miss"])
    return rest, objective.with_element_labels(about.get("elements"))
