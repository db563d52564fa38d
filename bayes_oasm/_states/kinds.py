"""The three kinds of states, as users declare them."""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from bayes_oasm._base import checks
from bayes_oasm._base.checks import Floats, Labels, labels_of, matching
from bayes_oasm._base.random import RunKeys
from bayes_oasm._base.system import require_memory
from bayes_oasm._base.user_code import name_of
from bayes_oasm._features.view import AnyTransform, View, check_transform
from bayes_oasm._states.worlds import IndependentWorld, PopulationWorld, World


class Scene(NamedTuple):
    """The parts of a problem that its states may depend on."""

    features: Floats
    contexts: Floats | None
    budget: int

    @property
    def users(self) -> int:
        return 1 if self.contexts is None else len(self.contexts)


class Truth(NamedTuple):
    """One run's world, each item's chance in it, and its theta if it has one."""

    world: World
    chance: Floats
    theta: Floats | None


class States(abc.ABC):
    """How the simulated world answers."""

    def _matched(
        self, shape: tuple[int, ...], items: Labels | None, columns: Labels | None
    ) -> "States":
        """Return these states in the order of features of that shape and with those labels."""
        return self

    def _aligned(self, contexts: Floats, given: Any) -> Floats:
        """Return the contexts in the order of these states' users, if they have any."""
        return contexts

    @abc.abstractmethod
    def _truths(self, scene: Scene, keys: Sequence[RunKeys]) -> list[Truth]:
        """Return each run's truth."""

    def _settings(self) -> dict[str, Any]:
        return {"type": type(self).__name__}


class LogisticStates(States):
    """Independent states, with item i a hit with chance mu(x_i . theta) (Equations 8 and 9).

    Parameters
    ----------
    theta : array or Series, shape (features,)
        The true parameter, the same in every run. A Series is matched to the features' columns.
    transform : Interactions or a function of (features, seen), optional
        Makes the chances depend on the problem's `contexts`: x_i is then the item's row of the
        transform at an episode's first pick, and `theta` has one value for each of its columns.
    """

    def __init__(self, theta: Any, *, transform: AnyTransform = None) -> None:
        check_transform(transform)
        self._transform = transform
        self._theta = checks.real_array("theta", theta, ("feature",))
        self._columns = labels_of("theta", theta, 0)

    @property
    def theta(self) -> Floats:
        """The true parameter."""
        return self._theta

    @property
    def transform(self) -> AnyTransform:
        """The features that theta belongs to. A policy with this transform has the right model."""
        return self._transform

    def __repr__(self) -> str:
        return f"LogisticStates(theta of norm {np.linalg.norm(self._theta):.3g})"

    def _matched(
        self, shape: tuple[int, ...], items: Labels | None, columns: Labels | None
    ) -> States:
        if self._transform is not None:
            return self
        if len(self._theta) != shape[1]:
            raise ValueError(
                f"states' theta has {len(self._theta)} values, but features has {shape[1]} columns"
            )
        order = matching("theta", self._columns, columns, "features' columns")
        return self if order is None else LogisticStates(self._theta[order])

    def _truths(self, scene: Scene, keys: Sequence[RunKeys]) -> list[Truth]:
        contexts = [None] if scene.contexts is None else scene.contexts
        view = View.of(self._transform, scene.features, scene.budget, contexts[0])
        if (width := view.opening.shape[1]) != len(self._theta):
            raise ValueError(
                f"states' theta has {len(self._theta)} values, but its transform gives "
                f"{width} columns"
            )
        if view.transform is None or scene.contexts is None:
            return [_logistic_truth(view.opening, self._theta, scene.users)] * len(keys)
        require_memory("every user's chances", 16 * scene.users * len(scene.features))
        chances = np.stack([_chances(view.at(row).opening, self._theta) for row in contexts])
        if not np.isfinite(chances).all():
            row = np.argwhere(~np.isfinite(chances))[0, 0]
            raise ValueError(f"states' transform is NaN or infinite for row {row} of the contexts")
        world = IndependentWorld(chances, scene.users)
        return [Truth(world, chances.mean(axis=0), self._theta)] * len(keys)

    def _settings(self) -> dict[str, Any]:
        own = {} if self._transform is None else {"transform": name_of(self._transform)}
        return super()._settings() | own


class PriorStates(States):
    """Logistic states whose theta is drawn from N(0, prior_scale^2 I), anew for each run.

    A Bayesian policy with the same `prior_scale` then has exactly the right model.

    Parameters
    ----------
    prior_scale : float, above 0
    """

    def __init__(self, prior_scale: float = 1.0) -> None:
        self._prior_scale = checks.positive("prior_scale", prior_scale)

    @property
    def prior_scale(self) -> float:
        """The standard deviation of each entry of theta."""
        return self._prior_scale

    def __repr__(self) -> str:
        return f"PriorStates(prior_scale={self._prior_scale:g})"

    def _truths(self, scene: Scene, keys: Sequence[RunKeys]) -> list[Truth]:
        size = scene.features.shape[1:]
        draws = (self._prior_scale * np.asarray(jax.random.normal(k.theta(), size)) for k in keys)
        return [_logistic_truth(scene.features, theta, scene.users) for theta in draws]

    def _settings(self) -> dict[str, Any]:
        return {**super()._settings(), "prior_scale": self._prior_scale}


class PopulationStates(States):
    """Each episode meets one row of a table, drawn uniformly with replacement.

    The states of different items may depend on each other in any way.

    Parameters
    ----------
    table : array or DataFrame, shape (users, items)
        Booleans, 0/1 or -1/1. A DataFrame's columns are matched to the features' index.
    """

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
        self._users, self._items = (_user_labels(table), labels_of("table", table, 1))

    @property
    def table(self) -> NDArray[np.bool_]:
        """Every user's state of every item."""
        return self._table

    def __repr__(self) -> str:
        return f"PopulationStates({len(self._table)} users, {self._table.mean():.0%} hits)"

    def _matched(
        self, shape: tuple[int, ...], items: Labels | None, columns: Labels | None
    ) -> States:
        if self._table.shape[1] != shape[0]:
            raise ValueError(
                f"states' table has {self._table.shape[1]} items (columns), "
                f"but features has {shape[0]}"
            )
        order = matching("table", self._items, items, "features' items")
        return self if order is None else PopulationStates(self._table[:, order])

    def _aligned(self, contexts: Floats, given: Any) -> Floats:
        if len(contexts) != len(self._table):
            raise ValueError(
                f"contexts has {len(contexts)} rows, but states' table has {len(self._table)} users"
            )
        order = matching("contexts", _user_labels(given), self._users, "table's users")
        return contexts if order is None else contexts[order]

    def _truths(self, scene: Scene, keys: Sequence[RunKeys]) -> list[Truth]:
        return [Truth(PopulationWorld.of(self._table), self._table.mean(axis=0), None)] * len(keys)

    def _settings(self) -> dict[str, Any]:
        return {**super()._settings(), "users": len(self._table)}


def _user_labels(table: Any) -> Labels | None:
    """Return the rows' labels if they can be matched by. Unlike items, users may repeat."""
    return (
        labels_of("table", table, 0) if checks.is_pandas(table) and table.index.is_unique else None
    )


def _logistic_truth(features: Floats, theta: Floats, users: int) -> Truth:
    chance = _chances(features, theta)
    return Truth(IndependentWorld(chance, users), chance, theta)


def _chances(features: Floats, theta: Floats) -> Floats:
    # Scaled, so that an overflow gives an infinite logit of the right sign and never inf - inf.
    sizes = np.maximum(np.abs(features).max(axis=1), 1.0)
    size = max(np.abs(theta).max(), 1.0)
    with np.errstate(over="ignore"):
        return expit((features / sizes[:, None]) @ (theta / size) * sizes * size)
