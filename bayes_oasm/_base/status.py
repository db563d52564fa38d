"""Numerical failures, as the bits of an episode's `status`."""

import enum

import jax.numpy as jnp
from jax import Array


class Status(enum.IntFlag):
    """The values are stored in results files, so they never change."""

    NOT_CONVERGED = 1
    NOT_POSITIVE_DEFINITE = 2
    PROJECTION_NOT_CONVERGED = 4
    INDEX_IS_NAN = 8
    OBJECTIVE_NOT_FINITE = 16

    def when(self, condition: Array) -> Array:
        """Return this bit where the traced condition holds, and 0 elsewhere."""
        return jnp.where(condition, jnp.int32(self.value), jnp.int32(0))


EXPLANATIONS = {
    Status.NOT_CONVERGED: "the fit did not converge, and its best point was used",
    Status.NOT_POSITIVE_DEFINITE: (
        "the Hessian overflowed or was not positive definite, and the last good fit was used"
    ),
    Status.PROJECTION_NOT_CONVERGED: "the projection did not converge, and its best point was used",
    Status.INDEX_IS_NAN: "the index was NaN for some items, which were ranked last",
    Status.OBJECTIVE_NOT_FINITE: "the objective was NaN or infinite for some picks",
}


def explanations(status: int) -> dict[int, str]:
    """Return what each bit of a status means. A user's inference may set bits of its own."""
    bits = [1 << place for place in range(status.bit_length()) if status >> place & 1]
    return {bit: EXPLANATIONS.get(Status(bit), f"the inference reported {bit}") for bit in bits}
