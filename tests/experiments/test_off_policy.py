"""A smaller version of `experiments/off_policy.py`."""

import pytest

from experiments.off_policy import Case, estimates, summary, true_value


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        Case("epsilon-greedy", 3, "wrong"),
        Case("Thompson", 3, "wrong"),
        Case("Thompson", 1, "wrong", "learning"),
    ],
)
def test_weighting_removes_a_wrong_models_bias(case):
    table = summary(estimates(case, 40, 4000, seed=1, draws=2000), true_value(case))
    assert table["bias"]["direct"] > 10 * table["bias_se"]["direct"]
    assert (table["bias"].abs() < 3.5 * table["bias_se"])[["ips", "dr"]].all()
    # Intervals that hold 95% of the time miss more than 6 of 40 with a chance of 0.3%.
    assert (table["logs"] * (1 - table["coverage"]))[1:].max() < 6.5
    assert table["logs"].min() >= 35
