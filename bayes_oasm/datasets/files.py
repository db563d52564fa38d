"""Finding a data set's files in a folder or a zip, and turning a file or a DataFrame into text."""

import io
import math
import os
import re
import unicodedata
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeAlias

import charset_normalizer
import pandas as pd
from xopen import xopen

from bayes_oasm.datasets.cells import ITEM, TITLE, is_named
from bayes_oasm.runtime.status import DataWarning, warn
from bayes_oasm.runtime.system import PathLike, as_path, require_memory

Source: TypeAlias = PathLike | pd.DataFrame
File = Path | zipfile.Path

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f]")
_EXTRAS = {".parquet": "parquet", ".pq": "parquet", ".xlsx": "excel", ".xlsm": "excel"}
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]  # in order of preference
_LONGEST_LINE = 2**24  # bytes
_COPIES = 4  # of a file's bytes, while it is decoded
_DEEPEST = 3  # a mistaken path such as a home folder must not start a long search


class Text(NamedTuple):
    """A table's lines in UTF-8, with a line feed before the first and after each."""

    data: bytes
    kind: str  # what it came from: "text", "sheet" or "frame"
    labelled: bool  # the first line is known to be the header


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


def read_text(source: File | pd.DataFrame, encoding: str | None, indexed: bool) -> Text:
    """Return a table as delimited text, so that it means the same in whatever form it came."""
    if isinstance(source, pd.DataFrame):
        frame, kind = source, "frame"
    elif extra := _EXTRAS.get(Path(source.name).suffix.lower()):
        frame, kind = _read_frame(source, extra), "sheet" if extra == "excel" else "frame"
    else:
        return Text(_decoded(source, encoding).encode(), "text", False)
    # pandas numbers the columns of a table that has no header.
    labelled = kind == "frame" and (indexed or not isinstance(frame.columns, pd.RangeIndex))
    index = kind == "frame" and _has_ids_in_index(frame, indexed)
    frame = frame.set_axis(frame.columns.get_level_values(-1), axis=1)
    # pandas turns ids into floats beside a gap, and 7.0 is not the id 7.
    whole = {"float_format": lambda number: str(number).removesuffix(".0")}
    text = frame.to_csv(header=labelled, index=index, **whole)
    text = unicodedata.normalize("NFC", _CONTROL.sub(" ", text)).replace("\r", "")
    return Text(f"\n{text}".encode(errors="replace"), kind, labelled)


def _has_ids_in_index(frame: pd.DataFrame, indexed: bool) -> bool:
    if not indexed or frame.empty or frame.index.names != [None]:
        return any(name is not None and name not in frame.columns for name in frame.index.names)
    # An index of integers only numbers the rows, if the first column can hold the ids.
    first, name = frame.iloc[:, 0], str(frame.columns[0])
    values = first.dtype.kind in "fb" or first.isin([-1, 0, 1]).all() or is_named(name, TITLE)
    values |= first.dtype.kind in "iu" and not frame.index.equals(pd.RangeIndex(len(frame)))
    return frame.index.dtype.kind not in "iu" or (values and not is_named(name, f"id|{ITEM}"))


def _decoded(file: File, encoding: str | None) -> str:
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
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    text = f"\n{text}" if text.endswith("\n") else f"\n{text}\n"
    if odd := _CONTROL.search(text):
        line = text.count("\n", 0, odd.start())
        raise ValueError(
            f"{file}, line {line}: it has the control character {odd[0]!r}, so it is damaged or "
            "not a text file. Save it as CSV in UTF-8, or give --encoding (encoding= in Python)."
        )
    if re.match(r'\s*(\[\s*[\[{]|\{\s*"|<[?!])', text):
        raise ValueError(f"cannot read {file}: it is JSON, XML or HTML; save the table as CSV")
    if hint := re.match(r'\n"?sep=."?\n', text):  # Excel's
        text = f"\n\n{text[hint.end() :]}"
    text = re.sub(r"\n# .*", lambda comment: comment[0].replace('"', ""), text)  # it opens nothing
    # An accented id must match between files, however each spells the accent.
    return unicodedata.normalize("NFC", text)


def _read_frame(file: File, extra: str) -> pd.DataFrame:
    """Return a Parquet file's table, or the cells of a workbook's first sheet with a table."""
    data = io.BytesIO(_read_bytes(file))
    engine = "pyarrow" if extra == "parquet" else "openpyxl"
    try:
        with _reading(file):
            if extra == "parquet":
                return pd.read_parquet(data, engine=engine)
            cells = {"header": None, "dtype": object, "na_filter": False}
            book = pd.read_excel(data, sheet_name=None, engine=engine, **cells)
    except ImportError:
        raise ValueError(f"{file} needs {engine}: pip install '.[{extra}]' in a clone") from None
    filled = [name for name, sheet in book.items() if not sheet.empty] or list(book)[:1]
    name = next((name for name in filled if min(book[name].shape) > 1), filled[0])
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
