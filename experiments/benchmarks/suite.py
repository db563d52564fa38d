"""What the suite's users and oracle cost, beside those of a generated problem of the same shape."""

from argparse import Namespace

import bayes_oasm as bo

from .timing import show, timed

EPISODES = 1000


def report(arguments: Namespace) -> None:
    """Print LinOASM's time on each problem of version 1, over that on its generated twin."""
    for name, problem in bo.suite().items():
        (items, width), contexts = problem.features.shape, int(problem.contexts is not None)
        twin = bo.datasets.synthetic(items, width, problem.budget, contexts=contexts)
        policy, ratios = bo.LinOASM(transform=bo.Interactions() if contexts else None), []
        for seed in range(arguments.rounds):
            own, other = (timed(x, policy, EPISODES, arguments.runs, seed) for x in (problem, twin))
            ratios.append(own.micros / other.micros)
        show(name, ratios)
