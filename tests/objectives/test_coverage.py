import jax
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import bayes_oasm as bo
from tests import reference


@jax.jit
def trajectory(objective, items, states):
    memory, steps = objective.start(), []
    for item, state in zip(items, states, strict=True):
        memory = objective.add(memory, item, state)
        steps.append((*objective.gains(memory), objective.value(memory)))
    return steps


@given(
    seed=st.integers(0, 10**6),
    miss=st.sampled_from([0.0, 0.1, 1.0]),
    weights=st.sampled_from(["equal", "whole", "real", "wide"]),
    density=st.sampled_from([0.08, 0.6]),
)
def test_gains_and_values_follow_the_definition(seed, miss, weights, density):
    random = np.random.default_rng(seed)
    covers = random.random((70, 130)) < density
    covers[0], covers[:, 0] = False, False
    weights = {
        "equal": np.full(130, 0.3),
        "whole": random.integers(0, 4, 130),
        "real": random.random(130) * 1e-9,
        "wide": 10 ** random.uniform(-3, 6, 130),
    }[weights]
    objective = bo.Coverage(scipy.sparse.coo_matrix(covers), weights, miss)
    items, states = random.permutation(70)[:3], random.random(3) < 0.5
    with jax.enable_x64(True):
        steps = jax.device_get(trajectory(objective.steps, items, states))
    for k, (hit, missed, value) in enumerate(steps, start=1):
        expected = reference.gains(objective, items[:k], states[:k])
        np.testing.assert_allclose([hit, missed], expected, atol=1e-13 * weights.sum())
        assert float(value) == pytest.approx(reference.value(objective, items[:k], states[:k]))


@pytest.mark.parametrize("weights", [None, [0.1, 0.7, 0.2]])
@pytest.mark.parametrize("form", [np.array, scipy.sparse.csc_array])
def test_a_covered_item_gains_exactly_nothing(weights, form):
    objective = bo.Coverage(form([[1, 1, 0], [0, 1, 1], [1, 0, 1]]), weights, miss=0.1)
    memory = objective.add(objective.add(objective.start(), 0, True), 1, 1)
    hit, miss = objective.gains(memory)
    assert isinstance(hit, np.ndarray)
    assert hit.tolist() == miss.tolist() == [0, 0, 0]
    assert objective.value(memory) == pytest.approx(objective.weights.sum())


def test_a_miss_earns_its_share_and_leaves_the_rest():
    objective = bo.Coverage([[1, 1], [0, 1]], miss=0.1)
    memory = objective.add(objective.start(), 0, -1)
    assert objective.value(memory) == pytest.approx(0.2)
    np.testing.assert_allclose(objective.gains(memory), [[1.8, 0.9], [0, 0]])
