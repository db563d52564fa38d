"""Simulation-based calibration: over runs, the true theta's rank among draws must be uniform.

It stays so under adaptive picking, since picks depend on theta only through the states seen.
"""

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from bayes_oasm._base import arviz_bridge
from bayes_oasm._base.checks import Floats
from bayes_oasm._inference.chains import WhitenedState
from bayes_oasm._inference.newton import Gaussian
from bayes_oasm._statistics import RANK_BAND, RANK_QUANTITIES

POINTS = np.linspace(0.05, 0.95, 19)
_THINNING = 4  # transitions, after which the chain's draws are nearly independent


def thinned(chain: WhitenedState) -> Floats:
    """Return draws of theta from the window of a policy's chain, newest first."""
    ages = np.arange(0, len(chain.window), _THINNING)
    return chain.points()[(chain.head - 1 - ages) % len(chain.window)]


def of_truth(
    truth: Floats,
    draws: Floats,
    fit: Gaussian,
    favourite: Floats,
    run: int,
    random: np.random.Generator,
) -> dict[str, float]:
    """Return the truth's rank in each quantity, spread at random over its step of (0, 1).

    Runs take turns with the entries of theta: those of one run are not independent.
    """
    theta = np.vstack([truth, draws])
    white = fit.whiten(theta, solve_triangular)
    values = theta[:, run % theta.shape[1]], theta @ favourite, (white**2).sum(axis=1)
    return {
        name: ((x < x[0]).sum() + random.random() * (x == x[0]).sum()) / len(x)
        for name, x in zip(RANK_QUANTITIES, values, strict=True)
    }


def table(ranks: pd.DataFrame) -> pd.DataFrame:
    """Return each ECDF of ranks at `POINTS`, with ArviZ's simultaneous band."""
    low, high = arviz_bridge.ecdf_band(ranks["run"].nunique(), tuple(POINTS), RANK_BAND)
    keys = ["policy", "source", "episode", "quantity"]
    parts = [
        pd.DataFrame(
            dict(zip(keys, key, strict=True))
            | {"rank": POINTS, "ecdf": (group.to_numpy()[:, None] <= POINTS).mean(axis=0)}
            | {"low": low, "high": high}
        )
        for key, group in ranks.groupby(keys, sort=False)["rank"]
    ]
    frame = pd.concat(parts, ignore_index=True)
    return frame.assign(outside=~frame["ecdf"].between(frame["low"] - 1e-9, frame["high"] + 1e-9))
