"""A table of items: its ids, its titles, and its other columns as features."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayes_oasm.datasets import values
from bayes_oasm.datasets.cells import (
    ITEM,
    MISSING,
    TITLE,
    has_values,
    is_amount,
    is_named,
    labels,
    named,
    number_in,
    quoted,
    state_in,
    word,
)
from bayes_oasm.datasets.files import Source, opened
from bayes_oasm.datasets.read import (
    Reading,
    Role,
    choose,
    chosen,
    claim,
    described,
    free_header,
    single,
)
from bayes_oasm.datasets.table import Cells, Row, Table
from bayes_oasm.observations import places_among
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.system import require_memory

_ID = Role("item", ("id|itemid", f"id({ITEM})|({ITEM})id", "item"), required=False)
ROLES = (_ID, Role("title", (named("title|movietitle"), named(TITLE)), required=False))

_ROW_NUMBERS = r"(index|level\d|row|rownumber|x|)"  # as pandas, R and people head them
_FEW_VALUES, _MOST_VALUES = 50, 1000  # of a column of text

Features = dict[str, Floats]


class ItemTable(NamedTuple):
    """The features under the items' labels, the items' ids, and how they were read."""

    features: pd.DataFrame
    ids: list[str]
    source: str  # of the ids, for messages
    facts: list[str]
    costs: Floats | None


def read_item_table(
    source: Source,
    reading: Reading,
    ignore: Sequence[str] = (),
    titles: bool = False,
    name: str = "the features",
    costs: str | None = None,
) -> ItemTable:
    """Return the items of a table with a header. With `titles` they are labelled by those.

    `costs` names a column that is no feature. With it, the table need have no other.
    """
    if not isinstance(costs, str | None):
        raise ValueError(
            f"costs must be the name of a column of {name}, not {type(costs).__name__}"
        )
    with opened(source) as file:
        table = reading.table(file, 2, name, indexed=True)
    header, given = chosen(table, {**reading.columns, "cost": costs})
    header = header or _header(table)
    names = [" ".join(name.split()) for name in header.cells]
    table.refuse_repeats(header, [name for name in names if name])
    cells, ignored = table.body(header, range(header.width), True), _ignored(table, header, ignore)
    wanted = [role for role in ROLES if reading.columns.get(role.name, "") is not None]
    found = claim(table, header, wanted, given, ignored)
    roles = {role: single(table, header, role, places) for role, places in found.items()}
    free = [at for at in range(header.width) if at not in (*ignored, *roles.values())]
    if "item" not in roles:
        roles = {"item": _id_column(names, free, cells, roles.get("title"))} | roles
    where = f"column {quoted(name)}" if (name := names[roles["item"]]) else "the first column"
    ids = _ids(cells.take([roles["item"]]), name, guessed="item" not in found)
    kept = {at: names[at] for at in free if at != roles["item"]}
    if not titles:
        roles.pop("title", None)
    taken = (
        f"{described(header, roles)}; features = {quoted(*filter(None, kept.values())) or 'none'}"
    )
    facts = [f"Items: {len(ids):,} from {table}", f"Columns: {taken}"]
    if ignore:
        facts.append(f"Ignored: {', '.join(map(repr, ignore))}")
    if not (columns := _features(header, cells, kept, facts)) and costs is None:
        raise table.error(header.number, "there is no column of features")
    prices = None if costs is None else _costs(cells.take([roles["cost"]]))
    index = labels(ids, cells.column(roles["title"]) if "title" in roles else None)
    return ItemTable(pd.DataFrame(columns, index=index), ids, f"{where} of {table}", facts, prices)


def _costs(cells: Cells) -> Floats:
    cells.refuse(values.gaps(cells), "the cost is missing")
    costs = values.numbers(cells, ["the cost"])
    cells.refuse(costs <= 0, "the cost is {text}, and must be above 0")
    return costs[:, 0]


def no_features(ids: Collection[object]) -> pd.DataFrame:
    """Return the features of items of which only the ids are known: an intercept."""
    return pd.DataFrame({"intercept": 1.0}, ids)


def with_ids_as_index(
    frame: pd.DataFrame, used: Collection[str], reading: Reading, name: str = "the features"
) -> tuple[pd.DataFrame, list[str]]:
    """Return a DataFrame of numbers as it is, unless its ids are in a column or it has text.

    Then it is read as its file would be. `used` are the ids by which a log refers to its rows.
    """
    is_text = (dtype.kind not in "biuf" for dtype in frame.infer_objects().dtypes)
    if not frame.empty and not any(is_text) and checks.id_column(frame) is None:
        first, numbered = frame.iloc[:, 0], frame.index.names == [None]
        may_be_ids = numbered and frame.index.dtype.kind in "iu" and frame.shape[1] > 1
        if not may_be_ids or not first.is_unique or first.dtype.kind == "b" or (first % 1).any():
            return frame, []
        if -1 in places_among(used, first.astype(np.int64)):
            return frame, []
        if -1 not in places_among(used, frame.index):
            raise ValueError(
                f"{name}: the log's ids could mean the index, or the column {first.name!r}. Make "
                "that column the index, with set_index, or name the index, with rename_axis"
            )
        frame = frame.set_index(frame.columns[0]).rename_axis("id")
    read = read_item_table(frame, reading, name=name)
    return read.features, read.facts


def _header(table: Table) -> Row:
    def is_data(row: Row) -> bool:  # in a header that names the ids, features may be numbered
        known = not row.cells[0] or any(is_named(cell, f"id|{ITEM}|{TITLE}") for cell in row.cells)
        return not known and row.has_numbers

    def is_text(row: Row) -> bool:
        words = not row.has_numbers and None in map(state_in, row.cells[1:])
        return words and has_values(table.plain[-1].cells)

    def names_ids(row: Row) -> bool:
        return bool(claim(table, row, [_ID], {})) and is_text(row)

    header = free_header(table, names_ids, is_data)
    if is_data(header):  # it may be a title with a number in it
        header = free_header(table, is_text, is_data)
    if is_data(header):
        raise table.error(header.number, "expected a header that names the id and the features")
    return header


def _ignored(table: Table, header: Row, ignore: Iterable[str]) -> list[int]:
    folded = [" ".join(name.split()).casefold() for name in header.cells]
    for name in ignore:
        if name.casefold() not in folded:
            cause = f"there is no column {name!r} to ignore, among {quoted(*header.cells)}"
            raise table.error(header.number, cause)
    unwanted = {name.casefold() for name in ignore}
    return [place for place, name in enumerate(folded) if name in unwanted]


def _id_column(names: list[str], free: list[int], cells: Cells, title: int | None) -> int:
    # Unlike "id", a name such as "product" or "film" may as well head a category.
    likely = (at for at in free if is_named(names[at], f"{ITEM}|sku|episode|session"))
    first = min([*free, len(names) if title is None else title]) % len(names)
    return next((at for at in likely if _is_unique(cells.column(at))), first)


def _is_unique(texts: list[str]) -> bool:
    return len(set(texts)) == len(texts)


def _ids(cells: Cells, name: str, guessed: bool) -> list[str]:
    doubtful = guessed and not is_named(name, f"id|{ITEM}")
    hint = f". Another column may have the ids. {choose('item')}" if doubtful else ""
    if doubtful:
        fractions = cells.map(lambda key: (number_in(key) or 0) % 1, bool)
        cells.refuse(fractions, f"{{text}} in column {quoted(name)} does not look like an id{hint}")
    return values.unique_ids(cells, hint)


def _features(header: Row, cells: Cells, names: dict[int, str], facts: list[str]) -> Features:
    """Return the features of the named columns, and add to `facts` how they were encoded."""
    table = cells.table
    columns: Features = {}
    numeric: dict[str, int] = {}
    for place, name in names.items():
        texts = cells.column(place)
        counts = _is_unique(texts) and all(map(str.isdecimal, texts))
        if not name:
            if place and any(texts) and not counts:
                raise table.error(header.number, f"column {place}, counted from 0, has no name")
            facts.append(f"Ignored: column {place}, which has no name")
            continue
        if counts and _may_number_the_rows(name, texts):
            cause = f"column {quoted(name)} holds ids or row numbers, which make no feature"
            raise table.error(header.number, f"{cause}. Rename it, or {_leave_out(name)}.")
        new, how = _encoded(cells.take([place]), name)
        if how:
            facts.append(f"Encoded: {name!r} {how}")
        else:
            numeric[name] = place
        table.refuse_repeats(header, [one for one in new if one in columns] * 2)
        columns |= new
    places = [f"in column {quoted(name)}," for name in numeric]
    numbers = values.numbers(cells.take([*numeric.values()]), places)
    return columns | dict(zip(numeric, numbers.T, strict=True))


def _may_number_the_rows(name: str, numbers: list[str]) -> bool:
    if re.fullmatch(_ROW_NUMBERS, word(name)) and name.isascii() and name != "x":
        return len(numbers) >= 10 and max(map(int, numbers)) <= len(numbers)
    return checks.names_ids(name) and len(numbers) > 1


def _leave_out(name: str) -> str:
    return f"leave the column out, as --ignore {quoted(name)} does"


def _level(text: str) -> str:
    """Return what a category's value is, whatever its letter case or width, or a full stop."""
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".")


def _encoded(cells: Cells, name: str) -> tuple[Features, str]:
    """Return a column's features and how they were encoded. Numbers are left to be read later."""
    texts = cells.column()
    known = [text for text in texts if text not in MISSING]
    numeric = 2 * sum(map(is_amount, known)) >= len(known)
    listed = sum("|" in text for text in known) > numeric  # among numbers, one bar is a slip
    yes_or_no = any(map(str.isalpha, known)) and all(state_in(text) is not None for text in known)
    if not listed:
        gaps = values.gaps(cells) if numeric or yes_or_no else cells.map("".__eq__, bool)
        cause = f"column {quoted(name)} has no value"
        cells.refuse(gaps, f"{cause}. Fill it in, or {_leave_out(name)}.")
    if yes_or_no:
        return {name: np.array([float(state_in(text) == 1) for text in texts])}, "as 0/1"
    if numeric and not listed:
        return {name: np.empty(0)}, ""
    parts = [
        [] if listed and text in MISSING else [*filter(None, map(str.strip, text.split("|")))]
        for text in texts
    ]
    spelt = {_level(part): part for row in parts[::-1] for part in row}  # as first written
    each = [set(map(_level, row)) for row in parts]
    entries, dates = sum(map(len, each)), all(re.match(r"\d+[-./]\d", value) for value in spelt)
    no_category = len(spelt) > _FEW_VALUES and (dates or len(spelt) > 0.9 * entries)
    if no_category or len(spelt) > _MOST_VALUES or len(spelt) == entries > 2:
        raise ValueError(
            f"{cells.table}: column {quoted(name)} is text with {len(spelt):,} different values in "
            f"{len(texts):,} rows, such as {quoted(known[0])}. A category has at most "
            f"{_MOST_VALUES:,}, which repeat. Name it 'title' if it labels the items, or "
            f"{_leave_out(name)}."
        )
    size = f"{len(texts):,} items with {len(spelt):,} features"
    require_memory(size, 48 * len(texts) * len(spelt))
    columns = {
        f"{name}={spelt[level]}": np.array([float(level in found) for found in each])
        for level in sorted(spelt)
    }
    return columns, f"{'multi' if listed else 'one'}-hot, as {len(spelt)} features"
