"""A problem from a user's own tables of items and states, matched by id."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray

from bayes_oasm.datasets.cells import (
    ITEM,
    MISSING,
    TITLE,
    USER,
    has_values,
    is_amount,
    is_named,
    labels,
    loose,
    number_in,
    quoted,
    state_in,
    word,
)
from bayes_oasm.datasets.files import Source, opened
from bayes_oasm.datasets.neighbours import (
    PAPER_MISS,
    checked_reach,
    near,
    radius_for,
    standardized,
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
    free_header,
)
from bayes_oasm.objectives.coverage import Coverage
from bayes_oasm.problem import Problem
from bayes_oasm.reporting.text import counted
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Bools
from bayes_oasm.runtime.status import DataWarning, warn
from bayes_oasm.runtime.system import require_memory
from bayes_oasm.states import PopulationStates

Sparse: TypeAlias = scipy.sparse.csr_array

_TRANSPOSED = "the items are in its first column: transpose it, to one row per user"
_LOG = (
    "It is a log, with a row per answer, but the states are every user's answer to every item. "
    "If the log has them all, pivot it, to a row per user and a column per item."
)
_ID_NAMES = ("id", "item", "itemid")
_FORMS = "Give a row per item and a column per element, or two columns: item and element."

Features = dict[str, NDArray[np.float64]]

_IDS = ("id|itemid", f"id({ITEM})|({ITEM})id", "item")  # the first that finds a column decides
_MOST_VALUES = 50  # of a column of text


class ItemIds:
    """Each item's position by its id, and where those ids come from."""

    def __init__(self, ids: list[str], source: str) -> None:
        self.places, self.source = {key: place for place, key in enumerate(ids)}, source

    def lacking(self, given: Collection[str]) -> list[str]:
        """Return the items that are not among the `given` ids."""
        known = set(given)
        return [key for key in self.places if key not in known]

    def respelt(self, header: list[str]) -> list[str]:
        """Return a header with ids in the items' letter case, where only one item can be meant."""
        counts = Counter(key.casefold() for key in self.places)
        keys = {key.casefold(): key for key in self.lacking(header) if counts[key.casefold()] == 1}
        return [keys.get(name.casefold(), name) for name in header]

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
    objective: Coverage
    catalogue: ItemIds
    facts: list[str]


def tables(
    features: Source,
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
) -> Problem:
    """Build a problem from a table of items and a table of users' answers.

    The files are matched by the items' ids, as text, and never by position. Each episode meets
    one user. The problem's `description` says how the columns were read.

    Parameters
    ----------
    features : str, Path or DataFrame
        A header, and a row per item. The id is in a column named like "id", or else in the first.
        Yes/no becomes 0/1, text with few values one-hot, and lists such as "a|b" multi-hot.
    states : str, Path or DataFrame
        A row per user, under a header with every item's id: 0/1, -1/1, true/false or yes/no.
    covers : str, Path or DataFrame, optional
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
    neighbours : float, optional
        In place of `radius`, the mean number of items that an item covers, itself included.
    columns : dict, optional
        The columns of `features` that hold the "item" (its id) and its "title", by name or by
        position from 0. The item's name is looked for in `covers` too.
    encoding : str, optional
        Of text files. By default they may be in UTF-8, UTF-16 or Windows-1252.
    decimal : "." or ",", optional
        The decimal mark of text files. With it, numbers may have thousands separators.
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
        neighbours=neighbours,
        columns=columns,
        encoding=encoding,
        decimal=decimal,
    )
    if budget > len(items.features):
        raise ValueError(f"budget is {budget}, but there are only {len(items.features)} items")
    table, fact = read_states(states, items.catalogue, Reading(encoding=encoding))
    description = "\n".join([*items.facts, fact])
    return Problem(
        items.features, items.objective, budget, PopulationStates(table), description=description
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
) -> Items:
    """Read an item table and its coverage, with the options of `tables`."""
    radius, neighbours = checked_reach(radius, neighbours)
    miss, standardize = checks.number("miss", miss, 0, 1), checks.flag("standardize", standardize)
    if covers is not None and (radius, neighbours) != (None, None):
        name = "neighbours" if radius is None else "radius"
        raise ValueError(f"{name} does not apply with covers, which says what each item covers")
    reading = Reading.checked(("item", "title"), columns, encoding, decimal)
    ignored, titles = _names(ignore), checks.flag("titles", titles)
    with opened(features) as file:
        source = Table(file, reading, 2, name="the features", indexed=True)
    table, ids, facts = features_in(source, ignored, titles)
    if covers is None:
        points = standardized(table.to_numpy())
        radius = radius_for(points, neighbours) if radius is None else radius
        matrix, origin = near(points, radius), f"radius {radius:g} in standardised features"
    else:
        matrix, origin = read_covers(covers, ids, reading)
    if standardize:
        names = ["(intercept)" if "intercept" in table else "intercept", *table.columns]
        table = pd.DataFrame(with_intercept(table.to_numpy()), table.index, names)
    facts += [
        _scaling(table, standardize),
        f"Coverage: {origin}; an item covers {matrix.nnz / len(table):.1f} on average, "
        f"and a miss earns {miss:g}",
    ]
    return Items(table, Coverage(matrix, miss=miss), ids, facts)


def read_states(source: Source, items: ItemIds, reading: Reading) -> tuple[Bools, str]:
    """Return the states as (users, items) in the items' order, and a line that describes them."""
    with opened(source) as file:
        table = Table(file, reading._replace(columns={}), 2, indexed=True, name="the states")
    header = free_header(table, lambda row: not items.lacking(items.respelt(row.cells)), _is_states)
    names = items.respelt(header.cells)
    lacking = items.lacking(names)
    if lacking and _is_log(table, header, items):
        raise table.error(header.line, f"the header is {quoted(*header.cells)}. {_LOG}")
    # Users that are numbered like the items would let a transposed table match.
    if lacking or (is_named(names[0], ITEM) and names[0] not in items.places):
        absent = items.lacking(table.body(header, [0], headed=True).texts)
        if len(absent) < max(len(lacking), 1) and not is_named(names[0], USER):
            raise table.error(header.line, _TRANSPOSED)
    if lacking:
        hint = "The header must have each item's id, above one row per user."
        raise table.error(header.line, f"the header {items.shortfall(names, hint)}")
    table.refuse_repeats(header, [name for name in names if name in items.places])
    others = [name for name in names[1:] if name and not is_named(name, f"{USER}|id")]
    items.warn_of_others(table, others, "column")
    column = {name: place for place, name in enumerate(names)}
    cells = table.body(header, [column[key] for key in items.places], headed=True)
    states = _yes_or_no(table, cells, list(items.places))
    if not 0 < (share := states.mean()) < 1:
        warn(f"the problem is degenerate: {share:.0%} of the cells in {table} are yes", DataWarning)
    return states, f"States: {len(states):,} rows from {table}, with {share:.0%} hits"


def _is_log(table: Table, header: Row, items: ItemIds) -> bool:
    """Tell a table with a row per answer: by its names, or by a column in which items repeat."""
    rows = [row for row in table.plain if row.line > header.line]
    events = f"{USER}|episode|session|round|outcome|state|click|reward|response|answer"
    if all(any(is_named(cell, names) for cell in header.cells) for names in (ITEM, events)):
        return True
    if len(items.lacking(header.cells)) < len(items.places) / 2 or header.width > 20:
        return False
    columns = ({row.at(place) for row in rows} for place in range(header.width))
    repeated = (ids for ids in columns if len(ids) < len(rows) and None in map(state_in, ids))
    return any(ids <= items.places.keys() for ids in repeated)


def _is_states(row: Row) -> bool:
    """Tell a row of states, which may start with an id, from a header."""
    return all(state_in(cell) is not None for cell in row.cells[1:])


def _yes_or_no(table: Table, cells: Cells, names: Sequence[str]) -> Bools:
    """Return the cells' states. A table that has both 0 and -1 is refused."""
    states = cells.map(lambda text: 2 if (state := state_in(text)) is None else state, np.int8)
    if (states == 2).any():
        line, column, text = cells.first(states == 2)
        cause = f"column {quoted(names[column])} has {quoted(text) if text else 'no value'}"
        raise table.error(line, f"{cause}. Every cell must be 0/1, -1/1, true/false or yes/no.")
    if (states == 0).any() and (states == -1).any():
        zero, minus = (table.place(cells.first(states == state)[0]) for state in (0, -1))
        raise ValueError(
            f"{table} has both 0 or no ({zero}) and -1 ({minus}). Every cell must be known: use "
            "one of the two for a no."
        )
    return states == 1


def read_covers(source: Source, items: ItemIds, reading: Reading) -> tuple[Sparse, str]:
    """Return (items, elements) in the items' order, and their origin. Two columns list pairs."""
    with opened(source) as file:
        table = Table(file, reading._replace(columns={}), 2, indexed=True, name="the covers")
    wide = 2 * sum(row.width > 2 for row in table.plain) > len(table.plain)
    name = word(name) or "id" if isinstance(name := reading.columns.get("item"), str) else "id"
    covers, layout = (_covers_table if wide else _covers_pairs)(table, items, name)
    if not covers.nnz:
        warn(f"the problem is degenerate: in {table}, no item covers anything", DataWarning)
    return covers, f"{covers.shape[1]:,} elements from {table} ({layout})"


def _covers_table(table: Table, items: ItemIds, name: str) -> tuple[Sparse, Layout]:
    def keys(row: Row) -> list[int]:
        return [at for at, cell in enumerate(row.cells) if word(cell) in (name, *_ID_NAMES)]

    header = free_header(table, lambda row: bool(keys(row)), _is_states)
    table.refuse_repeats(header, header.cells[1:])
    key = [*keys(header), 0][0]
    cells = table.body(header, range(header.width), headed=True)
    rows = table.distinct(cells, key, f". {_FORMS}")
    elements = [place for place in range(header.width) if place != key]
    covers = _yes_or_no(table, cells.take(elements), [header.cells[place] for place in elements])
    if items.lacking(rows):
        hint = f"It needs a header too. {_FORMS}" if header.cells[0] in items.places else _FORMS
        if not items.lacking(header.cells):
            hint = "The items are in its header: transpose it, to one row per item."
        raise ValueError(f"the column of items in {table} {items.shortfall(rows, hint)}")
    items.warn_of_others(table, rows, "row")
    covers = covers[[rows[item] for item in items.places]]
    return scipy.sparse.csr_array(covers), Layout(header, True, {"item": key})


def _covers_pairs(table: Table, items: ItemIds, name: str) -> tuple[Sparse, Layout]:
    def named(row: Row, given: dict[str, int]) -> Places | None:
        keys = [at for at, cell in enumerate(row.cells) if is_named(cell, f"{name}|id|{ITEM}")]
        header = keys and row.width == 2 and items.places.keys().isdisjoint(row.cells)
        return {"item": keys[:1], "element": [1 - keys[0]]} if header else None

    layout = by_roles(table, ("item", "element"), named, lambda row: row.cells[0] in items.places)
    cells = layout.read(table)
    if (gaps := cells.map(MISSING.__contains__, bool)).any():
        raise table.error(cells.first(gaps)[0], "an id is missing")
    given = dict.fromkeys(cells.column(0))
    item = cells.take([0]).map(lambda key: items.places.get(key, -1), np.int32)[:, 0]
    if (item < 0).all() or items.misspelt(given):
        raise ValueError(f"the column of items in {table} {items.shortfall(given, _FORMS)}")
    items.warn_of_others(table, given, "id")
    if lacking := items.lacking(given):
        cause = f"has no row for {len(lacking):,} of the items, first {quoted(lacking[0])}"
        warn(f"{table} {cause}, so they cover nothing", DataWarning)
    element, elements = pd.factorize(cells.codes[item >= 0, 1])
    entries = np.ones(len(element), bool), (item[item >= 0], element.astype(np.int32))
    return scipy.sparse.csr_array(entries, (len(items.places), len(elements))), layout


def _names(ignore: str | Iterable[str]) -> list[str]:
    several = isinstance(ignore, Iterable) and not isinstance(ignore, str)
    names: list[Any] = list(ignore) if several else [ignore]
    if not all(isinstance(name, str) for name in names):
        raise ValueError(f"ignore must be a column's name or a list of names, not {ignore!r}")
    return names


def _scaling(table: pd.DataFrame, standardize: bool) -> str:
    norm = np.hypot.reduce(table.to_numpy(), axis=1, initial=0).max()
    how = "standardised, with an intercept" if standardize else "as given, with no intercept added"
    hint = " (the policies' defaults suit norms near 1: see standardize)"
    far = not standardize and not 0.1 <= norm <= 10
    return f"Features: {table.shape[1]:,}, {how}; the largest norm is {norm:.4g}{hint * far}"


def features_in(
    table: Table, ignore: list[str], titles: bool
) -> tuple[pd.DataFrame, ItemIds, list[str]]:
    """Return the features under the items' labels, the items' ids, and how they were read."""
    header, given = chosen(table)
    header = header or _header(table)
    names = [" ".join(name.split()) for name in header.cells]
    table.refuse_repeats(header, [name for name in names if name])
    cells = table.body(header, range(header.width), headed=True)
    places = [at for at in _kept(table, header, names, ignore) if at not in given.values()]
    roles = {"item": given["item"] if "item" in given else _id_column(names, places, cells)}
    ids = _ids(table, cells, roles["item"], names[roles["item"]], guessed="item" not in given)
    places = [place for place in places if place != roles["item"]]
    title = given.get("title", next((at for at in places if is_named(names[at], TITLE)), None))
    if titles and title is not None:
        roles["title"] = title
    kept = {place: names[place] for place in places if place != title}
    taken = f"{Layout(header, True, roles)}; features = {quoted(*filter(None, kept.values()))}"
    facts = [f"Items: {len(ids):,} from {table}", f"Columns: {taken}"]
    if ignore:
        facts.append(f"Ignored: {', '.join(map(repr, ignore))}")
    columns = _features(table, header, cells, kept, facts)
    index = labels(ids, cells.column(roles["title"]) if "title" in roles else None)
    where = f"column {quoted(name)}" if (name := names[roles["item"]]) else "the first column"
    return pd.DataFrame(columns, index=index), ItemIds(ids, f"{where} of {table}"), facts


def _header(table: Table) -> Row:
    def is_data(row: Row) -> bool:  # in a header that names the ids, features may be numbered
        named = not row.cells[0] or any(is_named(cell, f"id|{ITEM}|{TITLE}") for cell in row.cells)
        return not named and row.has_numbers

    def names_ids(row: Row) -> bool:
        return any(re.fullmatch("|".join(_IDS), word(cell)) for cell in row.cells)

    def is_text(row: Row) -> bool:
        words = not row.has_numbers and None in map(state_in, row.cells[1:])
        return words and has_values(table.plain[-1].cells)

    header = free_header(table, lambda row: names_ids(row) and is_text(row), is_data)
    if is_data(header):  # it may be a title with a number in it
        header = free_header(table, is_text, is_data)
    if is_data(header):
        raise table.error(header.line, "expected a header that names the id and the features")
    return header


def _kept(table: Table, header: Row, names: list[str], ignore: list[str]) -> list[int]:
    folded, unwanted = [name.casefold() for name in names], {name.casefold() for name in ignore}
    for name in ignore:
        if name.casefold() not in folded:
            cause = f"there is no column {name!r} to ignore, among {quoted(*names)}"
            raise table.error(header.line, cause)
    return [place for place, name in enumerate(folded) if name not in unwanted]


def _id_column(names: list[str], places: list[int], cells: Cells) -> int:
    for pattern in _IDS:
        if found := [place for place in places if re.fullmatch(pattern, word(names[place]))]:
            return found[0]
    # Unlike the names above, "product" or "film" may as well head a category.
    named = (place for place in places if is_named(names[place], ITEM))
    unique = (place for place in named if len(set(cells.column(place))) == len(cells.lines))
    return next(unique, places[0] if places else 0)


def _ids(table: Table, cells: Cells, place: int, name: str, guessed: bool) -> list[str]:
    doubtful = guessed and not is_named(name, f"id|{ITEM}")
    hint = f". Another column may have the ids. {choose('item')}" if doubtful else ""
    for line, key in zip(cells.lines, cells.column(place), strict=True):
        if doubtful and (number_in(key) or 0) % 1:
            cause = f"{quoted(key)} in column {quoted(name)} does not look like an id"
            raise table.error(line, cause + hint)
    return list(table.distinct(cells, place, hint))


def _features(
    table: Table, header: Row, cells: Cells, names: dict[int, str], facts: list[str]
) -> Features:
    """Return the features of the named columns, and add to `facts` how they were encoded."""
    columns: Features = {}
    numeric: dict[str, int] = {}
    for place, name in names.items():
        if not name:
            if place and any(cells.column(place)):
                raise table.error(header.line, f"column {place}, counted from 0, has no name")
            facts.append(f"Ignored: column {place}, which has no name")
            continue
        new, how = _encoded(table, cells.lines, cells.column(place), name)
        if how:
            facts.append(f"Encoded: {name!r} {how}")
        else:
            numeric[name] = place
        table.refuse_repeats(header, [one for one in new if one in columns] * 2)
        columns |= new
    if not columns:
        raise table.error(header.line, "there is no column of features")
    described = [f"in column {quoted(name)}," for name in numeric]
    values = table.numbers(cells.take([*numeric.values()]), described)
    return columns | dict(zip(numeric, values.T, strict=True))


def _encoded(
    table: Table, lines: NDArray[np.integer], cells: list[str], name: str
) -> tuple[Features, str]:
    """Return a column's features and how they were encoded. Numbers are left to be read later."""
    hint = f"leave the column out with --ignore {quoted(name)} (ignore= in Python)"
    known = [cell for cell in cells if cell not in MISSING]
    numeric = 2 * sum(map(is_amount, known)) >= len(known)
    listed = sum("|" in cell for cell in known) > numeric  # among numbers, one bar is a slip
    yes_or_no = any(map(str.isalpha, known)) and all(state_in(cell) is not None for cell in known)
    for line, cell in zip(lines, cells, strict=True):
        if not listed and cell in MISSING and (numeric or yes_or_no or not cell):
            raise table.error(line, f"column {quoted(name)} has no value. Fill it in, or {hint}.")
    if yes_or_no:
        return {name: np.array([float(state_in(cell) == 1) for cell in cells])}, "as 0/1"
    if numeric and not listed:
        return {name: np.empty(0)}, ""
    parts = [
        [] if listed and cell in MISSING else [*filter(None, map(str.strip, cell.split("|")))]
        for cell in cells
    ]
    # Letter case does not make another value; the features take the first spelling.
    spelt = {part.casefold(): part for row in parts[::-1] for part in row}
    values = [{part.casefold() for part in row} for row in parts]
    if len(spelt) > _MOST_VALUES or len(spelt) == sum(map(len, values)) > 2:
        raise ValueError(
            f"{table}: column {quoted(name)} is text with {len(spelt):,} different values in "
            f"{len(cells):,} rows, such as {quoted(known[0])}, too many to encode. Name it 'title' "
            f"if it labels the items, or {hint}."
        )
    size = f"{len(cells):,} items with {len(spelt):,} features"
    require_memory(size, 48 * len(cells) * len(spelt))
    columns = {
        f"{name}={spelt[level]}": np.array([float(level in found) for found in values])
        for level in sorted(spelt)
    }
    return columns, f"{'multi' if listed else 'one'}-hot, as {len(spelt)} features"
