import numpy as np


def share_inside(ranks, runs):
    """Return how often the ECDF of so many uniform ranks lies wholly in the table's band."""
    band = ranks.drop_duplicates("rank")
    points, low, high = (band[name].to_numpy() for name in ("rank", "low", "high"))
    counts = np.random.default_rng(1).multinomial(runs, np.diff([0, *points, 1]), 200_000)
    ecdf = counts.cumsum(axis=1)[:, :-1] / runs
    return ((low - 1e-9 <= ecdf) & (ecdf <= high + 1e-9)).all(axis=1).mean()
