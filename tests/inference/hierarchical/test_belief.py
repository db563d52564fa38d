"""`Hierarchical`'s constants, and its belief against the users that it should describe."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logit

import bayes_oasm as bo
from tests.inference.hierarchical.cases import CHANCES, by_type, random_episodes, taught
from tests.problems import ITEMS


@pytest.fixture(scope="module")
def agent():
    def quantile_of_draws(belief, step):
        draws = jax.vmap(belief.draw)(jax.random.split(step.key, 2000))
        return jnp.quantile(draws, 0.975, axis=0) + 0 * belief.std()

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
        table = episode.explain()
        reach = (table["index"] - table["chance"]) / (table["high"] - table["chance"])
        assert reach.median() == pytest.approx(1, abs=0.25)
        episode.tell(episode.ask(), state)


@pytest.mark.slow
def test_a_few_answers_move_the_belief_before_the_draws_are_renewed():
    agent = taught(bo.HierarchicalThompson(), *random_episodes(CHANCES, 100))
    agent.start().finish()
    before = agent.start().explain()["chance"]
    for _ in range(10):
        agent.learn([0], [before[0] < 0.5])
    change = agent.start().explain()["chance"] - before
    assert change[0] * np.sign(0.5 - before[0]) > 0.02
    assert not change.drop(0).any()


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


def test_the_kernel_adds_nothing_that_the_features_can_say():
    features = np.random.default_rng(0).normal(size=(50, 3))
    design = bo.Hierarchical().design(features)
    kernel, linear = design.basis[:, design.block == 2], np.column_stack([np.ones(50), features])
    np.testing.assert_allclose(linear.T @ kernel, 0, atol=1e-9)
    np.testing.assert_allclose(linear @ design.to_features, design.basis * (design.block < 2))
    assert bo.Hierarchical().design(np.ones((50, 1))).basis.shape == (50, 1)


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
