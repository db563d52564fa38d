"""What the package asks of the machine: atomic writes, locks, memory, threads and signals."""

import math
import os
import secrets
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import TypeVar

T = TypeVar("T")
PathLike = str | os.PathLike[str]
STOP_SIGNALS = [one for one in signal.Signals if one.name in ("SIGINT", "SIGTERM", "SIGHUP")]
# On Windows, Ctrl-C cannot interrupt a wait without a timeout. So each waits this long, and loops.
WAIT_SECONDS = 0.2
_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def as_path(path: object) -> Path:
    """Return a user's path, with `~` expanded."""
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"path must be a string or a Path, not {type(path).__name__}")
    return Path(path).expanduser()


def writable_folder(folder: Path) -> Path:
    """Make the folder if need be, and find out before any work whether it can be written in."""
    folder = folder.expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        cause = "it is a file" if folder.is_file() else error.strerror
        raise ValueError(f"cannot write in {folder}: {cause}") from error
    return folder


def protect(inputs: Iterable[Path], folder: Path, patterns: Iterable[str]) -> None:
    """Refuse to write files of those names in the folder, if one is an input under any name."""
    there = [path for pattern in patterns for path in folder.expanduser().glob(pattern)]
    for source in filter(Path.exists, map(Path.expanduser, inputs)):
        if taken := [path for path in there if path.exists() and path.samefile(source)]:
            raise ValueError(
                f"{taken[0]} is an input, and would be written over. Give another --out"
            )


@contextmanager
def locked_folder(folder: Path, cure: str = "give another --out") -> Iterator[Path]:
    """Provide a folder to write in, which nothing else of the package may use meanwhile."""
    is_new, folder = not folder.expanduser().exists(), writable_folder(folder)
    try:
        with locked(folder / ".bayes-oasm.lock", f"the folder {folder}", cure):
            yield folder
    finally:
        if is_new:
            with suppress(OSError):  # so that bad input leaves no empty folder
                folder.rmdir()


@contextmanager
def locked(lock: Path, what: str, cure: str) -> Iterator[None]:
    """Hold a lock file, or refuse at once. The system frees it even if the process is killed."""
    import filelock

    try:
        held = filelock.FileLock(lock).acquire(timeout=0)
    except filelock.Timeout:
        raise ValueError(f"{what} is in use by another command. Wait for it, or {cure}") from None
    with held:
        try:
            yield
        finally:
            with suppress(OSError):  # filelock tries again if it has locked a file that is gone
                lock.unlink()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Provide a temporary path that replaces `path` once it is whole and on the disk."""
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: the folder {path.parent} does not exist")
    if path.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder")
    path = path.resolve()
    temporary = path.with_name(f".{secrets.token_hex(6)}.partial{path.suffix}")
    try:
        if path.exists():
            temporary.touch(0o600)  # as private as the old file may be, until it gets that mode
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"cannot write {path}: {error.strerror or error}") from error
    finally:
        temporary.unlink(missing_ok=True)


def require_memory(what: str, size: float) -> None:
    """Raise if `size` bytes exceed the memory of the machine or of its container."""
    import psutil

    machine, container = psutil.virtual_memory().total, min(_container_limits(), default=math.inf)
    if size > (total := min(machine, container)):
        has = "this machine has" if total == machine else "this container allows"
        raise ValueError(
            f"{what} would need {min(size, 1e300) / 2**30:,.1f} GiB, "
            f"and {has} {total / 2**30:,.1f} GiB"
        )


def _container_limits() -> Iterator[int]:
    """Yield the limits of this process's control group and those above it, in either version."""
    try:
        groups = [line.split(":", 2) for line in _MEMBERSHIP.read_text().splitlines()]
    except (OSError, ValueError):
        return
    for _, controllers, name in (group for group in groups if len(group) == 3):
        if controllers and "memory" not in controllers.split(","):
            continue
        top, file = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        group = PurePosixPath(name.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # not mounted here, or "max"
                yield int((_GROUPS / top / folder / file).read_text())


def cores() -> int:
    """Return how many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class InterruptibleLock:
    """A lock that its holder may take again, and whose wait Ctrl-C can end."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        while not self._lock.acquire(timeout=WAIT_SECONDS):
            pass

    def __exit__(self, *error: object) -> None:
        self._lock.release()


def result_of(future: Future[T]) -> T:
    """Return a future's result, after a wait that Ctrl-C can end."""
    while not future.done():
        wait([future], WAIT_SECONDS)
    return future.result()


@contextmanager
def workers(count: int, initializer: Callable[[], None] = lambda: None) -> Iterator[Executor]:
    """Provide so many threads. On an error or Ctrl-C, work that has not begun is dropped.

    Ctrl-C does not wait for the work in progress, which ends in the background.
    """
    threads: list[threading.Thread] = []

    def start() -> None:
        threads.append(threading.current_thread())
        initializer()

    pool = ThreadPoolExecutor(count, "bayes-oasm", start)
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # whose own wait has no timeout
        if not isinstance(sys.exception(), KeyboardInterrupt):
            for thread in threads:
                while thread.is_alive():
                    thread.join(WAIT_SECONDS)


@contextmanager
def signals_held() -> Iterator[list[int]]:
    """Provide a list that collects the signals to stop which would else raise in the meantime."""
    held: list[int] = []
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    in_main = threading.current_thread() is threading.main_thread()
    handlers = {number: one for number, one in handlers.items() if callable(one) and in_main}
    for number in handlers:
        signal.signal(number, lambda number, _: held.append(number))
    try:
        yield held
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
