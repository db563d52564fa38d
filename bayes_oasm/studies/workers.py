"""Playing cells: one after another, on threads, or in other processes. No file is touched here."""

import functools
import itertools
import queue
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any, NamedTuple, Protocol, runtime_checkable

import xarray as xr

from bayes_oasm.policies.policy import BasePolicy
from bayes_oasm.problem import Problem
from bayes_oasm.runtime.purity import PythonStateWarning
from bayes_oasm.runtime.status import DataWarning, NumericalWarning
from bayes_oasm.runtime.system import WAIT_SECONDS
from bayes_oasm.simulation.compare import InterruptedWarning, compare
from bayes_oasm.statistics import Timings
from bayes_oasm.studies.identity import Cell, Trace, policy_trace, problem_trace, versions
from bayes_oasm.studies.remote import call_packed, explained, packed

RECORDED_WARNINGS = (DataWarning, NumericalWarning, PythonStateWarning)  # which results hold


@runtime_checkable
class DaskClient(Protocol):
    """What a sweep uses of a `distributed.Client`."""

    def get_executor(self, *, pure: bool) -> Executor: ...
    def submit(self, function: type[bytes], data: bytes, /, *, pure: bool) -> object: ...


class OnDemand(NamedTuple):
    """An executor that is started only if there is work, and is stopped after it."""

    start: Callable[[], AbstractContextManager[Executor | DaskClient]]


AnyExecutor = Executor | DaskClient | OnDemand | None


class Played(NamedTuple):
    """A cell's results without the objective and the policy, which hold code."""

    data: xr.Dataset
    settings: dict[str, Any]
    timings: Timings


Outcome = Played | str  # or what went wrong
Finish = Callable[[Cell, Outcome], None]


def check_executor(executor: object) -> None:
    """Refuse what cannot run cells."""
    if executor is None or isinstance(executor, OnDemand):
        return
    if isinstance(executor, type) or not hasattr(executor, "submit"):
        raise ValueError(
            f"executor must be a concurrent.futures executor or a Dask client, not {executor!r}"
        )
    if isinstance(executor, ProcessPoolExecutor):
        context = getattr(executor, "_mp_context", None)
        if context and context.get_start_method() == "fork":
            raise ValueError(
                "executor starts its processes by fork, after which JAX can hang. Use "
                'ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn"))'
            )


@contextmanager
def kept_running(executor: AnyExecutor) -> Iterator[AnyExecutor]:
    """Provide the executor, which once it has been started on demand serves all calls."""
    if not isinstance(executor, OnDemand):
        yield executor
        return
    with ExitStack() as stack:
        started = functools.cache(lambda: stack.enter_context(executor.start()))
        yield OnDemand(lambda: nullcontext(started()))


def play_cells(cells: list[Cell], executor: AnyExecutor, finish: Finish) -> None:
    """Call `finish` in this thread with each cell's outcome."""
    starting = executor.start() if isinstance(executor, OnDemand) else nullcontext(executor)
    with starting as started, _muted():
        if started is None:
            for cell in cells:
                finish(cell, _Job.of(cell).play(cell.pair.problem))
        elif isinstance(started, ThreadPoolExecutor):
            _play_on_threads(cells, started, finish)
        else:
            _play_elsewhere(cells, started, finish)


def name_in_file(policy: BasePolicy) -> str:
    """Return a name that does not depend on the study, since a renamed entry keeps its cells."""
    return type(policy).__name__


class _Job(NamedTuple):
    """What a worker needs of a cell but for the problem, which is large and travels apart."""

    policy: BasePolicy
    episodes: int
    runs: int
    seed: int
    problem_trace: Trace | None
    policy_trace: Trace | None

    @classmethod
    def of(cls, cell: Cell) -> "_Job":
        return cls(
            policy=cell.pair.policy,
            episodes=cell.episodes,
            runs=cell.runs,
            seed=cell.seed,
            problem_trace=cell.problem_trace,
            policy_trace=cell.policy_trace,
        )

    def play(self, problem: Problem) -> Outcome:
        policies = {name_in_file(self.policy): self.policy}
        try:
            if self._has_changed(problem):
                return (
                    "your code traced differently when the cell ran than when the sweep began. "
                    "Does it draw unseeded random numbers, or read a file or a global that differs "
                    "there?"
                )
            results = compare(
                problem, policies, self.episodes, self.runs, self.seed, progress=False
            )
        except (Exception, SystemExit) as error:
            return explained(error)
        if results.interrupted:
            raise KeyboardInterrupt
        return Played(results.data, results.settings, results.timings)

    def play_muted(self, problem: Problem) -> Outcome:
        """Play in a process that does not share the sweep's filters of warnings."""
        with _muted():
            return self.play(problem)

    def _has_changed(self, problem: Problem) -> bool:
        if self.problem_trace:
            now = problem_trace(problem, self.episodes, self.runs, self.seed)
            if not self.problem_trace.matches(now):
                return True
        if self.policy_trace:
            now = policy_trace(problem, self.policy, self.episodes, self.runs, self.seed)
            return not self.policy_trace.matches(now)
        return False


@contextmanager
def _muted() -> Iterator[None]:
    """Hold back `compare`'s warnings. Results record them, and the sweep names their cells."""
    with warnings.catch_warnings():
        for category in (*RECORDED_WARNINGS, InterruptedWarning):
            warnings.simplefilter("ignore", category)
        yield


def _play_on_threads(cells: list[Cell], executor: Executor, finish: Finish) -> None:
    """Let each problem's policies take turns, so that threads compile different ones at once."""
    ordered: list[Cell] = []
    for _, of_problem in itertools.groupby(cells, lambda cell: cell.pair.problem_point):
        groups = itertools.groupby(of_problem, lambda cell: cell.pair.policy_point.entry.name)
        turns = itertools.zip_longest(*[list(group) for _, group in groups])
        ordered += [cell for turn in turns for cell in turn if cell is not None]
    _gather(ordered, lambda cell: executor.submit(_Job.of(cell).play, cell.pair.problem), finish)


def _play_elsewhere(cells: list[Cell], client: Executor | DaskClient, finish: Finish) -> None:
    """Pack all before any cell starts, and each problem only once."""
    jobs = {cell.key: _packed(cell.pair.policy_point, _Job.of(cell).play_muted) for cell in cells}
    distinct = {cell.pair.problem_point: cell.pair.problem for cell in cells}
    problems: dict[object, Any] = {point: _packed(point, x) for point, x in distinct.items()}
    if isinstance(client, DaskClient):
        problems = {point: _shared(client, data) for point, data in problems.items()}
        executor = client.get_executor(pure=False)
    else:
        executor = client

    def submit(cell: Cell) -> Future[Any]:
        problem = problems[cell.pair.problem_point]
        return executor.submit(call_packed, versions(), jobs[cell.key], problem)

    _gather(cells, submit, finish)


def _packed(name: object, value: object) -> bytes:
    try:
        return packed(value)
    except Exception as error:
        raise ValueError(f"{name} cannot be sent to other processes: {explained(error)}") from error


def _shared(client: DaskClient, data: bytes) -> object:
    """Send the bytes once, and return what stands for them in a call.

    They go as a task, which the scheduler keeps. Scattered data would be lost with its worker.
    """
    import dask

    with dask.config.set({"distributed.admin.large-graph-warning-threshold": 2**62}):
        return client.submit(bytes, data, pure=False)


def _gather(cells: list[Cell], submit: Callable[[Cell], Future[Any]], finish: Finish) -> None:
    """Submit all cells, and finish each as it ends. After Ctrl-C, finish those that have ended."""
    pending: dict[Future[Outcome], Cell] = {}
    ended: queue.SimpleQueue[Future[Outcome]] = queue.SimpleQueue()
    try:
        for cell in cells:
            try:
                future = submit(cell)
            except RuntimeError as error:  # the executor is broken, or was shut down
                finish(cell, explained(error))
            else:
                pending[future] = cell
                future.add_done_callback(ended.put)
        while pending:
            with suppress(queue.Empty):
                future = ended.get(timeout=WAIT_SECONDS)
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


def _outcome(future: Future[Outcome]) -> Outcome:
    if future.cancelled():
        return "the executor cancelled it, or lost its scheduler"
    if isinstance(error := future.exception(), KeyboardInterrupt):
        raise error
    return future.result() if error is None else explained(error)
