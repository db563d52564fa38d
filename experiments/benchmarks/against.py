"""This checkout beside an earlier commit, each case in a fresh Python with an empty cache."""

import compileall
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from .timing import show

_CHECKOUT = Path(__file__).resolve().parents[2]
_FIRST = """
import bayes_oasm as bo
bo.compare(bo.datasets.synthetic(), {"it": bo.Thompson()}, 3000, 20, progress=False)
"""
_FIRST_ROW = "the first row of compare, against the whole"
_Measure = Callable[[Path, Path], dict[str, float]]  # given the package and a folder to work in
_PARTS = {  # `cases` prints its own figures
    "MixtureUCB": "mixture",
    "exact Thompson with AdaptiveFeatures": "adaptive",
    "a million items": "million",
    "100,000 items": "many",
    "200 features and K = 50": "wide",
    "an agent's episodes": "agent",
}


class _Run(NamedTuple):
    seconds: float
    first_line: float  # the seconds until it printed one
    printed: str


def _run(words: list[str], package: Path, folder: Path, cache: str | None = None) -> _Run:
    """Run Python with that package, and with an empty cache unless one is given."""
    with tempfile.TemporaryDirectory() as empty:
        paths = os.pathsep.join(map(str, (package, _CHECKOUT / "experiments")))
        environment = os.environ | {"PYTHONPATH": paths, "BAYES_OASM_CACHE": cache or empty}
        command, began = [sys.executable, *words], time.perf_counter()
        with subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env=environment,
            cwd=folder,
        ) as process:
            lines = [(time.perf_counter() - began, line) for line in process.stdout or ()]
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        first = min((at for at, line in lines if any(map(str.isdigit, line))), default=0.0)
        return _Run(time.perf_counter() - began, first, "".join(line for _, line in lines))


def _commands(package: Path, folder: Path) -> dict[str, float]:
    command = ["-m", "bayes_oasm"]
    with tempfile.TemporaryDirectory() as cache:
        first, again = (_run([*command, "compare"], package, folder, cache) for _ in range(2))
    calibrate = _run([*command, "calibrate", "out/results.nc"], package, folder)
    return {
        "compare": first.seconds,
        _FIRST_ROW: first.first_line,
        "compare with its cache": again.seconds,
        "calibrate": calibrate.seconds,
    }


def _first_call(package: Path, folder: Path) -> dict[str, float]:
    return {"seconds": _run(["-c", _FIRST], package, folder).seconds}


def _case(name: str, package: Path, folder: Path) -> dict[str, float]:
    return dict(json.loads(_run(["-m", "benchmarks.cases", name], package, folder).printed))


def compare_with(arguments: Namespace, cases: dict[str, _Measure]) -> None:
    """Print each figure over the earlier commit's, with both sides in turn in every round."""
    archive = subprocess.check_output(["git", "archive", arguments.commit], cwd=_CHECKOUT)
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(earlier := Path(scratch, "earlier"), filter="data")
        for package in (_CHECKOUT, earlier):  # as installing does
            compileall.compile_dir(package / "bayes_oasm", quiet=1)
        sides = [(package, Path(tempfile.mkdtemp(dir=scratch))) for package in (_CHECKOUT, earlier)]
        for name, measure in cases.items():
            rounds = [[measure(*side) for side in sides] for _ in range(arguments.rounds)]
            for what in rounds[0][0]:
                whole = "compare" if what == _FIRST_ROW else what
                ratios = [now[what] / then[whole] for now, then in rounds]
                show(f"{name}, {what}, over {arguments.commit}'s", ratios)
                show("  now", [now[what] for now, _ in rounds])


COMMANDS: dict[str, _Measure] = {"seconds of a command": _commands}


def report(arguments: Namespace) -> None:
    """Compare the calls from Python."""
    cases: dict[str, _Measure] = {name: partial(_case, part) for name, part in _PARTS.items()}
    compare_with(arguments, {"a first compare of Thompson-Laplace": _first_call} | cases)
