"""All measurements of one policy's history in one run."""

from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from scipy.special import ndtri

from bayes_oasm._base.checks import Floats
from bayes_oasm._base.compile import call, float64
from bayes_oasm._base.random import RunKeys
from bayes_oasm._base.status import Status
from bayes_oasm._calibration import intervals, ranks, sampling
from bayes_oasm._calibration.intervals import Interval
from bayes_oasm._calibration.methods import CREDIBLE, CURVE_LEVELS
from bayes_oasm._calibration.plan import Plan
from bayes_oasm._calibration.replay import Replay
from bayes_oasm._indices.schedules import TheoryRadius, tuned_radius
from bayes_oasm._inference import refit
from bayes_oasm._inference.frequentist import RidgeInference, RidgeState
from bayes_oasm._inference.mixture import Mixture
from bayes_oasm._inference.model import Model
from bayes_oasm._inference.newton import Gaussian
from bayes_oasm._inference.rows import Rows
from bayes_oasm._results import arviz_bridge

Findings = dict[str, list[dict[str, Any]]]  # rows, by the kind of table that they go into


@float64()
def measure(plan: Plan, policy: str, run: int) -> Findings:
    """Return the findings at every listed episode."""
    trial = _Trial(plan, policy, run)
    for episode in plan.episodes:
        trial.measure(episode)
    return trial.findings


class _Moment(NamedTuple):
    """A history up to one episode, with the logistic model's fit."""

    episode: int
    rows: Rows
    picked: Any
    state: RidgeState
    errors: intervals.Errors


class _Trial:
    def __init__(self, plan: Plan, policy: str, run: int) -> None:
        results, subject = plan.results, plan.subjects[policy]
        self.plan, self.policy, self.run, self.subject = plan, policy, run, subject
        self.budget, last = results.data.sizes["pick"], results.data.sizes["episode"]
        self.evidence = results._evidence(policy, subject.view, run, last)
        self.features = self.evidence.opening
        self.target = subject.target(results.data, plan.truth, run, self.features, plan.norm_bound)
        self.key = RunKeys.of(plan.seed, run).refit()
        self.findings: Findings = defaultdict(list)
        self.missed: set[tuple[str, float]] = set()

        observer = Partial(
            intervals.worst_errors,
            columns=np.ascontiguousarray(self.features.T),
            chance=self.target.chance,
            logit=self.target.logit,
        )
        source = self.evidence, self.budget, RunKeys.of(results._contents.settings["seed"], run)
        self.fits = Replay(
            RidgeInference(subject.logistic, self.target.norm_bound), observer, *source
        )
        self.chain = None
        if subject.chain and plan.from_prior:
            self.chain = Replay(subject.chain, Partial(_nothing), *source)
        self.tuned, self.theory = self._radii(last)

    def measure(self, episode: int) -> None:
        """Add the findings given the first so many episodes."""
        state, observed = self.fits.after(episode)
        if not np.isfinite(state.whitener).all():
            raise ValueError(
                f"{self.policy} cannot be calibrated: by episode {episode} of run {self.run} its "
                "Gram matrix overflows or is singular to rounding. Rescale the features."
            )
        errors, evidence = intervals.Errors(*observed.T), self.evidence.first(episode * self.budget)
        now = _Moment(episode, evidence.rows(), np.unique(evidence.items), state, errors)
        fit, draws = self._posteriors(now)
        self._add_intervals(now, fit, draws)
        for level in self.plan.levels:
            self._add(
                "radii",
                episode,
                level=level,
                needed=errors.rho.max(),
                needed_projected=errors.projected_rho.max(),
                tuned=self.tuned[episode - 1],
                theory=self.theory[level][episode - 1],
                norm_bound=self.target.norm_bound,
            )
        if self.plan.from_prior and self.subject.plain:
            self._add_ranks(episode, state, draws)

    def _add(self, table: str, episode: int, **values: Any) -> None:
        self.findings[table].append(
            {"policy": self.policy, "run": self.run, "episode": episode, **values}
        )

    def _radii(self, last: int) -> tuple[Floats, dict[float, Floats]]:
        """Return rho after 1, 2, ... episodes: that of the next episode's first pick."""
        episodes, first, seen = np.arange(2, last + 2), np.ones((), int), self.evidence.features
        features = self.features if seen is None else np.vstack([self.features, seen])
        settings = self.target.norm_bound, last + 1, 0.0
        theory = TheoryRadius.of(self.subject.logistic, features, self.budget, *settings)
        tuned = Partial(tuned_radius, budget=self.budget)
        return np.asarray(call(_evaluate, tuned, episodes, first)), {
            level: np.asarray(call(_evaluate, replace(theory, delta=1 - level), episodes, first))
            for level in {*self.plan.levels, *CURVE_LEVELS}
        }

    @property
    def model(self) -> Model:
        """The model of the credible intervals. The other three are the logistic model's."""
        return self.subject.own_model or self.subject.logistic

    def _posteriors(self, now: _Moment) -> tuple[Gaussian | None, dict[str, Floats]]:
        """Return the Laplace fit if there is one, and draws, and record their diagnostics."""
        model, methods, fit = self.model, self.plan.methods, now.state.fit
        failures, usable = int(np.count_nonzero(now.errors.status)), True
        checks: dict[str, Any] = {}
        if self.subject.own_model and ("laplace" in methods or model.regular):
            fit, status = jax.device_get(call(refit.fit_afresh, model, now.rows))
            usable = status != Status.NOT_POSITIVE_DEFINITE
            checks["laplace_failures"] = int(status != 0)
        draws, sizes = {}, (jax.random.fold_in(self.key, now.episode), self.plan.draws)
        if "laplace" in methods:
            draws["laplace"], statistics = sampling.laplace(model, now.rows, fit, *sizes)
            checks["pareto_k"] = arviz_bridge.pareto_k(statistics["log_weight"])
        if "mcmc" in methods:
            frame = fit if model.regular else model.start(self.features.shape[1])
            sampled = sampling.nuts(model, now.rows, frame, *sizes)
            draws["mcmc"] = np.concatenate(sampled.points)
            checks |= sampling.chain_diagnostics(sampled)
        self._add("diagnostics", now.episode, failures=failures, **checks)
        return fit if usable else None, draws

    def _add_intervals(self, now: _Moment, fit: Gaussian | None, draws: dict[str, Floats]) -> None:
        plan, best_fit = self.plan, self.target.best_fit
        misfit = None if best_fit is None else np.abs(best_fit - self.target.chance)
        last = now.episode == plan.episodes[-1]
        curve = sorted({*plan.levels, *CURVE_LEVELS}) if last else plan.levels
        for method in plan.methods:
            levels = plan.levels if method == "mixture" else curve
            own = self.subject.own_model is not None and method in CREDIBLE
            found = self._intervals(method, levels, now, fit, draws)
            for level, interval in zip(levels, found, strict=True):
                held = own or self._held_between(method, level, now.errors)
                if not (held and np.all(interval.inside == 1)):
                    self.missed.add((method, level))
                self._add(
                    "intervals",
                    now.episode,
                    method=method,
                    level=level,
                    simultaneous=(method, level) not in self.missed,
                    **interval.measure(now.picked, None if own else misfit),
                )

    def _intervals(
        self,
        method: str,
        levels: list[float],
        now: _Moment,
        fit: Gaussian | None,
        draws: dict[str, Floats],
    ) -> list[Interval]:
        features, state, (chance, logit, _, _) = self.features, now.state, self.target
        if method == "mcmc":
            return intervals.mcmc(self.model, features, draws["mcmc"], levels, logit)
        if method == "laplace":
            if fit is None:
                return [Interval(*np.full((3, len(features)), np.nan))] * len(levels)
            moments = refit.logit_moments(self.model, fit, features)
            return [intervals.laplace(*moments, level, logit) for level in levels]
        if method == "mixture":
            kind = Mixture(self.subject.logistic.prior_scale, self.plan.norm_bound)
            return [
                intervals.mixture(features, kind, now.rows, state.fit, x, logit) for x in levels
            ]
        theta = state.theta if method == "theory" else state.fit.mode
        radii = [self.theory[level] if method == "theory" else self.tuned for level in levels]
        return [
            intervals.radius(features, theta, state.whitener, rho[now.episode - 1], chance)
            for rho in radii
        ]

    def _held_between(self, method: str, level: float, errors: intervals.Errors) -> bool:
        """Whether every item was inside after every episode, for the methods that can tell."""
        if method == "tuned":
            return bool((errors.rho <= self.tuned[: len(errors.rho)]).all())
        if method == "theory":
            return bool((errors.projected_rho <= self.theory[level][: len(errors.rho)]).all())
        return method != "laplace" or bool((errors.z <= ndtri((1 + level) / 2)).all())

    def _add_ranks(self, episode: int, state: RidgeState, draws: dict[str, Floats]) -> None:
        assert self.plan.truth.theta is not None
        if self.chain:
            draws = draws | {"chain": ranks.thinned(self.chain.after(episode)[0])}
        favourite = self.features[
            np.bincount(self.evidence.items[: episode * self.budget]).argmax()
        ]
        random = np.random.default_rng([self.plan.seed, self.run, episode])
        for source, theta in draws.items():
            found = ranks.of_truth(
                self.plan.truth.theta[self.run], theta, state.fit, favourite, self.run, random
            )
            for quantity, rank in found.items():
                self._add("ranks", episode, source=source, quantity=quantity, rank=rank)


def _evaluate(schedule: Any, episodes: Array, pick: Array) -> Array:
    return schedule(episodes, pick)


def _nothing(state: Any, report: Any) -> Array:
    return jnp.zeros(())
