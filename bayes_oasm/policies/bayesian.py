"""Policies that act on a posterior."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from bayes_oasm.features import AnyTransform
from bayes_oasm.inference.hierarchical.inference import Hierarchical
from bayes_oasm.inference.laplace import Laplace
from bayes_oasm.inference.nuts import NUTS
from bayes_oasm.policies.policy import BasePolicy, Schedule, constant, tabulated
from bayes_oasm.protocols import Belief, Inference, Setup, Step, posterior_inference
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import instance_hint
from bayes_oasm.runtime.tracing import MissingCode


def thompson(belief: Belief, step: Step, *, scale: float) -> Array:
    """Return the chances at one posterior draw, the same for all picks of the episode."""
    return belief.draw(step.episode_key, scale)


def thompson_at_each_pick(belief: Belief, step: Step, *, scale: float) -> Array:
    """Return the chances at a new posterior draw. The first is the one that `thompson` makes."""
    return belief.draw(jnp.where(step.pick == 1, step.episode_key, step.key), scale)


def upper_quantile(belief: Belief, step: Step, *, level: Schedule) -> Array:
    """Return Bayes-UCB's posterior quantile."""
    return belief.quantile(level(step.episode, step.pick))


def upper_bound(belief: Belief, step: Step, *, level: float, norm_bound: float | None) -> Array:
    """Return the upper end of the mixture interval."""
    _, high = belief.confidence_bounds(level, norm_bound)
    return high


def rising_level(episode: Array, pick: Array) -> Array:
    """Return 1 - 1/(t + 1), Bayes-UCB's quantile level."""
    return 1 - 1 / (episode + 1)


@dataclass(frozen=True)
class Thompson(BasePolicy):
    """Thompson sampling: one draw of theta per episode, used for all its picks.

    With `refit="pick"` each pick has a draw of its own, given all answers so far.

    Parameters
    ----------
    inference : Laplace, NUTS, SVI, Hierarchical or an Inference of your own
    scale : float, at least 0
        Stretches each draw about the mode. 1 is the posterior itself, and 0 is pure greedy.
    transform, refit : optional
        As for `Policy`.
    """

    inference: Inference = field(default_factory=Laplace)
    scale: float = 1.0
    _: KW_ONLY
    transform: AnyTransform = None
    refit: str = "episode"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_bayesian("inference", self.inference)
        self._set(scale=checks.number("scale", self.scale, 0))

    def make_index(self, setup: Setup, episodes: range) -> Partial:
        index = thompson_at_each_pick if self.refit == "pick" else thompson
        return Partial(index, scale=self.scale)


@dataclass(frozen=True, kw_only=True)
class HierarchicalThompson(BasePolicy):
    """Thompson sampling on the model with item effects and latent types, for real users.

    It needs no tuning and no features, and reads contexts if there are any. The units of neither
    matter. Theorem 1 does not cover it.

    Parameters
    ----------
    inference : Hierarchical
    scale : float, at least 0
        Stretches each draw about the estimate. With an effect for every item, the posterior itself
        (1) would explore for longer than thousands of episodes can repay.
    """

    inference: Inference = field(default_factory=Hierarchical)
    scale: float = 0.4

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.inference, Hierarchical | MissingCode):
            raise ValueError(
                f"inference must be a bo.Hierarchical(), not {instance_hint(self.inference)}. "
                "bo.Thompson takes any"
            )
        self._set(scale=checks.number("scale", self.scale, 0))

    def make_index(self, setup: Setup, episodes: range) -> Partial:
        return Partial(thompson, scale=self.scale)


@dataclass(frozen=True)
class BayesUCB(BasePolicy):
    """Bayes-UCB: each item's index is a posterior quantile of its chance.

    With NUTS the quantile is approximate: the mean plus z standard deviations of the logits in
    the chain's window, since it soon lies beyond any affordable set of draws.

    Parameters
    ----------
    inference : Laplace, NUTS, SVI, Hierarchical or an Inference of your own
    quantile : float or function of t, optional
        The level, strictly between 0 and 1. The default is 1 - 1 / (t + 1).
    transform, refit : optional
        As for `Policy`.
    """

    inference: Inference = field(default_factory=Laplace)
    quantile: float | Callable[[Any], Any] | None = None
    _: KW_ONLY
    transform: AnyTransform = None
    refit: str = "episode"

    summaries = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_bayesian("inference", self.inference)
        if self.quantile is not None and not callable(self.quantile):
            self._set(quantile=checks.number("quantile", self.quantile, 0, 1, strict=True))

    def make_index(self, setup: Setup, episodes: range) -> Partial:
        level: Schedule
        if self.quantile is None:
            level = Partial(rising_level)
        elif callable(self.quantile):
            level = tabulated("quantile", self.quantile, episodes, None, low=0, high=1, strict=True)
        else:
            level = constant(self.quantile)
        return Partial(upper_quantile, level=level)


@dataclass(frozen=True)
class MixtureUCB(BasePolicy):
    """Optimism by the upper end of the mixture interval.

    Like Equation 21, that interval holds for all items and episodes at once with probability
    `level`, if the logistic model is right. It is thousands of times narrower, and needs no S.
    Each episode solves a small convex problem per item, which takes milliseconds in all.

    Parameters
    ----------
    level : float, strictly between 0 and 1
    prior_scale : float, above 0
        Of the prior N(0, prior_scale^2 I) that is mixed over. The promise holds for any, but the
        interval is narrowest when the true theta is typical of it.
    norm_bound : float, above 0, optional
        S, a bound on the norm of the true theta, which tightens the interval.
    transform : optional
        As for `Policy`.
    """

    level: float = 0.95
    _: KW_ONLY
    prior_scale: float = 1.0
    norm_bound: float | None = None
    transform: AnyTransform = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            level=checks.number("level", self.level, 0, 1, strict=True),
            prior_scale=checks.positive("prior_scale", self.prior_scale),
        )
        if self.norm_bound is not None:
            self._set(norm_bound=checks.positive("norm_bound", self.norm_bound))

    @property
    def inference(self) -> Inference:
        return Laplace(prior_scale=self.prior_scale)

    def make_index(self, setup: Setup, episodes: range) -> Partial:
        return Partial(upper_bound, level=self.level, norm_bound=self.norm_bound)


def inference_for(name: str, given: Any) -> Inference:
    """Return a Bayesian inference. A NumPyro model alone stands for `NUTS(model=)`."""
    if callable(given) and not isinstance(given, type | MissingCode):
        return NUTS(model=given)
    check_bayesian(name, given)
    return given


def check_bayesian(name: str, value: object) -> None:
    """Require an inference that is not a frequentist one."""
    if isinstance(value, MissingCode):
        return
    if not isinstance(value, Inference) or posterior_inference(value) is not value:
        raise ValueError(
            f"{name} must be bo.Laplace(), bo.NUTS(), bo.SVI(), bo.Hierarchical() or a "
            f"bo.Inference of your own, not {instance_hint(value)}"
        )
