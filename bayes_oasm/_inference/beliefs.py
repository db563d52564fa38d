"""Beliefs: what an inference tells an index about every item, on the scale of chances.

Features come as `columns` (d, items), the layout in which products over all items vectorise.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from bayes_oasm._core.keys import below, normal, uniform_at


def norms(matrix: Array, columns: Array) -> Array:
    """Return ||matrix x_i|| for every item."""
    return jnp.sqrt(jnp.sum((matrix @ columns) ** 2, axis=0))


@dataclass(frozen=True)
class CountBelief:
    """Each item's own record."""

    pulls: Array
    wins: Array

    def estimate(self) -> Array:
        """Return each item's share of wins, and 1/2 for an item never seen."""
        return jnp.where(self.pulls > 0, self.wins / jnp.maximum(self.pulls, 1), 0.5)


@dataclass(frozen=True)
class PointBelief:
    """An estimate of theta."""

    columns: Array
    theta: Array

    def estimate(self) -> Array:
        """Return mu(x_i . theta)."""
        return self._chances(self.theta)

    def _chances(self, theta: Array) -> Array:
        return jax.nn.sigmoid(theta @ self.columns)


@dataclass(frozen=True)
class RidgeBelief(PointBelief):
    """An estimate of theta, and W with W^T W the inverse of the Gram matrix M."""

    whitener: Array

    def gram_norm(self) -> Array:
        """Return ||x_i||_{M^-1} (Equation 20)."""
        return norms(self.whitener, self.columns)


@dataclass(frozen=True)
class LaplaceBelief(PointBelief):
    """A Gaussian posterior of theta, with covariance root^T root."""

    root: Array

    def logit_moments(self) -> tuple[Array, Array]:
        """Return the posterior mean and standard deviation of each item's logit."""
        return self.theta @ self.columns, norms(self.root, self.columns)

    def quantile(self, q: Array) -> Array:
        """Return the quantile of each item's chance, taking its logit to be Gaussian."""
        mean, std = self.logit_moments()
        return jax.nn.sigmoid(mean + ndtri(q) * std)

    def draw(self, key: Array, scale: float = 1.0) -> Array:
        """Return the chances at one draw of theta, stretched about the mode by `scale`."""
        return self._chances(self.theta + scale * self._white_draw(key) @ self.root)

    def _white_draw(self, key: Array) -> Array:
        return normal(key, len(self.theta))


@dataclass(frozen=True)
class ChainBelief(LaplaceBelief):
    """A window of a chain's draws, whitened by the Gaussian.

    The window is a ring. Its last `fresh` draws before `head` are this episode's.
    """

    window: Array  # (draws, d)
    head: Array
    fresh: int

    def logit_moments(self) -> tuple[Array, Array]:
        centre = self.window.mean(axis=0)
        spread = (self.window - centre).T @ (self.window - centre) / (len(self.window) - 1)
        white = self.root @ self.columns
        variance = jnp.sum(white * (spread @ white), axis=0)
        return self.theta @ self.columns + centre @ white, jnp.sqrt(jnp.maximum(variance, 0))

    def _white_draw(self, key: Array) -> Array:
        age = below(uniform_at(key, 0), self.fresh)
        return self.window[(self.head - 1 - age) % len(self.window)]
