"""The policies that users choose from. Each pairs an inference with an index."""

import abc
import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar

from jax.tree_util import Partial

from bayes_oasm._base import checks
from bayes_oasm._base.settings import Settings, restore
from bayes_oasm._base.user_code import MissingCode, UserFunction
from bayes_oasm._episode.play import Learner
from bayes_oasm._episode.stage import Stage
from bayes_oasm._features import adaptive  # noqa: F401  (`restore` finds its class by name)
from bayes_oasm._features.view import AnyTransform, check_transform
from bayes_oasm._indices import builtin, schedules
from bayes_oasm._indices.schedules import Schedule, TheoryRadius
from bayes_oasm._indices.step import Index
from bayes_oasm._inference.choices import (
    NUTS,
    Choice,
    Counts,
    Laplace,
    Posterior,
    Ridge,
    check_posterior,
)

# NUTS's default windows. Files of format version 1 hold no window, and rely on these values.
DRAW_WINDOW, SUMMARY_WINDOW = 16, 256


@dataclass(frozen=True)
class BasePolicy(Settings, abc.ABC):
    """An inference and an index, on features that a transform may change."""

    _WINDOW: ClassVar[int] = DRAW_WINDOW

    @property
    @abc.abstractmethod
    def _inference(self) -> Choice: ...

    @abc.abstractmethod
    def _index(self, stage: Stage) -> Index: ...

    @property
    def _transform(self) -> AnyTransform:
        return getattr(self, "transform", None)

    def __post_init__(self) -> None:
        check_transform(self._transform)

    def _traces_own_code(self) -> bool:
        """Tell whether a user's function is part of the compiled policy."""
        parts = (
            self._transform,
            getattr(self._inference, "model", None),
            getattr(self, "index", None),
        )
        return any(map(callable, parts))

    def _learner(self, stage: Stage) -> Learner:
        """Return the compiled side of the policy."""
        inference = self._inference._engine(stage.view.opening, self._WINDOW)
        return Learner(inference, self._index(stage), stage.view.transform)


@dataclass(frozen=True)
class Policy(BasePolicy):
    """An inference, and an index of your own.

    Parameters
    ----------
    inference : Laplace, NUTS, SVI, Ridge or Counts
    index : function of (belief, step)
        Plain JAX. It returns a number for each item, which the greedy step uses in place of the
        item's chance. `check_index` tries one out.
    transform : AdaptiveFeatures, Interactions or a function of (features, seen), optional
        Gives the features that the model sees, before every pick.
    """

    inference: Choice
    index: Callable[[Any, Any], Any]
    transform: AnyTransform = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.inference, Choice):
            raise ValueError(
                "inference must be bo.Laplace(), bo.NUTS(), bo.SVI(), bo.Ridge() or bo.Counts(), "
                f"not {self.inference!r}"
            )
        checks.function("index", self.index, "(belief, step)")

    @property
    def _inference(self) -> Choice:
        return self.inference

    def _index(self, stage: Stage) -> Index:
        return Partial(builtin.own, UserFunction("index", self.index))

    def _learner(self, stage: Stage) -> Learner:
        learner = super()._learner(stage)
        summarises = stage.asked_by(learner) & {"mean", "std", "quantile"}
        if summarises and isinstance(self.inference, NUTS) and self.inference.window is None:
            chain: Any = learner.inference
            return replace(learner, inference=replace(chain, window=SUMMARY_WINDOW))
        return learner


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
    link : "logistic", "probit" or "cloglog"
        The mean function mu, in Equations 15 to 21.
    transform : optional
        As for `Policy`.
    """

    rho: str | float | Callable[[Any, Any], Any] = "tuned"
    regularization: float = 1.0
    norm_bound: float | None = None
    horizon: int | None = None
    delta: float | None = None
    _: KW_ONLY
    link: str = "logistic"
    transform: AnyTransform = None

    def __post_init__(self) -> None:
        super().__post_init__()
        ridge = self._inference
        self._keep(regularization=ridge.regularization, norm_bound=ridge.norm_bound)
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

    @property
    def _inference(self) -> Ridge:
        return Ridge(regularization=self.regularization, norm_bound=self.norm_bound, link=self.link)

    def _index(self, stage: Stage) -> Index:
        if self.rho == "theory" and stage.view.transform is not None:
            return Partial(builtin.optimistic_by_theory, rho=self._theory(stage))
        return Partial(builtin.optimistic, rho=self._radius(stage))

    def _radius(self, stage: Stage) -> Schedule:
        if callable(self.rho):
            return schedules.tabulated("rho", self.rho, stage.episodes, stage.budget, low=0)
        if not isinstance(self.rho, str):
            return schedules.constant(self.rho)
        if self.rho == "tuned":
            return Partial(schedules.tuned_radius, budget=stage.budget)
        return self._theory(stage)

    def _theory(self, stage: Stage) -> TheoryRadius:
        if (horizon := self.horizon or stage.horizon) is None:
            raise ValueError(
                'rho="theory" needs a horizon outside compare: Equation 21 depends on n, the '
                "number of episodes"
            )
        settings = self.norm_bound, horizon, self.delta or 1 / horizon
        radius = TheoryRadius.of(self._inference._glm, stage.view.opening, stage.budget, *settings)
        if not math.isfinite(radius(stage.episodes[-1], stage.budget)):
            raise ValueError(
                f'rho="theory" overflows: Equation 21 grows as exp(cS) or faster, with the largest '
                f"feature norm c = {radius.feature_norm:g} and norm_bound S = {self.norm_bound:g}"
            )
        return radius


@dataclass(frozen=True)
class Thompson(BasePolicy):
    """Thompson sampling: one draw of theta per episode, used for all its picks.

    Parameters
    ----------
    inference : Laplace, NUTS or SVI
    scale : float, at least 0
        Stretches each draw about the mode. 1 is the posterior itself, and 0 is pure greedy.
    transform : optional
        As for `Policy`.
    """

    inference: Posterior = field(default_factory=Laplace)
    scale: float = 1.0
    _: KW_ONLY
    transform: AnyTransform = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_posterior("inference", self.inference)
        self._keep(scale=checks.number("scale", self.scale, 0))

    @property
    def _inference(self) -> Choice:
        return self.inference

    def _index(self, stage: Stage) -> Index:
        return Partial(builtin.thompson, scale=self.scale)


@dataclass(frozen=True)
class BayesUCB(BasePolicy):
    """Bayes-UCB: each item's index is a posterior quantile of its chance.

    With NUTS the quantile is approximate: the mean plus z standard deviations of the logits in
    the chain's window, since it soon lies beyond any affordable set of draws.

    Parameters
    ----------
    inference : Laplace, NUTS or SVI
    quantile : float or function of t, optional
        The level, strictly between 0 and 1. The default is 1 - 1 / (t + 1).
    transform : optional
        As for `Policy`.
    """

    inference: Posterior = field(default_factory=Laplace)
    quantile: float | Callable[[Any], Any] | None = None
    _: KW_ONLY
    transform: AnyTransform = None

    _WINDOW: ClassVar[int] = SUMMARY_WINDOW

    def __post_init__(self) -> None:
        super().__post_init__()
        check_posterior("inference", self.inference)
        if self.quantile is not None and not callable(self.quantile):
            self._keep(quantile=checks.number("quantile", self.quantile, 0, 1, strict=True))

    @property
    def _inference(self) -> Choice:
        return self.inference

    def _index(self, stage: Stage) -> Index:
        level: Schedule
        if self.quantile is None:
            level = Partial(schedules.rising_level)
        elif callable(self.quantile):
            level = schedules.tabulated(
                "quantile", self.quantile, stage.episodes, None, low=0, high=1, strict=True
            )
        else:
            level = schedules.constant(self.quantile)
        return Partial(builtin.upper_quantile, level=level)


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
        self._keep(
            level=checks.number("level", self.level, 0, 1, strict=True),
            prior_scale=checks.positive("prior_scale", self.prior_scale),
        )
        if self.norm_bound is not None:
            self._keep(norm_bound=checks.positive("norm_bound", self.norm_bound))

    @property
    def _inference(self) -> Choice:
        return Laplace(prior_scale=self.prior_scale)

    def _index(self, stage: Stage) -> Index:
        return Partial(builtin.upper_bound, level=self.level, norm_bound=self.norm_bound)


@dataclass(frozen=True)
class OASM(BasePolicy):
    """The baseline without features: each item's own mean plus sqrt(2 log t / pulls).

    Items never seen come first, largest gain first.
    """

    @property
    def _inference(self) -> Choice:
        return Counts()

    def _index(self, stage: Stage) -> Index:
        return Partial(builtin.item_bound)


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
        self._keep(
            epsilon=checks.number("epsilon", self.epsilon, 0, 1),
            regularization=checks.positive("regularization", self.regularization),
        )

    @property
    def _inference(self) -> Choice:
        return Ridge(regularization=self.regularization)

    def _index(self, stage: Stage) -> Index:
        return Partial(builtin.epsilon_greedy, epsilon=self.epsilon)


def check_policy(name: str, value: Any) -> None:
    """Require a policy."""
    if not isinstance(value, BasePolicy):
        raise ValueError(
            f"{name} must be a policy, such as bo.LinOASM() or bo.Thompson(bo.Laplace()), "
            f"not {value!r}"
        )


def restore_policy(saved: dict[str, Any], code: Mapping[str, Any]) -> BasePolicy:
    """Return a file's policy. Of a user's subclass, only the prior or penalty is kept."""
    try:
        return restore(saved, code)
    except KeyError:
        own = saved.get("inference", saved)
        scale = own.get("prior_scale") or own.get("regularization", 1.0) ** -0.5
        kind = Laplace if own.get("type") == "Laplace" else NUTS
        inference = kind(prior_scale=scale, model=restore(own.get("model"), code))
        return Policy(inference, MissingCode(saved["type"]), restore(saved.get("transform"), code))
