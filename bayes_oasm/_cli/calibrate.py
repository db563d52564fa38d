"""`bayes-oasm calibrate`."""

import sys
from argparse import Namespace
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt

import bayes_oasm as bo
from bayes_oasm._calibration.plots import PLOTS
from bayes_oasm._cli.table import format_calibration
from bayes_oasm._core.files import replacing, writable_folder


def run(arguments: Namespace) -> bool:
    """Calibrate, write beside the results, and print."""
    results = bo.load(arguments.results)
    out = writable_folder(arguments.results.parent)
    report = bo.calibrate(
        results,
        arguments.level or 0.95,
        norm_bound=arguments.norm_bound,
        methods=arguments.method,
        policies=arguments.policy,
    )
    try:
        _write(report, out)
    finally:  # a full disk must not cost the table too
        print(f"{format_calibration(report)}\n\n{report}")
    print(
        f"Wrote calibration.csv, calibration.txt, and more tables and plots in {out}",
        file=sys.stderr,
    )
    return True


def _write(report: bo.Calibration, out: Path) -> None:
    matplotlib.use("Agg")
    with replacing(out / "calibration.txt") as path:
        path.write_text(f"{report}\n", encoding="utf-8")
    for suffix in (".csv", ".png"):  # only some reports have ranks; an earlier one's would mislead
        (out / f"calibration-ranks{suffix}").unlink(missing_ok=True)
    for kind, table in report._tables.items():
        name = "calibration" if kind == "intervals" else f"calibration-{kind}"
        with replacing(out / f"{name}.csv") as path:
            table.to_csv(path, index=False)
        if kind in PLOTS:
            figure = report.plot(kind)
            with replacing(out / f"{name}.png") as path:
                figure.savefig(path, dpi=120)
            plt.close(figure)
