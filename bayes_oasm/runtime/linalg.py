"""Small linear algebra, sets stored as bits, and a common scale for features."""

from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from numpy.typing import NDArray

from bayes_oasm.runtime.checks import Bools, Floats
from bayes_oasm.runtime.component import pytree
from bayes_oasm.runtime.kernel import kernel

T = TypeVar("T")
A = TypeVar("A", Floats, Array)

_BLOCK = 1000  # no power of two, whose rows would share their places in the cache
_SMALL = 24  # Up to this size, plain operations beat a call to LAPACK or BLAS.
_FEW_ROWS, _FEW_ENTRIES = 16, 2**13  # Up to these, a product made row by row keeps up with BLAS.


@jax.jit
def whitener(matrix: Array) -> Array:
    """Return W with W^T W the inverse of a symmetric matrix: the inverse Cholesky factor.

    It is all NaN unless the matrix is finite and positive definite beyond rounding.
    """
    if len(matrix) <= _SMALL:
        inverse, pivots = _eliminate(matrix)
    else:
        factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
        inverse = solve_triangular(factor, jnp.eye(len(matrix)), lower=True)
        pivots = _diagonal(factor) ** 2
    # The share of each diagonal entry that elimination left. Near 1e-16 it is rounding error.
    valid = (pivots > 0) & (pivots / _diagonal(matrix) > 1e-14)
    return jnp.where(valid.all(), inverse, jnp.nan)


@kernel
def _eliminate(matrix: Array) -> tuple[Array, Array]:
    """Return the inverse Cholesky factor and the pivots, by Gaussian elimination.

    The row operations that make the matrix triangular make an identity into the inverse factor,
    but for its scale. That is kept below the diagonal, where the matrix becomes zero.
    """
    size = len(matrix)
    rows, columns = jnp.arange(size), jnp.arange(size + -size % 4)  # whole vectors of four

    def with_pivot(table: Array, pivot: Array | int) -> tuple[Array, Array, Array]:
        row = at(table, pivot)
        multiples = jnp.where(rows > pivot, row[:size], 0) / at(row, pivot)
        return table, multiples, jnp.where(columns == pivot, 1, row)

    def eliminate(pivot: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        table, multiples, row = carry
        cleared = jnp.where((columns == pivot) & (rows[:, None] > pivot), 0, table)
        return with_pivot(cleared - multiples[:, None] * row, pivot + 1)

    start = with_pivot(jnp.pad(matrix, ((0, 0), (0, len(columns) - size))), 0)
    padded, _, _ = lax.fori_loop(0, size - 1, eliminate, start)
    table = padded[:, :size]
    pivots = _diagonal(table)
    unscaled = jnp.where(rows[:, None] > rows, table, jnp.eye(size))
    return unscaled * lax.rsqrt(pivots)[:, None], pivots


def solve_transposed(lower: Array, right: Array) -> Array:
    """Return x with x @ lower = right, for a lower triangular matrix."""
    if (size := len(lower)) > _SMALL:
        return solve_triangular(lower, right, lower=True, trans="T")

    def substitute(number: Array, rest: Array) -> Array:  # its solved entries come last
        row = at(lower, place := size - 1 - number)
        solved = at(rest, place) / at(row, place)
        return jnp.where(jnp.arange(size) == place, solved, rest - solved * row)

    return lax.fori_loop(0, size, substitute, right)


def _diagonal(matrix: Array) -> Array:
    return matrix.ravel()[:: len(matrix) + 1]


def at(values: Array, position: Array | int, axis: int = 0) -> Array:
    """Index by a position that is not negative, which saves the code that would wrap it."""
    return lax.dynamic_index_in_dim(values, position, axis, False, allow_negative_indices=False)


def put_rows(arrays: T, rows: Array, values: T, real: Array) -> T:
    """Write the `real` ones of `values` into those rows of each array. A kernel has no scatter."""

    def put(number: Array, arrays: T) -> T:
        row, writes = at(rows, number), at(real, number)

        def written(array: Array, new: Array) -> Array:
            value = jnp.where(writes, at(new, number).astype(array.dtype), at(array, row))
            return lax.dynamic_update_index_in_dim(
                array, value, row, 0, allow_negative_indices=False
            )

        return jax.tree.map(written, arrays, values)

    return lax.fori_loop(0, len(rows), put, jax.tree.map(jnp.asarray, arrays))


def is_small(columns: Floats | Array) -> bool:
    """Tell whether products with this (d, many) matrix are fast without BLAS."""
    return len(columns) <= _FEW_ROWS and columns.size <= _FEW_ENTRIES


def product(left: Array, right: Array) -> Array:
    """Return left @ right. Small ones go row by row, since a kernel can hold that."""
    if is_small(left) and right.size <= _FEW_ENTRIES:
        return lax.map(lambda row: row @ right, left)
    return left @ right


@partial(jax.jit, static_argnames="lower")
def norms(matrix: Array, columns: Array, lower: bool = False) -> Array:
    """Return ||matrix x_i|| for every column x_i. `lower` promises a lower triangular matrix."""
    size, count = columns.shape

    def square(row: Array, end: int = size) -> Array:  # written out, so that it vectorises
        return sum((row[n] * columns[n] for n in range(end)), jnp.zeros(count)) ** 2

    if lower and size <= _SMALL:
        return jnp.sqrt(sum(square(row, n + 1) for n, row in enumerate(matrix)))
    if size <= _SMALL and count <= 4 * _BLOCK:
        total = lax.fori_loop(
            0, len(matrix), lambda n, x: x + square(at(matrix, n)), jnp.zeros(count)
        )
        return jnp.sqrt(total)
    if count <= 4 * _BLOCK:
        return jnp.sqrt(jnp.sum((matrix @ columns) ** 2, axis=0))

    def block(number: Array, found: Array) -> Array:  # which stays in the cache
        start = jnp.minimum(number * _BLOCK, count - _BLOCK)
        some = norms(matrix, lax.dynamic_slice_in_dim(columns, start, _BLOCK, axis=1))
        return lax.dynamic_update_slice_in_dim(found, some, start, axis=0)

    return lax.fori_loop(0, -(-count // _BLOCK), block, jnp.zeros(count))


def largest_norm(features: Floats) -> float:
    """Return the paper's c. The features are scaled first, since their squares might overflow."""
    exponent = np.frexp(max(features.max(), -features.min()))[1]
    scaled = np.ldexp(features, -exponent)
    with np.errstate(over="ignore"):
        return float(np.ldexp(np.sqrt(np.einsum("ij,ij->i", scaled, scaled).max()), exponent))


def pack_bits(member: Bools) -> NDArray[np.uint64]:
    """Pack (members, sets) booleans into (words, sets). Sets come last, as that vectorises."""
    padded = np.pad(member.T, ((0, 0), (0, -len(member) % 64)))
    packed = np.ascontiguousarray(np.packbits(padded, axis=1, bitorder="little"))
    return np.ascontiguousarray(packed.view("<u8").T, dtype=np.uint64)


def count_bits(words: Array) -> Array:
    """Return the size of each set, as a float."""
    return lax.population_count(words).sum(axis=0).astype(jnp.int32).astype(float)


@pytree
class Scaling:
    """The map (x / size - centre) * factor. Dividing first keeps any unit from overflowing."""

    size: Floats
    centre: Floats
    factor: Floats

    @classmethod
    def from_features(cls, features: Floats, centred: bool) -> "Scaling":
        """Return the map to a root mean square of 1. A column with nothing to scale goes to 0."""
        size = np.maximum(features.max(axis=0), -features.min(axis=0))
        size[size < np.finfo(float).tiny] = 1.0  # compiled code takes smaller numbers for zero
        values = features / size
        centre = values.mean(axis=0) if centred else np.zeros_like(size)
        values -= centre
        spread = np.sqrt(np.einsum("ij,ij->j", values, values) / len(values))
        varies = spread > 1e-12  # by more than rounding
        return cls(size, centre, np.divide(1, spread, out=np.zeros_like(spread), where=varies))

    def for_distances(self) -> "Scaling":
        """Return the map to the features' own shape, with a mean squared distance of 1."""
        if not (varies := self.factor > 0).any():
            return self
        spreads = np.divide(self.size, self.factor, out=np.zeros_like(self.size), where=varies)
        spreads /= spreads.max()
        factor = self.factor * spreads / np.sqrt(2 * spreads @ spreads)
        return Scaling(self.size, self.centre, factor)

    def __call__(self, features: A) -> A:
        return (features / self.size - self.centre) * self.factor
