"""A problem from a user's own tables of items and states, matched by id."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse

from bayes_oasm.datasets import values
from bayes_oasm.datasets.cells import (
    ITEM,
    USER,
    is_named,
    is_reply,
    is_skip,
    loose,
    named,
    quoted,
    word,
)
from bayes_oasm.datasets.files import Source, opened
from bayes_oasm.datasets.items import ROLES, no_features, read_item_table
from bayes_oasm.datasets.neighbours import (
    PAPER_MISS,
    checked_reach,
    near,
    radius_for,
    standardized,
    with_intercept,
    worth_of_hits,
)
from bayes_oasm.datasets.read import Columns, Reading, Role, described, free_header, read
from bayes_oasm.datasets.table import Row, Table
from bayes_oasm.objectives.coverage import Coverage
from bayes_oasm.objectives.graded import TopK
from bayes_oasm.observations import places_among
from bayes_oasm.problem import Problem
from bayes_oasm.reporting.text import counted
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Bools, Floats
from bayes_oasm.runtime.status import DataWarning, warn
from bayes_oasm.states import PopulationStates, shares_of

Sparse: TypeAlias = scipy.sparse.csr_array

_TRANSPOSED = "the items are in its first column: transpose it, to one row per user"
_LOG = (
    "It is a log, with a row per answer, but the states are every user's answer to every item. "
    "If the log has them all, pivot it, to a row per user and a column per item."
)
_COUNTS = "count|freq|frequency|n|weight"
_ID_NAMES = ("id", "item", "itemid")
_FORMS = "Give a row per item and a column per element, or two columns: item and element."


class ItemIds:
    """Each item's position by its id, and where those ids come from."""

    def __init__(self, ids: list[str], source: str) -> None:
        self.places, self.source = {key: place for place, key in enumerate(ids)}, source

    def lacking(self, given: Collection[str]) -> list[str]:
        """Return the items that are not among the `given` ids."""
        known = set(given)
        return [key for key in self.places if key not in known]

    def respelt(self, given: list[str]) -> list[str]:
        """Return ids as the items spell them, where only one item can be meant."""
        lacking = self.lacking(given)
        places = places_among(given, lacking).tolist()
        pairs = zip(given, places, strict=True)
        return [key if at < 0 or key in self.places else lacking[at] for key, at in pairs]

    def misspelt(self, given: Collection[str]) -> str:
        """Return a hint if an item is among `given` in another spelling only, or else nothing."""
        spellings = {loose(key): key for key in given if key not in self.places}
        for key in self.lacking(given):
            if (other := spellings.get(loose(key))) is not None:
                return f"Ids are matched as text, so {quoted(other)} is not {quoted(key)}."
        return ""

    def shortfall(self, given: Collection[str], hint: str) -> str:
        """Return the end of a sentence about ids that lack some items."""
        lacking = self.lacking(given)
        return (
            f"lacks {len(lacking):,} of the {len(self.places):,} items in {self.source}, "
            f"first {quoted(lacking[0])}. {self.misspelt(given) or hint}"
        )

    def warn_of_others(self, table: Table, given: Collection[str], what: str) -> None:
        """Say which of the `given` ids are left out, since they are no items."""
        if others := [key for key in given if key not in self.places]:
            warn(
                f"{table}: left out {counted(len(others), what)} with no item "
                f"in {self.source}, first {quoted(others[0])}",
                DataWarning,
            )


class Items(NamedTuple):
    """All of a problem but its budget and states. The objective is in the features' order."""

    features: pd.DataFrame
    objective: Coverage | TopK
    catalogue: ItemIds
    facts: list[str]
    costs: Floats | None = None


def tables(
    features: Source | None,
    states: Source,
    covers: Source | None = None,
    *,
    budget: int = 5,
    radius: float | None = None,
    miss: float = PAPER_MISS,
    ignore: str | Iterable[str] = (),
    standardize: bool = False,
    titles: bool = True,
    neighbours: float | None = None,
    columns: Columns | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    costs: str | None = None,
    max_cost: float | None = None,
) -> Problem:
    """Build a problem from a table of items and a table of users' answers.

    The files are matched by the items' ids, as text, and never by position. Each episode meets
    one user. The problem's `description` says how the columns were read.

    Parameters
    ----------
    features : str, Path, DataFrame or None
        A header, and a row per item. The id is in a column named like "id", or else in the first.
        Yes/no becomes 0/1, text with few values one-hot, and lists such as "a|b" multi-hot. With
        None, the items are the columns of `states`, but for a first one with the users' ids.
    states : str, Path or DataFrame
        A row per user, under a header with every item's id: 0/1, -1/1, true/false or yes/no,
        and blank where that user skips that item.
    covers : str, Path or DataFrame, optional
        A row per item and a 0/1 column per element, or two columns of item and element. Without
        it, an item covers the items within `radius` of it. Without features too, hits are counted.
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
    neighbours : float, optional
        In place of `radius`, the mean number of items that an item covers, itself included.
    columns : dict, optional
        The columns of `features` that hold the "item" (its id) and its "title", by name or by
        position from 0. The item's name is looked for in `covers` too.
    encoding : str, optional
        Of text files. By default they may be in UTF-8, UTF-16 or Windows-1252.
    decimal : "." or ",", optional
        The decimal mark of text files. With it, numbers may have thousands separators.
    costs : str, optional
        The column of `features` that holds each item's cost. It is then no feature.
    max_cost : float, optional
        The most that an episode may spend.
    """
    budget = checks.integer("budget", budget, 1)
    if features is None:
        given = {"radius": radius, "neighbours": neighbours, "costs": costs}
        flags = {"ignore": _names(ignore) or None, "standardize": standardize or None}
        if unused := [name for name, value in {**given, **flags}.items() if value is not None]:
            raise ValueError(f"{unused[0]} applies only with features")
        reading = Reading.checked(ROLES, columns, encoding, decimal)
        table, ids, fact = read_states(states, None, reading)
        items = _without_features(no_features(list(ids.places)), ids, covers, miss, reading)
        items.facts.insert(
            0, f"Items: the {len(ids.places):,} columns of {ids.source}, with no features"
        )
    else:
        items = read_items(
            features,
            covers,
            radius=radius,
            miss=miss,
            ignore=ignore,
            standardize=standardize,
            titles=titles,
            neighbours=neighbours,
            columns=columns,
            encoding=encoding,
            decimal=decimal,
            costs=costs,
        )
        table, _, fact = read_states(states, items.catalogue, Reading(encoding=encoding))
    if budget > len(items.features):
        raise ValueError(f"budget is {budget}, but there are only {len(items.features)} items")
    facts, objective = [*items.facts, fact], items.objective
    if isinstance(objective, Coverage) and items.costs is None:
        facts += worth_of_hits(objective, budget, table)
    return Problem(
        items.features,
        objective,
        budget,
        PopulationStates(table),
        description="\n".join(facts),
        costs=items.costs,
        max_cost=max_cost,
    )


def _without_features(
    features: pd.DataFrame, ids: ItemIds, covers: Source | None, miss: float, reading: Reading
) -> Items:
    if covers is None:
        if miss not in (0, PAPER_MISS):
            raise ValueError("miss applies only with features or covers, since hits are counted")
        return Items(features, TopK(), ids, ["Objective: hits are counted"])
    matrix, origin = read_covers(covers, ids, reading)
    objective = Coverage(matrix, miss=miss)
    return Items(features, objective, ids, [_covering(objective, origin)])


def _covering(objective: Coverage, origin: str) -> str:
    mean = objective.matrix.nnz / objective.matrix.shape[0]
    return (
        f"Coverage: {origin}; an item covers {mean:.1f} on average, and a miss earns "
        f"{objective.miss:g}"
    )


def read_items(
    features: Source,
    covers: Source | None = None,
    *,
    radius: float | None = None,
    miss: float = PAPER_MISS,
    ignore: str | Iterable[str] = (),
    standardize: bool = False,
    titles: bool = True,
    neighbours: float | None = None,
    columns: Columns | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    costs: str | None = None,
) -> Items:
    """Read an item table and its coverage, with the options of `tables`."""
    radius, neighbours = checked_reach(radius, neighbours)
    miss, standardize = checks.number("miss", miss, 0, 1), checks.flag("standardize", standardize)
    if covers is not None and (radius, neighbours) != (None, None):
        name = "neighbours" if radius is None else "radius"
        raise ValueError(f"{name} does not apply with covers, which says what each item covers")
    reading = Reading.checked(ROLES, columns, encoding, decimal)
    ignored, titles = _names(ignore), checks.flag("titles", titles)
    table, keys, source, facts, prices = read_item_table(
        features, reading, ignored, titles, costs=costs
    )
    ids = ItemIds(keys, source)
    if table.columns.empty:  # it gives only the costs
        if (radius, neighbours, standardize) != (None, None, False):
            raise ValueError("radius, neighbours and standardize apply only with features")
        items = _without_features(no_features(table.index), ids, covers, miss, reading)
        return items._replace(facts=facts + items.facts, costs=prices)
    if covers is None:
        points = standardized(table.to_numpy())
        radius = radius_for(points, neighbours) if radius is None else radius
        matrix, origin = near(points, radius), f"radius {radius:g} in standardised features"
    else:
        matrix, origin = read_covers(covers, ids, reading)
    if standardize:
        names = ["(intercept)" if "intercept" in table else "intercept", *table.columns]
        table = pd.DataFrame(with_intercept(table.to_numpy()), table.index, names)
    objective = Coverage(matrix, miss=miss)
    facts += [_scaling(table, standardize), _covering(objective, origin)]
    return Items(table, objective, ids, facts, prices)


def read_states(
    source: Source, given: ItemIds | None, reading: Reading
) -> tuple[Bools | Floats, ItemIds, str]:
    """Return the states as (users, items) in the items' order, the items, and a line about them."""
    with opened(source) as file:
        table = reading.table(file, 2, "the states", indexed=True)
    # A row's width ends at its last answer, so with gaps most rows are narrower than the header.
    table.width = max(row.width if _is_states(row) else table.width for row in table.plain)
    named_items = given.places if given else {}
    items = given or _items_in_header(table)
    header = free_header(table, lambda row: not items.lacking(items.respelt(row.cells)), _is_states)
    names = items.respelt(header.cells)
    lacking = items.lacking(names)
    if lacking and _is_log(table, header, items):
        raise table.error(header.number, f"the header is {quoted(*header.cells)}. {_LOG}")
    # Users that are numbered like the items would let a transposed table match.
    if lacking or (is_named(names[0], ITEM) and names[0] not in items.places):
        absent = items.lacking(table.body(header, [0], headed=True).column())
        if len(absent) < max(len(lacking), 1) and not is_named(names[0], USER):
            raise table.error(header.number, _TRANSPOSED)
    if lacking:
        hint = "The header must have each item's id, above one row per user."
        raise table.error(header.number, f"the header {items.shortfall(names, hint)}")
    table.refuse_repeats(header, [name for name in names if name in items.places])
    others = [name for name in names[1:] if name and not is_named(name, f"{USER}|id")]
    if counts := [name for name in names if name not in named_items and is_named(name, _COUNTS)]:
        cause = f"column {quoted(counts[0])} may say how many users each row stands for"
        raise table.error(header.number, f"{cause}. Repeat the rows so often, or remove it.")
    items.warn_of_others(table, others, "column")
    column = {name: place for place, name in enumerate(names)}
    cells = table.body(header, [column[key] for key in items.places], headed=True)
    replies = values.replies(cells, [f"column {quoted(name)} has" for name in items.places])
    if (gaps := np.isnan(replies)).all():
        raise ValueError(f"{table} has only gaps, so no user would answer any item")
    if gaps.any() and len(names) == len(items.places) and len(blank := table.blank_rows(header)):
        cause = "it may be a user who skips everything, or no user at all"
        raise table.error(blank[0], f"{cause}. Add a column of users' ids, or remove such rows.")
    if not 0 < (share := np.nanmean(replies)) < 1:
        what = "answers" if gaps.any() else "cells"
        warn(
            f"the problem is degenerate: {share:.0%} of the {what} in {table} are yes", DataWarning
        )
    states = replies if gaps.any() else replies > 0
    return states, items, f"States: {len(states):,} rows from {table}, with {shares_of(states)}"


def _items_in_header(table: Table) -> ItemIds:
    """Return the columns of a table of states, but for any that holds the users' ids."""
    header = free_header(table, lambda row: False, _is_states)
    first, *others = header.cells
    if not table.labelled and _is_states(header):
        raise table.error(header.number, "the first row has states. Add a header of items' names")
    if _is_log(table, header, ItemIds(header.cells, "")) and len(others) < 20:
        raise table.error(header.number, f"the header is {quoted(*header.cells)}. {_LOG}")

    def has_answers(place: int) -> bool:
        texts = table.body(header, [place], headed=True).distinct().values()
        return all(map(is_reply, texts)) and not all(map(is_skip, texts))

    cells, answers = table.body(header, [0], headed=True), has_answers(0)
    if is_named(first, ITEM) and not answers:
        raise table.error(header.number, _TRANSPOSED)
    like_ids = is_named(first, f"{USER}|id") or len(cells.distinct()) == len(cells.rows) > 3
    of_users = not first or first.startswith("Unnamed: ") or (like_ids and not answers)
    names = [
        x for at, x in enumerate(others, 1) if not is_named(x, f"{USER}|id") or has_answers(at)
    ]
    if "" in (names := names if of_users else [first, *names]):
        raise table.error(header.number, "a column has no name. Each needs its item's")
    table.refuse_repeats(header, names)
    return ItemIds(names, str(table))


def _is_log(table: Table, header: Row, items: ItemIds) -> bool:
    """Tell a table with a row per answer: by its names, or by a column in which items repeat."""
    rows = [row for row in table.plain if row.number > header.number]
    events = f"{USER}|episode|session|round|outcome|state|click|reward|response|answer"
    if all(any(is_named(cell, names) for cell in header.cells) for names in (ITEM, events)):
        return True
    if len(items.lacking(header.cells)) < len(items.places) / 2 or header.width > 20:
        return False
    columns = ({row.at(place) for row in rows} for place in range(header.width))
    repeated = (ids for ids in columns if len(ids) < len(rows) and not all(map(is_reply, ids)))
    return any(ids <= items.places.keys() for ids in repeated)


def _is_states(row: Row) -> bool:
    """Tell a row of states, which may start with an id, from a header."""
    cells = row.cells[1:]
    return all(map(is_reply, cells)) and (not cells or any(cells))


def read_covers(source: Source, items: ItemIds, reading: Reading) -> tuple[Sparse, str]:
    """Return (items, elements) in the items' order, and their origin. Two columns list pairs."""
    with opened(source) as file:
        table = reading.table(file, 2, "the covers", indexed=True)
    wide = 2 * sum(row.width > 2 for row in table.plain) > len(table.plain)
    name = word(name) or "id" if isinstance(name := reading.columns.get("item"), str) else "id"
    covers, layout = (_covers_table if wide else _covers_pairs)(table, items, name)
    if not covers.nnz:
        warn(f"the problem is degenerate: in {table}, no item covers anything", DataWarning)
    return covers, f"{covers.shape[1]:,} elements from {table} ({layout})"


def _covers_table(table: Table, items: ItemIds, name: str) -> tuple[Sparse, str]:
    def keys(row: Row) -> list[int]:
        return [at for at, cell in enumerate(row.cells) if word(cell) in (name, *_ID_NAMES)]

    header = free_header(table, lambda row: bool(keys(row)), _is_states)
    table.refuse_repeats(header, header.cells[1:])
    key = [*keys(header), 0][0]
    cells = table.body(header, range(header.width), headed=True)
    rows = items.respelt(values.unique_ids(cells.take([key]), f". {_FORMS}"))
    elements = [at for at, cell in enumerate(header.cells) if at != key and (at or cell)]
    names = [f"column {quoted(header.cells[place])} has" for place in elements]
    covers = values.states(cells.take(elements), names, ", in every cell")
    if items.lacking(rows):
        hint = f"It needs a header too. {_FORMS}" if header.cells[0] in items.places else _FORMS
        if not items.lacking(header.cells):
            hint = "The items are in its header: transpose it, to one row per item."
        raise ValueError(f"the column of items in {table} {items.shortfall(rows, hint)}")
    items.warn_of_others(table, rows, "row")
    covers = covers[places_among(items.places, rows)]
    return scipy.sparse.csr_array(covers), described(header, {"item": key})


def _covers_pairs(table: Table, items: ItemIds, name: str) -> tuple[Sparse, str]:
    roles = Role("item", (named(f"{name}|id|{ITEM}"),)), Role("element")
    rows = read(table, roles, {}, is_data=lambda row: items.respelt(row.cells)[0] in items.places)
    rows.cells.refuse(values.gaps(rows.cells), "an id is missing")
    if rows.header and rows.header.cells[0] in items.places:
        raise table.error(rows.header.number, "the labels may be data. Read it with header=None")
    spellings = list(rows["item"].distinct().values())
    given = dict(zip(spellings, items.respelt(spellings), strict=True))
    item = rows["item"].map(lambda key: items.places.get(given[key], -1), np.int32)[:, 0]
    if (item < 0).all() or items.misspelt(given.values()):
        cause = items.shortfall(given.values(), _FORMS)
        raise ValueError(f"the column of items in {table} {cause}")
    items.warn_of_others(table, given.values(), "id")
    if lacking := items.lacking(given.values()):
        cause = f"has no row for {len(lacking):,} of the items, first {quoted(lacking[0])}"
        warn(f"{table} {cause}, so they cover nothing", DataWarning)
    element, elements = pd.factorize(rows["element"].codes[item >= 0, 0])
    entries = np.ones(len(element), bool), (item[item >= 0], element.astype(np.int32))
    return scipy.sparse.csr_array(entries, (len(items.places), len(elements))), str(rows)


def _names(ignore: str | Iterable[str]) -> list[str]:
    several = isinstance(ignore, Iterable) and not isinstance(ignore, str)
    names: list[Any] = list(ignore) if several else [ignore]
    if not all(isinstance(name, str) for name in names):
        raise ValueError(f"ignore must be a column's name or a list of names, not {ignore!r}")
    return names


def _scaling(table: pd.DataFrame, standardize: bool) -> str:
    norm = np.hypot.reduce(table.to_numpy(), axis=1, initial=0).max()
    how = "standardised, with an intercept" if standardize else "as given, with no intercept added"
    fact = f"Features: {table.shape[1]:,}, {how}; the largest norm is {norm:.4g}"
    if standardize or 0.1 <= norm <= 10:
        return fact
    return f"{fact} (the policies' defaults suit norms near 1: see standardize)"
