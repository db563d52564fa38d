"""Ratings as people save them: each form gives the clean file's problem, or a clear message."""

import bz2
import gzip
import lzma

import numpy as np
import pandas as pd
import pytest

import bayes_oasm as bo

pytestmark = pytest.mark.filterwarnings("ignore:the problem is degenerate")

CLEAN = "user,item,rating\n1,10,4.5\n1,9,3\n2,10,-1\n"
BARE = CLEAN.partition("\n")[2]
MATRIX = pd.DataFrame(np.random.default_rng(0).choice([0, 0, 0, 0.5, 2, 3, 4.5, 5], (40, 30)))
LONG = MATRIX.stack().rename_axis(["user", "item"]).reset_index(name="rating").query("rating > 0")


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "ratings.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        problem = bo.datasets.ratings(path, rank=2, budget=1, **options)
        return (
            problem.item_labels.tolist(),
            problem.features.tolist(),
            problem.states.table.tolist(),
        )

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.strip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").upper(),
        CLEAN.replace("4.5", '"4,5"').replace("-", "\N{MINUS SIGN}"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        gzip.compress(CLEAN.encode(), mtime=0),
        ("Évaluations, 2020\n\n" + CLEAN).encode("latin-1"),
        bz2.compress(CLEAN.encode()),
        lzma.compress(CLEAN.encode()),
        "Report;2024;Q1\n" + CLEAN.replace(",", ";"),
        "Report;2024;Q1\n" + BARE.replace(",", ";"),
        "2024,Q1\nRows,3\nBy,Ann,Sales,Europe\n\n" + CLEAN,
        "Exported,2024-01-02\n2024\n" + BARE,
        "Users,Movies\n" + CLEAN,
        "Movie,ratings,export\n" + CLEAN,
        "Ratings, by user, 2024\n" + CLEAN.replace(",", "\t"),
        "# a comment\n" * 300 + "\n" * 300 + CLEAN,
        "sep=,\n" + CLEAN,
        '# a, "comment, here\n' + CLEAN + "# the end\n",
        "1::10::4.5::978300760\n1::9::3::978300760\n2::10::-1::978300760\n",
        '"1"::"10"::"4.5"\n"1"::"9"::"3"\n"2"::"10"::"-1"\n',
        "user,item,rating,tags\n1,10,4.5,a;b;c\n1,9,3,a;b;c\n2,10,-1,a;b;c\n",
        "1 10   4.5\n 1 9 3\n2 10 -1\n",
        "1\t10\t4.5\n1\t9\t3\n2\t10\t-1\n",
        ',timestamp,Rating,movieId,"User ID"\n0,5,4.5,10,1\n1,5,3,9,1\n2,5,-1,10,2\n',
        "dish,stars,user\n10,4.5,1\n9,3,1\n10,-1,2\n",
        CLEAN + "# 1,8,2\n% a, b, c\n",
        CLEAN.replace("2,10", "user,item,rating\n2,10"),
        "#item,user,rating\n10,1,4.5\n9,1,3\n10,2,-1\n",
        "# item user rating\n10 1 4.5\n9 1 3\n10 2 -1\n",
        'user,item,rating,note\n1,10,4.5,"a, b\nc"\n1,9,3,\n2,10,-1,x\n',
    ],
)
def test_every_form_gives_the_same_ratings(read, content):
    assert read(content) == read(CLEAN)


def test_ids_keep_their_spelling(read):
    with pytest.warns(bo.DataWarning, match="'007' and '7' are two"):
        assert read("a,007,1\na,7,2\nb,10,3\n")[0] == ["007", "7", "10"]
    assert read('#1,"Up, up",1\n#2,x,2\n')[0] == ["Up, up", "x"]


@pytest.mark.parametrize(
    ("name", "saved", "encoding"),
    [
        ("Café \N{EN DASH} 5 €", "cp1252", None),
        ("é", "latin-1", None),
        ("é", "utf-8", None),
        ("№℃㎡✅\N{ZERO WIDTH JOINER}§¶" * 9, "utf-8", None),
        ("对曹", "utf-16", None),
        ("Łódź", "cp1250", "cp1250"),
        ("对曹", "utf-16-le", "utf-16-le"),
        ("é", "utf-8-sig", "utf-8"),
    ],
)
def test_text_is_decoded(read, name, saved, encoding):
    assert read(f"{name},{name},1\nb,A,2\n".encode(saved), encoding=encoding)[0] == ["A", name]


def test_the_last_of_a_repeated_pair_counts(read):
    with pytest.warns(bo.DataWarning, match="1 of 4 rows repeat"):
        assert read(CLEAN + "1,9,1\n") == read(CLEAN.replace("9,3", "9,1"))


def test_a_header_of_unknown_names_is_announced(read):
    with pytest.warns(bo.DataWarning, match="taking 'a', 'b', 'c'"):
        assert read(CLEAN.replace("user,item,rating", "a,b,c")) == read(CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("user,item,rating\n", "no rows"),
        ("hello\n", "expected at least three"),
        (b"\x89PNG\r\n\x1a\n\x00\x00", "not a text file"),
        (CLEAN + '3,10,"1,234"\n', "line 5: the rating '1,234' is ambiguous"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cannot read"),
        ("1,2\n3,4\n", "line 1: expected at least three"),
        (CLEAN + "3,10\n", "line 5: it has 2 cells, but line 1 has 3"),
        (CLEAN + "3,10,4,5\n", "line 5: it has 4 cells"),
        (CLEAN + "3,10,good\n", "line 5: the rating 'good' is not"),
        (CLEAN + "3,10,nan\n", "line 5: the rating 'nan' is not"),
        (CLEAN + "3,10,1e999\n", "line 5: the rating '1e999' is not"),
        (CLEAN + "3,,4\n", "line 5: the item is missing"),
        (CLEAN + '3,"10,4\n4,10,1\n', "line 5: a quote is not closed"),
        ('user,item,rating,note\n1,2,3,"a\n\nb"\n1,3,x,c\n', "line 5: the rating 'x'"),
        (CLEAN + "3,10,4\n" * 300 + "3,10,4,5,6,7,8\n", "line 305: it has 7 cells"),
        ("ann,up,4x\nbob,up,3\n", "line 1: the rating '4x'"),
        ("# item,user,rating\n10,1,4,99\n", "line 2: it has 4 cells, but line 1 has 3"),
        ("1,10,good\n1,9,3\n", "line 1: the rating 'good'"),
        ("1,10,NA\n1,9,3\n", "line 1: the rating 'NA'"),
        ("ann,up,NA\nbob,up,3\n", "line 1: the rating 'NA'"),
        ("user,item,rating,score\n1,2,3,4\n", "'rating' and 'score' could each be the rating"),
        ("user,item,timestamp\n1,2,3\n", "cannot tell which column is the rating"),
        ("movie,a,b\n1,2,3\n", "cannot tell which column is the user"),
    ],
)
def test_a_bad_file_is_refused_by_line_and_cause(read, content, message):
    with pytest.raises(ValueError, match=message) as error:
        read(content)
    assert "ratings.csv" in str(error.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LONG.to_json(orient="records"), "it is JSON"),
        (LONG.to_json(orient="records", lines=True), "it is JSON"),
        (LONG.to_json(orient="values"), "it is JSON"),
        ("1,2,3," * 10**5, "300,001 cells on one line"),
        (CLEAN + "1,2,3," * 10**5, "300,001 cells on one line"),
        (("1," * 10**4 + "1\n") * 3, "at most 10,000 are read. If it is a matrix"),
        (b"1,2,3," * 3_000_000, "a line is longer than 16 MiB"),
        (CLEAN + "3,10," + "9" * 10**5 + "x", "the rating '999"),
        ("x" * 10**5 + ",b\n", "expected at least three"),
    ],
    ids=range(9),
)
def test_no_file_makes_a_long_message(read, tmp_path, content, message):
    with pytest.raises(ValueError, match=message) as error:
        read(content)
    assert len(str(error.value)) < len(str(tmp_path)) + 200


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize(
    "matrix",
    [
        MATRIX,
        MATRIX.round().iloc[:, :5],
        MATRIX.replace(0, np.nan),
        MATRIX.add_prefix("m").rename("u{}".format),
    ],
    ids=["zeros", "narrow", "gaps", "named"],
)
def test_a_matrix_is_refused_as_one(read, matrix, header, index):
    with pytest.raises(ValueError, match="looks like a matrix of users by items"):
        read(matrix.to_csv(header=header, index=index))


@pytest.mark.parametrize(
    "order", [LONG, LONG.sample(frac=1, random_state=0), LONG + np.array([0, 900, 0])]
)
def test_row_numbers_are_not_taken_for_users(read, order):
    with pytest.raises(ValueError, match=r"row numbers.*--columns"):
        read(order.to_csv(header=False))
    clean = read(order.to_csv(index=False))
    assert read(order.to_csv(header=False), columns={"user": 1, "item": 2, "rating": 3}) == clean
    assert read(order.to_csv()) == clean


def test_further_columns_of_numbers_make_no_matrix(read):
    wide = LONG.assign(**dict.fromkeys("abcdefg", LONG.index % 7))
    assert read(wide.to_csv(header=False, index=False)) == read(LONG.to_csv(index=False))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LONG[["user", "rating", "item"]].to_csv(header=False, index=False), "items look more"),
        (LONG[["item", "rating"]].to_csv(header=False), "every rating has its own user"),
        ("Report,2024,1\n" + LONG.to_csv(header=False, index=False), "line 1: .* may be a header"),
        (LONG.set_axis(range(3), axis=1).to_csv(index=False), "line 1: .* may be a header"),
        ("3,9,4\n" + CLEAN, "line 1: '3', '9', '4' is like the data, but above line 2"),
        (CLEAN + "Total,,6.5\n", "line 5: the last row, 'Total', may sum"),
    ],
    ids=range(6),
)
def test_a_doubtful_reading_is_refused(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize("title", ["Report;2024;Q1", "cy;7;"])
def test_a_title_that_is_nearly_a_row_is_announced(read, title):
    with pytest.warns(bo.DataWarning, match="line 1: taking .* as a title"):
        assert read(f"{title}\nann;10;4\nbob;9;3\n") == read("ann;10;4\nbob;9;3\n")


def test_the_later_of_a_repeated_pair_counts_where_there_are_times(read):
    rows = "user,item,rating,date\n1,9,3,13.02.2024\n1,9,1,14.01.2024\n1,10,4.5,\n2,10,-1,\n"
    with pytest.raises(ValueError, match="line 4: the time is missing"):
        read(rows)
    with pytest.warns(bo.DataWarning, match="The latest of each pair"):
        assert read(rows.replace(",\n", ",01.01.2024\n")) == read(CLEAN)


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("who,sku,how much", {"user": "WHO", "item": "sku", "rating": "how  much"}),
        ("who,sku,how much", {"user": "who", "item": "sku"}),
        ("who,sku,how much", {"user": 0, "item": 1, "rating": 2}),
        ("Report,2024,Q1\nuser,sku,stars", {"item": 1}),
        ("item,user,rating", {"user": "item", "item": "user"}),
    ],
)
def test_columns_can_be_chosen(read, header, columns):
    assert read(f"{header}\n{BARE}", columns=columns) == read(CLEAN)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"user": "uid"}}, "no column 'uid', among 'user', 'item', 'rating'"),
        ({"columns": {"user": 3}}, "no column 3; positions are counted from 0"),
        ({"columns": {"user": -1}}, "at least 0"),
        ({"columns": {"user": "item", "item": 1}}, "two roles"),
        ({"columns": {"uid": "user"}}, "no role 'uid'"),
        ({"columns": ["user"]}, "must be a dict"),
        ({"encoding": "utf-9"}, "unknown encoding"),
        ({"decimal": ";"}, "no decimal mark ';'"),
        ({"decimal": ","}, "line 2: the rating '4.5' is not a finite number with the decimal mark"),
        ({"radius": 1, "neighbours": 2}, "give one"),
        ({"neighbours": 3}, "only 2 items"),
    ],
)
def test_a_wrong_option_is_refused(read, options, message):
    with pytest.raises(ValueError, match=message):
        read(CLEAN, **options)
