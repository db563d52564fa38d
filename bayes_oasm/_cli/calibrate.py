"""`bayes-oasm calibrate`."""

import filecmp
import sys
from argparse import Namespace
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt

import bayes_oasm as bo
from bayes_oasm._base.system import replacing, writable_folder
from bayes_oasm._cli import policies
from bayes_oasm._cli.table import format_calibration
from bayes_oasm._display import spreadsheet
from bayes_oasm._display.calibration_plots import PLOTS
from bayes_oasm._display.text import visible


def run(arguments: Namespace) -> bool:
    """Calibrate, write beside the results, and print."""
    results = policies.with_code(arguments.results, arguments.code)
    if not isinstance(results, bo.Results):
        raise ValueError(f"{arguments.results} holds an agent, which has no truth to calibrate on")
    out = writable_folder(arguments.results.parent)
    report = bo.calibrate(
        results,
        arguments.level or 0.95,
        norm_bound=arguments.norm_bound,
        methods=arguments.method,
        policies=arguments.policy,
    )
    name = _page_name(arguments.results.expanduser())
    try:
        _write(report, out)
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


def _write(report: bo.Calibration, out: Path) -> None:
    matplotlib.use("Agg")
    with replacing(out / "calibration.txt") as path:
        path.write_text(f"{_verdict(report)}\n", encoding="utf-8")
    for suffix in (".csv", ".png"):  # only some reports have ranks; an earlier one's would mislead
        (out / f"calibration-ranks{suffix}").unlink(missing_ok=True)
    for kind, table in report.section().tables.items():
        name = "calibration" if kind == "intervals" else f"calibration-{kind}"
        spreadsheet.write(out / f"{name}.csv", table)
        if kind in PLOTS:
            figure = report.plot(kind)
            with replacing(out / f"{name}.png") as path:
                figure.savefig(path, dpi=120)
            plt.close(figure)
