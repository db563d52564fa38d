"""The greedy policy beside the best adaptive one, by visiting every observation."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array, lax

from bayes_oasm._base.compile import call, float64
from bayes_oasm._base.component import overrides
from bayes_oasm._base.random import RunKeys
from bayes_oasm._checking.objective import walk
from bayes_oasm._problem import Problem, objective_in, setup_of
from bayes_oasm._states.logistic import LogisticStates
from bayes_oasm._states.population import PopulationStates
from bayes_oasm.protocols import ObjectiveSteps

_Answers = frozenset[tuple[int, bool]]
_MOST_OBSERVATIONS = 200_000


@float64()
def brute_force(problem: Problem) -> pd.Series:
    """Return the exact expected return of the greedy oracle and of the best adaptive policy.

    Both know the distribution of the states. With independent states and an objective that
    passes `check_objective`, their ratio is at least 1 - 1/e. With dependent ones it need not be.

    Parameters
    ----------
    problem : Problem
        A tiny one, such as 12 items with a budget of 5, without `PriorStates` or contexts.

    Returns
    -------
    Series
        `greedy`, `optimal` and their `ratio`.
    """
    if not isinstance(problem, Problem):
        raise ValueError(f"problem must be a bo.Problem, not {type(problem).__name__}")
    count, budget, chances = len(problem.features), problem.budget, _chances(problem)
    if (size := math.comb(count, budget) * 2**budget) > _MOST_OBSERVATIONS:
        raise ValueError(
            f"problem has {size:,} possible observations, and brute force stops at "
            f"{_MOST_OBSERVATIONS:,}. Use fewer items or a smaller budget"
        )
    value = _values(objective_in(problem).steps, count, budget)

    @functools.cache
    def expected(seen: _Answers, greedy: bool) -> float:
        if len(seen) == budget:
            return value[seen]
        chance, options = chances(seen), []
        for item in sorted(set(range(count)) - {item for item, _ in seen}):
            both = (chance[item], seen | {(item, True)}), (1 - chance[item], seen | {(item, False)})
            options.append([(weight, after) for weight, after in both if weight > 0])
        if greedy:  # which breaks ties at random
            ahead = np.array([sum(w * value[after] for w, after in option) for option in options])
            options = list(itertools.compress(options, np.isclose(ahead, ahead.max(), 1e-12, 0)))
        ends = [sum(w * expected(after, greedy) for w, after in option) for option in options]
        return float(np.mean(ends) if greedy else max(ends))

    greedy, optimal = expected(frozenset(), True), expected(frozenset(), False)
    return pd.Series(
        {"greedy": greedy, "optimal": optimal, "ratio": greedy / optimal if optimal else 1.0}
    )


def _chances(problem: Problem) -> Callable[[_Answers], Any]:
    states = problem.states
    if overrides(states, ["init", "chances", "oracle"]):
        raise ValueError("brute force cannot enumerate states of your own")
    if isinstance(states, PopulationStates):

        def given(seen: _Answers) -> Any:
            agree = states.table[:, [item for item, _ in seen]] == [state for _, state in seen]
            return states.table[agree.all(axis=1)].mean(axis=0)

        return given
    if not isinstance(states, LogisticStates) or problem.contexts is not None:
        raise ValueError("problem must have PopulationStates, or LogisticStates and no contexts")
    chance = states.init(setup_of(problem, None), RunKeys.from_seed(0, 0).world()).chance
    return lambda seen: chance


def _values(steps: ObjectiveSteps, count: int, budget: int) -> dict[_Answers, float]:
    """Return f of every set of up to `budget` answers."""
    every = [
        (items, states)
        for size in range(1, budget + 1)
        for items in itertools.combinations(range(count), size)
        for states in itertools.product((False, True), repeat=size)
    ]
    sizes = np.array([len(items) for items, _ in every])
    items, states = (
        np.array([np.resize(part, budget) for part in side]) for side in zip(*every, strict=True)
    )
    values = np.asarray(call(_evaluate, steps, items, states, sizes)).tolist()
    return {
        frozenset(zip(*answers, strict=True)): x for answers, x in zip(every, values, strict=True)
    }


def _evaluate(steps: ObjectiveSteps, *cases: Array) -> Array:
    def one(case: Any) -> Array:
        items, states, size = case
        return steps.value(jax.tree.map(lambda x: x[size], walk(steps, items, states)))

    return lax.map(one, cases)
