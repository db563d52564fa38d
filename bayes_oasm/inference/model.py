"""What the fits ask of a model, and what its vector of parameters, a point, says of the items.

`features_t` is the transpose (d, items) of the features, the layout in which products over the
items vectorise.
"""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array, lax
from jax.tree_util import Partial
from numpyro.infer.util import potential_energy

from bayes_oasm.inference.links import Binomial
from bayes_oasm.inference.newton import Expansion, Gaussian
from bayes_oasm.observations import Batch, Observations
from bayes_oasm.protocols import Seen
from bayes_oasm.runtime.checks import Floats, Integers
from bayes_oasm.runtime.compiler import call

T = TypeVar("T")
ModelFunction = Callable[..., Array]  # a user's, of (features, item, n_items)
ANSWERS = "bayes-oasm/answers"  # the site of the likelihood


class Predictor(abc.ABC):
    """The items' logits and the named sites, as functions of a point."""

    @abc.abstractmethod
    def sites(self, point: Array, features_t: Array) -> dict[str, Array]:
        """Return the value of every latent and deterministic site."""

    @abc.abstractmethod
    def logits(self, point: Array, features_t: Array, items: Array | None = None) -> Array:
        """Return the logit of each column. They are all items in order, unless `items` says."""

    def logits_on_host(
        self, points: Floats, features: Floats, items: Integers | None = None
    ) -> Floats:
        """Return the logits of these rows at each point, as (..., rows)."""
        return at_each(type(self).logits, self, points, features.T, items)

    def sites_on_host(self, points: Floats, features: Floats) -> dict[str, Floats]:
        """Return the value of every site at each point, as (..., the site's shape)."""
        return at_each(type(self).sites, self, points, features.T)


class HasPrior(Predictor):
    """A predictor that knows the prior of its points."""

    @abc.abstractmethod
    def log_prior(self, points: Floats, features: Floats) -> dict[str, Floats]:
        """Return each site's log density at each point, on the host."""

    @abc.abstractmethod
    def prior_points(self, random: np.random.Generator, count: int, size: int) -> Floats | None:
        """Return draws of shape (count, size), or None if the prior cannot be drawn from."""


class Model(HasPrior):
    """The negative log posterior of a NumPyro model, and its predictions."""

    convex: ClassVar[bool] = False  # whether Newton may count on a positive definite Hessian
    block_size: ClassVar[int] = 0  # the rows to take at once, if more than the usual

    @property
    def regularization(self) -> float:
        """The lambda of the Gram matrix (Equation 18)."""
        return 1.0

    @property
    def is_logistic(self) -> bool:
        """Whether this is the built-in model with the logistic link."""
        return False

    def check_site_names(self) -> None:
        """Raise if a posterior could not hold one of the sites under its name."""

    @property
    @abc.abstractmethod
    def title(self) -> str:
        """What messages call the model."""

    @property
    @abc.abstractmethod
    def can_be_whitened(self) -> bool:
        """Whether the posterior is near enough to a Gaussian for NUTS to be whitened by one."""

    @abc.abstractmethod
    def start(self, size: int) -> Gaussian:
        """Return where fits start, for that many features."""

    @abc.abstractmethod
    def declare(self, batch: Batch) -> Array:
        """Declare the latent sites, and return each row's logit."""

    @abc.abstractmethod
    def named(self, point: Array) -> dict[str, Array]:
        """Return the point's unconstrained values by site."""

    def given(self, seen: Seen) -> "Model":
        """Return the model whose logits are those of the user who gave these answers."""
        return self

    def along(
        self, point: Array, directions: Array, features_t: Array, items: Array | None = None
    ) -> Array:
        """Return the logits' derivatives along each direction, as (directions, columns)."""
        derivative = jax.linearize(lambda at: self.logits(at, features_t, items), point)[1]
        return jax.vmap(derivative)(directions)

    def logit_moments(self, fit: Gaussian, features_t: Array) -> tuple[Array, Array]:
        """Return each logit at the Gaussian's centre, and its standard deviation to first order."""
        spread = jnp.sqrt(jnp.sum(self.along(fit.mode, fit.root, features_t) ** 2, axis=0))
        return self.logits(fit.mode, features_t), spread

    def sample_moments(self, points: Array, features_t: Array) -> tuple[Array, Array]:
        """Return each logit's mean and standard deviation over these points."""
        logits = jax.vmap(self.logits, (0, None))(points, features_t)
        return logits.mean(axis=0), logits.std(axis=0, ddof=1)

    def logit_moments_on_host(self, fit: Gaussian, features: Floats) -> tuple[Floats, Floats]:
        """Return what `logit_moments` does, as NumPy arrays."""
        return jax.device_get(call(type(self).logit_moments, self, fit, features.T))

    def movement(self, point: Array, step: Array, batch: Batch) -> Array:
        """Return how far a step moves each observed logit, to first order."""
        moves = self.along(point, step[None], batch.features.T, batch.item)[0]
        return jnp.where(batch.pulls > 0, moves, 0.0)

    def potential(self, observations: Observations) -> Callable[[Array], Array]:
        """Return the negative log posterior given the observations, differentiable once."""

        def total(function: Callable[[Array, Batch, Array], T], point: Array) -> T:
            return observations.sum(
                lambda b: function(point, b, observations.blocks(self.block_size)), self.block_size
            )

        # Reverse mode cannot pass through a loop of unknown length, so sum the gradients.
        @jax.custom_jvp
        def potential(point: Array) -> Array:
            return total(self.batch_energy, point)

        @potential.defjvp
        def potential_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
            (point,), (direction,) = primals, tangents
            value, gradient = total(jax.value_and_grad(self.batch_energy), point)
            return value, gradient @ direction

        return potential

    def gradient(self, point: Array, observations: Observations) -> Array:
        """Return the gradient of the negative log posterior."""
        return jax.grad(self.potential(observations))(point)

    def expansion(self, point: Array, observations: Observations) -> Expansion:
        """Return the negative log posterior at the point, its gradient and its Hessian."""

        def of_batch(batch: Batch) -> Expansion:
            return second_order(
                lambda at: self.batch_energy(at, batch, observations.blocks(self.block_size)), point
            )

        return observations.sum(of_batch, self.block_size)

    def batch_energy(self, point: Array, batch: Batch, blocks: Array) -> Array:
        """Return a batch's negative log likelihood, with one part in `blocks` of the prior's."""

        def joint() -> None:
            with numpyro.handlers.scale(scale=1 / blocks.astype(float)):
                logits = self.declare(batch)
            self.declare_answers(logits, batch)

        return potential_energy(joint, (), {}, self.named(point))

    def declare_answers(self, logits: Array, batch: Batch) -> None:
        """Declare the likelihood of the rows' answers, given what `declare` returned."""
        answers = Binomial(logits, batch.pulls, validate_args=False)
        numpyro.sample(ANSWERS, answers, obs=batch.wins)


def normal_log_density(values: Floats, mean: Floats | float, scale: float) -> Floats:
    """Return each value's log density under N(mean, scale^2)."""
    return -(((values - mean) / scale) ** 2) / 2 - np.log(scale * np.sqrt(2 * np.pi))


def at_each(method: Callable[..., object], model: Predictor, points: Floats, *more: object) -> Any:
    """Return the value of a predictor's method at each point, on the host."""
    values = call(_mapped, Partial(method), model, points.reshape(-1, points.shape[-1]), *more)
    return jax.tree.map(lambda x: np.asarray(x).reshape(points.shape[:-1] + x.shape[1:]), values)


def _mapped(method: Callable[..., T], model: Predictor, points: Array, *more: object) -> T:
    return lax.map(lambda point: method(model, point, *more), points)


def second_order(function: Callable[[Array], Array], point: Array) -> Expansion:
    """Return the function's value, gradient and Hessian at the point."""

    def first_order(point: Array) -> tuple[Array, tuple[Array, Array]]:
        value, gradient = jax.value_and_grad(function)(point)
        return gradient, (value, gradient)

    hessian, (value, gradient) = jax.jacfwd(first_order, has_aux=True)(point)
    return Expansion(value, gradient, hessian)
