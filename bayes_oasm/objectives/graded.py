"""Objectives in which an item covers an element in part, and `TopK`, in which none overlap."""

import functools
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from numpy.typing import ArrayLike

from bayes_oasm.objectives.base import BaseObjective, Matrix, MatrixObjective, nonnegative_weights
from bayes_oasm.observations import Numbers
from bayes_oasm.protocols import ObjectiveSteps
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Labels, labels_of, matching
from bayes_oasm.runtime.compiler import capacity_for
from bayes_oasm.runtime.component import evolve, pytree, static
from bayes_oasm.runtime.system import require_memory

Memory = tuple[Array, Array]  # how far the picks cover each element, and how far the hits do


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

    def __init__(
        self, similarity: Matrix, weights: ArrayLike | None = None, miss: float = 0.0
    ) -> None:
        super().__init__(similarity, weights, miss)

    @property
    def similarity(self) -> scipy.sparse.csr_array:
        """A copy of the similarities, as a sparse array."""
        return self._matrix.copy()

    @functools.cached_property
    def steps(self) -> ObjectiveSteps:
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

    def __init__(
        self, probabilities: Matrix, weights: ArrayLike | None = None, miss: float = 0.0
    ) -> None:
        super().__init__(probabilities, weights, miss)

    @property
    def probabilities(self) -> scipy.sparse.csr_array:
        """A copy of the chances that each item covers each element, as a sparse array."""
        return self._matrix.copy()

    @functools.cached_property
    def steps(self) -> ObjectiveSteps:
        return GradedCoverage.from_objective(self, best_counts=False)

    def _checked(self, matrix: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
        self._require(matrix, (matrix.data >= 0) & (matrix.data <= 1), "numbers from 0 to 1")
        return matrix.astype(float)


class TopK(BaseObjective):
    """Each hit pays its own value, whatever else was picked: the plain top-K bandit.

    Parameters
    ----------
    values : array or Series, shape (items,), optional
        At least 0. The default is 1 for all. A Series is matched to the features' index.
    miss : float, from 0 to 1
        The share of its value that a miss earns.
    """

    def __init__(self, values: ArrayLike | None = None, miss: float = 0.0) -> None:
        self._values = None if values is None else nonnegative_weights("values", values, "item")
        self.sized_by_data = values is not None
        self._count = None if self._values is None else len(self._values)
        self._items, self._miss = labels_of("values", values, 0), checks.number("miss", miss, 0, 1)

    def __repr__(self) -> str:
        return (
            f"TopK({'equal' if self._values is None else self._count} values, miss={self._miss:g})"
        )

    @property
    def miss(self) -> float:
        """The share of its value that a miss earns."""
        return self._miss

    @property
    def steps(self) -> "Sum":
        return Sum(np.ones(self._count or 0) if self._values is None else self._values, self._miss)

    def for_items(self, count: int, items: Labels | None) -> "TopK":
        if self._values is None:
            return evolve(TopK(miss=self._miss), _count=count)
        if self._count != count:
            raise ValueError(
                f"objective has values for {self._count} items, but features has {count}"
            )
        order = matching("values", self._items, items, "features' items")
        return self if order is None else TopK(self._values[order], self._miss)

    def padded(self, count: int) -> "TopK":
        values = self.steps.values
        return TopK(np.pad(values, (0, count - len(values))), self._miss)

    def stacked(self, more: BaseObjective) -> "TopK":
        """Return this objective with the items of `more` after its own."""
        if not isinstance(more, TopK) or more.miss != self._miss:
            raise ValueError(
                f"objective for the new items alone must be a TopK with miss={self._miss:g}, "
                f"like the agent's, not {more!r}"
            )
        return TopK(np.concatenate([self.steps.values, more.steps.values]), self._miss)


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
        matrix, weights, miss = objective.matrix, objective.weights, objective.miss
        (items, count), lengths = matrix.shape, np.diff(matrix.indptr)
        width = capacity_for(int(lengths.max()))
        require_memory(f"the gains of {objective!r}", 24 * items * min(2 * width, count))
        if 4 * width > count:
            return cls(matrix.T.toarray(order="C"), None, weights, miss, best_counts)
        strengths, elements = np.zeros((width, items)), np.zeros((width, items), np.int32)
        owner = np.repeat(np.arange(items), lengths)
        places = np.arange(matrix.nnz) - matrix.indptr[owner], owner
        strengths[places], elements[places] = matrix.data, matrix.indices
        return cls(strengths, elements, weights, miss, best_counts)

    def start(self) -> Memory:
        return jnp.zeros(len(self.weights)), jnp.zeros(len(self.weights))

    def gains(self, memory: Memory) -> tuple[Array, Array]:
        def spread(values: Numbers) -> Array:
            return values[:, None] if self.elements is None else jnp.asarray(values)[self.elements]

        by_any, by_hit = (
            jnp.sum(spread(self.weights) * self._rise(spread(level), self.strengths), axis=0)
            for level in memory
        )
        return self.miss * by_any + (1 - self.miss) * by_hit, self.miss * by_any

    def add(self, memory: Memory, item: Array, hit: Array) -> Memory:
        by_any, by_hit = memory
        own = jnp.asarray(self.strengths)[:, item]
        if self.elements is not None:
            own = jnp.zeros_like(by_any).at[jnp.asarray(self.elements)[:, item]].add(own)
        return self._joined(by_any, own), self._joined(by_hit, hit * own)

    def value(self, memory: Memory) -> Array:
        by_any, by_hit = memory
        return (self.miss * by_any + (1 - self.miss) * by_hit) @ self.weights

    def _rise(self, level: Array, strength: Array) -> Array:
        return jnp.maximum(strength - level, 0) if self.best_counts else strength * (1 - level)

    def _joined(self, level: Array, strength: Array) -> Array:
        if self.best_counts:
            return jnp.maximum(level, strength)
        return level + self._rise(level, strength)


@pytree
class Sum:
    """The steps of `TopK`. The memory is what each item has paid."""

    values: Numbers
    miss: float

    def start(self) -> Array:
        return jnp.zeros(len(self.values))

    def gains(self, memory: Array) -> tuple[Array, Array]:
        return self.values - memory, jnp.maximum(self.miss * self.values - memory, 0)

    def add(self, memory: Array, item: Array, hit: Array) -> Array:
        return memory.at[item].max(jnp.asarray(self.values)[item] * jnp.where(hit, 1, self.miss))

    def value(self, memory: Array) -> Array:
        return memory.sum()
