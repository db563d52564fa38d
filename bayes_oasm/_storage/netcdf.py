"""The package's files: netCDF, each with a kind and a format version."""

from collections.abc import Iterator
from contextlib import contextmanager
from lzma import LZMAError
from pathlib import Path

import xarray as xr

from bayes_oasm._base.system import replacing
from bayes_oasm._base.user_code import ExplainedError

VERSIONS = {"results": 3, "agent": 2}  # the newest of each kind


def write(path: Path, kind: str, dataset: xr.Dataset) -> None:
    """Write the file whole, or leave what was there."""
    dataset = dataset.assign_attrs(format=f"bayes-oasm {kind}", format_version=VERSIONS[kind])
    large = [
        name
        for name, values in dataset.data_vars.items()
        if values.size > 1000 and values.dtype.kind in "biuf"
    ]
    encoding = {name: {"zlib": True, "complevel": 1, "fletcher32": True} for name in large}
    # Built in memory, since HDF5 does not recover from a disk that fills up under it.
    image = dataset.to_netcdf(engine="h5netcdf", encoding=encoding)
    with replacing(path) as temporary:
        temporary.write_bytes(image)


def read(path: Path) -> tuple[str, xr.Dataset]:
    """Return the kind and the contents of a file of this or any earlier format version."""
    if not path.is_file():
        cause = "it is a folder" if path.is_dir() else "there is no such file"
        raise ValueError(f"cannot read {path}: {cause}")
    try:
        dataset = xr.load_dataset(path, engine="h5netcdf")
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise ValueError(
            f"cannot read {path}: it is damaged, cut short, or not a netCDF-4 file ({error})"
        ) from error
    name, _, kind = str(dataset.attrs.pop("format", None)).partition(" ")
    if name != "bayes-oasm" or kind not in VERSIONS:
        raise ValueError(f"{path} is a netCDF file, but not one of bayes-oasm's results or agents")
    with unpacking(path):
        version = int(dataset.attrs.pop("format_version"))
    if version > VERSIONS[kind]:
        raise ValueError(
            f"{path} has format version {version}, and this release reads up to {VERSIONS[kind]}. "
            "Upgrade bayes-oasm."
        )
    return kind, dataset.drop_encoding()


@contextmanager
def unpacking(path: Path) -> Iterator[None]:
    """Report a part that is missing or malformed as damage to the file."""
    try:
        yield
    except ExplainedError:
        raise
    except (KeyError, IndexError, ValueError, TypeError, LZMAError) as error:
        raise ValueError(f"{path} is damaged: {type(error).__name__} {error}") from error
