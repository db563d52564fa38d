"""A problem from a user's own tables of items and states."""

from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from bayes_oasm._base import checks
from bayes_oasm._base.linalg import largest_norm
from bayes_oasm._base.system import PathLike, as_path
from bayes_oasm._objectives.coverage import Coverage
from bayes_oasm._problem import Problem
from bayes_oasm._states.population import PopulationStates
from bayes_oasm.datasets._covers_file import read_covers
from bayes_oasm.datasets._folders import opened_file
from bayes_oasm.datasets._items_file import read_item_table
from bayes_oasm.datasets._matching import Catalogue
from bayes_oasm.datasets._neighbours import (
    PAPER_MISS,
    near,
    standardized,
    usual_radius,
    with_intercept,
)
from bayes_oasm.datasets._options import switch
from bayes_oasm.datasets._states_file import read_states


def tables(
    features: PathLike,
    states: PathLike,
    covers: PathLike | None = None,
    *,
    budget: int = 5,
    radius: float | None = None,
    miss: float = PAPER_MISS,
    ignore: str | Iterable[str] = (),
    standardize: bool = False,
    titles: bool = True,
) -> Problem:
    """Build a problem from a table of items and a table of users' answers.

    The files are matched by the items' ids, as text, and never by position. Each episode meets
    one user. The problem's `description` says how the columns were read.

    Parameters
    ----------
    features : str or Path
        A header, and a row per item. The id is in a column named like "id", or else in the first.
        Yes/no becomes 0/1, text with few values one-hot, and lists such as "a|b" multi-hot.
    states : str or Path
        A row per user, under a header with every item's id: 0/1, -1/1, true/false or yes/no.
    covers : str or Path, optional
        A row per item and a 0/1 column per element, or two columns of item and element. Without
        it, an item covers the items within `radius` of it.
    budget : int
    radius : float, optional
        A distance between standardised features. By default an item covers about 3% of all.
    miss : float, from 0 to 1
        The share of an element that a miss earns.
    ignore : str or list of str
        Columns of `features` to leave out.
    standardize : bool
        Give each feature mean 0 and the same variance, add an intercept, and scale to a mean
        squared norm of 1, which suits the policies' defaults. Otherwise numbers stay as given.
    titles : bool
        Label the items by a column named "title" or "name", if there is one.
    """
    budget = checks.integer("budget", budget, 1)
    items = read_items(
        features,
        covers,
        radius=radius,
        miss=miss,
        ignore=ignore,
        standardize=standardize,
        titles=titles,
    )
    if budget > len(items.features):
        raise ValueError(f"budget is {budget}, but {features} has only {len(items.features)} items")
    table, fact = read_states(states, items.catalogue)
    description = "\n".join([*items.facts, fact])
    return Problem(
        items.features, items.objective, budget, PopulationStates(table), description=description
    )


class Items(NamedTuple):
    """All of a problem but its budget and states. The objective is in the features' order."""

    features: pd.DataFrame
    objective: Coverage
    catalogue: Catalogue
    facts: list[str]


def read_items(
    features: PathLike,
    covers: PathLike | None = None,
    *,
    radius: float | None = None,
    miss: float = PAPER_MISS,
    ignore: str | Iterable[str] = (),
    standardize: bool = False,
    titles: bool = True,
) -> Items:
    """Read an item table and its coverage, with the options of `tables`."""
    radius = None if radius is None else checks.number("radius", radius, 0)
    miss, standardize = checks.number("miss", miss, 0, 1), switch("standardize", standardize)
    if radius is not None and covers is not None:
        raise ValueError("radius does not apply with covers, which says what each item covers")
    with opened_file(as_path(features)) as file:
        table, catalogue, facts = read_item_table(file, _names(ignore), switch("titles", titles))
    if covers is None:
        points = standardized(table.to_numpy())
        radius = usual_radius(points) if radius is None else radius
        matrix, source = near(points, radius), f"radius {radius:g} in standardised features"
    else:
        with opened_file(as_path(covers)) as file:
            matrix = read_covers(file, catalogue)
        source = f"{matrix.shape[1]:,} elements from {file}"
    if standardize:
        names = ["(intercept)" if "intercept" in table else "intercept", *table.columns]
        table = pd.DataFrame(with_intercept(table.to_numpy()), table.index, names)
    facts += [
        _scaling(table, standardize),
        f"Coverage: {source}; an item covers {matrix.nnz / len(table):.1f} on average, "
        f"and a miss earns {miss:g}",
    ]
    return Items(table, Coverage(matrix, miss=miss), catalogue, facts)


def _names(ignore: str | Iterable[str]) -> list[str]:
    names = (
        list(ignore) if isinstance(ignore, Iterable) and not isinstance(ignore, str) else [ignore]
    )
    if not all(isinstance(name, str) for name in names):
        raise ValueError(f"ignore must be a column's name or a list of names, not {ignore!r}")
    return names


def _scaling(table: pd.DataFrame, standardize: bool) -> str:
    norm = largest_norm(table.to_numpy())
    how = "standardised, with an intercept" if standardize else "as given, with no intercept added"
    hint = " (the policies' defaults suit norms near 1: see standardize)"
    far = not standardize and not 0.1 <= norm <= 10
    return f"Features: {table.shape[1]:,}, {how}; the largest norm is {norm:.4g}{hint * far}"
