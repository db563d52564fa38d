"""A problem from (user, item) pairs with no rating."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from bayes_oasm.datasets import values
from bayes_oasm.datasets.cells import (
    ITEM,
    MISSING,
    USER,
    answer_in,
    is_named,
    is_number,
    labels,
    named,
    state_in,
)
from bayes_oasm.datasets.embedding import spectral
from bayes_oasm.datasets.files import File, Source, find, only, opened
from bayes_oasm.datasets.from_ratings import NO_MOVIES, find_ratings, read_movies
from bayes_oasm.datasets.neighbours import (
    PAPER_MISS,
    checked_reach,
    near,
    nearest,
    with_intercept,
    worth_of_hits,
)
from bayes_oasm.datasets.read import TIME, Columns, Reading, Role, Rows, choose, doubt, read
from bayes_oasm.datasets.table import Cells
from bayes_oasm.objectives.coverage import Coverage
from bayes_oasm.problem import Problem
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Bools, Floats, Integers
from bayes_oasm.runtime.status import DataWarning, warn
from bayes_oasm.runtime.system import require_memory
from bayes_oasm.states import PopulationStates

_CLICK = "(is)?click(ed)?|state|label|hit|liked?|reward"
_ROLES = (
    Role("user", (named(f"{USER}|visitor|session|client|account"),)),
    Role("item", (named(f"{ITEM}|sku|article|page|url|video|artist"),)),
    Role("click", (named(_CLICK),), False, lambda text: is_number(text) or _is_answer(text)),
    TIME,
)
_PAIR = ("user", "item")
_KINDS = f"{_CLICK}|(event|action|interaction)(type|name)?|outcome|response|feedback|status"
_AMOUNTS = "count|n|play|view|quantity|purchase"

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
    items that share users are near each other. An item covers its nearest neighbours there,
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
        Let an item cover those within this distance, in place of its nearest. Popular items then
        cover few others.
    neighbours : float, optional
        How many items each covers, itself included. The default is about 3% of all.
    titles : bool
        Label the items by the titles in a movies file beside the clicks, if there is one.
    columns : dict, optional
        The columns of "user" and "item", by name or by position from 0. With a column for
        "click", rows in which it is 0 or no are left out. None for it counts every row.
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
    reading = Reading.checked(_ROLES, columns, encoding, None)
    with opened(path) as file:
        if not isinstance(file, pd.DataFrame) and file.is_dir():
            found = find(file, r"clicks?\.(csv|dat|tsv|txt|xlsx|parquet)") or find_ratings(file)
            file = only(file, found, "clicks.csv or ratings.csv")
        matrix, ids, source, facts = _read_clicks(file, reading)
        counts = matrix.sum(axis=0)
        kept = np.sort(np.argsort(-counts, kind="stable")[: min(items, np.count_nonzero(counts))])
        matrix, ids = matrix[:, kept], [ids[place] for place in kept]
        if budget > len(ids):
            raise ValueError(f"budget is {budget}, but only {len(ids)} clicked items are taken")
        names, labelling, _ = read_movies(file, ids, encoding) if titles else NO_MOVIES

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
    covers = nearest(tastes, neighbours) if radius is None else near(tastes, radius)
    objective, covered = Coverage(covers, miss=PAPER_MISS), covers.nnz / len(ids)
    reach = "nearest neighbours" if radius is None else f"radius {radius:g}"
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
        f"Coverage: {reach}; an item covers {covered:.1f} on average",
        *worth_of_hits(objective, budget, states),
    ]
    population = PopulationStates(states)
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


def _read_clicks(file: File | pd.DataFrame, reading: Reading) -> Clicks:
    """Return the pairs. Repeats count once, and rows marked as no click not at all."""
    table = reading.table(file, 2)
    if max(row.width for row in table.plain) < 2:
        raise table.error(table.plain[0].number, "expected at least two cells: user and item")
    rows = read(table, _ROLES, reading.columns)
    (user, users), (item, items) = (values.ids(rows[role], role) for role in _PAIR)
    _check_columns(rows, users, items)
    if "click" not in rows and "click" not in reading.columns:
        _refuse_marks(rows, user[:, 0], item[:, 0])
    clicked = _clicked(rows["click"]) if "click" in rows else np.ones(len(rows), bool)
    entries = clicked[clicked], (user[clicked, 0], item[clicked, 0])
    matrix = scipy.sparse.csr_array(entries, (len(users), len(items)))
    unused = {"repeat a pair": clicked.sum() - matrix.nnz, "are no click": np.sum(~clicked)}
    others = "; the others are passed over" if table.width > 2 + ("click" in rows) else ""
    facts = [
        f"Clicks: {matrix.nnz:,} by {len(users):,} users on {len(items):,} items, from {table}"
        + "".join(f"; {count:,} more rows {what}" for what, count in unused.items() if count),
        f"Columns: {rows}{others}",
    ]
    return Clicks(matrix, items, table.name, facts)


def _is_answer(text: str) -> bool:
    return answer_in(text) is not None


def _clicked(marks: Cells) -> Bools:
    """Return which rows are clicks: those with a yes, or with a count above 0.

    A gap is a no, if the column has no other way to say that.
    """
    texts = [text if (state := answer_in(text)) is None else str(state) for text in marks.texts]
    marks = marks._replace(texts=texts)
    counts = values.numbers_with_gaps(marks, "the click")
    if (counts <= 0).any() or np.isnan(counts).all():
        marks.refuse(np.isnan(counts), "the click is missing. Fill it in, or remove the row")
    return counts > 0


def _refuse_marks(rows: Rows, user: Integers, item: Integers) -> None:
    """Refuse a column without a role, if it may tell the clicks from the other rows."""
    below = [row for row in rows.table.plain if row.number >= rows.cells.rows[0]]
    for place, name in list(rows.others())[:50]:
        is_kind, is_amount = is_named(name, _KINDS), is_named(name, _AMOUNTS)
        if not (is_kind or is_amount or len({row.at(place).lower() for row in below}) <= 3):
            continue
        cells = rows.column(place)
        texts = {text.lower() for text in cells.distinct().values()}
        filled = texts - {text.lower() for text in MISSING}
        states = [answer_in(text) for text in filled]
        ticked = len(filled) == 1 < len(texts) and len(min(filled)) <= 3
        has_a_no = (0 in states or -1 in states) and (is_amount or len(filled) <= 2)
        marks = (
            ticked
            or has_a_no
            or (1 in states and None in states and not any(map(is_number, filled)))
        )
        # What is the same for all rows of a user, or of an item, describes those.
        codes = cells.codes[:, 0]
        describes = any(_is_function_of(ids, codes) for ids in (user, item))
        if (marks or (is_kind and len(texts) <= 10)) and not describes:
            raise doubt(rows, place, name, "click", "tell the clicks from the other rows")


def _is_function_of(ids: Integers, codes: Integers) -> bool:
    of_id = np.zeros(ids.max() + 1, codes.dtype)
    of_id[ids] = codes
    return bool((of_id[ids] == codes).all())


def _check_columns(rows: Rows, users: list[str], items: list[str]) -> None:
    """Refuse columns that make no sense as users and items."""
    table, below = rows.table, rows.table.plain[1:]
    marks = [at for at, _ in rows.others() if None not in {state_in(row.at(at)) for row in below}]
    if rows.guessed and len(marks) > 2:
        raise ValueError(
            f"{table} looks like a matrix of users by items. Give a row per click, with its user "
            f"and item: pandas.melt does that. Or are these such rows? {choose(*_PAIR)}"
        )
    if len(users) == len(rows) >= 10:
        raise ValueError(
            f"{table}: every row has its own user, so nothing shows which items go together. "
            f"Does that column hold row numbers? {choose(*_PAIR)}"
        )
    if len(items) == len(rows) >= 10 and rows.guessed:
        raise ValueError(
            f"{table}: every row has its own item. Does that column hold times? {choose(*_PAIR)}"
        )
