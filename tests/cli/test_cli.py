import os
import re
import signal
import subprocess
import sys

import pandas as pd
import pytest
from matplotlib.image import imread

import bayes_oasm as bo
from tests.command import main
from tests.datasets.tastes import write_ratings

SMALL = ["--items", "40", "--budget", "3", "--episodes", "20", "--runs", "2"]


def test_compare_on_ratings_prints_and_writes(tmp_path, capsys):
    write_ratings(tmp_path / "r.csv")
    out = tmp_path / "new" / "out"
    arguments = ["--ratings", str(tmp_path / "r.csv"), "--rank", "3", "--out", str(out)]
    assert main(["compare", *SMALL, *arguments, "--policy", "oasm", "--policy", "linoasm"]) == 0
    assert sorted(os.listdir(out)) == [
        "difference.png",
        *("picks.csv", "regret.png", "report.html"),
        *("results.nc", "return.png", "summary.csv"),
    ]
    summary = bo.load(out / "results.nc").summary("oasm")
    pd.testing.assert_frame_equal(pd.read_csv(out / "summary.csv", index_col="policy"), summary)
    printed = capsys.readouterr()
    rows = [line.split() for line in printed.out.splitlines()[1:4]]
    assert [row[0] for row in rows] == ["oasm", "linoasm", "oracle"]
    assert float(rows[1][1]) == pytest.approx(summary.loc["linoasm", "per_step_return"], abs=1e-3)
    assert "20/20" in printed.err
    assert imread(out / "regret.png").std() > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--ratings", "absent.csv"], "absent.csv: there is no such file"),
        (["--ratings", "empty.csv"], "empty.csv is empty"),
        (["--ratings", "."], "it is a folder"),
        (["--ratings", "r.csv", "--policy", "linoasm-theory"], "needs --norm-bound"),
        (["--budget", "501"], "budget is 501"),
        (["--episodes", "0"], "--episodes must be"),
        (["--runs", "many"], "invalid int value"),
        (["--policy", "best"], "invalid choice"),
        (["--radius", "1"], "--radius applies only with --ratings"),
        (["--out", "empty.csv"], "cannot write in empty.csv: it is a file"),
    ],
)
def test_bad_input_gives_one_line_and_status_2(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.csv").touch()
    write_ratings(tmp_path / "r.csv")
    with pytest.raises(SystemExit, match="2"):
        sys.exit(main(["compare", *arguments]))
    printed = capsys.readouterr()
    assert re.fullmatch(f"bayes-oasm: error: .*{message}.*\n", printed.err)
    assert not printed.out
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.slow
def test_ctrl_c_keeps_the_finished_episodes(tmp_path):
    # A shell that starts the tests in the background makes them ignore the signal.
    program = "import runpy, signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    program += "runpy.run_module('bayes_oasm')"
    command = [sys.executable, "-c", program, "compare", "--policy", "oasm", "--runs", "2"]
    with subprocess.Popen(
        [*command, "--episodes", "1000000", "--out", str(tmp_path)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        assert any(re.search(r"[1-9]\d*/1000000", line) for line in process.stderr)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=120)
    assert process.returncode == 130
    assert "Traceback" not in err
    results = bo.load(tmp_path / "results.nc")
    assert results.interrupted
    assert (results.data["reward"] > 0).all()
    assert f"after {results.data.sizes['episode']} episodes" in out


@pytest.mark.slow
def test_calibrate_prints_and_writes_beside_the_results(results, tmp_path, capsys):
    results.save(tmp_path / "results.nc")
    (tmp_path / "calibration-ranks.png").touch()
    assert (
        main(["calibrate", str(tmp_path / "results.nc"), "--policy", "ts", "--level", "0.8"]) == 0
    )
    printed, report = capsys.readouterr(), bo.calibrate(results, 0.8, policies="ts", progress=False)
    written = pd.read_csv(tmp_path / "calibration.csv", keep_default_na=False)
    pd.testing.assert_frame_equal(written, report.table(), check_dtype=False)
    assert (tmp_path / "calibration.txt").read_text() == f"{report}\n"
    heading, *rows = printed.out.split("\n\n")[0].splitlines()
    assert heading.split()[:3] == ["Interval", "Level", "Coverage"]
    last = written[written["episode"] == written["episode"].max()]
    assert [row.split()[:2] for row in rows] == [[method, "80%"] for method in last["method"]]
    assert f"{last['width'].iloc[-1]:.2f}" in rows[-1].split()
    assert len(printed.out.splitlines()) < 25
    assert "5/5" in printed.err
    assert len(list(tmp_path.glob("*.png"))) == 4
    assert main(["calibrate", str(tmp_path / "results.nc"), "--level", "95"]) == 2
    assert main(["calibrate", str(tmp_path / "calibration.csv")]) == 2
