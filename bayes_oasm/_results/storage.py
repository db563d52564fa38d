"""The results file: netCDF, with a format version. `docs/results.md` describes it."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import xarray as xr

from bayes_oasm._core.files import replacing
from bayes_oasm._objectives.coverage import Coverage

_FORMAT = "bayes-oasm results"
_VERSION = 1
_REQUIRED = (
    *("item", "state", "predicted", "reward", "status", "divergences"),
    *("oracle_reward", "features", "chance"),
)


class Contents(NamedTuple):
    """All that results hold, and so all that their file holds."""

    data: xr.Dataset
    settings: dict[str, Any]
    timings: dict[str, dict[str, float]]
    objective: Coverage


def write(path: Path, contents: Contents) -> None:
    """Write the file whole, or leave what was there."""
    covers = contents.objective.covers
    dataset = contents.data.assign(
        objective_count=("candidate", np.diff(covers.indptr).astype(np.int64)),
        objective_element=("objective_entry", covers.indices.astype(np.int64)),
        objective_weight=("element", contents.objective.weights),
        objective_miss=contents.objective.miss,
    ).assign_attrs(
        format=_FORMAT,
        format_version=_VERSION,
        settings=json.dumps(contents.settings),
        timings=json.dumps(contents.timings),
    )
    large = [name for name, values in dataset.data_vars.items() if values.size > 1000]
    encoding = {name: {"zlib": True, "complevel": 1, "fletcher32": True} for name in large}
    # Built in memory, since HDF5 does not recover from a disk that fills up under it.
    image = dataset.to_netcdf(engine="h5netcdf", encoding=encoding)
    with replacing(path) as temporary:
        temporary.write_bytes(image)


def read(path: Path) -> Contents:
    """Read a file of this or any earlier format version."""
    if not path.is_file():
        cause = "it is a folder" if path.is_dir() else "there is no such file"
        raise ValueError(f"cannot read {path}: {cause}")
    try:
        dataset = xr.load_dataset(path, engine="h5netcdf")
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise ValueError(
            f"cannot read {path}: it is damaged, cut short, or not a netCDF-4 file ({error})"
        ) from error
    if str(dataset.attrs.pop("format", None)) != _FORMAT:
        raise ValueError(f"{path} is a netCDF file, but not one of bayes-oasm's results")
    try:
        if (version := int(dataset.attrs.pop("format_version"))) <= _VERSION:
            return _contents(dataset)
    except (KeyError, ValueError, TypeError) as error:
        raise ValueError(f"{path} is damaged: {type(error).__name__} {error}") from error
    raise ValueError(
        f"{path} has format version {version}, and this release reads up to {_VERSION}. "
        "Upgrade bayes-oasm."
    )


def _contents(dataset: xr.Dataset) -> Contents:
    if missing := [name for name in _REQUIRED if name not in dataset]:
        raise KeyError(*missing)
    starts = np.concatenate([[0], np.cumsum(dataset["objective_count"].values)])
    elements, weights = dataset["objective_element"].values, dataset["objective_weight"].values
    covers = scipy.sparse.csr_array(
        (np.ones(len(elements), bool), elements, starts), shape=(len(starts) - 1, len(weights))
    )
    covers.check_format()
    objective = Coverage(covers, weights, dataset["objective_miss"].item())
    settings, timings = (json.loads(dataset.attrs.pop(name)) for name in ("settings", "timings"))
    data = dataset.drop_vars(
        [f"objective_{part}" for part in ("count", "element", "weight", "miss")]
    )
    return Contents(data.drop_encoding(), settings, timings, objective)
