"""Titles as the items' labels."""

from collections import Counter
from typing import Any

from bayes_oasm._base.warnings import DataWarning, warn
from bayes_oasm.datasets._cells import ITEM, as_labels, is_named, word
from bayes_oasm.datasets._folders import Place, above, entries, matches
from bayes_oasm.datasets._text import error_at, read_rows

TITLE = "title|name|movietitle|moviename"


def titled(ids: list[str], titles: list[str]) -> list[Any]:
    """Return a label for each id: its title, with the id if titles are equal, or else the id."""
    if not any(titles):
        return as_labels(ids)
    pairs = [(key, title.replace("\n", " ")) for key, title in zip(ids, titles, strict=True)]
    counts = Counter(title or key for key, title in pairs)
    return [f"{t} [{key}]" if t and counts[t] > 1 else t or key for key, t in pairs]


def movie_titles(ratings: Place, ids: list[str]) -> tuple[list[str], str]:
    """Return the ids' titles from a movies file beside the ratings, and a line that says so.

    A title that is not found is empty. A broken file costs only a warning.
    """
    nothing = [""] * len(ids), "Labels: ids"
    try:
        if (path := _movies_file(ratings)) is None:
            return nothing
        known = _read_titles(path)
    except ValueError as error:
        warn(f"{str(error).rstrip('.')}. The items keep their ids as labels.", DataWarning)
        return nothing
    titles = [known.get(key, "") for key in ids]
    if not any(titles):
        warn(
            f"{path} has no title for any item, such as {ids[0]!r} (ids are matched as text). "
            "The items keep their ids as labels.",
            DataWarning,
        )
        return nothing
    lacking = f"; ids for the {titles.count('')} without one" if "" in titles else ""
    return titles, f"Labels: titles from {path.name}{lacking}"


def _movies_file(ratings: Place) -> Place | None:
    try:
        beside = entries(above(ratings))
    except ValueError:  # a file may be readable in a folder that cannot be listed
        return None
    pattern = r"movies?\.(csv|dat|tsv|txt)|u\.item"
    found = [entry for entry in beside if matches(entry, pattern) and entry.name != ratings.name]
    ending = ratings.name.lower().removesuffix(".gz").rpartition(".")[2].replace("data", "item")
    return max(found, key=lambda entry: f".{ending}" in entry.name.lower(), default=None)


def _read_titles(path: Place) -> dict[str, str]:
    titles: dict[str, str] = {}
    columns, width = (0, 1), 0
    for row in read_rows(path, columns=2):
        keys = [i for i, cell in enumerate(row.cells) if is_named(cell, ITEM) or word(cell) == "id"]
        names = [i for i, cell in enumerate(row.cells) if is_named(cell, TITLE)]
        if not width and keys and names:
            titles, columns, width = {}, (keys[0], names[0]), row.width
        elif keys == [0] and not (width or titles) and not row.comment and row.width > 1:
            raise error_at(path, row, "no column is named 'title'")
        elif row.comment or (not titles and row.width == 1):
            continue
        elif len(row.cells) <= max(columns):
            raise error_at(path, row, "expected an id and a title")
        elif row.width > width > 0:
            raise error_at(path, row, f"it has {row.width} cells, but the header has {width}")
        else:
            titles[row.cells[columns[0]]] = row.cells[columns[1]]
    return titles
