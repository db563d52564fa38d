"""The coverage objective, as users declare it."""

import copy
import functools
from typing import Any

import jax
import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from bayes_oasm._core import bits, checks
from bayes_oasm._core.checks import Labels
from bayes_oasm._core.compiled import float64
from bayes_oasm._core.labels import labels_of, matching
from bayes_oasm._objectives.packed import PackedCoverage
from bayes_oasm._objectives.protocol import Objective
from bayes_oasm._objectives.sparse import SparseCoverage

# Up to this many words, counting every item's bits at each pick beats updating the gains.
_MOST_WORDS = 2**15


class Coverage:
    """The total weight of the elements that the picks cover (Equations 26 and 28).

    An element pays `miss` times its weight once any pick covers it, and the rest of its weight
    once a hit covers it.

    Parameters
    ----------
    covers : array, DataFrame or SciPy sparse matrix, shape (items, elements)
        1 or True where the item covers the element, 0 or False elsewhere. A DataFrame's index
        is matched to the features' index.
    weights : array or Series, shape (elements,), optional
        What each element is worth, at least 0. The default is 1 for all.
    miss : float, from 0 to 1
        The share of an element's weight that a miss earns. The paper uses 0.1.
    """

    def __init__(self, covers: Any, weights: Any = None, miss: float = 0.0) -> None:
        self._covers = _incidence(covers)
        self._weights = _element_weights(weights, covers, self._covers.shape[1])
        self._miss = checks.number("miss", miss, 0, 1)
        self._items = labels_of("covers", covers, 0)

    @property
    def covers(self) -> scipy.sparse.csr_array:
        """A copy of which item covers which element, as a sparse boolean array."""
        return self._covers.copy()

    @property
    def weights(self) -> NDArray[np.float64]:
        """What each element is worth."""
        return self._weights

    @property
    def miss(self) -> float:
        """The share of an element's weight that a miss earns."""
        return self._miss

    def __repr__(self) -> str:
        items, elements = self._covers.shape
        return f"Coverage({items} items, {elements} elements, miss={self._miss:g})"

    @float64()
    def start(self) -> Any:
        """Return the memory of an episode with no picks."""
        return self._engine.start()

    @float64()
    def gains(self, memory: Any) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return what each item would add as a hit and as a miss, each of shape (items,)."""
        return jax.device_get(self._engine.gains(memory))

    @float64()
    def add(self, memory: Any, item: int, state: bool) -> Any:
        """Return the memory after the item at that position was picked and found in `state`."""
        item = checks.integer("item", item, 0, self._covers.shape[0] - 1)
        if state not in (0, 1, -1):
            raise ValueError(f"state must be a boolean, 0/1 or -1/1, not {state!r}")
        return self._engine.add(memory, jax.numpy.asarray(item), jax.numpy.asarray(state > 0))

    @float64()
    def value(self, memory: Any) -> float:
        """Return f(A, state) of the picks in `memory`."""
        return float(self._engine.value(memory))

    @functools.cached_property
    def _engine(self) -> Objective:
        items, elements = self._covers.shape
        if items * -(-elements // 64) <= _MOST_WORDS and np.ptp(self._weights) == 0:
            packed = bits.pack(self._covers.toarray().T)
            return PackedCoverage(packed, float(self._weights[0]), self._miss)
        return SparseCoverage.of(self._covers, self._weights, self._miss)

    def _matched(self, count: int, items: Labels | None) -> "Coverage":
        """Return this objective with its items in the order of the features' rows."""
        if self._covers.shape[0] != count:
            raise ValueError(
                f"objective covers {self._covers.shape[0]} items (rows), but features has {count}"
            )
        order = matching("covers", self._items, items, "features' items")
        if order is None:
            return self
        matched = copy.copy(self)
        vars(matched).pop("_engine", None)
        matched._covers, matched._items = self._covers[order], items
        return matched


def _incidence(covers: Any) -> scipy.sparse.csr_array:
    axes = ("item", "element")
    if scipy.sparse.issparse(covers):
        checks.shape("covers", covers.shape, axes)
        matrix = scipy.sparse.csr_array(covers, copy=True)
    else:
        matrix = scipy.sparse.csr_array(checks.real_array("covers", covers, axes))
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if (bad := np.flatnonzero(matrix.data != 1)).size:
        item = np.searchsorted(matrix.indptr, bad[0], side="right") - 1
        raise ValueError(
            f"covers must hold only 0 and 1, but has {matrix.data[bad[0]]} in row {item}, column "
            f"{matrix.indices[bad[0]]}. Give the elements' values as weights."
        )
    return matrix.astype(bool)


def _element_weights(weights: Any, covers: Any, elements: int) -> NDArray[np.float64]:
    axes = ("element",)
    values = checks.real_array("weights", np.ones(elements) if weights is None else weights, axes)
    if len(values) != elements:
        raise ValueError(f"weights has {len(values)} values, but covers has {elements} elements")
    checks.refuse("weights", weights, axes, values < 0, "negative")
    checks.refuse("weights", weights, axes, values > 1e100, "huge (above 1e100)")
    given, wanted = labels_of("weights", weights, 0), labels_of("covers", covers, 1)
    if (order := matching("weights", given, wanted, "elements of covers")) is not None:
        values = values[order]
        values.flags.writeable = False
    return values
