import numpy as np
import pytest
from bayes_oasm._inference.frequentist import RidgeInference
from bayes_oasm._inference.rows import Rows

from bayes_oasm._base.compile import call
from bayes_oasm._inference.model import GLM
from tests import reference

pytestmark = pytest.mark.usefixtures("x64")


def losses(seed, size, scale, starts=12):
    """Equation 17's loss at the package's answer, at SciPy's best, and at the rescaled MLE."""
    random = np.random.default_rng(seed)
    features = random.normal(size=(90, size)) * random.uniform(0.1, 1, size)
    features *= scale / np.linalg.norm(features, axis=1).max()
    items = random.choice(90, random.choice([5, 60, 600]), p=random.dirichlet(np.full(90, 0.3)))
    seen, regularization = features[items], random.choice([0.1, 1.0])
    states = random.random(len(items)) < reference.expit(seen @ random.normal(0, 3, size))
    estimate = reference.mle(seen, states, regularization)
    radius = np.linalg.norm(estimate) * random.uniform(0.1, 0.98)

    inference = RidgeInference(GLM(regularization**-0.5), radius)
    rows = Rows.of(features, items, states)
    state, report = call(RidgeInference.update, inference, inference.start(size), rows, None)
    assert report.status == 0
    assert np.linalg.norm(state.theta) <= radius * (1 + 1e-12)
    best = reference.projection(estimate, seen, regularization, radius, starts)
    points = np.asarray(state.theta), best, estimate * radius / np.linalg.norm(estimate)
    return [reference.projection_loss(x, estimate, seen, regularization)[0] for x in points]


@pytest.mark.parametrize("size", [2, 10])
@pytest.mark.parametrize("scale", [1, 5, 30])
def test_the_loss_matches_scipys_best_of_many_starts(size, scale):
    ours, best, rescaled = np.array([losses(seed, size, scale) for seed in range(12)]).T
    np.testing.assert_allclose(ours, best, rtol=1e-6)
    assert (rescaled > 1.2 * best).any()
