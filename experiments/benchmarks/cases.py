"""Print one case's figures as JSON. It uses only names that every release has."""

import json
import sys
import time
from collections.abc import Callable

import bayes_oasm as bo

from . import scale
from .timing import timed


def _second_call(policy: object) -> dict[str, float]:
    micros = timed(bo.datasets.synthetic(), policy, episodes=3000, runs=2).micros
    return {"microseconds an episode": micros}


def _whole_job(*sizes: int) -> dict[str, float]:
    found = scale.case(*sizes)
    return {"seconds": found["all"], "seconds of play": found["play"], "GiB": found["GiB"]}


def _agent(episodes: int = 3000) -> dict[str, float]:
    from .live import play

    problem = bo.datasets.synthetic()
    play(problem, 2, 0)
    began = time.perf_counter()
    play(problem, episodes, 1)
    return {"microseconds an episode": 1e6 * (time.perf_counter() - began) / episodes}


CASES: dict[str, Callable[[], dict[str, float]]] = {
    "mixture": lambda: _second_call(bo.MixtureUCB()),
    "adaptive": lambda: _second_call(bo.Thompson(transform=bo.AdaptiveFeatures())),
    "million": lambda: _whole_job(1_000_000, 20, 5, 200, 2),
    "many": lambda: _whole_job(100_000, 20, 5, 200, 2),
    "wide": lambda: _whole_job(2000, 200, 50, 200, 2),
    "agent": _agent,
}

if __name__ == "__main__":
    print(json.dumps(CASES[sys.argv[1]]()))
