"""From the rows of a file to (user, item, rating) triples."""

import itertools
import re
from array import array
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayes_oasm._base.warnings import DataWarning, warn
from bayes_oasm.datasets._cells import ITEM, MISSING, USER, Numbers, in_order, is_named, number_in
from bayes_oasm.datasets._folders import Place, find, only, unwrapped
from bayes_oasm.datasets._text import Row, body, error_at, read_rows

_NAMES = {
    "user": USER,
    "item": ITEM,
    "rating": "rating|score|stars|rate|value|overall|bookrating|userrating",
}


class Ratings(NamedTuple):
    """One entry per rated pair. Users and items are positions among their sorted ids."""

    user: NDArray[np.int64]
    item: NDArray[np.int64]
    rating: NDArray[np.float64]
    item_ids: list[str]


def ratings_in(place: Place) -> Place:
    """Return the ratings file of a MovieLens folder or zip, or a file itself."""
    if not (place := unwrapped(place)).is_dir():
        return place
    if not (found := find(place, r"ratings?\.(csv|dat|tsv|txt)|u\.data")):
        raise ValueError(
            f"cannot read {place}: it is a folder or zip with no ratings.csv, ratings.dat or "
            "u.data; name the file itself"
        )
    return only(place, found, "ratings file")


def read_ratings(path: Place) -> Ratings:
    """Read a file's ratings. Of a pair that is rated more than once, the last row counts."""
    rows = read_rows(path, columns=3)
    (who_at, what_at, rating_at), first, is_header = _layout(path, rows)
    users: dict[str, int] = {}
    items: dict[str, int] = {}
    values: dict[str, float] = {}  # most files hold a handful of distinct ratings
    user, item, rating, numbers = array("i"), array("i"), array("d"), Numbers(path)
    for row in body(path, rows if is_header else itertools.chain([first], rows), first):
        who, what, cell = row.cells[who_at], row.cells[what_at], row.cells[rating_at]
        if who in MISSING or what in MISSING:
            raise error_at(path, row, f"the {'user' if who in MISSING else 'item'} is missing")
        if (value := values.get(cell)) is None:
            value = numbers.read(row, cell, "the rating")
            if len(values) < 10_000:
                values[cell] = value
        user.append(users.setdefault(who, len(users)))
        item.append(items.setdefault(what, len(items)))
        rating.append(value)
    if not rating:
        raise ValueError(f"{path} has a header but no ratings")
    numbers.check()
    (user_place, _), (item_place, item_ids) = in_order(list(users)), in_order(list(items))
    places = user_place[np.asarray(user)], item_place[np.asarray(item)]
    return _last_of_each(path, Ratings(*places, np.asarray(rating), item_ids))


def _layout(path: Place, rows: Iterator[Row]) -> tuple[list[int], Row, bool]:
    """Read up to the header, or the first rating if there is none, and find the three columns."""
    above: list[Row] = []
    for row in rows:
        named = _named(row)
        if len(named) == 3 or (len(named) == 2 and not row.comment):
            return _header_columns(path, row, named), row, True
        if row.comment:
            continue
        if sum(map(bool, row.cells)) >= 3 and _has_number(row):
            break
        if _has_number(row._replace(cells=row.cells[:1])):
            raise error_at(path, row, "expected at least three cells: a user, an item and a rating")
        above.append(row)
    else:
        found = "has no row with a user, an item and a rating" if above else "is empty"
        raise ValueError(f"{path} {found}")
    if above and sum(map(bool, above[-1].cells)) >= 3:
        return _unnamed_columns(path, above[-1], row), row, False
    if above and sum(map(bool, above[-1].cells)) > 1:
        raise error_at(path, above[-1], "it is neither a header, a title nor a rating")
    return [0, 1, 2], row, False


def _named(row: Row) -> dict[str, list[int]]:
    """Return the columns that the row names for each role."""
    places = {
        role: [place for place, cell in enumerate(row.cells) if is_named(cell, names)]
        for role, names in _NAMES.items()
    }
    return {role: found for role, found in places.items() if found}


def _header_columns(path: Place, header: Row, named: dict[str, list[int]]) -> list[int]:
    for role, places in named.items():
        if len(places) > 1:
            rivals = " and ".join(repr(header.cells[place]) for place in places)
            raise error_at(path, header, f"{rivals} could each be the {role}; rename all but one")
    taken = [places[0] for places in named.values()]
    others = [
        place
        for place, cell in enumerate(header.cells)
        if cell and place not in taken and not re.search("time|date", cell.lower())
    ]
    if len(named) == 2 and len(others) != 1:
        (lacking,) = set(_NAMES) - set(named)
        raise error_at(
            path, header, f"cannot tell which column is the {lacking}; name it {lacking!r}"
        )
    return [named.get(role, others)[0] for role in _NAMES]


def _unnamed_columns(path: Place, header: Row, first: Row) -> list[int]:
    """Take the first three columns under a header whose names say too little, and say so."""
    expected = {role: [place] for place, role in enumerate(_NAMES)}
    if not all(expected[role] == places for role, places in _named(header).items()):
        raise error_at(path, header, "cannot tell the columns; name them user, item and rating")
    if header.cells[2] in MISSING or not header.cells[0]:
        raise error_at(path, header, "it is neither a header that names its columns nor a rating")
    warn(
        f"{path}, line {header.line}: taking {', '.join(map(repr, header.cells[:3]))} as the "
        f"header of the user, the item and the rating, with ratings from line {first.line} on",
        DataWarning,
    )
    return [0, 1, 2]


def _has_number(row: Row) -> bool:
    return any(number_in(cell) is not None for cell in row.cells)


def _last_of_each(path: Place, ratings: Ratings) -> Ratings:
    pairs = ratings.user * len(ratings.item_ids) + ratings.item
    kept = len(pairs) - 1 - np.unique(pairs[::-1], return_index=True)[1]
    if repeats := len(pairs) - len(kept):
        warn(
            f"{path}: {repeats} of {len(pairs)} rows repeat a user and an item. "
            "The last row of each pair is used.",
            DataWarning,
        )
    return Ratings(ratings.user[kept], ratings.item[kept], ratings.rating[kept], ratings.item_ids)
