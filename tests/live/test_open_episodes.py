"""An agent's offers, open episodes and copies."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import bayes_oasm as bo
from tests.live.helpers import LABELS, new_agent, play, play_out


def offered(agent, available):
    episode = agent.start(available)
    items = sorted(episode.explain().index)
    episode.discard()
    return items


def test_a_boolean_mask_marks_items_and_one_of_numbers_is_refused():
    agent, mask = bo.Agent(np.eye(6), bo.TopK(), 2, bo.OASM()), [False] * 3 + [True] * 3
    assert offered(agent, mask) == offered(agent, np.array(mask)) == [3, 4, 5]
    assert offered(agent, pd.Series(mask)[::-1]) == [3, 4, 5]
    assert offered(agent, [0, 1]) == [0, 1]
    for ambiguous in ([0, 0, 0, 1, 1, 1], np.array(mask, float), [1] * 6):
        for use in (agent.start, agent.retire):
            with pytest.raises(ValueError, match="may be a mask or a list of items"):
                use(ambiguous)
    with pytest.raises(ValueError, match="mask of 5 items, but there are 6"):
        agent.start(mask[1:])
    agent.retire(np.arange(6) == 4)
    assert offered(agent, mask) == offered(agent, [item > 2 for item in agent.items]) == [3, 5]
    assert offered(agent, pd.Series(np.array(agent.items) > 2)) == [3, 5]
    assert offered(agent, {item: item > 2 for item in (5, 0, 3)}) == [3, 5]


def test_an_item_retired_while_it_waits_is_not_asked_again_but_may_be_told():
    agent = new_agent()
    episode = agent.start()
    agent.retire(first := episode.ask())
    assert first not in episode.explain().index
    agent.retire(second := episode.ask())
    episode.tell(second, True)
    assert first != second
    assert first not in play_out(episode)
    assert second in agent.history()["item"].tolist()


def test_a_discarded_episode_teaches_nothing():
    agent = new_agent()
    episode = agent.start()
    episode.tell(episode.ask(), True)
    episode.discard()
    assert (agent.open_episodes, agent.finished, len(agent.history())) == ([], 0, 0)
    with pytest.raises(ValueError, match="episode 1 is discarded"):
        episode.finish()


def test_open_episodes_add_little_to_the_file_and_come_back_whole(tmp_path):
    agent = new_agent()
    play(agent, 1)
    agent.save(tmp_path / "none.nc")
    for _ in range(200):
        agent.start(LABELS[:20])
        agent.learn(LABELS[agent.open_episodes[-1].number % 40], True)
    agent.save(tmp_path / "many.nc")
    assert (tmp_path / "many.nc").stat().st_size < 5 * (tmp_path / "none.nc").stat().st_size
    loaded = bo.load(tmp_path / "many.nc")
    for place in (0, 77, 199):
        assert loaded.open_episodes[place].explain().equals(agent.open_episodes[place].explain())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_on_alike_and_apart(duplicate):
    agent = new_agent()
    play(agent, 2)
    episode = agent.start()
    episode.tell(episode.ask(), True)
    twin, its_episode = duplicate((agent, episode))
    ahead = [play_out(its_episode), *play(twin, 3)]
    assert (agent.finished, twin.finished) == (2, 6)
    assert [play_out(episode), *play(agent, 3)] == ahead
    assert agent.history().equals(twin.history())


def test_too_many_features_are_refused_at_once():
    with pytest.raises(ValueError, match="100,000 features would need"):
        bo.Agent(np.ones((4, 100_000)), bo.TopK(), 2, bo.Thompson())
