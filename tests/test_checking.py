import itertools

import jax.numpy as jnp
import numpy as np
import pytest

import bayes_oasm as bo
from models.logistic import logistic
from tests import reference
from tests.objectives.test_others import CASES, RootOfPrices
from tests.problems import ITEMS


def branching(belief, step):
    if step.episode < 10:
        return belief.mean()
    return belief.estimate()


@pytest.mark.parametrize(
    ("index", "inference", "message"),
    [
        (branching, None, r"'branching' \(test_checking.py, line \d+: `if step.episode.*jnp.where"),
        (
            lambda b, s: b.mean()[:, None],
            None,
            r"of shape \(13,\), but returned the shape \(13, 1\)",
        ),
        (lambda b, s: b.theta, None, r"returned the shape \(3,\)"),
        (lambda b, s: None, None, "not NoneType"),
        (lambda b, s: np.sqrt(b.pulls), None, "hands NumPy"),
        (lambda b, s: float(s.episode) * b.pulls, None, "needs a Python number"),
        (lambda b, s: b.pulls[s.available], None, "boolean mask"),
        (lambda b, s: b.variance(), None, "a belief has no 'variance'; choose from estimate"),
        (lambda b, s: b.draw(s.key), bo.Ridge(), "Ridge does not offer belief.draw"),
        (lambda b, s: b.gram_norm(), bo.Counts(), "Counts does not offer belief.gram_norm"),
        (
            lambda b, s: b.confidence_bounds(0.9)[1],
            bo.NUTS(model=logistic),
            "NUTS with the model 'logistic' does not offer",
        ),
        (
            lambda b, s: b.wins / b.pulls,
            bo.Counts(),
            "NaN for 13 of 13 items at episode 1, pick 1. None",
        ),
    ],
)
def test_check_index_explains(index, inference, message):
    with pytest.raises(ValueError, match=f"the index .*{message}"):
        bo.check_index(index, inference)


def test_check_index_shows_a_sound_index():
    table = bo.check_index(lambda belief, step: belief.pulls + step.episode, bo.Counts())
    assert table["index"].sum() == 19 * 4 + 13 * 20


@pytest.mark.parametrize(
    "name", ["sparse facility", "dense probabilistic", "top", "value", "object"]
)
def test_check_objective_passes_sound_ones(name):
    assert bo.check_objective(CASES[name][0], ITEMS).startswith("No breach")


class Boastful(RootOfPrices):
    def gains(self, memory):
        return 2 * super().gains(memory)[0], jnp.zeros(ITEMS)


@pytest.mark.parametrize(
    ("objective", "items", "message"),
    [
        (lambda picked, hit: hit.sum() ** 2, None, "adds 1 with nothing picked, but 3 after a hit"),
        (
            lambda picked, hit: hit.sum() - 0.1 * picked[2],
            None,
            "not monotone: a miss on item 2 adds -0.1",
        ),
        (
            lambda picked, hit: hit[:3].all(),
            None,
            "diminishing returns.* but 1 after a hit on item . and a",
        ),
        (lambda picked, hit: jnp.log(hit.sum()), None, "is -inf with nothing picked"),
        (lambda picked, hit: hit @ np.ones(9), None, "tried on 8 items; give items="),
        (Boastful(), ITEMS, "gains and value disagree"),
    ],
)
def test_check_objective_finds_a_breach(objective, items, message):
    with pytest.raises(ValueError, match=message):
        bo.check_objective(objective, items)


def test_brute_force_finds_where_greedy_is_not_best():
    covers = [[1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1], [0, 1, 1, 1, 1, 0]]
    problem = bo.Problem(np.eye(3), bo.Coverage(covers), 2, bo.PopulationStates([[1, 1, 1]]))
    assert bo.brute_force(problem).tolist() == [5, 6, 5 / 6]


@pytest.mark.parametrize("seed", range(6))
def test_brute_force_matches_a_search_of_all_trees_and_greedy_keeps_its_guarantee(seed):
    random = np.random.default_rng(seed)
    objective = bo.Coverage(random.random((5, 8)) < 0.4, random.random(8), miss=0.1)
    problem = bo.Problem(np.eye(5), objective, 2, bo.LogisticStates(random.normal(1, 1, 5)))
    chance = reference.expit(problem.states.theta)

    def worth(first, after_miss, after_hit):
        return sum(
            (chance[first] if a else 1 - chance[first])
            * (chance[second] if b else 1 - chance[second])
            * reference.value(objective, [first, second], [a, b])
            for (a, second), b in itertools.product(enumerate([after_miss, after_hit]), (0, 1))
        )

    first = reference.scores(objective, [], [], chance).argmax()
    seconds = [reference.scores(objective, [first], [x], chance).argmax() for x in (False, True)]
    trees = [tree for tree in itertools.product(range(5), repeat=3) if tree[0] not in tree[1:]]
    found = bo.brute_force(problem)
    assert found["optimal"] == pytest.approx(max(worth(*tree) for tree in trees))
    assert found["greedy"] == pytest.approx(worth(first, *seconds))
    assert found["ratio"] >= 1 - 1 / np.e


def test_brute_force_refuses_a_large_problem():
    with pytest.raises(ValueError, match="possible observations"):
        bo.brute_force(bo.datasets.synthetic(items=60))
