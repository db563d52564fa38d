"""Each policy's picks, checked against its definition on the history that it produced."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import bayes_oasm as bo
from tests import reference
from tests.problems import BUDGET, ITEMS, run, small_problem


def each_pick(problem, data):
    """Yield t, the earlier episodes' items and states, this episode's so far, and the pick."""
    items, states = data["item"].values[0], data["state"].values[0]
    for t, k in np.ndindex(items.shape):
        past = items[:t].ravel(), states[:t].ravel()
        yield t + 1, past, (problem.objective, items[t, :k], states[t, :k]), items[t, k]


@pytest.mark.parametrize(
    ("quantile", "level"),
    [(None, lambda t: 1 - 1 / (t + 1)), (0.3, lambda t: 0.3), (lambda t: 0.9**t, lambda t: 0.9**t)],
)
def test_bayes_ucb_picks_the_best_laplace_quantile(quantile, level):
    problem = small_problem()
    features = problem.features
    data = run(problem, bo.BayesUCB(bo.Laplace(prior_scale=2.0), quantile))
    for t, (items, states), episode, pick in each_pick(problem, data):
        mode = reference.mle(features[items], states, 0.25)
        covariance = np.linalg.inv(reference.hessian(mode, features[items], 0.25))
        spread = np.sqrt(np.diag(features @ covariance @ features.T))
        scores = reference.scores(
            *episode, expit(stats.norm.ppf(level(t), features @ mode, spread))
        )
        assert scores[pick] == pytest.approx(scores.max())


def test_oasm_tries_unseen_items_by_gain_and_then_uses_its_bound():
    problem = small_problem()
    for t, (items, states), episode, pick in each_pick(problem, run(problem, bo.OASM(), 60)):
        pulls, wins = np.bincount(items, minlength=ITEMS), np.bincount(items, states, ITEMS)
        unseen = np.setdiff1d(np.flatnonzero(pulls == 0), episode[1])
        if len(unseen):
            hit, _ = reference.gains(*episode)
            assert pick in unseen
            assert hit[pick] == pytest.approx(hit[unseen].max())
        else:
            pulls = np.maximum(pulls, 1)
            scores = reference.scores(*episode, wins / pulls + np.sqrt(2 * np.log(t) / pulls))
            assert scores[pick] == pytest.approx(scores.max())


@pytest.mark.parametrize("epsilon", [0.0, 0.3])
def test_epsilon_greedy_leaves_the_greedy_pick_at_its_rate(epsilon):
    problem, departures = small_problem(), 0
    data = run(problem, bo.EpsilonGreedy(epsilon), 200)
    for _, (items, states), episode, pick in each_pick(problem, data):
        chances = expit(problem.features @ reference.mle(problem.features[items], states))
        scores = reference.scores(*episode, chances)
        departures += scores[pick] < scores.max() - 1e-7
    # A random pick is the greedy one by luck once in about ITEMS times.
    assert stats.binomtest(departures, 200 * BUDGET, epsilon * (1 - 1 / ITEMS)).pvalue > 1e-3


def test_epsilon_one_is_uniform_at_every_pick():
    items = run(small_problem(), bo.EpsilonGreedy(1.0), 2000)["item"].values[0]
    for k in range(BUDGET):
        assert stats.chisquare(np.bincount(items[:, k], minlength=ITEMS)).pvalue > 1e-3


@pytest.mark.parametrize("inference", [bo.Laplace(), bo.NUTS()])
def test_thompson_at_scale_zero_is_greedy(inference):
    greedy = run(small_problem(), bo.EpsilonGreedy(0.0))["item"]
    np.testing.assert_array_equal(run(small_problem(), bo.Thompson(inference, 0.0))["item"], greedy)


@pytest.mark.filterwarnings("ignore:features are too small:bayes_oasm.DataWarning")
def test_thompson_keeps_one_draw_for_all_picks():
    """With one feature in use and equal gains, a draw ranks the items up or down, nothing else."""
    features = np.zeros((ITEMS, 3))
    features[:, 0] = np.linspace(-0.01, 0.01, ITEMS)
    objective = bo.Coverage(np.eye(ITEMS, 60))
    problem = bo.Problem(features, objective, BUDGET, bo.LogisticStates(np.zeros(3)))
    episodes = {tuple(items) for items in run(problem, bo.Thompson(), 100)["item"].values[0]}
    assert episodes == {(0, 1, 2), (39, 38, 37)}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bo.LinOASM(rho="theory"), "needs norm_bound"),
        (lambda: bo.LinOASM(rho="best"), "rho must be"),
        (lambda: bo.LinOASM(rho=-1), "rho must be at least 0"),
        (lambda: bo.LinOASM(regularization=0), "regularization must be above 0"),
        (lambda: bo.LinOASM(norm_bound=np.inf), "norm_bound must be a finite"),
        (lambda: bo.LinOASM(delta=1), "delta must be strictly between 0 and 1"),
        (lambda: bo.LinOASM(horizon=2.5), "horizon must be a whole number"),
        (lambda: bo.Thompson(bo.Laplace), r"inference must be bo.Laplace\(\)"),
        (lambda: bo.Thompson(scale=np.nan), "scale must be a finite"),
        (lambda: bo.BayesUCB(quantile=95), "quantile must be strictly between"),
        (lambda: bo.EpsilonGreedy(1.1), "epsilon must be between 0 and 1"),
        (lambda: bo.Laplace(prior_scale=0), "prior_scale must be above 0"),
        (lambda: bo.NUTS(steps=0), "steps must be a whole number from 1"),
        (lambda: bo.NUTS(window=1), "window must be a whole number from 2"),
    ],
)
def test_bad_settings_are_refused_by_name(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (bo.LinOASM(rho=lambda t, k: 7 - t), r"rho\(t=8, k=1\) must be at least 0"),
        (bo.LinOASM(rho=lambda t: 1), r"rho\(t=1, k=1\) raised TypeError"),
        (bo.LinOASM(rho=lambda t, k: np.ones(2)), "must be a finite number"),
        (bo.BayesUCB(quantile=lambda t: 1 - 1 / t), r"quantile\(t=1\) must be strictly between"),
        (bo.LinOASM(rho="theory", norm_bound=1e4), "overflows"),
    ],
)
def test_bad_schedules_are_refused_before_any_work(policy, message):
    with pytest.raises(ValueError, match=message):
        run(small_problem(), policy)
