"""The posterior by NUTS, and the beliefs of its two kinds of chain."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
from jax import Array

from bayes_oasm._base import checks
from bayes_oasm._base.compile import call
from bayes_oasm._base.component import evolve
from bayes_oasm._inference.bayesian import BayesianInference, Draws, fit_laplace
from bayes_oasm._inference.beliefs import DrawsBelief, ModeBelief
from bayes_oasm._inference.chains import (
    SelfTuningState,
    WhitenedState,
    advance_self_tuning,
    advance_whitened,
    nuts_draws,
)
from bayes_oasm._inference.model import Model
from bayes_oasm.observations import Observations
from bayes_oasm.protocols import Belief, Setup, UpdateInfo

# The default windows. Files of format version 1 hold no window, and rely on these values.
DRAW_WINDOW, SUMMARY_WINDOW = 16, 256
ChainState = WhitenedState | SelfTuningState


@dataclass(frozen=True, kw_only=True)
class NUTS(BayesianInference):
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

    prior_scale: float = 1.0
    model: Callable[..., Any] | None = None
    steps: int = 3
    window: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            steps=checks.integer("steps", self.steps, 1),
            window=None if self.window is None else checks.integer("window", self.window, 2),
        )

    def prepare(self, setup: Setup) -> Self:
        window = self.window or (SUMMARY_WINDOW if setup.summaries else DRAW_WINDOW)
        return evolve(super().prepare(setup), window=window)

    def init(self, setup: Setup, key: Array) -> ChainState:
        model = self.prepared_model
        kind = WhitenedState if model.regular else SelfTuningState
        return kind.from_fit(model.start(setup.features.shape[1]), self.window or DRAW_WINDOW)

    def update(
        self, state: ChainState, observations: Observations, key: Array
    ) -> tuple[ChainState, UpdateInfo]:
        if isinstance(state, WhitenedState):
            return advance_whitened(self.prepared_model, state, observations, key, self.steps)
        return advance_self_tuning(self.prepared_model, state, observations, key, self.steps)

    def belief(self, state: ChainState, features: Array, observations: Observations) -> Belief:
        kind = WhitenedChainBelief if isinstance(state, WhitenedState) else ChainBelief
        return kind(features, observations, state, self.steps, self.prepared_model)

    def sample(
        self, observations: Observations, setup: Setup, key: Array, chains: int, draws: int
    ) -> Draws:
        model = self.prepared_model
        fit = model.start(len(observations.gram))
        if model.regular:
            fit = self._usable(*call(fit_laplace, model, observations))
        return self._chains(nuts_draws, (observations, fit), key, chains, draws)


class ChainBelief(DrawsBelief):
    """A ring of a chain's draws. Summaries use all, and `draw` one of this episode's `steps`."""

    def __init__(
        self,
        features: Array,
        observations: Observations,
        state: ChainState,
        steps: int,
        model: Model,
    ) -> None:
        super().__init__(features, observations, state.points(), model)
        self._state, self._new = state, min(steps, len(state.window))

    def _choose(self, key: Array, among: int | None = None) -> Array:
        return (self._state.head - 1 - super()._choose(key, self._new)) % len(self.draws)


class WhitenedChainBelief(ChainBelief, ModeBelief):
    """The same, with the mode of the Laplace fit as the point estimate."""

    def __init__(
        self, features: Array, observations: Observations, state: Any, steps: int, model: Model
    ) -> None:
        super().__init__(features, observations, state, steps, model)
        self.fit, self.point = state.fit, state.fit.mode

    def draw(self, key: Array, scale: float = 1.0) -> Array:
        offset = scale * self._state.window[self._choose(key)] @ self.fit.root
        return jax.nn.sigmoid(self._logits(self.point + offset))

    def _centre(self) -> Array:
        return self._logits(self.point)

    def _sites(self) -> dict[str, Array]:
        return self.model.sites(self.point, self.features.T)
