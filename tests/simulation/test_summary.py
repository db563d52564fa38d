import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import bayes_oasm as bo
from tests.problems import small_problem


def test_summary_matches_scipy(results):
    summary = results.summary(baseline="ts")
    rewards, oracle = results.data["reward"].values, results.data["oracle_reward"].values
    returns, regrets = rewards.mean(axis=2), (oracle - rewards).sum(axis=2)
    assert summary.index.tolist() == ["lin", "ts", "oasm"]
    for column, values in (("per_step_return", returns), ("regret", regrets)):
        np.testing.assert_allclose(summary[column], values.mean(axis=1))
        np.testing.assert_allclose(summary[f"{column}_se"], stats.sem(values, axis=1))
    interval = stats.ttest_rel(returns[2], returns[1]).confidence_interval()
    row = summary.loc["oasm"]
    np.testing.assert_allclose(row[["difference_low", "difference_high"]], interval)
    assert row["difference_se"] == pytest.approx(stats.sem(returns[2] - returns[1]))
    assert row["oracle_return"] == pytest.approx(oracle.mean())
    assert summary.loc["ts", "difference"] == 0
    assert (summary["seconds"] > 0).all()
    assert "difference" not in results.summary()


def test_one_run_of_one_episode_has_no_error_bars():
    results = bo.compare(small_problem(), {"_a$x^": bo.OASM()}, 1, 1, progress=False)
    row = results.summary("_a$x^").iloc[0]
    assert np.isnan(row["regret_se"])
    assert np.isfinite(row["regret"])
    ax = results.plot(ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    assert not ax.collections
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [r"_a\$x^"]


@pytest.mark.parametrize(
    ("metric", "column"), [("regret", "regret"), ("return", "per_step_return")]
)
def test_curves_and_bands_end_at_the_summary(results, metric, column):
    ax, row = results.plot(metric, ax=Figure().subplots()), results.summary().loc["ts"]
    assert ax.lines[1].get_ydata()[-1] == pytest.approx(row[column])
    corners = ax.collections[1].get_paths()[0].vertices
    top = corners[corners[:, 0] == 40, 1].max()
    assert top == pytest.approx(row[column] + stats.t.ppf(0.975, 4) * row[f"{column}_se"])
    assert ("oracle" in [line.get_label() for line in ax.lines]) == (metric == "return")


def test_a_policy_keeps_its_colour(results):
    assert (
        results.plot(policies=["oasm"]).lines[0].get_color() == results.plot().lines[2].get_color()
    )


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda r: r.summary("TS"), "baseline: there is no policy 'TS'"),
        (lambda r: r.plot("loss"), "metric: there is no metric 'loss'"),
        (lambda r: r.plot(policies=["x"]), "policies: there is no 'x'"),
        (lambda r: r.posterior("x"), "policy: there is no policy 'x'"),
        (lambda r: r.posterior("ts", episode=41), "episode must be .* from 0 to 40"),
        (lambda r: r.posterior("ts", run=-1), "run must be .* from 0 to 4"),
        (lambda r: r.posterior("ts", using="nuts"), "using must be"),
        (lambda r: r.posterior("ts", draws=10**12), "from 1 to 1000000"),
    ],
)
def test_bad_arguments_are_refused(results, use, message):
    with pytest.raises(ValueError, match=message):
        use(results)
