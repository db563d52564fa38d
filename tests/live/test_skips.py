import numpy as np
import pandas as pd
import pytest

import bayes_oasm as bo
from tests import reference
from tests.problems import agent_for, interview, questionnaire
from tests.test_storage import FILES

PROBLEM = questionnaire()
USERS = PROBLEM.states.table


def taught(**settings):
    agent = agent_for(PROBLEM, bo.LinOASM(), **settings)
    for number, user in enumerate(USERS[:20]):
        interview(agent, user, spend=number % 2 == 0)
    return agent


def first_pick(agent):
    episode = agent.start()
    table = episode.explain().sort_index()
    episode.discard()
    return table[["chance", "answer_chance"]]


@pytest.mark.parametrize("forgetting", [0, 0.1])
def test_the_history_has_the_skips_and_passes_them_on(forgetting, tmp_path):
    agent = taught(forgetting=forgetting)
    history = agent.history()
    replies = USERS[history["episode"].to_numpy(int) - 1, history["item"]]
    np.testing.assert_array_equal(history["state"].to_numpy(float, na_value=np.nan), replies)
    weights = (1 - forgetting) ** (20 - history["episode"].to_numpy(int))
    counts = (np.bincount(history["item"], weights * (history["answered"] == x), 8) for x in (1, 0))
    np.testing.assert_allclose(
        first_pick(agent)["answer_chance"], reference.answer_chances(*counts)
    )
    history.to_csv(tmp_path / "log.csv", index=False)
    for log in (history, tmp_path / "log.csv", history.drop(columns="answered")):
        other = agent_for(PROBLEM, bo.LinOASM(), forgetting=forgetting)
        other.learn(log)
        pd.testing.assert_frame_equal(first_pick(other), first_pick(agent), atol=1e-6)
        pd.testing.assert_series_equal(other.history()["state"], history["state"])
    shown = agent.posterior(using=bo.Laplace(), chains=1, draws=50).constant_data
    np.testing.assert_array_equal(shown["item"], history["item"][history["answered"]])


def test_learn_takes_a_gap_as_a_skip():
    agent, other = taught(), agent_for(PROBLEM, bo.LinOASM())
    for item, state in agent.history()[["item", "state"]].values:
        other.learn([item], [state])
    pd.testing.assert_frame_equal(first_pick(other), first_pick(agent), atol=1e-6)


def test_only_a_skip_that_spends_pays():
    agent, nobody = agent_for(PROBLEM, bo.LinOASM()), np.full(8, np.nan)
    assert len(interview(agent, nobody, spend=False)[0]) == 8
    assert 4 < PROBLEM.costs[interview(agent, nobody)[0]].sum() <= 5
    assert agent.start(answers={3: True, 2: False}).done
    with pytest.raises(ValueError, match=r"answers cost 5\.5, but .* max_cost is 5"):
        agent.start(answers={3: True, 5: False})


def test_a_late_answer_about_a_retired_item_counts_towards_the_cap():
    agent = bo.Agent(np.eye(3), bo.TopK([9, 1, 1]), 3, bo.OASM(), costs=[3, 1, 1], max_cost=3)
    episode = agent.start()
    agent.retire(episode.ask())
    assert not episode.done
    episode.tell(0, True)
    assert episode.ask() is None


def test_new_items_need_costs_and_keep_the_skips():
    agent = bo.Agent(np.ones((2, 1)), bo.TopK(), 1, bo.OASM(), costs=[1, 2], max_cost=3)
    agent.learn([0, 1], [None, 1])
    with pytest.raises(ValueError, match="costs is needed"):
        agent.add(np.ones((70, 1)))
    agent.add(np.ones((70, 1)), costs=[3] + [4] * 69)
    table = agent.start().explain().sort_index()
    assert table["cost"].tolist() == [1, 2, 3]
    assert table["answer_chance"].idxmin() == 0


def with_open_episodes():
    agent = agent_for(PROBLEM, bo.Thompson(), propensities=50)
    early = agent.start()  # from before the first skip that is learned
    early.skip(early.ask())
    for user in USERS[:10]:
        interview(agent, user)
    late = agent.start()
    late.skip(late.ask(), spend=True)
    late.ask()
    return agent


def future(agent):
    for episode in agent.open_episodes:
        for item in episode:
            episode.tell(item, item % 2)
        episode.finish()
    for user in USERS[10:15]:
        interview(agent, user)
    return agent.history()


@pytest.mark.slow
def test_a_saved_agent_goes_on_with_its_skips_and_costs(tmp_path):
    with_open_episodes().save(tmp_path / "a.nc")
    for path in (tmp_path / "a.nc", FILES / "agent-v5.nc"):
        pd.testing.assert_frame_equal(future(bo.load(path)), future(with_open_episodes()))
