"""The model: the items' basis, the types, the priors, the likelihood, and what a point predicts.

Saved agents hold coefficients of the basis, so its values and their order are fixed.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.spatial.distance import cdist
from scipy.special import ndtri

from bayes_oasm.inference import latent_types
from bayes_oasm.inference.latent_types import TypedPredictor
from bayes_oasm.inference.model import HasPrior, normal_log_density
from bayes_oasm.observations import Batch, EpisodeLog, Numbers
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.component import pytree, static
from bayes_oasm.runtime.linalg import Scaling

# Each scale is log-normal with this median. The first three are theta's, and the next three W's.
SCALES = {
    "intercept_scale": 4.0,
    "feature_scale": 7.0,
    "kernel_scale": 2.5,
    "type_intercept_scale": 2.5,
    "type_feature_scale": 2.0,
    "type_kernel_scale": 2.0,
    "effect_scale": 0.9,
}
SCALE_SPREAD = 0.5  # the standard deviation of each scale's logarithm
_BANDWIDTH = 0.6  # of the typical distance between items
_LANDMARKS, _KERNEL_COLUMNS = 500, 40
_TYPED_FEATURES, _TYPED_KERNEL_COLUMNS = 20, 16  # a fit costs the square of W's size


@pytree
class Design:
    """The constants of the hierarchical model for a set of items.

    Attributes
    ----------
    basis : array, shape (items, columns)
        An intercept, the standardised features and the leading eigenvectors of a Gaussian kernel.
        Each of the three blocks has a mean squared norm of 1.
    block : array, shape (columns,)
        Each column's block: 0, 1 or 2.
    typed : int
        How many of the first columns have coefficients that depend on the type.
    cloud : array, shape (types, rank)
        The types: equally likely points with the mean and the covariance of N(0, I).
    scales : dict
        The median of each scale's log-normal prior, by name.
    scale_spread : float
        The standard deviation of the scales' logarithms.
    """

    basis: Numbers
    block: Numbers
    cloud: Numbers
    scales: dict[str, float]
    scale_spread: float
    typed: int = static()

    @classmethod
    def from_features(cls, features: Floats, measured: int, rank: int, types: int) -> "Design":
        """Return the design whose constants come from the first `measured` items."""
        scaling = Scaling.from_features(features[:measured], centred=True)
        linear = scaling(features) / np.sqrt(np.count_nonzero(scaling.factor) or 1)
        kernel = _kernel_columns(linear / np.sqrt(2), measured)
        if linear.shape[1] > _TYPED_FEATURES:  # a rotation, so that the first columns tell most
            _, rotation = _eigenvectors(linear[:measured].T @ linear[:measured])
            linear = linear @ rotation
        first = (
            np.ones((len(features), 1)),
            linear[:, :_TYPED_FEATURES],
            kernel[:, :_TYPED_KERNEL_COLUMNS],
        )
        parts = [*first, linear[:, _TYPED_FEATURES:], kernel[:, _TYPED_KERNEL_COLUMNS:]]
        widths = [part.shape[1] for part in parts]
        block = np.repeat([0, 1, 2, 1, 2], widths)
        return cls(
            basis=np.hstack(parts),
            block=block,
            cloud=_cloud(types, rank),
            scales=dict(SCALES),
            scale_spread=SCALE_SPREAD,
            typed=sum(widths[: len(first)]),
        )

    @property
    def rank(self) -> int:
        """The number of traits that make up a type."""
        return int(self.cloud.shape[1])

    @property
    def shared(self) -> int:
        """The size of theta and W together."""
        return len(self.block) + self.rank * self.typed

    def scale_numbers(self) -> Array:
        """Return which of the scales each parameter has."""
        of_loadings = jnp.tile(self.block[: self.typed] + 3, self.rank)
        return jnp.concatenate([self.block, of_loadings, jnp.full(len(self.basis), 6)])

    def log_medians(self) -> Array:
        """Return the prior means of the scales' logarithms."""
        return jnp.log(jnp.array([self.scales[name] for name in SCALES]))

    def terms(self, point: Array) -> Array:
        """Return every item's terms, of shape (items, 1 + rank). They are linear in the point."""
        theta, loadings, effects = jnp.split(point, [len(self.block), self.shared])
        by_trait = self.basis[:, : self.typed] @ loadings.reshape(self.rank, self.typed).T
        return jnp.column_stack([self.basis @ theta + effects, by_trait])

    def extended_cloud(self) -> Array:
        """Return (1, c) for each type."""
        return jnp.column_stack([jnp.ones(len(self.cloud)), self.cloud])

    def type_logits(self, terms: Array) -> Array:
        """Return the logit of each type, given terms on the last axis."""
        return terms @ self.extended_cloud().T


def _kernel_columns(places: Floats, measured: int) -> Floats:
    """Return a Gaussian kernel's eigenvectors on some landmarks, extended to all (Nystrom)."""
    landmarks = places[np.linspace(0, measured - 1, min(measured, _LANDMARKS)).astype(int)]

    def similarity(some: Floats) -> Floats:
        return np.exp(-cdist(some, landmarks, "sqeuclidean") / (2 * _BANDWIDTH**2))

    values, vectors = (x[..., :_KERNEL_COLUMNS] for x in _eigenvectors(similarity(landmarks)))
    real = values > 1e-8 * values[0]  # the others are rounding error, as where items coincide
    weights = _uneven(len(landmarks))[:, None] * vectors * real / np.sqrt(np.where(real, values, 1))
    blocks = np.array_split(places, -(-len(places) // 4096))
    columns = np.vstack([similarity(some) @ weights for some in blocks])
    return columns / np.sqrt(np.sum(columns[:measured] ** 2) / measured)


def _eigenvectors(matrix: Floats) -> tuple[Floats, Floats]:
    """Return the eigenvalues in falling order, and vectors that are the same on every machine.

    Items on a grid have equal eigenvalues, whose vectors rounding would decide. So the rows and
    columns are first weighted slightly unevenly.
    """
    weights = _uneven(len(matrix))
    values, vectors = np.linalg.eigh(weights[:, None] * matrix * weights)
    return values[::-1], (vectors * np.where(np.sin(weights * 1e3) @ vectors < 0, -1, 1))[:, ::-1]


def _uneven(count: int) -> Floats:
    return 1 + 0.01 * np.sin(np.arange(count) ** 2)


def _cloud(types: int, rank: int) -> Floats:
    from scipy.stats import qmc

    if rank == 0:
        return np.zeros((1, 0))
    points = ndtri(qmc.Sobol(rank, scramble=False).random(types) + 0.5 / types)
    values, vectors = np.linalg.eigh(points.T @ points / types)
    return points @ (vectors / np.sqrt(values)) @ vectors.T


class _Episodes(NamedTuple):
    """A block of episodes, with the leading axes (picks, episodes). Types come last."""

    item: Array
    weight: Array
    sign: Array  # 1 for a hit, -1 for a miss and 0 for padding
    given_type: Array  # the probability of the answer
    followed: latent_types.Followed

    @classmethod
    def from_batch(cls, design: Design, terms: Array, batch: Batch, budget: int) -> "_Episodes":
        episodes = batch.by_episode(budget)
        item, weight, wins = episodes.item.T, episodes.pulls.T, episodes.wins.T
        sign = jnp.where(weight > 0, jnp.where(wins > 0, 1.0, -1.0), 0.0)
        given_type = latent_types.chances(design.type_logits(sign[..., None] * terms[item]))
        return cls(item, weight, sign, given_type, latent_types.pick_by_pick(given_type))


def loss(design: Design, terms: Array, observations: EpisodeLog) -> tuple[Array, Array]:
    """Return the negative log likelihood, and its gradient in the items' terms."""

    def of_batch(batch: Batch) -> tuple[Array, Array]:
        block = _Episodes.from_batch(design, terms, batch, observations.budget)
        slopes = (block.followed.last * (1 - block.given_type)) @ design.extended_cloud()
        slopes *= -(block.sign * block.weight)[..., None]
        value = -jnp.sum(block.weight * jnp.log(block.followed.probability))
        return value, jnp.zeros_like(terms).at[block.item].add(slopes)

    return observations.sum(of_batch)


class Information(NamedTuple):
    """The blocks of the Fisher information. That of the effects is diagonal."""

    shared: Array  # (shared, shared)
    between: Array  # (coupled items, shared)
    effects: Array  # (items,)


def information(
    design: Design, terms: Array, observations: EpisodeLog, coupled: Array
) -> Information:
    """Sum each answer's information, given the earlier answers of its episode.

    An answer with the probability p adds g g^T / (p (1 - p)), for the gradient g of p. Unlike the
    Hessian, that sum is never indefinite. p also depends on the earlier picks, through the types'
    weights. That is kept for W, which it identifies, and left out for theta and the effects, which
    keeps the effects' block diagonal.
    """
    cloud, budget = design.extended_cloud(), observations.budget
    earlier, same = (x[..., None, None] for x in (np.tri(budget, k=-1), np.eye(budget)))
    row_of = jnp.full(len(terms), len(coupled)).at[coupled].set(jnp.arange(len(coupled)))

    def of_batch(batch: Batch) -> Information:
        item, weight, sign, given_type, followed = _Episodes.from_batch(
            design, terms, batch, budget
        )
        p, before = followed.probability, followed.before
        factor = (sign * jnp.sqrt(weight / (p * (1 - p))))[..., None]
        scores = sign[..., None] * (1 - given_type)  # of each type's log probability, by its logit
        by_own = (factor * before * given_type * scores) @ cloud
        by_weights = factor * before * (given_type - p[..., None])
        by_earlier = (by_weights[:, None] * scores) @ design.cloud
        by_loadings = earlier * by_earlier + same * by_own[:, None, :, 1:]  # (k, j, e, rank)
        basis = design.basis[item]
        of_w = jnp.einsum("kjer,jec->kerc", by_loadings, basis[..., : design.typed])
        rows = jnp.concatenate([by_own[..., :1] * basis, of_w.reshape(*item.shape, -1)], axis=-1)
        rows, of_effect, item = rows.reshape(item.size, -1), by_own[..., 0].ravel(), item.ravel()
        between = jnp.zeros((len(coupled), design.shared))
        return Information(
            rows.T @ rows,
            between.at[row_of[item]].add(of_effect[:, None] * rows, mode="drop"),
            jnp.zeros(len(terms)).at[item].add(of_effect**2),
        )

    return observations.sum(of_batch)


@pytree
class HierarchicalModel(TypedPredictor, HasPrior):
    """The model itself."""

    design: Design

    def sites(self, point: Array, features_t: Array) -> dict[str, Array]:
        parameters, log_scales = point[: -len(SCALES)], point[-len(SCALES) :]
        terms, effect = self.design.terms(parameters), parameters[self.design.shared :]
        sites = {"smooth": terms[:, 0] - effect, "effect": effect}
        if self.design.rank:
            sites["loading"] = terms[:, 1:]
        return dict(zip(SCALES, jnp.exp(log_scales), strict=True)) | sites

    def logits(self, point: Array, features_t: Array, items: Array | None = None) -> Array:
        weights = jnp.full(len(self.design.cloud), 1 / len(self.design.cloud))
        logits = latent_types.mean_logit(self.type_logits(point, features_t), weights)
        return logits if items is None else logits[items]

    def type_logits(self, point: Array, features_t: Array) -> Array:
        return self.design.type_logits(self.design.terms(point[: -len(SCALES)]))

    def log_prior(self, points: Floats, features: Floats) -> dict[str, Floats]:
        """Return the densities of the scales' logarithms, which are the top of the hierarchy."""
        medians, spread = np.asarray(self.design.log_medians()), self.design.scale_spread
        densities = normal_log_density(points[..., -len(SCALES) :], medians, spread)
        return dict(zip(SCALES, np.moveaxis(densities, -1, 0), strict=True))

    def prior_points(self, random: np.random.Generator, count: int, size: int) -> Floats:
        design = self.design
        log_scales = random.normal(design.log_medians(), design.scale_spread, (count, len(SCALES)))
        spread = np.exp(log_scales)[:, np.asarray(design.scale_numbers())]
        return np.hstack([random.normal(0.0, spread), log_scales])


@pytree
class LinearisedModel(HierarchicalModel):
    """The same, with the logit of every chance linear about the mode, as in the belief."""

    mode: Array

    @property
    def exact(self) -> HierarchicalModel:
        return HierarchicalModel(self.design)

    def logits(self, point: Array, features_t: Array, items: Array | None = None) -> Array:
        return self._linear(lambda at: self.exact.logits(at, features_t, items))(point)

    def answer_logits(self, points: Array, features_t: Array, episodes: Batch) -> Array:
        def exact(point: Array) -> Array:
            return self.exact.answer_logits(point[None], features_t, episodes)[0]

        return lax.map(self._linear(exact), points)

    def _linear(self, function: Callable[[Array], Array]) -> Callable[[Array], Array]:
        centre = jnp.pad(self.mode, (0, len(SCALES)))  # no logit reads the scales
        value, derivative = jax.linearize(function, centre)
        return lambda point: value + derivative(point - centre)
