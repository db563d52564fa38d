"""The compiled side of the states: what one run's world answers, and what its oracle knows."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_oasm._base.compile import call, capacity_for
from bayes_oasm._base.linalg import count_bits, pack_bits
from bayes_oasm._base.pytree import pytree
from bayes_oasm._base.random import RunKeys, below, uniform_at


class World(abc.ABC):
    """A joint distribution of a user's row, and all items' states."""

    users: Any  # the number of rows

    @abc.abstractmethod
    def row(self, user: Array) -> Array:
        """Return the row of the user with that key."""

    @abc.abstractmethod
    def state(self, user: Array, item: Array) -> Array:
        """Return the item's state for the user with that key, whatever else was asked before."""

    @abc.abstractmethod
    def chances(self, picked: Array, hit: Array, row: Array | None) -> Array:
        """Return each item's chance given what the episode has seen."""

    def met(self, keys: RunKeys, episodes: int) -> Any:
        """Return the rows that a run's first episodes meet."""
        numbers = np.arange(1, capacity_for(episodes, 4096) + 1)
        return np.asarray(call(_rows, self, keys, numbers))[:episodes]


@pytree
class IndependentWorld(World):
    """Independent states (Equation 8), whose chances may depend on the user's row."""

    chance: Any  # (items,) or (users, items)
    users: int

    def row(self, user: Array) -> Array:
        return below(uniform_at(user, -1), self.users)  # the items take the positions from 0

    def state(self, user: Array, item: Array) -> Array:
        chance = self.chance[item] if self.chance.ndim == 1 else self.chance[self.row(user), item]
        return uniform_at(user, item) < chance

    def chances(self, picked: Array, hit: Array, row: Array | None) -> Array:
        return self.chance if self.chance.ndim == 1 else self.chance[row]


@pytree
class PopulationWorld(World):
    """A table of states. A user is one of its rows, drawn with replacement."""

    likes: Any  # (words, items): the users for whom each item is a hit
    everyone: Any  # (words,)
    users: int

    @classmethod
    def of(cls, table: Any) -> "PopulationWorld":
        return cls(pack_bits(table), pack_bits(np.ones((len(table), 1), bool))[:, 0], len(table))

    def row(self, user: Array) -> Array:
        return below(uniform_at(user, 0), self.users)

    def state(self, user: Array, item: Array) -> Array:
        row = self.row(user)
        return (self.likes[row // 64, item] >> (row % 64).astype(jnp.uint64)) & 1 == 1

    def chances(self, picked: Array, hit: Array, row: Array | None) -> Array:
        """The row is not used: it would tell every state."""
        differ = jnp.where(picked, jnp.where(hit, ~self.likes, self.likes), jnp.uint64(0))
        # Never empty: the episode's own user agrees with everything seen.
        agree = self.everyone & ~lax.reduce(differ, np.uint64(0), lax.bitwise_or, (1,))
        return count_bits(self.likes & agree[:, None]) / count_bits(agree)


def _rows(world: World, keys: RunKeys, episodes: Array) -> Array:
    return jax.vmap(lambda episode: world.row(keys.episode(episode, 1).user))(episodes)
