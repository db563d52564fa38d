"""The state model, declared once in NumPyro, and the density that every fit takes from it."""

from collections.abc import Callable
from typing import Any

import jax
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.tree_util import Partial
from numpyro.infer.util import potential_energy

from bayes_oasm._core.pytree import pytree, static
from bayes_oasm._inference.binomial import Binomial
from bayes_oasm._inference.rows import Block, Rows


def logistic(features: Array, item: Array, n_items: int, *, prior_scale: float) -> Array:
    """Declare theta ~ N(0, prior_scale^2 I), and return each row's logit (Equation 9)."""
    prior = dist.Normal(0.0, prior_scale, validate_args=False)
    theta = numpyro.sample("theta", prior.expand([features.shape[1]]).to_event(1))
    return features @ theta


@pytree
class Density:
    """The negative log posterior of a NumPyro model, as a function of theta."""

    model: Callable[[Array, Array, int], Array]
    items: int = static()

    @classmethod
    def logistic(cls, prior_scale: float, items: int) -> "Density":
        return cls(Partial(logistic, prior_scale=prior_scale), items)

    def potential(self, rows: Rows) -> Callable[[Array], Array]:
        """Return the negative log posterior given the rows, differentiable once."""

        # Reverse mode cannot pass through a loop of unknown length, so sum the gradients.
        @jax.custom_jvp
        def potential(theta: Array) -> Array:
            return rows.sum(lambda block: self._share(theta, block, rows.blocks))

        @potential.defjvp
        def potential_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
            value, gradient = rows.sum(
                lambda block: jax.value_and_grad(self._share)(primals[0], block, rows.blocks)
            )
            return value, gradient @ tangents[0]

        return potential

    def expansion(self, theta: Array, rows: Rows) -> tuple[Array, Array, Array]:
        """Return the negative log posterior at theta, its gradient and its Hessian."""

        def of_block(block: Block) -> tuple[Array, Array, Array]:
            def first_order(theta: Array) -> tuple[Array, tuple[Array, Array]]:
                value, gradient = jax.value_and_grad(self._share)(theta, block, rows.blocks)
                return gradient, (value, gradient)

            hessian, (value, gradient) = jax.jacfwd(first_order, has_aux=True)(theta)
            return value, gradient, hessian

        return rows.sum(of_block)

    def _share(self, theta: Array, block: Block, blocks: Array) -> Array:
        """Return one block's likelihood with an equal share of the prior."""

        def joint() -> None:
            with numpyro.handlers.scale(scale=1 / blocks.astype(float)):
                logits = self.model(block.features, block.item, self.items)
            numpyro.sample(
                "wins", Binomial(logits, block.pulls, validate_args=False), obs=block.wins
            )

        return potential_energy(joint, (), {}, {"theta": theta})
