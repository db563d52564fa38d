"""Users of two kinds, and the likelihood of their episodes by brute force."""

import numpy as np
import pandas as pd
from scipy.special import expit

import bayes_oasm as bo
from tests.problems import BUDGET, ITEMS, small_problem

FEATURES = small_problem().features
# The two kinds have opposite tastes for the first feature, and agree on the second.
CHANCES = expit(np.outer([-5, 5], FEATURES[:, 0]) + FEATURES[:, 1] - 0.5)


def two_kinds(features=FEATURES):
    table = np.random.default_rng(0).random((4000, ITEMS)) < np.tile(CHANCES, (2000, 1))
    return small_problem(features=features, states=bo.PopulationStates(table))


def random_episodes(chances, count):
    """Return the items and the states of users whose kinds are rows of `chances`."""
    random = np.random.default_rng(1)
    items = np.array([random.choice(ITEMS, BUDGET, replace=False) for _ in range(count)])
    kinds = random.integers(len(chances), size=(count, 1))
    return items, random.random(items.shape) < chances[kinds, items]


def taught(policy, items, states, **settings):
    agent = bo.Agent(FEATURES, small_problem().objective, BUDGET, policy, **settings)
    for episode in zip(items, states, strict=True):
        agent.learn(*episode)
    return agent


def by_type(logits, items, states):
    """Return each type's probability of an episode, given logits of shape (items, types)."""
    chances = expit(logits[items])
    return np.where(np.asarray(states)[..., None], chances, 1 - chances).prod(axis=-2)


def log_likelihoods(logits, items, states):
    return np.log(by_type(logits, items, states).mean(axis=-1))


def as_log(items, states):
    """Return episodes as a table. Each has as many answers as it has items."""
    rows = [
        (episode, item, state)
        for episode, own in enumerate(zip(items, states, strict=True))
        for item, state in zip(*own, strict=False)
    ]
    return pd.DataFrame(rows, columns=["episode", "item", "state"])
