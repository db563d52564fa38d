"""The inferences that users choose from."""

import abc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bayes_oasm._base import checks
from bayes_oasm._base.checks import Floats
from bayes_oasm._base.settings import Settings
from bayes_oasm._base.user_code import name_of
from bayes_oasm._inference.adaptive import AdaptiveInference
from bayes_oasm._inference.declared import Declared
from bayes_oasm._inference.frequentist import CountInference, RidgeInference
from bayes_oasm._inference.laplace import LaplaceInference, RecursiveInference
from bayes_oasm._inference.links import LINKS
from bayes_oasm._inference.model import GLM, Model
from bayes_oasm._inference.nuts import NutsInference
from bayes_oasm._inference.protocol import Inference
from bayes_oasm._inference.variational import VariationalInference


@dataclass(frozen=True)
class Choice(Settings, abc.ABC):
    """An inference, as users declare it."""

    @abc.abstractmethod
    def _engine(self, features: Floats, window: int) -> Inference:
        """Return its compiled side, for items with these features and NUTS's default window."""

    @abc.abstractmethod
    def _posterior(self) -> "Posterior":
        """Return itself, or for a frequentist one, NUTS with the prior that matches its penalty."""


@dataclass(frozen=True, kw_only=True)
class Counts(Choice):
    """No model: each item is estimated from its own pulls and wins, as in OASM."""

    def _engine(self, features: Floats, window: int) -> Inference:
        return CountInference()

    def _posterior(self) -> "Posterior":
        return NUTS()


@dataclass(frozen=True, kw_only=True)
class Ridge(Choice):
    """LinOASM's inference: the regularised estimate (Equation 15) and its projection (17).

    Parameters
    ----------
    regularization : float, above 0
        The ridge penalty lambda.
    norm_bound : float, above 0, optional
        S. With it, the estimate is projected onto the ball of that radius.
    link : "logistic", "probit" or "cloglog"
        The mean function mu.
    """

    regularization: float = 1.0
    norm_bound: float | None = None
    link: str = "logistic"

    def __post_init__(self) -> None:
        self._keep(regularization=checks.positive("regularization", self.regularization))
        if self.norm_bound is not None:
            self._keep(norm_bound=checks.positive("norm_bound", self.norm_bound))
        checks.choice("link", self.link, LINKS)

    @property
    def _glm(self) -> GLM:
        return GLM(self.regularization**-0.5, self.link)

    def _engine(self, features: Floats, window: int) -> Inference:
        return RidgeInference(self._glm, self.norm_bound)

    def _posterior(self) -> "Posterior":
        return NUTS(prior_scale=self.regularization**-0.5)


@dataclass(frozen=True, kw_only=True)
class Posterior(Choice):
    """What the Bayesian inferences share: the built-in model's prior, or a user's model."""

    prior_scale: float = 1.0
    model: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        self._keep(prior_scale=checks.positive("prior_scale", self.prior_scale))
        if self.model is None:
            return
        checks.function("model", self.model, "(features, item, n_items)")
        if self.prior_scale != 1:
            raise ValueError(
                f"prior_scale belongs to the built-in model; {name_of(self.model)!r} declares "
                "its own prior"
            )

    def _model(self, features: Floats) -> Model:
        return GLM(self.prior_scale) if self.model is None else Declared.of(self.model, features)

    def _posterior(self) -> "Posterior":
        return self


@dataclass(frozen=True, kw_only=True)
class Laplace(Posterior):
    """The Laplace approximation to the posterior.

    It is the Gaussian at the mode whose precision is the Hessian of the negative log posterior,
    refitted to all observations before each episode. Constrained sites are fitted on their
    unconstrained scale. It suits no hierarchical model, and warns when it misses one.

    Parameters
    ----------
    prior_scale : float, above 0
        The built-in logistic model's prior is theta ~ N(0, prior_scale^2 I). Its mode is
        LinOASM's estimate when `regularization` is 1 / prior_scale^2.
    model : function of (features, item, n_items), optional
        A NumPyro model in place of the built-in one. It declares continuous latent sites, and
        returns the logit of each row.
    recursive : bool
        Fit each episode's answers once, with the last Gaussian as the prior. With features that
        change, an episode's cost then stays constant. The result is approximate, and depends on
        the order of the answers. It is for the built-in model only.
    """

    recursive: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(recursive=checks.flag("recursive", self.recursive))
        if self.recursive and self.model is not None:
            raise ValueError("recursive=True is for the built-in model only, so give no model")

    def _engine(self, features: Floats, window: int) -> Inference:
        if self.recursive:
            return RecursiveInference(GLM(self.prior_scale))
        return LaplaceInference(self._model(features))


@dataclass(frozen=True, kw_only=True)
class NUTS(Posterior):
    """The posterior, sampled by NumPyro's NUTS.

    One chain per run lives on between episodes. It is whitened by the Laplace fit for a GLM with
    a Gaussian prior, and adapts its own step size and mass matrix for any other model. Its
    divergences are counted in the results, and raise a `NumericalWarning`.

    Parameters
    ----------
    prior_scale, model
        As for `Laplace`.
    steps : int, at least 1
        Transitions before each episode. It takes more while the posterior changes fast, so that
        the window is renewed whenever the observations grow by a quarter or the mode jumps.
    window : int, at least 2, optional
        How many of the latest draws are kept. The default is 256 for an index that asks for a
        mean, a standard deviation or a quantile, and 16 for one that only draws.
    """

    steps: int = 3
    window: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(
            steps=checks.integer("steps", self.steps, 1),
            window=None if self.window is None else checks.integer("window", self.window, 2),
        )

    def _engine(self, features: Floats, window: int) -> Inference:
        model = self._model(features)
        kind = NutsInference if model.regular else AdaptiveInference
        return kind(model, self.steps, self.window or window)


@dataclass(frozen=True, kw_only=True)
class SVI(Posterior):
    """The Gaussian closest to the posterior, by NumPyro's stochastic variational inference.

    Unlike Laplace it is centred on the posterior's mass, not its mode. With more than 40
    parameters it is diagonal, and so too narrow where they are correlated.

    Parameters
    ----------
    prior_scale, model
        As for `Laplace`.
    steps : int, at least 1
        Gradient steps before each episode. It takes more while the posterior changes fast.
    """

    steps: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(steps=checks.integer("steps", self.steps, 1))

    def _engine(self, features: Floats, window: int) -> Inference:
        return VariationalInference(self._model(features), self.steps)


def check_posterior(name: str, value: object) -> None:
    """Require a Bayesian inference."""
    if not isinstance(value, Posterior):
        raise ValueError(f"{name} must be bo.Laplace(), bo.NUTS() or bo.SVI(), not {value!r}")
