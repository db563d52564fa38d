"""A posterior fitted afresh to part of a run's history, as ArviZ data."""

from typing import Any

import jax
import numpy as np
import xarray as xr
from scipy.special import expit, log_expit

from bayes_oasm._core.compiled import call, float64
from bayes_oasm._core.keys import RunKeys
from bayes_oasm._core.memory import require_memory
from bayes_oasm._core.status import EXPLANATIONS, Status
from bayes_oasm._inference import refit
from bayes_oasm._inference.choices import NUTS, Laplace
from bayes_oasm._inference.model import Density
from bayes_oasm._inference.rows import Rows
from bayes_oasm._policies import prior_scale_of
from bayes_oasm._results import arviz_bridge
from bayes_oasm._warnings import NumericalWarning, warn


def inference_of(settings: dict[str, Any]) -> Laplace | NUTS:
    """Return a policy's own inference, or else NUTS with the prior that matches its penalty."""
    kind = Laplace if settings.get("inference", {}).get("type") == "Laplace" else NUTS
    return kind(prior_scale=prior_scale_of(settings))


@float64()
def posterior(
    history: xr.Dataset, using: Laplace | NUTS, chains: int, draws: int, seed: int, run: int
) -> Any:
    """Return the posterior given `history`, the results of one policy in one run."""
    features = history["features"].values
    items, states = history["item"].values.ravel(), history["state"].values.ravel()
    require_memory(
        f"{chains} chains of {draws} draws for {len(features)} items and {len(items)} observations",
        chains * draws * (9 * len(items) + 24 * len(features)),
    )
    key = RunKeys.of(seed, run).refit()
    theta, statistics = _sample(features, items, states, using, chains, draws, key)
    logits = theta @ features.T
    chance = expit(logits)
    groups = {"posterior": {"theta": theta, "chance": chance}, "sample_stats": statistics}
    if len(items):
        episode, pick = np.indices(history["item"].shape).reshape(2, -1) + 1
        either = log_expit(np.concatenate([-logits, logits], axis=-1))
        random = np.random.default_rng([seed, run])
        replicated = [random.random((draws, len(items))) < chain[:, items] for chain in chance]
        groups |= {
            "log_likelihood": {"state": either.take(items + len(features) * states, axis=-1)},
            "posterior_predictive": {"state": np.array(replicated, dtype=np.int8)},
            "observed_data": {"state": states.astype(np.int8)},
            "constant_data": {"item": items, "episode": episode, "pick": pick},
        }
    coordinates = {name: history[name].values for name in ("candidate", "feature")}
    dimensions = {"theta": ["feature"], "chance": ["candidate"]}
    dimensions |= {name: ["observation"] for name in ("state", "item", "episode", "pick")}
    return arviz_bridge.build(
        groups, coordinates | {"observation": np.arange(len(items))}, dimensions
    )


def _sample(
    features: Any, items: Any, states: Any, using: Laplace | NUTS, chains: int, draws: int, key: Any
) -> refit.Draws:
    rows = Rows.of(features, items, states)
    density = Density.logistic(using.prior_scale, len(features))
    fit, status = call(refit.fit_afresh, density, rows)
    if status == Status.NOT_POSITIVE_DEFINITE:
        raise ValueError(
            "the posterior cannot be fitted: its Hessian overflows or is singular to rounding. "
            "Rescale the features, or use a smaller prior_scale."
        )
    if status:
        warn(f"posterior: {EXPLANATIONS[Status(int(status))]}", NumericalWarning)
    sampler = refit.nuts_draws if isinstance(using, NUTS) else refit.laplace_draws
    requests = [refit.Request(jax.random.fold_in(key, chain), draws) for chain in range(chains)]
    each = [call(sampler, density, rows, fit, request) for request in requests]
    sampled: refit.Draws = jax.tree.map(lambda *values: np.stack(values), *each)
    if divergences := np.sum(sampled.statistics.get("diverging", 0)):
        warn(
            f"posterior: {divergences} of {chains * draws} NUTS transitions diverged, so the "
            "draws may be biased",
            NumericalWarning,
        )
    return sampled
