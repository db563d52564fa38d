"""Commands as real processes: two at once, signals, the cache and the console."""

import os
import re
import signal
import subprocess
import sys

import pytest

import bayes_oasm as bo

pytestmark = pytest.mark.slow
COMPARE = "compare", "--policy", "oasm", "--items", "20", "--runs", "1"
PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)


def start(*words, **environment):
    # A shell that starts the tests in the background makes them ignore SIGINT.
    program = "import runpy, signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    command = [sys.executable, "-c", f"{program}runpy.run_module('bayes_oasm')", *map(str, words)]
    return subprocess.Popen(command, env=os.environ | environment, text=True, **PIPES)


def finish(*words, **environment):
    process = start(*words, **environment)
    return *process.communicate(timeout=200), process.returncode


def wait_for(stream, pattern):
    text = ""
    while not re.search(pattern, text[-200:]):
        more = stream.read(1)
        assert more, text
        text += more


def test_a_comparison_loses_no_work_to_another_or_to_signals(tmp_path):
    cache, out = {"BAYES_OASM_CACHE": str(tmp_path / "cache")}, tmp_path / "out"
    out.mkdir()
    (out / "calibration.csv").write_text("of other results")
    (mine := tmp_path / "mine.py").write_text("import bayes_oasm as bo\n日 = bo.OASM()", "utf-8")
    short = *COMPARE, "--policy", f"{mine}:日", "--episodes", 5, "--out", out
    table, _, status = finish(*short, PYTHONIOENCODING="ascii", **cache)
    assert status == 0
    assert "\\u65e5" in table
    assert not (out / "calibration.csv").exists()
    complete = (out / "results.nc").read_bytes()

    entries = list((tmp_path / "cache").glob("*/*-cache"))
    assert entries
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:50])  # as a full disk leaves it
    stops = ((143, [signal.SIGTERM]), (130, [signal.SIGINT] * 2))
    for number, (status, signals) in enumerate(stops, start=1):
        process = start(*COMPARE, "--episodes", 10**7, "--out", out, **cache)
        wait_for(process.stderr, r"\| [1-9]\d*/10000000")
        if number == 1:
            assert "in use by another command" in finish(*short)[1]
        for one in signals:
            process.send_signal(one)
            wait_for(process.stderr, "stopping|interrupted")
        assert "Traceback" not in process.communicate(timeout=200)[1]
        assert process.returncode == status
        assert bo.load(out / f"interrupted-{number}" / "results.nc").interrupted
    assert (out / "results.nc").read_bytes() == complete


def test_a_second_player_on_one_file_is_refused(tmp_path):
    (items := tmp_path / "items.csv").write_text(
        "id,x\n" + "".join(f"i{n},{n / 9}\n" for n in range(9))
    )
    words = "play", "--features", items, "--agent", tmp_path / "agent.nc", "--budget", 1
    first = start(*words, "--policy", "oasm", "--radius", 0.5)
    wait_for(first.stdout, "Do you like")
    _, error, status = finish(*words)
    assert status == 2
    assert "agent.nc is in use by another command" in error
    assert "Saved" in first.communicate("y\n", timeout=200)[1]
    assert bo.load(tmp_path / "agent.nc").finished == 1
