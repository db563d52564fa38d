"""Files with a pair of ids on each row: a graph's edges, and what each item covers."""

import itertools
from collections.abc import Callable, Iterator

from bayes_oasm._base.warnings import DataWarning, warn
from bayes_oasm.datasets._cells import MISSING, number_in
from bayes_oasm.datasets._folders import Place
from bayes_oasm.datasets._text import Row, body, error_at

Columns = tuple[int, int]


def pairs_in(
    path: Place,
    start: list[Row],
    rest: Iterator[Row],
    named: Callable[[Row], Columns | None],
    is_id: Callable[[str], bool],
) -> Iterator[tuple[str, str]]:
    """Yield each row's two ids.

    `named` gives their columns if a row is the header. In a file with no such row, the pairs start
    at the first row whose first cell `is_id`, and a warning names what is above it.
    """
    columns, first, place = _layout(path, start, named, is_id)
    for row in body(path, itertools.chain(start[place:], rest), first):
        left, right = row.cells[columns[0]], row.cells[columns[1]]
        if left in MISSING or right in MISSING:
            raise error_at(path, row, "an id is missing")
        yield left, right


def _layout(
    path: Place,
    start: list[Row],
    named: Callable[[Row], Columns | None],
    is_id: Callable[[str], bool],
) -> tuple[Columns, Row, int]:
    """Return the columns, the row that sets the width, and the place of the first pair."""
    plain = [row for row in start if not row.comment]
    if not plain:
        raise ValueError(f"{path} is empty")
    width = plain[-1].width
    for place, row in enumerate(start[: start.index(plain[:4][-1]) + 1]):
        if (columns := named(row)) and (row.width == width or not row.comment):
            return columns, row, place + 1
        if not row.comment and number_in(row.cells[0]) is not None:
            break
    titles = list(itertools.takewhile(_is_title, plain[:-1]))
    plain = plain[len(titles) :]
    first = next((row for row in plain[:4] if is_id(row.cells[0])), plain[0])
    if first.width < 2:
        raise error_at(path, first, "expected two ids")
    if first.width > 4:
        raise error_at(path, first, f"expected two ids, but it has {first.width} cells")
    for row in plain[: plain.index(first)]:
        if row.cells[0] in MISSING:
            raise error_at(path, row, "it is neither a header that names its columns nor two ids")
        shown = ", ".join(map(repr, row.cells[: row.width]))
        warn(f"{path}, line {row.line}: taking {shown} as a header, not as data", DataWarning)
    return (0, 1), first, start.index(first)


def _is_title(row: Row) -> bool:
    return row.width == 1 and number_in(row.cells[0]) is None
