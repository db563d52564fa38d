"""From a long table, with a row for each answer, to a `Log`: which rows go together, and when."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayes_oasm.datasets import values
from bayes_oasm.datasets.cells import ITEM, MISSING, USER, answer_in, named, number_in, word
from bayes_oasm.datasets.files import Source, opened
from bayes_oasm.datasets.items import with_ids_as_index
from bayes_oasm.datasets.read import TIME, Columns, Reading, Role, Rows, doubt, read
from bayes_oasm.datasets.table import Cells
from bayes_oasm.observations import Log, places_among, places_within
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Bools, Floats, Integers
from bayes_oasm.runtime.system import require_memory

_STATES = "hit|click|clicked|like|liked|outcome|answer|response|reward"
_USERS = f"{USER}|visitor|client|account|respondent|participant|subject|student|player"


def _is_state(text: str) -> bool:
    return answer_in(text) is not None


ROLES = (
    Role("item", (named("item"), named(f"{ITEM}|action|arm"))),
    Role("state", (named("state"), named(_STATES)), holds=_is_state),
    Role("episode", (named("episode"), named("session"), "visit(id)?"), required=False),
    Role("pick", (named("pick"), named("step")), required=False),
    Role("propensity", (named("propensity"), named("propensityscore|pscore")), required=False),
    Role("answered", ("answered",), required=False, holds=_is_state),
    Role("skipped", ("skip(ped)?",), required=False, holds=_is_state),
    TIME,
    Role("count", ("counts?", "freq(uency)?"), required=False),
    Role("user", tuple(map(named, _USERS.split("|"))), required=False),
)
# Names that may stand for a role, and what the column would then do.
_PERHAPS = {
    "episode": (named("round|game|trial|request|query|basket|conversation"), "group the rows"),
    "pick": ("order|position|rank|turn|round|trial|seq(uence)?|slot", "order an episode's rows"),
    "count": ("n|num|weights?|impressions|views|trials|times|total|quantity", "count answers"),
}
_BYTES = 100  # for each answer, while the log is read and fitted


class _Episodes(NamedTuple):
    """The rows in order of time, and the episode of each."""

    order: Integers
    episode: Integers
    ids: list[str] | None = (
        None  # of the episodes, if they have any. It is empty if users share them.
    )
    unordered: str = ""
    inexact: str = ""


def read_log(
    source: Source,
    *,
    columns: Columns | None = None,
    contexts: pd.DataFrame | ArrayLike | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> Log:
    """Return the log in a file or a DataFrame.

    `contexts` has a row for each episode: a DataFrame by the episodes' ids, or an array in order.
    """
    if not isinstance(source, pd.DataFrame | str) and not hasattr(source, "__fspath__"):
        raise ValueError(f"log must be a DataFrame or a file's path, not {type(source).__name__}")
    reading = Reading.checked(ROLES, columns, encoding, decimal)
    with opened(source) as file:
        rows = read(reading.table(file, 2, "the log"), ROLES, reading.columns, positional=False)
    cells = {role.name: rows[role.name] for role in ROLES if role.name in rows}
    cells = {role: own for role, own in cells.items() if role in ("item", "state") or _filled(own)}
    cells["item"].refuse(cells["item"].map("".__eq__, bool), "the item is missing")
    hit, answered = _replies(cells)
    propensity = _propensities(cells["propensity"]) if "propensity" in cells else None
    time = _time(rows, cells["time"], "time" in reading.columns) if "time" in cells else None
    episodes = _settled(rows, cells, time, reading.columns)
    if "count" in cells:
        episodes = _counted(episodes, cells, hit + 2 * ~answered, time)
    elif "pick" not in cells:
        _refuse_duplicates(episodes, cells, hit, time)
    order = episodes.order
    item, codes = pd.factorize(cells["item"].codes[order, 0])
    return Log(
        ids=[cells["item"].texts[code] for code in codes.tolist()],
        item=item,
        hit=hit[order],
        answered=answered[order],
        episode=episodes.episode,
        propensity=None if propensity is None else propensity[order],
        contexts=None if contexts is None else _contexts(contexts, episodes),
        source=rows.table.name,
        columns=str(rows),
        unordered=episodes.unordered,
        inexact=episodes.inexact,
    )


def _filled(cells: Cells) -> bool:
    return not MISSING.issuperset(cells.distinct().values())


def _replies(cells: Mapping[str, Cells]) -> tuple[Bools, Bools]:
    """Return which rows are hits and which are answered: by the state, and by a column of flags."""
    roles, advice = cells.keys() & {"answered", "skipped"}, ": turn a rating into a hit or a miss"
    reply = values.replies(cells["state"], ["the state has"], advice, sure=bool(roles))[:, 0]
    hit, answered = reply == 1, ~np.isnan(reply)
    for role in sorted(roles):
        blank = values.gaps(cells[role])
        flag = values.states(cells[role], [f"the column {role} has"], "", blank)[:, 0]
        told = np.where(blank[:, 0], answered, flag if role == "answered" else ~flag)
        cells[role].refuse(
            np.where(told, ~answered, hit),
            f"the state disagrees with the column {role}. If that is not about whether the pick "
            f"got an answer, give --columns {role}=none (columns= in Python).",
        )
        answered &= told
    return hit, answered


def _propensities(cells: Cells) -> Floats:
    numbers = values.numbers_with_gaps(cells, "the propensity")
    cells.refuse(
        (numbers <= 0) | (numbers > 1 + 1e-6),
        "the propensity is {text}. It is the chance with which that item was picked, so it must be "
        "above 0 and at most 1",
    )
    return np.minimum(numbers, 1)


def _time(rows: Rows, cells: Cells, chosen: bool) -> Integers:
    """Return each row's rank in time. A time of day in a column of its own is part of it."""
    ranks, texts = values.times(cells), list(cells.distinct().values())
    for place, name in rows.others():
        if re.fullmatch("time(ofday)?|clock|hour|zeit|uhrzeit", word(name)):
            clock = rows.column(place)
            if word(name) == "hour" or all(map(_is_clock, clock.distinct().values())):
                ranks = ranks * len(ranks) + values.times(clock)
    if chosen or word(rows.heading("time")) != "time" or _is_monotonic(ranks):
        return ranks
    # Under that name it may as well be how long an answer took, or the time on any day.
    numbers = np.array(list(map(number_in, texts)), float)
    counts_up = len(numbers) > len(ranks) / 20 and _count_up(numbers) and numbers.min() <= 1
    if (numbers.max() < 1e8 and not counts_up) or all(map(_is_clock, texts)):
        raise doubt(rows, 0, rows.heading("time"), "time", "give the order of the rows")
    return ranks


def _is_clock(text: str) -> bool:
    return bool(re.fullmatch(r"(?i)\d\d?:\d\d(:[\d.]+)? ?([ap]m)?", text))


def _is_monotonic(numbers: Integers | Floats) -> bool:
    return values.is_sorted(numbers) or values.is_sorted(-numbers)


def _count_up(numbers: Integers | Floats) -> bool:
    """Tell numbers such as 1, 2, 4 or 20, 40, 60, in any order, from those that are arbitrary."""
    if not np.isfinite(numbers).all() or (numbers % 1).any():
        return False
    steps = (numbers - numbers.min()).astype(np.int64)
    return bool(steps.max() <= 10 * len(steps) * np.gcd.reduce(steps))


# Episodes and their order


def _settled(
    rows: Rows, cells: Mapping[str, Cells], time: Integers | None, chosen: Columns
) -> _Episodes:
    """Return the episodes, unless a column that has no role would make others of the rows."""
    cells, perhaps = dict(cells), []
    if "user" in cells and "episode" not in cells:
        user = cells.pop("user")
        restarts = "pick" in cells and len(cells["pick"].distinct()) < len(rows)
        if "episode" not in chosen and ("user" in chosen or restarts):
            cells["episode"] = user
        else:
            perhaps.append((0, rows.heading("user"), "episode", user))
    found = _episodes(cells, time)
    for place, name in rows.others():
        for role, (pattern, _) in _PERHAPS.items():
            if role not in cells and re.fullmatch(pattern, word(name)):
                perhaps.append((place, name, role, rows.column(place)))
    for place, name, role, own in perhaps:
        if role in chosen:
            continue
        changes = False
        if role == "count":
            changes = bool(set(map(number_in, own.distinct().values())) - {1, None})
        else:
            with suppress(ValueError):  # and so it cannot have that role
                other = _episodes(cells | {role: own}, time)
                changes = bool(
                    np.any((other.order != found.order) | (other.episode != found.episode))
                )
        if changes:
            raise doubt(rows, place, name, role, _PERHAPS[role][1])
    return found


def _episodes(cells: Mapping[str, Cells], time: Integers | None) -> _Episodes:
    """Put the rows in order: the episodes by time or by id, and their rows by pick or by time."""
    pick = values.numbers_with_gaps(cells["pick"], "the pick") if "pick" in cells else None
    if "episode" not in cells:
        return _single_answers(cells, time, pick)
    group, ids = _groups(cells, pick)
    rows = np.arange(len(group))
    first, last = (pd.Series(rows).groupby(group).agg(end).to_numpy() for end in ("min", "max"))
    sizes = np.bincount(group)
    between = (last - first + 1 - sizes)[sizes > 1]  # the other rows among an episode's own
    scattered = len(between) > 0 and bool(np.median(between) > len(rows) / 10)
    place = _order_of_ids(ids, scattered) if ids else np.arange(len(sizes))
    backwards = len(place) > 2 and values.is_sorted(-place)
    if time is not None:
        start = pd.Series(time).groupby(group).min().to_numpy()
        backwards = values.is_sorted(-start) and start[0] > start[-1]
        scattered &= not values.is_sorted(time)
        as_they_stand = values.is_sorted(place)
        place = np.argsort(np.lexsort((-place if backwards and as_they_stand else place, start)))
    keys = [key for key in (time, pick) if key is not None]
    order = np.lexsort([*map(np.nan_to_num, keys), place[group]])
    episode = place[group][order]
    found = _Episodes(order, episode, ids and [ids[at] for at in np.argsort(place)])
    if pick is not None:
        return found._replace(
            inexact=_check_picks(cells["pick"].select(order), pick[order], episode)
        )
    by_time = rows if time is None else np.argsort(time, kind="stable")
    _refuse_joined(cells["episode"].select(by_time), place[group][by_time])
    tied = (np.diff(episode) == 0) & (True if time is None else np.diff(time[order]) == 0)
    if tied.any() and (backwards or (scattered and len(rows) > 100)):
        how = "newest first" if backwards else "in no order of time"
        return found._replace(unordered=f"its rows are {how}, and no column orders an episode's")
    return found


def _single_answers(
    cells: Mapping[str, Cells], time: Integers | None, pick: Floats | None
) -> _Episodes:
    """Return the rows as episodes of one answer. A pick that never repeats counts the rows."""
    rows = np.arange(len(cells["item"].rows))
    if pick is not None and len(cells["pick"].distinct()) > 1:
        cells["pick"].refuse(
            pd.Index(pick).duplicated() | np.isnan(pick),
            "the pick {text} is blank or repeats, and no column tells the episodes. Give --columns "
            "episode=NAME, or pick=none if each row is one (columns= in Python).",
        )
        time = np.argsort(np.argsort(pick)) if time is None else time
    if time is None:
        return _Episodes(rows, rows)
    backwards = values.is_sorted(-time) and time[0] > time[-1]
    return _Episodes(rows[::-1] if backwards else np.argsort(time, kind="stable"), rows)


def _groups(cells: Mapping[str, Cells], pick: Floats | None) -> tuple[Integers, list[str]]:
    """Return each row's episode in order of appearance, and their ids unless users share some."""
    own = cells["episode"]
    alone, rows = values.gaps(own)[:, 0], np.arange(len(own.rows))
    if pick is not None:
        continues = alone & (pick > np.nanmin(pick))
    else:  # as merged cells leave it, with each id on its first row only
        once = bool(len(own.distinct()) - 1 == np.sum(~alone) > 1)
        continues = alone & once & ~alone[0]
    own.refuse(continues, "the episode is missing. Fill it in on every row")
    group, codes = pd.factorize(np.where(alone, -1 - rows, own.codes[:, 0]))
    ids = [own.texts[code] if code >= 0 else "" for code in codes.tolist()]
    if "user" not in cells:
        return group, ids
    user = cells["user"]
    pairs, _ = pd.factorize(group * len(user.texts) + user.codes[:, 0])
    if pairs.max() == group.max():
        return group, ids
    shared = pd.Series(pairs).groupby(group).transform("nunique").to_numpy() > 1
    user.refuse(
        shared & values.gaps(user)[:, 0],
        "the user is missing, in an episode that has one elsewhere. Fill it in, or give --columns "
        "user=none (columns= in Python) if the episode's id alone tells it.",
    )
    return pairs, []


def _order_of_ids(ids: list[str], scattered: bool) -> Integers:
    """Return each episode's place: by its id where that tells the time, and else as it appears."""
    if all(re.fullmatch(r"\d{1,18}(\.0)?", key) for key in ids):
        numbers = np.array([int(key.removesuffix(".0")) for key in ids])
        if scattered or _count_up(numbers) or _is_monotonic(numbers):
            return np.argsort(np.argsort(numbers, kind="stable"))
    elif all(re.match(r"\d{4}-\d\d-\d\d\b", key) for key in ids):
        return np.argsort(np.argsort(ids, kind="stable"))
    return np.arange(len(ids))


def _check_picks(cells: Cells, pick: Floats, episode: Integers) -> str:
    """Refuse picks that do not order their episode, and return what any gaps among them mean."""
    follows, step = np.append(False, np.diff(episode) == 0), np.diff(pick, prepend=np.nan)
    cells.refuse(
        np.isnan(pick) & (np.bincount(episode)[episode] > 1),
        "the pick is missing. Fill it in, or give --columns pick=none (columns= in Python).",
    )
    cells.refuse(
        follows & (step == 0),
        "its episode has the pick {text} twice. Drop rows that are there twice, and give the "
        "episodes of joined logs ids of their own, or name a column that tells them apart with "
        "--columns user=NAME (columns= in Python).",
    )
    # Picks that start again in each episode count its answers. Others, such as times, only order.
    counting = pd.Index(pick[~np.isnan(pick)]).has_duplicates and not (pick % 1 > 0).any()
    if not counting or 2 * np.sum(step[follows] == 1) < follows.sum():
        return ""
    if (late := pick > min(np.nanmin(pick), 1) + places_within(episode)).any():
        row, _, text = cells.first(late)
        return f"{cells.table.place(row)} has the pick {text}, and its episode lacks an earlier one"
    return ""


def _refuse_joined(cells: Cells, episode: Integers) -> None:
    """Refuse episodes that are gone through twice, as those of two joined logs are."""
    changes = np.append(True, np.diff(episode) != 0)
    blocks = episode[changes]
    again = pd.Index(blocks).duplicated()[np.cumsum(changes) - 1]
    turns = min(np.sum(np.diff(blocks) < 0), np.sum(np.diff(blocks) > 0))
    if 4 * turns <= again.sum() and turns < 10:
        cells.refuse(
            again & (turns > 0),
            "the episodes start again, at {text}. If logs were joined, give their episodes ids of "
            "their own. If each episode goes on, number its rows in a column named pick.",
        )


# Rows that stand for several answers, or for the same one


def _counted(
    episodes: _Episodes, cells: Mapping[str, Cells], reply: Integers, time: Integers | None
) -> _Episodes:
    """Return each row as often as its count says."""
    own = cells["count"]
    counts = values.numbers(own, ["the count"])[:, 0]
    own.refuse((counts < 0) | (counts % 1 > 0), "the count {text} is not a whole number from 0")
    require_memory(
        f"the {counts.sum():,.0f} answers that {own.table} counts", _BYTES * counts.sum()
    )
    if not counts.any():
        raise ValueError(f"{own.table} has no answers, since every count is 0")
    if (counts == 1).all():
        return episodes
    order, times = episodes.order, counts[episodes.order].astype(int)
    if "episode" in cells or episodes.episode[-1] < len(order) - 1:
        kept, episode = np.unique(np.repeat(episodes.episode, times), return_inverse=True)
        ids = episodes.ids and [episodes.ids[at] for at in kept]
        inexact = episodes.inexact or "an episode has rows that are counted more than once"
        return _Episodes(np.repeat(order, times), episode, ids, episodes.unordered, inexact)
    # Totals do not say when each answer came. In blocks, they would look like a change over time.
    item = np.argsort(np.argsort(cells["item"].texts))[cells["item"].codes[:, 0]]
    order = np.lexsort((counts, reply, item))
    order = np.random.default_rng(0).permutation(np.repeat(order, counts[order].astype(int)))
    if time is not None:
        order = order[np.argsort(time[order], kind="stable")]
    return _Episodes(order, np.arange(len(order)))


def _refuse_duplicates(
    episodes: _Episodes, cells: Mapping[str, Cells], hit: Bools, time: Integers | None
) -> None:
    """Refuse repeats of an item on one occasion, if their answers agree too well to be new."""
    order, grouped = episodes.order, episodes.episode[-1] < len(episodes.order) - 1
    if not grouped and time is None:
        return
    table = pd.DataFrame({"item": cells["item"].codes[order, 0]})
    table["episode"] = episodes.episode if grouped else 0
    table["time"] = 0 if time is None else time[order]
    again = table.duplicated().to_numpy()
    if not again.any() or (again != table.assign(hit=hit[order]).duplicated()).any():
        return
    # The chance that two answers about an item agree, with the share of hits drawn towards a half.
    share = (pd.Series(hit[order]).groupby(table["item"]).transform("mean") * 0.98 + 0.01)[again]
    by_chance = np.log(share**2 + (1 - share) ** 2).sum()
    each_has_a_time = grouped and table["time"].nunique() > 1.5 * table["episode"].nunique()
    if each_has_a_time or by_chance < np.log(1e-4):
        cells["item"].select(order).refuse(
            again,
            f"the answer about {{text}} is there twice, as {again.sum():,} are in all. Drop such "
            "rows or, if each is a new answer, number the rows in a column named pick.",
        )


def _contexts(contexts: pd.DataFrame | ArrayLike, episodes: _Episodes) -> Floats:
    ids, count = episodes.ids, episodes.episode[-1] + 1
    if ids == []:
        raise ValueError("contexts needs an id for each episode, but users share those of the log")
    if isinstance(contexts, pd.DataFrame) and ids is not None:
        by_name = [
            name for name in contexts if re.fullmatch(named("episode|session"), word(str(name)))
        ]
        contexts = contexts.set_index(by_name[0]) if by_name else contexts
        contexts, _ = with_ids_as_index(contexts, ids, Reading(), "the contexts")
    numbers = checks.real_array("contexts", contexts, ("episode", "column"))
    if isinstance(contexts, pd.DataFrame) and ids is not None:
        checks.labels_of("contexts", contexts, 0)  # which refuses repeats
        if -1 not in (places := places_among(ids, contexts.index)):
            return numbers[places]
        if not contexts.index.equals(pd.RangeIndex(count)):
            raise ValueError(
                f"contexts is matched by label, and lacks {np.sum(places < 0):,} of the episodes, "
                f"first {ids[places.argmin()]!r}"
            )
    by_number = pd.Index([number_in(key) for key in ids or ()], dtype=float)
    by_id = pd.Index(ids) if by_number.hasnans else by_number
    first_rows = pd.Series(episodes.order).groupby(episodes.episode).min().to_numpy()
    if not by_id.is_monotonic_increasing or not values.is_sorted(first_rows):
        raise ValueError(
            "contexts could be in the order of the log's rows or in that of the episodes' ids or "
            "times, which differ. Pass a DataFrame whose index is the episodes' ids"
        )
    if len(numbers) != count:
        raise ValueError(f"contexts has {len(numbers):,} rows, but the log {count:,} episodes")
    return numbers
