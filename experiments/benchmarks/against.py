"""This checkout beside an earlier commit, each case in a fresh Python with an empty cache."""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from argparse import Namespace
from pathlib import Path

from .timing import show

_CHECKOUT = Path(__file__).resolve().parents[2]
_FIRST = """
import bayes_oasm as bo
bo.compare(bo.datasets.synthetic(), {"it": bo.Thompson()}, 3000, 20, progress=False)
"""
_WHOLE = {  # the whole process is timed
    "bayes-oasm compare": ["-m", "bayes_oasm", "compare"],
    "bayes-oasm calibrate": ["-m", "bayes_oasm", "calibrate", "out/results.nc"],
    "a first compare of Thompson-Laplace": ["-c", _FIRST],
}
_PARTS = {  # `cases` prints its own figures
    "MixtureUCB": "mixture",
    "exact Thompson with AdaptiveFeatures": "adaptive",
    "a million items": "million",
    "100,000 items": "many",
    "200 features and K = 50": "wide",
    "an agent's episodes": "agent",
}


def _run(words: list[str], package: Path, folder: Path) -> tuple[float, str]:
    """Return the seconds that Python took with that package, and what it printed."""
    with tempfile.TemporaryDirectory() as cache:
        paths = os.pathsep.join(map(str, (package, _CHECKOUT / "experiments")))
        environment = os.environ | {"PYTHONPATH": paths, "BAYES_OASM_CACHE": cache}
        command, began = [sys.executable, *words], time.perf_counter()
        printed = subprocess.run(
            command, check=True, capture_output=True, text=True, env=environment, cwd=folder
        ).stdout
        return time.perf_counter() - began, printed


def report(arguments: Namespace) -> None:
    """Print each figure over the earlier commit's, with both sides in turn in every round."""
    archive = subprocess.check_output(["git", "archive", arguments.commit], cwd=_CHECKOUT)
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(earlier := Path(scratch, "earlier"), filter="data")
        sides = [(package, Path(tempfile.mkdtemp(dir=scratch))) for package in (_CHECKOUT, earlier)]

        def figures(name: str, package: Path, folder: Path) -> dict[str, float]:
            if name in _WHOLE:
                return {"seconds": _run(_WHOLE[name], package, folder)[0]}
            printed = _run(["-m", "benchmarks.cases", _PARTS[name]], package, folder)[1]
            return dict(json.loads(printed))

        for name in (*_WHOLE, *_PARTS):
            rounds = [[figures(name, *side) for side in sides] for _ in range(arguments.rounds)]
            for what in rounds[0][0]:
                ratios = [now[what] / then[what] for now, then in rounds]
                show(f"{name}, {what}, over {arguments.commit}'s", ratios)
                show("  now", [now[what] for now, _ in rounds])
