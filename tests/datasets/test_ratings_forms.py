"""Ratings on other scales, in folders and zips, and with titles."""

import re
import zipfile

import numpy as np
import pytest

import bayes_oasm as bo
from tests.datasets.tastes import write_ratings


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    path = tmp_path_factory.mktemp("clean") / "r.csv"
    stars, rated = write_ratings(path)
    rows = [(user, item + 100, stars[user, item]) for user, item in np.argwhere(rated)]
    return rows, load(path)


def load(path, **options):
    return bo.datasets.ratings(path, items=40, rank=3, **options)


def text(rows, separator=",", stretch=float):
    return "".join(f"{u}{separator}{i}{separator}{stretch(r)}\n" for u, i, r in rows)


def test_five_stars_take_the_papers_constants(clean, tmp_path):
    (tmp_path / "r.csv").write_text(text(clean[0]))
    given = load(tmp_path / "r.csv", threshold=4, radius=0.2, penalty=0.14)
    np.testing.assert_array_equal(given.features, clean[1].features)
    assert given.description.splitlines()[2:] == clean[1].description.splitlines()[2:]


def test_twice_the_ratings_give_the_same_likes(clean, tmp_path):
    (tmp_path / "r.csv").write_text(text(clean[0], stretch=lambda r: 2 * r))
    problem = load(tmp_path / "r.csv")
    np.testing.assert_array_equal(problem.states.table, clean[1].states.table)
    np.testing.assert_allclose(problem.features, 2 * clean[1].features, atol=1e-6)
    assert problem.objective.covers.sum() / 40 == pytest.approx(3, abs=0.2)
    radius = float(problem.description.split("radius ")[1].split(";")[0])
    printed = load(tmp_path / "r.csv", threshold=8, penalty=0.28, radius=radius)
    assert (printed.objective.covers != problem.objective.covers).nnz == 0
    assert "penalty 0.14" in load(tmp_path / "r.csv", threshold=8, radius=0.5).description


@pytest.mark.parametrize(
    ("stretch", "facts"),
    [
        (lambda r: int(r > 4), ["threshold 0.5;", "penalty 0.028"]),
        (lambda r: 1 if r > 4 else -1, ["threshold 0;"]),
        (lambda r: max(4.98 * (r - 3), -9.95), ["threshold 5;", "penalty 0.28"]),
        (lambda r: 95 + r, ["the scale's 80 would give 100%"]),
    ],
)
def test_other_scales_are_not_degenerate(clean, tmp_path, stretch, facts):
    (tmp_path / "r.csv").write_text(text(clean[0], stretch=stretch))
    problem = load(tmp_path / "r.csv")
    assert all(fact in problem.description for fact in facts)
    assert 0.1 < problem.states.table.mean() < 0.6


@pytest.mark.parametrize(
    ("stretch", "strays"),
    [
        (float, [-1]),
        (float, [6]),
        (float, [45, 45]),
        (float, [-1, -9, 10]),
        (float, [-1] * 100),
        (float, [99]),
        (lambda r: 2 * r, [-1]),
        (lambda r: 2 * r, [11]),
        (lambda r: int(r > 4), [-1]),
        (lambda r: int(r > 4), [2]),
        (lambda r: 4 * (r - 2.5), [-99]),
    ],
)
@pytest.mark.filterwarnings("ignore:the problem is degenerate")
def test_stray_ratings_do_not_move_the_scale(clean, tmp_path, stretch, strays):
    def defaults(problem):
        return re.findall(r"Scale: .*|penalty .*|threshold [^;]*", problem.description)

    (path := tmp_path / "r.csv").write_text(rows := text(clean[0], stretch=stretch))
    expected = load(path)
    path.write_text(rows + text((900 + i, 900 + i, r) for i, r in enumerate(strays)))
    with pytest.warns(bo.DataWarning, match=f"has {len(strays)} ratings? of .*{strays[0]}.* far"):
        problem = bo.datasets.ratings(path, items=40, rank=3)
    assert defaults(problem) == defaults(expected)


def test_one_rating_of_minus_one_leaves_the_likes(clean, tmp_path):
    (tmp_path / "r.csv").write_text(
        text([(0, 100, -1), *(r for r in clean[0] if r[:2] != (0, 100))])
    )
    with pytest.warns(bo.DataWarning, match="1 rating of -1"):
        likes = load(tmp_path / "r.csv").states.table
    assert likes.mean() == pytest.approx(clean[1].states.table.mean(), abs=0.02)


@pytest.mark.parametrize("neighbours", [1.5, 4, 20])
def test_neighbours_is_the_mean_number_covered(clean, tmp_path, neighbours):
    (path := tmp_path / "r.csv").write_text(text(clean[0]))
    problem = load(path, neighbours=neighbours)
    assert problem.objective.covers.sum() / 40 == pytest.approx(neighbours, abs=0.051)
    np.testing.assert_array_equal(problem.features, clean[1].features)
    printed = load(path, radius=float(problem.description.split("radius ")[1].split(";")[0]))
    assert (printed.objective.covers != problem.objective.covers).nnz == 0


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    ("ratings", "separator", "movies", "titles"),
    [
        ("u.data", "\t", "u.item", "100|Up, É|x|0\n101|B, b|x|0\n102|B, b|x|1\n"),
        (
            "ratings.dat",
            "::",
            "movies.dat",
            '100::Up, É::x\n101::B, b::x|y\n102::B, b::y\n9::"a::b',
        ),
        ("ratings.csv", ",", "movies.csv", 'title,movieId\n"Up, É",100\n"B, b",101\n"B, b",102\n'),
    ],
)
def test_every_movielens_layout(clean, tmp_path, zipped, ratings, separator, movies, titles):
    path = tmp_path / "ml.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"ml/{ratings}", text(clean[0], separator))
        archive.writestr(f"ml/{movies}", titles.encode("latin-1"))
        archive.writestr(f"__MACOSX/{ratings}", "\0")
        if not zipped:
            archive.extractall(path := tmp_path / "ml")
    problem = load(path)
    np.testing.assert_array_equal(problem.features, clean[1].features)
    assert problem.item_labels[:4].tolist() == ["Up, É", "B, b [101]", "B, b [102]", "103"]
    assert load(path, titles=False).item_labels.tolist() == list(range(100, 140))


@pytest.mark.parametrize(
    "movies", ["", "\0", '100,"Up\n', "100,Up\n101\n", "0100,Up\n", "movieId,genres\n100,a\n"]
)
def test_a_broken_movies_file_costs_only_the_titles(clean, tmp_path, movies):
    (tmp_path / "r.csv").write_text(text(clean[0]))
    (tmp_path / "movies.csv").write_text(movies)
    with pytest.warns(bo.DataWarning, match=r"movies\.csv.*keep their ids"):
        assert load(tmp_path / "r.csv").item_labels[0] == 100


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a/ratings.csv", "b/ratings.csv"], "holds both"),
        (["a.csv", "b.csv"], "no ratings.csv"),
        (["[Content_Types].xml", "xl/a.xml"], "it is a workbook"),
        ([], "no ratings.csv"),
    ],
)
def test_a_zip_without_one_ratings_file_is_refused(tmp_path, names, message):
    with zipfile.ZipFile(path := tmp_path / "ml.zip", "w") as archive:
        for name in names:
            archive.writestr(name, "1,2,3\n")
    with pytest.raises(ValueError, match=message):
        load(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="damaged"):
        load(path)


def test_movietweetings_is_not_degenerate(real_data):
    problem = bo.datasets.ratings(real_data / "movietweetings-100k", items=100, rank=3)
    assert "Likes: threshold 8;" in problem.description
    assert problem.objective.covers.sum() / 100 == pytest.approx(4, abs=0.2)
    assert "Iron Man 3 (2013)" in problem.item_labels
