"""The inference without a model."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from bayes_oasm.inference.nuts import NUTS
from bayes_oasm.observations import Observations
from bayes_oasm.protocols import Belief, Inference, Setup
from bayes_oasm.runtime.component import extensible


@extensible
class Counts(Inference):
    """No model: each item is estimated from its own pulls and wins, as in OASM."""

    def init(self, setup: Setup, key: Array) -> None:
        return None

    def update(self, state: None, observations: Observations, key: Array) -> None:
        return None

    def belief(self, state: None, features: Array, observations: Observations) -> Belief:
        return CountBelief(features, observations)

    def bayesian_counterpart(self) -> Inference:
        return NUTS()

    @property
    def rereads_observations(self) -> bool:
        return False


class CountBelief(Belief):
    """Each item's own pulls and wins."""

    def estimate(self) -> Array:
        """Return each item's share of wins, and 1/2 for an item never seen."""
        pulls, wins = self.observations.per_item()
        return jnp.where(pulls > 0, wins / jnp.where(pulls > 0, pulls, 1), 0.5)

    def interval(self, level: Array | float) -> tuple[Array, Array]:
        """Return Wilson's interval, which is [0, 1] for an item never seen."""
        (pulls, wins), z = self.observations.per_item(), ndtri((1 + level) / 2)
        half = z * jnp.sqrt(wins * (1 - self.estimate()) + z**2 / 4)
        return (wins + z**2 / 2 - half) / (pulls + z**2), (wins + z**2 / 2 + half) / (pulls + z**2)
