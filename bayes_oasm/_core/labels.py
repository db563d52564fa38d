"""Labels of pandas objects, and matching by them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayes_oasm._core.checks import Labels, is_pandas


def labels_of(name: str, value: Any, axis: int) -> Labels | None:
    """Return the labels along an axis, as integers or strings, or None for a plain array."""
    if not is_pandas(value):
        return None
    given = value.axes[axis].tolist()
    if all(type(label) is int and abs(label) < 2**63 for label in given):
        labels = np.array(given, dtype=np.int64)
    else:
        labels = np.array([str(label) for label in given])
    unique, counts = np.unique(labels, return_counts=True)
    if (counts > 1).any():
        raise ValueError(f"{name} has the label {unique[counts.argmax()].item()!r} more than once")
    labels.flags.writeable = False
    return labels


def matching(
    name: str, given: Labels | None, wanted: Labels | None, what: str
) -> NDArray[np.intp] | None:
    """Return the positions in `given` of the `wanted` labels, or None to match by position.

    Both must have the same length. 0, 1, 2, ... is what pandas gives when there are no labels, so
    it matches by position unless the other side has the same numbers.
    """
    if given is None or wanted is None or np.array_equal(given, wanted):
        return None
    position = {label: place for place, label in enumerate(given.tolist())}
    missing = [label for label in wanted.tolist() if label not in position]
    if missing and any(np.array_equal(side, np.arange(len(side))) for side in (given, wanted)):
        return None
    if missing:
        raise ValueError(
            f"{name} is matched by label, and lacks {len(missing)} of the {what}, first "
            f"{missing[0]!r} (its own labels start with {given[0].item()!r}). "
            "Pass a plain array to match by position."
        )
    return np.array([position[label] for label in wanted.tolist()])
