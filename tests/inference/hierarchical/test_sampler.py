"""The Gibbs sampler against importance sampling in NumPy, against NUTS, and against its prior."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import bayes_oasm as bo
from bayes_oasm.inference.hierarchical.gibbs import polya_gamma
from models.hierarchical import hierarchical
from tests.inference.hierarchical.cases import as_log

SMALL = {"rank": 1, "types": 32}
FEATURES = np.array([[-1.0], [0.2], [0.5], [2.0]])
NAMES = ["intercept_scale", "feature_scale", "kernel_scale", "effect_scale"]


def prior(design, count, random):
    """Return draws of some sites, and of the chances as (draws, items, types)."""
    scales = np.abs(random.standard_t(3, (count, *design.scales.shape))) * design.scales
    weights = random.normal(0, scales[..., design.block])
    terms = weights @ design.basis.T + random.normal(0, scales[..., 3:], (*scales.shape[:2], 4))
    chances = expit(terms[:, 0, :, None] + terms[:, 1:].mT @ design.cloud.T)
    sites = dict(zip(NAMES, scales[:, 0].T, strict=True)) | {"loading_scale": scales[:, 1, 3]}
    return sites | {"chance": chances.mean(axis=2), "loading": terms[:, 1:].mT}, chances


def quantities(sites):
    chance, loading = (np.asarray(sites[name]) for name in ("chance", "loading"))
    found = {name: np.asarray(sites[name]) for name in (*NAMES, "loading_scale")}
    covariance = (loading[..., 0, :] * loading[..., 1, :]).sum(axis=-1)
    return found | {"first": chance[..., 0], "last": chance[..., 3], "covariance": covariance}


def episodes(chances, count, random):
    items = random.random((count, 4)).argsort(axis=1)[:, :3]
    kinds = random.integers(chances.shape[1], size=(count, 1))
    return items, random.random(items.shape) < chances[items, kinds]


@pytest.mark.parametrize(("weight", "logit"), [(1, 0), (1, 1.5), (1, -9), (0.4, 2)])
def test_polya_gamma_variables_are_like_their_series(weight, logit, x64):
    random, terms = np.random.default_rng(0), np.arange(1, 301) - 0.5
    rates = 2 * np.pi**2 * terms**2 + logit**2 / 2
    series = random.gamma(weight, size=(20_000, 300)) @ (1 / rates) + weight / (600 * np.pi**2)
    drawn = np.asarray(polya_gamma(random.random((3, 20_000)), weight, np.full(20_000, logit)))
    assert (drawn.mean(), drawn.std()) == pytest.approx((series.mean(), series.std()), rel=0.04)
    if weight == 1:
        assert stats.ks_2samp(drawn, series).statistic < 0.02


@pytest.mark.slow
def test_the_posterior_is_that_of_importance_sampling():
    random = np.random.default_rng(0)
    sites, chances = prior(bo.Hierarchical(**SMALL).design(FEATURES), 300_000, random)
    items, states = episodes(expit(np.outer([3, 3, 0, -1], [-1, 1])), 10, random)
    items, states = [row[: 1 + n % 3] for n, row in enumerate(items)], list(states)
    weights = np.ones(len(chances))
    for asked, hit in zip(items, states, strict=True):
        of_hit = chances[:, asked]
        weights *= np.where(hit[: len(asked), None], of_hit, 1 - of_hit).prod(axis=1).mean(axis=1)
    assert weights.sum() ** 2 / (weights @ weights) > 3000
    fitted = bo.fit(as_log(items, states), FEATURES, bo.Hierarchical(**SMALL), draws=3000)
    found = quantities(fitted.posterior(pointwise=False).posterior)
    for name, values in quantities(sites).items():
        quantiles = np.quantile(found[name], levels := [0.05, 0.25, 0.5, 0.75, 0.95])
        shares = [np.average(values < one, weights=weights) for one in quantiles]
        np.testing.assert_allclose(shares, levels, atol=0.03, err_msg=name)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayes_oasm.NumericalWarning")
def test_it_agrees_with_nuts_on_the_numpyro_model():
    random = np.random.default_rng(1)
    log = as_log(*episodes(expit(np.outer([2, 2, 0, -1], [-1, 1]) - 0.5), 60, random))
    gibbs, nuts = (
        quantities(bo.fit(log, FEATURES, using, chains=1, draws=800).posterior().posterior)
        for using in (bo.Hierarchical(**SMALL), partial(hierarchical, **SMALL))
    )
    for name, values in gibbs.items():
        assert stats.ks_2samp(values.ravel(), nuts[name].ravel()).statistic < 0.13, name


@pytest.mark.slow
def test_the_truth_has_a_uniform_rank_among_the_draws():
    random, using, ranks = np.random.default_rng(2), bo.Hierarchical(**SMALL), []
    sites, chances = prior(using.design(FEATURES), 200, random)
    for run, own in enumerate(chances):
        fitted = bo.fit(
            as_log(*episodes(own, 30, random)), FEATURES, using, chains=1, draws=49, seed=run
        )
        found = quantities(fitted.posterior(pointwise=False).posterior)
        below = {k: np.sum(found[k] < truth[run]) for k, truth in quantities(sites).items()}
        ranks.append({name: (count + random.random()) / 50 for name, count in below.items()})
    for name, values in pd.DataFrame(ranks).items():
        assert stats.kstest(values, "uniform").pvalue > 0.002, name
