"""The coverage objective, and the two fast forms of its gains.

Small problems whose elements all weigh the same count bits. The others update the gains, since a
pick changes only those of items that share an element with it. Those gains are kept in fixed point,
so that subtracting leaves no residue and equal gains stay exactly equal.
"""

import functools
import math
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array, lax
from numpy.typing import ArrayLike

from bayes_oasm.objectives.base import Matrix, MatrixObjective
from bayes_oasm.observations import Numbers
from bayes_oasm.protocols import ObjectiveSteps
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.compiler import capacity_for
from bayes_oasm.runtime.component import pytree
from bayes_oasm.runtime.linalg import count_bits, pack_bits

# Up to this many words, counting every item's bits at each pick beats updating the gains.
_MOST_WORDS = 2**15
_MOST_OVERLAP_WORDS = 2**20  # 8 MiB
_STRIDE = 32  # entries of a list that are read at once


class Coverage(MatrixObjective):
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

    _NAME: ClassVar[str] = "covers"

    def __init__(self, covers: Matrix, weights: ArrayLike | None = None, miss: float = 0.0) -> None:
        super().__init__(covers, weights, miss)

    @property
    def covers(self) -> scipy.sparse.csr_array:
        """A copy of which item covers which element, as a sparse boolean array."""
        return self._matrix.copy()

    @functools.cached_property
    def steps(self) -> ObjectiveSteps:
        if np.ptp(self._weights) == 0:
            packed = PackedCoverage.from_matrix(self._matrix, float(self._weights[0]), self._miss)
            if packed is not None:
                return packed
        return SparseCoverage.from_matrix(self._matrix, self._weights, self._miss)

    def _checked(self, matrix: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
        self._require(matrix, matrix.data == 1, "0 and 1", " Give the elements' values as weights.")
        return matrix.astype(bool)


class PackedMemory(NamedTuple):
    """What is covered by any pick, and by a hit, along the first axis."""

    free: Array  # (2, words, items) each item's bits that are not covered
    covered: Array  # (2,) how many elements are


@pytree
class PackedCoverage:
    """Each item's elements as a column of 64-bit words.

    With `overlaps`, a column has a bit for each of the item's own elements only, which is mostly
    one word. Without, it has a bit for every element.
    """

    covers: Numbers  # (words, items)
    overlaps: Numbers  # (items, words, items): the bits that each pick covers, or None
    weight: float
    miss: float

    @classmethod
    def from_matrix(
        cls, covers: scipy.sparse.csr_array, weight: float, miss: float
    ) -> "PackedCoverage | None":
        """Return the form with the fewest words, or None if both are too large."""
        (items, elements), lengths = covers.shape, np.diff(covers.indptr)
        own, every = -(-max(lengths.max(), 1) // 64), -(-elements // 64)
        if own < every and own * items**2 <= _MOST_OVERLAP_WORDS:
            place = (np.arange(covers.nnz) - np.repeat(covers.indptr[:-1], lengths)).astype("u8")

            def overlaps_in(word: int) -> Numbers:
                bits = (place // 64 == word).astype("u8") << place % 64
                rows = scipy.sparse.csr_array((bits, covers.indices, covers.indptr), covers.shape)
                return (covers.astype("u8") @ rows.T).toarray()

            overlaps = np.stack([overlaps_in(word) for word in range(own)], axis=1)
            return cls(overlaps.diagonal(axis1=0, axis2=2).copy(), overlaps, weight, miss)
        if every * items <= _MOST_WORDS:
            return cls(pack_bits(covers.toarray().T), None, weight, miss)
        return None

    def start(self) -> PackedMemory:
        return PackedMemory(jnp.broadcast_to(self.covers, (2, *self.covers.shape)), jnp.zeros(2))

    def gains(self, memory: PackedMemory) -> tuple[Array, Array]:
        no_pick, no_hit = memory.free
        miss = self.weight * self.miss * count_bits(no_pick)
        return miss + self.weight * (1 - self.miss) * count_bits(no_hit), miss

    def add(self, memory: PackedMemory, item: Array, hit: Array) -> PackedMemory:
        # XLA makes no kernel of a loop in which two independent operations read a large table.
        (free, covered), counts = memory, jnp.stack([True, hit])
        if self.overlaps is None:
            bits = jnp.asarray(self.covers)[:, item, None]
        else:
            bits = jnp.asarray(self.overlaps)[item]
        left = jnp.where(counts[:, None, None], free & ~bits, free)
        return PackedMemory(left, covered + counts * count_bits(free[:, :, item].T))

    def value(self, memory: PackedMemory) -> Array:
        by_any, by_hit = memory.covered
        return self.weight * (self.miss * by_any + (1 - self.miss) * by_hit)


@pytree
class _Lists:
    """Lists of positions, stored end to end as in a compressed sparse matrix."""

    starts: Numbers
    entries: Numbers

    @classmethod
    def from_matrix(cls, matrix: scipy.sparse.sparray) -> "_Lists":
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


SparseMemory = tuple[_Layer, _Layer]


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
        cls, covers: scipy.sparse.csr_array, weights: Floats, miss: float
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

    def start(self) -> SparseMemory:
        layer = _Layer(jnp.zeros(len(self.weights), bool), jnp.asarray(self.totals), jnp.zeros(()))
        return layer, layer

    def gains(self, memory: SparseMemory) -> tuple[Array, Array]:
        by_any, by_hit = (layer.uncovered * self.unit for layer in memory)
        miss = self.miss * by_any
        return miss + (1 - self.miss) * by_hit, miss

    def add(self, memory: SparseMemory, item: Array, hit: Array) -> SparseMemory:
        by_any, by_hit = memory
        return self._cover(by_any, item, True), self._cover(by_hit, item, hit)

    def value(self, memory: SparseMemory) -> Array:
        by_any, by_hit = memory
        return self.miss * by_any.value + (1 - self.miss) * by_hit.value

    def _cover(self, layer: _Layer, item: Array, active: Array | bool) -> _Layer:
        # The gain is summed on the way. To read it from `uncovered` would make XLA copy that.
        def cover_stretch(number: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            covered, uncovered, gain = carry
            elements, within = self.elements.stretch(item, number)
            fresh = within & ~covered[elements]
            gain += jnp.sum(jnp.asarray(self.weights)[elements] * fresh)
            return covered.at[elements].max(fresh), self._subtract(uncovered, elements, fresh), gain

        stretches = _stretches(self.elements.length(item) * active)
        start = layer.covered, layer.uncovered, jnp.zeros((), int)
        covered, uncovered, gain = lax.fori_loop(0, stretches, cover_stretch, start)
        return _Layer(covered, uncovered, layer.value + gain * self.unit)

    def _subtract(self, uncovered: Array, elements: Array, fresh: Array) -> Array:
        weights = jnp.asarray(self.weights)[elements] * fresh

        def subtract_stretch(number: Array, uncovered: Array) -> Array:
            items, within = self.items.stretch(elements, number)
            return uncovered.at[items].add(-weights[:, None] * within)

        longest = jnp.max(self.items.length(elements) * fresh)
        return lax.fori_loop(0, _stretches(longest), subtract_stretch, uncovered)


def _stretches(length: Array) -> Array:
    return (length + _STRIDE - 1) // _STRIDE
