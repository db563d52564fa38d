"""Checks of users' numbers, arrays and labels, made once where they enter the package."""

import inspect
import math
import numbers
import re
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

F = TypeVar("F")
Labels = NDArray[Any]  # integers or text
Floats = NDArray[np.float64]
Integers = NDArray[np.integer]
Bools = NDArray[np.bool_]


def _scalar(value: Any) -> Any:
    return value.item() if getattr(value, "shape", None) == () else value


def integer(name: str, value: object, least: int, most: int | None = None) -> int:
    """Return `value` as an int within the bounds."""
    value = _scalar(value)
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not whole or value < least or (most is not None and value > most):
        bounds = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise ValueError(f"{name} must be a whole number {bounds}, not {value!r}")
    return int(value)


def seed(value: object) -> int:
    """Return `value` as a seed."""
    return integer("seed", value, 0, 2**63 - 1)


def number(
    name: str,
    value: object,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    strict: bool = False,
) -> float:
    """Return `value` as a finite float within the bounds, which `strict` excludes."""
    value = _scalar(value)
    if not isinstance(value, numbers.Real) or isinstance(value, bool) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, not {value!r}")
    real = float(value)
    if not (low < real < high if strict else low <= real <= high):
        if high == math.inf:
            bounds = f"above {low:g}" if strict else f"at least {low:g}"
        else:
            bounds = f"{'strictly ' if strict else ''}between {low:g} and {high:g}"
        raise ValueError(f"{name} must be {bounds}, not {value!r}")
    return real


def positive(name: str, value: object) -> float:
    """Return `value` as a finite float above zero."""
    return number(name, value, 0, strict=True)


def flag(name: str, value: object) -> bool:
    """Return `value` as True or False."""
    if not isinstance(value := _scalar(value), bool):
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return value


def state(name: str, value: object) -> bool:
    """Return whether a state is a hit."""
    if not isinstance(value := _scalar(value), (int, float)) or value not in (0, 1, -1):
        raise ValueError(f"{name} must be a boolean, 0/1 or -1/1, not {value!r}")
    return value == 1


def is_gap(value: object) -> bool:
    """Tell None, NaN or pandas' NA, without importing pandas."""
    value = _scalar(value)
    nan = isinstance(value, float) and math.isnan(value)
    return nan or value is None or type(value).__name__ == "NAType"


def function(name: str, value: F, arguments: str) -> F:
    """Return `value` if it can be called with those arguments, written as "(a, b)"."""
    wanted = f"{name} must be a function of {arguments}"
    if isinstance(value, type) or not callable(value):
        raise ValueError(f"{wanted}, not {instance_hint(value)}")
    try:
        signature = inspect.signature(value)
    except (TypeError, ValueError):  # some callables have none
        return value
    try:
        signature.bind(*arguments.split(","))
    except TypeError:
        raise ValueError(f"{wanted}, but it takes ({', '.join(signature.parameters)})") from None
    return value


def instance_hint(value: object) -> str:
    """Return a wrong value for a message, with a hint if it is a class in place of an instance."""
    if isinstance(value, type):
        return f"the class {value.__name__}. Did you mean {value.__name__}()?"
    return repr(value)


def choice(name: str, value: object, options: Iterable[str], noun: str = "") -> str:
    """Return `value` if it is one of the options."""
    if not isinstance(value, str) or value not in options:
        what = f"{noun} {value!r}".lstrip()
        raise ValueError(f"{name}: there is no {what}; choose from {list(options)}")
    return value


def one_or_more(name: str, value: object) -> list[Any]:
    """Return a single value, or the values of a collection, as a list that is not empty."""
    value = _scalar(value)
    values = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not values:
        raise ValueError(f"{name} is empty")
    return values


def choices(name: str, value: object, options: list[str]) -> list[str]:
    """Return the chosen names without repeats: all for None, or one, or several."""
    if value is None:
        return options
    return list(dict.fromkeys(choice(name, one, options) for one in one_or_more(name, value)))


def real_array(name: str, value: Any, axes: tuple[str, ...], gaps: bool = False) -> Floats:
    """Return a read-only float copy of an array, DataFrame or Series: finite, but for `gaps`."""
    array = _as_floats(name, value)
    shape(name, array.shape, axes)
    if not gaps:
        refuse(name, value, axes, np.isnan(array), "missing (NaN)")
    refuse(name, value, axes, np.isinf(array), "infinite")
    array.flags.writeable = False
    return array


def shape(name: str, actual: tuple[int, ...], axes: tuple[str, ...]) -> None:
    """Require one dimension per axis, none of them empty."""
    wanted = f"({', '.join(axis + 's' for axis in axes)})"
    if len(actual) != len(axes):
        raise ValueError(f"{name} must have the shape {wanted}, not {actual}")
    if 0 in actual:
        raise ValueError(f"{name} is empty: its shape {wanted} is {actual}")


def refuse(name: str, value: Any, axes: tuple[str, ...], bad: Bools, kind: str) -> None:
    """Raise if any entry is marked `bad`, naming the first by its labels."""
    if not bad.any():
        return
    count = int(bad.sum())
    places = []
    for dimension, position in enumerate(np.argwhere(bad)[0]):
        label = value.axes[dimension][position] if is_pandas(value) else position
        places.append(f"{axes[dimension]} {_scalar(label)!r}")
    values = "values" if count > 1 else "value"
    raise ValueError(f"{name} has {count} {kind} {values}, first at {', '.join(places)}")


def is_pandas(value: object) -> bool:
    """Tell a DataFrame or Series without importing pandas."""
    return hasattr(value, "iloc") and hasattr(value, "axes")


def _as_floats(name: str, value: Any) -> Floats:
    if hasattr(value, "toarray"):
        value = value.toarray()
    if is_pandas(value) and value.ndim == 2:
        columns = [_as_floats(f"{name} column {key!r}", column) for key, column in value.items()]
        return np.column_stack(columns) if columns else np.empty(value.shape)
    try:
        if is_pandas(value) and value.hasnans and value.dtype.kind not in "mM":
            value = value.to_numpy(dtype=object, na_value=np.nan)
        array = np.asarray(value)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its type is {array.dtype}")
        floats = np.array(array, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers only: {error}") from None
    if np.ma.is_masked(value):
        floats[np.ma.getmaskarray(value)] = np.nan
    return floats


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


def names_ids(column: object) -> bool:
    """Tell a column's name such as id, item_id or movieId, or pandas' for one without a name."""
    pattern = r"(?i:(item|movie|product)?id|item|sku|.*[\W_]id|unnamed: [\d.]+)|.*[a-z]I[Dd]"
    return isinstance(column, str) and bool(re.fullmatch(pattern, column.strip()))


def id_column(value: Any) -> str | None:
    """Return the name of a DataFrame's column that holds its rows' ids, if one does."""
    columns = value.items() if is_pandas(value) and value.ndim == 2 and len(value) > 1 else ()
    found = (name for name, cells in columns if names_ids(name) and cells.is_unique)
    return next(found, None)


def feature_array(value: Any) -> Floats:
    """Return the items' features as a `real_array`. A column of ids must not pass for one."""
    if (name := id_column(value)) is not None:
        raise ValueError(
            f"features has the column {name!r}, whose ids would be taken for a feature. Make it "
            f"the index, with set_index({name!r}), or drop or rename it"
        )
    return real_array("features", value, ("item", "column"))


def user_labels(table: Any) -> Labels | None:
    """Return the rows' labels if they can be matched by. Unlike items, users may repeat."""
    return labels_of("table", table, 0) if is_pandas(table) and table.index.is_unique else None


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
