"""Detect NumPy randomness and Python state in a user's function.

Python code runs only while it is traced. So a NumPy random number becomes a constant, and a Python
counter never advances. Tracing twice shows both where they change the trace. But a draw that only
decides an `if` may well come out the same twice, so the objects within the function's reach are
compared too.
"""

import inspect
import random
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayes_oasm.runtime.compiler import TRACING
from bayes_oasm.runtime.status import warn
from bayes_oasm.runtime.tracing import KEEPS_STATE, UserFunction, digest, jit_is_disabled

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


def require_pure(
    function: UserFunction, use: Callable[..., object], *arguments: object
) -> str | None:
    """Trace `use(*arguments)`, which calls the function, and raise if the function is not pure.

    Return a digest of the trace, or None if the trace does not show all that the function does.
    """
    if jit_is_disabled():  # It then runs at every call, and may do as it likes.
        use(*jax.tree.map(jnp.asarray, arguments))
        return None

    def trace() -> _Trace:
        traced = jax.make_jaxpr(lambda *given: use(*given))(*arguments)  # a new one, so not cached
        if any(isinstance(constant, jax.core.Tracer) for constant in traced.consts):
            raise function.error(KEEPS_STATE)
        code, addresses = re.subn(r"0x[0-9a-f]+", "", str(traced))
        calls_python = bool(addresses or traced.effects) or "callback" in code
        return _Trace(digest(code, traced), calls_python)

    with TRACING:
        first = trace()  # which may fill a cache, or import a module
        for _ in range(_ATTEMPTS):
            before, second, after = _python_state(function), trace(), _python_state(function)
            if before.generators == after.generators:
                break
        else:
            raise function.error(_RANDOM)
    if first != second:
        raise function.error(_CHANGES if before.values == after.values else KEEPS_STATE)
    if before.values != after.values:
        warn(f"{function.title} {KEEPS_STATE}", PythonStateWarning)
    return None if second.calls_python else second.digest


class _Trace(NamedTuple):
    digest: str
    calls_python: bool


class _PythonState(NamedTuple):
    generators: list[object]  # the state of each
    values: list[object]  # enough of each to see a change


def _python_state(function: UserFunction) -> _PythonState:
    """Return the state of the global generators, and of all that the function can reach."""
    state = _PythonState([random.getstate(), str(np.random.mtrand.get_bit_generator().state)], [])
    for value in _reachable(function.function, _DEPTH, set()):
        match value:
            case np.random.Generator():
                state.generators.append(str(value.bit_generator.state))
            case np.random.RandomState():
                state.generators.append(str(value.get_state()))
            case random.Random():
                state.generators.append(value.getstate())
            case int() | float() | str() | np.generic():
                state.values.append(repr(value))
            case np.ndarray():
                state.values.append(value.flat[: 100 * _MOST_ENTRIES].tobytes())
            case list() | set() | dict() | deque():
                state.values.append(len(value))
            case jax.Array():
                state.values.append(id(value))
    return state


def _reachable(value: object, depth: int, visited: set[int]) -> Iterator[object]:
    yield value
    if depth and id(value) not in visited:
        visited.add(id(value))
        for part in islice(_parts(value), _MOST_ENTRIES):
            yield from _reachable(part, depth - 1, visited)


def _parts(value: object) -> Iterable[object]:
    """Return what a value holds: entries, attributes, closures and the globals that it names."""
    if isinstance(value, list | tuple | dict):
        return value.values() if isinstance(value, dict) else value
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if inspect.ismodule(value) or isinstance(value, jax.Array) or _in_library(value):
        return []
    parts = list(getattr(value, "__dict__", {}).values())
    if inspect.isfunction(value):
        closure = inspect.getclosurevars(value)
        parts += [*closure.nonlocals.values(), *closure.globals.values()]
        parts += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    return parts


def _in_library(value: object) -> bool:
    """Libraries keep caches of their own, which are no concern of the user's."""
    module = (value if inspect.isfunction(value) else type(value)).__module__ or ""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return "-packages" in file or module.startswith(("bayes_oasm.", "logging"))
