"""The agent against `bayesianbandits`, and over a long life."""

import time
from argparse import Namespace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit

import bayes_oasm as bo

from . import baselines
from .timing import process, show, timed_loop

_LIFE, _STRETCH = 100_000, 5_000


def _thompson_then_report(belief: "bo.Belief", step: "bo.Step") -> jax.Array:
    """Sample as Thompson does for a whole life, and then give the precision's least eigenvalue."""
    return jax.lax.cond(
        step.episode <= _LIFE,
        lambda: belief.draw(step.episode_key),
        lambda: jnp.full(len(belief.features), jnp.linalg.eigvalsh(belief.precision)[0]),
    )


def _new(problem: "bo.Problem", seed: int, policy: "bo.Policy | None" = None) -> "bo.Agent":
    playing = policy or bo.Thompson()
    return bo.Agent(problem.features, problem.objective, problem.budget, playing, seed)


def play(problem: "bo.Problem", episodes: int, seed: int, agent: "bo.Agent | None" = None) -> None:
    """Let an agent meet so many simulated users."""
    assert isinstance(problem.states, bo.LogisticStates)
    agent, chances = agent or _new(problem, seed), expit(problem.features @ problem.states.theta)
    random = np.random.default_rng(seed)
    for _ in range(episodes):
        episode = agent.start()
        for luck in random.random(problem.budget):
            item = episode.ask()
            assert isinstance(item, int)
            episode.tell(item, luck < chances[item])
        episode.finish()


def _race(episodes: int, rounds: int) -> list[list[float]]:
    problem, loops = bo.datasets.synthetic(), (play, baselines.bayesianbandits_thompson)
    play(problem, 2, 0)
    return [
        [timed_loop(f, problem, episodes, seed).micros for f in loops] for seed in range(rounds)
    ]


def _resident() -> int:
    return 4096 * int(Path("/proc/self/statm").read_text().split()[1])


def report(arguments: Namespace) -> None:
    """Print the ratios."""
    for cores, where in ((None, "all cores"), (1, "one core")):
        with process(cores) as own:
            ours, theirs = np.transpose(
                own.submit(_race, arguments.episodes, arguments.rounds).result()
            )
        show(f"an agent's episode on {where}, times bayesianbandits", theirs / ours)
        show("  microseconds", ours)

    problem, ratios, sizes = bo.datasets.synthetic(), [], []
    policy = bo.Policy(bo.Laplace(), _thompson_then_report)
    agent, young = _new(problem, 0, policy), _new(problem, 1, policy)
    for stretch in range(_LIFE // _STRETCH):
        began = time.perf_counter()
        play(problem, _STRETCH, stretch, agent)
        middle = time.perf_counter()
        play(problem, _STRETCH // 10, stretch, young)  # as a yardstick of the machine's speed
        ratios.append((middle - began) / (time.perf_counter() - middle) / 10)
        sizes.append(_resident())
    show(
        f"time per episode at the end of {_LIFE:,}, over that at the start",
        np.median(ratios[-5:]) / np.median(ratios[1:6]),
    )
    answers = 1.1 * problem.budget * _STRETCH * (len(sizes) - 2)
    show("  growth of memory, in bytes per answer", (sizes[-1] - sizes[1]) / answers)
    eigenvalue = agent.start().explain()["index"].iloc[0]
    show("  least eigenvalue of the precision", eigenvalue)
