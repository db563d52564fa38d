import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import bayes_oasm as bo

FEATURES = pd.DataFrame({"age": [1.0, 2, 3], "size": [4.0, 5, 6]}, index=["b7", "007", "a"])


def problem(**changes):
    parts = {"features": FEATURES, "objective": bo.Coverage(np.eye(3)), "budget": 2}
    return bo.Problem(**parts | {"states": bo.PriorStates()} | changes)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: problem(features=FEATURES.assign(age=[np.nan, 1, np.nan])),
            r"features has 2 missing \(NaN\) values, first at item 'b7', column 'age'",
        ),
        (lambda: problem(features=FEATURES.assign(age=pd.array([1, None, 2]))), "item '007'"),
        (lambda: problem(features=[[1], [np.inf], [2]]), "1 infinite value, first at item 1"),
        (lambda: problem(features=np.ma.masked_equal(np.eye(3), 1)), "3 missing"),
        (lambda: problem(features=FEATURES.assign(name=list("xyz"))), "column 'name' must hold"),
        (lambda: problem(features=np.eye(3) * 1j), "real numbers"),
        (lambda: problem(features=[[1, 2], [3]]), "real numbers"),
        (lambda: problem(features=np.ones(3)), r"shape \(items, columns\), not \(3,\)"),
        (lambda: problem(features=np.ones((3, 0))), "features is empty"),
        (lambda: problem(features=FEATURES.set_axis(list("aab"))), "label 'a' more than once"),
        (lambda: problem(budget=4), "budget is 4, but there are only 3 items"),
        (lambda: problem(budget=0), "budget must be"),
        (lambda: problem(budget=True), "budget must be"),
        (lambda: problem(objective=np.eye(3)), "objective must be a bo.Coverage"),
        (lambda: problem(objective=bo.Coverage(np.eye(4))), "covers 4 items .* features has 3"),
        (lambda: problem(states=[1, 2]), "states must be"),
        (lambda: problem(states=bo.LogisticStates([1])), "theta has 1 values, .* 2 columns"),
        (lambda: problem(states=bo.PopulationStates(np.eye(2))), "table has 2 items"),
        (
            lambda: problem(states=bo.PopulationStates(pd.DataFrame(np.eye(3), None, list("abc")))),
            "lacks 2 of the features' items, first 'b7'",
        ),
        (lambda: bo.LogisticStates([np.nan]), "theta has 1 missing"),
        (lambda: bo.PriorStates(-1), "prior_scale must be above 0"),
        (lambda: bo.PopulationStates([[0, 4.5]]), "not yes-or-no value, first at user 0, item 1"),
        (lambda: bo.PopulationStates([[0, 1, -1]]), "mixes -1, 0 and 1"),
        (lambda: bo.PopulationStates(np.ones((0, 3))), "table is empty"),
        (lambda: bo.Coverage(np.eye(3), [1, -1, 1]), "1 negative value, first at element 1"),
        (lambda: bo.Coverage(np.eye(3), [1, 1]), "weights has 2 values, but covers has 3"),
        (lambda: bo.Coverage(np.eye(3), miss=1.5), "miss must be between 0 and 1"),
        (lambda: bo.Coverage(np.eye(3) / 2), "only 0 and 1, but has 0.5 in row 0"),
        (lambda: bo.Coverage(scipy.sparse.csr_array([[0, 0], [0, np.nan]])), "nan in row 1"),
    ],
)
def test_bad_input_is_refused_with_its_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_pandas_inputs_are_matched_by_label():
    covers = pd.DataFrame([[1, 1], [1, 0], [0, 1]], ["a", "b7", "007"], ["x", "y"])
    objective = bo.Coverage(covers, pd.Series({"y": 5.0, "x": 2.0}))
    before, _ = objective.gains(objective.start())
    table = pd.DataFrame({"007": [1, 1], "a": [-1, 1], "b7": [-1, -1]})
    matched = problem(objective=objective, states=bo.PopulationStates(table))
    assert matched.objective.gains(matched.objective.start())[0].tolist() == [2, 5, 7]
    assert before.tolist() == [7, 2, 5]
    assert matched.states.table.mean(axis=0).tolist() == [0, 1, 0.5]
    assert matched.item_labels.tolist() == ["b7", "007", "a"]
    theta = bo.LogisticStates(pd.Series({"size": 1.0, "age": 2.0}))
    assert problem(states=theta).states.theta.tolist() == [2, 1]


def test_a_default_index_is_matched_to_shuffled_whole_numbers():
    features = pd.DataFrame(np.eye(3)).iloc[[2, 0, 1]]
    objective = bo.Coverage(pd.DataFrame(np.tri(3)))
    assert problem(features=features, objective=objective).objective.covers.sum(1).tolist() == [
        3,
        1,
        2,
    ]


def test_later_changes_to_the_inputs_do_not_reach_the_problem():
    features, covers = np.ones((3, 2)), scipy.sparse.csr_array(np.eye(3))
    made = problem(features=features, objective=bo.Coverage(covers))
    features[:], covers.data[:] = np.nan, 0
    assert made.features.sum() == 6
    assert made.objective.covers.sum() == 3
