import gzip

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import zscore

import bayes_oasm as bo
from bayes_oasm.datasets import read_items

CLEAN = {
    "features": "id,x,y\n007,0.5,1\n7,-1.25,2\né,3,4\n",
    "states": "user,é,007,7\nann,1,0,0\nbob,0,1,0\ncy,1,1,0\n",
    "covers": "item,p,q\n7,0,1\né,1,1\n007,1,0\n",
}
FEATURES, STATES, COVERS = CLEAN.values()


@pytest.fixture
def load(tmp_path):
    def load(options=(), **files):
        for name, content in (CLEAN | files).items():
            raw = content if isinstance(content, bytes) else content.encode()
            (tmp_path / f"{name}.csv").write_bytes(raw)
        paths = (tmp_path / f"{name}.csv" for name in CLEAN)
        return bo.datasets.tables(*paths, **{"budget": 2, **dict(options)})

    return load


def assert_clean(problem):
    assert problem.item_labels.tolist() == ["007", "7", "é"]
    assert problem.features.tolist() == [[0.5, 1], [-1.25, 2], [3, 4]]
    assert problem.states.table.tolist() == [[0, 0, 1], [1, 0, 0], [1, 0, 1]]
    assert problem.objective.covers.toarray().tolist() == [[1, 0], [0, 1], [1, 1]]


@pytest.mark.parametrize(
    "save",
    [
        str,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: text.replace(",", ";").replace(".", ",").encode("latin-1"),
        lambda text: text.replace(",", "  "),
        lambda text: text.replace(",", " , ").replace("\n", ",\n,,\n\n"),
        lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines()),
        lambda text: f"Survey, spring\nMy table,,\n# a, b, c\n{text}# the end\n",
        lambda text: "Report;2024;Q1\n" + text.replace(",", ";"),
        lambda text: f"# {text}",
        lambda text: text.partition(",")[2],  # as R writes row names
        lambda text: "," + text.partition(",")[2],  # as pandas writes its index
        lambda text: gzip.compress(text.encode(), mtime=0),
    ],
)
def test_every_saved_form_gives_the_same_problem(load, save):
    assert_clean(load(**{name: save(text) for name, text in CLEAN.items()}))


@pytest.mark.parametrize(
    "files",
    [
        {"states": "é,007,7\nYes,no,N\nfalse,TRUE,0\n1.0,y,f\n"},
        {"states": ",user,7,007,e\u0301\n0,a,-1,-1,1\n1,b,-1,+1,-1\n2,c,-1,1,1\n"},
        {"features": ",x,Item ID,y\n0,0.5,007,1\n1,-1.25,7,2\n2,3,é,4\n"},
        {"features": "id,0,1\n007,0.5,1\n7,-1.25,2\né,3,4\n"},
        {"features": ",Unnamed: 0,id,x,y\n0,5,007,0.5,1\n1,6,7,-1.25,2\n2,8,é,3,4\n"},
        {"features": FEATURES.replace("id", "Unnamed: 0")},
        {"states": STATES.replace(",7", ",7.0"), "covers": COVERS.replace("\n7,", "\n7.0,")},
        {"states": STATES.upper()},
        {"covers": "p,q,Item\n0,1,7\n1,1,é\n1,0,007\n"},
        {"covers": "007,p\n7,q\né,p\né,q\né,q\n"},
        {"covers": "topic,item\np,007\nq,7\np,é\nq,é\n"},
    ],
)
def test_other_layouts_give_the_same_problem(load, files):
    assert_clean(load(**files))


def test_text_is_encoded(load):
    features = (
        "id,Title,colour,tags,new,note\n007,Up,Red,a|b,yes,x\n7,Up,blue,,No,y\né,,red,b,TRUE,z\n"
    )
    problem = load({"ignore": "Note"}, features=features)
    assert problem.item_labels.tolist() == ["Up [007]", "Up [7]", "é"]
    names = ["colour=blue", "colour=Red", "tags=a", "tags=b", "new"]
    assert problem.feature_labels.tolist() == names
    assert problem.features.tolist() == [[0, 1, 1, 1, 1], [1, 0, 0, 0, 0], [0, 1, 0, 1, 1]]
    assert "Encoded: 'tags' multi-hot" in problem.description
    assert load({"ignore": ["note"], "titles": False}, features=features).item_labels[0] == "007"
    with pytest.raises(ValueError, match=r"column 'note' is text.*--ignore 'note'"):
        load(features=features)
    with pytest.raises(ValueError, match="no column 'nte' to ignore"):
        load({"ignore": "nte"}, features=features)


def test_a_category_may_have_many_values(real_data):
    folder = real_data / "answers"
    problem = bo.datasets.tables(folder / "birds.items.csv", folder / "birds.csv.gz", miss=0)
    genus = pd.get_dummies(pd.read_csv(folder / "birds.items.csv")["genus"])
    np.testing.assert_array_equal(problem.features, genus)
    assert genus.shape[1] > 50
    with pytest.raises(ValueError, match="A category has at most 1,000"):
        read_items(pd.DataFrame({"id": range(2002), "kind": [f"k{n // 2}" for n in range(2002)]}))


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        ("id;x\n007;1,234\n7;2\né;3\n", [1.234, 2, 3]),
        ('id,x\n007,"1,234"\n7,"2,5"\né,3\n', [1.234, 2.5, 3]),
        ("id,x\n007,1.234\n7,2\né,3\n", [1.234, 2, 3]),
    ],
)
def test_a_mark_is_decimal_where_the_file_shows_it(load, features, expected):
    assert load(features=features).features[:, 0].tolist() == expected


@pytest.mark.parametrize("separator", ";\t|")
def test_points_that_may_group_thousands_are_refused(load, separator):
    features = "id;x\n007;990\n7;6.743\né;4.214\n".replace(";", separator)
    with pytest.raises(ValueError, match=r"line 3: .*'6\.743' is ambiguous.*decimal="):
        load(features=features)
    assert load({"decimal": "."}, features=features).features[1, 0] == 6.743
    assert load({"decimal": ","}, features=features).features[:, 0].tolist() == [990, 6743, 4214]


@pytest.mark.parametrize(
    ("cell", "decimal"),
    [("1.234.567,5", ","), ("1\xa0234\xa0567,5", ","), ("1,234,567.5", "."), ("1'234'567.5", ".")],
)
def test_thousands_are_read_once_the_decimal_mark_is_given(load, cell, decimal):
    features = f"id;x\n007;{cell}\n7;-2\né;3\n"
    assert load({"decimal": decimal}, features=features).features[0, 0] == 1234567.5
    with pytest.raises(ValueError, match=r"line 2: .*decimal="):
        load(features=features)


def test_columns_can_be_chosen(load):
    files = {
        "features": "x,label,SKU,y\n0.5,A,007,1\n-1.25,B,7,2\n3,C,é,4\n",
        "covers": "p,q,sku\n0,1,7\n1,1,é\n1,0,007\n",
    }
    columns = {"item": "sku", "title": "label"}
    assert_clean(load({"columns": columns, "titles": False}, **files))
    problem = load({"columns": columns}, **files)
    assert problem.item_labels.tolist() == ["A", "B", "C"]
    assert "Columns: item = 'SKU', title = 'label'; features = 'x', 'y'" in problem.description


def test_default_coverage_is_near_in_standard_units(tmp_path):
    values = np.random.default_rng(0).normal(size=(200, 2)) * [1, 1000]
    rows = "".join(f"{i},{x},{y},5\n" for i, (x, y) in enumerate(values))
    (path := tmp_path / "f.csv").write_text("id,x,y,same\n" + rows)
    covers = read_items(path, radius=0.5).objective.covers.toarray()
    np.testing.assert_array_equal(covers, cdist(zscore(values), zscore(values)) <= 0.5)
    assert read_items(path, neighbours=12).objective.covers.sum() == 12 * 200
    items = read_items(path, standardize=True)
    assert items.objective.covers.sum() / 200 == pytest.approx(7, abs=0.2)
    expected = np.column_stack([np.ones(200), zscore(values), np.zeros(200)]) / np.sqrt(3)
    np.testing.assert_allclose(items.features, expected)
    assert items.features.index.tolist() == list(range(200))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"states": "user,é,007,7,age\nann,1,0,0,30\n"}, "left out 1 column .* 'age'"),
        ({"states": "é,007,7\n1,1,1\n"}, "degenerate: 100%"),
        ({"covers": COVERS + "8,1,1\n"}, "left out 1 row .* '8'"),
        ({"covers": "007,p\n7,p\né,q\n8,q\n"}, "left out 1 id .* '8'"),
        ({"covers": "007,p\n7,p\n"}, "no row for 1 of the items, first 'é'"),
        ({"covers": "a,b\n007,p\n7,p\né,q\n"}, "line 1: taking 'a', 'b' as a header"),
    ],
)
def test_nothing_is_left_out_in_silence(load, files, message):
    with pytest.warns(bo.DataWarning, match=message):
        load(**files)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("features", "", "is empty"),
        ("features", FEATURES + "8\0,1,1\n", "line 5: it has the control character"),
        ("features", "id,x\n", "no rows"),
        ("features", "id,title\n007,a\n", "no column of features"),
        ("features", FEATURES.partition("\n")[2], "line 1: expected a header"),
        ("features", "x,y\n0.5,1\n2,3\n", "line 2: '0.5' in column 'x' does not look like an id"),
        ("features", FEATURES.replace("y", "x"), "line 1: the header has 'x' more than once"),
        ("features", FEATURES + "7,1,1\n", "line 5: '7' is on line 3 too"),
        ("features", FEATURES + "8,1\n", "line 5: it has 2 cells"),
        ("features", FEATURES + "8,1,NA\n", "line 5: column 'y' has no value"),
        ("features", FEATURES + "8,1,1O\n", "line 5: in column 'y', '1O' is not a finite number"),
        ("features", FEATURES + '8,1,"1,234"\n', "line 5: .* '1,234' is ambiguous"),
        ("features", "id;x\n007;1.234\n7;2,5\n", "line 2: .* '1.234' is ambiguous"),
        ("features", "id,x\n007,5%\n7,5%\n", "line 2: .* without units"),
        ("states", "user,é,007\nann,1,0\n", "lacks 1 of the 3 items .* first '7'"),
        ("states", STATES.replace("007", "07"), "matched as text, so '07' is not '007'"),
        ("states", "id,ann,bob\n007,1,0\n7,0,0\né,1,1\n", "transpose it"),
        ("states", "item,007,7,é\n007,1,0,0\n7,0,0,1\né,1,1,1\n", "transpose it"),
        ("states", "user,item,state\nann,7,1\n", "It is a log.*pivot it"),
        ("states", "episode,item,outcome\n1,007,1\n1,7,0\n1,é,0\n", "It is a log"),
        ("states", "item,day,click\n007,1,1\n7,1,0\né,1,0\n", "It is a log"),
        ("states", "sku,t,y\n007,1,1\n7,1,0\né,1,0\n7,2,1\n", "It is a log"),
        ("states", "1,007,1\n1,7,0\n1,é,0\n2,7,1\n2,é,1\n", "It is a log"),
        ("states", "é,007,7,7\n1,0,0,1\n", "has '7' more than once"),
        ("states", "user,é,007,7\n", "no rows"),
        ("states", STATES + "Total,1,1,0\n", "line 5: the last row, 'Total', may sum"),
        ("states", "é,007,7,count\n1,0,0,30\n", "column 'count' may say how many users"),
        ("features", "id,user_id,x\n007,5,1\n7,6,2\né,9,3\n", "'user_id' holds ids"),
        ("states", STATES + "di,1,#REF!,0\n", "line 5: column '007' has '#REF!'"),
        ("states", "é,007,7\nx,,\n,x,x\n", "line 2: a gap would be a skip.*may be misses"),
        ("states", "u,é,007,7\nann,,,\nbob,NA,,\n", "only gaps"),
        ("states", STATES + "di,1,4,0\n", "line 5: column '007' has '4'"),
        ("states", STATES + "di,1,-1,1\n", r"both 0 or no \(line 2\) and -1 \(line 5\)"),
        ("covers", COVERS.replace("é,1,1\n", ""), "lacks 1 of the 3 items"),
        ("covers", "topic,007,7,é\np,1,0,1\n", "transpose it"),
        ("covers", COVERS + "7,1,1\n", "line 5: '7' is on line 2 too"),
        ("covers", "item,topic\n07,p\n7,q\né,q\n", "so '07' is not '007'"),
        ("covers", "item,topic\n7,\n", "line 2: an id is missing"),
    ],
)
def test_a_bad_table_is_refused_by_file_and_cause(load, name, content, message):
    with pytest.raises(ValueError, match=f"{name}.csv.*{message}"):
        load(**{name: content})
