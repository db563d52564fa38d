"""The baselines of the paper's experiments."""

from dataclasses import KW_ONLY, dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from bayes_oasm.features import AnyTransform
from bayes_oasm.inference.counts import Counts
from bayes_oasm.inference.ridge import Ridge
from bayes_oasm.policies.policy import BasePolicy
from bayes_oasm.protocols import Belief, Inference, Setup, Step
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.random import among, uniform_at


def item_bound(belief: Belief, step: Step) -> Array:
    """Return OASM's mean plus sqrt(2 log t / pulls), which is infinite for an unseen item."""
    bonus = jnp.sqrt(2 * jnp.log(step.episode) / jnp.where(belief.pulls > 0, belief.pulls, 1))
    return jnp.where(belief.pulls > 0, belief.estimate() + bonus, jnp.inf)


def epsilon_greedy(belief: Belief, step: Step, *, epsilon: float) -> Array:
    """Return the estimate, or with chance epsilon allow only a uniform available item."""
    estimate = belief.estimate()

    def explore() -> Array:
        item = among(uniform_at(step.key, 1), step.available)
        return jnp.where(jnp.arange(len(estimate)) == item, jnp.inf, -jnp.inf)

    return jax.lax.cond(uniform_at(step.key, 0) < epsilon, explore, lambda: estimate)


@dataclass(frozen=True)
class OASM(BasePolicy):
    """The baseline without features: each item's own mean plus sqrt(2 log t / pulls).

    Items never seen come first, largest gain first.
    """

    @property
    def inference(self) -> Inference:
        return Counts()

    def make_index(self, setup: Setup, episodes: range) -> Partial:
        return Partial(item_bound)


@dataclass(frozen=True)
class EpsilonGreedy(BasePolicy):
    """At each pick, a uniform unpicked item with chance epsilon, and else greedy on the MLE.

    Parameters
    ----------
    epsilon : float, from 0 to 1
        0 is pure greedy.
    regularization : float, above 0
        The ridge penalty lambda of Equation 15.
    transform : optional
        As for `Policy`.
    """

    epsilon: float = 0.1
    _: KW_ONLY
    regularization: float = 1.0
    transform: AnyTransform = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            epsilon=checks.number("epsilon", self.epsilon, 0, 1),
            regularization=checks.positive("regularization", self.regularization),
        )

    @property
    def inference(self) -> Inference:
        return Ridge(regularization=self.regularization)

    def make_index(self, setup: Setup, episodes: range) -> Partial:
        return Partial(epsilon_greedy, epsilon=self.epsilon)
