import jax
import jax.numpy as jnp
import numpy as np
import pytest
from bayes_oasm._episode.greedy import choose
from scipy import stats

import bayes_oasm as bo
from bayes_oasm._base.status import Status
from tests.problems import BUDGET, ITEMS, run, small_problem

INF, NAN = np.inf, np.nan


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("index", "hit", "miss", "available", "winners", "status"),
    [
        ([0.9, 0.1, 0.5], [2, 3, 2], [0, 2, 0], [1, 1, 1], {1}, 0),
        ([0.9, 0.1, 0.5], [2, 3, 2], [0, 2, 0], [1, 0, 1], {0}, 0),
        ([3.0, 1.0, 1.0], [1, 2, 2], [0, 0, 0], [1, 1, 1], {0}, 0),
        ([1e300, INF, INF], [9, 1, 2], [0, 0, 0], [1, 1, 1], {2}, 0),
        ([1.0, INF, INF], [9, 0, 2], [0, 0, 0], [1, 1, 0], {1}, 0),
        ([1.0, 0.5, INF], [1, 9, 2], [0, 0, 0], [1, 1, 0], {1}, 0),
        ([0.5, 1.0, 0.1], [2, 1, 1], [0, 0, 0], [1, 1, 1], {0, 1}, 0),
        ([-INF, -INF, 1], [0, 1, 1], [0, 0, 0], [1, 1, 0], {0, 1}, 0),
        ([NAN, 0.1, 0.2], [9, 1, 1], [0, 0, 0], [1, 1, 1], {2}, Status.INDEX_IS_NAN),
        ([NAN, NAN, NAN], [1, 2, 3], [0, 0, 0], [0, 1, 1], {1, 2}, Status.INDEX_IS_NAN),
    ],
)
def test_ranking(index, hit, miss, available, winners, status):
    arrays = *jnp.array([index, hit, miss], dtype=float), jnp.array(available, dtype=bool)
    items, statuses = jax.vmap(lambda u: choose(*arrays, lambda: u))(jnp.linspace(0.01, 0.99, 6))
    assert set(items.tolist()) == winners
    assert set(statuses.tolist()) == {status}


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
