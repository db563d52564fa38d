"""A generated problem on which the logistic model is exactly right."""

from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from scipy.spatial import KDTree

from bayes_oasm._core import checks
from bayes_oasm._objectives.coverage import Coverage
from bayes_oasm._problem import Problem
from bayes_oasm._states.kinds import LogisticStates
from bayes_oasm.datasets._neighbours import PAPER_MISS, within


def synthetic(items: int = 500, features: int = 10, budget: int = 5, seed: int = 0) -> Problem:
    """Generate a problem with independent logistic states and a known theta.

    The features are uniform in a ball, scaled so that the largest norm is 1. The true theta has
    a random direction and norm 4. An item covers those near it in the first three features:
    about 20 for the typical item, and fewer in catalogues below 100 * budget items. A miss
    earns 0.1, as in the paper.

    Parameters
    ----------
    items, features, budget : int, at least 1
    seed : int
        Fixes the problem. The simulated users come from the seed of `compare`.
    """
    items, size = checks.integer("items", items, 1), checks.integer("features", features, 1)
    budget = checks.integer("budget", budget, 1)
    random = np.random.default_rng(checks.seed(seed))
    theta = 4 * _unit(random.normal(size=size))
    lengths = random.uniform(size=(items, 1)) ** (1 / size)
    points = _unit(random.normal(size=(items, size))) * lengths / lengths.max()
    covers = _neighbourhoods(points[:, :3], min(20, max(1, items // (5 * budget))))
    return Problem(points, Coverage(covers, miss=PAPER_MISS), budget, LogisticStates(theta))


def _unit(vectors: Any) -> NDArray[np.float64]:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _neighbourhoods(points: NDArray[np.float64], typical: int) -> scipy.sparse.csr_array:
    distances, _ = KDTree(points).query(points[:2000], k=[typical])
    # The median may equal a distance between two items. The margin keeps rounding from deciding.
    return within(points, float(np.median(distances)) * (1 + 1e-9))
