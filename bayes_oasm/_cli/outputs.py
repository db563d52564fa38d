"""The files that `bayes-oasm compare` writes."""

from pathlib import Path

from matplotlib.figure import Figure

import bayes_oasm as bo
from bayes_oasm._base.system import replacing
from bayes_oasm._report import page, picks, spreadsheet
from bayes_oasm._results import plots


def write(results: bo.Results, baseline: str, out: Path) -> list[str]:
    """Write all files, and return their names."""
    results.save(out / "results.nc")
    # If writing stops early, an earlier comparison's page must not pass for this one's.
    (out / "report.html").unlink(missing_ok=True)
    spreadsheet.write(out / "summary.csv", results.summary(baseline).reset_index())
    spreadsheet.write(out / "picks.csv", picks.every(results.data))
    for metric in plots.METRICS:
        figure = Figure(plots.SIZE, layout="constrained")
        results.plot(metric, ax=figure.subplots())
        with replacing(out / f"{metric}.png") as path:
            figure.savefig(path, dpi=150)
    page.write(out / "report.html", results, baseline)
    pictures = [f"{metric}.png" for metric in plots.METRICS]
    return ["report.html", "results.nc", "summary.csv", "picks.csv", *pictures]
