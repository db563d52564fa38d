"""Draws from one history's posterior, and ArviZ's diagnostics of them."""

from typing import Any

import jax
import numpy as np
from jax import Array

from bayes_oasm._base import arviz_bridge
from bayes_oasm._base.compile import call
from bayes_oasm._inference.bayesian import ChainRequest, Draws, gaussian_draws
from bayes_oasm._inference.chains import nuts_draws
from bayes_oasm._inference.model import Model
from bayes_oasm._inference.newton import Gaussian
from bayes_oasm.observations import Observations

CHAINS = 4
WORST: dict[str, Any] = {"r_hat": np.max, "ess_bulk": np.min, "ess_tail": np.min, "mcse": np.max}


def nuts(model: Model, observations: Observations, fit: Gaussian, key: Array, draws: int) -> Draws:
    """Run four chains. Whitening makes warm-up needless, so they adapt only if they diverged."""
    for adapt in (False, True) if model.regular else (True,):
        sampled = jax.device_get(
            call(_chains, model, observations, fit, ChainRequest(key, draws, adapt))
        )
        if not sampled.statistics["diverging"].any():
            break
    return sampled


def laplace(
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
        arviz_bridge.convergence(values)
        for values in (sampled.statistics["lp"], theta[..., apart.argmax()])
    ]
    return {name: pick([check[name] for check in checks]) for name, pick in WORST.items()} | {
        "divergences": int(sampled.statistics["diverging"].sum()),
        "bfmi": arviz_bridge.bfmi(sampled.statistics["energy"]).min(),
    }


def _chains(
    model: Model, observations: Observations, fit: Gaussian, request: ChainRequest
) -> Draws:
    def chain(key: Array) -> Draws:
        return nuts_draws(model, observations, fit, ChainRequest(key, request.draws, request.adapt))

    return jax.vmap(chain)(jax.random.split(request.key, CHAINS))
