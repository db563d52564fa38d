"""Problems from options that are named like the flags, on a command line or in a study.

The loaders are imported only when a problem is built, so that `--help` stays quick.
"""

import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayes_oasm.problem import Problem

# What each source takes besides its own file. None is the generated problem.
_READING = ("budget", "columns", "encoding")
_NEARNESS = ("radius", "neighbours", "titles")
_TAKES: dict[str | None, tuple[str, ...]] = {
    None: ("budget", "items"),
    "ratings": (*_READING, *_NEARNESS, "decimal", "items", "rank", "threshold", "penalty", "raw"),
    "faces": (*_READING, "decimal", "unit"),
    "graph": (*_READING, "states", "undirected", "miss"),
    "features": (
        *_READING,
        *_NEARNESS,
        "decimal",
        "states",
        "covers",
        "miss",
        "ignore",
        "standardize",
        "costs",
        "max_cost",
    ),
    "states": (*_READING, "covers", "miss"),
    "clicks": (*_READING, *_NEARNESS, "items", "rank", "min_clicks"),
}
_SOURCES = tuple(source for source in _TAKES if source)
FILES = (*_SOURCES, "covers")
OPTIONS = tuple(dict.fromkeys([*FILES, *(name for names in _TAKES.values() for name in names)]))


def build_problem(options: Mapping[str, Any], spelt: Callable[[str], str]) -> "Problem":
    """Return the problem. `spelt` gives an option's name as the user wrote it, for messages."""
    from bayes_oasm import datasets

    given = given_options(options, spelt)
    source = source_of(given, spelt)
    if source is None:
        return datasets.synthetic(**given)
    if source == "features" and "states" not in given:
        raise ValueError(f"{spelt('features')} needs {spelt('states')}, a table of users by items")
    if source == "states":
        return datasets.tables(None, **given)
    path = given.pop(source)
    loader = datasets.tables if source == "features" else getattr(datasets, source)
    return loader(path, **given)


def given_options(options: Mapping[str, Any], spelt: Callable[[str], str]) -> dict[str, Any]:
    """Return the options that are set. Columns written as "user=uid,item=2" become a dict."""
    given = {name: value for name, value in options.items() if value is not None}
    if isinstance(written := given.get("columns"), str | list):
        given["columns"] = {}
        text = written if isinstance(written, str) else ",".join(map(str, written))
        for pair in re.split(r",(?=\s*\w+\s*=)", text):
            role, _, column = map(str.strip, pair.partition("="))
            if not column or role in given["columns"]:
                form = "takes each role once, as in user=uid,item=sku"
                raise ValueError(f"{spelt('columns')} {form}, not {text!r}")
            place = int(column) if column.isdecimal() else column
            given["columns"][role] = None if column.lower() == "none" else place
    return given


def source_of(given: Mapping[str, Any], spelt: Callable[[str], str]) -> str | None:
    """Return the one source that the options name, if all the others apply to it."""
    sources = [name for name in _SOURCES if name in given]
    if len(sources) > 1 and "states" in sources:  # which is then an option of the other
        sources.remove("states")
    if len(sources) > 1:
        raise ValueError(f"{' and '.join(map(spelt, sources))} each choose the problem; give one")
    source = sources[0] if sources else None
    for name in given:
        if name != source and name not in _TAKES[source]:
            takers = [other for other, names in _TAKES.items() if name in names]
            fitting = " or ".join(spelt(one) if one else "a generated problem" for one in takers)
            instead = f", not with {spelt(source)}" if source else ""
            raise ValueError(f"{spelt(name)} applies only with {fitting}{instead}")
    if len(rivals := [name for name in ("radius", "neighbours", "covers") if name in given]) > 1:
        raise ValueError(f"{spelt(rivals[0])} does not apply with {spelt(rivals[1])}; give one")
    if "max_cost" in given and "costs" not in given:
        raise ValueError(f"{spelt('max_cost')} needs {spelt('costs')}, a column of the item table")
    return source
