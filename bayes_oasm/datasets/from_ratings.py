"""The paper's preference elicitation problem (Section 4.1), from a ratings file."""

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from bayes_oasm.datasets.cells import (
    ITEM,
    MISSING,
    TITLE,
    USER,
    is_named,
    is_number,
    labels,
    number_in,
)
from bayes_oasm.datasets.embedding import FIVE_STAR_PENALTY, USE_CLICKS, Scale, factorise, scale_of
from bayes_oasm.datasets.files import File, Source, find, only, opened, parent
from bayes_oasm.datasets.neighbours import PAPER_MISS, checked_reach, near, radius_for
from bayes_oasm.datasets.read import Columns, Layout, Places, Reading, Row, Table, by_roles, choose
from bayes_oasm.objectives.coverage import Coverage
from bayes_oasm.problem import Problem
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.status import DataWarning, warn
from bayes_oasm.runtime.system import require_memory
from bayes_oasm.states import PopulationStates

_NAMES = {
    "user": USER,
    "item": ITEM,
    "rating": "rating|score|stars|rate|value|overall|bookrating|userrating",
}
ROLES = tuple(_NAMES)
_TOO_NARROW = f"expected at least three cells: user, item and rating. {USE_CLICKS}"

NO_TITLES: tuple[list[str], str] = [], "Labels: ids"

_LARGEST_USER_NORM = 5.0  # Equation 25
_PAPER_RADIUS = 0.2
_USUAL_LIKES = 0.2  # their share on MovieLens 1M


class Ratings(NamedTuple):
    """One entry per rated pair. Users and items are positions among their sorted ids."""

    user: NDArray[np.integer]
    item: NDArray[np.integer]
    rating: NDArray[np.float64]
    item_ids: list[str]


def ratings(
    path: Source,
    *,
    items: int = 500,
    rank: int = 10,
    budget: int = 5,
    threshold: float | None = None,
    radius: float | None = None,
    penalty: float | None = None,
    titles: bool = True,
    neighbours: float | None = None,
    columns: Columns | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> Problem:
    """Build the paper's movie problem from a file of users, items and ratings.

    The ratings of the most rated items are factorised, and scaled so that the largest user norm
    is 5. An item's factors are its features. Each episode meets one user, who likes the items
    whose predicted rating is above `threshold`. An item covers those within `radius` of it, and
    a miss earns 0.1 (Equation 26). The problem's `description` says what was chosen.

    Parameters
    ----------
    path : str, Path or DataFrame
        A table with the user, item and rating in its first three columns, or named by its
        header. Or a MovieLens folder or zip. If a user rates an item twice, the last row counts.
    items : int
        How many of the most rated items to keep, at most. Ties go by id.
    rank : int
        The number of latent factors, d.
    budget : int
    threshold : float, optional
        The default is 4 on five stars, and the like on another scale: 8 on 0 to 10, 5 on -10 to
        10, and 0.5 on 0/1.
    radius : float, optional
        The default is 0.2 on five stars, and elsewhere such that an item covers about 3% of all.
    penalty : float above 0, optional
        The factorisation's ridge penalty per rating. The paper does not give one, and its
        figures depend strongly on it. The default is 0.14 on five stars, and grows with the scale
        unless both `threshold` and `radius` are given.
    titles : bool
        Label the items by the titles in a movies file beside the ratings, if there is one.
        Otherwise the labels are the ids.
    neighbours : float, optional
        In place of `radius`, the mean number of items that an item covers, itself included.
    columns : dict, optional
        The columns of "user", "item" and "rating", by name or by position from 0.
    encoding : str, optional
        Of text files. By default they may be in UTF-8, UTF-16 or Windows-1252.
    decimal : "." or ",", optional
        The decimal mark of text files. With it, numbers may have thousands separators.

    Warns
    -----
    DataWarning
        If nearly all states are alike, or if items cover only themselves or nearly everything.
    """
    items, rank = checks.integer("items", items, 1), checks.integer("rank", rank, 1)
    budget, titles = checks.integer("budget", budget, 1), checks.flag("titles", titles)
    threshold = None if threshold is None else checks.number("threshold", threshold)
    radius, neighbours = checked_reach(radius, neighbours)
    penalty = None if penalty is None else checks.positive("penalty", penalty)
    require_memory(f"a factorisation at rank {rank}", _memory(1, 1, rank))
    reading = Reading.checked(ROLES, columns, encoding, decimal)
    with opened(path) as file:
        if not isinstance(file, pd.DataFrame) and file.is_dir():
            file = only(file, find_ratings(file), "ratings.csv, ratings.dat or u.data")
        read, source, facts = read_ratings(file, reading)
        scale, read = scale_of(source, read.rating), _most_rated(read, items)
        if budget > len(ids := read.item_ids):
            raise ValueError(f"budget is {budget}, but only {len(ids)} items are taken")
        names, labelling = movie_titles(file, ids, encoding) if titles else NO_TITLES

    if penalty is None:
        # A threshold and a radius that were set by hand go with the factors that they were set on.
        penalty = scale.penalty if threshold is None or radius is None else FIVE_STAR_PENALTY
    predicted, features = _factorised(read, rank, penalty)
    likes, liking = _likes(predicted, threshold, scale)
    del predicted
    if radius is None:
        paper = scale.five_stars and neighbours is None
        radius = _PAPER_RADIUS if paper else radius_for(features, neighbours)
    covers = near(features, radius)
    covered = covers.nnz / len(ids)
    hint = " (so few that picks hardly overlap: see neighbours)" if covered < 2 else ""
    stars = ", taken as five stars" if scale.five_stars else ""
    facts += [
        f"Scale: {scale.low:g} to {scale.high:g}{stars}",
        f"Items: the {len(ids):,} most rated, with the {len(likes):,} users who rated them",
        labelling,
        f"Features: factors of rank {rank}, with penalty {penalty:g}",
        liking,
        f"Coverage: radius {radius:g}; an item covers {covered:.1f} on average{hint}",
    ]
    return Problem(
        pd.DataFrame(features, index=labels(ids, names)),
        Coverage(covers, miss=PAPER_MISS),
        budget,
        PopulationStates(likes),
        description="\n".join(facts),
    )


def _most_rated(read: Ratings, items: int) -> Ratings:
    chosen = np.sort(np.argsort(-np.bincount(read.item), kind="stable")[:items])
    kept = np.isin(read.item, chosen)
    user = np.unique(read.user[kept], return_inverse=True)[1]
    item = np.searchsorted(chosen, read.item[kept])
    return Ratings(user, item, read.rating[kept], [read.item_ids[place] for place in chosen])


def _memory(users: int, items: int, rank: int) -> int:
    return 32 * users * items + 24 * (users + items) * rank**2


def _factorised(read: Ratings, rank: int, penalty: float) -> tuple[Floats, Floats]:
    """Return every user's predicted rating of every item, and the items' features."""
    people, items = int(read.user.max()) + 1, len(read.item_ids)
    require_memory(
        f"{people:,} users and {items:,} items at rank {rank}", _memory(people, items, rank)
    )
    with threadpool_limits(1):  # on a busy machine, threads make these small products far slower
        users, features = factorise(read.user, read.item, read.rating, rank, penalty)
    return users @ features.T, features * np.linalg.norm(users, axis=1).max() / _LARGEST_USER_NORM


def _likes(predicted: Floats, given: float | None, scale: Scale) -> tuple[NDArray[np.bool_], str]:
    """Return who likes what, and a line that says how."""
    threshold, note = scale.threshold if given is None else given, ""
    if given is None and not scale.five_stars and _is_lopsided(np.mean(predicted > threshold)):
        note = f" (the scale's {threshold:g} would give {np.mean(predicted > threshold):.0%})"
        threshold = float(f"{np.quantile(predicted, 1 - _USUAL_LIKES):.4g}")
    likes = predicted > threshold
    if _is_lopsided(share := likes.mean()):
        warn(
            f"the problem is degenerate: {share:.0%} of predicted ratings are above the threshold "
            f"of {threshold:g}. Set a threshold that suits the file's scale.",
            DataWarning,
        )
    return likes, f"Likes: threshold {threshold:g}; {share:.0%} of predictions are above it{note}"


def _is_lopsided(share: float | np.floating) -> bool:
    return not 0.02 <= share <= 0.85


def find_ratings(folder: File) -> list[File]:
    """Return the ratings files in a folder or a zip: those of text, if there are any."""
    text = r"ratings?\.(csv|dat|tsv|txt)|u\.data"
    return find(folder, text) or find(folder, r"ratings?\.(xlsx|parquet)")


def read_ratings(file: File | pd.DataFrame, reading: Reading) -> tuple[Ratings, str, list[str]]:
    """Return the ratings, their source's name and how they were read.

    Of a pair that is rated more than once, the last row counts.
    """
    table = Table(file, reading, 3)
    layout = _layout(table)
    cells = layout.read(table)
    user, users = table.ids(cells.take([0]), "user")
    item, items = table.ids(cells.take([1]), "item")
    rating, source = table.numbers(cells.take([2]), ["the rating"])[:, 0], table.name
    _check_columns(table, layout.guessed, users, items, rating)
    del table, cells  # the text of a large file takes more memory than its ratings
    pairs = user[:, 0].astype(np.int64) * len(items) + item[:, 0]
    kept = len(pairs) - 1 - np.unique(pairs[::-1], return_index=True)[1]
    if repeats := len(pairs) - len(kept):
        cause = f"{repeats} of {len(pairs)} rows repeat a user and an item"
        warn(f"{source}: {cause}. The last row of each pair is used.", DataWarning)
    count = f"Ratings: {len(kept):,} by {len(users):,} users of {len(items):,} items, from {source}"
    read = Ratings(user[kept, 0], item[kept, 0], rating[kept], items)
    return read, source, [count, f"Columns: {layout}"]


def _layout(table: Table) -> Layout:
    """Return where the ratings start, and the columns of user, item and rating."""

    def named(row: Row, given: dict[str, int]) -> Places | None:
        free = {at: cell for at, cell in enumerate(row.cells) if cell and at not in given.values()}
        found = {role: [at for at in free if is_named(free[at], _NAMES[role])] for role in ROLES}
        found |= {role: [place] for role, place in given.items()}
        lacking = [role for role in ROLES if not found[role]]
        if not table.labelled and (lacking or given) and (row.has_numbers or _roles(row) < most):
            return None
        misplaced = any(found[role] not in ([], [at]) for at, role in enumerate(ROLES))
        if (lacking and row.comment) or (len(lacking) > 1 and not misplaced):
            return None
        # If two columns are known, the third is the only other that is not a time.
        others = [at for at in free if [at] not in found.values()]
        others = [at for at in others if not re.search("time|date", free[at].lower())]
        if lacking and len(lacking + others) != 2:
            cause = f"cannot tell which column is the {lacking[0]}"
            pairs = f" {USE_CLICKS}" if lacking == ["rating"] else ""
            raise table.error(row.line, f"{cause}. {choose(*lacking)}{pairs}")
        return found | dict.fromkeys(lacking, others)

    def is_data(row: Row) -> bool:  # even a faulty one, since reading it then names the fault
        rating = row.at(place if isinstance(place, int) else 2)
        numeric = re.match(r"\W?\d", rating) or (rating and rating in MISSING)
        return bool(numeric) or is_number(row.cells[0])

    place = table.reading.columns.get("rating")
    most = max(map(_roles, table.plain[:30]))  # a title may name a role, but fewer than the header
    if most < 2 + (table.width > 5) and not table.reading.columns:
        _refuse_matrix(table)
    if max(row.width for row in table.plain) == 2:  # whatever columns were asked for
        raise table.error(table.plain[0].line, _TOO_NARROW)
    layout = by_roles(table, ROLES, named, is_data)
    if layout.first.width < 3:
        raise table.error(layout.first.line, _TOO_NARROW)
    return layout


def _roles(row: Row) -> int:
    """Return how many of the three roles a row names."""
    return sum(any(is_named(cell, names) for cell in row.cells[:50]) for names in _NAMES.values())


def _refuse_matrix(table: Table) -> None:
    """Raise if every column after the first holds ratings, and the rows are no list of pairs."""
    rows = [row for row in table.plain if row.has_numbers][1:]
    rows = [row for row in rows if all(c in MISSING or is_number(c) for c in row.cells[1:50])]
    width = max((row.width for row in rows), default=0)
    if width < 4 or len(rows) < max(len(table.plain) / 2 - 1, 2):
        return
    values = np.abs([[number_in(row.at(at)) or 0 for at in range(1, width)[:49]] for row in rows])
    # In a list of ratings, a time or the item's id is far larger than the other numbers.
    largest = 1e6 if width > 8 else 100
    alike = values.max() <= largest and values[:, 0].max() <= 2 * values[:, 1:].max()
    users, pairs = {row.cells[0] for row in rows}, {(row.cells[0], row.at(1)) for row in rows}
    listed = len(users) < len(rows) < 1.1 * len(pairs) and not (values[:, 0] % 1).any()
    if alike and not listed:
        raise ValueError(
            f"{table} looks like a matrix of users by items. Give a row per rating, with its user "
            "and item, and no rows for the gaps: pandas.melt does that. Or are these such rows, "
            f"after a column of row numbers? {choose(*ROLES)}"
        )


def _check_columns(
    table: Table, guessed: bool, users: list[str], items: list[str], rating: NDArray[np.float64]
) -> None:
    """Speak up if the three columns make no sense as users, items and ratings."""
    cure, largest = choose(*ROLES), np.abs(rating).max()
    if len(users) == len(rating) >= 10:
        cause = f"{table}: every rating has its own user, so that column may hold row numbers."
        if guessed and table.width > 3 and all(map(is_number, users)):
            raise ValueError(f"{cause} {cure}")
        warn(f"{cause} {cure}", DataWarning)
    if largest > 1e6:
        cause = f"{table} has a rating of {largest:g}, perhaps a time or an id."
        raise ValueError(f"{cause} {cure} {USE_CLICKS}")
    for role, ids in (("user", users), ("item", items)):
        stars = len(ids) <= 21 and all(re.fullmatch(r"(10|\d)([.,]\d)?", key) for key in ids)
        if guessed and stars and largest > 10 and len(np.unique(rating)) > len(ids):
            warn(f"{table}: the {role}s look more like ratings than those do. {cure}", DataWarning)


def movie_titles(
    ratings: File | pd.DataFrame, ids: list[str], encoding: str | None
) -> tuple[list[str], str]:
    """Return the ids' titles from a movies file beside the ratings, and a line that says so.

    A title that is not found is empty. A broken file costs only a warning.
    """
    if isinstance(ratings, pd.DataFrame):
        return NO_TITLES
    found: list[File] = []
    with suppress(ValueError):  # a file may be readable in a folder that cannot be listed
        found = find(parent(ratings), r"movies?\.(csv|dat|tsv|txt|xlsx|parquet)|u\.item", 0)
    if not (found := [file for file in found if file.name != ratings.name]):
        return NO_TITLES
    ending = ratings.name.lower().removesuffix(".gz").rpartition(".")[2].replace("data", "item")
    file = max(found, key=lambda one: f".{ending}" in one.name.lower())
    try:
        known = _read_titles(Table(file, Reading(encoding=encoding), 2))
        if not any(titles := [known.get(key, "") for key in ids]):
            raise ValueError(f"{file} has no title for any item (ids are matched as text)")
    except ValueError as error:
        warn(f"{str(error).rstrip('.')}. The items keep their ids as labels.", DataWarning)
        return [], "Labels: ids"
    lacking = f"; ids for the {titles.count('')} without one" if "" in titles else ""
    return titles, f"Labels: titles from {file.name}{lacking}"


def _read_titles(table: Table) -> dict[str, str]:
    def named(row: Row, given: dict[str, int]) -> Places | None:
        keys = [at for at, cell in enumerate(row.cells) if is_named(cell, f"id|{ITEM}")]
        names = [at for at, cell in enumerate(row.cells) if is_named(cell, TITLE)]
        return {"item": keys[:1], "title": names[:1]} if keys and names else None

    layout = by_roles(table, ("item", "title"), named, lambda row: True)
    if layout.guessed and is_named(layout.first.cells[0], f"id|{ITEM}"):
        raise table.error(layout.first.line, "no column is named 'title'")
    cells = layout.read(table, ragged=True)
    return dict(zip(cells.column(0), cells.column(1), strict=True))
