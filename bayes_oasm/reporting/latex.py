"""Tables for pdfLaTeX that fit the page of an `article`, and need only the package booktabs."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Mapping
from itertools import zip_longest

from bayes_oasm.reporting.document import Table
from bayes_oasm.reporting.text import shortened, visible

# Widths are in digits of the tables' size, which take 4.25 of the page's 345 points.
_PAGE, _GAP, _LABEL, _LINES = 79, 1.5, 30, 44
_NARROW, _SMALL = " .,:;!'()[]|ijlft-", "abcdeghknopqrsuvxyz0123456789_/*"
_SIGN = re.compile(r"(?<![^ (])[+-](?=\d)")
_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': "''",
    "[": "{[}",  # these two would be read as arguments of the line break before them
    "*": "{*}",
    "±": r"$\pm$",
    "…": r"\ldots{}",
    "ε": r"$\varepsilon$",
    "λ": r"$\lambda$",
    "Λ": r"$\Lambda$",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "ł": r"\l{}",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "\N{MINUS SIGN}": "$-$",
    "\N{EN DASH}": "--",
    "\N{SUPERSCRIPT PLUS SIGN}": "$^{+}$",
    "\N{SUPERSCRIPT MINUS}": "$^{-}$",
}
_GREEK = "αβγδζηθικμνξπρστυφχψωΓΔΘΞΠΣΥΦΨΩ"  # which are commands by their names
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0308\u030a\u030c\u0327", "`'^~=\"rvc", strict=True)
)
Line = list[str] | str  # of cells, or a heading across them


def tabulars(tables: Mapping[str, Table], note: str) -> str:
    """Return tables with the same columns, each under its title unless that is empty.

    Long labels take several lines. What is too wide or too long goes on in another `tabular`.
    """
    first, comment = next(iter(tables.values())), "Needs the package booktabs."
    lines = [f"% {line}" for line in [comment, *textwrap.wrap(ascii(note)[1:-1], 98)]]
    rows = [row for table in tables.values() for row in table.rows]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    for place, heading in enumerate(first.columns):
        widths[place] = min(max(widths[place], *map(_width, re.split("[ -]", heading))), _LABEL)
    if (left := _PAGE - sum(width + _GAP for width in widths[1:])) > _LABEL / 2:
        widths[0] = min(widths[0], left)  # better a label in two lines than a table in two parts
    pieces = []
    for columns in _abreast(widths):

        def wrapped(row: list[str], columns: list[int] = columns) -> list[Line]:
            cells = (_wrapped(row[place], widths[place]) for place in columns)
            return [list(line) for line in zip_longest(*cells, fillvalue="")]

        head = wrapped(first.columns)
        blocks = {title: list(map(wrapped, table.rows)) for title, table in tables.items()}
        pieces += [_tabular(head, body) for body in _pages(blocks, _LINES - len(head))]
    return "\n".join([*lines, "\n\\par\\medskip\n".join(pieces), ""])


def _abreast(widths: list[float]) -> Iterator[list[int]]:
    """Yield the columns that fit beside each other. The first is in every set."""
    columns = [0]
    for place in range(1, len(widths)):
        if round(sum(widths[one] + _GAP for one in (*columns, place)) - _GAP) > _PAGE:
            yield columns
            columns = [0]
        columns.append(place)
    yield columns


def _pages(blocks: Mapping[str, list[list[Line]]], room: int) -> Iterator[list[Line]]:
    """Yield each page's lines. A block starts a new page if it would not fit on the last."""
    page: list[Line] = []
    for title, rows in blocks.items():
        if page and len(page) + 1 + sum(map(len, rows)) > room:
            yield page
            page = []
        page.append(title)
        for row in rows:
            if len(page) + len(row) > room:
                yield page
                page = [title]
            page += row
    yield page


def _tabular(head: list[Line], body: list[Line]) -> str:
    count = len(head[0])

    def typeset(line: Line) -> str:
        if isinstance(line, list):
            label, *cells = map(_text, line)
            signed = (_SIGN.sub(r"$\g<0>$", cell) for cell in cells)
            return " & ".join([label, *signed]) + r" \\"
        titles = (
            rf"\multicolumn{{{count}}}{{@{{}}l@{{}}}}{{\emph{{{_text(part)}}}}} \\"
            for part in _wrapped(line, 0.9 * _PAGE)
        )
        return "\n".join([r"\midrule", *titles])

    start = r"{\footnotesize\setlength{\tabcolsep}{3pt}\noindent"
    start += rf"\begin{{tabular}}{{@{{}}l{'r' * (count - 1)}@{{}}}}"
    rows = map(typeset, head + body)
    return "\n".join([start, r"\toprule", *rows, r"\bottomrule", r"\end{tabular}}"])


def _wrapped(text: str, width: float) -> list[str]:
    text = unicodedata.normalize("NFC", shortened(text, 60))
    for letters in range(len(text), 0, -1):
        lines = textwrap.wrap(text, letters)
        if all(_width(line) <= width for line in lines):
            return lines
    return list(text)


def _width(text: str) -> float:
    """Return at least the width of the text, give or take a tenth."""

    def of(character: str) -> float:
        if character in _NARROW + _SMALL:
            return 0.7 if character in _NARROW else 1.05
        return 2.1 if character in "WM…" else 10.5 if "U+" in _text(character) else 1.65

    return sum(map(of, _SIGN.sub("+", visible(text))))


def _text(label: str) -> str:
    """Return the label in ASCII. A character that plain LaTeX lacks is given by its number."""

    def spelt(character: str) -> str:
        if character in _ESCAPES or character.isascii():
            return _ESCAPES.get(character, character)
        if character in _GREEK:
            name = unicodedata.name(character).split()[-1]
            return f"$\\{name.lower() if character.islower() else name.capitalize()}$"
        base, *marks = list(unicodedata.normalize("NFKD", character))
        if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
            return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
        if not marks and base != character:  # such as the micro sign, or a raised digit
            return spelt(base)
        return f"(U+{ord(character):04X})"

    return "".join(map(spelt, label))
