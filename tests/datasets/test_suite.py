"""The suite's problems never change, share compiled code, and serve a study."""

import gzip
import hashlib
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import bayes_oasm as bo
from tests.datasets.suite_plays import NAMES, OWN_SHAPES, SUITE, at_random, first_world
from tests.machine import compilations

# These are released. If one fails, undo the change, or make it in a new version of the suite.
ARRAYS = {
    "sparse-features": "e32e4eb0457ed197",
    "rare-hits": "7b002e62906b853d",
    "large-theta": "218de06c2e13e1fc",
    "misleading-start": "eb78964a8801f5fd",
    "many-features": "3298c647127cb204",
    "item-effects": "64c57b1984702f61",
    "dependent-states": "9ba5c89e6ffe30d9",
    "drift": "5742bfe1c8b00464",
    "contexts": "bdf9e1e4a2023ae6",
}
RUNS = {
    "sparse-features": "5b983c8e01c914f4",
    "rare-hits": "cc35a70cb045690d",
    "large-theta": "53e80a7a856afb4a",
    "misleading-start": "86fb3a13d6f962c7",
    "many-features": "55f3a56fd1d1c4b8",
    "item-effects": "bbc2bc201e6c03c9",
    "dependent-states": "2e99b30a038d2e8a",
    "drift": "89a439b67599e738",
    "contexts": "d00dc37dee82d876",
}
ADDED = {
    "dense-features": "dbfc21c630f5ca62",
    "prior-theta": "8ff95259a94786e9",
    "facility-location": "597f8e84d1a39a3e",
    "large-budget": "fbc8b0d7216fda09",
}
REAL = {
    "ml-latest-small": [500, 10, 5, 7500, 606.2901, 11.98337, 0.1841612],
    "movietweetings-100k": [500, 10, 5, 8014, 3728.455, 203.0084, 0.2185225],
    "genki-szsl": [81, 5, 7, 324, 86.4, 1.423912, 0.211224],
    "email-eu-core": [1005, 7, 5, 25934, 1005.0, 269.5562, -4.0],
}


def digest(*arrays):
    """Return a digest of the shapes, and of the values to five decimals."""
    whole = [np.rint(np.asarray(array, float) * 1e5).astype("<i8") for array in arrays]
    parts = [repr(array.shape).encode() + array.tobytes() for array in whole]
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def digest_of_arrays(name):
    problem, objective = SUITE[name], SUITE[name].objective
    contexts = [] if problem.contexts is None else problem.contexts
    payoff = objective.covers.toarray(), objective.weights, objective.miss, problem.budget
    world = first_world(name)
    return digest(problem.features, contexts, *payoff, *world._replace(speed=world.speed or 0))


def digest_of_runs(name):
    data = at_random(name)
    return digest(data.chance, data.state, data.oracle_reward)


def sketch(problem):
    """Return what no rotation of the features changes, nor their signs."""
    gram, covers = problem.features @ problem.features.T, problem.objective.covers
    wave = np.cos(np.arange(len(gram)))
    return [*problem.features.shape, problem.budget, covers.nnz, np.trace(gram), wave @ gram @ wave]


def test_version_1_has_these_problems():
    assert list(SUITE) == list(bo.suite(version=1)) == list(ARRAYS)
    for name, problem in SUITE.items():
        heading, difficulty, _ = problem.description.splitlines()
        assert heading == f"Suite version 1: {name}"
        assert difficulty.startswith("Difficulty: ")
        assert name.replace("-", " ") in difficulty


@pytest.mark.parametrize("name", SUITE)
def test_the_arrays_and_the_world_are_as_released(name):
    assert digest_of_arrays(name) == ARRAYS[name]


@pytest.mark.parametrize("name", NAMES)
def test_the_users_and_the_oracle_are_as_released(name):
    assert digest_of_runs(name) == RUNS[name]


def test_version_2_adds_these_problems():
    found = bo.suite(version=2)
    assert list(found) == [*SUITE, *ADDED]
    assert all(found[name].states == SUITE[name].states for name in SUITE)
    for name, expected in ADDED.items():
        problem, objective = found[name], found[name].objective
        truth = getattr(problem.states, "theta", None)
        truth = problem.states.prior_scale if truth is None else truth
        payoff = objective.matrix.toarray(), objective.miss, problem.budget
        assert digest(problem.features, truth, *payoff) == expected
        assert problem.description.startswith(f"Suite version 2: {name}\nDifficulty: ")


@pytest.mark.parametrize("path", ["birds.csv", "Answers/BIRDS.csv.gz"])
def test_only_version_2_takes_tables_of_answers(tmp_path, path):
    table = np.random.default_rng(0).integers(2, size=(30, 8))
    (tmp_path / path).parent.mkdir(exist_ok=True)
    pd.DataFrame(table, columns=list("abcdefgh")).to_csv(tmp_path / path, index=False)
    problem = bo.suite(tmp_path, version=2)["birds"]
    np.testing.assert_array_equal(problem.states.table, table)
    assert (problem.budget, type(problem.objective)) == (5, bo.TopK)
    with pytest.raises(ValueError, match="holds none"):
        bo.suite(tmp_path)


def test_problems_of_one_shape_share_compiled_code():
    at_random("rare-hits")
    with compilations() as events:
        for name in set(SUITE) - {*OWN_SHAPES, "drift"}:
            at_random(name, runs=1)
    assert not events


def test_a_problem_survives_pickling():
    assert pickle.loads(pickle.dumps(SUITE["drift"])).states == SUITE["drift"].states


@pytest.mark.slow
def test_a_later_process_reuses_a_study(tmp_path):
    problems = {name: SUITE[name] for name in ("rare-hits", "large-theta", "drift")}
    study = {"policies": ["oasm"], "episodes": 10, "runs": 2}
    found = bo.sweep(study | {"problems": problems}, out=tmp_path)
    assert (found.computed, found.reused) == (3, 0)
    assert found.summary()["regret"].nunique() == 3
    program = (
        "import sys, bayes_oasm as bo\n"
        f"problems = {{name: bo.suite()[name] for name in {list(problems)}}}\n"
        f"found = bo.sweep({study} | {{'problems': problems}}, out=sys.argv[1])\n"
        "print(found.computed, found.reused)"
    )
    later = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True)
    assert later.split()[-2:] == ["0", "3"]


@pytest.mark.parametrize("version", [0, 3, 1.5, "1", None])
def test_other_versions_are_refused(version):
    with pytest.raises(ValueError, match="version"):
        bo.suite(version=version)


def test_a_folder_without_data_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"holds none .* ml-latest-small, movietweetings-100k"):
        bo.suite(tmp_path)
    with pytest.raises(ValueError, match="absent is not one"):
        bo.suite(tmp_path / "absent")
    for data in (1, "", True):
        with pytest.raises(ValueError, match="data must be the path of a folder"):
            bo.suite(data)
    (tmp_path / "email-eu-core").mkdir()
    with pytest.raises(ValueError, match="has no email-Eu-core"):
        bo.suite(tmp_path)


@pytest.mark.parametrize("path", ["email-Eu-core.txt.gz", "Email-EU-core/email-Eu-core.txt.gz"])
def test_a_folder_adds_the_data_that_it_has(tmp_path, path):
    edges = np.random.default_rng(0).integers(60, size=(400, 2))
    (tmp_path / path).parent.mkdir(exist_ok=True)
    (tmp_path / path).write_bytes(gzip.compress("".join(f"{a} {b}\n" for a, b in edges).encode()))
    found, plain = bo.suite(str(tmp_path)), bo.datasets.graph(tmp_path / path)
    assert list(found) == [*SUITE, "email-eu-core"]
    np.testing.assert_array_equal(found["email-eu-core"].features, plain.features)
    assert found["email-eu-core"].description.startswith("Suite version 1: email-eu-core\nDiff")
    assert found["email-eu-core"].description.endswith(plain.description)


def test_the_states_refuse_other_features():
    problem = SUITE["drift"]
    with pytest.raises(ValueError, match=r"need features of shape \(192, 20\)"):
        bo.Problem(problem.features[:, :5], problem.objective, 4, problem.states)


@pytest.mark.slow
def test_the_real_problems_are_as_released(real_data):
    found = bo.suite(real_data)
    for name, expected in REAL.items():
        states = found[name].states
        truth = states.theta.sum() if name == "email-eu-core" else states.table.mean()
        assert [*sketch(found[name]), truth] == pytest.approx(expected, rel=1e-4)
