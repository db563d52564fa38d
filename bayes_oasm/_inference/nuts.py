"""NumPyro's NUTS kernel, on a chain that lives on between episodes.

The chain moves in coordinates whitened by the Laplace fit, where the posterior is close to a
standard normal whatever the data. So one step size serves with no warm-up, and the position
and the window of draws follow the posterior as it moves and shrinks.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.infer.hmc import HMCState, hmc

from bayes_oasm._base.pytree import pytree, static
from bayes_oasm._inference import newton
from bayes_oasm._inference.beliefs import ChainBelief
from bayes_oasm._inference.model import Model
from bayes_oasm._inference.newton import Gaussian
from bayes_oasm._inference.protocol import Inference, Report
from bayes_oasm._inference.rows import Rows

STEP_SIZE = 0.5
_TREE_DEPTH = 6
# The window is renewed at least once while the observations grow by this share.
_STALEST = 0.25


def whitened_kernel(
    model: Model, rows: Rows, fit: Gaussian
) -> tuple[Callable[..., HMCState], Callable[[HMCState], HMCState]]:
    """Return NumPyro's `init` and `sample` for z, where theta = mode + z @ root."""
    potential = model.potential(rows)
    return hmc(lambda white: potential(fit.mode + white @ fit.root), algo="NUTS")


def fill(
    sample: Callable[[HMCState], HMCState], kernel: HMCState, ring: Array, start: Array, end: Array
) -> tuple[HMCState, Array, Array]:
    """Write a draw to each place of the ring from `start` to `end`, and count the divergences.

    Places below 0 are warm-up, whose divergences do not count.
    """

    def transition(place: Array, carry: tuple[HMCState, Array, Array]) -> Any:
        kernel, ring, divergences = carry
        kernel = sample(kernel)
        ring = ring.at[place % len(ring)].set(kernel.z)
        return kernel, ring, divergences + (kernel.diverging & (place >= 0))

    return lax.fori_loop(start, end, transition, (kernel, ring, jnp.int32(0)))


@pytree
class Chain:
    """The Laplace fit, and a ring of whitened draws whose newest is the chain's position."""

    fit: Gaussian
    window: Any  # (draws, d)
    head: Any  # where the next draw goes
    observations: Any  # how many the last update saw, or -1 before the first

    def points(self) -> Any:
        return self.fit.mode + self.window @ self.fit.root


@pytree
class NutsInference(Inference):
    """At least `steps` transitions at each update, and more while the posterior changes fast."""

    model: Model
    steps: int = static()
    window: int = static()

    def start(self, size: int) -> Chain:
        fit = self.model.start(size)
        window = np.zeros((self.window, len(fit.mode)))
        return Chain(fit, window, np.int64(0), np.float64(-1))

    def update(self, state: Chain, rows: Rows, key: Array) -> tuple[Chain, Report]:
        fit, status = newton.fit(self.model, rows, state.fit)
        init, sample = whitened_kernel(self.model, rows, fit)
        # `init` computes the energy and gradient anew. Those of the last episode belong to
        # other data, and would bias the draws.
        kernel = init(
            state.window[(state.head - 1) % self.window],
            num_warmup=0,
            step_size=STEP_SIZE,
            adapt_step_size=False,
            adapt_mass_matrix=False,
            max_tree_depth=_TREE_DEPTH,
            rng_key=key,
        )

        end = state.head + self._transitions(state, fit, rows.total)
        _, window, divergences = fill(sample, kernel, state.window, state.head, end)
        return Chain(fit, window, end % self.window, rows.total), Report.of(status, divergences)

    def belief(self, state: Chain, columns: Array, rows: Rows) -> ChainBelief:
        fresh = min(self.steps, self.window)
        return ChainBelief(
            "NUTS", columns, rows, self.model, state.fit, state.window, state.head, fresh
        )

    def _transitions(self, state: Chain, fit: Gaussian, observations: Array) -> Array:
        """Whitening keeps old draws right in place and scale, but not in skew: so renew them."""
        # The mode's mean squared move in old standard deviations. It is about the growth, unless
        # the new observations were a surprise.
        move = jnp.mean(state.fit.whiten(fit.mode) ** 2)
        change = jnp.fmax(growth(state.observations, observations), move)
        return renewing(change, self.steps, self.window)


def growth(before: Array, now: Array) -> Array:
    """Return the share of the observations that are new."""
    return (now - before) / jnp.maximum(now, 1)


def renewing(change: Array, steps: int, window: int) -> Array:
    """Return how many transitions keep the window fresh after the posterior changed that much."""
    return jnp.maximum(jnp.ceil(jnp.minimum(change / _STALEST, 1) * window).astype(int), steps)
