"""Influence in a social network, from an edge list."""

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray
from scipy.special import expit
from threadpoolctl import threadpool_limits

from bayes_oasm._base import checks
from bayes_oasm._base.system import PathLike, as_path
from bayes_oasm._base.warnings import DataWarning, warn
from bayes_oasm._objectives.coverage import Coverage
from bayes_oasm._problem import Problem
from bayes_oasm._states.logistic import LogisticStates
from bayes_oasm._states.population import PopulationStates
from bayes_oasm.datasets._cells import as_labels
from bayes_oasm.datasets._folders import opened_file
from bayes_oasm.datasets._graph_file import read_edges
from bayes_oasm.datasets._matching import Catalogue
from bayes_oasm.datasets._neighbours import PAPER_MISS, with_intercept
from bayes_oasm.datasets._options import switch
from bayes_oasm.datasets._states_file import read_states
from bayes_oasm.protocols import States

Floats = NDArray[np.float64]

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
_SWEEPS = 100


def graph(
    path: PathLike,
    states: PathLike | None = None,
    *,
    budget: int = 5,
    undirected: bool = False,
    miss: float = PAPER_MISS,
) -> Problem:
    """Build an influence problem: seed `budget` people, who may accept and reach their neighbours.

    A person covers themself and those that their edges lead to. The features are an intercept,
    the logarithms of both degrees, and four spectral coordinates, with a mean squared norm of 1.
    Acceptance is simulated unless `states` is given.

    Parameters
    ----------
    path : str or Path
        Delimited text with a source and a target on each row: in its first two columns, or named
        by a header. Other columns, such as weights, are not used.
    states : str or Path, optional
        Who accepts: a row for each campaign, under a header with every person's id. Without it,
        states are logistic with theta = (-2, -3, 1, 2, -2, 1, -1), which is made up.
    budget : int
    undirected : bool
        Let every edge lead both ways.
    miss : float, from 0 to 1
        What each person reached is worth when the seed declines.
    """
    budget, miss = checks.integer("budget", budget, 1), checks.number("miss", miss, 0, 1)
    undirected = switch("undirected", undirected)
    with opened_file(as_path(path)) as file:
        edges, ids, facts = read_edges(file, undirected)
    if budget > len(ids):
        raise ValueError(f"budget is {budget}, but {file} has only {len(ids)} people")
    if not edges.nnz:
        warn(f"the problem is degenerate: no edge in {file} joins two people", DataWarning)
    observed = None if states is None else read_states(states, Catalogue.of(ids, str(file)))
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
    table = pd.DataFrame(features, index=as_labels(ids), columns=list(_THETA))
    return Problem(table, Coverage(covers, miss=miss), budget, world, description="\n".join(facts))


def _simulated(features: Floats) -> tuple[States, str]:
    theta = np.array(list(_THETA.values()))
    return LogisticStates(theta), (
        "States: acceptance is simulated, not observed: logistic with a made-up theta, "
        f"{expit(features @ theta).mean():.0%} on average"
    )


def _features(edges: scipy.sparse.csr_array) -> Floats:
    degrees = np.log1p([edges.sum(axis=1), edges.sum(axis=0)]).T
    return with_intercept(np.column_stack([degrees, _spectral((edges + edges.T).astype(float))]))


def _spectral(links: scipy.sparse.csr_array) -> Floats:
    """Return coordinates in which well-linked people are near each other.

    They are the leading eigenvectors, after the first, of the adjacency matrix normalised by
    degree plus mean degree. A fixed number of orthogonal iterations finds
    them: unlike a solver's answer, theirs is unique and prompt where eigenvalues tie.
    """
    degrees = links.sum(axis=1)
    weights = scipy.sparse.diags_array(1 / np.sqrt(degrees + max(degrees.mean(), 1)))
    normalised = weights @ links @ weights
    vectors = np.random.default_rng(0).normal(size=(len(degrees), _COORDINATES + 1))
    for _ in range(_SWEEPS):
        vectors, upper = np.linalg.qr(vectors + normalised @ vectors)
        vectors *= np.sign(upper.diagonal())
    vectors *= np.where((vectors**3).sum(axis=0) < -1e-9, -1, 1)
    # A row's length mostly repeats the degree. Rows near zero, off the main component, stay so.
    squares = (vectors**2).sum(axis=1, keepdims=True)
    directions = (vectors / np.sqrt(squares + 0.01 * squares.mean()))[:, 1:]
    return np.pad(directions, ((0, 0), (0, _COORDINATES - directions.shape[1])))
