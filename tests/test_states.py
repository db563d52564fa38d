import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import bayes_oasm as bo
from tests import reference
from tests.problems import ITEMS, run, small_problem


def test_logistic_states_have_their_chances_and_are_independent():
    problem = small_problem()
    data = run(problem, bo.EpsilonGreedy(1.0), 4000).sel(run=0)
    chances = expit(problem.features @ problem.states.theta)
    np.testing.assert_allclose(data["chance"], chances)
    items = data["item"].values
    errors = (data["state"].values - chances[items]) / np.sqrt(chances * (1 - chances))[items]
    by_item = np.bincount(items.ravel(), errors.ravel()) / np.sqrt(np.bincount(items.ravel()))
    assert stats.chi2.sf(by_item @ by_item, ITEMS) > 1e-3
    for product in (errors[:, 0] * errors[:, 1], errors[1:, 0] * errors[:-1, 0]):
        assert stats.ttest_1samp(product, 0).pvalue > 1e-3


def test_prior_states_draw_a_new_theta_for_each_run():
    data = run(small_problem(states=bo.PriorStates(2.0)), bo.OASM(), episodes=1, runs=2000)
    assert stats.kstest(data["theta"].values.ravel(), stats.norm(0, 2).cdf).pvalue > 1e-3
    np.testing.assert_allclose(
        data["chance"], expit(data["theta"].values @ data["features"].values.T)
    )


@pytest.fixture(scope="module")
def population():
    """70 users, which is more than one word of bits."""
    return np.random.default_rng(1).random((70, ITEMS)) < 0.4


def oracle_rewards(objective, table, user, items, conditions=True):
    """Every reward that Equation 5 can earn from this user, over all ways to break ties."""
    if len(items) == 3:
        return {round(reference.value(objective, items, user[items]), 9)}
    agreeing = table[(table[:, items] == user[items]).all(axis=1)] if conditions else table
    scores = reference.scores(objective, items, user[items], agreeing.mean(axis=0))
    best = np.flatnonzero(scores > scores.max() - 1e-9)
    return set().union(
        *(oracle_rewards(objective, table, user, [*items, i], conditions) for i in best)
    )


def test_the_oracle_conditions_on_what_the_episode_has_seen(population):
    problem = small_problem(states=bo.PopulationStates(population))
    results = bo.compare(problem, {"a": bo.OASM()}, 300, 1, progress=False).data.sel(run=0)
    assert "theta" not in results
    np.testing.assert_allclose(results["chance"], population.mean(axis=0))

    rows = results["user"].values
    assert stats.chisquare(np.bincount(rows, minlength=70)).pvalue > 1e-3
    answers = np.take_along_axis(population[rows], results["item"].values[0], axis=1)
    np.testing.assert_array_equal(results["state"][0], answers)

    def explained(conditions):
        possible = [
            oracle_rewards(problem.objective, population, u, [], conditions) for u in population
        ]
        rewards = results["oracle_reward"].values.round(9)
        return np.mean([reward in possible[row] for row, reward in zip(rows, rewards, strict=True)])

    assert explained(conditions=True) == 1
    assert explained(conditions=False) < 0.7


def test_the_oracle_is_greedy_on_the_true_chances():
    problem = small_problem()
    chances = expit(problem.features @ problem.states.theta)

    def expected(items, states):
        if len(items) == 3:
            return reference.value(problem.objective, items, states)
        item = reference.scores(problem.objective, items, states, chances).argmax()
        hit, miss = (expected([*items, item], [*states, state]) for state in (True, False))
        return chances[item] * hit + (1 - chances[item]) * miss

    rewards = run(problem, bo.OASM(), 5000)["oracle_reward"].values[0]
    assert stats.ttest_1samp(rewards, expected([], [])).pvalue > 1e-3
