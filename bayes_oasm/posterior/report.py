"""The report on a log, and a fitted model's figures."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayes_oasm.posterior import summary
from bayes_oasm.posterior.comparison import compare_models
from bayes_oasm.posterior.model_fit import ModelFit
from bayes_oasm.reporting import html
from bayes_oasm.reporting.calibration_plots import episodes_across
from bayes_oasm.reporting.curves import legend, plain, style
from bayes_oasm.reporting.text import Table, listed, percent, shortened, with_error

_PARAMETERS, _ITEMS = 20, 10


class Report(NamedTuple):
    """Models of the same answers, and their comparison if there are several episodes."""

    facts: list[str]
    fits: Mapping[str, ModelFit]
    comparison: pd.DataFrame | None

    @classmethod
    def from_fits(cls, facts: list[str], fits: Mapping[str, ModelFit]) -> "Report":
        several = len(next(iter(fits.values())).refit.starts) > 1
        return cls(facts, fits, compare_models(fits) if several else None)

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return all models' checks, parameters and chances, and their comparison."""
        makers: dict[str, Callable[[ModelFit], pd.DataFrame]] = {
            "checks": ModelFit.check_table,
            "parameters": lambda fit: summary.parameters(fit.refit, fit.sample),
            "chances": lambda fit: summary.chances(fit.refit, fit.sample),
        }
        tables = {
            kind: pd.concat({name: make(fit) for name, fit in self.fits.items()}, names=["model"])
            for kind, make in makers.items()
        }
        return tables if self.comparison is None else tables | {"models": self.comparison}

    def page(self) -> str:
        """Return the HTML."""

        sections = {
            name: ModelSection(
                fit.parameters(_PARAMETERS),
                summary.chances(fit.refit, fit.sample).nlargest(_ITEMS, "median"),
                fit.findings,
                fit.warnings,
            )
            for name, fit in self.fits.items()
        }
        size = next(iter(self.fits.values())).size
        return page(size, self.facts, sections, self.comparison)


class ModelSection(NamedTuple):
    """What the page shows of one model. A finding has `passed`, a `sentence` and a `table`."""

    parameters: pd.DataFrame
    items: pd.DataFrame
    findings: Mapping[str, Any]
    warnings: list[str]

    @property
    def failed(self) -> list[str]:
        return [name for name, finding in self.findings.items() if not finding.passed]


def page(
    size: str, facts: list[str], models: Mapping[str, ModelSection], comparison: pd.DataFrame | None
) -> str:
    """Return the page."""
    from matplotlib.figure import Figure

    from bayes_oasm.reporting import figures

    def picture(kind: str, table: pd.DataFrame | None, alt: str) -> Any:
        if table is None or table.empty:
            return None
        with figures.drawing():
            return figures.picture(draw(Figure, kind, table), alt)

    shown = {
        name: {
            "checks": [
                (kind, finding, picture(kind, finding.table, finding.sentence))
                for kind, finding in model.findings.items()
            ],
            "forest": picture("posterior", model.parameters, "The intervals of the table."),
            "parameters": _intervals(model.parameters) if len(model.parameters) else None,
            "best": _intervals(model.items),
            "warnings": model.warnings,
        }
        for name, model in models.items()
    }
    return html.page(
        "fit.html",
        size=size,
        facts=facts,
        verdict=verdict({name: model.failed for name, model in models.items()}, comparison),
        comparison=None if comparison is None else comparison_table(comparison),
        models=shown,
    )


def view(title: str, facts: list[str], parameters: pd.DataFrame) -> str:
    """Return the first parameters, for a notebook."""
    return html.view(title, table=_intervals(parameters) if len(parameters) else (), lines=facts)


def verdict(failed: Mapping[str, list[str]], comparison: pd.DataFrame | None) -> list[str]:
    """Return which model predicts best, and which checks each fails."""
    lines = []
    if comparison is not None:
        best, others = shortened(comparison.index[0], 60), comparison.iloc[1:]
        close = others.index[others["difference"] >= -2 * others["difference_se"]].tolist()
        but = f"but not clearly better than {listed(close)}" if close else "by a clear margin"
        lines.append(f"{best} predicts episodes that were left out best, {but}.")
        if doubtful := comparison.index[comparison["unreliable"] > 0.05].tolist():
            lines.append(
                f"The estimate may be too high for {listed(doubtful)}, since over 5% of the "
                "episodes have a Pareto k above 0.7."
            )
    for name, kinds in failed.items():
        outcome = f"fails the check of {listed(kinds)}" if kinds else "fails no check"
        lines.append(f"{shortened(name, 60)} {outcome}.")
    return lines


def comparison_table(comparison: pd.DataFrame, between: str = "±") -> Table:
    """Return `Fitted.compare`'s table as text."""
    columns = {"Model": list(comparison.index)}
    for heading, name in (("elpd", "elpd"), ("Difference", "difference")):
        pairs = zip(comparison[name], comparison[f"{name}_se"], strict=True)
        columns[heading] = [with_error(*pair, 1, between=between) for pair in pairs]
    columns["Difference"][0] = ""
    return Table.from_columns(columns | {"Unreliable": map(percent, comparison["unreliable"])})


def _intervals(rows: pd.DataFrame) -> Table:
    columns = {
        str(rows.index.name).capitalize(): map(str, rows.index),
        "Median": [f"{value:.3g}" for value in rows["median"]],
        "95% interval": [f"{low:.3g} to {high:.3g}" for low, high in rows[["low", "high"]].values],
    }
    counts = {
        name.capitalize(): [f"{n:,}" for n in rows[name]]
        for name in ("answers", "hits")
        if name in rows
    }
    return Table.from_columns(columns | counts)


_SIZE = (6.0, 4.0)
_MODEL, _OUTSIDE = style(0)["color"], style(1)["color"]
_RATES = "Dots: hit rates, orange if outside. Bars: the model's 95% intervals."
NewFigure = Callable[..., Figure]


def draw(new: NewFigure, kind: str, table: pd.DataFrame) -> Figure:
    """Draw a table of that kind on a figure from `new`, such as `plt.figure`."""
    return _PLOTS[kind](partial(new, layout="constrained"), table)


def _axes(new: NewFigure, note: str, size: tuple[float, float] = _SIZE, rows: int = 1) -> Any:
    figure = new(figsize=size)
    figure.suptitle(note, fontsize="small", wrap=True)
    axes = figure.subplots(rows, squeeze=False, sharex=True)[:, 0]
    for ax in axes:
        ax.grid(alpha=0.25)
    return axes


def _rates(ax: Any, places: Any, rows: pd.DataFrame, width: float, size: float) -> None:
    ax.vlines(places, rows["low"], rows["high"], color=_MODEL, alpha=0.35, linewidth=width)
    inside = rows["observed"].between(rows["low"], rows["high"])
    ax.scatter(places, rows["observed"], size, np.where(inside, "k", _OUTSIDE), zorder=3)
    ax.set_ylabel("hit rate")


def _items(new: NewFigure, table: pd.DataFrame) -> Figure:
    rows = table.nlargest(100, "answers").sort_values("predicted")
    (ax,) = _axes(new, f"The {len(rows)} most picked items. {_RATES}")
    _rates(ax, np.arange(len(rows)), rows, min(6, 260 / len(rows)), 12)
    ax.set(xlabel="items, by their predicted hit rate", xticks=[])
    if len(rows) <= 25:
        labels = [plain(str(label), 18) for label in rows["label"]]
        ax.set_xticks(range(len(rows)), labels, rotation=90, fontsize="small")
    return ax.figure


def _groups(label: str, new: NewFigure, table: pd.DataFrame) -> Figure:
    series, order = table.groupby("series", sort=False), table.sort_values("place")["label"]
    order = list(dict.fromkeys(order))
    axes = _axes(new, _RATES, (_SIZE[0], 2.2 + 1.6 * series.ngroups), series.ngroups)
    for ax, (name, rows) in zip(axes, series, strict=True):
        _rates(ax, rows["label"].map(order.index), rows, min(10, 150 / len(order)), 22)
        ax.set_title(plain(name, 70), fontsize="small", loc="left")
    slanted = {"rotation": 30, "ha": "right"} if sum(map(len, order)) > 60 else {}
    axes[-1].set_xticks(range(len(order)), order, fontsize="small", **slanted)
    axes[-1].set(xlabel=label, xlim=(-0.6, len(order) - 0.4))
    return axes[0].figure


def _prior(new: NewFigure, table: pd.DataFrame) -> Figure:
    (ax,) = _axes(new, "The site on which the prior and the answers agree least.")
    groups = table.groupby("series", sort=False)["size"]
    low, high = groups.quantile(0.01).min(), groups.quantile(0.99).max()
    edges = np.linspace(low - (margin := (high - low) / 20 or 0.5), high + margin, 61)
    shapes = []
    for position, (_, sizes) in enumerate(groups):
        counts = np.histogram(sizes, edges)[0]
        look = {"fill": True, "alpha": 0.55, "color": style(position)["color"]}
        shapes.append(ax.stairs(counts / counts.max(initial=1), edges, **look))
    name = plain(table["site"].iloc[0])
    ax.set(
        xlabel=f"{name} (of an array, the root mean square)",
        ylabel="density, as a share of its peak",
    )
    legend(ax, shapes, list(dict.fromkeys(table["series"])))
    return ax.figure


def _draws(new: NewFigure, table: pd.DataFrame) -> Figure:
    if "log weight" in table:
        (ax,) = _axes(new, "Exact posterior over the Gaussian. For a perfect fit all are equal.")
        weights = table["log weight"][np.isfinite(table["log weight"])]
        ax.hist(np.round(weights - weights.median(), 9), 40, color=_MODEL)
        ax.set(xlabel="log importance weight, less its median", ylabel="draws")
        return ax.figure
    (ax,) = _axes(new, "A colour for each chain. They should overlap, and show no trend.")
    for chain, rows in table.groupby("chain"):
        ax.plot(rows["draw"], rows["log density"], color=style(chain)["color"], linewidth=0.5)
    ax.set(xlabel="draw", ylabel="log posterior density")
    return ax.figure


def _posterior(new: NewFigure, table: pd.DataFrame) -> Figure:
    known = table["truth"].notna().any()
    note = "Medians and 95% intervals." + " Crosses: the truth." * bool(known)
    (ax,) = _axes(new, note, (_SIZE[0], 1.2 + 0.25 * len(table)))
    places = np.arange(len(table))
    ax.hlines(places, table["low"], table["high"], color=_MODEL, linewidth=2)
    ax.plot(table["median"], places, "o", color=_MODEL, markersize=4)
    ax.plot(table["truth"], places, "kx")
    ax.axvline(0, color="0.5", linewidth=0.8)
    ax.set_yticks(places, [plain(label, 32) for label in table.index], fontsize="small")
    ax.set(xlabel="value", ylim=(len(table) - 0.5, -0.5))
    return ax.figure


def _paths(label: str, new: NewFigure, table: pd.DataFrame) -> Figure:
    paths = table.groupby(level=0, sort=False)
    columns = min(paths.ngroups, 4)
    rows = -(-paths.ngroups // columns)
    figure = new(figsize=(max(2.4 * columns, 4.8), 1.9 * rows + 1))
    note = "The posterior after each episode: medians and 95% intervals."
    figure.suptitle(
        note + " Dotted: the truth." * bool(table["truth"].notna().any()),
        fontsize="small",
        wrap=True,
    )
    axes = figure.subplots(rows, columns, squeeze=False, sharex=True, sharey=label == "chance")
    for ax, (name, path) in zip(axes.flat, paths, strict=False):
        ax.fill_between(path["after"], path["low"], path["high"], color=_MODEL, alpha=0.2)
        ax.vlines(path["after"], path["low"], path["high"], color=_MODEL, alpha=0.3)
        ax.plot(path["after"], path["median"], ".-", color=_MODEL)
        if np.isfinite(truth := path["truth"].iloc[0]):
            ax.axhline(truth, color="k", linestyle=":")
        ax.set_title(plain(str(name), 26), fontsize="small")
        ax.yaxis.set_major_locator(MaxNLocator(4))
        ax.grid(alpha=0.25)
    for ax in axes.flat[paths.ngroups :]:
        ax.remove()
    for ax in axes.flat[max(paths.ngroups - columns, 0) : paths.ngroups]:
        episodes_across(ax)
        ax.tick_params(labelbottom=True)
    figure.supylabel(label, fontsize="medium")
    return figure


_PLOTS: dict[str, Callable[[NewFigure, pd.DataFrame], Figure]] = {
    "items": _items,
    "drift": partial(_groups, "episodes"),
    "dependence": partial(_groups, "the episode's hits so far, less the predicted number"),
    "picks": partial(_groups, "pick"),
    "prior": _prior,
    "draws": _draws,
    "posterior": _posterior,
    "coefficients": partial(_paths, "value"),
    "chances": partial(_paths, "chance"),
}
