"""What is shown of fitted models: the report on a log, a notebook's view, and the figures."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Protocol

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform

from bayes_oasm.posterior.checks import Finding
from bayes_oasm.posterior.comparison import compare_models
from bayes_oasm.posterior.draws import PosteriorDraws
from bayes_oasm.reporting.document import (
    Block,
    Details,
    Document,
    Facts,
    Plot,
    Section,
    Table,
    Text,
)
from bayes_oasm.reporting.plots import Interval, colour, episodes_across, forest, legend, plain
from bayes_oasm.reporting.text import counted, listed, percent, shortened, with_error

_PARAMETERS, _ITEMS, _IN_NOTEBOOK = 20, 10, 12  # rows of tables
_CORRELATED = 24  # items
_WIDTH = 6.0  # inches
_MODEL, _OUTSIDE = colour(0), colour(1)
_RATES = "Dots: hit rates, orange if outside. Bars: the model's 95% intervals."
_ELPD = (
    "elpd is the expected log probability of as many new episodes, ± its standard error, by "
    "ArviZ's LOO with whole episodes left out. Higher is better. The difference is from the best "
    "model, and is clear beyond two standard errors. An episode is unreliable if its Pareto k is "
    "above 0.7."
)


class Checked(Protocol):
    """A `Fitted`, as far as a report needs it."""

    draws: PosteriorDraws
    warnings: list[str]

    @property
    def findings(self) -> dict[str, Finding]: ...

    def check(self) -> pd.DataFrame: ...

    def summary(self, kind: str) -> pd.DataFrame: ...


class FitReport:
    """Checks and compares some models of the same answers. `facts` say where those came from."""

    def __init__(self, fits: Mapping[str, Checked], facts: Sequence[str]) -> None:
        self._fits, self._facts = fits, facts
        self._findings = {name: fit.findings for name, fit in fits.items()}
        self._history = next(iter(fits.values())).draws.history
        self._comparison = None
        if len(self._history.starts) > 1:
            self._comparison = compare_models({name: fit.draws for name, fit in fits.items()})

    def document(self) -> Document:
        """Return the whole report, for a page."""
        compared: list[Block] = [Text("Models cannot be compared on one episode.")]
        if self._comparison is not None:
            compared = [_comparison_table(self._comparison), Text(_ELPD, "note")]
        models = [
            Section(name, _model_blocks(fit), f"model-{number}")
            for number, (name, fit) in enumerate(self._fits.items(), 1)
        ]
        blocks: list[Block] = [
            Text(" ".join(self._verdict())),
            Section("The log", [Text(fact) for fact in self._facts], "log"),
            Section("Comparison of models", compared, "comparison"),
            *models,
        ]
        return Document(f"Models of {self._history.size}", blocks)

    def brief(self) -> Document:
        """Return only the checks, the comparison and the verdict, for a terminal."""
        blocks: list[Block] = []
        for name, findings in self._findings.items():
            lines = {f"{kind:<11}{one.outcome}": one.sentence for kind, one in findings.items()}
            blocks.append(Section(name, [Facts(lines)]))
        if self._comparison is not None:
            blocks.append(_comparison_table(self._comparison))
        blocks += [Text(sentence) for sentence in self._verdict()]
        return Document(f"Models of {self._history.size}", blocks)

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return all models' checks, parameters and chances, and their comparison."""
        fits = self._fits.items()
        parts = {
            "checks": {name: fit.check() for name, fit in fits},
            "parameters": {name: fit.summary("parameters") for name, fit in fits},
            "chances": {name: fit.summary("chances") for name, fit in fits},
        }
        tables = {kind: pd.concat(each, names=["model"]) for kind, each in parts.items()}
        return tables if self._comparison is None else tables | {"models": self._comparison}

    def _verdict(self) -> list[str]:
        """Return which model predicts best, and which checks each fails."""
        lines = []
        if (comparison := self._comparison) is not None:
            best, others = shortened(comparison.index[0], 60), comparison.iloc[1:]
            close = others.index[others["difference"] >= -2 * others["difference_se"]].tolist()
            but = f"but not clearly better than {listed(close)}" if close else "by a clear margin"
            lines.append(f"{best} predicts episodes that were left out best, {but}.")
            if doubtful := comparison.index[comparison["unreliable"] > 0.05].tolist():
                lines.append(
                    f"The estimate may be too high for {listed(doubtful)}, since over 5% of the "
                    "episodes have a Pareto k above 0.7."
                )
        for name, findings in self._findings.items():
            failed = [kind for kind, finding in findings.items() if not finding.passed]
            outcome = f"fails the check of {listed(failed)}" if failed else "fails no check"
            lines.append(f"{shortened(name, 60)} {outcome}.")
        return lines


def overview(name: str, draws: PosteriorDraws) -> Document:
    """Return one model's first parameters and its answers' source, for a notebook."""
    parameters = draws.parameters(_IN_NOTEBOOK)
    tables = [] if parameters.empty else [_intervals(parameters)]
    facts = [Text(fact, "note") for fact in draws.history.facts]
    return Document(f"{name}, fitted to {draws.history.size}", [*tables, *facts])


def _model_blocks(fit: Checked) -> list[Block]:
    checks = []
    for kind, finding in fit.findings.items():
        shown: list[Block] = [Text(finding.sentence, "plain" if finding.passed else "warning")]
        if finding.table is not None and not finding.table.empty:
            shown.append(Plot(partial(PLOTS[kind], finding.table), finding.sentence))
        checks.append(Details(f"{kind}: {finding.outcome}", shown, open=not finding.passed))
    posterior: list[Block] = []
    if not (parameters := fit.draws.parameters(_PARAMETERS)).empty:
        first = counted(len(parameters), "parameter")
        posterior = [
            Text(f"The first {first}. The intervals mean little where a check has failed.", "note"),
            Plot(partial(_posterior, parameters), "The intervals of the table."),
            _intervals(parameters),
        ]
    posterior += [
        Text("The items with the highest chance of a hit at a first pick.", "note"),
        _intervals(fit.draws.chances().nlargest(_ITEMS, "median")),
    ]
    if fit.draws.typed and fit.draws.history.picks.any():
        together = fit.draws.correlations(fit.draws.history.most_picked(_CORRELATED))
        posterior.append(Plot(partial(_correlations, together), "Which items go together."))
    warnings = [Text(warning, "warning") for warning in fit.warnings]
    return [*warnings, Section("Checks", checks), Section("The posterior", posterior)]


def _comparison_table(comparison: pd.DataFrame) -> Table:
    columns = {"Model": list(comparison.index)}
    for heading, name in (("elpd", "elpd"), ("Difference", "difference")):
        pairs = zip(comparison[name], comparison[f"{name}_se"], strict=True)
        columns[heading] = [with_error(mean, error, 1) for mean, error in pairs]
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


# The figures, each of which draws a table on an empty figure


def _axes(figure: Figure, note: str, height: float = 4.0, rows: int = 1) -> list[Axes]:
    figure.set_size_inches(_WIDTH, height)
    figure.suptitle(note, fontsize="small", wrap=True)
    axes = figure.subplots(rows, squeeze=False, sharex=True)[:, 0]
    for ax in axes:
        ax.grid(alpha=0.25)
    return list(axes)


def _rates(ax: Axes, places: ArrayLike, rows: pd.DataFrame, width: float, size: float) -> None:
    ax.vlines(places, rows["low"], rows["high"], color=_MODEL, alpha=0.35, linewidth=width)
    inside = rows["observed"].between(rows["low"], rows["high"])
    ax.scatter(places, rows["observed"], size, np.where(inside, "k", _OUTSIDE), zorder=3)
    ax.set_ylabel("hit rate")


def _items(table: pd.DataFrame, figure: Figure) -> None:
    rows = table.nlargest(100, "answers").sort_values("predicted")
    (ax,) = _axes(figure, f"The {len(rows)} most picked items. {_RATES}")
    _rates(ax, np.arange(len(rows)), rows, min(6, 260 / len(rows)), 12)
    ax.set(xlabel="items, by their predicted hit rate", xticks=[])
    if len(rows) <= 25:
        labels = [plain(str(label), 18) for label in rows["label"]]
        ax.set_xticks(range(len(rows)), labels, rotation=90, fontsize="small")


def _groups(label: str, table: pd.DataFrame, figure: Figure) -> None:
    series, order = table.groupby("series", sort=False), table.sort_values("place")["label"]
    order = list(dict.fromkeys(order))
    axes = _axes(figure, _RATES, 2.2 + 1.6 * series.ngroups, series.ngroups)
    for ax, (name, rows) in zip(axes, series, strict=True):
        _rates(ax, rows["label"].map(order.index), rows, min(10, 150 / len(order)), 22)
        ax.set_title(plain(name, 70), fontsize="small", loc="left")
    angle, side = (30, "right") if sum(map(len, order)) > 60 else (0, "center")
    axes[-1].set_xticks(range(len(order)), order, fontsize="small", rotation=angle, ha=side)
    axes[-1].set(xlabel=label, xlim=(-0.6, len(order) - 0.4))


def _prior(table: pd.DataFrame, figure: Figure) -> None:
    (ax,) = _axes(figure, "The site on which the prior and the answers agree least.")
    groups = table.groupby("series", sort=False)["size"]
    low, high = groups.quantile(0.01).min(), groups.quantile(0.99).max()
    edges = np.linspace(low - (margin := (high - low) / 20 or 0.5), high + margin, 61)
    shapes = []
    for position, (_, sizes) in enumerate(groups):
        counts = np.histogram(sizes, edges)[0]
        shares = counts / counts.max(initial=1)
        shapes.append(ax.stairs(shares, edges, fill=True, alpha=0.55, color=colour(position)))
    name = plain(table["site"].iloc[0])
    ax.set(
        xlabel=f"{name} (of an array, the root mean square)",
        ylabel="density, as a share of its peak",
    )
    legend(ax, shapes, list(dict.fromkeys(table["series"])))


def _draws(table: pd.DataFrame, figure: Figure) -> None:
    if "log weight" in table:
        (ax,) = _axes(figure, "Exact posterior over the Gaussian. For a perfect fit all are equal.")
        weights = table["log weight"][np.isfinite(table["log weight"])]
        ax.hist(np.round(weights - weights.median(), 9), 40, color=_MODEL)
        ax.set(xlabel="log importance weight, less its median", ylabel="draws")
        return
    (ax,) = _axes(figure, "A colour for each chain. They should overlap, and show no trend.")
    for chain, rows in table.groupby("chain"):
        ax.plot(rows["draw"], rows["log density"], color=colour(chain), linewidth=0.5)
    ax.set(xlabel="draw", ylabel="log posterior density")


def _posterior(table: pd.DataFrame, figure: Figure) -> None:
    truth, note = table["truth"].dropna().to_dict(), "Medians and 95% intervals."
    if truth:
        note += " Black bars: the truth."
    (ax,) = _axes(figure, note, 1.2 + 0.25 * len(table))
    ax.grid(False, axis="y")
    rows = table.itertuples()
    forest(ax, [Interval(x.Index, x.low, x.median, x.high) for x in rows], truth, letters=32)
    ax.set_xlabel("value")


def _correlations(table: pd.DataFrame, figure: Figure) -> None:
    (ax,) = _axes(figure, "Which items go together: their states' correlations across users.", 5.4)
    order = np.arange(len(table))
    if len(table) > 2:  # so that items which go together stand together
        distances = squareform(1 - table.to_numpy(), checks=False).clip(0)
        order = leaves_list(linkage(distances, "average", optimal_ordering=True))
    values = table.to_numpy()[np.ix_(order, order)]
    np.fill_diagonal(values, np.nan)
    reach = np.nanmax(np.abs(values), initial=0.1)
    figure.colorbar(ax.imshow(values, "RdBu_r", vmin=-reach, vmax=reach), shrink=0.6)
    labels = [plain(str(label), 22) for label in table.index[order]]
    ax.set_xticks(range(len(labels)), labels, rotation=90, fontsize="x-small")
    ax.set_yticks(range(len(labels)), labels, fontsize="x-small")
    ax.grid(False)


def _paths(label: str, table: pd.DataFrame, figure: Figure) -> None:
    paths = table.groupby(level=0, sort=False)
    columns = min(paths.ngroups, 4)
    rows = -(-paths.ngroups // columns)
    figure.set_size_inches(max(2.4 * columns, 4.8), 1.9 * rows + 1)
    note = "The posterior after each episode: medians and 95% intervals."
    if table["truth"].notna().any():
        note += " Dotted: the truth."
    figure.suptitle(note, fontsize="small", wrap=True)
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


PLOTS: dict[str, Callable[[pd.DataFrame, Figure], None]] = {
    "items": _items,
    "drift": partial(_groups, "episodes"),
    "dependence": partial(_groups, "the episode's hits so far, less the predicted number"),
    "picks": partial(_groups, "pick"),
    "prior": _prior,
    "draws": _draws,
    "posterior": _posterior,
    "correlations": _correlations,
    "coefficients": partial(_paths, "value"),
    "chances": partial(_paths, "chance"),
}
