"""Trace code, ours and users', read the trace, and explain what cannot be traced."""

import functools
import hashlib
import os
import traceback
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, errors, lax
from jax.extend import core
from jax.flatten_util import ravel_pytree

from bayes_oasm.runtime.component import evolve, is_user_component, key_bits, widened
from bayes_oasm.runtime.kernel import kernel

T = TypeVar("T")
R = TypeVar("R")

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


def jit_is_disabled() -> bool:
    """Tell whether the user has asked for code to run in Python, on real numbers, to debug it."""
    return bool(jax.config.jax_disable_jit)  # type: ignore[attr-defined]


@kernel
def repeat(
    step: Callable[[T], tuple[T, R]], start: T, length: int, count: Array | None
) -> tuple[T, R]:
    """Scan `length` steps, or only the first `count`, after which the outputs are zeros."""
    if count is None:
        return lax.scan(lambda carry, _: step(carry), start, length=length)
    if jit_is_disabled():
        end, outputs = repeat(step, start, int(count), None)
        padded = [(0, length - int(count))]
        return end, jax.tree.map(lambda x: jnp.pad(x, padded + [(0, 0)] * (x.ndim - 1)), outputs)
    row, unpack = ravel_pytree(jax.tree.map(jnp.zeros_like, jax.eval_shape(step, start)[1]))

    def advance(place: Array, carry: tuple[T, Array]) -> tuple[T, Array]:
        before, rows = carry
        after, outputs = step(before)  # stored as one row, which takes one operation
        return after, rows.at[place].set(ravel_pytree(outputs)[0])

    end, rows = lax.fori_loop(0, count, advance, (start, jnp.tile(row, (length, 1))))
    return end, jax.vmap(unpack)(rows)


def depends(function: Callable[[T], object], example: T) -> bool:
    """Tell whether the value of `function` is computed from its argument."""
    return any(outputs_that_depend(function, example))


def outputs_that_depend(function: Callable[[T], object], example: T) -> list[bool]:
    """Tell the same of each array that it returns."""
    whole = jax.make_jaxpr(function)(example).jaxpr
    varying = _split(whole).varying
    return [isinstance(output, core.Var) and output in varying for output in whole.outvars]


def digest(code: str, jaxpr: core.ClosedJaxpr) -> str:
    """Return a digest of a trace's text, and of its constants, which the text may leave out."""
    found = hashlib.sha256(code.encode())
    for constant in _constants(jaxpr):
        found.update(constant.tobytes())
    return found.hexdigest()


def _constants(node: object) -> Iterator[np.ndarray]:
    """Yield the arrays that a jaxpr holds, at any depth."""
    if isinstance(node, tuple | list):
        for part in node:
            yield from _constants(part)
    elif hasattr(node, "eqns"):
        values = [*getattr(node, "consts", ())]
        for equation in node.eqns:
            values += [atom.val for atom in equation.invars if hasattr(atom, "val")]
            yield from _constants(list(equation.params.values()))
        yield from (np.asarray(key_bits(value)) for value in values)


def named_sizes(function: Callable[[T], object], example: T, repeats: int) -> Counter[str]:
    """Count the numbers that `function` passes through each `checkpoint_name`.

    Those that depend on the argument count `repeats` times, and the others once.
    """
    split = _split(jax.make_jaxpr(function)(example).jaxpr)
    return _named_sizes(split.once, 1) + _named_sizes(split.always, repeats)


def _named_sizes(equations: Iterable[core.JaxprEqn], repeats: int) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for equation in equations:
        if equation.primitive.name == "name":
            named = cast(jax.core.ShapedArray, equation.outvars[0].aval)
            sizes[equation.params["name"]] += repeats * named.size
        for inner in jax.tree.leaves(list(equation.params.values())):
            if hasattr(inner, "eqns"):
                sizes += _named_sizes(inner.eqns, repeats * equation.params.get("length", 1))
    return sizes


class _Split(NamedTuple):
    """A jaxpr's equations, by whether they read its arguments."""

    once: list[core.JaxprEqn]  # those that do not
    always: list[core.JaxprEqn]
    varying: set[core.Var]  # the arguments, and all that is computed from them


def _split(whole: core.Jaxpr) -> _Split:
    varying, once, always = set(whole.invars), [], []
    for equation in whole.eqns:
        read = (atom for atom in equation.invars if isinstance(atom, core.Var))
        if equation.effects or not varying.isdisjoint(read):
            varying.update(equation.outvars)
            always.append(equation)
        else:
            once.append(equation)
    return _Split(once, always, varying)


class ExplainedError(ValueError):
    """An error whose message already names the user's code and the cause."""


@dataclass(frozen=True)
class MissingCode:
    """Stands for a user's code, of which a file holds only the name."""

    name: str
    saved: dict[str, Any] | None = field(default=None, compare=False, repr=False)  # its settings

    def __call__(self, *arguments: object) -> NoReturn:
        raise self.error()

    def error(self) -> ValueError:
        return ExplainedError(
            f"this needs your {self.name!r}, and a file holds no code. Give it back with "
            "bo.load(path, policies=..., objective=...), or on the command line with "
            f"--code FILE.py:{self.name}"
        )


def require_code(*parts: object) -> None:
    """Raise if a part of a loaded policy was not handed back."""
    for part in parts:
        if isinstance(part, MissingCode):
            raise part.error()


def name_of(code: object) -> str:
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
    def from_method(cls, role: str, owner: object, method: str) -> "UserFunction":
        """Return an object's method, named after both."""
        return cls(role, getattr(owner, method), f"{name_of(owner)}.{method}")

    def __call__(self, *arguments: object) -> Any:
        try:
            return self.function(*arguments)
        except ExplainedError:
            raise
        except Exception as error:
            raise ExplainedError(f"{self.title}{_place(error)} {_cause(error)}") from error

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

    def require_like(self, before: object, after: object, what: str) -> None:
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


def is_user_code(value: object) -> bool:
    """Tell whether a node of a pytree is a user's function or object."""
    return isinstance(value, UserFunction) or is_user_component(value)


def has_user_code(tree: object) -> bool:
    """Tell whether any node of a pytree is a user's function or object."""
    return any(map(is_user_code, jax.tree.leaves(tree, is_leaf=is_user_code)))


def _cause(error: Exception) -> str:
    for kind, advice in _ADVICE:
        if isinstance(error, kind):
            return advice
    first_line, _, _ = str(error).strip().partition("\n")
    return f"raised {type(error).__name__}: {first_line}"


def _place(error: Exception) -> str:
    """Name the last line of the user's own code on the way to the error."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if not any(library in f.filename for library in _LIBRARIES)]
    if not own:
        return ""
    source = f": `{own[-1].line}`" if own[-1].line else ""
    return f" ({os.path.basename(own[-1].filename)}, line {own[-1].lineno}{source})"
