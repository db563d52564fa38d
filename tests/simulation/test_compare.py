import itertools
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
import xarray as xr

import bayes_oasm as bo
from tests import reference
from tests.machine import compilations, interrupt_after
from tests.problems import BUDGET, ITEMS, SIZE, every_policy, run, small_problem


def compare(problem, policies, episodes=30, runs=2, seed=0):
    return bo.compare(problem, policies, episodes, runs, seed, progress=False)


@pytest.fixture(scope="module")
def everything():
    return compare(small_problem(states=bo.PriorStates()), every_policy(), 40, 3).data


def test_the_same_seed_gives_the_same_results_and_another_does_not(everything):
    problem = small_problem(states=bo.PriorStates())
    xr.testing.assert_identical(compare(problem, every_policy(), 40, 3).data, everything)
    other = compare(problem, every_policy(), 40, 3, seed=1).data
    assert (other["item"] != everything["item"]).any(("episode", "pick")).all()


def test_policies_runs_and_episodes_change_no_other_result(everything):
    for name, policy in every_policy().items():
        alone = run(small_problem(states=bo.PriorStates()), policy, 25, 2).drop_vars("policy")
        within = everything.sel(policy=name, drop=True).isel(run=slice(2), episode=slice(25))
        xr.testing.assert_identical(alone, within)


def test_the_machines_speed_changes_no_result(monkeypatch):
    """A fast machine plays ever more episodes in one go, and a slow one keeps to a few."""
    found = []
    for tick in (1e-9, 60.0):
        monkeypatch.setattr(time, "perf_counter", itertools.count(0, tick).__next__)
        found.append(compare(small_problem(states=bo.PriorStates()), every_policy(), 800, 1).data)
    xr.testing.assert_identical(*found)


def test_all_policies_meet_the_same_users(everything):
    items, states = everything["item"].values, everything["state"].values
    hits, asked = np.zeros((2, 3, 40, ITEMS))
    _, runs, episodes, _ = np.indices(items.shape)
    np.add.at(hits, (runs, episodes, items), states)
    np.add.at(asked, (runs, episodes, items), 1)
    assert (asked > 1).sum() > 300
    assert ((hits == 0) | (hits == asked)).all()


def test_rewards_are_the_objective_of_distinct_picks(everything):
    objective = small_problem().objective
    items, states = (everything[name].values.reshape(-1, BUDGET) for name in ("item", "state"))
    expected = [reference.value(objective, *episode) for episode in zip(items, states, strict=True)]
    np.testing.assert_allclose(everything["reward"].values.ravel(), expected)
    assert (np.diff(np.sort(items), axis=1) > 0).all()


@pytest.mark.slow
def test_every_policy_learns():
    regret = compare(small_problem(), every_policy(), 600, 4).data
    regret = (regret["oracle_reward"] - regret["reward"]).mean("run")
    early, late = regret.isel(episode=slice(15)), regret.isel(episode=slice(300, None))
    assert (late.mean("episode") < early.mean("episode")).all()
    assert (late.mean("episode").drop_sel(policy=["oasm", "epsilon", "projected"]) < 0.3).all()


def test_a_second_compare_of_the_same_shapes_compiles_nothing(everything):
    policies = every_policy() | {"linoasm": bo.LinOASM(regularization=3.0)}
    with compilations() as events:
        compare(small_problem(seed=5, states=bo.PriorStates(2.0)), policies, 300, 4, seed=9)
        assert events == []
        jax.jit(lambda x: x + 1)(1)
    assert events, "the listener hears nothing"


def test_threads_and_the_callers_jax_settings_change_nothing():
    def in_thread(seed):
        with jax.threefry_partitionable(False), jax.numpy_rank_promotion("raise"):
            return run(small_problem(states=bo.PriorStates()), bo.Thompson(), seed=seed)

    with ThreadPoolExecutor(2) as pool:
        for seed, data in enumerate(pool.map(in_thread, range(2))):
            expected = run(small_problem(states=bo.PriorStates()), bo.Thompson(), seed=seed)
            xr.testing.assert_identical(data, expected)


def test_the_package_imports_lazily_and_changes_no_jax_setting():
    program = """
import sys, bayes_oasm as bo
assert not {"jax", "numpy"} & set(sys.modules)
import jax
before = dict(jax.config.values)
problem = bo.datasets.synthetic(items=10, features=2, budget=1)
results = bo.compare(problem, {"it": bo.OASM()}, episodes=2, runs=1, progress=False)
assert results.data["reward"].dtype == "float64" and jax.numpy.ones(1).dtype == "float32"
assert all(jax.config.values[name] == value for name, value in before.items())
assert not {"arviz", "matplotlib"} & set(sys.modules)
assert all(getattr(bo, name) for name in bo.__all__)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_an_interrupt_keeps_the_finished_episodes(monkeypatch):
    policies = {"a": bo.LinOASM(), "b": bo.OASM()}
    whole = compare(small_problem(), policies, 600)
    interrupt_after(monkeypatch, 20)
    with pytest.warns(UserWarning, match=r"first \d+ of 600 episodes"):
        part = compare(small_problem(), policies, 600)
    done = part.data.sizes["episode"]
    assert 20 <= done < 600
    assert part.interrupted
    assert not whole.interrupted
    xr.testing.assert_identical(part.data, whole.data.isel(episode=slice(done)))


def test_an_interrupt_before_any_episode_is_raised(monkeypatch):
    interrupt_after(monkeypatch, 0)
    with pytest.raises(KeyboardInterrupt):
        compare(small_problem(), {"a": bo.OASM()})


PLAIN = small_problem().features
AWKWARD = {
    "collinear": PLAIN[:, [0, 0, 1]] * [1, -2, 1],
    "constant": np.ones((ITEMS, SIZE)),
    "zero column": PLAIN * [1, 0, 1],
    "zero rows": PLAIN * (np.arange(ITEMS) % 2)[:, None],
    "tiny": PLAIN * 1e-200,
    "large": PLAIN * 1e3,
}


def awkward_run(problem):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = compare(problem, every_policy())
    assert all(np.isfinite(values).all() for values in results.data.data_vars.values())
    assert np.isfinite(results.summary().to_numpy()).all()
    assert (np.diff(np.sort(results.data["item"]), axis=-1) > 0).all()
    assert {w.category for w in caught} <= {bo.DataWarning, bo.NumericalWarning}
    return results.data, " ".join(str(w.message) for w in caught)


def assert_right_estimates(problem, data):
    assert not data["status"].any()
    for name in ("linoasm", "ts-laplace", "ucb-nuts"):
        items, states = (data[v].sel(policy=name, run=0).values for v in ("item", "state"))
        theta = reference.mle(problem.features[items[:-1].ravel()], states[:-1].ravel())
        expected = reference.expit(problem.features[items[-1]] @ theta)
        np.testing.assert_allclose(data["predicted"].sel(policy=name)[0, -1], expected, atol=1e-6)


@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_features_give_the_right_estimates(kind):
    problem = small_problem(features=AWKWARD[kind])
    assert_right_estimates(problem, awkward_run(problem)[0])


@pytest.mark.parametrize("state", [False, True])
def test_states_that_are_all_alike_give_the_right_estimates(state):
    features = np.abs(PLAIN) + 1
    states = bo.LogisticStates(np.full(SIZE, 1e3 if state else -1e3))
    problem = small_problem(features=features, states=states)
    data, _ = awkward_run(problem)
    assert (data["state"] == state).all()
    assert_right_estimates(problem, data)


@pytest.mark.parametrize(
    ("features", "words"),
    [
        (PLAIN * 0, ["all zero"]),
        (PLAIN * 1e6, ["huge", "divergent"]),
        (AWKWARD["collinear"] * 1e12, ["huge", "not positive definite"]),
        (PLAIN * 1e200, ["huge", "overflowed", "index was NaN"]),
        (np.sign(PLAIN) * 1e308, ["huge", "overflowed"]),
    ],
)
def test_hopeless_features_give_a_named_warning(features, words):
    _, messages = awkward_run(small_problem(features=features))
    assert [word for word in words if word not in messages] == []


def test_divergences_are_counted_and_reported():
    with pytest.warns(bo.NumericalWarning, match="divergent transitions") as caught:
        results = compare(small_problem(features=PLAIN * 1e3), {"n": bo.Thompson(bo.NUTS())})
    total = results.summary().loc["n", "divergences"]
    assert total == results.data["divergences"].sum() > 0
    assert f"had {total} divergent" in str(caught[0].message)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"problem": None}, "problem must be"),
        ({"policies": {}}, "policies must be a dict"),
        ({"policies": [bo.OASM()]}, "policies must be a dict"),
        ({"policies": {1: bo.OASM()}}, "printable text"),
        ({"policies": {"a": bo.OASM}}, r"policies\['a'\] must be a policy"),
        ({"policies": {"a": bo.Laplace()}}, r"policies\['a'\] must be a policy"),
        ({"episodes": 0}, "episodes must be"),
        ({"runs": 2.0}, "runs must be"),
        ({"seed": -1}, "seed must be"),
        ({"episodes": 10**9, "runs": 10**6}, "would need .* GiB"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        bo.compare(**{"problem": small_problem(), "policies": {"a": bo.OASM()}} | arguments)
