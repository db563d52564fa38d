"""The one reader: given the roles of a table's columns, it finds the header and each role's cells.

Its rule, and that of every loader: a column or a row that could change the meaning is used, or
else the table is refused with the option that settles it.
"""

import itertools
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import pandas as pd

from bayes_oasm.datasets.cells import MISSING, has_digit, has_values, is_number, quoted, word
from bayes_oasm.datasets.files import File
from bayes_oasm.datasets.table import Cells, Row, Table
from bayes_oasm.runtime import checks

Columns = Mapping[str, str | int | None]  # by role. None says that no column has that role.
Places = dict[str, list[int]]  # the columns that a header names for each role

_MOST_TITLES = 30


class Role(NamedTuple):
    """What a column is for, and how it is known."""

    name: str
    names: tuple[str, ...] = ()  # patterns of its heading. The first that finds a column decides.
    required: bool = True
    holds: Callable[[str], bool] | None = None  # whether a cell may be one, unless any text is
    advice: str = ""  # for a table without it


TIME = Role(
    "time",
    (
        "timestamp|datetime|(event|unix|epoch)(time|timestamp)|ts",
        "(created|logged|answered|rated|submitted)(at|on|time|date)?",
        ".*(timestamp|datetime).*",
        "(event)?date|datum",
        "time",
        "day|when",
    ),
    required=False,
    holds=has_digit,
)


class Reading(NamedTuple):
    """The options that every loader has for reading its tables."""

    columns: Columns = MappingProxyType({})
    encoding: str | None = None
    decimal: str | None = None

    @classmethod
    def checked(
        cls,
        roles: Sequence[Role],
        columns: Columns | None,
        encoding: str | None,
        decimal: str | None,
    ) -> "Reading":
        """Return a user's options, for a loader whose columns have those roles."""
        if not isinstance(columns := {} if columns is None else columns, Mapping):
            raise ValueError(f"columns must be a dict such as {{{roles[0].name!r}: 'name'}}")
        required = {role.name: role.required for role in roles}
        for role, column in columns.items():
            checks.choice("columns", role, required, "role")
            if not isinstance(column, str) and (column is not None or required[role]):
                checks.integer(f"columns: the {role}, if it is no name,", column, 0)
        if decimal is not None:
            checks.choice("decimal", decimal, (".", ","), "decimal mark")
        return cls(columns, encoding, decimal)

    def table(
        self, file: File | pd.DataFrame, least: int, name: str = "the DataFrame", **kind: bool
    ) -> Table:
        """Open a table with these options."""
        return Table(file, least, self.encoding, self.decimal, name=name, **kind)


class Rows:
    """A table's rows of data. Index it by a role's name, for that column's cells.

    `guessed` says that neither the header nor the user named the required columns.
    """

    def __init__(
        self,
        table: Table,
        header: Row | None,
        first: Row,
        places: Places,
        required: list[str],
        *,
        guessed: bool,
        ragged: bool = False,
    ) -> None:
        self.table, self.header, self.first, self.guessed = table, header, first, guessed
        self._places, self._used = places, dict[str, int]()
        columns = list(map(self._place, required))
        self.cells = table.body(first, columns, header is not None, ragged)

    def __len__(self) -> int:
        return len(self.cells.rows)

    def __contains__(self, role: str) -> bool:
        return role in self._places

    def __getitem__(self, role: str) -> Cells:
        place = self._place(role)
        if (among := list(self._used).index(role)) < self.cells.codes.shape[1]:
            return self.cells.take([among])
        return self.column(place)

    def __str__(self) -> str:
        return described(self.header, self._used)

    def column(self, place: int) -> Cells:
        """Return the cells of any column."""
        return self.table.beside(self.cells, place)

    def heading(self, role: str) -> str:
        """Return the name of a role's column."""
        return self.header.at(self._place(role)) if self.header else ""

    def others(self) -> Iterator[tuple[int, str]]:
        """Yield the position and the name of each column that has no role."""
        taken = {place for places in self._places.values() for place in places}
        for place in range(self.first.width):
            if place not in taken:
                yield place, self.header.at(place) if self.header else ""

    def _place(self, role: str) -> int:
        self._used[role] = single(self.table, self.first, role, self._places[role])
        return self._used[role]


def read(
    table: Table,
    roles: Sequence[Role],
    columns: Columns,
    *,
    positional: bool = True,
    is_data: Callable[[Row], bool] | None = None,
    ragged: bool = False,
) -> Rows:
    """Return the rows of a table whose columns have those roles.

    Parameters
    ----------
    columns : dict
        Those that the user chose.
    positional : bool
        Whether a table that does not name the required roles has them in its first columns.
    is_data : function of a row, optional
        Tells the first row of data, where the caller knows better than by its numbers.
    ragged : bool
        As for `Table.body`.
    """
    roles = [role for role in roles if columns.get(role.name, "") is not None]
    required = [role.name for role in roles if role.required]
    header, given = chosen(table, columns)
    test = is_data or _test_of_data(table, roles, given)
    start = next((row for row in table.plain if row.width > 1 and test(row)), table.plain[0])
    header = header or _header(table, roles, given, start, positional)
    places = claim(table, header, roles, given)
    guessed = _place_lacking(table, header, roles, places, positional)
    first = header or _with_marked_data(table, start, test)
    _check_titles(table, first, roles, places, headed=header is not None and not guessed)
    rows = Rows(table, header, first, places, required, guessed=guessed, ragged=ragged)
    if guessed and is_data is None:
        _check_first_row(rows, [role for role in roles if role.required])
    if guessed and header:
        taken = f"taking {quoted(*header.cells)} as a header, and the first columns in order"
        table.warn(header.number, f"{taken}. {choose(*required)}")
    return rows


def choose(*roles: str) -> str:
    """Return a sentence that tells how to choose the columns of those roles."""
    flag = ",".join(f"{role}=NAME" for role in roles)
    return f"Give --columns {flag} (columns= in Python), with names or positions from 0."


def doubt(rows: Rows, place: int, name: str, role: str, meaning: str) -> ValueError:
    """Return the error for a column that would change the meaning if it had that role."""
    column = quoted(name).strip("'") if name else place
    return ValueError(
        f"{rows.table}: column {quoted(name) if name else place} may {meaning}. If it does, give "
        f"--columns {role}={column}, and if not, --columns {role}=none (in Python, columns= with "
        "that name or None)."
    )


def described(header: Row | None, places: Mapping[str, int]) -> str:
    """Return which column was taken for what, in words."""
    names = {at: header.at(at) if header else "" for at in places.values()}
    shown = {at: quoted(name) if name else f"column {at}" for at, name in names.items()}
    parts = ", ".join(f"{role} = {shown[at]}" for role, at in places.items())
    return parts if all(names.values()) else f"{parts}, counted from 0"


# Which column is which


def chosen(table: Table, columns: Columns) -> tuple[Row | None, dict[str, int]]:
    """Return the header if a DataFrame or the user's names show it, and the user's columns."""
    asked = {role: column for role, column in columns.items() if column is not None}
    header = table.head[0] if table.labelled else None
    if header:  # a DataFrame's labels may be numbers
        asked |= {role: str(label) for role, label in asked.items() if str(label) in header.cells}
    if names := {role: name for role, name in asked.items() if isinstance(name, str)}:
        rows = [header] if header else [*table.plain, *table.head]
        header = max(rows, key=lambda row: sum(bool(_find(row, name)) for name in names.values()))
        header = _with_corner(table, header)
        for role, name in names.items():
            if not (found := _find(header, name)):
                cause = f"there is no column {quoted(name)}, among {quoted(*header.cells)}"
                raise table.error(header.number, cause)
            asked[role] = single(table, header, role, found)
    places = {role: int(place) for role, place in asked.items()}
    if len(set(places.values())) < len(places):
        raise ValueError(f"columns gives one column of {table} two roles")
    if (last := max(places.values(), default=0)) >= max(row.width for row in table.plain):
        raise ValueError(f"{table} has no column {last}; positions are counted from 0")
    return header, places


def claim(
    table: Table,
    header: Row | None,
    roles: Sequence[Role],
    given: Mapping[str, int],
    ignored: Collection[int] = (),
) -> Places:
    """Return the given columns, and those that the header names. The best names choose first."""
    places = {role: [place] for role, place in given.items()}
    if header is None:
        return places
    taken = {*ignored, *given.values()}
    free = {at: word(cell) for at, cell in enumerate(header.cells) if cell and at not in taken}

    def may_be(role: Role, at: int) -> bool:
        if role.required or role.holds is None:
            return True
        below = {row.at(at) for row in table.plain if row.number > header.number} - MISSING
        return not below or any(map(role.holds, below))

    for patterns in itertools.zip_longest(*(role.names for role in roles)):
        for role, pattern in zip(roles, patterns, strict=True):
            if pattern is None or role.name in places:
                continue
            found = [at for at in free if re.fullmatch(pattern, free[at]) and may_be(role, at)]
            if found:  # a name that several roles share goes to them in turn
                places[role.name] = found[:1] if patterns.count(pattern) > 1 else found
                free = {at: name for at, name in free.items() if at not in places[role.name]}
    return places


def single(table: Table, header: Row, role: str, places: list[int]) -> int:
    """Return the one column that has a role."""
    if len(places) > 1:
        rivals = " and ".join(quoted(header.at(place)) for place in places[:3])
        raise table.error(header.number, f"{rivals} could each be the {role}. {choose(role)}")
    return places[0]


def _find(row: Row, name: str) -> list[int]:
    """Return the columns of that name, or failing that of the name in another letter case."""
    name = " ".join(unicodedata.normalize("NFC", name).split())
    cells = [" ".join(cell.lstrip("#% " if row.marked else "").split()) for cell in row.cells]
    exact = [at for at, cell in enumerate(cells) if cell == name]
    return exact or [at for at, cell in enumerate(cells) if cell.casefold() == name.casefold()]


def _place_lacking(
    table: Table, header: Row | None, roles: Sequence[Role], places: Places, positional: bool
) -> bool:
    """Give the required roles that have no column the one left, or the first. Tell if the first."""
    required = [role for role in roles if role.required]
    if not (lacking := [role for role in required if role.name not in places]):
        return False
    taken = {place for own in places.values() for place in own}
    names = dict(enumerate(header.cells if header else []))
    free = [at for at, name in names.items() if name and at not in taken]
    free = [at for at in free if not re.search("time|date", word(names[at]))]
    first = {role.name: [at] for at, role in enumerate(required)}
    if positional and len(lacking) == len(free) == 1:
        places[lacking[0].name] = free
        return False
    in_order = all(places.get(role, own) == own for role, own in first.items())
    unused = taken.isdisjoint(first[role.name][0] for role in lacking)
    if positional and len(lacking) > 1 and in_order and unused:
        if header and not MISSING.isdisjoint(header.cells[: len(first)]):
            raise table.error(header.number, f"it is neither a header nor data. {choose(*first)}")
        places |= first
        return True
    shown = header or max(table.plain[:10], key=lambda row: row.width)
    cause = f"cannot tell which column is the {lacking[0].name}, among {quoted(*shown.cells)}"
    cure = choose(*(role.name for role in lacking))
    raise table.error(shown.number, f"{cause}. {cure} {lacking[0].advice}".rstrip())


# Where the data starts


def _test_of_data(
    table: Table, roles: Sequence[Role], given: Mapping[str, int]
) -> Callable[[Row], bool]:
    """Return a test that even a faulty row of data passes, since reading it names the fault."""
    required = [role for role in roles if role.required]
    typed = [given.get(role.name, at) for at, role in enumerate(required) if role.holds]
    # A column of numbers shows which first rows are no data. A few ids are too few to tell.
    later = [row for row in table.plain[3:30] if row.width == table.width] or table.plain[-1:]
    columns = [at for at in range(table.width)[:5] if at != 1 or len(later) >= 10]
    numeric = typed or [at for at in columns if all(is_number(row.at(at)) for row in later)]

    def is_data(row: Row) -> bool:
        odd = [at for at in numeric if not _is_like_value(row.at(at))]
        if typed:
            return is_number(row.cells[0]) or not odd
        odd_id = len(odd) == 1 and odd[0] < len(required) and row.has_numbers
        return is_number(row.cells[0]) or (row.width == table.width and (odd_id or not odd))

    return is_data


def _is_like_value(cell: str) -> bool:
    return bool(re.match(r"\W?\d", cell)) or has_values([cell]) or bool(cell and cell in MISSING)


def _header(
    table: Table, roles: Sequence[Role], given: Mapping[str, int], start: Row, positional: bool
) -> Row | None:
    """Return the row that names the most roles, or else a row of words just above the data."""
    required, at = {role.name for role in roles if role.required}, table.plain.index(start)

    def count(row: Row) -> int:
        found = claim(table, row, roles, given).keys()
        below = (one for one in table.plain if one.number > row.number and one.cells != row.cells)
        # People may be called user1 and user2, but then they appear again.
        again = positional and any(one.cells[0] in filter(None, row.cells) for one in below)
        if again or row.width < len(required) or (row.marked and row.width > table.width):
            return 0
        if found >= required:
            return 0 if given and row.has_numbers else len(found - given.keys())
        doubtful = row.marked or row.has_numbers or (positional and row.number > start.number)
        return 0 if doubtful else len((found & required) - given.keys())

    rows = table.plain[: at + 4 if positional else _MOST_TITLES]
    rows += [row for row in table.head if row.marked and row.number < start.number][-_MOST_TITLES:]
    if count(best := max(rows, key=lambda row: (count(row), row.width == table.width))):
        return best
    above = table.plain[at - 1]
    is_header = at and above.width >= max(start.width, len(required)) and not above.has_numbers
    return above if is_header else None


def _with_marked_data(table: Table, start: Row, is_data: Callable[[Row], bool]) -> Row:
    """Return the first row of a table without a header. It may start like a comment."""
    starts = [row.cells[0] for row in table.head]
    for row in reversed(table.head[: table.head.index(start)]):
        like_data = row.marked and row.width == start.width and is_data(row)
        has_values_too = row.has_numbers and not is_number(start.cells[0])
        if not like_data or not (has_values_too or starts.count(row.cells[0]) > 1):
            break
        start = row
    return start


def _check_titles(
    table: Table, first: Row, roles: Sequence[Role], places: Places, headed: bool
) -> None:
    """Refuse a row above `first` that is like the data, and announce one that nearly is."""
    data = table.plain[-1]
    tests = [(role.holds, places[role.name][0]) for role in roles if role.required and role.holds]
    for row in table.plain:
        if row.number >= first.number or not max(data.width - 1, 2) <= row.width <= data.width:
            continue
        unlike = sum(is_number(row.at(at)) != is_number(x) for at, x in enumerate(data.cells))
        if not unlike and row.has_numbers and all(holds(row.at(at)) for holds, at in tests):
            cause = f"{quoted(*row.cells)} is like the data, but above {table.place(first.number)}"
            raise table.error(row.number, f"{cause}. Move it down, or remove it.")
        if unlike <= 1 and not headed:
            cause = f"taking {quoted(*row.cells)} as a title, and reading from"
            table.warn(row.number, f"{cause} {table.place(first.number)} on")
            return


def _check_first_row(rows: Rows, required: Sequence[Role]) -> None:
    """Refuse a first row without known names, if it could be a header as well as data."""
    table, first = rows.table, rows.first
    of_ids = [at for at, role in enumerate(required) if role.holds is None]
    below = rows.cells.select(slice(0 if rows.header else 1, None))
    if not len(below.rows) or (rows.header and not table.labelled):
        return
    numbered = first.cells == list(map(str, range(first.width)))  # as pandas writes a header
    each = [set(below.take([at]).distinct().values()) for at in of_ids]
    own, others = [first.at(at) for at in of_ids], set[str]().union(*each)
    if rows.header:
        again = not others.isdisjoint(own)
        if (again and first.width == 2) if numbered else (again or first.has_numbers):
            cause = f"{quoted(*first.cells)} may be a row of data. If so, read it with header=None"
            raise table.error(first.number, f"{cause}. {choose(*(x.name for x in required))}")
        return
    if numbered:
        doubtful = first.width > 2 or others.isdisjoint(own)
    else:
        words = [(key, ids) for key, ids in zip(own, each, strict=True) if not is_number(key)]
        doubtful = first.has_numbers and len(below.rows) >= 10
        doubtful &= any(all(map(is_number, ids)) and key not in others for key, ids in words)
        if not first.has_numbers:
            doubtful = set(map(_shape, own)).isdisjoint(map(_shape, others))
    if doubtful:
        as_data = ",".join(f"{role.name}={at}" for at, role in enumerate(required))
        names = ",".join(role.name for role in required)
        raise table.error(
            first.number,
            f"{quoted(*first.cells)} may be a header or a title, or data. If it is data, give "
            f"--columns {as_data} (columns= in Python). If not, write {names} in its place, or "
            "give its names as the columns.",
        )


def _shape(key: str) -> str:
    """Return what ids such as u7 and u12 have in common."""
    return re.sub(r"\d+", "0", key)


# Tables whose columns can have any names


def free_header(
    table: Table, is_header: Callable[[Row], bool], is_data: Callable[[Row], bool]
) -> Row:
    """Return the first row past any titles, or one of the next two if that one `is_header`.

    It may be a comment, if the row below the comment `is_data`.
    """
    if table.labelled:
        return table.head[0]

    def is_title(row: Row, below: Row) -> bool:  # a header may lack the name of the ids' column
        short = row.width < max(table.width - 1, 2)
        return row.width != table.width and (
            short or not (has_values(below.cells) or is_data(below))
        )

    pairs = enumerate(itertools.pairwise(table.plain))
    start = next((place for place, pair in pairs if not is_title(*pair)), -1)
    rows = [row for row in table.plain[start:][:3] if row.width >= table.width - 1]
    header = next(filter(is_header, rows), table.plain[start])
    above = table.head[max(table.head.index(header) - 1, 0)]
    if above.marked and above.width == table.width and is_data(header):
        bare = above._replace(cells=[above.cells[0].lstrip("#% ") or "#", *above.cells[1:]])
        header = above if is_header(above) and not is_header(bare) else bare
    return _with_corner(table, header)


def _with_corner(table: Table, header: Row) -> Row:
    """Return the header with an empty name for the column of ids, if it lacks one as R's do."""
    widths = {row.width for row in table.plain if row.number > header.number}
    lacking = table.indexed and widths == {header.width + 1} and not header.padded
    return header._replace(cells=["", *header.cells]) if lacking else header
