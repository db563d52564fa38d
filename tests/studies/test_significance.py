"""The board's statistics, on simulated numbers."""

import numpy as np
import pytest
from scipy import stats

from bayes_oasm.studies.board import holm, more_runs, overall, paired_p


def test_p_values_are_students_and_holms():
    gaps = np.random.default_rng(0).normal(0.5, size=12)
    assert paired_p(gaps) == pytest.approx(stats.ttest_1samp(gaps, 0).pvalue)
    assert (paired_p(np.zeros(5)), paired_p(np.full(3, 0.1))) == (1, 0.25)
    assert np.isnan(paired_p(gaps[:1]))
    adjusted = holm(np.array([0.04, 0.01, np.nan, 0.011, 0.6]))
    np.testing.assert_allclose(adjusted, [0.12, 0.05, np.nan, 0.05, 1])


@pytest.mark.parametrize(("problems", "policies", "runs"), [(1, 2, 5), (3, 4, 10)])
def test_identical_policies_differ_in_at_most_one_study_of_twenty(problems, policies, runs):
    random, studies = np.random.default_rng(1), 2000
    returns = -random.lognormal(size=(studies, problems, policies, runs))
    gaps = (returns[:, :, 1:] - returns[:, :, :1]).reshape(studies, -1, runs)
    p_values = np.array([[paired_p(row) for row in study] for study in gaps])
    assert np.mean([holm(row).min() < 0.05 for row in p_values]) <= 0.05
    if problems > 1:  # which is the correction's doing
        assert np.mean(p_values.min(axis=1) < 0.05) > 0.2


def test_more_runs_give_the_promised_power():
    random = np.random.default_rng(2)
    gaps = stats.zscore(random.normal(size=10), ddof=1) + 0.4
    runs = 10 + more_runs(gaps, tests=6)
    p_values = stats.ttest_1samp(random.normal(0.4, size=(runs, 4000)), 0).pvalue
    assert np.mean(p_values < 0.05 / 6) == pytest.approx(0.8, abs=3.5 * np.sqrt(0.16 / 4000))
    assert more_runs(np.array([-1.0, 1.0]), 1) == np.inf
    assert more_runs(np.ones(2), 1) == 4  # the sign test needs six


def test_the_aggregates_ignore_each_problems_unit():
    regrets = np.random.default_rng(3).lognormal(size=(3, 4, 10))
    found = overall(regrets * np.array([1, 1e3, 1e-3])[:, None, None], baseline=1)
    relative = (regrets / regrets[:, [1]].mean(axis=2, keepdims=True)).swapaxes(0, 1).reshape(4, -1)
    iqm = stats.trim_mean(relative, 0.25, axis=1)
    np.testing.assert_allclose(found["iqm"], iqm - iqm[1])
    np.testing.assert_allclose(found["mean"], relative.mean(axis=1) - 1, atol=1e-12)
    assert found["beats_baseline"][0] == pytest.approx(np.mean(regrets[:, 0] < regrets[:, 1]))


def test_a_baseline_without_regret_and_a_failed_policy_leave_the_others_ranked():
    found = overall(np.array([[[0, 0], [1, 1], [2, 2], [1, np.nan]]]), baseline=0)
    np.testing.assert_allclose(found["iqm"], [0, 0.5, 1, np.nan])


@pytest.mark.slow
@pytest.mark.parametrize(("runs", "level"), [(5, 0.92), (20, 0.95)])
def test_the_bootstraps_coverage_on_problems_that_share_their_luck(runs, level):
    random, held, studies = np.random.default_rng(4), [], 400
    for _ in range(studies):
        luck = random.normal(size=(1, 2, runs)) + random.normal(size=(4, 2, runs))
        found = overall(np.exp(0.4 * luck), baseline=0)
        held.append([found[f"{x}_low"][1] <= 0 <= found[f"{x}_high"][1] for x in ("iqm", "mean")])
    np.testing.assert_allclose(np.mean(held, axis=0), level, atol=3.5 * np.sqrt(0.0475 / studies))
