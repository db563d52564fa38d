"""Dask for the command line: a cluster on this machine, or someone's scheduler."""

import logging
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import jax

from bayes_oasm.runtime import checks
from bayes_oasm.studies.workers import DaskClient, OnDemand

try:
    import dask
    import distributed
except ImportError as error:
    raise ValueError(
        "--workers and --scheduler need Dask: pip install '.[dask]' in a clone"
    ) from error

_LOOPBACK = "127.0.0.1"
_RESERVE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_NO_PAGES: dict[str, object] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


def local(workers: int) -> OnDemand:
    """Return an executor of that many processes, which listen on the loopback interface only."""
    checks.integer("--workers", workers, 1)
    _leave_gpu_to_workers()
    return OnDemand(partial(_local_client, workers))


def joined(address: str) -> OnDemand:
    """Return an executor on a running scheduler's workers."""
    if not address.strip():
        raise ValueError("--scheduler is empty. Give an address, such as tcp://HOST:8786")
    _leave_gpu_to_workers()
    return OnDemand(partial(_joined_client, address))


def _leave_gpu_to_workers() -> None:
    """Keep this process from reserving a GPU's memory. It must not have computed anything yet."""
    setting = "jax_pjrt_client_create_options"
    if _RESERVE not in os.environ and not jax.config.values[setting]:
        jax.config.update(setting, {"preallocate": False})


@contextmanager
def _local_client(workers: int) -> Iterator[DaskClient]:
    with (
        tempfile.TemporaryDirectory(prefix="bayes-oasm-", ignore_cleanup_errors=True) as scratch,
        dask.config.set(_NO_PAGES | {"temporary-directory": scratch}),
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=True,
            host=_LOOPBACK,
            dashboard_address=None,
            # Without an address of its own, the scheduler's status port is open to all.
            scheduler_kwargs={"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"},
            memory_limit=0,
            env=_gpu_share(workers),
            silence_logs=logging.CRITICAL,
            plugins=[_Share(workers)],
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def _joined_client(address: str) -> Iterator[DaskClient]:
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot join a Dask scheduler at {address}: {error}") from error
    with client:
        if not client.nthreads():
            print(f"Waiting for a worker to join {address}", file=sys.stderr)
        yield client


def _gpu_share(workers: int) -> dict[str, str]:
    """Return a worker's settings for a GPU, of which JAX would reserve 75% in each process."""
    fraction = "XLA_PYTHON_CLIENT_MEM_FRACTION"
    chosen = fraction in os.environ or "XLA_CLIENT_MEM_FRACTION" in os.environ
    share = {} if chosen else {fraction: f"{0.75 / workers:.3g}"}
    return share | {_RESERVE: os.environ.get(_RESERVE, "false")}


class _Share(distributed.WorkerPlugin):
    """Keeps a worker, and any that replaces it, to its share of the cores."""

    def __init__(self, workers: int) -> None:
        self._workers = workers

    def setup(self, worker: distributed.Worker) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the client to act on
        if hasattr(os, "sched_setaffinity"):
            # Threads inherit it, and `compare` starts one for each core that it may use.
            cores = sorted(os.sched_getaffinity(0))
            os.sched_setaffinity(0, cores[int(worker.name) % len(cores) :: self._workers])
