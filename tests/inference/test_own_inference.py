"""An inference of one's own, through compare, posterior, calibrate, Agent and files."""

import copy
import pickle
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy.optimize import minimize
from scipy.special import expit

import bayes_oasm as bo
from tests.live.helpers import COVERS, FEATURES, new_agent, play, play_out
from tests.own_parts import Members, PerItem, example
from tests.problems import ITEMS, run, small_problem

POLICY = bo.Thompson(PerItem(prior=2.0))


class Overconfident(bo.Laplace):
    def belief(self, state, features, observations):
        return bo.GaussianBelief(features, observations, bo.Gaussian(state.mode, state.root / 5))


@pytest.fixture(scope="module")
def own():
    return bo.compare(small_problem(), {"it": POLICY}, 30, 2, seed=3, progress=False)


def counts(data):
    items, hits = data["item"].values.ravel(), data["state"].values.ravel()
    return np.bincount(items, hits, ITEMS), np.bincount(items, minlength=ITEMS)


def test_its_state_lasts_between_episodes(own):
    data = own.data.isel(policy=0, run=1)
    wins, pulls = counts(data.isel(episode=slice(-1)))
    last = data.isel(episode=-1)
    np.testing.assert_allclose(last["predicted"], ((wins + 2) / (pulls + 4))[last["item"]])


def test_the_posterior_is_its_belief_at_that_episode(own):
    posterior = own.posterior("it", episode=20, run=1).posterior
    wins, pulls = counts(own.data.isel(policy=0, run=1, episode=slice(20)))
    assert list(posterior.data_vars) == ["chance"]  # and no theta of a stand-in
    mean = posterior["chance"].mean(("chain", "draw"))
    np.testing.assert_allclose(mean, (wins + 2) / (pulls + 4), atol=0.02)


def test_saved_results_need_it_back_with_its_settings(own, tmp_path):
    own.save(path := tmp_path / "results.nc")
    loaded = bo.load(path)
    assert loaded.data.equals(own.data)
    for inspect in (lambda: loaded.posterior("it"), lambda: bo.calibrate(loaded, progress=False)):
        with pytest.raises(ValueError, match="this needs your 'PerItem'"):
            inspect()
    with pytest.raises(ValueError, match="is not the policy that was saved"):
        bo.load(path, policies={"it": bo.Thompson(PerItem())})
    assert bo.load(path, policies={"it": POLICY}).policies["it"] is POLICY


def test_a_class_named_like_a_built_in_one_is_not_restored_as_that(tmp_path):
    mine = type("Laplace", (PerItem,), {})
    bo.Agent(FEATURES, bo.TopK(), 3, bo.Thompson(mine())).save(tmp_path / "agent.nc")
    with pytest.raises(ValueError, match="this needs your 'Laplace'"):
        bo.load(tmp_path / "agent.nc")


@pytest.mark.slow
def test_posterior_and_calibrate_show_a_planted_bug():
    problem = small_problem(states=bo.PriorStates())
    policies = {"right": bo.Thompson(), "narrow": bo.Thompson(Overconfident())}
    results = bo.compare(problem, policies, 20, 40, progress=False)
    narrow, right = (
        results.posterior("narrow", using=using).posterior["theta"].std(("chain", "draw"))
        for using in (None, bo.Laplace())
    )
    np.testing.assert_allclose(right / narrow, 5, rtol=0.1)
    report = bo.calibrate(results, methods="laplace", episodes=20, progress=False)
    table = report.table().set_index("policy")
    assert table["method"].to_dict() == {"right": "laplace", "narrow": "own"}
    assert table.loc["right", "coverage"] > 0.88
    assert table.loc["narrow", "coverage"] == pytest.approx(0.305, abs=0.1)  # P(|Z| < 1.96 / 5)
    assert "ranks are not uniform" in table.loc["narrow", "flag"]
    assert table.loc["right", "flag"] == ""


@pytest.mark.slow
@pytest.mark.parametrize("refit", ["episode", "pick"])
def test_an_agent_picks_as_compare_does_also_after_saving_and_copying(refit, tmp_path):
    problem = small_problem()
    policy = bo.Policy(Members(4), example("SelfTuningRadius")(), refit=refit)
    data = run(problem, policy, 8, seed=2).isel(run=0)
    agent, path = bo.Agent(problem.features, problem.objective, 3, policy, 2), tmp_path / "a.nc"
    for number, (items, hits) in enumerate(
        zip(data["item"].values, data["state"].values, strict=True)
    ):
        agent.start()
        for pick, (item, hit) in enumerate(zip(items, hits, strict=True)):
            if (number, pick) == (3, 1):
                agent.save(path)
                agent = bo.load(path, policies=policy)
            if (number, pick) == (5, 2):
                agent = copy.deepcopy(agent)
            assert agent.open_episodes[0].ask() == item
            agent.open_episodes[0].tell(item, hit)
        agent.open_episodes[0].finish()
    np.testing.assert_allclose(agent.history()["predicted"], data["predicted"].values.ravel())


@pytest.mark.slow
def test_an_agent_grows_a_state_that_has_an_entry_for_each_item():
    agent = new_agent(POLICY, count=30)
    play(agent, 5)
    agent.add(FEATURES[30:], bo.Coverage(COVERS[30:], miss=0.1))
    agent = pickle.loads(pickle.dumps(agent))
    episode, answers = agent.start(), agent.history().groupby("item")["state"]
    expected = ((answers.sum() + 2) / (answers.size() + 4)).reindex(FEATURES.index, fill_value=0.5)
    np.testing.assert_allclose(episode.explain()["chance"].sort_index(), expected)
    assert len(play_out(episode)) == 3


@pytest.mark.parametrize("style", ["annotated", "dataclass", "frozen", "slots", "constructor"])
def test_settings_may_be_declared_in_any_usual_way(style):
    class Mine(PerItem):
        prior: float = 1.0

    class Written(PerItem):
        def __init__(self, prior=1.0):
            self.prior = prior

    decorators = {"dataclass": dataclass, "frozen": dataclass(frozen=True)}
    decorate = (decorators | {"slots": dataclass(slots=True)}).get(style, lambda x: x)
    inference = (Written if style == "constructor" else decorate(Mine))(prior=2.0)
    assert repr(inference).endswith("(prior=2.0)")
    assert play(new_agent(bo.Thompson(inference)), 2) == play(new_agent(POLICY), 2)


def test_a_subclass_of_a_built_in_one_may_add_settings_which_load_compares(tmp_path):
    class Mine(bo.Laplace):
        options: dict | None = None

    def policy(power):
        return bo.Thompson(Mine(prior_scale=2, options={"power": power}))

    assert (policy(1).inference.prior_scale, policy(1).inference.options) == (2, {"power": 1})
    new_agent(policy(1)).save(tmp_path / "agent.nc")
    assert bo.load(tmp_path / "agent.nc", policies=policy(1)).budget == 3
    with pytest.raises(ValueError, match="is not the policy that was saved"):
        bo.load(tmp_path / "agent.nc", policies=policy(2))


def test_a_belief_that_leaves_out_the_model_is_refused():
    class Forgetful(bo.Laplace):
        def belief(self, fit, features, observations):
            return bo.GaussianBelief(features, observations, fit)

    def model(features, item, n_items):
        return features @ numpyro.sample("theta", dist.LogNormal().expand([3]))

    with pytest.raises(ValueError, match=r"pass self\.prepared_model"):
        new_agent(bo.Thompson(Forgetful(model=model)))


def test_forgetting_warns_of_a_state_that_it_cannot_discount():
    with pytest.warns(UserWarning, match="PerItem defines `observe` but not `discount`"):
        new_agent(POLICY, forgetting=0.1)


@pytest.mark.slow
def test_a_reported_failure_is_counted_and_warned_of():
    class Failing(PerItem):
        def update(self, state, observations, key):
            return state, bo.UpdateInfo(status=(observations.total == 3).astype(int))

    with pytest.warns(bo.NumericalWarning, match="did not converge.* in 1 of 4 episodes"):
        assert run(small_problem(), bo.Thompson(Failing()), 4)["status"].values.tolist() == [
            [0, 1, 0, 0]
        ]


@pytest.mark.parametrize(
    ("method", "body", "message"),
    [
        ("update", lambda self, state, *_: state[0], r"Mine.update' must return a state like"),
        ("update", lambda self, state, *_: None, r"Mine.update' must return a state like"),
        ("observe", lambda self, state, batch: state + (batch.wins[0] or 1), "control flow"),
        ("belief", lambda self, state, *_: state, "must return a bo.Belief"),
        ("init", lambda self, *_: np.random.default_rng().random((2, ITEMS)), "no seed could"),
        ("init", lambda self, *_: "text", r"Mine.init' must return arrays"),
        ("update", lambda self, state, *_: state + np.random.default_rng().random(), "jax.random"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(method, body, message):
    with pytest.raises(ValueError, match=message):
        run(small_problem(), bo.Thompson(type("Mine", (PerItem,), {method: body})()))


def test_an_index_is_told_what_the_belief_lacks():
    with pytest.raises(ValueError, match=r"PerItem does not offer belief\.quantile"):
        run(small_problem(), bo.BayesUCB(PerItem()))


def test_fit_logistic_agrees_with_scipy_on_perturbed_answers():
    random = np.random.default_rng(0)
    features, pulls = random.normal(size=(20, 3)), random.uniform(0, 4, 20)
    wins, mean, scale = pulls * random.uniform(-0.2, 1.2, 20), np.array([1.0, 0, -1]), 2.0

    def loss(theta):
        logits = features @ theta
        return pulls @ np.logaddexp(0, logits) - wins @ logits + ((theta - mean) ** 2).sum() / 8

    fit = jax.device_get(bo.fit_logistic(features, pulls, wins, prior_mean=mean, prior_scale=scale))
    np.testing.assert_allclose(fit.mode, minimize(loss, mean, tol=1e-10).x, atol=1e-5)
    chance = expit(features @ fit.mode)
    hessian = (features.T * pulls * chance * (1 - chance)) @ features + np.eye(3) / 4
    np.testing.assert_allclose(fit.root.T @ fit.root, np.linalg.inv(hessian), rtol=1e-3)
    assert jnp.isnan(bo.fit_logistic(features * np.inf, pulls, wins).mode).all()
