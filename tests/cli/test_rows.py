"""`compare` prints each policy's row as soon as that policy is done."""

import io
import sys

import jax
import numpy as np
import pytest

import bayes_oasm as bo
from tests.command import main

SMALL = "compare", "--items", "40", "--budget", "3", "--runs", "2", "--episodes", "5"
PRINTED_AT_PICKS = []


def noting_what_is_printed(belief, step):
    jax.debug.callback(lambda: PRINTED_AT_PICKS.append(sys.stdout.getvalue()))
    return belief.mean()


class ClosedPipe(io.StringIO):
    def write(self, text):
        raise BrokenPipeError


def test_a_row_does_not_wait_for_a_later_policy(tmp_path, monkeypatch):
    (mine := tmp_path / "mine.py").write_text(
        f"import sys\nlate = sys.modules[{__name__!r}].noting_what_is_printed"
    )
    words = [*SMALL, "--out", str(tmp_path / "out"), "--policy", "oasm"]
    assert main(words) == 0  # so that only the later policy has to compile
    monkeypatch.setattr(sys, "stdout", io.StringIO())
    assert main([*words, "--policy", f"{mine}:late"]) == 0
    early = PRINTED_AT_PICKS[-1]
    assert [line.split()[0] for line in early.splitlines()] == ["policy", "oasm"]
    assert sys.stdout.getvalue().startswith(early)


def test_every_row_is_that_of_the_same_comparison_in_python(tmp_path, capsys):
    flags = [word for name in ("linoasm", "greedy", "oasm") for word in ("--policy", name)]
    assert main([*SMALL, "--episodes", "300", "--out", str(tmp_path), *flags]) == 0
    lines = capsys.readouterr().out.splitlines()[1:4]
    rows = {line.split()[0]: line.replace("+-", "").split()[1:] for line in lines}
    policies = {"linoasm": bo.LinOASM(), "greedy": bo.EpsilonGreedy(0), "oasm": bo.OASM()}
    expected = bo.compare(bo.datasets.synthetic(40, budget=3), policies, 300, 2, progress=False)
    np.testing.assert_array_equal(
        bo.load(tmp_path / "results.nc").data["item"], expected.data["item"]
    )
    assert next(iter(rows)) == "linoasm"
    columns = ["per_step_return", "per_step_return_se", "regret", "regret_se"]
    for name, row in expected.summary("linoasm").iterrows():
        wanted = row[columns + ["difference", "difference_se"] * (name != "linoasm")]
        for text, value in zip(rows[name][:-3], wanted, strict=True):
            assert float(text) == pytest.approx(value, abs=0.51 / 10 ** len(text.partition(".")[2]))


def test_a_closed_pipe_does_not_cost_the_results(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", ClosedPipe())
    main([*SMALL, "--out", str(tmp_path), "--policy", "oasm"])
    assert bo.load(tmp_path / "results.nc").data.sizes["episode"] == 5
