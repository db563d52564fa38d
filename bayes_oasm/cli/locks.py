"""One command at a time for each agent's file and each folder of results."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock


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
