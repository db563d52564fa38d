"""The built-in model (Equations 9 and 14), and its fit to weighted answers."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.infer.util import potential_energy

from bayes_oasm.inference import newton
from bayes_oasm.inference.links import LINKS, Link
from bayes_oasm.inference.model import Model, normal_log_density, second_order
from bayes_oasm.inference.newton import Expansion, Gaussian
from bayes_oasm.observations import Batch, Observations
from bayes_oasm.runtime.checks import Floats, Integers
from bayes_oasm.runtime.compiler import float64
from bayes_oasm.runtime.component import pytree, static
from bayes_oasm.runtime.linalg import norms, product


def logistic(features: Array, item: Array, n_items: int, *, prior_scale: float) -> Array:
    """Declare theta ~ N(0, prior_scale^2 I), and return each row's logit (Equation 9)."""
    prior = dist.Normal(0.0, prior_scale, validate_args=False)
    theta = numpyro.sample("theta", prior.expand([features.shape[1]]).to_event(1))
    return features @ theta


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
    def can_be_whitened(self) -> bool:
        return True

    @property
    def is_logistic(self) -> bool:
        return self.link_name == "logistic"

    @property
    def title(self) -> str:
        return f"the {self.link_name} model"

    @property
    def link(self) -> Link:
        return LINKS[self.link_name]

    @property
    def regularization(self) -> float:
        """The paper's lambda."""
        return self.prior_scale**-2

    def start(self, size: int) -> Gaussian:
        return Gaussian.standard(size)

    def declare(self, batch: Batch) -> Array:
        return logistic(batch.features, batch.item, 0, prior_scale=self.prior_scale)

    def named(self, point: Array) -> dict[str, Array]:
        return {"theta": point}

    def sites(self, point: Array, features_t: Array) -> dict[str, Array]:
        return {"theta": point}

    def logits(self, point: Array, features_t: Array, items: Array | None = None) -> Array:
        return point @ features_t

    def along(
        self, point: Array, directions: Array, features_t: Array, items: Array | None = None
    ) -> Array:
        return directions @ features_t

    def logit_moments(self, fit: Gaussian, features_t: Array) -> tuple[Array, Array]:
        return fit.mode @ features_t, norms(fit.root, features_t)

    def sample_moments(self, points: Array, features_t: Array) -> tuple[Array, Array]:
        centre = points.mean(axis=0)
        covariance = product((points - centre).T, points - centre) / (len(points) - 1)
        variance = jnp.sum(features_t * product(covariance, features_t), axis=0)
        return centre @ features_t, jnp.sqrt(jnp.maximum(variance, 0))

    def logits_on_host(
        self, points: Floats, features: Floats, items: Integers | None = None
    ) -> Floats:
        return points @ features.T

    def sites_on_host(self, points: Floats, features: Floats) -> dict[str, Floats]:
        return {"theta": points}

    def log_prior(self, points: Floats, features: Floats) -> dict[str, Floats]:
        return {"theta": normal_log_density(points, 0.0, self.prior_scale).sum(axis=-1)}

    def prior_points(self, random: np.random.Generator, count: int, size: int) -> Floats:
        return random.normal(0.0, self.prior_scale, (count, size))

    def logit_moments_on_host(self, fit: Gaussian, features: Floats) -> tuple[Floats, Floats]:
        return features @ fit.mode, np.linalg.norm(features @ fit.root.T, axis=1)

    def movement(self, point: Array, step: Array, batch: Batch) -> Array:
        return batch.features @ step

    def gradient(self, point: Array, observations: Observations | Batch) -> Array:
        def of_batch(batch: Batch) -> Array:
            residuals = self.link.residual(batch.features @ point, batch.pulls, batch.wins)
            return residuals @ batch.features

        return observations.sum(of_batch) + self._prior(point).gradient

    def expansion(self, point: Array, observations: Observations | Batch) -> Expansion:
        size = len(point)
        width = size + 2 + -(size + 2) % 4  # whole vectors of four

        def of_batch(batch: Batch) -> Array:
            features, pulls, wins = batch.features, batch.pulls, batch.wins
            linear = features @ point
            weighted = features * (pulls * self.link.slope(linear))[:, None]
            residual = self.link.residual(linear, pulls, wins)
            loss = self.link.loss(linear, pulls, wins)
            left = jnp.column_stack([weighted, residual, loss])
            left = jnp.pad(left, ((0, 0), (0, width - size - 2)))
            return left.T @ jnp.pad(features, ((0, 0), (0, width - size)), constant_values=1)

        sums = observations.sum(of_batch)  # all three in one product
        likelihood = Expansion(sums[size + 1, size], sums[size, :size], sums[:size, :size])
        return jax.tree.map(jnp.add, likelihood, self._prior(point))

    def _prior(self, point: Array) -> Expansion:
        none = Batch(jnp.zeros((0, len(point))), None, None, None)
        return second_order(
            lambda at: potential_energy(self.declare, (none,), {}, {"theta": at}), point
        )


@dataclass(frozen=True, kw_only=True)
class GLMWithGaussianPrior(GLM):
    """The logistic model, with any Gaussian as its prior."""

    prior_mean: Array
    prior_precision: Array

    def _prior(self, point: Array) -> Expansion:
        offset, precision = point - self.prior_mean, self.prior_precision
        return Expansion(offset @ precision @ offset / 2, precision @ offset, precision)


def fit_logistic(
    features: Array,
    pulls: Array,
    wins: Array,
    *,
    prior_mean: Array | float = 0.0,
    prior_scale: Array | float = 1.0,
    start: Array | None = None,
) -> Gaussian:
    """Fit the logistic model to weighted answers by Newton's method, in JAX.

    Parameters
    ----------
    features : array, shape (rows, d)
    pulls, wins : arrays, shape (rows,)
        Each row's total weight, and the weight of its hits. They need not be whole, and perturbed
        wins may lie outside 0 to `pulls`.
    prior_mean, prior_scale : numbers, or arrays of shape (d,)
        The prior is N(prior_mean, diag(prior_scale^2)).
    start : array, shape (d,), optional
        Where the search starts, such as the last mode. The default is the prior's mean.

    Returns
    -------
    Gaussian
        The Laplace approximation, whose `mode` is the regularised MLE (Equation 15). It is NaN if
        the fit failed, which `compare` then reports as a NaN index.
    """
    with float64():
        features, pulls, wins = (jnp.asarray(x, float) for x in (features, pulls, wins))
        ones = jnp.ones(features.shape[1])
        mean, precision = prior_mean * ones, jnp.diag(ones / jnp.square(prior_scale * ones))
        model = GLMWithGaussianPrior(1.0, prior_mean=mean, prior_precision=precision)
        first = Gaussian(mean if start is None else start * ones, jnp.zeros_like(precision))
        fit, status = newton.fit(model, Batch(features, None, pulls, wins), first)
        return jax.tree.map(lambda part: jnp.where(status == 0, part, jnp.nan), fit)
