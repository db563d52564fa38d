"""What an index is told, learning within an episode, and code that cannot be compiled."""

import math
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

import bayes_oasm as bo
from tests.problems import ITEMS, run, small_problem

GENERATOR = np.random.default_rng(0)


@pytest.mark.slow
def test_scores_from_the_gains_give_the_picks_of_equation_19():
    def by_hand(belief, step):
        hit, miss = step.gains
        return miss + belief.draw(step.episode_key) * (hit - miss)

    mine = run(small_problem(), bo.Policy(bo.Laplace(), by_hand, scores=True))
    assert mine["item"].equals(run(small_problem(), bo.Thompson())["item"])


def test_the_run_key_lasts_a_run_and_the_horizon_is_a_python_number():
    def fixed_order(belief, step):
        late = step.episode > math.ceil(step.horizon / 2)
        return jnp.where(late, -1, 1) * jax.random.uniform(step.run_key, (ITEMS,))

    items = run(small_problem(), bo.Policy(bo.Counts(), fixed_order, scores=True), 6, 2)["item"]
    for early, late in items.values.reshape(2, 2, 3, -1):
        assert len({*early.ravel()}) == len({*late.ravel()}) == 3
        assert not {*early.ravel()} & {*late.ravel()}
    assert not items[0].equals(items[1].assign_coords(run=0))


@pytest.mark.slow
def test_an_index_sees_each_record_once():
    class ByReward(bo.Index):
        """Picks first the item whose position is the total reward so far, rounded."""

        def init(self, setup, key):
            return 0.0

        def __call__(self, total, belief, step):
            return -jnp.abs(jnp.arange(ITEMS) - (total + 0.01) % 30)

        def update(self, total, record):
            return total + record.reward

    data = run(small_problem(), bo.Policy(bo.Counts(), ByReward(), scores=True), 10).isel(run=0)
    before = np.cumsum([0, *data["reward"].values[:-1]])
    assert data["item"].sel(pick=1).values.tolist() == np.rint((before + 0.01) % 30).tolist()


@pytest.mark.parametrize(
    "policy",
    [
        bo.LinOASM(refit="pick"),
        pytest.param(bo.Thompson(refit="pick"), marks=pytest.mark.slow),
        pytest.param(bo.BayesUCB(bo.NUTS(), refit="pick"), marks=pytest.mark.slow),
    ],
)
def test_each_pick_rests_on_all_answers_before_it(policy):
    problem = small_problem()
    data = run(problem, policy, 5)
    items, hits, predicted = (data[name].values.ravel() for name in ("item", "state", "predicted"))
    for count, item in enumerate(items):
        seen = problem.features[items[:count]]

        def loss(theta, seen=seen, hits=hits[:count]):
            return np.logaddexp(0, seen @ theta).sum() - hits @ seen @ theta + theta @ theta / 2

        theta = minimize(loss, np.zeros(3), tol=1e-10).x
        assert predicted[count] == pytest.approx(expit(problem.features[item] @ theta), abs=1e-5)


def remembering():
    earlier = []

    def index(belief, step):
        earlier.append(belief.mean())
        return sum(earlier) / len(earlier)

    return index


class Counting:
    calls = 0

    def __call__(self, belief, step):
        self.calls += 1
        return belief.mean() + belief.std() / self.calls


@pytest.mark.parametrize(
    "use", [bo.check_index, lambda x: run(small_problem(), bo.Policy(bo.Laplace(), x))]
)
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (remembering, "keeps state in Python"),
        (Counting, "keeps state in Python"),
        (lambda: lambda belief, step: belief.mean() + np.random.rand(ITEMS)[0], "with NumPy"),  # noqa: NPY002
        (lambda: lambda belief, step: belief.mean() * (GENERATOR.random() < 2), "with NumPy"),
        (lambda: lambda belief, step: belief.mean() * random.choice([1, 1]), "with NumPy"),
        (
            lambda: lambda belief, step: belief.mean() + np.random.default_rng().random(),
            "with NumPy",
        ),
    ],
)
def test_state_and_random_numbers_in_python_are_explained(use, make, message):
    with pytest.raises(ValueError, match=message):
        use(make())


def test_state_that_the_trace_does_not_show_is_a_warning_in_compare():
    calls = []

    def explore_first(belief, step):
        calls.append(1)
        return belief.estimate() + (len(calls) < 100)

    with pytest.raises(ValueError, match="keeps state in Python"):
        bo.check_index(explore_first, bo.Counts())
    with pytest.warns(UserWarning, match="'explore_first' keeps state in Python"):
        bo.Agent(np.eye(3), bo.TopK(), 1, bo.Policy(bo.Counts(), explore_first))


@pytest.mark.filterwarnings("error")
def test_a_seeded_constant_and_a_cache_are_no_fault():
    cache = {}

    def index(belief, step):
        bonus = cache.setdefault("bonus", np.random.default_rng(0).random(3))
        return belief.estimate() + bonus

    agent = bo.Agent(np.eye(3), bo.TopK(), 1, bo.Policy(bo.Counts(), index))
    assert agent.start().ask() == cache["bonus"].argmax()


def test_drawing_far_more_often_than_a_chain_moves_warns():
    def best_of(count):
        def index(belief, step):
            return jax.vmap(belief.draw)(jax.random.split(step.episode_key, count)).max(axis=0)

        return index

    def prepare(inference, count):
        bo.Agent(np.eye(3), bo.TopK(), 2, bo.Policy(inference, best_of(count)))

    with pytest.warns(bo.NumericalWarning, match="draws 64 times .* NUTS has only 3 distinct"):
        prepare(bo.NUTS(), 64)
    for inference, count in (
        (bo.NUTS(), 4),
        (bo.NUTS(steps=64, window=64), 64),
        (bo.Laplace(), 64),
    ):
        prepare(inference, count)  # the tests turn that warning into an error
