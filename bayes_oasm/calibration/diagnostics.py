"""Checks of a posterior: ArviZ's diagnostics, the truth's ranks, and reliability."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from jax import Array
from scipy.linalg import solve_triangular
from scipy.special import betaincinv, ndtri, stdtrit

from bayes_oasm.inference.bayesian import ChainRequest, Draws, gaussian_draws
from bayes_oasm.inference.model import Model
from bayes_oasm.inference.newton import Gaussian
from bayes_oasm.inference.nuts import WhitenedState, nuts_draws
from bayes_oasm.observations import Observations
from bayes_oasm.runtime import arviz
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.compiler import call
from bayes_oasm.statistics import LEVEL, RANK_BAND, RANK_QUANTITIES, reliability_bins

CHAINS = 4
WORST: dict[str, Any] = {"r_hat": np.max, "ess_bulk": np.min, "ess_tail": np.min, "mcse": np.max}


def sample_nuts(
    model: Model, observations: Observations, fit: Gaussian, key: Array, draws: int
) -> Draws:
    """Run four chains. Whitening makes warm-up needless, so they adapt only if they diverged."""
    for adapt in (False, True) if model.can_be_whitened else (True,):
        sampled = jax.device_get(
            call(_chains, model, observations, fit, ChainRequest(key, draws, adapt))
        )
        if not sampled.statistics["diverging"].any():
            break
    return sampled


def sample_laplace(
    model: Model, observations: Observations, fit: Gaussian, key: Array, draws: int
) -> Draws:
    """Draw as often from the Gaussian as the four chains do."""
    request = ChainRequest(key, CHAINS * draws)
    return jax.device_get(call(gaussian_draws, model, observations, fit, request))


def chain_diagnostics(sampled: Draws) -> dict[str, Any]:
    """Diagnose the log density, and the entry of theta on which the chains' means differ most."""
    theta = sampled.points
    apart = theta.mean(axis=1).std(axis=0) / np.maximum(theta.std(axis=(0, 1)), 1e-300)
    checks = [
        arviz.convergence(values)
        for values in (sampled.statistics["lp"], theta[..., apart.argmax()])
    ]
    return {name: pick([check[name] for check in checks]) for name, pick in WORST.items()} | {
        "divergences": int(sampled.statistics["diverging"].sum()),
        "bfmi": arviz.bfmi(sampled.statistics["energy"]).min(),
    }


def _chains(
    model: Model, observations: Observations, fit: Gaussian, request: ChainRequest
) -> Draws:
    def chain(key: Array) -> Draws:
        return nuts_draws(model, observations, fit, ChainRequest(key, request.draws, request.adapt))

    return jax.lax.map(chain, jax.random.split(request.key, CHAINS))


POINTS = np.linspace(0.05, 0.95, 19)
_THINNING = 4  # transitions, after which the chain's draws are nearly independent


def thinned(chain: WhitenedState) -> Floats:
    """Return draws of theta from the window of a policy's chain, newest first."""
    ages = np.arange(0, len(chain.window), _THINNING)
    return chain.points()[(chain.head - 1 - ages) % len(chain.window)]


def ranks_of_truth(
    truth: Floats,
    draws: Floats,
    fit: Gaussian,
    most_picked: Floats,
    run: int,
    random: np.random.Generator,
) -> dict[str, float]:
    """Return the truth's rank in each quantity, spread at random over its step of (0, 1).

    Runs take turns with the entries of theta: those of one run are not independent.
    """
    theta = np.vstack([truth, draws])
    white = solve_triangular(fit.root, (theta - fit.mode).T, lower=True, trans="T").T
    values = theta[:, run % theta.shape[1]], theta @ most_picked, (white**2).sum(axis=1)
    return {
        name: ((x < x[0]).sum() + random.random() * (x == x[0]).sum()) / len(x)
        for name, x in zip(RANK_QUANTITIES, values, strict=True)
    }


def rank_table(ranks: pd.DataFrame) -> pd.DataFrame:
    """Return each ECDF of ranks at `POINTS`, with ArviZ's simultaneous band.

    Over runs, the true theta's rank among draws must be uniform. It stays so under adaptive
    picking, since the picks depend on theta only through the states seen.
    """
    low, high = arviz.ecdf_band(ranks["run"].nunique(), tuple(POINTS), RANK_BAND)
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


def reliability_table(data: xr.Dataset, policies: Sequence[str], episodes: int) -> pd.DataFrame:
    """Return a row for each policy and each tenth of [0, 1] into which its predictions fell."""
    rows, runs = [], data.sizes["run"]
    for policy in policies:
        history = data.sel(policy=policy).isel(episode=slice(episodes))
        predicted, hit = (history[name].values.reshape(runs, -1) for name in ("predicted", "state"))
        bins = reliability_bins(predicted)
        for number in np.unique(bins):
            inside = bins == number
            counts, hits = inside.sum(axis=1), (hit & inside).sum(axis=1)
            observed, error, low, high = share_of_hits(hits, counts)
            rows.append(
                (policy, predicted[inside].mean(), observed, error, counts.sum(), low, high)
            )
    columns = ["predicted", "observed", "observed_se", "picks", "observed_low", "observed_high"]
    return pd.DataFrame(rows, columns=["policy", *columns])


def share_of_hits(hits: Floats, picks: Floats) -> tuple[float, float, float, float]:
    """Return the share of hits in some runs' picks, its standard error, and its interval.

    Runs are the independent units. The interval is Clopper and Pearson's, for the number of
    independent picks that would give this standard error. That number is at most the picks, and at
    least the runs, which it is taken to be if they show no spread.
    """
    total, active = picks.sum(), np.count_nonzero(picks)
    share, tail = hits.sum() / total, (1 - LEVEL) / 2
    squares = np.sum((hits - share * picks) ** 2)  # as for any ratio of totals
    error = np.sqrt(squares * active / (active - 1)) / total if active > 1 else np.nan
    size = total**2 / np.sum(picks**2.0)  # the runs, less if a few of them made most picks
    if error > 1e-12:
        independent = min(share * (1 - share) / error**2, total)
        size = max(size, independent * (ndtri(tail) / stdtrit(max(size - 1, 1), tail)) ** 2)
    wins, losses = share * size, (1 - share) * size
    low = betaincinv(wins, losses + 1, tail) if wins else 0.0
    return share, error, low, betaincinv(wins + 1, losses, 1 - tail) if losses else 1.0
