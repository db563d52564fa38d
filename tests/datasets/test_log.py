"""Logs as people keep them: the episodes of the clean log, or a refusal that names the cause."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayes_oasm as bo

ITEMS = ["a", "b", "c", "d", "% off", "# 1 hit", "7"]
EPISODES, BUDGET = 60, 3


def clean_log():
    random = np.random.default_rng(0)
    item = random.random((EPISODES, len(ITEMS))).argsort(axis=1)[:, :BUDGET].ravel()
    episode, pick = np.indices((EPISODES, BUDGET)).reshape(2, -1)
    columns = {"episode": episode + 1, "pick": pick + 1, "item": np.array(ITEMS)[item]}
    return pd.DataFrame(columns | {"state": 1 * (random.random(len(item)) < 0.4)})


LOG = clean_log()
BARE = LOG.drop(columns="pick")
TIMES = pd.Timestamp("2024-01-20") + pd.to_timedelta(13 * LOG["episode"] + LOG["pick"], "h")
HALF = EPISODES // 2
AGAIN = (LOG["episode"] - 1) % HALF + 1  # as two logs number their episodes
USERS = np.where(LOG["episode"] > HALF, "bob", "ann")


def read(log, **options):
    """Return the rows that an agent learns from a log."""
    agent = bo.Agent(pd.DataFrame(np.eye(len(ITEMS)), ITEMS), bo.TopK(), BUDGET, bo.OASM())
    agent.learn(log, **options)
    history = agent.history().assign(episode=lambda rows: -rows["episode"])
    return history[["episode", "pick", "item", "state"]].to_numpy().tolist()


def rows_of(log):
    return log[["episode", "pick", "item", "state"]].to_numpy().tolist()


def alone(log):
    return rows_of(log.assign(episode=np.arange(len(log)) + 1, pick=1))


def shuffled(log):
    return log.sample(frac=1, random_state=0)


SAME = {
    "newest first": BARE.assign(timestamp=TIMES)[::-1],
    "seconds": shuffled(BARE.assign(time=(TIMES - TIMES.min()).dt.total_seconds() + 1.7e9)),
    "counted times": shuffled(BARE.assign(time=np.arange(len(LOG)))),
    "German dates": shuffled(BARE.assign(Datum=TIMES.dt.strftime("%d.%m.%Y %H:%M"))),
    "US dates": shuffled(BARE.assign(date=TIMES.dt.strftime("%m/%d/%y %I:%M %p"))),
    "British dates": shuffled(BARE.assign(created_at=TIMES.dt.strftime("%d/%m/%Y %H:%M"))),
    "named months": shuffled(BARE.assign(date=TIMES.dt.strftime("%d %b %Y, %H:%M"))),
    "date and time": shuffled(BARE.assign(date=TIMES.dt.date, time=TIMES.dt.strftime("%H:%M"))),
    "time zones": shuffled(
        BARE.assign(ts=[t.tz_localize("UTC").tz_convert(f"Etc/GMT+{t.hour % 9}") for t in TIMES])
    ),
    "random ids": shuffled(LOG.assign(episode=LOG["episode"] * 7919 % 101, timestamp=TIMES)),
    "ids in steps": shuffled(LOG.assign(episode=20 * LOG["episode"])),
    "ids with gaps": LOG.assign(episode=LOG["episode"] ** 3)[::-1],
    "arbitrary ids": BARE.assign(episode=LOG["episode"] ** 5 % 1_000_003),
    "sessions of users": BARE.drop(columns="episode").assign(user=USERS, session=AGAIN),
    "users as episodes": LOG.rename(columns={"episode": "user_id"}),
    "picks in tens": shuffled(LOG.assign(pick=10 * LOG["pick"])),
    "ids as floats": LOG.replace({"item": {"7": "7.0"}}),
    "words": LOG.assign(state=np.where(LOG["state"], "hit", "miss")),
    "other columns": LOG.assign(count=1, weight=1, device="phone", position=LOG["pick"]),
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_same_episodes(tmp_path, form):
    SAME[form].to_csv(path := tmp_path / "log.csv", index=False)
    assert read(SAME[form]) == read(path) == rows_of(LOG)


def test_an_item_like_a_comment_is_kept_and_a_comment_is_not(tmp_path):
    text = LOG[["item", "state"]].to_csv(index=False)
    (path := tmp_path / "log.csv").write_text(f"# item, by state\n{text}# a,1\n% the, end\n")
    assert read(path) == alone(LOG)


REFUSED = {
    "joined": (LOG.assign(episode=AGAIN), "has the pick '1' twice"),
    "joined, no pick": (BARE.assign(episode=AGAIN), "the episodes start again"),
    "joined in time": (shuffled(BARE.assign(episode=AGAIN, timestamp=TIMES)), "start again"),
    "twice": (pd.concat([LOG, LOG[:1]]), "has the pick '1' twice"),
    "twice, no pick": (pd.concat([BARE, BARE[::5]]).sort_index(), "is there twice"),
    "twice at one time": (BARE.assign(timestamp=TIMES).iloc[[0, *range(99)]], "is there twice"),
    "blank pick": (LOG.assign(pick=LOG["pick"].mask(LOG.index == 5)), "row 5: the pick is missing"),
    "merged cells": (LOG.assign(episode=LOG["episode"].where(LOG["pick"] == 1)), "episode is miss"),
    "merged, no pick": (BARE.assign(episode=LOG["episode"].where(LOG["pick"] == 1)), "is missing"),
    "only a user": (BARE.rename(columns={"episode": "user_id"}), "episode=user_id, and if not"),
    "only a pick": (LOG.drop(columns="episode"), "no column tells the episodes"),
    "a round": (BARE.rename(columns={"episode": "round"}), "episode=round"),
    "a position": (BARE.assign(position=4 - LOG["pick"]), "pick=position"),
    "a weight": (LOG.assign(n=LOG["pick"]), "count=n"),
    "a duration": (LOG.assign(time=np.arange(len(LOG)) * 7 % 11 / 4), "time=none"),
    "day or month": (BARE[:3].assign(date=["02/01/2024", "01/03/2024", "03/02/2024"]), "month"),
    "no date": (BARE.assign(date="5. Mai 2024"), "the time '5. Mai 2024' is no date"),
    "half a count": (LOG.assign(count=0.5), "not a whole number"),
    "a huge count": (LOG.assign(count=10**15), "would need"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_a_doubtful_log_is_refused_by_its_cause(form):
    log, message = REFUSED[form]
    with pytest.raises(ValueError, match=message):
        read(log)


def test_the_options_settle_it():
    by_user = BARE.rename(columns={"episode": "uid"})
    assert read(by_user, columns={"user": "uid"}) == rows_of(LOG)
    assert read(by_user, columns={"episode": "uid"}) == rows_of(LOG)
    assert read(by_user, columns={"episode": None}) == alone(LOG)
    assert read(by_user, columns={"user": None}) == alone(LOG)
    assert read(LOG.assign(episode=AGAIN, file=USERS), columns={"user": "file"}) == rows_of(LOG)
    assert read(REFUSED["a duration"][0], columns={"time": None}) == rows_of(LOG)
    assert read(shuffled(BARE.assign(at=TIMES)), columns={"time": "at"}) == rows_of(LOG)


def test_single_answers_go_by_their_time():
    single = LOG[["item", "state"]]
    assert read(shuffled(single.assign(timestamp=TIMES))) == alone(LOG)
    assert read(single.assign(date=TIMES.dt.date)[::-1]) == alone(LOG)
    assert read(shuffled(single.assign(step=np.arange(len(LOG))))) == alone(LOG)


def test_counted_rows_are_so_many_answers_in_no_order():
    totals = LOG.value_counts(["item", "state"]).reset_index()
    found = read(pd.concat([totals, totals[:1].assign(count=0)]))
    assert sorted(row[2:] for row in found) == sorted(row[2:] for row in alone(LOG))
    assert found == read(totals[::-1].rename(columns={"count": "n"}), columns={"count": "n"})
    assert np.count_nonzero(np.diff([row[3] for row in found])) > len(LOG) / 3
    twice = read(LOG.assign(count=2)[:3])
    assert twice == [[1, k + 1, *rows_of(LOG)[k // 2][2:]] for k in range(6)]


@given(
    order=st.permutations(["episode", "pick", "item", "state", "timestamp", "user", "note"]),
    dropped=st.sampled_from(["pick", "timestamp", "user"]),
    seed=st.integers(0, 99),
    separator=st.sampled_from(",;\t"),
)
def test_no_order_of_rows_or_columns_changes_a_log(
    tmp_path_factory, order, dropped, seed, separator
):
    log = LOG.assign(timestamp=TIMES, user=USERS, note="a, b")[order].drop(columns=dropped)
    path = tmp_path_factory.getbasetemp() / "reordered.csv"
    log.sample(frac=1, random_state=seed).to_csv(path, sep=separator, index=seed % 2 == 0)
    assert read(path) == read(pd.read_csv(path, sep=separator)) == rows_of(LOG)
