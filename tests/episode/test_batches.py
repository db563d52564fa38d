"""The batched loop of GPUs, forced on any device."""

import numpy as np
import pytest

import bayes_oasm as bo
from bayes_oasm._simulation.sizing import Job
from tests import reference
from tests.problems import small_problem


def test_batched_runs_equal_single_ones(monkeypatch):
    problem, policies = small_problem(states=bo.PriorStates()), {"it": bo.Thompson()}
    found = []
    for batch in (1, 3):
        monkeypatch.setattr(Job, "batch", lambda job, batch=batch: batch)
        found.append(bo.compare(problem, policies, 300, 5, progress=False).data)
    for name in ("item", "state", "status", "reward", "predicted", "oracle_reward"):
        np.testing.assert_allclose(found[0][name], found[1][name], atol=1e-9)


@pytest.mark.parametrize(
    "sizes", [(10**9, 50, 5, 10, 1, 1), (500, 10**5, 5, 10, 1, 1), (500, 10, 5, 10**9, 99, 1)]
)
def test_a_job_past_the_limits_is_refused_with_its_size(sizes):
    with pytest.raises(ValueError, match=r"items with .* features would need [\d,.]+ GiB"):
        Job(*sizes).require_memory()


def test_many_features_and_picks():
    problem = bo.datasets.synthetic(items=300, features=200, budget=50)
    data = bo.compare(problem, {"it": bo.Thompson()}, 4, 1, progress=False).data.sel(
        policy="it", run=0
    )
    items, states = data["item"].values, data["state"].values
    theta = reference.mle(problem.features[items[:3].ravel()], states[:3].ravel())
    np.testing.assert_allclose(
        data["predicted"][3], reference.expit(problem.features[items[3]] @ theta)
    )
    assert float(data["reward"][3]) == pytest.approx(
        reference.value(problem.objective, items[3], states[3])
    )
