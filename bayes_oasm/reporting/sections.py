"""The report's tables and sentences."""

import json
import math
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayes_oasm import statistics
from bayes_oasm.reporting.text import (
    Table,
    counted,
    decimals,
    listed,
    percent,
    shortened,
    with_error,
)
from bayes_oasm.statistics import Timings, failure_messages

_LABELS = 8
_POSTERIOR_COLUMNS = [
    *("Policy", "Prior scale", "Width of an item's interval"),
    *("True chances inside", "True theta inside"),
]
_OF_BAND = {"All inside": "all_inside"}  # what the band is judged by
_FIGURES = {
    "Coverage": "coverage",
    "Of picked": "picked_coverage",
    "Simultaneous": "simultaneous",
    "Width": "width",
}
_STATES = {
    "LogisticStates": "simulated by a logistic model, with the same true theta in every run",
    "PriorStates": "simulated by a logistic model, with theta drawn from a prior for each run",
    "PopulationStates": "those of a user drawn at random from a table",
    "PosteriorStates": "simulated by a fitted model, with a posterior draw for each run",
    "TransformedPosteriorStates": "simulated by a fitted model, with a posterior draw for each run",
    "SuiteStates": "simulated by a problem of the suite, with a world drawn for each run",
}


def labels(values: Any) -> str:
    """Return how many labels there are, with the first few unless they are only positions."""
    if np.array_equal(values, np.arange(len(values))):
        return f"{len(values):,}"
    rest = [f"{len(values) - _LABELS:,} more"] if len(values) > _LABELS else []
    return f"{len(values):,}: {listed([*values[:_LABELS].tolist(), *rest])}"


def size(data: xr.Dataset) -> str:
    """Return the size of the comparison, in a sentence."""
    sizes = data.sizes
    policies = "1 policy" if sizes["policy"] == 1 else f"{sizes['policy']} policies"
    return f"{policies}, {counted(sizes['run'], 'run')} of {counted(sizes['episode'], 'episode')}."


def problem(data: xr.Dataset, settings: dict[str, Any], objective: str) -> dict[str, str]:
    """Return the problem's facts, by name."""
    states = {name: x for name, x in settings["states"].items() if name != "own_code"}
    kind = states.pop("type", "")
    details = ", ".join(f"{name}: {value}" for name, value in states.items())
    low, middle, high = np.quantile(data["chance"].values, [0, 0.5, 1])
    return {
        "Items": f"{data.sizes['candidate']:,}",
        "Features": labels(data["feature"].values),
        "Picks per episode": str(data.sizes["pick"]),
        "Objective": objective,
        "States": _STATES.get(kind, kind) + f" ({details})" * bool(details),
        "True chances of a hit": f"{low:.2g} to {high:.2g}, median {middle:.2g}",
    }


def warnings(data: xr.Dataset, settings: dict[str, Any]) -> list[str]:
    """Return the recorded warnings, and those that the data shows, as older files record none."""
    found = [*settings.get("warnings", []), *failure_messages(data)]
    if (done := data.sizes["episode"]) < (asked := settings["episodes"]):
        found.append(f"interrupted: the results hold the first {done} of {asked} episodes")
    return list(dict.fromkeys(found))


def recipe(data: xr.Dataset, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the command if there was one, and the settings and versions."""
    return {
        "command": shlex.join(settings.get("command") or []),
        "call": (
            f"bo.compare(problem, policies, episodes={settings['episodes']}, "
            f"runs={data.sizes['run']}, seed={settings['seed']})"
        ),
        "policies": {
            name: json.dumps(own, ensure_ascii=False) for name, own in settings["policies"].items()
        },
        "versions": ", ".join(f"{name} {number}" for name, number in settings["versions"].items()),
    }


_BETTER, _WORSE, _UNCLEAR, _TIED = "clearly better", "clearly worse", "not clear", "tied"
_PHRASES = {
    _BETTER: "Clearly better than {}: {}.",
    _WORSE: "Clearly worse than {}: {}.",
    _UNCLEAR: "No clear difference from {}: {}.",
    _TIED: "Tied with {} in every run: {}.",
}


def ranked(data: xr.Dataset, timings: Timings, baseline: str) -> pd.DataFrame:
    """Return the summary, best first, with a `verdict` on each difference from the baseline."""
    summary = statistics.summarise(data, timings, baseline)
    summary["verdict"] = [_verdict(row) for row in summary.itertuples()]
    summary.loc[baseline, "verdict"] = "baseline"
    return summary.sort_values("per_step_return", ascending=False, kind="stable")


def _verdict(row: Any) -> str:
    if row.difference == 0 and row.difference_se == 0:
        return _TIED
    return _BETTER if row.difference_low > 0 else _WORSE if row.difference_high < 0 else _UNCLEAR


def ranking(summary: pd.DataFrame, baseline: str) -> Table:
    """Return the table of a `ranked` summary."""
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
    others = [None if r.Index == baseline else r for r in rows]
    if len(rows) > 1:
        columns["Difference"] = [f"{r.difference:+.{fine}f}" if r else "" for r in others]
    if len(rows) > 1 and summary["difference_se"].notna().any():
        columns["95% interval"] = [
            f"{r.difference_low:+.{fine}f} to {r.difference_high:+.{fine}f}" if r else ""
            for r in others
        ]
        columns["Verdict"] = summary["verdict"]
    return Table.from_columns(columns)


def sentences(
    data: xr.Dataset, timings: Timings, summary: pd.DataFrame, baseline: str
) -> Iterator[str]:
    """Yield who leads, and how the others stand to the leader and to the baseline."""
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
    if data.sizes["run"] == 1:
        yield "One run cannot tell a real difference from luck. Use more runs to get intervals."
        return
    if leader != baseline:
        yield _standing(ranked(data, timings, leader), shortened(leader, 60))
    yield _standing(summary, f"the baseline, {shortened(baseline, 60)}")


def _standing(summary: pd.DataFrame, whom: str) -> str:
    groups = {key: summary.index[summary["verdict"] == key].tolist() for key in _PHRASES}
    phrases = [(_PHRASES[key], listed(names)) for key, names in groups.items() if names]
    return " ".join(
        phrase.format("it" if place else whom, names)
        for place, (phrase, names) in enumerate(phrases)
    )


@dataclass
class PosteriorSection:
    """Intervals as (low, median, high) by policy and parameter, and notes on what is left out."""

    episodes: int
    draws: int
    truth: dict[str, float]
    intervals: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)
    rows: list[list[str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def table(self) -> Table:
        """Each posterior against the truth, without the columns that none can fill."""
        columns = zip(_POSTERIOR_COLUMNS, zip(*self.rows, strict=True), strict=True)
        return Table.from_columns({heading: cells for heading, cells in columns if any(cells)})


class CalibrationSection(NamedTuple):
    """What a page shows of a calibration."""

    data: xr.Dataset  # of the results that it was made from
    tables: dict[str, pd.DataFrame]
    verdict: list[str]
    positions: dict[str, int]  # of the calibrated policies among all
    level: float
    call: str


def coverage(intervals: pd.DataFrame, between: str = "±") -> tuple[Table, list[str]]:
    """Return the intervals at the last episode, and the notes that its flags refer to by number."""
    last = intervals[intervals["episode"] == intervals["episode"].max()]
    notes = [flag for flag in last["flag"].unique() if flag]
    columns = {
        "Policy": last["policy"],
        "Method": last["method"],
        "Level": [f"{level:g}" for level in last["level"]],
    }
    for heading, name in (_FIGURES | _OF_BAND if "multiple" in last else _FIGURES).items():
        pairs = zip(last[name], last[f"{name}_se"], strict=True)
        columns[heading] = [with_error(mean, error, 3, "", between) for mean, error in pairs]
    if notes:
        columns["Flag"] = [f"[{notes.index(flag) + 1}]" if flag else "" for flag in last["flag"]]
    return Table.from_columns(columns), notes


MOST = 8


def window(data: xr.Dataset) -> int:
    """Return how many episodes count as early, and as late: a tenth of them."""
    return math.ceil(data.sizes["episode"] / 10)


def by_item(data: xr.Dataset, policy: str) -> pd.DataFrame:
    """Return a row for each item that the policy ever picked, most picked first."""
    items, states = (data[name].sel(policy=policy).values for name in ("item", "state"))
    runs, episodes, _ = items.shape
    span, count = window(data), data.sizes["candidate"]
    picks = np.bincount(items.ravel(), minlength=count)
    order = np.flatnonzero(picks)
    order = order[np.argsort(-picks[order], kind="stable")]

    def total(chosen: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        flat = None if weights is None else weights.ravel()
        return np.bincount(chosen.ravel(), flat, minlength=count)[order]

    return pd.DataFrame(
        {
            "policy": policy,
            "item": data["candidate"].values[order],
            "picks": picks[order],
            "share": picks[order] / (runs * episodes),
            "early_share": total(items[:, :span]) / (runs * span),
            "late_share": total(items[:, -span:]) / (runs * span),
            "hit_rate": total(items, states) / picks[order],
            "true_chance": total(items, _chances(data, items)) / picks[order],
        }
    )


def every(data: xr.Dataset) -> pd.DataFrame:
    """Return `by_item` for all policies, end to end."""
    return pd.concat([by_item(data, name) for name in data["policy"].values.tolist()])


def favourites(data: xr.Dataset, policy: str) -> Table:
    """Return the policy's most picked items."""
    top = by_item(data, policy).head(MOST)
    shares = {"Episodes": "share", "Early": "early_share", "Late": "late_share"}
    shares = shares if data.sizes["episode"] > 1 else {"Episodes": "share"}
    shares |= {"Hit rate": "hit_rate", "True chance": "true_chance"}
    columns = {heading: top[name].map(percent) for heading, name in shares.items()}
    return Table.from_columns({"Item": top["item"].map(str), **columns})


def overview(data: xr.Dataset, policies: list[str]) -> Table:
    """Return how widely each policy searched, and how good its picks were, early and late."""
    span, rows = window(data), []
    periods = [slice(span), slice(-span, None)][: data.sizes["episode"]]
    for name in policies:
        items, states = (data[part].sel(policy=name).values for part in ("item", "state"))
        figures = [
            [f"{_distinct(items[:, period]):,.1f}" for period in periods],
            [percent(states[:, period].mean()) for period in periods],
            [percent(_chances(data, items[:, period]).mean()) for period in periods],
        ]
        rows.append([name, f"{_distinct(items):,.1f}", *(" → ".join(pair) for pair in figures)])
    return Table(["Policy", "Items ever tried", "Items in use", "Hit rate", "True chance"], rows)


def _distinct(items: np.ndarray) -> float:
    return float(np.mean([len(np.unique(run)) for run in items]))


def _chances(data: xr.Dataset, items: np.ndarray) -> np.ndarray:
    """Return each pick's true chance, which may differ between runs."""
    return data["chance"].values[np.arange(len(items))[:, None, None], items]
