"""From a sweep to the table of tuned policies on fresh seeds."""

import re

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


def test_the_table_is_compare_at_the_best_settings_on_fresh_seeds(found, board):
    table, summary = board.table(), found.summary()
    best = summary.loc[summary.groupby(["problem", "policy"], sort=False)["regret"].idxmin()]
    columns = ["problem", "policy", "rho", "epsilon"]
    pd.testing.assert_frame_equal(table[columns], best[columns].reset_index(drop=True))
    assert (best.query("policy == 'linoasm'")["difference"] == 0).all()
    for problem, rows in table.groupby("problem"):
        base, other, twin, _ = rows.itertuples()
        policies = {"base": bo.LinOASM(base.rho), "other": bo.EpsilonGreedy(other.epsilon)}
        rewards = np.hstack(
            [
                bo.compare(STUDY["problems"][problem], policies, 30, 4, seed, progress=False)
                .data["reward"]
                .mean("episode")
                for seed in (1_000_000, 1_000_001)
            ]
        )
        test = stats.ttest_rel(rewards[1], rewards[0])
        assert other.p_value == pytest.approx(test.pvalue)
        assert (other.difference_low, other.difference_high) == pytest.approx(
            tuple(test.confidence_interval())
        )
        assert (base.verdict, other.verdict, twin.verdict) == ("baseline", "worse", "tied")
        assert (other.settings, other.at_edge) == ("epsilon=0.6", "lowest epsilon")
        assert base.at_edge == {0.03: "lowest rho", 0.3: ""}[base.rho]
    assert table["p_adjusted"].min() == pytest.approx(6 * table["p_value"].min())
    assert table["more_runs"].notna().equals(table["verdict"] == "undecided")
    assert board.ranking().iloc[-1][["policy", "worse"]].tolist() == [NAME, 2]


def test_one_setting_may_serve_all_problems(found):
    table = found.confirm("ts-laplace", per_problem=False, runs=2, seed=7).table()
    regrets = found.summary().query("policy == 'linoasm'").pivot(index="rho", columns="problem")
    best = (regrets["regret"] / regrets["regret"].min()).mean(axis=1).idxmin()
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
    for kind, count in (("table", 8), ("ranking", 4), ("regret", 4)):
        text = board.latex(kind)
        width = len(re.search(r"tabular}{(\w+)}", text)[1])
        rows = [line for line in text.splitlines() if line.endswith(r"\\")]
        assert [len(re.split(r"(?<!\\)&", row)) for row in rows] == [width] * (1 + count)
        assert r"\textless{}b\textgreater{}\$a\_b\$ \& 5\% \textbackslash{}x" in text
    board.report(tmp_path / "page.html")
    for page in ((tmp_path / "page.html").read_text(), board._repr_html_()):
        assert "<b>" not in page
        assert "&lt;b&gt;$a_b$ &amp; 5%" in page
    figure = board.plot()
    figure.draw_without_rendering()
    _, dots = figure.axes[2].collections
    assert sorted(dots.get_offsets()[:, 0]) == sorted(table.query("problem == 'two'")["difference"])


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
    assert "No policy is shown to differ" in repr(board)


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
    assert "Adjusted p" in capsys.readouterr().out
    assert (
        pd.read_csv(out / "summary.csv")["scale"][1:].tolist() == bo.variants.inflated.grid["scale"]
    )
    assert pd.read_csv(out / "board.csv")["runs"].tolist() == [3, 3]
    for name in ("board", "regret-by-scale"):
        assert (out / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert "<svg" in (out / f"{name}.svg").read_text()
