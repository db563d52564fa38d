"""From an item table to ids, labels and features."""

import re
from typing import NamedTuple

import pandas as pd

from bayes_oasm._base.system import require_memory
from bayes_oasm.datasets._cells import ITEM, MISSING, Numbers, is_named, number_in, word
from bayes_oasm.datasets._columns import Encoded, encoded
from bayes_oasm.datasets._folders import Place
from bayes_oasm.datasets._header import headed
from bayes_oasm.datasets._matching import Catalogue
from bayes_oasm.datasets._states_file import refuse_repeats
from bayes_oasm.datasets._text import Row, error_at, read_rows
from bayes_oasm.datasets._titles import TITLE, titled

_IDS = ("id|itemid", f"id({ITEM})|({ITEM})id", "item")  # the first that finds a column decides


class ItemTable(NamedTuple):
    """The features under the items' labels, the ids that other files use, and what was done."""

    features: pd.DataFrame
    catalogue: Catalogue
    facts: list[str]


def read_item_table(path: Place, ignore: list[str], titles: bool) -> ItemTable:
    """Read a table with a header and one row per item."""
    header, below = headed(path, read_rows(path, columns=2, cell_bytes=128), _is_data)
    if _is_data(header):
        raise error_at(path, header, "expected a header that names the id and the features")
    names = [" ".join(name.split()) for name in header.cells]
    refuse_repeats(path, header, [name for name in names if name])
    if not (rows := list(below)):
        raise ValueError(f"{path} has a header but no items")
    places = _kept(path, header, names, ignore)
    key = _id_column(names, places, rows)
    ids = _ids(path, rows, key, names[key])
    places.remove(key)
    title = next((place for place in places if is_named(names[place], TITLE)), None)
    places = [place for place in places if place != title]
    id_column = f"column {names[key]!r}" if names[key] else "the first column"
    facts = [f"Items: {len(ids):,} from {path}, with ids in {id_column}"]
    if titles and title is not None:
        facts.append(f"Labels: column {names[title]!r}")
    if ignore:
        facts.append(f"Ignored: {', '.join(map(repr, ignore))}")
    columns = _features(path, header, rows, {place: names[place] for place in places}, facts)
    labels = titled(ids, [row.cells[title] for row in rows] if titles and title is not None else [])
    catalogue = Catalogue.of(ids, f"{id_column} of {path}")
    return ItemTable(pd.DataFrame(columns, index=labels), catalogue, facts)


def _is_data(row: Row) -> bool:
    """Tell a row of data from a header, in which features may have numbers as names."""
    named = not row.cells[0] or any(is_named(cell, f"id|{ITEM}|{TITLE}") for cell in row.cells)
    return not named and any(number_in(cell) is not None for cell in row.cells)


def _kept(path: Place, header: Row, names: list[str], ignore: list[str]) -> list[int]:
    folded, unwanted = [name.casefold() for name in names], {name.casefold() for name in ignore}
    for name in ignore:
        if name.casefold() not in folded:
            listed = ", ".join(map(repr, names[:20]))
            raise error_at(path, header, f"there is no column {name!r} to ignore, among {listed}")
    if not (kept := [place for place, name in enumerate(folded) if name not in unwanted]):
        raise error_at(path, header, "every column is ignored")
    return kept


def _id_column(names: list[str], places: list[int], rows: list[Row]) -> int:
    for pattern in _IDS:
        if found := [place for place in places if re.fullmatch(pattern, word(names[place]))]:
            return found[0]
    # Unlike the names above, "product" or "film" may as well head a category.
    named = (place for place in places if is_named(names[place], ITEM))
    unique = (place for place in named if len({row.cells[place] for row in rows}) == len(rows))
    return next(unique, places[0])


def _ids(path: Place, rows: list[Row], place: int, name: str) -> list[str]:
    lines: dict[str, int] = {}
    hint = "" if is_named(name, f"id|{ITEM}") else ". If another column has the ids, name it 'id'."
    for row in rows:
        if (key := row.cells[place]) in MISSING:
            raise error_at(path, row, f"the id in column {name!r} is missing{hint}")
        if hint and (number_in(key) or 0) % 1:
            raise error_at(path, row, f"{key!r} in column {name!r} does not look like an id{hint}")
        if lines.setdefault(key, row.line) != row.line:
            raise error_at(path, row, f"the id {key!r} is on line {lines[key]} too{hint}")
    return list(lines)


def _features(
    path: Place, header: Row, rows: list[Row], names: dict[int, str], facts: list[str]
) -> Encoded:
    """Encode the named columns, and add to `facts` how."""
    columns: Encoded = {}
    numbers = Numbers(path)
    for place, name in names.items():
        if not name:
            if place and any(row.cells[place] for row in rows):
                raise error_at(path, header, f"column {place + 1} has no name")
            facts.append(f"Ignored: column {place + 1}, which has no name")
            continue
        new, how = encoded(path, rows, place, name, numbers)
        refuse_repeats(path, header, [one for one in new if one in columns] * 2)
        columns |= new
        if how:
            facts.append(f"Encoded: {name!r} {how}")
            size = len(columns)
            require_memory(f"{len(rows):,} items with {size:,} features", 48 * len(rows) * size)
    numbers.check()
    if not columns:
        raise error_at(path, header, "there is no column of features")
    return columns
