"""A fit is kept, in a file or a pickle, with its draws."""

import pickle
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayes_oasm as bo
from tests.posterior.logs import FEATURES, uniform_log

LOG = uniform_log(60)
TABLE = pd.DataFrame(FEATURES, columns=["a", "b", "c"]).rename_axis("film")


def sloped(features, item, n_items):
    return features[:, 0] * numpyro.sample("slope", dist.Normal(0, 2))


def shifted(features, seen):
    return features + seen.hit.sum()


class Members(bo.Inference):
    def init(self, setup, key):
        return jax.random.normal(key, (10, setup.features.shape[1]))

    def update(self, state, observations, key):
        fit = bo.fit_logistic(observations.features, observations.pulls, observations.wins)
        return fit.mode + jax.random.normal(key, state.shape) @ fit.root

    def belief(self, state, features, observations):
        return bo.DrawsBelief(features, observations, state)


def assert_same(fitted, other):
    assert repr(fitted) == repr(other)
    for kind in ("parameters", "chances"):
        pd.testing.assert_frame_equal(fitted.summary(kind), other.summary(kind))


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"using": bo.NUTS()}, marks=pytest.mark.slow),
        pytest.param({"using": bo.Hierarchical(rank=1)}, marks=pytest.mark.slow),
        pytest.param({"transform": bo.AdaptiveFeatures(intercept=False)}, marks=pytest.mark.slow),
    ],
)
@pytest.mark.filterwarnings("ignore::bayes_oasm.NumericalWarning")
def test_a_fit_comes_back_whole(tmp_path, options):
    fitted = bo.fit(LOG, TABLE, draws=100, seed=3, **options)
    fitted.save(path := tmp_path / "fit.nc")
    for other in (bo.load(path), pickle.loads(pickle.dumps(fitted))):
        assert_same(other, fitted)
        pd.testing.assert_frame_equal(other.check(), fitted.check())
        pd.testing.assert_frame_equal(other.compare({}), fitted.compare({}))
        for episode in (None, 20):
            chances = (one.posterior(episode).posterior["chance"] for one in (other, fitted))
            np.testing.assert_allclose(*chances)


def test_a_fit_of_a_run_keeps_its_truth(results, tmp_path):
    fitted = results.fit("ts", using=bo.Laplace())
    fitted.save(tmp_path / "fit.nc")
    assert_same(loaded := bo.load(tmp_path / "fit.nc"), fitted)
    pd.testing.assert_frame_equal(loaded.draws.parameters(), fitted.draws.parameters())


@pytest.mark.slow
def test_the_draws_of_a_users_model_open_without_it(tmp_path):
    fitted = bo.fit(LOG, TABLE, bo.Laplace(model=sloped), draws=100)
    fitted.save(path := tmp_path / "fit.nc")
    assert_same(bare := bo.load(path), fitted)
    np.testing.assert_array_equal(*(x.posterior().posterior["slope"] for x in (bare, fitted)))
    with pytest.raises(ValueError, match="needs your 'sloped'"):
        bare.check()
    pd.testing.assert_frame_equal(bo.load(path, policies=sloped).check(), fitted.check())

    def edited(features, item, n_items):
        return -sloped(features, item, n_items)

    edited.__name__ = "sloped"
    with pytest.raises(ValueError, match="Has it changed"):
        bo.load(path, policies=edited)


@pytest.mark.slow
def test_so_do_those_with_a_users_transform(tmp_path):
    fitted = bo.fit(LOG, TABLE, transform=shifted, draws=100)
    fitted.save(path := tmp_path / "fit.nc")
    assert_same(bo.load(path), fitted)
    pd.testing.assert_frame_equal(bo.load(path).compare({}), fitted.compare({}))
    with pytest.raises(ValueError, match="needs your 'shifted'"):
        bo.load(path).posterior(20)
    assert bo.load(path, policies=shifted).posterior(20).posterior.sizes["feature"] == 4


@pytest.mark.slow
def test_an_ensemble_is_compared_and_kept(tmp_path):
    with pytest.warns(bo.NumericalWarning, match="only 10 of the 2000 draws"):
        fitted = bo.fit(LOG, TABLE, Members())
    table = fitted.compare({"exact": bo.Laplace()})
    assert table.loc["Members", "elpd"] == pytest.approx(table.loc["exact", "elpd"], abs=4)
    assert table.loc["Members", "unreliable"] == 1
    fitted.save(path := tmp_path / "fit.nc")
    assert_same(bo.load(path), fitted)
    pd.testing.assert_frame_equal(bo.load(path, policies=Members()).check(), fitted.check())


def test_a_file_of_format_1_opens():
    fitted = bo.load(Path(__file__).parents[1] / "files" / "fit-v1.nc")
    assert repr(fitted) == "Fitted(logistic, 180 answers in 60 episodes)"
    kept, afresh = fitted.summary(), bo.fit(LOG, TABLE).summary()
    assert kept.index.equals(afresh.index)
    assert (abs(kept["mean"] - afresh["mean"]) < 0.4 * afresh["sd"]).all()
