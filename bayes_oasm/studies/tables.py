"""The tidy table of runs, and its summary."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayes_oasm.statistics import over_runs
from bayes_oasm.studies.cells import Cell, CellNote
from bayes_oasm.studies.study import Study, Variant

METRICS = ("per_step_return", "regret")
_COUNTS = ("divergences", "failures")
_FIGURES = (*METRICS, "oracle_return", *_COUNTS)
_SUFFIXES = ("", "_se", "_low", "_high")
_TAKEN = {
    *("problem", "policy", "episodes", "seed", "run", "runs", "missing_runs", "oracle_return"),
    *("warnings", "error", "cell", *_COUNTS),
    *("settings", "at_edge", "p_value", "p_adjusted", "verdict", "more_runs"),
    *(name + suffix for name in (*METRICS, "difference") for suffix in _SUFFIXES),
}


class Grid(NamedTuple):
    """The column of each option that is an axis of some problem, or of some policy."""

    problems: dict[str, str]
    policies: dict[str, str]

    @classmethod
    def from_study(cls, study: Study) -> "Grid":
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
    def world(self) -> list[str]:
        """The columns that policies have in common when they are compared."""
        return ["problem", *self.problems.values(), "episodes"]

    @property
    def player(self) -> list[str]:
        """The columns that tell policies apart."""
        return ["policy", *self.policies.values()]


def tidy(grid: Grid, cells: list[Cell], outcomes: Mapping[str, CellNote | str]) -> pd.DataFrame:
    """Return a row for each cell and run. A cell that is not finished has its error instead."""
    rows = []
    for cell in cells:
        outcome = outcomes[cell.key]
        note = outcome if isinstance(outcome, CellNote) else None
        start = {
            "problem": cell.pair.where.entry.name,
            **_point(grid.problems, cell.pair.where),
            "episodes": cell.episodes,
            "policy": cell.pair.who.entry.name,
            **_point(grid.policies, cell.pair.who),
            "seed": cell.seed,
        }
        end = {
            "warnings": " ".join(note.warnings) if note else "",
            "error": "" if note else outcome,
            "cell": f"cells/{cell.key}.nc" if note else "",
        }
        for run in range(cell.runs):
            figures = {name: note.figures[name][run] if note else np.nan for name in _FIGURES}
            rows.append(start | {"run": run} | figures | end)
    return _typed(pd.DataFrame(rows, dtype=object))


def summarise(grid: Grid, table: pd.DataFrame, baseline: str | None) -> pd.DataFrame:
    """Return a row for each point of the grid, over the runs of all seeds.

    Differences are from the baseline's best setting on each problem.
    """
    keys, rows = grid.world + grid.player, []
    # Every point has a row for each seed and run, in the same order.
    points = [runs for _, runs in groups(table, keys)]
    rivals = [runs for runs in points if runs["policy"].iloc[0] == baseline]
    rivals.sort(key=lambda runs: standing(runs["regret"].to_numpy(float)))
    bases = {_key(runs, grid.world): runs for runs in reversed(rivals)}
    for runs in points:
        done = (runs["error"] == "").to_numpy()
        row = {name: runs[name].iloc[0] for name in keys}
        row |= {"runs": int(done.sum()), "missing_runs": int((~done).sum())}
        for name in METRICS:
            row |= _estimate(name, runs[name].to_numpy()[done])
        if baseline is not None:
            base = bases[_key(runs, grid.world)]
            gaps = runs["per_step_return"].to_numpy() - base["per_step_return"].to_numpy()
            row |= _estimate("difference", gaps[done & (base["error"] == "").to_numpy()])
        row["oracle_return"] = runs["oracle_return"][done].mean(skipna=False)
        rows.append(row | {name: int(runs[name].sum()) for name in _COUNTS})
    return pd.DataFrame(rows, dtype=object).astype(table.dtypes[keys].to_dict()).infer_objects()


def standing(regrets: Any) -> tuple[int, float]:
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


def _key(rows: pd.DataFrame, columns: list[str]) -> tuple[Any, ...]:
    return tuple(groups(rows.head(1), columns)[0][0].items())


def _point(columns: Mapping[str, str], variant: Variant) -> dict[str, Any]:
    return {column: variant.labels.get(option) for option, column in columns.items()}


def _typed(table: pd.DataFrame) -> pd.DataFrame:
    """Keep whole numbers whole where some rows have none."""
    for name, column in table.items():
        given = column.dropna()
        if len(given) < len(column) and name not in _FIGURES and set(map(type, given)) == {int}:
            table[name] = column.astype("Int64")
    return table.infer_objects().astype(dict.fromkeys(_COUNTS, "Int64"))


def _estimate(name: str, values: Any) -> dict[str, float]:
    parts: Any = over_runs(xr.DataArray(values, dims="run")) if len(values) else [np.nan] * 4
    return {name + suffix: float(part) for suffix, part in zip(_SUFFIXES, parts, strict=True)}
