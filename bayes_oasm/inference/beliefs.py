"""Beliefs that come from a model: by a Gaussian fit of its parameters, or by draws of them."""

import abc
from typing import TypeGuard, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name
from jax.scipy.special import ndtr, ndtri
from scipy.special import expit

from bayes_oasm.inference.glm import GLM
from bayes_oasm.inference.mixture import Mixture
from bayes_oasm.inference.model import Model
from bayes_oasm.inference.newton import Gaussian
from bayes_oasm.observations import Observations
from bayes_oasm.protocols import Belief, NotOffered, Seen
from bayes_oasm.runtime.component import evolve, overrides
from bayes_oasm.runtime.linalg import norms
from bayes_oasm.runtime.random import below, normal, uniform_at

# Labels in traced code, by which a policy finds out what its index asks of a set of draws.
SUMMARY, DRAW = "summary of draws", "draw among "
# The quadratures of `chance_moments`.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(16)
_STEPS = np.arange(-20.0, 21.0)
_DENSITY = expit(_STEPS) * expit(-_STEPS)
_WIDE = 1.2  # the logit's standard deviation, past which Gauss-Hermite's error nears 1e-6


class ModelBelief(Belief):
    """A belief about a model's parameters, with a point estimate of them."""

    def __init__(
        self, features: Array, observations: Observations, point: Array, model: Model | None
    ) -> None:
        super().__init__(features, observations)
        self.point, self.model = point, model or GLM(1.0)

    @property
    def theta(self) -> Array:  # type: ignore[override]
        sites = self._sites()
        if "theta" not in sites:
            raise self.not_offered("theta")
        return sites["theta"]

    def estimate(self) -> Array:
        return jax.nn.sigmoid(self._logits(self.point))

    def estimate_of(self, item: Array) -> Array:
        if not isinstance(self.model, GLM) or type(self).estimate is not ModelBelief.estimate:
            return super().estimate_of(item)
        return jax.nn.sigmoid(self.point @ jnp.asarray(self.features).T[:, item])

    def gram_norm(self) -> Array:
        whitener = self.observations.whitener(self.model.regularization)
        return norms(whitener, self.features.T, lower=True)

    def given(self, seen: Seen) -> Belief:
        model = self.model.given(seen)
        return self if model is self.model else evolve(self, model=model)

    def not_offered(self, name: str) -> NotOffered:
        if not self.model.is_logistic:
            return Belief.not_offered(
                evolve(self, source=f"{self.source} with {self.model.title}"), name
            )
        return super().not_offered(name)

    def _sites(self) -> dict[str, Array]:
        return self.model.sites(self.point, self.features.T)

    def _logits(self, point: Array) -> Array:
        return self.model.logits(point, self.features.T)


class PosteriorBelief(ModelBelief):
    """A posterior of a model's parameters."""

    @abc.abstractmethod
    def logit_moments(self) -> tuple[Array, Array]:
        """Return the mean and the standard deviation of each item's logit."""

    @abc.abstractmethod
    def sample_points(self, key: Array, count: int) -> Array:
        """Return this many draws of the parameters, of shape (count, size)."""

    def quantile(self, q: Array | float) -> Array:
        """Return the quantile of each item's chance, taking its logit to be Gaussian."""
        mean, std = self.logit_moments()
        level = jnp.asarray(q, float)
        # The branches keep XLA from fusing the steps, and so computing z again for each item.
        z = lax.cond(median := (level == 0.5).all(), jnp.zeros_like, ndtri, level)
        return lax.cond(
            median, lambda: jax.nn.sigmoid(mean + 0 * std), lambda: jax.nn.sigmoid(mean + z * std)
        )


class FittedBelief(ModelBelief):
    """A belief with a Gaussian fit."""

    fit: Gaussian

    @property
    def precision(self) -> Array:  # type: ignore[override]
        if list(self.model.named(self.point)) != ["theta"]:
            raise self.not_offered("precision")
        inverse = jnp.linalg.inv(self.fit.root)
        return inverse @ inverse.T


class ModeBelief(FittedBelief):
    """A belief whose Gaussian is the exact Laplace fit, from which the mixture interval starts."""

    def confidence_bounds(
        self, level: float, norm_bound: float | None = None
    ) -> tuple[Array, Array]:
        if not self.model.is_logistic:
            raise self.not_offered("confidence_bounds")
        mixture = Mixture(cast(GLM, self.model).prior_scale, norm_bound)
        low, high = (
            sign * mixture.upper(self.observations, self.fit, sign * self.features.T, level)
            for sign in (-1, 1)
        )
        return jax.nn.sigmoid(low), jax.nn.sigmoid(high)


class GaussianBelief(FittedBelief, PosteriorBelief):
    """The belief that a model's parameters follow a Gaussian.

    `mean`, `std` and `quantile` take each logit to be linear in the parameters, which is exact for
    the logistic model. `draw` runs the model itself.

    Parameters
    ----------
    features, observations
        As `Inference.belief` gets them.
    fit : Gaussian
    model : optional
        The `prepared_model` of a `BayesianInference`. The default is the logistic model.
    """

    def __init__(
        self, features: Array, observations: Observations, fit: Gaussian, model: Model | None = None
    ) -> None:
        super().__init__(features, observations, fit.mode, model)
        self.fit = fit

    def mean(self) -> Array:
        mean, _ = chance_moments(*self.logit_moments())
        return mean

    def std(self) -> Array:
        _, std = chance_moments(*self.logit_moments())
        return std

    def draw(self, key: Array, scale: float = 1.0) -> Array:
        offset = scale * normal(key, len(self.point)) @ self.fit.root
        return jax.nn.sigmoid(self._logits(self.point + offset))

    def logit_moments(self) -> tuple[Array, Array]:
        return self.model.logit_moments(self.fit, self.features.T)

    def sample_points(self, key: Array, count: int) -> Array:
        return self.point + jax.random.normal(key, (count, len(self.point))) @ self.fit.root


class DrawsBelief(PosteriorBelief):
    """The belief that a model's parameters are one of a set of draws, such as an ensemble.

    `draw` takes one of them at random. `quantile` is the mean plus z standard deviations of their
    logits, since a policy's quantile soon lies beyond any affordable set of draws.

    Parameters
    ----------
    features, observations
        As `Inference.belief` gets them.
    draws : array, shape (draws, size)
        For the logistic model each is a theta.
    model : optional
        The `prepared_model` of a `BayesianInference`. The default is the logistic model.
    """

    def __init__(
        self, features: Array, observations: Observations, draws: Array, model: Model | None = None
    ) -> None:
        if jnp.ndim(draws) != 2:
            raise ValueError(f"draws must have the shape (draws, size), not {jnp.shape(draws)}")
        self.draws = jnp.asarray(draws)
        super().__init__(features, observations, self.draws.mean(axis=0), model)

    def estimate(self) -> Array:
        return jax.nn.sigmoid(self._centre())

    def mean(self) -> Array:
        return jax.nn.sigmoid(self._each_logits(self._summarised(1))).mean(axis=0)

    def std(self) -> Array:
        return jax.nn.sigmoid(self._each_logits(self._summarised(2))).std(axis=0, ddof=1)

    def draw(self, key: Array, scale: float = 1.0) -> Array:
        centre = self._centre()
        return jax.nn.sigmoid(
            centre + scale * (self._logits(self.draws[self._choose(key)]) - centre)
        )

    def logit_moments(self) -> tuple[Array, Array]:
        return self.model.sample_moments(self._summarised(2), self.features.T)

    def sample_points(self, key: Array, count: int) -> Array:
        return self.draws[jax.random.permutation(key, jnp.arange(count) % len(self.draws))]

    def _choose(self, key: Array, among: int | None = None) -> Array:
        among = among or len(self.draws)
        return checkpoint_name(below(uniform_at(key, 0), among), f"{DRAW}{among}")

    def _summarised(self, least: int) -> Array:
        if len(self.draws) < least:
            raise NotOffered(f"{self.source} keeps one draw, which has no spread. Keep more")
        return checkpoint_name(self.draws, SUMMARY)

    def _centre(self) -> Array:
        return self._each_logits(self.draws).mean(axis=0)

    def _each_logits(self, points: Array) -> Array:
        return jax.vmap(self._logits)(points)

    def _sites(self) -> dict[str, Array]:
        each = jax.vmap(self.model.sites, (0, None))(self.draws, self.features.T)
        return {name: values.mean(axis=0) for name, values in each.items()}


def has_parameter_draws(belief: Belief) -> TypeGuard[PosteriorBelief]:
    """Tell whether `sample_points` gives the parameters behind what the belief's `draw` gives."""
    return isinstance(belief, PosteriorBelief) and not overrides(belief, ["draw"], "sample_points")


def chance_moments(mean: Array, std: Array) -> tuple[Array, Array]:
    """Return the mean and standard deviation of mu(mean + std Z)."""
    low = -jnp.abs(mean)  # by symmetry, so that chances near 1 lose no digits
    narrow = _by_hermite(low, std)
    first, variance = lax.cond(
        (std > _WIDE).any(),
        lambda: jnp.where(std > _WIDE, _by_parts(low, jnp.maximum(std, _WIDE)), narrow),
        lambda: narrow,
    )
    return jnp.where(mean > 0, 1 - first, first), jnp.sqrt(jnp.maximum(variance, 0))


def _by_hermite(mean: Array, std: Array) -> Array:
    chances, weights = jax.nn.sigmoid(mean + std * _NODES[:, None]), _WEIGHTS / _WEIGHTS.sum()
    first = weights @ chances
    return jnp.stack([first, weights @ (chances - first) ** 2])


def _by_parts(mean: Array, std: Array) -> Array:
    """Integrate over mu's own density, against which a wide Gaussian's distribution is smooth."""
    above = ndtr((mean - _STEPS[:, None]) / std)
    first = _DENSITY @ above
    return jnp.stack([first, (2 * expit(_STEPS) * _DENSITY) @ above - first**2])
