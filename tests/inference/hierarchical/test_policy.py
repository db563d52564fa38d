"""`HierarchicalThompson` in comparisons, agents, files, sweeps and commands."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayes_oasm as bo
from tests.command import compared
from tests.inference.hierarchical.cases import two_kinds
from tests.live.helpers import COVERS, FEATURES, chances, new_agent, play, play_out
from tests.live.test_saving import busy, future
from tests.problems import BUDGET, run

POLICY = bo.HierarchicalThompson()


@pytest.fixture(scope="module")
def results():
    return bo.compare(two_kinds(), {"it": POLICY, "plain": bo.Thompson()}, 300, 4, progress=False)


@pytest.mark.slow
def test_it_earns_more_than_a_model_of_independent_states(results):
    summary = results.summary(baseline="plain").loc["it"]
    assert (summary["difference_low"] > 0, summary["failures"]) == (True, 0)


@pytest.mark.slow
def test_the_units_of_features_change_no_pick(results):
    other = two_kinds(two_kinds().features * [1e6, 1e-5, 3] + [0, 1e-3, -20])
    assert (run(other, POLICY, 300)["item"][0, :60] == results.data["item"][0, 0, :60]).all()


@pytest.mark.slow
def test_an_agent_makes_the_same_picks(results):
    problem = two_kinds()
    agent, picks = bo.Agent(problem.features, problem.objective, BUDGET, POLICY), []
    for user in problem.states.table[results.data["user"][0, :60]]:
        episode = agent.start()
        for item in episode:
            episode.tell(item, user[item])
        episode.finish()
        picks.append(list(episode.answers))
    assert picks == results.data["item"][0, 0, :60].values.tolist()


@pytest.mark.slow
def test_saved_results_give_the_same_posterior_and_calibrate_names_the_cure(results, tmp_path):
    results.save(tmp_path / "results.nc")
    loaded = bo.load(tmp_path / "results.nc")
    assert loaded.policies["it"] == POLICY
    before, after = (one.posterior("it", draws=10).posterior for one in (results, loaded))
    np.testing.assert_array_equal(before["chance"], after["chance"])
    table = bo.calibrate(
        loaded, policies="it", methods="mcmc", episodes=300, progress=False
    ).table()
    assert table["method"].tolist() == ["own"]
    assert table["coverage"].item() > 0.85
    plain = bo.calibrate(loaded, policies="plain", methods="laplace", progress=False)
    assert "bo.Hierarchical()" in plain.verdict()


@pytest.mark.slow
def test_a_sweep_varies_its_settings(results, tmp_path):
    policies = {"it": {"policy": "ts-hierarchical", "scale": [0.0, POLICY.scale]}}
    study = {"problems": {"kinds": two_kinds()}, "policies": policies, "episodes": 300, "runs": 4}
    regrets = bo.sweep(study, tmp_path, progress=False).summary().set_index("scale")["regret"]
    assert regrets[POLICY.scale] == pytest.approx(results.summary()["regret"]["it"])
    assert regrets[0.0] != regrets[POLICY.scale]


@pytest.mark.slow
@pytest.mark.parametrize("forgetting", [0, 0.1])
def test_a_loaded_agent_continues_exactly(forgetting, tmp_path):
    agent = busy(POLICY, forgetting=forgetting)
    agent.save(tmp_path / "a.nc")
    assert future(bo.load(tmp_path / "a.nc")) == future(agent)


@pytest.mark.slow
def test_an_agent_of_the_gaussian_fit_is_refitted_from_its_answers():
    kept = Path(__file__).parents[2] / "files" / "agent-v2-hierarchical.nc"
    agent, saved = (
        bo.load(kept),
        pd.read_json(kept.with_suffix(".json"), typ="series", convert_axes=False),
    )
    draws = agent.posterior(chains=2).posterior["chance"]
    found = draws.mean(("chain", "draw")).to_series()[saved.index]
    assert np.corrcoef(found, saved)[0, 1] > 0.7
    assert all(episode.explain()["chance"].std() > 0.01 for episode in agent.open_episodes)
    assert [len(play_out(episode)) for episode in agent.open_episodes] == [3, 2]
    assert chances(agent).index.tolist() == saved.index.tolist()


@pytest.mark.slow
def test_format_version_4_still_opens():
    agent = bo.load(Path(__file__).parents[2] / "files" / "agent-v4.nc")
    assert (agent.finished, len(agent.history())) == (0, 120)
    first, second = (agent.start(context=[x]).explain()["chance"]["000"] for x in (-1, 1))
    assert first < 0.2 < 0.8 < second


@pytest.mark.slow
def test_new_items_borrow_from_old_ones_and_forgetting_returns_to_the_prior():
    agent = new_agent(POLICY, count=30, forgetting=0.02)
    first = FEATURES.iloc[:30, 0]
    for number in range(120):  # an item hits if its first feature is above the median
        items = first.index[number % 10 :: 10]
        agent.learn(items, first[items] > first.median())
    ends = FEATURES.loc[[first.idxmin(), first.idxmax()]].set_axis(["low", "high"])
    agent.add(pd.concat([ends, FEATURES[30:]]), bo.Coverage(COVERS[28:], miss=0.1))
    after = chances(agent)
    assert np.mean((after[first.index] > 0.5) == (first > first.median())) > 0.9
    assert after["low"] < 0.2 < 0.8 < after["high"]
    for _ in range(500):
        agent.start().finish()
    np.testing.assert_allclose(chances(agent), 0.5, atol=0.3)  # from twelve draws of the prior
    with pytest.raises(ValueError, match="one episode's, since each has its user's type"):
        agent.learn(["000", "000"], [1, 0])
    assert len(play(agent, 1)[0]) == BUDGET


def test_it_is_a_default_of_the_command_line_for_a_population_only(tmp_path):
    problem = two_kinds()
    pd.DataFrame(problem.features, FEATURES.index.map("i{}".format), list("abc")).to_csv(
        tmp_path / "x.csv"
    )
    pd.DataFrame(problem.states.table[:50], columns=FEATURES.index.map("i{}".format)).astype(
        int
    ).to_csv(tmp_path / "s.csv", index=False)
    out = "--out", str(tmp_path / "out")
    files = "--features", str(tmp_path / "x.csv"), "--states", str(tmp_path / "s.csv")
    for flags in ([], ["--adaptive-features"]):
        assert compared(*files, *out, *flags)[1]["ts-hierarchical"] == POLICY
    assert "ts-hierarchical" not in compared("--items", "40", *out)[1]
    (policy,) = compared("--items", "40", "--policy", "ts-hierarchical:rank=2,scale=1", *out)[
        1
    ].values()
    assert policy == bo.HierarchicalThompson(inference=bo.Hierarchical(rank=2), scale=1)


@pytest.mark.slow
def test_no_fit_fails_where_picks_crowd_into_few_groups():
    problem = bo.suite()["sparse-features"]
    results = bo.compare(problem, {"it": bo.HierarchicalThompson()}, 150, 1, progress=False)
    assert not results.data["status"].any()
