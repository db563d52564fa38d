"""What a comparison found."""

import copy
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_oasm._base import checks
from bayes_oasm._base.compile import float64
from bayes_oasm._base.system import PathLike, as_path
from bayes_oasm._features.view import View, column_names
from bayes_oasm._inference.choices import Posterior, check_posterior
from bayes_oasm._inference.evidence import Evidence
from bayes_oasm._results import statistics, storage

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from bayes_oasm._calibration.report import Calibration


class Results:
    """Every pick of every policy in every run. Get one from `compare` or `load`."""

    def __init__(self, contents: storage.Contents) -> None:
        self._contents = contents

    @property
    def data(self) -> xr.Dataset:
        """The picks, states, rewards and failures, with the features and the truth.

        Episodes and picks count from 1, runs and item positions from 0.
        """
        return self._contents.data

    @property
    def settings(self) -> dict[str, Any]:
        """The seed, the episodes asked for, the policies' and states' settings, and versions."""
        return copy.deepcopy(self._contents.settings)

    @property
    def interrupted(self) -> bool:
        """Whether Ctrl-C ended the comparison before the episodes that were asked for."""
        return bool(self.data.sizes["episode"] < self._contents.settings["episodes"])

    def __repr__(self) -> str:
        sizes, note = self.data.sizes, ", interrupted" * self.interrupted
        return f"Results({self._names}, runs={sizes['run']}, episodes={sizes['episode']}{note})"

    def summary(self, baseline: str | None = None) -> pd.DataFrame:
        """Return a table with one row per policy.

        Parameters
        ----------
        baseline : str, optional
            A policy's name. Adds each policy's `difference` in per-step return from it, paired by
            run, with a standard error and a 95% interval.

        Returns
        -------
        DataFrame
            `per_step_return` and cumulative `regret` are means over runs, each with its standard
            error (`_se`), which is NaN for a single run. `oracle_return` is the oracle's per-step
            return. `seconds`, `divergences` and `failures` are totals over all runs, and
            `compile_seconds` is counted apart.
        """
        if baseline is not None:
            checks.choice("baseline", baseline, self._names, "policy")
        return statistics.summarise(self.data, self._contents.timings, baseline)

    def plot(
        self,
        metric: str = "regret",
        *,
        ax: "Axes | None" = None,
        policies: str | Iterable[str] | None = None,
    ) -> "Axes":
        """Draw each policy's mean over runs, with pointwise 95% confidence bands.

        Parameters
        ----------
        metric : "regret" or "return"
            Cumulative regret, or per-step return beside the oracle's. "per_step_return", the
            summary's name for it, is accepted too.
        ax : matplotlib Axes, optional
            The default is a new figure.
        policies : list of str, optional
            The default is all. A policy has the same colour in every plot of these results.
        """
        from bayes_oasm._results import plots

        metric = "return" if metric == "per_step_return" else metric
        if not isinstance(metric, str) or metric not in plots.METRICS:
            raise ValueError(f'metric must be "regret" or "return", not {metric!r}')
        names = checks.choices("policies", policies, self._names)
        if ax is None:
            import matplotlib.pyplot as plt

            _, ax = plt.subplots(figsize=plots.SIZE, layout="constrained")
        plots.draw_curves(ax, self.data, metric, names)
        return ax

    def posterior(
        self,
        policy: str,
        episode: int | None = None,
        run: int = 0,
        *,
        using: Posterior | None = None,
        chains: int = 4,
        draws: int = 500,
        seed: int = 0,
    ) -> Any:
        """Fit a model afresh to what a policy saw, and return it as ArviZ data.

        Parameters
        ----------
        policy : str
        episode : int, optional
            Use the run's first so many episodes. 0 gives the prior, and the default is all.
        run : int
        using : Laplace, NUTS or SVI, optional
            The default is the policy's own inference. For a frequentist policy it is NUTS with
            the prior that matches its penalty.
        chains, draws : int
            `draws` is per chain, after warm-up.
        seed : int

        Returns
        -------
        arviz.InferenceData under ArviZ 0.23, xarray.DataTree under 1.x
            `posterior` has the model's sites, such as `theta` (by `feature`), and each item's
            `chance` (by `candidate`): with changing features, at the run's very first pick.
            `log_likelihood`, `posterior_predictive`, `observed_data` and `constant_data` have one
            entry per `observation`, so LOO leaves out one answer. `sample_stats` has NUTS's
            statistics, or a Gaussian's `log_weight` towards the exact posterior.
        """
        from bayes_oasm._results import posterior

        checks.choice("policy", policy, self._names, "policy")
        sizes = self.data.sizes
        last = sizes["episode"]
        episode = last if episode is None else checks.integer("episode", episode, 0, last)
        run = checks.integer("run", run, 0, sizes["run"] - 1)
        own = self._contents.policies[policy]
        using = own._inference._posterior() if using is None else using
        check_posterior("using", using)
        chains, draws = checks.integer("chains", chains, 1), checks.integer("draws", draws, 1)
        evidence = self._evidence(policy, self._view(policy), run, episode)
        labels: list[Any] = [
            self.data[name].values if name in self.data else [] for name in ("feature", "context")
        ]
        when = np.indices((episode, sizes["pick"])).reshape(2, -1) + 1
        names = posterior.Names(
            self.data["candidate"].values,
            column_names(own._transform, evidence.opening.shape[1], *labels),
            {"episode": when[0], "pick": when[1]},
        )
        return posterior.posterior(evidence, names, using, chains, draws, checks.seed(seed), run)

    def report(
        self, path: PathLike, baseline: str | None = None, calibration: "Calibration | None" = None
    ) -> None:
        """Write one self-contained HTML page on the comparison.

        Parameters
        ----------
        path : str or Path
        baseline : str, optional
            The policy that differences are from. The default is the first.
        calibration : Calibration, optional
            Adds its section.
        """
        from bayes_oasm._report import page

        page.write(as_path(path), self, baseline, calibration)

    def save(self, path: PathLike) -> None:
        """Write a netCDF file that `load` reads. If writing fails, a previous file stays whole."""
        storage.write(as_path(path), self._contents)

    @property
    def _names(self) -> list[str]:
        return list(self.data["policy"].values.tolist())

    def _repr_html_(self) -> str:
        from bayes_oasm._report import notebook

        return notebook.results_html(self)

    @float64()
    def _view(self, policy: str) -> View:
        """Return the features as that policy saw them."""
        transform, data = self._contents.policies[policy]._transform, self.data
        context = data["contexts"].values[0] if "contexts" in data else None
        return View.of(transform, data["features"].values, data.sizes["pick"], context)

    @float64()
    def _evidence(self, policy: str, view: View, run: int, episodes: int) -> Evidence:
        """Return a run's first episodes, with the features at its first user's first pick."""
        data = self.data.sel(policy=policy).isel(run=run)
        items, states = (data[name].values[:episodes] for name in ("item", "state"))
        if view.transform is None:
            return Evidence(view.opening, items.ravel(), states.ravel())
        contexts = data["contexts"].values[data["user"].values] if "contexts" in data else None
        opening = view.at(None if contexts is None else contexts[0]).opening
        features = view.observed(items, states, contexts).reshape(items.size, opening.shape[1])
        return Evidence(opening, items.ravel(), states.ravel(), features)
