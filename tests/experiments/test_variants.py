"""The policies of experiments/variants.py, against SciPy and NumPy, and the tables' scripts."""

import importlib
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy import optimize, special, stats

import bayes_oasm as bo
from tests import reference
from tests.command import compared
from tests.problems import BUDGET, ITEMS, SIZE, small_problem

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).parents[2] / "experiments"
NAMES = ("study", "intervals", "variants", "random_effects_study")
X = small_problem().features
SEEN = np.random.default_rng(0).integers(0, ITEMS - 5, 200)
STATES = np.random.default_rng(1).random(200) < special.expit(X[SEEN] @ [2.0, -2.0, 1.0])
PULLS, WINS = (np.bincount(SEEN, x, ITEMS) for x in (np.ones(200), STATES))
THETA = reference.mle(X[SEEN], STATES)
HESSIAN = reference.hessian(THETA, X[SEEN], 1.0)


@pytest.fixture(scope="module")
def scripts():
    with pytest.MonkeyPatch.context() as patch:  # scripts import the modules beside them
        patch.syspath_prepend(FOLDER)
        yield SimpleNamespace(**{name: importlib.import_module(name) for name in NAMES})
    for name in NAMES:
        del sys.modules[name]


@pytest.fixture(scope="module")
def variants(scripts):
    return scripts.variants


def belief():
    """Stand in for the belief after SEEN and STATES. Its draws tell their key and scale."""
    return SimpleNamespace(
        features=X,
        pulls=PULLS,
        wins=WINS,
        theta=THETA,
        precision=HESSIAN,
        estimate=lambda: special.expit(X @ THETA),
        mean=lambda: np.full(ITEMS, 0.5),
        draw=lambda key, scale=1.0: key * scale * np.linspace(0, 1, ITEMS),
    )


def over_keys(index, count):
    def one(key):
        return index(belief(), SimpleNamespace(episode_key=key))

    return np.asarray(jax.jit(jax.vmap(one))(jax.random.split(jax.random.key(0), count)))


def test_draws_use_the_right_key_and_scale(variants, x64):
    step, line = SimpleNamespace(episode_key=1, key=3), np.linspace(0, 1, ITEMS)
    np.testing.assert_allclose(variants.greedy.index(belief(), step), special.expit(X @ THETA))
    np.testing.assert_allclose(variants.inflated.index(belief(), step), 2 * line)
    np.testing.assert_allclose(variants.fresh_draw.index(belief(), step), 3 * line)
    np.testing.assert_allclose(variants.optimistic.index(belief(), step), line.clip(0.5))


def test_hessian_bonus_is_rho_standard_errors_of_the_chance(variants, x64):
    step = SimpleNamespace(episode=7, pick=2, budget=BUDGET)
    index = jax.jit(lambda: variants.hessian_bonus.index(belief(), step))()
    slopes = optimize.approx_fprime(THETA, lambda theta: special.expit(X @ theta))
    errors = np.sqrt(np.diag(slopes @ np.linalg.solve(HESSIAN, slopes.T)))
    np.testing.assert_allclose(index, special.expit(X @ THETA) + 0.2 * np.log(23) * errors, 1e-6)


@pytest.mark.parametrize("size", [1, 30])
@pytest.mark.parametrize("noise", [0.5, 5])
def test_ridge_fit_finds_the_optimum_even_for_impossible_wins(variants, x64, size, noise):
    features = size * X
    wins = WINS + noise * np.sqrt(PULLS) * np.random.default_rng(2).normal(size=ITEMS)
    expected = optimize.minimize(
        lambda t: PULLS @ np.logaddexp(0, features @ t) - wins @ features @ t + t @ t / 2,
        np.zeros(SIZE),
        method="Nelder-Mead",
        options={"xatol": 1e-8, "fatol": 1e-12, "maxiter": 5000},
    ).x
    found = jax.jit(variants.ridge_fit)(features, PULLS, wins, THETA)
    np.testing.assert_allclose(features @ np.asarray(found), features @ expected, atol=1e-3)


def test_a_failed_ridge_fit_is_nan(variants, x64):
    assert np.isnan(jax.jit(variants.ridge_fit)(1e200 * X, PULLS, WINS, THETA)).all()


def test_perturbed_leader_has_noise_on_every_answer(variants, x64):
    # At the optimum, h(theta) less the true sum of x y is the sum of x times the noise.
    logits = special.logit(over_keys(variants.perturbed_leader.index, 2000))
    thetas = np.linalg.lstsq(X, logits.T)[0].T
    sums = np.array([reference.h(theta, X[SEEN], 1.0) for theta in thetas]) - STATES @ X[SEEN]
    white = np.linalg.solve(np.linalg.cholesky(0.25 * X[SEEN].T @ X[SEEN]), sums.T)
    assert stats.kstest(white.ravel(), "norm").pvalue > 0.001
    assert stats.kstest(1.2 * white.ravel(), "norm").pvalue < 0.001


def test_beta_draws_follow_each_items_posterior(variants, x64):
    draws = over_keys(variants.beta_thompson.index, 2000)
    uniform = stats.beta.cdf(draws, 1 + WINS, 1 + PULLS - WINS)
    assert stats.kstest(uniform.ravel(), "uniform").pvalue > 0.001
    assert stats.kstest(uniform[:, PULLS == 0].ravel(), "uniform").pvalue > 0.001
    assert np.abs(np.corrcoef(uniform.T) - np.eye(ITEMS)).max() < 5 / np.sqrt(len(draws))


def test_gamma_is_exact_where_most_is_rejected(variants, x64):
    shapes = np.repeat([[1.0], [1e6]], 100_000, axis=1)
    draws = np.asarray(jax.jit(variants.gamma)(jax.random.key(0), shapes))
    assert (stats.kstest(stats.gamma.cdf(draws, shapes), "uniform", axis=1).pvalue > 0.001).all()


def test_beta_quantile_is_within_its_stated_error(variants, x64):
    counts = np.unique(np.round(np.geomspace(1, 1e5, 60)))
    levels = np.array([0.5, 0.75, 0.9, 0.99, 0.999, 0.9999])
    level, a, b = np.meshgrid(levels, counts, counts)
    found = np.asarray(jax.jit(variants.beta_quantile)(level, a, b))
    assert (np.abs(found - stats.beta.ppf(level, a, b)) / stats.beta.std(a, b)).max() < 0.15


def test_beta_ucb_takes_the_rising_quantile(variants, x64):
    index = jax.jit(lambda: variants.beta_ucb.index(belief(), SimpleNamespace(episode=9)))()
    np.testing.assert_allclose(index, stats.beta.ppf(0.9, 1 + WINS, 1 + PULLS - WINS), atol=0.01)


def test_every_variant_loads_by_name_and_is_in_the_package(scripts, tmp_path):
    names = [k for k, x in vars(scripts.variants).items() if isinstance(x, bo.Policy | bo.Thompson)]
    assert len(names) == 9
    flags = [f"--policy={FOLDER / 'variants.py'}:{name}" for name in names]
    _, policies = compared("--items", "40", "--out", str(tmp_path), *flags)
    for name in names:
        loaded, own = policies[name], getattr(scripts.variants, name)
        assert (type(loaded), loaded.inference) == (type(own), own.inference)
        assert getattr(bo.variants, name)().inference == own.inference


def test_the_random_effects_table_pairs_runs(scripts, results, monkeypatch, capsys):
    monkeypatch.setattr(scripts.random_effects_study, "EFFECTS", "ts")
    scripts.random_effects_study.tabulate(results)
    row = next(x for x in capsys.readouterr().out.splitlines() if "oasm" in x).split(" | ")
    ts, oasm = (results.data["reward"].sel(policy=name).values for name in ("ts", "oasm"))
    for cell, part in zip(row[1:4], (slice(1), slice(27, 40), slice(40)), strict=True):
        low, high = stats.ttest_rel(
            ts[:, part].mean(1), oasm[:, part].mean(1)
        ).confidence_interval()
        wanted = oasm[:, part].mean(), (low + high) / 2, (high - low) / 2
        found = [float(x.strip("()")) for x in cell.split() if x != "±"]
        assert found == pytest.approx(wanted, abs=0.051)
