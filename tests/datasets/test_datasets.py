import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from scipy.spatial.distance import cdist

import bayes_oasm as bo
from tests.datasets.tastes import write_ratings


def best_factors(stars, rated, rank, penalty):
    """The factorisation by L-BFGS on the dense matrix."""
    weights = penalty * np.concatenate([rated.sum(axis=1), rated.sum(axis=0)])[:, None]

    def loss(flat):
        factors = flat.reshape(-1, rank)
        users, items = np.split(factors, [len(stars)])
        errors = (users @ items.T - stars) * rated
        gradient = np.concatenate([errors @ items, errors.T @ users]) + weights * factors
        return (errors**2).sum() + (weights * factors**2).sum(), 2 * gradient.ravel()

    start = np.random.default_rng(0).normal(size=len(weights) * rank)
    found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-15})
    return np.split(found.x.reshape(-1, rank), [len(stars)])


def test_ratings_is_section_4_1(tmp_path):
    stars, rated = write_ratings(tmp_path / "r.csv")
    problem = bo.datasets.ratings(tmp_path / "r.csv", items=40, rank=3)
    users, items = best_factors(stars[:, :40], rated[:, :40], 3, 0.14)
    predicted = users @ items.T
    items *= np.linalg.norm(users, axis=1).max() / 5
    assert problem.item_labels.tolist() == list(range(100, 140))
    np.testing.assert_allclose(problem.features @ problem.features.T, items @ items.T, atol=2e-3)
    clear = np.abs(predicted - 4) > 0.01
    np.testing.assert_array_equal(problem.states.table[clear], predicted[clear] > 4)
    near = cdist(problem.features, problem.features) <= 0.2
    np.testing.assert_array_equal(problem.objective.covers.toarray(), near)
    assert (problem.budget, problem.objective.miss) == (5, 0.1)


def test_the_order_of_rows_does_not_matter(tmp_path):
    write_ratings(tmp_path / "r.csv")
    header, *rows = (tmp_path / "r.csv").read_text().splitlines()
    (tmp_path / "s.csv").write_text("\n".join([header, *rows[::-1]]))
    first, second = (bo.datasets.ratings(tmp_path / name) for name in ("r.csv", "s.csv"))
    np.testing.assert_array_equal(first.features, second.features)


@pytest.mark.filterwarnings("ignore::bayes_oasm.DataWarning")
def test_ties_for_the_last_place_go_by_id(tmp_path):
    (tmp_path / "r.csv").write_text("1,10,5\n1,9,4\n1,30,3\n2,30,4\n")
    problem = bo.datasets.ratings(tmp_path / "r.csv", items=2, budget=1)
    assert problem.item_labels.tolist() == [9, 30]
    assert problem.features.shape == (2, 10)
    with pytest.raises(ValueError, match="budget is 5, but only 3 items"):
        bo.datasets.ratings(tmp_path / "r.csv")


@pytest.mark.filterwarnings("ignore:the problem is degenerate:bayes_oasm.DataWarning")
@pytest.mark.parametrize("rating", [0.0, 3.0])
def test_equal_ratings_factorise_to_their_shrunken_value(rating):
    user, item = np.indices((4, 6)).reshape(2, -1)
    table, shrunken = (
        pd.DataFrame({"user": user, "item": item, "rating": rating}),
        max(rating - 0.14, 0),
    )
    for margin in (-1e-4, 1e-4):
        problem = bo.datasets.ratings(table, rank=3, penalty=0.14, threshold=shrunken + margin)
        assert (problem.states.table == (margin < 0)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 0}, "100% of predicted"),
        ({"radius": 0}, "larger radius.*neighbours="),
        ({"radius": 9}, "smaller"),
    ],
)
def test_a_degenerate_problem_is_announced(tmp_path, options, message):
    write_ratings(tmp_path / "r.csv")
    with pytest.warns(bo.DataWarning, match=f"degenerate.*{message}"):
        bo.datasets.ratings(tmp_path / "r.csv", **options)


def test_real_ratings(real_data):
    problem = bo.datasets.ratings(real_data / "ml-latest-small")
    assert problem.features.shape == (500, 10)
    assert "Forrest Gump (1994)" in problem.item_labels  # the most rated movie
    policies = {"lin": bo.LinOASM(), "oasm": bo.OASM()}
    summary = bo.compare(problem, policies, 1000, 4, progress=False).summary("oasm")
    assert summary.loc["lin", "difference_low"] > 0
    assert summary.loc["lin", "regret"] > 0


def test_synthetic_is_as_documented():
    problem = bo.datasets.synthetic()
    assert problem.features.shape == (500, 10)
    assert np.linalg.norm(problem.features, axis=1).max() == pytest.approx(1)
    assert np.linalg.norm(problem.states.theta) == pytest.approx(4)
    covers = problem.objective.covers.toarray()
    assert covers.diagonal().all()
    assert abs(np.median(covers.sum(axis=1)) - 20) <= 1
    np.testing.assert_array_equal(bo.datasets.synthetic().features, problem.features)
    assert (bo.datasets.synthetic(seed=1).features != problem.features).all()
    with pytest.raises(ValueError, match="budget is 5, but there are only 3"):
        bo.datasets.synthetic(items=3)
