"""The model of the users' answers, on which the direct and doubly robust estimates rest."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from bayes_oasm.features import AnyTransform
from bayes_oasm.inference.bayesian import BayesianInference
from bayes_oasm.inference.hierarchical.inference import Hierarchical
from bayes_oasm.inference.laplace import Laplace
from bayes_oasm.live.state import AgentState
from bayes_oasm.observations import Log
from bayes_oasm.policies.bayesian import inference_for
from bayes_oasm.posterior.draws import PosteriorRequest
from bayes_oasm.posterior.model_fit import ModelFit
from bayes_oasm.protocols import Inference, Setup, State, States, posterior_inference
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.component import snapshot

_CHAINS, _DRAWS = 4, 250


class Posterior(NamedTuple):
    """A model that was fitted to a log."""

    states: States
    setup: Setup

    def world(self, key: Array) -> tuple[States, State]:
        """Return the states with one draw of their parameters."""
        return self.states, self.states.init(self.setup, key)


class AnswerModel(NamedTuple):
    """An inference, and the features that it sees."""

    inference: Inference
    features: Floats
    transform: AnyTransform
    budget: int | None  # that a transform is prepared for

    @classmethod
    def from_agent(cls, agent: AgentState, using: Any) -> "AnswerModel":
        """Return the user's model or a quick one like the agent's, on the agent's features."""
        inference = inference_for(
            "using", _like(agent.policy.inference) if using is None else using
        )
        features, transform = agent.catalogue.features, agent.policy.transform
        if inference.reads_episodes and agent.steps.features_change:
            transform = None  # latent types follow the answers in its place
        constant = ((np.ptp(features, axis=0) == 0) & (features[0] != 0)).any()
        logistic = isinstance(inference, Laplace) and inference.model is None
        if using is None and logistic and transform is None and not constant:
            features = np.column_stack([features, np.ones(len(features))])
        budget = None if transform is None else agent.catalogue.budget
        return cls(snapshot(inference), features, transform, budget)

    def fit(self, log: Log, seed: int) -> Posterior:
        """Return the posterior given the log alone."""
        request = PosteriorRequest(_CHAINS, _DRAWS, seed, 0)
        fit = ModelFit.from_log(
            log, self.features, self.inference, request, self.transform, self.budget
        )
        return Posterior(fit.states(), fit.refit.prepared.setup)


def _like(own: Inference) -> Inference:
    """Return an inference with a model of its own, or else Laplace with the same prior."""
    bayesian = posterior_inference(own)
    if isinstance(bayesian, Hierarchical):
        return bayesian
    if not isinstance(bayesian, BayesianInference):
        return Laplace()
    return Laplace(prior_scale=bayesian.prior_scale) if bayesian.model is None else bayesian
