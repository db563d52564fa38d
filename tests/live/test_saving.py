import os
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr

import bayes_oasm as bo
from tests.live.helpers import COVERS, FEATURES, chances, new_agent, play, play_out
from tests.problems import BUDGET, contextual_problem, with_taste

KEPT = Path(__file__).parents[1] / "files" / "agent-v1.nc"


def busy(policy, **settings):
    """An agent with every kind of state: added and retired items, and open episodes."""
    agent = new_agent(policy, count=30, seed=2**62, **settings)
    play(agent, 4)
    first = agent.start(available=agent.items[:20])
    first.tell(first.ask(), True)
    first.skip(first.ask())
    first.ask()
    agent.add(FEATURES[30:], bo.Coverage(COVERS[30:], miss=0.1))
    agent.retire(["004", "031"])
    agent.learn(["007", "035"], [1, 0])
    second = agent.start()
    second.skip(second.ask(), spend=True)
    return agent


def future(agent, **start):
    tables = [episode.explain().to_dict() for episode in agent.open_episodes]
    answers = [play_out(episode) for episode in agent.open_episodes[::-1]]
    return tables, answers, play(agent, 6, **start), agent.history().to_json(double_precision=15)


@pytest.mark.parametrize(
    ("policy", "forgetting"),
    [(bo.Thompson(bo.NUTS()), 0), (bo.Thompson(), 0.1), (bo.OASM(), 0), (bo.EpsilonGreedy(), 0)],
)
def test_a_loaded_agent_continues_exactly(policy, forgetting, tmp_path):
    agent = busy(policy, forgetting=forgetting)
    agent.save(tmp_path / "a.nc")
    bo.load(tmp_path / "a.nc").save(tmp_path / "a.nc")
    assert future(bo.load(tmp_path / "a.nc")) == future(agent)


@pytest.mark.parametrize(
    "policy",
    [
        bo.Thompson(),
        bo.EpsilonGreedy(0.5),
        pytest.param(bo.Thompson(bo.NUTS()), marks=pytest.mark.slow),
    ],
)
def test_propensities_and_known_answers_continue_exactly(policy, tmp_path):
    agent = busy(policy, propensities=True)
    agent.start(answers={"010": True}).ask()
    agent.save(tmp_path / "a.nc")
    loaded = bo.load(tmp_path / "a.nc")
    assert future(loaded) == future(agent)
    assert loaded.history()["propensity"].isna().sum() == 3  # two logged answers, and one known


def test_own_code_is_handed_back(tmp_path):
    problem, policy = contextual_problem(), bo.Thompson(transform=with_taste)
    agent = bo.Agent(problem.features, problem.objective, BUDGET, policy)
    agent.save(tmp_path / "a.nc")
    agent = bo.load(tmp_path / "a.nc", policies=policy)
    play(agent, 3, context=[1, 2])
    agent.start(context=[0.1, 3]).ask()
    agent.save(tmp_path / "a.nc")
    with pytest.raises(ValueError, match="needs your 'with_taste'"):
        bo.load(tmp_path / "a.nc")
    loaded = bo.load(tmp_path / "a.nc", policies={"any": policy})
    assert future(loaded, context=[2, 1]) == future(agent, context=[2, 1])


def test_format_version_1_still_opens():
    agent, again = bo.load(KEPT), new_agent(bo.Thompson(bo.NUTS()))
    assert (agent.finished, [episode.number for episode in agent.open_episodes]) == (4, [5, 6])
    assert set(FEATURES.index) - set(agent.items) == {"004", "031"}
    assert agent.history()["item"].tolist()[-2:] == ["007", "035"]
    assert [len(play_out(episode)) for episode in agent.open_episodes] == [3, 2]
    again.learn(agent.history()["item"], agent.history()["state"])
    pd.testing.assert_series_equal(chances(agent), chances(again).drop(["004", "031"]), atol=1e-6)


def test_format_version_2_still_opens():
    agent, again = bo.load(KEPT.with_name("agent-v2.nc")), new_agent()
    assert (agent.finished, [episode.number for episode in agent.open_episodes]) == (4, [5, 6])
    assert set(FEATURES.index) - set(agent.items) == {"004", "031"}
    # The first open episode began before the last two answers were logged, and keeps its belief.
    history, table = agent.history(), agent.open_episodes[0].explain()
    again.learn(history["item"][:-2], history["state"][:-2])
    pd.testing.assert_series_equal(table["chance"], chances(again)[table.index], atol=1e-6)
    assert [len(play_out(episode)) for episode in agent.open_episodes] == [3, 2]
    again.learn(agent.history()["item"][12:], agent.history()["state"][12:])
    pd.testing.assert_series_equal(chances(agent), chances(again).drop(["004", "031"]), atol=1e-6)


def test_format_version_3_still_opens():
    agent = bo.load(KEPT.with_name("agent-v3.nc"))
    again = busy(bo.Thompson(), propensities=50)
    again.start(answers={"010": True}).ask()
    # The file does not name its skipped items. One of its episodes had lost a pick to a skip.
    assert [len(play_out(episode)) for episode in agent.open_episodes] == [3, 2, 3]
    for episode in again.open_episodes:
        play_out(episode)
    old, new = agent.history(), again.history().query("answered").reset_index(drop=True)
    pd.testing.assert_frame_equal(
        old.drop(columns="pick"), new[old.columns].drop(columns="pick"), check_dtype=False
    )


def test_a_full_disk_leaves_the_previous_file(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError("No space left on device")

    agent = new_agent()
    agent.save(tmp_path / "a.nc")
    play(agent, 1)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        agent.save(tmp_path / "a.nc")
    assert (bo.load(tmp_path / "a.nc").finished, os.listdir(tmp_path)) == (0, ["a.nc"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (None, "cut short"),
        (lambda d: d.assign_attrs(format_version=6), "version 6.*Upgrade"),
        (lambda d: d.assign_attrs(format="other agent"), "not one that bayes-oasm saved"),
        (lambda d: d.drop_vars("history.item"), "damaged.*history.item"),
        (lambda d: d.drop_vars("knowledge.rows.count"), "knowledge.rows.count is missing"),
    ],
)
def test_a_bad_file_gets_a_clear_error(change, message, tmp_path):
    if change is None:
        (tmp_path / "a.nc").write_bytes(KEPT.read_bytes()[:-500])
    else:
        change(xr.load_dataset(KEPT)).to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    with pytest.raises(ValueError, match=message):
        bo.load(tmp_path / "a.nc")
