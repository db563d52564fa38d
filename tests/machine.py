"""What happens around the package: JAX compiles, and a person presses Ctrl-C."""

from concurrent.futures import Future
from contextlib import contextmanager
from types import SimpleNamespace

import jax
import psutil
from tqdm import tqdm


@contextmanager
def compilations():
    """Provide a list that gets an entry whenever JAX compiles."""
    events = []

    def listen(event, *_, **__):
        if "backend_compile" in event:
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def give_the_machine(monkeypatch, memory):
    """Let the machine have so many bytes of memory."""
    real = psutil.virtual_memory()
    monkeypatch.setattr(psutil, "virtual_memory", lambda: real._replace(total=memory))


def interrupt_after(monkeypatch, episodes, ready=lambda: True):
    """Press Ctrl-C once, a little after an open progress bar has counted so many episodes.

    It arrives at the third wait for a thread from then on, when some runs are ahead of others.
    """
    enter, leave, result = tqdm.__enter__, tqdm.__exit__, Future.result
    seen = SimpleNamespace(count=-1, waits=0)

    def entering(bar):
        seen.count = 0
        return enter(bar)

    def counting(bar, count=1):
        seen.count += count

    def leaving(bar, *error):
        seen.count = -1
        return leave(bar, *error)

    def waiting(future, timeout=None):
        if seen.count >= episodes and ready():
            seen.waits += 1
            if seen.waits == 3:
                raise KeyboardInterrupt
        return result(future, timeout)

    monkeypatch.setattr(tqdm, "__enter__", entering)
    monkeypatch.setattr(tqdm, "update", counting)
    monkeypatch.setattr(tqdm, "__exit__", leaving)
    monkeypatch.setattr(Future, "result", waiting)
