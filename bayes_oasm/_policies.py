"""The policies that users choose from. Each pairs an inference with an index."""

import abc
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import jax.numpy as jnp
from jax.tree_util import Partial

from bayes_oasm._core import checks
from bayes_oasm._core.settings import Settings
from bayes_oasm._episode.play import Learner
from bayes_oasm._indices import builtin, schedules
from bayes_oasm._indices.schedules import Schedule
from bayes_oasm._inference.choices import NUTS, Laplace, check_posterior
from bayes_oasm._inference.frequentist import CountInference, RidgeInference
from bayes_oasm._inference.mixture import Mixture, MixtureInference
from bayes_oasm._inference.model import Density
from bayes_oasm._inference.protocol import Inference
from bayes_oasm._problem import Problem

_WINDOWS = {"Thompson": 16, "BayesUCB": 256}  # NUTS's default, by the policy that uses it


@dataclass(frozen=True)
class BasePolicy(Settings, abc.ABC):
    """What `compare` asks of a policy."""

    @abc.abstractmethod
    def _learner(self, problem: Problem, episodes: int) -> Learner:
        """Return the compiled side of the policy, for a run of that length."""


@dataclass(frozen=True)
class LinOASM(BasePolicy):
    """The paper's Algorithm 1: optimism around the regularised logistic MLE.

    An item's index is mu(x . theta) + rho * ||x||_{M^-1} (Equations 15 to 21).

    Parameters
    ----------
    rho : "tuned", "theory", float or function of (t, k)
        The radius. "tuned" is 0.1 log(tK + k), as in the paper's experiments, and promises
        nothing. "theory" is Equation 21, which holds with probability 1 - delta and needs
        `norm_bound`. Episodes t and picks k count from 1.
    regularization : float, above 0
        The ridge penalty lambda.
    norm_bound : float, above 0, optional
        S, a bound on the norm of the true theta. With it, the estimate is projected onto that
        ball by Equation 17.
    horizon : int, optional
        n in Equation 21. The default is the number of episodes compared.
    delta : float, strictly between 0 and 1, optional
        The failure probability in Equation 21. The default is 1 / n.
    """

    rho: str | float | Callable[[Any, Any], Any] = "tuned"
    regularization: float = 1.0
    norm_bound: float | None = None
    horizon: int | None = None
    delta: float | None = None

    def __post_init__(self) -> None:
        self._keep(regularization=checks.positive("regularization", self.regularization))
        if self.norm_bound is not None:
            self._keep(norm_bound=checks.positive("norm_bound", self.norm_bound))
        if self.horizon is not None:
            self._keep(horizon=checks.integer("horizon", self.horizon, 1))
        if self.delta is not None:
            self._keep(delta=checks.number("delta", self.delta, 0, 1, strict=True))
        if not isinstance(self.rho, str):
            if not callable(self.rho):
                self._keep(rho=checks.number("rho", self.rho, 0))
        elif self.rho not in ("tuned", "theory"):
            raise ValueError(
                f'rho must be "tuned", "theory", a number or a function of (t, k), not {self.rho!r}'
            )
        elif self.rho == "theory" and self.norm_bound is None:
            raise ValueError(
                'rho="theory" needs norm_bound: Equation 21 depends on S, a bound on the norm '
                "of the true theta"
            )

    def _learner(self, problem: Problem, episodes: int) -> Learner:
        inference = RidgeInference.of(self.regularization, self.norm_bound, len(problem.features))
        return Learner(inference, Partial(builtin.optimistic, rho=self._radius(problem, episodes)))

    def _radius(self, problem: Problem, episodes: int) -> Schedule:
        if callable(self.rho):
            return schedules.tabulated("rho", self.rho, (episodes, problem.budget), low=0)
        if not isinstance(self.rho, str):
            return schedules.constant(self.rho)
        if self.rho == "tuned":
            return Partial(schedules.tuned_radius, budget=problem.budget)
        horizon = self.horizon or episodes
        radius = Partial(
            schedules.theory_radius,
            budget=problem.budget,
            size=problem.features.shape[1],
            feature_norm=problem._feature_norm,
            norm_bound=self.norm_bound,
            regularization=self.regularization,
            horizon=horizon,
            delta=self.delta or 1 / horizon,
        )
        if not math.isfinite(radius(jnp.asarray(episodes), jnp.asarray(problem.budget))):
            raise ValueError(
                f'rho="theory" overflows: Equation 21 grows as exp(cS), with the largest feature '
                f"norm c = {problem._feature_norm:g} and norm_bound S = {self.norm_bound:g}"
            )
        return radius


@dataclass(frozen=True)
class Thompson(BasePolicy):
    """Thompson sampling: one draw of theta per episode, used for all its picks.

    Parameters
    ----------
    inference : Laplace or NUTS
    scale : float, at least 0
        Stretches each draw about the mode. 1 is the posterior itself, and 0 is pure greedy.
    """

    inference: Laplace | NUTS = field(default_factory=Laplace)
    scale: float = 1.0

    def __post_init__(self) -> None:
        check_posterior("inference", self.inference)
        self._keep(scale=checks.number("scale", self.scale, 0))

    def _learner(self, problem: Problem, episodes: int) -> Learner:
        inference = self.inference._engine(len(problem.features), _WINDOWS["Thompson"])
        return Learner(inference, Partial(builtin.thompson, scale=self.scale))


@dataclass(frozen=True)
class BayesUCB(BasePolicy):
    """Bayes-UCB: each item's index is a posterior quantile of its chance.

    With NUTS the quantile is approximate: the mean plus z standard deviations of the logits in
    the chain's window, since it soon lies beyond any affordable set of draws.

    Parameters
    ----------
    inference : Laplace or NUTS
    quantile : float or function of t, optional
        The level, strictly between 0 and 1. The default is 1 - 1 / (t + 1).
    """

    inference: Laplace | NUTS = field(default_factory=Laplace)
    quantile: float | Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        check_posterior("inference", self.inference)
        if self.quantile is not None and not callable(self.quantile):
            self._keep(quantile=checks.number("quantile", self.quantile, 0, 1, strict=True))

    def _learner(self, problem: Problem, episodes: int) -> Learner:
        level: Schedule
        if self.quantile is None:
            level = Partial(schedules.rising_level)
        elif callable(self.quantile):
            level = schedules.tabulated(
                "quantile", self.quantile, (episodes,), low=0, high=1, strict=True
            )
        else:
            level = schedules.constant(self.quantile)
        inference = self.inference._engine(len(problem.features), _WINDOWS["BayesUCB"])
        return Learner(inference, Partial(builtin.upper_quantile, level=level))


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
    """

    level: float = 0.95
    _: KW_ONLY
    prior_scale: float = 1.0
    norm_bound: float | None = None

    def __post_init__(self) -> None:
        self._keep(
            level=checks.number("level", self.level, 0, 1, strict=True),
            prior_scale=checks.positive("prior_scale", self.prior_scale),
        )
        if self.norm_bound is not None:
            self._keep(norm_bound=checks.positive("norm_bound", self.norm_bound))

    def _learner(self, problem: Problem, episodes: int) -> Learner:
        density = Density.logistic(self.prior_scale, len(problem.features))
        inference = MixtureInference(density, Mixture(self.prior_scale, self.norm_bound))
        return Learner(inference, Partial(builtin.upper_bound, level=self.level))


@dataclass(frozen=True)
class OASM(BasePolicy):
    """The baseline without features: each item's own mean plus sqrt(2 log t / pulls).

    Items never seen come first, largest gain first.
    """

    def _learner(self, problem: Problem, episodes: int) -> Learner:
        return Learner(CountInference(), Partial(builtin.item_bound))


@dataclass(frozen=True)
class EpsilonGreedy(BasePolicy):
    """At each pick, a uniform unpicked item with chance epsilon, and else greedy on the MLE.

    Parameters
    ----------
    epsilon : float, from 0 to 1
        0 is pure greedy.
    regularization : float, above 0
        The ridge penalty lambda of Equation 15.
    """

    epsilon: float = 0.1
    _: KW_ONLY
    regularization: float = 1.0

    def __post_init__(self) -> None:
        self._keep(
            epsilon=checks.number("epsilon", self.epsilon, 0, 1),
            regularization=checks.positive("regularization", self.regularization),
        )

    def _learner(self, problem: Problem, episodes: int) -> Learner:
        inference = RidgeInference.of(self.regularization, None, len(problem.features))
        return Learner(inference, Partial(builtin.epsilon_greedy, epsilon=self.epsilon))


def prior_scale_of(settings: dict[str, Any]) -> float:
    """Return the prior scale of a policy's saved settings, or the one that matches its penalty."""
    own = settings.get("inference", settings)
    return own.get("prior_scale") or own.get("regularization", 1.0) ** -0.5


def chain_of(settings: dict[str, Any], items: int) -> Inference | None:
    """Return the chain of a policy's saved settings, if it had one."""
    own = dict(settings.get("inference", {}))
    if own.pop("type", None) != "NUTS":
        return None
    return NUTS(**own)._engine(items, _WINDOWS[settings["type"]])
