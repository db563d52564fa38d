"""`bayes-oasm compare`."""

import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import bayes_oasm as bo
from bayes_oasm._cli.arguments import DEFAULT_POLICIES, RATINGS_ONLY
from bayes_oasm._cli.table import format_summary
from bayes_oasm._core import checks
from bayes_oasm._core.files import replacing, writable_folder
from bayes_oasm._results import plots

_POLICIES: dict[str, Callable[[], Any]] = {
    "linoasm": bo.LinOASM,
    "ts-laplace": lambda: bo.Thompson(bo.Laplace()),
    "ts-nuts": lambda: bo.Thompson(bo.NUTS()),
    "ucb-laplace": lambda: bo.BayesUCB(bo.Laplace()),
    "ucb-nuts": lambda: bo.BayesUCB(bo.NUTS()),
    "oasm": bo.OASM,
    "epsilon-greedy": bo.EpsilonGreedy,
}


def run(arguments: Namespace) -> bool:
    """Compare, write and print. Return whether all episodes were played."""
    names = list(dict.fromkeys(arguments.policy or DEFAULT_POLICIES))
    _check(arguments, names)
    problem = _problem(arguments)
    policies = {name: _policy(name, problem, arguments.norm_bound) for name in names}
    out = writable_folder(arguments.out)
    print(problem, file=sys.stderr)

    results = bo.compare(problem, policies, arguments.episodes, arguments.runs, arguments.seed)
    try:
        written = _write(results, names[0], out)
    finally:  # a full disk must not cost the table too
        print(format_summary(results, names[0]))
    print(f"Wrote {', '.join(written)} in {out}", file=sys.stderr)
    return not results.interrupted


def _check(arguments: Namespace, names: list[str]) -> None:
    checks.integer("--episodes", arguments.episodes, 1)
    checks.integer("--runs", arguments.runs, 1)
    checks.seed(arguments.seed)
    if arguments.ratings is None and (unused := _given(arguments, RATINGS_ONLY)):
        raise ValueError(f"--{next(iter(unused))} applies only with --ratings")
    if arguments.norm_bound is not None and not {"linoasm-theory", "mixture-ucb"} & set(names):
        raise ValueError("--norm-bound applies only with --policy linoasm-theory or mixture-ucb")


def _given(arguments: Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _problem(arguments: Namespace) -> bo.Problem:
    options = _given(arguments, ("items", "budget", *RATINGS_ONLY))
    if arguments.ratings is None:
        return bo.datasets.synthetic(**options)
    return bo.datasets.ratings(arguments.ratings, **options)


def _policy(name: str, problem: bo.Problem, norm_bound: float | None) -> Any:
    if name == "mixture-ucb":
        return bo.MixtureUCB(norm_bound=norm_bound)
    if name != "linoasm-theory":
        return _POLICIES[name]()
    if norm_bound is None:
        if not isinstance(problem.states, bo.LogisticStates):
            raise ValueError(
                "linoasm-theory needs --norm-bound S on real data: Equation 21 depends on a "
                "bound on the norm of theta, and there is no true theta to take it from"
            )
        norm_bound = float(np.linalg.norm(problem.states.theta))
        print(f"linoasm-theory uses the true norm of theta, S = {norm_bound:g}", file=sys.stderr)
    return bo.LinOASM(rho="theory", norm_bound=norm_bound)


def _write(results: bo.Results, baseline: str, out: Path) -> list[str]:
    results.save(out / "results.nc")
    with replacing(out / "summary.csv") as path:
        results.summary(baseline).to_csv(path)
    for metric in plots.METRICS:
        figure = Figure(plots.SIZE, layout="constrained")
        results.plot(metric, ax=figure.subplots())
        with replacing(out / f"{metric}.png") as path:
            figure.savefig(path, dpi=150)
    return ["results.nc", "summary.csv", *(f"{metric}.png" for metric in plots.METRICS)]
