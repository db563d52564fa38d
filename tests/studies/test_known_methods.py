import pandas as pd
import pytest

import bayes_oasm as bo
from bayes_oasm.cli.main import main

SOURCE = """
def ucb(belief, step, c=1.0):
    return belief.estimate() + c * belief.gram_norm()

def greedy(belief, step):
    return belief.estimate()
"""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": "huge"}, "size: there is no 'huge'"),
        ({"against": ["nobody"]}, "against: there is no 'nobody'"),
        ({"problems": "movies"}, "problems: there is no 'movies'"),
        ({"baseline": "mine"}, "baseline: there is no 'mine'"),
        ({"policies": {"oasm": bo.OASM()}}, "known method's name"),
        ({"policies": bo.OASM()}, "must be a dict by name"),
        ({"policies": {"mine": {"policy": "linoasm", "c": [1, 2]}}}, "has no option 'c'"),
    ],
)
def test_a_mistake_is_named_before_any_work(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        bo.benchmark(**options, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_an_index_is_tuned_and_a_second_one_reuses_the_others(tmp_path, capsys, blank_pngs):
    (tmp_path / "mine.py").write_text(SOURCE)
    words = ["benchmark", "--against", "oasm", "--problem", "contexts", "--out", str(tmp_path)]
    assert main([*words, "--policy", f"{tmp_path}/mine.py:ucb:c=0,0.5,inference=ridge"]) == 0
    table = pd.read_csv(tmp_path / "board.csv", index_col="policy")
    assert table.loc["oasm", "verdict"] == "worse"
    assert table.loc["ucb", "settings"] == "c=0.5"

    # That index is LinOASM's, and it reads the contexts.
    policies = {"it": bo.LinOASM(0.5, transform=bo.Interactions())}
    direct = bo.compare(bo.suite()["contexts"], policies, 300, 20, 1_000_000, progress=False)
    assert table.loc["ucb", "regret"] == pytest.approx(direct.summary().loc["it", "regret"], 0.02)

    capsys.readouterr()
    assert main([*words, "--policy", f"{tmp_path}/mine.py:greedy"]) == 0
    printed = capsys.readouterr().err
    assert "Fresh cells: 1 computed, 2 reused" in printed
    assert "has one setting" in printed
