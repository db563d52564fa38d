"""Estimates from logs with skips, for agents that end their episodes early."""

import copy

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import bayes_oasm as bo
from tests.problems import agent_for, questionnaire

pytestmark = pytest.mark.slow
WHOLE = questionnaire()
LIMITS = {"costs": WHOLE.costs, "max_cost": 4}
PROBLEM = bo.Problem(WHOLE.features, WHOLE.objective, 3, WHOLE.states, **LIMITS)


def uniform_log(episodes, max_cost, seed):
    random, rows = np.random.default_rng(seed), []
    for episode, user in enumerate(random.choice(PROBLEM.states.table, episodes)):
        asked = []
        for _ in range(3):
            fits = np.flatnonzero(PROBLEM.costs[asked].sum() + PROBLEM.costs <= max_cost)
            if len(left := np.setdiff1d(fits, asked)):
                asked.append(item := random.choice(left))
                rows.append((episode, item, user[item], 1 / len(left)))
    return pd.DataFrame(rows, columns=["episode", "item", "state", "propensity"])


def frozen_returns(agent, repeats):
    values, agent = [], copy.deepcopy(agent)
    for user in np.tile(PROBLEM.states.table, (repeats, 1)):
        episode = agent.start()
        for item in episode:
            episode.skip(item, spend=True) if np.isnan(user[item]) else episode.tell(
                item, user[item]
            )
        values.append(episode.value)
        episode.discard()
    return np.mean(values)


def until_a_hit(belief, step):
    return jnp.where(step.seen.hit.any(), -jnp.inf, belief.draw(step.episode_key))


@pytest.mark.parametrize(
    ("policy", "max_cost"),
    [
        (bo.EpsilonGreedy(0.5), 4),
        (bo.EpsilonGreedy(0.5), np.inf),
        (bo.Thompson(), np.inf),
        (bo.Policy(bo.Laplace(), until_a_hit), 4),
    ],
)
def test_the_weighted_estimates_find_the_true_return(policy, max_cost):
    agent = agent_for(PROBLEM, policy)
    agent.learn(uniform_log(10, 4, seed=1))
    table = bo.evaluate(agent, uniform_log(40_000, max_cost, seed=2))
    truth = frozen_returns(agent, 100)
    for row in table.loc[["ips", "snips", "dr"]].itertuples():
        assert row.high - row.low < 0.2 * truth
        assert abs(row.estimate - truth) < row.high - row.low
        assert "cannot tell" not in row.note
        assert "end before" not in row.note
        assert "have skips" in row.note
    assert table.loc["direct", "estimate"] == pytest.approx(truth, rel=0.25)
