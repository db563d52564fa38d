"""Call users' functions in compiled code, and explain their errors."""

import functools
import os
import traceback
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, errors

from bayes_oasm._base.component import evolve, is_user_component
from bayes_oasm._base.pytree import widened

_LIBRARIES = tuple(f"{os.sep}{name}{os.sep}" for name in ("jax", "numpyro", "numpy", "bayes_oasm"))
_TRACED = "is traced for compiling, so it has no value yet"
KEEPS_STATE = (
    "keeps state in Python, such as a list, a counter or an attribute. It runs only while it is "
    "traced, and not at each episode. Keep the state in arrays that you return: bo.Index, "
    "bo.Inference and bo.States each have an `init` method for that"
)
_ADVICE: tuple[tuple[type[Exception], str], ...] = (
    (errors.UnexpectedTracerError, KEEPS_STATE),
    (
        errors.TracerBoolConversionError,
        f"uses Python control flow (if, while, and, or, not, min or max) on an array that "
        f"{_TRACED}. Write jnp.where(condition, a, b), & and |, or jnp.minimum and jnp.maximum",
    ),
    (
        errors.TracerArrayConversionError,
        f"hands NumPy, SciPy or pandas an array that {_TRACED}. Use jax.numpy and jax.scipy, and "
        "wrap a NumPy array in jnp.asarray before you index it",
    ),
    (
        errors.NonConcreteBooleanIndexError,
        f"selects by a boolean mask that {_TRACED}, and all shapes must be fixed. "
        "Write jnp.where(mask, values, 0) in place of values[mask]",
    ),
    (
        errors.TracerIntegerConversionError,
        f"needs a Python integer (for range or a list's index) from an array that {_TRACED}. "
        "Index a jnp array, or loop with jax.lax.fori_loop",
    ),
    (
        errors.ConcretizationTypeError,
        f"needs a Python number (for float, int, math or a shape) from an array that {_TRACED}. "
        "Keep it an array, and use jax.numpy's functions",
    ),
)


class ExplainedError(ValueError):
    """An error whose message already names the user's code and the cause."""


@dataclass(frozen=True)
class MissingCode:
    """Stands for a user's code, of which a file holds only the name."""

    name: str
    saved: dict[str, Any] | None = field(default=None, compare=False, repr=False)  # its settings

    def __call__(self, *arguments: Any) -> Any:
        raise self.error()

    def error(self) -> ValueError:
        return ExplainedError(
            f"this needs your {self.name!r}, and a file holds no code. Give it back with "
            "bo.load(path, policies=..., objective=...), or on the command line with "
            f"--code FILE.py:{self.name}"
        )


def require_code(*parts: Any) -> None:
    """Raise if a part of a loaded policy was not handed back."""
    for part in parts:
        if isinstance(part, MissingCode):
            raise part.error()


def name_of(code: Any) -> str:
    """Return the name by which a function or an object is known in messages and files."""
    if isinstance(code, MissingCode):
        return code.name
    if isinstance(code, functools.partial):
        return name_of(code.func)
    return str(getattr(code, "__name__", type(code).__name__))


@jax.tree_util.register_static
class UserFunction:
    """A user's function, as an argument of compiled code.

    No two wrappers are equal, so each is traced anew and reads its globals as they are now.
    `compiled` then reuses a program only if the trace came out the same. The exception is a wrapper
    that is `known_by` its own trace, which saves tracing all the code around it.
    """

    def __init__(self, role: str, function: Callable[..., Any], name: str | None = None) -> None:
        require_code(function)
        self.title = f"the {role} {name or name_of(function)!r}"
        # `jit` would remember an earlier trace.
        jitted = isinstance(function, type(jax.jit(abs)))
        self.function = getattr(function, "__wrapped__", function) if jitted else function
        self._identity: Hashable = object()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UserFunction) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def known_by(self, trace: Hashable) -> "UserFunction":
        """Return a copy that equals any other whose function has just traced to the same."""
        return evolve(self, _identity=trace)

    @classmethod
    def from_method(cls, role: str, owner: Any, method: str) -> "UserFunction":
        """Return an object's method, named after both."""
        return cls(role, getattr(owner, method), f"{name_of(owner)}.{method}")

    def __call__(self, *arguments: Any) -> Any:
        try:
            return self.function(*arguments)
        except ExplainedError:
            raise
        except Exception as error:
            cause = next(
                (words for kind, words in _ADVICE if isinstance(error, kind)),
                f"raised {type(error).__name__}: {str(error).strip().partition(chr(10))[0]}",
            )
            raise ExplainedError(f"{self.title}{_place(error)} {cause}") from error

    def numbers(self, value: Any, shape: tuple[int | None, ...], meaning: str) -> Array:
        """Return what the function gave as floats, if it has that shape. None is any size."""
        try:
            array = jnp.asarray(value)
        except (TypeError, ValueError):
            array = None
        if array is None or jnp.iscomplexobj(array):
            raise self.error(f"must return {meaning}, not {type(value).__name__}")
        sizes = zip(shape, array.shape, strict=False)
        if array.ndim != len(shape) or any(a != b if a is not None else b == 0 for a, b in sizes):
            wanted = str(shape).replace("None", "any width")
            raise self.error(
                f"must return {meaning}, of shape {wanted}, but returned the shape {array.shape}"
            )
        return array.astype(float)

    def require_like(self, before: Any, after: Any, what: str) -> None:
        """Require that a value which a compiled loop carries keeps its shapes and types."""
        old, new = (
            jax.tree.map(lambda x: f"{x.dtype}{[*x.shape]}", widened(value))
            for value in (before, after)
        )
        if jax.tree.flatten(old) != jax.tree.flatten(new):
            raise self.error(
                f"must return {what}, {old}, not {new}. Shapes and types must stay the same, so "
                "start a real number at 0.0 and not at 0"
            )

    def error(self, cause: str) -> ValueError:
        """Return an error that names this function."""
        return ExplainedError(f"{self.title} {cause}")


def is_user_code(value: Any) -> bool:
    """Tell whether a node of a pytree is a user's function or object."""
    return isinstance(value, UserFunction) or is_user_component(value)


def has_user_code(tree: Any) -> bool:
    """Tell whether any node of a pytree is a user's function or object."""
    return any(map(is_user_code, jax.tree.leaves(tree, is_leaf=is_user_code)))


def _place(error: Exception) -> str:
    """Name the last line of the user's own code on the way to the error."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if not any(library in f.filename for library in _LIBRARIES)]
    if not own:
        return ""
    source = f": `{own[-1].line}`" if own[-1].line else ""
    return f" ({os.path.basename(own[-1].filename)}, line {own[-1].lineno}{source})"
