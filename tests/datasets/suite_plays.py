"""The suite, and its answers to picks that are made at random."""

from functools import cache

import numpy as np
import pytest

import bayes_oasm as bo
from bayes_oasm.runtime.random import RunKeys

SUITE = bo.suite()
OWN_SHAPES = ("many-features", "contexts")
NAMES = [pytest.param(name, marks=[pytest.mark.slow] * (name in OWN_SHAPES)) for name in SUITE]


@cache
def at_random(name, episodes=2000, runs=3):
    policies = {"uniform": bo.variants.uniform()}
    results = bo.compare(SUITE[name], policies, episodes, runs, progress=False)
    return results.data.sel(policy="uniform")


def groups_of(name):
    """Return each item's group, from the features."""
    problem = SUITE[name]
    columns = np.char.startswith(problem.feature_labels.astype(str), "group")
    return problem.features[:, columns].argmax(axis=1)


def first_world(name):
    """Return the world of run 0 at seed 0."""
    problem = SUITE[name]
    setup = bo.Setup(problem.features, problem.budget, None, problem.contexts)
    return problem.states.init(setup, RunKeys.from_seed(0, 0).world())
