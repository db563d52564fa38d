"""The one reader of delimited text, as people and spreadsheets save it."""

import codecs
import csv
import gzip
import io
import itertools
import re
import statistics
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bayes_oasm._base.system import require_memory
from bayes_oasm._base.warnings import DataWarning, warn
from bayes_oasm.datasets._folders import Place

_SEPARATORS = ("::", "\t", ";", ",", "|")
_LINE = re.compile(r"([^\r\n]*)(?:\r*\n|\r|\Z)")
_COPIES = 3  # of a file's bytes, while it is decoded


class Row(NamedTuple):
    """A row's stripped cells, and its line in the file."""

    line: int
    cells: list[str]
    comment: bool
    separator: str

    @property
    def width(self) -> int:
        """The number of cells up to the last that is not empty."""
        return max(place for place, cell in enumerate(self.cells) if cell) + 1


def read_rows(path: Place, columns: int, cell_bytes: int = 32) -> Iterator[Row]:
    """Yield the rows that are not empty, split by the separator that gives at least `columns`.

    A line that starts with "# " is a comment. So is one that starts with "#" or "%" and has too
    few cells to be a row. The file is refused if `cell_bytes` for each cell do not fit in memory.
    """
    text = _decode(path)
    filled = (line for line in _lines(text) if line.strip(" \t,;") and line[:2] not in ("# ", "% "))
    sample = [re.sub(r'"[^"]*"', "q", line) for line in itertools.islice(filled, 200)]
    separator = _separator(sample, columns)
    lines = max(text.count("\n"), text.count("\r"))
    width = statistics.median_low(
        [len(s.split(separator.strip(" ") or None)) for s in sample] or [1]
    )
    require_memory(f"{path}, with {lines:,} lines of {width:,} cells,", cell_bytes * lines * width)
    try:
        for number, cells in _split(_lines(text), separator):
            if any(cells):
                comment = cells[0].startswith(("#", "%")) and (
                    cells[0][1:2] in " #%" or sum(map(bool, cells)) < columns
                )
                yield Row(number, cells, comment, separator)
    except _QuoteError as error:
        raise ValueError(f"{path}, line {error}: a quote is not closed") from None


def body(path: Place, rows: Iterator[Row], first: Row) -> Iterator[Row]:
    """Yield the rows that are not comments. Each must be as wide as `first`."""
    width, last = first.width, first
    for row in rows:
        if row.comment:
            continue
        if len(row.cells) != width and (len(row.cells) < width or any(row.cells[width:])):
            count = f"{row.width} cell{'s' * (row.width > 1)}"
            raise error_at(path, row, f"it has {count}, but line {first.line} has {width}")
        yield (last := row)
    if last.cells[0].lower().rstrip(":") in ("total", "totals", "sum", "grand total"):
        cause = f"{last.cells[0]!r} is read as data. If it sums the rows above, remove it."
        warn(str(error_at(path, last, cause)), DataWarning)


def error_at(path: Place, row: Row, cause: str) -> ValueError:
    """Return an error that names the file and the line."""
    return ValueError(f"{path}, line {row.line}: {cause}")


class _QuoteError(Exception):
    """Holds the line on which the row with the open quote starts."""


def _read(path: Place) -> bytes:
    try:
        if path.is_dir():
            raise ValueError(f"cannot read {path}: it is a folder; name the file in it")
        size = path.stat().st_size if isinstance(path, Path) else _unpacked_size(path)
        require_memory(f"reading {path}", _COPIES * size)
        raw = path.read_bytes()
        return _gunzip(path, raw) if raw.startswith(b"\x1f\x8b") else raw
    except FileNotFoundError:
        raise ValueError(f"cannot read {path}: there is no such file") from None
    # zipfile raises RuntimeError for a password, or for a method that it lacks.
    except (OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile) as error:
        cause = "it needs a password" if "encrypted" in str(error) else error
        raise ValueError(f"cannot read {path}: {cause}") from error


def _unpacked_size(path: zipfile.Path) -> int:
    return path.root.getinfo(path.at).file_size


def _gunzip(path: Place, raw: bytes) -> bytes:
    # The trailer holds the size only modulo 4 GiB, and anything at all if the file is cut short.
    unpacked = io.BytesIO()
    with gzip.open(io.BytesIO(raw)) as file:
        while unpacked.write(file.read(2**26)):
            require_memory(f"unpacking just the start of {path}", _COPIES * unpacked.tell())
    return unpacked.getvalue()


def _decode(path: Place) -> str:
    raw = _read(path)
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings: tuple[str, ...] = ("utf-16",)
    else:
        encodings = ("utf-8-sig", "cp1252", "latin-1")
    for encoding in encodings:
        try:
            text = raw.decode(encoding).removesuffix("\x1a")
        except UnicodeDecodeError:
            continue
        if not (odd := re.search(r"[\x00-\x08\x0e-\x1f]", text)):
            # An accented id must match between files, however each spells the accent.
            return unicodedata.normalize("NFC", text)
        if (line := text.count("\n", 0, odd.start()) + 1) > 1:
            cause = f"it has the control character {odd[0]!r}, so it is not a text file"
            raise ValueError(f"{path}, line {line}: {cause}")
    raise ValueError(f"cannot read {path}: it is not a text file; save it as CSV in UTF-8")


def _lines(text: str) -> Iterator[str]:
    hint = re.match(r'"?sep=."?(?=[\r\n])', text)  # Excel's
    return (line[1] for line in _LINE.finditer(text, hint.end() if hint else 0))


def _separator(sample: list[str], columns: int) -> str:
    """Return the separator that splits most lines widely enough and most evenly, or a space."""
    least, half = max(columns - 1, 1), len(sample) / 2
    splits = {s: sum(line.count(s) >= least for line in sample) for s in _SEPARATORS}
    if wide := [s for s in _SEPARATORS if splits[s] > half]:
        if wide[0] in ("::", "\t"):  # these never stand inside a cell
            return wide[0]
        inner = (line for line in sample if wide[0] in line)
        if not any(re.search(r"(?<!\d),|,(?!\d)", line) for line in inner):
            wide = [wide[0], *(s for s in wide if s != ",")]  # any commas are decimal
        return max(wide, key=lambda s: _longest_run([line.count(s) for line in sample], least))
    spaced = sum(len(line.split()) >= columns for line in sample)
    best = max(_SEPARATORS, key=lambda s: (splits[s], sum(s in line for line in sample)))
    return " " if spaced > half and columns > 1 else best


def _longest_run(counts: list[int], least: int) -> tuple[int, int]:
    """Return the most lines in a row with the same count of a separator, and that count."""
    runs = itertools.groupby(counts)
    return max((len(list(run)), count) for count, run in runs if count >= least)


def _split(lines: Iterator[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    if separator != "::":
        return _split_quoted(lines, separator)
    # MovieLens quotes nothing in these files, and a title may start with a quote.
    return enumerate(([_bare(cell.strip()) for cell in line.split("::")] for line in lines), 1)


def _bare(cell: str) -> str:
    return cell[1:-1].strip() if len(cell) > 1 and cell[0] == '"' == cell[-1] else cell


def _split_quoted(lines: Iterator[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    # A quote in a comment opens nothing, and `csv` needs line ends to keep them inside quotes.
    source = (f"{s.replace(chr(34), '') if s[:2] == '# ' else s}\n" for s in lines)
    if separator == " ":
        # A comment's marker is no cell, which matters when the comment is the header.
        source = (" ".join(re.sub(r"^([#%]+) +", r"\1#", line).split()) + "\n" for line in source)
    # The mark at the end is a row of its own unless an open quote swallows it.
    end = "\x1f"
    reader = csv.reader(itertools.chain(source, end), delimiter=separator, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            if cells and cells[-1].endswith(end) and cells != [end]:
                raise _QuoteError(number)
            yield number, [cell.strip() for cell in cells]  # the mark counts as white space
            number = reader.line_num + 1
    except csv.Error:
        raise _QuoteError(number) from None
