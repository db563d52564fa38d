"""All measurements of one policy's history in one run."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from scipy.special import expit, logit

from bayes_oasm.algorithm import PolicyState
from bayes_oasm.calibration.intervals import (
    BAND,
    CHAINS,
    LAPLACE,
    MCMC,
    MIXTURE,
    OWN,
    Checkpoint,
    Errors,
    Method,
    worst_errors,
)
from bayes_oasm.calibration.plan import Plan
from bayes_oasm.inference.bayesian import (
    ChainRequest,
    Draws,
    fit_laplace,
    gaussian_draws,
    importance_quality,
)
from bayes_oasm.inference.beliefs import DrawsBelief, has_parameter_draws
from bayes_oasm.inference.latent_types import TypedModel
from bayes_oasm.inference.mixture import Mixture
from bayes_oasm.inference.model import Model
from bayes_oasm.inference.newton import Gaussian, whiten
from bayes_oasm.inference.nuts import WhitenedState, nuts_draws
from bayes_oasm.inference.ridge import Ridge
from bayes_oasm.observations import LEAST_ROWS, Observations
from bayes_oasm.policies.linoasm import TheoryRadius
from bayes_oasm.policies.prepare import prepare_inference
from bayes_oasm.posterior.diagnostics import convergence, unconverged
from bayes_oasm.posterior.history import History
from bayes_oasm.posterior.replay import Replay
from bayes_oasm.protocols import Inference
from bayes_oasm.runtime import arviz
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.compiler import call, compiled
from bayes_oasm.runtime.random import RunKeys
from bayes_oasm.runtime.status import Status

# Simulation-based calibration ranks the true theta in these quantities, among these sources' draws.
RANK_QUANTITIES = ("an entry of theta", "the most picked item's logit", "distance from the mode")
RANK_SOURCES = {
    LAPLACE.name: "Laplace",
    MCMC.name: "NUTS",
    "chain": "the policy's chain",
    OWN.name: "the policy's own belief",
}
# R-hat's usual limit of 1.01 is for one long fit. Among thousands of short ones noise passes it.
R_HAT, ESS, BFMI = 1.1, 50, 0.3
_THINNING = 4  # transitions, after which the draws of a policy's chain are nearly independent

Row = dict[str, str | float]
T = TypeVar("T")


@dataclass
class Measurements:
    """One run's rows for each table. Each row starts with its policy, run and episode."""

    intervals: list[Row] = field(default_factory=list)
    radii: list[Row] = field(default_factory=list)
    diagnostics: list[Row] = field(default_factory=list)
    ranks: list[Row] = field(default_factory=list)


def measure(plan: Plan, policy: str, run: int) -> Measurements:
    """Replay one history, and measure each interval at every listed episode."""
    replayed = _Run(plan, policy, run)
    for episode in plan.episodes:
        now = replayed.checkpoint(episode)
        replayed.add_intervals(episode, now)
        replayed.add_radii(episode, now)
        if plan.policies[policy].ranked:
            replayed.add_ranks(episode, now)
    return replayed.found


def compile_ahead(plan: Plan, policy: str) -> None:
    """Compile the programs that `measure` needs last, while another core compiles its first."""
    own = plan.policies[policy]
    if own.own_model or own.transformed or len(features := own.setup.features) > LEAST_ROWS:
        return  # the shapes depend on the history
    rows, fit = Observations.from_answers(features), own.logistic.start(features.shape[1])
    if MCMC in own.sources:
        request = ChainRequest(RunKeys.from_seed(0, 0).of_seed(), plan.draws, False, plan.draws)
        compiled(_chains, own.logistic, rows, fit, request)
    if MIXTURE in own.sources:
        mixture = Mixture(own.logistic.prior_scale, plan.norm_bound)
        compiled(Mixture.upper, mixture, rows, fit, np.vstack([features] * 2).T, plan.main_level)


class _Run:
    """A history that is being replayed. Episodes must be asked for in rising order."""

    def __init__(self, plan: Plan, policy: str, run: int) -> None:
        data, own = plan.results.data, plan.policies[policy]
        self.plan, self.name, self.run, self.policy = plan, policy, run, own
        played = data.sel(policy=policy).isel(run=run)
        self.history = History.from_run(played, own.setup, own.features, data.sizes["episode"])
        self.features = self.history.at_first_pick
        self.target = target = plan.target(policy, run, self.features)
        self.theory_radii = self._theory_radii()
        self.found = Measurements()
        self.posterior_key = RunKeys.from_seed(plan.seed, run).posterior()
        self.missed: set[tuple[Method, float]] = set()  # have had an item outside, at that level

        keys = RunKeys.from_seed(plan.played_seed, run)
        features_t = np.ascontiguousarray(self.features.T)
        errors = Partial(worst_errors, features_t, target.chance, target.logit)
        ridge = Ridge(regularization=own.logistic.regularization, norm_bound=target.norm_bound)
        prepared = prepare_inference(ridge, own.setup, own.features)
        self.ridge_replay = Replay(prepared, self.history, keys, errors)
        if own.chain_is_ranked or (OWN in own.sources and not own.samples_afresh):
            self.own_replay = Replay(own.prepared, self.history, keys)

    def checkpoint(self, episode: int) -> Checkpoint:
        """Make the fits that the methods need, and record their diagnostics."""
        state, summaries = self.ridge_replay.after(episode)
        ridge, errors = jax.device_get(state.inference), Errors(*summaries.T)
        if not np.isfinite(ridge.whitener).all():
            raise ValueError(
                f"{self.name} cannot be calibrated: by episode {episode} of run {self.run} its "
                "Gram matrix overflows or is singular to rounding. Rescale the features."
            )
        plan, policy, sources = self.plan, self.policy, self.policy.sources
        model, key = policy.own_model or policy.logistic, self._key(episode)
        history = self.history.after(episode)
        observations = history.observations()
        rows = history.by_episode() if isinstance(model, TypedModel) else observations
        checks = self._row(episode, failures=int(np.count_nonzero(errors.status)))
        fit, usable, draws = ridge.fit, True, {}
        if policy.own_model and (LAPLACE in sources or (MCMC in sources and model.can_be_whitened)):
            fit, status = jax.device_get(call(fit_laplace, model, rows))
            usable = status != Status.NOT_POSITIVE_DEFINITE
            checks["laplace_failures"] = int(status != 0)
        if LAPLACE in sources:
            request = ChainRequest(key, CHAINS * plan.draws)
            sampled = jax.device_get(call(gaussian_draws, model, rows, fit, request))
            draws[LAPLACE.name] = sampled.points
            checks["pareto_k"], _ = importance_quality(sampled.statistics["log_weight"])
        if MCMC in sources:
            frame = fit if model.can_be_whitened else model.start(self.features.shape[1])
            draws[MCMC.name], of_chains = _sample_nuts(
                model, rows, frame, key, plan.draws, plan.may_stop_halfway
            )
            checks |= of_chains
        own_logits = None
        if OWN in sources and policy.samples_afresh:
            by_chain = self._sampled_logits(history, key)
            own_logits = np.concatenate(by_chain)
            checks["own_unconverged"] = int(bool(unconverged(by_chain)))
        elif OWN in sources:
            _, trouble = self.own_replay.after(episode)
            checks["own_failures"] = int(np.count_nonzero(trouble.any(axis=1)))
            if BAND in policy.methods and policy.source(BAND) is OWN:
                own_logits = self._own_logits(episode)
        self.found.diagnostics.append(checks)

        def own_bounds(level: float) -> tuple[Floats, Floats]:
            if own_logits is None or not policy.samples_afresh:
                return jax.device_get(self._of_belief(_own_bounds, episode, level))
            tails = (1 - level) / 2, (1 + level) / 2
            low, high = expit(np.quantile(own_logits, tails, axis=0, method="weibull"))
            return low, high

        return Checkpoint(
            features=self.features,
            target=self.target,
            observations=observations,
            ridge=ridge,
            errors=errors,
            tuned_radii=plan.tuned_radii[:episode],
            theory_radii={level: radii[:episode] for level, radii in self.theory_radii.items()},
            mixture=Mixture(policy.logistic.prior_scale, plan.norm_bound),
            model=model,
            fit=fit if usable else None,
            draws=draws,
            own_bounds=own_bounds,
            own_logits=own_logits,
        )

    def add_intervals(self, episode: int, now: Checkpoint) -> None:
        """Record each method's coverage and width at each level."""
        plan, target, known = self.plan, self.target, ~np.isnan(self.target.chance)
        picked = np.bincount(self.history.after(episode).items, minlength=len(known))[known] > 0
        misfit = None if target.best_fit is None else np.abs(target.best_fit - target.chance)[known]
        for method in self.policy.methods:
            its_misfit = misfit if self.policy.is_logistic(method) else None
            on_curve = method.on_level_curve and episode == plan.episodes[-1]
            levels = plan.curve_levels if on_curve else plan.levels
            found = (interval.of(known) for interval in method.intervals(now, levels))
            for level, interval in zip(levels, found, strict=True):
                if not (method.held_throughout(now, level) and np.all(interval.inside == 1)):
                    self.missed.add((method, level))
                figures = interval.measure(picked, its_misfit)
                figures["simultaneous"] = float((method, level) not in self.missed)
                row = self._row(episode, method=method.name, level=level, **figures)
                self.found.intervals.append(row)

    def add_radii(self, episode: int, now: Checkpoint) -> None:
        """Record the least rho that would have held every item so far, beside the two radii."""
        for level in self.plan.levels:
            row = self._row(
                episode,
                level=level,
                needed=now.errors.rho.max(),
                needed_projected=now.errors.projected_rho.max(),
                tuned=now.tuned_radii[-1],
                theory=now.theory_radii[level][-1],
                norm_bound=self.target.norm_bound,
            )
            self.found.radii.append(row)

    def add_ranks(self, episode: int, now: Checkpoint) -> None:
        """Record the true theta's ranks, each spread at random over its step of (0, 1)."""
        assert self.plan.truth.theta is not None
        sources = dict(now.draws)
        if self.policy.chain_is_ranked:
            state, _ = self.own_replay.after(episode)
            sources["chain"] = _thinned(jax.device_get(state.inference))
        if OWN in self.policy.sources:
            own = self._of_belief(_own_thetas, episode, self._key(episode))
            if own is not None:
                sources[OWN.name] = np.asarray(own)
        pulls = np.bincount(self.history.after(episode).items, minlength=1)
        most_picked = self.features[pulls.argmax()]
        random = np.random.default_rng([self.plan.seed, self.run, episode])
        for source, draws in sources.items():
            theta = np.vstack([self.plan.truth.theta[self.run], draws])
            # Runs take turns with the entries of theta: those of one run are not independent.
            entry = theta[:, self.run % theta.shape[1]]
            distance = np.asarray(call(_squared_distances, now.ridge.fit, theta))
            quantities = entry, theta @ most_picked, distance
            for name, x in zip(RANK_QUANTITIES, quantities, strict=True):
                rank = ((x < x[0]).sum() + random.random() * (x == x[0]).sum()) / len(x)
                self.found.ranks.append(self._row(episode, source=source, quantity=name, rank=rank))

    def _row(self, episode: int, **values: str | float) -> Row:
        return {"policy": self.name, "run": self.run, "episode": episode, **values}

    def _key(self, episode: int) -> Array:
        return jax.random.fold_in(self.posterior_key, episode)

    def _theory_radii(self) -> dict[float, Floats]:
        """Return Equation 21 after 1, 2, ... episodes, by level. S and c may differ by run."""
        plan, policy, seen = self.plan, self.policy, self.history.features
        features = self.features if seen is None else np.vstack([self.features, seen])
        norm_bound, horizon = self.target.norm_bound, int(plan.next_episodes[-1])
        radius = TheoryRadius.from_features(
            policy.logistic, features, policy.setup.budget, norm_bound, horizon, 0.0
        )
        radii = call(_at_levels, radius, np.array(plan.curve_levels), plan.next_episodes)
        return dict(zip(plan.curve_levels, np.asarray(radii), strict=True))

    def _sampled_logits(self, history: History, key: Array) -> Floats:
        """Return the items' logits at the draws of `Hierarchical`, as (chains, draws, items)."""
        prepared, log = self.policy.prepared, history.by_episode()
        drawn = prepared.policy.inference.sample(log, prepared.setup, key, CHAINS, self.plan.draws)
        return drawn.model.logits_on_host(drawn.points, self.features)

    def _own_logits(self, episode: int) -> Floats:
        """Return as many draws of the policy's belief as the chains would make."""
        keys = jax.random.split(self._key(episode), CHAINS * self.plan.draws)
        chances = np.asarray(self._of_belief(_own_chances, episode, keys), float)
        return logit(np.clip(chances, 1e-16, 1 - 1e-16))

    def _of_belief(self, function: Callable[..., T], episode: int, argument: Array | float) -> T:
        """Run one of the functions below on the policy's own state after that episode."""
        state, _ = self.own_replay.after(episode)
        inference = self.policy.prepared.policy.inference
        return call(function, inference, state, self.features, argument)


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


def _at_levels(radius: TheoryRadius, levels: Array, episodes: Array) -> Array:
    return jax.vmap(lambda level: replace(radius, delta=1 - level)(episodes, jnp.ones((), int)))(
        levels
    )


def _sample_nuts(
    model: Model, observations: Observations, fit: Gaussian, key: Array, draws: int, may_stop: bool
) -> tuple[Floats, dict[str, float]]:
    """Return the chains' draws and diagnostics. With `may_stop`, half are enough if they pass.

    Whitening makes warm-up needless, so the chains adapt only if they diverged.
    """

    if not model.can_be_whitened:
        tries = [(draws, True)]
    else:
        tries = [(-(-draws // 2), False)] * may_stop + [(draws, False), (draws, True)]
    for count, adapt in tries:
        drawn = call(_chains, model, observations, fit, ChainRequest(key, draws, adapt, count))
        sampled = jax.tree.map(itemgetter(np.s_[:, :count]), jax.device_get(drawn))
        found = _chain_diagnostics(sampled)
        least = min(found["ess_bulk"], found["ess_tail"])
        passed = found["r_hat"] <= R_HAT and least >= ESS and found["bfmi"] >= BFMI
        if not found["divergences"] and (passed or count == draws):
            break
    return np.concatenate(sampled.points), found


def _chains(
    model: Model, observations: Observations, fit: Gaussian, request: ChainRequest
) -> Draws:
    def chain(key: Array) -> Draws:
        return nuts_draws(model, observations, fit, replace(request, key=key))

    return jax.lax.map(chain, jax.random.split(request.key, CHAINS))


def _chain_diagnostics(sampled: Draws) -> dict[str, float]:
    """Diagnose the log density, and the entry of theta on which the chains' means differ most."""
    theta = sampled.points
    apart = theta.mean(axis=1).std(axis=0) / np.maximum(theta.std(axis=(0, 1)), 1e-300)
    found = convergence(sampled.statistics, [theta[..., apart.argmax()]])
    return found._asdict() | {"bfmi": arviz.bfmi(sampled.statistics["energy"]).min()}


def _thinned(chain: WhitenedState) -> Floats:
    """Return draws of theta from the window of a policy's chain, newest first."""
    ages = np.arange(0, len(chain.window), _THINNING)
    points = np.asarray(call(WhitenedState.points, chain))
    return points[(chain.head - 1 - ages) % len(points)]


def _squared_distances(fit: Gaussian, points: Array) -> Array:
    """Return each point's squared distance from the mode, in the fit's standard deviations."""
    return jax.vmap(lambda point: jnp.sum(whiten(fit, point) ** 2))(points)
