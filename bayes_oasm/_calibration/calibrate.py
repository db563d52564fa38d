"""Measure every interval on every policy's own history."""

from collections.abc import Iterable

import pandas as pd
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from bayes_oasm._base import checks
from bayes_oasm._base.compile import float64
from bayes_oasm._base.system import workers
from bayes_oasm._calibration import ranks, reliability, tables, theorem
from bayes_oasm._calibration.calibration import Calibration
from bayes_oasm._calibration.intervals import METHODS, OWN
from bayes_oasm._calibration.measure import Findings, measure
from bayes_oasm._calibration.plan import Plan, PolicyModel
from bayes_oasm._calibration.truth import truth_of
from bayes_oasm._results.results import Results


@float64()
def calibrate(
    results: Results,
    level: float | Iterable[float] = 0.95,
    *,
    norm_bound: float | None = None,
    methods: str | Iterable[str] | None = None,
    policies: str | Iterable[str] | None = None,
    episodes: int | Iterable[int] | None = None,
    draws: int = 150,
    seed: int = 0,
    progress: bool = True,
) -> Calibration:
    """Measure how often each confidence interval holds the items' true chances.

    Every interval is computed on every policy's history, with that policy's prior or penalty.
    For a population, an item's true chance is its share of the users. The credible intervals use a
    policy's own model. With a transform, intervals are for an episode's first pick.

    Parameters
    ----------
    results : Results
    level : float or list of float, strictly between 0 and 1
    norm_bound : float, optional
        S, a bound on the norm of theta. It enters Equation 21 and tightens the mixture interval.
        Without it the mixture uses no S, and Equation 21 uses the true norm of theta, or for a
        population the norm of the best logistic fit.
    methods : list of str, optional
        Any of "theory", "tuned", "laplace", "mcmc" and "mixture", which are the default, and "own":
        the interval of the policy's own belief. For an inference that you wrote, "own" takes the
        place of "laplace" and "mcmc".
    policies : list of str, optional
        The default is all.
    episodes : int or list of int, optional
        Measure after these episodes. The default is 1, 4, 16, 64 and so on, and the last.
    draws : int, at least 50
        For each of NUTS's four chains.
    seed : int
    progress : bool
        Whether to show a progress bar on standard error.

    Returns
    -------
    Calibration
    """
    if not isinstance(results, Results):
        raise ValueError(
            f"results must come from bo.compare or bo.load, not be a {type(results).__name__}"
        )
    last = results.data.sizes["episode"]
    if norm_bound is not None:
        norm_bound = checks.positive("norm_bound", norm_bound)
    if episodes is None:
        episodes = [4**power for power in range(16) if 1.5 * 4**power <= last] + [last]
    levels, listed = checks.one_or_more("level", level), checks.one_or_more("episodes", episodes)
    names = checks.choices("policies", policies, results.data["policy"].values.tolist())
    usual = [name for name, method in METHODS.items() if method is not OWN]
    plan = Plan(
        results=results,
        models={name: PolicyModel.from_results(results, name) for name in names},
        methods=checks.choices("methods", usual if methods is None else methods, list(METHODS)),
        levels=sorted({checks.number("level", x, 0, 1, strict=True) for x in levels}),
        episodes=sorted({checks.integer("episodes", x, 1, last) for x in listed}),
        norm_bound=norm_bound,
        draws=checks.integer("draws", draws, 50),
        seed=checks.seed(seed),
        truth=truth_of(results.data, norm_bound),
    )
    trials = [(name, run) for name in plan.policies for run in range(results.data.sizes["run"])]
    # The runs already fill the cores, and BLAS's idle threads would spin on them.
    with threadpool_limits(1, "blas"), workers() as pool:
        pending = pool.map(lambda trial: measure(plan, *trial), trials)
        found = list(tqdm(pending, "calibrating", len(trials), unit="run", disable=not progress))
    return Calibration(plan, _tabulate(plan, found))


def _tabulate(plan: Plan, found: list[Findings]) -> dict[str, pd.DataFrame]:
    kinds = {name for trial in found for name in trial}
    raw = {name: pd.DataFrame([row for trial in found for row in trial[name]]) for name in kinds}
    made = {"ranks": ranks.table(raw["ranks"])} if "ranks" in raw else {}
    made["diagnostics"], failed = tables.diagnostics(
        [row for one in found for row in one["diagnostics"]]
    )
    every = tables.intervals(plan, raw["intervals"], failed, made.get("ranks"))
    # The extra levels were not followed through time, so they have no simultaneous coverage.
    levels = every[every["episode"] == plan.episodes[-1]].filter(regex="^(?!simultaneous|checked)")
    return made | {
        "intervals": every[every["level"].isin(plan.levels)].reset_index(drop=True),
        "levels": levels.reset_index(drop=True),
        "radii": tables.radii(raw["radii"]),
        "theorem": theorem.table(plan),
        "reliability": reliability.table(plan.results.data, plan.policies, plan.episodes[-1]),
    }
