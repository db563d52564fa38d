"""Features for items that have none: from ratings, or from the links between the items."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from scipy.linalg import orthogonal_procrustes

from bayes_oasm.reporting.text import counted
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.status import DataWarning, NumericalWarning, warn

FIVE_STAR_PENALTY = 0.14
USE_CLICKS = "For pairs with no rating, use --clicks (datasets.clicks in Python)."

_TOPS = (1, 5, 10, 100)  # of the usual scales
_MOST_SWEEPS = 1000
_TOLERANCE = 1e-9  # on the fall of the loss in one sweep, as a share of the squared ratings
_MOMENTUM = 0.8

_SPECTRAL_SWEEPS = 100


def factorise(
    user: NDArray[np.integer], item: NDArray[np.integer], rating: Floats, rank: int, penalty: float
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


def _solve(
    ratings: scipy.sparse.sparray, rated: scipy.sparse.sparray, fixed: Floats, ridge: Floats
) -> tuple[Floats, float]:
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


class Scale(NamedTuple):
    """The lowest and highest rating, and how many different ones there are."""

    low: float
    high: float
    levels: int

    @property
    def five_stars(self) -> bool:
        """Whether the paper's constants apply."""
        return self.low >= 0 and 4 < self.high <= 5

    @property
    def penalty(self) -> float:
        """The five-star penalty, stretched so that stretched ratings give stretched factors."""
        end = max(_end(self.low), _end(self.high), key=abs)
        return float(f"{FIVE_STAR_PENALTY * abs(end or 5) / 5:.3g}")

    @property
    def threshold(self) -> float:
        """Where four stars lie: at 4/5 of 0 to 5, and at 3/4 of a scale with two ends, 1 to 5."""
        low, high = _end(self.low), _end(self.high)
        if self.levels == 2 and not self.five_stars:
            value = (self.low + self.high) / 2
        else:
            value = 0.8 * high if low >= 0 else low + 0.75 * (high - low)
        return float(f"{value:.6g}")


def scale_of(source: str, ratings: Floats) -> Scale:
    """Return the ratings' scale. Stray values at its ends do not move it, and are announced."""
    levels, counts = np.unique(ratings, return_counts=True)
    if len(levels) == 1:
        cause = f"every rating in {source} is {levels[0]:g}"
        warn(f"the problem is degenerate: {cause}. {USE_CLICKS}", DataWarning)
    # Each end is judged without the strays of the other.
    kept = np.arange(len(levels))
    for order in (-1, 1, -1, 1):
        kept = kept[::order][_strays(levels[kept][::order], counts[kept][::order]) :][::order]
    scale = Scale(float(levels[kept[0]]), float(levels[kept[-1]]), len(kept))
    if count := int(counts.sum() - counts[kept].sum()):
        values = " or ".join(f"{level:g}" for level in np.delete(levels, kept))
        warn(
            f"{source} has {counted(count, 'rating')} of {values}, far from the scale of "
            f"the others, {scale.low:g} to {scale.high:g}, which the defaults follow. If that is "
            "a slip, or a code for 'not rated', remove those rows.",
            DataWarning,
        )
    return scale


def _strays(levels: Floats, counts: NDArray[np.intp]) -> int:
    """Return how many of the first levels, which are the lowest or the highest, are off scale."""
    for number in range(min(3, len(levels) - 2), 0, -1):
        stray, rest, count = levels[number - 1], levels[number:], counts[:number].sum()
        rare = count <= 0.01 * counts.sum() or (count == 1 and counts.sum() >= 30)
        if stray < rest[0]:
            off = stray < 0 <= rest[0] and (rare or (number == 1 and rest[-1] in _TOPS[1:]))
        else:  # the top of a scale is much commoner than a slip beyond it
            beyond = rest[0] in _TOPS or stray > 1.5 * rest[0] > 0
            off = rare and beyond and counts[number] >= 5 * count
        far = len(rest) > 2 and abs(stray) > 4 * np.abs(rest).max() and (rare or number == 1)
        if off or far:
            return number
    return 0


def _end(rating: float) -> float:
    """Return the end of the scale that an extreme rating suggests: 10 for 9.95."""
    return math.copysign(math.ceil(abs(rating)), rating) if abs(rating) > 0.5 else rating


def spectral(multiply: Callable[[Floats], Floats], items: int, count: int) -> Floats:
    """Return each item's direction among a matrix's leading eigenvectors, after the first.

    `multiply` applies the matrix, which is positive semidefinite. A fixed number of orthogonal
    iterations finds them: unlike a solver's answer, theirs is unique and prompt where eigenvalues
    tie.
    """
    vectors = np.random.default_rng(0).normal(size=(items, count + 1))
    for _ in range(_SPECTRAL_SWEEPS):
        vectors, upper = np.linalg.qr(multiply(vectors))
        vectors *= np.sign(upper.diagonal())
    vectors *= np.where((vectors**3).sum(axis=0) < -1e-9, -1, 1)
    # A row's length mostly repeats the degree. Rows near zero, off the main component, stay so.
    squares = (vectors**2).sum(axis=1, keepdims=True)
    directions = (vectors / np.sqrt(squares + 0.01 * squares.mean()))[:, 1:]
    return np.pad(directions, ((0, 0), (0, count - directions.shape[1])))
