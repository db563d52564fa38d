"""A problem: items with features, an objective, a budget, and the world that answers."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bayes_oasm.objectives.base import BaseObjective
from bayes_oasm.objectives.custom import Stepwise, objective_of
from bayes_oasm.protocols import Setup, States
from bayes_oasm.reporting.text import first_labels
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Labels, instance_hint, labels_of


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
        K, the picks per episode.
    states : LogisticStates, PriorStates, PopulationStates or States of your own
        How the simulated world answers. Policies never see it.
    contexts : array or DataFrame, shape (users, c), optional
        What is known of each user before the first pick. An episode meets one row, which a
        policy's `transform` reads as `seen.context`. With `PopulationStates` the rows are those of
        its table; otherwise they are drawn uniformly.
    description : str
        Where the problem came from and what was chosen, one fact to a line. Printing the problem
        shows it, and results and their report keep it.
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
    ) -> None:
        if not isinstance(description, str):
            raise ValueError(f"description must be text, not {type(description).__name__}")
        self._description = description
        catalogue = Catalogue.from_arguments(features, objective, budget)
        self._features, self._budget = catalogue.features, catalogue.budget
        self._objective, items, columns = catalogue.objective, catalogue.items, catalogue.columns
        count, size = self._features.shape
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
        """K, the picks per episode."""
        return self._budget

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
        return (
            f"Problem({count} items, {size} features, budget={self._budget}, "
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
        return Document(
            "Problem", [Facts(facts), *map(Text, self._description.splitlines())]
        ).view()


def setup_of(problem: Problem, horizon: int | None) -> Setup:
    """Return what the problem's states and policies are prepared for."""
    return Setup(problem.features, problem.budget, horizon, problem.contexts)


def objective_in(problem: Problem) -> BaseObjective:
    """Return the problem's objective, with a user's object wrapped as the package's own are."""
    return objective_of(problem.objective, len(problem.features), None)
