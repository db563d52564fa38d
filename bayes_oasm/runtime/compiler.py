"""Double precision and compilation, without touching the caller's JAX settings."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from bayes_oasm.runtime.kernel import choose_kernels, kernel, kernels_are_wanted, unmark
from bayes_oasm.runtime.system import cores, workers
from bayes_oasm.runtime.tracing import constants_of, has_user_code, jit_is_disabled

T = TypeVar("T")

# NumPyro's handler stack is global, so two threads must never trace a model at once.
TRACING = threading.RLock()
_MOST_PROGRAMS = 128
_OPTIONS: dict[str, Any] = {
    # Handing tiny operations to other threads and libraries costs more than they do.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_experimental_ynn_fusion_type": "",
    # Sums in one pass, which vectorises.
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
}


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


@contextmanager
def jax_workers() -> Iterator[Executor]:
    """Provide `workers` that keep to this thread's device. Without jit there is one, to debug."""
    device, eager = default_device(), jit_is_disabled()
    own = threading.local()

    def inherit() -> None:  # for as long as the thread lives
        own.settings = ExitStack()
        for setting in (float64(), jax.default_device(device), jax.disable_jit(eager)):
            own.settings.enter_context(setting)

    with workers(1 if eager else cores(), inherit) as pool:
        yield pool


class _OneBlasThread:
    """Limits BLAS to one thread, for as long as any of the process's threads is inside.

    Where runs already fill the cores, BLAS's idle threads would spin on them.
    """

    def __init__(self) -> None:
        self._lock, self._inside, self._limit = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        import scipy.linalg  # noqa: F401  # whose LAPACK is the one that XLA calls
        from threadpoolctl import threadpool_limits

        with self._lock:
            if not self._inside:
                self._limit.enter_context(threadpool_limits(1, "blas"))
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.close()


ONE_BLAS_THREAD = _OneBlasThread()


def default_device() -> Any:
    """Return the device that JAX uses in this thread."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


class Program:
    """A traced function, compiled when first needed. Several may compile at once."""

    def __init__(self, lowered: Any) -> None:
        self._lowered, self._lock = lowered, threading.Lock()
        self._executable: Any = None

    def ready(self) -> "Program":
        with self._lock:
            if self._executable is None:
                self._executable, self._lowered = _compile(self._lowered), None
        return self

    def __call__(self, *arguments: Any) -> Any:
        return self._executable(*jax.tree.leaves(arguments))


class _Cache(OrderedDict[Hashable, Program]):
    """The most recently used programs."""

    def fetch(self, key: Hashable, make: Callable[[], Program]) -> Program:
        if key not in self:
            self[key] = make()
            if len(self) > _MOST_PROGRAMS:
                self.popitem(last=False)
        self.move_to_end(key)
        return self[key]


_BUILT_IN, _BY_WRAPPER, _BY_TRACE = _Cache(), _Cache(), _Cache()


def compiled(function: Callable[..., T], *arguments: Any) -> Callable[..., T]:
    """Return `function` compiled for arguments of this structure and these shapes.

    `function` must read nothing but its arguments: a program is reused for any values. With a
    user's function among them, it is reused only if it traces to the same code and constants.
    """
    leaves, structure = jax.tree.flatten(arguments)
    if jit_is_disabled():
        return lambda *given: function(
            *jax.tree.unflatten(structure, map(jnp.asarray, jax.tree.leaves(given)))
        )
    target = default_device(), kernels_are_wanted()
    key = (function, structure, tuple(jax.typeof(leaf) for leaf in leaves), target)

    def by_trace() -> Program:
        lowered, digest = _identified(function, arguments)
        return _BY_TRACE.fetch((digest or object(), target), lambda: Program(lowered))

    with TRACING:
        if has_user_code(arguments):
            program = _BY_WRAPPER.fetch(key, by_trace)
        else:
            program = _BUILT_IN.fetch(key, lambda: Program(_traced(function, arguments).lower()))
    return program.ready()


def fingerprint(function: Callable[..., Any], *arguments: Any) -> str | None:
    """Return a digest of the code and constants that `function` traces to, whatever its name.

    It is None if the code calls back into Python, whose behaviour no trace shows. It is that of
    the code for a CPU on any machine.
    """
    with TRACING:
        return _identified(function, arguments, ("cpu",))[1]


def _traced(function: Callable[..., Any], arguments: Any, keep_unused: bool = False) -> Any:
    leaves, structure = jax.tree.flatten(arguments)

    def program(*leaves: Any) -> Any:
        return kernel(function)(*jax.tree.unflatten(structure, leaves))

    return jax.jit(program, keep_unused=keep_unused).trace(*leaves)


def _identified(
    function: Callable[..., Any], arguments: Any, platforms: tuple[str] | None = None
) -> tuple[Any, str | None]:
    # With unused arguments dropped, code that reads one could look like code that reads another.
    traced = _traced(function, arguments, keep_unused=True)
    lowered = traced.lower(lowering_platforms=platforms)
    text = lowered.as_text()
    digest = hashlib.sha256(f"{lowered.out_tree}{text}".encode())
    for constant in constants_of(traced.jaxpr):  # JAX may pass large ones beside the code
        digest.update(constant.tobytes())
    return lowered, None if "_callback" in text else digest.hexdigest()


def _compile(lowered: Any) -> Any:
    """Compile with kernels and `_OPTIONS`. Only speed depends on them, so both may be dropped."""
    on_cpu, options = default_device().platform == "cpu", dict(_OPTIONS)
    kernels = choose_kernels(lowered.compiler_ir()) if on_cpu and kernels_are_wanted() else []
    while on_cpu and options:
        try:
            return lowered.compile(options)
        except jax.errors.JaxRuntimeError as error:
            if unknown := [name for name in options if name in str(error)]:
                del options[unknown[0]]
            else:
                break
    unmark(kernels)
    return lowered.compile()


def call(function: Callable[..., T], *arguments: Any) -> T:
    """Run `function` compiled."""
    return compiled(function, *arguments)(*arguments)


def capacity_for(size: int, least: int = 1) -> int:
    """Round a size up to a power of two, so that similar problems share compiled code."""
    return 1 << (max(size, least) - 1).bit_length()
