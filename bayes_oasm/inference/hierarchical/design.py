"""The model's constants for a set of items, and the layout of its parameters.

Saved agents and fits hold weights of the basis, so its values and their order are fixed.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.spatial.distance import cdist
from scipy.special import ndtri

from bayes_oasm.observations import EpisodeLog, Numbers
from bayes_oasm.runtime.checks import Floats, Integers
from bayes_oasm.runtime.component import pytree, static
from bayes_oasm.runtime.linalg import Scaling

# Each part's scale is half Student-t, with this many degrees of freedom and these scales.
FREEDOM = 3
OF_LEVEL, OF_TRAIT = (4.0, 6.0, 1.0, 1.0), (0.7, 1.5, 0.7, 0.4)
DECAY = 0.8  # of the scales from one trait to the next
OWN = 3  # the part that is not a block of the basis

_BANDWIDTH = 0.6  # of the typical distance between items
_LANDMARKS, _KERNEL_COLUMNS = 500, 40
_TYPED_FEATURES, _TYPED_KERNEL_COLUMNS = 20, 16  # a sweep costs the cube of W's size


class Parameters(NamedTuple):
    """Non-centred: the prior of `scales` is a standard half-t, and of the others N(0, 1)."""

    scales: Array  # (terms, parts) as multiples of `Design.scales`
    weights: Array  # each term's of the typed columns in turn, and then theta's of the others
    own: Array  # (items, terms)


@pytree
class Design:
    """The constants of the hierarchical model for a set of items.

    Attributes
    ----------
    basis : array, shape (items, columns)
        An intercept, the standardised features, and what a Gaussian kernel's leading eigenvectors
        add to those. Each of the three blocks has a mean squared norm of at most 1.
    block : array, shape (columns,)
        Each column's block: 0, 1 or 2.
    typed : int
        How many of the first columns have weights that depend on the type.
    cloud : array, shape (types, rank)
        The types: equally likely points with the mean and the covariance of N(0, I).
    scales : array, shape (terms, 4)
        The scale of each part's half-t prior, or 0 if the model lacks that part.
    to_features : array, shape (1 + d, columns)
        Turns weights of the basis into an intercept and coefficients of the features as given.
    contexts : int
        How many numbers a user's context has. Their terms come before the traits'.
    """

    basis: Numbers
    block: Numbers
    cloud: Numbers
    scales: Numbers
    to_features: Numbers
    typed: int = static()
    contexts: int = static()
    learn_scales: bool = static()

    @classmethod
    def from_features(
        cls,
        features: Floats,
        measured: int,
        *,
        rank: int,
        types: int,
        contexts: int,
        effects: bool,
        learn_scales: bool,
    ) -> "Design":
        """Return the design whose constants come from the first `measured` items."""
        linear, to_features = _linear_columns(features, measured)
        kernel = _kernel_columns(linear, measured)
        ends = 1 + _TYPED_FEATURES, _TYPED_KERNEL_COLUMNS
        block = np.repeat([0, 1, 2], [1, linear.shape[1] - 1, kernel.shape[1]])
        typed = np.concatenate(
            [np.arange(x.shape[1]) < end for x, end in zip((linear, kernel), ends, strict=True)]
        )
        order = np.argsort(~typed, kind="stable")
        of_terms = np.append(np.ones(contexts) / np.sqrt(contexts or 1), DECAY ** np.arange(rank))
        scales = np.vstack([OF_LEVEL, np.outer(of_terms, OF_TRAIT)])
        return cls(
            basis=np.hstack([linear, kernel])[:, order],
            block=block[order],
            cloud=_cloud(types, rank),
            scales=scales * [True, 1 in block, 2 in block, effects],
            to_features=np.pad(to_features, [(0, 0), (0, kernel.shape[1])])[:, order],
            typed=int(typed.sum()),
            contexts=contexts,
            learn_scales=learn_scales,
        )

    @property
    def places(self) -> tuple[Integers, Integers]:
        """The term and the column of each weight."""
        terms, others = len(self.scales), np.arange(self.typed, len(self.block))
        term, column = np.divmod(np.arange(terms * self.typed), self.typed)
        return np.append(term, 0 * others), np.append(column, others)

    def table(self, weights: Array) -> Array:
        """Return the weights as (terms, columns), with 0 where a term has none."""
        return jnp.zeros((len(self.scales), len(self.block))).at[self.places].set(weights)

    def shared(self, parameters: Parameters) -> Array:
        """Return theta and then each column of W, as (terms, columns)."""
        return self.table(parameters.weights) * (parameters.scales * self.scales)[:, self.block]

    def own(self, parameters: Parameters) -> Array:
        """Return each item's u and v, as (items, terms)."""
        return parameters.own * (parameters.scales * self.scales)[:, OWN]

    def terms(self, parameters: Parameters) -> Array:
        """Return each item's terms, as (items, terms)."""
        return self.basis @ self.shared(parameters).T + self.own(parameters)

    def context_of(self, features: Array) -> Array:
        """Return the user's context, which follows an item's own features on the last axis."""
        return features[..., features.shape[-1] - self.contexts :]

    def context_scaling(self, log: EpisodeLog) -> Scaling:
        """Return the map that standardises the contexts of these episodes."""
        contexts = self.context_of(log.features[:: log.budget])
        used = log.pulls[:: log.budget, None] > 0
        size = jnp.abs(contexts * used).max(axis=0)
        size = jnp.where(size > 0, size, 1.0)
        share = used / jnp.maximum(used.sum(), 1)
        centre = jnp.sum(share * contexts / size, axis=0)
        spread = jnp.sqrt(jnp.sum(share * (contexts / size - centre) ** 2, axis=0))
        parts: Numbers = size, centre, jnp.where(spread > 1e-12, 1 / spread, 0.0)
        return Scaling(*parts)

    def type_logits(self, terms: Array, context: Array) -> Array:
        """Return the logit for each type, given terms and a standardised context on last axes."""
        known = 1 + self.contexts
        level = terms[..., :1] + jnp.sum(terms[..., 1:known] * context, axis=-1, keepdims=True)
        extended = jnp.column_stack([jnp.ones(len(self.cloud)), self.cloud]).astype(terms.dtype)
        return jnp.concatenate([level.astype(terms.dtype), terms[..., known:]], -1) @ extended.T


def _linear_columns(features: Floats, measured: int) -> tuple[Floats, Floats]:
    """Return ones and the standardised features, and what `Design.to_features` is for those."""
    scaling = Scaling.from_features(features[:measured], centred=True)
    varies = scaling.factor > 0
    mixing = np.eye(len(varies))[:, varies] / np.sqrt(varies.sum() or 1)
    standard = scaling(features)
    if varies.sum() > _TYPED_FEATURES:  # a rotation, so that the first columns tell most
        some = standard[:measured] @ mixing
        mixing = mixing @ _eigenvectors(some.T @ some)[1]
    to_features = np.zeros((1 + len(varies), 1 + mixing.shape[1]))
    to_features[0] = np.append(1, -(scaling.centre * scaling.factor) @ mixing)
    to_features[1:, 1:] = (scaling.factor / scaling.size)[:, None] * mixing
    for place in np.flatnonzero(~varies & (scaling.centre != 0))[:1]:  # the user's own intercept
        to_features[1 + place] = to_features[0] / features[0, place]
    return np.column_stack([np.ones(len(features)), standard @ mixing]), to_features


def _kernel_columns(linear: Floats, measured: int) -> Floats:
    """Return a Gaussian kernel's eigenvectors on some landmarks, extended to all (Nystrom).

    What the linear columns can express is taken out, so that their weights keep their meaning.
    """
    places = linear / np.sqrt(2)
    landmarks = places[np.linspace(0, measured - 1, min(measured, _LANDMARKS)).astype(int)]

    def similarity(some: Floats) -> Floats:
        return np.exp(-cdist(some, landmarks, "sqeuclidean") / (2 * _BANDWIDTH**2))

    values, vectors = (x[..., :_KERNEL_COLUMNS] for x in _eigenvectors(similarity(landmarks)))
    real = values > 1e-8 * values[0]  # the others are rounding error, as where items coincide
    weights = _uneven(len(landmarks))[:, None] * vectors[:, real] / np.sqrt(values[real])
    blocks = np.array_split(places, -(-len(places) // 4096))
    columns = np.vstack([similarity(some) @ weights for some in blocks])
    columns -= linear @ np.linalg.lstsq(linear[:measured], columns[:measured], rcond=1e-8)[0]
    values, vectors = _eigenvectors(columns[:measured].T @ columns[:measured] / measured)
    # A small remainder stays small, since it may be far larger for items that are added.
    return columns @ vectors[:, values > 1e-8] / np.sqrt(max(values.sum(), 0.05))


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
