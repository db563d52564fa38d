"""From each run's measurements to tables, with uncertainty taken over runs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from bayes_oasm.calibration import theorem
from bayes_oasm.calibration.intervals import (
    BAND,
    CHAINS,
    LAPLACE,
    MCMC,
    METHODS,
    MIXTURE,
    OWN,
    THEORY,
    Method,
)
from bayes_oasm.calibration.measure import BFMI, ESS, R_HAT, Measurements, Row
from bayes_oasm.calibration.plan import Plan
from bayes_oasm.inference.bayesian import PARETO_K
from bayes_oasm.posterior.diagnostics import reliability
from bayes_oasm.reporting.text import counted
from bayes_oasm.runtime import arviz

# The band of simulation-based calibration. It is high, because each policy's posterior is tested on
# three quantities at every listed episode.
RANK_BAND = 0.999
_RANK_POINTS = np.linspace(0.05, 0.95, 19)
_OVER_RUNS: dict[str, Callable[..., float]] = {
    "r_hat": np.max,
    "ess_bulk": np.min,
    "ess_tail": np.min,
    "mcse": np.max,
    "divergences": np.sum,
    "bfmi": np.min,
    "pareto_k": np.median,
    "failures": np.sum,
    "laplace_failures": np.sum,
    "own_failures": np.sum,
    "own_unconverged": np.sum,
}
_WITH_ERRORS = ["coverage", "picked_coverage", "all_inside", "simultaneous", "width"]
_FIGURES = [
    *("coverage", "simultaneous", "width", "picked_coverage", "best_fit_coverage", "uncut_width"),
    *("all_inside", "multiple", "theory_width", "distinct_draws"),
]


@dataclass(frozen=True)
class Findings:
    """All that a calibration found."""

    plan: Plan
    tables: dict[str, pd.DataFrame]  # by kind; only some calibrations have "ranks"
    bounds: list[theorem.Bound]

    @classmethod
    def from_runs(cls, plan: Plan, runs: list[Measurements]) -> "Findings":
        """Return the tables of all policies' runs."""
        tables = {}
        if ranks := [row for run in runs for row in run.ranks]:
            tables["ranks"] = _ranks(pd.DataFrame(ranks))
        tables["diagnostics"], failed = _diagnostics([x for run in runs for x in run.diagnostics])
        every = _intervals(plan, pd.DataFrame([row for run in runs for row in run.intervals]))
        every = _flagged(plan, every, failed, tables.get("ranks"))
        tables["intervals"] = every[every["level"].isin(plan.levels)].reset_index(drop=True)
        # The extra levels were not followed through time, so they have no simultaneous coverage.
        last = every[every["episode"] == plan.episodes[-1]].reset_index(drop=True)
        tables["levels"] = last.filter(regex="^(?!simultaneous|checked)")
        tables["radii"] = _radii(pd.DataFrame([row for run in runs for row in run.radii]))
        bounds = theorem.bounds(plan)
        tables["theorem"] = theorem.table(bounds)
        tables["reliability"] = _reliability(plan)
        return cls(plan, tables, bounds)

    def last(self, kind: str, level: float | None = None) -> pd.DataFrame:
        """Return a table's rows at the last listed episode, at one level or at all."""
        table = self.tables[kind]
        table = table[table["episode"] == self.plan.episodes[-1]]
        return table if level is None else table[table["level"] == level]


def falls_short(rows: pd.DataFrame, column: str, margin: float = 0.0) -> pd.Series:
    """Tell where a share is below the level by over the margin and two standard errors."""
    shortfall = rows["level"] - rows[column]
    return (shortfall > margin) & ~(shortfall <= 2 * rows[f"{column}_se"])


def misfits(plan: Plan, rows: pd.DataFrame) -> pd.Series:
    """Tell where the model, and not the interval's width, is why coverage fails.

    The mixture is wide enough whenever the model is right. For the others, at least half of the
    shortfall must remain around the best fit that the model allows.
    """
    if "best_fit_coverage" not in rows:
        return pd.Series(False, rows.index)
    remains = rows["level"] - rows["best_fit_coverage"] > (rows["level"] - rows["coverage"]) / 2
    wide_enough = (rows["method"] == MIXTURE.name) & (plan.norm_bound is None)
    clear = falls_short(rows, "coverage", 0.05) & rows["best_fit_coverage"].notna()
    return clear & (remains | wide_enough)


class _Failure(NamedTuple):
    """A check that failed."""

    source: Method | None  # whose fit or draws it casts doubt on, or None for all
    words: str


_Failures = dict[tuple[str, int], list[_Failure]]  # by policy and episode


def _diagnostics(found: list[Row]) -> tuple[pd.DataFrame, _Failures]:
    """Return the worst run's figures for each policy and episode, with failed checks in words."""
    groups = defaultdict(list)
    for run in found:  # which checks there are differs between policies
        groups[str(run["policy"]), int(run["episode"])].append(run)
    rows, failed = [], {}
    for (policy, episode), runs in groups.items():
        group = pd.DataFrame(runs)
        row = {name: pick(group[name].values) for name, pick in _OVER_RUNS.items() if name in group}
        if "pareto_k" in group:
            row["pareto_k_above"] = (~(group["pareto_k"] <= PARETO_K)).mean()
        failed[policy, episode] = list(_failed(row))
        flag = "; ".join(failure.words for failure in failed[policy, episode])
        rows.append({"policy": policy, "episode": episode, **row, "flag": flag})
    return pd.DataFrame(rows), failed


def _failed(row: Mapping[str, float]) -> Iterator[_Failure]:
    """Yield each failed check. NaN fails."""
    if row["failures"]:
        yield _Failure(None, f"{row['failures']} fits or projections failed")
    if row.get("own_failures"):
        yield _Failure(
            OWN, f"{row['own_failures']} updates of the policy's inference failed or diverged"
        )
    if row.get("own_unconverged"):
        runs = counted(int(row["own_unconverged"]), "run")
        yield _Failure(OWN, f"in {runs} the chains did not converge")
    if row.get("laplace_failures"):
        runs = counted(int(row["laplace_failures"]), "run")
        yield _Failure(LAPLACE, f"in {runs} Laplace found no proper mode")
    if row.get("pareto_k_above", 0) >= 0.5:
        share = f"{row['pareto_k_above']:.0%} of runs"
        yield _Failure(
            LAPLACE, f"Laplace misses the posterior (Pareto k above {PARETO_K} in {share})"
        )
    if "r_hat" not in row:
        return
    if not row["r_hat"] <= R_HAT:
        yield _Failure(MCMC, f"the chains disagree or are stuck (R-hat {row['r_hat']:.2f})")
    if not (least := np.minimum(row["ess_bulk"], row["ess_tail"])) >= ESS:
        yield _Failure(MCMC, f"too few effective draws (ESS {least:.0f})")
    if row["divergences"]:
        yield _Failure(MCMC, f"{row['divergences']} transitions diverged")
    if not row["bfmi"] >= BFMI:
        yield _Failure(MCMC, f"the chains explore the energy poorly (BFMI {row['bfmi']:.2f})")


def _intervals(plan: Plan, found: pd.DataFrame) -> pd.DataFrame:
    """Return the coverages and widths, in the order of the policies and methods."""
    keys = ["policy", "method", "level", "episode"]
    frame = _means(found.filter(["run", *keys, *_FIGURES]), keys, _WITH_ERRORS)
    held = (frame["simultaneous"] * plan.runs).round().astype(int)
    exact = {count: binomtest(count, plan.runs).proportion_ci() for count in held.unique().tolist()}
    place = frame.columns.get_loc("simultaneous_se") + 1
    frame.insert(place, "simultaneous_high", [exact[count].high for count in held])
    frame.insert(place, "simultaneous_low", [exact[count].low for count in held])
    order = {"policy": list(plan.policies), "method": [one.name for one in plan.used_methods]}
    return frame.sort_values(
        keys, key=lambda c: c.map(order[c.name].index) if c.name in order else c, ignore_index=True
    )


def _flagged(
    plan: Plan, frame: pd.DataFrame, failed: _Failures, ranks: pd.DataFrame | None
) -> pd.DataFrame:
    """Return the intervals, each with the failed checks that it rests on, and with its promise."""
    uneven = set()
    if ranks is not None:
        uneven = {(x.policy, x.source, x.episode) for x in ranks[ranks["outside"]].itertuples()}
    flags, promises, checked = [], [], []
    for _, row in frame.assign(misfit=misfits(plan, frame)).iterrows():
        policy, method = plan.policies[row.policy], METHODS[row.method]
        source = policy.source(method)
        words = [x.words for x in failed[row.policy, row.episode] if x.source in (None, source)]
        if (row.policy, source.name, row.episode) in uneven:
            words.append("the true theta's ranks are not uniform (wrong prior, model or fit)")
        flags.append("; ".join([*words, *_doubts(plan, method, row)]))
        promises.append(method.promise)
        checked.append(policy.checked(method))
    return frame.assign(flag=flags, promise=promises, checked=checked)


def _doubts(plan: Plan, method: Method, row: pd.Series) -> Iterator[str]:
    """Yield what is wrong with an interval itself, whatever the fit that it rests on."""
    if method is OWN and np.isnan(row.width):
        yield "the belief gives no interval: it is NaN, or offers neither quantile nor draw"
    if method is BAND and np.isnan(row.width):
        yield "there is no band: the draws are NaN, or the belief offers no draw"
    elif method is BAND and row.width > 0 and (1 - row.level) * row.distinct_draws < 2:
        yield (
            f"{row.distinct_draws:.0f} distinct draws are too few for a band at this level; raise "
            "draws, or the number that the belief keeps"
        )
    if row.misfit:
        yield "misfit: the model, not the width, is why coverage fails"
    has_theta = np.isnan(row.get("best_fit_coverage", np.nan))
    if has_theta and method in (THEORY, MIXTURE) and plan.truth.exceeds(plan.norm_bound):
        norm = plan.truth.largest_norm
        yield f"the promise is void: the true theta's norm, {norm:.3g}, is above S"
    if method is MCMC and (1 - row.level) / 2 * CHAINS * plan.draws < 2:
        yield "too few draws reach the tails at this level; raise draws"


def _radii(found: pd.DataFrame) -> pd.DataFrame:
    """Return the needed rho beside the two radii. A ratio above 1 is that many times too wide."""
    keys = ["policy", "level", "episode"]
    frame = _means(found, keys, ["needed"])
    largest = found.groupby(keys, sort=False)["needed"].max().to_numpy()
    frame.insert(frame.columns.get_loc("needed_se") + 1, "needed_max", largest)
    return frame.assign(
        tuned_ratio=frame["tuned"] / frame["needed"],
        theory_ratio=frame["theory"] / frame["needed_projected"],
    )


def _ranks(ranks: pd.DataFrame) -> pd.DataFrame:
    """Return each ECDF of ranks, with ArviZ's simultaneous band.

    Over runs, the true theta's rank among draws must be uniform. It stays so under adaptive
    picking, since the picks depend on theta only through the states seen.
    """
    low, high = arviz.ecdf_band(ranks["run"].nunique(), tuple(_RANK_POINTS), RANK_BAND)
    keys = ["policy", "source", "episode", "quantity"]
    parts = [
        pd.DataFrame(
            dict(zip(keys, key, strict=True))
            | {
                "rank": _RANK_POINTS,
                "ecdf": (group.to_numpy()[:, None] <= _RANK_POINTS).mean(axis=0),
            }
            | {"low": low, "high": high}
        )
        for key, group in ranks.groupby(keys, sort=False)["rank"]
    ]
    frame = pd.concat(parts, ignore_index=True)
    return frame.assign(outside=~frame["ecdf"].between(frame["low"] - 1e-9, frame["high"] + 1e-9))


def _reliability(plan: Plan) -> pd.DataFrame:
    """Return a row for each policy and each tenth of [0, 1] into which its predictions fell."""
    tables = {}
    for policy in plan.policies:
        own = plan.results.data.sel(policy=policy).isel(episode=slice(plan.episodes[-1]))
        predicted, hits = (own[x].values.reshape(plan.runs, -1) for x in ("predicted", "state"))
        answered = own["answered"].values.reshape(plan.runs, -1)
        tables[policy] = reliability(np.where(answered, predicted, np.nan), hits)
    return pd.concat(tables, names=["policy"]).reset_index("policy").reset_index(drop=True)


def _means(frame: pd.DataFrame, keys: list[str], with_errors: list[str]) -> pd.DataFrame:
    """Return means over runs, some followed by their standard errors."""
    groups = frame.drop(columns="run").groupby(keys, sort=False)
    means = groups.mean()
    for name, errors in groups[with_errors].sem().items():
        means.insert(means.columns.get_loc(name) + 1, f"{name}_se", errors)
    return means.reset_index()
