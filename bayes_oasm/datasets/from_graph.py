"""Influence in a social network, from an edge list."""

import re
from typing import TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.special import expit
from threadpoolctl import threadpool_limits

from bayes_oasm.datasets.cells import MISSING, is_named, is_number, labels, number_in, quoted, word
from bayes_oasm.datasets.embedding import spectral
from bayes_oasm.datasets.files import Source, opened
from bayes_oasm.datasets.from_tables import ItemIds, read_states
from bayes_oasm.datasets.neighbours import PAPER_MISS, with_intercept
from bayes_oasm.datasets.read import Columns, Layout, Places, Reading, Row, Table, by_roles, choose
from bayes_oasm.objectives.coverage import Coverage
from bayes_oasm.problem import Problem
from bayes_oasm.protocols import States
from bayes_oasm.reporting.text import counted
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.status import DataWarning, warn
from bayes_oasm.states import LogisticStates, PopulationStates

Sparse: TypeAlias = scipy.sparse.csr_array

# Those who reach many accept less often, so the best connected are not simply the best picks.
_THETA = {
    "intercept": -2.0,
    "out-degree": -3.0,
    "in-degree": 1.0,
    "spectral 1": 2.0,
    "spectral 2": -2.0,
    "spectral 3": 1.0,
    "spectral 4": -1.0,
}
_COORDINATES = 4

_NODE = "(node|vertex|user|person|id|nodeid|userid|numericid)"
_EITHER = f"{_NODE}|name|friend|neighbou?r|contact|follow(er|ee|ed|ing)"
_ENDS = (
    f"(source|src|from|sender|start|origin){_NODE}?|{_NODE}(1|a|from)",
    f"(target|dst|dest|destination|to|receiver|recipient|end){_NODE}?|{_NODE}(2|b|to)",
)
_ROLES = ("source", "target")
# The comments by which SNAP, KONECT and Matrix Market declare a graph undirected.
_DIRECTION = r"(?<!not )\b((?:un)?directed)\b(?!\W*(?:false|no)\b)|^\W*(sym)\b|matrixm.*(sym)metric"


def graph(
    path: Source,
    states: Source | None = None,
    *,
    budget: int = 5,
    undirected: bool = False,
    miss: float = PAPER_MISS,
    columns: Columns | None = None,
    encoding: str | None = None,
) -> Problem:
    """Build an influence problem: seed `budget` people, who may accept and reach their neighbours.

    A person covers themself and those that their edges lead to. The features are an intercept,
    the logarithms of both degrees, and four spectral coordinates, with a mean squared norm of 1.
    Acceptance is simulated unless `states` is given.

    Parameters
    ----------
    path : str, Path or DataFrame
        A table with a source and a target on each row: in its first two columns, or named
        by a header. Other columns, such as weights, are not used.
    states : str, Path or DataFrame, optional
        Who accepts: a row for each campaign, under a header with every person's id. Without it,
        states are logistic with theta = (-2, -3, 1, 2, -2, 1, -1), which is made up.
    budget : int
    undirected : bool
        Let every edge lead both ways. A file that declares itself undirected is read so anyway.
    miss : float, from 0 to 1
        What each person reached is worth when the seed declines.
    columns : dict, optional
        The columns of "source" and "target", by name or by position from 0.
    encoding : str, optional
        Of text files. By default they may be in UTF-8, UTF-16 or Windows-1252.
    """
    budget, miss = checks.integer("budget", budget, 1), checks.number("miss", miss, 0, 1)
    undirected = checks.flag("undirected", undirected)
    reading = Reading.checked(_ROLES, columns, encoding, None)
    with opened(path) as place:
        file = Table(place, reading, 2, edges=True)
    edges, ids, facts = _read_edges(file, undirected)
    if budget > len(ids):
        raise ValueError(f"budget is {budget}, but {file} has only {len(ids)} people")
    if not edges.nnz:
        warn(f"the problem is degenerate: no edge in {file} joins two people", DataWarning)
    observed = None if states is None else read_states(states, ItemIds(ids, file.name), reading)
    with threadpool_limits(1):  # on a busy machine, threads make thin QR steps far slower
        features = _features(edges)
    world, acceptance = (
        (PopulationStates(observed[0]), observed[1]) if observed else _simulated(features)
    )
    covers = edges + scipy.sparse.eye_array(len(ids), dtype=bool)
    facts += [
        f"Coverage: a person and their neighbours, {covers.nnz / len(ids):.1f} on average; "
        f"a miss earns {miss:g}",
        f"Features: an intercept, log degrees and {_COORDINATES} spectral coordinates",
        acceptance,
    ]
    table = pd.DataFrame(features, index=labels(ids), columns=list(_THETA))
    return Problem(table, Coverage(covers, miss=miss), budget, world, description="\n".join(facts))


def _read_edges(table: Table, undirected: bool) -> tuple[Sparse, list[str], list[str]]:
    """Return who reaches whom without loops and repeats, the sorted ids, and how it was read."""
    layout = _layout(table)
    places, ids = table.ids(layout.read(table), "person")
    source, target = places.astype(np.int64).T
    apart = source != target
    entries = np.ones(apart.sum(), bool), (source[apart], target[apart])
    matrix = scipy.sparse.csr_array(entries, (len(ids), len(ids)))
    if undirected := undirected or _is_undirected(table, layout.first):
        matrix = matrix + matrix.T
    count, kind = (matrix.nnz // 2, "undirected") if undirected else (matrix.nnz, "directed")
    start = f"{quoted(ids[source[0]])} to {quoted(ids[target[0]])}"
    others = "; no others, so all edges count alike" if table.width > 2 else ""
    facts = [
        f"Graph: {len(ids):,} people and {count:,} {kind} edges, from {table}",
        f"Columns: {layout}{others}",
        f"Rows: {len(source):,}, starting with {start}; "
        f"{np.sum(~apart):,} self-loops and {apart.sum() - count:,} repeats add nothing",
    ]
    return matrix, ids, facts


def _layout(table: Table) -> Layout:
    """Return where the edges start, and the columns of their ends."""

    def named(row: Row, given: dict[str, int]) -> Places | None:
        ends = [[at for at, cell in enumerate(row.cells) if is_named(cell, end)] for end in _ENDS]
        if not all(ends) and all(is_named(cell, _EITHER) for cell in row.cells[:2]):
            ends = [[0], [1]]
        found = {"source": ends[0][:1], "target": ends[1][:1]}
        found |= {role: [place] for role, place in given.items()}
        # People may be called user1 and user2, but then they appear again.
        below = (one for one in table.plain if one.line > row.line)
        again = any(one.cells[0] in filter(None, row.cells) for one in below)
        prose = row.comment and row.width != table.width
        return found if any(ends) and all(found.values()) and not (again or prose) else None

    def is_data(row: Row) -> bool:
        texts = [at for at in numeric if not is_number(row.at(at)) and row.at(at) not in MISSING]
        return is_number(row.cells[0]) or (row.width == width and not texts)

    if "matrixmarket" in word(table.head[0].cells[0]) and len(table.plain) > 1:
        del table.plain[0]  # it holds the sizes
    # A column of numbers shows which first rows are no edges. A few targets are too few to tell.
    width = table.plain[-1].width
    later = [row for row in table.plain[3:30] if row.width == width] or table.plain[-1:]
    columns = [at for at in range(width)[:5] if at != 1 or len(later) >= 10]
    numeric = [at for at in columns if all(is_number(row.at(at)) for row in later)]
    layout = by_roles(table, _ROLES, named, is_data)
    line, count = layout.first.line, layout.first.width
    if count < 2 or (layout.guessed and count > 4):
        cause = f"expected two ids, but it has {counted(count, 'cell')}"
        raise table.error(line, f"{cause}. {choose(*_ROLES)}")
    starts = [number_in(row.cells[0]) or 0 for row in table.plain if row.line > line]
    if layout.guessed and count > 2 and len(starts) >= 10 and (np.diff(starts) == 1).all():
        table.warn(line, f"the sources count up, so they may be row numbers. {choose(*_ROLES)}")
    return layout


def _is_undirected(table: Table, first: Row) -> bool:
    """Tell whether a comment or title says so, or a column "type" does, as Gephi writes it."""
    above = "\n".join(" ".join(row.cells) for row in table.head if row.line < first.line)
    said = {"".join(found) for found in re.findall(_DIRECTION, above.lower(), re.MULTILINE)}
    types = [place for place, cell in enumerate(first.cells) if word(cell) == "type"]
    said |= {row.at(at).lower() for row in table.plain if row.line > first.line for at in types}
    return bool(said & {"undirected", "sym"}) and "directed" not in said


def _simulated(features: Floats) -> tuple[States, str]:
    theta = np.array(list(_THETA.values()))
    return LogisticStates(theta), (
        "States: acceptance is simulated, not observed: logistic with a made-up theta, "
        f"{expit(features @ theta).mean():.0%} on average"
    )


def _features(edges: Sparse) -> Floats:
    degrees = np.log1p([edges.sum(axis=1), edges.sum(axis=0)]).T
    return with_intercept(np.column_stack([degrees, _spectral((edges + edges.T).astype(float))]))


def _spectral(links: Sparse) -> Floats:
    """Return coordinates from the adjacency matrix, normalised by degree plus mean degree."""
    degrees = links.sum(axis=1)
    weights = scipy.sparse.diags_array(1 / np.sqrt(degrees + max(degrees.mean(), 1)))
    normalised = weights @ links @ weights
    return spectral(lambda vectors: vectors + normalised @ vectors, len(degrees), _COORDINATES)
