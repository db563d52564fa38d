"""A study: named problems and policies, whose listed options are the axes of a grid."""

import difflib
import itertools
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bayes_oasm.runtime import checks
from bayes_oasm.runtime.component import Component
from bayes_oasm.runtime.system import as_path
from bayes_oasm.runtime.tracing import name_of
from bayes_oasm.studies.names import VARIANTS, split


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
        if len(keys) > 1 and str(keys[1]).startswith("variants."):
            return self._line((keys[0], *keys[1].split(".", 1), *keys[2:]))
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


_KEYS = ("problems", "policies", "episodes", "runs", "seed", "baseline")
_KIND_KEYS = {"problems": "problem", "policies": "policy"}
_LISTS = ("ignore",)  # options whose one value is a list, so that an axis is a list of lists
_MOST = 2**31 - 1


class Variant(NamedTuple):
    """An entry at one point of its axes."""

    entry: "Entry"
    options: dict[str, Any]
    labels: dict[str, Any]  # the options as a table shows them

    def __str__(self) -> str:
        return title(self.entry.name, {name: self.labels[name] for name in self.entry.axes})


class Entry(NamedTuple):
    """One named problem or policy."""

    section: str
    name: str
    kind: Any  # a built-in policy's name, "file.py:name", an object, or None
    values: dict[str, list[Any]]
    axes: tuple[str, ...]
    spelt: dict[str, str]  # each option as it was written

    def place(self, option: str | None = None) -> tuple[str, ...]:
        """Return the keys of an option, or of the line that says what the entry is."""
        key = _KIND_KEYS[self.section] if option is None else option
        return self.section, self.name, *([self.spelt[key]] if key in self.spelt else [])

    def variants(self) -> Iterator[Variant]:
        labelled = [zip(values, _labels(values), strict=True) for values in self.values.values()]
        for point in itertools.product(*labelled):
            options, labels = (
                {name: pair[side] for name, pair in zip(self.values, point, strict=True)}
                for side in (0, 1)
            )
            yield Variant(self, options, labels)


class Study(NamedTuple):
    """A study whose form is checked."""

    document: Document
    problems: list[Entry]
    policies: list[Entry]
    episodes: list[int]
    runs: int
    seeds: list[int]
    baseline: str | None


def read_study(given: Any) -> Study:
    """Return the study of a TOML file or a dict."""
    document = Document.from_study(given)
    tables = document.tables
    for key in tables:
        with document.at(key):
            require_known(str(key), _KEYS, "a study")

    def numbers(key: str, default: int, check: Callable[[Any], int]) -> list[int]:
        with document.at(key):
            return [check(value) for value in _values(key, tables.get(key, default))[0]]

    episodes = numbers("episodes", 1000, lambda value: checks.integer("episodes", value, 1, _MOST))
    seeds = numbers("seed", 0, checks.seed)
    with document.at("runs"):
        runs = checks.integer("runs", tables.get("runs", 20), 1, _MOST)
    problems = _entries(document, "problems", tables.get("problems", {"generated": {}}))
    policies = _entries(document, "policies", tables.get("policies"))
    if (baseline := tables.get("baseline")) is not None:
        with document.at("baseline"):
            checks.choice("baseline", baseline, [entry.name for entry in policies])
    return Study(document, problems, policies, episodes, runs, seeds, baseline)


def title(name: str, settings: Mapping[str, Any]) -> str:
    """Return a name with its settings, as in "linoasm (rho=0.5)"."""
    words = ", ".join(f"{key}={value}" for key, value in settings.items())
    return f"{name} ({words})" if words else name


def _entries(document: Document, section: str, given: Any) -> list[Entry]:
    with document.at(section):
        if section == "policies" and _is_list(given) and all(isinstance(x, str) for x in given):
            given = {name: {} for name in _values(section, given)[0]}
        if not isinstance(given, Mapping) or not given:
            example = "linoasm" if section == "policies" else "generated"
            raise ValueError(
                f"{section} must be one or more named tables, such as [{section}.{example}]"
            )
    entries = []
    for name, table in given.items():
        # TOML reads [policies.variants.NAME] as a table in a table.
        nested = (section, name) == ("policies", "variants") and isinstance(table, Mapping)
        if nested and table and all(isinstance(inner, Mapping) for inner in table.values()):
            tables = {f"{name}.{key}": inner for key, inner in table.items()}
        else:
            tables = {name: table}
        entries += [_entry(document, section, *named) for named in tables.items()]
    if len({entry.name for entry in entries}) < len(entries):
        with document.at(section):
            raise ValueError("two policies have the same name")
    return entries


def _entry(document: Document, section: str, name: Any, table: Any) -> Entry:
    kind_key = _KIND_KEYS[section]
    spelt = {str(key).replace("-", "_"): key for key in table} if isinstance(table, Mapping) else {}
    with document.at(section, name):
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise ValueError(f"{section} must be named by printable text, not {name!r}")
        if not isinstance(table, Mapping):
            if _is_list(table) or isinstance(table, int | float):
                raise ValueError(f"{name!r} belongs in a named table, [{section}.NAME]")
            table = {kind_key: table}
        kind = table.get(kind_key, name if section == "policies" else None)
        if _is_list(kind):
            raise ValueError(f"{kind_key} cannot be a list. Give each a table of its own")
        kind, fixed = split(kind) if section == "policies" and isinstance(kind, str) else (kind, {})
    values, axes = {key: [value] for key, value in fixed.items()}, []
    for written, value in table.items():
        key = str(written).replace("-", "_")
        with document.at(section, name, written):
            if key in values:
                raise ValueError(f"{key} is given twice")
            if key in _KEYS and (section, key) != ("problems", "seed"):
                raise ValueError(f"{key} belongs at the top of the study, before the first table")
            if not key.isidentifier():
                raise ValueError(f"{written!r} is not the name of an option")
            if key != kind_key:
                values[key], listed = _values(key, value)
                axes += [key] * listed
    grid = getattr(VARIANTS.get(kind) if isinstance(kind, str) else kind, "grid", None)
    if section == "policies" and isinstance(grid, Mapping) and "grid" in values:
        with document.at(section, name, spelt.get("grid", kind_key)):
            if "grid" in axes:
                raise ValueError("grid must be true or false")
            for key in grid if checks.flag("grid", values.pop("grid")[0]) else ():
                if key not in values:
                    values[key] = _values(key, grid[key])[0]
                    axes.append(key)
    return Entry(section, name, kind, values, tuple(axes), spelt)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or (
        isinstance(value, np.ndarray) and value.ndim == 1
    )


def _values(name: str, given: Any) -> tuple[list[Any], bool]:
    """Return an option's values, and whether they are an axis."""
    listed = _is_list(given) and (name not in _LISTS or any(map(_is_list, given)))
    values = [_plain(value) for value in (given if listed else [given])]
    if not values:
        raise ValueError(f"{name} is an empty list, which would leave no cells")
    for place, value in enumerate(values):
        if isinstance(value, Mapping):
            raise ValueError(f"{name} must be a value or a list of values, not a table")
        simple = isinstance(value, str | int | float | None)
        if any(value == x if simple and np.isscalar(x) else value is x for x in values[:place]):
            raise ValueError(f"{name} lists {_label(value)!r} twice")
    return values, listed


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return None if isinstance(value, str) and value.lower() == "none" else value  # TOML has no None


def _labels(values: list[Any]) -> list[Any]:
    """Return a label for each value, numbering those that look alike, such as two lambdas."""
    labels = [_label(value) for value in values]
    return [
        f"{label} #{labels[: place + 1].count(label)}" if labels.count(label) > 1 else label
        for place, label in enumerate(labels)
    ]


def _label(value: Any) -> Any:
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | int | float):
        return value
    return str(value) if isinstance(value, Component | PathLike | list | tuple) else name_of(value)
