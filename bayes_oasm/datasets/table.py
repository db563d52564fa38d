"""The rows and cells of any table: delimited text, a sheet, a Parquet file or a DataFrame.

A table's first rows are at hand as lists of text, to find its header by. The columns that are then
asked for come as a code for each cell's text, so that the meaning of a text is worked out once
however often it occurs.
"""

from __future__ import annotations

import csv
import io
import itertools
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayes_oasm.datasets.cells import ITEM, TITLE, has_values, is_named, is_number, quoted
from bayes_oasm.datasets.files import File, contents, is_workbook
from bayes_oasm.reporting.text import counted
from bayes_oasm.runtime.checks import Bools, Integers
from bayes_oasm.runtime.status import DataWarning, warn
from bayes_oasm.runtime.system import require_memory

_SEPARATORS = ("::", "\t", ";", ",", "|")
_ATTRIBUTES = rb"""(?m)^([^"{\n]*[ \t,;|])\{(?:['"].*)?\} *$"""
_MARKER = re.compile(r"[#%]([ #%]+|$)")  # of a comment
_HEAD_ROWS = 200
_MOST_COLUMNS = {True: 1_000_000, False: 10_000}  # by whether there may be one for each item
_BLOCK_CELLS = 4_000_000
_CELL_BYTES = 32
_LONGEST_CELL = 2**24


class Row(NamedTuple):
    """One of a table's first rows. Its cells are stripped, and end with the last that is filled."""

    number: int  # from 0, and -1 for a DataFrame's labels
    cells: list[str]
    marked: bool = False  # like a comment
    padded: bool = False  # empty cells followed the last

    @property
    def width(self) -> int:
        """The number of cells."""
        return len(self.cells)

    @property
    def has_numbers(self) -> bool:
        """Whether any cell holds a number."""
        return any(map(is_number, self.cells))

    def at(self, column: int) -> str:
        """Return a cell, which is empty past the row's end."""
        return self.cells[column] if column < self.width else ""


class Cells(NamedTuple):
    """Some columns of a table. Cell (i, j) holds `texts[codes[i, j]]`, and is in row `rows[i]`."""

    table: Table
    rows: Integers
    codes: Integers
    texts: list[str]

    def column(self, place: int = 0) -> list[str]:
        """Return the texts of one column."""
        return [self.texts[code] for code in self.codes[:, place].tolist()]

    def take(self, columns: Sequence[int]) -> Cells:
        """Return some of the columns."""
        if len(columns) and list(columns) == [*range(columns[0], columns[-1] + 1)]:  # no copy
            return self._replace(codes=self.codes[:, columns[0] : columns[-1] + 1])
        return self._replace(codes=self.codes[:, columns])

    def select(self, rows: Bools | Integers | slice) -> Cells:
        """Return some of the rows."""
        return self._replace(rows=self.rows[rows], codes=self.codes[rows])

    def distinct(self) -> dict[int, str]:
        """Return the texts that occur, by their codes."""
        seen = np.zeros(len(self.texts), bool)
        seen[self.codes] = True
        return {code: self.texts[code] for code in np.flatnonzero(seen).tolist()}

    def map(self, function: Callable[[str], object], dtype: type) -> NDArray[Any]:
        """Return a function of every cell's text, called once for each different text."""
        values: NDArray[Any] = np.zeros(len(self.texts), dtype)
        distinct = self.distinct()
        values[list(distinct)] = list(map(function, distinct.values()))
        return values[self.codes]

    def first(self, marked: Bools) -> tuple[int, int, str]:
        """Return the row, the column and the text of the first cell that is marked."""
        row, column = np.unravel_index(marked.argmax(), self.codes.shape)
        return int(self.rows[row]), int(column), self.texts[self.codes[row, column]]

    def refuse(self, marked: Bools, cause: str) -> None:
        """Raise if any cell is marked. In `cause`, {text} stands for what the first one holds."""
        if marked.any():
            row, _, text = self.first(marked)
            raise self.table.error(row, cause.replace("{text}", quoted(text)))


class Table:
    """A file or a DataFrame.

    A row of data has at least `least` cells. The table is `indexed` if its rows have ids, which a
    DataFrame may keep in its index. `name` is what messages call a DataFrame. In a list of
    `edges`, the attributes that NetworkX writes are left out, since they may hold any separator.
    """

    def __init__(
        self,
        source: File | pd.DataFrame,
        least: int,
        encoding: str | None = None,
        decimal: str | None = None,
        *,
        indexed: bool = False,
        name: str = "the DataFrame",
        edges: bool = False,
    ) -> None:
        self.indexed, self.decimal, self._least = indexed, decimal, least
        if isinstance(source, pd.DataFrame):
            self.name, data, is_sheet = name, source, False
        else:
            self.name, data, is_sheet = str(source), contents(source, encoding), is_workbook(source)
        self._grid: _Text | _Frame
        if isinstance(data, bytes):
            data = re.sub(_ATTRIBUTES, rb"\1", data) if edges and b"{" in data else data
            self._grid = _Text(data, self.name, least, _MOST_COLUMNS[indexed])
        else:
            self._grid = _Frame(data, indexed, is_sheet)
        self.separator, self.labelled = self._grid.separator, self._grid.labels is not None
        self.head = self._first_rows()
        self.plain = [row for row in self.head if not row.marked]
        if not self.plain:
            raise ValueError(f"{self} is empty")
        self.width = statistics.median_high(row.width for row in self.plain)

    def __str__(self) -> str:
        return self.name

    def place(self, row: int) -> str:
        """Return what a message calls a row."""
        return self._grid.place(int(row))

    def error(self, row: int, cause: str) -> ValueError:
        """Return an error that names the table and the row."""
        return ValueError(f"{self}, {self.place(row)}: {cause}")

    def warn(self, row: int, cause: str) -> None:
        """Warn, naming the table and the row."""
        warn(str(self.error(row, cause)), DataWarning)

    def refuse_repeats(self, header: Row, names: list[str]) -> None:
        """Raise if the header has one of those names twice."""
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise self.error(header.number, f"the header has {quoted(repeated[0])} more than once")

    def body(self, first: Row, columns: Sequence[int], headed: bool, ragged: bool = False) -> Cells:
        """Return some columns of the rows of data, from `first` on or below it if it is the header.

        Empty rows, comments and copies of the header are left out. Each row must be as wide as
        `first`, unless the table is `ragged`: then it need only have those columns, and no more
        than a header names.
        """
        width, wanted = max(first.width, max(columns) + 1), sorted({0, *columns})
        least = max(columns) + 1 if ragged else width
        cells, filled, reach = self._read(wanted)
        kept = (filled > 0) & (cells.rows >= first.number + headed)
        wrong = (reach > width) & (headed or not ragged)
        if (short := kept & (reach < least)).any():  # or its last cells are only empty
            wrong |= short & (self._grid.widths < least)
        if self._grid.has_comments:
            kept &= ~self._comments(cells, kept, filled < self._least, wrong)
        if (wrong := wrong & kept).any():
            has = counted(int(self._grid.widths[row := int(wrong.argmax())]), "cell")
            raise self.error(row, f"it has {has}, but {self.place(first.number)} has {width}")
        places = np.searchsorted(wanted, columns).tolist()
        if headed:
            kept &= ~self._headers(cells.take(places), kept, [first.at(at) for at in columns])
        if not kept.any():
            raise ValueError(f"{self} has a header but no rows")
        last = len(kept) - 1 - int(kept[::-1].argmax())
        if re.fullmatch("(?i)(grand )?(totals?|sum):?", text := cells.texts[cells.codes[last, 0]]):
            cure = "Remove it or, if it is data, move it up"
            raise self.error(last, f"the last row, {text!r}, may sum those above. {cure}.")
        return cells.select(kept).take(places)

    def blank_rows(self, header: Row) -> Integers:
        """Return the rows below a header that have all its cells, and nothing in any."""
        cells, filled, _ = self._read([0])
        whole = self._grid.widths[: len(filled)] >= header.width
        return cells.rows[(filled == 0) & whole & (cells.rows > header.number)]

    def beside(self, cells: Cells, column: int) -> Cells:
        """Return another column of the same rows."""
        whole, _, _ = self._read([column])
        return whole.select(cells.rows)

    def _read(self, columns: list[int]) -> tuple[Cells, Integers, Integers]:
        """Return those columns of all rows, each row's number of filled cells, and its last one."""
        most, end = len(self._grid), 0
        size = f"{self}, with {most:,} lines of {len(columns):,} cells,"
        require_memory(size, _CELL_BYTES * most * len(columns))
        known: dict[str, int] = {"": 0}
        codes = np.empty((most + 1, len(columns)), np.int32, "F")  # the last line may not end
        counts, reach = np.empty((2, most + 1), np.int32)
        for raw, texts, filled in self._grid.blocks(columns):
            block = slice(end, end := end + len(raw))
            codes[block] = np.array([known.setdefault(text, len(known)) for text in texts])[raw]
            filled[:, columns] = codes[block] > 0
            counts[block] = filled.sum(axis=1)
            reach[block] = filled.shape[1] - filled[:, ::-1].argmax(axis=1)
        cells = Cells(self, np.arange(end, dtype=np.int32), codes[:end], list(known))
        return cells, counts[:end], reach[:end]

    def _comments(self, cells: Cells, kept: Bools, sparse: Bools, misshapen: Bools) -> Bools:
        """Mark the comments. A row that only starts like one, as "# 1 hit" does, is data.

        Such a row has the table's shape, has values wherever the others do, and is not one of them
        that was commented out.
        """
        start = cells.take([0])
        starts = kept & start.map(lambda text: text.startswith(("#", "%")), bool)[:, 0]
        if not starts.any():
            return starts
        marked = starts & start.map(_MARKER.match, bool)[:, 0]
        others = cells.select(kept & ~marked)
        ids = set(others.take([0]).distinct().values())
        numbered = bool(ids) and not any(map(_has_letters, ids))

        def is_commented_out(text: str) -> bool:
            rest = _MARKER.sub("", text, count=1)
            return rest in ids or (numbered and not _has_letters(rest)) or not rest

        own = cells.select(marked)
        is_word = [x.map(_is_word, bool)[:, 1:] for x in (own, others.select(slice(_HEAD_ROWS)))]
        unlike = (is_word[0] & ~is_word[1].any(axis=0) & bool(ids)).any(axis=1)
        comments = starts & sparse
        comments[marked] |= (
            misshapen[marked] | unlike | own.take([0]).map(is_commented_out, bool)[:, 0]
        )
        return comments

    def _headers(self, cells: Cells, kept: Bools, names: list[str]) -> Bools:
        """Mark the copies of the header that joining files leaves."""
        if not all(len(name) > 1 and _is_word(name) for name in names):
            return np.zeros_like(kept)
        folded = {name.casefold(): place for place, name in enumerate(names)}
        copies = kept & cells.map(lambda text: text.casefold() in folded, bool).all(axis=1)
        places = cells.select(copies).map(lambda text: folded[text.casefold()], np.int32)
        if (mixed := (places != np.arange(len(names))).any(axis=1)).any():
            raise self.error(cells.rows[copies][mixed][0], "a second header has another order")
        return copies

    def _first_rows(self) -> list[Row]:
        """Return the first rows that are not empty, with any comments among them."""
        head: list[Row] = []
        wanted = min(max(_BLOCK_CELLS // 4 // self._grid.fields, 10), _HEAD_ROWS)
        for number, texts in enumerate(self._grid.rows(), -self.labelled):
            # pandas names a column that has no name.
            cells = ["" if re.fullmatch(r"Unnamed: [\d.]+", text) else text for text in texts]
            while cells and not cells[-1]:
                cells.pop()
            if not cells:
                continue
            marked = self._grid.has_comments and cells[0].startswith(("#", "%"))
            marked &= bool(_MARKER.match(cells[0])) or sum(map(bool, cells)) < self._least
            if marked and self.separator == " " and not cells[0].strip("#%"):
                cells[:2] = ["".join(cells[:2])]  # the marker is no cell of a header
            head.append(Row(number, cells, marked, len(texts) > len(cells)))
            if (wanted := wanted - (not marked)) == 0:
                break
        return head


def _is_word(text: str) -> bool:
    return bool(text) and not has_values([text])


def _has_letters(text: str) -> bool:
    """Tell an id from a number or a time, whose only letters are T and Z."""
    return bool(re.search(r"[^\W\dTZ]", text))


# Some rows: codes for the wanted cells, the codes' texts, and which of all cells are filled.
_Block = tuple[Integers, list[str], Bools]


class _Text:
    """Delimited text. pandas splits it quickly, and `csv` tells what pandas does not."""

    labels, has_comments = None, True

    def __init__(self, data: bytes, name: str, least: int, most_columns: int) -> None:
        if b"#" in data:  # a lone quote in a comment opens nothing
            data = re.sub(rb"(?m)^# .*", _without_lone_quote, data)
        lines = (line for line in io.BytesIO(data) if line.strip(b" \t,;\n"))
        lines = (line for line in lines if line[:2] not in (b"# ", b"% "))
        start = b"".join(itertools.islice(lines, _HEAD_ROWS)).decode()
        sample = re.sub(r'"[^"\n]*"', "q", start).rstrip("\n").split("\n")
        self._name, self.separator = name, _separator(sample, least)
        rows = [*sample, "", *re.sub(r'"[^"]*"', "q", start).split("\n")]  # a cell may span lines
        widths = sorted(len(row.split(self.separator.strip(" ") or None)) for row in rows)
        # Each line is in `rows` twice, so the third widest is that of another line.
        if (widest := widths[-1]) > 1000 and widest > 100 * widths[-3:][0]:
            raise ValueError(f"{name} has {widest:,} cells on one line; put each row on its own")
        if widest > most_columns:
            raise ValueError(
                f"{name} has {widest:,} columns, and at most {most_columns:,} are read. If it is a "
                "matrix, give a row per entry"
            )
        self.fields = widest + 2  # pandas drops any further cells in silence
        if self.separator == " ":
            data = data.replace(b"\xc2\xa0", b" ").replace(b"\t", b" ")
        delimiter, quoting = self.separator, csv.QUOTE_MINIMAL
        if self.separator == "::":  # as MovieLens writes it. A delimiter is one character.
            data, delimiter, quoting = data.replace(b"::", b"\x1f"), "\x1f", csv.QUOTE_NONE
        self._dialect: dict[str, Any] = {
            "delimiter": delimiter,
            "quoting": quoting,
            "skipinitialspace": True,
        }
        self._data = f"{delimiter.join(map(str, range(self.fields)))}\n".encode() + data

    def __len__(self) -> int:
        return self._data.count(b"\n") - 1

    @cached_property
    def widths(self) -> Integers:
        """Each row's number of cells, empty or not."""
        return np.fromiter(map(len, self._records()), np.int32)

    def place(self, row: int) -> str:
        before = itertools.islice(self._records(), row)
        return f"line {1 + sum(1 + ''.join(cells).count(chr(10)) for cells in before)}"

    def rows(self) -> Iterator[list[str]]:
        return map(self._cleaned, self._records())

    def blocks(self, columns: list[int]) -> Iterator[_Block]:
        # Other columns keep one byte, since text for each cell would take most of the time.
        others = np.setdiff1d(np.arange(self.fields), columns)
        types = dict.fromkeys(map(str, others), "S1") | dict.fromkeys(map(str, columns), "O")
        options: dict[str, object] = {
            "na_filter": False,
            "index_col": False,
            "skip_blank_lines": False,
        }
        options |= {"usecols": range(self.fields), "dtype": types, **self._dialect}
        rows = max(_BLOCK_CELLS // self.fields, 100)
        try:
            for frame in pd.read_csv(io.BytesIO(self._data), chunksize=rows, **options):
                codes, texts = pd.factorize(frame.iloc[:, columns].to_numpy().ravel("F"))
                filled = np.zeros(frame.shape, bool, "F")
                filled[:, others] = frame.iloc[:, others].to_numpy("S1").view(np.uint8) > ord(" ")
                yield codes.reshape(len(columns), -1).T, self._cleaned(texts), filled
        except pd.errors.ParserError as error:
            if not (row := re.search(r"inside string starting at row (\d+)", str(error))):
                raise ValueError(f"cannot read {self._name}: {error}") from error
            place = self.place(int(row[1]) - 1)
            raise ValueError(f"{self._name}, {place}: a quote is not closed") from None

    def _records(self) -> Iterator[list[str]]:
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
        lines = io.TextIOWrapper(io.BytesIO(self._data), "utf-8", newline="\n")
        try:
            yield from itertools.islice(csv.reader(lines, **self._dialect), 1, None)
        except csv.Error as error:
            raise ValueError(f"cannot read {self._name}: {error}. Is a quote not closed?") from None

    def _cleaned(self, texts: Sequence[str]) -> list[str]:
        if self.separator == "::":
            texts = [re.sub(r'^"(.*)"\s*$', r"\1", text) if '"' in text else text for text in texts]
        return list(map(str.strip, texts))


def _without_lone_quote(comment: re.Match[bytes]) -> bytes:
    return comment[0].replace(b'"', b"") if comment[0].count(b'"') % 2 else comment[0]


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


class _Frame:
    """A DataFrame or a sheet, whose values mean what they would as text."""

    separator = None

    def __init__(self, frame: pd.DataFrame, indexed: bool, is_sheet: bool) -> None:
        self.has_comments = self._is_sheet = is_sheet
        # pandas numbers the columns of a table that has no header.
        labelled = not is_sheet and (indexed or not isinstance(frame.columns, pd.RangeIndex))
        names = list(frame.columns.get_level_values(-1))
        self._columns = [column for _, column in frame.items()]
        if not is_sheet and _has_ids_in_index(frame, indexed):
            names[:0] = frame.index.names
            self._columns[:0] = [column for _, column in frame.index.to_frame(index=False).items()]
        self.labels = list(map(_as_text, names)) if labelled else None
        self.fields, self._length = max(len(names), 1), len(frame)

    def __len__(self) -> int:
        return self._length

    @property
    def widths(self) -> Integers:
        return np.full(self._length, self.fields)

    def place(self, row: int) -> str:
        """A DataFrame's rows count from 0, as for `iloc`."""
        return "header" if row < 0 else f"row {row + self._is_sheet}"

    def rows(self) -> Iterator[list[str]]:
        if self.labels is not None:
            yield self.labels
        for values in zip(*self._columns, strict=True):
            yield list(map(_as_text, values))

    def blocks(self, columns: list[int]) -> Iterator[_Block]:
        codes, texts = np.zeros((self._length, len(columns)), np.int32, "F"), list[str]()
        for place, column in enumerate(self._columns[at] for at in columns):
            if column.dtype == object:  # whose values may be lists, or equal as 1 and True are
                column = column.map(_as_text)
            own, values = pd.factorize(column, use_na_sentinel=False)
            codes[:, place] = own + len(texts)
            texts += map(_as_text, np.asarray(values))
        yield codes, texts, np.column_stack([column.notna() for column in self._columns])


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return unicodedata.normalize("NFC", re.sub(r"[\x00-\x08\x0e-\x1f]", " ", value)).strip()
    if pd.isna(value) is True:
        return ""
    # pandas turns ids into floats beside a gap.
    return str(value).removesuffix(".0") if isinstance(value, float | np.floating) else str(value)


def _has_ids_in_index(frame: pd.DataFrame, indexed: bool) -> bool:
    if not indexed or frame.empty or frame.index.names != [None]:
        return any(name is not None and name not in frame.columns for name in frame.index.names)
    # An index of integers only numbers the rows, if the first column can hold the ids.
    first, name = frame.iloc[:, 0], str(frame.columns[0])
    values = first.dtype.kind in "fb" or first.isin([-1, 0, 1]).all() or is_named(name, TITLE)
    values |= first.dtype.kind in "iu" and not frame.index.equals(pd.RangeIndex(len(frame)))
    return frame.index.dtype.kind not in "iu" or (values and not is_named(name, f"id|{ITEM}"))
