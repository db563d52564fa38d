"""The band that holds all items together, and the intervals of the reliability table."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import bayes_oasm as bo
from bayes_oasm.calibration.intervals import fit_band
from bayes_oasm.posterior.diagnostics import share_of_hits
from tests.problems import ITEMS, changed, small_problem

RUNS = 200


def test_the_multiple_for_independent_items_is_sidaks():
    logits = np.random.default_rng(0).normal(size=(20_000, 30)) * np.arange(30) + 5
    band = fit_band([logits[:, :10], logits[:, 10:]])
    assert band.multiple(0.9) == pytest.approx(stats.norm.ppf((1 + 0.9 ** (1 / 29)) / 2), abs=0.03)
    assert np.ptp(band.bounds(0.9), axis=0)[0] == 0


@pytest.mark.parametrize("repeats", [1, 10])
def test_few_draws_do_not_make_the_band_narrow(repeats):
    random, held, plain = np.random.default_rng(1), [], []
    for _ in range(trials := 2000):
        truth, *draws = random.normal(size=(20, 30))
        band = fit_band([np.repeat(draws, repeats, axis=0)])
        z = np.max(np.abs(truth - band.centre) / band.std)
        held.append(z <= band.multiple(0.9))
        plain.append(z <= np.quantile(band.largest, 0.9))
    assert abs(np.mean(held) - 0.9) < 3.5 * np.sqrt(0.09 / trials)
    assert np.mean(plain) < 0.75


def calibrate(results, level=0.95, **options):
    return bo.calibrate(results, level, progress=False, **{"methods": "band"} | options)


def refitted(results, inference, runs=RUNS):
    data = results.data.isel(run=slice(runs))
    return changed(results, data=data, policies={"it": bo.Thompson(inference)})


@pytest.fixture(scope="module")
def drawn():
    problem = small_problem(states=bo.PriorStates())
    return bo.compare(problem, {"it": bo.Thompson()}, 12, RUNS, progress=False)


@pytest.mark.slow
def test_the_band_holds_all_items_together_under_the_prior(drawn):
    report = calibrate(drawn, [0.5, 0.8, 0.95], methods=["mcmc", "band"], episodes=12)
    band, mcmc = (report.table().query(f"method == '{name}'") for name in ("band", "mcmc"))
    level = band["level"].to_numpy()
    error = np.sqrt(level * (1 - level) / RUNS)
    assert (abs(band["all_inside"] - level) < 3.5 * error).all()
    assert (mcmc["all_inside"] < level - 3.5 * error).all()
    assert band["simultaneous"].equals(band["all_inside"])
    # Scheffe's multiple holds all directions in three dimensions, and 40 items nearly fill them.
    np.testing.assert_allclose(band["multiple"], stats.chi.ppf(level, 3), rtol=0.06)
    assert set(band["flag"]) == {""}
    assert "Equation 21's uncut width is" in report.verdict()
    for kind in ("intervals", "levels"):
        assert "runs with all items inside" in [ax.get_ylabel() for ax in report.plot(kind).axes]


class Independent(bo.Belief):
    def estimate(self):
        return jnp.full(ITEMS, 0.5)

    def draw(self, key, scale=1.0):
        return jax.nn.sigmoid(jax.random.normal(key, (ITEMS,)))


class Mute(bo.Belief):
    def estimate(self):
        return jnp.full(ITEMS, 0.5)


def believing(belief):
    class Mine(bo.Laplace):
        def belief(self, fit, features, observations):
            return belief(features, observations)

    return Mine()


def item_effects(features, item, n_items):
    return numpyro.sample("effect", dist.Normal().expand([n_items]))[item]


@pytest.mark.slow
@pytest.mark.parametrize("inference", [believing(Independent), bo.NUTS(model=item_effects)])
def test_a_users_belief_or_model_has_its_own_band(drawn, inference):
    table = calibrate(refitted(drawn, inference, 4), episodes=1, draws=500).table()
    sidak = stats.norm.ppf((1 + 0.95 ** (1 / ITEMS)) / 2)
    assert table["method"].tolist() == ["band"]
    assert table["multiple"].item() == pytest.approx(sidak, abs=0.1)


@pytest.mark.slow
def test_the_hierarchical_band_is_wider_than_its_own_interval(drawn):
    report = calibrate(refitted(drawn, bo.Hierarchical(), 2), methods=["mcmc", "band"], episodes=12)
    own, band = report.table().itertuples()
    assert (own.method, band.method) == ("own", "band")
    assert 1.96 < band.multiple < 8  # the scales' priors have heavy tails
    assert own.width < band.width < band.multiple / 1.96 * 1.05 * own.width
    assert "band is from draws of the policy's own belief" in report.verdict()


@pytest.mark.slow
def test_a_band_without_enough_draws_is_flagged(drawn):
    members = np.random.default_rng(0).normal(size=(10, 3))
    ensemble = believing(lambda *given: bo.DrawsBelief(*given, members))
    for inference, words in [(ensemble, "10 distinct draws"), (believing(Mute), "is no band")]:
        report = calibrate(refitted(drawn, inference, 2), episodes=1)
        assert words in report.table()["flag"].item()
        assert "nan" not in report.verdict()


@pytest.mark.slow
def test_a_policy_that_started_from_a_log_is_refused():
    warm = bo.warm_start(bo.Thompson(), pd.DataFrame({"item": [0, 1, 2], "state": [1, 0, 1]}))
    results = bo.compare(
        small_problem(), {"cold": bo.Thompson(), "warm": warm}, 2, 2, progress=False
    )
    with pytest.raises(ValueError, match=r"warm cannot be calibrated.*Leave it out with policies="):
        calibrate(results)
    assert set(calibrate(results, methods="tuned", policies="cold").table()["policy"]) == {"cold"}


@pytest.mark.parametrize(
    ("hits", "picks", "independent"),
    [([1, 0], [2, 0], (0.5, 1)), ([0] * 5, [10] * 5, (0, 5)), ([2] * 4, [4] * 4, (2, 4))],
)
def test_a_bin_with_no_spread_counts_each_run_as_one_pick(hits, picks, independent):
    *_, low, high = share_of_hits(np.array(hits), np.array(picks))
    wins, size = independent
    assert low == pytest.approx(stats.beta.ppf(0.025, wins, size - wins + 1) if wins else 0)
    assert high == pytest.approx(stats.beta.ppf(0.975, wins + 1, size - wins))


@pytest.mark.parametrize(("mean_picks", "alike"), [(0.5, 100), (50, 100), (50, 3)])
def test_a_bins_interval_holds_when_a_runs_picks_go_together(mean_picks, alike):
    random, found = np.random.default_rng(2), []
    for _ in range(trials := 1000):
        picks = random.poisson(mean_picks, 20)
        hits = random.binomial(picks, random.beta(0.3 * alike, 0.7 * alike, 20))
        found.append(share_of_hits(hits, picks)[2:])
    low, high = np.transpose(found)
    assert np.mean((low <= 0.3) & (high >= 0.3)) > 0.95 - 3.5 * np.sqrt(0.0475 / trials)
    assert np.mean(high - low) < (0.75 if mean_picks < 1 else 0.3)
