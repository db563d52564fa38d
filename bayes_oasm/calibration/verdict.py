"""The tables in sentences: the verdict in brief, and in full."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri

from bayes_oasm import statistics
from bayes_oasm.algorithm import NO_PICK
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
from bayes_oasm.calibration.measure import RANK_SOURCES
from bayes_oasm.calibration.plan import Plan
from bayes_oasm.calibration.tables import RANK_BAND, Findings, falls_short, misfits
from bayes_oasm.calibration.theorem import Bound
from bayes_oasm.protocols import is_own_inference
from bayes_oasm.reporting.text import counted, listed, percent, shortened

_CURE = (
    "The cure is a model with item effects and types of user: bo.Hierarchical(), which "
    "bo.HierarchicalThompson() and --policy ts-hierarchical use."
)
_NOT_FROM_PRIOR = (
    "Theta is not drawn from the prior here, so credible intervals need not cover at their level. "
    "Compare with PriorStates to test the posterior itself."
)
_NO_THETA = (
    "No true theta fits the items' features, so each item's share of the answers stands for its "
    "chance, and no promise applies."
)


def in_brief(found: Findings) -> Iterator[str]:
    """Yield which intervals fall short, how far off the two radii are, and any failed check."""
    plan, last = found.plan, found.last("intervals")
    yield _shortfalls(plan, last)
    yield from _unanswered(plan)
    radii = found.last("radii", plan.main_level)
    if off := [
        f"{method.name}'s is {_times(radii[f'{method.name}_ratio'])}"
        for method in (THEORY, TUNED)
        if method in plan.used_methods
    ]:
        yield f"Beside the least rho that would have held every item, {' and '.join(off)}."
    if (misfit := misfits(plan, last)).any():
        methods = listed(last["method"][misfit].unique())
        yield f"Misfit of the model, not the width, is why coverage fails for {methods}. {_CURE}"
    if not (flagged := last[(last["flag"] != "") & ~misfit]).empty:
        first = flagged.iloc[0]
        yield f"The first flag is on {first['method']} for {first['policy']}: {first['flag']}."
    if "ranks" in found.tables:
        yield _ranks(found.tables["ranks"], plan.runs)
    yield _checks(found.tables["diagnostics"])


def in_full(found: Findings) -> Iterator[str]:
    """Yield short paragraphs on the last listed episode, at the level nearest to 95%."""
    plan, tables, level = found.plan, found.tables, found.plan.main_level
    runs, episode = plan.runs, plan.episodes[-1]
    last, radii = found.last("intervals", level), found.last("radii", level)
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
    yield from _unanswered(plan)
    if _lacks_theta(plan):
        yield _misfit(plan, last)
    elif _lacks_prior(plan):
        yield _NOT_FROM_PRIOR
    if "ranks" in tables:
        yield _ranks(tables["ranks"], runs)
    yield _checks(tables["diagnostics"])
    yield _theorem(found.bounds)


def span(values: ArrayLike, show: Callable[[float], str]) -> str:
    """Return the least and the largest of the values that are known, or one if they read alike."""
    numbers = np.asarray(values, float)
    if not len(known := numbers[~np.isnan(numbers)]):
        return "none"
    low, high = show(known.min()), show(known.max())
    return low if low == high else f"{low} to {high}"


def _shortfalls(plan: Plan, last: pd.DataFrame) -> str:
    """Name the intervals that hold less than their level, each by what it promises."""
    short, judged = [], [method for method in plan.used_methods if method.judged_by]
    for method in judged:
        assert method.judged_by is not None
        rows = last[last["method"] == method.name]
        if not (failed := rows[falls_short(rows, method.judged_by)]).empty:
            worst = failed.loc[(failed["level"] - failed[method.judged_by]).idxmax()]
            count = f"{failed['policy'].nunique()} of {rows['policy'].nunique()}"
            short.append(
                f"{method.name} on {count} histories (at worst {percent(worst[method.judged_by])} "
                f"for {100 * worst['level']:g}%, on {shortened(worst['policy'], 60)})"
            )
    clearly = " by over two standard errors" if plan.runs > 1 else " in this one run"
    if not judged:
        return "tuned promises nothing, so there is no promise to test."
    if not short:
        text = f"In the share that it promises, no interval is below its level{clearly}."
    else:
        text = f"Below the level{clearly}: {'; '.join(short)}."
    if _lacks_theta(plan):
        return f"{text} {_NO_THETA}"
    return f"{text} {_NOT_FROM_PRIOR}" if short and _lacks_prior(plan) else text


def _lacks_theta(plan: Plan) -> bool:
    """Tell whether some policy fits the problem's own features, which no true theta does."""
    untransformed = any(not policy.transformed for policy in plan.policies.values())
    return plan.truth.best_fit is not None and untransformed


def _lacks_prior(plan: Plan) -> bool:
    """Tell whether credible intervals are tested on a theta that was not drawn from a prior."""
    from_prior = any(policy.from_prior for policy in plan.policies.values())
    return not from_prior and any(method.credible for method in plan.used_methods)


def _band(level: float, rows: pd.DataFrame, mixture: pd.DataFrame | None) -> str:
    text, lacking = f"band promises {BAND.promise}.", rows["width"].isna()
    if lacking.any():
        text += f" There is none for {listed(rows.index[lacking])}, for want of draws."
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
    """Yield what the intervals are of, where that is not the usual."""
    used, policies = plan.used_methods, plan.policies.items()
    if THEORY in used and BAND not in used and any(method.credible for method in used):
        yield (
            "theory promises all items at once, and a credible interval only one. For a Bayesian "
            'promise about all items, calibrate with methods=["band"] or --method band.'
        )
    if drawn := [name for name, own in policies if BAND in used and own.source(BAND) is OWN]:
        yield f"For {listed(drawn)}, band is from draws of the policy's own belief."
    if replayed := [name for name, own in policies if OWN in own.methods]:
        yield (
            f"For {listed(replayed)}, own is the interval of the policy's own belief, after its "
            "history was replayed through its inference."
        )
    if declared := [
        name for name, x in policies if x.own_model and not is_own_inference(x.inference)
    ]:
        credible = "laplace, mcmc and band" if BAND in used else "laplace and mcmc"
        yield (
            f"For {listed(declared)}, {credible} use the policy's own model. The other "
            "intervals are the logistic model's, on the same history."
        )
    if changed := [name for name, own in policies if own.transformed]:
        yield (
            f"For {listed(changed)}, intervals are on the policy's own features at the first "
            "pick for each run's first user, and S is the true or best-fitting norm on those "
            "unless it is given."
        )


def _unanswered(plan: Plan) -> Iterator[str]:
    """Yield what skips, costs and short episodes leave of the promises."""
    data = plan.results.data.sel(policy=list(plan.policies)).isel(episode=slice(plan.episodes[-1]))
    use = statistics.use_of_picks(data)
    if "skips" in use:
        yield (
            f"{_shares(use['skips'] / use['picks'])} of the picks were skipped, and are left out. "
            "So each interval is for an item's chance of a hit among the users who answer it. It "
            "says nothing of those who skip it, unless a skip tells nothing about the state, and "
            "nothing of its chance of being answered."
        )
    if unknown := int(np.isnan(plan.truth.chance[0]).sum()):
        yield f"No figure counts the {counted(unknown, 'item')} that nobody answers."
    if "cost" in use or (data["item"] == NO_PICK).any():
        yield (
            f"An episode had {_span(use['picks'])} of its {data.sizes['pick']} picks on average. "
            "Costs and early ends change only which answers are seen, so they weaken no "
            "interval's promise. Theorem 1 does not cover them."
        )


def _number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.3g}"


def _span(values: ArrayLike) -> str:
    return span(values, _number)


def _shares(values: ArrayLike) -> str:
    return span(values, percent)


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
    error = np.sqrt(np.nanmean((plan.truth.best_fit - plan.truth.chance) ** 2))
    text = f"{_NO_THETA} The best logistic fit misses the shares by {error:.2g} (root mean square)."
    if (failed := last[misfits(plan, last)]).empty:
        return (
            f"{text} At these widths that is not the main cause of any clear shortfall in "
            f"coverage, though it will be once the intervals are narrow enough. {_CURE}"
        )
    methods = ", ".join(failed["method"].unique())
    text += f" Misfit of the model, not the width, is why coverage fails for {methods}."
    for method, rows in failed.groupby("method", sort=False):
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
        f"{RANK_SOURCES[source]} on {listed(names)}" for source, names in failed.items()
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


def _theorem(bounds: list[Bound]) -> str:
    """Give the bound of the policy that comes closest to the theorem's conditions."""
    closest = min(bounds, key=lambda one: len(one.unmet))
    unmet = "; ".join(closest.unmet)
    if np.isnan(closest.bound):
        return f"Theorem 1 gives no bound: {unmet}."
    figures = f"{_number(closest.bound)}, beside a measured {_number(closest.regret)}"
    if not closest.unmet:
        return f"Theorem 1 bounds the regret of {closest.policy} by {figures}."
    return (
        f"Theorem 1's conditions hold for no policy here. For {closest.policy}, {unmet}. "
        f"Its formula would bound the regret by {figures}."
    )
