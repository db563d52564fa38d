"""Theorem 1's bound on the regret, from the gaps along the oracle's whole decision tree."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayes_oasm import statistics
from bayes_oasm.calibration.plan import Plan
from bayes_oasm.inference.glm import GLM
from bayes_oasm.objectives.coverage import Coverage
from bayes_oasm.policies.linoasm import TheoryRadius
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.compiler import call

_MOST_WORK = 2e9  # nodes of all trees, times the cost of one


class Bound(NamedTuple):
    """Theorem 1 for one policy, beside its measured regret."""

    policy: str
    episode: int
    regret: float
    regret_se: float
    bound: float  # the formula's mean over runs; NaN if the gaps cannot be found
    unmet: list[str]  # the theorem's conditions that fail


class Gaps(NamedTuple):
    """For each pick k: the largest expected gain, and the largest gbar^2 / Delta^2."""

    gain: Floats
    hardness: Floats


def bounds(plan: Plan) -> list[Bound]:
    """Return each policy's bound at the last listed episode."""
    data, episodes, settings = plan.results.data, plan.episodes[-1], plan.results.settings
    regrets = statistics.regret(data).sel(episode=episodes)
    trees, obstacle = _trees(plan)
    found = []
    for name, policy in plan.policies.items():
        own = settings["policies"][name]
        horizon = own.get("horizon") or settings["episodes"]
        penalty = own.get("regularization") or policy.logistic.regularization
        radius = TheoryRadius.from_features(
            GLM(penalty**-0.5),
            data["features"].values,
            data.sizes["pick"],
            math.nan,  # S, which may differ between runs
            horizon,
            own.get("delta") or 1 / horizon,
        )
        values = [
            _bound(tree, replace(radius, norm_bound=own.get("norm_bound") or norm), episodes)
            for tree, norm in zip(trees, plan.truth.norm_bound, strict=False)
        ]
        value = float(np.mean(values)) if values else math.nan
        unmet = [obstacle] if obstacle else list(_unmet(plan, own, radius, penalty, value))
        regret = statistics.over_runs(regrets.sel(policy=name))
        found.append(Bound(name, episodes, float(regret.mean), float(regret.se), value, unmet))
    return found


def table(found: list[Bound]) -> pd.DataFrame:
    """Return a row for each policy."""
    frame = pd.DataFrame(found).drop(columns="unmet")
    return frame.assign(
        applies=[not one.unmet for one in found], unmet=["; ".join(one.unmet) for one in found]
    )


def _bound(gaps: Gaps, radius: TheoryRadius, episodes: int) -> float:
    """Return the sum over k of G_k (l_k + n delta), for that radius of Equation 21."""
    budget, size = radius.budget, radius.size
    rho = float(call(TheoryRadius.__call__, radius, episodes, budget))
    volume = radius.feature_norm**2 * episodes * budget / radius.model.regularization
    growth = max(math.log(max(volume, 1e-300)), 0)
    with np.errstate(over="ignore", invalid="ignore"):
        mistakes = np.nan_to_num(8 * size * rho * rho * growth * gaps.hardness, posinf=np.inf)
        mistakes += math.ceil(size / budget) + episodes * radius.delta
        ahead = np.arange(budget, 0, -1) * gaps.gain
        return float(np.sum(ahead * mistakes, where=ahead > 0))


def _trees(plan: Plan) -> tuple[list[Gaps], str]:
    """Return the gaps of each distinct truth, or why there are none."""
    if plan.truth.theta is None:
        return [], "the states are not independent and logistic in the items' features"
    if "cost" in plan.results.data:
        return [], "the theorem is for K picks without costs"
    objective, budget = plan.results.objective, plan.results.data.sizes["pick"]
    if not isinstance(objective, Coverage):
        return [], "the gaps are computed for Coverage only"
    chances = plan.truth.chance
    chances = chances[:1] if (chances == chances[0]).all() else chances
    node = objective.covers.nnz + 10 * sum(objective.covers.shape) + 50_000
    if len(chances) * 2**budget * node > _MOST_WORK:
        return [], f"the oracle's 2^{budget} observations are too many to enumerate on this problem"
    return [_gaps(objective, chance, budget) for chance in chances], ""


def _gaps(objective: Coverage, chance: Floats, budget: int) -> Gaps:
    """Visit every observation that the oracle can meet (Equations 22 to 24).

    With a gain on a miss, gbar is what a hit adds to it: the part that the chance multiplies.
    A tie for the best item is a gap of zero, and makes the hardness infinite.
    """
    covers, miss = objective.covers.astype(float), objective.miss
    found = Gaps(np.zeros(budget), np.zeros(budget))
    stack: list[tuple[list[int], Floats, Floats]] = [([], objective.weights, objective.weights)]
    while stack:
        picked, free_of_any, free_of_hit = stack.pop()
        k, extra = len(picked), (1 - miss) * (covers @ free_of_hit)
        gain = miss * (covers @ free_of_any) + chance * extra
        gain[picked] = -np.inf
        best = int(gain.argmax())
        rivals = np.delete(np.arange(len(gain)), [*picked, best])
        rivals = rivals[extra[rivals] > 0]
        with np.errstate(divide="ignore", over="ignore"):
            hardness = np.max((extra[rivals] / (gain[best] - gain[rivals])) ** 2, initial=0)
        found.gain[k] = max(found.gain[k], gain[best])
        found.hardness[k] = max(found.hardness[k], hardness)
        if k + 1 < budget:
            free = 1 - covers[[best]].toarray()[0]
            for after in (free_of_hit, free_of_hit * free):
                stack.append(([*picked, best], free_of_any * free, after))
    return found


def _unmet(
    plan: Plan, own: Mapping[str, Any], radius: TheoryRadius, penalty: float, value: float
) -> Iterator[str]:
    """Yield the conditions that fail, for a policy whose recorded settings are `own`."""
    size, norm, episodes = radius.size, radius.feature_norm, plan.episodes[-1]
    if own.get("rho") != "theory":
        yield 'the policy is not LinOASM with rho="theory"'
    elif plan.truth.exceeds(own["norm_bound"]):
        yield "the true theta lies outside the ball of radius S"
    if own.get("refit", "episode") != "episode" or own.get("own_code"):
        yield "the policy is not Algorithm 1, as it refits within episodes or is your own"
    if own.get("transform") or own.get("link", "logistic") != "logistic":
        yield "the policy's features or link are not those of the states"
    if penalty < size**2:
        yield f"lambda = {penalty:g} is below d^2 = {size**2}"
    if norm**2 > penalty * (1 + 1e-9):
        yield f"Lemma 4 needs c^2 = {norm**2:.3g} to be at most lambda"
    if norm**2 * episodes * radius.budget <= penalty:
        yield "there are too few episodes for log(c^2 n K / lambda) to be positive"
    if radius.horizon < episodes:
        yield "the horizon is below the number of episodes"
    if value == math.inf:
        yield "the bound is infinite, as items tie for the oracle's pick or Equation 21 overflows"
