"""What all objectives share, and those that a matrix of items by elements declares."""

import abc
import copy
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from numpy.typing import ArrayLike

from bayes_oasm.observations import Numbers
from bayes_oasm.protocols import ObjectiveSteps, State
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Bools, Floats, Labels, labels_of, matching
from bayes_oasm.runtime.compiler import capacity_for, float64
from bayes_oasm.runtime.component import evolve

Matrix = Any  # an array, a DataFrame or a SciPy sparse matrix, of items by elements
_AXES = ("item", "element")


class BaseObjective(abc.ABC):
    """A set function that can be stepped through by hand, or inside a user's own objective."""

    _count: int | None = None  # of the items, once it is known
    sized_by_data = False  # or else it fits any number of items

    @property
    def item_count(self) -> int | None:
        """How many items it is for, once that is known."""
        return self._count

    @float64()
    def start(self) -> State:
        """Return the memory of an episode with no picks."""
        return self._sized().start()

    @float64()
    def gains(self, memory: State) -> tuple[Numbers, Numbers]:
        """Return what each item would add as a hit and as a miss, each of shape (items,)."""
        gains = self._sized().gains(memory)
        return gains if _traced(gains) else jax.device_get(gains)

    @float64()
    def add(self, memory: State, item: int, state: bool) -> State:
        """Return the memory after the item at that position was picked and found in `state`."""
        steps = self._sized()
        if not _traced(item):
            item = checks.integer("item", item, 0, (self._count or 0) - 1)
        if not _traced(state):
            state = checks.state("state", state)
        return steps.add(memory, jnp.asarray(item), jnp.asarray(state) > 0)

    @float64()
    def value(self, memory: State) -> float | Array:
        """Return f(A, state) of the picks in `memory`."""
        value = self._sized().value(memory)
        return value if _traced(value) else float(value)

    @property
    @abc.abstractmethod
    def steps(self) -> ObjectiveSteps:
        """The same four methods in the form that compiled code takes."""

    @abc.abstractmethod
    def for_items(self, count: int, items: Labels | None) -> "BaseObjective":
        """Return this objective for that many items, in the order of the features' labels."""

    def padded(self, count: int) -> "BaseObjective | None":
        """Return it with worthless items up to `count`, or None if it must see the true size."""
        return None

    def stacked(self, more: "BaseObjective") -> "BaseObjective":
        """Return this objective with the items of `more` after its own."""
        raise ValueError(
            f"objective must be for all {(self._count or 0) + (more.item_count or 0)} items"
        )

    def check_code(self) -> None:  # noqa: B027
        """Raise if a user's code in it cannot be compiled as it stands."""

    def _sized(self) -> ObjectiveSteps:
        if self._count is None:
            raise ValueError(
                f"{self!r} does not know the number of items yet: step through problem.objective"
            )
        return self.steps


def _traced(value: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


class MatrixObjective(BaseObjective):
    """An element pays `miss` of its worth for the picks, and the rest for the hits."""

    _NAME: ClassVar[str]  # of the matrix, as an argument
    sized_by_data = True

    def __init__(self, matrix: Matrix, weights: ArrayLike | None, miss: float) -> None:
        self._matrix = self._checked(_sparse(self._NAME, matrix))
        self._count = self._matrix.shape[0]
        self._items, self._elements = (labels_of(self._NAME, matrix, axis) for axis in (0, 1))
        self._weights = self._element_weights(weights)
        self._miss = checks.number("miss", miss, 0, 1)

    @property
    def weights(self) -> Floats:
        """What each element is worth."""
        return self._weights

    @property
    def miss(self) -> float:
        """The share of an element's weight that a miss earns."""
        return self._miss

    @property
    def matrix(self) -> scipy.sparse.csr_array:
        """The matrix of items by elements. It must not be changed."""
        return self._matrix

    @property
    def element_labels(self) -> Labels | None:
        """The labels of the matrix's columns, if it had any."""
        return self._elements

    def __repr__(self) -> str:
        items, elements = self._matrix.shape
        return f"{type(self).__name__}({items} items, {elements} elements, miss={self._miss:g})"

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "steps"}

    @abc.abstractmethod
    def _checked(self, matrix: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
        """Return the matrix, if its entries are of the right kind."""

    def _require(
        self, matrix: scipy.sparse.csr_array, good: Bools, what: str, advice: str = ""
    ) -> None:
        if (bad := np.flatnonzero(~good)).size:
            item = np.searchsorted(matrix.indptr, bad[0], side="right") - 1
            raise ValueError(
                f"{self._NAME} must hold only {what}, but has {matrix.data[bad[0]]} in row {item}, "
                f"column {matrix.indices[bad[0]]}.{advice}"
            )

    def for_items(self, count: int, items: Labels | None) -> Self:
        if self._count != count:
            raise ValueError(
                f"objective covers {self._count} items (rows), but features has {count}"
            )
        order = matching(self._NAME, self._items, items, "features' items")
        return self if order is None else self._with(self._matrix[order], self._weights, items)

    def padded(self, count: int) -> Self:
        matrix, elements = self._matrix.copy(), capacity_for(len(self._weights), 64)
        matrix.resize(count, elements)
        weights = np.pad(self._weights, (0, elements - len(self._weights)), mode="edge")
        return self._with(matrix, weights, None)

    def stacked(self, more: BaseObjective) -> Self:
        """Return this objective with the items of `more` below its own.

        Elements are matched by label if both have labels, and else by position.
        """
        if not isinstance(more, type(self)) or more.miss != self._miss:
            raise ValueError(
                f"objective for the new items alone must be a {type(self).__name__} with "
                f"miss={self._miss:g}, like the agent's, not {more!r}"
            )
        old, labels = len(self._weights), None
        if self._elements is None or more.element_labels is None:
            places = np.arange(len(more.weights))
        else:
            labels = list(dict.fromkeys([*self._elements.tolist(), *more.element_labels.tolist()]))
            position = {label: place for place, label in enumerate(labels)}
            places = np.array([position[label] for label in more.element_labels.tolist()])
        weights = np.concatenate([self._weights, more.weights[places >= old]])
        top, rows = self._matrix.copy(), more.matrix
        top.resize(top.shape[0], len(weights))
        below = scipy.sparse.csr_array(
            (rows.data, places[rows.indices], rows.indptr), shape=(rows.shape[0], len(weights))
        )
        matrix = scipy.sparse.vstack([top, below], format="csr")
        stacked = self._with(matrix.sorted_indices(), weights, None)
        if labels is not None or len(weights) > old:
            return stacked.with_element_labels(labels)
        return stacked

    def with_element_labels(self, labels: list[int | str] | None) -> Self:
        """Return it with these labels for its elements."""
        return evolve(self, _elements=None if labels is None else np.array(labels, dtype=object))

    def _with(self, matrix: scipy.sparse.csr_array, weights: Floats, items: Labels | None) -> Self:
        # Unlike `evolve` alone, `copy` leaves out the cached steps.
        parts = {"_matrix": matrix, "_weights": weights, "_items": items, "_count": matrix.shape[0]}
        return evolve(copy.copy(self), **parts)

    def _element_weights(self, weights: ArrayLike | None) -> Floats:
        elements = self._matrix.shape[1]
        values = nonnegative_weights(
            "weights", np.ones(elements) if weights is None else weights, "element"
        )
        if len(values) != elements:
            raise ValueError(
                f"weights has {len(values)} values, but {self._NAME} has {elements} elements"
            )
        given = labels_of("weights", weights, 0)
        order = matching("weights", given, self._elements, f"elements of {self._NAME}")
        if order is not None:
            values = values[order]
            values.flags.writeable = False
        return values


def nonnegative_weights(name: str, given: ArrayLike, axis: str) -> Floats:
    """Return a list of what things are worth, none negative or near overflow."""
    values = checks.real_array(name, given, (axis,))
    checks.refuse(name, given, (axis,), values < 0, "negative")
    checks.refuse(name, given, (axis,), values > 1e100, "huge (above 1e100)")
    return values


def _sparse(name: str, given: Matrix) -> scipy.sparse.csr_array:
    if scipy.sparse.issparse(given):
        checks.shape(name, given.shape, _AXES)
        matrix = scipy.sparse.csr_array(given, copy=True)
    else:
        matrix = scipy.sparse.csr_array(checks.real_array(name, given, _AXES))
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix
