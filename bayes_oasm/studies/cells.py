"""A study's cells once they have run: their outcomes, their tables, and their files."""

import hashlib
import json
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from tqdm import tqdm

from bayes_oasm import statistics
from bayes_oasm.problem import objective_in
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.status import warn
from bayes_oasm.runtime.system import replacing, writable_folder
from bayes_oasm.storage import describe, write_results
from bayes_oasm.studies.identity import Cell
from bayes_oasm.studies.study import Label, Point, Study
from bayes_oasm.studies.workers import (
    RECORDED_WARNINGS,
    AnyExecutor,
    Outcome,
    Played,
    name_in_file,
    play_cells,
)

METRICS = ("per_step_return", "regret")
_COUNTS = ("divergences", "failures")
_FIGURES = (*METRICS, "oracle_return", *_COUNTS)
_SUFFIXES = ("", "_se", "_low", "_high")
# The names of the other columns, of a board's table too.
_TAKEN = {
    *("problem", "policy", "episodes", "seed", "run", "runs", "missing_runs", "oracle_return"),
    *("warnings", "error", "cell", *_COUNTS),
    *("settings", "at_edge", "p_value", "p_adjusted", "verdict", "more_runs"),
    *(name + suffix for name in (*METRICS, "difference") for suffix in _SUFFIXES),
}
_NOT_RUN = "not run, since the sweep was interrupted"
_MOST_TOLD = 5  # warnings of one kind
_FORMAT = 2
_ABANDONED_SECONDS = 3600  # a younger partial file may be another sweep's


class Note(NamedTuple):
    """What the tables need of a finished cell."""

    figures: dict[str, list[float]]  # a value for each run
    warnings: list[str]
    warning_kinds: list[str]


class Columns(NamedTuple):
    """The column of each option that is an axis of some problem, or of some policy."""

    problem_axes: dict[str, str]
    policy_axes: dict[str, str]

    @classmethod
    def from_study(cls, study: Study) -> "Columns":
        policies = {
            axis: f"policy_{axis}" if axis in _TAKEN else axis
            for entry in study.policies
            for axis in entry.axes
        }
        problems = {
            axis: f"problem_{axis}" if axis in _TAKEN or axis in policies else axis
            for entry in study.problems
            for axis in entry.axes
        }
        return cls(problems, policies)

    @property
    def of_problem(self) -> list[str]:
        """The columns that policies have in common when they are compared."""
        return ["problem", *self.problem_axes.values(), "episodes"]

    @property
    def of_policy(self) -> list[str]:
        """The columns that tell policies apart."""
        return ["policy", *self.policy_axes.values()]


@dataclass(frozen=True)
class Cells:
    """What became of a study's cells. One with neither a note nor a failure was not run."""

    study: Study
    planned: list[Cell]
    notes: dict[str, Note]  # by key
    failures: dict[str, str]  # what went wrong, by key
    reused: int
    out: Path

    @classmethod
    def run(
        cls, study: Study, planned: list[Cell], out: Path, executor: AnyExecutor, progress: bool
    ) -> "Cells":
        """Play the cells that `out` lacks, until Ctrl-C, and keep each as it ends."""
        store = _Store(writable_folder(out) / "cells")
        distinct = {cell.key: cell for cell in planned}
        notes = {key: note for key, cell in distinct.items() if (note := store.find(cell))}
        reused, failures = len(notes), {}

        def finish(cell: Cell, outcome: Outcome) -> None:
            if isinstance(outcome, Played):
                notes[cell.key] = store.keep(cell, outcome)
            else:
                failures[cell.key] = outcome
                bar.set_postfix_str(f"failed: {cell}", refresh=False)
            bar.update()

        if missing := [cell for key, cell in distinct.items() if key not in notes]:
            bar = tqdm(desc="cells", total=len(distinct), initial=reused, disable=not progress)
            with suppress(KeyboardInterrupt), bar:
                play_cells(missing, executor, finish)
        return cls(study, planned, notes, failures, reused, out)

    @property
    def computed(self) -> int:
        return len(self.notes) - self.reused

    @property
    def interrupted(self) -> bool:
        return len(self.notes) + len(self.failures) < len({cell.key for cell in self.planned})

    @property
    def errors(self) -> dict[str, str]:
        """What went wrong, by the description of each failed cell."""
        failed = [cell for cell in self.planned if cell.key in self.failures]
        return {str(cell): self.failures[cell.key] for cell in failed}

    @property
    def columns(self) -> Columns:
        return Columns.from_study(self.study)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each cell and run. A cell that is not finished has its error instead."""
        rows, columns = [], self.columns
        for cell in self.planned:
            note, pair = self.notes.get(cell.key), cell.pair
            start = {
                "problem": pair.problem_point.entry.name,
                **_on_axes(pair.problem_point, columns.problem_axes),
                "episodes": cell.episodes,
                "policy": pair.policy_point.entry.name,
                **_on_axes(pair.policy_point, columns.policy_axes),
                "seed": cell.seed,
            }
            end = {
                "warnings": " ".join(note.warnings) if note else "",
                "error": "" if note else self.failures.get(cell.key, _NOT_RUN),
                "cell": f"cells/{cell.key}.nc" if note else "",
            }
            for run in range(cell.runs):
                figures = {name: note.figures[name][run] if note else np.nan for name in _FIGURES}
                rows.append(start | {"run": run} | figures | end)
        return _typed(pd.DataFrame(rows, dtype=object))

    def summary(self, baseline: str | None = None) -> pd.DataFrame:
        """Return a row for each point of the grid, over the runs of all seeds.

        Differences are from the best setting on each problem of that baseline, or of the study's.
        """
        baseline, columns = self.study.against(baseline).baseline, self.columns
        keys, rows = columns.of_problem + columns.of_policy, {}
        for _, on_problem in groups(self.table, columns.of_problem):
            # Every point has a row for each seed and run, in the same order.
            points = [runs for _, runs in groups(on_problem, columns.of_policy)]
            rivals = [runs for runs in points if runs["policy"].iloc[0] == baseline]
            base = min(rivals, key=lambda x: standing(x["regret"].to_numpy(float)), default=None)
            for runs in points:
                rows[runs.index[0]] = {key: runs[key].iloc[0] for key in keys} | _means(runs, base)
        summary = pd.DataFrame([rows[first] for first in sorted(rows)], dtype=object)
        return summary.astype(self.table.dtypes[keys].to_dict()).infer_objects()

    def warnings(self, category: type[Warning] = Warning) -> Iterator[str]:
        """Yield the finished cells' warnings of that category, each after its cell."""
        kinds = _names_below(category)
        for cell in self.planned:
            if note := self.notes.get(cell.key):
                for words, kind in zip(note.warnings, note.warning_kinds, strict=True):
                    if kind in kinds:
                        yield f"{cell}: {words}"

    def warn(self, file: str) -> None:
        """Pass on the first warnings and errors. `file` is the table that has them all."""

        def tell(messages: list[str], column: str, category: type[Warning]) -> None:
            for message in messages[:_MOST_TOLD]:
                warn(message, category)
            if (more := len(messages) - _MOST_TOLD) > 0:
                warn(f"{more} more are in the column {column!r} of {file}", category)

        for category in RECORDED_WARNINGS:
            tell(list(self.warnings(category)), "warnings", category)
        tell([f"{cell} failed: {why}" for cell, why in self.errors.items()], "error", UserWarning)
        if opaque := [cell for cell in self.planned if not cell.reusable]:
            warn(
                f"{opaque[0].pair} calls back into Python, where a change would go unseen, so such "
                "cells are run anew each time",
                UserWarning,
            )
        if self.interrupted:
            kept, count = sum(cell.key in self.notes for cell in self.planned), len(self.planned)
            warn(f"interrupted: {kept} of {count} cells are finished and kept", UserWarning)


def standing(regrets: Floats) -> tuple[int, float]:
    """Return what orders settings from the best: their runs without a result, then their mean."""
    known = np.isfinite(regrets)
    return int(np.sum(~known)), float(regrets[known].mean()) if known.any() else 0.0


def groups(table: pd.DataFrame, columns: list[str]) -> list[tuple[dict[str, Any], pd.DataFrame]]:
    """Return the rows that agree in these columns, in order, each with its values there."""
    places: dict[tuple[Any, ...], list[int]] = {}
    for place, row in enumerate(table[columns].astype(object).to_numpy().tolist()):
        places.setdefault(tuple(None if pd.isna(x) else x for x in row), []).append(place)
    return [
        ({n: x for n, x in zip(columns, key, strict=True) if x is not None}, table.iloc[own])
        for key, own in places.items()
    ]


def _on_axes(point: Point, columns: Mapping[str, str]) -> dict[str, Label | None]:
    return {column: point.labels.get(option) for option, column in columns.items()}


def _typed(table: pd.DataFrame) -> pd.DataFrame:
    """Keep whole numbers whole where some rows have none."""
    for name, column in table.items():
        given = column.dropna()
        if len(given) < len(column) and name not in _FIGURES and set(map(type, given)) == {int}:
            table[name] = column.astype("Int64")
    return table.infer_objects().astype(dict.fromkeys(_COUNTS, "Int64"))


def _means(runs: pd.DataFrame, base: pd.DataFrame | None) -> dict[str, float]:
    """Return a point's figures over its finished runs, and its difference from those of `base`."""
    done = (runs["error"] == "").to_numpy()
    row: dict[str, float] = {"runs": int(done.sum()), "missing_runs": int((~done).sum())}
    for name in METRICS:
        row |= _estimate(name, runs[name].to_numpy()[done])
    if base is not None:
        gaps = runs["per_step_return"].to_numpy() - base["per_step_return"].to_numpy()
        row |= _estimate("difference", gaps[done & (base["error"] == "").to_numpy()])
    row["oracle_return"] = runs["oracle_return"][done].mean(skipna=False)
    return row | {name: int(runs[name].sum()) for name in _COUNTS}


def _estimate(name: str, values: Floats) -> dict[str, float]:
    if not len(values):
        return {name + suffix: np.nan for suffix in _SUFFIXES}
    estimate = statistics.over_runs(xr.DataArray(values, dims="run"))
    return {name + suffix: float(part) for suffix, part in zip(_SUFFIXES, estimate, strict=True)}


def _names_below(category: type[Warning]) -> set[str]:
    """Return the names under which results record the warnings of a category."""
    return {category.__name__}.union(*map(_names_below, category.__subclasses__()))


class _Store:
    """A folder of cells, named by their keys.

    A finished cell is a results file, and a note that is written after it. The note has a checksum
    of itself and the results. So a file that is torn, damaged or left without its note is never
    opened.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = writable_folder(folder)
        for path in self._folder.glob(".*.partial.*"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    path.unlink()

    def find(self, cell: Cell) -> Note | None:
        """Return the cell's note, if it is finished, whole and of this format."""
        try:
            saved = json.loads(self._path(cell, "json").read_bytes())
            note = Note(**{name: saved[name] for name in Note._fields})
            whole = saved["format_version"] == _FORMAT and saved["checksum"] == self._sum(
                cell, note
            )
        except (OSError, ValueError, KeyError, TypeError):
            return None
        return note if whole and cell.reusable else None

    def keep(self, cell: Cell, played: Played) -> Note:
        """Save what a worker sent back."""
        pair, settings = cell.pair, played.settings
        if pair.arguments:
            settings = settings | {"arguments": {k: describe(x) for k, x in pair.arguments.items()}}
        objective = objective_in(pair.problem)
        write_results(self._path(cell, "nc"), played.data, settings, played.timings, objective)
        start = f"{name_in_file(pair.policy)}: "  # the study has its own name for the policy
        warnings = [words.removeprefix(start) for words in settings["warnings"]]
        note = Note(_figures(played.data), warnings, settings["warning_kinds"])
        saved = {"format": "bayes-oasm cell", "format_version": _FORMAT, **note._asdict()}
        with replacing(self._path(cell, "json")) as path:
            path.write_text(json.dumps(saved | {"checksum": self._sum(cell, note)}), "ascii")
        return note

    def _path(self, cell: Cell, suffix: str) -> Path:
        return self._folder / f"{cell.key}.{suffix}"

    def _sum(self, cell: Cell, note: Note) -> str:
        with self._path(cell, "nc").open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        digest.update(json.dumps([cell.key, note]).encode())
        return digest.hexdigest()


def _figures(data: xr.Dataset) -> dict[str, list[float]]:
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
