"""The command line: its first answer, a repeated command, and a million ratings."""

import os
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path

import bayes_oasm as bo

from .scale import peak_gib
from .timing import process, show


def _seconds(*words: str, cache: str = "") -> float:
    began, environment = time.perf_counter(), os.environ | {"BAYES_OASM_CACHE": cache}
    command = [sys.executable, "-m", "bayes_oasm", *words]
    subprocess.run(command, check=True, capture_output=True, env=environment)
    return time.perf_counter() - began


def _load(path: Path) -> tuple[float, float]:
    began = time.perf_counter()
    bo.datasets.ratings(path)
    return time.perf_counter() - began, peak_gib()


def report(arguments: Namespace) -> None:
    """Print the times."""
    show("--help, seconds", [_seconds("--help") for _ in range(arguments.rounds)])
    with tempfile.TemporaryDirectory() as folder:
        for which in ("the default compare, seconds", "  repeated"):
            show(which, _seconds("compare", "--out", folder, cache=f"{folder}/cache"))
    if arguments.ratings:
        with process() as own:
            seconds, memory = own.submit(_load, arguments.ratings).result()
        show("loading the ratings, seconds", seconds)
        show("  GiB", memory)
