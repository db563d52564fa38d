"""A problem: items with features, an objective, a budget, and the world that answers."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bayes_oasm.objectives.base import BaseObjective
from bayes_oasm.objectives.custom import Stepwise, objective_of
from bayes_oasm.protocols import Costs, Setup, States
from bayes_oasm.reporting.text import first_labels
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Labels, instance_hint, labels_of
from bayes_oasm.states import may_skip


class Catalogue(NamedTuple):
    """The part of a problem that a policy knows, checked."""

    features: NDArray[np.float64]
    items: Labels | None
    columns: Labels | None
    objective: BaseObjective
    budget: int

    @classmethod
    def from_arguments(cls, features: ArrayLike, objective: object, budget: int) -> "Catalogue":
        """Check a user's arguments."""
        values = checks.feature_array(features)
        items, columns = labels_of("features", features, 0), labels_of("features", features, 1)
        if (picks := checks.integer("budget", budget, 1)) > len(values):
            raise ValueError(
                f"budget is {picks}, but there are only {len(values)} items to pick from"
            )
        return cls(values, items, columns, objective_of(objective, len(values), items), picks)


def checked_costs(
    costs: ArrayLike | None, max_cost: float | None, count: int, items: Labels | None
) -> Costs | None:
    """Check a user's arguments, and return the costs in the order of the items."""
    if costs is None:
        if max_cost is not None:
            raise ValueError("max_cost needs costs, one for each item")
        return None
    values = checks.real_array("costs", costs, ("item",))
    checks.refuse("costs", costs, ("item",), values <= 0, "zero or negative")
    checks.refuse("costs", costs, ("item",), (values < 1e-100) | (values > 1e100), "extreme")
    if len(values) != count:
        raise ValueError(f"costs has {len(values)} values, but features has {count} items")
    order = checks.matching("costs", labels_of("costs", costs, 0), items, "features' items")
    values = values if order is None else values[order]
    values.flags.writeable = False
    checked = Costs(values, np.inf if max_cost is None else checks.positive("max_cost", max_cost))
    if not checked.fit(0).any():
        raise ValueError(
            f"max_cost is {checked.cap:g}, but the cheapest item costs {values.min():g}, so no "
            "episode could make a pick"
        )
    return checked


def describe_costs(costs: Costs) -> str:
    """Return the range of the costs and their cap, in words."""
    low, high = costs.of_items.min(), costs.of_items.max()
    cap = f"at most {costs.cap:g} an episode" if costs.cap < np.inf else "with no cap"
    return f"{low:g}{f' to {high:g}' if high > low else ''} a pick, {cap}"


class Problem:
    """Pick `budget` items one after another, seeing each one's state, to maximise an objective.

    Parameters
    ----------
    features : array or DataFrame, shape (items, d)
        A DataFrame's index and columns become the labels of items and features. Other pandas
        inputs are then matched by label, never by position. No intercept is added.
    objective : Coverage, FacilityLocation, ProbabilisticCoverage, TopK or Objective
        Or any object with the methods `start`, `gains`, `add` and `value`.
    budget : int, from 1 to the number of items
        K, the most picks in an episode.
    states : LogisticStates, PriorStates, PopulationStates or States of your own
        How the simulated world answers. Policies never see it.
    contexts : array or DataFrame, shape (users, c), optional
        What is known of each user before the first pick. An episode meets one row, which a
        policy's `transform` reads as `seen.context`. With `PopulationStates` the rows are those of
        its table; otherwise they are drawn uniformly.
    description : str
        Where the problem came from and what was chosen, one fact to a line. Printing the problem
        shows it, and results and their report keep it.
    costs : array or Series, shape (items,), optional
        What a pick of each item costs, answered or not; above 0. The greedy step then takes the
        largest score per unit of cost.
    max_cost : float, optional
        The most that an episode may spend. It ends early once no item fits.
    """

    def __init__(
        self,
        features: ArrayLike,
        objective: object,
        budget: int,
        states: States,
        contexts: ArrayLike | None = None,
        *,
        description: str = "",
        costs: ArrayLike | None = None,
        max_cost: float | None = None,
    ) -> None:
        if not isinstance(description, str):
            raise ValueError(f"description must be text, not {type(description).__name__}")
        self._description = description
        catalogue = Catalogue.from_arguments(features, objective, budget)
        self._features, self._budget = catalogue.features, catalogue.budget
        self._objective, items, columns = catalogue.objective, catalogue.items, catalogue.columns
        count, size = self._features.shape
        self._costs = checked_costs(costs, max_cost, count, items)
        if not isinstance(states, States):
            given = instance_hint(states) if isinstance(states, type) else type(states).__name__
            raise ValueError(
                "states must be a bo.LogisticStates, bo.PriorStates or bo.PopulationStates, or "
                f"bo.States of your own, not {given}"
            )
        self._states = states.for_items((count, size), items, columns)
        self._contexts: NDArray[np.float64] | None = None
        self._context_labels: Labels | None = None
        if contexts is not None:
            table = checks.real_array("contexts", contexts, ("user", "column"))
            self._contexts = states.ordered_contexts(table, checks.user_labels(contexts))
            self._contexts.flags.writeable = False
            self._context_labels = labels_of("contexts", contexts, 1)
        self._item_labels = np.arange(count) if items is None else items
        self._feature_labels = np.arange(size) if columns is None else columns

    @property
    def features(self) -> NDArray[np.float64]:
        """The features, as a read-only array of shape (items, d)."""
        return self._features

    @property
    def objective(self) -> Any:
        """The objective, with its items in the features' order."""
        return self._objective.code if isinstance(self._objective, Stepwise) else self._objective

    @property
    def budget(self) -> int:
        """K, the most picks in an episode."""
        return self._budget

    @property
    def costs(self) -> NDArray[np.float64] | None:
        """The costs, as a read-only array in the features' order, or None."""
        return None if self._costs is None else self._costs.of_items

    @property
    def max_cost(self) -> float | None:
        """The most that an episode may spend, or None."""
        return None if self._costs is None or self._costs.cap == np.inf else self._costs.cap

    @property
    def states(self) -> States:
        """The states, with their items in the features' order."""
        return self._states

    @property
    def contexts(self) -> NDArray[np.float64] | None:
        """The contexts, as a read-only array of shape (users, c), or None."""
        return self._contexts

    @property
    def item_labels(self) -> Labels:
        """The items' labels, or their positions if the features had none."""
        return self._item_labels

    @property
    def feature_labels(self) -> Labels:
        """The features' labels, or their positions if they had none."""
        return self._feature_labels

    @property
    def context_labels(self) -> Labels | None:
        """The labels of the contexts' columns, or their positions if they had none."""
        if self._contexts is None or self._context_labels is not None:
            return self._context_labels
        return np.arange(self._contexts.shape[1])

    @property
    def description(self) -> str:
        """Where the problem came from and what was chosen, one fact to a line."""
        return self._description

    def __str__(self) -> str:
        return f"{self!r}\n{self._description}".rstrip()

    def __repr__(self) -> str:
        count, size = self._features.shape
        costs = "" if self._costs is None else f"costs of {describe_costs(self._costs)}, "
        return (
            f"Problem({count} items, {size} features, budget={self._budget}, {costs}"
            f"{self._objective!r}, {self._states!r})"
        )

    def _repr_html_(self) -> str:
        from bayes_oasm.reporting.document import Document, Facts, Text

        facts = {
            "Items": first_labels(self._item_labels.tolist()),
            "Features": first_labels(self._feature_labels.tolist()),
            "Picks per episode": str(self._budget),
            "Objective": repr(self.objective),
            "States": repr(self._states),
        }
        if self._costs is not None:
            facts["Costs"] = describe_costs(self._costs)
        return Document(
            "Problem", [Facts(facts), *map(Text, self._description.splitlines())]
        ).view()


def setup_of(problem: Problem, horizon: int | None) -> Setup:
    """Return what the problem's states and policies are prepared for."""
    costs = None if problem.costs is None else Costs(problem.costs, problem.max_cost or np.inf)
    setup = Setup(problem.features, problem.budget, horizon, problem.contexts)
    return setup._replace(costs=costs, may_skip=may_skip(problem.states))


def objective_in(problem: Problem) -> BaseObjective:
    """Return the problem's objective, with a user's object wrapped as the package's own are."""
    return objective_of(problem.objective, len(problem.features), None)
