"""Double precision and compilation, without touching the caller's JAX settings."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import jax

T = TypeVar("T")

# NumPyro's handler stack is global, so two threads must never trace a model at once.
_TRACING = threading.RLock()
_PROGRAMS: OrderedDict[Hashable, Any] = OrderedDict()
_MOST_PROGRAMS = 96


@contextmanager
def float64() -> Iterator[None]:
    """Enter the JAX settings that the core is written for, in this thread only.

    Every entry point and worker enters it; it also works as a decorator. The layout of random
    bits is fixed too, so that a seed means the same whatever the caller has configured.
    """
    with (
        jax.enable_x64(True),
        jax.threefry_partitionable(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


def compiled(function: Callable[..., T], *arguments: Any) -> Callable[..., T]:
    """Return `function` compiled for arguments of this structure and these shapes.

    `function` must read nothing but its arguments: a program is reused for any values.
    """
    leaves, structure = jax.tree.flatten(arguments)
    key = (function, structure, tuple(jax.typeof(leaf) for leaf in leaves))
    with _TRACING:
        if key not in _PROGRAMS:
            _PROGRAMS[key] = _compile(jax.jit(function).lower(*arguments))
            if len(_PROGRAMS) > _MOST_PROGRAMS:
                _PROGRAMS.popitem(last=False)
        _PROGRAMS.move_to_end(key)
        return _PROGRAMS[key]


def _compile(lowered: Any) -> Any:
    # This order leaves XLA fewer tiny operations to hand to other threads, which costs more than
    # they do. Only speed depends on it, so a version that lacks the option goes without.
    try:
        return lowered.compile({"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"})
    except jax.errors.JaxRuntimeError:
        return lowered.compile()


def call(function: Callable[..., T], *arguments: Any) -> T:
    """Run `function` compiled."""
    return compiled(function, *arguments)(*arguments)


def capacity_for(size: int, least: int = 1) -> int:
    """Round a size up to a power of two, so that similar problems share compiled code."""
    return 1 << (max(size, least) - 1).bit_length()
