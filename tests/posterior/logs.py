"""Logs of uniform picks, made in NumPy."""

import numpy as np
import pandas as pd
from scipy.special import expit

from tests.problems import BUDGET, ITEMS, small_problem

FEATURES = small_problem().features
THETA = np.array([1.0, -1.0, 0.5])


def uniform_log(episodes=400, seed=0, offset=lambda **_: 0.0, theta=THETA):
    """`offset` adds to the logits, given each answer's item, episode and pick."""
    random = np.random.default_rng(seed)
    item = random.random((episodes, ITEMS)).argsort(axis=1)[:, :BUDGET].ravel()
    episode, pick = np.indices((episodes, BUDGET)).reshape(2, -1)
    logits = FEATURES[item] @ theta + offset(item=item, episode=episode, pick=pick)
    state = random.random(len(item)) < expit(logits)
    return pd.DataFrame({"episode": episode + 1, "item": item, "state": state})


def log_of(results, policy, run=0):
    data = results.data.sel(policy=policy, run=run)
    table = data[["item", "state"]].to_dataframe().reset_index()[["episode", "item", "state"]]
    return table.assign(item=data["candidate"].values[table["item"]])
