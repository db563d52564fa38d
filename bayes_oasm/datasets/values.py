"""Columns of a table as ids, numbers, states or times. A cell that is none is refused by place."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayes_oasm.datasets.cells import (
    MISSING,
    answer_in,
    is_amount,
    is_grouped,
    is_number,
    is_skip,
    loose,
    number_in,
    quoted,
)
from bayes_oasm.datasets.table import Cells
from bayes_oasm.runtime.checks import Bools, Floats, Integers
from bayes_oasm.runtime.status import DataWarning, warn

_FEW_HITS = 10  # so many may well come without a miss
_SHORT_DATE = re.compile(r"^(\d\d?)([./-])(\d\d?)\2(\d{4}|\d\d)\b")
_YEAR_MONTH_DAY = "Write the dates as in 2024-02-01 13:05"


def gaps(cells: Cells) -> Bools:
    """Return which cells hold nothing."""
    return cells.map(MISSING.__contains__, bool)


def ids(cells: Cells, what: str) -> tuple[Integers, list[str]]:
    """Return each cell's position among the ids, and the ids: by value if all are numbers."""
    texts = set(cells.distinct().values())
    if not MISSING.isdisjoint(texts):
        cells.refuse(gaps(cells), f"the {what} is missing")
    whole = {text: bare if (bare := _whole(text)) in texts else text for text in texts}
    values = {key: number_in(key) for key in sorted(set(whole.values()))}
    words = [key for key, value in values.items() if value is None]
    keys = list(values) if words else sorted(values, key=lambda key: values[key] or 0)
    # Any text makes a new id, so a slip would otherwise pass unseen. An ISBN may end in X.
    if 0 < len(words) <= 0.2 * len(keys) and not re.fullmatch(r"\d{9}X", words[0]):
        cause = f"{quoted(words[0])} counts as a {what}, among numbered ones"
        warn(f"{cells.table}: {cause}", DataWarning)
    seen: dict[float | str, str] = {}
    if key := next((key for key in keys if seen.setdefault(loose(key), key) != key), None):
        both = f"{quoted(seen[loose(key)])} and {quoted(key)}"
        warn(f"{cells.table}: ids are text, so {both} are two, not one {what}", DataWarning)
    places = {key: place for place, key in enumerate(keys)}
    return cells.map(lambda text: places[whole[text]], np.int32), keys


def _whole(text: str) -> str:
    """Return 12 for 12.0 and 1.2E+01, as programs write an id that they took for a number."""
    if re.fullmatch(r"-?\d{1,15}\.0|\d(\.\d+)?[eE]\+\d\d?", text) and not float(text) % 1:
        return text.removesuffix(".0") if text.endswith(".0") else str(int(float(text)))
    return unicodedata.normalize("NFKC", text) if text.isdecimal() else text


def unique_ids(cells: Cells, hint: str) -> list[str]:
    """Return a column's ids, of which none may be missing or repeated."""
    cells.refuse(gaps(cells), f"the id is missing{hint}")
    if (again := pd.Index(codes := cells.codes[:, 0]).duplicated()).any():
        earlier = cells.table.place(cells.rows[np.argmax(codes == codes[again][0])])
        cells.refuse(again, f"{{text}} is on {earlier} too{hint}")
    return cells.column()


def numbers(cells: Cells, names: Sequence[str]) -> Floats:
    """Return the cells' numbers. `names` says what each column is, for messages."""
    table = cells.table
    decimal, cure = table.decimal, "give --decimal . or --decimal , (decimal= in Python)"
    if table.separator is None:
        decimal, cure = None, "store it as a number"
    values = cells.map(lambda text: number_in(text, decimal), float)
    if (wrong := np.isnan(values)).any():
        row, column, text = cells.first(wrong)
        if decimal:
            hint = f" with the decimal mark {decimal!r}"
        elif is_grouped(text):
            hint = f"; {cure}"
        else:
            hint = "; write it without units" if is_amount(text) else ""
        raise table.error(row, f"{names[column]} {quoted(text)} is not a finite number{hint}")
    texts = [] if decimal else list(cells.distinct().values())
    marked = {mark: [text for text in texts if mark in text] for mark in ".,"}
    for mark, found in marked.items():
        # One number such as 0.5 shows that the mark is decimal throughout the file.
        if not found or not all(map(is_grouped, found)):
            continue
        usual = table.separator in (",", None) if mark == "." else table.separator == ";"
        if usual and not all(marked.values()):
            continue
        row, column, text = cells.first(cells.map(found[0].__eq__, bool))
        cause = f"{names[column]} {text!r} is ambiguous: {mark!r} may group thousands"
        # A program that writes three decimals writes them for every number.
        if mark == "," or table.separator == ";" or len(found) < len(texts):
            raise table.error(row, f"{cause}. To settle it, {cure}.")
        table.warn(row, f"{cause}, but is read as decimal. To settle it, {cure}.")
    return values


def numbers_with_gaps(cells: Cells, name: str) -> Floats:
    """Return a column's numbers, with NaN for its gaps."""
    values, filled = np.full(len(cells.rows), np.nan), ~gaps(cells)[:, 0]
    values[filled] = numbers(cells.select(filled), [name])[:, 0]
    return values


def states(
    cells: Cells, names: Sequence[str], advice: str = "", skipped: Bools | None = None
) -> Bools:
    """Return which cells are hits. A table that has both 0 and -1 is refused."""
    found = cells.map(lambda text: 2 if (state := answer_in(text)) is None else state, np.int8)
    if skipped is not None:
        found[skipped] = 3
    if (found == 2).any():
        row, column, text = cells.first(found == 2)
        cause = f"{names[column]} {quoted(text) if text else 'no value'}"
        raise cells.table.error(row, f"{cause}. It must be 0/1, -1/1, yes/no or hit/miss{advice}.")
    if (found == 0).any() and (found == -1).any():
        zero, minus = (cells.table.place(cells.first(found == state)[0]) for state in (0, -1))
        raise ValueError(
            f"{cells.table} has both 0 or no ({zero}) and -1 ({minus}). Use one of the two for a "
            f"miss{advice}."
        )
    return found == 1


def replies(cells: Cells, names: Sequence[str], advice: str = "", sure: bool = False) -> Floats:
    """Return 1 for a hit, 0 for a miss and NaN for a skip.

    Unless it is `sure` what a blank is, blanks beside hits alone are refused: they may be misses.
    """
    skipped = cells.map(is_skip, bool)
    hits = states(cells, names, f", or blank for a skip{advice}", skipped)
    if not skipped.any():
        return hits.astype(float)
    texts = {text.lower() for text in cells.distinct().values()}
    marks = hits.sum() > _FEW_HITS or not texts.isdisjoint("x✓✔")
    if marks and np.all(hits | skipped) and not sure and texts.isdisjoint({"skip", "skipped"}):
        cells.refuse(
            skipped,
            "a gap would be a skip, but there are hits and no miss, so the gaps may be misses. "
            "Fill them in with 0 if they are, and else with the word skip.",
        )
    return np.where(skipped, np.nan, hits)


def times(cells: Cells) -> Integers:
    """Return the rank of each row's time, which is a number or a date. Equal times share one."""
    cure = "or give --columns time=none to go by the order of the rows"
    cells.refuse(gaps(cells), f"the time is missing. Fill it in, {cure}.")
    row, codes = pd.factorize(cells.codes[:, 0])
    texts = pd.Series([cells.texts[code] for code in codes.tolist()], dtype=object)
    if all(map(is_number, texts)):
        return _ranks(numbers(cells, ["the time"])[:, 0])
    readings = [_dates(texts, order) for order in _orders_of_date(texts)]
    unread = min((np.isnat(dates)[row] for dates in readings), key=np.count_nonzero)
    cells.refuse(unread, f"the time {{text}} is no date. {_YEAR_MONTH_DAY}, {cure}.")
    ranks = [_ranks(dates)[row] for dates in readings if not np.isnat(dates).any()]
    # Rows that are sorted by one reading of the dates show that it is the right one.
    ranks = [one for one in ranks if is_sorted(one) or is_sorted(-one)] or ranks
    differ = np.any([one != ranks[0] for one in ranks], axis=0)
    cells.refuse(
        differ, f"in {{text}} the day or the month may be first. {_YEAR_MONTH_DAY}, {cure}."
    )
    return ranks[0]


def is_sorted(values: Integers | Floats) -> bool:
    """Tell whether no value is below the one before it."""
    return bool((values[1:] >= values[:-1]).all())


def _ranks(values: np.ndarray) -> Integers:
    return np.unique(values, return_inverse=True)[1]


def _orders_of_date(texts: pd.Series) -> list[str]:
    """Return the orders that the year, month and day of dates such as 01/02/24 may have."""
    if not (short := next(filter(None, map(_SHORT_DATE.match, texts)), None)):
        return ["ymd"]
    if short[2] == ".":
        return ["dmy"]
    return ["dmy", "mdy", "ymd"] if short[2] == "-" and len(short[4]) == 2 else ["dmy", "mdy"]


def _dates(texts: pd.Series, order: str) -> np.ndarray:
    """Return the dates in UTC, with NaT for a text that is none."""

    def with_year_first(short: re.Match[str]) -> str:  # left alone, pandas swaps them date by date
        part = dict(zip(order, map(int, short.group(1, 3, 4)), strict=True))
        year = part["y"] + 2000 if part["y"] < 100 else part["y"]
        return f"{year}-{part['m']:02}-{part['d']:02}" if part["m"] <= 12 else "no date"

    texts = texts.str.replace(_SHORT_DATE, with_year_first, regex=True)
    dates = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
    if dates.hasnans:
        dates = pd.to_datetime(texts, format="mixed", utc=True, errors="coerce")
    return dates.dt.tz_localize(None).to_numpy()
