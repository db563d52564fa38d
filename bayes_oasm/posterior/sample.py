"""Draws of a model's parameters, and what they predict."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from bayes_oasm.inference.latent_types import TypedPredictor
from bayes_oasm.inference.model import HasPrior, Predictor, at_each
from bayes_oasm.observations import Numbers
from bayes_oasm.posterior.history import AnswerHistory
from bayes_oasm.runtime.checks import Floats

_MOST_NUMBERS = 10_000_000  # in the predictions of one chunk of draws


class Sample(NamedTuple):
    """Points of shape (chains, draws, size). Without a model they are the items' chances."""

    model: Predictor | None
    points: Floats
    statistics: dict[str, Numbers]
    prior: HasPrior | None
    history: AnswerHistory  # that it was fitted to
    budget: int

    @property
    def features(self) -> Floats:
        return self.history.at_first_pick

    @property
    def predicts_answers(self) -> bool:
        """Whether it has each answer's chance. Without a model it lacks those at later picks."""
        return self.model is not None or self.history.features is None

    def thinned(self, most: int) -> Floats:
        """Return at most so many points from all chains, of shape (draws, size)."""
        points = self.points.reshape(-1, self.points.shape[-1])
        return points[np.linspace(0, len(points) - 1, min(most, len(points))).astype(int)]

    def sites(self) -> dict[str, Floats]:
        """Return the draws of the model's latent and deterministic sites."""
        return {} if self.model is None else self.model.sites_on_host(self.points, self.features)

    def item_logits(self, points: Floats) -> Floats:
        """Return the logit of each item's chance at a first pick, at each point."""
        model = self.model
        return logit(points) if model is None else model.logits_on_host(points, self.features)

    def answer_logits(self, points: Floats, history: AnswerHistory) -> tuple[Floats, Numbers]:
        """Return logits at each point, and which of their columns belongs to each answer.

        With latent types, an answer's chance is given the earlier answers of its episode.
        """
        if isinstance(model := self.model, TypedPredictor):
            episodes = history._replace(weights=None).batches(self.budget)
            logits = model.answer_logits_on_host(points, self.features, episodes)
            return logits, history.places(self.budget)
        if model is None or history.features is None:
            return self.item_logits(points), history.items
        logits = model.logits_on_host(points, history.features, history.items)
        return logits, np.arange(len(history.items))

    def chunks(self, points: Floats, history: AnswerHistory) -> Iterator[tuple[Floats, Numbers]]:
        """Yield `answer_logits` for a few of the points (draws, size) at a time."""
        typed = isinstance(self.model, TypedPredictor)
        columns = history.padded(self.budget) if typed else len(history.items)
        for some in _chunks(points, max(len(self.features), columns)):
            yield self.answer_logits(some, history)

    def simulated_logits(self, random: np.random.Generator) -> tuple[Floats, Numbers]:
        """Return the same for new users who are asked the same items, and whose type is drawn."""
        model, history = self.model, self.history
        if not isinstance(model, TypedPredictor):
            return self.answer_logits(self.points, history)
        episodes, parts = history.places(self.budget) // self.budget, []
        for some in _chunks(
            self.points.reshape(-1, self.points.shape[-1]), 64 * len(self.features)
        ):
            logits = at_each(type(model).type_logits, model, some, self.features.T)
            types = random.integers(logits.shape[-1], size=(len(some), episodes[-1] + 1))
            parts.append(logits[np.arange(len(some))[:, None], history.items, types[:, episodes]])
        return np.concatenate(parts).reshape(*self.points.shape[:2], -1), np.arange(len(episodes))

    def from_prior(self, random: np.random.Generator) -> "Sample | None":
        """Return as many draws from the prior, if it is known and can be drawn from."""
        chains, draws, size = self.points.shape
        points = (
            None if self.prior is None else self.prior.prior_points(random, chains * draws, size)
        )
        if points is None:
            return None
        return self._replace(
            model=self.prior, points=points.reshape(chains, draws, size), statistics={}
        )


def _chunks(points: Floats, size: int) -> list[Floats]:
    return np.array_split(points, min(len(points), -(-len(points) * size // _MOST_NUMBERS)))
