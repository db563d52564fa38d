"""The paper's preference elicitation problem (Section 4.1), from a ratings file."""

import numpy as np
import pandas as pd

from bayes_oasm._core import checks
from bayes_oasm._core.files import PathLike, as_path
from bayes_oasm._core.memory import require_memory
from bayes_oasm._objectives.coverage import Coverage
from bayes_oasm._problem import Problem
from bayes_oasm._states.kinds import PopulationStates
from bayes_oasm._warnings import DataWarning, warn
from bayes_oasm.datasets._factorise import factorise
from bayes_oasm.datasets._neighbours import PAPER_MISS, within
from bayes_oasm.datasets._ratings_file import read_ratings

_LARGEST_USER_NORM = 5.0  # Equation 25


def ratings(
    path: PathLike,
    *,
    items: int = 500,
    rank: int = 10,
    budget: int = 5,
    threshold: float = 4.0,
    radius: float = 0.2,
    penalty: float = 0.14,
) -> Problem:
    """Build the paper's movie problem from a file of users, items and ratings.

    The ratings of the most rated items are factorised, and scaled so that the largest user norm
    is 5. An item's factors are its features. Each episode meets one user, who likes the items
    whose predicted rating is above `threshold`. An item covers those within `radius` of it, and
    a miss earns 0.1 (Equation 26). The defaults are for ratings of up to 5 stars.

    Parameters
    ----------
    path : str or Path
        Delimited text, with the user, item and rating in its first three columns, or named by
        a header. If a user rates an item twice, the last row counts.
    items : int
        How many of the most rated items to keep, at most. Ties go by id.
    rank : int
        The number of latent factors, d.
    budget : int
    threshold, radius : float
    penalty : float, above 0
        The factorisation's ridge penalty per rating. The paper does not give one, and its
        figures depend strongly on it.

    Warns
    -----
    DataWarning
        If nearly all states are alike, or if items cover only themselves or nearly everything.
    """
    items, rank = checks.integer("items", items, 1), checks.integer("rank", rank, 1)
    budget, threshold = checks.integer("budget", budget, 1), checks.number("threshold", threshold)
    radius, penalty = checks.number("radius", radius, 0), checks.positive("penalty", penalty)
    path = as_path(path)
    read = read_ratings(path)
    if np.abs(read.rating).max() > 1e6:
        raise ValueError(
            f"{path} has a rating of {np.abs(read.rating).max():g}. If that column is a time or "
            "an id, add a header that names the user, item and rating."
        )

    chosen = np.sort(np.argsort(-np.bincount(read.item), kind="stable")[:items])
    if budget > len(chosen):
        raise ValueError(f"budget is {budget}, but only {len(chosen)} items are taken from {path}")
    kept = np.isin(read.item, chosen)
    people, user = np.unique(read.user[kept], return_inverse=True)
    require_memory(
        f"{len(people)} users and {len(chosen)} items at rank {rank}",
        32 * len(people) * len(chosen) + 24 * (len(people) + len(chosen)) * rank**2,
    )
    item = np.searchsorted(chosen, read.item[kept])
    users, features = factorise(user, item, read.rating[kept], rank, penalty)
    likes = users @ features.T > threshold
    features = features * np.linalg.norm(users, axis=1).max() / _LARGEST_USER_NORM

    covers = within(features, radius)
    _warn_if_degenerate(likes.mean(), covers.nnz / len(chosen), len(chosen), threshold, radius)
    table = pd.DataFrame(features, index=[read.item_ids[place] for place in chosen])
    return Problem(table, Coverage(covers, miss=PAPER_MISS), budget, PopulationStates(likes))


def _warn_if_degenerate(
    liked: float, covered: float, items: int, threshold: float, radius: float
) -> None:
    if not 0.02 <= liked <= 0.85:
        warn(
            f"the problem is degenerate: {liked:.0%} of predicted ratings are above the threshold "
            f"of {threshold:g}. Set a threshold that suits the file's scale.",
            DataWarning,
        )
    if not 1.2 <= covered <= 0.8 * items:
        warn(
            f"the problem is degenerate: within the radius of {radius:g}, an item covers "
            f"{covered:.1f} of {items} items on average, itself included. "
            f"Set a {'larger' if covered < 1.2 else 'smaller'} radius.",
            DataWarning,
        )
