import arviz as az
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from matplotlib import pyplot as plt
from scipy import optimize, stats
from scipy.special import expit, log_expit, logsumexp

import bayes_oasm as bo
from tests.posterior.logs import FEATURES, log_of, uniform_log
from tests.problems import BUDGET, contextual_problem, small_problem

LOG = uniform_log(100)


def log_likelihoods(theta, log):
    return log_expit((2 * log["state"].to_numpy() - 1) * (theta @ FEATURES[log["item"]].T))


@pytest.fixture(scope="module")
def fitted():
    return bo.fit(LOG, FEATURES, bo.Laplace(prior_scale=2.0), intercept=False)


def test_the_posterior_is_around_the_mode(fitted):
    found = optimize.minimize(lambda x: x @ x / 8 - log_likelihoods(x, LOG).sum(), np.zeros(3))
    table = fitted.summary()
    assert table.index.tolist() == ["theta[0]", "theta[1]", "theta[2]"]
    assert (abs(table["mean"] - found.x) < 4 * table["sd"] / np.sqrt(2000)).all()
    counts = LOG["item"].value_counts().reindex(range(len(FEATURES)), fill_value=0)
    np.testing.assert_array_equal(fitted.summary("chances")["answers"], counts)


def test_the_prior_groups_are_the_priors(fitted):
    found = fitted.posterior()
    assert stats.kstest(found.prior["theta"].values.ravel(), stats.norm(0, 2).cdf).pvalue > 0.001
    expected = stats.norm.logpdf(found.posterior["theta"], 0, 2).sum(axis=-1)
    np.testing.assert_allclose(found.log_prior["theta"], expected)
    chances = found.prior["chance"].values[..., LOG["item"]]
    high = found.prior_predictive["state"].values[chances > 0.8]
    assert high.mean() == pytest.approx(chances[chances > 0.8].mean(), abs=0.005)


def test_power_scaling_sees_a_narrow_prior(fitted):
    def sensitivity(one):
        found = one.posterior()
        if hasattr(az, "psens"):
            return float(az.psens(found, var_names=["theta"]).max())
        return float(az.psense(found, var_names=["theta"])["theta"].max())

    assert (
        sensitivity(fitted) < 0.05 < sensitivity(bo.fit(LOG, FEATURES, bo.Laplace(prior_scale=0.2)))
    )


def test_loo_by_episode_matches_exact_leaving_out(fitted):
    theta = np.random.default_rng(0).normal(fitted.summary()["mean"], 0.5, (20_000, 3))
    weights = stats.norm.logpdf(theta, 0, 2) - stats.norm.logpdf(
        theta, fitted.summary()["mean"], 0.5
    )
    each = log_likelihoods(theta, LOG).reshape(len(theta), -1, BUDGET).sum(axis=2)
    joint = (weights.sum(axis=1) + each.sum(axis=1))[:, None]
    exact = np.sum(logsumexp(joint) - logsumexp(joint - each, axis=0))
    loo = az.loo(fitted.posterior(leave_out="episode"), pointwise=True)
    assert loo.pareto_k.shape == (100,)
    assert (loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo) == pytest.approx(exact, abs=0.4)
    table = fitted.compare({"narrow": bo.Laplace(prior_scale=0.01)})
    assert table.index[0] == "logistic"
    assert table.loc["logistic", "elpd"] == pytest.approx(exact, abs=0.4)
    assert table.loc["narrow", "elpd"] == pytest.approx(len(LOG) * np.log(0.5), abs=0.2)
    assert table.loc["one chance for all", "elpd"] == pytest.approx(len(LOG) * np.log(0.5), abs=2.5)
    with pytest.raises(ValueError, match="other answers"):
        fitted.compare({"other": bo.fit(LOG[3:], FEATURES)})


def test_several_episodes_are_the_single_ones_side_by_side(results):
    both = results.posterior("ts", iter([40, 0, 10]), draws=50)
    alone = results.posterior("ts", 10, draws=50)
    assert both.posterior["after"].values.tolist() == [0, 10, 40]
    np.testing.assert_array_equal(both.posterior["theta"].sel(after=10), alone.posterior["theta"])
    fitted_to = both.log_likelihood["state"].sel(after=10).dropna("observation")
    np.testing.assert_allclose(fitted_to, alone.log_likelihood["state"])
    with pytest.raises(ValueError, match="episode must be a whole number from 0 to 40, not 41"):
        results.posterior("ts", [1, 41])


def test_the_plot_through_time_follows_the_posterior(results):
    figure = results.fit("ts").plot("chances", episodes=[5, 40], items=["007"])
    chance = results.posterior("ts", [5, 40]).posterior["chance"].sel(candidate="007")
    path, truth = figure.axes[0].lines
    np.testing.assert_allclose(path.get_ydata(), chance.median(("chain", "draw")))
    assert truth.get_ydata()[0] == results.data["chance"].sel(run=0, candidate="007")
    plt.close(figure)


def test_a_large_log_leaves_out_the_large_groups():
    with pytest.warns(UserWarning, match="predictive groups are left out"):
        found = bo.fit(uniform_log(10_000), FEATURES).posterior()
    assert not hasattr(found, "log_likelihood")
    assert found.observed_data["state"].size == 30_000


def test_each_run_draws_its_world_from_the_posterior(fitted):
    own = small_problem()
    problem = bo.Problem(own.features, own.objective, BUDGET, fitted.states())
    data = bo.compare(problem, {"oasm": bo.OASM()}, 100, 100, progress=False).data
    table, theta = fitted.summary(), data["theta"].values
    assert (
        stats.kstest(((theta - table["mean"].values) / table["sd"].values)[:, 0], "norm").pvalue
        > 0.001
    )
    np.testing.assert_allclose(data["chance"], expit(theta @ FEATURES.T))
    chances = np.take_along_axis(data["chance"].values, data["item"].values[0].reshape(100, -1), 1)
    assert data["state"].mean() == pytest.approx(chances.mean(), abs=0.012)


def test_states_follow_the_items_labels(results):
    states = results.fit("ts").states()
    features = results.data["features"].to_pandas()
    chances = [
        bo.compare(
            bo.Problem(x, bo.TopK(), BUDGET, states), {"a": bo.OASM()}, 1, 1, progress=False
        ).data["chance"]
        for x in (features, features[::-1])
    ]
    assert chances[0].equals(chances[1].sortby("candidate"))


def test_a_warm_start_is_the_policy_that_has_seen_the_log(results, tmp_path):
    log, problem = log_of(results, "ts"), small_problem(labelled=True)
    warm = bo.warm_start(bo.LinOASM(regularization=4.0), log)
    found = bo.compare(problem, {"warm": warm, "again": warm}, 40, 5, seed=1, progress=False)
    found.save(tmp_path / "results.nc")
    for one in (found, bo.load(tmp_path / "results.nc")):
        items = problem.item_labels.searchsorted(log["item"])
        mode = bo.fit_logistic(
            FEATURES[items], np.ones(len(log)), log["state"].to_numpy(), prior_scale=0.5
        ).mode
        first = one.data.sel(policy="warm", episode=1, pick=1)
        np.testing.assert_allclose(
            first["predicted"], expit(FEATURES[first["item"]] @ np.asarray(mode)), atol=1e-6
        )
        seen = one.posterior("warm", 2, using=bo.Laplace(), draws=5).observed_data["state"].values
        own = one.data["state"].sel(policy="warm", run=0)[:2].values.ravel()
        np.testing.assert_array_equal(seen, [*log["state"], *own])
    assert "log1_item" not in found.data
    with pytest.raises(ValueError, match="without features"):
        bo.compare(small_problem(), {"warm": warm}, 1, 1)


@pytest.mark.slow
def test_an_agent_can_start_warm():
    warm = bo.Agent(FEATURES, bo.TopK(), BUDGET, bo.warm_start(bo.Thompson(), LOG))
    mode = bo.fit_logistic(FEATURES[LOG["item"]], np.ones(len(LOG)), LOG["state"].to_numpy()).mode
    chances = warm.start().explain()["chance"].sort_index()
    np.testing.assert_allclose(chances, expit(FEATURES @ np.asarray(mode)), atol=1e-6)
    assert (warm.finished, len(warm.history())) == (0, len(LOG))


@pytest.mark.slow
def test_a_warm_start_warns_of_episodes_longer_than_the_budget():
    warm = bo.warm_start(bo.Thompson(transform=bo.AdaptiveFeatures()), LOG.assign(episode=1))
    with pytest.warns(bo.DataWarning, match="over 3 answers"):
        bo.compare(small_problem(), {"warm": warm}, 1, 1, progress=False)


def scaled(features, item, n_items):
    scale = numpyro.sample("scale", dist.HalfNormal(0.1))
    return features @ numpyro.sample("theta", dist.Normal(1.0, scale).expand([3]).to_event(1))


def penalised(features, item, n_items):
    theta = numpyro.sample("theta", dist.Normal().expand([3]).to_event(1))
    numpyro.factor("penalty", -jnp.sum(theta**2))
    return features @ theta


@pytest.mark.slow
def test_a_users_model_has_its_own_prior():
    fitted = bo.fit(uniform_log(), FEATURES, scaled, chains=2, draws=300)
    found = fitted.posterior()
    assert (
        stats.kstest(found.prior["scale"].values.ravel(), stats.halfnorm(0, 0.1).cdf).pvalue > 0.001
    )
    expected = stats.halfnorm.logpdf(found.posterior["scale"], 0, 0.1)
    np.testing.assert_allclose(found.log_prior["scale"], expected)
    assert fitted.check().loc[["prior", "draws"], "passed"].tolist() == [False, True]
    fitted = bo.fit(LOG, FEATURES, bo.Laplace(model=penalised))
    assert not hasattr(fitted.posterior(), "prior")
    assert not fitted.check().loc["prior", "tested"]


@pytest.mark.slow
def test_latent_types_give_users_whose_answers_go_together():
    mood = np.random.default_rng(2).normal(size=600)
    log = uniform_log(600, offset=lambda episode, **_: 2 * mood[episode])
    fitted = bo.fit(log, FEATURES, bo.Hierarchical(), chains=1)
    assert fitted.check()["passed"].all()
    problem = bo.Problem(FEATURES, bo.TopK(), BUDGET, fitted.states())
    data = bo.compare(problem, {"u": bo.EpsilonGreedy(1.0)}, 1000, 8, progress=False).data
    logged, simulated = (np.reshape(x["state"].values, (-1, BUDGET)).T for x in (log, data))
    assert np.corrcoef(simulated)[0, 1] == pytest.approx(np.corrcoef(logged)[0, 1], abs=0.1)
    assert data["oracle_reward"].mean() > data["reward"].mean()


@pytest.mark.slow
def test_contexts_reach_the_fit_and_its_states():
    problem = contextual_problem()
    results = bo.compare(problem, {"u": bo.EpsilonGreedy(1.0)}, 2000, 1, progress=False)
    contexts = problem.contexts[results.data["user"].values[0]]
    options = {"transform": bo.Interactions(), "contexts": contexts}
    fitted = bo.fit(log_of(results, "u"), problem.features, bo.Laplace(prior_scale=3.0), **options)
    table = fitted.summary()
    assert (abs(table["mean"] - np.r_[problem.states.theta, 0]) < 4 * table["sd"]).all()
    again = bo.Problem(
        problem.features, problem.objective, BUDGET, fitted.states(), problem.contexts
    )
    found = bo.compare(again, {"u": bo.EpsilonGreedy(1.0)}, 2000, 1, progress=False).data
    assert (found["state"] == results.data["state"]).mean() > 0.95
    with pytest.raises(ValueError, match="depend on what was picked before"):
        bo.fit(LOG, FEATURES, transform=bo.AdaptiveFeatures()).states()
