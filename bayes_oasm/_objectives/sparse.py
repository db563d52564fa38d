"""Coverage by updating gains, for weighted or large problems.

A pick changes only the gains of items that share an element with it. The gains are kept in
fixed point, so that subtracting leaves no residue and equal gains stay exactly equal.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from bayes_oasm._base.compile import capacity_for
from bayes_oasm._base.pytree import pytree
from bayes_oasm.observations import Numbers

_STRIDE = 32


@pytree
class _Lists:
    """Lists of positions, stored end to end as in a compressed sparse matrix."""

    starts: Numbers
    entries: Numbers

    @classmethod
    def from_matrix(cls, matrix: Any) -> "_Lists":
        padding = capacity_for(matrix.nnz) - matrix.nnz
        return cls(
            matrix.indptr.astype(np.int64), np.pad(matrix.indices, (0, padding)).astype("i4")
        )

    def length(self, lists: Array) -> Array:
        starts = jnp.asarray(self.starts)
        return starts[lists + 1] - starts[lists]

    def stretch(self, lists: Array, number: Array) -> tuple[Array, Array]:
        """Return that stretch of entries of each list, and which of them lie within the list."""
        offsets = number * _STRIDE + jnp.arange(_STRIDE)
        places = jnp.asarray(self.starts)[lists][..., None] + offsets
        entries = jnp.asarray(self.entries).at[places].get(mode="clip")
        return entries, offsets < self.length(lists)[..., None]


@pytree
class _Layer:
    """What is covered in one sense: by any pick, or by a hit."""

    covered: Array  # (elements,)
    uncovered: Array  # (items,) the weight of each item's elements that is still free, in units
    value: Array


Memory = tuple[_Layer, _Layer]


@pytree
class SparseCoverage:
    """Each item's elements, and each element's items."""

    elements: _Lists
    items: _Lists
    weights: Numbers  # (elements,) in units
    totals: Numbers  # (items,) in units
    unit: float
    miss: float

    @classmethod
    def from_matrix(
        cls, covers: Any, weights: NDArray[np.float64], miss: float
    ) -> "SparseCoverage":
        # The heaviest item is 2^61 to 2^62 units. A power of two keeps whole weights exact.
        exponent = max(math.frexp((covers @ weights).max())[1] - 62, -1022)
        reachable = covers.sum(axis=0) > 0
        units = np.rint(np.ldexp(weights * reachable, -exponent)).astype(np.int64)
        totals = covers.astype(np.int64) @ units
        return cls(
            _Lists.from_matrix(covers),
            _Lists.from_matrix(covers.tocsc()),
            units,
            totals,
            2.0**exponent,
            miss,
        )

    def start(self) -> Memory:
        layer = _Layer(jnp.zeros(len(self.weights), bool), jnp.asarray(self.totals), jnp.zeros(()))
        return layer, layer

    def gains(self, memory: Memory) -> tuple[Array, Array]:
        by_any, by_hit = (layer.uncovered * self.unit for layer in memory)
        miss = self.miss * by_any
        return miss + (1 - self.miss) * by_hit, miss

    def add(self, memory: Memory, item: Array, hit: Array) -> Memory:
        return self._cover(memory[0], item, True), self._cover(memory[1], item, hit)

    def value(self, memory: Memory) -> Array:
        return self.miss * memory[0].value + (1 - self.miss) * memory[1].value

    def _cover(self, layer: _Layer, item: Array, active: Array | bool) -> _Layer:
        def cover_stretch(number: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            covered, uncovered = carry
            elements, within = self.elements.stretch(item, number)
            fresh = within & ~covered[elements]
            return covered.at[elements].max(fresh), self._subtract(uncovered, elements, fresh)

        stretches = _stretches(self.elements.length(item) * active)
        value = layer.value + active * layer.uncovered[item] * self.unit
        covered, uncovered = lax.fori_loop(
            0, stretches, cover_stretch, (layer.covered, layer.uncovered)
        )
        return _Layer(covered, uncovered, value)

    def _subtract(self, uncovered: Array, elements: Array, fresh: Array) -> Array:
        weights = jnp.asarray(self.weights)[elements] * fresh

        def subtract_stretch(number: Array, uncovered: Array) -> Array:
            items, within = self.items.stretch(elements, number)
            return uncovered.at[items].add(-weights[:, None] * within)

        longest = jnp.max(self.items.length(elements) * fresh)
        return lax.fori_loop(0, _stretches(longest), subtract_stretch, uncovered)


def _stretches(length: Array) -> Array:
    return (length + _STRIDE - 1) // _STRIDE
