"""The greedy step where a pick may go unanswered, or not be made."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import bayes_oasm as bo
from tests import reference
from tests.problems import agent_for, interview, questionnaire, run

SLOW = pytest.mark.slow
ITEMS = np.arange(8)


def allowed(t, k):
    """Every third episode ends at its second pick, though its third would be allowed."""
    return (ITEMS != 2) & ((t % 3 != 0) | (k != 2)) & (t != 5)


def choosy(belief, step):
    index = belief.estimate() + 0.5 * belief.gram_norm()
    return jnp.where(allowed(step.episode, step.pick), index, -jnp.inf)


@pytest.mark.parametrize(
    ("gaps", "costs", "stops"),
    [
        (True, True, True),
        pytest.param(True, False, False, marks=SLOW),
        pytest.param(False, True, False, marks=SLOW),
        pytest.param(False, False, True, marks=SLOW),
    ],
)
def test_compare_and_an_agent_pick_as_a_numpy_loop_does(gaps, costs, stops):
    problem = questionnaire(gaps, costs)
    policy = bo.Policy(bo.Ridge(), choosy) if stops else bo.LinOASM(rho=0.5)
    data = run(problem, policy, 60).isel(run=0)
    users = 1.0 * problem.states.table[data["user"]]
    picks, rewards = reference.questionnaire(problem, users, 0.5, *[allowed][:stops])
    np.testing.assert_array_equal(data["item"], picks)
    np.testing.assert_allclose(data["reward"], rewards)
    replies = np.where(picks < 0, np.nan, np.take_along_axis(users, picks, axis=1))
    np.testing.assert_array_equal(data["answered"], ~np.isnan(replies))
    np.testing.assert_array_equal(data["state"], replies == 1)
    np.testing.assert_array_equal(data["predicted"].isnull(), picks < 0)
    assert (picks < 0).any() == (costs or stops)
    assert not data["status"].any()

    agent = agent_for(problem, policy)
    assert [interview(agent, user)[0] for user in users] == [[*row[row >= 0]] for row in picks]


@SLOW
@pytest.mark.parametrize(
    "policy",
    [
        bo.Thompson(),
        bo.Thompson(refit="pick"),
        bo.Thompson(bo.Laplace(recursive=True), transform=bo.AdaptiveFeatures()),
        bo.EpsilonGreedy(0.3),
        bo.OASM(),
        bo.HierarchicalThompson(),
    ],
)
def test_an_agent_picks_as_compare_does_and_explain_replays_it(policy):
    problem = questionnaire()
    results = bo.compare(problem, {"it": policy}, 25, 1, progress=False)
    data, agent = results.data.isel(policy=0, run=0), agent_for(problem, policy)
    asked = [interview(agent, user)[0] for user in problem.states.table[data["user"]]]
    assert asked == [[*row[row >= 0]] for row in data["item"].values]
    table = results.explain("it", 25, pick=2)
    assert table["chance"].iloc[0] == pytest.approx(float(data["predicted"][-1, 1]), abs=1e-3)
    assert table["score"].is_monotonic_decreasing


def until_answered(belief, step):
    return jnp.where(belief.pulls > 0, belief.wins / belief.pulls, jnp.inf)


EVERY = {
    "LinOASM": bo.LinOASM(),
    "OASM": bo.OASM(),
    "Thompson": bo.Thompson(),
    "Bayes-UCB": bo.BayesUCB(),
    "epsilon-greedy": bo.EpsilonGreedy(),
    "hierarchical": bo.HierarchicalThompson(),
    "Beta": bo.variants.beta_thompson(),
    "information": bo.variants.information_directed(),
    "infinite at first": bo.Policy(bo.Counts(), until_answered),
    "negative scores": bo.Policy(bo.Ridge(), lambda b, s: jnp.log(b.estimate()), scores=True),
}


@pytest.mark.parametrize("name", [n if n == "OASM" else pytest.param(n, marks=SLOW) for n in EVERY])
def test_every_policy_stops_asking_what_nobody_answers(name):
    features = np.column_stack([np.ones(12), np.linspace(-1, 1, 12)])
    table = 1.0 * (np.random.default_rng(0).random((500, 12)) < reference.expit(features @ [-1, 2]))
    table[:, 11] = np.nan
    problem = bo.Problem(features, bo.TopK([1] * 11 + [3]), 3, bo.PopulationStates(table))
    asked = (run(problem, EVERY[name], 200, runs=10)["item"] == 11).any("pick")
    assert asked[:, :100].any("episode").all()
    assert asked[:, 100:].sum("episode").mean() <= 5


def best_and_greedy(problem, users, items=(), asked=()):
    """Enumerate the policies' trees over the users who agree so far. Gains have no ties."""
    costs = np.ones(8) if problem.costs is None else problem.costs
    now = reference.value(problem.objective, items, users[0, list(items)] == 1)
    options = []
    for item in set(ITEMS) - set(asked) if len(asked) < problem.budget else ():
        if costs[[*asked, item]].sum() <= (problem.max_cost or np.inf):
            total, reply = np.zeros(3), np.nan_to_num(users[:, item], nan=2)
            for kind in set(reply):
                after, agree = items if kind == 2 else (*items, item), users[reply == kind]
                value = reference.value(problem.objective, after, agree[0, list(after)] == 1)
                ends = best_and_greedy(problem, agree, after, (*asked, item))
                total += len(agree) / len(users) * np.array([(value - now) / costs[item], *ends])
            options.append(total)
    if not options:
        return now, now
    rates, best, greedy = np.transpose(options)
    return best.max(), greedy[np.isclose(rates, rates.max(), rtol=0, atol=1e-12)].mean()


@pytest.mark.parametrize(
    ("gaps", "costs"), [(True, True), *(pytest.param(x, not x, marks=SLOW) for x in (True, False))]
)
def test_brute_force_and_the_oracle_agree_with_an_enumeration(gaps, costs):
    whole = questionnaire(gaps, costs)
    limits = {"costs": whole.costs, "max_cost": whole.max_cost}
    problem = bo.Problem(whole.features, whole.objective, 3, whole.states, **limits)
    best, greedy = best_and_greedy(problem, 1.0 * problem.states.table)
    assert bo.brute_force(problem)[["optimal", "greedy"]].tolist() == pytest.approx([best, greedy])
    rewards = run(problem, bo.OASM(), 20_000)["oracle_reward"].values
    assert abs(rewards.mean() - greedy) < 4 * rewards.std() / rewards.size**0.5


def test_score_per_cost_has_no_guarantee_under_a_cap():
    everyone = bo.PopulationStates(np.ones((1, 2)))
    problem = bo.Problem(np.eye(2), bo.TopK([2, 100]), 2, everyone, costs=[1, 100], max_cost=100)
    assert bo.brute_force(problem).to_dict() == {"greedy": 2, "optimal": 100, "ratio": 0.02}


def test_costs_are_matched_by_label_and_rounding_loses_no_pick():
    features = pd.DataFrame({"x": 1.0}, list("abcde"))
    costs = pd.Series({"e": 0.4, "d": 0.1, "c": 0.1, "b": 0.1, "a": 0.1})
    agent = bo.Agent(features, bo.TopK(), 5, bo.OASM(), costs=costs, max_cost=0.3)
    asked, _ = interview(agent, dict.fromkeys("abcde", 1.0))
    assert len(asked) == 3
    assert "e" not in asked


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"max_cost": 3}, "max_cost needs costs"),
        ({"costs": [1, 2]}, "costs has 2 values, but features has 3"),
        ({"costs": [1, 0, 1]}, "1 zero or negative value, first at item 1"),
        ({"costs": [1, np.nan, 1]}, "missing"),
        ({"costs": [1, 1e-320, 1]}, "extreme"),
        ({"costs": [2, 3, 4], "max_cost": 1}, "the cheapest item costs 2"),
        ({"costs": [2, 3, 4], "max_cost": np.nan}, "max_cost"),
    ],
)
def test_bad_costs_are_refused(limits, message):
    with pytest.raises(ValueError, match=message):
        bo.Problem(np.eye(3), bo.TopK(), 2, bo.PriorStates(), **limits)
    with pytest.raises(ValueError, match=message):
        bo.Agent(np.eye(3), bo.TopK(), 2, bo.OASM(), **limits)


def test_a_table_keeps_its_gaps_whatever_its_types_and_order():
    table = pd.DataFrame({"b": pd.array([True, None], "boolean"), "a": [None, 0]})
    problem = bo.Problem(
        pd.DataFrame({"x": 1.0}, ["a", "b"]), bo.TopK(), 1, bo.PopulationStates(table)
    )
    np.testing.assert_array_equal(problem.states.table, [[np.nan, 1], [0, np.nan]])
    with pytest.raises(ValueError, match="only gaps"):
        bo.PopulationStates(np.full((2, 2), np.nan))


class Tally(bo.Index):
    """Its radius would turn NaN if a pick that was not made had an infinite index."""

    def init(self, setup, key):
        return 0.0

    def __call__(self, radius, belief, step):
        return choosy(belief, step) + 0 * radius

    def update(self, radius, record):
        return radius + jnp.sum(record.answered * (record.hit - record.index - record.predicted))


@SLOW
def test_an_index_with_a_state_needs_no_change():
    problem = questionnaire()
    plain, stateful = (run(problem, bo.Policy(bo.Ridge(), index)) for index in (choosy, Tally()))
    np.testing.assert_array_equal(plain["item"], stateful["item"])
    assert {"answer_chance", "cost"} <= set(bo.check_index(choosy, bo.Ridge(), problem=problem))
    with pytest.raises(ValueError, match="would never make one"):
        bo.check_index(lambda belief, step: belief.estimate() - jnp.inf)
