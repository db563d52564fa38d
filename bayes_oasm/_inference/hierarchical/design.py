"""The items' basis, the cloud of types, and the priors of the scales.

Saved agents hold coefficients of the basis, so its values and their order are fixed.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.spatial.distance import cdist
from scipy.special import ndtri

from bayes_oasm._base.checks import Floats
from bayes_oasm._base.pytree import pytree, static
from bayes_oasm._base.scaling import Scaling
from bayes_oasm.observations import Numbers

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
            linear = linear @ _eigenvectors(linear[:measured].T @ linear[:measured])[1]
        first = (
            np.ones((len(features), 1)),
            linear[:, :_TYPED_FEATURES],
            kernel[:, :_TYPED_KERNEL_COLUMNS],
        )
        parts = [*first, linear[:, _TYPED_FEATURES:], kernel[:, _TYPED_KERNEL_COLUMNS:]]
        widths = [part.shape[1] for part in parts]
        block = np.repeat([0, 1, 2, 1, 2], widths)
        return cls(
            np.hstack(parts),
            block,
            _cloud(types, rank),
            dict(SCALES),
            SCALE_SPREAD,
            sum(widths[:3]),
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
