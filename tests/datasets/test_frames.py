"""DataFrames, Parquet files and workbooks give the same problem as the table in a text file."""

import sys

import numpy as np
import pandas as pd
import pytest

import bayes_oasm as bo

pytestmark = pytest.mark.filterwarnings("ignore:the problem is degenerate")

RATINGS = pd.DataFrame({"user": [1, 1, 2], "item": [10, 9, 10], "rating": [4.5, 3, 1 / 8]})
ITEMS = pd.DataFrame({"id": [30, 10, 20], "x": [1.234, 2, 3], "new": [True, False, True]})
STATES = pd.DataFrame([[1, 0, 0], [0, 1, 1]], columns=[10, 20, 30])
COVERS = pd.DataFrame({"item": [10, 20, 30, 30], "topic": ["a", "b", "a", "c, d"]})
EDGES = pd.DataFrame({"target": [10, 20, 30], "source": [20, 30, 20]})
BOXES = pd.DataFrame({"width": [200], "height": 100, "x": 60.5, "y": 40, "side": 40})


def contents(loader, *sources, **options):
    problem = getattr(bo.datasets, loader)(*sources, budget=1, **options)
    arrays = problem.item_labels, problem.features, problem.states.table
    return [array.tolist() for array in (*arrays, problem.objective.covers.toarray())]


def saved(frame, path):
    if path.suffix == ".xlsx":
        pytest.importorskip("openpyxl")
        frame.to_excel(path, index=False, startrow=2)
    elif path.suffix == ".parquet":
        pytest.importorskip("pyarrow")
        frame.rename(columns=str).to_parquet(path)
    else:
        frame.to_csv(path, index=False)
    return path


@pytest.mark.parametrize("ending", ["", "parquet", "xlsx"])
@pytest.mark.parametrize(
    ("loader", "frames"),
    [
        ("ratings", [RATINGS]),
        ("tables", [ITEMS, STATES, COVERS]),
        ("graph", [EDGES, STATES]),
        ("faces", [BOXES]),
    ],
)
def test_every_loader_takes_every_form(tmp_path, loader, frames, ending):
    def files(ending):
        return [saved(frame, tmp_path / f"{at}.{ending}") for at, frame in enumerate(frames)]

    assert contents(loader, *files(ending) if ending else frames) == contents(loader, *files("csv"))


@pytest.mark.parametrize(
    ("frame", "columns"),
    [
        (RATINGS.astype(float), None),
        (RATINGS.astype(str), None),
        (RATINGS.astype("category"), None),
        (RATINGS.set_index(["user", "item"]), None),
        (RATINGS.set_index("user", drop=False), None),
        (RATINGS.set_axis([7, 3, 5]).assign(note='#"a",\n\0'), None),
        (pd.DataFrame(RATINGS.to_numpy()), None),
        (RATINGS.set_axis(["a", "b", "c"], axis=1), {"user": "a", "item": "b", "rating": "c"}),
        (RATINGS.set_axis([2, 7, 0], axis=1), {"user": 2, "item": 7, "rating": 0}),
    ],
)
def test_ratings_in_any_frame(frame, columns):
    before = frame.copy()
    assert contents("ratings", frame, columns=columns) == contents("ratings", RATINGS)
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    "frames",
    [
        [ITEMS.set_index("id"), STATES, COVERS],
        [ITEMS.set_index("id").rename_axis(None), STATES, COVERS],
        [ITEMS.rename(columns={"id": "sku"}), STATES, COVERS],
        [ITEMS.set_axis([5, 6, 8]), STATES.set_axis(["ann", "bob"]), COVERS.set_axis([4, 3, 2, 1])],
        [ITEMS, STATES.astype(bool), pd.crosstab(COVERS["item"], COVERS["topic"])],
        [ITEMS, STATES.assign(user=["a", "b"]), COVERS.set_axis([0, 1], axis=1)[[0, 1]]],
    ],
)
@pytest.mark.filterwarnings("ignore:.*as a header")
def test_ids_may_be_in_the_index_or_a_column(frames):
    assert contents("tables", *frames) == contents("tables", ITEMS, STATES, COVERS)


def test_unlabelled_frames_number_their_items():
    features, states = np.random.default_rng(0).normal(size=(4, 2)), np.eye(4, dtype=bool)
    found = contents("tables", pd.DataFrame(features), pd.DataFrame(states))
    assert found[:3] == [[0, 1, 2, 3], features.tolist(), states.tolist()]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (RATINGS.assign(rating=[1, np.nan, 2]), "the DataFrame, row 1: the rating '' is not"),
        (RATINGS.assign(user=[1, 2, None]), "row 2: the user is missing"),
        (RATINGS[:0], "no rows"),
        (pd.DataFrame(), "is empty"),
        (pd.DataFrame(np.eye(9), columns=range(10, 19)), "looks like a matrix"),
    ],
)
def test_a_bad_frame_is_refused(frame, message):
    with pytest.raises(ValueError, match=message):
        contents("ratings", frame)


def test_a_workbook_names_its_rows_and_its_other_sheets(tmp_path):
    pytest.importorskip("openpyxl")
    with pd.ExcelWriter(path := tmp_path / "r.xlsx") as book:
        pd.DataFrame({"Notes": ["See May"]}).to_excel(book, sheet_name="Cover", index=False)
        RATINGS.assign(rating=[1, "x", 2]).to_excel(book, sheet_name="May", startrow=2)
        ITEMS.to_excel(book, sheet_name="Items")
    with pytest.warns(bo.DataWarning, match="only 'May'"), pytest.raises(ValueError, match="row 5"):
        contents("ratings", path)
    with pd.ExcelWriter(path) as book:
        RATINGS[:2].to_excel(book, sheet_name="May", startrow=2)
        RATINGS[2:].to_excel(book, sheet_name="June")
    with pytest.raises(ValueError, match="same header in the sheets 'May' and 'June'"):
        contents("ratings", path)


@pytest.mark.parametrize(("ending", "extra"), [("xlsx", "excel"), ("parquet", "parquet")])
def test_a_missing_extra_is_named(tmp_path, monkeypatch, ending, extra):
    (path := tmp_path / f"r.{ending}").write_text("damaged")
    with pytest.raises(ValueError, match=rf"r\.{ending}"):
        contents("ratings", path)
    for package in ("openpyxl", "pyarrow"):
        monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ValueError, match=rf"pip install '\.\[{extra}\]'"):
        contents("ratings", path)
