"""Time the compiled policies against careful baselines, as ratios within one run.

    python experiments/benchmark.py              # as users run it: runs share all cores
    python experiments/benchmark.py --one-core   # everything on one core (Linux)

It needs the `benchmark` extra. `docs/performance.md` has the method and the current figures.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import bayes_oasm as bo


class Race(NamedTuple):
    """A policy, its baseline, the ratio to reach, and how many rounds to time."""

    name: str
    policy: Any
    baseline_name: str
    baseline: Callable[..., Any]
    target: int
    rounds: int


def races(rounds: int) -> list[Race]:
    """Return the comparisons. One run of MCMC afresh takes minutes, so it gets one round."""
    import baselines

    import bayes_oasm as bo

    laplace, nuts = bo.Thompson(bo.Laplace()), bo.Thompson(bo.NUTS())
    return [
        Race("LinOASM", bo.LinOASM(), "NumPy", baselines.numpy_linoasm, 6, rounds),
        Race("Thompson-Laplace", laplace, "NumPy", baselines.numpy_thompson, 6, rounds),
        Race(
            "Thompson-Laplace",
            laplace,
            "bayesianbandits",
            baselines.bayesianbandits_thompson,
            10,
            rounds,
        ),
        Race("Thompson-NUTS", nuts, "MCMC afresh", baselines.mcmc_thompson, 15, 1),
    ]


def timed(problem: "bo.Problem", policy: Any, episodes: int, runs: int, seed: int) -> Any:
    """Return a policy's rewards, its microseconds per episode, and its seconds of compiling."""
    import bayes_oasm as bo

    results = bo.compare(problem, {"it": policy}, episodes, runs, seed, progress=False)
    row = results.summary().loc["it"]
    micros = 1e6 * row["seconds"] / (episodes * runs)
    return results.data["reward"].values[0], micros, row["compile_seconds"]


def run_race(problem: "bo.Problem", race: Race, episodes: int, runs: int) -> dict[str, Any]:
    """Alternate the two sides, so that a slow spell of the machine hits both."""
    import numpy as np
    from threadpoolctl import threadpool_limits

    _, _, compile_seconds = timed(problem, race.policy, 1, runs, 0)
    began = time.perf_counter()
    race.baseline(problem, 1, 0)
    baseline_compile_seconds = time.perf_counter() - began
    rewards: tuple[list[Any], list[Any]] = ([], [])
    micros = np.empty((race.rounds, 2))
    for seed in range(race.rounds):
        ours, micros[seed, 0], _ = timed(problem, race.policy, episodes, runs, seed)
        with threadpool_limits(1):  # threads only slow BLAS down at these sizes
            began = time.perf_counter()
            theirs = race.baseline(problem, episodes, seed)
            micros[seed, 1] = 1e6 * (time.perf_counter() - began) / episodes
        rewards[0].extend(ours)
        rewards[1].append(theirs)

    ratios = micros[:, 1] / micros[:, 0]
    # The sides meet different users, whose luck is nearly all of the spread.
    errors = [np.std(side) / np.sqrt(np.size(side)) for side in rewards]
    gap = np.mean(rewards[0]) - np.mean(rewards[1])
    return {
        "path": race.name,
        "against": race.baseline_name,
        "us/episode": "{:.0f} / {:.0f}".format(*np.median(micros, axis=0)),
        "ratio": f"{np.median(ratios):.1f} ({ratios.min():.1f} to {ratios.max():.1f})",
        "target": f"{race.target} {'met' if np.median(ratios) >= race.target else 'MISSED'}",
        "compile s": f"{compile_seconds:.1f} / {baseline_compile_seconds:.1f}",
        "return": f"{np.mean(rewards[0]):.1f} / {np.mean(rewards[1]):.1f}",
        "gap in s.e.": f"{gap / np.hypot(*errors):+.1f}",
    }


def growth(problem: "bo.Problem", race: Race, episodes: int, runs: int) -> str:
    """Say how the time per episode changes when runs are ten times as long."""
    _, short, _ = timed(problem, race.policy, episodes, runs, 1)
    _, long, compile_seconds = timed(problem, race.policy, 10 * episodes, runs, 1)
    return (
        f"{race.name}: over {10 * episodes} episodes, each takes {long / short:.2f} times as long "
        f"as over {episodes}. This repeat compiled for {compile_seconds:.2f} s."
    )


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description="Time the policies against careful baselines.")
    parser.add_argument("--one-core", action="store_true", help="pin everything to one core")
    parser.add_argument("--episodes", type=int, default=3000)
    parser.add_argument("--runs", type=int, default=8, help="of the package, in each round")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    if arguments.one_core:
        if sys.platform != "linux":
            parser.error("--one-core works on Linux only")
        # Threads inherit this, so it must come before JAX and NumPy are imported.
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    import pandas as pd

    import bayes_oasm as bo

    problem = bo.datasets.synthetic(items=500, features=10, budget=5)
    packages = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpy", "bayesianbandits"))
    print(f"{problem}\n{arguments.episodes} episodes. Python {sys.version.split()[0]}, {packages}.")
    print(f"Baselines use one core, the package {'one' if arguments.one_core else 'all'}.")
    print("Pairs read package / baseline. Ratios are medians of rounds, with their range.\n")
    every = races(arguments.rounds)
    rows = [run_race(problem, race, arguments.episodes, arguments.runs) for race in every]
    print(pd.DataFrame(rows).to_string(index=False), end="\n\n")
    for race in {race.name: race for race in every}.values():
        print(growth(problem, race, arguments.episodes, arguments.runs))


if __name__ == "__main__":
    main()
