import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import bayes_oasm as bo
from tests.problems import BUDGET, ITEMS, run, small_problem

INF, NAN = np.inf, np.nan


# Three items each: their indices, their gains as a hit and as a miss, and which are available.
# Then come those that may be picked, and whether a NaN is reported.
RANKINGS = [
    ([0.9, 0.1, 0.5], [2, 3, 2], [0, 2, 0], [1, 1, 1], {1}, False),
    ([0.9, 0.1, 0.5], [2, 3, 2], [0, 2, 0], [1, 0, 1], {0}, False),
    ([3.0, 1.0, 1.0], [1, 2, 2], [0, 0, 0], [1, 1, 1], {0}, False),
    ([1e300, INF, INF], [9, 1, 2], [0, 0, 0], [1, 1, 1], {2}, False),
    ([1.0, INF, INF], [9, 0, 2], [0, 0, 0], [1, 1, 0], {1}, False),
    ([1.0, 0.5, INF], [1, 9, 2], [0, 0, 0], [1, 1, 0], {1}, False),
    ([0.5, 1.0, 0.1], [2, 1, 1], [0, 0, 0], [1, 1, 1], {0, 1}, False),
    ([-INF, -INF, 1], [0, 1, 1], [0, 0, 0], [1, 1, 0], {None}, False),
    ([-INF, NAN, -INF], [9, 1, 1], [9, 0, 0], [1, 1, 1], {1}, True),
    ([-INF, -1e300, 1], [9, 1, 1], [9, 0, 0], [1, 1, 0], {1}, False),
    ([1.0, 1 + 1e-14, 0.5], [1, 1, 1], [0, 0, 0], [1, 1, 1], {1}, False),
    ([-2.0, -1.0, -3.0], [1, 1, 1], [0, 0, 0], [1, 1, 1], {1}, False),
    ([1e-70, -1e-70, 2e-70], [1, 1, 1], [0, 0, 0], [1, 1, 1], {2}, False),
    ([1e50, 2e50, 1.0], [1, 1, 1], [0, 0, 0], [1, 1, 1], {1}, False),
    ([NAN, 0.1, 0.2], [9, 1, 1], [0, 0, 0], [1, 1, 1], {2}, True),
    ([NAN, NAN, NAN], [1, 2, 3], [0, 0, 0], [0, 1, 1], {1, 2}, True),
]
INDEX, HIT, MISS = (np.ravel([case[n] for case in RANKINGS]).astype(float) for n in range(3))


class FixedGains:
    def start(self):
        return 0.0

    def gains(self, memory):
        return jnp.asarray(HIT), jnp.asarray(MISS)

    def add(self, memory, item, state):
        return memory + jnp.where(state, HIT, MISS)[item]

    def value(self, memory):
        return memory


@pytest.fixture(scope="module")
def agent():
    """One agent has the items of all cases, so that it compiles once."""
    policy = bo.Policy(bo.Counts(), lambda belief, step: INDEX)
    return bo.Agent(np.ones((len(INDEX), 1)), FixedGains(), 1, policy)


@pytest.mark.parametrize("case", range(len(RANKINGS)))
def test_ranking(agent, case):
    *_, available, winners, reported = RANKINGS[case]
    items = 3 * case + np.flatnonzero(available)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        picks = [agent.start(available=items).ask() for _ in range(20)]
    assert {None if item is None else item - 3 * case for item in picks} == winners
    assert ["index was NaN" in str(one.message) for one in caught] == [True] * 20 * reported


def test_without_any_gain_picks_are_distinct_and_uniform():
    small = small_problem()
    problem = bo.Problem(small.features, bo.Coverage(np.zeros((ITEMS, 60))), BUDGET, small.states)
    items = run(problem, bo.LinOASM(), 2000)["item"].values[0]
    assert (np.diff(np.sort(items), axis=1) > 0).all()
    for k in range(BUDGET):
        assert stats.chisquare(np.bincount(items[:, k], minlength=ITEMS)).pvalue > 1e-3


@pytest.mark.parametrize("items", [1, 12])
def test_the_budget_may_be_every_item(items):
    problem = bo.datasets.synthetic(items=items, features=1, budget=items)
    picks = run(problem, bo.LinOASM(), 5)["item"].values[0]
    assert (np.sort(picks) == np.arange(items)).all()
