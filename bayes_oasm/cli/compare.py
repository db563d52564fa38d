"""`bayes-oasm compare`, and `calibrate`, which adds to its folder."""

import filecmp
import itertools
from argparse import Namespace
from pathlib import Path

import bayes_oasm as bo
from bayes_oasm.calibration import report as calibration_report
from bayes_oasm.calibration.calibrate import findings_of
from bayes_oasm.cli import choices
from bayes_oasm.cli.arguments import DEFAULT_POLICIES, FEATURELESS_POLICIES, POPULATION_POLICY
from bayes_oasm.cli.output import protect_inputs, say
from bayes_oasm.reporting.files import remove
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.status import recorded
from bayes_oasm.runtime.system import locked_folder, signals_held, writable_folder
from bayes_oasm.simulation import curves, report

_DERIVED = ("report.html", "summary.csv", "picks.csv")
_CALIBRATION = [
    f"calibration{kind}.{suffix}"
    for kind in ("", "-levels", "-radii", "-ranks", "-reliability", "-theorem", "-diagnostics")
    for suffix in ("csv", "png", "txt")
]


def compare(arguments: Namespace) -> bool:
    """Compare, write and print. Return whether all episodes were played."""
    checks.integer("--episodes", arguments.episodes, 1)
    checks.integer("--runs", arguments.runs, 1)
    checks.seed(arguments.seed)
    protect_inputs(arguments, arguments.out, ["results.nc", *_DERIVED, *_CALIBRATION])
    with recorded() as warned:
        problem = choices.problem(arguments)
    defaults = list(DEFAULT_POLICIES)
    if isinstance(problem.states, bo.PopulationStates):
        defaults.append(POPULATION_POLICY)
    if (problem.features == problem.features[0]).all():  # which tell no item apart
        defaults = list(FEATURELESS_POLICIES)
    policies = choices.policies(arguments, arguments.policy or defaults, problem)
    baseline = next(iter(policies))
    with locked_folder(arguments.out) as out:
        say(*str(problem).split("\n"))
        results = bo.compare(problem, policies, arguments.episodes, arguments.runs, arguments.seed)
        comparison = report.Comparison(results.data, results.settings, results.timings, baseline)
        try:
            with signals_held():
                results = _with_origin(results, arguments.words, warned)
                out = _save(results, out)
        finally:  # a full disk must not cost the table too
            print(report.summary(comparison).text(), flush=True)
        written = report.write_files(comparison, out, arguments.format)
        results.report(out / "report.html", baseline)
    say(f"Wrote report.html, results.nc, {', '.join(written)} in {out}")
    return not results.interrupted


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
    for name in (*_DERIVED, *_CALIBRATION):  # they describe the results that were replaced
        (out / name).unlink(missing_ok=True)
    for metric in curves.METRICS:
        remove(out, metric)
    return out


def calibrate(arguments: Namespace) -> bool:
    """Calibrate, write beside the results, and print the summary."""
    path = arguments.results.expanduser()
    if not path.is_file():
        bo.load(arguments.results)  # which says what is wrong with the path
    protect_inputs(arguments, path.parent, [*_CALIBRATION, "*report.html"])
    with locked_folder(path.parent, "calibrate a copy of the results elsewhere") as out:
        results = choices.saved(arguments.results, arguments.code)
        if not isinstance(results, bo.Results):
            raise ValueError(f"{path} holds an agent or a fit, which has no truth to calibrate on")
        calibration = bo.calibrate(
            results,
            arguments.level or 0.95,
            norm_bound=arguments.norm_bound,
            methods=arguments.method,
            policies=arguments.policy,
        )
        findings, page = findings_of(calibration), _page_name(path)
        try:
            calibration_report.write_files(findings, out)
            results.report(out / page, calibration=calibration)
        finally:  # a full disk must not cost the table too
            print(calibration_report.summary(findings).text(), flush=True)
    say(
        f"Wrote calibration.csv, calibration.txt, and more tables and plots in {out}",
        f"{out / page} has each policy's rows and the whole verdict",
    )
    return True


def _page_name(results: Path) -> str:
    """Return the page's name. report.html belongs to results.nc, where there is one."""
    usual = results.with_name("results.nc")
    taken = usual.is_file() and not filecmp.cmp(results, usual, shallow=False)
    return f"{results.stem}-report.html" if taken else "report.html"
