"""A generated problem on which the logistic model is exactly right."""

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from scipy.spatial import KDTree

from bayes_oasm.datasets.neighbours import PAPER_MISS, within
from bayes_oasm.features import Interactions
from bayes_oasm.objectives.coverage import Coverage
from bayes_oasm.problem import Problem
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.system import require_memory
from bayes_oasm.states import LogisticStates

_USERS = 200


def synthetic(
    items: int = 500, features: int = 10, budget: int = 5, seed: int = 0, *, contexts: int = 0
) -> Problem:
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
    contexts : int
        With more than 0, each of 200 users has a context of that many numbers, of norm 1, and the
        chances are logistic in `Interactions()` of the two. The true theta then has norm 4 on the
        features, and norm 4 on their products with each entry of the context.
    """
    items, size = checks.integer("items", items, 1), checks.integer("features", features, 1)
    budget = checks.integer("budget", budget, 1)
    contexts = checks.integer("contexts", contexts, 0)
    require_memory(f"{items} items with {size} features", items * (40 * size + 1000))
    random = np.random.default_rng(checks.seed(seed))
    theta = 4 * _unit(random.normal(size=size))
    lengths = random.uniform(size=(items, 1)) ** (1 / size)
    points = _unit(random.normal(size=(items, size))) * lengths / lengths.max()
    covers = _neighbourhoods(points[:, :3], min(20, max(1, items // (5 * budget))))
    objective = Coverage(covers, miss=PAPER_MISS)
    description = f"Generated from seed {seed}: independent logistic states with a known theta."
    if not contexts:
        return Problem(points, objective, budget, LogisticStates(theta), description=description)
    tastes = 4 * _unit(random.normal(size=(contexts, size)))
    states = LogisticStates(np.append(theta, tastes), transform=Interactions())
    table = _unit(random.normal(size=(_USERS, contexts)))
    description += f"\nThey depend on which of {_USERS} contexts an episode meets."
    return Problem(points, objective, budget, states, table, description=description)


def _unit(vectors: NDArray[np.float64]) -> NDArray[np.float64]:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _neighbourhoods(points: NDArray[np.float64], typical: int) -> scipy.sparse.csr_array:
    distances, _ = KDTree(points).query(points[:2000], k=[typical])
    # The median may equal a distance between two items. The margin keeps rounding from deciding.
    return within(points, float(np.median(distances)) * (1 + 1e-9))
