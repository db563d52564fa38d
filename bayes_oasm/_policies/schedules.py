"""Numbers that change with the episode t and the pick k, such as radii and quantile levels."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from bayes_oasm._base import checks
from bayes_oasm._base.user_code import require_code

Schedule = Callable[[Array, Array], Array]


def constant(value: float) -> Schedule:
    """Return the schedule that is always `value`."""
    return Partial(_constant, value)


def tabulated(
    name: str, function: Callable[..., Any], episodes: range, picks: int | None, **bounds: Any
) -> Schedule:
    """Evaluate a user's function of t, or of (t, k), at those episodes, and check every value.

    The compiled loop gets only the values. So the function may be plain Python, a bad value
    is found before any work, and a change to a global that it reads is never missed.
    """
    require_code(function)
    sizes = (len(episodes),) if picks is None else (len(episodes), picks)
    grid = np.indices(sizes).reshape(len(sizes), -1) + 1
    grid[0] += episodes.start - 1
    try:
        values = np.asarray(jax.vmap(function)(*grid.astype(float))).tolist()
    except Exception:  # It is not JAX code, or it is broken: the plain calls will tell.
        values = [_evaluate(name, function, point) for point in grid.T.tolist()]
    for point, value in zip(grid.T.tolist(), values, strict=True):
        checks.number(_call(name, point), value, **bounds)
    return Partial(_look_up, np.array(values, dtype=float).reshape(sizes[0], -1), episodes.start)


def _evaluate(name: str, function: Callable[..., Any], point: list[int]) -> Any:
    try:
        return function(*point)
    except Exception as error:
        raise ValueError(f"{_call(name, point)} raised {type(error).__name__}: {error}") from error


def _call(name: str, point: list[int]) -> str:
    return f"{name}({', '.join(f'{s}={n}' for s, n in zip('tk', point, strict=False))})"


def _constant(value: Array, episode: Array, pick: Array) -> Array:
    return value


def _look_up(table: Array, first: Array, episode: Array, pick: Array) -> Array:
    return table[episode - first, pick - 1 if table.shape[1] > 1 else 0]
