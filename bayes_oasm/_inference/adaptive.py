"""NUTS with its own step size and mass matrix, for posteriors that no Gaussian describes.

The joint mode of a hierarchical model lies far from its mass, so whitening by the Laplace fit
would mislead. This chain warms up anew whenever the data have changed enough.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.infer.hmc import hmc

from bayes_oasm._base.pytree import pytree, static
from bayes_oasm._base.status import Status
from bayes_oasm._inference.beliefs import FreeChainBelief
from bayes_oasm._inference.model import Model
from bayes_oasm._inference.newton import Gaussian
from bayes_oasm._inference.nuts import fill, growth, renewing
from bayes_oasm._inference.protocol import Inference, Report
from bayes_oasm._inference.rows import Rows

_WARMUP = 300
_GROWTH = 1 / 3  # the share of the observations that may be newer than the last warm-up
_LEAST_ACCEPTANCE = 0.6  # a running mean over about 20 episodes, against a target of 0.9


@pytree
class FreeChain:
    """A ring of draws whose newest is the chain's position, and the kernel's tuning."""

    window: Any
    head: Any
    observations: Any  # how many the last update saw
    tuned_on: Any  # how many the last warm-up saw, or -1 before the first
    step_size: Any
    inverse_mass: Any
    acceptance: Any


@pytree
class AdaptiveInference(Inference):
    """At least `steps` transitions at each update, after a warm-up if one is due."""

    model: Model
    steps: int = static()
    window: int = static()

    def start(self, size: int) -> FreeChain:
        point, never = self.model.start(size).mode, np.float64(-1)
        tuning = np.float64(0.1), np.ones(len(point)), np.float64(1)
        return FreeChain(np.tile(point, (self.window, 1)), np.int64(0), never, never, *tuning)

    def update(self, state: FreeChain, rows: Rows, key: Array) -> tuple[FreeChain, Report]:
        due = (growth(state.tuned_on, rows.total) > _GROWTH) | (
            state.acceptance < _LEAST_ACCEPTANCE
        )
        init, sample = hmc(self.model.potential(rows), algo="NUTS")
        kernel = init(
            state.window[(state.head - 1) % self.window],
            num_warmup=_WARMUP,
            step_size=state.step_size,
            inverse_mass_matrix=state.inverse_mass,
            target_accept_prob=0.9,
            max_tree_depth=8,
            rng_key=key,
        )
        # NumPyro adapts while its count of transitions is below the warm-up's length.
        kernel = kernel._replace(i=jnp.where(due, 0, _WARMUP).astype(kernel.i.dtype))
        count = renewing(growth(state.observations, rows.total), self.steps, self.window)
        start = jnp.where(due, -_WARMUP, state.head)
        end = jnp.where(due, max(self.window, self.steps), state.head + count)
        kernel, window, divergences = fill(sample, kernel, state.window, start, end)
        chain = FreeChain(
            window,
            end % self.window,
            rows.total,
            jnp.where(due, rows.total, state.tuned_on),
            kernel.adapt_state.step_size,
            kernel.adapt_state.inverse_mass_matrix,
            jnp.where(due, 0.9, 0.95 * state.acceptance + 0.05 * kernel.mean_accept_prob),
        )
        status = Status.NOT_CONVERGED.when(~jnp.isfinite(kernel.potential_energy))
        return chain, Report.of(status, divergences)

    def belief(self, state: FreeChain, columns: Array, rows: Rows) -> FreeChainBelief:
        position, fresh = Gaussian(state.window[0], None), min(self.steps, self.window)
        return FreeChainBelief(
            "NUTS", columns, rows, self.model, position, state.window, state.head, fresh
        )
