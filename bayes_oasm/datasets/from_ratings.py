"""The paper's preference elicitation problem (Section 4.1), from a ratings file."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from bayes_oasm.datasets import values
from bayes_oasm.datasets.cells import (
    ITEM,
    MISSING,
    TITLE,
    USER,
    is_named,
    is_number,
    labels,
    named,
    number_in,
)
from bayes_oasm.datasets.embedding import FIVE_STAR_PENALTY, USE_CLICKS, Scale, factorise, scale_of
from bayes_oasm.datasets.files import File, Source, find, only, opened, parent
from bayes_oasm.datasets.items import no_features
from bayes_oasm.datasets.neighbours import (
    PAPER_MISS,
    checked_reach,
    near,
    radius_for,
    with_intercept,
    worth_of_hits,
)
from bayes_oasm.datasets.read import TIME, Columns, Reading, Role, Rows, choose, claim, read
from bayes_oasm.datasets.table import Table
from bayes_oasm.objectives.coverage import Coverage
from bayes_oasm.objectives.graded import TopK
from bayes_oasm.problem import Problem
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Floats, Integers
from bayes_oasm.runtime.status import DataWarning, warn
from bayes_oasm.runtime.system import require_memory
from bayes_oasm.states import PopulationStates, shares_of

_RATING = "rating|score|stars|rate|value|overall|bookrating|userrating"
_REQUIRED = (
    Role("user", (named(USER),)),
    Role("item", (named(ITEM),)),
    Role("rating", (named(_RATING),), holds=is_number, advice=USE_CLICKS),
)
_ROLES = (*_REQUIRED, TIME)
_CHOOSE = choose(*(role.name for role in _REQUIRED))
_TOO_NARROW = f"expected at least three cells: user, item and rating. {USE_CLICKS}"


_LARGEST_USER_NORM = 5.0  # Equation 25
_PAPER_RADIUS = 0.2
_NO_GENRE = MISSING | {"(no genres listed)"}
_USUAL_LIKES = 0.2  # their share on MovieLens 1M


class Ratings(NamedTuple):
    """One entry per rated pair. Users and items are positions among their sorted ids."""

    user: NDArray[np.integer]
    item: NDArray[np.integer]
    rating: NDArray[np.float64]
    item_ids: list[str]


class Movies(NamedTuple):
    """What a movies file says of some items. Both lists are empty without one."""

    titles: list[str]  # empty for an item that it lacks
    labelling: str  # a line on the titles
    genres: list[set[str]]


NO_MOVIES = Movies([], "Labels: ids", [])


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
    raw: bool = False,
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
        header. Or a MovieLens folder or zip. If a user rates an item twice, the later rating
        counts: by a column of times, or else by the order of the rows.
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
        The columns of "user", "item", "rating" and "time", by name or by position from 0.
    encoding : str, optional
        Of text files. By default they may be in UTF-8, UTF-16 or Windows-1252.
    decimal : "." or ",", optional
        The decimal mark of text files. With it, numbers may have thousands separators.
    raw : bool
        Play on the ratings themselves, with no factorisation: one of at least `threshold` is a hit,
        and an unrated item is a skip. An item's features are its genres in the movies file, and it
        covers those. Without genres it has no features, and hits are counted.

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
    given = {"radius": radius, "neighbours": neighbours, "penalty": penalty}
    unused = [name for name, value in given.items() if value is not None] + ["rank"] * (rank != 10)
    if checks.flag("raw", raw) and unused:
        raise ValueError(f"{unused[0]} does not apply with raw, which has no factorisation")
    require_memory(f"a factorisation at rank {rank}", _memory(1, 1, rank))
    reading = Reading.checked(_ROLES, columns, encoding, decimal)
    with opened(path) as file:
        if not isinstance(file, pd.DataFrame) and file.is_dir():
            file = only(file, find_ratings(file), "ratings.csv, ratings.dat or u.data")
        rated, source, facts = _read_ratings(file, reading)
        scale, rated = scale_of(source, rated.rating), _most_rated(rated, items)
        if budget > len(ids := rated.item_ids):
            raise ValueError(f"budget is {budget}, but only {len(ids)} items are taken")
        movies = read_movies(file, ids, encoding) if titles or raw else NO_MOVIES
    names, labelling = (movies if titles else NO_MOVIES)[:2]
    stars, people = ", taken as five stars" if scale.five_stars else "", rated.user.max() + 1
    facts += [
        f"Scale: {scale.low:g} to {scale.high:g}{stars}",
        f"Items: the {len(ids):,} most rated, with the {people:,} users who rated them",
        labelling,
    ]
    if raw:
        table, liking = _raw_states(rated, scale.threshold if threshold is None else threshold)
        tags, of_tags, origin = _by_genre(movies.genres, labels(ids, names))
        description = "\n".join([*facts, liking, *origin])
        return Problem(tags, of_tags, budget, PopulationStates(table), description=description)

    if penalty is None:
        # A threshold and a radius that were set by hand go with the factors that they were set on.
        penalty = scale.penalty if threshold is None or radius is None else FIVE_STAR_PENALTY
    predicted, features = _factorised(rated, rank, penalty)
    likes, liking = _likes(predicted, threshold, scale)
    del predicted
    if radius is None:
        paper = scale.five_stars and neighbours is None
        radius = _PAPER_RADIUS if paper else radius_for(features, neighbours)
    objective = Coverage(near(features, radius), miss=PAPER_MISS)
    covered = objective.matrix.nnz / len(ids)
    hint = " (so few that picks hardly overlap: see neighbours)" if covered < 2 else ""
    facts += [
        f"Features: factors of rank {rank}, with penalty {penalty:g}",
        liking,
        f"Coverage: radius {radius:g}; an item covers {covered:.1f} on average{hint}",
        *worth_of_hits(objective, budget, likes),
    ]
    return Problem(
        pd.DataFrame(features, index=labels(ids, names)),
        objective,
        budget,
        PopulationStates(likes),
        description="\n".join(facts),
    )


def _most_rated(rated: Ratings, items: int) -> Ratings:
    chosen = np.sort(np.argsort(-np.bincount(rated.item), kind="stable")[:items])
    places = np.full(len(rated.item_ids), -1, np.int32)
    places[chosen] = np.arange(len(chosen))
    kept = places[rated.item] >= 0
    user = rated.user[kept]
    user = (np.cumsum(np.bincount(user) > 0, dtype=np.int32) - 1)[user]
    ids = [rated.item_ids[place] for place in chosen]
    return Ratings(user, places[rated.item[kept]], rated.rating[kept], ids)


def _raw_states(rated: Ratings, threshold: float) -> tuple[Floats, str]:
    """Return who likes what, with NaN where they gave no rating, and a line that says so."""
    people, items = int(rated.user.max()) + 1, len(rated.item_ids)
    require_memory(f"{people:,} users and {items:,} items", _memory(people, items, 0))
    table, liked = np.full((people, items), np.nan), rated.rating >= threshold
    table[rated.user, rated.item] = liked
    if not 0 < liked.mean() < 1:
        cause = f"{liked.mean():.0%} of the ratings reach the threshold of {threshold:g}"
        warn(f"the problem is degenerate: {cause}", DataWarning)
    return table, f"States: {threshold:g} or more is a hit, and unrated a skip; {shares_of(table)}"


def _by_genre(
    genres: list[set[str]], items: Collection[object]
) -> tuple[pd.DataFrame, Coverage | TopK, list[str]]:
    """Return features and an objective that hold no rating, and how they were made."""
    if not (names := sorted(set().union(*genres))):
        return no_features(items), TopK(), ["Features: none", "Objective: hits are counted"]
    has = np.array([[name in own for name in names] for own in genres])
    mean = has.sum(axis=1).mean()
    features = pd.DataFrame(with_intercept(1.0 * has), items, ["(intercept)", *names])
    facts = [
        f"Features: an intercept and {len(names)} genres, standardised",
        f"Coverage: an item's genres, {mean:.1f} on average; a miss earns {PAPER_MISS:g}",
    ]
    return features, Coverage(pd.DataFrame(has, items, names), miss=PAPER_MISS), facts


def _memory(users: int, items: int, rank: int) -> int:
    return 32 * users * items + 24 * (users + items) * rank**2


def _factorised(rated: Ratings, rank: int, penalty: float) -> tuple[Floats, Floats]:
    """Return every user's predicted rating of every item, and the items' features."""
    people, items = int(rated.user.max()) + 1, len(rated.item_ids)
    require_memory(
        f"{people:,} users and {items:,} items at rank {rank}", _memory(people, items, rank)
    )
    with threadpool_limits(1):  # on a busy machine, threads make these small products far slower
        users, features = factorise(rated.user, rated.item, rated.rating, rank, penalty)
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


def _read_ratings(file: File | pd.DataFrame, reading: Reading) -> tuple[Ratings, str, list[str]]:
    """Return the ratings, their source's name and how they were read."""
    table = reading.table(file, 3)
    most_named = max(len(claim(table, row, _REQUIRED, {})) for row in table.plain[:30])
    if most_named < 2 + (table.width > 5) and not reading.columns:
        _refuse_matrix(table)
    if max(row.width for row in table.plain) < 3:  # whatever columns were asked for
        raise table.error(table.plain[0].number, _TOO_NARROW)
    rows = read(table, _ROLES, reading.columns)
    (user, users), (item, items) = (values.ids(rows[role], role) for role in ("user", "item"))
    rating = values.numbers(rows["rating"], ["the rating"])[:, 0]
    _check_columns(table, rows.guessed, users, items, rating)
    kept = _latest(rows, user[:, 0].astype(np.int64) * len(items) + item[:, 0], rating)
    count = f"Ratings: {len(kept):,} by {len(users):,} users of {len(items):,} items, from {table}"
    facts, source = [count, f"Columns: {rows}"], table.name
    del table, rows  # the text of a large file takes more memory than its ratings
    return Ratings(user[kept, 0], item[kept, 0], rating[kept], items), source, facts


def _latest(rows: Rows, pairs: Integers, rating: Floats) -> Integers:
    """Return the row of each pair's last rating, in the order of the pairs."""
    order = np.argsort(pairs, kind="stable")
    pairs.sort()
    if (last := np.append(pairs[1:] != pairs[:-1], True)).all():
        return order
    by = "last row"
    if "time" in rows and (rating[order][1:] != rating[order][:-1])[~last[:-1]].any():
        order, by = order[np.lexsort((values.times(rows["time"])[order], pairs))], "latest"
    cause = f"{np.sum(~last)} of {len(pairs)} rows repeat a user and an item"
    warn(f"{rows.table}: {cause}. The {by} of each pair is used.", DataWarning)
    return order[last]


def _refuse_matrix(table: Table) -> None:
    """Raise if every column after the first holds ratings, and the rows are no list of pairs."""
    rows = [row for row in table.plain if row.has_numbers][1:]
    rows = [row for row in rows if all(c in MISSING or is_number(c) for c in row.cells[1:50])]
    width = max((row.width for row in rows), default=0)
    if width < 4 or len(rows) < max(len(table.plain) / 2 - 1, 2):
        return
    sizes = np.abs([[number_in(row.at(at)) or 0 for at in range(1, width)[:49]] for row in rows])
    # In a list of ratings, a time or the item's id is far larger than the other numbers.
    largest = 1e6 if width > 8 else 100
    alike = sizes.max() <= largest and sizes[:, 0].max() <= 2 * sizes[:, 1:].max()
    users, pairs = {row.cells[0] for row in rows}, {(row.cells[0], row.at(1)) for row in rows}
    listed = len(users) < len(rows) < 1.1 * len(pairs) and not (sizes[:, 0] % 1).any()
    if alike and not listed:
        raise ValueError(
            f"{table} looks like a matrix of users by items. Give a row per rating, with its user "
            "and item, and no rows for the gaps: pandas.melt does that. Or are these such rows, "
            f"after a column of row numbers? {_CHOOSE}"
        )


def _check_columns(
    table: Table, guessed: bool, users: list[str], items: list[str], rating: NDArray[np.float64]
) -> None:
    """Refuse three columns that make no sense as users, items and ratings."""
    largest = max(rating.max(), -rating.min())
    if len(users) == len(rating) >= 10:
        cause = f"{table}: every rating has its own user, so that column may hold row numbers."
        if guessed:
            raise ValueError(f"{cause} {_CHOOSE}")
        warn(f"{cause} {_CHOOSE}", DataWarning)
    if largest > 1e6:
        cause = f"{table} has a rating of {largest:g}, perhaps a time or an id."
        raise ValueError(f"{cause} {_CHOOSE} {USE_CLICKS}")
    for role, ids in (("user", users), ("item", items)):
        stars = len(ids) <= 21 and all(re.fullmatch(r"(10|\d)([.,]\d)?", key) for key in ids)
        if guessed and stars and largest > 10 and len(np.unique(rating)) > len(ids):
            raise ValueError(
                f"{table}: the {role}s look more like ratings than those do. {_CHOOSE}"
            )


def read_movies(ratings: File | pd.DataFrame, ids: list[str], encoding: str | None) -> Movies:
    """Read a movies file beside the ratings. A broken one costs only a warning."""
    if isinstance(ratings, pd.DataFrame):
        return NO_MOVIES
    found: list[File] = []
    with suppress(ValueError):  # a file may be readable in a folder that cannot be listed
        found = find(parent(ratings), r"movies?\.(csv|dat|tsv|txt|xlsx|parquet)|u\.item", 0)
    if not (found := [file for file in found if file.name != ratings.name]):
        return NO_MOVIES
    ending = ratings.name.lower().removesuffix(".gz").rpartition(".")[2].replace("data", "item")
    file = max(found, key=lambda one: f".{ending}" in one.name.lower())
    try:
        known, lists = _read_titles(Table(file, 2, encoding))
        if not any(titles := [known.get(key, "") for key in ids]):
            raise ValueError(f"{file} has no title for any item (ids are matched as text)")
    except ValueError as error:
        warn(f"{str(error).rstrip('.')}. The items keep their ids as labels.", DataWarning)
        return NO_MOVIES
    lacking = f"; ids for the {titles.count('')} without one" if "" in titles else ""
    genres = [{*map(str.strip, lists.get(key, "").split("|"))} - _NO_GENRE for key in ids]
    return Movies(titles, f"Labels: titles from {file.name}{lacking}", genres)


def _read_titles(table: Table) -> tuple[dict[str, str], dict[str, str]]:
    """Return the titles by id, and the genres: so named, or else the last of three columns."""
    roles = Role("item", (named(ITEM), "id")), Role("title", (named("title"), named(TITLE)))
    rows = read(table, roles, {}, is_data=lambda row: True, ragged=True)
    if rows.header and not is_named(rows.heading("title"), TITLE):
        raise table.error(rows.header.number, "no column is named 'title'")
    unnamed = not rows.header and table.width == 3
    places = [at for at, name in rows.others() if unnamed or is_named(name, "genre")]
    ids, genres = rows["item"].column(), rows.column(places[0]).column() if places else []
    return dict(zip(ids, rows["title"].column(), strict=True)), dict(zip(ids, genres, strict=False))
