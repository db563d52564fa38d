"""What a calibration is to measure: with which models, and against which truth."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import expit, logit

from bayes_oasm.calibration.intervals import BAND, MCMC, METHODS, OWN, Method, Target
from bayes_oasm.features import PolicyFeatures
from bayes_oasm.inference.bayesian import BayesianInference, fit_laplace
from bayes_oasm.inference.glm import GLM
from bayes_oasm.inference.hierarchical.inference import Hierarchical
from bayes_oasm.inference.model import Model
from bayes_oasm.observations import Observations
from bayes_oasm.policies.prepare import Prepared, policy_features, prepare_inference
from bayes_oasm.protocols import Inference, Setup, is_own_inference, posterior_inference
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.compiler import call
from bayes_oasm.runtime.linalg import largest_norm
from bayes_oasm.simulation.results import Results, results_setup


class CalibrationTruth(NamedTuple):
    """Each run's true values, with runs on the first axis."""

    chance: Floats
    logit: Floats
    theta: Floats | None
    best_fit: Floats | None  # with no true theta: the chances of the model's best fit
    norm_bound: Floats  # S of Equation 21
    norm_bound_source: str


def truth_of(data: xr.Dataset, norm_bound: float | None) -> CalibrationTruth:
    """Return the truth of the results. A population's is each item's share of its users."""
    if "chance" not in data or not np.isfinite(data["chance"]).all():
        raise ValueError("results hold no true chances, so there is nothing to calibrate against")
    features, chance = data["features"].values, data["chance"].values
    theta = fitted = None
    if "theta" in data and "feature" in data["theta"].dims:
        theta = data["theta"].values
        logits, norms, source = (
            theta @ features.T,
            np.linalg.norm(theta, axis=1),
            "the true norm of theta",
        )
    else:
        distinct, of_run = np.unique(chance, axis=0, return_inverse=True)
        best = np.stack([best_fit(features, shares) for shares in distinct])[of_run.ravel()]
        logits, fitted, norms = (
            logit(chance),
            expit(best @ features.T),
            np.linalg.norm(best, axis=1),
        )
        source = "the norm of the best logistic fit to all shares, as there is no true theta"
    if norm_bound is not None:
        norms, source = np.full(len(chance), norm_bound), "as given"
    return CalibrationTruth(chance, logits, theta, fitted, np.maximum(norms, 1e-9), source)


def best_fit(features: Floats, shares: Floats) -> Floats:
    """Fit all items' shares equally. The faint prior keeps separable shares' fit finite."""
    model = GLM(100 / (largest_norm(features) or 1.0))
    fit, status = call(
        fit_laplace, model, Observations.from_answers(features, np.arange(len(shares)), shares)
    )
    if status:
        raise ValueError("the logistic model cannot be fitted to the shares; rescale the features")
    return np.asarray(fit.mode)


@dataclass(frozen=True)
class PolicyModel:
    """A policy's features and models."""

    setup: Setup
    features: PolicyFeatures
    inference: Inference  # as the policy declares it
    logistic: GLM  # with the policy's prior or penalty
    own_model: Model | None
    transformed: bool
    reads_context: bool

    @classmethod
    def from_results(cls, results: Results, name: str) -> "PolicyModel":
        if (policy := results.policies[name]).starting_log is not None:
            raise ValueError(
                f"{name} cannot be calibrated: it started from a log, so its picks are not all "
                "that it has seen. Leave it out with policies="
            )
        setup = results_setup(results, name)
        using, features = posterior_inference(policy.inference), policy_features(policy, setup)
        logistic, own = GLM(1.0), None
        if isinstance(using, BayesianInference):
            logistic = GLM(using.prior_scale)
            if using.model is not None:
                own = using.prepare(setup._replace(features=features.at_first_pick)).prepared_model
        reads = setup.context is not None and features.reads_context(setup.context)
        if reads and results.settings["truth"]["population"]:
            raise ValueError(
                f"{name} cannot be calibrated: it predicts from the context, and a population "
                "has no true chance given one. Leave it out with policies="
            )
        return cls(
            setup, features, policy.inference, logistic, own, policy.transform is not None, reads
        )

    @functools.cached_property
    def prepared(self) -> Prepared:
        """The policy's own inference, ready to be replayed."""
        return prepare_inference(self.inference, self.setup, self.features)

    @property
    def judged_by_belief(self) -> bool:
        """Whether its credible interval is its own belief's, in place of Laplace's and NUTS's."""
        return is_own_inference(self.inference) or isinstance(self.inference, Hierarchical)

    @property
    def plain(self) -> bool:
        """Whether it fits the built-in model to the problem's own features."""
        hierarchical = isinstance(self.inference, Hierarchical)
        return self.own_model is None and not self.transformed and not hierarchical

    def target(
        self,
        data: xr.Dataset,
        truth: CalibrationTruth,
        run: int,
        features: Floats,
        norm_bound: float | None,
    ) -> Target:
        """Return the truth at the first pick of the run's first user, whose features those are."""
        chance, logits = truth.chance[run], truth.logit[run]
        if not self.transformed:
            best = None if truth.best_fit is None else truth.best_fit[run]
            return Target(chance, logits, best, float(truth.norm_bound[run]))
        if self.reads_context and "opening_chance" in data:
            chance = data["opening_chance"].values[run]
            logits = logit(chance)
        theta = data["theta"].values[run] if "theta" in data else np.zeros(0)
        if len(theta) == features.shape[1] and np.allclose(
            expit(features @ theta), chance, atol=1e-9
        ):
            return Target(
                chance, features @ theta, None, norm_bound or float(np.linalg.norm(theta))
            )
        theta = best_fit(features, chance)
        norm = norm_bound or max(float(np.linalg.norm(theta)), 1e-9)
        return Target(chance, logits, expit(features @ theta), norm)


@dataclass(frozen=True)
class Plan:
    """The arguments of `calibrate`, checked, with the truth."""

    results: Results
    truth: CalibrationTruth
    models: dict[str, PolicyModel]
    methods: list[str]
    levels: list[float]
    episodes: list[int]
    norm_bound: float | None
    draws: int
    seed: int

    @property
    def policies(self) -> list[str]:
        return list(self.models)

    @property
    def main_level(self) -> float:
        """The level that the verdict and the plots show."""
        return min(self.levels, key=lambda level: abs(level - 0.95))

    @functools.cached_property
    def from_prior(self) -> bool:
        """Whether theta was drawn for each run, as simulation-based calibration needs."""
        return bool(self.results.settings["truth"]["from_prior"])

    @functools.cached_property
    def true_norm(self) -> float:
        """The largest norm of any run's true theta, or 0 if there is none."""
        data = self.results.data
        return float(np.linalg.norm(data["theta"].values, axis=1).max()) if "theta" in data else 0.0

    def exceeds(self, norm_bound: float | None) -> bool:
        """Tell whether a true theta lies outside the ball of that radius."""
        return norm_bound is not None and self.true_norm > norm_bound * (1 + 1e-9)

    def methods_of(self, policy: str) -> list[Method]:
        """Return a policy's intervals."""
        asked = [METHODS[name] for name in self.methods]
        return list(dict.fromkeys(x if x is BAND else self.source(policy, x) for x in asked))

    def source(self, policy: str, method: Method) -> Method:
        """Return the method whose fit or draws that one uses for the policy."""
        if method.credible and self.models[policy].judged_by_belief:
            return OWN
        return MCMC if method is BAND else method

    @property
    def used_methods(self) -> list[Method]:
        """The intervals of any policy."""
        return list(dict.fromkeys(one for name in self.models for one in self.methods_of(name)))

    def checked(self, policy: str, method: Method) -> str:
        """Say how finely in time that interval's simultaneous coverage is checked."""
        own = method.credible and self.models[policy].own_model is not None
        return (
            "after every episode"
            if method.every_episode and not own
            else "at the listed episodes only"
        )
