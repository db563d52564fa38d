"""Every answer that an agent has learned, in compact columns."""

from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

# `episode` is 0 for a logged answer. `finished` counts the episodes finished when it was learned.
_COLUMNS = {
    "episode": "q",
    "pick": "i",
    "item": "i",
    "state": "b",
    "predicted": "d",
    "finished": "q",
}


class Answer(NamedTuple):
    """An item's position and answer, with its estimated chance, features and index when asked."""

    item: int
    hit: bool
    predicted: float
    features: Sequence[float] | None
    index: float = np.nan  # type: ignore[assignment]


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
        count, (items, hits, predicted, features, _) = len(answers), zip(*answers, strict=True)
        new = [episode] * count, range(1, count + 1), items, hits, predicted, [finished] * count
        for name, values in zip(_COLUMNS, new, strict=True):
            self._columns[name].extend(values)
        for row in features if features_change else ():
            self._columns["features"].extend(row)

    def columns(self) -> dict[str, Any]:
        """Return a copy of each column. `features` has its rows end to end."""
        return {name: np.array(column) for name, column in self._columns.items()}
