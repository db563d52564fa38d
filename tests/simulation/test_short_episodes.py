"""Results, their fits, their report and their calibration, with skips and short episodes."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_oasm as bo
from tests import reference
from tests.problems import questionnaire
from tests.test_storage import FILES

PROBLEM = questionnaire()


@pytest.fixture(scope="module")
def played():
    return bo.compare(PROBLEM, {"it": bo.LinOASM(rho=0.5)}, 60, 2, progress=False)


def log_of(results, run=0):
    picks = results.data[["item", "state", "answered"]].isel(policy=0, run=run).to_dataframe()
    return picks.reset_index().query("item >= 0").drop(columns=["policy", "run"])


def test_the_summary_counts_picks_skips_and_cost(played):
    log = pd.concat([log_of(played, run) for run in (0, 1)])
    totals = [len(log), np.sum(~log["answered"]), PROBLEM.costs[log["item"]].sum()]
    found = played.summary().loc["it", ["picks", "skips", "cost"]]
    assert (120 * found).tolist() == pytest.approx(totals)
    np.testing.assert_allclose(played.data["chance"][0], pd.DataFrame(PROBLEM.states.table).mean())


def test_a_posterior_has_the_answers_alone_under_their_own_episodes(played):
    log = log_of(played)
    silent = log.groupby("episode")["answered"].any().idxmin()
    answers = log[log["answered"] & (log["episode"] <= silent + 2)]
    assert silent not in set(answers["episode"])
    found = played.posterior("it", int(silent) + 2, using=bo.Laplace(), draws=5000)
    for name in ("episode", "pick", "item"):
        np.testing.assert_array_equal(found.constant_data[name], answers[name])
    mode = reference.mle(PROBLEM.features[answers["item"]], answers["state"])
    np.testing.assert_allclose(found.posterior["theta"].mean(["chain", "draw"]), mode, atol=0.02)


def test_explain_shows_the_weights_and_only_what_could_be_picked(played):
    log = log_of(played)
    skip = log[~log["answered"] & (log["pick"] == 1)].iloc[-1]
    earlier = log[log["episode"] < skip["episode"]]
    counts = (np.bincount(earlier["item"], earlier["answered"] == x, 8) for x in (True, False))
    table = played.explain("it", int(skip["episode"]), pick=2)
    fits = PROBLEM.costs + PROBLEM.costs[skip["item"]] <= 5
    assert set(table.index) == set(np.flatnonzero(fits)) - {skip["item"]}
    np.testing.assert_allclose(
        table["answer_chance"], reference.answer_chances(*counts)[table.index]
    )
    gain = table["miss_gain"] + table["index"] * (table["gain"] - table["miss_gain"])
    np.testing.assert_allclose(table["score"], gain * table["answer_chance"] / table["cost"])
    short = int(log.groupby("episode").size().idxmin())
    with pytest.raises(ValueError, match=f"no pick 4 in episode {short}, which ended after"):
        played.explain("it", short, pick=4)


def test_saved_results_and_fits_keep_them(played, tmp_path):
    played.save(tmp_path / "r.nc")
    for path in (tmp_path / "r.nc", FILES / "results-v5.nc"):
        loaded = bo.load(path)
        xr.testing.assert_allclose(loaded.data, played.data)
        pd.testing.assert_frame_equal(loaded.explain("it", 40, 2), played.explain("it", 40, 2))
    played.fit("it", using=bo.Laplace(), chains=1, draws=50).save(tmp_path / "f.nc")
    answers = log_of(played).query("answered")
    for path in (tmp_path / "f.nc", FILES / "fit-v2.nc"):
        shown = bo.load(path).posterior().constant_data
        np.testing.assert_array_equal(
            [shown["episode"], shown["pick"]], answers[["episode", "pick"]].T
        )
    assert bo.load(FILES / "results-v4.nc").data["answered"].all()


@pytest.mark.slow
def test_a_warm_start_learns_the_skips_and_keeps_them(played, tmp_path):
    policies = {"warm": bo.warm_start(bo.LinOASM(rho=0.5), log_of(played))}
    bo.compare(PROBLEM, policies, 5, 1, progress=False).save(tmp_path / "r.nc")
    results, log = bo.load(tmp_path / "r.nc"), log_of(played)
    counts = (np.bincount(log["item"], log["answered"] == x, 8) for x in (True, False))
    table = results.explain("warm", 1)
    np.testing.assert_allclose(
        table["answer_chance"], reference.answer_chances(*counts)[table.index]
    )
    episodes = results.posterior("warm", using=bo.Laplace()).constant_data["episode"]
    own = log_of(results).query("answered")["episode"]
    np.testing.assert_array_equal(episodes, [*log.query("answered")["episode"] - 60, *own])


@pytest.mark.slow
def test_calibrate_counts_only_answers_and_says_what_that_means(played, tmp_path):
    found = bo.calibrate(
        played, methods=["laplace", "band", "own"], episodes=[1, 60], progress=False
    )
    assert found.table("reliability")["picks"].sum() == played.data["answered"].sum()
    assert found.table()["width"].notna().all()
    coverage = 14 * found.table()["coverage"]  # of 7 items in 2 runs
    np.testing.assert_allclose(coverage, coverage.round())
    needed, estimate = [], found.table("radii")["needed_max"].iloc[-1]
    for run, episode in np.ndindex(2, 60):
        answers = log_of(played, run).query(f"answered and episode <= {episode + 1}")
        seen, features = PROBLEM.features[answers["item"]], PROBLEM.features[:7]
        chances = reference.expit(features @ reference.mle(seen, answers["state"]))
        norms = np.diag(features @ np.linalg.inv(reference.gram(seen, 1)) @ features.T) ** 0.5
        needed.append(np.max(abs(chances - played.data["chance"].values[0, :7]) / norms))
    assert estimate == pytest.approx(max(needed), rel=1e-5)
    for words in ("among the users who answer it", "1 item that nobody answers", "Costs and early"):
        assert words in found.verdict()
    played.report(tmp_path / "r.html", calibration=found)
    page = (tmp_path / "r.html").read_text()
    assert all(words in page for words in ("Skipped", "at most 5 an episode", "at most 4"))
    assert "nan%" not in page
