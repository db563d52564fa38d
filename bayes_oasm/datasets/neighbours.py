"""Coverage by similarity: an item covers the items near it."""

import math

import numpy as np
import scipy.sparse
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist, pdist

from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.status import DataWarning, warn
from bayes_oasm.runtime.system import require_memory

PAPER_MISS = 0.1

_SHARE = 0.03  # of the items that one covers on MovieLens 1M, at the paper's radius
_FEWEST, _MOST = 2, 300  # neighbours that a chosen radius aims at
_MOST_DISTANCES = 20_000_000
_PAIR_BYTES = 64  # at the peak, with the objective's own copies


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
        if neighbours > count:
            raise ValueError(f"neighbours is {neighbours:g}, but there are only {count:,} items")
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
    share = min(np.clip(_SHARE * (count - 1), _FEWEST, _MOST) / (count - 1), 0.5)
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


def standardized(columns: Floats) -> Floats:
    """Return the columns with mean 0 and variance 1. A constant column becomes zero."""
    scaled = columns / np.maximum(np.abs(columns).max(axis=0), 1e-300)
    spread = scaled.std(axis=0)
    return (scaled - scaled.mean(axis=0)) / np.where(spread > 1e-12, spread, np.inf)


def with_intercept(columns: Floats) -> Floats:
    """Return an intercept and the standardised columns, scaled to a mean squared norm of 1."""
    features = np.column_stack([np.ones(len(columns)), standardized(columns)])
    return features / math.sqrt(features.any(axis=0).sum())


def _sample(points: Floats, most: int) -> Floats:
    if len(points) <= most:
        return points
    return points[np.random.default_rng(0).choice(len(points), most, replace=False)]
