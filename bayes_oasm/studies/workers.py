"""Run the cells that a folder lacks, here or on an executor, and tell what went wrong."""

import itertools
import pickle
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    as_completed,
)
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from bayes_oasm.runtime.purity import PythonStateWarning
from bayes_oasm.runtime.status import DataWarning, NumericalWarning, warn
from bayes_oasm.runtime.system import writable_folder
from bayes_oasm.studies.cells import NOT_RUN, Cell, CellNote, Store
from bayes_oasm.studies.identity import versions
from bayes_oasm.studies.job import CellRequest, CellResults, explained, muted, play
from bayes_oasm.studies.remote import play_packed
from bayes_oasm.studies.sources import Sources

Finish = Callable[[Cell, CellResults | str], None]


def checked_executor(executor: Any) -> Executor | None:
    """Return the executor, or that of a Dask client."""
    distributed = sys.modules.get("distributed")
    if distributed and isinstance(executor, distributed.Client):
        return executor.get_executor(pure=False)
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        raise ValueError(
            f"executor must be a concurrent.futures executor or a Dask client, not {executor!r}"
        )
    context = getattr(executor, "_mp_context", None)
    if (
        isinstance(executor, ProcessPoolExecutor)
        and context
        and context.get_start_method() == "fork"
    ):
        raise ValueError(
            "executor starts its processes by fork, after which JAX can hang. Use "
            'ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn"))'
        )
    return executor


def dispatch(
    cells: list[Cell], sources: Sources, executor: Executor | None, finish: Finish
) -> None:
    """Call `finish` in this thread with each cell's results or error."""
    with muted():
        if executor is None:
            for cell in cells:
                finish(cell, play(cell.pair.problem, cell.pair.policy, _request(cell)))
        elif isinstance(executor, ThreadPoolExecutor):
            cells = _interleaved(cells)
            calls = [(play, cell.pair.problem, cell.pair.policy, _request(cell)) for cell in cells]
            _gather(executor, cells, calls, finish)
        else:
            _gather(executor, cells, _packed_calls(cells, sources, executor), finish)


def _interleaved(cells: list[Cell]) -> list[Cell]:
    """Let each problem's policies take turns, so that threads compile different ones at once."""
    ordered: list[Cell] = []
    for _, of_problem in itertools.groupby(cells, lambda cell: id(cell.pair.where)):
        groups = itertools.groupby(of_problem, lambda cell: cell.pair.who.entry.name)
        turns = itertools.zip_longest(*[list(group) for _, group in groups])
        ordered += [cell for turn in turns for cell in turn if cell is not None]
    return ordered


def _request(cell: Cell) -> CellRequest:
    return CellRequest(cell.episodes, cell.runs, cell.seed, cell.traces)


def _packed_calls(cells: list[Cell], sources: Sources, executor: Executor) -> list[tuple[Any, ...]]:
    """Pack each problem once. All is unpacked inside the call, so a failure is the cell's alone."""
    orders = [_packed(c.pair.who, (c.pair.policy, _request(c))) for c in cells]
    pairs = {id(cell.pair.problem): cell.pair for cell in cells}
    problems = {key: _packed(pair.where, pair.problem) for key, pair in pairs.items()}
    if (dask := sys.modules.get("distributed.cfexecutor")) and isinstance(
        executor, dask.ClientExecutor
    ):
        from bayes_oasm.studies.cluster import shared

        problems = {key: shared(executor, packed) for key, packed in problems.items()}
    return [
        (play_packed, versions(), problems[id(cell.pair.problem)], order)
        for cell, order in zip(cells, orders, strict=True)
    ]


def _packed(name: object, value: Any) -> bytes:
    try:
        import cloudpickle

        dumps, advice = cloudpickle.dumps, ""
    except ImportError:
        dumps = partial(pickle.dumps, protocol=5)
        advice = ". Functions from a notebook need cloudpickle: pip install '.[dask]' in a clone"
    try:
        return dumps(value)
    except Exception as error:
        message = f"{name} cannot be sent to other processes: {explained(error)}{advice}"
        raise ValueError(message) from error


def _gather(
    executor: Executor, cells: list[Cell], calls: list[tuple[Any, ...]], finish: Finish
) -> None:
    pending: dict[Future[Any], Cell] = {}
    try:
        for cell, call in zip(cells, calls, strict=True):
            try:
                pending[executor.submit(*call)] = cell
            except (BrokenExecutor, RuntimeError) as error:
                finish(cell, explained(error))
        for future in as_completed(pending):
            finish(pending[future], _outcome(future))
            del pending[future]  # with its results, which may be large
    except KeyboardInterrupt:
        for future, cell in pending.items():
            if not future.cancel() and future.done() and future.exception() is None:
                finish(cell, future.result())
        raise
    finally:
        for future in pending:
            future.cancel()


def _outcome(future: Future[Any]) -> CellResults | str:
    if future.cancelled():
        return "the executor cancelled it, or lost its scheduler"
    if isinstance(error := future.exception(), KeyboardInterrupt):
        raise error
    return future.result() if error is None else explained(error)


ExecutorFactory = Callable[[], AbstractContextManager[Executor | None]]
Outcomes = Mapping[str, CellNote | str]  # each cell's note or error, by its key
_MOST_TOLD = 5


def run_cells(
    cells: list[Cell],
    sources: Sources,
    folder: Path,
    make_executor: ExecutorFactory,
    progress: bool,
) -> tuple[Outcomes, int]:
    """Return the outcomes, and how many were reused. An executor is made only if there is work."""
    store = Store(writable_folder(folder) / "cells")
    distinct = {cell.key: cell for cell in cells}
    outcomes = {key: store.find(cell) or NOT_RUN for key, cell in distinct.items()}
    missing = [cell for key, cell in distinct.items() if outcomes[key] is NOT_RUN]
    reused = len(distinct) - len(missing)

    def finish(cell: Cell, outcome: CellResults | str) -> None:
        outcomes[cell.key] = outcome if isinstance(outcome, str) else store.keep(cell, outcome)
        if isinstance(outcome, str):
            bar.set_postfix_str(f"failed: {cell}", refresh=False)
        bar.update()

    if missing:
        with (
            suppress(KeyboardInterrupt),
            make_executor() as executor,
            tqdm(desc="cells", total=len(distinct), initial=reused, disable=not progress) as bar,
        ):
            dispatch(missing, sources, executor, finish)
    return outcomes, reused


def errors_of(cells: list[Cell], outcomes: Outcomes) -> dict[str, str]:
    """Return what went wrong, by the description of each failed cell."""
    return {
        str(cell): outcome
        for cell in cells
        if isinstance(outcome := outcomes[cell.key], str) and outcome != NOT_RUN
    }


def warn_of(cells: list[Cell], outcomes: Outcomes, table: str) -> None:
    """Pass on the cells' warnings and errors. `table` is the file that has them all."""
    notes = [(cell, note) for cell in cells if isinstance(note := outcomes[cell.key], CellNote)]
    for category in (DataWarning, NumericalWarning, PythonStateWarning):
        told = [(cell, *x) for cell, note in notes for x in zip(*note[1:], strict=True)]
        own = [f"{cell}: {words}" for cell, words, kind in told if kind == category.__name__]
        _tell(own, f"'warnings' of {table}", category)
    errors = [f"{cell} failed: {error}" for cell, error in errors_of(cells, outcomes).items()]
    _tell(errors, f"'error' of {table}", UserWarning)
    if opaque := [cell for cell in cells if not cell.reusable]:
        warn(
            f"{opaque[0].pair.who} on {opaque[0].pair.where} calls back into Python, where a "
            "change would go unseen, so such cells are run anew each time",
            UserWarning,
        )
    if NOT_RUN in outcomes.values():
        warn(f"interrupted: {len(notes)} of {len(cells)} cells are finished and kept", UserWarning)


def _tell(messages: list[str], column: str, category: type[Warning]) -> None:
    for message in messages[:_MOST_TOLD]:
        warn(message, category)
    if (more := len(messages) - _MOST_TOLD) > 0:
        warn(f"{more} more are in the column {column}", category)
