"""An agent's items: their labels, features and objective, and which are retired."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayes_oasm._base import checks
from bayes_oasm._base.checks import Floats, labels_of, matching
from bayes_oasm._objectives.base import BaseObjective
from bayes_oasm._objectives.custom import objective_of
from bayes_oasm._problem import Catalogue

Label = int | str


@dataclass(frozen=True)
class Shelf:
    """Items keep their positions for ever, retired or not."""

    features: Floats
    labels: list[Label] | None  # None where items go by position
    columns: list[Label] | None
    objective: BaseObjective
    budget: int
    retired: frozenset[int]
    founding: int  # how many items there were at first; built-in transforms are measured on them

    @classmethod
    def of(cls, features: Any, objective: Any, budget: int) -> "Shelf":
        values, _, columns, matched, budget = Catalogue.of(features, objective, budget)
        names = None if columns is None else columns.tolist()
        return cls(values, _labels(features), names, matched, budget, frozenset(), len(values))

    def __len__(self) -> int:
        return len(self.features)

    def label(self, position: int) -> Label:
        return position if self.labels is None else self.labels[position]

    def position(self, name: str, item: Any) -> int:
        """Return where an item is, or raise an error that names the argument."""
        item = item.item() if getattr(item, "shape", None) == () else item
        if isinstance(item, (str, int)) and not isinstance(item, bool):
            if self.labels is not None:
                if (found := self._positions.get(item)) is not None:
                    return found
            elif not isinstance(item, str) and 0 <= item < len(self):
                return item
        known = f"positions, from 0 to {len(self) - 1}"
        if self.labels is not None:
            known = f"labels, such as {self.labels[0]!r}"
        raise ValueError(f"{name}: there is no item {item!r}. This agent's items go by {known}")

    def positions(self, name: str, items: Any) -> list[int]:
        """Return where one item is, or each of several."""
        return [self.position(name, item) for item in listed(items)]

    def extended(self, features: Any, objective: Any) -> "Shelf":
        """Return the shelf with more items."""
        values, labels = (
            checks.real_array("features", features, ("item", "column")),
            _labels(features),
        )
        if values.shape[1] != self.features.shape[1]:
            raise ValueError(
                f"features has {values.shape[1]} columns, and the agent's have "
                f"{self.features.shape[1]}"
            )
        if (labels is None) != (self.labels is None):
            kind = "a plain array" if self.labels is None else "a DataFrame, indexed by label"
            raise ValueError(f"features must be {kind}, as the agent's first ones were")
        every = None
        if labels is not None and self.labels is not None:
            if taken := [label for label in labels if label in self._positions]:
                raise ValueError(f"features: the agent already has an item {taken[0]!r}")
            columns = labels_of("features", features, 1), np.array(self.columns)
            if (order := matching("features", *columns, "agent's columns")) is not None:
                values = values[:, order]
            every = self.labels + labels
        grown = np.vstack([self.features, values])
        objective = self._objective(objective, len(values), labels, every)
        return replace(self, features=grown, labels=every, objective=objective)

    def _objective(self, given: Any, new: int, labels: Any, every: Any) -> BaseObjective:
        """Return the objective of all items, from one for all of them or for the new ones."""
        own: Any = self.objective
        if given is None:
            if own._sized_by_data:
                raise ValueError(
                    f"objective is needed: a {type(own).__name__} for the new items, or for all "
                    f"{len(self) + new} with the retired ones"
                )
            return own._matched(len(self) + new, None)
        if isinstance(given, BaseObjective) and given._sized_by_data and given._count == new:
            if not hasattr(own, "_stacked"):
                raise ValueError(f"objective must be for all {len(self) + new} items")
            return own._stacked(given._matched(new, labels and np.array(labels)))
        return objective_of(given, len(self) + new, every and np.array(every))

    @functools.cached_property
    def _positions(self) -> dict[Label, int]:
        return {label: position for position, label in enumerate(self.labels or ())}


def listed(values: Any) -> list[Any]:
    """Return one value, or the values of a collection, as a list."""
    single = isinstance(values, str) or getattr(values, "shape", None) == ()
    return list(values) if isinstance(values, Iterable) and not single else [values]


def _labels(features: Any) -> list[Label] | None:
    """Return a DataFrame's index. Integers and strings stay what they are, also when mixed."""
    if labels_of("features", features, 0) is None:
        return None
    return [label if type(label) is int else str(label) for label in features.index.tolist()]
