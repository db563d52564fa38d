"""The defaults that depend on the scale of the ratings."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayes_oasm._base.warnings import DataWarning, warn
from bayes_oasm.datasets._folders import Place

PAPER_RADIUS = 0.2
FIVE_STAR_PENALTY = 0.14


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


def scale_of(path: Place, ratings: NDArray[np.float64]) -> Scale:
    """Return the ratings' scale, and speak up if they do not look like ratings."""
    levels = np.unique(ratings)
    sizes = np.sort(np.abs(levels))
    if sizes[-1] > 1e6:
        raise ValueError(
            f"{path} has a rating of {sizes[-1]:g}. If that column is a time or an id, add a "
            "header that names the user, item and rating."
        )
    if len(levels) == 1:
        warn(f"the problem is degenerate: every rating in {path} is {levels[0]:g}", DataWarning)
    elif len(levels) > 3 and sizes[-1] > 4 * sizes[-2]:
        odd = max(levels[0], levels[-1], key=abs)
        count = int(np.sum(ratings == odd))
        warn(
            f"{path} has {count:,} rating{'s' * (count > 1)} of {odd:g}, far from all the others. "
            "If that is a slip, or a code for 'not rated', remove those rows.",
            DataWarning,
        )
    return Scale(float(levels[0]), float(levels[-1]), len(levels))


def _end(rating: float) -> float:
    """Return the end of the scale that an extreme rating suggests: 10 for 9.95."""
    return math.copysign(math.ceil(abs(rating)), rating) if abs(rating) > 0.5 else rating
