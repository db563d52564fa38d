import numpy as np
import pytest
from matplotlib import pyplot as plt
from scipy import integrate, stats
from scipy.special import expit, logit

import bayes_oasm as bo
from bayes_oasm.posterior.checks import Groups, evidence_for_offsets
from tests.posterior.logs import FEATURES, uniform_log
from tests.problems import small_problem

NOISE = np.random.default_rng(1).normal(size=1000)
MISFITS = {
    "items": lambda item, **_: NOISE[item],
    "dependence": lambda episode, **_: 1.5 * NOISE[episode],
    "picks": lambda pick, **_: 0.6 * (1 - pick),
    "drift": lambda item, episode, **_: FEATURES[item, 0] * (episode / 100 - 2) * 1.5,
}


def failed(table):
    return table.index[~table["passed"]].tolist()


def test_a_right_model_passes():
    table = bo.fit(uniform_log(), FEATURES).check()
    assert table.index.tolist() == ["items", "dependence", "picks", "drift", "prior", "draws"]
    assert table["passed"].all()
    assert table["tested"].all()


@pytest.mark.parametrize(
    ("kind", "cure"),
    [("items", "effect"), ("dependence", "type"), ("picks", "Adaptive"), ("drift", "forgetting")],
)
def test_each_misfit_fails_its_own_check_alone(kind, cure):
    table = bo.fit(uniform_log(offset=MISFITS[kind]), FEATURES).check()
    assert failed(table) == [kind]
    assert cure in table.loc[kind, "finding"]


def test_tastes_that_cancel_over_the_items_are_dependence():
    log = uniform_log(offset=lambda item, episode, **_: 5 * NOISE[episode] * FEATURES[item, 1])
    finding = bo.fit(log, FEATURES).check().loc["dependence", "finding"]
    assert "weighted by likeness in feature 1" in finding


def test_a_missing_intercept_is_named():
    table = bo.fit(uniform_log(40, offset=lambda **_: -2.0), FEATURES, intercept=False).check()
    assert failed(table) == ["items"]
    assert "intercept" in table.loc["items", "finding"]


def test_a_narrow_prior_conflicts():
    log = uniform_log(theta=np.array([3.0, -3.0, 2.0]))
    assert "prior" in failed(bo.fit(log, FEATURES, bo.Laplace(prior_scale=0.3)).check())
    assert not failed(bo.fit(log, FEATURES, bo.Laplace(prior_scale=3.0)).check())


def test_what_a_log_cannot_show_is_not_tested():
    fitted = bo.fit(uniform_log().drop(columns="episode"), FEATURES)
    table = fitted.check()
    assert table.index[~table["tested"]].tolist() == ["dependence", "picks"]
    with pytest.raises(ValueError, match="no episode has two answers"):
        fitted.plot("picks")
    assert bo.fit(uniform_log()[:1], FEATURES).check()["passed"].all()


@pytest.mark.parametrize(("count", "hits", "chance"), [(3, 3, 0.1), (50, 0, 0.2), (9000, 70, 0.01)])
def test_the_bayes_factor_is_that_of_quadrature(count, hits, chance):
    def ratio(offset, scale):
        rival = stats.binom.logpmf(hits, count, expit(logit(chance) + offset))
        return np.exp(rival - stats.binom.logpmf(hits, count, chance)) * stats.norm.pdf(
            offset, 0, scale
        )

    scales = 0.03, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2
    exact = np.mean([integrate.quad(ratio, -9 * s, 9 * s, (s,), points=[0])[0] for s in scales])
    found = evidence_for_offsets(Groups(*np.array([[count], [hits], [count * chance]], float)))
    assert found.log_factor == pytest.approx(np.log(exact), abs=0.01)


def test_the_items_plot_shows_the_hit_rates():
    log = uniform_log(600, offset=MISFITS["items"])
    figure = bo.fit(log, FEATURES).plot("items")
    rates = log.groupby("item")["state"].agg(["mean", "size"]).query("size >= 30")["mean"]
    np.testing.assert_allclose(
        np.sort(figure.axes[0].collections[1].get_offsets()[:, 1]), np.sort(rates)
    )
    plt.close(figure)


@pytest.mark.slow
def test_false_alarms_are_rare_when_picks_follow_the_answers():
    policies = {"ts": bo.Thompson(), "oasm": bo.OASM()}
    results = bo.compare(small_problem(states=bo.PriorStates()), policies, 150, 60, progress=False)
    for policy in policies:
        tables = [results.check(policy, run, using=bo.Laplace(), chains=1) for run in range(60)]
        assert sum(~table["passed"] for table in tables).max() <= stats.binom.ppf(0.9, 60, 0.05)


@pytest.mark.slow
def test_the_logistic_model_fails_on_real_ratings_and_the_hierarchical_one_mends_it(real_data):
    problem = bo.datasets.ratings(real_data / "movietweetings-100k")
    results = bo.compare(problem, {"ts": bo.Thompson()}, 500, 1, progress=False)
    assert {"items", "dependence"} <= set(failed(results.check("ts")))
    with pytest.warns(bo.NumericalWarning, match="not converged"):  # one short chain
        typed = results.fit("ts", using=bo.Hierarchical(), chains=1, draws=200)
    assert set(failed(typed.check())) <= {"prior", "draws"}  # which do not test its predictions
    table = results.fit("ts").compare({"types": typed})
    assert table.loc["logistic", "difference"] < -10 * table.loc["logistic", "difference_se"]
