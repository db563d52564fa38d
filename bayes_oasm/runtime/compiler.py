"""Double precision and compilation, without touching the caller's JAX settings."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import stages

from bayes_oasm.runtime.kernel import choose_kernels, kernel, kernels_are_wanted
from bayes_oasm.runtime.system import InterruptibleLock, cores, workers
from bayes_oasm.runtime.tracing import digest, has_user_code, jit_is_disabled

T = TypeVar("T")

# NumPyro's handler stack is global, so two threads must never trace a model at once.
TRACING = InterruptibleLock()
_MOST_PROGRAMS = 128
_CPU_OPTIONS: dict[str, str | bool] = {
    # Handing tiny operations to other threads and libraries costs more than they do.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_experimental_ynn_fusion_type": "",
    # Without the first, a sum takes one pass and vectorises. The second only slows compiling.
    "xla_disable_hlo_passes": "tree_reduction_rewriter,small-while-loop-hoisting",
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
        self._lock, self._inside, self._limit = InterruptibleLock(), 0, ExitStack()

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


def default_device() -> jax.Device:
    """Return the device that JAX uses in this thread."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


def call(function: Callable[..., T], *arguments: object) -> T:
    """Run `function` compiled."""
    return compiled(function, *arguments)(*arguments)


def compiled(function: Callable[..., T], *arguments: object) -> Callable[..., T]:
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

    def by_trace() -> _Program:
        lowered, identity = _identified(function, arguments)
        return _BY_TRACE.fetch((identity or object(), target), lambda: _Program(lowered))

    with TRACING:
        if has_user_code(arguments):
            program = _BY_WRAPPER.fetch(key, by_trace)
        else:
            program = _BUILT_IN.fetch(key, lambda: _Program(_traced(function, arguments).lower()))
    executable = program.executable()
    return lambda *given: executable(*jax.tree.leaves(given))


def fingerprint(function: Callable[..., object], *arguments: object) -> str | None:
    """Return a digest of the code and constants that `function` traces to, whatever its name.

    It is None if the code calls back into Python, whose behaviour no trace shows. It is that of
    the code for a CPU on any machine.
    """
    with TRACING:
        _, identity = _identified(function, arguments, ("cpu",))
    return identity


def capacity_for(size: int, least: int = 1) -> int:
    """Round a size up to a power of two, so that similar problems share compiled code."""
    return 1 << (max(size, least) - 1).bit_length()


class _Program:
    """A traced function, compiled when first needed. Several may compile at once."""

    def __init__(self, lowered: stages.Lowered) -> None:
        self._stage: stages.Lowered | stages.Compiled = lowered
        self._lock = InterruptibleLock()

    def executable(self) -> stages.Compiled:
        with self._lock:
            if isinstance(self._stage, stages.Lowered):
                self._stage = _compile(self._stage)
            return self._stage


class _Cache(OrderedDict[Hashable, _Program]):
    """The most recently used programs."""

    def fetch(self, key: Hashable, make: Callable[[], _Program]) -> _Program:
        if key not in self:
            self[key] = make()
            if len(self) > _MOST_PROGRAMS:
                self.popitem(last=False)
        self.move_to_end(key)
        return self[key]


_BUILT_IN, _BY_WRAPPER, _BY_TRACE = _Cache(), _Cache(), _Cache()


def _traced(
    function: Callable[..., object], arguments: tuple[object, ...], keep_unused: bool = False
) -> stages.Traced:
    leaves, structure = jax.tree.flatten(arguments)

    def program(*leaves: jax.Array) -> object:
        return kernel(function)(*jax.tree.unflatten(structure, leaves))

    return jax.jit(program, keep_unused=keep_unused).trace(*leaves)


def _identified(
    function: Callable[..., object],
    arguments: tuple[object, ...],
    platforms: tuple[str] | None = None,
) -> tuple[stages.Lowered, str | None]:
    """Return the lowered program, and its digest unless it calls back into Python."""
    # With unused arguments dropped, code that reads one could look like code that reads another.
    traced = _traced(function, arguments, keep_unused=True)
    lowered = traced.lower(lowering_platforms=platforms)
    code = f"{lowered.out_tree}{lowered.as_text()}"
    return lowered, None if "_callback" in code else digest(code, traced.jaxpr)


def _compile(lowered: stages.Lowered) -> stages.Compiled:
    if default_device().platform != "cpu":
        return lowered.compile()
    if kernels_are_wanted():
        choose_kernels(lowered)
    try:
        return lowered.compile(_CPU_OPTIONS)
    except jax.errors.JaxRuntimeError as error:
        error.add_note("If XLA refused a kernel, BAYES_OASM_KERNELS=0 compiles without them.")
        raise
