"""Intervals keep their promises, and the checks notice planted faults."""

import dataclasses

import numpy as np
import pytest
from bayes_oasm._calibration.replay import Replay
from bayes_oasm._calibration.subject import Subject
from bayes_oasm._inference.evidence import Evidence
from bayes_oasm._inference.rows import Rows
from jax.tree_util import Partial
from scipy.special import expit

import bayes_oasm as bo
from bayes_oasm._base.pytree import pytree
from bayes_oasm._base.random import RunKeys
from bayes_oasm._calibration import sampling, trial
from bayes_oasm._inference import choices
from bayes_oasm._inference.nuts import NutsInference
from tests import reference
from tests.problems import ITEMS, small_problem

pytestmark = pytest.mark.slow

RUNS, LEVELS = 200, [0.5, 0.8, 0.95]


def compare(states, policy, runs=RUNS, episodes=12):
    return bo.compare(small_problem(states=states), {"it": policy}, episodes, runs, progress=False)


def calibrate(results, level=0.95, **options):
    return bo.calibrate(results, level, progress=False, **{"episodes": [2, 12]} | options)


@pytest.fixture(scope="module")
def drawn():
    return compare(bo.PriorStates(), bo.Thompson(bo.NUTS()))


@pytest.fixture(scope="module")
def report(drawn):
    return calibrate(drawn, LEVELS)


def test_mcmc_covers_at_its_level_under_the_prior(report):
    rows = report.table().query("method == 'mcmc'")
    assert len(rows) == 6
    for name in ("coverage", "picked_coverage"):
        assert (abs(rows[name] - rows["level"]) < 3.5 * rows[f"{name}_se"]).all()
    assert (rows["coverage_se"] < 0.025).all()


def test_a_right_posterior_raises_no_flag(report):
    assert set(report.table("ranks")["source"]) == {"laplace", "mcmc", "chain"}
    assert not report.table("ranks")["outside"].any()
    assert set(report.table()["flag"]) == set(report.diagnostics()["flag"]) == {""}
    assert "calibration passes" in report.verdict()
    assert len(report.plot("ranks").axes) == 9


@pytest.mark.parametrize("theta", [None, [2.0, -2.0, 1.0], [0.0, 0.0, 0.0]])
def test_theory_and_mixture_hold_simultaneously(report, theta):
    if theta is not None:
        results = compare(bo.LogisticStates(theta), bo.LinOASM(), 60, 200)
        bound = float(np.linalg.norm(theta)) + 0.5
        options = {"methods": ["theory", "mixture"], "episodes": None, "norm_bound": bound}
        report = calibrate(results, [0.5, 0.95], **options)
    rows = report.table().query("method in ('theory', 'mixture')")
    assert (rows["simultaneous"] >= rows["level"]).all()
    assert rows.query("method == 'mixture'")["width"].min() < 0.9


def test_a_wrong_prior_is_flagged():
    report = calibrate(compare(bo.PriorStates(2.0), bo.Thompson(bo.NUTS()), 100), methods="mcmc")
    assert report.table()["flag"].str.contains("ranks are not uniform").all()
    assert "FAILS" in report.verdict()


def test_a_halved_posterior_scale_is_flagged(drawn, monkeypatch):
    after = Replay.after

    def halved(self, episodes):
        state, observed = after(self, episodes)
        fit = dataclasses.replace(state.fit, root=state.fit.root / 2)
        return dataclasses.replace(state, fit=fit), observed

    monkeypatch.setattr(Replay, "after", halved)
    report = calibrate(drawn, methods=["laplace"])
    table, ranks = report.table(), report.table("ranks")
    assert (table["coverage"] < 0.8).all()
    assert table["flag"].str.contains("ranks are not uniform").all()
    assert set(ranks.loc[ranks["outside"], "source"]) == {"laplace", "chain"}
    assert (report.diagnostics()["pareto_k"] > 0.55).all()


def test_a_laplace_fit_far_too_narrow_fails_pareto_k_and_only_its_rows_are_flagged(monkeypatch):
    laplace = sampling.laplace

    def narrow(density, rows, fit, *rest):
        return laplace(density, rows, dataclasses.replace(fit, root=fit.root / 10), *rest)

    monkeypatch.setattr(sampling, "laplace", narrow)
    report = calibrate(compare(bo.LogisticStates([1, 1, 1]), bo.LinOASM(), 10))
    table = report.table()
    assert table["flag"].str.contains("Pareto k").equals(table["method"] == "laplace")
    assert "Diagnostics FAIL" in report.verdict()


def test_stuck_chains_are_flagged_beside_their_coverage(monkeypatch):
    nuts = sampling.nuts

    def one_is_stuck(*arguments):
        theta, statistics = nuts(*arguments)
        theta, lp = theta.copy(), statistics["lp"].copy()
        theta[0], lp[0] = theta[0, 0], lp[0, 0]
        return sampling.refit.Draws(theta, statistics | {"lp": lp})

    monkeypatch.setattr(sampling, "nuts", one_is_stuck)
    table = calibrate(compare(bo.LogisticStates([1, 1, 1]), bo.LinOASM(), 3)).table()
    assert table["flag"].str.contains("stuck").equals(table["method"] == "mcmc")


@pytree
class StuckNuts(NutsInference):
    def update(self, state, rows, key):
        moved, report = NutsInference.update(self, state, rows, key)
        return dataclasses.replace(moved, window=state.window), report


def test_a_policys_stuck_chain_is_flagged(drawn, monkeypatch):
    monkeypatch.setattr(choices, "NutsInference", StuckNuts)
    report = calibrate(drawn, methods="laplace")
    ranks = report.table("ranks")
    assert set(ranks.loc[ranks["outside"], "source"]) == {"chain"}
    assert "for the policy's chain on it" in report.verdict()


@pytest.mark.usefixtures("x64")
def test_the_replayed_chain_is_the_one_that_made_the_picks(drawn):
    problem, chain = small_problem(), Subject.of(drawn, "it").chain
    for run in range(10):
        items, states = (drawn.data[name].values[0, run] for name in ("item", "state"))
        keys = RunKeys.of(0, run)
        replay = Replay(
            chain,
            Partial(trial._nothing),
            Evidence(problem.features, items.ravel(), states.ravel()),
            3,
            keys,
        )
        for seen in (1, 5, 11):
            belief = chain.belief(
                replay.after(seen)[0], problem.features.T, Rows.of(problem.features)
            )
            index = np.asarray(belief.draw(keys.episode(seen + 1, 3).episode))
            for k in range(3):
                scores = reference.scores(
                    problem.objective, items[seen, :k], states[seen, :k], index
                )
                assert scores[items[seen, k]] == pytest.approx(scores.max())


@pytest.mark.parametrize("noise", [0.0, 1.5])
def test_misfit_is_named_only_when_the_model_is_wrong(noise):
    random = np.random.default_rng(0)
    chance = expit(small_problem().features @ [1.0, -1.0, 0.5] + noise * random.normal(size=ITEMS))
    table = random.permuted(np.linspace(0, 1, 1000)[:, None] < chance, axis=0)
    results = compare(bo.PopulationStates(table), bo.Thompson(), 10, 300)
    report = calibrate(results, methods=["laplace", "theory"], episodes=300)
    laplace, theory = report.table().itertuples()
    assert (laplace.coverage < 0.5) == ("misfit" in laplace.flag) == (noise > 0)
    assert ("Misfit of the model, not the width" in report.verdict()) == (noise > 0)
    assert theory.flag == ""
    assert "norm of the best logistic fit" in report.verdict()
    assert report.table("theorem")["bound"].isna().all()
    if not noise:
        assert report.table("radii")["norm_bound"].item() == pytest.approx(1.5, abs=0.02)
        rows = report.table("reliability").query("picks > 300")
        assert (abs(rows["observed"] - rows["predicted"]) < 0.08).all()


@pytest.mark.parametrize(("norm_bound", "most"), [(None, 4.5), (4.0, 3.0)])
def test_the_mixture_is_near_laplace_and_far_below_equation_21(norm_bound, most):
    results = bo.compare(bo.datasets.synthetic(), {"it": bo.LinOASM()}, 1000, 3, progress=False)
    methods = ["theory", "laplace", "mixture"]
    table = calibrate(results, methods=methods, episodes=1000, norm_bound=norm_bound).table()
    theory, laplace, mixture = table.itertuples()
    assert laplace.width < mixture.width < most * laplace.width
    assert theory.uncut_width > 1000 * mixture.width
