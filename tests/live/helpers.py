import numpy as np
import pandas as pd

import bayes_oasm as bo
from tests.problems import BUDGET, ITEMS, small_problem

LABELS = [f"{i:03}" for i in range(ITEMS)]
FEATURES = pd.DataFrame(small_problem().features, LABELS, ["a", "é", "c"])
COVERS = small_problem().objective.covers.toarray()


def new_agent(policy=None, count=ITEMS, **settings):
    objective = bo.Coverage(COVERS[:count], miss=0.1)
    return bo.Agent(FEATURES[:count], objective, BUDGET, policy or bo.Thompson(), **settings)


def answer(episode, item):
    """A state that depends on the episode and the item alone."""
    return np.random.default_rng([episode.number, int(item)]).random() < 0.5


def play_out(episode):
    for item in episode:
        episode.tell(item, answer(episode, item))
    episode.finish()
    return episode.answers


def play(agent, episodes, **start):
    return [play_out(agent.start(**start)) for _ in range(episodes)]


def chances(agent):
    """The chances at the mode, by label. The episode is left open, so that nothing fades."""
    return agent.start().explain()["chance"].sort_index()
