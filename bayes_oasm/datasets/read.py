"""The one reader of tables: where the data starts, which column is which, and errors by place.

A loader looks at a table's first rows to learn where the data starts and which column is which.
It then asks for those columns, and gets each cell as a code for its text, so that the meaning of
a text is worked out once however often it occurs.
"""

import csv
import io
import itertools
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayes_oasm.datasets.cells import (
    MISSING,
    has_values,
    is_amount,
    is_grouped,
    is_number,
    loose,
    number_in,
    quoted,
)
from bayes_oasm.datasets.files import File, read_text
from bayes_oasm.reporting.text import counted
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.status import DataWarning, warn
from bayes_oasm.runtime.system import require_memory

Columns = Mapping[str, str | int]

_SEPARATORS = ("::", "\t", ";", ",", "|")
_END = "\x03"  # a cell that is added to every line, since pandas pads short rows in silence
_ATTRIBUTES = rb"""(?m)^([^"{\n]*[ \t,;|])\{(?:['"].*)?\} *$"""
_HEAD_ROWS = 200
_MOST_COLUMNS = {True: 1_000_000, False: 10_000}  # by whether there may be one for each item
_BLOCK_CELLS = 1_000_000
_CELL_BYTES = 32
_AS_TEXT = {"dtype": object, "na_filter": False, "index_col": False, "skipinitialspace": True}

Places = dict[str, list[int]]  # the columns that a header names for each role


class Reading(NamedTuple):
    """The options that every loader has for reading its tables."""

    columns: Columns = MappingProxyType({})
    encoding: str | None = None
    decimal: str | None = None

    @classmethod
    def checked(
        cls,
        roles: Sequence[str],
        columns: Columns | None,
        encoding: str | None,
        decimal: str | None,
    ) -> "Reading":
        """Return a user's options, for a loader whose columns have those roles."""
        if not isinstance(columns := {} if columns is None else columns, Mapping):
            raise ValueError(f"columns must be a dict such as {{{roles[0]!r}: 'name'}}")
        for role, column in columns.items():
            checks.choice("columns", role, roles, "role")
            if not isinstance(column, str):
                checks.integer(f"columns: the {role}, if it is no name,", column, 0)
        if decimal is not None:
            checks.choice("decimal", decimal, (".", ","), "decimal mark")
        return cls(columns, encoding, decimal)


class Row(NamedTuple):
    """One of a table's first rows. Its cells are stripped, and end with the last that is filled."""

    line: int
    cells: list[str]
    comment: bool = False
    padded: bool = False  # empty cells followed the last

    @property
    def width(self) -> int:
        """The number of cells."""
        return len(self.cells)

    @property
    def has_numbers(self) -> bool:
        """Whether any cell holds a number."""
        return any(number_in(cell) is not None for cell in self.cells)

    def at(self, column: int) -> str:
        """Return a cell, which is empty past the row's end."""
        return self.cells[column] if column < self.width else ""


class Cells(NamedTuple):
    """Rows of a table. Cell (i, j) holds `texts[codes[i, j]]`, and is on line `lines[i]`."""

    lines: NDArray[np.integer]
    codes: NDArray[np.integer]
    texts: list[str]

    def column(self, place: int) -> list[str]:
        """Return the texts of one column."""
        return [self.texts[code] for code in self.codes[:, place].tolist()]

    def take(self, columns: Sequence[int]) -> "Cells":
        """Return some of the columns."""
        return self._replace(codes=self.codes[:, columns])

    def used(self) -> list[int]:
        """Return the codes that occur."""
        seen = np.zeros(len(self.texts), bool)
        seen[self.codes] = True
        return np.flatnonzero(seen).tolist()

    def map(self, function: Callable[[str], Any], dtype: type) -> NDArray[Any]:
        """Return a function of every cell's text, called once for each different text."""
        values: NDArray[Any] = np.zeros(len(self.texts), dtype)
        used = self.used()
        values[used] = [function(self.texts[code]) for code in used]
        return values[self.codes]

    def first(self, marked: NDArray[np.bool_]) -> tuple[int, int, str]:
        """Return the line, the column and the text of the first cell that is marked."""
        row, column = np.unravel_index(marked.argmax(), marked.shape)
        return int(self.lines[row]), int(column), self.texts[self.codes[row, column]]


class Table:
    """Delimited text, a workbook, a Parquet file or a DataFrame.

    A row of data has at least `least` cells. The table is `indexed` if its rows have ids, which a
    DataFrame may keep in its index. `name` is what messages call a DataFrame. In a list of
    `edges`, the attributes that NetworkX writes are left out, since they may hold any separator.
    """

    def __init__(
        self,
        source: File | pd.DataFrame,
        reading: Reading,
        least: int,
        indexed: bool = False,
        name: str = "the DataFrame",
        edges: bool = False,
    ) -> None:
        self.reading, self.indexed, self._least = reading, indexed, least
        self.name = name if isinstance(source, pd.DataFrame) else str(source)
        data, self._kind, self.labelled = read_text(source, reading.encoding, indexed)
        if edges and b"{" in data:
            data = re.sub(_ATTRIBUTES, rb"\1", data)
        self._prepare(data)
        self.head = self._first_rows()
        self.plain = [row for row in self.head if not row.comment]
        if not self.plain:
            raise ValueError(f"{self} is empty")
        self.width = statistics.median_high(row.width for row in self.plain)

    def __str__(self) -> str:
        return self.name

    def error(self, line: int, cause: str) -> ValueError:
        """Return an error that names the file and the line."""
        return ValueError(f"{self}, {self.place(line)}: {cause}")

    def place(self, line: int) -> str:
        """Return what a message calls a line. A DataFrame's rows count from 0, as for `iloc`."""
        row = line - (1 + self.labelled) * (self._kind == "frame")
        return f"line {line}" if self._kind == "text" else f"row {row}" if row >= 0 else "header"

    def warn(self, line: int, cause: str) -> None:
        """Warn, naming the file and the line."""
        warn(str(self.error(line, cause)), DataWarning)

    def refuse_repeats(self, header: Row, names: list[str]) -> None:
        """Raise if the header has one of those names twice."""
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise self.error(header.line, f"the header has {quoted(repeated[0])} more than once")

    def body(self, first: Row, columns: Sequence[int], headed: bool, ragged: bool = False) -> Cells:
        """Return some columns of the rows from `first` on, or below it if it is the header.

        Empty rows and comments are left out. Each row must be as wide as `first`, unless the table
        is `ragged`: then it need only have those columns, and no more than a header names.
        """
        size = f"{self}, with {self._lines:,} lines of {len(columns):,} cells,"
        require_memory(size, _CELL_BYTES * self._lines * len(columns))
        width = max(first.width, max(columns) + 1)
        least = max(columns) + 1 if ragged else width
        known: dict[str, int] = {}
        lines, codes, last = [], [], ""
        for block, widths, comments in self._blocks(max(_BLOCK_CELLS // self._fields, 100)):
            filled = np.array(block.texts, object).astype(bool)[block.codes]
            kept = filled.any(axis=1) & ~comments & (block.lines >= first.line + headed)
            long = filled[:, width:].any(axis=1) & (headed or not ragged)
            if (wrong := kept & (long | (widths < least))).any():
                count = int(widths[row := wrong.argmax()])
                has = f"{count} or more cells" if count == self._fields else counted(count, "cell")
                cause = f"it has {has}, but {self.place(first.line)} has {width}"
                raise self.error(block.lines[row], cause)
            if kept.any():
                chosen = Cells(block.lines[kept], block.codes[kept][:, columns], block.texts)
                lines.append(chosen.lines)
                codes.append(chosen.map(lambda text: known.setdefault(text, len(known)), np.int32))
                last = block.texts[block.codes[kept][-1, 0]]
        if not lines:
            raise ValueError(f"{self} has a header but no rows")
        if last.lower().rstrip(":") in ("total", "totals", "sum", "grand total"):
            cause = f"{last!r} is read as data. If it sums the rows above, remove it."
            self.warn(lines[-1][-1], cause)
        return Cells(np.concatenate(lines), np.concatenate(codes), list(known))

    def ids(self, cells: Cells, what: str) -> tuple[NDArray[np.int32], list[str]]:
        """Return each cell's position among the ids, and the ids: by value if all are numbers."""
        ids = [cells.texts[code] for code in cells.used()]
        if not MISSING.isdisjoint(ids):
            line, _, _ = cells.first(cells.map(MISSING.__contains__, bool))
            raise self.error(line, f"the {what} is missing")
        values = {key: number_in(key) for key in sorted(ids)}
        words = [key for key, value in values.items() if value is None]
        ids = list(values) if words else sorted(values, key=lambda key: values[key] or 0)
        # Any text makes a new id, so a slip would otherwise pass unseen. An ISBN may end in X.
        if 0 < len(words) <= 0.2 * len(ids) and not re.fullmatch(r"\d{9}X", words[0]):
            warn(f"{self}: {quoted(words[0])} counts as a {what}, among numbered ones", DataWarning)
        seen: dict[float | str, str] = {}
        if key := next((key for key in ids if seen.setdefault(loose(key), key) != key), None):
            both = f"{quoted(seen[loose(key)])} and {quoted(key)}"
            warn(f"{self}: ids are text, so {both} are two, not one {what}", DataWarning)
        return cells.map({key: at for at, key in enumerate(ids)}.__getitem__, np.int32), ids

    def distinct(self, cells: Cells, column: int, hint: str) -> dict[str, int]:
        """Return the row of each id in a column, where none may be missing or repeated."""
        rows: dict[str, int] = {}
        for row, key in enumerate(cells.column(column)):
            if key in MISSING:
                raise self.error(cells.lines[row], f"the id is missing{hint}")
            if rows.setdefault(key, row) != row:
                earlier = self.place(cells.lines[rows[key]])
                raise self.error(cells.lines[row], f"{quoted(key)} is on {earlier} too{hint}")
        return rows

    def numbers(self, cells: Cells, names: Sequence[str]) -> NDArray[np.float64]:
        """Return the cells' numbers. `names` says what each column is, for messages."""
        decimal, cure = self.reading.decimal, "give --decimal . or --decimal , (decimal= in Python)"
        if self._kind != "text":
            decimal, cure = None, "store it as a number"
        values = cells.map(lambda text: number_in(text, decimal), float)
        if (wrong := np.isnan(values)).any():
            line, column, text = cells.first(wrong)
            if decimal:
                hint = f" with the decimal mark {decimal!r}"
            elif is_grouped(text):
                hint = f"; {cure}"
            else:
                hint = "; write it without units" if is_amount(text) else ""
            raise self.error(line, f"{names[column]} {quoted(text)} is not a finite number{hint}")
        texts = [] if decimal else [cells.texts[code] for code in cells.used()]
        marked = {mark: [text for text in texts if mark in text] for mark in ".,"}
        for mark, found in marked.items():
            # One number such as 0.5 shows that the mark is decimal throughout the file.
            if found and all(map(is_grouped, found)):
                line, column, text = cells.first(cells.map(found[0].__eq__, bool))
                cause = f"{names[column]} {text!r} is ambiguous: {mark!r} may group thousands"
                if all(marked.values()) or (mark == "," and self._separator != ";"):
                    raise self.error(line, f"{cause}. To settle it, {cure}.")
                if mark == "." and self._separator != ",":
                    self.warn(line, f"{cause}, but is read as decimal. To settle it, {cure}.")
        return values

    def _prepare(self, data: bytes) -> None:
        """Choose the separator, and keep the text in the form that `_blocks` splits."""
        lines = (line for line in io.BytesIO(data) if line.strip(b" \t,;\n"))
        lines = (line for line in lines if self.labelled or line[:2] not in (b"# ", b"% "))
        start = b"".join(itertools.islice(lines, _HEAD_ROWS)).decode()
        sample = re.sub(r'"[^"\n]*"', "q", start).rstrip("\n").split("\n")
        self._separator = _separator(sample, self._least) if self._kind == "text" else ","
        rows = [*sample, *re.sub(r'"[^"]*"', "q", start).split("\n")]  # a cell may span lines
        widths = sorted(len(row.split(self._separator.strip(" ") or None)) for row in rows)
        fields, most = widths[-1], _MOST_COLUMNS[self.indexed]
        # Each line is in `rows` twice, so the third widest is that of another line.
        if fields > 1000 and fields > 100 * widths[-3:][0]:
            raise ValueError(f"{self} has {fields:,} cells on one line; put each row on its own")
        if fields > most:
            cure = "" if self.indexed else ". If it is a matrix, give a row per entry"
            raise ValueError(f"{self} has {fields:,} columns, and at most {most:,} are read{cure}")
        self._fields, self._lines = fields + 2, data.count(b"\n") - 1
        if self._separator == " ":  # a comment's marker is no cell, as the comment may be a header
            data = re.sub(rb"\n([#%]+) +", rb"\n\1#", data).replace(b"\xc2\xa0", b" ")
        # The fast parser takes a separator of one character only.
        self._mark = self._separator.replace("::", "\x1f")
        data = data.replace(self._separator.encode(), self._mark.encode())
        data = data.replace(b"\n", f"{self._mark}{_END}\n".encode())
        self._data = self._mark.join(map(str, range(self._fields))).encode() + data

    def _blocks(self, rows: int) -> Iterator[tuple[Cells, NDArray[np.intp], NDArray[np.bool_]]]:
        """Yield so many rows at a time, with their widths and whether they are comments."""
        quoting = csv.QUOTE_NONE if self._separator == "::" else csv.QUOTE_MINIMAL  # as MovieLens
        line, separator = 1, r"\s+" if self._mark == " " else self._mark
        options = {"sep": separator, "usecols": range(self._fields), "quoting": quoting, **_AS_TEXT}
        try:
            for frame in pd.read_csv(io.BytesIO(self._data), chunksize=rows, **options):
                flat, raw = pd.factorize(frame.to_numpy().ravel(), size_hint=rows)
                codes, joined, is_end = flat.reshape(frame.shape), "".join(raw), raw == _END
                ends = is_end[codes]
                widths = np.where(ends.any(axis=1), ends.argmax(axis=1), self._fields)
                spans = np.ones(len(codes), np.int32)
                if "\n" in joined:  # inside quotes
                    spans += np.array([text.count("\n") for text in raw])[codes].sum(axis=1)
                    raw = [text.replace(self._mark + _END, "") for text in raw]
                if quoting == csv.QUOTE_NONE and '"' in joined:
                    raw = [re.sub(r'^"(.*)"\s*$', r"\1", text) for text in raw]
                texts = list(map(str.strip, np.where(is_end, "", np.asarray(raw, object))))
                block = Cells(line + spans.cumsum(dtype=np.int32) - spans, codes, texts)
                yield block, widths, self._comments(block)
                line += int(spans.sum())
        except pd.errors.ParserError as error:
            if not (row := re.search(r"inside string starting at row (\d+)", str(error))):
                raise ValueError(f"cannot read {self}: {error}") from error
            raise self.error(int(row[1]), "a quote is not closed") from None

    def _comments(self, block: Cells) -> NDArray[np.bool_]:
        """Mark the rows that start with "# ", or with "#" and are too short for data. "%" too."""
        starts = block.take([0]).map(lambda text: text.startswith(("#", "%")), bool)[:, 0]
        for row in np.flatnonzero(starts):
            cells = [block.texts[code] for code in block.codes[row]]
            short = cells[0][1:2] in " #%" or sum(map(bool, cells)) < self._least
            starts[row] = short and not self.labelled
        return starts

    def _first_rows(self) -> list[Row]:
        """Return the first rows of data that are not empty, and the comments among them."""
        head: list[Row] = []
        wanted = min(max(_BLOCK_CELLS // self._fields, 10), _HEAD_ROWS)
        for block, widths, comments in self._blocks(wanted):
            for at, codes in enumerate(block.codes.tolist()):
                cells = [block.texts[code] for code in codes]
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    line, comment = int(block.lines[at]), bool(comments[at])
                    head.append(Row(line, cells, comment, widths[at] > len(cells)))
                    wanted -= not comment
            if wanted <= 0:
                break
        return head


def _separator(sample: list[str], least: int) -> str:
    """Return the separator that makes the lines most like a table of at least so many columns."""
    half, needed = len(sample) / 2, max(least - 1, 1)
    splits = {mark: sum(line.count(mark) >= needed for line in sample) for mark in _SEPARATORS}
    wide = [mark for mark in _SEPARATORS if splits[mark] > half]
    if wide and wide[0] in ("::", "\t"):  # these never stand inside a cell
        return wide[0]
    if sum(bool(re.match(r" *\d+ +\d+ +[^\s,;|]", line)) for line in sample) > half:
        return " "  # two ids come first, so any other mark is inside a later cell
    if not wide:
        spaced = least > 1 and sum(len(line.split()) >= least for line in sample) > half
        commonest = max(_SEPARATORS, key=lambda s: (splits[s], sum(s in line for line in sample)))
        return " " if spaced else commonest
    if not any(re.search(r"(?<!\d),|,(?!\d)", line) for line in sample if wide[0] in line):
        wide = [wide[0], *(mark for mark in wide if mark != ",")]  # any commas are decimal

    def longest_run(mark: str) -> tuple[int, int]:
        runs = itertools.groupby(line.count(mark) for line in sample)
        return max((len(list(run)), count) for count, run in runs if count >= needed)

    return max(wide, key=longest_run)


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
        names = {at: self.first.at(at) if self.headed else "" for at in self.columns.values()}
        shown = {at: quoted(name) if name else f"column {at}" for at, name in names.items()}
        parts = ", ".join(f"{role} = {shown[at]}" for role, at in self.columns.items())
        return parts if all(names.values()) else f"{parts}, counted from 0"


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
    marks = "#% " if row.comment else ""
    cells = [" ".join(cell.lstrip(marks).split()) for cell in row.cells]
    exact = [at for at, cell in enumerate(cells) if cell == name]
    return exact or [at for at, cell in enumerate(cells) if cell.casefold() == name.casefold()]


def _single(table: Table, header: Row, role: str, places: list[int]) -> int:
    if len(places) > 1:
        rivals = " and ".join(quoted(header.at(place)) for place in places[:3])
        raise table.error(header.line, f"{rivals} could each be the {role}. {choose(role)}")
    return places[0]
