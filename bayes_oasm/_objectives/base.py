"""What all objectives share, as users declare them."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from bayes_oasm._base import checks
from bayes_oasm._base.checks import Labels
from bayes_oasm._base.compile import float64
from bayes_oasm._objectives.protocol import Engine


class BaseObjective(abc.ABC):
    """A set function that can be stepped through by hand, or inside a user's own objective."""

    _count: int | None = None  # of the items, once it is known
    _sized_by_data = False  # or else it fits any number of items

    @float64()
    def start(self) -> Any:
        """Return the memory of an episode with no picks."""
        return self._sized().start()

    @float64()
    def gains(self, memory: Any) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return what each item would add as a hit and as a miss, each of shape (items,)."""
        gains: Any = self._sized().gains(memory)
        return gains if _traced(gains) else jax.device_get(gains)

    @float64()
    def add(self, memory: Any, item: int, state: bool) -> Any:
        """Return the memory after the item at that position was picked and found in `state`."""
        engine = self._sized()
        if not _traced(item):
            item = checks.integer("item", item, 0, (self._count or 0) - 1)
        if not _traced(state):
            state = checks.state("state", state)
        return engine.add(memory, jnp.asarray(item), jnp.asarray(state) > 0)

    @float64()
    def value(self, memory: Any) -> float:
        """Return f(A, state) of the picks in `memory`."""
        value: Any = self._sized().value(memory)
        return value if _traced(value) else float(value)

    @property
    @abc.abstractmethod
    def _engine(self) -> Engine:
        """The compiled side."""

    @abc.abstractmethod
    def _matched(self, count: int, items: Labels | None) -> "BaseObjective":
        """Return this objective for that many items, in the order of the features' labels."""

    def _padded(self, count: int) -> "BaseObjective | None":
        """Return it with worthless items up to `count`, or None if it must see the true size."""
        return None

    def _sized(self) -> Engine:
        if self._count is None:
            raise ValueError(
                f"{self!r} does not know the number of items yet: step through problem.objective"
            )
        return self._engine


def _traced(value: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))
