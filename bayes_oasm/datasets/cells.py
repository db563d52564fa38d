"""What the text of a cell means: a number, a state, an id or a column's name."""

import math
import re
from collections import Counter
from collections.abc import Iterable

MISSING = {"", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "#N/A"}
_SKIPS = {cell.lower() for cell in MISSING} | {"<na>", "skip", "skipped"}
MISSING |= {"#REF!", "#VALUE!", "#NAME?", "#DIV/0!"}  # what a spreadsheet leaves of a formula
USER = "user|uid|customer|person|reviewer|rater|member"
ITEM = "item|iid|movie|film|product|book|isbn|asin|joke|song|track|anime|game"
TITLE = "title|name|movietitle|moviename"

_NUMBER = re.compile(r"[+-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_GROUPED = re.compile(r"\D?[1-9][0-9]{0,2}([.,'\u2019\s])[0-9]{3}(\1[0-9]{3})*([.,][0-9]*)?")
# As spreadsheets and people write them in some languages.
_YES = "true|yes|t|y|wahr|ja|vrai|oui|verdadero|sí|vero|sì|verdadeiro|sim|waar"
_NO = "false|no|f|n|falsch|nein|faux|non|falso|não|onwaar|nee"
_WORDS = dict.fromkeys(_YES.split("|"), 1) | dict.fromkeys(_NO.split("|"), 0)
# These are states only in a column of answers. Among features they may be a category's values.
_HITS = "hit|click|clicked|like|liked|success|correct|x|✓|✔"
_MISSES = "miss|impression|shown|dislike|disliked|failure|incorrect|wrong"
_ANSWERS = dict.fromkeys(_HITS.split("|"), 1) | dict.fromkeys(_MISSES.split("|"), 0)


def number_in(cell: str, decimal: str | None = None) -> float | None:
    """Return the finite number in a cell, or None.

    Without `decimal`, a point or a comma marks decimals. With it, thousands may be grouped.
    """
    cell = cell.replace("\N{MINUS SIGN}", "-")
    if decimal:
        if (grouped := _GROUPED.fullmatch(cell)) and grouped[1] != decimal:
            cell = cell.replace(grouped[1], "")
        if ".,".replace(decimal, "") in cell:
            return None
    value = float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else math.nan
    return value if math.isfinite(value) else None


def is_number(cell: str) -> bool:
    """Tell whether a cell holds a plain finite number."""
    return number_in(cell) is not None


def is_grouped(cell: str) -> bool:
    """Tell whether a cell can be read as a number with grouped thousands."""
    return bool(_GROUPED.fullmatch(cell))


def is_amount(cell: str) -> bool:
    """Tell a number, even if it has grouped thousands, a currency or a percent sign."""
    if is_number(cell):
        return True
    bare = re.sub(r"^([-+(]?)[$€£¥]\s*|\s?[$€£¥%]\)?$", "", cell).strip("() ")
    return is_number(bare) or is_grouped(bare)


def state_in(cell: str) -> int | None:
    """Return the 1, 0 or -1 that a cell holds as a number or a word, or None."""
    value = _WORDS.get(cell.lower(), number_in(cell))
    return int(value) if value is not None and value in (-1, 0, 1) else None


def answer_in(cell: str) -> int | None:
    """Return the state in a column of answers, which may also be a word such as hit or miss."""
    return _ANSWERS.get(cell.lower(), state_in(cell))


def is_skip(cell: str) -> bool:
    """Tell whether a cell among answers says that there is none."""
    return cell.lower() in _SKIPS


def is_reply(cell: str) -> bool:
    """Tell whether a cell holds an answer or a skip."""
    return is_skip(cell) or answer_in(cell) is not None


def has_digit(cell: str) -> bool:
    """Tell whether a cell could be a number or a time, even a faulty one."""
    return any(map(str.isdecimal, cell))


def has_values(cells: Iterable[str]) -> bool:
    """Tell whether any of the cells holds a number or a state."""
    return any(is_number(cell) or state_in(cell) is not None for cell in cells)


def word(cell: str) -> str:
    """Return a column's name without its letter case, spaces, punctuation or ":type" ending."""
    return re.sub(r"[^a-z0-9]", "", cell.lower().split(":")[0])


def named(names: str) -> str:
    """Return the pattern of a `word` that is one of those names, in the plural or with "id" too."""
    return f"(id)?({names})s?(id)?"


def is_named(cell: str, names: str) -> bool:
    """Tell whether a column is so `named`."""
    return bool(re.fullmatch(named(names), word(cell)))


def quoted(*cells: str) -> str:
    """Return cells for a message, cut short so that no file can make the message long."""
    shown = [repr(cell if len(cell) <= 40 else f"{cell[:37]}...") for cell in cells[:8]]
    return ", ".join([*shown, "..."] if len(cells) > 8 else shown)


def loose(key: str) -> float | str:
    """Return what two spellings of one id have in common, such as 007 and 7, or Bob and bob."""
    # Longer numbers can differ and still round to the same float.
    value = number_in(key) if len(key) <= 15 else None
    return key.casefold() if value is None else value


def labels(ids: list[str], titles: list[str] | None = None) -> list[int] | list[str]:
    """Return each id's title, with the id if titles are equal.

    Without titles the labels are the ids, as integers if that loses nothing.
    """
    if not titles or not any(titles):
        whole = all(re.fullmatch("0|[1-9][0-9]{0,17}", key) for key in ids)
        return [int(key) for key in ids] if whole else list(ids)
    pairs = [(key, title.replace("\n", " ")) for key, title in zip(ids, titles, strict=True)]
    counts = Counter(title or key for key, title in pairs)
    return [f"{t} [{key}]" if t and counts[t] > 1 else t or key for key, t in pairs]
