"""The package's files: netCDF with a kind and a format version, and settings as JSON.

A CRC at the file's end finds damage before HDF5 reads it. A program that edits the file drops that
ending, so each variable has a checksum too, by which an edit is named and told from a harmless cut.
"""

import dataclasses
import functools
import io
import json
import re
import zlib
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from lzma import LZMAError
from pathlib import Path
from typing import Any, NamedTuple

import h5netcdf
import h5py
import jax
import numpy as np
import scipy.sparse
import xarray as xr

from bayes_oasm.algorithm import NO_PICK
from bayes_oasm.features import AdaptiveFeatures, Interactions
from bayes_oasm.inference.counts import Counts
from bayes_oasm.inference.hierarchical.inference import Hierarchical
from bayes_oasm.inference.laplace import Laplace
from bayes_oasm.inference.nuts import NUTS, SUMMARY_WINDOW
from bayes_oasm.inference.ridge import Ridge
from bayes_oasm.inference.svi import SVI
from bayes_oasm.objectives import custom
from bayes_oasm.objectives.base import BaseObjective, MatrixObjective
from bayes_oasm.objectives.coverage import Coverage
from bayes_oasm.objectives.graded import FacilityLocation, ProbabilisticCoverage, TopK
from bayes_oasm.policies.baselines import OASM, EpsilonGreedy
from bayes_oasm.policies.bayesian import BayesUCB, HierarchicalThompson, MixtureUCB, Thompson
from bayes_oasm.policies.linoasm import LinOASM
from bayes_oasm.policies.policy import BasePolicy, Policy
from bayes_oasm.protocols import Inference, States
from bayes_oasm.runtime.checks import Labels
from bayes_oasm.runtime.component import (
    Component,
    constructor_settings,
    is_user_component,
    key_bits,
    settings_of,
)
from bayes_oasm.runtime.system import replacing
from bayes_oasm.runtime.tracing import ExplainedError, MissingCode, name_of
from bayes_oasm.statistics import Timings
from bayes_oasm.variants.baselines import BetaDraw, BetaQuantile, ConstantIndex
from bayes_oasm.variants.hierarchical import GramBonus, PenalisedHierarchical
from bayes_oasm.variants.optimism import (
    EllipsoidBound,
    HessianBonus,
    InformationDirected,
    RandomisedBound,
)
from bayes_oasm.variants.samplers import ChainState, LangevinChain, PerturbedEnsemble
from bayes_oasm.variants.thompson import (
    DrawPerPick,
    OptimisticDraw,
    PerturbedHistory,
    PerturbedLeader,
)

Code = Mapping[str, list[Any]]  # the user's functions, classes and objects, by name

VERSIONS = {"results": 5, "agent": 5, "fit": 2}  # the newest of each kind
_CHECKED_SINCE = {"results": 3, "agent": 2, "fit": 1}
_MAY_BE_CUT = {"policy", "run", "episode"}
# After it comes the CRC of all that is before. netCDF readers ignore both, and writers drop them.
_END = b"bayes-oasm CRC"
_UNSAVABLE = re.compile(r"[\x00\ud800-\udfff]")
_AXES = ("policy", "run", "episode", "pick")
_REQUIRED = {
    **dict.fromkeys(("item", "state", "answered", "predicted"), _AXES),
    **dict.fromkeys(("reward", "status", "divergences"), _AXES[:3]),
    "oracle_reward": ("run", "episode"),
    "features": ("candidate", "feature"),
    "chance": ("run", "candidate"),
}

# These classes' names are part of the file formats.
_MATRICES = {kind.__name__: kind for kind in (Coverage, FacilityLocation, ProbabilisticCoverage)}
_BUILT_IN = {
    kind.__name__: kind
    for kinds in (
        (Policy, LinOASM, Thompson, HierarchicalThompson, BayesUCB, MixtureUCB),
        (OASM, EpsilonGreedy),
        (Counts, Ridge, Laplace, NUTS, SVI, Hierarchical),
        (AdaptiveFeatures, Interactions),
        (BetaDraw, BetaQuantile, ConstantIndex),
        (EllipsoidBound, HessianBonus, InformationDirected, RandomisedBound),
        (PenalisedHierarchical, GramBonus),
        (ChainState, LangevinChain, PerturbedEnsemble),
        (DrawPerPick, OptimisticDraw, PerturbedHistory, PerturbedLeader),
    )
    for kind in kinds
}


def write(path: Path, kind: str, dataset: xr.Dataset) -> None:
    """Write the file whole, or leave what was there."""
    dataset = dataset.assign_attrs(format=f"bayes-oasm {kind}", format_version=VERSIONS[kind])
    dataset.attrs["checksums"] = json.dumps(_checksums(dataset))
    large = [
        name
        for name, values in dataset.data_vars.items()
        if values.size > 1000 and values.dtype.kind in "biuf"
    ]
    encoding = {name: {"zlib": True, "complevel": 1} for name in large}
    # Built in memory, since HDF5 does not recover from a disk that fills up under it.
    # `to_netcdf` would do the same, but first import Dask's scheduler if that is installed.
    with h5netcdf.File(buffer := io.BytesIO(), "w") as file:
        dataset.dump_to_store(xr.backends.H5NetCDFStore(file, lock=False), encoding=encoding)
    image = buffer.getvalue()
    with replacing(path) as temporary:
        temporary.write_bytes(image + _END + zlib.crc32(image).to_bytes(4))


def read(path: Path) -> tuple[str, xr.Dataset]:
    """Return the kind and the contents of a file of this or any earlier format version."""
    if not path.is_file():
        cause = "it is a folder" if path.is_dir() else "there is no such file"
        raise ValueError(f"cannot read {path}: {cause}")
    try:
        _check_bytes(path)
        dataset = xr.load_dataset(path, engine="h5netcdf")
    except BlockingIOError as error:
        cause = "another program has it open for writing, and has locked it"
        raise ValueError(f"cannot read {path}: {cause}") from error
    except PermissionError as error:
        raise ValueError(f"cannot read {path}: permission denied") from error
    except (OSError, ValueError, KeyError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"cannot read {path}: it is damaged, cut short, or not a netCDF-4 file ({error})"
        ) from error
    name, _, kind = str(dataset.attrs.pop("format", None)).partition(" ")
    if name != "bayes-oasm" or kind not in VERSIONS:
        raise ValueError(f"{path} is a netCDF file, but not one that bayes-oasm saved")
    with unpacking(path):
        version = int(dataset.attrs.pop("format_version"))
    if version > VERSIONS[kind]:
        raise ValueError(
            f"{path} has format version {version}, and this release reads up to {VERSIONS[kind]}. "
            "Upgrade bayes-oasm."
        )
    if version >= _CHECKED_SINCE[kind]:
        with unpacking(path):
            listed = dict(json.loads(dataset.attrs.pop("checksums"))).items()
            saved = {name: _Checksum(dict(sizes), crc) for name, (sizes, crc) in listed}
        if edit := _first_edit(saved, _checksums(dataset)):
            raise ValueError(f"{path} is damaged or was edited: {edit}")
    if kind == "results" and version < 5:  # in which every pick was answered
        for name in [x for x in map(str, dataset) if re.fullmatch(r"(log\d+_)?state", x)]:
            dataset[name.replace("state", "answered")] = xr.ones_like(dataset[name])
    return kind, dataset.drop_encoding()


def from_arrays(about: Mapping[str, object], arrays: Mapping[str, Any]) -> xr.Dataset:
    """Return a dataset of plain values, and of those arrays that are not None."""
    variables = {
        name: ([f"size{n}_{axis}" for axis, n in enumerate(np.shape(x))], np.asarray(x))
        for name, x in arrays.items()
        if x is not None
    }
    # Text, so that no label or setting can be of a type that netCDF lacks.
    text = json.dumps(about, default=lambda value: value.tolist()).encode()
    return xr.Dataset(variables | {"about": ("about_byte", np.frombuffer(text, np.uint8))})


def to_arrays(dataset: xr.Dataset) -> tuple[dict[str, Any], dict[str, Any]]:
    """Undo `from_arrays`."""
    arrays = {str(name): x.values for name, x in dataset.items()}
    return json.loads(arrays.pop("about").tobytes()), arrays


def check_labels(labels: Labels | None) -> None:
    """Refuse labels that a file cannot hold, before any work rests on them."""
    if labels is not None and labels.dtype.kind == "U":
        for label in filter(_UNSAVABLE.search, labels.tolist()):
            raise ValueError(
                f"the label {label!a} cannot be saved, since it has a NUL character or half of a "
                "surrogate pair. It may have been read in a wrong encoding"
            )


def _check_bytes(path: Path) -> None:
    """Find damage before HDF5 reads on, since one wrong bit can keep it busy for ever."""
    with h5py.File(path):  # which fails if the file is locked
        data, end = memoryview(path.read_bytes()), -len(_END) - 4
    if data[end:-4] == _END and data[-4:] != zlib.crc32(data[:end]).to_bytes(4):
        raise ValueError("its bytes have changed since it was saved")


class _Checksum(NamedTuple):
    sizes: dict[Hashable, int]
    crc: int


def _checksums(dataset: xr.Dataset) -> dict[str, _Checksum]:
    """Return that of every variable and attribute."""
    found = {
        str(name): _Checksum(dict(variable.sizes), _crc(variable.values))
        for name, variable in dataset.variables.items()
    }
    for name, value in dataset.attrs.items():
        if not name.startswith("format"):
            found[f"attribute {name}"] = _Checksum({}, _crc(np.array(value)))
    return found


def _crc(values: np.ndarray) -> int:
    if values.dtype.kind in "biuf":
        return zlib.crc32(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
    return zlib.crc32(json.dumps(values.tolist(), default=str).encode())


def _first_edit(saved: dict[str, _Checksum], found: dict[str, _Checksum]) -> str | None:
    """Say which part has changed. Results that were cut are checked by what they must hold."""
    for name, then in saved.items():
        if (now := found.get(name)) is None:
            return f"it has lost its {name}"
        for axis, size in then.sizes.items():
            left = now.sizes.get(axis, 0)
            if left > size or (left < size and axis not in _MAY_BE_CUT):
                return f"its {name} has another {axis} axis than was saved"
        if now.sizes == then.sizes and now.crc != then.crc:
            return f"its {name} has changed"
    return None


@contextmanager
def unpacking(path: Path) -> Iterator[None]:
    """Report a part that is missing or malformed as damage to the file."""
    try:
        yield
    except ExplainedError:
        raise
    except (KeyError, IndexError, ValueError, TypeError, LZMAError) as error:
        cause = error if type(error) is ValueError else f"{type(error).__name__} {error}"
        raise ValueError(f"{path} is damaged: {cause}") from error


def write_results(
    path: Path,
    data: xr.Dataset,
    settings: dict[str, Any],
    timings: Timings,
    objective: BaseObjective,
) -> None:
    """Write the file whole, or leave what was there."""
    attributes = {"settings": json.dumps(settings), "timings": json.dumps(timings)}
    write(path, "results", with_objective(data, objective).assign_attrs(attributes))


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
    repeated = (np.diff(items) == 0) & (items[..., 1:] != NO_PICK)
    if items.min() < NO_PICK or items.max() >= data.sizes["candidate"] or repeated.any():
        raise ValueError("some of its picks are no items, or repeat within an episode")
    if np.any(data["answered"].values & (data["item"].values == NO_PICK)):
        raise ValueError("some of its picks are no items, yet have an answer")


def with_objective(dataset: xr.Dataset, objective: BaseObjective) -> xr.Dataset:
    """Return the dataset with the objective's variables, and its kind as an attribute."""
    parts: dict[str, object] = {}
    about: dict[str, object]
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
    elements, weights = parts["element"], parts["weight"]
    strengths = parts.get("strength", np.ones(len(elements), bool))
    starts = np.concatenate([[0], np.cumsum(parts["count"])])
    matrix = scipy.sparse.csr_array((strengths, elements, starts), shape=(count, len(weights)))
    matrix.check_format()
    objective = _MATRICES[about["type"]](matrix, weights, parts["miss"])
    return rest, objective.with_element_labels(about.get("elements"))


def describe(value: Any) -> Any:
    """Return a component or one of its settings as plain values."""
    if isinstance(value, MissingCode) and value.saved:
        return value.saved
    if isinstance(value, Component):
        settings = value.describe() if isinstance(value, States) else settings_of(value)
        about: dict[str, object] = {"type": name_of(type(value))}
        if is_user_component(value):
            about["own_code"] = True
        return about | {
            f"{name}_" if name in about else name: describe(x) for name, x in settings.items()
        }
    if isinstance(value, functools.partial) and value.keywords:
        keywords = {name: describe(x) for name, x in value.keywords.items()}
        return {"function": name_of(value), "keywords": keywords}
    if callable(value):
        return {"function": name_of(value)}
    value = np.asarray(key_bits(value)) if isinstance(value, jax.Array) else value
    value = value.item() if getattr(value, "shape", None) == () else value
    if isinstance(value, list | tuple) and len(value) <= 100:
        return [describe(part) for part in value]
    if isinstance(value, int | float | str | None):
        return value
    return f"<{type(value).__name__}, CRC {zlib.crc32(_content(value))}>"


def _content(value: object) -> bytes:
    """Return what tells apart settings that are not saved in full, but not by rounding."""
    if isinstance(value, np.ndarray) and value.dtype != object:
        with np.errstate(over="ignore"):
            return (value.astype("f4") if value.dtype.kind == "f" else value).tobytes()
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        value = sorted(value.items(), key=lambda item: str(item[0]))
    return json.dumps([*map(describe, value)] if isinstance(value, list | tuple) else None).encode()


def matches_saved(saved: object, given: object) -> bool:
    """Tell whether a description is the saved one. A later release may have more settings."""
    if isinstance(saved, dict) and isinstance(given, dict):
        return all(name in given and matches_saved(x, given[name]) for name, x in saved.items())
    return json.dumps(saved) == json.dumps(given) or bool(saved == given)  # NaN too


def restore_policy(saved: dict[str, Any], code: Code) -> BasePolicy:
    """Undo `describe`, with `MissingCode` for each of the user's parts that `code` lacks."""
    if not isinstance(policy := restore(saved, code), MissingCode):
        return policy
    # A user's subclass of a policy. Its settings still say which inference it had.
    inference: Inference = Counts()
    if "inference" in saved:
        inference = restore(saved["inference"], code)
    elif "regularization" in saved:
        inference = Ridge(**{name: saved[name] for name in settings_of(Ridge()) if name in saved})
    elif "prior_scale" in saved:
        inference = Laplace(prior_scale=saved["prior_scale"])
    return Policy(inference, policy, restore(saved.get("transform"), code))


def code_in(parts: Iterable[object]) -> Code:
    """Return the functions and components among these, and among their settings, by name."""
    pending, code = list(parts), dict[str, list[Any]]()
    while pending:
        if isinstance(part := pending.pop(), Component):
            pending += settings_of(part).values()
        if callable(part) or isinstance(part, Component):
            code.setdefault(name_of(part), []).append(part)
    return code


def restore(saved: Any, code: Code) -> Any:
    """Undo `describe` for any part."""
    if not isinstance(saved, dict):
        return saved
    if "type" not in saved:
        return _restore_function(saved, code)
    name = str(saved["type"])
    settings = {k: restore(x, code) for k, x in saved.items() if k not in ("type", "own_code")}
    if name in _BUILT_IN and not saved.get("own_code"):
        return _BUILT_IN[name](**settings)
    if name not in code:
        return MissingCode(name, saved)
    for given in code[name]:
        with suppress(TypeError, ValueError):
            if isinstance(given, type):
                taken = constructor_settings(given)
                # What a file holds only as a name or a placeholder keeps the class's default.
                given = given(**{k: settings[k] for k in taken if _in_full(settings, k)})
            if matches_saved(saved, describe(given)):
                return given
    raise ExplainedError(
        f"your {name!r} does not have the settings that were saved, {saved}. Name an object that "
        "has them, such as the policy that was run"
    )


def _restore_function(saved: dict[str, Any], code: Code) -> Any:
    """Return the user's function of that name, with the keywords that were saved."""
    if (name := str(saved["function"])) not in code:
        return MissingCode(name, saved)
    given = code[name][-1]
    if "keywords" not in saved or matches_saved(saved, describe(given)):
        return given
    keywords = {k: restore(x, code) for k, x in saved["keywords"].items()}
    given = functools.partial(given, **{k: x for k, x in keywords.items() if _in_full(keywords, k)})
    if not matches_saved(saved, describe(given)):
        raise ExplainedError(
            f"your {name!r} was run with {saved['keywords']}, which the file does not hold in "
            "full. Name the policy that was run"
        )
    return given


def _in_full(settings: dict[str, Any], name: str) -> bool:
    value = settings.get(name, "<absent>")
    return not isinstance(value, MissingCode) and not str(value).startswith("<")
