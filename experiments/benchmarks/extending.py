"""A user's index against the built-in one, and features that change."""

from argparse import Namespace
from typing import Any

import jax.numpy as jnp

import bayes_oasm as bo

from .timing import process, show, timed


def drawing(belief: Any, step: Any) -> Any:
    """Thompson sampling."""
    return belief.draw(step.episode_key)


def optimism(belief: Any, step: Any) -> Any:
    """LinOASM."""
    rho = 0.1 * jnp.log(step.episode * step.budget + step.pick)
    return belief.estimate() + rho * belief.gram_norm()


def upper_quantile(belief: Any, step: Any) -> Any:
    """Bayes-UCB."""
    return belief.quantile(1 - 1 / (step.episode + 1))


def report(arguments: Namespace) -> None:
    """Print the ratios."""
    problem, episodes = bo.datasets.synthetic(), arguments.episodes
    for own, built_in in (
        (bo.Policy(bo.Laplace(), drawing), bo.Thompson()),
        (bo.Policy(bo.Ridge(), optimism), bo.LinOASM()),
        (bo.Policy(bo.Laplace(), upper_quantile), bo.BayesUCB()),
    ):
        rounds = [
            [timed(problem, policy, episodes, arguments.runs).micros for policy in (own, built_in)]
            for _ in range(arguments.rounds)
        ]
        what = f"own index, times as fast as {type(built_in).__name__}"
        show(what, [theirs / mine for mine, theirs in rounds])

    if arguments.ratings:
        problem = bo.datasets.ratings(arguments.ratings)
    exact, recursive = (
        bo.Thompson(bo.Laplace(recursive=x), transform=bo.AdaptiveFeatures()) for x in (False, True)
    )
    with process(cores=1) as alone:
        cases = (exact, episodes), (recursive, episodes), (recursive, 10 * episodes)
        micros = [alone.submit(timed, problem, *case, 1).result().micros for case in cases]
    show("adaptive features, exact, seconds a run on one core", micros[0] * episodes / 1e6)
    show("  recursive", micros[1] * episodes / 1e6)
    show("  recursive, time per episode in a run ten times as long", micros[2] / micros[1])
