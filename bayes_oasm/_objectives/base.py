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
from bayes_oasm.protocols import ObjectiveSteps


class BaseObjective(abc.ABC):
    """A set function that can be stepped through by hand, or inside a user's own objective."""

    _count: int | None = None  # of the items, once it is known
    sized_by_data = False  # or else it fits any number of items

    @property
    def item_count(self) -> int | None:
        """How many items it is for, once that is known."""
        return self._count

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
        steps = self._sized()
        if not _traced(item):
            item = checks.integer("item", item, 0, (self._count or 0) - 1)
        if not _traced(state):
            state = checks.state("state", state)
        return steps.add(memory, jnp.asarray(item), jnp.asarray(state) > 0)

    @float64()
    def value(self, memory: Any) -> float:
        """Return f(A, state) of the picks in `memory`."""
        value: Any = self._sized().value(memory)
        return value if _traced(value) else float(value)

    @property
    @abc.abstractmethod
    def steps(self) -> ObjectiveSteps:
        """The same four methods in the form that compiled code takes."""

    @abc.abstractmethod
    def for_items(self, count: int, items: Labels | None) -> "BaseObjective":
        """Return this objective for that many items, in the order of the features' labels."""

    def padded(self, count: int) -> "BaseObjective | None":
        """Return it with worthless items up to `count`, or None if it must see the true size."""
        return None

    def stacked(self, more: "BaseObjective") -> "BaseObjective":
        """Return this objective with the items of `more` after its own."""
        raise ValueError(
            f"objective must be for all {(self._count or 0) + (more.item_count or 0)} items"
        )

    def check_code(self) -> None:  # noqa: B027
        """Raise if a user's code in it cannot be compiled as it stands."""

    def _sized(self) -> ObjectiveSteps:
        if self._count is None:
            raise ValueError(
                f"{self!r} does not know the number of items yet: step through problem.objective"
            )
        return self.steps


def _traced(value: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))
