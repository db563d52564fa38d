"""Finished cells on the disk: a results file, and a note that is written after it.

The note has each run's figures and a checksum of itself and the results. A cell is finished only
if that holds, so a file that is torn, damaged or left without its note is never opened.
"""

import hashlib
import json
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import xarray as xr

from bayes_oasm import _statistics as statistics
from bayes_oasm._base.system import replacing, writable_folder
from bayes_oasm._problem import objective_in
from bayes_oasm._storage.results import write_results
from bayes_oasm._sweep.job import CellResults, name_in_file
from bayes_oasm._sweep.plan import Cell

FORMAT = 2
_ABANDONED_SECONDS = 3600  # a younger partial file may be another sweep's


class CellSummary(NamedTuple):
    """What the tables need of a finished cell."""

    figures: dict[str, list[float]]  # a value for each run
    warnings: list[str]
    warning_kinds: list[str]


class Store:
    """A folder of cells, named by their keys."""

    def __init__(self, folder: Path) -> None:
        self._folder = writable_folder(folder)
        for path in self._folder.glob(".*.partial.*"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    path.unlink()

    def find(self, cell: Cell) -> CellSummary | None:
        """Return the cell's note, if it is finished, whole and of a known format."""
        try:
            saved = json.loads(self._path(cell, "json").read_bytes())
            parts = [saved[name] for name in CellSummary._fields[: 1 + saved["format_version"]]]
            whole = 0 < saved["format_version"] <= FORMAT and saved["checksum"] == self._sum(
                cell, parts
            )
        except (OSError, ValueError, KeyError, TypeError):
            return None
        if whole and saved["format_version"] == 1:  # only the features got a DataWarning
            parts.append(
                [
                    "DataWarning" if x.startswith("features") else "NumericalWarning"
                    for x in parts[1]
                ]
            )
        return CellSummary(*parts) if whole and cell.reusable else None

    def keep(self, cell: Cell, contents: CellResults) -> CellSummary:
        """Save what a worker sent back."""
        name = name_in_file(cell.pair.policy)
        write_results(self._path(cell, "nc"), *contents, objective_in(cell.pair.problem))
        warnings = [words.removeprefix(f"{name}: ") for words in contents.settings["warnings"]]
        note = CellSummary(_figures(contents.data), warnings, contents.settings["warning_kinds"])
        saved = {"format": "bayes-oasm cell", "format_version": FORMAT, **note._asdict()}
        with replacing(self._path(cell, "json")) as path:
            path.write_text(json.dumps(saved | {"checksum": self._sum(cell, note)}), "ascii")
        return note

    def _path(self, cell: Cell, suffix: str) -> Path:
        return self._folder / f"{cell.key}.{suffix}"

    def _sum(self, cell: Cell, note: Sequence[Any]) -> str:
        with self._path(cell, "nc").open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        digest.update(json.dumps([cell.key, note]).encode())
        return digest.hexdigest()


def _figures(data: xr.Dataset) -> dict[str, Any]:
    data = data.isel(policy=0)
    figures = {
        "per_step_return": statistics.per_step_return(data).isel(episode=-1),
        "regret": statistics.regret(data).isel(episode=-1),
        "oracle_return": data["oracle_reward"].mean("episode"),
        "divergences": data["divergences"].sum("episode"),
        "failures": (data["status"] != 0).sum("episode"),
    }
    # The sums pass over a NaN, which must not look like a reward of nothing.
    known = data["reward"].notnull().all("episode") & data["oracle_reward"].notnull().all("episode")
    for name in ("per_step_return", "regret", "oracle_return"):
        figures[name] = figures[name].where(known)
    return {name: values.values.tolist() for name, values in figures.items()}
