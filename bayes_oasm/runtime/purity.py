"""Detect NumPy randomness and Python state in a user's function.

Python code runs only while it is traced. So a NumPy random number becomes a constant, and a Python
counter never advances. Tracing twice shows both.
"""

import hashlib
import inspect
import random
import re
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayes_oasm.runtime.compiler import TRACING
from bayes_oasm.runtime.status import warn
from bayes_oasm.runtime.tracing import KEEPS_STATE, UserFunction, constants_of, jit_is_disabled

_RANDOM = (
    "draws random numbers with NumPy or Python. They would be drawn once, while it is traced, and "
    "then stay the same in every episode. Draw with jax.random from the key that you are given, "
    "such as step.key, or fix the numbers outside the function"
)
_CHANGES = (
    "gives other code or constants each time it is traced, and would be frozen at one of them. "
    "If it draws with NumPy or Python's random, draw with jax.random from the key that you are "
    f"given, such as step.key. Otherwise it reads a clock or a file, or it {KEEPS_STATE}"
)
_ATTEMPTS = 8  # since another thread, such as Dask's, may draw from a global generator meanwhile
_DEPTH, _MOST_ENTRIES = 4, 1000  # of the objects that are searched for a change


class PythonStateWarning(UserWarning):
    """A function changes a Python object while it is traced, to no visible effect on its code."""


def require_pure(function: UserFunction, use: Callable[..., Any], *arguments: Any) -> Hashable:
    """Trace `use(*arguments)`, which calls the function, and raise if the function is not pure.

    Return a digest of the trace, or None if the trace does not show all that the function does.
    """
    if jit_is_disabled():  # It then runs at every call, and may do as it likes.
        use(*jax.tree.map(jnp.asarray, arguments))
        return None

    def trace() -> Any:
        traced = jax.make_jaxpr(lambda *given: use(*given))(*arguments)  # a new one, so not cached
        if any(isinstance(constant, jax.core.Tracer) for constant in traced.consts):
            raise function.error(KEEPS_STATE)
        constants = [constant.tobytes() for constant in constants_of(traced)]
        text, addresses = re.subn(r"0x[0-9a-f]+", "", str(traced))
        return text, constants, bool(addresses or traced.effects) or "callback" in text

    with TRACING:
        first = trace()  # which may fill a cache, or import a module
        for _ in range(_ATTEMPTS):
            before, generators = _python_state(function.function)
            second = trace()
            after, advanced = _python_state(function.function)
            if generators == advanced:
                break
    if generators != advanced:
        raise function.error(_RANDOM)
    if first != second:
        raise function.error(_CHANGES if before == after else KEEPS_STATE)
    if before != after:
        warn(f"{function.title} {KEEPS_STATE}", PythonStateWarning)
    text, constants, hidden = second
    return (
        None if hidden else tuple(hashlib.sha256(x).digest() for x in (text.encode(), *constants))
    )


def _python_state(function: Any) -> tuple[list[Any], list[Any]]:
    """Return a summary of the values that a function can reach, and its generators' states."""
    values: list[Any] = []
    generators: list[Any] = [random.getstate(), _bits(np.random.mtrand.get_bit_generator())]
    for value in _reachable(function, _DEPTH, set()):
        if isinstance(value, np.random.Generator):
            generators.append(_bits(value.bit_generator))
        elif isinstance(value, np.random.RandomState):
            generators.append(str(value.get_state()))
        elif isinstance(value, random.Random):
            generators.append(value.getstate())
        elif isinstance(value, int | float | str | np.generic):
            values.append(repr(value))
        elif isinstance(value, np.ndarray):
            values.append(value.flat[: 100 * _MOST_ENTRIES].tobytes())
        elif isinstance(value, list | set | dict | deque):
            values.append(len(value))
        elif isinstance(value, jax.Array):
            values.append(id(value))
    return values, generators


def _bits(generator: Any) -> str:
    return str(generator.state)


def _reachable(value: Any, depth: int, visited: set[int]) -> Iterator[Any]:
    """Yield a value, and what it holds: entries, attributes, closures and the globals it names."""
    yield value
    if depth == 0 or id(value) in visited or isinstance(value, jax.Array):
        return
    visited.add(id(value))
    parts: list[Any] = []
    if isinstance(value, list | tuple | dict):
        parts = list(islice(value.values() if isinstance(value, Mapping) else value, _MOST_ENTRIES))
    elif isinstance(value, partial):
        parts = [value.func, *value.args, *value.keywords.values()]
    elif inspect.ismethod(value):
        parts = [value.__func__, value.__self__]
    elif inspect.isfunction(value):
        if not _in_library(value):
            closure = inspect.getclosurevars(value)
            parts = [*closure.nonlocals.values(), *closure.globals.values(), *vars(value).values()]
            parts += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    elif (
        hasattr(value, "__dict__") and not _in_library(type(value)) and not inspect.ismodule(value)
    ):
        parts = list(vars(value).values())
    for part in parts:
        yield from _reachable(part, depth - 1, visited)


def _in_library(code: Any) -> bool:
    """Libraries keep caches of their own, which are no concern of the user's."""
    file = getattr(sys.modules.get(code.__module__), "__file__", None) or ""
    return "-packages" in file or (code.__module__ or "").startswith(("bayes_oasm.", "logging"))
