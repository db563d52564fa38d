"""Tables that are matched to the items by id: users' states, and what each item covers."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray

from bayes_oasm._base.warnings import DataWarning, warn
from bayes_oasm.datasets._cells import ITEM, MISSING, USER, is_named, loose, quoted, state_in, word
from bayes_oasm.datasets._files import Source, opened
from bayes_oasm.datasets._layout import Layout, Places, by_roles, free_header
from bayes_oasm.datasets._read import Cells, Reading, Row, Table

Bools = NDArray[np.bool_]
Sparse: TypeAlias = scipy.sparse.csr_array

_TRANSPOSED = "the items are in its first column: transpose it, to one row per user"
_LOG = (
    "It is a log, with a row per answer, but the states are every user's answer to every item. "
    "If the log has them all, pivot it, to a row per user and a column per item."
)
_ID_NAMES = ("id", "item", "itemid")
_FORMS = "Give a row per item and a column per element, or two columns: item and element."


class ItemIds:
    """Each item's position by its id, and where those ids come from."""

    def __init__(self, ids: list[str], source: str) -> None:
        self.places, self.source = {key: place for place, key in enumerate(ids)}, source

    def lacking(self, given: Collection[str]) -> list[str]:
        """Return the items that are not among the `given` ids."""
        known = set(given)
        return [key for key in self.places if key not in known]

    def respelt(self, header: list[str]) -> list[str]:
        """Return a header with ids in the items' letter case, where only one item can be meant."""
        counts = Counter(key.casefold() for key in self.places)
        keys = {key.casefold(): key for key in self.lacking(header) if counts[key.casefold()] == 1}
        return [keys.get(name.casefold(), name) for name in header]

    def misspelt(self, given: Collection[str]) -> str:
        """Return a hint if an item is among `given` in another spelling only, or else nothing."""
        spellings = {loose(key): key for key in given if key not in self.places}
        for key in self.lacking(given):
            if (other := spellings.get(loose(key))) is not None:
                return f"Ids are matched as text, so {quoted(other)} is not {quoted(key)}."
        return ""

    def shortfall(self, given: Collection[str], hint: str) -> str:
        """Return the end of a sentence about ids that lack some items."""
        lacking = self.lacking(given)
        return (
            f"lacks {len(lacking):,} of the {len(self.places):,} items in {self.source}, "
            f"first {quoted(lacking[0])}. {self.misspelt(given) or hint}"
        )

    def warn_of_others(self, table: Table, given: Collection[str], what: str) -> None:
        """Say which of the `given` ids are left out, since they are no items."""
        if others := [key for key in given if key not in self.places]:
            warn(
                f"{table}: left out {len(others):,} {what}{'s' * (len(others) > 1)} with no item "
                f"in {self.source}, first {quoted(others[0])}",
                DataWarning,
            )


def read_states(source: Source, items: ItemIds, reading: Reading) -> tuple[Bools, str]:
    """Return the states as (users, items) in the items' order, and a line that describes them."""
    with opened(source) as file:
        table = Table(file, reading._replace(columns={}), 2, indexed=True, name="the states")
    header = free_header(table, lambda row: not items.lacking(items.respelt(row.cells)), _is_states)
    names = items.respelt(header.cells)
    lacking = items.lacking(names)
    if lacking and _is_log(table, header, items):
        raise table.error(header.line, f"the header is {quoted(*header.cells)}. {_LOG}")
    # Users that are numbered like the items would let a transposed table match.
    if lacking or (is_named(names[0], ITEM) and names[0] not in items.places):
        absent = items.lacking(table.body(header, [0], headed=True).texts)
        if len(absent) < max(len(lacking), 1) and not is_named(names[0], USER):
            raise table.error(header.line, _TRANSPOSED)
    if lacking:
        hint = "The header must have each item's id, above one row per user."
        raise table.error(header.line, f"the header {items.shortfall(names, hint)}")
    table.refuse_repeats(header, [name for name in names if name in items.places])
    others = [name for name in names[1:] if name and not is_named(name, f"{USER}|id")]
    items.warn_of_others(table, others, "column")
    column = {name: place for place, name in enumerate(names)}
    cells = table.body(header, [column[key] for key in items.places], headed=True)
    states = _yes_or_no(table, cells, list(items.places))
    if not 0 < (share := states.mean()) < 1:
        warn(f"the problem is degenerate: {share:.0%} of the cells in {table} are yes", DataWarning)
    return states, f"States: {len(states):,} rows from {table}, with {share:.0%} hits"


def _is_log(table: Table, header: Row, items: ItemIds) -> bool:
    """Tell a table with a row per answer: by its names, or by a column in which items repeat."""
    rows = [row for row in table.plain if row.line > header.line]
    events = f"{USER}|episode|session|round|outcome|state|click|reward|response|answer"
    if all(any(is_named(cell, names) for cell in header.cells) for names in (ITEM, events)):
        return True
    if len(items.lacking(header.cells)) < len(items.places) / 2 or header.width > 20:
        return False
    columns = ({row.at(place) for row in rows} for place in range(header.width))
    repeated = (ids for ids in columns if len(ids) < len(rows) and None in map(state_in, ids))
    return any(ids <= items.places.keys() for ids in repeated)


def _is_states(row: Row) -> bool:
    """Tell a row of states, which may start with an id, from a header."""
    return all(state_in(cell) is not None for cell in row.cells[1:])


def _yes_or_no(table: Table, cells: Cells, names: Sequence[str]) -> Bools:
    """Return the cells' states. A table that has both 0 and -1 is refused."""
    states = cells.map(lambda text: 2 if (state := state_in(text)) is None else state, np.int8)
    if (states == 2).any():
        line, column, text = cells.first(states == 2)
        cause = f"column {quoted(names[column])} has {quoted(text) if text else 'no value'}"
        raise table.error(line, f"{cause}. Every cell must be 0/1, -1/1, true/false or yes/no.")
    if (states == 0).any() and (states == -1).any():
        zero, minus = (table.place(cells.first(states == state)[0]) for state in (0, -1))
        raise ValueError(
            f"{table} has both 0 or no ({zero}) and -1 ({minus}). Every cell must be known: use "
            "one of the two for a no."
        )
    return states == 1


def read_covers(source: Source, items: ItemIds, reading: Reading) -> tuple[Sparse, str]:
    """Return (items, elements) in the items' order, and their origin. Two columns list pairs."""
    with opened(source) as file:
        table = Table(file, reading._replace(columns={}), 2, indexed=True, name="the covers")
    wide = 2 * sum(row.width > 2 for row in table.plain) > len(table.plain)
    name = word(name) or "id" if isinstance(name := reading.columns.get("item"), str) else "id"
    covers, layout = (_covers_table if wide else _covers_pairs)(table, items, name)
    if not covers.nnz:
        warn(f"the problem is degenerate: in {table}, no item covers anything", DataWarning)
    return covers, f"{covers.shape[1]:,} elements from {table} ({layout})"


def _covers_table(table: Table, items: ItemIds, name: str) -> tuple[Sparse, Layout]:
    def keys(row: Row) -> list[int]:
        return [at for at, cell in enumerate(row.cells) if word(cell) in (name, *_ID_NAMES)]

    header = free_header(table, lambda row: bool(keys(row)), _is_states)
    table.refuse_repeats(header, header.cells[1:])
    key = [*keys(header), 0][0]
    cells = table.body(header, range(header.width), headed=True)
    rows = table.distinct(cells, key, f". {_FORMS}")
    elements = [place for place in range(header.width) if place != key]
    covers = _yes_or_no(table, cells.take(elements), [header.cells[place] for place in elements])
    if items.lacking(rows):
        hint = f"It needs a header too. {_FORMS}" if header.cells[0] in items.places else _FORMS
        if not items.lacking(header.cells):
            hint = "The items are in its header: transpose it, to one row per item."
        raise ValueError(f"the column of items in {table} {items.shortfall(rows, hint)}")
    items.warn_of_others(table, rows, "row")
    covers = covers[[rows[item] for item in items.places]]
    return scipy.sparse.csr_array(covers), Layout(header, True, {"item": key})


def _covers_pairs(table: Table, items: ItemIds, name: str) -> tuple[Sparse, Layout]:
    def named(row: Row, given: dict[str, int]) -> Places | None:
        keys = [at for at, cell in enumerate(row.cells) if is_named(cell, f"{name}|id|{ITEM}")]
        header = keys and row.width == 2 and items.places.keys().isdisjoint(row.cells)
        return {"item": keys[:1], "element": [1 - keys[0]]} if header else None

    layout = by_roles(table, ("item", "element"), named, lambda row: row.cells[0] in items.places)
    cells = layout.read(table)
    if (gaps := cells.map(MISSING.__contains__, bool)).any():
        raise table.error(cells.first(gaps)[0], "an id is missing")
    given = dict.fromkeys(cells.column(0))
    item = cells.take([0]).map(lambda key: items.places.get(key, -1), np.int32)[:, 0]
    if (item < 0).all() or items.misspelt(given):
        raise ValueError(f"the column of items in {table} {items.shortfall(given, _FORMS)}")
    items.warn_of_others(table, given, "id")
    if lacking := items.lacking(given):
        cause = f"has no row for {len(lacking):,} of the items, first {quoted(lacking[0])}"
        warn(f"{table} {cause}, so they cover nothing", DataWarning)
    element, elements = pd.factorize(cells.codes[item >= 0, 1])
    entries = np.ones(len(element), bool), (item[item >= 0], element.astype(np.int32))
    return scipy.sparse.csr_array(entries, (len(items.places), len(elements))), layout
