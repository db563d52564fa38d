"""Influence in a social network, from an edge list."""

import re
from typing import TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.special import expit
from threadpoolctl import threadpool_limits

from bayes_oasm.datasets import values
from bayes_oasm.datasets.cells import labels, named, number_in, quoted, word
from bayes_oasm.datasets.embedding import spectral
from bayes_oasm.datasets.files import Source, opened
from bayes_oasm.datasets.from_tables import ItemIds, read_states
from bayes_oasm.datasets.neighbours import PAPER_MISS, with_intercept, worth_of_hits
from bayes_oasm.datasets.read import Columns, Reading, Role, Rows, choose, read
from bayes_oasm.datasets.table import Row, Table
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
_EITHER = named(f"{_NODE}|name|friend|neighbou?r|contact|follow(er|ee|ed|ing)")
_SOURCE = f"(source|src|from|sender|start|origin){_NODE}?|{_NODE}(1|a|from)"
_TARGET = f"(target|dst|dest|destination|to|receiver|recipient|end){_NODE}?|{_NODE}(2|b|to)"
_ROLES = Role("source", (named(_SOURCE), _EITHER)), Role("target", (named(_TARGET), _EITHER))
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
        file = reading.table(place, 2, edges=True)
    edges, ids, facts = _read_edges(file, reading.columns, undirected)
    if budget > len(ids):
        raise ValueError(f"budget is {budget}, but {file} has only {len(ids)} people")
    if not edges.nnz:
        warn(f"the problem is degenerate: no edge in {file} joins two people", DataWarning)
    observed = None if states is None else read_states(states, ItemIds(ids, file.name), reading)
    with threadpool_limits(1):  # on a busy machine, threads make thin QR steps far slower
        features = _features(edges)
    world, acceptance = (
        (PopulationStates(observed[0]), observed[2]) if observed else _simulated(features)
    )
    covers = edges + scipy.sparse.eye_array(len(ids), dtype=bool)
    objective = Coverage(covers, miss=miss)
    chances = observed[0] if observed else expit(features @ list(_THETA.values()))
    facts += [
        f"Coverage: a person and their neighbours, {covers.nnz / len(ids):.1f} on average; "
        f"a miss earns {miss:g}",
        f"Features: an intercept, log degrees and {_COORDINATES} spectral coordinates",
        acceptance,
        *worth_of_hits(objective, budget, chances),
    ]
    table = pd.DataFrame(features, index=labels(ids), columns=list(_THETA))
    return Problem(table, objective, budget, world, description="\n".join(facts))


def _read_edges(
    table: Table, columns: Columns, undirected: bool
) -> tuple[Sparse, list[str], list[str]]:
    """Return who reaches whom without loops and repeats, the sorted ids, and how it was read."""
    if "matrixmarket" in word(table.head[0].cells[0]) and len(table.plain) > 1:
        table.head.remove(table.plain.pop(0))  # it holds the sizes
    if (widest := max(table.plain, key=lambda row: row.width)).width < 2:
        raise table.error(widest.number, "expected two ids, but it has 1 cell")
    rows = read(table, _ROLES, columns)
    if rows.guessed:
        _check_columns(rows)
    places, ids = values.ids(rows.cells, "person")
    source, target = places.astype(np.int64).T
    apart = source != target
    entries = np.ones(apart.sum(), bool), (source[apart], target[apart])
    matrix = scipy.sparse.csr_array(entries, (len(ids), len(ids)))
    if undirected := undirected or _is_undirected(table, rows.first):
        matrix = matrix + matrix.T
    count, kind = (matrix.nnz // 2, "undirected") if undirected else (matrix.nnz, "directed")
    start = f"{quoted(ids[source[0]])} to {quoted(ids[target[0]])}"
    others = "; no others, so all edges count alike" if table.width > 2 else ""
    facts = [
        f"Graph: {len(ids):,} people and {count:,} {kind} edges, from {table}",
        f"Columns: {rows}{others}",
        f"Rows: {len(source):,}, starting with {start}; "
        f"{np.sum(~apart):,} self-loops and {apart.sum() - count:,} repeats add nothing",
    ]
    return matrix, ids, facts


def _check_columns(rows: Rows) -> None:
    """Refuse to take the first two of several columns, if the edges may be in others."""
    table, first, cure = rows.table, rows.first, choose("source", "target")
    if first.width > 4:
        cause = f"expected two ids, but it has {counted(first.width, 'cell')}"
        raise table.error(first.number, f"{cause}. {cure}")
    if first.width > 2 and len(rows) >= 10:
        starts = rows["source"].map(lambda key: number_in(key) or 0, float)[:, 0]
        third = set(rows.column(2).distinct().values())
        could_be_ids = len(third) > 1 and not any((number_in(key) or 0) % 1 for key in third)
        if could_be_ids and (np.diff(np.sort(starts)) == 1).all():
            cause = "the sources count up, so they may be row numbers"
            raise table.error(first.number, f"{cause}. {cure}")


def _is_undirected(table: Table, first: Row) -> bool:
    """Tell whether a comment or title says so, or a column "type" does, as Gephi writes it."""
    above = "\n".join(" ".join(row.cells) for row in table.head if row.number < first.number)
    said = {"".join(found) for found in re.findall(_DIRECTION, above.lower(), re.MULTILINE)}
    types = [place for place, cell in enumerate(first.cells) if word(cell) == "type"]
    below = [row for row in table.plain if row.number > first.number]
    said |= {row.at(at).lower() for row in below for at in types}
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
