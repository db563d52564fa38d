from pathlib import Path

import pandas as pd
import pytest

import bayes_oasm as bo
from bayes_oasm.cli.main import main
from tests.evaluation.test_evaluate import FEW, small_agent, uniform_log
from tests.live.helpers import FEATURES


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = uniform_log()
    log.rename(columns={"state": "bought"}).to_csv("log.csv", index=False)
    small_agent().save("agent.nc")
    FEATURES.loc[FEW].rename_axis("item").to_csv("items.csv")
    return log


def run(*words):
    return main(["evaluate", *words, "--draws", "2000", "--columns", "state=bought"])


def test_a_saved_agent_gives_the_librarys_table(log, capsys):
    assert run("agent.nc", "log.csv", "--out", "table.csv") == 0
    table = bo.evaluate(small_agent(), log, draws=2000)
    written = pd.read_csv("table.csv", index_col="estimator")
    pd.testing.assert_frame_equal(written.iloc[:, :4], table.iloc[:, :4])
    printed = capsys.readouterr().out
    assert f"{table['estimate']['dr']:.2f}" in printed
    assert "direct: This rests on the model alone." in printed


@pytest.mark.slow
def test_a_new_agent_learns_one_part_and_is_evaluated_on_the_other(log):
    flags = "--features items.csv --policy epsilon-greedy:epsilon=0.5 --split 0.25 --out table.csv"
    assert run("log.csv", *flags.split()) == 0
    agent = bo.Agent(FEATURES.loc[FEW], bo.TopK(), 3, bo.EpsilonGreedy(0.5))
    agent.learn(log[:1500])
    table = bo.evaluate(agent, log[1500:], draws=2000)
    assert pd.read_csv("table.csv")["estimate"].tolist() == pytest.approx(
        table["estimate"].tolist()
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("log.csv", "give either a saved AGENT"),
        ("agent.nc log.csv --policy oasm", "--policy set up a new agent"),
        ("agent.nc log.csv --split 0.00001", "leaves none"),
        ("agent.nc log.csv --using nothing", "--using nothing"),
        ("agent.nc log.csv --out log.csv", "log.csv is an input"),
        ("agent.nc log.csv --out ./link.csv", "link.csv is an input"),
        ("log.csv --features items.csv --out items.csv", "items.csv is an input"),
        ("agent.nc log.csv --out .", "is a folder"),
    ],
)
def test_bad_flags(log, words, message, capsys):
    Path("link.csv").symlink_to("agent.nc")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert run(*words.split()) == 2
    printed = capsys.readouterr()
    assert message in printed.err
    assert not printed.out
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.slow
def test_one_long_episode_does_not_set_the_budget(log, capsys):
    def lengths(long):
        short = log[(log["episode"] < long) | (log.index % 3 == 0)]
        short.rename(columns={"state": "bought"}).to_csv("log.csv", index=False)
        return run("log.csv", "--features", "items.csv", "--policy", "epsilon-greedy:epsilon=1")

    assert lengths(1) == 0
    printed = capsys.readouterr()
    assert "a budget of 1 " in printed.err
    estimate = next(line for line in printed.out.splitlines() if line.startswith("dr "))
    assert float(estimate.split()[1]) == pytest.approx(0.42, abs=0.03)
    assert lengths(600) == 2
    assert "with --budget" in capsys.readouterr().err
