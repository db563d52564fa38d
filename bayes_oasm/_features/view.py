"""The features as one policy sees them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from bayes_oasm._base import checks
from bayes_oasm._base.checks import Floats
from bayes_oasm._base.compile import TRACING, call
from bayes_oasm._base.jaxpr import depends
from bayes_oasm._base.user_code import UserFunction, name_of
from bayes_oasm._base.warnings import DataWarning, warn
from bayes_oasm._features.transform import Transform
from bayes_oasm._indices.step import Seen

AnyTransform = Transform | Callable[[Array, Seen], Array] | None
_CHUNK = 256
_HUGE = 1e4


class View(NamedTuple):
    """Features, and the function that changes them before each pick, if there is one.

    A transform that ignores the episode is applied once, so its observations collapse to counts.
    """

    features: Floats
    transform: Partial | None
    opening: Floats  # (items, width) at the first pick, for one context

    @classmethod
    def of(
        cls,
        transform: AnyTransform,
        features: Floats,
        budget: int,
        context: Floats | None,
        measured: Floats | None = None,
    ) -> "View":
        """Return the view. A built-in transform takes its constants from `measured`, if given."""
        if transform is None:
            return cls(features, None, features)
        if isinstance(transform, Transform):
            function = transform._prepared(features if measured is None else measured, budget)
        else:
            function = Partial(_checked, UserFunction("transform", transform))
        seen = Seen.nothing(len(features), context)
        opening = np.asarray(call(_apply, function, features, seen))
        if not np.isfinite(opening).all():
            item, column = np.argwhere(~np.isfinite(opening))[0]
            raise ValueError(
                f"the transform {name_of(transform)!r} gives {opening[item, column]} at the first "
                f"pick, in row {item}, column {column}. Does it divide by the number of picks?"
            )
        with TRACING:
            changes = depends(lambda seen: function(jnp.asarray(features), seen), seen)
        return cls(features, function, opening) if changes else cls(opening, None, opening)

    def at(self, context: Floats | None) -> "View":
        """Return the view with its opening for another context."""
        if self.transform is None or context is None:
            return self
        seen = Seen.nothing(len(self.features), context)
        return self._replace(opening=np.asarray(call(_apply, self.transform, self.features, seen)))

    def observed(self, items: Any, states: Any, contexts: Floats | None) -> Floats:
        """Return these picks' features when they were made, (episodes, picks, width)."""
        if self.transform is None:
            return self.features[items]
        parts = [np.zeros((0, items.shape[1], self.opening.shape[1]))]
        for start in range(0, len(items), _CHUNK):
            some = np.minimum(start + np.arange(_CHUNK), len(items) - 1)
            chunk = items[some], states[some], None if contexts is None else contexts[some]
            parts.append(np.asarray(call(_replay, self.transform, self.features, *chunk)))
        return np.concatenate(parts)[: len(items)]


def check_transform(value: Any) -> None:
    """Require None, a built-in transform or a function."""
    if value is not None and not isinstance(value, Transform):
        checks.function("transform", value, "(features, seen)")


def check_scale(least: float, most: float) -> None:
    """Warn of features that the default prior does not suit, given policies' largest norms."""
    if least == 0:
        warn("features are all zero, so the model puts every chance at 1/2 for ever", DataWarning)
    if most > _HUGE:
        warn(
            f"features are huge: the largest norm is {most:.3g}, while the default prior and "
            "penalty suit norms near 1. Rescale them, or fits may fail and NUTS may diverge.",
            DataWarning,
        )


def column_names(transform: AnyTransform, width: int, features: Any, contexts: Any) -> Any:
    """Return the labels of a view's columns. Those of a user's function are its positions."""
    if isinstance(transform, Transform):
        names = transform._names([*map(str, features)], [*map(str, contexts)])
        return np.array(names) if len(set(names)) == width else np.arange(width)
    return features if transform is None else np.arange(width)


def _checked(function: UserFunction, features: Array, seen: Seen) -> Array:
    shape = (len(features), None)
    return function.numbers(function(features, seen), shape, "a row of features for each item")


def _apply(function: Partial, features: Array, seen: Seen) -> Array:
    return function(features, seen)


def _replay(function: Partial, features: Array, *history: Any) -> Array:
    def episode(own: Any) -> Array:
        items, states, context = own

        def pick(seen: Seen, answer: Any) -> tuple[Seen, Array]:
            return seen.after(*answer), function(features, seen)[answer[0]]

        start = jax.tree.map(jnp.asarray, Seen.nothing(len(features), context))
        return lax.scan(pick, start, (items, states))[1]

    return lax.map(episode, history)
