"""The model of the users' answers, on which the direct and doubly robust estimates rest."""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from bayes_oasm.evaluation.target import World
from bayes_oasm.inference.bayesian import BayesianInference
from bayes_oasm.inference.hierarchical.inference import Hierarchical
from bayes_oasm.inference.laplace import Laplace
from bayes_oasm.live.state import AgentState
from bayes_oasm.observations import Log
from bayes_oasm.policies.bayesian import inference_for
from bayes_oasm.posterior.draws import Sampling
from bayes_oasm.posterior.fitted import Fitted
from bayes_oasm.posterior.history import History, Using
from bayes_oasm.posterior.states import posterior_states
from bayes_oasm.protocols import Inference, Setup, States, posterior_inference
from bayes_oasm.runtime.checks import Integers

_CHAINS, _DRAWS = 4, 250


class Posterior(NamedTuple):
    """The users that a model describes, once it is fitted to a log."""

    states: States
    setup: Setup
    answers: Integers  # each item's count of them
    skips: Integers

    def world(self, key: Array) -> World:
        """Return the states with one draw of their parameters."""
        answer_chance = None
        if self.skips.any():  # under a Beta prior that is worth two picks, at the log's own share
            random = np.random.default_rng(jax.random.key_data(key).tolist())
            usual = self.skips.sum() / (self.skips.sum() + self.answers.sum())
            answer_chance = random.beta(self.answers + 2 * (1 - usual), self.skips + 2 * usual)
        return World(self.states, self.states.init(self.setup, key), answer_chance)


def fit_answers(agent: AgentState, using: Using | None, log: Log, seed: int) -> Posterior:
    """Fit the user's model, or a quick one like the agent's, to the log on the agent's features."""
    inference = inference_for("using", _like(agent.policy.inference) if using is None else using)
    features, transform = agent.catalogue.features, agent.policy.transform
    if inference.reads_episodes and agent.steps.features_change:
        transform = None  # latent types follow the answers in its place
    budget = None if transform is None else agent.catalogue.budget
    history = History.from_log_alone(log, features, transform, budget, seed).labelled(transform)
    history = replace(history, wants_intercept=True)
    fitted = Fitted(history, inference, Sampling(_CHAINS, _DRAWS, seed), new_features=True)
    counts = (
        np.bincount(log.item[x], minlength=len(features)) for x in (log.answered, ~log.answered)
    )
    return Posterior(posterior_states(fitted.draws, fitted.name), fitted.history.setup, *counts)


def _like(own: Inference) -> Inference:
    """Return an inference with a model of its own, or else Laplace with the same prior."""
    bayesian = posterior_inference(own)
    if isinstance(bayesian, Hierarchical):
        return bayesian
    if not isinstance(bayesian, BayesianInference):
        return Laplace()
    return Laplace(prior_scale=bayesian.prior_scale) if bayesian.model is None else bayesian
