"""Many items, many episodes and many features. Each case has a process of its own."""

import re
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import bayes_oasm as bo

from .timing import process, show

POLICIES = {"LinOASM": bo.LinOASM(), "Thompson": bo.Thompson()}


def peak_gib() -> float:
    """Return the most memory that this process has held."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 2**20


def case(items: int, features: int, budget: int, episodes: int, runs: int) -> dict[str, Any]:
    """Build a problem and compare the two policies on it."""
    synthetic, compare = bo.datasets.synthetic, bo.compare  # imported now, and so not timed
    began = time.perf_counter()
    problem = synthetic(items, features, budget)
    built = time.perf_counter()
    results = compare(problem, POLICIES, episodes, runs, progress=False)
    whole, summary = time.perf_counter() - began, results.summary()
    return {
        "build": built - began,
        "play": summary["seconds"].sum(),
        "all but compiling": whole - summary["compile_seconds"].sum(),
        "all": whole,
        "GiB": peak_gib(),
        "results' GiB": results.data.nbytes / 2**30,
        "neighbours": problem.objective.covers.nnz / items,
        "failures": summary["failures"].sum(),
    }


def _measured(*sizes: int) -> dict[str, Any]:
    with process() as own:
        found = own.submit(case, *sizes).result()
    what = "{:,} items, {} features, K = {}, {:,} episodes, {} runs".format(*sizes)
    print(
        f"{what}: {', '.join(f'{name} {value:.3g}' for name, value in found.items())}", flush=True
    )
    return found


def report(arguments: Namespace) -> None:
    """Print each case's seconds and memory, and the ratios."""
    some, many = (_measured(items, 20, 5, 200, 2) for items in (100_000, 1_000_000))
    show("a million items, GiB", many["GiB"])
    for part in ("all", "all but compiling", "play"):
        show(f"ten times the items, {part}", many[part] / some[part])
    short, long = (_measured(500, 10, 5, n * arguments.episodes, arguments.runs) for n in (1, 10))
    show("ten times the episodes, play", long["play"] / short["play"])
    growth = (long["GiB"] - short["GiB"]) / (long["results' GiB"] - short["results' GiB"])
    show("  growth of the peak memory, over that of the results", growth)
    _measured(2000, 200, 50, 200, 2)
