"""All measurements of one policy's history in one run."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from scipy.special import logit

from bayes_oasm.algorithm import PolicyState
from bayes_oasm.calibration import diagnostics
from bayes_oasm.calibration.intervals import (
    BAND,
    CURVE_LEVELS,
    LAPLACE,
    MCMC,
    OWN,
    Checkpoint,
    Errors,
    Method,
    worst_errors,
)
from bayes_oasm.calibration.plan import Plan
from bayes_oasm.inference.bayesian import fit_laplace
from bayes_oasm.inference.beliefs import DrawsBelief, has_parameter_draws
from bayes_oasm.inference.latent_types import TypedModel
from bayes_oasm.inference.mixture import Mixture
from bayes_oasm.inference.nuts import NUTS
from bayes_oasm.inference.ridge import Ridge
from bayes_oasm.policies.linoasm import TheoryRadius, tuned_radius
from bayes_oasm.policies.policy import Schedule
from bayes_oasm.policies.prepare import prepare_inference
from bayes_oasm.posterior.history import AnswerHistory, Replay
from bayes_oasm.protocols import Inference, is_own_inference
from bayes_oasm.runtime import arviz
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.compiler import call, float64
from bayes_oasm.runtime.random import RunKeys
from bayes_oasm.runtime.status import Status

RowsByTable = dict[str, list[dict[str, Any]]]  # rows, by the kind of table that they go into


@float64()
def measure(plan: Plan, policy: str, run: int) -> RowsByTable:
    """Return the findings at every listed episode."""
    calibration = RunCalibration(plan, policy, run)
    for episode in plan.episodes:
        calibration.measure(episode)
    return calibration.findings


class RunCalibration:
    """Replays one history, and measures each interval at the episodes that it is asked for."""

    def __init__(self, plan: Plan, policy: str, run: int) -> None:
        data, model = plan.results.data, plan.models[policy]
        self._plan, self._policy, self._run, self._model = plan, policy, run, model
        self._methods, last = plan.methods_of(policy), data.sizes["episode"]
        self._sources = {plan.source(policy, method) for method in self._methods}
        its_run = data.sel(policy=policy).isel(run=run)
        self._history = AnswerHistory.from_run(its_run, model.features, last)
        self._features = self._history.at_first_pick
        self._target = target = model.target(data, plan.truth, run, self._features, plan.norm_bound)
        self._key = RunKeys.from_seed(plan.seed, run).posterior()
        self.findings: RowsByTable = defaultdict(list)
        self._failed: set[tuple[Method, float]] = set()  # have had an item outside

        keys = RunKeys.from_seed(plan.results.settings["seed"], run)
        features_t = np.ascontiguousarray(self._features.T)
        errors = Partial(worst_errors, features_t, target.chance, target.logit)
        ridge = Ridge(regularization=model.logistic.regularization, norm_bound=target.norm_bound)
        prepared = prepare_inference(ridge, model.setup, model.features)
        self._fits = Replay(prepared, self._history, keys, errors)
        self._ranked = plan.from_prior and model.plain
        built_in_nuts = isinstance(model.inference, NUTS) and not is_own_inference(model.inference)
        self._chain = self._ranked and built_in_nuts
        if self._chain or OWN in self._sources:
            self._own = Replay(model.prepared, self._history, keys)
        self._tuned, self._theory = self._radii(last)

    def measure(self, episode: int) -> None:
        """Add the findings given the first so many episodes."""
        plan, history = self._plan, self._history.first(episode * self._model.setup.budget)
        now = self._checkpoint(episode, history)
        best_fit, picked = self._target.best_fit, np.unique(history.items)
        misfit = None if best_fit is None else np.abs(best_fit - self._target.chance)
        curve = sorted({*plan.levels, *(CURVE_LEVELS if episode == plan.episodes[-1] else ())})
        for method in self._methods:
            levels = curve if method.on_level_curve else plan.levels
            by_belief = plan.source(self._policy, method) is OWN
            other_model = by_belief or (method.credible and self._model.own_model is not None)
            for level, interval in zip(levels, method.intervals(now, levels), strict=True):
                if not (method.held_throughout(now, level) and np.all(interval.inside == 1)):
                    self._failed.add((method, level))
                figures = interval.measure(picked, None if other_model else misfit)
                figures["simultaneous"] = (method, level) not in self._failed
                self._add("intervals", episode, method=method.name, level=level, **figures)
        for level in plan.levels:
            self._add(
                "radii",
                episode,
                level=level,
                needed=now.errors.rho.max(),
                needed_projected=now.errors.projected_rho.max(),
                tuned=now.tuned_radii[-1],
                theory=now.theory_radii[level][-1],
                norm_bound=self._target.norm_bound,
            )
        if self._ranked:
            self._add_ranks(episode, now, self._features[np.bincount(history.items).argmax()])

    def _add(self, table: str, episode: int, **values: Any) -> None:
        where = {"policy": self._policy, "run": self._run, "episode": episode}
        self.findings[table].append(where | values)

    def _radii(self, last: int) -> tuple[Floats, dict[float, Floats]]:
        """Return rho after 1, 2, ... episodes: that of the next episode's first pick."""
        episodes, first, seen = np.arange(2, last + 2), np.ones((), int), self._history.features
        features = self._features if seen is None else np.vstack([self._features, seen])
        budget, settings = self._model.setup.budget, (self._target.norm_bound, last + 1, 0.0)
        theory = TheoryRadius.from_features(self._model.logistic, features, budget, *settings)
        tuned = Partial(tuned_radius, budget=budget)
        return np.asarray(call(_evaluate, tuned, episodes, first)), {
            level: np.asarray(call(_evaluate, replace(theory, delta=1 - level), episodes, first))
            for level in {*self._plan.levels, *CURVE_LEVELS}
        }

    def _checkpoint(self, episode: int, history: AnswerHistory) -> Checkpoint:
        """Make the fits that the methods need, and record their diagnostics."""
        state, summaries = self._fits.after(episode)
        ridge, errors = jax.device_get(state.inference), Errors(*summaries.T)
        if not np.isfinite(ridge.whitener).all():
            raise ValueError(
                f"{self._policy} cannot be calibrated: by episode {episode} of run {self._run} its "
                "Gram matrix overflows or is singular to rounding. Rescale the features."
            )
        model, methods = self._model.own_model or self._model.logistic, self._sources
        observations, fit, usable = history.observations(), ridge.fit, True
        typed = isinstance(model, TypedModel)
        rows = history.by_episode(self._model.setup.budget) if typed else observations
        checks: dict[str, Any] = {"failures": int(np.count_nonzero(errors.status))}
        draws, sizes = {}, (jax.random.fold_in(self._key, episode), self._plan.draws)
        needs_fit = LAPLACE in methods or (MCMC in methods and model.can_be_whitened)
        if self._model.own_model and needs_fit:
            fit, status = jax.device_get(call(fit_laplace, model, rows))
            usable = status != Status.NOT_POSITIVE_DEFINITE
            checks["laplace_failures"] = int(status != 0)
        if LAPLACE in methods:
            draws[LAPLACE.name], statistics = diagnostics.sample_laplace(model, rows, fit, *sizes)
            checks["pareto_k"] = arviz.pareto_k(statistics["log_weight"])
        if MCMC in methods:
            frame = fit if model.can_be_whitened else model.start(self._features.shape[1])
            sampled = diagnostics.sample_nuts(model, rows, frame, *sizes)
            draws[MCMC.name] = np.concatenate(sampled.points)
            checks |= diagnostics.chain_diagnostics(sampled)
        if OWN in methods:
            checks["own_failures"] = int(np.count_nonzero(self._own.after(episode)[1].any(axis=1)))
        self._add("diagnostics", episode, **checks)
        return Checkpoint(
            self._features,
            self._target,
            observations,
            ridge,
            errors,
            self._tuned[:episode],
            {level: radii[:episode] for level, radii in self._theory.items()},
            Mixture(self._model.logistic.prior_scale, self._plan.norm_bound),
            model,
            fit if usable else None,
            draws,
            lambda level: jax.device_get(call(_own_bounds, *self._own_belief(episode), level)),
            self._own_logits(episode) if BAND in self._methods and OWN in methods else None,
        )

    def _own_logits(self, episode: int) -> Floats:
        """Return as many draws of the policy's belief as the chains would make."""
        key = jax.random.fold_in(self._key, episode)
        keys = jax.random.split(key, diagnostics.CHAINS * self._plan.draws)
        chances = np.asarray(call(_own_chances, *self._own_belief(episode), keys), float)
        return logit(np.clip(chances, 1e-16, 1 - 1e-16))

    def _own_belief(self, episode: int) -> tuple[Inference, PolicyState, Floats]:
        return self._model.prepared.policy.inference, self._own.after(episode)[0], self._features

    def _add_ranks(self, episode: int, now: Checkpoint, most_picked: Floats) -> None:
        assert self._plan.truth.theta is not None
        draws, truth = dict(now.draws), self._plan.truth.theta[self._run]
        if self._chain:
            draws["chain"] = diagnostics.thinned(
                jax.device_get(self._own.after(episode)[0].inference)
            )
        if OWN in self._sources:
            key = jax.random.fold_in(self._key, episode)
            if (own := call(_own_thetas, *self._own_belief(episode), key)) is not None:
                draws[OWN.name] = np.asarray(own)
        random = np.random.default_rng([self._plan.seed, self._run, episode])
        for source, theta in draws.items():
            found = diagnostics.ranks_of_truth(
                truth, theta, now.ridge.fit, most_picked, self._run, random
            )
            for quantity, rank in found.items():
                self._add("ranks", episode, source=source, quantity=quantity, rank=rank)


def _evaluate(schedule: Schedule, episodes: Array, pick: Array) -> Array:
    return schedule(episodes, pick)


def _own_bounds(
    inference: Inference, state: PolicyState, features: Array, level: Array
) -> tuple[Array, Array]:
    return inference.belief(state.inference, features, state.observations).interval(level)


def _own_chances(inference: Inference, state: PolicyState, features: Array, keys: Array) -> Array:
    belief = inference.belief(state.inference, features, state.observations)
    if not hasattr(belief, "draw"):
        return jnp.full((len(keys), len(features)), jnp.nan)
    return jax.lax.map(belief.draw, keys)


def _own_thetas(
    inference: Inference, state: PolicyState, features: Array, key: Array
) -> Array | None:
    """Return draws of theta, if the belief is about the logistic model's."""
    belief = inference.belief(state.inference, features, state.observations)
    if not has_parameter_draws(belief) or not belief.model.is_logistic:
        return None
    return belief.draws if isinstance(belief, DrawsBelief) else belief.sample_points(key, 200)
