"""`bayes-oasm compare`."""

import itertools
from argparse import Namespace
from contextlib import suppress
from functools import partial
from pathlib import Path

import xarray as xr
from tqdm import tqdm

import bayes_oasm as bo
from bayes_oasm.cli import choices
from bayes_oasm.cli.arguments import DEFAULT_POLICIES, FEATURELESS_POLICIES, POPULATION_POLICY
from bayes_oasm.cli.output import protect_inputs, say
from bayes_oasm.reporting.files import remove
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.status import recorded
from bayes_oasm.runtime.system import locked_folder, signals_held, writable_folder
from bayes_oasm.simulation.compare import compare_in_turn
from bayes_oasm.simulation.summary import SummaryTable
from bayes_oasm.statistics import METRICS, Timings

_DERIVED = ("report.html", "summary.csv", "picks.csv")
CALIBRATION_FILES = [
    f"calibration{kind}.{suffix}"
    for kind in ("", "-levels", "-radii", "-ranks", "-reliability", "-theorem", "-diagnostics")
    for suffix in ("csv", "png", "txt")
]


def compare(arguments: Namespace) -> bool:
    """Compare, write and print. Return whether all episodes were played."""
    checks.integer("--episodes", arguments.episodes, 1)
    checks.integer("--runs", arguments.runs, 1)
    checks.seed(arguments.seed)
    protect_inputs(arguments, arguments.out, ["results.nc", *_DERIVED, *CALIBRATION_FILES])
    with recorded() as warned:
        problem = choices.problem(arguments)
    defaults = list(DEFAULT_POLICIES)
    if isinstance(problem.states, bo.PopulationStates):
        defaults.append(POPULATION_POLICY)
    if (problem.features == problem.features[0]).all():  # which tell no item apart
        defaults = list(FEATURELESS_POLICIES)
    policies = choices.policies(arguments, arguments.policy or defaults, problem)
    printer = _Printer(list(policies))
    with locked_folder(arguments.out) as out:
        say(*str(problem).split("\n"))
        sizes = arguments.episodes, arguments.runs, arguments.seed
        results = compare_in_turn(
            problem, policies, *sizes, True, printer.row, partial(_ready_report, problem)
        )
        try:
            with signals_held():
                results = _with_origin(results, arguments.words, warned)
                out = _save(results, out)
        finally:  # a full disk must not cost the table too
            printer.finish(results)
        written = _write_report(results, out, arguments.format)
    say(f"Wrote report.html, results.nc, {', '.join(written)} in {out}")
    return not results.interrupted


class _Printer:
    """Prints the table on standard output, clear of any progress bar."""

    def __init__(self, policies: list[str]) -> None:
        self._policies, self._printed = policies, list[str]()

    def row(self, policy: str, data: xr.Dataset, timings: Timings) -> None:
        table = SummaryTable(data, self._policies, timings)
        # A pipe that was closed must not cost the results. `finish` meets the same error.
        with suppress(OSError), tqdm.external_write_mode():
            if not self._printed:
                print(table.heading())
            print(table.row(policy), flush=True)
        self._printed.append(policy)

    def finish(self, results: bo.Results) -> None:
        """Print what is left. After Ctrl-C that is a new table, of the episodes that all have."""
        data, timings = results.data, results.timings
        if results.interrupted and self._printed:
            self._printed.clear()
            print()
        for policy in [name for name in self._policies if name not in self._printed]:
            self.row(policy, data, timings)
        print(SummaryTable(data, self._policies, timings).ending(), flush=True)


def _ready_report(problem: bo.Problem) -> None:
    """Import what draws the report and compile its fit, neither of which needs the results."""
    from bayes_oasm.simulation import report, report_posterior  # noqa: F401

    report_posterior.compile_fit(problem.features)


def _write_report(results: bo.Results, out: Path, formats: list[str]) -> list[str]:
    from bayes_oasm.simulation import report

    baseline = next(iter(results.policies))
    comparison = report.Comparison(results.data, results.settings, results.timings, baseline)
    written = report.write_files(comparison, out, formats)
    page = out / "report.html"
    report.write_page(page, comparison, results.objective, results.policies, results.fit)
    return written


def _with_origin(results: bo.Results, words: list[str], warned: list[Warning]) -> bo.Results:
    """Return the results with the command, and with the warnings from reading the problem."""
    settings = results.settings | {"command": words}
    settings["warnings"][:0] = map(str, warned)
    settings["warning_kinds"][:0] = (type(warning).__name__ for warning in warned)
    return bo.Results(results.data, settings, results.timings, results.objective, results.policies)


def _save(results: bo.Results, out: Path) -> Path:
    """Write results.nc, and return its folder. An interrupted comparison replaces no other."""
    if results.interrupted and (out / "results.nc").exists():
        folders = (out / f"interrupted-{number}" for number in itertools.count(1))
        out = writable_folder(next(folder for folder in folders if not folder.exists()))
        say(f"The earlier results stay as they are, and these go to {out}")
    results.save(out / "results.nc")
    for name in (*_DERIVED, *CALIBRATION_FILES):  # they describe the results that were replaced
        (out / name).unlink(missing_ok=True)
    for metric in METRICS:
        remove(out, metric)
    return out
