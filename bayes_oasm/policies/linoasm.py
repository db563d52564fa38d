"""LinOASM: optimism around the regularised MLE (Equations 19 to 21)."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from bayes_oasm.features import AnyTransform
from bayes_oasm.inference.glm import GLM
from bayes_oasm.inference.ridge import Ridge
from bayes_oasm.observations import Numbers
from bayes_oasm.policies.policy import BasePolicy, Schedule, constant, tabulated
from bayes_oasm.protocols import Belief, Setup, Step
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.component import pytree
from bayes_oasm.runtime.linalg import largest_norm


def optimistic(belief: Belief, step: Step, *, rho: Schedule) -> Array:
    """Return the estimate plus the bonus (Equations 19 and 20), not clipped at 1."""
    return belief.estimate() + rho(step.episode, step.pick) * belief.gram_norm()


def optimistic_by_theory(belief: Belief, step: Step, *, rho: "TheoryRadius") -> Array:
    """Return the same with Equation 21, whose c is the largest norm of any features so far."""
    return optimistic(belief, step, rho=replace(rho, feature_norm=belief.feature_norm))


def tuned_radius(episode: Array, pick: Array, *, budget: int) -> Array:
    """Return 0.1 log(tK + k), the radius of the paper's experiments.

    It grows at the rate of Equation 21 and carries no coverage guarantee.
    """
    return 0.1 * jnp.log(episode * budget + pick)


@pytree
class TheoryRadius:
    """Equation 21 as printed, with z the link's largest slope and c_mu its least within cS."""

    model: GLM
    budget: int
    size: int
    feature_norm: Numbers
    norm_bound: float
    horizon: int
    delta: float

    @classmethod
    def from_features(
        cls,
        model: GLM,
        features: Floats,
        budget: int,
        norm_bound: float,
        horizon: int,
        delta: float,
    ) -> "TheoryRadius":
        """Return the radius for these features, given S, n and delta."""
        size, feature_norm = features.shape[1], largest_norm(features)
        return cls(model, budget, size, feature_norm, norm_bound, horizon, delta)

    def __call__(self, episode: Numbers, pick: Numbers) -> Array:
        norm, link, ridge = self.feature_norm, self.model.link, self.model.regularization
        steps = episode * self.budget + pick
        slopes = link.lipschitz / link.least_slope(jnp.asarray(norm * self.norm_bound))
        factor = 3 + 2 * jnp.log1p(2 * jnp.square(norm) / ridge)
        confidence = jnp.log(2.0 * steps * self.horizon * self.budget / self.delta)
        noise = jnp.sqrt(2 * self.size * jnp.log(steps) * confidence)
        return 4 * slopes * factor * (noise + jnp.sqrt(ridge) * self.norm_bound)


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
    transform, refit : optional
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
    refit: str = "episode"

    def __post_init__(self) -> None:
        super().__post_init__()
        ridge = self.inference
        self._set(regularization=ridge.regularization, norm_bound=ridge.norm_bound)
        if self.horizon is not None:
            self._set(horizon=checks.integer("horizon", self.horizon, 1))
        if self.delta is not None:
            self._set(delta=checks.number("delta", self.delta, 0, 1, strict=True))
        if not isinstance(self.rho, str):
            if not callable(self.rho):
                self._set(rho=checks.number("rho", self.rho, 0))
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
    def inference(self) -> Ridge:
        return Ridge(regularization=self.regularization, norm_bound=self.norm_bound, link=self.link)

    def make_index(self, setup: Setup, episodes: range) -> Partial:
        rho: Schedule
        if callable(self.rho):
            rho = tabulated("rho", self.rho, episodes, setup.budget, low=0)
        elif not isinstance(self.rho, str):
            rho = constant(self.rho)
        elif self.rho == "tuned":
            rho = Partial(tuned_radius, budget=setup.budget)
        else:
            index = optimistic if self.transform is None else optimistic_by_theory
            return Partial(index, rho=self._theory(setup, episodes[-1]))
        return Partial(optimistic, rho=rho)

    def _theory(self, setup: Setup, last: int) -> TheoryRadius:
        if (horizon := self.horizon or setup.horizon) is None:
            raise ValueError(
                'rho="theory" needs a horizon outside compare: Equation 21 depends on n, the '
                "number of episodes. Pass horizon= to the Agent or to LinOASM"
            )
        assert self.norm_bound is not None  # as the constructor requires
        delta = self.delta or 1 / horizon
        radius = TheoryRadius.from_features(
            self.inference.glm, setup.features, setup.budget, self.norm_bound, horizon, delta
        )
        if not math.isfinite(radius(last, setup.budget)):
            raise ValueError(
                f'rho="theory" overflows: Equation 21 grows as exp(cS) or faster, with the largest '
                f"feature norm c = {radius.feature_norm:g} and norm_bound S = {self.norm_bound:g}"
            )
        return radius
