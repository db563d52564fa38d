"""Studies for the tests. They keep to one tiny shape, and to policies that compile quickly."""

from concurrent.futures import ThreadPoolExecutor

import bayes_oasm as bo

SMALL = """\
episodes = 30
runs = 2
seed = [0, 1]

[problems.small]
items = 40
features = 3
budget = 3

[policies.oasm]
"""

OWN = """\
import bayes_oasm as bo
import jax.numpy as jnp
from bonus import WEIGHT


def index(belief, step):
    return belief.estimate() + WEIGHT / jnp.sqrt(1 + belief.pulls)


policy = bo.Policy(bo.Counts(), index)
"""


def write_study(folder, text=SMALL, weight=0.5):
    """Write a study, and beside it a policy that imports its neighbour."""
    folder.mkdir(exist_ok=True)
    (folder / "own.py").write_text(OWN)
    (folder / "bonus.py").write_text(f"WEIGHT = {weight}\n")
    (folder / "study.toml").write_text(text, "utf-8")
    return folder / "study.toml"


def generated(seed=0):
    return bo.datasets.synthetic(40, 3, 3, seed)


def sweep(study, out, executor=None):
    return bo.sweep(study, out, executor, progress=False)


TINY = {"problems": {"p": generated()}, "policies": ["oasm"], "episodes": 30, "runs": 2}


class Before(ThreadPoolExecutor):
    """Calls a function before each cell, by when the sweep has been planned."""

    def __init__(self, function):
        super().__init__(1)
        self.function = function

    def submit(self, *call):
        self.function()
        return super().submit(*call)
