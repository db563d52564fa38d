"""What the built-in transforms share, and the one for contexts."""

import abc
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpy.typing import NDArray

from bayes_oasm._base.settings import Settings
from bayes_oasm._base.user_code import ExplainedError
from bayes_oasm._indices.step import Seen


@dataclass(frozen=True)
class Transform(Settings, abc.ABC):
    """A function of (features, seen), whose constants are measured on the catalogue first."""

    @abc.abstractmethod
    def _prepared(self, features: NDArray[np.float64], budget: int) -> Partial:
        """Return the function. No row of its value may depend on another unpicked row."""

    @abc.abstractmethod
    def _names(self, features: list[str], contexts: list[str]) -> list[str]:
        """Return the names of its columns, given those of the features and the contexts."""


@dataclass(frozen=True)
class Interactions(Transform):
    """The features, followed by their products with each entry of the episode's context."""

    def _prepared(self, features: NDArray[np.float64], budget: int) -> Partial:
        return Partial(interactions)

    def _names(self, features: list[str], contexts: list[str]) -> list[str]:
        return features + [f"{name} x {context}" for context in contexts for name in features]


def interactions(features: Array, seen: Seen) -> Array:
    """Return (1, context) times each row, as a Kronecker product."""
    if seen.context is None:
        raise ExplainedError("Interactions needs contexts, and there are none")
    return jnp.kron(jnp.append(1.0, seen.context)[None], features)
