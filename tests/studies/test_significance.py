"""The board's tests, against exact ones and on resampled differences between real policies."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import stats

import bayes_oasm as bo
from bayes_oasm.studies.significance import MARGIN, Sample, holm

VALUES = st.floats(-2, 2) | st.sampled_from([0.0, 0.1, 0.1 + 2e-17, MARGIN, 1e-16])


def too_many(rate, tries):
    """Return a count of false verdicts that a test of that rate exceeds once in 1,000 times."""
    return stats.binom.ppf(0.999, tries, rate)


@pytest.mark.parametrize(("hits", "runs"), [(0, 12), (1, 30), (5, 30), (40, 50), (3, 400)])
def test_on_zeros_and_ones_the_interval_is_clopper_and_pearsons_or_students(hits, runs):
    values = 1.0 * (np.arange(runs) < hits)
    exact = stats.binomtest(hits, runs).proportion_ci()
    student = stats.ttest_1samp(values, 0).confidence_interval() if hits else exact
    widest = min(exact.low, student.low), max(exact.high, student.high)
    assert Sample(values, 0, 1).interval() == pytest.approx(widest, rel=0.01, abs=1e-9)


def test_the_p_value_is_the_tail_of_a_randomly_weighted_mean():
    random = np.random.default_rng(0)
    values = random.normal(0.12, 0.1, 30)
    weights = random.dirichlet(np.ones(31), 200_000)
    expected = 2 * np.mean(weights @ np.append(values, -0.9) <= 0)
    assert Sample(values, -0.9, 1).p_value() == pytest.approx(expected, rel=0.06)
    assert Sample(-values, -1, 0.9).p_value() == pytest.approx(expected, rel=0.06)
    assert expected > 1000 * stats.ttest_1samp(values, 0).pvalue


def test_runs_without_a_spread_or_a_result():
    assert Sample(np.zeros(5), -1, 1).p_value() == 1
    assert Sample(np.zeros(99), -1, 1).p_equal() == pytest.approx((1 - MARGIN) ** 99, rel=0.1)
    assert Sample(np.ones(3), 0, 1).p_value() == 0.25  # the sign test's
    for values in ([0.5], [0.5, np.nan, 0.4]):
        sample = Sample(np.array(values), -1, 1)
        found = sample.p_value(), sample.p_equal(), sample.more_runs(1), *sample.interval()
        assert np.isnan(found).all()


@settings(max_examples=300)
@given(st.lists(VALUES, min_size=1, max_size=3), st.integers(2, 60), VALUES, VALUES)
@example([0.1], 3, 0.1, 0.1)  # whose mean rounds to more than 0.1
def test_an_interval_holds_its_mean_however_few_values_there_are(values, runs, least, most):
    sample = Sample(np.resize(values, runs), least, most)
    low, high = sample.interval()
    assert low - 1e-9 <= sample.mean <= high + 1e-9
    assert 0 <= sample.p_value() <= 1
    assert 0 <= sample.p_equal() <= 1
    assert sample.more_runs(3) > 0


def test_holms_rule():
    adjusted = holm(np.array([0.04, 0.01, np.nan, 0.011, 0.6]))
    np.testing.assert_allclose(adjusted, [0.12, 0.05, np.nan, 0.05, 1])


@pytest.mark.parametrize("runs", [3, 10, 100])
def test_the_rate_holds_where_no_run_can_get_stuck(runs):
    studies = np.random.default_rng(1).normal(size=(1000, runs))
    p_values = np.array([Sample(one, 0, 0).p_value() for one in studies])
    assert np.sum(p_values < 0.05) <= too_many(0.05, 1000)


@pytest.mark.parametrize("mean", [0.0, 0.1])
def test_more_runs_give_about_the_promised_power(mean):
    random = np.random.default_rng(2)
    values = mean + 0.2 * stats.zscore(random.normal(size=20))
    runs = 20 + Sample(values, -1, 1).more_runs(tests=6)
    again = [Sample(one, -1, 1) for one in random.choice(values, (400, runs))]
    decided = [min(one.p_value(), one.p_equal()) < 0.05 / 6 for one in again]
    assert 0.6 < np.mean(decided) < 0.9  # both ends of the margin may fail, and so it is rough


@pytest.fixture(scope="module")
def real_differences():
    """Return the lead in score of a LinOASM that explores too little, and the other's score."""
    policies = {"safe": bo.LinOASM(1.0), "risky": bo.LinOASM(0.25), "floor": bo.variants.uniform()}
    data = bo.compare(bo.suite()["sparse-features"], policies, 1000, 500, 5, progress=False).data
    safe, risky, floor = (data["oracle_reward"] - data["reward"]).sum("episode").values.T
    return (safe - risky) / floor.mean(), 1 - safe.mean() / floor.mean()


@pytest.mark.slow
@pytest.mark.parametrize(("runs", "rate"), [(10, 0.05), (30, 0.05), (30, 0.002), (300, 0.002)])
def test_false_verdicts_on_real_differences_stay_within_the_rate(real_differences, runs, rate):
    leads, score = real_differences
    assert 0.01 < np.mean(leads < -0.2) < 0.1  # the runs that got stuck
    tries = 4000
    studies = np.random.default_rng(3).choice(leads - leads.mean(), (tries, runs))
    differs = [Sample(one, -score, score).p_value() < rate for one in studies]
    equal = [Sample(one - MARGIN, -score, score).p_equal() < rate for one in studies]
    assert max(sum(differs), sum(equal)) <= too_many(rate, tries)
    by_student = stats.ttest_1samp(studies, 0, axis=1).pvalue < rate
    assert by_student.sum() > too_many(rate, tries)


@pytest.mark.slow
def test_hundreds_of_runs_decide_on_real_differences(real_differences):
    leads, score = real_differences
    studies = np.random.default_rng(4).choice(leads - leads.mean(), (200, 300))
    assert np.mean([Sample(x, -score, score).p_equal() < 0.01 for x in studies]) > 0.9
    assert np.mean([Sample(x - MARGIN, -score, score).p_value() < 0.01 for x in studies]) > 0.9
