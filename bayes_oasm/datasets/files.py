"""Finding a data set's files in a folder or a zip, and opening one as text or as a DataFrame."""

import io
import math
import os
import re
import unicodedata
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import charset_normalizer
import pandas as pd
from xopen import xopen

from bayes_oasm.runtime.status import DataWarning, warn
from bayes_oasm.runtime.system import PathLike, as_path, require_memory

Source: TypeAlias = PathLike | pd.DataFrame
File = Path | zipfile.Path

_NO_CONTROL = bytes([*range(0x09, 0x0E), *range(0x20, 0x100)])
_EXTRAS = {".parquet": "parquet", ".pq": "parquet", ".xlsx": "excel", ".xlsm": "excel"}
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]  # in order of preference
_LONGEST_LINE = 2**24  # bytes
_COPIES = 4  # of a file's bytes, while it is decoded
_DEEPEST = 3  # a mistaken path such as a home folder must not start a long search


@contextmanager
def opened(source: Source) -> Iterator[File | pd.DataFrame]:
    """Provide a zip as a folder, or as its file if it holds only one, and all else as it is."""
    if isinstance(source, pd.DataFrame):
        yield source
        return
    path = as_path(source)
    # Looking into a pipe would use up its start.
    if path.suffix.lower() in _EXTRAS or not (os.path.isfile(path) and zipfile.is_zipfile(path)):
        yield path
        return
    with _reading(path):
        archive = zipfile.ZipFile(path)
    with archive:
        if {"[Content_Types].xml", "content.xml"} & set(archive.namelist()):
            raise ValueError(f"cannot read {path}: it is a workbook; save it as .xlsx or CSV")
        files = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MAC)", name)]
        yield zipfile.Path(archive, files[0] if len(files) == 1 else "")


def parent(file: File) -> File:
    """Return the folder that holds a file. The top of a zip or a disk is its own parent."""
    if isinstance(file, Path):
        return file.absolute().parent
    return zipfile.Path(file.root, re.sub(r"[^/]*/?$", "", file.at, count=1))


def find(folder: File, pattern: str, depth: int = _DEEPEST) -> list[File]:
    """Return the files nearest the top whose name matches, without hidden ones."""
    level = [folder]
    for _ in range(depth + 1):
        with _reading(folder):
            inside: list[File] = [entry for one in level for entry in one.iterdir()]
        inside = [entry for entry in inside if not entry.name.startswith((".", "__MACOSX"))]
        if found := [entry for entry in inside if matches(entry, pattern)]:
            return sorted(found, key=str)
        level = [entry for entry in inside if entry.is_dir()]
    return []


def matches(file: File, pattern: str) -> bool:
    """Tell whether a file has such a name, in any letter case and compressed or not."""
    return bool(re.fullmatch(rf"(?i)({pattern})(\.(gz|bz2|xz|zst))?", file.name)) and file.is_file()


def only(folder: File, found: list[File], what: str) -> File:
    """Return the one file that was found."""
    if not found:
        raise ValueError(f"cannot read {folder}: it is a folder or zip with no {what}; name a file")
    if len(found) > 1:
        raise ValueError(f"{folder} holds both {found[0]} and {found[1]}; name one")
    return found[0]


def is_workbook(file: File) -> bool:
    """Tell whether a file is one, by its ending."""
    return _extra(file) == "excel"


def contents(file: File, encoding: str | None) -> bytes | pd.DataFrame:
    """Return a Parquet file's table, a sheet's cells, or text as UTF-8 with line feeds."""
    if (extra := _extra(file)) is None:
        return _text(file, encoding)
    data = io.BytesIO(_read_bytes(file))
    engine = "pyarrow" if extra == "parquet" else "openpyxl"
    try:
        with _reading(file):
            if extra == "parquet":
                return pd.read_parquet(data, engine=engine)
            cells = {"header": None, "dtype": object, "keep_default_na": False, "na_values": [""]}
            book = pd.read_excel(data, sheet_name=None, engine=engine, **cells)
    except ImportError:
        raise ValueError(f"{file} needs {engine}: pip install '.[{extra}]' in a clone") from None
    return _sheet(file, book)


def _extra(file: File) -> str | None:
    return _EXTRAS.get(Path(file.name).suffix.lower())


def _text(file: File, encoding: str | None) -> bytes:
    data = _read_bytes(file)
    if encoding is None:
        # With no threshold, no encoding is ruled out because the text looks unlike prose.
        found = charset_normalizer.from_bytes(
            data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
        )
        encoding = min((match.encoding for match in found), key=_ENCODINGS.index)
        del found
    with _reading(file):
        text = data.decode(encoding).removeprefix("\ufeff").removesuffix("\x1a")
    del data
    # An accented id must match between files, however each spells the accent.
    data = unicodedata.normalize("NFC", text).encode()
    del text
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if odd := data.translate(None, _NO_CONTROL)[:1]:
        line = 1 + data.count(b"\n", 0, data.index(odd))
        raise ValueError(
            f"{file}, line {line}: it has the control character {odd.decode()!r}, so it is damaged "
            "or not a text file. Save it as CSV in UTF-8, or give --encoding (encoding= in Python)."
        )
    if re.match(rb'\s*(\[\s*[\[{]|\{\s*"|<[?!])', data):
        raise ValueError(f"cannot read {file}: it is JSON, XML or HTML; save the table as CSV")
    hint = re.match(rb'"?sep=."?(?=\n)', data)  # Excel's
    return data[hint.end() :] if hint else data


def _sheet(file: File, book: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Return the first sheet with a table, unless that table goes on in another."""

    def headings(sheet: pd.DataFrame) -> set[frozenset[object]]:
        rows = (row.dropna() for _, row in sheet.head(10).iterrows())
        return {frozenset(row) for row in rows if len(row) > 1 and set(map(type, row)) == {str}}

    filled = [name for name, sheet in book.items() if not sheet.empty] or list(book)[:1]
    name = next((name for name in filled if min(book[name].shape) > 1), filled[0])
    for other in filled:
        if other != name and headings(book[other]) & headings(book[name]):
            raise ValueError(
                f"{file} has the same header in the sheets {name!r} and {other!r}. Save the rows "
                "to read as a file of one sheet, or pass them as a DataFrame"
            )
    if len(filled) > 1:
        warn(f"{file} has {len(filled)} sheets, and only {name!r} is read", DataWarning)
    return book[name]


def _read_bytes(file: File) -> bytes:
    """Return a file's bytes, unpacked. Too much, or too long a line, is refused on the way."""
    if isinstance(file, zipfile.Path) and file.is_dir():
        raise ValueError(f"cannot read {file.root.filename}: the zip must hold one file; unpack it")
    with _reading(file):
        if file.is_dir():
            raise ValueError("it is a folder; name the file in it")
        if isinstance(file, zipfile.Path):
            size, stream = file.root.getinfo(file.at).file_size, file.open("rb")
        else:
            # Given a stream with no name, xopen goes by the content, whatever the file's ending.
            size, stream = file.stat().st_size, os.fdopen(os.open(file, os.O_RDONLY), "rb")
        data = io.BytesIO()
        with stream, xopen(stream, "rb", threads=0) as unpacked:
            while piece := unpacked.read(_LONGEST_LINE):
                if len(piece) == _LONGEST_LINE and b"\n" not in piece and b"\r" not in piece:
                    raise ValueError("a line is longer than 16 MiB; put each row on its own line")
                data.write(piece)
                require_memory("its text", _COPIES * max(size, data.tell()))
    return data.getvalue()


@contextmanager
def _reading(file: File) -> Iterator[None]:
    """Name the file in any error. Each library that unpacks or parses has its own kinds."""
    try:
        yield
    except FileNotFoundError:
        raise ValueError(f"cannot read {file}: there is no such file") from None
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        cause = "it needs a password" if "encrypted" in str(error) else str(error)[:200]
        raise ValueError(f"cannot read {file}: {cause}") from error
