"""A history of answers on the host, ready to be fitted afresh."""

from typing import Any, NamedTuple

import numpy as np

from bayes_oasm._base.checks import Floats
from bayes_oasm._inference.rows import Block, Log, Rows


class Evidence(NamedTuple):
    """Answers in order, and the features on which all items are to be predicted."""

    opening: Floats  # (items, width)
    items: Any
    states: Any
    features: Floats | None = None  # of each answer, where they change
    weights: Floats | None = None  # of each answer, where they fade

    def first(self, count: int) -> "Evidence":
        """Return the first so many answers."""
        parts: Any = (None if part is None else part[:count] for part in self[1:])
        return Evidence(self.opening, *parts)

    def rows(self, room: int = 0) -> Rows:
        """Return the answers as rows, with room for that many more."""
        if self.features is None:
            return Rows.of(self.opening, self.items, self.states, room, self.weights)
        weights = np.ones(len(self.items)) if self.weights is None else self.weights
        seen = Block(self.features, self.items.astype(np.int32), weights, weights * self.states)
        return Log.observed(seen, len(self.opening), room)
