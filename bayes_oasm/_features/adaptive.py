"""Features that tell the logistic model what the episode has seen.

Saved agents hold coefficients of these columns, so their values and their order are fixed.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_solve
from jax.tree_util import Partial

from bayes_oasm._base import checks
from bayes_oasm._base.checks import Floats
from bayes_oasm._base.pytree import pytree, static
from bayes_oasm._base.scaling import Scaling
from bayes_oasm._features.transforms import Transform
from bayes_oasm.protocols import Seen

_BANDWIDTHS = {"near": 0.25, "middle": 0.5, "far": 1.0}  # of the typical distance between items
_NOISE = 0.1  # the variance of an answer in the interpolation; it also lets items coincide
_MOST_CROSSED = 20  # a fit costs the square of the width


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
        added = ["intercept"] * self.intercept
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
    columns = [own] + [ones] * parts.intercept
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
