"""How trouble is told: as the bits of an episode's `status`, and as warnings."""

import enum
import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

import jax.numpy as jnp
from jax import Array

_RECORDS: ContextVar[tuple[list[Warning], ...]] = ContextVar("records", default=())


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


_EXPLANATIONS = {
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
    return {bit: _EXPLANATIONS.get(Status(bit), f"the inference reported {bit}") for bit in bits}


class DataWarning(UserWarning):
    """The input is usable, but probably not what was meant."""


class NumericalWarning(UserWarning):
    """A fit or a sampler had trouble, so the results that rest on it may be off."""


class NanIndexWarning(NumericalWarning):
    """An index was NaN for some items."""


@contextmanager
def recorded() -> Iterator[list[Warning]]:
    """Provide a list that collects the package's warnings, whatever the user's filters."""
    messages: list[Warning] = []
    token = _RECORDS.set((*_RECORDS.get(), messages))
    try:
        yield messages
    finally:
        _RECORDS.reset(token)


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line of the user's code that called into the package."""
    for record in _RECORDS.get():
        record.append(category(message))
    frame: FrameType | None = inspect.currentframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith(("bayes_oasm", "contextlib")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_of_status(where: str, status: int) -> None:
    """Warn of each bit of a status, in a message that starts with `where`."""
    for bit, explanation in explanations(status).items():
        category = NanIndexWarning if bit == Status.INDEX_IS_NAN else NumericalWarning
        warn(f"{where}: {explanation}", category)
