"""An agent's items: their labels, features and objective, and which are retired."""

import functools
import itertools
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayes_oasm.objectives.base import BaseObjective
from bayes_oasm.objectives.custom import objective_of
from bayes_oasm.problem import Catalogue, checked_costs
from bayes_oasm.protocols import Costs
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Floats, labels_of, matching

Label = int | str


@dataclass(frozen=True)
class AgentCatalogue:
    """Items keep their positions for ever, retired or not."""

    features: Floats
    labels: list[Label] | None  # None where items go by position
    columns: list[Label] | None
    objective: BaseObjective
    budget: int
    retired: frozenset[int]
    initial_count: int  # the first so many items give a built-in transform its constants
    costs: Costs | None = None

    @classmethod
    def from_arguments(
        cls,
        features: ArrayLike,
        objective: object,
        budget: int,
        costs: ArrayLike | None,
        max_cost: float | None,
    ) -> "AgentCatalogue":
        checked = Catalogue.from_arguments(features, objective, budget)
        return cls(
            features=checked.features,
            labels=_labels(features),
            columns=None if checked.columns is None else checked.columns.tolist(),
            objective=checked.objective,
            budget=checked.budget,
            retired=frozenset(),
            initial_count=len(checked.features),
            costs=checked_costs(costs, max_cost, len(checked.features), checked.items),
        )

    def __len__(self) -> int:
        return len(self.features)

    @property
    def every_label(self) -> list[Label]:
        """The labels or positions of all items, retired or not."""
        return self.labels or list(range(len(self)))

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

    def positions(self, name: str, items: object) -> list[int]:
        """Return where one item is, or each of several."""
        return [self.position(name, item) for item in listed(items)]

    def subset(self, name: str, items: Any) -> list[int]:
        """Return the positions of a collection of items, or of those that a boolean mask marks."""
        given = list(items.values()) if isinstance(items, Mapping) else listed(items)
        values = [x.item() if getattr(x, "shape", None) == () else x for x in given]
        if values and all(isinstance(value, bool) for value in values):
            active = [place for place in range(len(self)) if place not in self.retired]
            keys = list(items.keys()) if hasattr(items, "keys") else None
            numbered = keys == list(range(len(values)))  # as pandas does where there are no labels
            if keys and (not numbered or {*map(self.label, active)} <= set(keys)):
                return self.positions(name, list(itertools.compress(keys, values)))
            places = range(len(self)) if len(values) == len(self) else active
            if len(values) != len(places):
                raise ValueError(
                    f"{name} is a mask of {len(values)} items, but there are {len(active)}"
                )
            return [place for place, marked in zip(places, values, strict=True) if marked]
        values = listed(items)
        if len(values) > 2 and all(isinstance(x, numbers.Real) and x in (0, 1) for x in values):
            raise ValueError(
                f"{name} holds only 0 and 1, with repeats, so it may be a mask or a list of items. "
                "Give a mask as booleans, or each item once"
            )
        return self.positions(name, values)

    def known_answers(self, answers: Any) -> tuple[list[int], list[bool]]:
        """Return the positions and the hits in a mapping from items to states."""
        if not (isinstance(answers, Mapping) or (checks.is_pandas(answers) and answers.ndim == 1)):
            raise ValueError(f"answers must be a dict from items to states, not {answers!r}")
        items = [self.position("answers", item) for item, _ in answers.items()]
        if len(set(items)) < len(items):
            raise ValueError("answers has an item more than once")
        if len(items) > self.budget:
            raise ValueError(
                f"answers has {len(items)} items, but they count as picks and the budget is "
                f"{self.budget}"
            )
        if self.costs and items:
            *earlier, last = self.costs.of_items[items]
            if not self.costs.fit(sum(earlier))[items[-1]]:
                raise ValueError(
                    f"answers cost {sum(earlier) + last:g}, but they count as picks and max_cost "
                    f"is {self.costs.cap:g}"
                )
        return items, [checks.state(f"answers[{k!r}]", state) for k, state in answers.items()]

    def extended(
        self, features: ArrayLike, objective: object, costs: ArrayLike | None
    ) -> "AgentCatalogue":
        """Return the catalogue with more items."""
        values = checks.feature_array(features)
        labels = _labels(features)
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
            given, own = labels_of("features", features, 1), np.array(self.columns)
            if (order := matching("features", given, own, "agent's columns")) is not None:
                values = values[:, order]
            every = self.labels + labels
        grown = np.vstack([self.features, values])
        of_all = self._objective(objective, len(values), labels, every)
        more, own_costs = (
            checked_costs(costs, None, len(values), labels_of("features", features, 0)),
            self.costs,
        )
        if more and own_costs:
            own_costs = Costs(np.append(own_costs.of_items, more.of_items), own_costs.cap)
        elif more or own_costs:
            raise ValueError(
                "costs is needed, one for each new item"
                if own_costs
                else "costs applies only to an agent that began with costs"
            )
        return replace(self, features=grown, labels=every, objective=of_all, costs=own_costs)

    def _objective(
        self, given: object, new: int, labels: list[Label] | None, every: list[Label] | None
    ) -> BaseObjective:
        """Return the objective of all items, from one for all of them or for the new ones."""
        own = self.objective
        if given is None:
            if own.sized_by_data:
                raise ValueError(
                    f"objective is needed: a {type(own).__name__} for the new items, or for all "
                    f"{len(self) + new} with the retired ones"
                )
            return own.for_items(len(self) + new, None)
        if isinstance(given, BaseObjective) and given.sized_by_data and given.item_count == new:
            return own.stacked(given.for_items(new, np.array(labels) if labels else None))
        return objective_of(given, len(self) + new, np.array(every) if every else None)

    @functools.cached_property
    def _positions(self) -> dict[Label, int]:
        return {label: position for position, label in enumerate(self.labels or ())}


def listed(values: object) -> list[Any]:
    """Return one value, or the values of a collection, as a list."""
    single = isinstance(values, str) or getattr(values, "shape", None) == ()
    return list(values) if isinstance(values, Iterable) and not single else [values]


def _labels(features: Any) -> list[Label] | None:
    """Return a DataFrame's index. Integers and strings stay what they are, also when mixed."""
    if labels_of("features", features, 0) is None:
        return None
    return [label if type(label) is int else str(label) for label in features.index.tolist()]
