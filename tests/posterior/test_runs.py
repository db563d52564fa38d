import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import bayes_oasm as bo
from tests import reference


@pytest.fixture(scope="module")
def posterior(results):
    return results.posterior("lin", episode=25, run=2)


def history(results, policy):
    data = results.data.sel(policy=policy, run=2, episode=slice(25))
    return data["features"].values[data["item"].values.ravel()], data["state"].values.ravel()


def test_it_holds_one_labelled_entry_per_observation(results, posterior):
    seen, states = history(results, "lin")
    theta, chance = posterior.posterior["theta"], posterior.posterior["chance"]
    assert theta.sizes == {"chain": 4, "draw": 500, "feature": 3}
    assert theta["feature"].values.tolist() == ["a", "é", "c"]
    expected = expit(theta.values @ results.data["features"].sel(candidate="007").values)
    np.testing.assert_allclose(chance.sel(candidate="007"), expected)
    np.testing.assert_array_equal(posterior.observed_data["state"], states)
    chances = expit(theta.values @ seen.T)
    np.testing.assert_allclose(
        posterior.log_likelihood["state"], stats.bernoulli.logpmf(states, chances)
    )
    replicated = posterior.posterior_predictive["state"].mean(("chain", "draw"))
    np.testing.assert_allclose(replicated, chances.mean(axis=(0, 1)), atol=0.05)
    assert posterior.constant_data["episode"].values[[0, 3, -1]].tolist() == [1, 2, 25]


def test_arviz_summarises_it_and_leaves_one_out(results, posterior):
    summary = az.summary(posterior, var_names=["theta"]).astype(float)
    assert summary.index.tolist() == ["theta[a]", "theta[é]", "theta[c]"]
    assert (summary["r_hat"] <= 1.01).all()
    assert (summary["ess_bulk"] > 400).all()
    # The prior matches the policy's penalty of 4, which shrinks theta well inside the default's.
    seen, states = history(results, "lin")
    np.testing.assert_allclose(summary["mean"], reference.mle(seen, states, 4.0), atol=0.06)
    loo = az.loo(posterior)
    plug_in = stats.bernoulli.logpmf(states, expit(seen @ summary["mean"].to_numpy())).sum()
    assert plug_in - 4 < (loo.elpd_loo if hasattr(loo, "elpd_loo") else loo.elpd) < plug_in


@pytest.mark.parametrize(
    "plot", ["plot_trace", "plot_forest", "plot_pair", "plot_rank", "plot_energy"]
)
def test_arviz_plots_it(posterior, plot):
    plt.close("all")
    getattr(az, plot)(posterior, **({} if plot == "plot_energy" else {"var_names": ["theta"]}))
    assert any(ax.has_data() for ax in plt.gcf().axes)
    plt.close("all")


def test_a_laplace_policy_gets_its_own_gaussian(results):
    posterior = results.posterior("ts", episode=25, run=2, draws=5000)
    seen, states = history(results, "ts")
    mode = reference.mle(seen, states)
    factor = np.linalg.cholesky(reference.hessian(mode, seen, 1.0))
    white = (posterior.posterior["theta"].values.reshape(-1, 3) - mode) @ factor
    np.testing.assert_allclose(white.mean(axis=0), 0, atol=4 / np.sqrt(20000))
    np.testing.assert_allclose(np.cov(white.T), np.eye(3), atol=4 / np.sqrt(10000))
    assert "diverging" not in posterior.sample_stats


def test_episode_zero_is_the_prior_and_seeds_repeat(results):
    def theta(seed):
        posterior = results.posterior("oasm", 0, using=bo.Laplace(prior_scale=3), seed=seed)
        np.testing.assert_allclose(posterior.sample_stats["log_weight"], 0, atol=1e-9)
        return posterior.posterior["theta"].values.ravel()

    assert stats.kstest(theta(0), stats.norm(0, 3).cdf).pvalue > 1e-3
    assert (theta(0) == theta(0)).all()
    assert (theta(0) != theta(1)).all()
