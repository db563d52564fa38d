"""A user's model with a logit for each type, against quadrature."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import optimize, stats
from scipy.special import expit, softmax

import bayes_oasm as bo
from tests.inference.hierarchical.cases import (
    CHANCES,
    FEATURES,
    by_type,
    log_likelihoods,
    random_episodes,
    taught,
    two_kinds,
)
from tests.problems import BUDGET, run

EPISODES = random_episodes(CHANCES, 30)


def logits_at(taste, features=FEATURES):
    return taste * features[:, :1] * np.array([-1.0, 0.5, 1.0]) + features[:, 1:2]


def three_types(features, item, n_items):
    return logits_at(numpyro.sample("taste", dist.Normal(3, 1)), features)


def log_posterior(taste, episodes=EPISODES, weights=1):
    return stats.norm.logpdf(taste, 3) + np.sum(
        weights * log_likelihoods(logits_at(taste), *episodes)
    )


def logits_at_the_mode(**options):
    found = optimize.minimize_scalar(lambda x: -log_posterior(x, **options), (2, 4), tol=1e-10)
    return logits_at(found.x)


def test_each_answer_reweights_the_types():
    policy = bo.Thompson(bo.Laplace(model=three_types))
    episode, logits = taught(policy, *EPISODES).start(), logits_at_the_mode()
    for state in (True, False, True):
        weights = by_type(logits, list(episode.answers), list(episode.answers.values()))
        chances, found = expit(logits) @ weights / weights.sum(), episode.explain()["chance"]
        np.testing.assert_allclose(found, chances[found.index], atol=1e-5)
        episode.tell(episode.ask(), state)


@pytest.mark.slow
def test_short_episodes_and_forgotten_ones_count_as_they_should():
    agent = taught(bo.Thompson(bo.Laplace(model=three_types)), *EPISODES, forgetting=0.5)
    agent.start().finish()
    agent.learn([3, 9], [True, False])

    def loss(taste):
        short = log_likelihoods(logits_at(taste), [3, 9], [True, False])
        return -log_posterior(taste, weights=0.5) - short

    chances = expit(logits_at(optimize.minimize_scalar(loss, (2, 4), tol=1e-10).x)).mean(axis=1)
    np.testing.assert_allclose(agent.start().explain()["chance"].sort_index(), chances, atol=1e-5)


@pytest.mark.slow
def test_long_episodes_are_summed_alike():
    items, states = np.arange(30), FEATURES[:30, 0] > 0.1
    policy = bo.Thompson(bo.Laplace(model=three_types))
    agent = bo.Agent(FEATURES, two_kinds().objective, len(items), policy)
    agent.learn(items, states)
    chances = expit(logits_at_the_mode(episodes=(items, states))).mean(axis=1)
    np.testing.assert_allclose(agent.start().explain()["chance"].sort_index(), chances, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [bo.NUTS, bo.SVI])
def test_the_posterior_of_a_run_is_that_of_quadrature(kind):
    policies = {"it": bo.Thompson(kind(model=three_types))}
    results = bo.compare(two_kinds(), policies, 30, 1, progress=False)
    episodes = results.data["item"].values[0, 0], results.data["state"].values[0, 0]
    grid = np.linspace(-2, 9, 1101)
    mass = softmax([log_posterior(taste, episodes) for taste in grid])
    mean = mass @ grid
    std = np.sqrt(mass @ (grid - mean) ** 2)

    found = results.posterior("it")
    draws = found.posterior["taste"].values
    assert draws.mean() == pytest.approx(mean, abs=0.2 * std)
    assert draws.std() == pytest.approx(std, rel=0.15)
    logits = logits_at(draws[0, 0])
    np.testing.assert_allclose(found.posterior["chance"][0, 0], expit(logits).mean(axis=1))
    by_answer = found.log_likelihood["state"].values[0, 0].reshape(-1, BUDGET)
    np.testing.assert_allclose(by_answer.sum(axis=1), log_likelihoods(logits, *episodes))


@pytest.mark.slow
def test_a_forgotten_sum_over_the_features_is_named():
    def forgot(features, item, n_items):
        return features * numpyro.sample("theta", dist.Normal(jnp.zeros(3), 1).to_event(1))

    with pytest.warns(UserWarning, match="write features @ theta"):
        run(two_kinds(), bo.Thompson(bo.Laplace(model=forgot)), 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"refit": "pick"}, "already follows each answer"),
        ({"transform": bo.AdaptiveFeatures()}, "needs fixed features"),
    ],
)
def test_other_ways_to_follow_an_episode_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        run(two_kinds(), bo.Thompson(bo.Hierarchical(), **options))
