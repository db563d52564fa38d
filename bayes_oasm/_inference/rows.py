"""Observations, as rows of (features, item, pulls, wins)."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from bayes_oasm._core.compiled import capacity_for
from bayes_oasm._core.pytree import pytree

T = TypeVar("T")

BLOCK = 64


class Block(NamedTuple):
    """Some rows. Padding has no pulls, so it adds nothing to any sum."""

    features: Array
    item: Array
    pulls: Array
    wins: Array


@pytree
class Rows:
    """One row per item seen, in order of first sight, padded to a fixed capacity.

    Sums visit only the blocks in use. So a fit costs what the items seen cost, and neither
    its time nor its rounding depends on the capacity.
    """

    table: Block
    count: Any  # rows in use
    row_of: Any  # (items,) each item's row, or -1
    gram: Any  # (d, d) the sum of x x^T over all observations
    total: Any  # the number of observations

    @classmethod
    def of(
        cls, features: NDArray[np.float64], items: Any = (), states: Any = (), room: int = 0
    ) -> "Rows":
        """Return the rows of these observations, with room for that many more."""
        items, states = np.ravel(items).astype(int), np.ravel(states).astype(float)
        seen = items[np.sort(np.unique(items, return_index=True)[1])]
        # The floor keeps the shapes, and so the compiled code, the same for short and long runs.
        capacity = capacity_for(min(len(features), max(len(seen) + room, 1024)), BLOCK)
        row_of = np.full(len(features), -1, np.int32)
        row_of[seen] = np.arange(len(seen))
        padding = (0, capacity - len(seen))
        rows = np.pad(features[seen], (padding, (0, 0)))
        pulls = np.bincount(row_of[items], minlength=capacity).astype(float)
        wins = np.bincount(row_of[items], states, capacity).astype(float)
        table: Any = (rows, np.pad(seen, padding).astype(np.int32), pulls, wins)
        with np.errstate(over="ignore", invalid="ignore"):  # the fit reports an overflow
            gram = (rows.T * pulls) @ rows
        return cls(Block(*table), np.int32(len(seen)), row_of, gram, np.float64(len(items)))

    def add(self, features: Array, items: Array, states: Array) -> "Rows":
        """Return the rows after one observation of each of these distinct items."""
        known = self.row_of[items]
        new = known < 0
        rows = jnp.where(new, self.count + jnp.cumsum(new, dtype=jnp.int32) - 1, known)
        table = Block(
            self.table.features.at[rows].set(features),
            self.table.item.at[rows].set(items),
            self.table.pulls.at[rows].add(1.0),
            self.table.wins.at[rows].add(states),
        )
        return Rows(
            table,
            self.count + new.sum(dtype=jnp.int32),
            self.row_of.at[items].set(rows),
            self.gram + features.T @ features,
            self.total + len(items),
        )

    @property
    def blocks(self) -> Array:
        """The number of blocks in use, at least one."""
        return jnp.maximum((self.count + BLOCK - 1) // BLOCK, 1)

    def sum(self, function: Callable[[Block], T]) -> T:
        """Return the sum of `function` over the blocks in use."""

        def of_block(number: Array | int) -> T:
            return function(
                Block(*(lax.dynamic_slice_in_dim(x, number * BLOCK, BLOCK) for x in self.table))
            )

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: of_block(0)))
        return lax.fori_loop(
            0, self.blocks, lambda n, total: jax.tree.map(jnp.add, total, of_block(n)), zeros
        )

    def per_item(self, column: Array) -> Array:
        """Spread a column of the table over all items, with 0 for those not seen."""
        return jnp.where(self.row_of >= 0, column[self.row_of], 0.0)
