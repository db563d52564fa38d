"""Thompson sampling and Bayes-UCB share a program, and each still plays by its own index."""

import numpy as np
import pytest

import bayes_oasm as bo
from tests.machine import compilations
from tests.problems import run, small_problem


def draw(belief, step):
    return belief.draw(step.episode_key, 0.8)


def quantile(belief, step):
    return belief.quantile(1 - 1 / (step.episode + 1))


@pytest.mark.parametrize("inference", [bo.Laplace(), bo.NUTS()], ids=["Laplace", "NUTS"])
def test_the_second_compiles_nothing_and_picks_otherwise(inference):
    first = run(small_problem(), bo.Thompson(inference), 40, 2)
    with compilations() as events:
        second = run(small_problem(), bo.BayesUCB(inference), 40, 2)
    assert not events
    assert (first["item"].values != second["item"].values).any()


@pytest.mark.slow
@pytest.mark.parametrize(
    "inference",
    [bo.Laplace(), bo.NUTS(), bo.NUTS(window=5), bo.NUTS(steps=20), bo.NUTS(window=300)],
    ids=repr,
)
def test_each_plays_as_its_index_does_in_a_program_of_its_own(inference):
    pairs = (bo.Thompson(inference, 0.8), draw), (bo.BayesUCB(inference), quantile)
    for built_in, index in pairs:
        shared = run(small_problem(), built_in, 150, 2)
        alone = run(small_problem(), bo.Policy(inference, index), 150, 2)
        np.testing.assert_array_equal(shared["item"], alone["item"])
        np.testing.assert_allclose(shared["predicted"], alone["predicted"], rtol=1e-9)
