import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import bayes_oasm as bo
from tests.problems import BUDGET, ITEMS, changed, run, small_problem

RANDOM = np.random.default_rng(0)
DENSE = RANDOM.random((ITEMS, 50))
THIN = DENSE * (DENSE > 0.94)
WEIGHTS, PRICES = RANDOM.random(50), RANDOM.random(ITEMS)


def mixed(level):
    return lambda picked, hit: (0.2 * level(picked) + 0.8 * level(hit)) @ WEIGHTS


def best(matrix):
    return mixed(lambda chosen: matrix[chosen].max(axis=0, initial=0))


def any_of(matrix):
    return mixed(lambda chosen: 1 - (1 - matrix[chosen]).prod(axis=0))


def root_of_prices(picked, hit):
    return jnp.sqrt(hit @ PRICES)


class RootOfPrices:
    def start(self):
        return 0.0

    def gains(self, memory):
        return jnp.sqrt(memory + PRICES) - jnp.sqrt(memory), jnp.zeros(ITEMS)

    def add(self, memory, item, state):
        return memory + state * jnp.asarray(PRICES)[item]

    def value(self, memory):
        return jnp.sqrt(memory)


CASES = {
    "dense facility": (bo.FacilityLocation(DENSE, WEIGHTS, 0.2), best(DENSE)),
    "sparse facility": (
        bo.FacilityLocation(scipy.sparse.coo_array(THIN), WEIGHTS, 0.2),
        best(THIN),
    ),
    "dense probabilistic": (bo.ProbabilisticCoverage(DENSE, WEIGHTS, 0.2), any_of(DENSE)),
    "sparse probabilistic": (bo.ProbabilisticCoverage(THIN, WEIGHTS, 0.2), any_of(THIN)),
    "top": (bo.TopK(PRICES, 0.2), lambda picked, hit: (0.2 * picked + 0.8 * hit) @ PRICES),
    "count": (bo.TopK(), lambda picked, hit: hit.sum()),
    "value": (bo.Objective(root_of_prices), lambda picked, hit: (hit @ PRICES) ** 0.5),
    "object": (RootOfPrices(), lambda picked, hit: (hit @ PRICES) ** 0.5),
}


def with_objective(objective):
    problem = small_problem()
    return bo.Problem(problem.features, objective, BUDGET, problem.states)


@pytest.mark.parametrize("name", CASES)
def test_gains_and_values_are_those_of_the_formula(name):
    problem, formula = with_objective(CASES[name][0]), CASES[name][1]
    objective = problem.objective
    if objective is CASES["object"][0]:  # results hold it in the form in which it was played
        objective = bo.compare(problem, {"it": bo.OASM()}, 30, 1, progress=False).objective
    memory, (picked, hit) = objective.start(), np.zeros((2, ITEMS), bool)
    for item, state in [(3, True), (11, False), (30, True), (7, True)]:
        memory, picked[item], hit[item] = objective.add(memory, item, state), True, state
    now = formula(picked, hit)
    assert objective.value(memory) == pytest.approx(now)
    others = np.eye(ITEMS, dtype=bool)[~picked]
    for gains, state in zip(objective.gains(memory), (True, False), strict=True):
        expected = [formula(picked | one, hit | (one & state)) - now for one in others]
        np.testing.assert_allclose(gains[~picked], expected, atol=1e-12)


def test_both_kinds_of_own_objective_play_alike_and_load_without_their_code(tmp_path):
    results = [
        bo.compare(with_objective(CASES[name][0]), {"it": bo.OASM()}, 30, 1, progress=False)
        for name in ("value", "object")
    ]
    data = results[0].data.sel(policy="it", run=0)
    np.testing.assert_array_equal(data["item"], results[1].data["item"][0, 0])
    np.testing.assert_allclose(
        data["reward"] ** 2, (PRICES[data["item"]] * data["state"]).sum("pick")
    )
    results[0].save(tmp_path / "r.nc")
    bo.load(tmp_path / "r.nc").save(tmp_path / "r.nc")
    loaded = bo.load(tmp_path / "r.nc")
    assert loaded.summary().equals(results[0].summary())
    assert repr(loaded.objective) == "Objective(root_of_prices)"
    with pytest.raises(ValueError, match="the file was made with"):
        bo.load(tmp_path / "r.nc", objective=RootOfPrices())


@pytest.mark.parametrize("name", ["sparse facility", "dense probabilistic", "top", "count"])
def test_built_in_objectives_are_saved_whole(name, results, tmp_path):
    objective = with_objective(CASES[name][0]).objective
    changed(results, objective=objective).save(tmp_path / "r.nc")
    loaded = bo.load(tmp_path / "r.nc").objective
    assert repr(loaded) == repr(objective)
    np.testing.assert_array_equal(loaded.gains(loaded.start()), objective.gains(objective.start()))


def test_an_objective_that_is_nan_is_reported():
    objective = bo.Objective(lambda picked, hit: jnp.where(picked[5], jnp.nan, hit.sum()))
    with pytest.warns(bo.NumericalWarning, match="objective was NaN"):
        data = run(with_objective(objective), bo.OASM(), 20)
    assert (data["status"] == 16).all()
    assert (data["item"] != 5).all()


def test_values_are_matched_by_label():
    features = pd.DataFrame(np.eye(2), ["a", "b"])
    top = bo.Problem(features, bo.TopK(pd.Series({"b": 2, "a": 1})), 1, bo.PriorStates()).objective
    assert top.gains(top.start())[0].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bo.FacilityLocation([[1, -1]]), "similarity must hold only.*row 0, column 1"),
        (
            lambda: bo.ProbabilisticCoverage([[1.5]]),
            "probabilities must hold only numbers from 0 to 1",
        ),
        (lambda: bo.TopK([1, -1]), "values has 1 negative"),
        (lambda: bo.TopK().start(), "does not know the number of items"),
        (lambda: with_objective(bo.TopK([1, 2])), "values for 2 items"),
        (lambda: with_objective(root_of_prices), "Wrap a value function in bo.Objective"),
        (lambda: with_objective(RootOfPrices), "Pass an instance"),
        (
            lambda: run(with_objective(bo.Objective(lambda p, h: h)), bo.OASM()),
            "must return one number",
        ),
    ],
)
def test_a_bad_objective_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
