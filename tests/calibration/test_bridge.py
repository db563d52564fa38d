"""ArviZ's diagnostics mean the same under both of its major versions."""

import numpy as np
import pytest

from bayes_oasm._calibration.diagnostics import POINTS
from bayes_oasm._base import arviz_bridge


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_pareto_k_recovers_a_known_tail(shape):
    log_weights = -shape * np.log(np.random.default_rng(0).random(200_000))
    assert arviz_bridge.pareto_k(log_weights) == pytest.approx(shape, abs=0.15)


def test_pareto_k_of_degenerate_weights():
    assert arviz_bridge.pareto_k(np.zeros(600)) < 0
    assert arviz_bridge.pareto_k(-1e4 * np.arange(600.0)) > 0.7
    assert arviz_bridge.pareto_k(np.full(600, np.nan)) > 0.7


def test_convergence_of_independent_and_of_separated_chains():
    draws = np.random.default_rng(0).normal(5, 3, size=(4, 2000))
    good = arviz_bridge.convergence(draws)
    expected = {"r_hat": 1, "ess_bulk": 8000, "ess_tail": 8000, "mcse": 8000**-0.5}
    assert good == pytest.approx(expected, rel=0.15)
    assert arviz_bridge.convergence(draws + 3 * np.arange(4)[:, None])["r_hat"] > 1.3
    assert arviz_bridge.convergence(np.ones((4, 100)))["r_hat"] == np.inf
    np.testing.assert_allclose(arviz_bridge.bfmi(draws), 2, rtol=0.1)


@pytest.mark.parametrize(("count", "least"), [(1, 0.89), (5, 0.89), (200, 0.86)])
def test_the_band_is_simultaneous(count, least):
    low, high = arviz_bridge.ecdf_band(count, tuple(POINTS), 0.9)
    ecdf = (np.random.default_rng(1).random((4000, count, 1)) <= POINTS).mean(axis=1)
    inside = ((low <= ecdf) & (ecdf <= high)).all(axis=1).mean()
    assert least < inside <= (0.94 if count == 200 else 1)
