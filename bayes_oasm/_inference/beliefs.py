"""Beliefs: what an inference tells an index about every item, on the scale of chances.

A belief computes nothing until it is asked, so an index pays only for what it uses.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from bayes_oasm._base.linalg import norms
from bayes_oasm._base.random import below, normal, uniform_at
from bayes_oasm._inference.mixture import Mixture
from bayes_oasm._inference.model import GLM, Model
from bayes_oasm._inference.moments import chance_moments
from bayes_oasm._inference.newton import Gaussian
from bayes_oasm._inference.rows import Log, Rows

_POSTERIORS = "bo.Laplace(), bo.NUTS() or bo.SVI()"
_WHO_OFFERS = {
    **dict.fromkeys(("mean", "std", "quantile", "draw"), _POSTERIORS),
    "gram_norm": f"bo.Ridge(), {_POSTERIORS}",
    "theta": "a model with a site named theta",
    "precision": "a model whose only latent site is theta, with a Gaussian fit",
    "confidence_bounds": "the built-in logistic model, with bo.Laplace(), bo.NUTS() or bo.Ridge()",
}


class NotOffered(ValueError, AttributeError):
    """An index asked for something that its inference lacks."""


@dataclass(frozen=True)
class Belief:
    """What every inference offers."""

    _inference: str
    _columns: Array
    _rows: Rows

    @property
    def features(self) -> Array:
        """The features at this pick, (items, d)."""
        return self._columns.T

    @property
    def pulls(self) -> Array:
        """How often each item was observed before this episode."""
        return self._rows.per_item()[0]

    @property
    def wins(self) -> Array:
        """How often each item was a hit before this episode."""
        return self._rows.per_item()[1]

    @property
    def feature_norm(self) -> Array:
        """The paper's c: the largest norm of the features at this pick, or of any observed."""
        now = jnp.linalg.norm(self._columns, axis=0).max()
        return jnp.maximum(now, self._rows.norm) if isinstance(self._rows, Log) else now

    def __getattr__(self, name: str) -> Any:
        raise self._lacks(name)

    def _lacks(self, name: str) -> NotOffered:
        if name not in _WHO_OFFERS:
            known = ", ".join(["estimate", "features", "pulls", "wins", *_WHO_OFFERS])
            return NotOffered(f"a belief has no {name!r}; choose from {known}")
        model: Any = vars(self).get("_model")
        using = f" with {model.function.title}" if hasattr(model, "function") else ""
        return NotOffered(
            f"{self._inference}{using} does not offer belief.{name}. That needs {_WHO_OFFERS[name]}"
        )


@dataclass(frozen=True)
class CountBelief(Belief):
    """Each item's own record."""

    def estimate(self) -> Array:
        """Return each item's share of wins, and 1/2 for an item never seen."""
        pulls, wins = self._rows.per_item()
        return jnp.where(pulls > 0, wins / jnp.where(pulls > 0, pulls, 1), 0.5)

    def _interval(self, level: Array) -> tuple[Array, Array]:
        """Return Wilson's interval, which is [0, 1] for an item never seen."""
        (pulls, wins), z = self._rows.per_item(), ndtri((1 + level) / 2)
        half = z * jnp.sqrt(wins * (1 - self.estimate()) + z**2 / 4)
        return (wins + z**2 / 2 - half) / (pulls + z**2), (wins + z**2 / 2 + half) / (pulls + z**2)


@dataclass(frozen=True)
class ModelBelief(Belief):
    """A model, and a Gaussian fit of it."""

    _model: Model
    _fit: Gaussian

    @property
    def theta(self) -> Array:
        """The point estimate of the site named theta."""
        sites = self._model.sites(self._fit.mode, self._columns)
        if "theta" not in sites:
            raise self._lacks("theta")
        return sites["theta"]

    @property
    def precision(self) -> Array:
        """The inverse of the Gaussian's covariance: for Laplace, the Hessian at the mode."""
        if self._fit.root is None or list(self._model.named(self._fit.mode)) != ["theta"]:
            raise self._lacks("precision")
        inverse = jnp.linalg.inv(self._fit.root)
        return inverse @ inverse.T

    def estimate(self) -> Array:
        """Return the chances at the point estimate."""
        return self._chances(self._fit.mode)

    def gram_norm(self) -> Array:
        """Return ||x_i||_{M^-1} (Equation 20). For a user's model, lambda is 1."""
        regularization = getattr(self._model, "regularization", 1.0)
        return norms(self._rows.whitener(regularization), self._columns)

    def confidence_bounds(self, level: float, norm_bound: float | None = None) -> Any:
        """Return bounds that hold for all items and episodes at once, with probability `level`."""
        model, exact = self._model, self._inference in ("Ridge", "Laplace", "NUTS")
        if not (exact and isinstance(model, GLM) and model.link_name == "logistic"):
            raise self._lacks("confidence_bounds")
        upper = Mixture(model.prior_scale, norm_bound).upper
        return tuple(
            jax.nn.sigmoid(sign * upper(self._rows, self._fit, sign * self._columns, level))
            for sign in (-1, 1)
        )

    def _chances(self, point: Array) -> Array:
        return jax.nn.sigmoid(self._model.logits(point, self._columns))


@dataclass(frozen=True)
class RidgeBelief(ModelBelief):
    """The MLE, its projection, and W with W^T W the inverse of the Gram matrix M."""

    _model: GLM
    _theta: Array
    _whitener: Array

    @property
    def theta(self) -> Array:
        return self._theta

    def estimate(self) -> Array:
        return self._model.link.mean(self._theta @ self._columns)

    def gram_norm(self) -> Array:
        return norms(self._whitener, self._columns)

    def _interval(self, level: Array) -> tuple[Array, Array]:
        """Return Wald's interval from the Hessian, around the estimate."""
        centre = self._theta @ self._columns
        half = ndtri((1 + level) / 2) * norms(self._fit.root, self._columns)
        return self._model.link.mean(centre - half), self._model.link.mean(centre + half)


@dataclass(frozen=True)
class GaussianBelief(ModelBelief):
    """A Gaussian posterior. Summaries take each logit to be linear in it; draws do not."""

    def mean(self) -> Array:
        """Return the posterior mean of each item's chance."""
        return chance_moments(*self._logit_moments())[0]

    def std(self) -> Array:
        """Return the posterior standard deviation of each item's chance."""
        return chance_moments(*self._logit_moments())[1]

    def quantile(self, q: Array) -> Array:
        """Return the quantile of each item's chance, taking its logit to be Gaussian."""
        mean, std = self._logit_moments()
        return jax.nn.sigmoid(mean + ndtri(jnp.asarray(q, float)) * std)

    def draw(self, key: Array, scale: float = 1.0) -> Array:
        """Return the chances at one posterior draw, stretched about the mode by `scale`."""
        return self._chances(self._fit.mode + scale * self._white_draw(key) @ self._fit.root)

    def _interval(self, level: Array) -> tuple[Array, Array]:
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def _logit_moments(self) -> tuple[Array, Array]:
        return self._model.logit_moments(self._fit, self._columns)

    def _white_draw(self, key: Array) -> Array:
        return normal(key, len(self._fit.mode))


@dataclass(frozen=True)
class ChainBelief(GaussianBelief):
    """A window of a chain's draws, whitened by the Gaussian.

    The window is a ring. Its last `fresh` draws before `head` are this episode's.
    """

    _window: Array  # (draws, size)
    _head: Array
    _fresh: int

    def mean(self) -> Array:
        return jax.nn.sigmoid(self._window_logits()).mean(axis=0)

    def std(self) -> Array:
        return jax.nn.sigmoid(self._window_logits()).std(axis=0, ddof=1)

    def _logit_moments(self) -> tuple[Array, Array]:
        if not isinstance(self._model, GLM):
            logits = self._window_logits()
            return logits.mean(axis=0), logits.std(axis=0, ddof=1)
        centre = self._window.mean(axis=0)
        spread = (self._window - centre).T @ (self._window - centre) / (len(self._window) - 1)
        white = self._fit.root @ self._columns
        std = jnp.sqrt(jnp.maximum(jnp.sum(white * (spread @ white), axis=0), 0))
        return self._fit.mode @ self._columns + centre @ white, std

    def _points(self) -> Array:
        return self._fit.mode + self._window @ self._fit.root

    def _window_logits(self) -> Array:
        return jax.vmap(self._model.logits, (0, None))(self._points(), self._columns)

    def _white_draw(self, key: Array) -> Array:
        age = below(uniform_at(key, 0), self._fresh)
        return self._window[(self._head - 1 - age) % len(self._window)]


@dataclass(frozen=True)
class FreeChainBelief(ChainBelief):
    """A window of draws with no Gaussian beside it. Means over it stand in for the mode."""

    @property
    def theta(self) -> Array:
        sites = jax.vmap(self._model.sites, (0, None))(self._window, self._columns)
        if "theta" not in sites:
            raise self._lacks("theta")
        return sites["theta"].mean(axis=0)

    def estimate(self) -> Array:
        return jax.nn.sigmoid(self._window_logits().mean(axis=0))

    def draw(self, key: Array, scale: float = 1.0) -> Array:
        centre = self._window_logits().mean(axis=0)
        drawn = self._model.logits(self._white_draw(key), self._columns)
        return jax.nn.sigmoid(centre + scale * (drawn - centre))

    def _points(self) -> Array:
        return self._window
