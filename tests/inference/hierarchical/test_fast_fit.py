"""`Hierarchical` against dense NumPy and SciPy, and against the users that it should describe."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize
from scipy.special import expit, logit, ndtri

import bayes_oasm as bo
from tests.inference.hierarchical.cases import (
    CHANCES,
    FEATURES,
    by_type,
    log_likelihoods,
    random_episodes,
    taught,
)
from tests.problems import BUDGET, ITEMS

SCALES = ["intercept_scale", "feature_scale", "kernel_scale", "effect_scale"]
WITH_EFFECTS = expit(FEATURES[:, 1] + np.random.default_rng(2).normal(0, 2, (1, ITEMS)))


def dense_fit(design, scales, items, states):
    """Return the logits' mean and spread, and the log evidence, of the model without types."""
    columns = np.hstack([design.basis, np.eye(ITEMS)]) * scales[[*design.block, *[3] * ITEMS]]
    rows, hits, point = columns[items.ravel()], states.ravel(), np.zeros(columns.shape[1])
    for _ in range(15):
        p = expit(rows @ point)
        precision = (rows.T * p * (1 - p)) @ rows + np.eye(len(point))
        point = point + np.linalg.solve(precision, rows.T @ (hits - p) - point)
    spread = np.sqrt(np.sum(columns.T * np.linalg.solve(precision, columns.T), axis=0))
    joint = np.log(np.where(hits, p, 1 - p)).sum() - point @ point / 2
    return columns @ point, spread, joint - np.linalg.slogdet(precision)[1] / 2


@pytest.mark.slow
def test_without_types_it_is_laplace_at_the_scales_of_most_evidence():
    inference, episodes = bo.Hierarchical(rank=0), random_episodes(WITH_EFFECTS, 300)
    design = inference.design(FEATURES)
    medians = np.log([design.scales[name] for name in SCALES])

    def loss(logs):
        prior = np.sum(((logs - medians) / design.scale_spread) ** 2) / 2
        return prior - dense_fit(design, np.exp(logs), *episodes)[2]

    best = optimize.minimize(loss, medians, tol=1e-2).x
    assert np.abs(best - medians).max() > 0.5
    found = taught(bo.Thompson(inference), *episodes).posterior(draws=2000).posterior
    np.testing.assert_allclose([np.log(found[name]).mean() for name in SCALES], best, atol=0.12)
    mean, spread, _ = dense_fit(design, np.exp(best), *episodes)
    logits = logit(found["chance"].values.reshape(-1, ITEMS))
    assert np.abs((logits.mean(axis=0) - mean) / spread).max() < 0.25
    np.testing.assert_allclose(logits.std(axis=0), spread, rtol=0.1)


@pytest.fixture(scope="module")
def agent():
    def quantile_of_draws(belief, step):
        return jnp.quantile(jax.vmap(belief.draw)(jax.random.split(step.key, 8000)), 0.975, axis=0)

    return taught(bo.Policy(bo.Hierarchical(), quantile_of_draws), *random_episodes(CHANCES, 1000))


@pytest.mark.slow
def test_the_belief_follows_a_user_as_bayes_rule_does(agent):
    episode = agent.start()
    for _ in range(2):
        episode.tell(episode.ask(), True)
    weights = by_type(logit(CHANCES.T), list(episode.answers), list(episode.answers.values()))
    found = episode.explain()["chance"]
    truth = (weights @ CHANCES / weights.sum())[found.index]
    population = CHANCES.mean(axis=0)[found.index]
    assert np.abs(found - truth).mean() < 0.4 * np.abs(population - truth).mean()


@pytest.mark.slow
def test_intervals_within_an_episode_are_those_of_the_draws(agent):
    episode = agent.start()
    for state in (True, False, True):
        table = logit(episode.explain()[["chance", "high", "index"]])
        spread = (table["high"] - table["chance"]) / ndtri(0.975)
        assert (np.abs(table["index"] - table["high"]) / spread).max() < 0.13  # 4 standard errors
        episode.tell(episode.ask(), state)


@pytest.mark.slow
def test_the_posterior_holds_the_population_and_its_episodes_likelihood(agent):
    found, cloud = agent.posterior(), bo.Hierarchical().design(FEATURES).cloud
    low, high = found.posterior["chance"].quantile([0.025, 0.975], ["chain", "draw"]).values
    truth = CHANCES.mean(axis=0)
    assert np.mean((low < truth) & (truth < high)) > 0.85
    assert np.mean(high - low) < 0.22
    draw = {name: found.posterior[name].values[0, 0] for name in ("smooth", "effect", "loading")}
    logits = (draw["smooth"] + draw["effect"])[:, None] + draw["loading"] @ cloud.T
    by_answer = found.log_likelihood["state"].values[0, 0].reshape(-1, BUDGET)
    expected = log_likelihoods(logits, *random_episodes(CHANCES, 1000))
    np.testing.assert_allclose(by_answer.sum(axis=1), expected, atol=1e-8)


@pytest.mark.slow
def test_scales_tell_types_from_effects(agent):
    other = taught(bo.HierarchicalThompson(), *random_episodes(WITH_EFFECTS, 1000))
    kinds, effects = (one.posterior(draws=100).posterior for one in (agent, other))
    assert kinds["type_feature_scale"].mean() > 1.5 * effects["type_feature_scale"].mean()
    assert kinds["effect_scale"].mean() < 0.5
    assert effects["effect_scale"].mean() == pytest.approx(2, rel=0.3)


@pytest.mark.parametrize("shape", [(ITEMS, 3), (1, 2), (5, 30), (700, 25)])
def test_the_design_ignores_units_and_has_standard_types(shape):
    random = np.random.default_rng(0)
    features = random.normal(size=shape)
    other = (features + 50) * 10.0 ** random.integers(-6, 6, shape[1])
    design, again = map(bo.Hierarchical().design, (features, other))
    np.testing.assert_allclose(
        design.basis @ design.basis.T, again.basis @ again.basis.T, atol=1e-6
    )
    np.testing.assert_allclose(design.cloud.mean(axis=0), 0, atol=1e-12)
    np.testing.assert_allclose(
        np.cov(design.cloud.T, ddof=0), np.eye(design.cloud.shape[1]), atol=1e-12
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bo.Hierarchical(rank=11), "rank"),
        (lambda: bo.Hierarchical(types=48), "power of two"),
        (lambda: bo.Hierarchical(effects="no"), "effects"),
        (lambda: bo.Hierarchical().design([[np.nan]]), "features"),
        (lambda: bo.HierarchicalThompson(scale=-1), "scale"),
        (lambda: bo.HierarchicalThompson(inference=bo.Laplace()), "bo.Thompson takes any"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
