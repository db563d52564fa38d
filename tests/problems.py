"""Problems for the tests. They share few shapes, since each new shape costs a compilation."""

from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pandas as pd

import bayes_oasm as bo

ITEMS, SIZE, BUDGET = 40, 3, 3


def small_problem(seed=0, features=None, states=None, labelled=False, miss=0.1):
    random = np.random.default_rng(seed)
    drawn = random.normal(size=(ITEMS, SIZE)) / 2
    covers = random.random((ITEMS, 60)) < 0.15
    features = drawn if features is None else features
    if labelled:
        features = pd.DataFrame(features, [f"{i:03}" for i in range(ITEMS)], ["a", "é", "c"])
    states = states or bo.LogisticStates([2.0, -2.0, 1.0])
    return bo.Problem(features, bo.Coverage(covers, miss=miss), BUDGET, states)


def weighted_problem(seed=0):
    """More items than one block of rows holds, and weights that leave no exact ties."""
    random = np.random.default_rng(seed)
    covers = (random.random((150, 200)) < 0.04) | np.eye(150, 200, dtype=bool)
    objective = bo.Coverage(covers, random.uniform(0.5, 2, 200), miss=0.1)
    features = random.normal(size=(150, 4)) * 0.6
    return bo.Problem(features, objective, 4, bo.LogisticStates([2.0, -1.5, 1.0, 0.5]))


def every_policy():
    return {
        "linoasm": bo.LinOASM(),
        "projected": bo.LinOASM(norm_bound=1.0),
        "ts-laplace": bo.Thompson(bo.Laplace()),
        "ts-nuts": bo.Thompson(bo.NUTS()),
        "ucb-laplace": bo.BayesUCB(bo.Laplace()),
        "ucb-nuts": bo.BayesUCB(bo.NUTS()),
        "oasm": bo.OASM(),
        "epsilon": bo.EpsilonGreedy(),
    }


def run(problem, policy, episodes=30, runs=1, seed=0):
    results = bo.compare(problem, {"it": policy}, episodes, runs, seed, progress=False)
    return results.data.sel(policy="it")


def changed(results, kind=bo.Results, **parts):
    """Return the results with other data, settings, timings, objective or policies."""
    names = ("data", "settings", "timings", "objective", "policies")
    return kind(**{name: getattr(results, name) for name in names} | parts)


def with_rewards(results, rewards, oracle):
    """Return results in which each named policy makes the first one's picks for that reward."""
    data = results.data.isel(policy=[0] * len(rewards)).assign_coords(policy=list(rewards))
    data["reward"] = 0 * data["reward"] + np.reshape([*rewards.values()], (-1, 1, 1))
    data["oracle_reward"] = 0 * data["oracle_reward"] + oracle
    timing, *_ = results.timings.values()
    policy, *_ = results.settings["policies"].values()
    settings = results.settings | {"policies": dict.fromkeys(rewards, policy)}
    return changed(results, data=data, settings=settings, timings=dict.fromkeys(rewards, timing))


def radius(policy, problem, horizon, episode, pick):
    """Return LinOASM's rho, which is the index of an item with an estimate of 0 and a norm of 1."""
    setup = bo.Setup(problem.features, problem.budget, horizon)
    index = policy.make_index(setup, range(1, horizon + 1))
    belief = SimpleNamespace(estimate=lambda: 0.0, gram_norm=lambda: 1.0)
    return float(index(belief, SimpleNamespace(episode=episode, pick=pick)))


def contextual_problem():
    return bo.datasets.synthetic(ITEMS, SIZE, BUDGET, contexts=2)


def with_taste(features, seen):
    taste = features @ (seen.hit @ features)
    return jnp.column_stack([features, taste, features[:, 0] * seen.context[0]])


def questionnaire(gaps=True, costs=True, seed=0):
    """Eight items with no exact ties. Nobody answers the last, which covers the most."""
    random = np.random.default_rng(seed)
    features = random.normal(size=(8, 2))
    covers = (random.random((8, 30)) < 0.2) | np.eye(8, 30, dtype=bool)
    covers[-1, ::2] = True
    objective = bo.Coverage(covers, random.uniform(0.5, 2, 30), miss=0.1)
    table = 1.0 * (random.random((90, 8)) < 1 / (1 + np.exp(features @ [-1, 0.5])))
    if gaps:
        table[random.random(table.shape) > [0.7, 0.3, 0.6, 0.7, 0.5, 0.8, 0.4, 0]] = np.nan
    limits = {"costs": [1, 1.5, 2, 3, 2, 2.5, 1, 2], "max_cost": 5} if costs else {}
    return bo.Problem(features, objective, 4, bo.PopulationStates(table), **limits)


def agent_for(problem, policy, **settings):
    limits = {"costs": problem.costs, "max_cost": problem.max_cost}
    return bo.Agent(
        problem.features, problem.objective, problem.budget, policy, **limits, **settings
    )


def interview(agent, user, spend=True):
    """Play an episode with a row of a table that has gaps. Return the items asked, and f."""
    episode, asked = agent.start(), []
    for item in episode:
        asked.append(item)
        if np.isnan(user[item]):
            episode.skip(item, spend=spend)
        else:
            episode.tell(item, user[item])
    value = episode.value
    episode.finish()
    return asked, value
