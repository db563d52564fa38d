"""A comparison for people to read: its page, its view in a notebook, its table and its files."""

import functools
import json
import math
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from bayes_oasm import statistics
from bayes_oasm.algorithm import NO_PICK
from bayes_oasm.observations import Numbers
from bayes_oasm.policies.policy import BasePolicy
from bayes_oasm.posterior.fitted import Fitted
from bayes_oasm.problem import describe_costs
from bayes_oasm.reporting import plots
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
from bayes_oasm.reporting.files import write_csv, write_figure
from bayes_oasm.reporting.text import (
    counted,
    decimals,
    first_labels,
    listed,
    percent,
    shortened,
    with_error,
)
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.system import replacing
from bayes_oasm.simulation import curves
from bayes_oasm.simulation.report_posterior import posterior_section
from bayes_oasm.simulation.summary import use_of_picks
from bayes_oasm.statistics import Timings

_FAVOURITES = 8  # items of each policy
_BETTER, _WORSE, _UNCLEAR, _TIED = "clearly better", "clearly worse", "not clear", "tied"
_PHRASES = {
    _BETTER: "Clearly better than {}: {}.",
    _WORSE: "Clearly worse than {}: {}.",
    _UNCLEAR: "No clear difference from {}: {}.",
    _TIED: "Tied with {} in every run: {}.",
}
_STATES = {
    "LogisticStates": "simulated by a logistic model, with the same true theta in every run",
    "PriorStates": "simulated by a logistic model, with theta drawn from a prior for each run",
    "PopulationStates": "those of a user drawn at random from a table",
    "PosteriorStates": "simulated by a fitted model, with a posterior draw for each run",
    "TransformedPosteriorStates": "simulated by a fitted model, with a posterior draw for each run",
    "SuiteStates": "simulated by a problem of the suite, with a world drawn for each run",
}


@dataclass(frozen=True)
class Comparison:
    """What a `Results` recorded, and the policy that differences are from."""

    data: xr.Dataset
    settings: dict[str, Any]
    timings: Timings
    baseline: str

    @property
    def policies(self) -> list[str]:
        return list(self.data["policy"].values.tolist())

    @functools.cached_property
    def curves(self) -> dict[str, Plot]:
        """The plot of each metric, for the page and for its own file."""

        def draw(metric: str, figure: Figure) -> None:
            figure.set_size_inches(5, 3.5)
            ax = figure.subplots()
            curves.draw(ax, self.data, metric, self.policies, self.baseline, on_page=True)

        return {
            metric: Plot(
                functools.partial(draw, metric),
                f"Each policy's {meaning}. The ranking gives the last values.",
            )
            for metric, meaning in statistics.METRICS.items()
            if metric != "difference" or len(self.policies) > 1
        }

    @functools.cached_property
    def ranked(self) -> pd.DataFrame:
        """The summary, best first, with a `verdict` on each difference from the baseline."""
        summary = statistics.summarise(self.data, self.timings, self.baseline)
        summary["verdict"] = summary.apply(_verdict, axis=1)
        summary.loc[self.baseline, "verdict"] = "baseline"
        return summary.sort_values("per_step_return", ascending=False, kind="stable")


def write_page(
    path: Path,
    comparison: Comparison,
    objective: object,
    policies: Mapping[str, BasePolicy],
    fit: Callable[..., Fitted],
    calibration: Section | None = None,
) -> None:
    """Write the whole report. `fit` is that of the results."""
    best_first = {name: policies[name] for name in comparison.ranked.index}
    with replacing(path) as temporary:  # so that a bad path is found before the fits
        posterior = posterior_section(comparison.data, best_first, fit)
        document = _page(comparison, repr(objective), posterior, calibration)
        temporary.write_bytes(document.page().encode())


def _page(
    comparison: Comparison, objective: str, posterior: Section, calibration: Section | None
) -> Document:
    lead, *standings = _findings(comparison)
    warnings = _warnings(comparison)
    blocks: list[Block] = [Text(f"{_size(comparison)} {lead}")]
    if warnings:
        count = counted(len(warnings), "warning")
        blocks.append(Text(f"Read the {count} below before you rely on these numbers.", "warning"))
    ranking: list[Block] = [*map(Text, standings), *_ranking(comparison)]
    if len(comparison.policies) > 1 and comparison.data.sizes["run"] > 1:
        ranking.append(_differences(comparison))
    blocks += [
        _problem(comparison, objective),
        Section("Ranking", ranking, "ranking"),
        _curves(comparison),
        _picks(comparison),
        posterior,
    ]
    if calibration is not None:
        blocks.append(calibration)
    blocks += [_warnings_section(comparison, warnings), _recipe(comparison)]
    return Document("Comparison of policies", blocks)


def view(comparison: Comparison) -> Document:
    """Return the ranking and any warnings."""
    warnings = [Text(f"Warning: {warning}", "warning") for warning in _warnings(comparison)]
    use = use_of_picks(comparison.data, comparison.ranked.index.tolist())
    blocks = [*_ranking(comparison), *map(Text, _findings(comparison)), *use, *warnings]
    return Document(f"Results: {_size(comparison)}", blocks)


def write_files(comparison: Comparison, folder: Path, formats: list[str]) -> list[str]:
    """Write the two tables, and each curve as PNG and in those formats. Return the files' names."""
    data = comparison.data
    table = statistics.summarise(data, comparison.timings, comparison.baseline)
    write_csv(folder / "summary.csv", table.reset_index())
    write_csv(folder / "picks.csv", pd.concat([_by_item(data, x) for x in comparison.policies]))
    written = ["summary.csv", "picks.csv"]
    for metric, plot in comparison.curves.items():
        written += write_figure(plot.figure, folder, metric, formats, dpi=180)
    return written


# The problem, the warnings, and how to reproduce it


def _size(comparison: Comparison) -> str:
    """Return the size of the comparison, in a sentence."""
    sizes = comparison.data.sizes
    policies = "1 policy" if sizes["policy"] == 1 else f"{sizes['policy']} policies"
    return f"{policies}, {counted(sizes['run'], 'run')} of {counted(sizes['episode'], 'episode')}."


def _problem(comparison: Comparison, objective: str) -> Section:
    data, settings = comparison.data, comparison.settings
    states = {name: x for name, x in settings["states"].items() if name != "own_code"}
    kind = states.pop("type", "")
    kind = _STATES.get(kind, kind)
    details = ", ".join(f"{name}: {value}" for name, value in states.items())
    low, middle, high = np.nanquantile(data["chance"].values, [0, 0.5, 1])
    ends_early = bool((data["item"] == NO_PICK).any())
    facts = {
        "Items": f"{data.sizes['candidate']:,}",
        "Features": first_labels(data["feature"].values.tolist()),
        "Picks per episode": "at most " * ends_early + str(data.sizes["pick"]),
        "Objective": objective,
        "States": f"{kind} ({details})" if details else kind,
        "True chances of a hit": f"{low:.2g} to {high:.2g}, median {middle:.2g}",
    }
    if "answer_chance" in data:
        low, middle, high = np.quantile(data["answer_chance"].values, [0, 0.5, 1])
        facts["True chances of a hit"] += ", among the users who answer"
        facts["Chances of an answer"] = f"{low:.2g} to {high:.2g}, median {middle:.2g}"
    if costs := statistics.costs_of(data, settings):
        facts["Costs"] = describe_costs(costs)
    description = map(Text, settings.get("description", "").splitlines())
    return Section("The problem", [*description, Facts(facts)], "problem")


def _warnings(comparison: Comparison) -> list[str]:
    """Return the recorded warnings, and those that the data shows, as older files record none."""
    data, settings = comparison.data, comparison.settings
    found = [*settings.get("warnings", []), *statistics.failure_messages(data)]
    if (done := data.sizes["episode"]) < (asked := settings["episodes"]):
        found.append(f"interrupted: the results hold the first {done} of {asked} episodes")
    return list(dict.fromkeys(found))


def _warnings_section(comparison: Comparison, warnings: list[str]) -> Section:
    blocks = [Text(warning, "warning") for warning in warnings]
    if "warnings" in comparison.settings:
        blocks = blocks or [Text("The comparison gave no warnings.")]
    else:
        note = "These results come from a release that did not record warnings about the data."
        blocks = blocks or [Text("The comparison had no numerical failures.")]
        blocks.append(Text(note, "note"))
    return Section("Warnings", blocks, "warnings")


def _recipe(comparison: Comparison) -> Section:
    """Return the command if there was one or else the call, and the settings and versions."""
    settings = comparison.settings
    if command := settings.get("command"):
        how = [Text(shlex.join(command), "code")]
    else:
        call = (
            f"bo.compare(problem, policies, episodes={settings['episodes']}, "
            f"runs={comparison.data.sizes['run']}, seed={settings['seed']})"
        )
        how = [Text("With the problem above and the policies below:"), Text(call, "code")]
    policies = {name: json.dumps(x, ensure_ascii=False) for name, x in settings["policies"].items()}
    versions = ", ".join(f"{name} {number}" for name, number in settings["versions"].items())
    blocks: list[Block] = [*how, Facts(policies), Text(f"Versions: {versions}.")]
    return Section("Reproduce it", blocks, "reproduce")


# The ranking and the curves


def _verdict(row: pd.Series) -> str:
    if row["difference"] == 0 and row.difference_se == 0:
        return _TIED
    return _BETTER if row.difference_low > 0 else _WORSE if row.difference_high < 0 else _UNCLEAR


def _ranking(comparison: Comparison) -> list[Block]:
    """Return the table of policies, best first, and how to read it."""
    summary, baseline, runs = comparison.ranked, comparison.baseline, comparison.data.sizes["run"]
    fine = decimals(summary["per_step_return"].abs().max(), 4)
    fine = max(fine, min(decimals(summary["difference_se"].max(), 2), fine + 3))
    coarse, rows = decimals(summary["regret"].abs().max(), 4), list(summary.itertuples())
    columns = {
        "Policy": summary.index,
        "Per-step return": [
            with_error(r.per_step_return, r.per_step_return_se, fine) for r in rows
        ],
        "Regret": [with_error(r.regret, r.regret_se, coarse) for r in rows],
        "Seconds": [f"{r.seconds:.1f}" for r in rows],
    }
    note = (
        "Per-step return is the mean reward per episode. Regret is the oracle's total reward less "
        "the policy's."
    )
    if runs > 1:
        note += " Both are means over runs ± standard errors."
    others = [None if r.Index == baseline else r for r in rows]
    if len(rows) > 1:
        columns["Difference"] = [f"{r.difference:+.{fine}f}" if r else "" for r in others]
        note += (
            f" The difference is in per-step return from {shortened(baseline)}, on the same users."
        )
    if len(rows) > 1 and runs > 1:
        columns["95% interval"] = [
            f"{r.difference_low:+.{fine}f} to {r.difference_high:+.{fine}f}" if r else ""
            for r in others
        ]
        columns["Verdict"] = summary["verdict"]
        note += (
            " It is clear when Student's 95% interval, paired by run, leaves out zero. The "
            "intervals are not widened for the number of comparisons."
        )
    return [Table.from_columns(columns), Text(note, "note")]


def _findings(comparison: Comparison) -> Iterator[str]:
    """Yield who leads, and how the others stand to the leader and to the baseline."""
    summary, baseline = comparison.ranked, comparison.baseline
    leader, first = summary.index[0], summary.iloc[0]
    places = decimals(first["per_step_return"], 4)
    level = summary.index[summary["per_step_return"] == first["per_step_return"]].tolist()
    level = level or [leader]
    what = "the highest" if len(summary) > 1 else "a"
    yield (
        f"{listed(level)} {'has' if len(level) == 1 else 'share'} {what} per-step return"
        f"{',' if len(summary) > 1 else ' of'} {first['per_step_return']:.{places}f}. "
        f"The oracle, which knows how users answer, earns {first['oracle_return']:.{places}f}."
    )
    if len(summary) == 1:
        return
    if comparison.data.sizes["run"] == 1:
        yield "One run cannot tell a real difference from luck. Use more runs to get intervals."
        return
    if leader != baseline:
        yield _standing(replace(comparison, baseline=leader).ranked, shortened(leader, 60))
    yield _standing(summary, f"the baseline, {shortened(baseline, 60)}")


def _standing(summary: pd.DataFrame, whom: str) -> str:
    groups = {key: summary.index[summary["verdict"] == key].tolist() for key in _PHRASES}
    phrases = [(_PHRASES[key], listed(names)) for key, names in groups.items() if names]
    return " ".join(
        phrase.format("it" if place else whom, names)
        for place, (phrase, names) in enumerate(phrases)
    )


def _differences(comparison: Comparison) -> Plot:
    def draw(figure: Figure) -> None:
        figure.set_size_inches(5, 0.8 + 0.27 * len(comparison.policies))
        intervals = [
            plots.Interval(
                label=row.Index,
                low=row.difference_low,
                middle=row.difference,
                high=row.difference_high,
                colour=plots.colour(comparison.policies.index(row.Index)),
            )
            for row in comparison.ranked.itertuples()
        ]
        ax = figure.subplots()
        plots.forest(ax, intervals)
        ax.set_xlabel("difference in per-step return")

    alt = "Each policy's difference from the baseline with its 95% interval, as in the table."
    return Plot(draw, alt)


def _curves(comparison: Comparison) -> Section:
    policies, runs = comparison.policies, comparison.data.sizes["run"]
    note = "Lower regret and higher return are better. Axes of return fit the later episodes."
    if len(policies) > 1:
        note += f" The difference is from {shortened(comparison.baseline)}, on the same users."
    if runs > 1:
        note += " Bands may overlap where a paired difference is clear."
    return Section("Curves", [*comparison.curves.values(), Text(note, "note")], "curves")


# The picks


def _picks(comparison: Comparison) -> Section:
    data, order = comparison.data, comparison.ranked.index.tolist()
    intro = "Counts of items are means per run."
    if data.sizes["episode"] > 1:
        intro = (
            f"Arrows lead from early to late: from the first {counted(_window(data), 'episode')} "
            f"to the last {_window(data):,}. {intro}"
        )
    note = (
        "Each item has the share of episodes in which it was picked, over all runs. Its hit rate "
        "is the share of its answers that were hits."
    )
    if not statistics.has_true_theta(data):
        note += (
            " A user's answers are related, so an item that is picked only after another has "
            "missed may fall far below its true chance."
        )
    favourites = [Details(name, [_favourites(data, name)], open=name == order[0]) for name in order]
    most_picked = Section("The most picked items", [Text(note, "note"), *favourites])
    blocks: list[Block] = [
        *use_of_picks(data, order),
        Text(intro),
        _overview(data, order),
        most_picked,
    ]
    return Section("What each policy picked", blocks, "picks")


def _window(data: xr.Dataset) -> int:
    """Return how many episodes count as early, and as late: a tenth of them."""
    return math.ceil(data.sizes["episode"] / 10)


def _by_item(data: xr.Dataset, policy: str) -> pd.DataFrame:
    """Return a row for each item that the policy ever picked, most picked first."""
    items, states, answered = _picks_of(data, policy)
    runs, episodes, _ = items.shape
    span, count = _window(data), data.sizes["candidate"]
    picks = np.bincount(items[items != NO_PICK], minlength=count)
    order = np.flatnonzero(picks)
    order = order[np.argsort(-picks[order], kind="stable")]

    def total(chosen: Numbers, weights: Numbers | None = None) -> Numbers:
        made = chosen != NO_PICK
        return np.bincount(chosen[made], None if weights is None else weights[made], count)[order]

    answers = total(items, answered)
    table = pd.DataFrame(
        {
            "policy": policy,
            "item": data["candidate"].values[order],
            "picks": picks[order],
            "share": picks[order] / (runs * episodes),
            "early_share": total(items[:, :span]) / (runs * span),
            "late_share": total(items[:, -span:]) / (runs * span),
            "hit_rate": total(items, states) / np.where(answers > 0, answers, np.nan),
            "true_chance": total(items, _chances(data, items)) / picks[order],
        }
    )
    if "answer_chance" in data:
        table["skips"] = picks[order] - answers.astype(int)
    if "cost" in data:
        table["cost"] = data["cost"].values[order]
    return table


def _favourites(data: xr.Dataset, policy: str) -> Table:
    """Return the policy's most picked items."""
    top = _by_item(data, policy).head(_FAVOURITES)
    shares = {"Episodes": "share", "Early": "early_share", "Late": "late_share"}
    shares = shares if data.sizes["episode"] > 1 else {"Episodes": "share"}
    if "skips" in top:
        top, shares = (
            top.assign(skipped=top["skips"] / top["picks"]),
            shares | {"Skipped": "skipped"},
        )
    shares |= {"Hit rate": "hit_rate", "True chance": "true_chance"}
    columns = {heading: top[name].map(_percent) for heading, name in shares.items()}
    if "cost" in top:
        columns["Cost"] = top["cost"].map("{:g}".format)
    return Table.from_columns({"Item": top["item"].map(str), **columns})


def _overview(data: xr.Dataset, policies: list[str]) -> Table:
    """Return how widely each policy searched, and how good its picks were, early and late."""
    span, rows = _window(data), []
    periods = [slice(span), slice(-span, None)][: data.sizes["episode"]]
    for name in policies:
        items, states, answered = _picks_of(data, name)
        shares = {"Hit rate": (states, answered), "True chance": (_chances(data, items), answered)}
        if "answer_chance" in data:
            shares = {"Skipped": (~answered, items != NO_PICK)} | shares
        figures = [[f"{_distinct(items[:, period]):,.1f}" for period in periods]] + [
            [_percent(pd.Series(values[:, at][among[:, at]]).mean()) for at in periods]
            for values, among in shares.values()
        ]
        rows.append([name, f"{_distinct(items):,.1f}", *(" → ".join(pair) for pair in figures)])
    return Table(["Policy", "Items ever tried", "Items in use", *shares], rows)


def _picks_of(data: xr.Dataset, policy: str) -> list[Numbers]:
    return [data[name].sel(policy=policy).values for name in ("item", "state", "answered")]


def _percent(share: float) -> str:
    return "no answer" if np.isnan(share) else percent(share)


def _distinct(items: Numbers) -> float:
    return float(np.mean([len(np.unique(run[run != NO_PICK])) for run in items]))


def _chances(data: xr.Dataset, items: Numbers) -> Floats:
    """Return each pick's true chance, which may differ between runs."""
    return data["chance"].values[np.arange(len(items))[:, None, None], items]
