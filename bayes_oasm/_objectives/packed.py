"""Coverage by popcount, for small problems whose elements all weigh the same."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from bayes_oasm._base.linalg import count_bits, pack_bits
from bayes_oasm._base.pytree import pytree
from bayes_oasm.observations import Numbers

# Up to this many words, counting every item's bits at each pick beats updating the gains.
_MOST_WORDS = 2**15
_MOST_OVERLAP_WORDS = 2**20  # 8 MiB

# Each item's bits that no pick covers and that no hit covers, and how many elements each does.
Memory = tuple[Array, Array, Array, Array]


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
    def from_matrix(cls, covers: Any, weight: float, miss: float) -> "PackedCoverage | None":
        """Return the form with the fewest words, or None if both are too large."""
        (items, elements), lengths = covers.shape, np.diff(covers.indptr)
        own, every = -(-max(lengths.max(), 1) // 64), -(-elements // 64)
        if own < every and own * items**2 <= _MOST_OVERLAP_WORDS:
            place = (np.arange(covers.nnz) - np.repeat(covers.indptr[:-1], lengths)).astype("u8")
            words = [
                scipy.sparse.csr_array(
                    (
                        (place // 64 == word).astype("u8") << place % 64,
                        covers.indices,
                        covers.indptr,
                    ),
                    covers.shape,
                )
                for word in range(own)
            ]
            overlaps = np.stack(
                [(covers.astype("u8") @ word.T).toarray() for word in words], axis=1
            )
            return cls(overlaps.diagonal(axis1=0, axis2=2).copy(), overlaps, weight, miss)
        if every * items <= _MOST_WORDS:
            return cls(pack_bits(covers.toarray().T), None, weight, miss)
        return None

    def start(self) -> Memory:
        return jnp.asarray(self.covers), jnp.asarray(self.covers), jnp.zeros(()), jnp.zeros(())

    def gains(self, memory: Memory) -> tuple[Array, Array]:
        miss = self.weight * self.miss * count_bits(memory[0])
        return miss + self.weight * (1 - self.miss) * count_bits(memory[1]), miss

    def add(self, memory: Memory, item: Array, hit: Array) -> Memory:
        no_pick, no_hit, by_any, by_hit = memory
        if self.overlaps is None:
            left = ~jnp.asarray(self.covers)[:, item, None]
        else:
            left = ~jnp.asarray(self.overlaps)[item]
        return (
            no_pick & left,
            jnp.where(hit, no_hit & left, no_hit),
            by_any + count_bits(no_pick[:, item]),
            by_hit + hit * count_bits(no_hit[:, item]),
        )

    def value(self, memory: Memory) -> Array:
        return self.weight * (self.miss * memory[2] + (1 - self.miss) * memory[3])
