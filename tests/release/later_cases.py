"""What was recorded from commit 3cb54c1, for the features that the first recording lacks.

The file in tests/files/3cb54c1 came from `python -m tests.release.later_cases FOLDER` with the
package of that commit. It is never made again.
"""

import json
import re
import sys
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

import bayes_oasm as bo
from tests.live.helpers import FEATURES, LABELS, new_agent, play
from tests.problems import BUDGET, small_problem
from tests.release import cases

FILES = cases.FILES.with_name("3cb54c1")
COUNT = 5  # so few items that a short log can judge an agent


def uniform_log(episodes, seed=0):
    random = np.random.default_rng(seed)
    rows = [
        (episode, LABELS[item], random.random() < (item + 1) / (COUNT + 1), 1 / (COUNT - pick))
        for episode in range(1, episodes + 1)
        for pick, item in enumerate(random.permutation(COUNT)[:BUDGET])
    ]
    return pd.DataFrame(rows, columns=["episode", "item", "state", "propensity"])


def from_suite(name):
    return bo.suite()[name]


def propensities(policy):
    agent = new_agent(policy, count=COUNT, seed=4, propensities=200)
    play(agent, 4)
    return agent.history()


def estimates():
    agent = new_agent(bo.EpsilonGreedy(0.5), count=COUNT, seed=4)
    agent.learn(uniform_log(10))
    return bo.evaluate(agent, uniform_log(1000, seed=1), draws=1000)


@cache
def fitted():
    """The fit as recorded, when none had an intercept: this takes the changelog's upgrade step."""
    log, features = uniform_log(60), FEATURES[:COUNT]
    return bo.fit(log, features, bo.Laplace(), intercept=False, chains=2, draws=100)


# All but information_directed, whose picks differ between machines or versions of JAX.
VARIANTS = (
    "beta_thompson",
    "beta_ucb",
    "ensemble",
    "fresh_draw",
    "greedy",
    "hessian_bonus",
    "inflated",
    "langevin",
    "never_learns",
    "optimistic",
    "perturbed_history",
    "perturbed_leader",
    "randomised_ucb",
    "self_concordant",
    "uniform",
    "variational",
)
PICKS = {
    **{f"variants.{name}": (small_problem, getattr(bo.variants, name)()) for name in VARIANTS},
    "warm start": (
        partial(small_problem, labelled=True),
        bo.warm_start(bo.Thompson(), uniform_log(10)),
    ),
    "suite drift": (partial(from_suite, "drift"), bo.OASM()),
    "suite dependent-states": (partial(from_suite, "dependent-states"), bo.OASM()),
}
TABLES = {
    "exact propensities": lambda: propensities(bo.EpsilonGreedy(0.5)),
    "drawn propensities": lambda: propensities(bo.Thompson()),
    "estimates": estimates,
    "fitted parameters": lambda: fitted().summary(),
    "fitted chances": lambda: fitted().summary("chances"),
    "fitted checks": lambda: fitted().check(),
}


def table(name):
    """The table's index and columns as lists, with None for a missing value."""
    found = TABLES[name]().reset_index()
    return found.astype(object).where(found.notna(), None).to_dict("list")


def new_signatures():
    """Those that differ from the first recording's, if the manual's code names them."""
    first = json.loads((cases.FILES / "recorded.json").read_text())["signatures"]
    pages = (Path(bo.__file__).resolve().parents[1] / "docs").glob("*.md")
    code = [span for page in pages for span in re.findall("`+([^`]+)`+", page.read_text())]
    words = set(re.findall(r"\w+", " ".join(code)))
    words -= {"code", "count", "index", "steps"}  # there they mean other things than these members
    return {
        name: parameters
        for name, parameters in cases.signatures().items()
        if name.rpartition(".")[2] in words and (name not in first or first[name] != parameters)
    }


def record(folder):
    recorded = {"signatures": new_signatures()}
    recorded["picks"] = {name: cases.picks(*case) for name, case in PICKS.items()}
    recorded["tables"] = {name: table(name) for name in TABLES}
    (folder / "recorded.json").write_text(json.dumps(recorded))


if __name__ == "__main__":
    record(Path(sys.argv[1]))
