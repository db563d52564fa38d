"""Each variant's index against SciPy and NumPy."""

import jax
import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import expit, logit

import bayes_oasm as bo
from bayes_oasm.variants.baselines import beta_quantile, gamma
from bayes_oasm.variants.optimism import best_mixture
from bayes_oasm.variants.thompson import heads
from tests import reference
from tests.problems import BUDGET, ITEMS, SIZE
from tests.variants.history import (
    EPISODE,
    HESSIAN,
    PENALTY,
    PICK,
    PULLS,
    SEEN,
    STATES,
    THETA,
    WINS,
    X,
    indices,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("x64")]
PRIOR = {"prior_scale": PENALTY**-0.5}
ERRORS = np.sqrt(np.diag(X @ np.linalg.solve(HESSIAN, X.T)))  # of the logits
ALARM = 0.001


def thetas_behind(chances):
    return np.linalg.lstsq(X, logit(chances).T)[0].T


def assert_standard_normal(white):
    assert stats.kstest(white.ravel(), "norm").pvalue > ALARM
    assert stats.kstest(1.2 * white.ravel(), "norm").pvalue < ALARM


def test_greedy_takes_the_estimate():
    found = indices(bo.variants.greedy(PENALTY), 5, available=np.ones(ITEMS, bool))
    np.testing.assert_allclose(found, np.tile(expit(X @ THETA), (5, 1)), 1e-6)


@pytest.mark.parametrize(("name", "fixed"), [("inflated", "key"), ("fresh_draw", "episode_key")])
def test_a_draw_is_from_the_stretched_gaussian_and_reads_the_right_key(name, fixed):
    policy = getattr(bo.variants, name)(3.0, **PRIOR)
    thetas = thetas_behind(indices(policy, 2000, **{fixed: jax.random.key(1)}))
    assert_standard_normal((thetas - THETA) @ np.linalg.cholesky(HESSIAN) / 3)


def test_an_optimistic_draw_is_cut_at_the_posterior_mean():
    found = indices(bo.variants.optimistic(2.0, **PRIOR), 2000)
    normal = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)[:, None]
    mean = expit(X @ THETA + ERRORS * normal).mean(axis=0)
    np.testing.assert_allclose(found.min(axis=0), mean, atol=1e-4)
    wanted = np.maximum(expit(X @ THETA + 2 * ERRORS * normal), mean)
    assert (abs(found.mean(0) - wanted.mean(0)) < 4 * wanted.std(0) / np.sqrt(2000)).all()


def test_hessian_bonus_is_rho_standard_errors_of_the_chance():
    slopes = optimize.approx_fprime(THETA, lambda theta: expit(X @ theta))
    errors = np.sqrt(np.diag(slopes @ np.linalg.solve(HESSIAN, slopes.T)))
    wanted = expit(X @ THETA) + 3 * 0.2 * np.log(EPISODE * BUDGET + PICK) * errors
    np.testing.assert_allclose(indices(bo.variants.hessian_bonus(3, **PRIOR))[0], wanted, 1e-4)


def test_self_concordant_takes_the_best_chance_in_the_ellipsoid():
    found = indices(bo.variants.self_concordant(0.2, norm_bound=2, level=0.9, **PRIOR))[0]
    bound = 2 * np.linalg.norm(X, axis=1).max()
    beta = np.log(10) + SIZE * np.log(2 * np.e * bound * (1 + bound / 2) * len(SEEN) / SIZE)
    inside = optimize.NonlinearConstraint(
        lambda t: (t - THETA) @ HESSIAN @ (t - THETA), 0, 0.2**2 * 2 * (1 + bound) * (1 + beta)
    )
    best = [optimize.minimize(lambda t, x=x: -x @ t, THETA, constraints=inside).fun for x in X]
    np.testing.assert_allclose(logit(found), -np.array(best), atol=1e-3)


def test_randomised_ucb_has_one_share_of_the_radius_for_all_items():
    found = indices(bo.variants.randomised_ucb(2, regularization=PENALTY), 4000)
    answers, gram = EPISODE * BUDGET, reference.gram(X[SEEN], PENALTY)
    radius = 2 * np.sqrt(SIZE / 2 * np.log(1 + 2 * answers / SIZE) + np.log(answers))
    widths = np.sqrt(np.diag(X @ np.linalg.solve(gram, X.T)))
    points = 19 * (logit(found) - X @ THETA) / (2 * radius * widths)
    np.testing.assert_allclose(points, np.tile(points[:, :1].round(), ITEMS), atol=1e-4)
    weights = stats.norm.pdf(np.arange(20) / 19, scale=1 / 8)
    wanted = 4000 * np.append(weights[:6], weights[6:].sum()) / weights.sum()
    counts = np.bincount(points[:, 0].round().clip(0, 6).astype(int))
    assert stats.chisquare(counts, wanted).pvalue > ALARM


def test_perturbed_leader_has_noise_on_every_answer():
    # At the optimum, h(theta) less the true sum of x y is the sum of x times the noise.
    thetas = thetas_behind(indices(bo.variants.perturbed_leader(2, regularization=PENALTY), 2000))
    sums = np.array([reference.h(theta, X[SEEN], PENALTY) for theta in thetas]) - STATES @ X[SEEN]
    assert_standard_normal(np.linalg.solve(np.linalg.cholesky(4 * X[SEEN].T @ X[SEEN]), sums.T))


@pytest.mark.parametrize("size", [1, 30])
@pytest.mark.parametrize("noise", [0.5, 5])
def test_a_refit_finds_the_optimum_even_for_impossible_wins(size, noise):
    features = size * X
    wins = WINS + noise * np.sqrt(PULLS) * np.random.default_rng(2).normal(size=ITEMS)
    expected = optimize.minimize(
        lambda t: PULLS @ np.logaddexp(0, features @ t) - wins @ features @ t + t @ t / 2,
        np.zeros(SIZE),
        method="Nelder-Mead",
        options={"xatol": 1e-8, "fatol": 1e-12, "maxiter": 5000},
    ).x
    found = jax.jit(bo.fit_logistic)(features, PULLS, wins, start=THETA).mode
    np.testing.assert_allclose(features @ np.asarray(found), features @ expected, atol=1e-3)


def test_a_failed_refit_is_nan():
    assert np.isnan(jax.jit(bo.fit_logistic)(1e200 * X, PULLS, WINS, start=THETA).mode).all()


def test_perturbed_history_adds_whole_tosses_of_a_fair_coin():
    # With one feature for each item, the fit's equation tells how many heads each item got.
    pulls, wins, tosses = np.array([7, 20, 0]), np.array([1, 15, 0]), np.array([4, 10, 0])
    seen, states = np.repeat([0, 0, 1, 1], [1, 6, 15, 5]), np.repeat([1, 0, 1, 0], [1, 6, 15, 5])
    policy = bo.variants.perturbed_history(0.5, regularization=PENALTY)
    fitted = (indices(policy, 3000, np.eye(3), seen, states) + 0.25) / 1.5
    found = (pulls + tosses) * fitted + PENALTY * logit(fitted) - wins
    np.testing.assert_allclose(found, found.round(), atol=1e-5)
    for counts, total in zip(found.round().astype(int).T, tosses, strict=True):
        shares = np.bincount(counts, minlength=total + 1).cumsum() / 3000
        assert abs(shares - stats.binom.cdf(range(total + 1), total, 0.5)).max() < 1.95 / 3000**0.5


def test_heads_are_binomial_on_both_sides_of_64():
    tosses, count = np.array([0.0, 1, 63, 64, 65, 1000]), 100_000
    drawn = np.asarray(jax.jit(heads)(jax.random.key(0), np.tile(tosses, (count, 1))), int)
    for found, total in zip(drawn.T, tosses.astype(int), strict=True):
        values = np.arange(total + 1)
        exact = stats.binom.cdf(values, total, 0.5)
        shares = np.bincount(found, minlength=total + 1).cumsum() / count
        assert abs(shares - exact).max() < 1.95 / count**0.5
        if total > 64:
            assert abs(stats.norm.cdf(values + 0.5, total / 2, total**0.5 / 2) - exact).max() < 5e-4


def test_the_beta_policies_weigh_each_answer_by_the_scale():
    shapes = 1 + 4 * WINS, 1 + 4 * (PULLS - WINS)
    uniform = stats.beta.cdf(indices(bo.variants.beta_thompson(0.5), 500), *shapes)
    assert_standard_normal(stats.norm.ppf(uniform))
    error = indices(bo.variants.beta_ucb(0.5))[0] - stats.beta.ppf(1 - 1 / (EPISODE + 1), *shapes)
    assert (abs(error) < 0.15 * stats.beta.std(*shapes)).all()


def test_beta_draws_are_independent_and_uniform_for_an_item_never_seen():
    draws = indices(bo.variants.beta_thompson(), 2000)
    uniform = stats.beta.cdf(draws, 1 + WINS, 1 + PULLS - WINS)
    assert stats.kstest(uniform[:, PULLS == 0].ravel(), "uniform").pvalue > ALARM
    assert np.abs(np.corrcoef(uniform.T) - np.eye(ITEMS)).max() < 5 / np.sqrt(len(draws))


def test_gamma_is_exact_where_most_is_rejected():
    shapes = np.repeat([[1.0], [1e6]], 100_000, axis=1)
    draws = np.asarray(jax.jit(gamma)(jax.random.key(0), shapes))
    assert (stats.kstest(stats.gamma.cdf(draws, shapes), "uniform", axis=1).pvalue > 0.001).all()


def test_beta_quantile_is_within_its_stated_error():
    counts = np.unique(np.round(np.geomspace(1, 1e5, 60)))
    levels = np.array([0.5, 0.75, 0.9, 0.99, 0.999, 0.9999])
    level, a, b = np.meshgrid(levels, counts, counts)
    found = np.asarray(jax.jit(beta_quantile)(level, a, b))
    assert (np.abs(found - stats.beta.ppf(level, a, b)) / stats.beta.std(a, b)).max() < 0.15


def least_ratio(regret, information):
    """Search all pairs of items, and a fine grid of shares."""
    share = np.linspace(0, 1, 2001)[:, None, None]
    mixed = [share * x[:, None] + (1 - share) * x for x in (regret, information)]
    ratios = mixed[0] ** 2 / mixed[1]
    place, first, second = np.unravel_index(ratios.argmin(), ratios.shape)
    return ratios.min(), first, second, share[place].item()


def test_the_mixture_is_the_best_of_all_pairs():
    random, without_greedy = np.random.default_rng(0), 0
    for _ in range(200):
        regret, available = random.uniform(0.1, 1, 15), np.arange(15) >= 3
        information = regret ** random.uniform(0.5, 3) * random.uniform(0.3, 1, 15)
        found = jax.device_get(jax.jit(best_mixture)(regret, information, available))
        pair, share = np.array([found.first, found.second]), found.share
        weights = np.array([1 - share, share])
        ratio = (weights @ regret[pair]) ** 2 / (weights @ information[pair])
        assert available[pair].all()
        assert 0 <= share <= 1
        assert ratio == pytest.approx(least_ratio(regret[3:], information[3:])[0], rel=1e-5)
        without_greedy += 0 < share < 1 and 3 + regret[3:].argmin() not in pair
    assert without_greedy > 0


@pytest.mark.parametrize("worth", [0.9, 0.6])
def test_information_directed_sampling_mixes_in_the_item_that_settles_the_question(worth):
    """Item 2 is never the best, but tells whether 0 or 1 is. Item 3 is best, but not available."""
    features, hit = np.array([[1.0], [-1.0], [6.0], [0.0]]), np.array([1, 1, worth / 2, 9])
    miss, available = np.array([0, 0, worth / 2, 0]), np.array([True, True, True, False])
    step = {"gains": (hit, miss), "available": available}
    policy = bo.variants.information_directed(draws=1024)
    found = indices(policy, 400, features, [], [], **step)
    assert (found.sum(axis=1) == 1).all()

    chances = expit(stats.norm.ppf((np.arange(10_000) + 0.5) / 10_000)[:, None] * features.T)
    gains = (miss + chances * (hit - miss))[:, :3]
    best, regret = gains.argmax(1), gains.max(1).mean() - gains.mean(0)
    information = np.stack([chances[best == b, :3].mean(0) for b in (0, 1)])[best].var(0)
    _, first, second, share = least_ratio(regret, information)
    wanted = share * (first == 2) + (1 - share) * (second == 2)
    assert found[:, 3].sum() == 0
    assert wanted == 1 if worth == 0.9 else 0.3 < wanted < 0.7
    # The draws favour one of the two equal items by chance, which moves the share by up to 0.05.
    assert found[:, 2].mean() == pytest.approx(wanted, abs=0.05 + 4 * 0.5 / np.sqrt(400))
