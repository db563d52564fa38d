"""All measurements of one policy's history in one run."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from scipy.special import ndtri

from bayes_oasm._calibration import intervals, ranks, sampling
from bayes_oasm._calibration.intervals import Interval
from bayes_oasm._calibration.methods import CURVE_LEVELS
from bayes_oasm._calibration.replay import Replay
from bayes_oasm._calibration.truth import Floats, Truth
from bayes_oasm._core.compiled import call, float64
from bayes_oasm._core.keys import RunKeys
from bayes_oasm._indices import schedules
from bayes_oasm._inference.frequentist import RidgeInference, RidgeState
from bayes_oasm._inference.mixture import Mixture
from bayes_oasm._inference.rows import Rows
from bayes_oasm._policies import chain_of, prior_scale_of
from bayes_oasm._problem import largest_norm
from bayes_oasm._results import arviz_bridge
from bayes_oasm._results.results import Results

Findings = dict[str, list[dict[str, Any]]]  # rows, by the kind of table that they go into


@dataclass(frozen=True)
class Plan:
    """What to measure."""

    results: Results
    truth: Truth
    policies: list[str]
    methods: list[str]
    levels: list[float]
    episodes: list[int]
    norm_bound: float | None
    draws: int
    seed: int

    @property
    def main_level(self) -> float:
        """The level that the verdict and the plots show."""
        return min(self.levels, key=lambda level: abs(level - 0.95))

    @property
    def from_prior(self) -> bool:
        """Whether theta was drawn for each run, as simulation-based calibration needs."""
        return self.results.settings["states"]["type"] == "PriorStates"


@float64()
def measure(plan: Plan, policy: str, run: int) -> Findings:
    """Return the findings at every listed episode."""
    trial = _Trial(plan, policy, run)
    for episode in plan.episodes:
        trial.measure(episode)
    return trial.findings


class _Trial:
    def __init__(self, plan: Plan, policy: str, run: int) -> None:
        data, settings = plan.results.data, plan.results.settings
        self.plan, self.policy, self.run = plan, policy, run
        self.features = data["features"].values
        history = data.sel(policy=policy).isel(run=run)
        self.items, self.states = history["item"].values, history["state"].values
        self.chance, self.logit = plan.truth.chance[run], plan.truth.logit[run]
        self.norm_bound = float(plan.truth.norm_bound[run])
        self.prior_scale = prior_scale_of(settings["policies"][policy])
        self.key = RunKeys.of(plan.seed, run).refit()
        self.findings: Findings = defaultdict(list)
        self.missed: set[tuple[str, float]] = set()

        ridge = RidgeInference.of(self.prior_scale**-2, self.norm_bound, len(self.features))
        observer = Partial(
            intervals.worst_errors,
            columns=np.ascontiguousarray(self.features.T),
            chance=self.chance,
            logit=self.logit,
        )
        source = self.features, (self.items, self.states), RunKeys.of(settings["seed"], run)
        self.density, self.fits = ridge.density, Replay(ridge, observer, *source)
        chain = chain_of(settings["policies"][policy], len(self.features))
        self.chain = (
            Replay(chain, Partial(_nothing), *source) if chain and plan.from_prior else None
        )
        self.tuned, self.theory = self._radii()

    def measure(self, episode: int) -> None:
        """Add the findings given the first so many episodes."""
        state, errors = self.fits.after(episode)
        if not np.isfinite(state.whitener).all():
            raise ValueError(
                f"{self.policy} cannot be calibrated: by episode {episode} of run {self.run} its "
                "Gram matrix overflows or is singular to rounding. Rescale the features."
            )
        rows = Rows.of(self.features, self.items[:episode], self.states[:episode])
        draws = self._draws(episode, rows, state, int(np.count_nonzero(errors[:, 3])))
        self._add_intervals(episode, rows, state, errors, draws)
        for level in self.plan.levels:
            self._add(
                "radii",
                episode,
                level=level,
                needed=errors[:, 0].max(),
                needed_projected=errors[:, 1].max(),
                tuned=self.tuned[episode - 1],
                theory=self.theory[level][episode - 1],
                norm_bound=self.norm_bound,
            )
        if self.plan.from_prior:
            self._add_ranks(episode, state, draws)

    def _add(self, table: str, episode: int, **values: Any) -> None:
        self.findings[table].append(
            {"policy": self.policy, "run": self.run, "episode": episode, **values}
        )

    def _radii(self) -> tuple[Floats, dict[float, Floats]]:
        """Return rho after 1, 2, ... episodes: that of the next episode's first pick."""
        (last, budget), size = self.items.shape, self.features.shape[1]
        episodes, first = np.arange(2, last + 2), np.ones((), int)
        tuned = Partial(schedules.tuned_radius, budget=budget)
        theory = Partial(
            schedules.theory_radius,
            budget=budget,
            size=size,
            feature_norm=largest_norm(self.features),
            norm_bound=self.norm_bound,
            regularization=self.prior_scale**-2,
            horizon=last + 1,
        )
        return np.asarray(call(_evaluate, tuned, episodes, first)), {
            level: np.asarray(call(_evaluate, theory, episodes, first, {"delta": 1 - level}))
            for level in {*self.plan.levels, *CURVE_LEVELS}
        }

    def _draws(
        self, episode: int, rows: Rows, state: RidgeState, failures: int
    ) -> dict[str, Floats]:
        """Sample the posteriors that are asked for, and record their diagnostics."""
        key = jax.random.fold_in(self.key, episode)
        draws = {}
        checks: dict[str, Any] = {"failures": failures}
        arguments = self.density, rows, state.fit, key, self.plan.draws
        if "laplace" in self.plan.methods:
            draws["laplace"], statistics = sampling.laplace(*arguments)
            checks |= {"pareto_k": arviz_bridge.pareto_k(statistics["log_weight"])}
        if "mcmc" in self.plan.methods:
            sampled = sampling.nuts(*arguments)
            draws["mcmc"] = np.concatenate(sampled.theta)
            checks |= sampling.chain_diagnostics(sampled)
        self._add("diagnostics", episode, **checks)
        return draws

    def _add_intervals(
        self, episode: int, rows: Rows, state: RidgeState, errors: Floats, draws: dict[str, Floats]
    ) -> None:
        plan, best_fit = self.plan, self.plan.truth.best_fit
        misfit = None if best_fit is None else np.abs(best_fit - self.chance)
        curve = (
            sorted({*plan.levels, *CURVE_LEVELS}) if episode == plan.episodes[-1] else plan.levels
        )
        for method in plan.methods:
            levels = plan.levels if method == "mixture" else curve
            found = self._intervals(method, levels, episode, rows, state, draws)
            for level, interval in zip(levels, found, strict=True):
                if not (interval.inside.all() and self._held_between(method, level, errors)):
                    self.missed.add((method, level))
                self._add(
                    "intervals",
                    episode,
                    method=method,
                    level=level,
                    simultaneous=(method, level) not in self.missed,
                    **interval.measure(rows.row_of >= 0, misfit),
                )

    def _intervals(
        self,
        method: str,
        levels: list[float],
        episode: int,
        rows: Rows,
        state: RidgeState,
        draws: dict[str, Floats],
    ) -> list[Interval]:
        features, fit = self.features, state.fit
        if method == "mcmc":
            return intervals.mcmc(features, draws["mcmc"], levels, self.logit)
        if method == "laplace":
            return [intervals.laplace(features, fit, level, self.logit) for level in levels]
        if method == "mixture":
            kind = Mixture(self.prior_scale, self.plan.norm_bound)
            return [intervals.mixture(features, kind, rows, fit, x, self.logit) for x in levels]
        theta = state.theta if method == "theory" else fit.mode
        radii = [self.theory[level] if method == "theory" else self.tuned for level in levels]
        return [
            intervals.radius(features, theta, state.whitener, rho[episode - 1], self.chance)
            for rho in radii
        ]

    def _held_between(self, method: str, level: float, errors: Floats) -> bool:
        """Whether every item was inside after every episode, for the methods that can tell."""
        if method == "tuned":
            return bool((errors[:, 0] <= self.tuned[: len(errors)]).all())
        if method == "theory":
            return bool((errors[:, 1] <= self.theory[level][: len(errors)]).all())
        return method != "laplace" or bool((errors[:, 2] <= ndtri((1 + level) / 2)).all())

    def _add_ranks(self, episode: int, state: RidgeState, draws: dict[str, Floats]) -> None:
        assert self.plan.truth.theta is not None
        if self.chain:
            draws = draws | {"chain": ranks.thinned(self.chain.after(episode)[0])}
        favourite = self.features[np.bincount(self.items[:episode].ravel()).argmax()]
        random = np.random.default_rng([self.plan.seed, self.run, episode])
        for source, theta in draws.items():
            found = ranks.of_truth(
                self.plan.truth.theta[self.run], theta, state.fit, favourite, self.run, random
            )
            for quantity, rank in found.items():
                self._add("ranks", episode, source=source, quantity=quantity, rank=rank)


def _evaluate(schedule: Any, episodes: Array, pick: Array, settings: Any = None) -> Array:
    return schedule(episodes, pick, **(settings or {}))


def _nothing(state: Any, report: Any) -> Array:
    return jnp.zeros(())
