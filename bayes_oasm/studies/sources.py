"""Users' Python files, which the command line and studies name as `file.py:name`."""

import builtins
import secrets
import sys
import traceback
import types
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import jax

from bayes_oasm.runtime.compiler import TRACING


@dataclass
class Sources:
    """The named files, and the `.py` files beside them that they import.

    Each is read once, and a sweep's workers run it from that text. Each sweep runs them afresh,
    since the data that they read may have changed. So they stay out of `sys.modules`, and their
    own `import` statements, but no others, look here first.
    """

    folder: PurePath
    x64: bool  # the client's setting, which decides the type of a file's JAX constants
    texts: dict[PurePath, bytes] = field(default_factory=dict)
    on_worker: bool = False  # on a worker, which reads no file
    _modules: dict[PurePath, types.ModuleType] = field(default_factory=dict)

    @classmethod
    def from_folder(cls, folder: Path) -> "Sources":
        return cls(PurePath(folder.absolute()), bool(jax.config.read("jax_enable_x64")))

    def __reduce__(self) -> tuple[Any, ...]:
        return Sources, (self.folder, self.x64, self.texts, True)

    def load(self, reference: str) -> Any:
        """Return what `file.py:name` names."""
        file, _, name = reference.rpartition(":")
        if not file.endswith(".py") or not name.isidentifier():
            raise ValueError(f"{reference!r} must have the form file.py:name")
        module = self._module(self.folder / file)
        if not hasattr(module, name):
            things = vars(module).items()
            own = [n for n, x in things if getattr(x, "__module__", "") == module.__name__]
            raise ValueError(f"{file} defines no {name!r}; it has {own}")
        return getattr(module, name)

    def _module(self, key: PurePath) -> types.ModuleType:
        with TRACING:
            if key not in self._modules:
                path = self._read(key)
                module = types.ModuleType(f"{key.stem}_{secrets.token_hex(6)}")
                scope = vars(builtins) | {"__import__": partial(self._import, key.parent)}
                vars(module).update(__file__=str(path), __builtins__=scope)
                self._modules[key] = module
                try:
                    self._run(module, path, self.texts[key])
                except ValueError:
                    del self._modules[key]
                    raise
            return self._modules[key]

    def _read(self, key: PurePath) -> PurePath:
        if self.on_worker:
            return key
        path = self._on_disk(key)
        try:
            self.texts[key] = path.read_bytes()
        except OSError as error:
            shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
            raise ValueError(f"cannot read {shown}: {error.strerror}") from error
        return path

    def _on_disk(self, key: PurePath) -> Path:
        at_home = key.is_relative_to(self.folder / "~")
        return Path(key.relative_to(self.folder)).expanduser() if at_home else Path(key)

    def _run(self, module: types.ModuleType, path: PurePath, text: bytes) -> None:
        # Dataclasses look their module up. Afterwards it must not seem importable to a pickler.
        sys.modules[module.__name__] = module
        folders = [] if self.on_worker else [str(path.parent)]
        sys.path[:0] = folders
        try:
            with jax.enable_x64(self.x64):
                exec(compile(text, str(path), "exec"), vars(module))
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(path)]
            place = f", line {lines[-1]}" if lines else ""
            raise ValueError(f"{path.name}{place}: {type(error).__name__}: {error}") from error
        finally:
            del sys.modules[module.__name__]
            for folder in folders:
                sys.path.remove(folder)

    def _import(self, folder: PurePath, name: str, *details: Any, **more: Any) -> Any:
        key = folder / f"{name}.py"
        if key in self.texts or (not self.on_worker and self._on_disk(key).is_file()):
            return self._module(key)
        return builtins.__import__(name, *details, **more)
