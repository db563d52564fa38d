"""Intervals keep their promises, and the checks notice planted faults."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy.special import expit

import bayes_oasm as bo
from tests.calibration.bands import share_inside
from tests.problems import BUDGET, ITEMS, changed, small_problem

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


def test_the_band_of_the_ranks_is_simultaneous(report):
    assert 0.998 < share_inside(report.table("ranks"), RUNS) < 0.9997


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
    assert "the policy's chain on it" in report.verdict()


def refitted(results, inference, runs=100):
    """Return the first runs' picks, as if a policy with that inference had made them."""
    data = results.data.isel(run=slice(runs))
    return changed(results, data=data, policies={"it": bo.Thompson(inference)})


class Halved(bo.Laplace):
    def belief(self, fit, features, observations):
        return bo.GaussianBelief(features, observations, bo.Gaussian(fit.mode, fit.root / 2))


def test_a_halved_posterior_scale_is_flagged(drawn):
    report = calibrate(refitted(drawn, Halved()), methods="own")
    table, ranks = report.table(), report.table("ranks")
    assert (table["coverage"] < 0.8).all()
    assert table["flag"].str.contains("ranks are not uniform").all()
    assert set(ranks.loc[ranks["outside"], "source"]) == {"own"}


def deceptive(features, item, n_items):
    """A model that defeats both fits, and that no answer tells anything about.

    A tiny bump makes the Laplace fit of `wide` ten times too narrow, so its importance weights have
    a tail of shape 1 - 1/100. No chain crosses between the two modes of `split`.
    """
    wide = numpyro.sample("wide", dist.Normal(0, 10))
    numpyro.factor("bump", 0.99 * 0.3**2 * jnp.exp(-((wide / 0.3) ** 2) / 2))
    split = numpyro.sample("split", dist.Normal())
    numpyro.factor("modes", -50 * (split**2 - 1) ** 2)
    return 0 * features[:, 0]


@pytest.fixture(scope="module")
def deceived(drawn):
    methods = ["tuned", "laplace", "mcmc"]
    return calibrate(refitted(drawn, bo.NUTS(model=deceptive), 6), methods=methods, draws=1000)


def test_a_laplace_fit_far_too_narrow_fails_pareto_k_and_only_its_rows_are_flagged(deceived):
    table = deceived.table()
    assert table["flag"].str.contains("Pareto k").equals(table["method"] == "laplace")
    np.testing.assert_allclose(deceived.diagnostics()["pareto_k"], 0.9, atol=0.2)
    assert "Diagnostics FAIL" in deceived.verdict()


def test_stuck_chains_are_flagged_beside_their_coverage(deceived):
    table = deceived.table()
    assert table["flag"].str.contains("stuck").equals(table["method"] == "mcmc")
    assert (deceived.diagnostics()["r_hat"] > 1.3).all()


class Stuck(bo.Laplace):
    """A chain that never leaves the mode."""

    def belief(self, fit, features, observations):
        return bo.DrawsBelief(features, observations, jnp.tile(fit.mode, (16, 1)))


def test_a_policys_stuck_chain_is_flagged(drawn):
    report = calibrate(refitted(drawn, Stuck()), methods="own")
    ranks = report.table("ranks")
    assert set(ranks.loc[ranks["outside"], "source"]) == {"own"}
    assert "calibration FAILS" in report.verdict()


def test_the_replayed_chain_is_the_one_that_made_the_picks(drawn):
    problem, first = small_problem(), changed(drawn, data=drawn.data.isel(run=[0]))
    agent, widths = bo.Agent(problem.features, problem.objective, BUDGET, drawn.policies["it"]), []
    picks = (first.data[name].values[0, 0] for name in ("item", "state"))
    for items, states in zip(*picks, strict=True):
        episode = agent.start()
        widths.append(episode.explain().eval("high - low").mean())
        for item, state in zip(items, states, strict=True):
            assert episode.ask() == item
            episode.tell(item, state)
        episode.finish()
    replayed = calibrate(first, methods="own", episodes=range(1, 12)).table()
    np.testing.assert_allclose(replayed["width"], widths[1:], rtol=1e-6)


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
