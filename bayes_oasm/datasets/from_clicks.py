"""A problem from (user, item) pairs with no rating."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from bayes_oasm.datasets.cells import (
    ITEM,
    MISSING,
    USER,
    is_named,
    is_number,
    labels,
    quoted,
    state_in,
)
from bayes_oasm.datasets.embedding import spectral
from bayes_oasm.datasets.files import File, Source, find, only, opened
from bayes_oasm.datasets.from_ratings import NO_TITLES, find_ratings, movie_titles
from bayes_oasm.datasets.neighbours import (
    PAPER_MISS,
    checked_reach,
    near,
    radius_for,
    with_intercept,
)
from bayes_oasm.datasets.read import (
    Cells,
    Columns,
    Layout,
    Places,
    Reading,
    Row,
    Table,
    by_roles,
    choose,
    chosen,
)
from bayes_oasm.objectives.coverage import Coverage
from bayes_oasm.problem import Problem
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.status import DataWarning, warn
from bayes_oasm.runtime.system import require_memory
from bayes_oasm.states import PopulationStates

_NAMES = {
    "user": f"{USER}|visitor|session|client|account",
    "item": f"{ITEM}|sku|article|page|url|video|artist",
}
_CLICK = "(is)?click(ed)?|state|label|hit|liked?|reward"
_PAIR = tuple(_NAMES)
ROLES = (*_PAIR, "click")

_WANTED_HITS = 0.05
_FEWEST_USERS = 200  # that the default min_clicks leaves, before they are halved


class Clicks(NamedTuple):
    """Who clicked what, with users and items in the order of their ids, and how it was read."""

    matrix: scipy.sparse.csr_array  # (users, items), of booleans
    item_ids: list[str]
    source: str
    facts: list[str]


def clicks(
    path: Source,
    *,
    items: int = 500,
    rank: int = 8,
    budget: int = 5,
    min_clicks: int | None = None,
    radius: float | None = None,
    neighbours: float | None = None,
    titles: bool = True,
    columns: Columns | None = None,
    encoding: str | None = None,
) -> Problem:
    """Build a problem from a file of users and the items that they clicked, bought or watched.

    Each episode meets one of half of the active users, and an item is a hit if that user clicked
    it. The features come from the other users' clicks alone, so they hold no answer that a policy
    is asked for. They are an intercept, the item's popularity, and `rank` coordinates in which
    items that share users are near each other. An item covers those within `radius` of it there,
    and a miss earns 0.1. The problem's `description` says what was chosen.

    Parameters
    ----------
    path : str, Path or DataFrame
        A table with the user and the item in its first two columns, or named by its header. Or a
        folder or zip with a clicks or a ratings file. A repeated pair counts once.
    items : int
        How many of the most clicked items to keep, at most. Ties go by id.
    rank : int
        The number of coordinates. There are two more features.
    budget : int
    min_clicks : int, optional
        A user is active with so many clicks on the kept items. The default is the least that
        makes 5% of the states hits, as far as 200 active users remain.
    radius : float, optional
        The default is such that an item covers about 3% of all.
    neighbours : float, optional
        In place of `radius`, the mean number of items that an item covers, itself included.
    titles : bool
        Label the items by the titles in a movies file beside the clicks, if there is one.
    columns : dict, optional
        The columns of "user" and "item", by name or by position from 0. With a column for
        "click", rows in which it is 0 or no are left out.
    encoding : str, optional
        Of text files. By default they may be in UTF-8, UTF-16 or Windows-1252.

    Warns
    -----
    DataWarning
        If nearly all states are alike, or if items cover only themselves or nearly everything.
    """
    items, rank = checks.integer("items", items, 1), checks.integer("rank", rank, 1)
    budget, titles = checks.integer("budget", budget, 1), checks.flag("titles", titles)
    least = None if min_clicks is None else checks.integer("min_clicks", min_clicks, 1)
    radius, neighbours = checked_reach(radius, neighbours)
    reading = Reading.checked(ROLES, columns, encoding, None)
    with opened(path) as file:
        if not isinstance(file, pd.DataFrame) and file.is_dir():
            found = find(file, r"clicks?\.(csv|dat|tsv|txt|xlsx|parquet)") or find_ratings(file)
            file = only(file, found, "clicks.csv or ratings.csv")
        matrix, ids, source, facts = read_clicks(file, reading)
        counts = matrix.sum(axis=0)
        kept = np.sort(np.argsort(-counts, kind="stable")[: min(items, np.count_nonzero(counts))])
        matrix, ids = matrix[:, kept], [ids[place] for place in kept]
        if budget > len(ids):
            raise ValueError(f"budget is {budget}, but only {len(ids)} clicked items are taken")
        names, labelling = movie_titles(file, ids, encoding) if titles else NO_TITLES

    activity = matrix.sum(axis=1)
    least = least or _least_clicks(activity, len(ids))
    met = _met(activity, least, source)
    size = f"{met.sum():,} users and {len(ids):,} items at rank {rank}"
    require_memory(size, 16 * int(met.sum()) * len(ids) + 32 * (len(met) + len(ids)) * rank)
    states, others = matrix[met].toarray(), matrix[~met & (activity > 0)].astype(float)
    if not 0.01 <= (share := states.mean()) <= 0.85:
        cure = "Keep fewer items, or raise min_clicks" if share < 0.5 else "Keep more items"
        warn(f"the problem is degenerate: {share:.1%} of states are hits. {cure}.", DataWarning)
    tastes = _tastes(others, rank)
    radius = radius_for(tastes, neighbours) if radius is None else radius
    covers = near(tastes, radius)
    features = pd.DataFrame(
        with_intercept(np.column_stack([np.log1p(others.sum(axis=0)), tastes])),
        labels(ids, names),
        ["intercept", "popularity", *(f"taste {number + 1}" for number in range(rank))],
    )
    facts += [
        f"Items: the {len(ids):,} most clicked",
        labelling,
        f"States: the clicks of {len(states):,} users, half of those with at least {least} on "
        f"these items; {share:.1%} are hits",
        f"Features: an intercept, log popularity and {rank} spectral coordinates, from the clicks "
        f"of the other {others.shape[0]:,} users",
        f"Coverage: radius {radius:g}; an item covers {covers.nnz / len(ids):.1f} on average",
    ]
    objective, population = Coverage(covers, miss=PAPER_MISS), PopulationStates(states)
    return Problem(features, objective, budget, population, description="\n".join(facts))


def _least_clicks(activity: NDArray[np.integer], items: int) -> int:
    """Return the default `min_clicks`. Most users of a log click once, and give few hits."""
    least = 1
    for count in np.unique(activity[activity > 0])[1:].tolist():
        enough = activity[activity >= least].mean() >= _WANTED_HITS * items
        if enough or np.sum(activity >= count) < _FEWEST_USERS:
            break
        least = count
    return least


def _met(activity: NDArray[np.integer], least: int, source: str) -> NDArray[np.bool_]:
    """Return whom the episodes meet: every other active user, in the order of their activity."""
    # Ties are shuffled, since the order of the ids may follow the users' tastes.
    active = np.random.default_rng(0).permutation(np.flatnonzero(activity >= least))
    if len(active) < 2:
        cure = ". Lower min_clicks" if least > 1 else ""
        raise ValueError(
            f"{source} needs at least 2 users with {least} or more clicks on the kept items, one "
            f"for the features and one for the states, but it has {len(active)}{cure}"
        )
    met = np.zeros(len(activity), bool)
    met[active[np.argsort(activity[active], kind="stable")][1::2]] = True
    return met


def _tastes(matrix: scipy.sparse.csr_array, rank: int) -> Floats:
    """Return coordinates from the clicks, with each side normalised by degree plus mean degree."""
    users, items = (
        scipy.sparse.diags_array(1 / np.sqrt(degrees + degrees.mean()))
        for degrees in (matrix.sum(axis=1), matrix.sum(axis=0))
    )
    normalised = users @ matrix @ items
    with threadpool_limits(1):  # on a busy machine, threads make thin QR steps far slower
        # The small shift keeps the vectors independent where the rank is above the matrix's.
        return spectral(lambda x: normalised.T @ (normalised @ x) + 1e-3 * x, matrix.shape[1], rank)


def read_clicks(file: File | pd.DataFrame, reading: Reading) -> Clicks:
    """Return the pairs. Repeats count once, and rows marked as no click not at all."""
    table = Table(file, reading, 2)
    layout = _layout(table)
    cells = layout.read(table)
    user, users = table.ids(cells.take([0]), "user")
    item, items = table.ids(cells.take([1]), "item")
    _check_columns(table, layout, users, items, len(user))
    clicked = _clicked(table, cells) if "click" in layout.columns else np.ones(len(user), bool)
    entries = clicked[clicked], (user[clicked, 0], item[clicked, 0])
    matrix = scipy.sparse.csr_array(entries, (len(users), len(items)))
    unused = {"repeat a pair": clicked.sum() - matrix.nnz, "are no click": np.sum(~clicked)}
    others = "; the others are passed over" if table.width > len(layout.columns) else ""
    facts = [
        f"Clicks: {matrix.nnz:,} by {len(users):,} users on {len(items):,} items, from {table}"
        + "".join(f"; {count:,} more rows {what}" for what, count in unused.items() if count),
        f"Columns: {layout}{others}",
    ]
    return Clicks(matrix, items, table.name, facts)


def _layout(table: Table) -> Layout:
    """Return where the pairs start, and the columns of user, item and any mark of a click."""

    def named(row: Row, given: dict[str, int]) -> Places | None:
        free = {at: cell for at, cell in enumerate(row.cells) if cell and at not in given.values()}
        found = {role: [at for at in free if is_named(free[at], _NAMES[role])] for role in _PAIR}
        known = any(is_named(cell, names) for cell in row.cells for names in _NAMES.values())
        by_name = any(isinstance(column, str) for column in table.reading.columns.values())
        found |= {role: [given[role]] for role in _PAIR if role in given}
        lacking = [role for role in _PAIR if not found[role]]
        if not (table.labelled or by_name) and (not known or row.has_numbers or _roles(row) < most):
            return None
        if len(lacking) == 2 or (lacking and row.comment):
            return None
        # If one column is known, the other is the only one left that is neither a time nor a mark.
        others = [at for at in free if [at] not in found.values()]
        others = [at for at in others if not re.search("time|date", free[at].lower())]
        others = [at for at in others if not is_named(free[at], _CLICK)]
        if lacking and len(others) != 1:
            cause = f"cannot tell which column is the {lacking[0]}"
            raise table.error(row.line, f"{cause}. {choose(*lacking)}")
        return found | dict.fromkeys(lacking, others)

    def is_data(row: Row) -> bool:
        texts = [at for at in counted if not is_number(row.at(at)) and row.at(at) not in MISSING]
        return is_number(row.cells[0]) or (row.width >= table.width and not texts)

    # A column of numbers shows which first rows are no pairs.
    later = table.plain[3:30] or table.plain[-1:]
    counted = [at for at in range(table.width)[:5] if all(is_number(row.at(at)) for row in later)]
    most = max(map(_roles, table.plain[:30]))  # a title may name a role, but fewer than the header
    layout = by_roles(table, _PAIR, named, is_data)
    if layout.first.width < 2:
        raise table.error(layout.first.line, "expected at least two cells: user and item")
    return _with_click(table, layout)


def _roles(row: Row) -> int:
    """Return how many of the two roles a row names."""
    return sum(any(is_named(cell, names) for cell in row.cells[:50]) for names in _NAMES.values())


def _with_click(table: Table, layout: Layout) -> Layout:
    """Add the column that tells clicks from items that were only shown, if there is one."""
    place, first = chosen(table)[1].get("click"), layout.first
    rows = [row for row in table.plain if row.line >= first.line + layout.headed]
    others = [at for at in range(first.width) if at not in layout.columns.values()]
    states = {at: {state_in(row.at(at)) for row in rows} for at in others[:50]}
    marks = [at for at, seen in states.items() if None not in seen and seen - {1}]
    if place is None and len(marks) > 2 and layout.guessed:
        raise ValueError(
            f"{table} looks like a matrix of users by items. Give a row per click, with its user "
            f"and item: pandas.melt does that. Or are these such rows? {choose(*_PAIR)}"
        )
    if place is None and layout.headed:
        named = [at for at in states if is_named(first.at(at), _CLICK)]
        place = next((at for at in named if states[at] != {None}), None)
    if place is None and marks:
        name = quoted(first.at(marks[0])) if layout.headed else marks[0]
        warn(
            f"{table}: every row counts as a click, although column {name} holds yes or no. If "
            f"it tells clicks from other rows, say so. {choose('click')}",
            DataWarning,
        )
    return layout if place is None else layout._replace(columns=layout.columns | {"click": place})


def _clicked(table: Table, cells: Cells) -> NDArray[np.bool_]:
    """Return which rows are clicks: those with a yes, or with a count above 0."""
    marks = cells.take([2])
    texts = [text if (state := state_in(text)) is None else str(state) for text in marks.texts]
    return table.numbers(marks._replace(texts=texts), ["the click"])[:, 0] > 0


def _check_columns(
    table: Table, layout: Layout, users: list[str], items: list[str], rows: int
) -> None:
    """Refuse columns that make no sense as users and items."""
    if len(users) == rows >= 10:
        raise ValueError(
            f"{table}: every row has its own user, so nothing shows which items go together. "
            f"Does that column hold row numbers? {choose(*_PAIR)}"
        )
    if len(items) == rows >= 10 and layout.guessed:
        raise ValueError(
            f"{table}: every row has its own item. Does that column hold times? {choose(*_PAIR)}"
        )
