"""Sets as 64-bit words, for counting by popcount."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray


def pack(member: NDArray[np.bool_]) -> NDArray[np.uint64]:
    """Pack (members, sets) booleans into (words, sets). Sets come last, as that vectorises."""
    padded = np.pad(member.T, ((0, 0), (0, -len(member) % 64)))
    packed = np.ascontiguousarray(np.packbits(padded, axis=1, bitorder="little"))
    return np.ascontiguousarray(packed.view("<u8").T, dtype=np.uint64)


def count(words: Any) -> Array:
    """Return the size of each set, as a float."""
    return lax.population_count(words).sum(axis=0).astype(jnp.int32).astype(float)
