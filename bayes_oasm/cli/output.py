"""Where commands write: remarks to the terminal, and files under a lock."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from bayes_oasm.reporting.text import visible
from bayes_oasm.runtime.system import writable_folder


def say(*lines: object) -> None:
    """Print remarks to standard error, so that standard output has the tables alone."""
    for line in lines:
        print(visible(line), file=sys.stderr)


@contextmanager
def locked_folder(folder: Path, cure: str = "give another --out") -> Iterator[Path]:
    """Provide a folder to write in, which no other command may use meanwhile."""
    folder = writable_folder(folder)
    with locked(folder / ".bayes-oasm.lock", f"the folder {folder}", cure):
        yield folder


@contextmanager
def locked(lock: Path, what: str, cure: str) -> Iterator[None]:
    """Hold a lock file, or refuse at once. The system frees it even if the command is killed."""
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
