"""Numbers that change with the episode t and the pick k: radii and quantile levels."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from bayes_oasm._core import checks
from bayes_oasm._inference.binomial import slope

Schedule = Callable[[Array, Array], Array]


def tuned_radius(episode: Array, pick: Array, *, budget: int) -> Array:
    """Return 0.1 log(tK + k), the radius of the paper's experiments.

    It grows at the rate of Equation 21 and carries no coverage guarantee.
    """
    return 0.1 * jnp.log(episode * budget + pick)


def theory_radius(
    episode: Array,
    pick: Array,
    *,
    budget: int,
    size: int,
    feature_norm: float,
    norm_bound: float,
    regularization: float,
    horizon: int,
    delta: float,
) -> Array:
    """Return Equation 21 as printed, with z = 1/4 and c_mu = mu'(cS)."""
    steps = episode * budget + pick
    lipschitz, least_slope = 0.25, slope(jnp.asarray(feature_norm * norm_bound))
    factor = 3 + 2 * jnp.log1p(2 * jnp.square(feature_norm) / regularization)
    noise = jnp.sqrt(2 * size * jnp.log(steps) * jnp.log(2.0 * steps * horizon * budget / delta))
    return 4 * lipschitz / least_slope * factor * (noise + jnp.sqrt(regularization) * norm_bound)


def rising_level(episode: Array, pick: Array) -> Array:
    """Return 1 - 1/(t + 1), Bayes-UCB's quantile level."""
    return 1 - 1 / (episode + 1)


def constant(value: float) -> Schedule:
    """Return the schedule that is always `value`."""
    return Partial(_constant, value)


def tabulated(
    name: str, function: Callable[..., Any], sizes: tuple[int, ...], **bounds: Any
) -> Schedule:
    """Evaluate a user's function of t, or of (t, k), from 1 to `sizes`, and check every value.

    The compiled loop gets only the values. So the function may be plain Python, a bad value
    is found before any work, and a change to a global that it reads is never missed.
    """
    grid = np.indices(sizes).reshape(len(sizes), -1) + 1
    try:
        values = np.asarray(jax.vmap(function)(*grid.astype(float))).tolist()
    except Exception:  # It is not JAX code, or it is broken: the plain calls will tell.
        values = [_evaluate(name, function, point) for point in grid.T.tolist()]
    for point, value in zip(grid.T.tolist(), values, strict=True):
        checks.number(_call(name, point), value, **bounds)
    return Partial(_look_up, np.array(values, dtype=float).reshape(sizes[0], -1))


def _evaluate(name: str, function: Callable[..., Any], point: list[int]) -> Any:
    try:
        return function(*point)
    except Exception as error:
        raise ValueError(f"{_call(name, point)} raised {type(error).__name__}: {error}") from error


def _call(name: str, point: list[int]) -> str:
    return f"{name}({', '.join(f'{s}={n}' for s, n in zip('tk', point, strict=False))})"


def _constant(value: Array, episode: Array, pick: Array) -> Array:
    return value


def _look_up(table: Array, episode: Array, pick: Array) -> Array:
    return table[episode - 1, pick - 1 if table.shape[1] > 1 else 0]
