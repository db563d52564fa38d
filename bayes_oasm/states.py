"""States: what the simulated world answers. A policy never sees these objects."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike
from scipy.special import expit

from bayes_oasm.features import AnyTransform, PolicyFeatures, check_transform
from bayes_oasm.observations import Numbers
from bayes_oasm.protocols import RunTruth, Seen, Setup, State, States, User
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Bools, Floats, Labels, labels_of, matching
from bayes_oasm.runtime.linalg import count_bits, pack_bits
from bayes_oasm.runtime.random import below, uniform_at
from bayes_oasm.runtime.system import require_memory
from bayes_oasm.runtime.tracing import name_of


class LogisticWorld(NamedTuple):
    """One run's true parameter, and the chances that follow from it."""

    chance: Numbers  # (items,), or (rows, items) where it depends on the context
    theta: Numbers


class _Logistic(States):
    def chances(self, world: LogisticWorld, user: User) -> Array:
        return world.chance if world.chance.ndim == 1 else world.chance[user.row]


class LogisticStates(_Logistic):
    """Independent states, with item i a hit with chance mu(x_i . theta) (Equations 8 and 9).

    Parameters
    ----------
    theta : array or Series, shape (features,)
        The true parameter, the same in every run. A Series is matched to the features' columns.
    transform : Interactions or a function of (features, seen), optional
        Makes the chances depend on the problem's `contexts`: x_i is then the item's row of the
        transform at an episode's first pick, and `theta` has one value for each of its columns.
    """

    differs_by_run: ClassVar[bool] = False

    def __init__(self, theta: ArrayLike, *, transform: AnyTransform = None) -> None:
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

    def for_items(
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

    def init(self, setup: Setup, key: Array) -> LogisticWorld:
        transformed = PolicyFeatures.from_transform(
            self._transform, setup.features, setup.budget, setup.context
        )
        if (width := transformed.at_first_pick.shape[1]) != len(self._theta):
            raise ValueError(
                f"states' theta has {len(self._theta)} values, but its transform gives "
                f"{width} columns"
            )
        if transformed.transform is None or setup.contexts is None:
            return LogisticWorld(_chances(transformed.at_first_pick, self._theta), self._theta)
        require_memory("every user's chances", 16 * len(setup.contexts) * len(setup.features))
        each = (transformed.for_context(context).at_first_pick for context in setup.contexts)
        chances = np.stack([_chances(features, self._theta) for features in each])
        if not np.isfinite(chances).all():
            row = np.argwhere(~np.isfinite(chances))[0, 0]
            raise ValueError(f"states' transform is NaN or infinite for row {row} of the contexts")
        return LogisticWorld(chances, self._theta)

    def truth(self, world: LogisticWorld) -> RunTruth:
        chance = np.atleast_2d(world.chance).mean(axis=0)
        return RunTruth(chance, world.theta, transformed=self._transform is not None)

    def describe(self) -> dict[str, object]:
        return {} if self._transform is None else {"transform": name_of(self._transform)}


class PriorStates(_Logistic):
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

    def init(self, setup: Setup, key: Array) -> LogisticWorld:
        theta = self._prior_scale * np.asarray(jax.random.normal(key, setup.features.shape[1:]))
        return LogisticWorld(_chances(setup.features, theta), theta)

    def truth(self, world: LogisticWorld) -> RunTruth:
        return RunTruth(world.chance, world.theta, from_prior=True)

    def describe(self) -> dict[str, object]:
        return {"prior_scale": self._prior_scale}


def _chances(features: Floats, theta: Floats) -> Floats:
    # Scaled, so that an overflow gives an infinite logit of the right sign and never inf - inf.
    sizes = np.maximum(np.abs(features).max(axis=1), 1.0)
    size = max(np.abs(theta).max(), 1.0)
    with np.errstate(over="ignore"):
        return expit((features / sizes[:, None]) @ (theta / size) * sizes * size)


class PopulationWorld(NamedTuple):
    """The table as sets of users, with a bit for each."""

    likes: Numbers  # (words, items): the users for whom each item is a hit
    everyone: Numbers  # (words,)
    users: int
    answers: Numbers | None = None  # (words, items): those who answer each item, if not all do


class PopulationStates(States):
    """Each episode meets one row of a table, drawn uniformly with replacement.

    The states of different items may depend on each other in any way.

    Parameters
    ----------
    table : array or DataFrame, shape (users, items)
        Booleans, 0/1 or -1/1, and NaN where that user skips that item. A DataFrame's columns are
        matched to the features' index.
    """

    differs_by_run: ClassVar[bool] = False

    def __init__(self, table: ArrayLike) -> None:
        axes = ("user", "item")
        values = checks.real_array("table", table, axes, gaps=True)
        gaps = np.isnan(values)
        checks.refuse("table", table, axes, ~np.isin(values, (-1, 0, 1)) & ~gaps, "not yes-or-no")
        if (values == 0).any() and (values == -1).any():
            raise ValueError(
                "table mixes -1, 0 and 1. Use booleans, 0/1 or -1/1, and NaN for a skip."
            )
        if gaps.all():
            raise ValueError("table has only gaps, so no user would answer any item")
        self._table: Bools | Floats = values > 0
        if gaps.any():
            self._table = np.where(gaps, np.nan, self._table)
        self._table.flags.writeable = False
        self._users, self._items = (checks.user_labels(table), labels_of("table", table, 1))

    @property
    def table(self) -> Bools | Floats:
        """Every user's state of every item: booleans, or with skips 0, 1 and NaN."""
        return self._table

    def __repr__(self) -> str:
        return f"PopulationStates({len(self._table)} users, {shares_of(self._table)})"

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
        likes = pack_bits(self._table == 1)
        answers = pack_bits(~np.isnan(self._table)) if may_skip(self) else None
        return PopulationWorld(likes, everyone, len(self._table), answers)

    def row(self, world: PopulationWorld, key: Array, rows: int) -> Array:
        return below(uniform_at(key, 0), world.users)

    def chances(self, world: PopulationWorld, user: User) -> Array:
        return _bits_of(user, world.likes).astype(float)

    def oracle(self, world: PopulationWorld, user: User, seen: Seen) -> Array:
        """Return each item's share among the users who agree so far and answer it (Equation 6)."""
        agree = _agreeing(world, seen)[:, None]
        answer = agree if world.answers is None else world.answers & agree
        return count_bits(world.likes & agree) / jnp.maximum(count_bits(answer), 1)

    def truth(self, world: PopulationWorld) -> RunTruth:
        if not may_skip(self):
            return RunTruth(self._table.mean(axis=0), population=True)
        chance, answered = shares_by_item(self._table)
        return RunTruth(chance, population=True, answer_chance=answered)

    def describe(self) -> dict[str, object]:
        return {"users": len(self._table)}


def may_skip(states: States) -> bool:
    """Tell whether users leave some picks unanswered, as only those of a table with gaps do."""
    return isinstance(states, PopulationStates) and states.table.dtype != bool


def answered_by(world: State, user: User) -> Array | None:
    """Return which items this user answers, or None in a world without skips."""
    if not isinstance(world, PopulationWorld) or world.answers is None:
        return None
    return _bits_of(user, world.answers) > 0


def true_answer_chances(world: PopulationWorld, seen: Seen) -> Array:
    """Return each item's share of answers among the users who agree with the episode so far."""
    agree = _agreeing(world, seen)[:, None]
    return count_bits(jnp.asarray(world.answers) & agree) / count_bits(agree)


def _bits_of(user: User, sets: Numbers) -> Array:
    return (sets[user.row // 64] >> (user.row % 64).astype(jnp.uint64)) & 1


def _agreeing(world: PopulationWorld, seen: Seen) -> Array:
    """Return the users with the episode's answers and skips. Its own user is always one."""
    wrong = jnp.where(seen.hit, ~world.likes, world.likes)
    if world.answers is not None:
        wrong |= ~world.answers
    differ = jnp.where(seen.picked, wrong, jnp.uint64(0))
    if world.answers is not None and seen.skipped is not None:
        differ = jnp.where(seen.skipped, world.answers, differ)
    return world.everyone & ~lax.reduce(differ, np.uint64(0), lax.bitwise_or, (1,))


def shares_by_item(table: Bools | Floats) -> tuple[Floats, Floats]:
    """Return each item's share of hits among its answers (NaN with none), and of answers."""
    answers = np.sum(~np.isnan(table), axis=0)
    with np.errstate(invalid="ignore"):
        return np.sum(table == 1, axis=0) / answers, answers / len(table)


def shares_of(table: Bools | Floats) -> str:
    """Return how much of a population's table is hits and skips, in words."""
    if not (skips := np.isnan(table).mean()):
        return f"{table.mean():.0%} hits"
    return f"{100 * skips:.3g}% skips and {np.nanmean(table):.0%} hits among the answers"
