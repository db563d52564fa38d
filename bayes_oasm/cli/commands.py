"""`bayes-oasm compare`, `calibrate` and `sweep`. Each returns whether it ran to its end."""

import filecmp
import itertools
import sys
from argparse import Namespace
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

import bayes_oasm as bo
from bayes_oasm.cli import policies, problems
from bayes_oasm.cli.locks import locked
from bayes_oasm.cli.table import format_board, format_calibration, format_summary, format_sweep
from bayes_oasm.reporting import curves
from bayes_oasm.reporting.calibration_plots import PLOTS
from bayes_oasm.reporting.files import remove, write_csv, write_figure
from bayes_oasm.reporting.sections import every
from bayes_oasm.reporting.text import visible
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.status import recorded
from bayes_oasm.runtime.system import replacing, signals_held, writable_folder
from bayes_oasm.studies.board import Board
from bayes_oasm.studies.confirm import Request, confirm
from bayes_oasm.studies.grid import Sweep, run_study, tuning_of
from bayes_oasm.studies.study import read_study
from bayes_oasm.studies.workers import ExecutorFactory

_LOCK = ".bayes-oasm.lock"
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
    with recorded() as warned:
        problem = problems.build(arguments)
    specs = arguments.policy or policies.defaults(problem.states)
    chosen = policies.build(arguments, specs, problem.states)
    baseline, out = next(iter(chosen)), writable_folder(arguments.out)
    with locked(out / _LOCK, f"the folder {out}", "give another --out"):
        print(visible(problem, keep="\n"), file=sys.stderr)
        results = bo.compare(problem, chosen, arguments.episodes, arguments.runs, arguments.seed)
        try:
            with signals_held():
                results = _with_origin(results, arguments.words, warned)
                out = _save(results, out)
        finally:  # a full disk must not cost the table too
            print(format_summary(results, baseline), flush=True)
        written = _write_comparison(results, baseline, out, arguments.format)
    print(f"Wrote {', '.join(written)} in {out}", file=sys.stderr)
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
        print(f"The earlier results stay as they are, and these go to {out}", file=sys.stderr)
    results.save(out / "results.nc")
    for name in (*_DERIVED, *_CALIBRATION):  # they describe the results that were replaced
        (out / name).unlink(missing_ok=True)
    for metric in curves.METRICS:
        remove(out, metric)
    return out


def _write_comparison(
    results: bo.Results, baseline: str, out: Path, formats: list[str]
) -> list[str]:
    """Write the tables, the plots and the report, and return the names of all files."""
    write_csv(out / "summary.csv", results.summary(baseline).reset_index())
    write_csv(out / "picks.csv", every(results.data))
    written = ["report.html", "results.nc", *_DERIVED[1:]]
    for metric in curves.METRICS:
        if metric != "difference" or results.data.sizes["policy"] > 1:
            figure = Figure(curves.SIZE, layout="constrained")
            results.plot(metric, ax=figure.subplots())
            written += write_figure(figure, out, metric, formats, dpi=150)
    results.report(out / "report.html", baseline)
    return written


def calibrate(arguments: Namespace) -> bool:
    """Calibrate, write beside the results, and print."""
    if not arguments.results.expanduser().is_file():
        bo.load(arguments.results)  # which says what is wrong with the path
    out = writable_folder(arguments.results.parent)
    with locked(out / _LOCK, f"the folder {out}", "calibrate a copy of the results elsewhere"):
        return _calibrate(arguments, out)


def _calibrate(arguments: Namespace, out: Path) -> bool:
    results = policies.with_code(arguments.results, arguments.code)
    if not isinstance(results, bo.Results):
        raise ValueError(f"{arguments.results} holds an agent, which has no truth to calibrate on")
    report = bo.calibrate(
        results,
        arguments.level or 0.95,
        norm_bound=arguments.norm_bound,
        methods=arguments.method,
        policies=arguments.policy,
    )
    name = _page_name(arguments.results.expanduser())
    try:
        _write_calibration(report, out)
        results.report(out / name, calibration=report)
    finally:  # a full disk must not cost the table too
        print(f"{format_calibration(report)}\n\n{_verdict(report)}")
    written = f"{name}, calibration.csv, calibration.txt, and more tables and plots"
    print(visible(f"Wrote {written} in {out}"), file=sys.stderr)
    return True


def _page_name(results: Path) -> str:
    """Return the page's name. report.html belongs to results.nc, where there is one."""
    usual = results.with_name("results.nc")
    taken = usual.is_file() and not filecmp.cmp(results, usual, shallow=False)
    return f"{results.stem}-report.html" if taken else "report.html"


def _verdict(report: bo.Calibration) -> str:
    return visible(report, keep="\n")


def _write_calibration(report: bo.Calibration, out: Path) -> None:
    import matplotlib.pyplot as plt

    plt.switch_backend("Agg")
    with replacing(out / "calibration.txt") as path:
        path.write_text(f"{_verdict(report)}\n", encoding="utf-8")
    for suffix in (".csv", ".png"):  # only some reports have ranks; an earlier one's would mislead
        (out / f"calibration-ranks{suffix}").unlink(missing_ok=True)
    for kind, table in report.section().tables.items():
        name = "calibration" if kind == "intervals" else f"calibration-{kind}"
        write_csv(out / f"{name}.csv", table)
        if kind in PLOTS:
            figure = report.plot(kind)
            with replacing(out / f"{name}.png") as path:
                figure.savefig(path, dpi=120)
            plt.close(figure)


def sweep(arguments: Namespace) -> bool:
    """Sweep and print. Return whether all cells were run, and exit with 1 if any failed."""
    request, make_executor = _confirmation(arguments), executor_factory(arguments)
    found, study = run_study(arguments.study, arguments.out, make_executor, True, arguments.format)
    print(format_sweep(found, study), flush=True)
    print(f"Cells: {_counts(found)}. The tables and plots are in {found.out}", file=sys.stderr)
    stages: list[Sweep | Board] = [found]
    if request and not found.interrupted:
        board = confirm(tuning_of(found), request, found.out, make_executor, arguments.format)
        print(f"\n{format_board(board)}")
        where = f"board.html, board.csv, board.tex and more are in {found.out}"
        print(f"Fresh cells: {_counts(board)}. {where}", file=sys.stderr)
        stages.append(board)
    if any(stage.errors for stage in stages) and not stages[-1].interrupted:
        raise SystemExit(1)
    return not stages[-1].interrupted


def _confirmation(arguments: Namespace) -> Request | None:
    """Return what --confirm is to do. It is checked before the sweep, which may take hours."""
    per_problem, runs, seed = not arguments.one_setting, arguments.fresh_runs, arguments.fresh_seed
    if arguments.confirm:
        return Request.checked(read_study(arguments.study), None, per_problem, runs, seed)
    if not per_problem or runs is not None or seed is not None:
        raise ValueError("--one-setting, --fresh-runs and --fresh-seed apply only with --confirm")
    return None


def _counts(stage: Sweep | Board) -> str:
    return f"{stage.computed} computed, {stage.reused} reused, {len(stage.errors)} failed"


def executor_factory(arguments: Namespace) -> ExecutorFactory:
    """Return what makes the executor that the flags ask for."""
    if arguments.workers is None and arguments.scheduler is None:
        return nullcontext
    from bayes_oasm.studies import cluster

    cluster.reserve_no_gpu_memory()
    if arguments.workers is not None:
        return partial(cluster.local, checks.integer("--workers", arguments.workers, 1))
    if not arguments.scheduler.strip():
        raise ValueError("--scheduler is empty. Give an address, such as tcp://HOST:8786")
    return partial(cluster.joined, arguments.scheduler)
