"""Theorem 1's bound on the regret, from the gaps along the oracle's whole decision tree."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayes_oasm import statistics
from bayes_oasm.calibration.plan import Plan
from bayes_oasm.inference.glm import GLM
from bayes_oasm.objectives.coverage import Coverage
from bayes_oasm.policies.linoasm import TheoryRadius
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.linalg import largest_norm

_MOST_WORK = 2e9  # nodes of all trees, times the cost of one


class Gaps(NamedTuple):
    """For each pick k: the largest expected gain, and the largest gbar^2 / Delta^2."""

    gain: Floats
    hardness: Floats


def gaps(objective: Coverage, chance: Floats, budget: int) -> Gaps:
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


def bound(found: Gaps, features: Floats, episodes: int, settings: dict[str, Any]) -> float:
    """Return the sum over k of G_k (l_k + n delta), for the `settings` of Equation 21."""
    budget, size, norm = len(found.gain), features.shape[1], largest_norm(features)
    model = GLM(settings["regularization"] ** -0.5)
    constants = (settings[name] for name in ("norm_bound", "horizon", "delta"))
    rho = float(TheoryRadius.from_features(model, features, budget, *constants)(episodes, budget))
    growth = max(math.log(max(norm**2 * episodes * budget / settings["regularization"], 1e-300)), 0)
    with np.errstate(over="ignore", invalid="ignore"):
        mistakes = np.nan_to_num(8 * size * rho * rho * growth * found.hardness, posinf=np.inf)
        mistakes += math.ceil(size / budget) + episodes * settings["delta"]
        ahead = np.arange(budget, 0, -1) * found.gain
        return float(np.sum(ahead * mistakes, where=ahead > 0))


def table(plan: Plan) -> pd.DataFrame:
    """Return each policy's measured regret beside the bound, and which conditions fail."""
    data, episodes = plan.results.data, plan.episodes[-1]
    features, all_settings = data["features"].values, plan.results.settings
    trees, obstacle = _trees(plan)
    rows = []
    for policy in plan.policies:
        own = all_settings["policies"][policy]
        horizon = own.get("horizon") or all_settings["episodes"]
        settings = {
            "regularization": own.get("regularization")
            or plan.models[policy].logistic.regularization,
            "horizon": horizon,
            "delta": own.get("delta") or 1 / horizon,
        }
        bounds = [
            bound(tree, features, episodes, settings | {"norm_bound": own.get("norm_bound") or s})
            for tree, s in zip(trees, plan.truth.norm_bound, strict=False)
        ]
        value = float(np.mean(bounds)) if bounds else np.nan
        unmet = [obstacle] if obstacle else list(_unmet(plan, own, settings, value))
        regret = statistics.over_runs(statistics.regret(data).sel(policy=policy, episode=episodes))
        measured = float(regret.mean), float(regret.se)
        rows.append((policy, episodes, *measured, value, not unmet, "; ".join(unmet)))
    columns = ["policy", "episode", "regret", "regret_se", "bound", "applies", "unmet"]
    return pd.DataFrame(rows, columns=columns)


def _trees(plan: Plan) -> tuple[list[Gaps], str]:
    """Return the gaps of each distinct truth, or why there are none."""
    if plan.truth.theta is None:
        return [], "the states are not independent and logistic in the items' features"
    objective, budget = plan.results.objective, plan.results.data.sizes["pick"]
    if not isinstance(objective, Coverage):
        return [], "the gaps are computed for Coverage only"
    chances = plan.truth.chance
    chances = chances[:1] if (chances == chances[0]).all() else chances
    node = objective.covers.nnz + 10 * sum(objective.covers.shape) + 50_000
    if len(chances) * 2**budget * node > _MOST_WORK:
        return [], f"the oracle's 2^{budget} observations are too many to enumerate on this problem"
    return [gaps(objective, chance, budget) for chance in chances], ""


def _unmet(
    plan: Plan, own: dict[str, Any], settings: dict[str, Any], value: float
) -> Iterator[str]:
    features, episodes = plan.results.data["features"].values, plan.episodes[-1]
    size, norm, penalty = features.shape[1], largest_norm(features), settings["regularization"]
    if own.get("rho") != "theory":
        yield 'the policy is not LinOASM with rho="theory"'
    elif plan.exceeds(own["norm_bound"]):
        yield "the true theta lies outside the ball of radius S"
    if own.get("refit", "episode") != "episode" or own.get("own_code"):
        yield "the policy is not Algorithm 1, as it refits within episodes or is your own"
    if own.get("transform") or own.get("link", "logistic") != "logistic":
        yield "the policy's features or link are not those of the states"
    if penalty < size**2:
        yield f"lambda = {penalty:g} is below d^2 = {size**2}"
    if norm**2 > penalty * (1 + 1e-9):
        yield f"Lemma 4 needs c^2 = {norm**2:.3g} to be at most lambda"
    if norm**2 * episodes * plan.results.data.sizes["pick"] <= penalty:
        yield "there are too few episodes for log(c^2 n K / lambda) to be positive"
    if settings["horizon"] < episodes:
        yield "the horizon is below the number of episodes"
    if value == math.inf:
        yield "the bound is infinite, as items tie for the oracle's pick or Equation 21 overflows"
