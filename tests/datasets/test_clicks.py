"""Problems from (user, item) pairs."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import bayes_oasm as bo
from bayes_oasm.cli.main import main
from tests.command import compared

USERS, ITEMS = 400, 40


@pytest.fixture(scope="module")
def clicked():
    """Users of two tastes, for the even or the odd items, whose popularity falls with their id."""
    agrees = np.arange(USERS)[:, None] % 2 == np.arange(ITEMS) % 2
    chance = np.where(agrees, 1, 0.1) * np.linspace(0.7, 0.15, ITEMS)
    return np.random.default_rng(0).random((USERS, ITEMS)) < chance


def pairs_of(clicked):
    return pd.DataFrame(np.argwhere(clicked), columns=["user", "item"])


def build(source, **options):
    return bo.datasets.clicks(source, **{"rank": 1, "budget": 3} | options)


def assert_same(problem, other):
    np.testing.assert_array_equal(problem.states.table, other.states.table)
    np.testing.assert_array_equal(problem.features, other.features)


def test_states_are_real_users_clicks_and_features_tell_popularity_and_taste(clicked):
    problem = build(pairs_of(clicked))
    table, rows = problem.states.table, {row.tobytes() for row in clicked}
    assert len(table) == clicked.any(axis=1).sum() // 2
    assert all(row.tobytes() in rows for row in table)
    _, popularity, taste = problem.features.T
    assert np.corrcoef(popularity, table.mean(axis=0))[0, 1] > 0.8
    assert abs(np.corrcoef(taste, np.arange(ITEMS) % 2)[0, 1]) > 0.9
    assert not (np.subtract(*problem.objective.covers.nonzero()) % 2).any()
    assert f"{table.mean():.1%} are hits" in problem.description


def test_the_features_hold_nothing_of_the_states(clicked):
    problem = build(pairs_of(clicked))
    asked = {row.tobytes() for row in problem.states.table}
    rows = [row.tobytes() for row in clicked]
    met = np.array([row in asked and rows.count(row) == 1 for row in rows])
    other = build(pairs_of(np.where(met[:, None], clicked[:, ::-1], clicked)))
    np.testing.assert_array_equal(other.features, problem.features)
    assert np.mean(other.states.table != problem.states.table) > 0.2


def test_users_who_click_once_are_not_met_while_hits_are_rare(clicked):
    once = pd.DataFrame({"user": USERS + np.arange(8000), "item": np.arange(8000) % ITEMS})
    pairs = pd.concat([pairs_of(clicked), once])
    with pytest.warns(bo.DataWarning, match="little to learn"):
        assert build(pairs, min_clicks=1).states.table.mean() < 0.05
    assert len(build(pairs).states.table) == np.sum(clicked.sum(axis=1) > 1) // 2
    assert build(pairs, min_clicks=10).states.table.sum(axis=1).min() == 10


FORMS = {
    "no header": ("", "{0} {1}"),
    "a title": ("Clicks by user\n\nSKU;when;Visitor ID\n", "{1};2024-01-01;{0}"),
    "one known name": ("timestamp,thing,userId\n", "17,{1},{0}"),
    "ratings": ("", "{0}::{1}::4::978300760"),
    "named users": ("user\titem\n", "u{0:03}\t{1}"),
    "named users, no header": ("", "user{0:03},{1}"),
    "repeats": ("user,item\n", "{0},{1}\n{0},{1}"),
    "items only shown": ("user,item,clicked\n", "{0},{1},yes\n{0},0,no"),
    "counts": ("user,item,clicks\n", "{0},{1},3\n{0},0,0"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_file_gives_the_same_problem(clicked, tmp_path, form):
    top, row = FORMS[form]
    rows = [row.format(*pair) for pair in np.argwhere(clicked)[::-1]]
    (tmp_path / "clicks.csv").write_text(top + "\n".join(rows))
    assert_same(build(tmp_path), build(pairs_of(clicked)))


def impressions(clicked, name, yes, no):
    users, items = np.indices(clicked.shape).reshape(2, -1)
    marks = np.where(clicked.ravel(), yes, no)
    return pd.DataFrame({"user": users, "item": items, name: marks}).sort_values(name)


@pytest.mark.parametrize(
    ("yes", "no"),
    [("hit", "miss"), ("WAHR", "FALSCH"), ("x", ""), ("1", ""), ("click", "impression"), (1, -1)],
)
@pytest.mark.parametrize("name", ["clicked", "purchased", "event"])
def test_marks_are_used_or_refused_until_their_column_is_named(clicked, tmp_path, name, yes, no):
    impressions(clicked, name, yes, no).to_csv(path := tmp_path / "shown.csv", index=False)
    columns = None
    if name != "clicked":
        with pytest.raises(ValueError, match=f"--columns click={name}, and if not.*click=none"):
            build(path)
        columns = {"click": name}
    assert_same(build(path, columns=columns), build(pairs_of(clicked)))


@pytest.mark.parametrize("name", ["clicked", "state", "action"])
def test_marks_in_unknown_words_are_refused(clicked, name):
    with pytest.raises(ValueError, match="may tell the clicks"):
        build(impressions(clicked, name, "igen", "nem"))


def test_columns_that_are_no_marks_are_passed_over(clicked):
    pairs = pairs_of(clicked)
    rows = np.arange(len(pairs))
    more = pairs.assign(
        premium=pairs["user"] % 2,
        state=[f"S{user % 30}" for user in pairs["user"]],
        device=np.where(rows % 2, "phone", "desktop"),
    )
    assert_same(build(more), build(pairs))
    assert_same(build(pairs.assign(mobile=rows % 2), columns={"click": None}), build(pairs))


def test_every_item_covers_its_nearest_however_popular(real_data):
    baskets = pd.read_csv(real_data / "answers" / "groceries.csv.gz")
    problem = bo.datasets.clicks(pairs_of(baskets.to_numpy()), neighbours=6)
    covers, apart = problem.objective.covers.toarray(), cdist(*[problem.features[:, 2:]] * 2)
    assert (covers.sum(axis=1) == 6).all()
    assert covers.diagonal().all()
    assert np.median(np.argsort(np.argsort(apart))[covers]) <= 3
    with pytest.warns(bo.DataWarning, match="5 misses would earn"):
        assert (
            "Hits hardly"
            in bo.datasets.clicks(pairs_of(baskets.to_numpy()), radius=0.3).description
        )


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("1\n2\n", {}, "expected at least two cells"),
        ("user,item\n1,2\n1,\n", {}, "line 3: the item is missing"),
        ("user,a,b\n1,2,3\n", {}, "cannot tell which column is the item"),
        ("user,item,click\n1,2,1\n1,3,perhaps\n", {}, "line 3: the click 'perhaps'"),
        ("user,item\n1,2\n2,2\n", {}, "budget is 3, but only 1"),
        ("user,item\n1,1\n1,2\n1,3\n", {}, "at least 2 users"),
        ("1,1\n1,2\n2,3\n", {"min_clicks": 2}, "Lower min_clicks"),
        ("1,1\n1,2\n2,3\n", {"min_clicks": 0}, "min_clicks must be"),
        ("".join(f"{row},{row % 3},{row % 5}\n" for row in range(20)), {}, "row numbers"),
        ("1,0,1,0,1\n2,1,0,0,0\n3,0,0,1,1\n", {}, "looks like a matrix"),
    ],
)
def test_what_is_no_list_of_pairs_is_refused(tmp_path, text, options, message):
    (path := tmp_path / "log.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        build(path, **options)


def test_ratings_without_ratings_point_to_clicks(clicked):
    pairs = pairs_of(clicked)
    for frame in (pairs, pairs.assign(timestamp=1), pairs.set_axis(["a", "b"], axis=1)):
        with pytest.raises(ValueError, match="use --clicks"):
            bo.datasets.ratings(frame)
    with pytest.warns(bo.DataWarning) as told:
        bo.datasets.ratings(pairs.assign(rating=1), rank=1)
    assert "use --clicks" in str(told[0].message)


def test_the_flags_reach_the_loader(clicked, tmp_path, capsys):
    pairs_of(clicked).set_axis(["a", "b"], axis=1).to_csv(path := tmp_path / "log.csv")
    flags = ["--clicks", str(path), "--columns", "user=a,item=b", "--rank", "1", "--budget", "3"]
    problem, _ = compared(*flags, "--min-clicks", "5", "--out", str(tmp_path))
    assert_same(problem, build(pairs_of(clicked), min_clicks=5))
    assert main(["compare", "--min-clicks", "5"]) == 2
    assert "--min-clicks applies only with --clicks" in capsys.readouterr().err


@pytest.mark.slow
def test_a_study_and_a_game_take_clicks(clicked, tmp_path, monkeypatch, capsys):
    pairs_of(clicked).to_csv(path := tmp_path / "log.csv", index=False)
    problems = {"log": {"clicks": str(path), "rank": 1, "budget": 3, "min-clicks": 2}}
    policies = {"uniform": "epsilon-greedy:epsilon=1", "ts-laplace": {}}
    study = {"problems": problems, "policies": policies, "episodes": 300, "runs": 10}
    assert bo.sweep(study, tmp_path, progress=False).summary("uniform")["difference_low"][1] > 0
    monkeypatch.setattr("builtins.input", lambda _: "y")
    flags = ["--clicks", str(path), "--rank", "1", "--budget", "3"]
    assert main(["play", *flags, "--agent", str(tmp_path / "agent.nc")]) == 0
    assert "You liked 3 of 3" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ml-latest-small", "movietweetings-100k"])
def test_learning_beats_uniform_picks_on_real_pairs(real_data, name):
    problem = bo.datasets.clicks(real_data / name)
    assert 0.05 <= problem.states.table.mean() < 0.2
    policies = {"uniform": bo.EpsilonGreedy(1.0), "ts": bo.Thompson()}
    returns = bo.compare(problem, policies, 500, 4, progress=False).summary()["per_step_return"]
    assert returns["ts"] > 1.5 * returns["uniform"]
