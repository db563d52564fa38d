"""A study's cells: which there are, and their files.

A finished cell is a results file, and a note that is written after it. The note has each run's
figures and a checksum of itself and the results. So a file that is torn, damaged or left without
its note is never opened.
"""

import hashlib
import itertools
import json
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import xarray as xr
from tqdm import tqdm

from bayes_oasm import statistics
from bayes_oasm.policies.policy import BasePolicy
from bayes_oasm.problem import Problem, objective_in
from bayes_oasm.runtime.system import replacing, writable_folder
from bayes_oasm.simulation.runner import ComparisonSize
from bayes_oasm.storage import describe, write_results
from bayes_oasm.studies import identity, recipes
from bayes_oasm.studies.identity import Trace, Traces, content
from bayes_oasm.studies.job import CellResults, name_in_file
from bayes_oasm.studies.names import resolve
from bayes_oasm.studies.recipes import errors_located
from bayes_oasm.studies.sources import Sources
from bayes_oasm.studies.study import Study, Variant

FORMAT = 2
NOT_RUN = "not run, since the sweep was interrupted"
_ABANDONED_SECONDS = 3600  # a younger partial file may be another sweep's
_MOST_CELLS = 100_000


class Pair(NamedTuple):
    """One problem and one policy, as the study names them and as objects."""

    where: Variant
    who: Variant
    problem: Problem
    policy: BasePolicy
    arguments: dict[str, Any]  # the options that went to a user's functions


class Cell(NamedTuple):
    """One call of `compare`. Cells with the same key have the same result."""

    key: str
    pair: Pair
    episodes: int
    runs: int
    seed: int
    traces: Traces

    @property
    def reusable(self) -> bool:
        """Whether the key tells all that the result depends on."""
        return all(trace.program for trace in self.traces if trace)

    def __str__(self) -> str:
        return f"{self.pair.who} on {self.pair.where}, {self.episodes} episodes, seed {self.seed}"


def plan(study: Study, sources: Sources, progress: bool) -> list[Cell]:
    """Return the cells, in the order of the study. The quick checks come first."""
    document = study.document
    _check_size(study)
    wheres = [variant for entry in study.problems for variant in entry.variants()]
    whos = [variant for entry in study.policies for variant in entry.variants()]
    for who in whos:
        recipes.check_policy_options(document, who, sources)
    makers = [recipes.problem_maker(document, where, sources) for where in wheres]
    cells: list[Cell] = []
    with tqdm(
        total=len(wheres) * len(whos), desc="checking", leave=False, disable=not progress
    ) as bar:
        for where, make in zip(wheres, makers, strict=True):
            with errors_located(document, where):
                problem = make()
                digest, traces = _problem_identity(study, problem)
            for who in whos:
                with errors_located(document, who, f"on {where}"):
                    made = resolve(who.entry.kind, who.options, problem, sources=sources)
                    pair = Pair(where, who, problem, made.policy, made.arguments)
                    cells += _cells(study, pair, digest, traces)
                bar.update()
    return cells


def replanned(study: Study, cells: Sequence[Cell]) -> list[Cell]:
    """Return these cells with the study's runs, once for each of its seeds."""
    planned: list[Cell] = []
    for _, together in itertools.groupby(cells, lambda cell: (id(cell.pair.where), cell.episodes)):
        first, *others = together
        sized = study._replace(episodes=[first.episodes])
        with errors_located(study.document, first.pair.where):
            digest, traces = _problem_identity(sized, first.pair.problem)
        for pair in (cell.pair for cell in (first, *others)):
            with errors_located(study.document, pair.who, f"on {pair.where}"):
                planned += _cells(sized, pair, digest, traces)
    return planned


def _problem_identity(
    study: Study, problem: Problem
) -> tuple[str, dict[tuple[int, int, int], Trace | None]]:
    digest, has_code = content(problem)
    sizes = itertools.product(study.episodes, [study.runs], study.seeds)
    return digest, {x: identity.problem_trace(problem, *x) if has_code else None for x in sizes}


def _cells(
    study: Study, pair: Pair, digest: str, of_problem: dict[tuple[int, int, int], Trace | None]
) -> Iterator[Cell]:
    (settings, has_code), (items, width) = content(pair.policy), pair.problem.features.shape
    for episodes in study.episodes:
        ComparisonSize(items, width, pair.problem.budget, episodes, study.runs, 1).require_memory()
        if not has_code:
            identity.check_fit(pair.problem, pair.policy, episodes)
        own = None
        for seed in study.seeds:
            sizes = episodes, study.runs, seed
            if has_code and (own is None or pair.policy.init_depends_on_run):
                own = identity.policy_trace(pair.problem, pair.policy, *sizes)
            traces = Traces(of_problem[sizes], own)
            # Code that no trace shows is told apart by its place in the study.
            code = [t and [t.program or f"{pair.who} on {pair.where}", t.arrays] for t in traces]
            parts = [identity.versions(), digest, settings, code, *sizes]
            parts += [pair.arguments] * bool(pair.arguments)
            yield Cell(content(parts).digest[:24], pair, *sizes, traces)


def _check_size(study: Study) -> None:
    problems, policies = (
        sum(math.prod(map(len, entry.values.values())) for entry in entries)
        for entries in (study.problems, study.policies)
    )
    if (count := problems * policies * len(study.episodes) * len(study.seeds)) > _MOST_CELLS:
        with study.document.at():
            raise ValueError(f"the grid has {count:,} cells, and a sweep takes {_MOST_CELLS:,}")


class CellNote(NamedTuple):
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

    def find(self, cell: Cell) -> CellNote | None:
        """Return the cell's note, if it is finished, whole and of a known format."""
        try:
            saved = json.loads(self._path(cell, "json").read_bytes())
            version = saved["format_version"]
            parts = [saved[name] for name in CellNote._fields[: 1 + version]]
            whole = 0 < version <= FORMAT and saved["checksum"] == self._sum(cell, parts)
        except (OSError, ValueError, KeyError, TypeError):
            return None
        if whole and version == 1:  # it has no kinds, and only the features got a DataWarning
            kinds = "NumericalWarning", "DataWarning"
            parts.append([kinds[words.startswith("features")] for words in parts[1]])
        return CellNote(*parts) if whole and cell.reusable else None

    def keep(self, cell: Cell, contents: CellResults) -> CellNote:
        """Save what a worker sent back."""
        name = name_in_file(cell.pair.policy)
        if arguments := {key: describe(value) for key, value in cell.pair.arguments.items()}:
            contents = contents._replace(settings=contents.settings | {"arguments": arguments})
        write_results(self._path(cell, "nc"), *contents, objective_in(cell.pair.problem))
        warnings = [words.removeprefix(f"{name}: ") for words in contents.settings["warnings"]]
        note = CellNote(_figures(contents.data), warnings, contents.settings["warning_kinds"])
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
