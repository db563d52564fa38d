"""The report: one HTML file that needs no script and no other file."""

import base64
import hashlib
from typing import Any

from markupsafe import Markup

from bayes_oasm._base import checks
from bayes_oasm._base.system import PathLike, as_path, replacing
from bayes_oasm._calibration.report import Calibration
from bayes_oasm._report import beliefs, coverage, facts, figures, markup, picks, ranking
from bayes_oasm._results.results import Results

_CALIBRATION_PLOTS = {
    "intervals": "Coverage and width over time",
    "levels": "Coverage against the nominal level",
    "radii": "The radius that was needed",
    "ranks": "Ranks of the true theta",
    "reliability": "Predictions against outcomes",
}


def write(
    path: PathLike,
    results: Results,
    baseline: str | None = None,
    calibration: Calibration | None = None,
) -> None:
    """Write the page whole, or leave what was there. The baseline defaults to the first policy."""
    baseline = results._names[0] if baseline is None else baseline
    checks.choice("baseline", baseline, results._names, "policy")
    _check_calibration(calibration, results)
    with replacing(as_path(path)) as temporary:
        temporary.write_bytes(_html(results, baseline, calibration).encode())


def _check_calibration(calibration: Any, results: Results) -> None:
    if calibration is None:
        return
    if not isinstance(calibration, Calibration):
        raise ValueError(
            f"calibration must come from bo.calibrate, not be a {type(calibration).__name__}"
        )
    if not calibration._plan.results.data.equals(results.data):
        raise ValueError("calibration was made from other results. Use bo.calibrate on these.")


def _html(results: Results, baseline: str, calibration: Calibration | None) -> str:
    data, names = results.data, results._names
    summary = ranking.ranked(results, baseline)
    order = summary.index.tolist()
    fitted = beliefs.fitted(results, order)
    paired = len(names) > 1 and data.sizes["run"] > 1
    style = markup.render("page.css")
    return markup.render(
        "page.html",
        style=Markup(style),
        style_hash=Markup(base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()),
        sizes=data.sizes,
        size=facts.size(results),
        swatches=figures.swatches(names),
        description=results.settings.get("description", "").splitlines(),
        problem=facts.problem(results),
        baseline=baseline,
        findings=list(ranking.sentences(results, summary, baseline)),
        ranking=ranking.table(summary, baseline),
        differences=figures.differences(summary, names) if paired else None,
        curves=[figures.curve(data, metric) for metric in ("regret", "return")],
        window=picks.window(data),
        picks=picks.overview(data, order),
        favourites={name: picks.favourites(data, name) for name in order},
        beliefs=fitted,
        forests=figures.forests(fitted, names),
        calibration=calibration and _calibration(calibration),
        warnings=facts.warnings(results),
        recorded="warnings" in results.settings,
        recipe=facts.recipe(results),
    )


def _calibration(report: Calibration) -> dict[str, Any]:
    table, flags = coverage.table(report)
    return {
        "verdict": report.verdict().splitlines(),
        "table": table,
        "flags": flags,
        "policies": report._plan.policies,
        "call": coverage.call(report),
        "plots": {
            title: figures.calibration(report, kind, title)
            for kind, title in _CALIBRATION_PLOTS.items()
            if kind in report._tables
        },
    }
