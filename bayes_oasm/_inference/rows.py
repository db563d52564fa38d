"""Observations, as rows of (features, item, pulls, wins)."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from bayes_oasm._base import linalg
from bayes_oasm._base.compile import capacity_for
from bayes_oasm._base.pytree import pytree

T = TypeVar("T")


class Block(NamedTuple):
    """Some rows. Padding comes last and has no pulls, so it adds nothing to any sum."""

    features: Any
    item: Any
    pulls: Any
    wins: Any

    @classmethod
    def of(cls, features: Array, items: Array, states: Array) -> "Block":
        """Return one observation of each of these items."""
        return cls(features, items, jnp.ones(len(items)), states.astype(float))

    def padded(self, capacity: int) -> "Block":
        """Return these rows on the host, with padding up to `capacity`."""
        parts = map(np.asarray, self)
        return Block(
            *(np.pad(x, [(0, capacity - len(x))] + [(0, 0)] * (x.ndim - 1)) for x in parts)
        )

    def sum(self, function: Callable[["Block"], T], size: int = 0) -> T:
        """Let one block stand in for `Rows`."""
        return function(self)

    def largest(self, function: Callable[["Block"], Array]) -> Array:
        return jnp.max(function(self))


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

    block: ClassVar[int] = 64

    @classmethod
    def of(
        cls,
        features: NDArray[np.float64],
        items: Any = (),
        states: Any = (),
        room: int = 0,
        weights: Any = None,
    ) -> "Rows":
        """Return the rows of these observations, with room for that many more."""
        items, states = np.ravel(items).astype(int), np.ravel(states).astype(float)
        seen = items[np.sort(np.unique(items, return_index=True)[1])]
        # The floor keeps the shapes, and so the compiled code, the same for short and long runs.
        capacity = capacity_for(min(len(features), max(len(seen) + room, 1024)), cls.block)
        row_of = np.full(len(features), -1, np.int32)
        row_of[seen] = np.arange(len(seen))
        both = weights, states if weights is None else weights * states
        counts = (np.bincount(row_of[items], x, len(seen)).astype(float) for x in both)
        table = Block(features[seen], seen.astype(np.int32), *counts).padded(capacity)
        return cls(table, np.int32(len(seen)), row_of, gram_of(table), np.float64(len(items)))

    def add(self, new: Block) -> "Rows":
        """Return the rows after these observations, of distinct items."""
        known, real = self.row_of[new.item], new.pulls > 0
        unseen = real & (known < 0)
        rows = jnp.where(unseen, self.count + jnp.cumsum(unseen, dtype=jnp.int32) - 1, known)
        items = jnp.where(real, new.item, len(self.row_of))
        added = self._written(new, rows, unseen)
        return replace(added, row_of=self.row_of.at[items].set(rows, mode="drop"))

    def faded(self, keep: Array) -> "Rows":
        """Return the rows with every observation's weight multiplied by `keep`."""
        table = self.table._replace(pulls=keep * self.table.pulls, wins=keep * self.table.wins)
        return replace(self, table=table, gram=keep * self.gram)

    def per_item(self) -> tuple[Array, Array]:
        """Return every item's pulls and wins."""
        seen, table = self.row_of >= 0, self.table
        pulls, wins = (jnp.where(seen, x[self.row_of], 0.0) for x in (table.pulls, table.wins))
        return pulls, wins

    def whitener(self, regularization: Any) -> Array:
        """Return W with W^T W the inverse of M = sum of x x^T + lambda I (Equation 18).

        It is NaN if M overflows or is singular to rounding, and so is any index that uses it.
        """
        return linalg.whitener(self.gram + regularization * jnp.eye(len(self.gram)))

    def blocks(self, size: int = 0) -> Array:
        """Return the number of blocks in use, at least one."""
        size = self._size(size)
        return jnp.maximum((self.count + size - 1) // size, 1)

    def sum(self, function: Callable[[Block], T], size: int = 0) -> T:
        """Return the sum of `function` over the blocks in use, which may be of a larger `size`."""
        return self._fold(function, jnp.add, size)

    def largest(self, function: Callable[[Block], Array]) -> Array:
        """Return the largest of the rows' values, which are not negative."""
        if len(self.table.item) <= 1024:
            return self.table.largest(function)
        return self._fold(lambda block: block.largest(function), jnp.maximum, 1024)

    def _size(self, size: int) -> int:
        return min(max(size, self.block), len(self.table.item))

    def _fold(self, function: Callable[[Block], T], join: Callable[..., Array], size: int) -> T:
        size = self._size(size)

        def of_block(number: Array | int) -> T:
            return function(
                Block(*(lax.dynamic_slice_in_dim(x, number * size, size) for x in self.table))
            )

        if size == len(self.table.item):
            return function(self.table)
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: of_block(0)))
        return lax.fori_loop(
            0, self.blocks(size), lambda n, total: jax.tree.map(join, total, of_block(n)), zeros
        )

    def _written(self, new: Block, rows: Array, fresh: Array) -> Self:
        rows = jnp.where(new.pulls > 0, rows, len(self.table.item))
        table = Block(
            self.table.features.at[rows].set(new.features, mode="drop"),
            self.table.item.at[rows].set(new.item, mode="drop"),
            self.table.pulls.at[rows].add(new.pulls, mode="drop"),
            self.table.wins.at[rows].add(new.wins, mode="drop"),
        )
        return replace(
            self,
            table=table,
            count=self.count + fresh.sum(dtype=jnp.int32),
            gram=self.gram + (new.features.T * new.pulls) @ new.features,
            total=self.total + new.pulls.sum(),
        )


@pytree
class Log(Rows):
    """One row per observation, for features that change. Rows past the capacity are not kept."""

    counts: Any  # (2, items) each item's pulls and wins
    norm: Any  # the largest of the features' norms

    block: ClassVar[int] = 256

    @classmethod
    def observed(cls, seen: Block, items: int, room: int = 0) -> "Log":
        """Return the log of these observations among that many items, with room for more."""
        table = seen.padded(capacity_for(len(seen.item) + room, 1024))
        counts = np.stack([np.bincount(seen.item, x, items) for x in seen[2:]]).astype(float)
        norm = np.linalg.norm(table.features, axis=1).max()
        size = np.int32(len(seen.item))
        return cls(table, size, None, gram_of(table), np.float64(size), counts, norm)

    def add(self, new: Block) -> "Log":
        real = new.pulls > 0
        added = self._written(new, self.count + jnp.arange(len(real), dtype=jnp.int32), real)
        return replace(
            added,
            counts=self.counts.at[:, new.item].add(jnp.stack([new.pulls, new.wins])),
            norm=jnp.maximum(self.norm, jnp.max(real * jnp.linalg.norm(new.features, axis=1))),
        )

    def faded(self, keep: Array) -> "Rows":
        return Rows.faded(replace(self, counts=keep * self.counts), keep)

    def per_item(self) -> tuple[Array, Array]:
        return self.counts[0], self.counts[1]


def gram_of(table: Block) -> NDArray[np.float64]:
    """Return the sum of x x^T over the observations of rows on the host."""
    with np.errstate(over="ignore", invalid="ignore"):  # the fit reports an overflow
        return (table.features.T * table.pulls) @ table.features
