"""From each run's findings to tables, with uncertainty taken over runs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from bayes_oasm.calibration.diagnostics import CHAINS, WORST
from bayes_oasm.calibration.intervals import (
    BAND,
    LAPLACE,
    MCMC,
    METHODS,
    MIXTURE,
    OWN,
    THEORY,
    Method,
)
from bayes_oasm.calibration.plan import Plan
from bayes_oasm.inference.bayesian import PARETO_K

# R-hat's usual limit of 1.01 is for one long fit. Among thousands of short ones noise passes it.
_R_HAT, _ESS, _BFMI = 1.1, 50, 0.3
_OF_BAND = ("multiple", "theory_width", "distinct_draws")
# The failed checks of a policy at an episode, each with its method, or None for all.
Failed = dict[tuple[str, int], list[tuple[Method | None, str]]]


def _means(frame: pd.DataFrame, keys: list[str], with_errors: list[str]) -> pd.DataFrame:
    groups = frame.drop(columns="run").groupby(keys, sort=False)
    means = groups.mean()
    for name, errors in groups[with_errors].sem().items():
        means.insert(means.columns.get_loc(name) + 1, f"{name}_se", errors)
    return means.reset_index()


def diagnostics(found: list[dict[str, Any]]) -> tuple[pd.DataFrame, Failed]:
    """Return the worst run's figures for each policy and episode, with failed checks in words."""
    worst: dict[str, Any] = WORST | {
        "divergences": np.sum,
        "bfmi": np.min,
        "pareto_k": np.median,
        "failures": np.sum,
        "laplace_failures": np.sum,
        "own_failures": np.sum,
    }
    groups: dict[tuple[str, int], list[dict[str, Any]]] = {}
    for run in found:  # which checks there are differs between policies
        groups.setdefault((run["policy"], run["episode"]), []).append(run)
    rows, failed = [], {}
    for (policy, episode), runs in groups.items():
        group = pd.DataFrame(runs)
        row: dict[str, Any] = {"policy": policy, "episode": episode}
        row |= {name: pick(group[name].to_numpy()) for name, pick in worst.items() if name in group}
        if "pareto_k" in group:
            row["pareto_k_above"] = (~(group["pareto_k"] <= PARETO_K)).mean()
        failed[policy, episode] = list(_failed(row))
        rows.append(row | {"flag": "; ".join(words for _, words in failed[policy, episode])})
    return pd.DataFrame(rows), failed


def _failed(row: dict[str, Any]) -> Iterator[tuple[Method | None, str]]:
    """Yield each failed check, with the method that rests on it, or None for all. NaN fails."""
    if row["failures"]:
        yield None, f"{row['failures']} fits or projections failed"
    if row.get("own_failures"):
        yield OWN, f"{row['own_failures']} updates of the policy's inference failed or diverged"
    if row.get("laplace_failures"):
        yield LAPLACE, f"in {row['laplace_failures']:.0f} runs Laplace found no proper mode"
    if row.get("pareto_k_above", 0) >= 0.5:
        share = f"{row['pareto_k_above']:.0%} of runs"
        yield LAPLACE, f"Laplace misses the posterior (Pareto k above {PARETO_K} in {share})"
    if "r_hat" not in row:
        return
    if not row["r_hat"] <= _R_HAT:
        yield MCMC, f"the chains disagree or are stuck (R-hat {row['r_hat']:.2f})"
    if not (least := np.minimum(row["ess_bulk"], row["ess_tail"])) >= _ESS:
        yield MCMC, f"too few effective draws (ESS {least:.0f})"
    if row["divergences"]:
        yield MCMC, f"{row['divergences']} transitions diverged"
    if not row["bfmi"] >= _BFMI:
        yield MCMC, f"the chains explore the energy poorly (BFMI {row['bfmi']:.2f})"


def intervals(
    plan: Plan, found: pd.DataFrame, failed: Failed, ranks: pd.DataFrame | None
) -> pd.DataFrame:
    """Return the coverages and widths, each with the failed checks that it rests on."""
    keys, runs = ["policy", "method", "level", "episode"], plan.results.data.sizes["run"]
    figures = ["coverage", "simultaneous", "width", "picked_coverage"]
    newer = [name for name in ("all_inside", *_OF_BAND) if name in found]
    others = found.columns.difference(["run", *keys, *figures, *newer])
    found = found[["run", *keys, *figures, *others, *newer]].astype({"simultaneous": float})
    frame = _means(found, keys, [*figures, "all_inside"])
    held = (frame["simultaneous"] * runs).round().astype(int)
    exact = {count: binomtest(count, runs).proportion_ci() for count in held.unique().tolist()}
    place = frame.columns.get_loc("simultaneous_se") + 1
    frame.insert(place, "simultaneous_high", [exact[count].high for count in held])
    frame.insert(place, "simultaneous_low", [exact[count].low for count in held])

    uneven = set()
    if ranks is not None:
        uneven = set(
            ranks.loc[ranks["outside"], ["policy", "source", "episode"]].itertuples(False, None)
        )
    flags = []
    for row in frame.itertuples():
        source = plan.source(row.policy, METHODS[row.method])
        words = [text for on, text in failed[row.policy, row.episode] if on in (None, source)]
        if (row.policy, source.name, row.episode) in uneven:
            words.append("the true theta's ranks are not uniform (wrong prior, model or fit)")
        flags.append("; ".join([*words, *_doubts(plan, row)]))
    frame = frame.assign(
        flag=flags,
        promise=[METHODS[method].promise for method in frame["method"]],
        checked=[plan.checked(row.policy, METHODS[row.method]) for row in frame.itertuples()],
    )
    order = {"policy": plan.policies, "method": [method.name for method in plan.used_methods]}
    return frame.sort_values(
        keys, key=lambda c: c.map(order[c.name].index) if c.name in order else c, ignore_index=True
    )


MISFIT = "misfit: the model, not the width, is why coverage fails"


def _doubts(plan: Plan, row: Any) -> Iterator[str]:
    method = METHODS[row.method]
    if method is OWN and np.isnan(row.width):
        yield "the belief gives no interval: it is NaN, or offers neither quantile nor draw"
    if method is BAND and np.isnan(row.width):
        yield "there is no band: the draws are NaN, or the belief offers no draw"
    elif method is BAND and row.width > 0 and (1 - row.level) * row.distinct_draws < 2:
        yield (
            f"{row.distinct_draws:.0f} distinct draws are too few for a band at this level; raise "
            "draws, or the number that the belief keeps"
        )
    shortfall = row.level - row.coverage
    if np.isfinite(getattr(row, "best_fit_coverage", np.nan)):
        # The mixture is wide enough whenever the model is right. For the others, at least half of
        # the shortfall must remain around the best fit that the model allows.
        clear = shortfall > 0.05 and not shortfall <= 2 * row.coverage_se
        remains = row.level - row.best_fit_coverage > shortfall / 2
        if clear and (remains or (method is MIXTURE and plan.norm_bound is None)):
            yield MISFIT
    elif method in (THEORY, MIXTURE) and plan.exceeds(plan.norm_bound):
        yield f"the promise is void: the true theta's norm, {plan.true_norm:.3g}, is above S"
    if method is MCMC and (1 - row.level) / 2 * CHAINS * plan.draws < 2:
        yield "too few draws reach the tails at this level; raise draws"


def radii(found: pd.DataFrame) -> pd.DataFrame:
    """Return the needed rho beside the two radii. A ratio above 1 is that many times too wide."""
    keys = ["policy", "level", "episode"]
    frame = _means(found, keys, ["needed"])
    largest = found.groupby(keys, sort=False)["needed"].max().to_numpy()
    frame.insert(frame.columns.get_loc("needed_se") + 1, "needed_max", largest)
    return frame.assign(
        tuned_ratio=frame["tuned"] / frame["needed"],
        theory_ratio=frame["theory"] / frame["needed_projected"],
    )
