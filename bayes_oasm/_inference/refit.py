"""Many draws from the posterior of fixed data, for inspection rather than for play."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpyro.infer.hmc import HMCState

from bayes_oasm._core.pytree import pytree, static
from bayes_oasm._inference import newton
from bayes_oasm._inference.model import Density
from bayes_oasm._inference.newton import Gaussian
from bayes_oasm._inference.nuts import STEP_SIZE, whitened_kernel
from bayes_oasm._inference.rows import Rows

_WARMUP, _BURN_IN = 300, 15


class Draws(NamedTuple):
    """One chain: theta (draws, d), and the statistics of each draw under ArviZ's names."""

    theta: Any
    statistics: dict[str, Any]


@pytree
class Request:
    """One chain of `draws` draws. Unless NUTS may `adapt`, it keeps the loop's step size."""

    key: Array
    draws: int = static()
    adapt: bool = static(default=True)


def fit_afresh(density: Density, rows: Rows) -> tuple[Gaussian, Array]:
    """Return the Laplace fit from a cold start, and its status."""
    return newton.fit(density, rows, Gaussian.standard(len(rows.gram)), tolerance=1e-7)


def laplace_draws(density: Density, rows: Rows, fit: Gaussian, request: Request) -> Draws:
    """Draw independently from the Gaussian, with log weights towards the exact posterior."""
    white = jax.random.normal(request.key, (request.draws, len(fit.mode)))
    theta, potential = fit.mode + white @ fit.root, density.potential(rows)
    lp = -lax.map(potential, theta, batch_size=min(request.draws, 200))
    log_weight = lp + potential(fit.mode) + jnp.sum(white**2, axis=1) / 2
    return Draws(theta, {"lp": lp, "log_weight": log_weight})


def nuts_draws(density: Density, rows: Rows, fit: Gaussian, request: Request) -> Draws:
    """Run one NUTS chain from a dispersed start."""
    start_key, chain_key = jax.random.split(request.key)
    init, sample = whitened_kernel(density, rows, fit)
    warmup = _WARMUP if request.adapt else _BURN_IN
    start = init(
        jax.random.uniform(start_key, fit.mode.shape, minval=-2, maxval=2),
        num_warmup=warmup,
        adapt_step_size=request.adapt,
        step_size=STEP_SIZE,
        adapt_mass_matrix=False,
        target_accept_prob=0.95,
        rng_key=chain_key,
    )

    def transition(state: HMCState, _: None) -> tuple[HMCState, Draws]:
        state = sample(state)
        statistics = {
            "lp": -state.potential_energy,
            "energy": state.energy,
            "diverging": state.diverging,
            "acceptance_rate": state.accept_prob,
            "step_size": state.adapt_state.step_size,
            "n_steps": state.num_steps,
            "tree_depth": jnp.frexp(state.num_steps.astype(float))[1],
        }
        return state, Draws(fit.mode + state.z @ fit.root, statistics)

    _, draws = lax.scan(transition, start, length=warmup + request.draws)
    return jax.tree.map(lambda values: values[warmup:], draws)
