"""From an edge list to a sparse matrix."""

from array import array
from typing import NamedTuple

import numpy as np
import scipy.sparse

from bayes_oasm._base.warnings import DataWarning, warn
from bayes_oasm.datasets._cells import in_order, is_named, loose, number_in, word
from bayes_oasm.datasets._folders import Place
from bayes_oasm.datasets._header import peek
from bayes_oasm.datasets._pairs_file import Columns, pairs_in
from bayes_oasm.datasets._text import Row, read_rows

_NODE = "(node|vertex|user|person|id|nodeid|userid|numericid)"
_EITHER = f"{_NODE}|name|friend|neighbou?r|contact|follow(er|ee|ed|ing)"
_ENDS = (
    f"(source|src|from|sender|start|origin){_NODE}?|{_NODE}(1|a|from)",
    f"(target|dst|dest|destination|to|receiver|recipient|end){_NODE}?|{_NODE}(2|b|to)",
)


class Edges(NamedTuple):
    """Who reaches whom, without loops and repeats, among the sorted ids; and how it was read."""

    matrix: scipy.sparse.csr_array
    ids: list[str]
    facts: list[str]


def read_edges(path: Place, undirected: bool) -> Edges:
    """Read a file with a source and a target on each row."""
    rows = read_rows(path, columns=2, cell_bytes=64)
    start = peek(rows)
    plain = [row for row in start if not row.comment]
    if plain and word(start[0].cells[0]).startswith("matrixmarket"):
        undirected |= "symmetric" in " ".join(start[0].cells)
        start.remove(plain.pop(0))  # it holds the sizes
    numbered = all(number_in(row.cells[0]) is not None for row in plain[3:] or plain[-1:])
    people: dict[str, int] = {}
    ends = array("i")
    for pair in pairs_in(path, start, rows, _named, _is_number if numbered else bool):
        ends.extend([people.setdefault(key, len(people)) for key in pair])
    if not ends:
        raise ValueError(f"{path} has a header but no edges")
    places, ids = in_order(list(people))
    _warn_of_slips(path, ids)
    source, target = places[np.asarray(ends)].reshape(-1, 2).T
    apart = source != target
    entries = np.ones(apart.sum(), bool), (source[apart], target[apart])
    matrix = scipy.sparse.csr_array(entries, (len(ids), len(ids)))
    if undirected:
        matrix = matrix + matrix.T
    count, kind = (matrix.nnz // 2, "undirected") if undirected else (matrix.nnz, "directed")
    facts = [
        f"Graph: {len(ids):,} people and {count:,} {kind} edges, from {path}",
        f"Rows: {len(source):,}, starting with {ids[source[0]]!r} to {ids[target[0]]!r}; "
        f"{np.sum(~apart):,} self-loops and {apart.sum() - count:,} repeats add nothing",
    ]
    if plain[-1].width > 2:
        facts.append("Other columns: not used, so all edges count alike")
    return Edges(matrix, ids, facts)


def _warn_of_slips(path: Place, ids: list[str]) -> None:
    """Speak up about ids that look mistyped, since any text makes a new person."""
    words = [key for key in ids if not _is_number(key)]
    if 0 < len(words) <= 0.2 * len(ids):
        warn(f"{path}: the id {words[0]!r} counts as a person, among numbered ones", DataWarning)
    seen: dict[float | str, str] = {}
    for key in ids:
        if (other := seen.setdefault(loose(key), key)) != key:
            warn(f"{path}: ids are text, so {other!r} and {key!r} are two people", DataWarning)
            return


def _is_number(cell: str) -> bool:
    return number_in(cell) is not None


def _named(row: Row) -> Columns | None:
    source, target = (
        [place for place, cell in enumerate(row.cells) if is_named(cell, names)] for names in _ENDS
    )
    if source and target:
        return source[0], target[0]
    return (0, 1) if sum(is_named(cell, _EITHER) for cell in row.cells[:2]) == 2 else None
