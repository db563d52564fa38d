"""The batched loop of GPUs, forced on any device."""

from types import SimpleNamespace

import numpy as np
import pytest

import bayes_oasm as bo
from tests import reference
from tests.machine import compilations, give_the_machine
from tests.problems import small_problem


def pretend_a_gpu(monkeypatch, memory):
    gpu = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": memory})
    monkeypatch.setattr("bayes_oasm.simulation.runner.default_device", lambda: gpu)


def test_batched_runs_equal_single_ones(monkeypatch):
    problem, policies = small_problem(states=bo.PriorStates()), {"it": bo.Thompson()}
    single = bo.compare(problem, policies, 300, 5, progress=False).data
    pretend_a_gpu(monkeypatch, 1_440_000)  # room for three of the five runs at once
    with compilations() as events:
        batched = bo.compare(problem, policies, 300, 5, progress=False).data
    assert events, "the loop was the same one"
    for name in ("item", "state", "status", "reward", "predicted", "oracle_reward"):
        np.testing.assert_allclose(single[name], batched[name], atol=1e-9)


def test_a_job_too_large_for_the_gpu_is_refused(monkeypatch):
    pretend_a_gpu(monkeypatch, 10_000)
    with pytest.raises(ValueError, match=r"5 runs would need .* GiB on the GPU"):
        bo.compare(small_problem(), {"it": bo.OASM()}, 300, 5, progress=False)


@pytest.mark.parametrize(
    ("items", "features", "episodes"), [(20_000, 3, 10), (40, 300, 10), (40, 3, 10**6)]
)
def test_a_job_past_the_limits_is_refused_with_its_size(items, features, episodes, monkeypatch):
    problem = bo.Problem(np.ones((items, features)), bo.TopK(), 3, bo.PriorStates())
    give_the_machine(monkeypatch, 4 * 2**20)
    message = rf"{items:,} items with {features} features would need [\d,.]+ GiB"
    with pytest.raises(ValueError, match=message):
        bo.compare(problem, {"it": bo.OASM()}, episodes, 1, progress=False)


def test_a_row_for_each_answer_counts_towards_the_limit(monkeypatch):
    problem, policy = small_problem(), bo.Thompson(transform=bo.AdaptiveFeatures())
    give_the_machine(monkeypatch, 30 * 2**20)  # which the results alone fit in
    with pytest.raises(ValueError, match="a row for each of 300,000 observations, would need"):
        bo.compare(problem, {"it": policy}, 100_000, 1, progress=False)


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
