"""What a worker does: one cell, from what it was sent. It reads and writes no file."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import xarray as xr

from bayes_oasm.policies.policy import BasePolicy
from bayes_oasm.problem import Problem
from bayes_oasm.runtime.purity import PythonStateWarning
from bayes_oasm.runtime.status import DataWarning, NumericalWarning
from bayes_oasm.simulation.compare import compare
from bayes_oasm.statistics import Timings
from bayes_oasm.studies.identity import Traces, policy_trace, problem_trace


class CellRequest(NamedTuple):
    """A cell, except for its problem and policy."""

    episodes: int
    runs: int
    seed: int
    traces: Traces


class CellResults(NamedTuple):
    """What a worker sends back: results without the objective and the policy, which hold code."""

    data: xr.Dataset
    settings: dict[str, Any]
    timings: Timings


def play(problem: Problem, policy: BasePolicy, request: CellRequest) -> CellResults | str:
    """Return the cell's results without users' code, or what went wrong."""
    try:
        _verify(problem, policy, request)
        results = compare(
            problem,
            {name_in_file(policy): policy},
            request.episodes,
            request.runs,
            request.seed,
            False,
        )
    except (Exception, SystemExit) as error:
        return explained(error)
    if results.interrupted:
        raise KeyboardInterrupt
    return CellResults(results.data, results.settings, results.timings)


def name_in_file(policy: BasePolicy) -> str:
    """Return a name that does not depend on the study, since a renamed entry keeps its cells."""
    return type(policy).__name__


def explained(error: BaseException) -> str:
    """Return an error as one line."""
    words = " ".join(str(error).split())
    if isinstance(error, ValueError) and words:
        return words
    return f"{type(error).__name__}: {words}".removesuffix(": ")


@contextmanager
def muted() -> Iterator[None]:
    """Hold back `compare`'s warnings. Results record them, and the sweep names their cells."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        warnings.simplefilter("ignore", NumericalWarning)
        warnings.simplefilter("ignore", PythonStateWarning)
        warnings.filterwarnings("ignore", "interrupted: the results hold")
        yield


def _verify(problem: Problem, policy: BasePolicy, request: CellRequest) -> None:
    of_problem, of_policy = request.traces
    if (of_problem and not of_problem.matches(problem_trace(problem, *request[:3]))) or (
        of_policy and not of_policy.matches(policy_trace(problem, policy, *request[:3]))
    ):
        raise ValueError(
            "your code traced differently when the cell ran than when the sweep began. Does it "
            "draw unseeded random numbers, or read a file or a global that differs there?"
        )
