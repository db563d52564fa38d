"""Numbers that change with the episode t and the pick k: radii and quantile levels."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from bayes_oasm._base import checks
from bayes_oasm._base.checks import Floats
from bayes_oasm._base.linalg import largest_norm
from bayes_oasm._base.pytree import pytree
from bayes_oasm._base.user_code import MissingCode
from bayes_oasm._inference.model import GLM

Schedule = Callable[[Array, Array], Array]


def tuned_radius(episode: Array, pick: Array, *, budget: int) -> Array:
    """Return 0.1 log(tK + k), the radius of the paper's experiments.

    It grows at the rate of Equation 21 and carries no coverage guarantee.
    """
    return 0.1 * jnp.log(episode * budget + pick)


@pytree
class TheoryRadius:
    """Equation 21 as printed, with z the link's largest slope and c_mu its least within cS."""

    model: GLM
    budget: int
    size: int
    feature_norm: float
    norm_bound: float
    horizon: int
    delta: float

    @classmethod
    def of(cls, model: GLM, features: Floats, budget: int, *settings: Any) -> "TheoryRadius":
        """Return the radius for these features, given S, n and delta."""
        return cls(model, budget, features.shape[1], largest_norm(features), *settings)

    def __call__(self, episode: Any, pick: Any, feature_norm: Array | None = None) -> Array:
        norm = self.feature_norm if feature_norm is None else feature_norm
        steps, link, ridge = (
            episode * self.budget + pick,
            self.model.link,
            self.model.regularization,
        )
        slopes = link.lipschitz / link.least_slope(jnp.asarray(norm * self.norm_bound))
        factor = 3 + 2 * jnp.log1p(2 * jnp.square(norm) / ridge)
        confidence = jnp.log(2.0 * steps * self.horizon * self.budget / self.delta)
        noise = jnp.sqrt(2 * self.size * jnp.log(steps) * confidence)
        return 4 * slopes * factor * (noise + jnp.sqrt(ridge) * self.norm_bound)


def rising_level(episode: Array, pick: Array) -> Array:
    """Return 1 - 1/(t + 1), Bayes-UCB's quantile level."""
    return 1 - 1 / (episode + 1)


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
    if isinstance(function, MissingCode):
        raise function.error()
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
