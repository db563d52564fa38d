"""Models and features that would give a wrong or an empty result say so."""

import warnings

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import xarray as xr

import bayes_oasm as bo
from tests.problems import ITEMS, run, small_problem

FEATURES = small_problem().features


def with_theta(extra):
    def model(features, item, n_items):
        theta = numpyro.sample("theta", dist.Normal(0, 1).expand([3]).to_event(1))
        extra(features, item, theta)
        return features @ theta

    return model


def g_prior(rows):
    def model(features, item, n_items):
        design = rows(features)
        precision = design.T @ design / len(design) + 0.001 * jnp.eye(3)
        return features @ numpyro.sample(
            "x", dist.MultivariateNormal(0, precision_matrix=precision)
        )

    return model


@pytest.mark.parametrize(
    "model",
    [
        g_prior(lambda features: features),
        with_theta(lambda f, item, theta: numpyro.factor("x", -jnp.mean((f @ theta) ** 2))),
        with_theta(lambda f, item, theta: numpyro.factor("x", theta[0] * (item == 3).sum())),
        with_theta(lambda f, item, theta: numpyro.factor("x", -(abs(f @ theta) > 50).sum())),
        with_theta(lambda f, item, theta: numpyro.factor("x", theta[0] * min(len(f), 5))),
        with_theta(lambda f, item, theta: numpyro.factor("x", -len(f) * theta @ theta)),
        with_theta(
            lambda f, item, theta: numpyro.sample("x", dist.Normal(theta[0]), obs=1.0 * item)
        ),
    ],
)
def test_a_site_that_reads_the_rows_is_refused_by_name(model):
    with pytest.raises(ValueError, match="lets the site 'x' depend on the rows"):
        run(small_problem(), bo.Thompson(bo.Laplace(model=model)))


def test_a_logit_that_one_unusual_item_changes_is_refused():
    def model(features, item, n_items):
        return features @ numpyro.sample("theta", dist.Normal().expand([3])) / abs(features).max()

    features = np.clip(FEATURES, -1, 1)
    features[:, 0], features[5, 1] = 1, 10
    with pytest.raises(ValueError, match="depend on the other rows"):
        run(small_problem(features=features), bo.Thompson(bo.Laplace(model=model)))


@pytest.mark.slow
def test_the_same_prior_from_outside_the_model_is_exact(results):
    using = bo.Laplace(model=g_prior(lambda _: FEATURES))
    draws = results.posterior("ts", episode=0, using=using).posterior["x"]
    covariance = np.linalg.inv(FEATURES.T @ FEATURES / ITEMS + 0.001 * np.eye(3))
    np.testing.assert_allclose(draws.std(("chain", "draw")), np.diag(covariance) ** 0.5, rtol=0.06)


@pytest.mark.slow
def test_sites_keep_names_that_the_posterior_uses_too(results, tmp_path):
    names = "candidate", "feature", "observation", "state", "item", "_logits", "w_dim_0", "chance"

    def sites(features, item, theta):
        numpyro.deterministic("w", theta[:2])
        for number, name in enumerate(names):
            numpyro.deterministic(name, theta[0] + number)

    with pytest.warns(UserWarning, match="the site 'chance' is called 'chance_'"):
        data = results.posterior("ts", using=bo.Laplace(model=with_theta(sites)), draws=20)
    data.to_netcdf(str(tmp_path / "posterior.nc"))
    saved = xr.load_dataset(tmp_path / "posterior.nc", group="posterior")
    for number, name in enumerate([*names[:-1], "chance_"]):
        np.testing.assert_allclose(saved[name], saved["theta"][..., 0] + number)
    assert saved["chance"].shape == (4, 20, ITEMS)


@pytest.mark.parametrize("name", ["draw", "chain", "scope/x", 0])
def test_a_name_that_no_posterior_can_hold_is_refused_at_the_start(name):
    model = with_theta(lambda features, item, theta: numpyro.deterministic(name, theta))
    with pytest.raises(ValueError, match=f"has a site named {name!r}"):
        run(small_problem(), bo.Thompson(bo.Laplace(model=model)))


@pytest.mark.parametrize("features", [FEATURES * 0.01, np.ones((ITEMS, 3)), 1 + FEATURES * 0.01])
def test_features_that_cannot_tell_items_apart_warn(features):
    for start in (
        lambda: run(small_problem(features=features), bo.LinOASM()),
        lambda: bo.Agent(features, bo.TopK(), 3, bo.Thompson()),
    ):
        with pytest.warns(bo.DataWarning, match="too small or too alike"):
            start()


def test_small_features_are_fine_for_a_policy_that_allows_for_them():
    scaled = bo.Thompson(transform=bo.AdaptiveFeatures(dependence=False))
    for policy in (bo.Thompson(bo.Laplace(prior_scale=100)), scaled, bo.OASM()):
        with warnings.catch_warnings(record=True) as caught:
            bo.Agent(FEATURES * 0.01, bo.TopK(), 3, policy)
        assert not caught
