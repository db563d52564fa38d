"""Coverage by similarity, in which an item covers those near it, and what hits add to it."""

import math
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist, pdist

from bayes_oasm.objectives.coverage import Coverage
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Bools, Floats
from bayes_oasm.runtime.status import DataWarning, warn
from bayes_oasm.runtime.system import require_memory

PAPER_MISS = 0.1

_SHARE = 0.03  # of the items that one covers on MovieLens 1M, at the paper's radius
_FEWEST, _MOST = 2, 300  # neighbours that a chosen radius aims at
_MOST_DISTANCES = 20_000_000
_PAIR_BYTES = 64  # at the peak, with the objective's own copies
_MOST_USERS, _EPISODES, _AS_GOOD = 2000, 20, 0.6  # in judging what hits are worth


def within(points: Floats, radius: float) -> scipy.sparse.csr_array:
    """Return which points are at most `radius` apart, each point with itself included."""
    tree, count = KDTree(points), len(points)
    covered = tree.query_ball_point(_sample(points, 100), radius, return_length=True).mean()
    require_memory(
        f"{count:,} items that each cover about {covered:,.0f} within the radius of {radius:g}",
        _PAIR_BYTES * count * covered,
    )
    left, right = tree.query_pairs(radius, output_type="ndarray").T
    own = np.arange(count)
    rows, columns = np.concatenate([left, right, own]), np.concatenate([right, left, own])
    return scipy.sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), (count, count))


def nearest(points: Floats, neighbours: float | None) -> scipy.sparse.csr_array:
    """Return each point's nearest, itself included: so many, or else about 3% of all."""
    count = len(points)
    if neighbours is None:
        neighbours = 1 + min(_usual_neighbours(count), (count - 1) / 2)
    _require_items(neighbours, count)
    size = round(neighbours)
    require_memory(f"{count:,} items that each cover {size:,}", _PAIR_BYTES * count * size)
    _, found = KDTree(points).query(points, k=np.arange(1, size + 1))
    # Among points that coincide, its own may not have been found.
    own = np.arange(count)
    found[:, -1] = np.where((found == own[:, None]).any(axis=1), found[:, -1], own)
    entries = np.ones(found.size, bool), (np.repeat(own, size), found.ravel())
    return scipy.sparse.csr_array(entries, (count, count))


def _usual_neighbours(count: int) -> float:
    return float(np.clip(_SHARE * (count - 1), _FEWEST, _MOST))


def _require_items(neighbours: float, count: int) -> None:
    if neighbours > count:
        raise ValueError(f"neighbours is {neighbours:g}, but there are only {count:,} items")


def checked_reach(
    radius: float | None, neighbours: float | None
) -> tuple[float | None, float | None]:
    """Return a user's radius and mean number of items covered, of which one at most is given."""
    if radius is not None and neighbours is not None:
        raise ValueError("radius and neighbours each set what an item covers; give one")
    return (
        None if radius is None else checks.number("radius", radius, 0),
        None if neighbours is None else checks.number("neighbours", neighbours, 1),
    )


def radius_for(points: Floats, neighbours: float | None) -> float:
    """Return the radius within which an item covers `neighbours` on average, itself included.

    Without that number, an item covers about 3% of the others. The radius is rounded up, so that
    its printed value gives the same problem.
    """
    count = len(points)
    if neighbours is not None:
        _require_items(neighbours, count)
        distances = cdist(_sample(points, max(_MOST_DISTANCES // count, 50)), points)
        rank = round(neighbours * len(distances)) - 1
        reach = np.partition(distances.ravel(), rank)[rank]
        # Where many distances are equal, stopping short of them may come closer than taking all.
        radii = [
            _rounded_up(x, 5) for x in (reach, distances[distances < reach * 0.9999].max(initial=0))
        ]
        return min(radii, key=lambda radius: abs(np.count_nonzero(distances <= radius) - rank - 1))
    if count == 1:
        return 0.0
    share = min(_usual_neighbours(count) / (count - 1), 0.5)
    return _rounded_up(np.quantile(pdist(_sample(points, 2000)), share, method="lower"), 3)


def _rounded_up(radius: float, digits: int) -> float:
    if radius < 1e-100:
        return 0.0
    step = 10.0 ** (math.floor(math.log10(radius)) + 1 - digits)
    return float(f"{math.ceil(radius / step + 1e-6) * step:.{digits}g}")


def near(points: Floats, radius: float) -> scipy.sparse.csr_array:
    """Return `within`, with a warning if items cover only themselves or nearly everything."""
    covers = within(points, radius)
    covered = covers.nnz / len(points)
    if not 1.2 <= covered <= 0.8 * len(points):
        warn(
            f"the problem is degenerate: within the radius of {radius:g}, an item covers "
            f"{covered:.1f} of {len(points)} items on average, itself included. "
            f"Set a {'larger' if covered < 1.2 else 'smaller'} radius, or set that average with "
            "--neighbours (neighbours= in Python).",
            DataWarning,
        )
    return covers


def worth_of_hits(objective: Coverage, budget: int, states: Bools | Floats) -> list[str]:
    """Return a line, and warn, if never getting a hit would earn about as much as the oracle.

    `states` is a population's table, or the items' chances if they are independent.
    """
    if np.isnan(states).any():  # with skips, to get an answer is itself something to learn
        return []
    table, random = _sample(np.atleast_2d(states), _MOST_USERS), np.random.default_rng(0)
    users = table[random.integers(len(table), size=_EPISODES)]
    answers = random.random(users.shape) < users
    oracle = np.mean([_greedy_return(objective, budget, table, user) for user in answers])
    never = np.zeros((1, table.shape[1]), bool)
    floor = _greedy_return(objective, budget, never, never[0])
    if not floor or floor < _AS_GOOD * oracle:
        return []
    fact = f"{budget} misses would earn {floor:.3g}, and the oracle only about {oracle:.3g}"
    cure = "so there is little to learn. Let items cover alike, or let a miss earn less"
    warn(f"the problem is degenerate: {fact}, {cure}.", DataWarning)
    return [f"Hits hardly matter: {fact}"]


def _greedy_return(objective: Coverage, budget: int, table: Bools | Floats, user: Bools) -> float:
    """Return the sum of the oracle's expected gains (Equations 5 and 6), for one user."""
    covers, miss, total = objective.matrix, objective.miss, 0.0
    unpicked, unhit = objective.weights.copy(), objective.weights.copy()
    available = np.ones(covers.shape[0], bool)
    for _ in range(budget):
        gains = miss * (covers @ unpicked) + (1 - miss) * table.mean(axis=0) * (covers @ unhit)
        item = int(np.where(available, gains, -1).argmax())
        elements = covers.indices[covers.indptr[item] : covers.indptr[item + 1]]
        total, available[item], unpicked[elements] = total + gains[item], False, 0
        if user[item]:
            unhit[elements] = 0
        if table.dtype == bool:
            table = table[table[:, item] == user[item]]
    return total


def standardized(columns: Floats) -> Floats:
    """Return the columns with mean 0 and variance 1. A constant column becomes zero."""
    scaled = columns / np.maximum(np.abs(columns).max(axis=0), 1e-300)
    spread = scaled.std(axis=0)
    return (scaled - scaled.mean(axis=0)) / np.where(spread > 1e-12, spread, np.inf)


def with_intercept(columns: Floats) -> Floats:
    """Return an intercept and the standardised columns, scaled to a mean squared norm of 1."""
    features = np.column_stack([np.ones(len(columns)), standardized(columns)])
    return features / math.sqrt(features.any(axis=0).sum())


def _sample(points: NDArray[Any], most: int) -> NDArray[Any]:
    if len(points) <= most:
        return points
    return points[np.random.default_rng(0).choice(len(points), most, replace=False)]
