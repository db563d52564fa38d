"""A study as it was written, and the place of each mistake in it."""

import difflib
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from bayes_oasm._base.system import as_path


class PlacedError(ValueError):
    """A mistake whose message already says where it is."""


@dataclass(frozen=True)
class Document:
    """The tables of a TOML file, or a dict of the same form."""

    tables: Mapping[str, Any]
    path: Path | None = None
    text: str = ""

    @classmethod
    def from_study(cls, study: Any) -> "Document":
        if isinstance(study, Mapping):
            return cls(study)
        if not isinstance(study, str | PathLike):
            raise ValueError(
                f"study must be the path of a TOML file or a dict, not {type(study).__name__}"
            )
        path = as_path(study)
        try:
            text = path.read_text("utf-8-sig")
            return cls(tomllib.loads(text), path, text)
        except OSError as error:
            cause = "it is a folder" if path.is_dir() else error.strerror
            raise ValueError(f"cannot read {path}: {cause}") from error
        except UnicodeDecodeError as error:
            raise ValueError(f"{path} is not UTF-8 text, which TOML must be. Save it so") from error
        except tomllib.TOMLDecodeError as error:
            raise ValueError(f"{path} is not valid TOML: {error}{_advice(error, text)}") from error

    @property
    def folder(self) -> Path:
        """Where its relative paths start."""
        return Path() if self.path is None else self.path.parent

    @contextmanager
    def at(self, *keys: str) -> Iterator[None]:
        """Place a ValueError at these keys, such as ("policies", "mine", "rho")."""
        try:
            yield
        except PlacedError:
            raise
        except ValueError as error:
            raise PlacedError(f"{self._place(keys)}: {error}") from error

    def _place(self, keys: tuple[str, ...]) -> str:
        if self.path is None:
            return "study" + "".join(f"[{key!r}]" for key in keys)
        line = f", line {number}" if (number := self._line(keys)) else ""
        table = f", [{'.'.join(keys[:2])}]" if len(keys) > 1 else ""
        return f"{self.path}{line}{table}"

    def _line(self, keys: tuple[str, ...]) -> int | None:
        """Find the statement that defines the keys. `tomllib` keeps no positions."""
        if not keys:
            return None
        lines, whole = self.text.split("\n"), 0
        for count in range(1, len(lines) + 1):
            try:
                node = tomllib.loads("\n".join(lines[:count]))
            except tomllib.TOMLDecodeError:  # in the middle of a statement
                continue
            if _holds(node, keys):
                return whole + 1
            whole = count
        return self._line(keys[:-1])


def require_known(key: str, known: Iterable[str], owner: str) -> None:
    """Refuse a key that is not one of the known ones, and suggest the nearest."""
    if key not in (known := list(known)):
        near = difflib.get_close_matches(key.lower(), known, 1)
        guess = f" Did you mean {near[0]!r}?" if near else ""
        raise ValueError(f"{owner} has no {key!r}.{guess} It takes {', '.join(known) or 'none'}")


def _holds(node: Any, keys: tuple[str, ...]) -> bool:
    return not keys or (
        isinstance(node, dict) and keys[0] in node and _holds(node[keys[0]], keys[1:])
    )


def _advice(error: Exception, text: str) -> str:
    if "\N{NO-BREAK SPACE}" in text:
        return ". The file has no-break spaces, as text pasted from a page does. Retype them"
    if "Invalid value" in str(error):
        return '. Text needs straight quotes, and the words are true, false and "none"'
    if "Unescaped" in str(error) or "hex value" in str(error):
        return ". Write a path with forward slashes, or in 'single quotes'"
    return ""
