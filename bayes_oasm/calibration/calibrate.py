"""`calibrate`, and what it returns."""

from collections.abc import Iterable

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from tqdm import tqdm

from bayes_oasm.calibration import report, verdict
from bayes_oasm.calibration.intervals import DEFAULT_METHODS, METHODS
from bayes_oasm.calibration.measure import Measurements, compile_ahead, measure
from bayes_oasm.calibration.plan import Plan, PolicyPlan, Truth
from bayes_oasm.calibration.tables import Findings
from bayes_oasm.reporting.document import Section
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.compiler import ONE_BLAS_THREAD, float64, jax_workers
from bayes_oasm.runtime.system import result_of
from bayes_oasm.simulation.results import Results

_TABLES = ("intervals", "levels", "radii", "theorem", "ranks", "reliability")


class Calibration:
    """Each interval's coverage and width, from `calibrate`. Print it for the verdict."""

    def __init__(self, found: Findings) -> None:
        self._found = found

    def __repr__(self) -> str:
        return report.full_verdict(self._found).text()

    def _repr_html_(self) -> str:
        return report.view(self._found).view()

    def section_for(self, data: xr.Dataset) -> Section:
        """Return what `Results.report` adds to the page of the results that have that data."""
        if not data.equals(self._found.plan.results.data):
            raise ValueError("calibration was made from other results. Use bo.calibrate on these.")
        return report.section(self._found, report.all_plots(self._found))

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
        self._require(kind, _TABLES)
        return self._found.tables[kind].copy()

    def diagnostics(self) -> pd.DataFrame:
        """Return ArviZ's checks of the posteriors, by policy and episode.

        `r_hat`, `ess_bulk`, `ess_tail`, `mcse` and `bfmi` are the worst run's, from four chains.
        `divergences` and failed fits (`failures`) are totals. `pareto_k` is the median over runs,
        for Laplace as a proposal for the exact posterior. `flag` names what failed.
        """
        return self._found.tables["diagnostics"].copy()

    def verdict(self) -> str:
        """Return a few plain sentences computed from the tables, one topic to a line."""
        return "\n".join(verdict.in_full(self._found))

    def plot(
        self,
        kind: str = "intervals",
        *,
        policies: str | Iterable[str] | None = None,
        level: float | None = None,
    ) -> Figure:
        """Draw the table of that kind, which may be any but "theorem", on a new figure.

        Parameters
        ----------
        kind : str
        policies : list of str, optional
            The default is all that were calibrated.
        level : float, optional
            One of the calibrated levels. The default is the one nearest to 0.95.
        """
        import matplotlib.pyplot as plt

        self._require(kind, report.PLOTS)
        plan = self._found.plan
        if level is not None and level not in plan.levels:
            raise ValueError(f"level must be one of those calibrated, {plan.levels}, not {level!r}")
        names = checks.choices("policies", policies, list(plan.policies))
        figure = plt.figure(layout="constrained")
        report.plot(self._found, kind, names, level).draw(figure)
        return figure

    def _require(self, kind: str, kinds: Iterable[str]) -> None:
        if kind not in list(kinds):
            raise ValueError(f"kind must be one of {list(kinds)}, not {kind!r}")
        if kind not in self._found.tables:
            raise ValueError(
                "ranks need a theta drawn from the prior for each run: compare on a problem with "
                'states=bo.PriorStates(), and calibrate with "laplace", "mcmc" or "own"'
            )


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
    For a population, an item's true chance is its share among the users who answer it. The credible
    intervals use a policy's own model. With a transform, they are for an episode's first pick.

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
        from the same draws. Those of `Hierarchical` are from four chains of its sampler.
    policies : list of str, optional
        The default is all.
    episodes : int or list of int, optional
        Measure after these episodes. The default is 1, 4, 16, 64 and so on, and the last.
    draws : int, at least 50
        For each of a sampler's four chains. NUTS stops at half if its diagnostics then pass.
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
    methods = checks.choices("methods", usual if methods is None else methods, list(METHODS))
    plan = Plan(
        results=results,
        policies={name: PolicyPlan.from_results(results, name, methods) for name in names},
        methods=methods,
        levels=sorted({checks.number("level", x, 0, 1, strict=True) for x in levels}),
        episodes=sorted({checks.integer("episodes", x, 1, last) for x in listed}),
        norm_bound=norm_bound,
        draws=checks.integer("draws", draws, 50, 10**5),
        seed=checks.seed(seed),
        truth=Truth.from_data(results.data, norm_bound),
    )
    return Calibration(Findings.from_runs(plan, _measure_all(plan, progress)))


def findings_of(calibration: Calibration) -> Findings:
    """Return what the functions of `report` take."""
    return calibration._found  # noqa: SLF001


def _measure_all(plan: Plan, progress: bool) -> list[Measurements]:
    """Measure every run of every policy, on all cores."""
    with ONE_BLAS_THREAD, jax_workers() as pool:
        pool.submit(compile_ahead, plan, next(iter(plan.policies)))
        pending = [
            pool.submit(measure, plan, name, run)
            for name in plan.policies
            for run in range(plan.runs)
        ]
        bar = tqdm(pending, "calibrating", unit="run", disable=not progress)
        return [result_of(future) for future in bar]
