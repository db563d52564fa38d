"""The answers that a policy has seen, as rows of (features, item, pulls, wins), and logs of them.

While the features are fixed, all answers about an item share one row. Where they change, each
answer has its own, unless it repeats a row of a `MergedLog`. A model with latent types also needs
to know which answers came from one user, so each episode gets K rows. All forms keep the Gram
matrix of Equation 18.
"""

import abc
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from bayes_oasm.runtime import linalg
from bayes_oasm.runtime.checks import Bools, Floats, Integers
from bayes_oasm.runtime.compiler import capacity_for
from bayes_oasm.runtime.component import pytree, static

T = TypeVar("T")
Numbers = Any  # an array: NumPy's on the host, and JAX's in compiled code
LEAST_ROWS = 1024  # so that short and long runs have the same shapes and compiled code


class Batch(NamedTuple):
    """Rows of observations. A row of padding has no pulls, so it adds nothing to any sum."""

    features: Numbers  # (rows, d)
    item: Numbers
    pulls: Numbers
    wins: Numbers

    @classmethod
    def from_picks(cls, features: Array, items: Array, hits: Array) -> "Batch":
        """Return one observation of each of these items."""
        return cls(features, items, jnp.ones(len(items)), hits.astype(float))

    @staticmethod
    def size(rows: int, width: int) -> int:
        """Return at most how many bytes so many rows take, with that many features."""
        return 8 * rows * (width + 3)

    def padded(self, capacity: int) -> "Batch":
        """Return these rows on the host, with padding up to `capacity`."""
        parts = map(np.asarray, self)
        return Batch(
            *(np.pad(x, [(0, capacity - len(x))] + [(0, 0)] * (x.ndim - 1)) for x in parts)
        )

    def padded_last(self) -> "Batch":
        """Return the same rows, with those that have pulls first and in order."""
        real, places = self.pulls > 0, jnp.arange(len(self.pulls))
        earlier = jnp.sum(real & (places < places[:, None]), axis=1)  # a kernel has no sort
        moved_to = jnp.where(real, earlier, real.sum() + places - earlier)
        order = jnp.sum(places * (moved_to == places[:, None]), axis=1)
        return Batch(*(part[order] for part in self))

    def sum(self, function: Callable[["Batch"], T], size: int = 0) -> T:
        """Return `function(self)`, so that a fit can take a batch in place of `Observations`."""
        return function(self)

    def largest(self, function: Callable[["Batch"], Array]) -> Array:
        """Return the largest of the rows' values."""
        return jnp.max(function(self))

    def by_episode(self, budget: int) -> "Batch":
        """Return rows of an `EpisodeLog` with the leading axes (episodes, picks)."""
        return Batch(*(part.reshape(-1, budget, *part.shape[1:]) for part in self))

    def gram(self) -> Floats:
        """Return the sum of x x^T over the observations, on the host."""
        with np.errstate(over="ignore", invalid="ignore"):  # the fit reports an overflow
            return (self.features.T * self.pulls) @ self.features


@pytree
class Observations(abc.ABC):
    """All answers so far, in rows that are padded to a fixed capacity.

    A row of padding has no pulls and no wins, so a likelihood can be summed over all rows.

    Attributes
    ----------
    features : array, shape (rows, d)
    item, pulls, wins : arrays, shape (rows,)
        Each row's item, how often it was observed, and how often it was a hit. An agent that
        forgets makes the counts fractions.
    count : int
        How many rows are in use. They come first.
    total : float
        How many answers there have been.
    gram : array, shape (d, d)
        The sum of x x^T over all answers.
    """

    table: Batch
    count: Numbers
    gram: Numbers
    total: Numbers

    _BLOCK: ClassVar[int] = 64

    @staticmethod
    def from_answers(
        features: Floats,
        items: ArrayLike = (),
        hits: ArrayLike = (),
        *,
        weights: Floats | None = None,
        room: int = 0,
    ) -> "ItemCounts":
        """Return these answers about items with fixed `features` (items, d).

        `items` are positions, and `room` is how many more answers the rows must have space for.
        """
        items, hits = np.ravel(items).astype(int), np.ravel(hits).astype(float)
        seen = items[np.sort(np.unique(items, return_index=True)[1])]
        capacity = ItemCounts.capacity(len(features), len(seen) + room)
        row_of = np.full(len(features), -1, np.int32)
        row_of[seen] = np.arange(len(seen))
        weights = np.ones(len(items)) if weights is None else weights
        pulls, wins = (
            np.bincount(row_of[items], x, len(seen)).astype(float)
            for x in (weights, weights * hits)
        )
        table = Batch(features[seen], seen.astype(np.int32), pulls, wins).padded(capacity)
        return ItemCounts(table, np.int32(len(seen)), table.gram(), np.float64(len(items)), row_of)

    @property
    def features(self) -> Array:
        return self.table.features

    @property
    def item(self) -> Array:
        return self.table.item

    @property
    def pulls(self) -> Array:
        return self.table.pulls

    @property
    def wins(self) -> Array:
        return self.table.wins

    @property
    @abc.abstractmethod
    def items(self) -> int:
        """How many items there are."""

    @abc.abstractmethod
    def per_item(self) -> tuple[Array, Array]:
        """Return every item's pulls and wins, each of shape (items,)."""

    @abc.abstractmethod
    def add(self, batch: Batch) -> Self:
        """Return the observations with a batch of distinct items added."""

    def discounted(self, keep: Array) -> Self:
        """Return the observations with every answer's weight multiplied by `keep`."""
        table = self.table._replace(pulls=keep * self.pulls, wins=keep * self.wins)
        return replace(self, table=table, gram=keep * self.gram)

    def growth(self, before: Array) -> Array:
        """Return the share of the answers that came after the first `before`."""
        return (self.total - before) / jnp.maximum(self.total, 1)

    def largest_norm(self) -> Array | float:
        """Return the largest norm of observed features that the items may no longer have."""
        return 0.0

    def whitener(self, regularization: float) -> Array:
        """Return W with W^T W the inverse of M = sum of x x^T + lambda I (Equation 18).

        It is NaN if M overflows or is singular to rounding, and so is any index that uses it.
        """
        return linalg.whitener(self.gram + regularization * jnp.eye(len(self.gram)))

    def blocks(self, size: int = 0) -> Array:
        """Return the number of blocks in use, at least one."""
        size = self._block_size(size)
        return jnp.maximum((self.count + size - 1) // size, 1)

    def sum(self, function: Callable[[Batch], T], size: int = 0) -> T:
        """Return the sum of `function` over the blocks of rows in use, of at least `size` each.

        Blocks of padding are not visited, so neither the time nor the rounding of a fit depends
        on the capacity.
        """
        return self._reduce(function, jnp.add, size)

    def largest(self, function: Callable[[Batch], Array]) -> Array:
        """Return the largest of the rows' values, which are not negative."""
        return self._reduce(lambda batch: batch.largest(function), jnp.maximum, 0)

    def with_room(self, rows: int) -> Self:
        """Return the same observations on the host, with a capacity of at least so many rows."""
        return replace(self, table=self.table.padded(capacity_for(rows)))

    def _block_size(self, size: int) -> int:
        return min(max(size, self._BLOCK), len(self.item))

    def _reduce(self, function: Callable[[Batch], T], join: Callable[..., Array], size: int) -> T:
        if (size := self._block_size(size)) == len(self.item):
            return function(self.table)

        def of_block(number: Array | int) -> T:
            parts = (lax.dynamic_slice_in_dim(x, number * size, size) for x in self.table)
            return function(Batch(*parts))

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: of_block(0)))
        return lax.fori_loop(
            0, self.blocks(size), lambda n, total: jax.tree.map(join, total, of_block(n)), zeros
        )

    def _rows(self, known: Array, new: Array) -> Array:
        """Return each answer's row: the next free one if it is new, and else the known one."""
        return jnp.where(new, self.count + jnp.cumsum(new, dtype=jnp.int32) - 1, known)

    def _written(self, batch: Batch, rows: Array, new_rows: Array) -> Self:
        real = (batch.pulls > 0) & (rows < len(self.item))
        pulls, wins = (jnp.take(x, rows, mode="clip") for x in (self.pulls, self.wins))
        totals = batch._replace(pulls=pulls + batch.pulls, wins=wins + batch.wins)
        return replace(
            self,
            table=linalg.put_rows(self.table, rows, totals, real),
            count=self.count + new_rows.sum(dtype=jnp.int32),
            gram=self.gram + (batch.features.T * batch.pulls) @ batch.features,
            total=self.total + batch.pulls.sum(),
        )


@pytree
class ItemCounts(Observations):
    """One row for each item seen, in order of first sight."""

    row_of: Numbers  # (items,) each item's row, or -1

    @staticmethod
    def capacity(items: int, answers: int) -> int:
        """Return the number of rows that hold so many answers about so many items."""
        return capacity_for(min(items, max(answers, LEAST_ROWS)), 64)

    def add(self, batch: Batch) -> Self:
        known, real = self.row_of[batch.item], batch.pulls > 0
        unseen = real & (known < 0)
        rows = self._rows(known, unseen)
        added = self._written(batch, rows, unseen)
        return replace(added, row_of=linalg.put_rows(self.row_of, batch.item, rows, real))

    @property
    def items(self) -> int:
        return len(self.row_of)

    def per_item(self) -> tuple[Array, Array]:
        seen = self.row_of >= 0
        pulls, wins = (jnp.where(seen, x[self.row_of], 0.0) for x in (self.pulls, self.wins))
        return pulls, wins


@pytree
class ObservationLog(Observations):
    """One row for each answer, for features that change. Rows past the capacity are not kept."""

    counts: Numbers  # (2, items) each item's pulls and wins
    norm: Numbers  # the largest of the features' norms

    _BLOCK: ClassVar[int] = 256

    @classmethod
    def from_batch(cls, batch: Batch, items: int, room: int = 0) -> "ObservationLog":
        """Return the log of these answers among that many items, with room for more."""
        table, size = (
            batch.padded(capacity_for(len(batch.item) + room, LEAST_ROWS)),
            len(batch.item),
        )
        counts = np.array(
            [np.bincount(batch.item, x, items) for x in (batch.pulls, batch.wins)], float
        )
        norm = np.linalg.norm(table.features, axis=1).max()
        return cls(table, np.int32(size), table.gram(), np.float64(size), counts, norm)

    def add(self, batch: Batch) -> Self:
        rows = self.count + jnp.arange(len(batch.item), dtype=jnp.int32)
        return self._written(batch, rows, batch.pulls > 0)

    def discounted(self, keep: Array) -> Self:
        return replace(super().discounted(keep), counts=keep * self.counts)

    @property
    def items(self) -> int:
        return int(self.counts.shape[1])

    def per_item(self) -> tuple[Array, Array]:
        return self.counts[0], self.counts[1]

    def largest_norm(self) -> Array:
        return self.norm

    def _written(self, batch: Batch, rows: Array, new_rows: Array) -> Self:
        norms = (batch.pulls > 0) * jnp.linalg.norm(batch.features, axis=1)
        return replace(
            super()._written(batch, rows, new_rows),
            counts=self.counts.at[:, batch.item].add(jnp.stack([batch.pulls, batch.wins])),
            norm=jnp.maximum(self.norm, norms.max()),
        )


@pytree
class MergedLog(ObservationLog):
    """Answers about the same item with the same features share a row.

    A policy soon asks the same few questions again and again, so its fits stay cheap.
    """

    digests: Numbers  # (rows,) of each row's item and features

    @classmethod
    def from_log(cls, empty: ObservationLog) -> "MergedLog":
        """Return an empty log with the same capacity."""
        return cls(**vars(empty), digests=np.zeros(len(empty.item), np.uint32))

    def add(self, batch: Batch) -> Self:
        wanted, size = _digests(batch), self._block_size(0)

        def search(number: Array, found: Array) -> Array:
            rows = number * size + jnp.arange(size, dtype=jnp.int32)
            digests = lax.dynamic_slice_in_dim(self.digests, number * size, size)
            return jnp.maximum(found, jnp.where(digests == wanted[:, None], rows, 0).max(axis=1))

        rows = lax.fori_loop(0, self.blocks(), search, jnp.zeros(len(wanted), jnp.int32))
        same = (self.item[rows] == batch.item) & (self.features[rows] == batch.features).all(axis=1)
        new = (batch.pulls > 0) & ~(same & (rows < self.count))
        rows = self._rows(rows, new)
        digests = linalg.put_rows(self.digests, rows, wanted, new)
        return replace(self._written(batch, rows, new), digests=digests)


def _digests(batch: Batch) -> Array:
    """Return a number for each row. Rows that differ seldom share one, and are then told apart."""
    bits = lax.bitcast_convert_type(batch.features, jnp.uint32).reshape(len(batch.item), -1)
    odd = np.random.default_rng(0).integers(2**32, size=bits.shape[1], dtype=np.uint32) | 1
    return ((bits ^ (bits >> 15)) * odd).sum(axis=1, dtype="u4") + batch.item.astype("u4")


@pytree
class EpisodeLog(ObservationLog):
    """K rows for each episode, so that one user's answers stay together and in order.

    An episode with fewer answers is padded. All its answers have the same weight in `pulls`.
    """

    budget: int = static()

    @classmethod
    def from_episodes(cls, batches: Batch, items: int, room: int = 0) -> "EpisodeLog":
        """Return the log of batches with the leading axes (episodes, picks)."""
        episodes, budget = batches.item.shape
        rows = Batch(*(part.reshape(episodes * budget, *part.shape[2:]) for part in batches))
        log = ObservationLog.from_batch(rows, items)
        table = rows.padded(_episode_capacity(len(rows.item) + room, budget))
        total = np.float64(np.count_nonzero(rows.pulls))
        return cls(table, log.count, log.gram, total, log.counts, log.norm, budget)

    def add(self, batch: Batch) -> Self:
        return replace(super().add(batch), count=self.count + self.budget * batch.pulls.any())

    def with_room(self, rows: int) -> Self:
        return replace(self, table=self.table.padded(_episode_capacity(rows, self.budget)))

    def _block_size(self, size: int) -> int:
        episodes = capacity_for(max(size, self._BLOCK) // self.budget)
        return min(episodes * self.budget, len(self.item))


def _episode_capacity(rows: int, budget: int) -> int:
    return budget * capacity_for(-(-max(rows, LEAST_ROWS) // budget))


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """Picks, episode after episode and in order within each."""

    ids: list[str]  # of the items, as text
    item: Integers  # positions among the ids
    hit: Bools
    answered: Bools  # false for a skip, which is no hit
    episode: Integers  # 0, 1, 2, ... without gaps
    propensity: Floats | None = None  # NaN where the log has none
    contexts: Floats | None = None  # a row for each episode
    source: str = "the log"
    columns: str = ""  # which column was taken for what, in words
    unordered: str = ""  # why the order within the episodes is not known, if it is not
    inexact: str = ""  # why else they are not as they were played

    def __len__(self) -> int:
        return len(self.item)

    def __repr__(self) -> str:
        return f"Log({len(self):,} picks in {self.episodes:,} episodes)"

    @property
    def episodes(self) -> int:
        """How many there are."""
        return int(self.episode[-1]) + 1 if len(self) else 0

    @property
    def pick(self) -> Integers:
        """Each pick's place in its episode, from 0."""
        return places_within(self.episode)

    def select(self, episodes: Bools) -> "Log":
        """Return the episodes that are marked, numbered anew."""
        rows = episodes[self.episode]
        return replace(
            self,
            item=self.item[rows],
            hit=self.hit[rows],
            answered=self.answered[rows],
            episode=(np.cumsum(episodes) - 1)[self.episode[rows]],
            propensity=None if self.propensity is None else self.propensity[rows],
            contexts=None if self.contexts is None else self.contexts[episodes],
        )

    def require_order(self, needs: str) -> None:
        """Raise unless the order within the episodes is known. `needs` says what depends on it."""
        if self.unordered:
            raise ValueError(
                f"{needs} the order of each episode's picks, which {self.source} does not tell: "
                f"{self.unordered}. Sort it from the oldest row, or add a column named pick"
            )

    def split(self, share: float) -> tuple["Log", "Log"]:
        """Return that share of the first episodes, and the others."""
        first = np.arange(self.episodes) < round(share * self.episodes)
        if first.all() or not first.any():
            raise ValueError(
                f"a split at {share:g} leaves none of the episodes on one side: {self.source} has "
                f"{self.episodes:,}"
            )
        return self.select(first), self.select(~first)

    def for_items(self, labels: Iterable[object]) -> "Log":
        """Return the log with `item` as positions among these labels, which are matched as text."""
        ids = [as_id(label) for label in labels]
        found = places_among(self.ids, ids)
        if len(unknown := np.unique(self.item[found[self.item] < 0])):
            noun = "item" if len(unknown) == 1 else "items"
            raise ValueError(
                f"{self.source} has {len(unknown):,} {noun} without "
                f"features, first {self.ids[unknown[0]][:60]!r}. Items are matched as text to the "
                f"features' labels, such as {ids[0][:60]!r}; those of a plain array are its "
                "positions from 0"
            )
        return replace(self, ids=ids, item=found[self.item].astype(np.int32))


def places_among(given: Collection[str], labels: Iterable[object]) -> Integers:
    """Return the position of each id among the labels, or -1. They are matched as text.

    Failing that, letter case does not count where only one label can be meant, nor does the ".0"
    that a program adds to a whole number.
    """

    def plain(key: str) -> str:
        return re.sub(r"^(-?\d+)\.0+$", r"\1", key.casefold())

    places = {as_id(label): place for place, label in enumerate(labels)}
    found = np.array([places.get(key, -1) for key in given], int)
    if (found >= 0).all():
        return found
    counts = Counter(map(plain, places))
    loosely = {plain(key): place for key, place in places.items() if counts[plain(key)] == 1}
    return np.array([places.get(key, loosely.get(plain(key), -1)) for key in given], int)


def as_id(label: object) -> str:
    """Return a label as a cell of a table would spell it."""
    return unicodedata.normalize("NFC", str(label)).strip()


def places_within(groups: Integers) -> Integers:
    """Return each entry's place, from 0, in its stretch of equal neighbours."""
    places = np.arange(len(groups))
    starts = np.diff(groups, prepend=groups[:1] - 1) != 0
    return places - np.maximum.accumulate(places * starts)
