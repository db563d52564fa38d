"""Where a table's data starts, and which column is which."""

import itertools
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

from bayes_oasm.datasets._cells import MISSING, has_values, is_number, quoted
from bayes_oasm.datasets._read import Cells, Row, Table

Places = dict[str, list[int]]  # the columns that a header names for each role


class Layout(NamedTuple):
    """A table's header or else its first row of data, and the column of each role."""

    first: Row
    headed: bool
    columns: dict[str, int]
    guessed: bool = False  # neither the header nor the user named the columns

    def read(self, table: Table, ragged: bool = False) -> Cells:
        """Return the data in the columns."""
        return table.body(self.first, [*self.columns.values()], self.headed, ragged)

    def __str__(self) -> str:
        names = {at: self.first.at(at) * self.headed for at in self.columns.values()}
        shown = {at: quoted(name) if name else f"column {at}" for at, name in names.items()}
        parts = ", ".join(f"{role} = {shown[at]}" for role, at in self.columns.items())
        return parts + ", counted from 0" * (not all(names.values()))


def choose(*roles: str) -> str:
    """Return a sentence that tells how to choose the columns of those roles."""
    flag = ",".join(f"{role}=NAME" for role in roles)
    return f"Give --columns {flag} (columns= in Python), with names or positions from 0."


def chosen(table: Table) -> tuple[Row | None, dict[str, int]]:
    """Return the header if a DataFrame or the user's names show it, and the user's columns."""
    asked, header = dict(table.reading.columns), table.head[0] if table.labelled else None
    if header:  # a DataFrame's labels may be numbers
        asked |= {role: str(label) for role, label in asked.items() if str(label) in header.cells}
    if names := {role: name for role, name in asked.items() if isinstance(name, str)}:
        rows = [header] if header else [*table.plain, *table.head]
        header = max(rows, key=lambda row: sum(bool(_find(row, name)) for name in names.values()))
        header = _with_corner(table, header)
        for role, name in names.items():
            if not (found := _find(header, name)):
                cause = f"there is no column {quoted(name)}, among {quoted(*header.cells)}"
                raise table.error(header.line, cause)
            asked[role] = _single(table, header, role, found)
    places = {role: int(place) for role, place in asked.items()}
    if len(set(places.values())) < len(places):
        raise ValueError(f"columns gives one column of {table} two roles")
    if (last := max(places.values(), default=0)) >= max(row.width for row in table.plain):
        raise ValueError(f"{table} has no column {last}; positions are counted from 0")
    return header, places


def by_roles(
    table: Table,
    roles: Sequence[str],
    named: Callable[[Row, dict[str, int]], Places | None],
    is_data: Callable[[Row], bool],
) -> Layout:
    """Return the layout of a table whose columns have fixed roles, such as source and target.

    `named` gives the columns if a row is the header, knowing those that the user chose. Without
    such a row, the roles are in the first columns, from the first row that `is_data` on.
    """
    header, given = chosen(table)
    start = next((at for at, row in enumerate(table.plain) if row.width > 1 and is_data(row)), 0)
    early, first = table.plain[: start + 4], table.plain[start]
    comments = [row for row in table.head if row.comment and row.line < first.line]
    for row in [header] if header else [*early, *comments]:
        if row.width >= len(roles) and (found := named(row, given)):
            columns = {role: _single(table, row, role, found[role]) for role in found}
            _announce_titles(table, row, table.plain[-1], named=True)
            return Layout(row, True, columns)
    if given and (lacking := [role for role in roles if role not in given]):
        raise ValueError(f"{table}: cannot tell the other columns. {choose(*lacking)}")
    columns = {role: given.get(role, place) for place, role in enumerate(roles)}
    above = table.plain[start - 1]
    if start and above.width >= max(first.width, len(roles)) and not above.has_numbers:
        header = header or above
    _announce_titles(table, header or first, first, named=False)
    if header and not given:
        if not MISSING.isdisjoint(header.cells[: len(roles)]):
            raise table.error(header.line, f"it is neither a header nor data. {choose(*roles)}")
        taken = f"taking {quoted(*header.cells)} as a header, and the first columns in order"
        table.warn(header.line, f"{taken}. {choose(*roles)}")
    return Layout(header or first, header is not None, columns, guessed=not given)


def free_header(
    table: Table, is_header: Callable[[Row], bool], is_data: Callable[[Row], bool]
) -> Row:
    """Return the header of a table whose columns can have any names.

    It is the first row past any titles, or one of the next two if that one `is_header`. It may be
    a comment, if the row below the comment `is_data`.
    """
    if table.labelled:
        return table.head[0]

    def is_title(row: Row, below: Row) -> bool:  # a header may lack the name of the ids' column
        short = row.width < max(table.width - 1, 2)
        return row.width != table.width and (short or not has_values(below.cells))

    pairs = enumerate(itertools.pairwise(table.plain))
    start = next((place for place, pair in pairs if not is_title(*pair)), -1)
    rows = [row for row in table.plain[start:][:3] if row.width >= table.width - 1]
    header = next(filter(is_header, rows), table.plain[start])
    above = table.head[max(table.head.index(header) - 1, 0)]
    if above.comment and above.width == table.width and is_data(header):
        header = above._replace(cells=[above.cells[0].lstrip("#% ") or "#", *above.cells[1:]])
    return _with_corner(table, header)


def _with_corner(table: Table, header: Row) -> Row:
    """Return the header with an empty name for the column of ids, if it lacks one as R's do."""
    widths = {row.width for row in table.plain if row.line > header.line}
    lacking = table.indexed and widths == {header.width + 1} and not header.padded
    return header._replace(cells=["", *header.cells]) if lacking else header


def _announce_titles(table: Table, first: Row, data: Row, named: bool) -> None:
    """Warn if a row above `first` is much like the row `data`, in which cells are numbers."""
    for row in table.plain:
        if row.line < first.line and max(data.width - 1, 2) <= row.width <= data.width:
            unlike = sum(is_number(row.at(at)) != is_number(c) for at, c in enumerate(data.cells))
            if (unlike == 0 and row.has_numbers) if named else unlike <= 1:
                cause = f"taking {quoted(*row.cells)} as a title, and reading from"
                return table.warn(row.line, f"{cause} {table.place(first.line)} on")


def _find(row: Row, name: str) -> list[int]:
    """Return the columns of that name, or failing that of the name in another letter case."""
    name = " ".join(unicodedata.normalize("NFC", name).split())
    cells = [" ".join(cell.lstrip("#% " * row.comment).split()) for cell in row.cells]
    exact = [at for at, cell in enumerate(cells) if cell == name]
    return exact or [at for at, cell in enumerate(cells) if cell.casefold() == name.casefold()]


def _single(table: Table, header: Row, role: str, places: list[int]) -> int:
    if len(places) > 1:
        rivals = " and ".join(quoted(header.at(place)) for place in places[:3])
        raise table.error(header.line, f"{rivals} could each be the {role}. {choose(role)}")
    return places[0]
