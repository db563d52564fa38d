"""States from a table of users."""

from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from bayes_oasm._base import checks
from bayes_oasm._base.checks import Floats, Labels, labels_of, matching
from bayes_oasm._base.linalg import count_bits, pack_bits
from bayes_oasm._base.random import below, uniform_at
from bayes_oasm.observations import Numbers
from bayes_oasm.protocols import RunTruth, Seen, Setup, States, User


class PopulationWorld(NamedTuple):
    """The table as sets of users, with a bit for each."""

    likes: Numbers  # (words, items): the users for whom each item is a hit
    everyone: Numbers  # (words,)
    users: int


class PopulationStates(States):
    """Each episode meets one row of a table, drawn uniformly with replacement.

    The states of different items may depend on each other in any way.

    Parameters
    ----------
    table : array or DataFrame, shape (users, items)
        Booleans, 0/1 or -1/1. A DataFrame's columns are matched to the features' index.
    """

    differs_by_run: ClassVar[bool] = False

    def __init__(self, table: Any) -> None:
        axes = ("user", "item")
        values = checks.real_array("table", table, axes)
        checks.refuse("table", table, axes, ~np.isin(values, (-1, 0, 1)), "not yes-or-no")
        if (values == 0).any() and (values == -1).any():
            raise ValueError(
                "table mixes -1, 0 and 1. Every state must be known: use booleans, 0/1 or -1/1."
            )
        self._table = values > 0
        self._table.flags.writeable = False
        self._users, self._items = (checks.user_labels(table), labels_of("table", table, 1))

    @property
    def table(self) -> NDArray[np.bool_]:
        """Every user's state of every item."""
        return self._table

    def __repr__(self) -> str:
        return f"PopulationStates({len(self._table)} users, {self._table.mean():.0%} hits)"

    def for_items(
        self, shape: tuple[int, ...], items: Labels | None, columns: Labels | None
    ) -> States:
        if self._table.shape[1] != shape[0]:
            raise ValueError(
                f"states' table has {self._table.shape[1]} items (columns), "
                f"but features has {shape[0]}"
            )
        order = matching("table", self._items, items, "features' items")
        return self if order is None else PopulationStates(self._table[:, order])

    def ordered_contexts(self, contexts: Floats, labels: Labels | None) -> Floats:
        if len(contexts) != len(self._table):
            raise ValueError(
                f"contexts has {len(contexts)} rows, but states' table has {len(self._table)} users"
            )
        order = matching("contexts", labels, self._users, "table's users")
        return contexts if order is None else contexts[order]

    def init(self, setup: Setup, key: Array) -> PopulationWorld:
        everyone = pack_bits(np.ones((len(self._table), 1), bool))[:, 0]
        return PopulationWorld(pack_bits(self._table), everyone, len(self._table))

    def row(self, world: PopulationWorld, key: Array, rows: int) -> Array:
        return below(uniform_at(key, 0), world.users)

    def chances(self, world: PopulationWorld, user: User) -> Array:
        bits = world.likes[user.row // 64] >> (user.row % 64).astype(jnp.uint64)
        return (bits & 1).astype(float)

    def oracle(self, world: PopulationWorld, user: User, seen: Seen) -> Array:
        """Return each item's share among the users who agree with the answers (Equation 6)."""
        wrong = jnp.where(seen.hit, ~world.likes, world.likes)
        differ = jnp.where(seen.picked, wrong, jnp.uint64(0))
        # Never empty: the episode's own user agrees with everything seen.
        agree = world.everyone & ~lax.reduce(differ, np.uint64(0), lax.bitwise_or, (1,))
        return count_bits(world.likes & agree[:, None]) / count_bits(agree)

    def truth(self, world: PopulationWorld) -> RunTruth:
        return RunTruth(self._table.mean(axis=0), population=True)

    def describe(self) -> dict[str, Any]:
        return {"users": len(self._table)}
