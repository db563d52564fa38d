"""Fit an inference afresh to a history, and draw from its posterior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_oasm.algorithm import PolicyState
from bayes_oasm.inference.bayesian import BayesianInference, ModelDraws, check_site_names
from bayes_oasm.inference.beliefs import has_parameter_draws
from bayes_oasm.inference.glm import GLM
from bayes_oasm.inference.hierarchical.model import HierarchicalModel
from bayes_oasm.inference.model import HasPrior, Model, Predictor
from bayes_oasm.observations import Numbers, places_within
from bayes_oasm.policies.prepare import Prepared, method_of
from bayes_oasm.posterior.history import AnswerHistory, Replay
from bayes_oasm.posterior.sample import Sample
from bayes_oasm.protocols import Inference, inherited_method_applies
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Floats, Labels
from bayes_oasm.runtime.compiler import TRACING
from bayes_oasm.runtime.component import overrides
from bayes_oasm.runtime.random import RunKeys
from bayes_oasm.runtime.status import NumericalWarning, warn
from bayes_oasm.runtime.tracing import name_of

_MOST_REPEATS = 4  # of each distinct draw, before a warning


class PosteriorLabels(NamedTuple):
    """The labels of items and features, and what else is known of each answer."""

    items: Labels
    features: Labels
    answers: dict[str, Numbers]


class PosteriorRequest(NamedTuple):
    """How many draws to make, and from which key."""

    chains: int
    draws: int
    seed: int
    run: int

    @classmethod
    def from_arguments(cls, chains: int, draws: int, seed: int, run: int) -> "PosteriorRequest":
        sizes = checks.integer("chains", chains, 1), checks.integer("draws", draws, 1)
        return cls(*sizes, checks.seed(seed), run)

    @property
    def key(self) -> Array:
        return RunKeys.from_seed(self.seed, self.run).posterior()

    def random(self, *purpose: int) -> np.random.Generator:
        """Return a generator for draws that are made on the host."""
        return np.random.default_rng([self.seed, self.run, *purpose])


@dataclass(frozen=True)
class Refit:
    """An inference, and the history to fit it to."""

    prepared: Prepared
    history: AnswerHistory
    labels: PosteriorLabels
    request: PosteriorRequest
    keys: RunKeys  # with which the history is replayed, for an inference without `sample`
    logged: int = 0  # how many of its first episodes are a log that the run started from
    last_state: Callable[[], PolicyState] | None = None  # in place of that replay

    @property
    def typed(self) -> bool:
        """Whether the model has latent types."""
        return self.prepared.policy.inference.reads_episodes

    @property
    def picks(self) -> Numbers:
        """Each answer's place in its episode, from 0."""
        if (episodes := self.history.episodes) is None:
            return np.arange(len(self.history.items)) % self.prepared.setup.budget
        return places_within(episodes)

    @property
    def episode_numbers(self) -> Numbers:
        """Each answer's episode, from 0."""
        return np.cumsum(self.picks == 0) - 1

    @property
    def starts(self) -> Numbers:
        """The first answer of each episode."""
        return np.flatnonzero(self.picks == 0)

    @property
    def episodes(self) -> int:
        """How many there are after the logged ones."""
        return len(self.starts) - self.logged

    def first(self, episodes: int) -> "Refit":
        """Return the same for the first so many episodes."""
        if episodes == self.episodes:
            return self
        count = self.starts[self.logged + episodes]
        answers = {name: values[:count] for name, values in self.labels.answers.items()}
        labels = self.labels._replace(answers=answers)
        return replace(self, history=self.history.first(count), labels=labels, last_state=None)

    def sample(self) -> Sample:
        """Return the inference's own sample, or else draws from its belief after all answers."""
        inference, history, request = self.prepared.policy.inference, self.history, self.request
        check_site_names(inference)
        model, points, statistics = _by_sample(self.prepared, history, request) or _by_belief(
            inference, (self.last_state or self._replayed)(), history.at_first_pick, request
        )
        _warn_of_failures(name_of(inference), points, statistics)
        prior, budget = _prior(inference, model), self.prepared.setup.budget
        return Sample(model, points, statistics, prior, history, budget)

    def _replayed(self) -> PolicyState:
        log, own = None, self.history
        if self.logged:
            count = [*self.starts, len(own.items)][self.logged]
            log, own = own.first(count), own.rows(slice(count, None))
        replay = Replay(self.prepared, own, self.keys, log=log)
        return replay.after(replay.episodes)[0]


def _prior(inference: Inference, model: Predictor | None) -> HasPrior | None:
    """Return the model whose prior the draws rest on. Other inferences do not declare theirs."""
    if isinstance(model, HierarchicalModel):
        return HierarchicalModel(model.design)
    if isinstance(inference, BayesianInference) and isinstance(model, Model):
        return inference.prepared_model
    return None


def _by_sample(
    prepared: Prepared, history: AnswerHistory, request: PosteriorRequest
) -> ModelDraws | None:
    inference, setup, sizes = prepared.policy.inference, prepared.setup, request[:2]
    if not inherited_method_applies(inference, "sample"):
        return None
    answers = (
        history.by_episode(setup.budget) if inference.reads_episodes else history.observations()
    )
    arguments = jax.device_put(answers), setup, request.key, *sizes
    method = method_of(inference, "sample")
    with TRACING:
        found = (method if overrides(inference, ["sample"]) else inference.sample)(*arguments)
    if found is None or isinstance(found, ModelDraws):
        return found
    points, statistics = found if isinstance(found, tuple) else (found, {})
    model = inference.prepared_model if isinstance(inference, BayesianInference) else GLM(1.0)
    shape = *sizes, len(model.start(setup.features.shape[1]).mode)
    points = method.numbers(points, shape, "draws of the model's parameters")
    return ModelDraws(model, np.asarray(points), jax.device_get(statistics))


def _by_belief(
    inference: Inference, state: PolicyState, features: Floats, request: PosteriorRequest
) -> ModelDraws:
    count, model = request.chains * request.draws, None
    with TRACING:
        belief = inference.belief(state.inference, jnp.asarray(features), state.observations)
        if has_parameter_draws(belief):
            model, points = belief.model, belief.sample_points(request.key, count)
        elif hasattr(belief, "draw"):
            points = lax.map(belief.draw, jax.random.split(request.key, count))
        else:
            raise ValueError(
                f"{name_of(inference)} has no posterior to inspect, since it defines no `sample` "
                "and its belief offers no `draw`. Pass using=bo.NUTS() to fit the logistic model "
                "to the same answers"
            )
    return ModelDraws(model, np.asarray(points, float).reshape(*request[:2], -1), {})


def _warn_of_failures(name: str, points: Floats, statistics: dict[str, Numbers]) -> None:
    flat = points.reshape(-1, points.shape[-1])
    if divergences := np.sum(statistics.get("diverging", 0)):
        warn(
            f"posterior: {divergences} of {len(flat)} {name} transitions diverged, so the draws "
            "may be biased",
            NumericalWarning,
        )
    if not np.isfinite(flat).all():
        warn(f"posterior: some draws of {name} are NaN or infinite", NumericalWarning)
    elif len(flat) > _MOST_REPEATS * (distinct := len({row.tobytes() for row in flat})):
        warn(
            f"posterior: only {distinct} of the {len(flat)} draws of {name} are distinct, so "
            "ArviZ will overstate their effective number. Ask for fewer draws, keep more in the "
            "inference's state, or give it a `sample` method",
            NumericalWarning,
        )
