"""Users' Python files, which the command line and studies name as `file.py:name`."""

import importlib
import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

_RUN_NAME = "named_file"  # not "__main__", so that a script's own work is not started
_NEVER_A_USERS = {"__main__", "bayes_oasm"}


class Sources:
    """Runs each named file once, with the modules and packages beside it that it imports.

    Another `Sources` runs them all afresh, since they or the data that they read may have changed.
    So they stay out of `sys.modules`, which also makes cloudpickle send workers their code and not
    only their names.
    """

    def __init__(self, folder: Path = Path()) -> None:
        self._folder = folder  # where relative paths start
        self._defined: dict[Path, dict[str, object]] = {}  # by file
        self._imported: dict[Path, dict[str, ModuleType]] = {}  # by folder

    def load(self, reference: str) -> Any:
        """Return what `file.py:name` names."""
        file, _, name = reference.rpartition(":")
        if not file.endswith(".py") or not name.isidentifier():
            raise ValueError(f"{reference!r} must have the form file.py:name")
        path = self._folder / Path(file).expanduser()
        if path not in self._defined:
            self._defined[path] = self._run(path)
        defined = self._defined[path]
        if name not in defined:
            own = [key for key, x in defined.items() if getattr(x, "__module__", "") == _RUN_NAME]
            raise ValueError(f"{file} defines no {name!r}; it has {own}")
        return defined[name]

    def _run(self, path: Path) -> dict[str, object]:
        try:
            path.open("rb").close()
        except OSError as error:
            raise ValueError(f"cannot read {path}: {error.strerror}") from error
        path = path.absolute()
        try:
            with self._importing_from(path.parent):
                return runpy.run_path(str(path), run_name=_RUN_NAME)
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(path)]
            place = f", line {lines[-1]}" if lines else ""
            raise ValueError(f"{path.name}{place}: {type(error).__name__}: {error}") from error

    @contextmanager
    def _importing_from(self, folder: Path) -> Iterator[None]:
        """Let imports find the folder's modules as they are now, not as the session knows them."""
        sys.path.insert(0, str(folder))
        importlib.invalidate_caches()
        # Python takes its bytecode for fresh after an edit of the same size in the same second.
        usual, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        of_session = _take_modules(folder)
        sys.modules.update(self._imported.get(folder, {}))
        try:
            yield
        finally:
            self._imported[folder] = _take_modules(folder)
            sys.modules.update(of_session)
            sys.dont_write_bytecode = usual
            sys.path.remove(str(folder))


def _take_modules(folder: Path) -> dict[str, ModuleType]:
    """Remove from `sys.modules` what the folder's modules and packages define, and return it."""
    names = {path.stem for path in folder.glob("*.py")}
    for path in folder.iterdir():
        # A folder without __init__.py is a package only if no other has its name.
        if path.name in sys.modules and (
            (path / "__init__.py").is_file()
            or str(path) in getattr(sys.modules[path.name], "__path__", ())
        ):
            names.add(path.name)
    names -= _NEVER_A_USERS
    return {
        name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in names
    }
