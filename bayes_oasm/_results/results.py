"""What a comparison found."""

import copy
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from bayes_oasm._core import checks
from bayes_oasm._core.files import PathLike, as_path
from bayes_oasm._inference.choices import NUTS, Laplace, check_posterior
from bayes_oasm._results import statistics, storage

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
            self._check_name("baseline", baseline)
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
        using: Laplace | NUTS | None = None,
        chains: int = 4,
        draws: int = 500,
        seed: int = 0,
    ) -> Any:
        """Fit the logistic model afresh to what a policy saw, and return it as ArviZ data.

        Parameters
        ----------
        policy : str
        episode : int, optional
            Use the run's first so many episodes. 0 gives the prior, and the default is all.
        run : int
        using : Laplace or NUTS, optional
            The default is the policy's own inference. For a frequentist policy it is NUTS with
            the prior that matches its penalty.
        chains, draws : int
            `draws` is per chain, after warm-up.
        seed : int

        Returns
        -------
        arviz.InferenceData under ArviZ 0.23, xarray.DataTree under 1.x
            `posterior` has `theta` (by `feature`) and each item's `chance` (by `candidate`).
            `log_likelihood`, `posterior_predictive`, `observed_data` and `constant_data` have one
            entry per `observation`, so LOO leaves out one answer. `sample_stats` has NUTS's
            statistics, or Laplace's `log_weight` towards the exact posterior.
        """
        from bayes_oasm._results import posterior

        self._check_name("policy", policy)
        sizes = self.data.sizes
        last = sizes["episode"]
        episode = last if episode is None else checks.integer("episode", episode, 0, last)
        run = checks.integer("run", run, 0, sizes["run"] - 1)
        if using is None:
            using = posterior.inference_of(self._contents.settings["policies"][policy])
        check_posterior("using", using)
        return posterior.posterior(
            self.data.sel(policy=policy).isel(run=run, episode=slice(episode)),
            using,
            checks.integer("chains", chains, 1),
            checks.integer("draws", draws, 1),
            checks.seed(seed),
            run,
        )

    def save(self, path: PathLike) -> None:
        """Write a netCDF file that `load` reads. If writing fails, a previous file stays whole."""
        storage.write(as_path(path), self._contents)

    @property
    def _names(self) -> list[str]:
        return list(self.data["policy"].values.tolist())

    def _check_name(self, argument: str, name: Any) -> None:
        if not isinstance(name, str) or name not in self._names:
            raise ValueError(f"{argument}: there is no policy {name!r}; choose from {self._names}")


def load(path: PathLike) -> Results:
    """Read results saved by this or any earlier release. No code is run from the file."""
    return Results(storage.read(as_path(path)))
