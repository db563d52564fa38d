"""A table of answers, or a log, with no table of features."""

import numpy as np
import pandas as pd
import pytest

import bayes_oasm as bo
from bayes_oasm.cli.main import main
from tests.command import compared

STATES = pd.DataFrame(np.random.default_rng(0).random((12, 6)) < 0.4, columns=list("abcdef")) + 0
USERS = [f"u{number}" for number in range(12)]


def written(tmp_path, table, **options):
    table.to_csv(path := tmp_path / "answers.csv", **{"index": False} | options)
    return path


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (STATES, {}),
        (STATES, {"index": True}),
        (STATES, {"index": True, "index_label": "respondent", "sep": ";"}),
        (STATES.set_axis(USERS), {"index": True, "index_label": "User ID"}),
        (STATES.map(["no", "yes"].__getitem__), {"sep": "\t"}),
    ],
)
def test_the_items_are_the_columns_and_hits_are_counted(tmp_path, table, options):
    for source in (written(tmp_path, table, **options), table):
        problem = bo.datasets.tables(None, source)
        assert problem.item_labels.tolist() == list("abcdef")
        np.testing.assert_array_equal(problem.states.table, STATES)
    data = bo.compare(problem, {"it": bo.OASM()}, 10, 1, progress=False).data
    np.testing.assert_array_equal(data["reward"], data["state"].sum("pick"))


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (STATES, {"header": False}, "Add a header"),
        (STATES.assign(age=30), {}, "column 'age' has"),
        (STATES.assign(count=1), {}, "how many users"),
        (STATES.set_axis(list("abcdea"), axis=1), {}, "'a'"),
        (STATES.T.rename_axis("item"), {"index": True}, "transpose"),
        (STATES.stack().rename_axis(["user", "item"]).rename("state"), {"index": True}, "a log"),
    ],
)
def test_other_tables_are_refused_by_their_cause(tmp_path, table, options, message):
    with pytest.raises(ValueError, match=message):
        bo.datasets.tables(None, written(tmp_path, table, **options))


def test_a_first_column_of_answers_is_an_item_whatever_its_name():
    table = STATES.rename(columns={"a": "person"})
    assert bo.datasets.tables(None, table).item_labels.tolist() == list(table)


def test_covers_need_no_features():
    covers = pd.DataFrame({"item": list("abcdef"), "element": list("xxyyzz")})
    objective = bo.datasets.tables(None, STATES, covers).objective
    assert (objective.covers.toarray().sum(axis=0).tolist(), objective.miss) == ([2, 2, 2], 0.1)
    with pytest.raises(ValueError, match="radius applies only with features"):
        bo.datasets.tables(None, STATES, radius=1)


def test_the_command_compares_the_policies_that_need_no_features(tmp_path):
    problem, policies = compared("--states", str(written(tmp_path, STATES)), "--out", str(tmp_path))
    assert (len(problem.features), next(iter(policies))) == (6, "ts-hierarchical")
    assert "linoasm" not in policies


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayes_oasm.NumericalWarning")
def test_a_log_is_fitted_alone(tmp_path):
    shares = pd.Series([0.1, 0.5, 0.8], ["tea", "milk", "bread"])
    table = pd.DataFrame(np.random.default_rng(0).random((300, 3)), columns=shares.index) < shares
    log = table.stack().rename_axis(["episode", "item"]).rename("state").reset_index()
    found = bo.fit(log, draws=100).summary("chances")["mean"]
    np.testing.assert_allclose(found[shares.index], table.mean(), atol=0.02)
    assert main(["fit", str(written(tmp_path, log)), "--draws", "100", "--out", str(tmp_path)]) == 0
    np.testing.assert_allclose(pd.read_csv(tmp_path / "chances.csv")["mean"], found)
