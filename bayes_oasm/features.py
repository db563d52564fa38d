"""Transforms: features that a policy derives, and that may change before every pick.

Saved agents hold coefficients of these columns, so their values and their order are fixed.
"""

import abc
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve
from jax.tree_util import Partial

from bayes_oasm.observations import Numbers
from bayes_oasm.protocols import Seen
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Bools, Floats, Integers, Labels
from bayes_oasm.runtime.compiler import TRACING, call
from bayes_oasm.runtime.component import Component, pytree, static
from bayes_oasm.runtime.linalg import Scaling
from bayes_oasm.runtime.purity import require_pure
from bayes_oasm.runtime.tracing import ExplainedError, UserFunction, depends, name_of

_CHUNK = 256  # episodes that are replayed at once
_BANDWIDTHS = {"near": 0.25, "middle": 0.5, "far": 1.0}  # of the typical distance between items
_NOISE = 0.1  # the variance of an answer in the interpolation; it also lets items coincide
_MOST_CROSSED = 20  # a fit costs the square of the width


@dataclass(frozen=True)
class Transform(Component, abc.ABC):
    """A function of (features, seen), whose constants are measured on the catalogue first."""

    reads_context: ClassVar[bool] = False

    @abc.abstractmethod
    def prepare(self, features: Floats, budget: int) -> Partial:
        """Return the function. No row of its value may depend on another unpicked row."""

    @abc.abstractmethod
    def column_names(self, features: list[str], contexts: list[str]) -> list[str]:
        """Return the names of its columns, given those of the features and the contexts."""


@dataclass(frozen=True)
class Interactions(Transform):
    """The features, followed by their products with each entry of the episode's context."""

    reads_context: ClassVar[bool] = True

    def prepare(self, features: Floats, budget: int) -> Partial:
        return Partial(interactions)

    def column_names(self, features: list[str], contexts: list[str]) -> list[str]:
        return features + [f"{name} x {context}" for context in contexts for name in features]


def interactions(features: Array, seen: Seen) -> Array:
    """Return (1, context) times each row, as a Kronecker product."""
    if seen.context is None:
        raise ExplainedError("Interactions needs contexts, and there are none")
    return jnp.kron(jnp.append(1.0, seen.context)[None], features)


@dataclass(frozen=True, kw_only=True)
class AdaptiveFeatures(Transform):
    """Let the model learn how an item's chance depends on the states seen in the episode.

    The columns come from the items' features and the episode's own picks alone. With all three
    parts there are d + 10 + min(d, 20). Theorem 1 does not cover dependent states.

    Parameters
    ----------
    scale : bool
        Give each feature a root mean square of 1 over the items. With `intercept` it is centred
        first; without, centring would change which chances the model can express.
    intercept : bool
        Add a column of ones.
    dependence : bool
        Add the shares of the budget that were hits and misses; whether there was a hit, alone and
        times each of the first 20 features; and the hits and the misses interpolated to every
        item at three bandwidths. Distances are Euclidean in the features as given, so put them
        in comparable units. Without `dependence` the features are fixed.
    """

    scale: bool = True
    intercept: bool = True
    dependence: bool = True

    def __post_init__(self) -> None:
        self._set(**{name: checks.flag(name, value) for name, value in vars(self).items()})

    def prepare(self, features: Floats, budget: int) -> Partial:
        standard = Scaling.from_features(features, centred=True)
        own = standard if self.intercept else Scaling.from_features(features, centred=False)
        places = standard.for_distances() if self.dependence else None
        parts = _Parts(own if self.scale else None, places, self.intercept, budget)
        return Partial(_columns, parts)

    def column_names(self, features: list[str], contexts: list[str]) -> list[str]:
        added = ["intercept"] if self.intercept else []
        if self.dependence:
            added += ["share of hits", "share of misses", "any hit"]
            added += [f"any hit x {name}" for name in features[:_MOST_CROSSED]]
            added += [f"{kind}, {reach}" for reach in _BANDWIDTHS for kind in ("hits", "misses")]
        names = list(features)
        for name in added:
            while name in names:  # such as a feature that is itself called "intercept"
                name += "'"
            names.append(name)
        return names


@pytree
class _Parts:
    scaling: Scaling | None
    places: Scaling | None  # None without dependence
    intercept: bool = static()
    budget: int = static()


def _columns(parts: _Parts, features: Array, seen: Seen) -> Array:
    """Return the features at this pick. They are built with the items last, as the loop uses."""
    own = (features if parts.scaling is None else parts.scaling(features)).T
    ones = jnp.ones((1, len(features)))
    columns = [own, ones] if parts.intercept else [own]
    if parts.places is not None:
        (picks,) = jnp.nonzero(seen.picked, size=parts.budget, fill_value=-1)
        answers = (picks >= 0) & jnp.stack([seen.hit[picks], ~seen.hit[picks]])
        columns.append(answers.mean(axis=1, keepdims=True, dtype=float) * ones)
        columns.append(answers[0].any() * jnp.vstack([ones, own[:_MOST_CROSSED]]))
        columns.append(_interpolated(parts.places(features), picks, answers))
    return jnp.vstack(columns).T


def _interpolated(places: Array, picks: Array, answers: Array) -> Array:
    """Return Gaussian-process means of the (2, budget) indicators of hits and of misses.

    Unlike a sum of similarities, this counts two picks in one place as about one, and lets a miss
    screen off a hit behind it. A slot without an answer has no weight.
    """
    known, used = places[picks], answers.any(axis=0)
    rates = -0.5 / np.array([*_BANDWIDTHS.values()])[:, None, None] ** 2
    among = jnp.sum((known[:, None] - known) ** 2, axis=-1)
    kernel = jnp.where(used[:, None] & used, jnp.exp(rates * among), 0.0)
    factor = jnp.linalg.cholesky(kernel + _NOISE * jnp.eye(len(picks)))
    weights = cho_solve((factor, True), jnp.tile(answers.T.astype(float), (len(rates), 1, 1)))
    # Expanded, so that nothing of size budget x items x d is formed.
    squares = jnp.sum(known**2, axis=1)[:, None] + jnp.sum(places**2, axis=1) - 2 * known @ places.T
    similar = jnp.where(used[:, None], jnp.exp(rates * jnp.maximum(squares, 0)), 0.0)
    return jnp.einsum("bks,bki->bsi", weights, similar).reshape(-1, len(places))


AnyTransform = Transform | Callable[[Array, Seen], Array] | None


class PolicyFeatures(NamedTuple):
    """Features, and the function that changes them before each pick, if there is one.

    A transform that ignores the episode is applied once, so its observations collapse to counts.
    """

    features: Floats
    transform: Partial | None
    at_first_pick: Floats  # (items, width) at the first pick, for one context

    @classmethod
    def from_transform(
        cls,
        transform: AnyTransform,
        features: Floats,
        budget: int,
        context: Floats | None,
        measured: Floats | None = None,
    ) -> "PolicyFeatures":
        """Apply the transform. A built-in one takes its constants from `measured`, if given."""
        if transform is None:
            return cls(features, None, features)
        seen = Seen.nothing(len(features), context)
        if isinstance(transform, Transform):
            function = transform.prepare(features if measured is None else measured, budget)
        else:
            own = UserFunction("transform", transform)
            function = Partial(_checked, own)
            require_pure(own, function, features, seen)
        at_first_pick = np.asarray(call(_apply, function, features, seen))
        if not np.isfinite(at_first_pick).all():
            item, column = np.argwhere(~np.isfinite(at_first_pick))[0]
            raise ValueError(
                f"the transform {name_of(transform)!r} gives {at_first_pick[item, column]} at "
                f"the first pick, in row {item}, column {column}. Does it divide by the number "
                "of picks?"
            )
        with TRACING:
            changes = depends(lambda seen: function(jnp.asarray(features), seen), seen)
        if not changes:
            return cls(at_first_pick, None, at_first_pick)
        return cls(features, function, at_first_pick)

    def for_context(self, context: Floats | None) -> "PolicyFeatures":
        """Return the same, with the first pick's features for another context."""
        if self.transform is None or context is None:
            return self
        seen = Seen.nothing(len(self.features), context)
        return self._replace(
            at_first_pick=np.asarray(call(_apply, self.transform, self.features, seen))
        )

    def with_intercept(self) -> "PolicyFeatures":
        """Return the same, with a last column of ones."""
        first = with_ones(self.at_first_pick)
        if self.transform is None:
            return PolicyFeatures(first, None, first)
        return PolicyFeatures(self.features, Partial(_with_intercept, self.transform), first)

    def with_context(self, context: Floats | None) -> "PolicyFeatures":
        """Return fixed features with the user's context as last columns, and others as they are."""
        if self.transform is not None or context is None:
            return self
        first = np.hstack([self.features, np.tile(context, (len(self.features), 1))])
        return PolicyFeatures(self.features, Partial(_with_context), first)

    @property
    def ends_with_context(self) -> bool:
        """Whether they were made by `with_context`."""
        return self.transform is not None and self.transform.func is _with_context

    def reads_context(self, context: Floats) -> bool:
        """Tell whether the features at a first pick depend on the context."""
        if (transform := self.transform) is None:
            return False

        def at_first_pick(context: Numbers) -> Array:
            nothing = jnp.zeros(len(self.features), bool)
            return transform(jnp.asarray(self.features), Seen(nothing, nothing, context))

        with TRACING:
            return depends(at_first_pick, context)

    def reads_answers(self, context: Floats | None) -> bool:
        """Tell whether the features depend on the episode's earlier picks."""
        if (transform := self.transform) is None:
            return False

        def after(masks: tuple[Numbers, Numbers]) -> Array:
            picked, hit = masks
            return transform(jnp.asarray(self.features), Seen(picked, hit, context))

        nothing = np.zeros(len(self.features), bool)
        with TRACING:
            return depends(after, (nothing, nothing))

    def observed(self, items: Integers, hits: Bools, contexts: Floats | None) -> Floats:
        """Return these picks' features when they were made, (episodes, picks, width)."""
        if self.transform is None:
            return self.features[items]
        parts = [np.zeros((0, items.shape[1], self.at_first_pick.shape[1]))]
        for start in range(0, len(items), _CHUNK):
            some = np.minimum(start + np.arange(_CHUNK), len(items) - 1)
            own = None if contexts is None else contexts[some]
            found = call(_replay, self.transform, self.features, items[some], hits[some], own)
            parts.append(np.asarray(found))
        return np.concatenate(parts)[: len(items)]


def check_transform(value: object) -> None:
    """Require None, a built-in transform or a function."""
    if value is not None and not isinstance(value, Transform):
        checks.function("transform", value, "(features, seen)")


def column_names(
    transform: AnyTransform, width: int, features: Labels, contexts: Iterable[object]
) -> Labels:
    """Return the labels of a policy's features. Those of a user's function are its positions."""
    if isinstance(transform, Transform):
        names = transform.column_names([*map(str, features)], [*map(str, contexts)])
        return np.array(names) if len(set(names)) == width else np.arange(width)
    return features if transform is None else np.arange(width)


def _checked(function: UserFunction, features: Array, seen: Seen) -> Array:
    shape = (len(features), None)
    return function.numbers(function(features, seen), shape, "a row of features for each item")


def with_ones(features: Floats) -> Floats:
    """Return the features with a last column of ones."""
    return np.column_stack([features, np.ones(len(features))])


def _with_intercept(function: Partial, features: Array, seen: Seen) -> Array:
    return jnp.column_stack([function(features, seen), jnp.ones(len(features))])


def _with_context(features: Array, seen: Seen) -> Array:
    return jnp.hstack([features, jnp.tile(jnp.asarray(seen.context), (len(features), 1))])


def _apply(function: Partial, features: Array, seen: Seen) -> Array:
    return function(features, seen)


def _replay(
    function: Partial, features: Array, items: Array, hits: Array, contexts: Array | None
) -> Array:
    def pick(seen: Seen, answer: tuple[Array, Array]) -> tuple[Seen, Array]:
        item, hit = answer
        return seen.after(item, hit), function(features, seen)[item]

    def episode(own: tuple[tuple[Array, Array], Array | None]) -> Array:
        answers, context = own
        start = jax.tree.map(jnp.asarray, Seen.nothing(len(features), context))
        _, rows = lax.scan(pick, start, answers)
        return rows

    return lax.map(episode, ((items, hits), contexts))
