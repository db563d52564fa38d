"""From a table or a list of pairs to what each item covers."""

import itertools
import statistics
from array import array
from collections.abc import Iterator

import numpy as np
import scipy.sparse

from bayes_oasm._base.warnings import DataWarning, warn
from bayes_oasm.datasets._cells import ITEM, is_named, word
from bayes_oasm.datasets._folders import Place
from bayes_oasm.datasets._header import headed, peek
from bayes_oasm.datasets._matching import Catalogue
from bayes_oasm.datasets._pairs_file import Columns, pairs_in
from bayes_oasm.datasets._states_file import holds_states, refuse_repeats, yes_or_no
from bayes_oasm.datasets._text import Row, error_at, read_rows

_FORMS = "Give a row per item and a column per element, or two columns: item and element."


def read_covers(path: Place, items: Catalogue) -> scipy.sparse.csr_array:
    """Return (items, elements) in the catalogue's order. A file of two columns lists pairs."""
    rows = read_rows(path, columns=2, cell_bytes=16)
    start = peek(rows)
    if statistics.median_low([row.width for row in start if not row.comment] or [0]) > 2:
        covers = _from_table(path, itertools.chain(start, rows), items)
    else:
        covers = _from_pairs(path, start, rows, items)
    if not covers.nnz:
        warn(f"the problem is degenerate: in {path}, no item covers anything", DataWarning)
    return covers


def _from_table(path: Place, rows: Iterator[Row], items: Catalogue) -> scipy.sparse.csr_array:
    header, rows = headed(path, rows, holds_states)
    refuse_repeats(path, header, header.cells[1:])
    at = next(
        (i for i, name in enumerate(header.cells) if word(name) in ("id", "item", "itemid")), 0
    )
    lines: dict[str, int] = {}

    def noting_ids() -> Iterator[Row]:
        for row in rows:
            if lines.setdefault(key := row.cells[at], row.line) != row.line:
                raise error_at(path, row, f"{key!r} is on line {lines[key]} too. {_FORMS}")
            yield row

    table = yes_or_no(path, header, noting_ids(), [i for i in range(header.width) if i != at])
    if items.lacking(lines):
        transposed = "The items are in its header: transpose it, to one row per item."
        hint = f"It needs a header too. {_FORMS}" if header.cells[0] in items.places else _FORMS
        hint = hint if items.lacking(header.cells) else transposed
        raise items.error(f"the column of items in {path}", lines, hint)
    items.warn_of_others(path, lines, "row")
    place = {key: place for place, key in enumerate(lines)}
    return scipy.sparse.csr_array(table[[place[key] for key in items.places]])


def _from_pairs(
    path: Place, start: list[Row], rows: Iterator[Row], items: Catalogue
) -> scipy.sparse.csr_array:
    def named(row: Row) -> Columns | None:
        if row.width != 2 or any(cell in items.places for cell in row.cells[:2]):
            return None
        left, right = (is_named(cell, f"id|{ITEM}") for cell in row.cells[:2])
        return (0, 1) if left else (1, 0) if right else None

    given: dict[str, int] = {}
    elements: dict[str, int] = {}
    ends = array("i")
    for key, element in pairs_in(path, start, rows, named, items.places.__contains__):
        if given.setdefault(key, items.places.get(key, -1)) >= 0:
            ends.extend([given[key], elements.setdefault(element, len(elements))])
    if not ends or items.misspelt(given):
        raise items.error(f"the column of items in {path}", given, _FORMS)
    items.warn_of_others(path, given, "id")
    if lacking := items.lacking(given):
        warn(
            f"{path} has no row for {len(lacking):,} of the items, first {lacking[0]!r}, "
            "so they cover nothing",
            DataWarning,
        )
    item, element_at = np.asarray(ends).reshape(-1, 2).T
    shape = len(items.places), len(elements)
    return scipy.sparse.csr_array((np.ones(len(item), bool), (item, element_at)), shape)
