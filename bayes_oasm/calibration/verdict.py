"""The tables, in a few sentences."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayes_oasm.calibration.intervals import (
    BAND,
    LAPLACE,
    METHODS,
    MIXTURE,
    OWN,
    THEORY,
    TUNED,
    Method,
)
from bayes_oasm.calibration.plan import Plan
from bayes_oasm.calibration.tables import MISFIT
from bayes_oasm.protocols import is_own_inference
from bayes_oasm.reporting.text import counted
from bayes_oasm.statistics import RANK_BAND, RANK_SOURCES

Tables = dict[str, pd.DataFrame]
_CURE = (
    "The cure is a model with item effects and types of user: bo.Hierarchical(), which "
    "bo.HierarchicalThompson() and --policy ts-hierarchical use."
)


def sentences(plan: Plan, tables: Tables) -> Iterator[str]:
    """Yield short paragraphs on the last listed episode, at the level nearest to 95%."""
    level = plan.main_level
    runs, episode = plan.results.data.sizes["run"], plan.episodes[-1]
    last, radii = (
        tables[name][(tables[name]["level"] == level) & (tables[name]["episode"] == episode)]
        for name in ("intervals", "radii")
    )
    yield (
        f"After {counted(episode, 'episode')}, at level {100 * level:g}%, "
        f"over {counted(runs, 'run')}. "
        f"Ranges are over policies. Equation 21 uses S = {_span(plan.truth.norm_bound)} "
        f"({plan.truth.norm_bound_source})."
    )
    by_method = {METHODS[name]: rows.set_index("policy") for name, rows in last.groupby("method")}
    for method in plan.used_methods:
        rows = by_method[method]
        if method is BAND:
            yield _band(level, rows, by_method.get(MIXTURE))
            continue
        yield (
            f"{method.name} promises {method.promise}. It covers {_shares(rows['coverage'])} "
            f"of items and {_shares(rows['picked_coverage'])} of the picked ones. All items stayed "
            f"inside in {_shares(rows['simultaneous'])} of runs, checked "
            f"{' or '.join(rows['checked'].unique())}.{_width(plan, method, by_method, radii)}"
        )
    yield from _scope(plan)
    if plan.truth.best_fit is not None and not all(s.transformed for s in plan.models.values()):
        yield _misfit(plan, last)
    elif not plan.from_prior and any(method.credible for method in plan.used_methods):
        yield (
            "Theta is not drawn from the prior here, so credible intervals need not "
            "cover at their level. Compare with PriorStates to test the posterior itself."
        )
    if "ranks" in tables:
        yield _ranks(tables["ranks"], runs)
    yield _checks(tables["diagnostics"])
    yield _theorem(tables["theorem"])


def _band(level: float, rows: pd.DataFrame, mixture: pd.DataFrame | None) -> str:
    text, lacking = f"band promises {BAND.promise}.", rows["width"].isna()
    if lacking.any():
        text += f" There is none for {', '.join(rows.index[lacking])}, for want of draws."
    if (rows := rows[~lacking]).empty:
        return text
    pointwise = rows["multiple"] / ndtri((1 + level) / 2)
    text += (
        f" All items are inside in {_shares(rows['all_inside'])} of runs, and were at every listed "
        f"episode in {_shares(rows['simultaneous'])}, which it does not promise. It reaches "
        f"{_span(rows['multiple'])} standard deviations of each logit, {_span(pointwise)} times as "
        f"far as an interval for one item. Its mean width is {_span(rows['width'])}"
    )
    if (rows["width"] > 0).all():
        ratio = rows["theory_width"] / rows["width"]
        text += f". Equation 21's uncut width is {_span(ratio)} times that"
        if mixture is not None:
            text += f", and the mixture's {_span(mixture['width'][rows.index] / rows['width'])}"
    return f"{text}."


def _scope(plan: Plan) -> Iterator[str]:
    used = plan.used_methods
    if THEORY in used and BAND not in used and any(method.credible for method in used):
        yield (
            "theory promises all items at once, and a credible interval only one. For a Bayesian "
            'promise about all items, calibrate with methods=["band"] or --method band.'
        )
    if drawn := [name for name in plan.policies if BAND in used and plan.source(name, BAND) is OWN]:
        yield f"For {', '.join(drawn)}, band is from draws of the policy's own belief."
    replayed = [name for name in plan.policies if OWN in plan.methods_of(name)]
    if replayed:
        yield (
            f"For {', '.join(replayed)}, own is the interval of the policy's own belief, after its "
            "history was replayed through its inference."
        )
    declared = [name for name, model in plan.models.items() if model.own_model]
    if own := [name for name in declared if not is_own_inference(plan.models[name].inference)]:
        credible = "laplace, mcmc and band" if BAND in used else "laplace and mcmc"
        yield (
            f"For {', '.join(own)}, {credible} use the policy's own model. The other "
            "intervals are the logistic model's, on the same history."
        )
    if changed := [name for name, model in plan.models.items() if model.transformed]:
        yield (
            f"For {', '.join(changed)}, intervals are on the policy's own features at the first "
            "pick for each run's first user, and S is the true or best-fitting norm on those "
            "unless it is given."
        )


def _number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.3g}"


def _span(values: Any, show: Any = _number) -> str:
    low, high = show(np.min(values)), show(np.max(values))
    return low if low == high else f"{low} to {high}"


def _shares(values: Any) -> str:
    # Only a share of exactly 1 may read as 100%.
    return _span(values, lambda share: "over 99%" if 0.995 <= share < 1 else f"{share:.0%}")


def _times(ratios: pd.Series) -> str:
    if not np.isfinite(ratios).all() or (ratios == 0).any():
        return "not comparable with it"
    if (ratios >= 1).all():
        return f"{_span(ratios)} times too wide"
    if (ratios <= 1).all():
        return f"{_span(1 / ratios)} times too narrow"
    return f"{_span(ratios)} times that"


def _width(
    plan: Plan, method: Method, by_method: dict[Method, pd.DataFrame], radii: pd.DataFrame
) -> str:
    if method in (THEORY, TUNED):
        needed = radii["needed_projected" if method is THEORY else "needed"]
        return (
            f" A rho of {_span(needed)} was needed, so its own of {_span(radii[method.name])} is "
            f"{_times(radii[f'{method.name}_ratio'])}."
        )
    width = by_method[method]["width"]
    parts = [f" Its mean width is {_span(width)}"]
    if method is MIXTURE and (width > 0).all():
        parts[0] += f" ({'without' if plan.norm_bound is None else 'with'} S)"
        if LAPLACE in by_method:
            parts.append(f"{_span(width / by_method[LAPLACE]['width'])} times Laplace's")
        if THEORY in by_method:
            ratio = by_method[THEORY]["uncut_width"] / width
            parts.append(f"{_span(ratio)} times narrower than Equation 21's uncut width")
    return ", ".join(parts) + "."


def _misfit(plan: Plan, last: pd.DataFrame) -> str:
    assert plan.truth.best_fit is not None
    error = np.sqrt(np.mean((plan.truth.best_fit - plan.truth.chance) ** 2))
    text = (
        "No true theta fits the items' features, so each item's share of all users stands for "
        "its chance, and no promise applies. The best logistic fit misses the shares by "
        f"{error:.2g} (root mean square)."
    )
    misfits = last[last["flag"].str.contains(MISFIT, regex=False)]
    if misfits.empty:
        return (
            f"{text} At these widths that is not the main cause of any clear shortfall in "
            f"coverage, though it will be once the intervals are narrow enough. {_CURE}"
        )
    methods = ", ".join(misfits["method"].unique())
    text += f" Misfit of the model, not the width, is why coverage fails for {methods}."
    for method, rows in misfits.groupby("method", sort=False):
        if METHODS[method] is not MIXTURE:
            covered = _shares(rows["best_fit_coverage"])
            text += f" Even centred on that best fit, {method} would cover {covered}."
    return f"{text} {_CURE}"


def _ranks(ranks: pd.DataFrame, runs: int) -> str:
    band = f"simultaneous {RANK_BAND:.1%} band"
    failed = ranks[ranks["outside"]].groupby("source", sort=False)["policy"].unique()
    if failed.empty:
        weak = f" With {counted(runs, 'run')}, only a gross error would show." if runs < 100 else ""
        return f"Simulation-based calibration passes: all ranks stay within their {band}.{weak}"
    which = "; ".join(
        f"{RANK_SOURCES[source]} on {', '.join(names)}" for source, names in failed.items()
    )
    return (
        f"Simulation-based calibration FAILS: ranks leave their {band} for {which}. "
        "The prior is wrong, or the fit misses the posterior."
    )


def _checks(checks: pd.DataFrame) -> str:
    flagged = checks[checks["flag"] != ""]
    if flagged.empty:
        return "No diagnostic of the fits is flagged."
    first = flagged.iloc[0]
    return (
        f"Diagnostics FAIL at {len(flagged)} of {len(checks)} pairs of policy and episode, first "
        f"for {first['policy']} at episode {first['episode']}: {first['flag']}. The table flags "
        "the coverage that rests on them."
    )


def _theorem(theorem: pd.DataFrame) -> str:
    if theorem["bound"].isna().all():
        return f"Theorem 1 gives no bound: {theorem['unmet'].iloc[0]}."
    row = theorem.loc[theorem["unmet"].str.len().idxmin()]
    figures = f"{_number(row['bound'])}, beside a measured {_number(row['regret'])}"
    if row["applies"]:
        return f"Theorem 1 bounds the regret of {row['policy']} by {figures}."
    return (
        f"Theorem 1's conditions hold for no policy here. For {row['policy']}, {row['unmet']}. "
        f"Its formula would bound the regret by {figures}."
    )
