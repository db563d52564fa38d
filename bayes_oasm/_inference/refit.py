"""Many draws from the posterior of fixed data, for inspection rather than for play."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.infer.hmc import HMCState

from bayes_oasm._base.checks import Floats
from bayes_oasm._base.compile import call
from bayes_oasm._base.pytree import pytree, static
from bayes_oasm._inference import newton, variational
from bayes_oasm._inference.model import GLM, Model
from bayes_oasm._inference.newton import Gaussian
from bayes_oasm._inference.nuts import STEP_SIZE, whitened_kernel
from bayes_oasm._inference.rows import Rows

_LONG_WARMUP, _WARMUP, _BURN_IN = 600, 300, 15


class Draws(NamedTuple):
    """One chain: points (draws, size), and the statistics of each draw under ArviZ's names."""

    points: Any
    statistics: dict[str, Any]


@pytree
class Request:
    """One chain of `draws` draws. Unless NUTS may `adapt`, it keeps the loop's step size."""

    key: Array
    draws: int = static()
    adapt: bool = static(default=True)


def fit_afresh(model: Model, rows: Rows) -> tuple[Gaussian, Array]:
    """Return the Laplace fit from a cold start, and its status."""
    return newton.fit(model, rows, model.start(len(rows.gram)), tolerance=1e-7)


def vary_afresh(model: Model, rows: Rows, key: Array) -> tuple[Gaussian, Array]:
    """Return the variational fit from a cold start, and its status."""
    return variational.refine(model, rows, model.start(len(rows.gram)), key, 10, 300, cool=0.5)


def gaussian_draws(model: Model, rows: Rows, fit: Gaussian, request: Request) -> Draws:
    """Draw independently from the Gaussian, with log weights towards the exact posterior."""
    white = jax.random.normal(request.key, (request.draws, len(fit.mode)))
    theta, potential = fit.mode + white @ fit.root, model.potential(rows)
    lp = -lax.map(potential, theta, batch_size=min(request.draws, 200))
    log_weight = lp + potential(fit.mode) + jnp.sum(white**2, axis=1) / 2
    return Draws(theta, {"lp": lp, "log_weight": log_weight})


def nuts_draws(model: Model, rows: Rows, fit: Gaussian, request: Request) -> Draws:
    """Run one NUTS chain from a dispersed start. An irregular model adapts its mass matrix."""
    start_key, chain_key = jax.random.split(request.key)
    init, sample = whitened_kernel(model, rows, fit)
    warmup = (_WARMUP if request.adapt else _BURN_IN) if model.regular else _LONG_WARMUP
    start = init(
        jax.random.uniform(start_key, fit.mode.shape, minval=-2, maxval=2),
        num_warmup=warmup,
        adapt_step_size=request.adapt or not model.regular,
        step_size=STEP_SIZE,
        adapt_mass_matrix=not model.regular,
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


def logits_at(model: Model, points: Floats, features: Floats, items: Any = None) -> Floats:
    """Return the logits of these rows at each point, as (..., rows)."""
    if isinstance(model, GLM):
        return points @ features.T
    return _at_each(_logits, model, points, features.T, items)


def sites_at(model: Model, points: Floats, features: Floats) -> dict[str, Floats]:
    """Return the value of every site at each point, as (..., the site's shape)."""
    return (
        {"theta": points} if isinstance(model, GLM) else _at_each(_sites, model, points, features.T)
    )


def logit_moments(model: Model, fit: Gaussian, features: Floats) -> tuple[Floats, Floats]:
    """Return each item's logit at the mode, and its standard deviation to first order."""
    if isinstance(model, GLM):
        return features @ fit.mode, np.linalg.norm(features @ fit.root.T, axis=1)
    return jax.device_get(call(Model.logit_moments, model, fit, features.T))


def _at_each(function: Any, model: Model, points: Floats, *more: Any) -> Any:
    values = call(function, model, points.reshape(-1, points.shape[-1]), *more)
    return jax.tree.map(lambda x: np.asarray(x).reshape(points.shape[:-1] + x.shape[1:]), values)


def _logits(model: Model, points: Array, columns: Array, items: Array | None) -> Array:
    return lax.map(lambda point: model.logits(point, columns, items), points)


def _sites(model: Model, points: Array, columns: Array) -> dict[str, Array]:
    return lax.map(lambda point: model.sites(point, columns), points)
