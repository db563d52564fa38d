"""The benchmark's baselines play the same game. Nothing here is timed."""

import numpy as np
import pytest
from scipy import stats

import bayes_oasm as bo
from experiments.benchmarks import baselines
from tests import reference
from tests.problems import BUDGET, ITEMS, run, small_problem

pytestmark = pytest.mark.slow


def test_the_numpy_game_is_greedy_and_fits_the_mle():
    problem, random = small_problem(), np.random.default_rng(0)
    game, seen, answers = baselines.Game(problem, 0), [], []
    for index in random.random((20, ITEMS)):
        items, states, reward = game.play([index] * BUDGET)
        assert reward == pytest.approx(reference.value(problem.objective, items, states))
        for k, item in enumerate(items):
            assert (
                item == reference.scores(problem.objective, items[:k], states[:k], index).argmax()
            )
        seen, answers = seen + items, answers + states
    expected = reference.mle(problem.features[seen], answers)
    np.testing.assert_allclose(game.fit(np.zeros(3))[0], expected, atol=1e-7)


@pytest.mark.parametrize(
    ("baseline", "policy"),
    [
        (baselines.numpy_linoasm, bo.LinOASM()),
        (baselines.numpy_thompson, bo.Thompson()),
        (baselines.numpy_bayes_ucb, bo.BayesUCB()),
        (baselines.bayesianbandits_thompson, bo.Thompson()),
        (baselines.mcmc_thompson, bo.Thompson()),
    ],
)
def test_each_baseline_earns_the_packages_return(baseline, policy):
    theirs = [baseline(small_problem(), 60, seed).mean() for seed in range(10)]
    ours = run(small_problem(), policy, 60, 40)["reward"].mean("episode")
    blind = run(small_problem(), bo.EpsilonGreedy(0.5), 60, 40)["reward"].mean("episode")
    assert stats.ttest_ind(theirs, ours).pvalue > 1e-3 > stats.ttest_ind(theirs, blind).pvalue
