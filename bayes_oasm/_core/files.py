"""Writing files so that a failure never leaves half of one."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PathLike = str | os.PathLike[str]


def as_path(path: Any) -> Path:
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
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
