"""The hierarchical policy's cost: beside adaptive features, with more episodes and more items."""

from argparse import Namespace

import bayes_oasm as bo

from .scale import peak_gib
from .timing import process, show, timed

POLICY, RUNS = bo.HierarchicalThompson(), 2


def many_items() -> tuple[float, float]:
    """Return the microseconds per episode on 100,000 items, and the peak memory."""
    return timed(bo.datasets.synthetic(100_000, 20), POLICY, 200, RUNS).micros, peak_gib()


def report(arguments: Namespace) -> None:
    """Print the ratios, and the memory."""
    ratings, episodes = arguments.ratings, arguments.episodes
    problem = bo.datasets.ratings(ratings) if ratings else bo.datasets.synthetic()
    adaptive, ratios, times = bo.Thompson(transform=bo.AdaptiveFeatures()), [], []
    for seed in range(arguments.rounds):
        times.append(timed(problem, POLICY, episodes, RUNS, seed).micros)
        ratios.append(times[-1] / timed(problem, adaptive, episodes, RUNS, seed).micros)
    show("microseconds per episode", times)
    show("time over that of Thompson with AdaptiveFeatures", ratios)
    long = timed(problem, POLICY, 10 * episodes, RUNS).micros
    show("ten times the episodes", 10 * long / times[0])
    with process() as own:
        micros, memory = own.submit(many_items).result()
    show("100,000 items, milliseconds per episode", micros / 1000)
    show("100,000 items, GiB", memory)
