"""What a calibration found."""

import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING

import pandas as pd

from bayes_oasm._base import checks
from bayes_oasm._calibration import verdict
from bayes_oasm._calibration.plan import Plan
from bayes_oasm._display.sections import CalibrationSection

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Calibration:
    """How each interval fared. Get one from `calibrate`, and print it for the verdict."""

    def __init__(self, plan: Plan, tables: dict[str, pd.DataFrame]) -> None:
        self._plan, self._tables = plan, tables

    def __repr__(self) -> str:
        return "\n\n".join(textwrap.fill(text, 100) for text in self.verdict().splitlines())

    def _repr_html_(self) -> str:
        from bayes_oasm._display import html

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
            "intervals": `coverage`, `simultaneous` and `width` by `policy`, `method`, `level` and
            `episode`, with the `promise` and a `flag` that names failed checks.
            "levels": coverage at the last episode, over more levels.
            "radii": the needed rho, beside Equation 21 and the tuned rho.
            "theorem": Theorem 1's bound, beside the measured regret.
            "ranks": simulation-based calibration, for `PriorStates`.
            "reliability": predictions made before the states were seen, against the states.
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
        from bayes_oasm._display import calibration_plots as plots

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
                'states=bo.PriorStates(), and calibrate with the method "laplace" or "mcmc"'
            )
        return self._tables[kind].copy()
