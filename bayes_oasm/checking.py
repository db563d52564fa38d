"""Checks that users run on their own indices and objectives, and on a tiny problem."""

import functools
import itertools
import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax

from bayes_oasm.datasets import synthetic
from bayes_oasm.inference.laplace import Laplace
from bayes_oasm.live.agent import Agent
from bayes_oasm.objectives.base import BaseObjective
from bayes_oasm.objectives.custom import Objective, objective_of
from bayes_oasm.observations import Numbers
from bayes_oasm.policies.policy import AnyIndex, BasePolicy, Policy
from bayes_oasm.problem import Problem, objective_in, setup_of
from bayes_oasm.protocols import Costs, Inference, ObjectiveSteps, State
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Bools, Floats, Integers
from bayes_oasm.runtime.compiler import call, float64
from bayes_oasm.runtime.component import overrides
from bayes_oasm.runtime.purity import PythonStateWarning
from bayes_oasm.runtime.random import RunKeys
from bayes_oasm.runtime.status import NanIndexWarning
from bayes_oasm.runtime.tracing import name_of
from bayes_oasm.states import LogisticStates, PopulationStates, may_skip

_Answers = frozenset[tuple[int, bool | None]]  # of items and their states, with None for a skip
_EPISODES = 20  # that an index plays
_LONGEST = 8  # picks in a case that an objective is tried on
_MOST_GAINS = 2**24  # in all cases
_MOST_OBSERVATIONS = 200_000  # for brute force


def check_index(
    index: AnyIndex | BasePolicy,
    inference: Inference | None = None,
    *,
    problem: Problem | None = None,
) -> pd.DataFrame:
    """Play 20 episodes with an index, and explain what is wrong with it.

    Parameters
    ----------
    index : function of (belief, step), an Index or any policy
    inference : optional
        The default is `Laplace()`.
    problem : Problem, optional
        Whose items, objective, budget and costs to use, for an index that expects them. The
        default has 13 items, 3 features and a budget of 4. States are made up either way, and so
        are skips if its users skip.

    Returns
    -------
    DataFrame
        The first pick of the last episode that made one, as `Episode.explain` gives it.

    Raises
    ------
    ValueError
        For a wrong shape, a NaN, Python control flow on traced values, state or random numbers
        in Python, or a request that the inference cannot answer. It names the line where it can.
    """
    policy = index if isinstance(index, BasePolicy) else Policy(inference or Laplace(), index)
    if not isinstance(problem := problem or synthetic(13, 3, 4), Problem):
        raise ValueError(f"problem must be a bo.Problem, not {type(problem).__name__}")
    try:
        with warnings.catch_warnings(action="error", category=PythonStateWarning):
            return _play(policy, problem)
    except PythonStateWarning as warning:
        raise ValueError(str(warning)) from None


def _play(policy: BasePolicy, problem: Problem) -> pd.DataFrame:
    name = name_of(getattr(policy, "index", policy))
    agent = Agent(
        problem.features,
        problem.objective,
        problem.budget,
        policy,
        horizon=_EPISODES,
        costs=problem.costs,
        max_cost=problem.max_cost,
    )
    random, (pulls, wins) = np.random.default_rng(0), np.zeros((2, len(problem.features)))
    first = None
    for number in range(1, _EPISODES + 1):
        episode = agent.start(context=None if problem.contexts is None else problem.contexts[0])
        tables = []
        with warnings.catch_warnings(action="ignore", category=NanIndexWarning):
            for pick, item in enumerate(episode, start=1):
                tables.append(episode.explain())
                if (broken := tables[-1].index[tables[-1]["index"].isna()]).size:
                    raise ValueError(
                        f"the index {name!r} is NaN for {len(broken)} of "
                        f"{len(tables[-1])} items at episode {number}, pick {pick}. "
                        + _suspects(pulls[broken], wins[broken], number)
                    )
                if may_skip(problem.states) and random.random() < 0.5:
                    episode.skip(item, spend=True)
                else:
                    episode.tell(item, random.random() < 0.5)
        for item, state in episode.answers.items():
            pulls[int(item)] += 1
            wins[int(item)] += state
        episode.finish()
        first = tables[0] if tables else first
    if first is None:
        raise ValueError(
            f"the index {name!r} is -inf for every item at the first pick of all {_EPISODES} "
            "episodes. That means 'do not pick', so it would never make one"
        )
    return first


def _suspects(pulls: Floats, wins: Floats, episode: int) -> str:
    if not pulls.any():
        first = ", and log(step.episode) is 0 in the first episode" if episode == 1 else ""
        return (
            f"None of them has been observed, so their pulls and wins are 0{first}. Look for 0/0, "
            "0 * inf, or the log or root of a negative number, and guard it with jnp.where."
        )
    if ((wins == 0) | (wins == pulls)).all():
        return "Each has only hits or only misses so far. Look for 0 * log(0) or 0/0."
    return "Look for the log or root of a negative number, 0/0, or inf - inf."


@float64()
def check_objective(objective: object, items: int | None = None, *, seed: int = 0) -> str:
    """Search random sequences of up to 8 picks for a fault in an objective.

    It looks for a negative gain, a gain that grows after another pick, a value that is not
    finite, and methods that disagree with each other. Passing is evidence, not proof.

    Parameters
    ----------
    objective : an objective, a value function or a Problem
    items : int, optional
        How many items the objective is for, if it does not know. The default is 8.
    seed : int

    Returns
    -------
    str
        What was searched.

    Raises
    ------
    ValueError
        With the shortest case found. Items are named by position.
    """
    if isinstance(objective, Problem):
        objective = objective_in(objective)
    elif callable(objective) and not hasattr(objective, "gains"):
        objective = Objective(objective)
    known = objective.item_count if isinstance(objective, BaseObjective) else None
    count = checks.integer("items", (known or 8) if items is None else items, 1)
    length, random = min(count, _LONGEST), np.random.default_rng(checks.seed(seed))
    cases = int(np.clip(_MOST_GAINS // (count * max(2 * length, count // 8)), 8, 2000))
    picks = np.array([random.choice(count, length, replace=False) for _ in range(cases)])
    states = random.random(picks.shape) < random.random((cases, 1))
    try:
        steps = objective_of(objective, count, None).steps
        found = jax.device_get(call(_trajectories, steps, picks, states))
    except ValueError as error:
        if items is None and known is None:
            raise ValueError(
                f"{error}. It was tried on 8 items; give items= for another number"
            ) from error
        raise
    for size in range(length + 1):
        _check_cases(picks, states, found, size)
    if not np.allclose(found.backwards, found.values[:, -1], rtol=1e-6, atol=_slack(found.values)):
        raise ValueError("the objective's value depends on the order of the picks")
    return (
        f"No breach of monotonicity or diminishing returns in {cases} random sequences of up to "
        f"{length} picks among {count} items."
    )


class _Trajectories(NamedTuple):
    """What an objective gave in each case, before the first pick and after each."""

    values: Numbers  # (cases, 1 + picks)
    gains: Numbers  # (cases, 1 + picks, hit or miss, items)
    backwards: Numbers  # (cases,) the last value, with the picks in reverse order


def _trajectories(steps: ObjectiveSteps, picks: Array, states: Array) -> _Trajectories:
    def one(case: tuple[Array, Array]) -> _Trajectories:
        items, hits = case
        values, gains = lax.map(
            lambda memory: (steps.value(memory), jnp.stack(steps.gains(memory))),
            _memories(steps, items, hits),
        )
        end = jax.tree.map(lambda x: x[-1], _memories(steps, items[::-1], hits[::-1]))
        return _Trajectories(values, gains, steps.value(end))

    return lax.map(one, (picks, states))


def _memories(steps: ObjectiveSteps, items: Array, states: Array) -> State:
    """Return the memories before the first pick and after each, stacked."""

    def pick(memory: State, answer: tuple[Array, Array]) -> tuple[State, State]:
        after = steps.add(memory, *answer)
        return after, after

    start = steps.start()
    _, later = lax.scan(pick, start, (items, states))
    return jax.tree.map(lambda first, rest: jnp.concatenate([first[None], rest]), start, later)


def _check_cases(picks: Integers, states: Bools, found: _Trajectories, size: int) -> None:
    """Raise at the first fault that any case shows after its first `size` picks."""

    def after(case: int, size: int) -> str:
        answers = map(_answer, picks[case, :size], states[case, :size])
        return f"after {' and '.join(answers)}" if size else "with nothing picked"

    values, now, slack = found.values, found.gains[:, size], _slack(found.values)
    free = np.ones((len(picks), 1, now.shape[-1]), bool)
    np.put_along_axis(free[:, 0], picks[:, :size], False, axis=1)
    for (case,) in _first(~np.isfinite(values[:, size])):
        raise ValueError(f"the objective is {values[case, size]} {after(case, size)}")
    for bad, fault in ((~np.isfinite(now), "is not finite"), (now < -slack, "is not monotone")):
        for case, side, item in _first(bad & free):
            raise ValueError(
                f"the objective {fault}: {_answer(item, not side)} adds "
                f"{now[case, side, item]:.4g} {after(case, size)}"
            )
    if size == 0:
        return
    before, last, hit = found.gains[:, size - 1], picks[:, size - 1], states[:, size - 1]
    promised, added = before[np.arange(len(now)), 1 - hit, last], np.diff(values)[:, size - 1]
    for (case,) in _first(np.abs(promised - added) > slack):
        raise ValueError(
            f"the objective's gains and value disagree: {after(case, size - 1)}, "
            f"{_answer(last[case], hit[case])} should add {promised[case]:.4g}, but adds "
            f"{added[case]:.4g}"
        )
    for case, side, item in _first((now > before + slack) & free):
        raise ValueError(
            f"the objective breaches diminishing returns, so it is not submodular: "
            f"{_answer(item, not side)} adds {before[case, side, item]:.4g} "
            f"{after(case, size - 1)}, but {now[case, side, item]:.4g} {after(case, size)}"
        )


def _slack(values: Floats) -> float:
    """Return a tolerance loose enough for an objective that computes in single precision."""
    return 1e-6 * np.abs(values[np.isfinite(values)]).max(initial=0)


def _first(bad: Bools) -> list[list[int]]:
    """Return the place of the first true entry in a list, which is empty if there is none."""
    return np.argwhere(bad)[:1].tolist()


def _answer(item: int, hit: bool) -> str:
    return f"a {'hit' if hit else 'miss'} on item {item}"


@float64()
def brute_force(problem: Problem) -> pd.Series:
    """Return the exact expected return of the greedy oracle and of the best adaptive policy.

    Both know the distribution of the states. With independent states and an objective that
    passes `check_objective`, their ratio is at least 1 - 1/e. With dependent ones it need not be,
    and with costs it can be near 0. Both see a skip, and keep to the cap on costs.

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
    costs = setup_of(problem, None).costs or Costs(np.ones(count), np.inf)
    cheapest = Costs(np.cumsum(np.sort(costs.of_items)), costs.cap)
    budget, outcomes = min(budget, int(cheapest.fit(0).sum())), 2 + may_skip(problem.states)
    if (size := math.comb(count, budget) * outcomes**budget) > _MOST_OBSERVATIONS:
        raise ValueError(
            f"problem has {size:,} possible observations, and brute force stops at "
            f"{_MOST_OBSERVATIONS:,}. Use fewer items or a smaller budget"
        )
    values = _values(objective_in(problem).steps, count, budget)

    def value(seen: _Answers) -> float:
        return values[frozenset(answer for answer in seen if answer[1] is not None)]

    @functools.cache
    def expected(seen: _Answers, greedy: bool) -> float:
        picked = [item for item, _ in seen]
        if len(seen) == budget:
            return value(seen)
        if not len(
            items := np.setdiff1d(costs.fit(costs.of_items[picked].sum()).nonzero(), picked)
        ):
            return value(seen)
        weights = chances(seen)
        options = [
            [(w[item], seen | {(item, state)}) for state, w in weights.items() if w[item] > 0]
            for item in items.tolist()
        ]
        if greedy:  # which breaks ties at random
            ahead = np.array([sum(w * value(after) for w, after in option) for option in options])
            rates = (ahead - value(seen)) / costs.of_items[items]
            slack = 1e-12 * np.abs(ahead / costs.of_items[items]).max()
            options = list(itertools.compress(options, rates >= rates.max() - slack))
        ends = [sum(w * expected(after, greedy) for w, after in option) for option in options]
        return float(np.mean(ends) if greedy else max(ends))

    greedy, optimal = expected(frozenset(), True), expected(frozenset(), False)
    return pd.Series(
        {"greedy": greedy, "optimal": optimal, "ratio": greedy / optimal if optimal else 1.0}
    )


def _chances(problem: Problem) -> Callable[[_Answers], dict[bool | None, Floats]]:
    """Return each item's chance of each state or of a skip, given the picks so far."""
    states = problem.states
    if overrides(states, ["init", "chances", "oracle"]):
        raise ValueError("brute force cannot enumerate states of your own")
    if isinstance(states, PopulationStates):
        users = {True: states.table == 1, False: states.table == 0, None: np.isnan(states.table)}

        def given(seen: _Answers) -> dict[bool | None, Floats]:
            agree = np.ones(len(states.table), bool)
            for item, state in seen:
                agree &= users[state][:, item]
            return {state: own[agree].mean(axis=0) for state, own in users.items()}

        return given
    if not isinstance(states, LogisticStates) or problem.contexts is not None:
        raise ValueError("problem must have PopulationStates, or LogisticStates and no contexts")
    chance = states.init(setup_of(problem, None), RunKeys.from_seed(0, 0).world()).chance
    return lambda seen: {True: chance, False: 1 - chance}


def _values(steps: ObjectiveSteps, count: int, budget: int) -> dict[_Answers, float]:
    """Return f of every set of up to `budget` answers."""
    every = [
        (items, states)
        for size in range(budget + 1)
        for items in itertools.combinations(range(count), size)
        for states in itertools.product((False, True), repeat=size)
    ]
    sizes = np.array([len(items) for items, _ in every])
    items = np.array([np.resize(some, budget) for some, _ in every], int)
    states = np.array([np.resize(some, budget) for _, some in every], bool)
    values = np.asarray(call(_evaluate, steps, items, states, sizes)).tolist()
    return {
        frozenset(zip(*answers, strict=True)): x for answers, x in zip(every, values, strict=True)
    }


def _evaluate(steps: ObjectiveSteps, items: Array, states: Array, sizes: Array) -> Array:
    def one(case: tuple[Array, Array, Array]) -> Array:
        items, states, size = case
        return steps.value(jax.tree.map(lambda x: x[size], _memories(steps, items, states)))

    return lax.map(one, (items, states, sizes))
