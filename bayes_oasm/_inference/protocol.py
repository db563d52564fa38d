"""What an episode asks of an inference."""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from bayes_oasm._inference.rows import Rows


class Report(NamedTuple):
    """What went wrong in one update."""

    status: Array
    divergences: Array

    @classmethod
    def of(cls, status: Array | int = 0, divergences: Array | int = 0) -> "Report":
        return cls(jnp.asarray(status, jnp.int32), jnp.asarray(divergences, jnp.int32))


class Inference(Protocol):
    """A way from observations to a belief, with a state that is carried between episodes."""

    def start(self, size: int) -> Any:
        """Return the state before any update, for that many features. It holds NumPy arrays."""

    def update(self, state: Any, rows: Rows, key: Array) -> tuple[Any, Report]:
        """Return the state given all the rows."""

    def belief(self, state: Any, columns: Array, rows: Rows) -> Any:
        """Return the belief about all items, whose features are the `columns` (d, items)."""
