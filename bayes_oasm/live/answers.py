"""Every answer that an agent has learned, in compact columns."""

from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bayes_oasm.observations import Log
from bayes_oasm.runtime.checks import Floats

# `episode` is 0 for an answer that came alone, and counts down from -1 for the episodes of logs.
# `finished` counts the episodes finished when it was learned.
_COLUMNS = {
    "episode": "q",
    "pick": "i",
    "item": "i",
    "state": "b",
    "predicted": "d",
    "finished": "q",
    "propensity": "d",
}


class Answer(NamedTuple):
    """An item's position and answer, and what the policy made of the item when it asked."""

    item: int
    hit: bool
    predicted: float
    features: Sequence[float] | None
    index: float = np.nan  # type: ignore[assignment]
    propensity: float = np.nan


class History:
    """Columns that grow in place. Features are kept only where they change."""

    def __init__(self, saved: dict[str, Any] | None = None) -> None:
        self._columns: dict[str, array[Any]] = {}
        for name, code in (_COLUMNS | {"features": "d"}).items():
            values = np.ravel([] if saved is None else saved[name]).astype(code)
            self._columns[name] = array(code, values.tobytes())

    def __len__(self) -> int:
        return len(self._columns["item"])

    def extend(
        self, episode: int, finished: int, answers: Sequence[Answer], features_change: bool
    ) -> None:
        """Add one episode's answers, or logged ones."""
        count = len(answers)
        items, hits, predicted, features, _, propensities = zip(*answers, strict=True)
        when = [episode] * count, range(1, count + 1)
        new = *when, items, hits, predicted, [finished] * count, propensities
        for name, values in zip(_COLUMNS, new, strict=True):
            self._columns[name].extend(values)
        for row in features if features_change else ():
            self._columns["features"].extend(row)

    def extend_by_log(self, log: Log, finished: int, features: Floats | None) -> None:
        """Add the episodes of a log, with each answer's features if they change."""
        first = np.min(self._columns["episode"], initial=0) - 1
        new = first - log.episode, log.pick + 1, log.item, log.hit, np.nan, finished, np.nan
        for (name, code), values in zip(_COLUMNS.items(), new, strict=True):
            self._columns[name].frombytes(np.full(len(log), values, code).tobytes())
        if features is not None:
            self._columns["features"].frombytes(features.astype(float).tobytes())

    def columns(self) -> dict[str, Any]:
        """Return a copy of each column. `features` has its rows end to end."""
        return {name: np.array(column) for name, column in self._columns.items()}
