"""Contexts as covariates of the user, wherever `Hierarchical` meets them."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayes_oasm as bo
from tests.inference.hierarchical.cases import as_log

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::bayes_oasm.NumericalWarning")]

USING = bo.Hierarchical(rank=1, types=32)
POLICY = bo.HierarchicalThompson(inference=USING)
RANDOM = np.random.default_rng(0)
# Those born early like the first four items, and those born late the others.
BORN = pd.DataFrame({"born": RANDOM.uniform(1940, 2000, 600)})
SLOPES = np.repeat([-0.1, 0.2], 4)
STATES = RANDOM.random((600, 8)) < expit((BORN.to_numpy() - 1970) * SLOPES)
FEATURES = np.ones((8, 1))
PROBLEM = bo.Problem(FEATURES, bo.TopK(), 2, bo.PopulationStates(STATES), contexts=BORN)
LOG = as_log([range(8)] * 600, STATES)


@pytest.fixture(scope="module")
def results():
    return bo.compare(PROBLEM, {"it": POLICY, "blind": bo.OASM()}, 300, 2, progress=False)


def test_the_first_pick_follows_the_context(results):
    data = results.data.sel(policy="it").isel(episode=slice(100, None), pick=0)
    late = BORN["born"].to_numpy()[data["user"]] > 1970
    assert np.mean((data["item"] >= 4) == late) > 0.85


def test_an_agent_makes_the_same_picks_and_keeps_its_contexts(results, tmp_path):
    agent, picks = bo.Agent(FEATURES, bo.TopK(), 2, POLICY), []
    for number, user in enumerate(results.data["user"].values[0, :40]):
        if number == 20:
            agent.save(tmp_path / "a.nc")
            agent = bo.load(tmp_path / "a.nc")
        episode = agent.start(context=BORN.iloc[user])
        for item in episode:
            episode.tell(item, STATES[user, item])
        episode.finish()
        picks.append(list(episode.answers))
    assert picks == results.data["item"][0, 0, :40].values.tolist()
    early, late = (agent.posterior(context=[x], draws=50).posterior for x in (1940, 2000))
    assert early["chance"][..., 4:].mean() < 0.3 < 0.7 < late["chance"][..., 4:].mean()
    with pytest.raises(ValueError, match="context must be 1 numbers"):
        agent.start()


def test_a_context_that_comes_late_is_refused_and_not_ignored():
    agent = bo.Agent(FEATURES, bo.TopK(), 2, POLICY)
    agent.start().finish()
    with pytest.raises(ValueError, match="context must be None"):
        agent.start(context=[1970])


def test_a_fit_finds_each_items_slope_and_is_kept(tmp_path):
    fitted = bo.fit(LOG, using=USING, contexts=BORN, draws=100)
    data = fitted.posterior()
    slopes = data.posterior["context_effect"].sel(context="born").mean(["chain", "draw"])
    np.testing.assert_allclose(slopes, SLOPES, atol=0.04)
    assert data.posterior["feature"].values.tolist() == ["intercept", "born"]
    assert fitted.check().loc[["items", "dependence"], "passed"].all()
    fitted.save(tmp_path / "fit.nc")
    table = bo.load(tmp_path / "fit.nc").compare({"blind": bo.fit(LOG, using=USING, draws=100)})
    assert table.loc["blind", "difference"] < -100
    assert table.loc["Hierarchical", "elpd"] == pytest.approx(fitted.compare({})["elpd"].iloc[0])

    simulated = bo.Problem(FEATURES, bo.TopK(), 2, fitted.states(), contexts=BORN)
    played = bo.compare(simulated, {"it": bo.OASM()}, 300, 1, progress=False).data
    assert played["oracle_reward"].mean() > 1.5


@pytest.mark.parametrize("policy", ["it", "blind"])
def test_any_policys_history_is_fitted_with_its_contexts(results, policy, tmp_path):
    fitted = results.fit(policy, using=USING, chains=1, draws=50)
    fitted.save(tmp_path / "fit.nc")
    found = bo.load(tmp_path / "fit.nc").posterior([150, 300]).posterior
    slopes = found["context_effect"].sel(after=300).mean(["chain", "draw", "context"])
    assert slopes[:4].mean() < 0 < slopes[4:].mean()


def test_a_policy_starts_from_a_log_with_contexts():
    pairs = np.random.default_rng(1).random(STATES.shape).argsort(axis=1)[:, :2]
    log = as_log(pairs, np.take_along_axis(STATES, pairs, 1))
    warm = bo.warm_start(POLICY, log, contexts=BORN)
    rewards = bo.compare(PROBLEM, {"it": warm}, 50, 1, progress=False).data["reward"]
    assert rewards.mean() > 1.4
    with pytest.raises(ValueError, match="its log needs contexts"):
        bo.compare(PROBLEM, {"it": bo.warm_start(POLICY, log)}, 50, 1, progress=False)


def test_wide_contexts_are_refused():
    with pytest.raises(ValueError, match="up to 20 numbers, not 21"):
        bo.Agent(FEATURES, bo.TopK(), 2, POLICY).start(context=np.zeros(21))
