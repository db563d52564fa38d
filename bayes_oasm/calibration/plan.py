"""What a calibration is to measure: with which models, and against which truth."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array
from scipy.special import expit, logit

from bayes_oasm.calibration.intervals import BAND, CHAINS, MCMC, METHODS, OWN, Method, Target
from bayes_oasm.features import PolicyFeatures
from bayes_oasm.inference.bayesian import BayesianInference, fit_laplace
from bayes_oasm.inference.glm import GLM
from bayes_oasm.inference.hierarchical.inference import Hierarchical
from bayes_oasm.inference.model import Model
from bayes_oasm.inference.nuts import NUTS
from bayes_oasm.observations import Numbers, Observations
from bayes_oasm.policies.linoasm import tuned_radius
from bayes_oasm.policies.prepare import Prepared, policy_features, prepare_inference
from bayes_oasm.protocols import Inference, Setup, is_own_inference, posterior_inference
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.compiler import call
from bayes_oasm.runtime.linalg import largest_norm
from bayes_oasm.simulation.results import Results, results_setup
from bayes_oasm.statistics import has_true_theta

_CURVE_LEVELS = (0.1, 0.3, 0.5, 0.65, 0.8, 0.9, 0.95)


@dataclass(frozen=True)
class Plan:
    """The arguments of `calibrate`, checked, with all that is the same in every run."""

    results: Results
    truth: "Truth"
    policies: dict[str, "PolicyPlan"]
    methods: list[str]  # as they were asked for
    levels: list[float]
    episodes: list[int]
    norm_bound: float | None
    draws: int
    seed: int

    @property
    def runs(self) -> int:
        return self.results.data.sizes["run"]

    @property
    def main_level(self) -> float:
        """The level that the verdict and the plots show."""
        return min(self.levels, key=lambda level: abs(level - 0.95))

    @property
    def used_methods(self) -> list[Method]:
        """The intervals of any policy."""
        return list(dict.fromkeys(one for own in self.policies.values() for one in own.methods))

    @property
    def may_stop_halfway(self) -> bool:
        """Whether half of NUTS's draws put five in each tail. The band always takes all."""
        in_tail = (1 - max(self.levels)) / 2 * CHAINS * self.draws / 2
        return in_tail >= 5 and BAND.name not in self.methods

    @functools.cached_property
    def curve_levels(self) -> list[float]:
        """The levels at the last episode, where nominal is traced against observed coverage."""
        return sorted({*self.levels, *_CURVE_LEVELS})

    @functools.cached_property
    def played_seed(self) -> int:
        """The comparison's seed, with which a policy's inference is replayed."""
        return int(self.results.settings["seed"])

    @functools.cached_property
    def next_episodes(self) -> Numbers:
        """The t of the radii after 1, 2, ... episodes: they are those of the next first pick."""
        return np.arange(2, self.results.data.sizes["episode"] + 2)

    @functools.cached_property
    def tuned_radii(self) -> Floats:
        """The tuned rho after 1, 2, ... episodes."""
        budget = self.results.data.sizes["pick"]
        return np.asarray(call(_tuned_radii, self.next_episodes, budget))

    def target(self, policy: str, run: int, features: Floats) -> Target:
        """Return the truth at the first pick of the run's first user, whose features those are."""
        own, data, truth = self.policies[policy], self.results.data, self.truth
        chance, logits = truth.chance[run], truth.logit[run]
        if not own.transformed:
            best = None if truth.best_fit is None else truth.best_fit[run]
            return Target(chance, logits, best, float(truth.norm_bound[run]))
        if own.reads_context and "opening_chance" in data:
            chance = data["opening_chance"].values[run]
            logits = logit(chance)
        theta = data["theta"].values[run] if "theta" in data else np.zeros(0)
        same_size = len(theta) == features.shape[1]
        if same_size and np.allclose(expit(features @ theta), chance, atol=1e-9):
            norm = self.norm_bound or float(np.linalg.norm(theta))
            return Target(chance, features @ theta, None, norm)
        theta = _best_fit(features, chance)
        norm = self.norm_bound or max(float(np.linalg.norm(theta)), 1e-9)
        return Target(chance, logits, expit(features @ theta), norm)


@dataclass(frozen=True)
class PolicyPlan:
    """A policy's features and models, and the intervals that are computed on its history."""

    position: int  # in the results, which gives it its colour
    asked: list[Method]
    setup: Setup
    features: PolicyFeatures
    inference: Inference  # as the policy declares it
    logistic: GLM  # with the policy's prior or penalty
    own_model: Model | None
    transformed: bool
    reads_context: bool
    from_prior: bool  # whether the true theta was drawn for each run

    @classmethod
    def from_results(cls, results: Results, name: str, methods: list[str]) -> "PolicyPlan":
        """Return the plan for that policy, or refuse one that cannot be calibrated."""
        if (policy := results.policies[name]).starting_log is not None:
            raise ValueError(
                f"{name} cannot be calibrated: it started from a log, so its picks are not all "
                "that it has seen. Leave it out with policies="
            )
        setup, truth = results_setup(results, name), results.settings["truth"]
        using, features = posterior_inference(policy.inference), policy_features(policy, setup)
        logistic, own = GLM(1.0), None
        if isinstance(using, BayesianInference):
            logistic = GLM(using.prior_scale)
            if using.model is not None:
                own = using.prepare(setup._replace(features=features.at_first_pick)).prepared_model
        reads_context = setup.context is not None and features.reads_context(setup.context)
        if reads_context and truth["population"]:
            raise ValueError(
                f"{name} cannot be calibrated: it predicts from the context, and a population "
                "has no true chance given one. Leave it out with policies="
            )
        return cls(
            position=results.data["policy"].values.tolist().index(name),
            asked=[METHODS[method] for method in methods],
            setup=setup,
            features=features,
            inference=policy.inference,
            logistic=logistic,
            own_model=own,
            transformed=policy.transform is not None or features.ends_with_context,
            reads_context=reads_context,
            from_prior=bool(truth["from_prior"]),
        )

    @functools.cached_property
    def prepared(self) -> Prepared:
        """The policy's own inference, ready to be replayed."""
        return prepare_inference(self.inference, self.setup, self.features)

    @functools.cached_property
    def methods(self) -> list[Method]:
        """The policy's intervals. "own" may take the place of the credible ones."""
        return list(dict.fromkeys(x if x is BAND else self.source(x) for x in self.asked))

    @functools.cached_property
    def sources(self) -> set[Method]:
        """The methods whose fits or draws must be made."""
        return {self.source(method) for method in self.methods}

    @property
    def ranked(self) -> bool:
        """Whether the true theta has a rank: the policy fits the model that it was drawn from."""
        plain = self.own_model is None and not self.transformed
        return self.from_prior and plain and not isinstance(self.inference, Hierarchical)

    @property
    def chain_is_ranked(self) -> bool:
        """Whether it is also ranked among the draws of the chain that made the picks."""
        built_in = isinstance(self.inference, NUTS) and not is_own_inference(self.inference)
        return self.ranked and built_in

    @property
    def samples_afresh(self) -> bool:
        """Whether its own interval is from chains, and not from the belief that made the picks."""
        return isinstance(self.inference, Hierarchical) and not is_own_inference(self.inference)

    def source(self, method: Method) -> Method:
        """Return the method whose fit or draws that one uses."""
        if method.credible and (is_own_inference(self.inference) or self.samples_afresh):
            return OWN
        return MCMC if method is BAND else method

    def is_logistic(self, method: Method) -> bool:
        """Tell whether that interval rests on the built-in model, and not on the policy's own."""
        return not method.credible or (self.own_model is None and self.source(method) is not OWN)

    def checked(self, method: Method) -> str:
        """Say how finely in time that interval's simultaneous coverage is checked."""
        if method.every_episode and self.is_logistic(method):
            return "after every episode"
        return "at the listed episodes only"


class Truth(NamedTuple):
    """Each run's true values, with runs on the first axis."""

    chance: Floats
    logit: Floats
    theta: Floats | None
    best_fit: Floats | None  # with no true theta: the chances of the model's best fit
    norm_bound: Floats  # S of Equation 21
    norm_bound_source: str
    largest_norm: float  # of any run's true theta, or 0 if there is none

    @classmethod
    def from_data(cls, data: xr.Dataset, norm_bound: float | None) -> "Truth":
        """Return the truth of the results. A population's is each item's share of its answers.

        An item that nobody answers has NaN, and is left out of every figure.
        """
        if (
            "chance" not in data
            or (np.isnan(data["chance"]) & (data.get("answer_chance", 1) > 0)).any()
        ):
            raise ValueError(
                "results hold no true chances, so there is nothing to calibrate against"
            )
        features, chance = data["features"].values, data["chance"].values
        theta = fitted = None
        if has_true_theta(data):
            theta = data["theta"].values
            logits, norms = theta @ features.T, np.linalg.norm(theta, axis=1)
            source = "the true norm of theta"
        else:
            distinct = {shares.tobytes(): shares for shares in chance}
            fits = {key: _best_fit(features, shares) for key, shares in distinct.items()}
            best = np.stack([fits[shares.tobytes()] for shares in chance])
            logits, norms = logit(chance), np.linalg.norm(best, axis=1)
            fitted = expit(best @ features.T)
            source = "the norm of the best logistic fit to all shares, as there is no true theta"
        if norm_bound is not None:
            norms, source = np.full(len(chance), norm_bound), "as given"
        largest = np.linalg.norm(data["theta"].values, axis=1).max() if "theta" in data else 0
        return cls(
            chance=chance,
            logit=logits,
            theta=theta,
            best_fit=fitted,
            norm_bound=np.maximum(norms, 1e-9),
            norm_bound_source=source,
            largest_norm=float(largest),
        )

    def exceeds(self, norm_bound: float | None) -> bool:
        """Tell whether a true theta lies outside the ball of that radius."""
        return norm_bound is not None and self.largest_norm > norm_bound * (1 + 1e-9)


def _tuned_radii(episodes: Array, budget: int) -> Array:
    return tuned_radius(episodes, pick=jnp.ones((), int), budget=budget)


def _best_fit(features: Floats, shares: Floats) -> Floats:
    """Fit all items' shares equally. The faint prior keeps separable shares' fit finite."""
    model, known = GLM(100 / (largest_norm(features) or 1.0)), np.flatnonzero(~np.isnan(shares))
    observations = Observations.from_answers(features, known, shares[known])
    fit, status = call(fit_laplace, model, observations)
    if status:
        raise ValueError("the logistic model cannot be fitted to the shares; rescale the features")
    return np.asarray(fit.mode)
