"""Inverse Cholesky factors, norms, and sets stored as bits."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from numpy.typing import NDArray

from bayes_oasm._base.checks import Floats

_BLOCK = 1000  # no power of two, whose rows would share their places in the cache


def whitener(matrix: Array) -> Array:
    """Return W with W^T W the inverse of a symmetric matrix: the inverse Cholesky factor.

    It is all NaN unless the matrix is finite and positive definite beyond rounding.
    """
    factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
    inverse = solve_triangular(factor, jnp.eye(len(matrix)), lower=True)
    # The share of each diagonal entry that elimination left. Near 1e-16 it is rounding error.
    left = jnp.diagonal(factor) ** 2 / jnp.diagonal(matrix)
    return jnp.where((left > 1e-14).all(), inverse, jnp.nan)


def norms(matrix: Array, columns: Array) -> Array:
    """Return ||matrix x_i|| for every column x_i. Many go in blocks that stay in the cache."""
    if (count := columns.shape[1]) <= 4 * _BLOCK:
        return jnp.sqrt(jnp.sum((matrix @ columns) ** 2, axis=0))

    def block(number: Array, found: Array) -> Array:
        start = jnp.minimum(number * _BLOCK, count - _BLOCK)
        some = norms(matrix, lax.dynamic_slice_in_dim(columns, start, _BLOCK, axis=1))
        return lax.dynamic_update_slice_in_dim(found, some, start, axis=0)

    return lax.fori_loop(0, -(-count // _BLOCK), block, jnp.zeros(count))


def largest_norm(features: Floats) -> float:
    """Return the paper's c. `hypot` does not overflow where the squares would."""
    with np.errstate(over="ignore"):
        return float(np.hypot.reduce(np.abs(features), axis=1).max())


def pack_bits(member: NDArray[np.bool_]) -> NDArray[np.uint64]:
    """Pack (members, sets) booleans into (words, sets). Sets come last, as that vectorises."""
    padded = np.pad(member.T, ((0, 0), (0, -len(member) % 64)))
    packed = np.ascontiguousarray(np.packbits(padded, axis=1, bitorder="little"))
    return np.ascontiguousarray(packed.view("<u8").T, dtype=np.uint64)


def count_bits(words: Array) -> Array:
    """Return the size of each set, as a float."""
    return lax.population_count(words).sum(axis=0).astype(jnp.int32).astype(float)
