"""Run a study's missing cells, and gather all into tables and plots."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

from tqdm import tqdm

from bayes_oasm._base.purity import PythonStateWarning
from bayes_oasm._base.system import PathLike, as_path, writable_folder
from bayes_oasm._base.warnings import DataWarning, NumericalWarning, warn
from bayes_oasm._spec.sources import Sources
from bayes_oasm._sweep import tables
from bayes_oasm._sweep.cells import Cell, CellNote, Store, plan
from bayes_oasm._sweep.dispatch import checked_executor, dispatch
from bayes_oasm._sweep.job import CellResults
from bayes_oasm._sweep.results import NOT_RUN, Sweep, write_files
from bayes_oasm._sweep.study import Study, read_study

ExecutorFactory = Callable[[], AbstractContextManager[Executor | None]]
_MOST_TOLD = 5


def sweep(
    study: PathLike | Mapping[str, Any],
    out: PathLike | None = None,
    executor: Any = None,
    progress: bool = True,
) -> Sweep:
    """Run a grid of problems, policies, settings and seeds, except for the cells already in `out`.

    A cell is one policy on one problem with one seed. Its result is that of `compare`, wherever
    it ran. It is reused only while its arrays, its settings, what your functions trace to, and the
    versions of this package, JAX and NumPyro stay the same.

    Parameters
    ----------
    study : path of a TOML file, or a dict of the same form
        `policies` and `problems` map names to options, and a list of values is an axis of the
        grid. `episodes`, `runs`, `seed` and `baseline` apply to all. A dict may also hold
        problems, policies and functions themselves.
    out : str or Path, optional
        Gets `table.csv`, `summary.csv`, the plots and `cells/`. The default is `out/NAME` for
        `NAME.toml`, and `out/study` for a dict.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Runs the cells. The default is one after another here, each on all cores. A process pool
        must not start by fork.
    progress : bool
        Whether to show a progress bar on standard error.

    Returns
    -------
    Sweep
        After Ctrl-C, with the cells that were finished.

    Raises
    ------
    ValueError
        For a mistake in the study, before any cell runs.

    Warns
    -----
    UserWarning
        If cells failed or were not run. The next call tries them again.
    NumericalWarning, DataWarning
        As `compare` does, also for cells that were reused.
    """
    checked = checked_executor(executor)
    return run_study(study, out, lambda: nullcontext(checked), progress)[0]


def run_study(
    given: Any, out: PathLike | None, make_executor: ExecutorFactory, progress: bool
) -> tuple[Sweep, Study]:
    """Sweep, and call `make_executor` for an executor only once there is work for one."""
    study = read_study(given)
    path = study.document.path
    folder = Path("out", path.stem if path else "study") if out is None else as_path(out)
    sources = Sources.from_folder(study.document.folder)
    cells = plan(study, sources, progress)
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
    found = Sweep(study, cells, outcomes, reused, folder)
    write_files(found, tables.Grid.from_study(study))
    _warn(found, cells, outcomes)
    return found, study


def _warn(found: Sweep, cells: list[Cell], outcomes: Mapping[str, CellNote | str]) -> None:
    notes = [(cell, note) for cell in cells if isinstance(note := outcomes[cell.key], CellNote)]
    for category in (DataWarning, NumericalWarning, PythonStateWarning):
        told = [(cell, *x) for cell, note in notes for x in zip(*note[1:], strict=True)]
        own = [f"{cell}: {words}" for cell, words, kind in told if kind == category.__name__]
        _tell(own, "warnings", category)
    _tell([f"{cell} failed: {error}" for cell, error in found.errors.items()], "error", UserWarning)
    if opaque := [cell for cell in cells if not cell.reusable]:
        warn(
            f"{opaque[0].pair.who} on {opaque[0].pair.where} calls back into Python, where a "
            "change would go unseen, so such cells are run anew each time",
            UserWarning,
        )
    if found.interrupted:
        warn(f"interrupted: {len(notes)} of {len(cells)} cells are finished and kept", UserWarning)


def _tell(messages: list[str], column: str, category: type[Warning]) -> None:
    for message in messages[:_MOST_TOLD]:
        warn(message, category)
    if (more := len(messages) - _MOST_TOLD) > 0:
        warn(f"{more} more are in the column {column!r} of table.csv", category)
