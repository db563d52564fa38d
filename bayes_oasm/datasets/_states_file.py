"""Tables of yes and no: users by items, and items by the elements that they cover."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from bayes_oasm._base.system import PathLike, as_path
from bayes_oasm._base.warnings import DataWarning, warn
from bayes_oasm.datasets._cells import ITEM, MISSING, USER, is_named, state_in
from bayes_oasm.datasets._folders import Place, opened_file
from bayes_oasm.datasets._header import headed
from bayes_oasm.datasets._matching import Catalogue
from bayes_oasm.datasets._text import Row, error_at, read_rows

Bools = NDArray[np.bool_]

_TRANSPOSED = "The items are in its first column: transpose it, to one row per user."


def read_states(path: PathLike, items: Catalogue) -> tuple[Bools, str]:
    """Return a table of (users, items) in the catalogue's order, and a line that describes it."""
    with opened_file(as_path(path)) as file:
        header, rows = headed(file, read_rows(file, columns=2), holds_states)
        names = items.respelt(header.cells)
        if items.lacking(names):
            raise items.error(
                f"{file}, line {header.line}: the header", names, _hint(header, rows, items)
            )
        if is_named(names[0], ITEM) and names[0] not in items.places:
            rows = _unless_transposed(file, header, rows, items)
        refuse_repeats(file, header, [name for name in names if name in items.places])
        others = [name for name in names[1:] if name and not is_named(name, f"{USER}|id")]
        items.warn_of_others(file, others, "column")
        column = {name: place for place, name in enumerate(names)}
        table = yes_or_no(file, header, rows, [column[key] for key in items.places])
    if not 0 < (share := table.mean()) < 1:
        warn(f"the problem is degenerate: {share:.0%} of the states in {file} are yes", DataWarning)
    return table, f"States: {len(table):,} rows from {file}, with {share:.0%} hits"


def yes_or_no(path: Place, header: Row, rows: Iterator[Row], columns: Sequence[int]) -> Bools:
    """Return those columns of the rows. A table that has both 0 and -1 is refused."""
    table, count = bytearray(), 0
    lines: dict[int | None, int] = {}  # where each state first appears
    for row in rows:
        states = [state_in(row.cells[column]) for column in columns]
        for state in set(states):
            lines.setdefault(state, row.line)
        if None in lines:
            raise _not_a_state(path, header, row, columns[states.index(None)])
        if 0 in lines and -1 in lines:
            raise error_at(
                path,
                row,
                f"the table has both 0 or no (line {lines[0]}) and -1 (line {lines[-1]}). Every "
                "cell must be known: use one of the two for a no.",
            )
        table += bytes(state == 1 for state in states)
        count += 1
    if not count:
        raise ValueError(f"{path} has a header but no rows")
    return np.frombuffer(table, bool).reshape(count, len(columns))


def holds_states(row: Row) -> bool:
    """Tell a row of states, which may start with an id, from a header."""
    return all(state_in(cell) is not None for cell in row.cells[1 : row.width])


def refuse_repeats(path: Place, header: Row, names: list[str]) -> None:
    """Raise if a header has one of those names twice."""
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise error_at(path, header, f"the header has {name!r} more than once")


def _not_a_state(path: Place, header: Row, row: Row, column: int) -> ValueError:
    cell = row.cells[column]
    found = "has no value" if cell in MISSING else f"has {cell!r}"
    return error_at(
        path,
        row,
        f"column {header.cells[column]!r} {found}. Every cell must be 0/1, -1/1, true/false or "
        "yes/no.",
    )


def _hint(header: Row, rows: Iterator[Row], items: Catalogue) -> str:
    if header.width <= 4 and all(any(is_named(c, n) for c in header.cells) for n in (USER, ITEM)):
        return "It has a row per user and item: pivot it, to a row per user and a column per item."
    firsts = {row.cells[0] for row in rows}
    of_users = is_named(header.cells[0], USER)
    if not of_users and len(items.lacking(firsts)) < len(items.lacking(header.cells)):
        return _TRANSPOSED
    return "The header must have each item's id, above one row per user."


def _unless_transposed(
    path: Place, header: Row, rows: Iterator[Row], items: Catalogue
) -> Iterator[Row]:
    """Yield the rows. Users numbered like the items would let a transposed table match."""
    firsts = set()
    for row in rows:
        firsts.add(row.cells[0])
        yield row
    if not items.lacking(firsts):
        raise error_at(path, header, f"the header starts with {header.cells[0]!r}. {_TRANSPOSED}")
