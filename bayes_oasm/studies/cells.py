"""A study's cells once they have run: their outcomes, and their tables."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayes_oasm import statistics
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.status import warn
from bayes_oasm.studies.identity import Cell
from bayes_oasm.studies.study import Label, Point, Study
from bayes_oasm.studies.workers import (
    RECORDED_WARNINGS,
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
    *("score", "stuck", "p_equal", "best_known", "best_known_difference", "best_known_verdict"),
    *(
        name + suffix
        for name in (*METRICS, "difference", "score_difference")
        for suffix in _SUFFIXES
    ),
}
_NOT_RUN = "not run, since the sweep was interrupted"
_MOST_TOLD = 5  # warnings of one kind


class Note(NamedTuple):
    """What the tables need of a finished cell."""

    figures: dict[str, list[float]]  # a value for each run
    warnings: list[str]
    warning_kinds: list[str]
    curve: dict[str, list[float]]  # at each `episode`, the `mean` regret and its mean `square`
    has_results: bool  # whether a file of all picks is kept beside it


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
    found: set[str]  # the keys of those that were finished before
    out: Path

    def figure(self, name: str, cells: Iterable[Cell]) -> Floats:
        """Return a figure of each run of these cells in turn, with NaN for one without a result."""
        notes = ((self.notes.get(cell.key), cell.runs) for cell in cells)
        return np.concatenate([x.figures[name] if x else [np.nan] * runs for x, runs in notes])

    @property
    def reused(self) -> int:
        return len(self.found & self._keys)

    @property
    def computed(self) -> int:
        return len(self._keys & self.notes.keys()) - self.reused

    @property
    def _keys(self) -> set[str]:
        return {cell.key for cell in self.planned}

    @property
    def interrupted(self) -> bool:
        return bool(self._keys - self.notes.keys() - self.failures.keys())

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
                "cell": f"cells/{cell.key}.nc" if note and note.has_results else "",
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
            # All points have their seeds and runs in one order, though a race stops some early.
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


def standing(regrets: Floats) -> tuple[int, int, float]:
    """Return what orders settings from the best: failed runs, rounds of a race, and the mean."""
    known = np.isfinite(regrets)
    mean = float(regrets[known].mean()) if known.any() else 0.0
    return int(np.sum(~known)), -regrets.size, mean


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
        own, other = (rows.iloc[: min(len(runs), len(base))] for rows in (runs, base))
        gaps = own["per_step_return"].to_numpy() - other["per_step_return"].to_numpy()
        both = done[: len(gaps)] & (other["error"] == "").to_numpy()
        row |= _estimate("difference", gaps[both])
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
