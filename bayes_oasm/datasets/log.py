"""From a long table, with a row for each answer, to a `Log`."""

from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from bayes_oasm.datasets.cells import ITEM, MISSING, is_named, number_in, quoted, state_in
from bayes_oasm.datasets.files import File, Source, opened
from bayes_oasm.datasets.from_tables import features_in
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
)
from bayes_oasm.observations import Log, as_id
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Floats, Integers

# Other names of each role's column. One that has the role's own name comes before them.
_NAMES = {
    "item": f"{ITEM}|action|arm",
    "state": "hit|click|clicked|like|liked|outcome|answer|response|reward",
    "episode": "session",
    "pick": "step",
    "propensity": "propensityscore|pscore",
}
ROLES, _REQUIRED = tuple(_NAMES), ("item", "state")


def read_log(
    source: Source,
    labels: Iterable[Hashable] | None = None,
    *,
    columns: Columns | None = None,
    contexts: pd.DataFrame | ArrayLike | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> Log:
    """Return the log in a file or a DataFrame, with its items among the `labels` if given.

    `contexts` has a row for each episode: a DataFrame by the episodes' ids, or an array in order.
    """
    if not isinstance(source, pd.DataFrame | str) and not hasattr(source, "__fspath__"):
        raise ValueError(f"log must be a DataFrame or a file's path, not {type(source).__name__}")
    reading = Reading.checked(ROLES, columns, encoding, decimal)
    with opened(source) as file:
        table = Table(_narrowed(file, reading.columns), reading, 2, name="the log")
    layout = _layout(table)
    cells = layout.read(table)
    column = {role: cells.take([place]) for place, role in enumerate(layout.columns)}
    episode, episode_ids = _episodes(column.get("episode"), len(cells.lines))
    order = _order(table, episode, column.get("pick"))
    item, ids = _items(table, column["item"])
    log = Log(
        ids,
        item[order],
        _states(table, column["state"])[order],
        episode[order],
        _propensities(table, column["propensity"])[order] if "propensity" in column else None,
        None if contexts is None else _contexts(contexts, episode_ids, episode),
        table.name,
        str(layout),
    )
    return log if labels is None else log.for_items(labels)


def read_features(
    source: Source,
    ids: str | None = None,
    ignore: Iterable[str] = (),
    encoding: str | None = None,
    decimal: str | None = None,
) -> tuple[pd.DataFrame, list[str]]:
    """Return a table of items under the ids that a log uses, and how it was read."""
    reading = Reading.checked(("item",), None if ids is None else {"item": ids}, encoding, decimal)
    with opened(source) as file:
        table = Table(file, reading, 2, name="the features", indexed=True)
    features, _, facts = features_in(table, list(ignore), titles=False)
    return features, facts


def _narrowed(source: File | pd.DataFrame, columns: Columns) -> File | pd.DataFrame:
    """Drop a wide DataFrame's other columns, which would take long to turn into text."""
    names = {str(name).casefold() for name in columns.values()}
    by_name = all(isinstance(column, str) for column in columns.values())
    if (
        not isinstance(source, pd.DataFrame)
        or not by_name
        or not names <= set(map(_folded, source.columns))
    ):
        return source
    roles = "|".join([*_NAMES, *_NAMES.values()])
    kept = [_folded(name) in names or is_named(str(name), roles) for name in source.columns]
    return source.loc[:, kept] if sum(kept) > 1 and source.size > 100_000 else source


def _folded(name: Hashable) -> str:
    return str(name).casefold()


def _layout(table: Table) -> Layout:
    def named(row: Row, given: dict[str, int]) -> Places | None:
        free = {at: cell for at, cell in enumerate(row.cells) if at not in given.values()}
        found = {
            role: [at for at in free if is_named(free[at], role)]
            or [at for at in free if is_named(free[at], others)]
            for role, others in _NAMES.items()
        }
        by_name = any(found.values()) or any(isinstance(x, str) for x in asked.values())
        found |= {role: [place] for role, place in given.items()}
        header = all(found[role] for role in _REQUIRED) and (by_name or table.labelled)
        return {role: places for role, places in found.items() if places} if header else None

    def is_data(row: Row) -> bool:
        return any(state_in(cell) is not None for cell in row.cells)

    asked, first = table.reading.columns, max(table.plain[:10], key=lambda row: row.width)
    candidates = table.head[:30]
    lacking = [
        role
        for role in _REQUIRED
        if role not in asked
        and not any(is_named(c, f"{role}|{_NAMES[role]}") for x in candidates for c in x.cells)
    ]
    if lacking:
        cause = f"cannot tell which column is the {lacking[0]}, among {quoted(*first.cells)}"
        raise table.error(first.line, f"{cause}. {choose(*lacking)}")
    layout = by_roles(table, list(dict.fromkeys([*_REQUIRED, *asked])), named, is_data)
    if layout.guessed:
        raise ValueError(f"{table} has no header with both item and state. {choose(*_REQUIRED)}")
    return layout


def _items(table: Table, cells: Cells) -> tuple[Integers, list[str]]:
    if (empty := cells.map("".__eq__, bool)).any():
        raise table.error(cells.first(empty)[0], "the item is missing")
    item, codes = pd.factorize(cells.codes[:, 0])
    return item, [cells.texts[code] for code in codes]


def _states(table: Table, cells: Cells) -> NDArray[np.bool_]:
    states = cells.map(lambda text: 2 if (state := state_in(text)) is None else state, np.int8)
    if (states == 2).any():
        line, _, text = cells.first(states == 2)
        cause = f"the state is {quoted(text) if text else 'missing'}"
        raise table.error(
            line,
            f"{cause}. It must be 0/1, -1/1, true/false or yes/no: turn a rating into a hit or a "
            "miss, and leave out rows without an answer",
        )
    if (states == 0).any() and (states == -1).any():
        zero, minus = (table.place(cells.first(states == state)[0]) for state in (0, -1))
        raise ValueError(
            f"{table} has both 0 or no ({zero}) and -1 ({minus}). Use one of the two for a miss, "
            "and leave out rows without an answer"
        )
    return states[:, 0] == 1


def _episodes(cells: Cells | None, rows: int) -> tuple[Integers, list[str] | None]:
    """Return each row's episode, and their ids. A row without one is an episode of its own.

    Ids that count up, such as 1, 2, 3, give the order in time. Otherwise the rows do.
    """
    if cells is None:
        return np.arange(rows), None
    absent = cells.map(MISSING.__contains__, bool)[:, 0]
    episode, codes = pd.factorize(np.where(absent, -1 - np.arange(rows), cells.codes[:, 0]))
    ids = [cells.texts[code] if code >= 0 else "" for code in codes.tolist()]
    if all(key.isdecimal() and len(key) < 19 for key in ids):
        numbers = np.array([int(key) for key in ids])
        if np.ptp(numbers) <= 10 * len(ids):
            order = np.argsort(numbers, kind="stable")
            return np.argsort(order)[episode], [ids[place] for place in order]
    return episode, ids


def _order(table: Table, episode: Integers, cells: Cells | None) -> Integers:
    """Return the rows by episode, and within each by pick or else as they stand."""
    pick = np.zeros(len(episode)) if cells is None else _numbers(table, cells, "the pick")
    return np.lexsort((np.nan_to_num(pick), episode))


def _numbers(table: Table, cells: Cells, name: str) -> Floats:
    """Return a column's numbers, with NaN for its gaps."""
    values, filled = np.full(len(cells.lines), np.nan), ~cells.map(MISSING.__contains__, bool)[:, 0]
    some = Cells(cells.lines[filled], cells.codes[filled], cells.texts)
    values[filled] = table.numbers(some, [name])[:, 0]
    return values


def _propensities(table: Table, cells: Cells) -> Floats:
    values = _numbers(table, cells, "the propensity")
    if (wrong := (values <= 0) | (values > 1 + 1e-6)).any():
        line, _, text = cells.first(wrong[:, None])
        raise table.error(
            line,
            f"the propensity is {quoted(text)}. It is the chance with which that item was picked, "
            "so it must be above 0 and at most 1",
        )
    return np.minimum(values, 1)


def _contexts(
    contexts: pd.DataFrame | ArrayLike, ids: list[str] | None, episode: Integers
) -> Floats:
    episodes = episode.max() + 1
    values = checks.real_array("contexts", contexts, ("episode", "column"))
    if isinstance(contexts, pd.DataFrame | pd.Series) and ids is not None:
        labels = checks.labels_of("contexts", contexts, 0)
        places = {as_id(label): at for at, label in enumerate(() if labels is None else labels)}
        if not (lacking := [key for key in ids if key not in places]):
            return values[[places[key] for key in ids]]
        if not contexts.index.equals(pd.RangeIndex(episodes)):
            raise ValueError(
                f"contexts is matched by label, and lacks {len(lacking):,} of the episodes, first "
                f"{lacking[0]!r}"
            )
    numbers = pd.Index([number_in(key) for key in ids or ()], dtype=float)
    by_id = pd.Index(ids) if numbers.hasnans else numbers
    if not by_id.is_monotonic_increasing or (np.diff(pd.unique(episode)) < 0).any():
        raise ValueError(
            "contexts could be in the order of the log's rows or in that of the episodes' ids, "
            "which differ. Pass a DataFrame whose index is the episodes' ids"
        )
    if len(values) != episodes:
        raise ValueError(f"contexts has {len(values):,} rows, but the log {episodes:,} episodes")
    return values
