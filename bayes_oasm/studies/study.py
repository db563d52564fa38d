"""A study: named problems and policies, whose listed options are the axes of a grid."""

import inspect
import itertools
import os
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bayes_oasm import datasets
from bayes_oasm.policies.policy import BasePolicy
from bayes_oasm.problem import Problem
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.component import Component
from bayes_oasm.runtime.system import PathLike, as_path
from bayes_oasm.runtime.tracing import UserFunction, name_of
from bayes_oasm.studies.names import VARIANTS, require_known, resolve, split
from bayes_oasm.studies.problems import FILES, OPTIONS, build_problem
from bayes_oasm.studies.sources import Sources

Label = str | float  # an option's value as a table shows it

_KEYS = ("problems", "policies", "episodes", "runs", "seed", "baseline")
_KIND_KEYS = {"problems": "problem", "policies": "policy"}
_LISTS = ("ignore",)  # options whose one value is a list, so that an axis is a list of lists
_GENERATED = tuple(inspect.signature(datasets.synthetic).parameters)
_MOST = 2**31 - 1
SEED_STEP = 1_000_000  # from a study's seed to the fresh one


class Entry(NamedTuple):
    """One named problem or policy."""

    name: str
    kind: object  # a built-in policy's name, "file.py:name", an object, or None
    values: dict[str, list[object]]  # of each option
    axes: list[str]  # the options that were given as lists
    place: str  # its table, for messages

    def points(self) -> list["Point"]:
        """Return the entry at each combination of its options' values."""
        options = itertools.product(*self.values.values())
        labels = itertools.product(*map(_labels, self.values.values()))

        def named(values: tuple[Any, ...]) -> dict[str, Any]:
            return dict(zip(self.values, values, strict=True))

        return [Point(self, named(a), named(b)) for a, b in zip(options, labels, strict=True)]


@dataclass(frozen=True, eq=False)
class Point:
    """An entry with one value of each option."""

    entry: Entry
    options: dict[str, object]
    labels: dict[str, Label]

    @property
    def settings(self) -> dict[str, Label]:
        """Where it lies on its entry's axes."""
        return {name: self.labels[name] for name in self.entry.axes}

    def moved(self, axis: str, value: float) -> "Point":
        """Return the point with that number for one option."""
        return Point(self.entry, self.options | {axis: value}, self.labels | {axis: value})

    def __str__(self) -> str:
        return title(self.entry.name, self.settings)


@dataclass(frozen=True)
class Study:
    """A study whose form is checked."""

    path: Path | None  # of its file, if it has one
    problems: list[Entry]
    policies: list[Entry]
    episodes: list[int]
    runs: int
    seeds: list[int]
    baseline: str | None

    @property
    def folder(self) -> Path:
        """Where its relative paths start."""
        return Path() if self.path is None else self.path.parent

    @property
    def files(self) -> list[Path]:
        """Its own file, and the data files that its problems name."""
        given = [x for entry in self.problems for name in FILES for x in entry.values.get(name, ())]
        paths = [self.folder / Path(x).expanduser() for x in given if isinstance(x, str | Path)]
        return paths if self.path is None else [self.path, *paths]

    def against(self, baseline: str | None) -> "Study":
        """Return the study with that baseline, if one is given."""
        if baseline is None:
            return self
        names = [entry.name for entry in self.policies]
        return replace(self, baseline=checks.choice("baseline", baseline, names))

    def fresh(self, runs: int | None, seed: object) -> "Study":
        """Return the study that confirms this one, on other seeds. It always has a baseline."""
        seeds = [] if seed is None else [checks.seed(x) for x in checks.one_or_more("seed", seed)]
        if used := [x for x in seeds if x in self.seeds]:
            raise ValueError(f"seed {used[0]} is not fresh: the study chooses the settings on it")
        if len(set(seeds)) < len(seeds):
            raise ValueError("seed lists a value twice, whose runs would count twice")
        if seed is None:
            for fresh in self.seeds:
                while fresh in self.seeds or fresh in seeds:
                    fresh = (fresh + SEED_STEP) % 2**63
                seeds.append(fresh)
        return replace(
            self,
            runs=self.runs if runs is None else checks.integer("runs", runs, 1, _MOST),
            seeds=seeds,
            baseline=self.baseline or self.policies[0].name,
        )


def read_study(given: PathLike | Mapping[str, Any]) -> Study:
    """Return the study of a TOML file, or of a dict of the same form."""
    if isinstance(given, Mapping):
        path, tables = None, given
    elif isinstance(given, str | os.PathLike):
        tables = _read_toml(path := as_path(given))
    else:
        raise ValueError(
            f"study must be the path of a TOML file or a dict, not {type(given).__name__}"
        )

    def numbers(key: str, default: int, check: Callable[[object], int]) -> list[int]:
        with located(place_in(path, key)):
            return [check(value) for value in _values(key, tables.get(key, default))]

    with located(place_in(path)):
        require_known("a study", map(str, tables), _KEYS)
    with located(place_in(path, "runs")):
        runs = checks.integer("runs", tables.get("runs", 20), 1, _MOST)
    study = Study(
        path=path,
        episodes=numbers("episodes", 1000, lambda x: checks.integer("episodes", x, 1, _MOST)),
        runs=runs,
        seeds=numbers("seed", 0, checks.seed),
        problems=_entries(path, "problems", tables.get("problems", {"generated": {}})),
        policies=_entries(path, "policies", tables.get("policies")),
        baseline=None,
    )
    with located(place_in(path, "baseline")):
        return study.against(tables.get("baseline"))


def title(name: str, settings: Mapping[str, Label]) -> str:
    """Return a name with its settings, as in "linoasm (rho=0.5)"."""
    return f"{name} ({spelt(settings)})" if settings else name


def spelt(settings: Mapping[str, Label]) -> str:
    """Return settings as in "rho=0.5, refit=pick"."""
    return ", ".join(f"{key}={value}" for key, value in settings.items())


def place_in(path: Path | None, *keys: str) -> str:
    """Name a table of a study's file, or of its dict. The error that follows names the key."""
    if path is None:
        return "study" + "".join(f"[{key!r}]" for key in keys)
    return f"{path}, [{'.'.join(map(str, keys))}]" if len(keys) > 1 else str(path)


@contextmanager
def located(place: str) -> Iterator[None]:
    """Start the message of a ValueError with the place of the mistake."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from error


# From a point to its policy or its problem


def trial_policy(point: Point, sources: Sources) -> BasePolicy:
    """Return the policy without a problem, which shows most mistakes before one is built."""
    with located(point.entry.place):
        # Any bound will do in place of the one that a problem may give.
        return resolve(point.entry.kind, point.options, sources=sources, norm_bound=1.0).policy


def problem_maker(point: Point, sources: Sources, folder: Path) -> Callable[[], Problem]:
    """Check what is quick to check of a problem, and return the function that builds it."""
    with located(point.entry.place):
        if point.entry.kind is None:
            return _built_in_problem(point, folder)
        return _own_problem(point, sources)


def _built_in_problem(point: Point, folder: Path) -> Callable[[], Problem]:
    require_known(repr(point.entry.name), point.options, dict.fromkeys([*OPTIONS, *_GENERATED]))
    options: dict[str, Any] = {name: x for name, x in point.options.items() if x is not None}
    if set(options) <= set(_GENERATED) and not isinstance(options.get("features"), str | Path):
        return partial(datasets.synthetic, **options)
    for name, value in options.items():
        if name not in OPTIONS:
            raise ValueError(f"{name!r} applies only to a generated problem")
        if name in FILES:
            if not isinstance(value, str | os.PathLike):
                raise ValueError(f"{name!r} must be the path of a file, not {value!r}")
            options[name] = path = folder / Path(value).expanduser()
            if not path.exists():
                raise ValueError(f"{name}: cannot read {path}: there is no such file")
    return partial(build_problem, options, repr)


def _own_problem(point: Point, sources: Sources) -> Callable[[], Problem]:
    kind, owner = point.entry.kind, repr(point.entry.name)
    if isinstance(kind, str) and ".py" not in kind:
        raise ValueError(
            f"{kind!r} is not of the form file.py:name. A table such as [problems.movies] with "
            'ratings = "ratings.csv" reads a data file'
        )
    found = sources.load(kind) if isinstance(kind, str) else kind
    if isinstance(found, Problem):
        require_known(owner, point.options, [])
        return lambda: found
    if not callable(found):
        raise ValueError(
            f"problem must be a bo.Problem or a function that returns one, not {found!r}"
        )
    parameters = inspect.signature(found).parameters
    if not any(one.kind is one.VAR_KEYWORD for one in parameters.values()):
        require_known(owner, point.options, parameters)
    function = UserFunction("function", partial(found, **point.options))

    def make() -> Problem:
        if not isinstance(problem := function(), Problem):
            raise function.error(f"must return a bo.Problem, not {type(problem).__name__}")
        return problem

    return make


# Reading the tables


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text("utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        cause = "it is a folder" if path.is_dir() else error.strerror
        raise ValueError(f"cannot read {path}: {cause}") from error
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text, which TOML must be. Save it so") from error
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path} is not valid TOML: {error}{_advice(error, text)}") from error


def _advice(error: Exception, text: str) -> str:
    if "\N{NO-BREAK SPACE}" in text:
        return ". The file has no-break spaces, as text pasted from a page does. Retype them"
    if "Invalid value" in str(error):
        return '. Text needs straight quotes, and the words are true, false and "none"'
    if "Unescaped" in str(error) or "hex value" in str(error):
        return ". Write a path with forward slashes, or in 'single quotes'"
    return ""


def _entries(path: Path | None, section: str, given: Any) -> list[Entry]:
    """Return the study's "problems" or its "policies"."""
    with located(place_in(path, section)):
        if section == "policies" and _is_list(given) and all(isinstance(x, str) for x in given):
            given = {name: {} for name in _values(section, given)}
        if not isinstance(given, Mapping) or not given:
            example = "linoasm" if section == "policies" else "generated"
            raise ValueError(
                f"{section} must be one or more named tables, such as [{section}.{example}]"
            )
        tables = []
        for name, table in given.items():
            # TOML reads [policies.variants.NAME] as a table in a table.
            nested = (section, name) == ("policies", "variants") and isinstance(table, Mapping)
            if nested and table and all(isinstance(inner, Mapping) for inner in table.values()):
                tables += [(f"{name}.{key}", inner) for key, inner in table.items()]
            else:
                tables.append((name, table))
        if len(dict(tables)) < len(tables):
            raise ValueError("two policies have the same name")
    entries = []
    for name, table in tables:
        with located(place := place_in(path, section, name)):
            entries.append(_entry(section, name, table, place))
    return entries


def _entry(section: str, name: object, table: object, place: str) -> Entry:
    kind_key = _KIND_KEYS[section]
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
    entry = Entry(name, kind, {key: [value] for key, value in fixed.items()}, [], place)
    for written, value in table.items():
        key = str(written).replace("-", "_")
        if key in entry.values:
            raise ValueError(f"{key} is given twice")
        if key in _KEYS and (section, key) != ("problems", "seed"):
            raise ValueError(f"{key} belongs at the top of the study, before the first table")
        if not key.isidentifier():
            raise ValueError(f"{written!r} is not the name of an option")
        if key != kind_key:
            entry.values[key] = _values(key, value)
            if _is_axis(key, value):
                entry.axes.append(key)
    if section == "policies" and "grid" in entry.values:
        _add_default_grid(entry)
    return entry


def _add_default_grid(entry: Entry) -> None:
    """Act on a variant's `grid = true`. To any other policy, `grid` is an ordinary option."""
    maker = VARIANTS.get(entry.kind) if isinstance(entry.kind, str) else entry.kind
    if not isinstance(grid := getattr(maker, "grid", None), Mapping):
        return
    if "grid" in entry.axes:
        raise ValueError("grid must be true or false")
    if checks.flag("grid", entry.values.pop("grid")[0]):
        for key in grid:
            if key not in entry.values:
                entry.values[key] = _values(key, grid[key])
                entry.axes.append(key)


def _is_list(value: object) -> bool:
    is_vector = isinstance(value, np.ndarray) and value.ndim == 1
    return is_vector or isinstance(value, list | tuple | range)


def _is_axis(name: str, given: Any) -> bool:
    return _is_list(given) and (name not in _LISTS or any(map(_is_list, given)))


def _values(name: str, given: Any) -> list[object]:
    """Return an option's one value, or those of its axis."""
    values = [_plain(value) for value in (given if _is_axis(name, given) else [given])]
    if not values:
        raise ValueError(f"{name} is an empty list, which would leave no cells")
    for place, value in enumerate(values):
        if isinstance(value, Mapping):
            raise ValueError(f"{name} must be a value or a list of values, not a table")
        simple = isinstance(value, str | int | float | None)
        if any(value == x if simple and np.isscalar(x) else value is x for x in values[:place]):
            raise ValueError(f"{name} lists {_label(value)!r} twice")
    return values


def _plain(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    return None if isinstance(value, str) and value.lower() == "none" else value  # TOML has no None


def _labels(values: list[object]) -> list[Label]:
    """Return a label for each value, numbering those that look alike, such as two lambdas."""
    labels = [_label(value) for value in values]
    return [
        f"{label} #{labels[: place + 1].count(label)}" if labels.count(label) > 1 else label
        for place, label in enumerate(labels)
    ]


def _label(value: object) -> Label:
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, Component | os.PathLike | list | tuple):
        return str(value)
    return name_of(value)
