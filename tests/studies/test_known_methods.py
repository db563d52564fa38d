"""The benchmark: its races, its verdicts on a user's policy, and what it says of them."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import bayes_oasm as bo
from bayes_oasm.cli.main import main
from bayes_oasm.studies.benchmark import FAMILIES, METHODS
from tests.reporting.pages import typeset
from tests.studies.studies import Before

SOURCE = """
def ucb(belief, step, c=1.0):
    return belief.estimate() + c * belief.gram_norm()

def greedy(belief, step):
    return belief.estimate()
"""
PROBLEMS = ["sparse-features", "rare-hits"]


def risky(belief, step):
    """LinOASM's index, but in one run of five it seeks the worst items."""
    index = belief.estimate() + 0.5 * belief.gram_norm()
    return jnp.where(jax.random.uniform(step.run_key) < 0.2, 1 - belief.estimate(), index)


def benchmark(policies, out, **options):
    options = {"against": ["linoasm"], "problems": PROBLEMS[:1], "runs": 4} | options
    return bo.benchmark(policies, out=out, progress=False, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": "huge"}, "size: there is no 'huge'"),
        ({"against": ["nobody"]}, "against: there is no 'nobody'"),
        ({"problems": "movies"}, "problems: there is no 'movies'"),
        ({"baseline": "mine"}, "baseline: there is no 'mine'"),
        ({"runs": 0}, "runs must be"),
        ({"runs": 10**9}, "would need"),
        ({"seed": -1}, "seed must be"),
        ({"policies": {"oasm": bo.OASM()}}, "known method's name"),
        ({"policies": bo.OASM()}, "must be a dict by name"),
        ({"policies": {"mine": {"policy": "linoasm", "c": [1, 2]}}}, "has no option 'c'"),
    ],
)
def test_a_mistake_is_named_before_any_work(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        bo.benchmark(**options, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_every_method_but_the_floors_has_a_family():
    assert set(METHODS) ^ set(FAMILIES) == {"uniform", "never_learns"}


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    return {"out": tmp_path_factory.mktemp("benchmark"), "problems": PROBLEMS, "runs": 60}


@pytest.fixture(scope="module")
def board(options):
    own = {"ε-risky": bo.Policy(bo.Ridge(), risky)}
    return benchmark(own, against=["oasm", "uniform", "beta_ucb"], **options)


@pytest.mark.slow
def test_a_policy_that_gets_stuck_is_worse_and_the_summary_says_where(board):
    row = board.table().set_index(["problem", "policy"]).loc["sparse-features", "ε-risky"]
    results = board.results("sparse-features", "ε-risky")
    late = results.data["reward"].isel(episode=slice(225, None)).mean("episode")
    reversed_runs = np.mean(late.sel(policy="ε-risky") < late.sel(policy="linoasm") / 2)
    assert 0.1 < reversed_runs <= row.stuck <= reversed_runs + 0.05
    assert (row.verdict, row.best_known) == ("worse", "linoasm")
    assert row.best_known_difference == row.score_difference
    words = " ".join(repr(board).split())
    assert "Against linoasm it is worse on" in words
    assert f"sparse-features ({row.score_difference:+.3f})" in words
    assert f"{row.stuck:.0%} of its runs on sparse-features" in words
    assert "best known method" in words
    assert "oasm (" not in words.replace("linoasm (", "")


@pytest.mark.slow
def test_the_users_verdicts_do_not_depend_on_who_else_is_there(board, options):
    alone = benchmark({"ε-risky": bo.Policy(bo.Ridge(), risky)}, **options)
    assert alone.computed == 0
    own, among = (one.table().query("policy == 'ε-risky'") for one in (alone, board))
    for column in ("score", "p_adjusted", "p_equal"):
        assert own[column].tolist() == among[column].tolist()
    assert own["p_adjusted"].min() == pytest.approx(2 * own["p_value"].min())


@pytest.mark.slow
def test_the_worst_run_is_explained_beside_the_truth(board):
    results = board.results("sparse-features", "ε-risky")
    regrets = (results.data["oracle_reward"] - results.data["reward"]).sum("episode")
    for name in ("linoasm", "ε-risky"):
        rows = board.runs().query("problem == 'sparse-features' and policy == @name")
        np.testing.assert_allclose(regrets.sel(policy=name), rows["regret"])
    run = int(regrets.sel(policy="ε-risky").argmax("run"))
    table = results.explain("ε-risky", 300, run=run)
    assert results.data["chance"].values[run, table.index[0]] < 0.2
    for arguments in (("drift", "oasm"), ("rare-hits", "mine"), ("rare-hits", "oasm", 3)):
        with pytest.raises(ValueError, match=r"there is no|not one of the fresh"):
            board.results(*arguments)


@pytest.mark.slow
def test_the_plots_show_the_tables_numbers_and_mark_the_users_policy(board):
    table, names = board.table().set_index(["problem", "policy"]), board.ranking()["policy"]
    own = table.loc["rare-hits", "ε-risky"]
    figures = {kind: board.plot(kind) for kind in ("ranking", "runs", "curves", "tuning")}
    for figure in figures.values():
        figure.draw_without_rendering()
    scales = {ax.get_xscale() for kind in ("ranking", "runs") for ax in figures[kind].axes}
    assert len(scales) == 1
    (ax,) = figures["ranking"].axes
    assert [x.get_text() for x in ax.get_yticklabels() if x.get_weight() == "bold"] == ["ε-risky"]
    colours = dict(zip(names, map(tuple, ax.collections[-1].get_edgecolors()), strict=True))
    assert colours["oasm"] == colours["beta_ucb"]
    assert len(set(colours.values())) == 4
    place = [name for name in names if name != "linoasm"].index("ε-risky")
    dots = figures["runs"].axes[1].collections[place].get_offsets()[:, 0]
    assert (len(dots), dots.mean()) == (60, pytest.approx(own.score_difference))
    assert figures["curves"].axes[1].lines[-1].get_ydata()[-1] == pytest.approx(own.regret)
    labels = {text.get_text() for text in figures["tuning"].axes[0].texts}
    assert labels >= set(map(str, METHODS["linoasm"]["rho"]))
    with pytest.raises(ValueError, match="kind: there is no 'pie'"):
        board.plot("pie")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["table", "ranking", "regret"])
def test_each_table_compiles_and_fits_a_page(board, kind, tmp_path):
    assert board.latex(kind).count(r"\begin{tabular}") == 1
    assert typeset(board.latex(kind), tmp_path) == 1


@pytest.mark.slow
def test_a_race_widens_the_grid_and_stops_hopeless_settings(tmp_path, blank_pngs):
    own = {
        "timid": {"policy": "linoasm", "rho": [2, 4, 8]},
        "bounded": {"policy": "ucb-laplace", "quantile": [0.2, 0.5]},  # 1.25 would be next
    }
    table = benchmark(own, tmp_path).table().set_index("policy")
    tried = pd.read_csv(tmp_path / "summary.csv").query("policy == 'timid'").set_index("rho")
    assert sorted(tried.index) == [0.25, 0.5, 1, 2, 4, 8]
    assert table.loc["timid", "rho"] <= 0.5
    assert tried["runs"][table.loc["timid", "rho"]] > 4 * tried["runs"][8]
    assert table.loc["bounded", "at_edge"] == "highest quantile"
    assert not list(tmp_path.glob("cells/*.nc"))


@pytest.mark.slow
def test_a_seed_gives_other_users_and_ctrl_c_keeps_the_cells(tmp_path, blank_pngs):
    calls = iter(range(6))

    def stop():
        if next(calls, None) is None:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        benchmark({}, tmp_path, executor=Before(stop))
    assert len(list(tmp_path.glob("cells/*.json"))) >= 5
    first, second = (benchmark({}, tmp_path, seed=seed).runs() for seed in (None, 7))
    assert (set(first["seed"]), set(second["seed"])) == ({1_000_000}, {1_000_007})
    assert (first["regret"] != second["regret"]).all()
    assert not set(pd.read_csv(tmp_path / "table.csv")["seed"]) & {0, 1_000_007}


@pytest.mark.slow
def test_an_index_is_tuned_and_a_second_one_reuses_the_others(tmp_path, capsys, blank_pngs):
    (tmp_path / "mine.py").write_text(SOURCE)
    words = ["benchmark", "--against", "oasm", "--problem", "contexts", "--out", str(tmp_path)]
    words += ["--runs", "20", "--seed", "3"]
    assert main([*words, "--policy", f"{tmp_path}/mine.py:ucb:c=0,0.5,inference=ridge"]) == 0
    table = pd.read_csv(tmp_path / "board.csv", index_col="policy")
    assert table.loc["oasm", "verdict"] == "worse"
    assert table.loc["ucb", "settings"] == "c=0.5"

    # That index is LinOASM's, and it reads the contexts.
    policies = {"it": bo.LinOASM(0.5, transform=bo.Interactions())}
    direct = bo.compare(bo.suite()["contexts"], policies, 300, 20, 1_000_003, progress=False)
    assert table.loc["ucb", "regret"] == pytest.approx(direct.summary().loc["it", "regret"], 0.02)

    capsys.readouterr()
    assert main([*words, "--policy", f"{tmp_path}/mine.py:greedy"]) == 0
    printed = capsys.readouterr()
    assert "Fresh cells: 1 computed, 2 reused" in printed.err
    assert "has one setting" in printed.err
    assert "greedy scores" in printed.out
