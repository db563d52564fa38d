"""Put features on a common scale."""

from typing import Any

import numpy as np

from bayes_oasm._base.checks import Floats
from bayes_oasm._base.pytree import pytree


@pytree
class Scaling:
    """The map (x / size - centre) * factor. Dividing first keeps any unit from overflowing."""

    size: Floats
    centre: Floats
    factor: Floats

    @classmethod
    def from_features(cls, features: Floats, centred: bool) -> "Scaling":
        """Return the map to a root mean square of 1. A column with nothing to scale goes to 0."""
        size = np.maximum(features.max(axis=0), -features.min(axis=0))
        size[size < np.finfo(float).tiny] = 1.0  # compiled code takes smaller numbers for zero
        values = features / size
        centre = values.mean(axis=0) * centred
        values -= centre
        spread = np.sqrt(np.einsum("ij,ij->j", values, values) / len(values))
        varies = spread > 1e-12  # by more than rounding
        return cls(size, centre, np.divide(1, spread, out=np.zeros_like(spread), where=varies))

    def for_distances(self) -> "Scaling":
        """Return the map to the features' own shape, with a mean squared distance of 1."""
        if not (varies := self.factor > 0).any():
            return self
        spreads = np.divide(self.size, self.factor, out=np.zeros_like(self.size), where=varies)
        spreads /= spreads.max()
        factor = self.factor * spreads / np.sqrt(2 * spreads @ spreads)
        return Scaling(self.size, self.centre, factor)

    def __call__(self, features: Any) -> Any:
        return (features / self.size - self.centre) * self.factor
