"""The files of a study's cells, which are played only if they are missing."""

import hashlib
import json
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import xarray as xr
from tqdm import tqdm

from bayes_oasm import statistics
from bayes_oasm.problem import objective_in
from bayes_oasm.runtime.system import replacing, writable_folder
from bayes_oasm.storage import describe, write_results
from bayes_oasm.studies.cells import Cells, Note
from bayes_oasm.studies.identity import Cell
from bayes_oasm.studies.study import Study
from bayes_oasm.studies.workers import (
    AnyExecutor,
    Outcome,
    Played,
    name_in_file,
    play_cells,
)

_FORMAT = 3
_CURVE = 50  # points
_ABANDONED_SECONDS = 3600  # a younger partial file may be another sweep's


class Store:
    """A study's folder of cells, named by their keys. It plays those that it lacks.

    A finished cell is a note, and with `keeps_results` a file of results that is written before
    it. The note has a checksum of itself and the results. So a file that is torn, damaged or left
    without its note is never opened.
    """

    def __init__(self, out: Path, *, keeps_results: bool = True) -> None:
        self._out, self._keeps_results = out, keeps_results
        self._folder = writable_folder(out / "cells")
        self._notes: dict[str, Note] = {}
        self._failures: dict[str, str] = {}
        self._found: set[str] = set()
        for path in self._folder.glob(".*.partial.*"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    path.unlink()

    def run(
        self, study: Study, planned: list[Cell], executor: AnyExecutor, progress: bool
    ) -> Cells:
        """Play the cells that are neither finished nor failed, until Ctrl-C, and keep each."""
        distinct, missing = {cell.key: cell for cell in planned}, []
        for key in (
            key for key in distinct if key not in self._notes and key not in self._failures
        ):
            if note := self._find(distinct[key]):
                self._notes[key] = note
                self._found.add(key)
            else:
                missing.append(distinct[key])

        def finish(cell: Cell, outcome: Outcome) -> None:
            if isinstance(outcome, Played):
                self._notes[cell.key] = self._keep(cell, outcome)
            else:
                self._failures[cell.key] = outcome
                bar.set_postfix_str(f"failed: {cell}", refresh=False)
            bar.update()

        if missing:
            total, done = len(distinct), len(distinct) - len(missing)
            bar = tqdm(desc="cells", total=total, initial=done, leave=None, disable=not progress)
            with suppress(KeyboardInterrupt), bar:
                play_cells(missing, executor, finish)
        return self.cells(study, planned)

    def cells(self, study: Study, planned: list[Cell]) -> Cells:
        """Return what has become of these cells."""
        return Cells(study, planned, self._notes, self._failures, self._found, self._out)

    def _find(self, cell: Cell) -> Note | None:
        """Return the cell's note, if it is finished, whole and of this format."""
        try:
            saved = json.loads(self._path(cell, "json").read_bytes())
            note = Note(**{name: saved[name] for name in Note._fields})
            whole = (saved["format_version"], saved["checksum"]) == (_FORMAT, self._sum(cell, note))
        except (OSError, ValueError, KeyError, TypeError):
            return None
        enough = note.has_results or not self._keeps_results
        return note if whole and enough and cell.reusable else None

    def _keep(self, cell: Cell, played: Played) -> Note:
        """Save what a worker sent back."""
        pair, settings = cell.pair, played.settings
        if pair.arguments:
            settings = settings | {"arguments": {k: describe(x) for k, x in pair.arguments.items()}}
        if self._keeps_results:
            objective = objective_in(pair.problem)
            write_results(self._path(cell, "nc"), played.data, settings, played.timings, objective)
        start = f"{name_in_file(pair.policy)}: "  # the study has its own name for the policy
        note = Note(
            figures=_figures(played.data),
            warnings=[words.removeprefix(start) for words in settings["warnings"]],
            warning_kinds=settings["warning_kinds"],
            curve=_curve(played.data),
            has_results=self._keeps_results,
        )
        saved = {"format": "bayes-oasm cell", "format_version": _FORMAT, **note._asdict()}
        with replacing(self._path(cell, "json")) as path:
            path.write_text(json.dumps(saved | {"checksum": self._sum(cell, note)}), "ascii")
        return note

    def _path(self, cell: Cell, suffix: str) -> Path:
        return self._folder / f"{cell.key}.{suffix}"

    def _sum(self, cell: Cell, note: Note) -> str:
        digest = hashlib.sha256()
        if note.has_results:
            with self._path(cell, "nc").open("rb") as file:
                digest = hashlib.file_digest(file, "sha256")
        digest.update(json.dumps([cell.key, note]).encode())
        return digest.hexdigest()


def _curve(data: xr.Dataset) -> dict[str, list[float]]:
    episodes = np.unique(np.linspace(1, data.sizes["episode"], _CURVE).round().astype(int))
    regrets = statistics.regret(data).values[0][:, episodes - 1]
    curve = {"episode": episodes, "mean": regrets.mean(axis=0), "square": np.mean(regrets**2, 0)}
    return {name: values.tolist() for name, values in curve.items()}


def _figures(data: xr.Dataset) -> dict[str, list[float]]:
    data = data.isel(policy=0)
    last_quarter = data.isel(episode=slice(3 * data.sizes["episode"] // 4, None))
    figures = {
        "per_step_return": statistics.per_step_return(data).isel(episode=-1),
        "regret": statistics.regret(data).isel(episode=-1),
        "oracle_return": data["oracle_reward"].mean("episode"),
        "late_regret": (last_quarter["oracle_reward"] - last_quarter["reward"]).mean("episode"),
        "divergences": data["divergences"].sum("episode"),
        "failures": (data["status"] != 0).sum("episode"),
    }
    # The sums pass over a NaN, which must not look like a reward of nothing.
    known = data["reward"].notnull().all("episode") & data["oracle_reward"].notnull().all("episode")
    for name in ("per_step_return", "regret", "oracle_return"):
        figures[name] = figures[name].where(known)
    return {name: values.values.tolist() for name, values in figures.items()}
