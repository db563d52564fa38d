"""The manual's examples do what they say."""

import numpy as np
import pytest
from scipy.special import log_expit

import bayes_oasm as bo
from tests.own_parts import EXAMPLES, example
from tests.problems import small_problem

pytestmark = pytest.mark.slow


def exact_moments(features, items, hits):
    """The posterior's mean and standard deviation, on a grid."""
    grid = np.stack(np.meshgrid(*[np.linspace(-5, 5, 61)] * 3), -1).reshape(-1, 3)
    log_density = -(grid**2).sum(1) / 2
    for item in np.unique(items):
        logits, answers = grid @ features[item], hits[items == item]
        log_density += answers.sum() * log_expit(logits) + (~answers).sum() * log_expit(-logits)
    weights = np.exp(log_density - log_density.max())
    mean = np.average(grid, 0, weights)
    return mean, np.sqrt(np.average((grid - mean) ** 2, 0, weights))


def test_each_is_under_30_lines():
    assert len(EXAMPLES) == 2
    assert max(len(code.splitlines()) for code in EXAMPLES) < 30


def test_the_blackjax_kernel_finds_the_exact_posterior():
    problem = small_problem()
    results = bo.compare(problem, {"it": example("hmc")}, 25, 1, progress=False)
    answers = (results.data[name].values.ravel() for name in ("item", "state"))
    mean, std = exact_moments(problem.features, *answers)
    theta = results.posterior("it").posterior["theta"].values.reshape(-1, 3)
    assert np.abs((theta.mean(0) - mean) / std).max() < 0.2
    np.testing.assert_allclose(theta.std(0), std, rtol=0.1)


def test_the_radius_follows_its_recursion():
    problem = small_problem()
    agent = bo.Agent(problem.features, problem.objective, 3, example("self_tuning"))
    radius, gram = 1.0, np.eye(3)
    for number in range(1, 8):
        episode, surprise = agent.start(), 0.0
        table = episode.explain().sort_index()
        widths = np.sqrt((problem.features @ np.linalg.inv(gram) * problem.features).sum(1))
        np.testing.assert_allclose(table["index"], table["chance"] + radius * widths)
        for _ in range(1 + number % 3):  # some episodes end early
            item = episode.ask()
            episode.tell(item, hit := item % 2 == 0)
            surprise += hit - table["index"][item]
            gram += np.outer(problem.features[item], problem.features[item])
        episode.finish()
        radius *= np.exp(0.2 * surprise / np.sqrt(number))
