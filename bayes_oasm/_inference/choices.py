"""The posteriors that users choose from."""

from dataclasses import dataclass

from bayes_oasm._core import checks
from bayes_oasm._core.settings import Settings
from bayes_oasm._inference.laplace import LaplaceInference
from bayes_oasm._inference.model import Density
from bayes_oasm._inference.nuts import NutsInference
from bayes_oasm._inference.protocol import Inference


@dataclass(frozen=True, kw_only=True)
class Laplace(Settings):
    """The Laplace approximation to the posterior of the logistic model.

    It is the Gaussian at the mode whose precision is the Hessian of the negative log posterior,
    refitted to all observations before each episode.

    Parameters
    ----------
    prior_scale : float, above 0
        The prior is theta ~ N(0, prior_scale^2 I). Its mode is LinOASM's estimate when
        `regularization` is 1 / prior_scale^2.
    """

    prior_scale: float = 1.0

    def __post_init__(self) -> None:
        self._keep(prior_scale=checks.positive("prior_scale", self.prior_scale))

    def _engine(self, items: int, window: int) -> Inference:
        return LaplaceInference(Density.logistic(self.prior_scale, items))


@dataclass(frozen=True, kw_only=True)
class NUTS(Settings):
    """The posterior of the logistic model, sampled by NumPyro's NUTS.

    One chain per run lives on between episodes, whitened by the Laplace fit. Its divergences
    are counted in the results, and raise a `NumericalWarning`.

    Parameters
    ----------
    prior_scale : float, above 0
        The prior is theta ~ N(0, prior_scale^2 I).
    steps : int, at least 1
        Transitions before each episode. It takes more while the posterior changes fast, so that
        the window is renewed whenever the observations grow by a quarter or the mode jumps.
    window : int, at least 2, optional
        How many of the latest draws are kept. The default is 256 for Bayes-UCB, whose quantile
        rests on their mean and spread, and 16 for Thompson sampling, which uses one.
    """

    prior_scale: float = 1.0
    steps: int = 3
    window: int | None = None

    def __post_init__(self) -> None:
        self._keep(
            prior_scale=checks.positive("prior_scale", self.prior_scale),
            steps=checks.integer("steps", self.steps, 1),
            window=None if self.window is None else checks.integer("window", self.window, 2),
        )

    def _engine(self, items: int, window: int) -> Inference:
        density = Density.logistic(self.prior_scale, items)
        return NutsInference(density, self.steps, self.window or window)


def check_posterior(name: str, value: object) -> None:
    """Require a `Laplace` or a `NUTS`."""
    if not isinstance(value, Laplace | NUTS):
        raise ValueError(f"{name} must be bo.Laplace() or bo.NUTS(), not {value!r}")
