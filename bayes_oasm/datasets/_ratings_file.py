"""From the rows of a file to (user, item, rating) triples."""

import functools
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayes_oasm._warnings import DataWarning, warn
from bayes_oasm.datasets._text import Row, number_in, read_rows

_NAMES = {
    "user": "user|uid|customer|person|reviewer|rater|member",
    "item": "item|iid|movie|film|product|book|isbn|asin|joke|song|track|anime|game",
    "rating": "rating|score|stars|rate|value|overall|bookrating|userrating",
}
_MISSING = {"", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "#N/A"}


class Ratings(NamedTuple):
    """One entry per rated pair. Users and items are positions among their sorted ids."""

    user: NDArray[np.int64]
    item: NDArray[np.int64]
    rating: NDArray[np.float64]
    item_ids: list[Any]


def read_ratings(path: Path) -> Ratings:
    """Read a file's ratings. Of a pair that is rated more than once, the last row counts."""
    rows = read_rows(path, columns=3)
    columns, first, is_header = _layout(path, rows)
    width = max(place for place, cell in enumerate(first.cells) if cell) + 1
    users: dict[str, int] = {}
    items: dict[str, int] = {}
    user, item, rating = [], [], []
    parse = functools.cache(number_in)  # most files hold a handful of distinct ratings
    for row in rows if is_header else itertools.chain([first], rows):
        if row.comment:
            continue
        if len(row.cells) < width or any(row.cells[width:]):
            cause = f"it has {len(row.cells)} cells, but line {first.line} has {width}"
            raise _error(path, row, cause)
        who, what, cell = (row.cells[column] for column in columns)
        if who in _MISSING or what in _MISSING:
            raise _error(path, row, f"the {'user' if who in _MISSING else 'item'} is missing")
        if (value := parse(cell)) is None:
            raise _error(path, row, f"the rating {cell!r} is not a finite number")
        user.append(users.setdefault(who, len(users)))
        item.append(items.setdefault(what, len(items)))
        rating.append(value)
    if not rating:
        raise ValueError(f"{path} has a header but no ratings")
    (user_place, _), (item_place, item_ids) = _sorted(list(users)), _sorted(list(items))
    return _last_of_each(
        path, Ratings(user_place[user], item_place[item], np.array(rating), item_ids)
    )


def _layout(path: Path, rows: Iterator[Row]) -> tuple[list[int], Row, bool]:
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
            raise _error(path, row, "expected at least three cells: a user, an item and a rating")
        above.append(row)
    else:
        found = "has no row with a user, an item and a rating" if above else "is empty"
        raise ValueError(f"{path} {found}")
    if above and sum(map(bool, above[-1].cells)) >= 3:
        return _unnamed_columns(path, above[-1], row), row, False
    if above and sum(map(bool, above[-1].cells)) > 1:
        raise _error(path, above[-1], "it is neither a header, a title nor a rating")
    return [0, 1, 2], row, False


def _named(row: Row) -> dict[str, list[int]]:
    """Return the columns that the row names for each role."""
    words = [re.sub(r"[^a-z0-9]", "", cell.lower().split(":")[0]) for cell in row.cells]
    places = {
        role: [i for i, word in enumerate(words) if re.fullmatch(f"(id)?({names})s?(id)?", word)]
        for role, names in _NAMES.items()
    }
    return {role: found for role, found in places.items() if found}


def _header_columns(path: Path, header: Row, named: dict[str, list[int]]) -> list[int]:
    for role, places in named.items():
        if len(places) > 1:
            rivals = " and ".join(repr(header.cells[place]) for place in places)
            raise _error(path, header, f"{rivals} could each be the {role}; rename all but one")
    taken = [places[0] for places in named.values()]
    others = [
        place
        for place, cell in enumerate(header.cells)
        if cell and place not in taken and not re.search("time|date", cell.lower())
    ]
    if len(named) == 2 and len(others) != 1:
        (lacking,) = set(_NAMES) - set(named)
        raise _error(
            path, header, f"cannot tell which column is the {lacking}; name it {lacking!r}"
        )
    return [named.get(role, others)[0] for role in _NAMES]


def _unnamed_columns(path: Path, header: Row, first: Row) -> list[int]:
    """Take the first three columns under a header whose names say too little, and say so."""
    expected = {role: [place] for place, role in enumerate(_NAMES)}
    if not all(expected[role] == places for role, places in _named(header).items()):
        raise _error(path, header, "cannot tell the columns; name them user, item and rating")
    if header.cells[2] in _MISSING or not header.cells[0]:
        raise _error(path, header, "it is neither a header that names its columns nor a rating")
    warn(
        f"{path}, line {header.line}: taking {', '.join(map(repr, header.cells[:3]))} as the "
        f"header of the user, the item and the rating, with ratings from line {first.line} on",
        DataWarning,
    )
    return [0, 1, 2]


def _has_number(row: Row) -> bool:
    return any(number_in(cell) is not None for cell in row.cells)


def _error(path: Path, row: Row, cause: str) -> ValueError:
    return ValueError(f"{path}, line {row.line}: {cause}")


def _sorted(ids: list[str]) -> tuple[NDArray[np.int64], list[Any]]:
    """Return each id's rank, and the ids in order: as integers only if that loses nothing."""
    numbers = [number_in(text) for text in ids]
    keys: list[Any] = ids if None in numbers else list(zip(numbers, ids, strict=True))
    order = sorted(range(len(ids)), key=keys.__getitem__)
    whole = all(re.fullmatch("0|[1-9][0-9]{0,17}", text) for text in ids)
    return np.argsort(order), [int(ids[place]) if whole else ids[place] for place in order]


def _last_of_each(path: Path, ratings: Ratings) -> Ratings:
    pairs = ratings.user * len(ratings.item_ids) + ratings.item
    kept = len(pairs) - 1 - np.unique(pairs[::-1], return_index=True)[1]
    if repeats := len(pairs) - len(kept):
        warn(
            f"{path}: {repeats} of {len(pairs)} rows repeat a user and an item. "
            "The last row of each pair is used.",
            DataWarning,
        )
    return Ratings(ratings.user[kept], ratings.item[kept], ratings.rating[kept], ratings.item_ids)
