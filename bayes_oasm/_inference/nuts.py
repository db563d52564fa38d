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
from jax.scipy.linalg import solve_triangular
from numpyro.infer.hmc import HMCState, hmc

from bayes_oasm._core.pytree import pytree, static
from bayes_oasm._inference import newton
from bayes_oasm._inference.beliefs import ChainBelief
from bayes_oasm._inference.model import Density
from bayes_oasm._inference.newton import Gaussian
from bayes_oasm._inference.protocol import Report
from bayes_oasm._inference.rows import Rows

STEP_SIZE = 0.5
_TREE_DEPTH = 6
# The window is renewed at least once while the observations grow by this share.
_STALEST = 0.25


def whitened_kernel(
    density: Density, rows: Rows, fit: Gaussian
) -> tuple[Callable[..., HMCState], Callable[[HMCState], HMCState]]:
    """Return NumPyro's `init` and `sample` for z, where theta = mode + z @ root."""
    potential = density.potential(rows)
    return hmc(lambda white: potential(fit.mode + white @ fit.root), algo="NUTS")


@pytree
class Chain:
    """The Laplace fit, and a ring of whitened draws whose newest is the chain's position."""

    fit: Gaussian
    window: Any  # (draws, d)
    head: Any  # where the next draw goes
    observations: Any  # how many the last update saw, or -1 before the first


@pytree
class NutsInference:
    """At least `steps` transitions at each update, and more while the posterior changes fast."""

    density: Density
    steps: int = static()
    window: int = static()

    def start(self, size: int) -> Chain:
        window = np.zeros((self.window, size))
        return Chain(Gaussian.standard(size), window, np.int64(0), np.float64(-1))

    def update(self, state: Chain, rows: Rows, key: Array) -> tuple[Chain, Report]:
        fit, status = newton.fit(self.density, rows, state.fit)
        init, sample = whitened_kernel(self.density, rows, fit)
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

        def transition(place: Array, carry: tuple[HMCState, Array, Array]) -> Any:
            kernel, window, divergences = carry
            kernel = sample(kernel)
            window = window.at[place % self.window].set(kernel.z)
            return kernel, window, divergences + kernel.diverging

        end = state.head + self._transitions(state, fit, rows.total)
        _, window, divergences = lax.fori_loop(
            state.head, end, transition, (kernel, state.window, jnp.int32(0))
        )
        return Chain(fit, window, end % self.window, rows.total), Report.of(status, divergences)

    def belief(self, state: Chain, columns: Array, rows: Rows) -> ChainBelief:
        fresh = min(self.steps, self.window)
        return ChainBelief(columns, state.fit.mode, state.fit.root, state.window, state.head, fresh)

    def _transitions(self, state: Chain, fit: Gaussian, observations: Array) -> Array:
        """Whitening keeps old draws right in place and scale, but not in skew: so renew them."""
        growth = (observations - state.observations) / jnp.maximum(observations, 1)
        # The mode's mean squared move in old standard deviations. It is about the growth, unless
        # the new observations were a surprise.
        move = solve_triangular(state.fit.root, fit.mode - state.fit.mode, lower=True, trans="T")
        renewal = jnp.minimum(jnp.fmax(growth, jnp.mean(move**2)) / _STALEST, 1)
        return jnp.maximum(jnp.ceil(renewal * self.window).astype(int), self.steps)
