"""The paper's experiments: their rules against plain references, and each command end to end."""

import importlib
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bayes_oasm as bo
from tests import reference
from tests.problems import BUDGET, ITEMS, run, small_problem, with_rewards

pytestmark = pytest.mark.slow

NAMES = ("study", "intervals", "known", "claims", "movies", "faces", "theory")


@pytest.fixture(scope="module")
def scripts():
    with pytest.MonkeyPatch.context() as patch:  # scripts import the modules beside them
        patch.syspath_prepend(Path(__file__).parents[2] / "experiments")
        yield SimpleNamespace(**{name: importlib.import_module(name) for name in NAMES})
    for name in NAMES:
        del sys.modules[name]


@pytest.fixture(scope="module")
def population():
    random = np.random.default_rng(1)
    tastes = random.normal([2, -2, 1], 2, (50, 3))
    features = small_problem().features
    labels = [f"{u}0,{v}0" for u in range(1, 9) for v in range(1, 6)]  # as the faces' regions
    objective = bo.Coverage(random.random((ITEMS, ITEMS)) < 0.15, miss=0.1)  # movies cover movies
    states = bo.PopulationStates(tastes @ features.T > 0.5)
    return bo.Problem(pd.DataFrame(features, labels), objective, BUDGET, states)


@pytest.fixture(scope="module")
def outcome(scripts, population, tmp_path_factory):
    study = scripts.study.Study(3, 20, 0, tmp_path_factory.mktemp("paper"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scripts.study.Study, "compare", stand_ins)
        return scripts.claims.play(study, "small", population, headline=True)


def stand_ins(study, problem, policies):
    """Play epsilon-greedy under every name, for tests that read only the picks and the users."""
    cheap = dict.fromkeys(policies, bo.EpsilonGreedy(0.2))
    return bo.compare(problem, cheap, study.episodes, study.runs, study.seed, progress=False)


def verdicts(claims):
    return [claim.verdict for claim in claims]


def planted(scripts, early=50.0, **levels):
    """Return an outcome whose rewards are the given levels, plus noise that policies share."""
    claims, noise = scripts.claims, np.random.default_rng(0).normal(0, 0.1, (10, 3000))
    names = {"lin": "LinOASM", "oasm": "OASM", "eps": "epsilon-greedy", "oracle": "oracle"}
    names |= {"chances": claims.CHANCES, "theory": "LinOASM, theory"}
    names |= {f"nudge{i}": name for i, name in enumerate(claims.nudged(BUDGET))}
    rewards = {names[key]: level + noise for key, level in levels.items()}
    data = xr.Dataset(coords={"episode": np.arange(1, 3001)})
    return claims.Outcome(small_problem(), data, rewards, early + noise[:, 0])


def test_intervals_agree_with_scipy_and_keep_the_pairing(scripts):
    bottom = np.random.default_rng(0).normal(10, 3, 40)
    top = bottom + np.random.default_rng(1).normal(1, 0.3, 40)
    student = stats.ttest_1samp(top, 0).confidence_interval()
    assert scripts.intervals.mean_of(top) == pytest.approx((top.mean(), *student))
    theirs = stats.bootstrap(
        (top, bottom), lambda a, b: a.mean() / b.mean() - 1, paired=True, method="percentile"
    )
    ours = scripts.intervals.excess(top, bottom)
    assert ours[1:] == pytest.approx(theirs.confidence_interval, abs=0.3 * theirs.standard_error)


@pytest.mark.parametrize(
    ("curve", "episode"), [([5, 6], 1), ([1, 5, 6], 2), ([9, 1, 9, 9], 3), ([9, 9, 1], np.inf)]
)
def test_catching_up_means_staying_there(scripts, curve, episode):
    assert scripts.intervals.catch_up(np.array(curve), 5) == episode


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (0.2, 0.8, "holds"),
        (0.5, 1.5, "undecided"),
        (-1, 2, "undecided"),
        (np.nan, np.nan, "undecided"),
        (-2, -1, "fails"),
        (np.inf, np.inf, "fails"),
    ],
)
def test_a_verdict_needs_the_whole_interval(scripts, low, high, verdict):
    assert scripts.intervals.between(scripts.intervals.Interval(low, low, high), 0, 1) == verdict


def test_any_amount_is_more_than_nothing(scripts):
    assert scripts.intervals.between(scripts.intervals.ratio(np.ones(5), np.zeros(5)), 1) == "holds"


def test_every_claim_can_hold_and_can_fail(scripts):
    claims, nudges = scripts.claims, {f"nudge{i}": 71 for i in range(4)}
    true = planted(scripts, lin=70, oasm=50, eps=60, chances=72, oracle=99, theory=40, **nudges)
    nudges["nudge2"] = 60
    false = planted(scripts, 9, lin=70, oasm=71, eps=72, chances=99, oracle=75, theory=80, **nudges)
    for case, lead, verdict in ((true, 2, "holds"), (false, 1, "fails")):
        covered = {"LinOASM": np.full((10, 200), lead), "OASM": np.ones((10, 200))}
        assert verdicts(claims.judge(case, "items", covered)) == [verdict] * 12


@pytest.mark.parametrize(("idle", "episode", "verdict"), [(5, 29, "holds"), (6, 35, "fails")])
def test_two_orders_of_magnitude_is_thirty_episodes(scripts, idle, episode, verdict):
    lin = np.where(np.arange(3000) < idle, 0, 100)  # its mean reaches 82.5 at idle / 0.175
    claim = scripts.claims.against_baselines(planted(scripts, lin=lin, oasm=82.5, eps=1))[3]
    assert (claim.ours.split()[0], claim.verdict) == (str(episode), verdict)


def test_knowing_the_chances_is_the_plain_greedy_loop(scripts, population):
    chances, expected = np.random.default_rng(0).random(ITEMS), []
    for user in population.states.table:
        items = []
        for _ in range(BUDGET):
            scores = reference.scores(population.objective, items, user[items], chances)
            items.append(scores.argmax())
        expected.append(reference.value(population.objective, items, user[items]))
    np.testing.assert_allclose(scripts.known.greedy_rewards(population, chances), expected)


def test_the_best_fit_is_the_mle_of_all_answers(scripts, population):
    table = population.states.table
    expected = reference.mle(np.tile(population.features, (len(table), 1)), table.ravel())
    np.testing.assert_allclose(scripts.known.best_theta(population), expected, atol=1e-3)


def test_the_control_never_learns(scripts, population):
    data = run(population, scripts.claims.blind())
    with pytest.warns(bo.DataWarning, match="too alike"):  # the penalty holds theta at 0
        fixed = run(population, bo.EpsilonGreedy(0.0, regularization=1e30))
    assert (fixed["predicted"] == 0.5).all()
    np.testing.assert_array_equal(data["item"], fixed["item"])


def test_figure_1b_counts_liked_movies_near_a_liked_pick(scripts, outcome, population):
    covers, counts = population.objective.covers.toarray(), scripts.movies.covered(outcome)
    data = outcome.data.sel(policy="LinOASM", run=1)
    for episode, count in enumerate(counts["LinOASM"][1]):
        likes = population.states.table[data["user"].values[episode]]
        liked_picks = [item for item in data["item"].values[episode] if likes[item]]
        assert count == sum(
            likes[movie] and covers[liked_picks, movie].any() for movie in range(ITEMS)
        )
    assert counts["LinOASM"].any()


def test_known_policies_meet_the_same_users(scripts, outcome, population):
    data, table = outcome.data.sel(policy="OASM"), population.states.table
    users = data["user"].values
    np.testing.assert_array_equal(table[users[..., None], data["item"].values], data["state"])
    rewards = scripts.known.greedy_rewards(population, table.mean(axis=0))
    np.testing.assert_array_equal(outcome.rewards[scripts.claims.CHANCES], rewards[users])


def test_exponents_recover_a_power_law(scripts):
    sizes, luck = np.array([5, 10, 40]), np.random.default_rng(0).uniform(1, 2, (8, 1))
    regret = xr.DataArray(luck * sizes**1.5, {"run": range(8), "features": sizes})
    assert scripts.theory.exponent(regret, "features") == pytest.approx((1.5, 1.5, 1.5))
    assert np.isfinite(scripts.theory.exponent(regret - 17, "features")).all()  # some below 0


def test_indicator_features_keep_the_chances(scripts):
    problem = small_problem()
    same = scripts.theory.with_indicators(problem)
    np.testing.assert_array_equal(same.features, np.eye(ITEMS))
    np.testing.assert_allclose(same.states.theta, problem.features @ [2.0, -2.0, 1.0])


def by_kind(problem, policy):
    if isinstance(policy, bo.LinOASM):
        return 40 if policy.rho == "theory" else 70
    return {bo.OASM: 50, bo.EpsilonGreedy: 75}.get(type(policy), 72)


@pytest.fixture
def command(scripts, population, tmp_path, monkeypatch, capsys):
    """Run a script in which each policy earns `reward(problem, policy)`, and the oracle 100."""
    calls = []

    def run_script(name, *flags, reward=by_kind):
        def compare(study, problem, policies):
            calls.append((study.seed, policies))
            rewards = {name: reward(problem, policy) for name, policy in policies.items()}
            return with_rewards(stand_ins(study, population, ["it"]), rewards, oracle=100)

        monkeypatch.setattr(scripts.study.Study, "compare", compare)
        sizes = ["--runs", "2", "--episodes", "20", "--out", tmp_path]
        getattr(scripts, name).main([str(flag) for flag in (*sizes, *flags)])
        return re.sub(r" \[.*?\]", "", capsys.readouterr().out)  # without the intervals

    monkeypatch.setattr(scripts.movies, "load", lambda *_: population)
    run_script.calls = calls
    return run_script


def row_of(printed, start):
    """Return the cells of the first row that starts so."""
    line = next(line for line in printed.splitlines() if line.startswith(f"| {start}"))
    return [cell.strip() for cell in line.split("|")[1:-1]]


def assert_verdicts_by_kind(printed):
    assert row_of(printed, "LinOASM beats OASM")[2:] == ["+40.0%", "holds"]
    assert row_of(printed, "LinOASM beats epsilon-greedy")[2:] == ["-6.7%", "fails"]
    assert row_of(printed, "LinOASM ends much lower")[2:] == ["30.0%", "holds"]
    assert row_of(printed, "The theory's parameters")[2:] == ["-42.9%", "holds"]
    assert float(row_of(printed, "Bayes-UCB, NUTS")[2]) == 2


def test_movies_prints_verdicts_and_reuses_its_results(command, scripts, tmp_path, monkeypatch):
    printed = command("movies", "ratings.dat", "--penalties", 0.1)
    assert len(re.findall(r"\| (holds|fails|undecided) \|", printed)) == 12
    assert_verdicts_by_kind(printed)
    assert "| 0.100 (covers" in printed
    assert {path.name for path in tmp_path.glob("*.png")} == {"paper-1a.png", "paper-1b.png"}
    command.calls.clear()
    monkeypatch.setattr(scripts.study.Study, "draw", lambda *_: None)
    assert command("movies", "ratings.dat", "--penalties", 0.1, "--reuse") == printed
    assert not command.calls


def test_results_of_another_problem_are_not_reused(scripts, outcome, tmp_path, monkeypatch):
    monkeypatch.setattr(scripts.study.Study, "compare", stand_ins)
    study = scripts.study.Study(2, 10, 0, tmp_path, reuse=True)
    study.play("it", outcome.problem, {"it": bo.OASM()})
    with pytest.raises(ValueError, match="another problem"):
        study.play("it", small_problem(seed=1), {"it": bo.OASM()})


def test_faces_prints_verdicts_and_draws_on_the_boxes(command, population, tmp_path, monkeypatch):
    monkeypatch.setattr(bo.datasets, "faces", lambda *_, **__: population)
    path = tmp_path / "faces.csv"
    path.write_text("width,height,left,top,right,bottom\n" + "100,100,20,30,70,80\n" * 50)
    printed = command("faces", path, "--units")
    assert_verdicts_by_kind(printed)
    assert "facial regions" in printed
    assert {path.name for path in tmp_path.glob("*.png")} == {"paper-2a.png", "paper-2b.png"}


def test_theory_recovers_how_regret_grows_with_every_size(command, tmp_path):
    def reward(problem, policy):
        items, features = problem.features.shape
        return 100 - (items if policy == bo.OASM() else features**1.5)

    printed = command("theory", reward=reward)
    for claim, span, linoasm, oasm in [
        ("polylogarithmic in n", "episode: 20 to 200", "**fails** 1.00", 1),
        ("does not depend on L", "items: 500 to 8,000", "**holds** 0.00", 1),
        ("at most quadratic in d", "features: 5 to 40", "**holds** 1.50", 0),
    ]:
        row = row_of(printed.replace("-0.00", "0.00"), claim)
        assert (row[1], row[3], float(row[5])) == (span, linoasm, oasm)
    assert row_of(printed, "A significant speed-up")[2:] == [f"{10**1.5 / 8000:.1%}", "holds"]
    assert row_of(printed, "Indicator features")[2:] == [f"{40**0.5 - 1:+.1%}", "fails"]
    assert (tmp_path / "paper-theory.png").exists()


@pytest.mark.parametrize(
    ("flags", "cause"), [(["missing.csv"], "missing.csv"), (["x", "--runs", 1], "at least 2")]
)
def test_bad_input_ends_with_a_message(command, capsys, flags, cause):
    with pytest.raises(SystemExit, match="2"):
        command("faces", *flags)
    assert cause in capsys.readouterr().err
