"""Whether chains have converged, and whether predicted chances come true.

`Fitted.check`, `calibrate` and an agent's plot all measure by these, and each judges for itself.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from scipy.special import betaincinv, ndtri, stdtrit

from bayes_oasm.observations import Numbers
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.statistics import LEVEL

FEWEST_DRAWS = 50  # in a chain that can be judged
_R_HAT, _ESS = 1.1, 400


class Convergence(NamedTuple):
    """The worst of ArviZ's diagnostics over some quantities, and the divergent transitions."""

    r_hat: float  # NaN for a single chain
    ess_bulk: float
    ess_tail: float
    mcse: float  # of the mean, in standard deviations
    divergences: int


def convergence(statistics: Mapping[str, Numbers], quantities: Iterable[Floats]) -> Convergence:
    """Diagnose a sampler's log density, and these quantities of shape (chains, draws)."""
    from bayes_oasm.runtime import arviz

    each = [arviz.convergence(values) for values in (statistics["lp"], *quantities)]

    def worst(name: str, of_two: np.ufunc) -> float:
        return float(of_two.reduce([one[name] for one in each]))

    return Convergence(
        r_hat=worst("r_hat", np.fmax),
        ess_bulk=worst("ess_bulk", np.fmin),
        ess_tail=worst("ess_tail", np.fmin),
        mcse=worst("mcse", np.fmax),
        divergences=int(np.sum(statistics.get("diverging", 0))),
    )


def unconverged(chances: Floats) -> str:
    """Say what is wrong, if anything, with chains of chances or logits, as (chains, draws, items).

    Unlike `convergence` it takes all items at once, and does not wait for ArviZ to be imported.
    """
    from scipy.stats import rankdata  # which is slow to import

    chains, draws, items = chances.shape
    if draws < FEWEST_DRAWS:
        return ""
    ranks = rankdata(chances.reshape(-1, items), axis=0).reshape(chances.shape)
    normal = ndtri((ranks - 0.5) / (chains * draws))
    apart = np.count_nonzero(~(split_gelman_rubin(normal) <= _R_HAT))
    effective = np.median(effective_sample_size(normal))
    if not apart and effective >= min(_ESS, chains * draws / 5):
        return ""
    return (
        f"the median chance has an effective sample of {effective:,.0f}, and R-hat is above "
        f"{_R_HAT} for {apart} of {items} items"
    )


def reliability(predicted: Floats, hits: Numbers) -> pd.DataFrame:
    """Return the share of hits in each tenth of [0, 1] into which some predictions fell.

    Both arrays have a row for each independent unit, such as a run, and a column for each pick.
    A pick whose prediction is NaN is left out.
    """
    tenths, rows = np.floor(np.clip(10 * predicted, 0, 9)), []
    for tenth in np.unique(tenths[~np.isnan(tenths)]):
        inside = tenths == tenth
        share, error, low, high = share_of_hits((hits & inside).sum(axis=1), inside.sum(axis=1))
        rows.append((predicted[inside].mean(), share, error, inside.sum(), low, high))
    shares = ["observed", "observed_se", "picks", "observed_low", "observed_high"]
    return pd.DataFrame(rows, columns=["predicted", *shares])


class Share(NamedTuple):
    """A share of hits, with its standard error and its interval."""

    share: float
    error: float
    low: float
    high: float


def share_of_hits(hits: Numbers, picks: Numbers) -> Share:
    """Return the share of hits in the picks of some independent units, such as runs.

    The interval is Clopper and Pearson's, for the number of independent picks that would give this
    standard error. That number is at most the picks, and at least the units, which it is taken to
    be if they show no spread.
    """
    total, active = picks.sum(), np.count_nonzero(picks)
    share, tail = hits.sum() / total, (1 - LEVEL) / 2
    squares = np.sum((hits - share * picks) ** 2)  # as for any ratio of totals
    error = np.sqrt(squares * active / (active - 1)) / total if active > 1 else np.nan
    size = total**2 / np.sum(picks**2.0)  # the units, less if a few of them made most picks
    if error > 1e-12:
        independent = min(share * (1 - share) / error**2, total)
        size = max(size, independent * (ndtri(tail) / stdtrit(max(size - 1, 1), tail)) ** 2)
    wins, losses = share * size, (1 - share) * size
    low = betaincinv(wins, losses + 1, tail) if wins else 0.0
    high = betaincinv(wins + 1, losses, 1 - tail) if losses else 1.0
    return Share(share, error, low, high)
