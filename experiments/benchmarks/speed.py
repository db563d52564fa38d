"""The built-in policies against the baselines, on all cores and on one."""

from argparse import Namespace
from collections import defaultdict

import numpy as np

import bayes_oasm as bo

from . import baselines
from .timing import Timed, process, show, timed, timed_loop

_RACES = (
    ("LinOASM", "NumPy", baselines.numpy_linoasm),
    ("Thompson-Laplace", "NumPy", baselines.numpy_thompson),
    ("Thompson-Laplace", "bayesianbandits", baselines.bayesianbandits_thompson),
    ("Bayes-UCB-Laplace", "NumPy", baselines.numpy_bayes_ucb),
    ("Thompson-NUTS", "NumPy's Thompson-Laplace", baselines.numpy_thompson),
    ("Bayes-UCB-NUTS", "NumPy's Bayes-UCB-Laplace", baselines.numpy_bayes_ucb),
)
_POLICIES = {
    "LinOASM": bo.LinOASM(),
    "Thompson-Laplace": bo.Thompson(),
    "Bayes-UCB-Laplace": bo.BayesUCB(),
    "Thompson-NUTS": bo.Thompson(bo.NUTS()),
    "Bayes-UCB-NUTS": bo.BayesUCB(bo.NUTS()),
}
_AFRESH = 200  # episodes of MCMC afresh, which takes minutes for a whole run


def report(arguments: Namespace) -> None:
    """Alternate all sides in each round, so that a slow spell of the machine hits them alike."""
    problem, sizes = bo.datasets.synthetic(), (arguments.episodes, arguments.runs)
    rounds: dict[tuple[str, str], list[Timed]] = defaultdict(list)
    with process(cores=1) as alone:
        for seed in range(arguments.rounds):
            for name, policy in _POLICIES.items():
                rounds[name, "all"].append(timed(problem, policy, *sizes, seed))
                rounds[name, "one"].append(
                    alone.submit(timed, problem, policy, *sizes, seed).result()
                )
                for other, loop in (race[1:] for race in _RACES if race[0] == name):
                    rounds[name, other].append(timed_loop(loop, problem, arguments.episodes, seed))
    micros = {key: np.array([one.micros for one in each]) for key, each in rounds.items()}
    for name, other, _ in _RACES:
        show(f"{name}, times {other}", micros[name, other] / micros[name, "all"])
        show("  on one core", micros[name, other] / micros[name, "one"])
        show("  the baseline's microseconds an episode", micros[name, other])
        # The sides meet different users, whose luck is nearly all of the spread.
        sides = [np.ravel([one.rewards for one in rounds[name, side]]) for side in ("all", other)]
        error = np.hypot(*(side.std() / len(side) ** 0.5 for side in sides))
        show("  gap in return, in standard errors", (sides[0].mean() - sides[1].mean()) / error)
    for name in _POLICIES:
        show(f"{name}, all cores against one", micros[name, "one"] / micros[name, "all"])
        show("  microseconds an episode on all cores", micros[name, "all"])

    baselines.mcmc_thompson(problem, 1, 0)
    afresh = timed_loop(baselines.mcmc_thompson, problem, _AFRESH, 0).micros
    own = timed(problem, bo.Thompson(bo.NUTS()), _AFRESH, arguments.runs).micros
    show(f"Thompson-NUTS, times MCMC afresh over {_AFRESH} episodes", afresh / own)
