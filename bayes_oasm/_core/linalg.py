"""The one factorisation that the fits need."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular


def whitener(matrix: Array) -> Array:
    """Return W with W^T W the inverse of a symmetric matrix: the inverse Cholesky factor.

    It is all NaN unless the matrix is finite and positive definite beyond rounding.
    """
    factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
    inverse = solve_triangular(factor, jnp.eye(len(matrix)), lower=True)
    # The share of each diagonal entry that elimination left. Near 1e-16 it is rounding error.
    left = jnp.diagonal(factor) ** 2 / jnp.diagonal(matrix)
    return jnp.where((left > 1e-14).all(), inverse, jnp.nan)
