"""Time the package against careful baselines and against itself, as ratios within one run.

    python experiments/benchmark.py               # all parts but against and gpu
    python experiments/benchmark.py speed live    # some of them
    python experiments/benchmark.py against --commit 743a5b7

It needs Linux and the `benchmark` extra. `docs/findings/speed.md` has the method and figures.
"""

import argparse
import importlib
import os
import sys
from importlib.metadata import version
from pathlib import Path

PARTS = (
    "speed",
    "extending",
    "live",
    "startup",
    "scale",
    "hierarchical",
    "suite",
    "against",
    "gpu",
)


def main() -> None:
    """Print each part's findings."""
    parser = argparse.ArgumentParser(description="Time the package against careful baselines.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--one-core", action="store_true", help="pin everything to one core")
    parser.add_argument("--episodes", type=int, default=3000)
    parser.add_argument("--runs", type=int, default=20, help="of the package, in each round")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--ratings", type=Path, help="for dependent states (default: generated)")
    parser.add_argument(
        "--commit", default="HEAD", help="what `startup` and `against` compare with"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}")
    if arguments.one_core:  # threads inherit this, so it must come before JAX is imported
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    packages = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpy"))
    print(f"Python {sys.version.split()[0]}, {packages}, {len(os.sched_getaffinity(0))} cores.")
    for part in arguments.parts or PARTS[:-2]:
        print(f"\n== {part}", flush=True)
        importlib.import_module(f"benchmarks.{part}").report(arguments)


if __name__ == "__main__":
    main()
