"""The command line: its commands beside an earlier commit's, and a million ratings."""

import subprocess
import sys
import time
from argparse import Namespace
from pathlib import Path

import bayes_oasm as bo

from .against import COMMANDS, compare_with
from .scale import peak_gib
from .timing import process, show


def _seconds(*words: str) -> float:
    began = time.perf_counter()
    command = [sys.executable, "-m", "bayes_oasm", *words]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began


def _load(path: Path) -> tuple[float, float]:
    began = time.perf_counter()
    bo.datasets.ratings(path)
    return time.perf_counter() - began, peak_gib()


def report(arguments: Namespace) -> None:
    """Print the times."""
    show("--help, seconds", [_seconds("--help") for _ in range(arguments.rounds)])
    compare_with(arguments, COMMANDS)
    if arguments.ratings:
        with process() as own:
            seconds, memory = own.submit(_load, arguments.ratings).result()
        show("loading the ratings, seconds", seconds)
        show("  GiB", memory)
