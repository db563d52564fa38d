"""Low-rank factorisation of a sparse rating matrix, by alternating least squares."""

from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from scipy.linalg import orthogonal_procrustes

from bayes_oasm._base.warnings import NumericalWarning, warn

Floats = NDArray[np.float64]

_MOST_SWEEPS = 1000
_TOLERANCE = 1e-9  # on the fall of the loss in one sweep, as a share of the squared ratings
_MOMENTUM = 0.8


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
    start, best, total = items, np.inf, rating @ rating
    for _ in range(_MOST_SWEEPS):
        users, _ = _solve(ratings, rated, start, penalty * user_counts)
        swept, explained = _solve(ratings.T, rated.T, users, penalty * item_counts)
        loss = total - explained + penalty * user_counts @ (users**2).sum(axis=1)
        if loss > best and start is not items:  # the momentum overshot
            start = items
            continue
        previous, items = items, _balance(users, swept, user_counts, item_counts)
        fall, best = best - loss, loss
        if fall <= _TOLERANCE * total:
            break
        # Factors are fixed only up to a rotation, which is no movement to carry on with.
        rotation, _ = orthogonal_procrustes(previous, items)
        start = items + _MOMENTUM * (items - previous @ rotation)
    else:
        warn(
            f"the factorisation had not converged after {_MOST_SWEEPS} sweeps; "
            "a larger penalty converges faster",
            NumericalWarning,
        )
    return _solve(ratings, rated, items, penalty * user_counts)[0], items


def _solve(ratings: Any, rated: Any, fixed: Floats, ridge: Floats) -> tuple[Floats, float]:
    """Return each row's ridge regression on the fixed factors of what it rated.

    The second value is how far that lowers the loss from factors of zero.
    """
    rank = fixed.shape[1]
    left, right = np.triu_indices(rank)
    grams = np.empty((len(ridge), rank, rank))
    grams[:, left, right] = grams[:, right, left] = rated @ (fixed[:, left] * fixed[:, right])
    grams += ridge[:, None, None] * np.eye(rank)
    moments = ratings @ fixed
    solution = np.linalg.solve(grams, moments[..., None])[..., 0]
    return solution, float(np.sum(solution * moments))


def _balance(users: Floats, items: Floats, user_counts: Floats, item_counts: Floats) -> Floats:
    """Return the item factors of the same product with the least penalty, on its principal axes.

    Sweeps alone take hundreds of rounds to move length between the two sides.
    """
    rank, scale = items.shape[1], np.sqrt(item_counts)[:, None]
    basis, part = np.linalg.qr(items * scale)
    squares, axes = np.linalg.eigh(part @ ((users.T * user_counts) @ users) @ part.T)
    balanced = (basis @ axes * np.maximum(squares, 0) ** 0.25 / scale)[:, ::-1]
    balanced *= np.where((balanced**3).sum(axis=0) < 0, -1, 1)
    return np.pad(balanced, ((0, 0), (0, rank - len(squares))))  # with fewer items than the rank
