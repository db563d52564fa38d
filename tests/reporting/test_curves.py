"""The curve of paired differences, and axes that show them."""

import numpy as np
import pytest
from scipy import stats

from tests.problems import changed


def test_the_difference_is_paired_by_run(results):
    ax = results.plot("difference", baseline="ts", policies="oasm")
    returns = results.data["reward"].mean("episode")
    test = stats.ttest_rel(returns.sel(policy="oasm"), returns.sel(policy="ts"))
    band = ax.collections[1].get_paths()[0].vertices
    ends = band[band[:, 0] == 40, 1]
    assert (ends.min(), ends.max()) == pytest.approx(tuple(test.confidence_interval()))
    assert not ax.lines[0].get_ydata().any()
    assert [text.get_text() for text in ax.get_legend().texts] == ["ts (baseline)", "oasm"]
    with pytest.raises(ValueError, match="baseline: there is no policy"):
        results.plot("difference", baseline="best")


@pytest.mark.parametrize("metric", ["return", "difference"])
def test_noisy_first_episodes_do_not_stretch_the_axis(results, metric):
    rewards = 5 + np.array([0, 0.2, 0.4])[:, None, None] + np.zeros((3, 5, 40))
    noise = np.array([1, -1, 0])[:, None] * np.arange(-2, 3) * 5
    rewards[..., 0] += noise
    rewards[..., 1] -= noise
    data = results.data.assign(
        reward=results.data["reward"].copy(data=rewards),
        oracle_reward=0 * results.data["oracle_reward"] + 5.5,
    )
    ax = changed(results, data=data).plot(metric)
    low, high = ax.get_ylim()
    assert high - low < 0.7
    assert all(low < line.get_ydata()[-1] < high for line in ax.lines)
