"""The tables against the same figures computed in NumPy."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import bayes_oasm as bo
from bayes_oasm.calibration.calibrate import findings_of
from bayes_oasm.calibration.report import summary
from tests import reference
from tests.calibration.bands import share_inside
from tests.problems import BUDGET, ITEMS, changed, small_problem

LEVEL, BOUND, EPISODES = 0.9, 0.8, [2, 9, 40]


@pytest.fixture(scope="module")
def report(results):
    return bo.calibrate(results, [LEVEL, 0.5], norm_bound=BOUND, episodes=EPISODES, progress=False)


@pytest.fixture(scope="module")
def by_hand(results):
    """Errors and half widths as (run, episode, item), for the policy with a penalty of 4."""
    data = results.data.sel(policy="lin")
    features, chance, theta = (
        data["features"].values,
        data["chance"][0].values,
        data["theta"][0].values,
    )
    found = {name: np.empty((4, 5, 40, ITEMS)) for name in ("tuned", "theory", "laplace")}
    picked = np.zeros((5, 40, ITEMS), bool)
    settings = {"norm_bound": BOUND, "regularization": 4.0, "horizon": 41, "delta": 1 - LEVEL}
    for r, e in np.ndindex(5, 40):
        items, states = (data[name].values[r, : e + 1].ravel() for name in ("item", "state"))
        seen, picked[r, e, items] = features[items], True
        mode = reference.mle(seen, states, 4.0)
        norm, std = (
            np.sqrt(np.diag(features @ np.linalg.solve(matrix, features.T)))
            for matrix in (reference.gram(seen, 4.0), reference.hessian(mode, seen, 4.0))
        )
        theory = reference.theory_radius(e + 2, 1, budget=BUDGET, features=features, **settings)
        for name, centre, rho in (
            ("tuned", mode, 0.1 * np.log((e + 2) * BUDGET + 1)),
            ("theory", reference.projection(mode, seen, 4.0, BOUND), theory),
        ):
            middle = expit(features @ centre)
            found[name][:, r, e] = (
                middle - rho * norm,
                middle + rho * norm,
                abs(middle - chance),
                norm,
            )
        low, high = stats.norm.interval(LEVEL, features @ mode, std)
        found["laplace"][:2, r, e] = expit(low), expit(high)
    return found, picked, expit(features @ theta)


@pytest.mark.parametrize("method", ["tuned", "theory", "laplace"])
def test_coverage_and_width(report, by_hand, method):
    found, picked, chance = by_hand
    low, high = found[method][:2]
    inside, at = (low <= chance) & (chance <= high), np.array(EPISODES) - 1
    expected = {
        "coverage": inside.mean(axis=2),
        "picked_coverage": inside.mean(axis=2, where=picked),
        "simultaneous": np.minimum.accumulate(inside.all(axis=2), axis=1),
        "width": (high.clip(0, 1) - low.clip(0, 1)).mean(axis=2),
    }
    rows = report.table().query(f"policy == 'lin' and method == '{method}' and level == {LEVEL}")
    assert rows["episode"].tolist() == EPISODES
    for name, values in expected.items():
        np.testing.assert_allclose(rows[name], values[:, at].mean(axis=0), atol=1e-5)
        np.testing.assert_allclose(rows[f"{name}_se"], stats.sem(values[:, at] * 1.0), atol=1e-5)
    np.testing.assert_allclose(rows["uncut_width"], (high - low).mean(axis=(0, 2))[at], rtol=1e-4)


def test_needed_rho(report, by_hand):
    rows, at = (
        report.table("radii").query(f"policy == 'lin' and level == {LEVEL}"),
        np.array(EPISODES) - 1,
    )
    for method, column in (("tuned", "needed"), ("theory", "needed_projected")):
        low, high, error, norm = by_hand[0][method]
        needed = np.maximum.accumulate((error / norm).max(axis=2), axis=1)[:, at].mean(axis=0)
        rho = ((high - low) / 2 / norm)[0, at, 0]
        np.testing.assert_allclose(rows[column], needed, rtol=1e-4)
        np.testing.assert_allclose(rows[f"{method}_ratio"], rho / needed, rtol=1e-4)
    assert not np.allclose(rows["needed"], rows["needed_projected"])


@pytest.mark.slow
def test_simultaneous_coverage_sees_misses_between_the_listed_episodes():
    problem = small_problem(states=bo.PriorStates())
    results = bo.compare(problem, {"ts": bo.Thompson()}, 40, 30, progress=False)
    few, every = (
        bo.calibrate(results, 0.99, methods="laplace", episodes=listed, progress=False).table()
        for listed in (40, range(1, 41))
    )
    assert 0 < few["simultaneous"].item() == every["simultaneous"].iloc[-1] < 1


def test_the_diagnostics_of_sound_fits_are_those_of_nearly_independent_draws(report):
    """ArviZ's two major versions differ in their defaults and signs, and these must not."""
    rows, draws = report.diagnostics(), 4 * 150
    assert rows["r_hat"].between(1, 1.1).all()
    assert rows[["ess_bulk", "ess_tail"]].stack().between(draws / 8, draws).all()
    np.testing.assert_allclose(rows["mcse"], rows["ess_bulk"] ** -0.5, rtol=0.3)
    assert rows["bfmi"].between(0.5, 2).all()
    assert (rows["pareto_k"] < 0.7).all()


def test_nuts_stops_halfway_only_with_enough_draws_for_the_tails(results):
    """The draws are nearly independent, so their effective number shows how many were taken."""

    def effective(level):
        options = {"methods": "mcmc", "policies": "lin", "episodes": EPISODES, "progress": False}
        return bo.calibrate(results, level, **options).diagnostics()["ess_bulk"].mean()

    assert 1.5 < effective(0.99) / effective(0.9) < 3


def test_an_s_below_the_true_norm_voids_the_promise(report):
    table = report.table()
    void = table["flag"].str.contains("promise is void")
    assert void.equals(table["method"].isin(["theory", "mixture"]))
    assert "S = 0.8 (as given)" in report.verdict()


def test_the_summary_has_a_row_per_interval_and_a_short_verdict(report):
    table, note, verdict = summary(findings_of(report)).text().split("\n\n")
    rows = [re.split(r"\s{3,}", line) for line in table.splitlines()[1:]]
    methods = ["theory", "tuned", "laplace", "mcmc", "mixture"]
    assert [row[:2] for row in rows] == [[x, level] for x in methods for level in ("50%", "90%")]
    tuned = report.table().query("method == 'tuned' and episode == 40")["coverage"]
    assert rows[3][2] == f"{tuned.min():.0%} to {tuned.max():.0%}"
    assert rows[0][-1] == "3 of 3"
    assert "promise is void" in " ".join(verdict.split())
    assert len(f"{note}\n{verdict}".splitlines()) <= 12


def test_the_summary_hides_no_policys_failure(report):
    found = findings_of(report)
    table = found.tables["intervals"].assign(coverage=0.96, coverage_se=0.01, flag="")
    table = table.assign(simultaneous=1.0)

    def printed():
        planted = replace(found, tables=found.tables | {"intervals": table})
        return " ".join(summary(planted).text().split())

    assert "no interval is below its level" in printed()
    one = table.eval(f"policy == 'ts' and method == 'mcmc' and level == {LEVEL}")
    table.loc[one, ["coverage", "flag"]] = 0.4, "stuck"
    assert re.search(r"mcmc 90% 40% to 96% .* 1 of 3 mixture", printed())
    assert "mcmc on 1 of 3 histories (at worst 40% for 90%, on ts)" in printed()
    assert "mcmc for ts: stuck" in printed()


def test_reliability(results, report):
    data = results.data.sel(policy="ts")
    predicted, hit = data["predicted"].values.ravel(), data["state"].values.ravel()
    bins = np.linspace(0, 1, 11)
    expected = stats.binned_statistic(predicted, [predicted, hit], bins=bins).statistic
    rows = report.table("reliability").query("policy == 'ts'")
    np.testing.assert_allclose(
        rows[["predicted", "observed"]].T, expected[:, ~np.isnan(expected[0])]
    )
    assert rows["picks"].sum() == hit.size


def test_choosing_policies_methods_or_levels_changes_no_figure(results, report):
    options = {"norm_bound": BOUND, "episodes": EPISODES, "policies": "ts", "methods": ["mcmc"]}
    part = bo.calibrate(results, LEVEL, progress=False, **options).table()
    whole = report.table().query(f"policy == 'ts' and method == 'mcmc' and level == {LEVEL}")
    assert part.equals(whole.reset_index(drop=True))


@pytest.mark.parametrize("kind", ["intervals", "levels", "radii", "reliability"])
def test_plots_draw_each_policy_in_its_colour(results, report, kind):
    figure = report.plot(kind, policies=["oasm"], level=0.5)
    figure.draw_without_rendering()
    colours = {line.get_color() for line in figure.axes[0].lines}
    assert colours - {"k"} == {results.plot().lines[2].get_color()}


@pytest.mark.slow
def test_one_run_of_one_episode():
    results = bo.compare(
        small_problem(states=bo.PriorStates()), {"a": bo.OASM()}, 1, 1, progress=False
    )
    report = bo.calibrate(results, progress=False)
    table = report.table()
    assert table["method"].tolist() == ["theory", "tuned", "laplace", "mcmc", "mixture"]
    assert table[["coverage", "simultaneous", "width"]].stack().between(0, 1).all()
    assert table["coverage_se"].isna().all()
    assert share_inside(report.table("ranks"), 1) > 0.998
    assert "nan" not in report.verdict()
    for kind in ("intervals", "levels", "radii", "ranks", "reliability"):
        report.plot(kind).draw_without_rendering()


@pytest.mark.parametrize("columns", [[0, 0, 0], [1, 0, 1], [30, 30, 30]])
@pytest.mark.filterwarnings("ignore::bayes_oasm.DataWarning")
def test_awkward_features_give_a_table_without_nan(columns):
    features = small_problem().features[:, [0, 1, 0]] * columns
    results = bo.compare(small_problem(features=features), {"a": bo.OASM()}, 40, 2, progress=False)
    report = bo.calibrate(results, episodes=[1, 40], draws=150, progress=False)
    table = report.table()
    assert table[["coverage", "simultaneous", "width"]].stack().between(0, 1).all()
    assert (table.query("method in ('theory', 'mixture')")["coverage"] == 1).all()
    if not any(columns):  # the Laplace fit is then exact, and its weights have no tail
        assert (report.diagnostics()["pareto_k"] < 0).all()
    assert "nan" not in report.verdict()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": 95}, "level must be strictly between 0 and 1"),
        ({"level": [0.5, 0]}, "level must be strictly between 0 and 1"),
        ({"level": []}, "level is empty"),
        ({"methods": ["nuts"]}, "methods: there is no 'nuts'"),
        ({"policies": "TS"}, "policies: there is no 'TS'"),
        ({"episodes": [0]}, "episodes must be .* from 1 to 40"),
        ({"norm_bound": 0}, "norm_bound must be above 0"),
        ({"results": "results.nc"}, "results must come from"),
    ],
)
def test_bad_arguments_are_refused(results, options, message):
    with pytest.raises(ValueError, match=message):
        bo.calibrate(**{"results": results} | options)


def test_what_is_not_there_gets_a_clear_error(results, report):
    blind = changed(results, data=results.data.drop_vars(["theta", "chance"]))
    with pytest.raises(ValueError, match="no true chances"):
        bo.calibrate(blind)
    with pytest.raises(ValueError, match="PriorStates"):
        report.plot("ranks")
    with pytest.raises(ValueError, match="kind must be one of"):
        report.plot("theorem")
