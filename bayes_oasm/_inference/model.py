"""What the fits ask of a model, and the built-in one.

A model's parameters are one unconstrained vector, here called a point. Features of all items come
as `columns` (d, items), the layout in which products over them vectorise.
"""

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.infer.util import potential_energy

from bayes_oasm._base.linalg import norms
from bayes_oasm._base.pytree import pytree, static
from bayes_oasm._inference.binomial import Binomial
from bayes_oasm._inference.links import LINKS, Link
from bayes_oasm._inference.newton import Gaussian
from bayes_oasm._inference.rows import Block, Rows


def logistic(features: Array, item: Array, n_items: int, *, prior_scale: float) -> Array:
    """Declare theta ~ N(0, prior_scale^2 I), and return each row's logit (Equation 9)."""
    prior = dist.Normal(0.0, prior_scale, validate_args=False)
    theta = numpyro.sample("theta", prior.expand([features.shape[1]]).to_event(1))
    return features @ theta


class Model(abc.ABC):
    """The negative log posterior of a NumPyro model, and its predictions."""

    convex: ClassVar[bool] = False  # whether Newton may count on a positive definite Hessian
    block: ClassVar[int] = 0  # the rows to take at once, if more than `Rows` would

    @property
    @abc.abstractmethod
    def regular(self) -> bool:
        """Whether the posterior is near enough to a Gaussian for NUTS to be whitened by one."""

    @abc.abstractmethod
    def start(self, size: int) -> Gaussian:
        """Return where fits start, for that many features."""

    @abc.abstractmethod
    def declare(self, block: Block) -> Array:
        """Declare the latent sites, and return each row's logit."""

    @abc.abstractmethod
    def named(self, point: Array) -> dict[str, Array]:
        """Return the point's unconstrained values by site."""

    @abc.abstractmethod
    def sites(self, point: Array, columns: Array) -> dict[str, Array]:
        """Return the value of every latent and deterministic site."""

    @abc.abstractmethod
    def logits(self, point: Array, columns: Array, items: Array | None = None) -> Array:
        """Return the logit of each column. They are all items in order, unless `items` says."""

    def along(self, point: Array, directions: Array, columns: Array, items: Any = None) -> Array:
        """Return the logits' derivatives along each direction, as (directions, columns)."""
        derivative = jax.linearize(lambda at: self.logits(at, columns, items), point)[1]
        return jax.vmap(derivative)(directions)

    def logit_moments(self, fit: Gaussian, columns: Array) -> tuple[Array, Array]:
        """Return each logit at the Gaussian's centre, and its standard deviation to first order."""
        spread = jnp.sqrt(jnp.sum(self.along(fit.mode, fit.root, columns) ** 2, axis=0))
        return self.logits(fit.mode, columns), spread

    def movement(self, point: Array, step: Array, block: Block) -> Array:
        """Return how far a step moves each observed logit, to first order."""
        moves = self.along(point, step[None], block.features.T, block.item)[0]
        return jnp.where(block.pulls > 0, moves, 0.0)

    def potential(self, rows: Rows) -> Callable[[Array], Array]:
        """Return the negative log posterior given the rows, differentiable once."""

        def total(function: Callable[..., Any], point: Array) -> Any:
            return rows.sum(lambda b: function(point, b, rows.blocks(self.block)), self.block)

        # Reverse mode cannot pass through a loop of unknown length, so sum the gradients.
        @jax.custom_jvp
        def potential(point: Array) -> Array:
            return total(self._share, point)

        @potential.defjvp
        def potential_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
            value, gradient = total(jax.value_and_grad(self._share), primals[0])
            return value, gradient @ tangents[0]

        return potential

    def gradient(self, point: Array, rows: Rows) -> Array:
        """Return the gradient of the negative log posterior."""
        return jax.grad(self.potential(rows))(point)

    def expansion(self, point: Array, rows: Rows) -> tuple[Array, Array, Array]:
        """Return the negative log posterior at the point, its gradient and its Hessian."""

        def of_block(block: Block) -> tuple[Array, Array, Array]:
            return _second_order(lambda at: self._share(at, block, rows.blocks(self.block)), point)

        return rows.sum(of_block, self.block)

    def _share(self, point: Array, block: Block, blocks: Array) -> Array:
        """Return one block's likelihood with an equal share of the prior."""

        def joint() -> None:
            with numpyro.handlers.scale(scale=1 / blocks.astype(float)):
                logits = self.declare(block)
            answers = Binomial(logits, block.pulls, validate_args=False)
            numpyro.sample("_answers", answers, obs=block.wins)

        return potential_energy(joint, (), {}, self.named(point))


@pytree
class GLM(Model):
    """The built-in model, with chances mu(x . theta).

    Samplers take the whole density from its declaration, which is logistic. Newton takes the prior
    from it, and the likelihood's derivatives in closed form, which serves every link.
    """

    prior_scale: float
    link_name: str = static(default="logistic")

    convex: ClassVar[bool] = True

    @property
    def regular(self) -> bool:
        return True

    @property
    def link(self) -> Link:
        return LINKS[self.link_name]

    @property
    def regularization(self) -> float:
        """The paper's lambda."""
        return self.prior_scale**-2

    def start(self, size: int) -> Gaussian:
        return Gaussian.standard(size)

    def declare(self, block: Block) -> Array:
        return logistic(block.features, block.item, 0, prior_scale=self.prior_scale)

    def named(self, point: Array) -> dict[str, Array]:
        return {"theta": point}

    def sites(self, point: Array, columns: Array) -> dict[str, Array]:
        return {"theta": point}

    def logits(self, point: Array, columns: Array, items: Array | None = None) -> Array:
        return point @ columns

    def along(self, point: Array, directions: Array, columns: Array, items: Any = None) -> Array:
        return directions @ columns

    def logit_moments(self, fit: Gaussian, columns: Array) -> tuple[Array, Array]:
        return fit.mode @ columns, norms(fit.root, columns)

    def movement(self, point: Array, step: Array, block: Block) -> Array:
        return block.features @ step

    def gradient(self, point: Array, rows: Any) -> Array:
        def of_block(block: Block) -> Array:
            return self.link.residual(block.features @ point, *block[2:]) @ block.features

        return rows.sum(of_block) + self._prior(point)[1]

    def expansion(self, point: Array, rows: Any) -> tuple[Array, Array, Array]:
        def of_block(block: Block) -> Array:
            features, _, pulls, wins = block
            linear = features @ point
            weighted = features * (pulls * self.link.slope(linear))[:, None]
            parts = [
                function(linear, pulls, wins) for function in (self.link.residual, self.link.loss)
            ]
            return jnp.column_stack([weighted, *parts]).T @ jnp.pad(
                features, ((0, 0), (0, 1)), constant_values=1
            )

        sums = rows.sum(of_block)  # all three in one product
        likelihood = sums[-1, -1], sums[-2, :-1], sums[:-2, :-1]
        return jax.tree.map(jnp.add, likelihood, self._prior(point))

    def _prior(self, point: Array) -> tuple[Array, Array, Array]:
        none = Block(jnp.zeros((0, len(point))), None, None, None)
        return _second_order(
            lambda at: potential_energy(self.declare, (none,), {}, {"theta": at}), point
        )


def _second_order(function: Callable[[Array], Array], point: Array) -> tuple[Array, Array, Array]:
    def first_order(point: Array) -> tuple[Array, tuple[Array, Array]]:
        both = jax.value_and_grad(function)(point)
        return both[1], both

    hessian, (value, gradient) = jax.jacfwd(first_order, has_aux=True)(point)
    return value, gradient, hessian
