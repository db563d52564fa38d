"""Sweeps give the serial results on threads, processes and Dask, and survive being killed."""

import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import bayes_oasm as bo
from tests.command import main
from tests.studies.studies import SMALL, TINY, Before, generated, sweep, write_study

pytestmark = pytest.mark.slow

STUDY = SMALL.replace("[0, 1]", "[0, 1, 2, 3]") + "[policies.own]\npolicy = 'own.py:policy'\n"
posix = pytest.mark.skipif(sys.platform == "win32", reason="kills processes by a POSIX signal")


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serial")
    return sweep(write_study(folder, STUDY), folder / "out")


def assert_same(out, serial):
    assert (out / "table.csv").read_bytes() == (serial.out / "table.csv").read_bytes()
    for cell in serial.table()["cell"].unique()[[0, -1]]:
        assert bo.load(out / cell).data.identical(bo.load(serial.out / cell).data)


@contextmanager
def started(folder, *arguments):
    folder.mkdir(exist_ok=True)
    environment = os.environ | {
        "PYTHONPATH": str(Path(bo.__file__).parents[1]),
        "TMPDIR": str(folder),
    }
    with subprocess.Popen(
        [sys.executable, "-m", *arguments], cwd=folder, env=environment
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_threads(serial, tmp_path, blank_pngs):
    with ThreadPoolExecutor(3) as pool:
        found = sweep(write_study(tmp_path, STUDY), tmp_path / "out", pool)
    pd.testing.assert_frame_equal(found.table(), serial.table(), check_exact=True)


def test_no_cpu_backend_is_needed(serial, tmp_path, blank_pngs, monkeypatch):
    devices = jax.devices

    def without_cpu(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return devices(backend)

    monkeypatch.setattr(jax, "devices", without_cpu)
    assert_same(sweep(write_study(tmp_path, STUDY), tmp_path / "out").out, serial)


def test_processes_take_functions_from_a_notebook(tmp_path, blank_pngs):
    prices = np.linspace(1, 2, 40)
    objective = bo.Objective(lambda picked, hit: jnp.sqrt(hit @ prices))
    problem = bo.Problem(generated().features, objective, 3, generated().states)
    policy = bo.Policy(bo.Counts(), lambda belief, step: prices / (1 + belief.pulls))
    study = {"problems": {"p": problem}, "policies": {"it": policy}, "episodes": 30, "runs": 2}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        found = sweep(study, tmp_path, pool)
    assert not found.errors
    data = bo.load(tmp_path / found.table()["cell"][0]).data.isel(policy=0, run=0)
    items, states = data["item"].values, data["state"].values
    np.testing.assert_allclose(data["reward"], np.sqrt((prices[items] * states).sum(axis=1)))
    assert items[0].tolist() == [39, 38, 37]


REGISTERED = """\
import dataclasses

import bayes_oasm as bo
import jax
import lib.h


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class State:
    bonus: "Boxed"
    name: str = dataclasses.field(metadata={"static": True})


@jax.tree_util.register_pytree_node_class
class Boxed:
    def __init__(self, value):
        self.value = value

    def tree_flatten(self):
        return [self.value], None

    @classmethod
    def tree_unflatten(cls, _, leaves):
        return cls(*leaves)


class Mine(bo.Index):
    def init(self, setup, key):
        return State(Boxed(0.5), "first")

    def __call__(self, state, belief, step):
        return belief.estimate() + state.bonus.value * lib.h.decay(belief.pulls)
"""


def test_processes_get_a_files_package_and_its_registered_pytree(tmp_path, blank_pngs):
    study = write_study(tmp_path, SMALL + "policy = 'mine.py:Mine'\ninference = 'counts'")
    (tmp_path / "mine.py").write_text(REGISTERED)
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "h.py").write_text("import jax\ndecay = jax.jit(lambda n: 1 / (1 + n))")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        found = sweep(study, tmp_path / "there", pool)
    assert not found.errors
    assert_same(found.out, sweep(study, tmp_path / "here"))


@posix
def test_fork_is_refused(tmp_path):
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool,
        pytest.raises(ValueError, match=r'by fork.*get_context\("spawn"\)'),
    ):
        sweep({"policies": ["oasm"]}, tmp_path, pool)


class OlderWorker(Executor):
    def submit(self, function, *arguments):
        future = Future()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(jax, "__version__", "0.1")
            future.set_result(function(*arguments))
        return future


def test_a_worker_with_another_jax_refuses_its_cell(tmp_path):
    with pytest.warns(UserWarning, match=r"worker has jax 0\.1, and the client .*Install the same"):
        found = sweep(TINY, tmp_path, OlderWorker())
    assert (found.computed, len(found.errors)) == (0, 1)


def test_another_machine_may_round_a_table_but_not_change_it(tmp_path, blank_pngs):
    def computed(error):
        factor = np.ones(1)
        study = TINY | {"policies": {"it": bo.LinOASM(rho=lambda t, k: factor[0] / t)}}
        with Before(lambda: factor.fill(1 + error)) as executor:
            return sweep(study, tmp_path, executor).computed

    with pytest.warns(UserWarning, match="traced differently"):
        assert computed(1e-8) == 0
    assert computed(1e-15) == 1


@posix
def test_killed_and_started_again(serial, tmp_path):
    study, cells = write_study(tmp_path, STUDY), tmp_path / "out" / "cells"
    with started(tmp_path, "bayes_oasm", "sweep", "study.toml", "--out", "out") as process:
        wait_for(lambda: len(list(cells.glob("[!.]*.json"))) >= 2, process)
    assert process.returncode == -signal.SIGKILL
    kept = {note: note.stat().st_mtime_ns for note in cells.glob("[!.]*.json")}
    resumed = sweep(study, tmp_path / "out")
    assert resumed.reused == len(kept) < 8
    assert kept == {note: note.stat().st_mtime_ns for note in kept}
    assert_same(resumed.out, serial)


@posix
def test_dask_workers_share_no_folder_and_one_is_killed(serial, tmp_path, monkeypatch):
    import distributed

    study, found = write_study(tmp_path / "client", STUDY), tmp_path / "scheduler.json"
    here = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    submit, fsync, sent, lost = distributed.Client.submit, os.fsync, [], []

    def share_and_forget(client, function, *arguments, **options):
        if function is bytes:  # the problem, which all cells then refer to
            shutil.rmtree(study.parent)
            sent.append(arguments)
        return submit(client, function, *arguments, **options)

    def keep_and_kill(descriptor):
        if not lost:
            busy = next(address for address, keys in client.processing().items() if keys)
            lost.append(workers[client.scheduler_info()["workers"][busy]["name"]])
            lost[0].kill()
        return fsync(descriptor)

    with ExitStack() as stack:
        command = "dask", "scheduler", *here, "--port", "0", "--scheduler-file", str(found)
        scheduler = stack.enter_context(started(tmp_path / "scheduler", *command))
        wait_for(lambda: found.exists() and found.read_text().endswith("}"), scheduler)
        address = json.loads(found.read_text())["address"]
        command = "dask", "worker", address, *here, "--nthreads", "1", "--no-nanny", "--name"
        workers = {n: stack.enter_context(started(tmp_path / n, *command, n)) for n in "ab"}
        client = stack.enter_context(distributed.Client(address, set_as_default=False))
        client.wait_for_workers(2, timeout=300)
        monkeypatch.setattr(distributed.Client, "submit", share_and_forget)
        monkeypatch.setattr(os, "fsync", keep_and_kill)
        out = tmp_path / "out"
        assert main(["sweep", str(study), "--scheduler", address, "--out", str(out)]) == 0
        assert (len(sent), lost[0].wait(), len(client.nthreads())) == (1, -signal.SIGKILL, 1)
    assert_same(out, serial)
    for name in workers:
        assert os.listdir(tmp_path / name) == ["dask-scratch-space"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the workers' cores")
def test_a_local_cluster_keeps_to_loopback_and_shares_out_the_cores(tmp_path, monkeypatch):
    import distributed
    import psutil

    shares, sockets, gpu = [], [], []
    names = [f"XLA_PYTHON_CLIENT_{name}" for name in ("PREALLOCATE", "MEM_FRACTION")]
    for name in names:
        monkeypatch.setenv(name, "")  # so that it is put back afterwards
        monkeypatch.delenv(name)

    def look_and_stop(client, **options):
        for worker in client.nthreads():
            share = client.submit(os.sched_getaffinity, 0, workers=[worker], pure=False)
            shares.append(share.result())
        gpu.extend(set(client.run(os.getenv, name).values()) for name in names)
        for process in map(psutil.Process, [os.getpid(), *client.run(os.getpid).values()]):
            sockets.extend(process.net_connections())
        raise KeyboardInterrupt

    monkeypatch.setattr(distributed.Client, "get_executor", look_and_stop)
    study, out = str(write_study(tmp_path)), str(tmp_path / "out")
    assert main(["sweep", study, "--workers", "2", "--out", out]) == 130
    assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} == {"127.0.0.1"}
    assert gpu == [{"false"}, {"0.375"}]
    assert not os.environ.keys() & names
    assert jax.config.values["jax_pjrt_client_create_options"] == {"preallocate": False}
    cores = os.sched_getaffinity(0)
    assert shares[0] | shares[1] == cores
    assert len(cores) == 1 or not shares[0] & shares[1]
