"""Objectives in which an item covers an element in part."""

import functools
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from bayes_oasm._base.compile import capacity_for
from bayes_oasm._base.pytree import pytree, static
from bayes_oasm._base.system import require_memory
from bayes_oasm._objectives.base import MatrixObjective
from bayes_oasm.observations import Numbers

Memory = tuple[Array, Array]  # how far the picks cover each element, and how far the hits do


@pytree
class GradedCoverage:
    """Each item's strengths as a column: of all elements, or of those that `elements` lists."""

    strengths: Numbers  # (width, items)
    elements: Numbers  # (width, items), or None
    weights: Numbers
    miss: float
    best_counts: bool = static()  # or else the picks cover independently

    @classmethod
    def from_objective(cls, objective: MatrixObjective, best_counts: bool) -> "GradedCoverage":
        matrix, rest = objective.matrix, (objective.weights, objective.miss, best_counts)
        (items, count), lengths = matrix.shape, np.diff(matrix.indptr)
        width = capacity_for(int(lengths.max()))
        require_memory(f"the gains of {objective!r}", 24 * items * min(2 * width, count))
        if 4 * width > count:
            return cls(matrix.T.toarray(order="C"), None, *rest)
        strengths, elements = np.zeros((width, items)), np.zeros((width, items), np.int32)
        owner = np.repeat(np.arange(items), lengths)
        places = np.arange(matrix.nnz) - matrix.indptr[owner], owner
        strengths[places], elements[places] = matrix.data, matrix.indices
        return cls(strengths, elements, *rest)

    def start(self) -> Memory:
        return jnp.zeros(len(self.weights)), jnp.zeros(len(self.weights))

    def gains(self, memory: Memory) -> tuple[Array, Array]:
        def spread(values: Any) -> Array:
            return values[:, None] if self.elements is None else jnp.asarray(values)[self.elements]

        by_any, by_hit = (
            jnp.sum(spread(self.weights) * self._rise(spread(level), self.strengths), axis=0)
            for level in memory
        )
        return self.miss * by_any + (1 - self.miss) * by_hit, self.miss * by_any

    def add(self, memory: Memory, item: Array, hit: Array) -> Memory:
        own = jnp.asarray(self.strengths)[:, item]
        if self.elements is not None:
            own = jnp.zeros_like(memory[0]).at[jnp.asarray(self.elements)[:, item]].add(own)
        return self._joined(memory[0], own), self._joined(memory[1], hit * own)

    def value(self, memory: Memory) -> Array:
        return (self.miss * memory[0] + (1 - self.miss) * memory[1]) @ self.weights

    def _rise(self, level: Array, strength: Array) -> Array:
        return jnp.maximum(strength - level, 0) if self.best_counts else strength * (1 - level)

    def _joined(self, level: Array, strength: Array) -> Array:
        if self.best_counts:
            return jnp.maximum(level, strength)
        return level + self._rise(level, strength)


class FacilityLocation(MatrixObjective):
    """Each element pays its weight times its similarity to the most similar hit.

    With `miss`, that share of the pay goes by the most similar pick, hit or not.

    Parameters
    ----------
    similarity : array, DataFrame or SciPy sparse matrix, shape (items, elements)
        At least 0. A DataFrame's index is matched to the features' index.
    weights, miss
        As for `Coverage`.
    """

    _NAME: ClassVar[str] = "similarity"

    def __init__(self, similarity: Any, weights: Any = None, miss: float = 0.0) -> None:
        super().__init__(similarity, weights, miss)

    @property
    def similarity(self) -> scipy.sparse.csr_array:
        """A copy of the similarities, as a sparse array."""
        return self._matrix.copy()

    @functools.cached_property
    def steps(self) -> GradedCoverage:
        return GradedCoverage.from_objective(self, best_counts=True)

    def _checked(self, matrix: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
        self._require(
            matrix, (matrix.data >= 0) & (matrix.data <= 1e100), "numbers from 0 to 1e100"
        )
        return matrix.astype(float)


class ProbabilisticCoverage(MatrixObjective):
    """Each element pays its weight times the chance that some hit covers it.

    Hits cover independently, so that chance is 1 - prod(1 - p). With `miss`, that share of the
    pay goes by all picks, hits or not.

    Parameters
    ----------
    probabilities : array, DataFrame or SciPy sparse matrix, shape (items, elements)
        From 0 to 1. A DataFrame's index is matched to the features' index.
    weights, miss
        As for `Coverage`.
    """

    _NAME: ClassVar[str] = "probabilities"

    def __init__(self, probabilities: Any, weights: Any = None, miss: float = 0.0) -> None:
        super().__init__(probabilities, weights, miss)

    @property
    def probabilities(self) -> scipy.sparse.csr_array:
        """A copy of the chances that each item covers each element, as a sparse array."""
        return self._matrix.copy()

    @functools.cached_property
    def steps(self) -> GradedCoverage:
        return GradedCoverage.from_objective(self, best_counts=False)

    def _checked(self, matrix: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
        self._require(matrix, (matrix.data >= 0) & (matrix.data <= 1), "numbers from 0 to 1")
        return matrix.astype(float)
