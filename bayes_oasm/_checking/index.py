"""Try an index on a tiny problem."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from bayes_oasm._agent.agent import Agent
from bayes_oasm._base.purity import PythonStateWarning
from bayes_oasm._base.user_code import name_of
from bayes_oasm._base.warnings import NumericalWarning
from bayes_oasm._inference.laplace import Laplace
from bayes_oasm._policies.policy import BasePolicy, Policy
from bayes_oasm._problem import Problem
from bayes_oasm.datasets import synthetic
from bayes_oasm.protocols import Inference

_EPISODES = 20


def check_index(
    index: Any, inference: Inference | None = None, *, problem: Problem | None = None
) -> pd.DataFrame:
    """Play 20 episodes with an index, and explain what is wrong with it.

    Parameters
    ----------
    index : function of (belief, step), an Index or any policy
    inference : optional
        The default is `Laplace()`.
    problem : Problem, optional
        Whose items, objective and budget to use, for an index that expects them. The default
        has 13 items, 3 features and a budget of 4. States are made up either way.

    Returns
    -------
    DataFrame
        The last episode's first pick, as `Episode.explain` gives it.

    Raises
    ------
    ValueError
        For a wrong shape, a NaN, Python control flow on traced values, state or random numbers
        in Python, or a request that the inference cannot answer. It names the line where it can.
    """
    policy = index if isinstance(index, BasePolicy) else Policy(inference or Laplace(), index)
    if not isinstance(problem := problem or synthetic(13, 3, 4), Problem):
        raise ValueError(f"problem must be a bo.Problem, not {type(problem).__name__}")
    with warnings.catch_warnings():
        warnings.simplefilter("error", PythonStateWarning)
        try:
            return _play(policy, problem)
        except PythonStateWarning as warning:
            raise ValueError(str(warning)) from None


def _play(policy: BasePolicy, problem: Problem) -> pd.DataFrame:
    name = name_of(getattr(policy, "index", policy))
    agent = Agent(problem.features, problem.objective, problem.budget, policy, horizon=_EPISODES)
    random, (pulls, wins) = np.random.default_rng(0), np.zeros((2, len(problem.features)))
    for number in range(1, _EPISODES + 1):
        episode = agent.start(context=None if problem.contexts is None else problem.contexts[0])
        tables = []
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*index was NaN", NumericalWarning)
            for pick, item in enumerate(episode, start=1):
                tables.append(episode.explain())
                if (broken := tables[-1].index[tables[-1]["index"].isna()]).size:
                    raise ValueError(
                        f"the index {name!r} is NaN for {len(broken)} of "
                        f"{len(tables[-1])} items at episode {number}, pick {pick}. "
                        + _suspects(pulls[broken], wins[broken], number)
                    )
                episode.tell(item, random.random() < 0.5)
        for item, state in episode.answers.items():
            pulls[int(item)] += 1
            wins[int(item)] += state
        episode.finish()
    return tables[0]


def _suspects(pulls: Any, wins: Any, episode: int) -> str:
    if not pulls.any():
        first = ", and log(step.episode) is 0 in the first episode" * (episode == 1)
        return (
            f"None of them has been observed, so their pulls and wins are 0{first}. Look for 0/0, "
            "0 * inf, or the log or root of a negative number, and guard it with jnp.where."
        )
    if ((wins == 0) | (wins == pulls)).all():
        return "Each has only hits or only misses so far. Look for 0 * log(0) or 0/0."
    return "Look for the log or root of a negative number, 0/0, or inf - inf."
