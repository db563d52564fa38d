"""Labels of pandas objects, and matching by them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayes_oasm._core.checks import Labels, is_pandas


def labels_of(name: str, value: Any, axis: int) -> Labels | None:
    """Return the labels along an axis, as integers or strings, or None if there are none.

    pandas' default index counts as none. The same numbers given explicitly are labels.
    """
    if not is_pandas(value):
        return None
    index = value.axes[axis]
    if type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1):
        return None
    given = index.tolist()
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

    Both must have the same length.
    """
    if given is None or wanted is None or np.array_equal(given, wanted):
        return None
    position = {label: place for place, label in enumerate(given.tolist())}
    missing = [label for label in wanted.tolist() if label not in position]
    if missing:
        raise ValueError(
            f"{name} is matched by label, and lacks {len(missing)} of the {what}, first "
            f"{missing[0]!r} (its own labels start with {given[0].item()!r}). "
            "Pass a plain array to match by position."
        )
    return np.array([position[label] for label in wanted.tolist()])
