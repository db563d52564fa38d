import itertools
import math

import numpy as np
import pytest
from scipy.special import expit

import bayes_oasm as bo
from tests import reference
from tests.problems import changed, weighted_problem

pytestmark = pytest.mark.slow

THEORY = bo.LinOASM("theory", regularization=16.0, norm_bound=3.0)


@pytest.fixture(scope="module")
def played():
    policies = {
        "right": THEORY,
        "weak": bo.LinOASM("theory", norm_bound=3.0),
        "small": bo.LinOASM("theory", 16.0, 1.0, horizon=10),
    }
    return bo.compare(weighted_problem(), policies, 50, 3, progress=False)


def table(results, **options):
    report = bo.calibrate(results, methods="tuned", progress=False, **options)
    return report.table("theorem").set_index("policy"), report.verdict()


def bound_by_brute_force(problem, episodes):
    """Theorem 1, following the oracle through every sequence of answers."""
    features, budget = problem.features, problem.budget
    chance, size = expit(features @ problem.states.theta), features.shape[1]
    settings = {"norm_bound": 3, "regularization": 16, "horizon": episodes, "delta": 1 / episodes}
    rho = reference.theory_radius(episodes, budget, budget=budget, features=features, **settings)
    growth = math.log((features**2).sum(axis=1).max() * episodes * budget / 16)
    total = 0
    for k in range(budget):
        gain = hardness = 0
        for answers in itertools.product([False, True], repeat=k):
            items = []
            for j in range(k + 1):
                scores = reference.scores(problem.objective, items, answers[:j], chance)
                hit, miss = reference.gains(problem.objective, items, answers[:j])
                items.append(scores.argmax())
            gain = max(gain, scores.max())
            others = np.delete(np.arange(len(chance)), items)
            hardness = max(hardness, *((hit - miss)[others] / (scores.max() - scores[others])) ** 2)
        mistakes = math.ceil(size / budget) + 8 * size * rho**2 * hardness * growth
        total += (budget - k) * gain * (mistakes + 1)
    return total


def test_the_bound_matches_brute_force_and_its_conditions_are_named(played):
    rows, verdict = table(played)
    assert rows.loc["right", "bound"] == pytest.approx(bound_by_brute_force(weighted_problem(), 50))
    np.testing.assert_allclose(rows["regret"], played.summary()["regret"])
    assert rows["applies"].tolist() == [True, False, False]
    assert "lambda = 1 is below d^2 = 16" in rows.loc["weak", "unmet"]
    assert "outside the ball" in rows.loc["small", "unmet"]
    assert "horizon" in rows.loc["small", "unmet"]
    assert "Theorem 1 bounds the regret of right" in verdict


@pytest.mark.parametrize(("last", "tied"), [(0.4, True), (0.39, False)])
def test_a_tie_for_the_oracles_pick_makes_the_bound_infinite(played, last, tied):
    chance = np.r_[0.8, 0.7, 0.6, 0.4, last, np.full(145, 0.1)]  # the fourth pick may have a rival
    data = played.data.assign(chance=0 * played.data["chance"] + chance)
    results = changed(played, data=data, objective=bo.Coverage(np.eye(150)))
    row = table(results, policies="right")[0].loc["right"]
    assert (row["bound"] == np.inf) == ("items tie" in row["unmet"]) == tied


def test_a_tree_too_large_to_enumerate_is_declined(played):
    data = played.data.isel(pick=np.arange(16) % 4).assign_coords(pick=np.arange(1, 17))
    data["item"] = 0 * data["item"] + np.arange(16)
    rows, verdict = table(changed(played, data=data), policies="right")
    assert np.isnan(rows.loc["right", "bound"])
    assert "too many to enumerate" in verdict
