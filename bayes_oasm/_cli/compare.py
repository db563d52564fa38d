"""`bayes-oasm compare`."""

import sys
from argparse import Namespace
from pathlib import Path

from matplotlib.figure import Figure

import bayes_oasm as bo
from bayes_oasm._base import checks
from bayes_oasm._base.system import replacing, writable_folder
from bayes_oasm._base.warnings import recorded
from bayes_oasm._cli import policies, problems
from bayes_oasm._cli.table import format_summary
from bayes_oasm._display import curves, picks, spreadsheet
from bayes_oasm._display.text import visible


def run(arguments: Namespace) -> bool:
    """Compare, write and print. Return whether all episodes were played."""
    checks.integer("--episodes", arguments.episodes, 1)
    checks.integer("--runs", arguments.runs, 1)
    checks.seed(arguments.seed)
    specs = arguments.policy or list(policies.DEFAULT_POLICIES)
    with recorded() as warned:
        problem = problems.build(arguments)
    chosen = policies.build(arguments, specs, problem.states)
    baseline = next(iter(chosen))
    out = writable_folder(arguments.out)
    print(visible(problem, keep="\n"), file=sys.stderr)

    results = bo.compare(problem, chosen, arguments.episodes, arguments.runs, arguments.seed)
    settings = results.settings | {"command": arguments.words}
    settings["warnings"][:0] = map(str, warned)
    settings["warning_kinds"][:0] = (type(warning).__name__ for warning in warned)
    results = bo.Results(
        results.data, settings, results.timings, results.objective, results.policies
    )
    try:
        written = _write(results, baseline, out)
    finally:  # a full disk must not cost the table too
        print(format_summary(results, baseline))
    print(f"Wrote {', '.join(written)} in {out}", file=sys.stderr)
    return not results.interrupted


def _write(results: bo.Results, baseline: str, out: Path) -> list[str]:
    """Write all files, and return their names."""
    results.save(out / "results.nc")
    # If writing stops early, an earlier comparison's page must not pass for this one's.
    (out / "report.html").unlink(missing_ok=True)
    spreadsheet.write(out / "summary.csv", results.summary(baseline).reset_index())
    spreadsheet.write(out / "picks.csv", picks.every(results.data))
    for metric in curves.METRICS:
        figure = Figure(curves.SIZE, layout="constrained")
        results.plot(metric, ax=figure.subplots())
        with replacing(out / f"{metric}.png") as path:
            figure.savefig(path, dpi=150)
    results.report(out / "report.html", baseline)
    pictures = [f"{metric}.png" for metric in curves.METRICS]
    return ["report.html", "results.nc", "summary.csv", "picks.csv", *pictures]
