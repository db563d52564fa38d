"""The manual's five examples do what they say."""

import numpy as np
import pytest
from scipy.special import expit, log_expit

import bayes_oasm as bo
from tests.own.parts import EXAMPLES, example
from tests.problems import small_problem

pytestmark = pytest.mark.slow
REPEATS = "ignore:posterior. only:bayes_oasm.NumericalWarning"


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
    assert len(EXAMPLES) == 5
    assert max(len(code.splitlines()) for code in EXAMPLES) < 30


@pytest.mark.filterwarnings(REPEATS)
@pytest.mark.parametrize(
    ("name", "size", "off", "ratio"),
    [("Ensemble", 400, 0.5, 0.25), ("Langevin", 8000, 0.25, 0.15), ("BlackJaxHMC", 20, 0.2, 0.1)],
)
def test_a_sampler_finds_the_exact_posterior(name, size, off, ratio):
    problem = small_problem()
    results = bo.compare(problem, {"it": bo.Thompson(example(name)(size))}, 25, 1, progress=False)
    answers = (results.data[name].values.ravel() for name in ("item", "state"))
    mean, std = exact_moments(problem.features, *answers)
    theta = results.posterior("it").posterior["theta"].values.reshape(-1, 3)
    assert np.abs((theta.mean(0) - mean) / std).max() < off
    np.testing.assert_allclose(theta.std(0), std, rtol=ratio)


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


def test_information_directed_sampling_takes_the_item_that_settles_the_question():
    """Item 2 is surely a little worse than the better of 0 and 1, and tells which that is."""
    features = np.array([[0.2], [-0.2], [6.0], [0.0]])
    policy, objective = example("ids"), bo.TopK([1.0, 1.0, 0.9, 0.1])
    table = bo.Agent(features, objective, 1, policy).start().explain().sort_index()
    chances = expit(np.random.default_rng(0).normal(size=(100_000, 1)) * features.T)
    gains = chances * [1.0, 1.0, 0.9, 0.1]
    best, regret = gains.argmax(1), gains.max(1).mean() - gains.mean(0)
    given = np.stack(
        [chances[best == b].mean(0) if (best == b).any() else 0 * regret for b in range(4)]
    )
    ratio = regret[:3] ** 2 / given[best].var(0)[:3]
    assert table["score"].idxmax() == ratio.argmin() == 2 != gains.mean(0).argmax()
    np.testing.assert_allclose(-table["score"][:3], ratio, rtol=0.7)
    assert table["score"].equals(table["index"])
