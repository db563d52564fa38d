"""The objective without diminishing returns."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayes_oasm._base import checks
from bayes_oasm._base.checks import Labels, labels_of, matching
from bayes_oasm._base.component import evolve
from bayes_oasm._base.pytree import pytree
from bayes_oasm._objectives.base import BaseObjective, nonnegative_weights
from bayes_oasm.observations import Numbers


@pytree
class Sum:
    """The steps of `TopK`. The memory is what each item has paid."""

    values: Numbers
    miss: float

    def start(self) -> Array:
        return jnp.zeros(len(self.values))

    def gains(self, memory: Array) -> tuple[Array, Array]:
        return self.values - memory, jnp.maximum(self.miss * self.values - memory, 0)

    def add(self, memory: Array, item: Array, hit: Array) -> Array:
        return memory.at[item].max(jnp.asarray(self.values)[item] * jnp.where(hit, 1, self.miss))

    def value(self, memory: Array) -> Array:
        return memory.sum()


class TopK(BaseObjective):
    """Each hit pays its own value, whatever else was picked: the plain top-K bandit.

    Parameters
    ----------
    values : array or Series, shape (items,), optional
        At least 0. The default is 1 for all. A Series is matched to the features' index.
    miss : float, from 0 to 1
        The share of its value that a miss earns.
    """

    def __init__(self, values: Any = None, miss: float = 0.0) -> None:
        self._values = None if values is None else nonnegative_weights("values", values, "item")
        self.sized_by_data = values is not None
        self._count = None if self._values is None else len(self._values)
        self._items, self._miss = labels_of("values", values, 0), checks.number("miss", miss, 0, 1)

    def __repr__(self) -> str:
        return (
            f"TopK({'equal' if self._values is None else self._count} values, miss={self._miss:g})"
        )

    @property
    def miss(self) -> float:
        """The share of its value that a miss earns."""
        return self._miss

    @property
    def steps(self) -> Sum:
        return Sum(np.ones(self._count or 0) if self._values is None else self._values, self._miss)

    def for_items(self, count: int, items: Labels | None) -> "TopK":
        if self._values is None:
            return evolve(TopK(miss=self._miss), _count=count)
        if self._count != count:
            raise ValueError(
                f"objective has values for {self._count} items, but features has {count}"
            )
        order = matching("values", self._items, items, "features' items")
        return self if order is None else TopK(self._values[order], self._miss)

    def padded(self, count: int) -> "TopK":
        values = self.steps.values
        return TopK(np.pad(values, (0, count - len(values))), self._miss)

    def stacked(self, more: BaseObjective) -> "TopK":
        """Return this objective with the items of `more` after its own."""
        if not isinstance(more, TopK) or more.miss != self._miss:
            raise ValueError(
                f"objective for the new items alone must be a TopK with miss={self._miss:g}, "
                f"like the agent's, not {more!r}"
            )
        return TopK(np.concatenate([self.steps.values, more.steps.values]), self._miss)
