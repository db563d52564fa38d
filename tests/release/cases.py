"""What was recorded from release 0.2.0, written against public names alone.

The files in tests/files/0.2.0 came from `python -m tests.release.cases FOLDER` on that release.
They are never made again: a later release gets a folder of its own.
"""

import inspect
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import bayes_oasm as bo
from tests.live.helpers import new_agent, play, play_out
from tests.problems import ITEMS, contextual_problem, small_problem, weighted_problem, with_taste

FILES = Path(__file__).parents[1] / "files" / "0.2.0"


def upper_bound(belief, step):
    return belief.mean() + jnp.sqrt(jnp.log(step.episode + step.pick)) * belief.std()


def draw_per_pick(belief, step):
    return belief.draw(step.key)


def learned_scale(features, item, n_items):
    scale = numpyro.sample("scale", dist.LogNormal(0, 0.3))
    theta = numpyro.sample("theta", dist.Normal(0, 1).expand([features.shape[1]]).to_event(1))
    return features @ theta * scale


@dataclass(frozen=True, kw_only=True)
class MyLaplace(bo.Laplace):
    note: str = "mine"


def population():
    table = np.random.default_rng(1).random((70, ITEMS)) < 0.4
    return small_problem(states=bo.PopulationStates(table))


def long_episodes():
    """More picks than the loop unrolls."""
    problem = small_problem()
    return bo.Problem(problem.features, bo.TopK(miss=0.2), 10, problem.states)


# No chain's path is pinned, since NUTS draws differ between machines.
PICKS = {
    "linoasm": (small_problem, bo.LinOASM()),
    "thompson": (small_problem, bo.Thompson()),
    "bayes-ucb": (small_problem, bo.BayesUCB()),
    "oasm": (small_problem, bo.OASM()),
    "epsilon-greedy": (small_problem, bo.EpsilonGreedy(0.3)),
    "population": (population, bo.Thompson()),
    "prior": (lambda: small_problem(states=bo.PriorStates(2.0)), bo.LinOASM()),
    "theory": (weighted_problem, bo.LinOASM("theory", norm_bound=1.5)),
    "probit": (small_problem, bo.LinOASM(lambda t, k: k / t, link="probit")),
    "mixture": (small_problem, bo.MixtureUCB()),
    "recursive": (population, bo.Thompson(bo.Laplace(recursive=True))),
    "adaptive": (population, bo.Thompson(transform=bo.AdaptiveFeatures())),
    "contexts": (contextual_problem, bo.LinOASM(transform=bo.Interactions())),
    "own transform": (contextual_problem, bo.BayesUCB(transform=with_taste)),
    "own index": (small_problem, bo.Policy(bo.Laplace(), upper_bound)),
    "long episodes": (long_episodes, bo.Policy(bo.Laplace(), draw_per_pick)),
}
AGENTS = {
    "counts": bo.OASM(),
    "ridge": bo.LinOASM(norm_bound=1.0),
    "laplace": bo.Thompson(),
    "recursive": bo.Thompson(bo.Laplace(recursive=True), transform=bo.AdaptiveFeatures()),
    "svi": bo.Thompson(bo.SVI()),
    "self-tuning": bo.Thompson(bo.NUTS(model=learned_scale)),
}
STUDY = {"policies": ["linoasm", "ts-laplace"], "episodes": 5, "runs": 2}
# Users get these from functions, and never make them.
RETURNED = ("Results", "Calibration", "Sweep", "Episode", "Fitted", "Board")


def picks(problem, policy):
    data = bo.compare(problem(), {"it": policy}, 20, 2, seed=5, progress=False).data
    return {
        "item": data["item"].values.ravel().tolist(),
        "last_predicted": data["predicted"].values[0, :, -1].ravel().tolist(),
        "oracle_reward": float(data["oracle_reward"].sum()),
    }


def continuation(agent):
    """The open episode's chances, which rest on the saved fit alone, and then the next picks."""
    chance = agent.open_episodes[0].explain()["chance"].sort_index().tolist()
    return {"chance": chance, "picks": [play_out(agent.open_episodes[0]), *play(agent, 3)]}


def study():
    problems = {"small": small_problem(labelled=True), "population": population()}
    return STUDY | {"problems": problems}


def signatures():
    """Each public callable's parameters as (name, kind, default), and None for a property."""
    found = {}
    names = list(bo.__all__)
    for module in ("datasets", "variants"):
        names += [f"{module}.{name}" for name in getattr(bo, module).__all__]
    for name in names:
        owner, _, last = name.rpartition(".")
        thing = getattr(getattr(bo, owner) if owner else bo, last)
        if isinstance(thing, type) and not issubclass(thing, Warning):
            for member, value in inspect.getmembers(thing):
                if not member.startswith("_"):
                    found[f"{name}.{member}"] = _parameters(value)
        made = name in RETURNED or name.endswith("Warning")
        found[name] = None if made else _parameters(thing)
    return found


def _parameters(thing):
    if not callable(thing):
        return None
    parameters = inspect.signature(thing).parameters.values()
    return [[one.name, one.kind.name, repr(one.default)] for one in parameters]


def record(folder):
    recorded = {"signatures": signatures()}
    recorded["picks"] = {name: picks(*case) for name, case in PICKS.items()}
    recorded["agents"] = {}
    for name, policy in AGENTS.items():
        agent = new_agent(policy, count=12, seed=4, forgetting=0.05)
        play(agent, 4)
        episode = agent.start()
        episode.tell(episode.ask(), True)
        agent.save(folder / f"agent-{name}.nc")
        recorded["agents"][name] = continuation(agent)
    policies = {"mine": bo.Thompson(MyLaplace(prior_scale=2.0))}
    bo.compare(small_problem(), policies, 3, 1, progress=False).save(folder / "subclass.nc")
    table = bo.sweep(study(), folder / "sweep", progress=False).table()
    recorded["sweep"] = {
        "versions": bo.load(folder / "subclass.nc").settings["versions"],
        "regret": pd.Series(table["regret"]).tolist(),
    }
    (folder / "recorded.json").write_text(json.dumps(recorded))


if __name__ == "__main__":
    record(Path(sys.argv[1]))
