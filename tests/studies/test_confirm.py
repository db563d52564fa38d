"""From a sweep to the table of tuned policies on fresh seeds."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayes_oasm as bo
from tests.command import main
from tests.studies.studies import SMALL, Before, generated, sweep, write_study

pytestmark = pytest.mark.slow

NAME = r"<b>$a_b$ & 5% \x"
STUDY = {
    "problems": {"one": generated(0), "two": generated(1)},
    "policies": {
        "linoasm": {"rho": [0.03, 0.3, 30]},
        NAME: {"policy": "epsilon-greedy", "epsilon": [1.0, 0.6]},
        "twin": {"policy": "linoasm", "rho": [0.03, 0.3, 30]},
        "ts-laplace": {},
    },
    "episodes": 30,
    "runs": 4,
    "seed": [0, 1],
    "baseline": "linoasm",
}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return sweep(STUDY, tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="module")
def board(found):
    return found.confirm()


def returns_on(problem, policies, seeds, runs):
    """Return each run's per-step return, with that of uniform picks, and the oracle's mean."""
    policies = policies | {"uniform": bo.variants.uniform()}
    each = [
        bo.compare(STUDY["problems"][problem], policies, 30, runs, x, False).data for x in seeds
    ]
    returns = pd.concat([data["reward"].mean("episode").T.to_pandas() for data in each])
    return returns, np.mean([data["oracle_reward"] for data in each])


def test_the_table_is_compare_at_the_best_settings_on_fresh_seeds(found, board):
    table, summary = board.table(), found.summary()
    best = summary.loc[summary.groupby(["problem", "policy"], sort=False)["regret"].idxmin()]
    columns = ["problem", "policy", "rho", "epsilon"]
    pd.testing.assert_frame_equal(table[columns], best[columns].reset_index(drop=True))
    assert (best.query("policy == 'linoasm'")["difference"] == 0).all()
    for problem, rows in table.groupby("problem"):
        base, other, twin, _ = rows.itertuples()
        policies = {"base": bo.LinOASM(base.rho), "other": bo.EpsilonGreedy(other.epsilon)}
        returns, oracle = returns_on(problem, policies, (1_000_000, 1_000_001), runs=4)
        test = stats.ttest_rel(returns["other"], returns["base"])
        assert (other.difference_low, other.difference_high) == pytest.approx(
            tuple(test.confidence_interval())
        )
        scores = (returns - returns["uniform"].mean()) / (oracle - returns["uniform"].mean())
        assert (base.score, other.score) == pytest.approx(tuple(scores.mean()[list(policies)]))
        assert other.score_difference == pytest.approx(other.score - base.score)
        assert other.p_value >= test.pvalue
        assert (base.verdict, twin.verdict) == ("baseline", "equal")
        assert (other.settings, other.at_edge) == ("epsilon=0.6", "lowest epsilon")
        assert base.at_edge == {0.03: "lowest rho", 0.3: ""}[base.rho]
    assert table["p_adjusted"].min() == pytest.approx(6 * table["p_value"].min())
    assert table["more_runs"].notna().equals(table["verdict"] == "undecided")
    ranking, means = board.ranking().set_index("policy"), table.groupby("policy")["score"].mean()
    np.testing.assert_allclose(ranking["score"], means.sort_values(ascending=False))
    assert ranking.eval("score_low < score < score_high").all()
    assert found.confirm(runs=20).ranking().iloc[-1][["policy", "worse"]].tolist() == [NAME, 2]


def test_the_floors_are_not_in_the_family_of_the_other_comparisons(found, board, tmp_path):
    floors = {"variants.uniform": {}, "variants.never_learns": {}}
    wider = sweep(STUDY | {"policies": STUDY["policies"] | floors}, found.out).confirm()
    table = wider.table().set_index("policy")
    assert table.drop(list(floors))["p_adjusted"].dropna().tolist() == pytest.approx(
        board.table()["p_adjusted"].dropna().tolist()
    )
    np.testing.assert_allclose(table.loc["variants.uniform", "score"], 0, atol=1e-12)


def test_results_come_for_each_fresh_seed_and_not_once_the_code_has_changed(tmp_path):
    weight = [1.0]
    policies = {"oasm": {}, "mine": bo.Policy(bo.Counts(), lambda b, s: weight[0] * b.estimate())}
    study = STUDY | {"policies": policies, "baseline": "oasm", "episodes": [20, 30]}
    board = sweep(study | {"problems": {"one": generated()}}, tmp_path).confirm()
    results = board.results("one (episodes=30)", "mine", seed=1_000_001)
    rows = board.runs().query("episodes == 30 and seed == 1_000_001")
    for name, regret in rows.groupby("policy")["regret"].mean().items():
        assert results.summary()["regret"][name] == pytest.approx(regret)
    weight[0] = -1.0
    with pytest.raises(ValueError, match="no longer plays as it did"):
        board.results("one (episodes=30)", "mine")


def test_a_problem_with_nothing_to_gain_has_no_scores_and_is_not_ranked(tmp_path):
    problems = {"one": generated(), "all": bo.datasets.synthetic(3, 3, 3)}
    study = STUDY | {"problems": problems, "policies": ["linoasm", "oasm"]}
    board = sweep(study, tmp_path).confirm()
    table = board.table().set_index("problem")
    assert table.loc["all", "score"].isna().all()
    assert sorted(board.ranking()["score"]) == pytest.approx(sorted(table.loc["one", "score"]))
    assert "There are no scores on all" in (tmp_path / "board.html").read_text()


def test_one_setting_may_serve_all_problems(found):
    table = found.confirm("ts-laplace", per_problem=False, runs=2, seed=7).table()
    regrets = found.summary().query("policy == 'linoasm'").pivot(index="rho", columns="problem")
    ends = {name: returns_on(name, {}, (0, 1), runs=4) for name in STUDY["problems"]}
    spans = pd.Series({name: oracle - x["uniform"].mean() for name, (x, oracle) in ends.items()})
    best = (regrets["regret"] / spans).mean(axis=1).idxmin()
    assert table.query("policy == 'linoasm'")["rho"].tolist() == [best, best]
    assert table.query("verdict == 'baseline'")["policy"].tolist() == ["ts-laplace"] * 2
    assert (table["runs"] == 2).all()


def test_a_new_policy_reuses_the_others_cells(found, board):
    again = sweep(STUDY | {"policies": STUDY["policies"] | {"oasm": {}}}, found.out)
    wider = again.confirm()
    assert (again.computed, wider.computed, wider.reused) == (4, 4, board.computed + board.reused)
    kept = wider.table().query("policy != 'oasm'")
    assert kept["regret"].tolist() == board.table()["regret"].tolist()


def test_the_exports_hold_the_table_and_keep_names_as_text(found, tmp_path):
    board = found.confirm()
    table, saved = board.table(), pd.read_csv(found.out / "board.csv")
    np.testing.assert_allclose(saved["p_adjusted"], table["p_adjusted"])
    assert (found.out / "board.tex").read_text() == board.latex()
    for kind in ("table", "ranking", "regret"):
        assert r"\textless{}b\textgreater{}\$a\_b\$ \& 5\% \textbackslash{}x" in board.latex(kind)
    board.report(tmp_path / "page.html")
    for page in ((tmp_path / "page.html").read_text(), board._repr_html_()):
        assert "<b>" not in page
        assert "&lt;b&gt;$a_b$ &amp; 5%" in page
    figure = board.plot("runs")
    figure.draw_without_rendering()
    means = figure.axes[1].collections[-1].get_offsets()[:, 0]
    assert sorted(means) == sorted(table.query("problem == 'two'")["score_difference"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": [5, 1]}, "seed 1 is not fresh"),
        ({"seed": [5, 5]}, "twice"),
        ({"runs": 0}, "runs must be"),
        ({"baseline": "best"}, "baseline: there is no 'best'"),
    ],
)
def test_bad_arguments_are_refused(found, options, message):
    with pytest.raises(ValueError, match=message):
        found.confirm(**options)


def test_an_interrupted_confirmation_resumes(tmp_path):
    def stop():
        raise KeyboardInterrupt

    study = STUDY | {"policies": ["linoasm", "oasm"], "seed": [0, 1_000_000], "runs": 1}
    with pytest.warns(UserWarning, match="interrupted"):
        stopped = bo.sweep(study, tmp_path, Before(stop), progress=False)
    with pytest.raises(ValueError, match="interrupted"):
        stopped.confirm()
    found = sweep(study, tmp_path)
    with pytest.warns(UserWarning, match="interrupted"):
        board = found.confirm(executor=Before(stop))
    assert board.interrupted
    assert set(board.table()["verdict"]) == {"baseline", "undecided"}
    assert "oasm has no score" in repr(board)
    board = found.confirm()
    assert (board.interrupted, board.computed) == (False, 8)
    assert set(board.runs()["seed"]) == {2_000_000, 3_000_000}
    assert "One run cannot tell" in repr(found.confirm(seed=3))


def test_a_setting_that_failed_is_passed_over_and_reported(tmp_path):
    def index(belief, step, c):
        return belief.estimate() + c * drift[0]

    def change():
        drift[0] = 1.0

    drift = [0.0]
    policies = {
        "oasm": {},
        "mine": {"policy": bo.Policy(bo.Counts(), lambda b, s, c=0: index(b, s, c))},
    }
    policies["mine"]["c"] = [1.0, 0.0]
    study = STUDY | {"policies": policies, "baseline": "oasm", "problems": {"one": generated()}}
    with pytest.warns(UserWarning, match="failed"):
        found = bo.sweep(study, tmp_path, Before(change), progress=False)
    board = found.confirm()
    assert board.table()["c"][1] == 0
    assert "2 cells of the sweep failed" in (tmp_path / "board.html").read_text()


def test_the_luckiest_of_identical_settings_is_no_winner_on_fresh_seeds(tmp_path):
    class Salted(bo.Index):
        salt: int = 0

        def init(self, setup, key):
            return jnp.asarray(self.salt)

        def __call__(self, salt, belief, step):
            return jax.random.uniform(jax.random.fold_in(step.key, salt), step.available.shape)

    policy = bo.Policy(bo.Counts(), Salted())
    policies = {"base": policy, "same": {"policy": policy, "salt": [1, 2, 3, 4]}}
    study = {"problems": {"one": generated()}, "policies": policies, "episodes": 30, "runs": 8}
    found = sweep(study | {"baseline": "base"}, tmp_path)
    board = found.confirm()
    assert found.summary()["difference"].max() > 0
    assert board.table()["verdict"].tolist() == ["baseline", "undecided"]
    assert "Against base it is undecided on one" in " ".join(repr(board).split())


def test_the_command_confirms_and_writes_vector_figures(tmp_path, capsys):
    grids = "[policies.variants.inflated]\ngrid = true\n"
    study = write_study(tmp_path, SMALL.replace("seed =", "seed = 0 #") + grids)
    words = ["sweep", str(study), "--out", str(out := tmp_path / "out")]
    for flags, message in (
        (["--one-setting"], "only with"),
        (["--confirm", "--fresh-seed=0"], "fresh"),
    ):
        assert main([*words, *flags]) == 2
        assert message in capsys.readouterr().err
        assert not out.exists()
    assert main([*words, "--confirm", "--fresh-runs=3", "--format=pdf", "--format=svg"]) == 0
    assert "Verdict" in capsys.readouterr().out
    assert (
        pd.read_csv(out / "summary.csv")["scale"][1:].tolist() == bo.variants.inflated.grid["scale"]
    )
    assert pd.read_csv(out / "board.csv")["runs"].tolist() == [3, 3]
    for name in ("board", "regret-by-scale"):
        assert (out / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert "<svg" in (out / f"{name}.svg").read_text()
