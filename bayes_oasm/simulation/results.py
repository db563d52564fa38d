"""What a comparison found."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

import pandas as pd
import xarray as xr

from bayes_oasm import statistics
from bayes_oasm.objectives.base import BaseObjective
from bayes_oasm.observations import Log, as_id
from bayes_oasm.policies.policy import BasePolicy
from bayes_oasm.policies.prepare import policy_features
from bayes_oasm.posterior.draws import Sampling
from bayes_oasm.posterior.groups import ArvizData, Contents, posterior_data
from bayes_oasm.posterior.history import History, Using
from bayes_oasm.protocols import Setup, posterior_inference
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.compiler import float64
from bayes_oasm.runtime.random import RunKeys
from bayes_oasm.runtime.system import PathLike, as_path
from bayes_oasm.simulation.explain import explain_pick
from bayes_oasm.statistics import Timings
from bayes_oasm.storage import write_results

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from bayes_oasm.posterior.fitted import Fitted
    from bayes_oasm.reporting.document import Section


@runtime_checkable
class Reportable(Protocol):
    """A `Calibration`, which is built on `Results` and so cannot be imported here."""

    def section_for(self, data: xr.Dataset) -> "Section": ...


class Results:
    """Every pick of every policy in every run. Get one from `compare` or `load`."""

    def __init__(
        self,
        data: xr.Dataset,
        settings: dict[str, Any],
        timings: Timings,
        objective: BaseObjective,
        policies: Mapping[str, BasePolicy],
    ) -> None:
        self._data, self._settings, self._timings = data, settings, timings
        self._objective = objective
        self._policies = {
            name: policy.starting_from(log_of(data, settings, name))
            for name, policy in policies.items()
        }

    @property
    def data(self) -> xr.Dataset:
        """The picks, states, rewards and failures, with the features and the truth.

        Episodes and picks count from 1, runs and item positions from 0.
        """
        return self._data

    @property
    def settings(self) -> dict[str, Any]:
        """The seed, the episodes asked for, the policies' and states' settings, and versions."""
        return copy.deepcopy(self._settings)

    @property
    def policies(self) -> dict[str, BasePolicy]:
        """The policies by name. After `load`, they lack the code that you did not give back."""
        return dict(self._policies)

    @property
    def objective(self) -> BaseObjective:
        """The problem's objective."""
        return self._objective

    @property
    def timings(self) -> Timings:
        """Each policy's `seconds` and `compile_seconds`."""
        return copy.deepcopy(self._timings)

    @property
    def interrupted(self) -> bool:
        """Whether Ctrl-C ended the comparison before the episodes that were asked for."""
        return bool(self.data.sizes["episode"] < self._settings["episodes"])

    def __repr__(self) -> str:
        sizes, note = self.data.sizes, ", interrupted" if self.interrupted else ""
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
            `compile_seconds` is counted apart. With skips, costs or short episodes there are also
            an episode's mean number of `picks` and of `skips` among them, and its `cost`.
        """
        if baseline is not None:
            checks.choice("baseline", baseline, self._names, "policy")
        return statistics.summarise(self.data, self._timings, baseline)

    def plot(
        self,
        metric: str = "regret",
        *,
        ax: "Axes | None" = None,
        policies: str | Iterable[str] | None = None,
        baseline: str | None = None,
    ) -> "Axes":
        """Draw each policy's mean over runs, with pointwise 95% confidence bands.

        Parameters
        ----------
        metric : "regret", "return" or "difference"
            Cumulative regret, per-step return beside the oracle's, or the paired difference in
            per-step return from the baseline.
        ax : matplotlib Axes, optional
            The default is a new figure.
        policies : list of str, optional
            The default is all. A policy has the same colour in every plot of these results.
        baseline : str, optional
            For "difference". The default is the first policy.
        """
        from bayes_oasm.simulation import curves

        checks.choice("metric", metric, statistics.METRICS, "metric")
        if baseline is not None:
            checks.choice("baseline", baseline, self._names, "policy")
            if metric != "difference":
                raise ValueError('baseline applies only to plot("difference")')
        names = checks.choices("policies", policies, self._names)
        if ax is None:
            import matplotlib.pyplot as plt

            _, ax = plt.subplots(figsize=curves.SIZE, layout="constrained")
        curves.draw(ax, self.data, metric, names, baseline)
        return ax

    @float64()
    def posterior(
        self,
        policy: str,
        episode: int | Iterable[int] | None = None,
        run: int = 0,
        *,
        using: Using | None = None,
        chains: int = 4,
        draws: int = 500,
        seed: int = 0,
        leave_out: str = "answer",
        pointwise: bool = True,
    ) -> ArvizData:
        """Fit a model afresh to what a policy saw, and return it as ArviZ data.

        Parameters
        ----------
        policy : str
        episode : int or list of int, optional
            Use this many episodes from the run's start. 0 gives the prior, and the default is all.
            With a list the model is fitted for each, along the dimension `after`.
        run : int
        using : Laplace, NUTS, SVI, Hierarchical or an Inference of your own, optional
            The default is the policy's own inference. For a frequentist policy it is NUTS with
            the prior that matches its penalty. An inference of your own gives its `sample`, or
            else draws from its belief after the history was replayed through it.
        chains, draws : int
            `draws` is per chain, after warm-up.
        seed : int
        leave_out : "answer" or "episode"
            What each entry of `log_likelihood` is for, and so what LOO leaves out.
        pointwise : bool
            Whether to include `log_likelihood` and the two predictive groups, which are large.

        Returns
        -------
        arviz.InferenceData under ArviZ 0.23, xarray.DataTree under 1.x
            `posterior` has the model's sites, such as `theta` (by `feature`), and each item's
            `chance` (by `candidate`): with changing features, at the run's very first pick.
            `prior` has the same, and `log_prior` each site's density. The predictive groups,
            `observed_data` and `constant_data` have one entry per `observation`. `sample_stats` has
            NUTS's statistics, or a Gaussian's `log_weight` towards the exact posterior.
        """
        last = self.data.sizes["episode"]
        contents = Contents.from_arguments(episode, last, leave_out, pointwise)
        history = self._history(policy, run, contents.episodes[-1])
        sampling = Sampling.from_arguments(chains, draws, seed, int(run))
        return posterior_data(self._using(policy, using), history, sampling, contents)

    @float64()
    def fit(
        self,
        policy: str,
        episode: int | None = None,
        run: int = 0,
        *,
        using: Using | None = None,
        chains: int = 4,
        draws: int = 500,
        seed: int = 0,
    ) -> "Fitted":
        """Return the fit of `posterior` as `bo.fit` would, with its checks, plots and report."""
        from bayes_oasm.posterior.fitted import Fitted

        last = self.data.sizes["episode"]
        last = last if episode is None else checks.integer("episode", episode, 1, last)
        history = self._history(policy, run, last)
        sampling = Sampling.from_arguments(chains, draws, seed, int(run))
        return Fitted(history, self._using(policy, using), sampling)

    def check(
        self,
        policy: str,
        run: int = 0,
        *,
        episode: int | None = None,
        using: Using | None = None,
        chains: int = 4,
        draws: int = 500,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Test a model against the answers that a policy saw. It is `fit(...).check()`."""
        fitted = self.fit(policy, episode, run, using=using, chains=chains, draws=draws, seed=seed)
        return fitted.check()

    @float64()
    def explain(
        self, policy: str, episode: int, pick: int = 1, run: int = 0, *, level: float = 0.95
    ) -> pd.DataFrame:
        """Say why an item was picked, with the table of `Episode.explain`.

        The first row is that item. The run is replayed, with the policy's own beliefs and draws.
        Episodes and picks count from 1. A pick that was not made is an error.
        """
        data, sizes = self._run(policy, run), self.data.sizes
        return explain_pick(
            data,
            self._policies[policy],
            results_setup(self, policy),
            self._objective,
            RunKeys.from_seed(self._settings["seed"], int(run)),
            episode=checks.integer("episode", episode, 1, sizes["episode"]),
            pick=checks.integer("pick", pick, 1, sizes["pick"]),
            level=checks.number("level", level, 0, 1, strict=True),
        )

    def report(
        self, path: PathLike, baseline: str | None = None, calibration: Reportable | None = None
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
        from bayes_oasm.simulation.report import Comparison, write_page

        baseline = self._names[0] if baseline is None else baseline
        checks.choice("baseline", baseline, self._names, "policy")
        if not isinstance(calibration, Reportable | None):
            kind = type(calibration).__name__
            raise ValueError(f"calibration must come from bo.calibrate, not be a {kind}")
        calibrated = None if calibration is None else calibration.section_for(self._data)
        comparison = Comparison(self._data, self._settings, self._timings, baseline)
        write_page(as_path(path), comparison, self._objective, self._policies, self.fit, calibrated)

    def save(self, path: PathLike) -> None:
        """Write a netCDF file that `load` reads. If writing fails, a previous file stays whole."""
        write_results(as_path(path), self._data, self._settings, self._timings, self._objective)

    @property
    def _names(self) -> list[str]:
        return list(self.data["policy"].values.tolist())

    def _run(self, policy: str, run: int) -> xr.Dataset:
        checks.choice("policy", policy, self._names, "policy")
        run = checks.integer("run", run, 0, self.data.sizes["run"] - 1)
        return self.data.sel(policy=policy).isel(run=run)

    def _history(self, policy: str, run: int, episodes: int) -> History:
        """Return the first episodes of a run, after the log from which its policy started."""
        data, own = self._run(policy, run), self._policies[policy]
        setup = results_setup(self, policy)
        features = policy_features(own, setup)
        history = History.from_run(data, setup, features, episodes)
        if (log := own.starting_log) is not None:
            history = history.following(History.from_starting_log(log, setup, features))
        contexts = data["context"].values if "context" in data else None
        items, columns = data["candidate"].values, data["feature"].values
        # The truth is given only where a fit on the policy's features can be held against it.
        has_theta = statistics.has_true_theta(data) and not own.transform
        return replace(
            history.labelled(own.transform, items, columns, contexts),
            true_chance=None if "contexts" in data else data["chance"].values,
            true_theta=data["theta"].values if has_theta else None,
            facts=(
                f"Simulated: the first {episodes:,} episodes of {policy} in run {run}",
                *history.skip_facts,
            ),
            seed=self._settings["seed"],
        )

    def _using(self, policy: str, using: Using | None) -> Using:
        return posterior_inference(self._policies[policy].inference) if using is None else using

    def _repr_html_(self) -> str:
        from bayes_oasm.simulation.report import Comparison, view

        return view(Comparison(self._data, self._settings, self._timings, self._names[0])).view()


def results_setup(results: Results, policy: str) -> Setup:
    """Return the problem as that policy was prepared for it."""
    data, settings = results.data, results.settings
    contexts = data["contexts"].values if "contexts" in data else None
    summaries = policy in settings["summaries"] or results.policies[policy].summaries
    setup = Setup(
        data["features"].values, data.sizes["pick"], settings["episodes"], contexts, summaries
    )
    return setup._replace(
        costs=statistics.costs_of(data, settings), may_skip="answer_chance" in data
    )


class SavedLogs(NamedTuple):
    """The logs from which policies started, as part of the results."""

    variables: dict[str, xr.Variable]
    numbers: dict[str, int]  # of each policy's log


def log_variables(logs: Mapping[str, Log]) -> SavedLogs:
    """Return the policies' logs as variables. Equal logs are kept once."""
    distinct: list[xr.Dataset] = []
    saved = SavedLogs({}, {})
    for policy, log in logs.items():
        answers = {"item": log.item, "state": log.hit, "answered": log.answered}
        answers["episode"] = log.episode
        table = xr.Dataset({name: ("answer", values) for name, values in answers.items()})
        if log.contexts is not None:
            table["contexts"] = ("user", "column"), log.contexts
        if not any(map(table.equals, distinct)):
            distinct.append(table)
        saved.numbers[policy] = [*map(table.equals, distinct)].index(True)
    for number, table in enumerate(distinct):
        for name, values in table.items():
            axes = [f"log{number}_{axis}" for axis in values.dims]
            saved.variables[f"log{number}_{name}"] = xr.Variable(axes, values.values)
    return saved


def log_of(data: xr.Dataset, settings: dict[str, Any], policy: str) -> Log | None:
    """Return the log that a policy started from, if any."""
    if (number := settings.get("logs", {}).get(policy)) is None:
        return None
    item, hit, answered, episode = (
        data[f"log{number}_{name}"].values for name in ("item", "state", "answered", "episode")
    )
    contexts = data[name].values if (name := f"log{number}_contexts") in data else None
    ids = [*map(as_id, data["candidate"].values)]
    return Log(ids, item, hit, answered, episode, contexts=contexts)
