"""What the benchmarks share."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import bayes_oasm as bo


class Timed(NamedTuple):
    """Microseconds per episode, and every reward."""

    micros: float
    rewards: Any


def timed(problem: "bo.Problem", policy: Any, episodes: int, runs: int, seed: int = 0) -> Timed:
    """Time a whole `compare` call, after one with a single run has compiled its code."""
    bo.compare(problem, {"it": policy}, episodes, 1, progress=False)
    began = time.perf_counter()
    results = bo.compare(problem, {"it": policy}, episodes, runs, seed, progress=False)
    seconds = time.perf_counter() - began
    return Timed(1e6 * seconds / (episodes * runs), results.data["reward"].values[0])


def timed_loop(loop: Callable[..., Any], problem: "bo.Problem", episodes: int, seed: int) -> Timed:
    """Time one run of a Python loop. Threads only slow BLAS down at these sizes."""
    with threadpool_limits(1):
        began = time.perf_counter()
        rewards = loop(problem, episodes, seed)
        return Timed(1e6 * (time.perf_counter() - began) / episodes, rewards)


@contextmanager
def process(cores: int | None = None, **environment: str) -> Iterator[Executor]:
    """Provide a fresh process on that many cores, with its own JAX and its own peak memory."""
    allowed, before = os.sched_getaffinity(0), dict(os.environ)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        os.sched_setaffinity(0, sorted(allowed)[:cores])
        os.environ.update(environment)
        try:
            pool.submit(os.getpid).result()  # it starts now, and inherits both
        finally:
            os.sched_setaffinity(0, allowed)
            os.environ.clear()
            os.environ.update(before)
        yield pool


def show(what: str, values: Any) -> None:
    """Print the median of the rounds and their range."""
    spread = f" ({np.min(values):.3g} to {np.max(values):.3g})" if np.size(values) > 1 else ""
    print(f"{what}: {np.median(values):.3g}{spread}", flush=True)
