"""Low-rank factorisation of a sparse rating matrix, by alternating least squares."""

from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from bayes_oasm._warnings import NumericalWarning, warn

Floats = NDArray[np.float64]

_MOST_SWEEPS = 2000
_TOLERANCE = 1e-5  # on the largest move of an item's factors in one sweep, over the largest factor


def factorise(
    user: Any, item: Any, rating: Floats, rank: int, penalty: float
) -> tuple[Floats, Floats]:
    """Return user and item factors U and X. Every position up to the largest must have a rating.

    They minimise the squared error of U X^T on the ratings, plus `penalty` times each row's
    squared norm times its number of ratings. There are no biases. Columns are principal axes,
    largest first, and the start is fixed, so the same ratings give the same factors.
    """
    ratings = scipy.sparse.csr_array((rating, (user, item)))
    rated = scipy.sparse.csr_array((np.ones(len(rating)), (user, item)))
    user_counts, item_counts = rated.sum(axis=1), rated.sum(axis=0)
    items = np.random.default_rng(0).normal(size=(len(item_counts), rank))
    items[:, 0] = np.sqrt(np.abs(rating).mean())
    items[:, 1:] *= 0.1 * items[0, 0]
    for _ in range(_MOST_SWEEPS):
        previous = items
        users = _solve(ratings, rated, items, penalty * user_counts)
        items = _solve(ratings.T, rated.T, users, penalty * item_counts)
        users, items = _balance(users, items, user_counts, item_counts)
        if np.abs(items - previous).max() <= _TOLERANCE * max(np.abs(items).max(), 1e-6):
            break
    else:
        warn(
            f"the factorisation had not converged after {_MOST_SWEEPS} sweeps; "
            "a larger penalty converges faster",
            NumericalWarning,
        )
    return users, items


def _solve(ratings: Any, rated: Any, fixed: Floats, ridge: Floats) -> Floats:
    """Return each row's ridge regression on the fixed factors of what it rated."""
    rank = fixed.shape[1]
    left, right = np.triu_indices(rank)
    grams = np.empty((len(ridge), rank, rank))
    grams[:, left, right] = grams[:, right, left] = rated @ (fixed[:, left] * fixed[:, right])
    grams += ridge[:, None, None] * np.eye(rank)
    return np.linalg.solve(grams, (ratings @ fixed)[..., None])[..., 0]


def _balance(
    users: Floats, items: Floats, user_counts: Floats, item_counts: Floats
) -> tuple[Floats, Floats]:
    """Return the factors of the same product with the least penalty, on its principal axes.

    Sweeps alone take hundreds of rounds to move length between the two sides.
    """
    user_scale, item_scale = np.sqrt(user_counts)[:, None], np.sqrt(item_counts)[:, None]
    user_basis, user_part = np.linalg.qr(users * user_scale)
    item_basis, item_part = np.linalg.qr(items * item_scale)
    left, values, right = np.linalg.svd(user_part @ item_part.T, full_matrices=False)
    users, items = user_basis @ left / user_scale, item_basis @ right.T / item_scale
    lengths = np.sqrt(values) * np.where((items**3).sum(axis=0) < 0, -1, 1)
    padding = ((0, 0), (0, user_part.shape[1] - len(values)))  # with fewer rows than the rank
    return np.pad(users * lengths, padding), np.pad(items * lengths, padding)
