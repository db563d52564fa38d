"""Load a user's function from a file that they name, as `file.py:name`."""

import functools
import hashlib
import sys
import traceback
import types
from pathlib import Path
from typing import Any


def load_name(reference: str) -> Any:
    """Run the file, once for each text that it has had, and return what it calls `name`."""
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise ValueError(f"{reference!r} must have the form file.py:name")
    path = Path(file).expanduser()
    try:
        module = _module(path.resolve(), path.read_bytes())
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from error
    if not hasattr(module, name):
        own = [
            n for n, x in vars(module).items() if getattr(x, "__module__", "") == module.__name__
        ]
        raise ValueError(f"{path} defines no {name!r}; it has {own}")
    return getattr(module, name)


@functools.cache
def _module(path: Path, source: bytes) -> types.ModuleType:
    module = types.ModuleType(f"{path.stem}_{hashlib.sha256(source).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up
    sys.path.insert(0, str(path.parent))  # as for a script, so that it can import its neighbours
    try:
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)
        ]
        place = f", line {lines[-1]}" if lines else ""
        raise ValueError(f"{path}{place}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(str(path.parent))
    return module
