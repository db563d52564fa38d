"""`bayes-oasm calibrate`, which adds to the folder of a comparison."""

import filecmp
from argparse import Namespace
from pathlib import Path

import bayes_oasm as bo
from bayes_oasm.calibration import report
from bayes_oasm.calibration.calibrate import findings_of
from bayes_oasm.cli import choices
from bayes_oasm.cli.compare import CALIBRATION_FILES
from bayes_oasm.cli.output import protect_inputs, say
from bayes_oasm.runtime.compiler import jax_workers
from bayes_oasm.runtime.system import locked_folder
from bayes_oasm.simulation.report import Comparison, write_page
from bayes_oasm.simulation.report_posterior import compile_fit


def calibrate(arguments: Namespace) -> bool:
    """Calibrate, write beside the results, and print the summary."""
    path = arguments.results.expanduser()
    if not path.is_file():
        bo.load(arguments.results)  # which says what is wrong with the path
    protect_inputs(arguments, path.parent, [*CALIBRATION_FILES, "*report.html"])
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
        plots = report.all_plots(findings)
        try:
            print(report.summary(findings).text(), flush=True)
        finally:  # a pipe that was closed must not cost the files
            with jax_workers() as pool:
                pool.submit(compile_fit, results.data["features"].values)  # for the page
                report.write_files(findings, plots, out)
            comparison = Comparison(
                results.data, results.settings, results.timings, next(iter(results.policies))
            )
            section = report.section(findings, plots)
            write_page(
                out / page, comparison, results.objective, results.policies, results.fit, section
            )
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
