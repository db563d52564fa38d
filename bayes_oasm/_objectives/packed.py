"""Coverage by popcount, for small problems whose elements all weigh the same."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from bayes_oasm._core import bits
from bayes_oasm._core.pytree import pytree

Memory = tuple[Array, Array]  # the elements that any pick covers, and that a hit covers


@pytree
class PackedCoverage:
    """Each item's elements as a column of 64-bit words."""

    covers: Any  # (words, items)
    weight: float
    miss: float

    def start(self) -> Memory:
        nothing = jnp.zeros(len(self.covers), jnp.uint64)
        return nothing, nothing

    def gains(self, memory: Memory) -> tuple[Array, Array]:
        by_any, by_hit = (bits.count(self.covers & ~covered[:, None]) for covered in memory)
        miss = self.weight * self.miss * by_any
        return miss + self.weight * (1 - self.miss) * by_hit, miss

    def add(self, memory: Memory, item: Array, state: Array) -> Memory:
        by_any, by_hit = memory
        covers = jnp.asarray(self.covers)[:, item]
        return by_any | covers, jnp.where(state, by_hit | covers, by_hit)

    def value(self, memory: Memory) -> Array:
        by_any, by_hit = map(bits.count, memory)
        return self.weight * (self.miss * by_any + (1 - self.miss) * by_hit)
