"""Waits that are timed still wait for as long as it takes."""

import time

import pytest

from bayes_oasm.runtime import system


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(system, "WAIT_SECONDS", 0.001)


def test_a_lock_and_a_result_are_waited_for():
    lock, order = system.InterruptibleLock(), []

    def second():
        with lock:
            time.sleep(0.02)
            return [*order, "second"]

    with system.workers(1) as pool:
        with lock, lock:
            future = pool.submit(second)
            time.sleep(0.02)
            order.append("first")
        assert system.result_of(future) == ["first", "second"]


def test_workers_finish_what_they_began_and_drop_the_rest():
    with system.workers(1) as pool:
        begun, waiting = pool.submit(time.sleep, 0.2), pool.submit(time.sleep, 0)
        while not begun.running() and not begun.done():
            time.sleep(0.001)
    assert begun.done()
    assert waiting.cancelled()
