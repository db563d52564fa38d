"""The report, which needs no script and no other file, and the views in notebooks."""

import base64
import functools
import hashlib
from collections.abc import Callable
from typing import Any

import jinja2
import xarray as xr
from markupsafe import Markup

from bayes_oasm.reporting import board_tables, sections, text
from bayes_oasm.reporting.board_tables import BoardSection
from bayes_oasm.reporting.sections import (
    CalibrationSection,
    PosteriorSection,
    favourites,
    overview,
    window,
)
from bayes_oasm.runtime.checks import Labels
from bayes_oasm.statistics import Timings

_CALIBRATION_PLOTS = {
    "intervals": "Coverage and width over time",
    "levels": "Coverage against the nominal level",
    "radii": "The radius that was needed",
    "ranks": "Ranks of the true theta",
    "reliability": "Predictions against outcomes",
}


def report(
    data: xr.Dataset,
    settings: dict[str, Any],
    timings: Timings,
    objective: str,
    baseline: str,
    posteriors: Callable[[list[str]], PosteriorSection],
    calibration: CalibrationSection | None,
) -> str:
    """Return the page. `posteriors` fits the policies that it is given, which come best first."""
    from bayes_oasm.reporting import figures

    names = data["policy"].values.tolist()
    summary = sections.ranked(data, timings, baseline)
    order = summary.index.tolist()
    fitted = posteriors(order)
    paired = len(names) > 1 and data.sizes["run"] > 1
    metrics = ["regret", "return", *["difference"] * (len(names) > 1)]
    return page(
        "page.html",
        sizes=data.sizes,
        size=sections.size(data),
        swatches=figures.swatches(names),
        description=settings.get("description", "").splitlines(),
        problem=sections.problem(data, settings, objective),
        baseline=baseline,
        findings=list(sections.sentences(data, timings, summary, baseline)),
        ranking=sections.ranking(summary, baseline),
        differences=figures.differences(summary, names) if paired else None,
        curves=[figures.curve(data, metric, baseline) for metric in metrics],
        window=window(data),
        picks=overview(data, order),
        favourites={name: favourites(data, name) for name in order},
        beliefs=fitted,
        forests=figures.forests(fitted, names),
        calibration=calibration and _calibration(calibration),
        warnings=sections.warnings(data, settings),
        recorded="warnings" in settings,
        recipe=sections.recipe(data, settings),
    )


def _calibration(section: CalibrationSection) -> dict[str, Any]:
    from bayes_oasm.reporting import figures

    table, flags = sections.coverage(section.tables["intervals"])
    return {
        "verdict": section.verdict,
        "table": table,
        "flags": flags,
        "policies": list(section.positions),
        "call": section.call,
        "plots": {
            title: figures.calibration(section, kind, title)
            for kind, title in _CALIBRATION_PLOTS.items()
            if kind in section.tables
        },
    }


def board(section: BoardSection) -> str:
    """Return the page of tuned policies."""
    from bayes_oasm.reporting import board_plots

    return page(
        "board.html",
        findings=list(board_tables.findings(section)),
        ranking=board_tables.ranking(section),
        tables=board_tables.by_problem(section),
        notes=board_tables.notes(section),
        pictures=board_plots.pictures(section),
        caption=board_plots.caption(section, text.shortened(section.baseline, 60)),
        warnings=section.warnings,
        facts=section.facts,
    )


def board_view(section: BoardSection) -> str:
    """Return the ranking and the findings, for a notebook."""
    lines = [board_tables.notes(section)["ranking"], *board_tables.findings(section)]
    return view("Tuned policies on fresh seeds", table=board_tables.ranking(section), lines=lines)


def problem_view(
    items: Labels,
    features: Labels,
    budget: int,
    objective: object,
    states: object,
    description: str,
) -> str:
    """Return a problem's parts and its description, for a notebook."""
    parts = {
        "Items": sections.labels(items),
        "Features": sections.labels(features),
        "Picks per episode": str(budget),
        "Objective": repr(objective),
        "States": repr(states),
    }
    return view("Problem", parts=parts, lines=description.splitlines())


def results_view(data: xr.Dataset, settings: dict[str, Any], timings: Timings) -> str:
    """Return the ranking against the first policy and any warnings, for a notebook."""
    baseline = data["policy"].values.tolist()[0]
    summary = sections.ranked(data, timings, baseline)
    return view(
        f"Results: {sections.size(data)}",
        table=sections.ranking(summary, baseline),
        baseline=baseline,
        sizes=data.sizes,
        lines=list(sections.sentences(data, timings, summary, baseline)),
        warnings=sections.warnings(data, settings),
    )


def calibration_view(section: CalibrationSection) -> str:
    """Return the intervals at the last episode and the verdict, for a notebook."""
    table, flags = sections.coverage(section.tables["intervals"])
    return view("Calibration", table=table, flags=flags, lines=section.verdict)


def page(template: str, **values: Any) -> str:
    """Fill the template of a whole page, which also gets the style sheet and its hash."""
    style = render("page.css")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return render(template, style=Markup(style), style_hash=Markup(digest), **values)


def view(title: str, **values: Any) -> str:
    """Return a view for a notebook."""
    absent = dict.fromkeys(("parts", "table", "baseline", "flags", "warnings"), ())
    return render("notebook.html", title=title, **absent | values)


def render(template: str, **values: Any) -> str:
    """Fill a template. Every value is escaped."""
    return _environment().get_template(template).render(**values)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bayes_oasm.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else text.visible(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"shortened": text.shortened, "counted": text.counted}
    return environment
