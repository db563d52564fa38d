"""Gaps in tables and logs, costs in an item table, and raw ratings."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayes_oasm as bo
from tests.command import main

NAN = np.nan
STATES = "user,a,b,c\nann,1,,0\nbob,,,\ncy,,0,1\n"
ITEMS = "id,size,minutes\nc,1,3\na,2,1.5\nb,4,2\n"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("states.csv").write_text(STATES)
    Path("items.csv").write_text(ITEMS)


@pytest.mark.parametrize(
    "text",
    [
        STATES,
        STATES.replace(",", ";"),
        "Survey,,,\n\n" + STATES,
        "user,a,b,c\nann,yes,NA,no\nbob,Skip,n/a,NaN\ncy, ,no,yes\n",
        "a,b,user,c\n1,,ann,0\n,,bob,\n,0,cy,1\n",
        "user,a,b,c\n,1,,0\n,NA,,\n,,0,1\n",
        "a,b,c\n1.0,,0.0\nNA,NA,NA\n,0.0,1.0\n",
    ],
)
def test_a_gap_is_a_skip(text):
    Path("states.csv").write_text(text)
    for states in ("states.csv", *[pd.read_csv("states.csv")][: text == STATES]):
        problem = bo.datasets.tables(None, states, budget=2)
        assert problem.item_labels.tolist() == ["a", "b", "c"]
        np.testing.assert_array_equal(problem.states.table, [[1, NAN, 0], [NAN] * 3, [NAN, 0, 1]])


def test_a_row_of_gaps_needs_an_id():
    Path("states.csv").write_text("a,b,c\n1,,0\n\n,,\n,0,1\n")
    with pytest.raises(ValueError, match="line 4: it may be a user who skips everything"):
        bo.datasets.tables(None, "states.csv", budget=2)


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.filterwarnings("ignore:the problem is degenerate")
def test_a_sparse_table_keeps_its_header_and_all_its_users(seed):
    random = np.random.default_rng(seed)
    shape = random.choice([3, 30]), random.choice([2, 3, 12])
    table = np.where(random.random(shape) < random.choice([0.03, 0.3]), 0.0, NAN)
    table[random.integers(shape[0]), random.integers(shape[1])] = 1
    names = [f"q{n}" if seed % 3 else str(10 + n) for n in range(shape[1])]
    frame = pd.DataFrame(table, pd.Index(range(100, 100 + shape[0]), name="user"), names)
    text = frame.to_csv(sep=",;\t"[seed % 5 % 3], float_format="%d")
    Path("states.csv").write_text(("Survey of 2024\n\n" if seed % 2 else "") + text)
    features = pd.DataFrame({"id": names, "x": range(shape[1])})
    for given in (None, features):
        problem = bo.datasets.tables(given, "states.csv", budget=1)
        np.testing.assert_array_equal(problem.states.table, table)


@pytest.mark.parametrize("items", [ITEMS, "id,Minutes\nc,3\na,1.5\nb,2\n"])
@pytest.mark.filterwarnings("ignore:the problem is degenerate")
def test_a_column_gives_the_costs_and_is_no_feature(items):
    Path("items.csv").write_text(items)
    problem = bo.datasets.tables("items.csv", "states.csv", budget=2, costs="minutes", max_cost=4)
    assert dict(zip(problem.item_labels, problem.costs, strict=True)) == {"a": 1.5, "b": 2, "c": 3}
    assert problem.feature_labels.tolist() == ["size" if items == ITEMS else "intercept"]
    assert problem.max_cost == 4


@pytest.mark.parametrize(
    ("cost", "message"),
    [("", "line 4: the cost is missing"), ("0", "line 4.*above 0"), ("2 min", "not a finite")],
)
def test_a_bad_cost_is_refused_by_line(cost, message):
    Path("items.csv").write_text(ITEMS.replace("4,2", f"4,{cost}"))
    with pytest.raises(ValueError, match=message):
        bo.datasets.tables("items.csv", "states.csv", budget=2, costs="minutes")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the problem is degenerate")
def test_the_commands_take_costs_and_show_skips(capsys, monkeypatch):
    items = ["--features", "items.csv", "--costs", "minutes", "--max-cost", "4", "--budget", "3"]
    sizes = ["--policy", "oasm", "--episodes", "30", "--runs", "2"]
    assert main(["compare", *items, "--states", "states.csv", *sizes]) == 0
    assert "Skips" in capsys.readouterr().out
    data, picks = bo.load("out/results.nc").data, pd.read_csv("out/picks.csv", index_col="item")
    for place, name in enumerate(data["candidate"].values):
        asked = data["item"] == place
        answers = data["state"].values[asked & data["answered"]]
        own = [(n := int(asked.sum())), n - len(answers), answers.mean(), [3, 1.5, 2][place]]
        assert picks.loc[name, ["picks", "skips", "hit_rate", "cost"]].tolist() == pytest.approx(
            own
        )
    monkeypatch.setattr("builtins.input", lambda question: "y")
    assert main(["play", *items, "--policy", "oasm"]) == 0
    assert set(bo.load("agent.nc").history()["item"]) in ({"a", "b"}, {"c"})
    assert main(["compare", "--features", "items.csv", "--max-cost", "4"]) == 2
    assert "--max-cost needs --costs" in capsys.readouterr().err


def replies(log):
    agent = bo.Agent(np.ones((3, 1)), bo.TopK(), 2, bo.OASM())
    agent.learn(pd.DataFrame({"item": np.arange(len(log["state"])) % 3} | log))
    return agent.history()["state"].to_numpy(float, na_value=NAN)


@pytest.mark.parametrize(
    "log",
    [
        {"state": [1, NAN, 0]},
        {"state": ["yes", "skipped", "no"]},
        {"state": [1, 0, 0], "answered": [True, False, True]},
        {"state": [1, NAN, 0], "answered": [NAN, False, NAN]},
        {"state": [1, 0, 0], "Skipped": ["", "x", ""]},
    ],
)
def test_a_log_may_have_skips(log):
    np.testing.assert_array_equal(replies(log), [1, NAN, 0])


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ({"state": [1, NAN] * 20}, "the gaps may be misses"),
        ({"state": [1, 1, 0], "skipped": [0, 1, 0]}, "disagrees with the column skipped"),
        ({"state": [1, NAN, 0], "answered": [1, 1, 1]}, "disagrees with the column answered"),
    ],
)
def test_a_log_whose_gaps_could_mean_two_things_is_refused(log, message):
    with pytest.raises(ValueError, match=message):
        replies(log)


def test_a_fit_leaves_the_skips_out():
    log = pd.DataFrame({"episode": [1, 1, 2, 3, 3], "item": [0, 1, 1, 1, 0]})
    log["state"] = [1, NAN, NAN, NAN, 0]
    fitted, alone = (bo.fit(one, np.eye(2), draws=50) for one in (log, log.dropna()))
    pd.testing.assert_frame_equal(fitted.summary(), alone.summary())
    assert fitted.posterior().constant_data["episode"].values.tolist() == [1, 3]
    with pytest.raises(ValueError, match="only skips"):
        bo.fit(log.assign(state=NAN), np.ones((2, 1)))


def test_raw_ratings_without_genres_count_hits():
    ratings = pd.DataFrame({"user": [1, 1, 2, 3], "item": [7, 8, 7, 8], "rating": [4, 3.5, 1, 5]})
    problem = bo.datasets.ratings(ratings, raw=True, budget=1)
    np.testing.assert_array_equal(problem.states.table, [[1, 0], [0, NAN], [NAN, 1]])
    assert isinstance(problem.objective, bo.TopK)
    with pytest.raises(ValueError, match="neighbours does not apply with raw"):
        bo.datasets.ratings(ratings, raw=True, neighbours=2)


def test_raw_ratings_are_those_of_the_file():
    if not (folder := Path(os.environ.get("BAYES_OASM_DATA", "")) / "ml-latest-small").is_dir():
        pytest.skip("BAYES_OASM_DATA has no ml-latest-small")
    problem = bo.datasets.ratings(folder, raw=True, items=100, titles=False)
    stars = pd.read_csv(folder / "ratings.csv").pivot(index="userId", columns="movieId")["rating"]
    top = sorted(stars.count().sort_values(ascending=False, kind="stable").index[:100])
    stars = stars[top].dropna(how="all")
    np.testing.assert_array_equal(problem.states.table, np.where(stars.isna(), NAN, stars >= 4))
    genres = pd.read_csv(folder / "movies.csv", index_col=0)["genres"][top].str.get_dummies()
    np.testing.assert_array_equal(problem.objective.covers.toarray(), genres)
