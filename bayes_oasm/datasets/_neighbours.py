"""Coverage by similarity: an item covers the items near it."""

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from scipy.spatial import KDTree

PAPER_MISS = 0.1


def within(points: NDArray[np.float64], radius: float) -> scipy.sparse.csr_array:
    """Return which points are at most `radius` apart, each point with itself included."""
    left, right = KDTree(points).query_pairs(radius, output_type="ndarray").T
    own = np.arange(len(points))
    rows, columns = np.concatenate([left, right, own]), np.concatenate([right, left, own])
    return scipy.sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), (len(own),) * 2)
