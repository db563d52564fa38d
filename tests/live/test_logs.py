"""Episodes that start from known answers, and learning many episodes at once."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import bayes_oasm as bo
from bayes_oasm.datasets.log import read_log
from tests.live.helpers import LABELS, chances, new_agent, play, play_out
from tests.problems import BUDGET, contextual_problem, with_taste


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def random_log(episodes, items=LABELS):
    random = np.random.default_rng(0)
    rows = [
        (episode, item, random.random() < 0.4)
        for episode in range(episodes)
        for item in random.choice(items, random.integers(1, BUDGET + 1), replace=False).tolist()
    ]
    return pd.DataFrame(rows, columns=["episode", "item", "state"])


@pytest.mark.parametrize(
    "policy",
    [
        bo.Thompson(),
        slow(bo.Thompson(refit="pick")),
        slow(bo.HierarchicalThompson()),
        slow(bo.LinOASM(transform=bo.AdaptiveFeatures())),
    ],
)
def test_known_answers_act_as_the_first_picks(policy):
    asked, told = new_agent(policy), new_agent(policy)
    for agent in (asked, told):
        play(agent, 5)
    first = asked.start()
    for state in (True, False):
        first.tell(first.ask(), state)
    second = told.start(answers=first.answers)
    pd.testing.assert_frame_equal(first.explain(), second.explain())
    assert second.value == first.value
    assert play_out(first) == play_out(second)
    pd.testing.assert_series_equal(chances(asked), chances(told))
    assert told.history()["predicted"].isna().tolist()[-3:] == [True, True, False]


def test_known_answers_have_no_propensity_and_need_not_be_available():
    agent = new_agent(bo.EpsilonGreedy(1.0), propensities=True)
    agent.retire("007")
    play_out(agent.start(available=LABELS[:4], answers=pd.Series({"007": 1})))
    np.testing.assert_allclose(agent.history()["propensity"], [np.nan, 1 / 4, 1 / 3])
    assert agent.start(answers=dict.fromkeys(LABELS[:BUDGET], 0)).done


@pytest.mark.parametrize(
    "policy", [bo.LinOASM(), slow(bo.Thompson(bo.Laplace(recursive=True))), slow(bo.OASM())]
)
def test_an_agent_forgets_within_a_log_as_it_does_live(policy, tmp_path):
    log = random_log(80)
    by_log, live = (new_agent(policy, forgetting=0.1) for _ in range(2))
    for part in (log[log["episode"] < 30], log[log["episode"] >= 30]):
        by_log.learn(part)
    for _, rows in log.groupby("episode"):
        live.start(answers=rows.set_index("item")["state"]).finish()
    by_log.save(tmp_path / "agent.nc")
    for agent in (by_log, bo.load(tmp_path / "agent.nc")):
        pd.testing.assert_series_equal(chances(agent), chances(live), atol=1e-6)
    weight = by_log.posterior(using=bo.Laplace(), chains=1, draws=5).constant_data["weight"]
    np.testing.assert_allclose(weight, 0.9 ** (79 - log["episode"]))


class Surprise(bo.Index):
    def init(self, setup, key):
        return jnp.zeros(())

    def __call__(self, state, belief, step):
        return belief.estimate() + state

    def update(self, state, record):
        return state + jnp.sum(record.answered * (record.hit - record.predicted + record.index))


@pytest.mark.slow
def test_an_index_with_a_state_gets_numbers_for_known_answers():
    agent = new_agent(bo.Policy(bo.Counts(), Surprise()))
    agent.start(answers={"003": True, "004": True}).finish()
    table = agent.start().explain()
    np.testing.assert_allclose(table["index"] - table["chance"], 2)


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        (["001"], "must be a dict"),
        ({"x": 1}, "answers: there is no item 'x'"),
        ({"001": 2}, r"answers\['001'\] must be a boolean"),
        (pd.Series([1, 0], ["001", "001"]), "more than once"),
        (dict.fromkeys(LABELS[:4], 1), "the budget is 3"),
    ],
)
def test_bad_answers_open_no_episode(answers, message):
    agent = new_agent()
    with pytest.raises(ValueError, match=message):
        agent.start(answers=answers)
    assert agent.start().number == 1


@pytest.mark.parametrize(
    "policy",
    [
        bo.Thompson(),
        slow(bo.Thompson(bo.Laplace(recursive=True))),
        slow(bo.HierarchicalThompson()),
        slow(bo.LinOASM(transform=bo.AdaptiveFeatures())),
    ],
)
def test_a_log_teaches_what_one_call_for_each_episode_does(policy):
    log, at_once, one_by_one = random_log(600), new_agent(policy), new_agent(policy)
    at_once.learn(log[log["episode"] < 20])
    at_once.learn(log[log["episode"] >= 20])
    for _, rows in log.groupby("episode"):
        one_by_one.learn(rows["item"], rows["state"])
    pd.testing.assert_series_equal(chances(at_once), chances(one_by_one), atol=1e-9)
    assert play(at_once, 3) == play(one_by_one, 3)
    learned = at_once.history()[: len(log)]
    assert learned["episode"].tolist() == (-1 - log["episode"]).tolist()
    assert learned["pick"].tolist() == (log.groupby("episode").cumcount() + 1).tolist()
    assert one_by_one.history()["episode"][: len(log)].isna().all()


def test_a_file_with_its_own_column_names(tmp_path):
    log, agent = random_log(10), new_agent()
    log.set_axis(["visit", "sku", "bought"], axis=1).to_csv(tmp_path / "log.csv", index=False)
    agent.learn(
        tmp_path / "log.csv", columns={"episode": "visit", "item": "sku", "state": "bought"}
    )
    pd.testing.assert_frame_equal(agent.history()[["item", "state"]], log[["item", "state"]])
    for arguments, more, message in [
        ([log.replace("item", "x").assign(item="x")], {}, "1 item without features"),
        ([["001"]], {}, "states is needed"),
        ([log], {"context": [1]}, "a log takes contexts"),
        ([["001"], [1]], {"columns": {}}, "columns goes with a log"),
    ]:
        with pytest.raises(ValueError, match=message):
            agent.learn(*arguments, **more)
    assert len(agent.history()) == len(log)


@pytest.mark.slow
def test_a_log_with_contexts():
    problem, policy = contextual_problem(), bo.Thompson(transform=with_taste)
    agents = [bo.Agent(problem.features, problem.objective, BUDGET, policy) for _ in range(2)]
    log, contexts = random_log(30, range(40)), np.random.default_rng(1).normal(size=(30, 2))
    agents[0].learn(log, contexts=contexts)
    for episode, rows in log.groupby("episode"):
        agents[1].learn(rows["item"], rows["state"], contexts[episode])
    pd.testing.assert_frame_equal(*(agent.start(context=[1, 2]).explain() for agent in agents))
    with pytest.raises(ValueError, match="contexts is needed"):
        agents[0].learn(log)
    with pytest.raises(ValueError, match="must be one episode's, since the features change"):
        agents[0].learn(log.assign(episode=0), contexts=contexts[:1])


def test_the_first_part_of_a_split_log_teaches_what_its_rows_do():
    table = random_log(20)
    early, late = read_log(table).split(0.25)
    assert (early.episodes, late.episodes) == (5, 15)
    by_log, by_rows = new_agent(), new_agent()
    by_log.learn(early)
    by_rows.learn(table[table["episode"] < 5])
    pd.testing.assert_frame_equal(by_log.history(), by_rows.history())
    with pytest.raises(ValueError, match="leaves none"):
        early.split(0.01)
