"""`calibrate`, and what it returns."""

import textwrap
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd
from tqdm import tqdm

from bayes_oasm.calibration import tables, theorem, verdict
from bayes_oasm.calibration.diagnostics import rank_table, reliability_table
from bayes_oasm.calibration.intervals import DEFAULT_METHODS, METHODS
from bayes_oasm.calibration.measure import RowsByTable, measure
from bayes_oasm.calibration.plan import Plan, PolicyModel, truth_of
from bayes_oasm.reporting.sections import CalibrationSection
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.compiler import ONE_BLAS_THREAD, float64, jax_workers
from bayes_oasm.simulation.results import Results

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Calibration:
    """Each interval's coverage and width, from `calibrate`. Print it for the verdict."""

    def __init__(self, plan: Plan, tables: dict[str, pd.DataFrame]) -> None:
        self._plan, self._tables = plan, tables

    def __repr__(self) -> str:
        return "\n\n".join(textwrap.fill(text, 100) for text in self.verdict().splitlines())

    def _repr_html_(self) -> str:
        from bayes_oasm.reporting import html

        return html.calibration_view(self.section())

    def section(self) -> CalibrationSection:
        """Return the tables and sentences that `Results.report` shows."""
        plan, order = self._plan, self._plan.results.data["policy"].values.tolist()
        names = ("norm_bound", "methods", "policies", "episodes", "draws", "seed")
        options = ", ".join(f"{name}={getattr(plan, name)!r}" for name in names)
        return CalibrationSection(
            plan.results.data,
            {kind: table.copy() for kind, table in self._tables.items()},
            self.verdict().splitlines(),
            {name: order.index(name) for name in plan.policies},
            plan.main_level,
            f"bo.calibrate(results, {plan.levels}, {options})",
        )

    def table(self, kind: str = "intervals") -> pd.DataFrame:
        """Return one of the report's tables. Standard errors (`_se`) are over runs.

        Parameters
        ----------
        kind : str
            "intervals": `coverage`, `all_inside`, `simultaneous` and `width` by `policy`, `method`,
            `level` and `episode`, with the `promise` and a `flag` that names failed checks.
            "levels": coverage at the last episode, over more levels.
            "radii": the needed rho, beside Equation 21 and the tuned rho.
            "theorem": Theorem 1's bound, beside the measured regret.
            "ranks": simulation-based calibration, for `PriorStates`.
            "reliability": predictions made before the states were seen, against the states, with
            a 95% interval for each share of hits.
        """
        return self._table(
            kind, ("intervals", "levels", "radii", "theorem", "ranks", "reliability")
        )

    def diagnostics(self) -> pd.DataFrame:
        """Return ArviZ's checks of the posteriors, by policy and episode.

        `r_hat`, `ess_bulk`, `ess_tail`, `mcse` and `bfmi` are the worst run's, from four chains.
        `divergences` and failed fits (`failures`) are totals. `pareto_k` is the median over runs,
        for Laplace as a proposal for the exact posterior. `flag` names what failed.
        """
        return self._tables["diagnostics"].copy()

    def verdict(self) -> str:
        """Return a few plain sentences computed from the tables, one topic to a line."""
        return "\n".join(verdict.sentences(self._plan, self._tables))

    def plot(
        self,
        kind: str = "intervals",
        *,
        policies: str | Iterable[str] | None = None,
        level: float | None = None,
    ) -> "Figure":
        """Draw the table of that kind, which may be any but "theorem", on a new figure.

        Parameters
        ----------
        kind : str
        policies : list of str, optional
            The default is all that were calibrated.
        level : float, optional
            One of the calibrated levels. The default is the one nearest to 0.95.
        """
        from bayes_oasm.reporting import calibration_plots as plots

        plan, table = self._plan, self._table(kind, plots.PLOTS)
        if level is not None and level not in plan.levels:
            raise ValueError(f"level must be one of those calibrated, {plan.levels}, not {level!r}")
        names = checks.choices("policies", policies, plan.policies)
        order = plan.results.data["policy"].values.tolist()
        positions = {name: order.index(name) for name in names}
        return plots.PLOTS[kind](plots.Canvas(positions, level or plan.main_level), table)

    def _table(self, kind: str, kinds: Iterable[str]) -> pd.DataFrame:
        if kind not in list(kinds):
            raise ValueError(f"kind must be one of {list(kinds)}, not {kind!r}")
        if kind not in self._tables:
            raise ValueError(
                "ranks need a theta drawn from the prior for each run: compare on a problem with "
                'states=bo.PriorStates(), and calibrate with "laplace", "mcmc" or "own"'
            )
        return self._tables[kind].copy()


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
        Any of "theory", "tuned", "laplace", "mcmc" and "mixture", which are the default; "band":
        the least multiple of each logit's posterior standard deviation that holds all items
        together; and "own": the interval of the policy's own belief. For `Hierarchical` and for an
        inference that you wrote, "own" takes the place of "laplace" and "mcmc", and the band is
        from the belief's draws.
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
    usual = [method.name for method in DEFAULT_METHODS]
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
    policy_runs = [
        (name, run) for name in plan.policies for run in range(results.data.sizes["run"])
    ]
    with ONE_BLAS_THREAD, jax_workers() as pool:
        # All runs wait for the same code, so one core goes ahead to compile the last method's.
        ahead = replace(plan, methods=plan.methods[-1:], episodes=plan.episodes[:1])
        pool.submit(measure, ahead, *policy_runs[0])
        pending = pool.map(lambda trial: measure(plan, *trial), policy_runs)
        found = list(
            tqdm(pending, "calibrating", len(policy_runs), unit="run", disable=not progress)
        )
    return Calibration(plan, _tabulate(plan, found))


def _tabulate(plan: Plan, found: list[RowsByTable]) -> dict[str, pd.DataFrame]:
    kinds = {name for trial in found for name in trial}
    raw = {name: pd.DataFrame([row for trial in found for row in trial[name]]) for name in kinds}
    made = {"ranks": rank_table(raw["ranks"])} if "ranks" in raw else {}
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
        "reliability": reliability_table(plan.results.data, plan.policies, plan.episodes[-1]),
    }
