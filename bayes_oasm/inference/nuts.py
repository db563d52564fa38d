"""NumPyro's NUTS kernel, on a chain that continues from episode to episode.

For a GLM with a Gaussian prior, the chain moves in coordinates whitened by the Laplace fit, where
the posterior is close to a standard normal whatever the data. So one step size serves with no
warm-up, and the position and the window of draws follow the posterior as it moves and shrinks.

The joint mode of a hierarchical model lies far from its mass, so whitening would mislead. Its chain
tunes its own step size and mass matrix, and warms up anew whenever the data have changed enough.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name
from numpyro.infer.hmc import HMCState, hmc

from bayes_oasm.inference import newton
from bayes_oasm.inference.bayesian import BayesianInference, ChainRequest, Draws, fit_laplace
from bayes_oasm.inference.beliefs import SUMMARY, DrawsBelief, ModeBelief
from bayes_oasm.inference.model import Model, ModelFunction
from bayes_oasm.inference.newton import Gaussian
from bayes_oasm.observations import Numbers, Observations
from bayes_oasm.protocols import Belief, Setup, UpdateInfo
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.compiler import call
from bayes_oasm.runtime.component import evolve, extensible
from bayes_oasm.runtime.kernel import kernel
from bayes_oasm.runtime.linalg import product
from bayes_oasm.runtime.status import Status
from bayes_oasm.runtime.tracing import repeat

# The default windows. Files of format version 1 hold no window, and rely on these values.
DRAW_WINDOW, SUMMARY_WINDOW = 16, 256
_STEP_SIZE, _TREE_DEPTH = 0.5, 6  # of the whitened chain
# The window is renewed at least once while the observations grow by this share.
_RENEWAL_GROWTH = 0.25
_WARMUP, _LONG_WARMUP, _BURN_IN = 300, 600, 15
_GROWTH = 1 / 3  # the share of the observations that may be newer than the last warm-up
_LEAST_ACCEPTANCE = 0.6  # a running mean over about 20 episodes, against a target of 0.9


class WhitenedState(NamedTuple):
    """The Laplace fit, and a circular buffer of whitened draws. The chain is at the newest."""

    fit: Gaussian
    window: Numbers  # (draws, size)
    head: Numbers  # where the next draw goes
    observations: Numbers  # how many the last update saw, or -1 before the first

    @classmethod
    def from_fit(cls, fit: Gaussian, window: int) -> "WhitenedState":
        return cls(fit, np.zeros((window, len(fit.mode))), np.int64(0), np.float64(-1))

    def points(self) -> Numbers:
        return self.fit.mode + product(self.fit.root.T, self.window.T).T


class SelfTuningState(NamedTuple):
    """A circular buffer of draws whose newest is the chain's position, and the kernel's tuning."""

    window: Numbers
    head: Numbers
    observations: Numbers  # how many the last update saw
    tuned_on: Numbers  # how many the last warm-up saw, or -1 before the first
    step_size: Numbers
    inverse_mass: Numbers
    acceptance: Numbers

    @classmethod
    def from_fit(cls, fit: Gaussian, window: int) -> "SelfTuningState":
        return cls(
            window=np.tile(fit.mode, (window, 1)),
            head=np.int64(0),
            observations=np.float64(-1),
            tuned_on=np.float64(-1),
            step_size=np.float64(0.1),
            inverse_mass=np.ones(len(fit.mode)),
            acceptance=np.float64(1),
        )

    def points(self) -> Numbers:
        return self.window


ChainState = WhitenedState | SelfTuningState


@extensible
class NUTS(BayesianInference):
    """The posterior, sampled by NumPyro's NUTS.

    One chain per run continues from episode to episode. It is whitened by the Laplace fit for a GLM
    with a Gaussian prior, and adapts its own step size and mass matrix for any other model. Its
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
    model: ModelFunction | None = None
    steps: int = 3
    window: int | None = None
    _renewed = None  # how many of the window's draws are kept fresh, if not all

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            steps=checks.integer("steps", self.steps, 1, 10**6),
            window=None if self.window is None else checks.integer("window", self.window, 2, 10**6),
        )

    def prepare(self, setup: Setup) -> Self:
        window = self.window or (SUMMARY_WINDOW if setup.summaries else DRAW_WINDOW)
        return evolve(super().prepare(setup), window=window)

    def init(self, setup: Setup, key: Array) -> ChainState:
        model = self.prepared_model
        kind = WhitenedState if model.can_be_whitened else SelfTuningState
        return kind.from_fit(model.start(setup.features.shape[1]), self.window or DRAW_WINDOW)

    def update(
        self, state: ChainState, observations: Observations, key: Array
    ) -> tuple[ChainState, UpdateInfo]:
        model = self.prepared_model
        if isinstance(state, WhitenedState):
            renewed = len(state.window) if self._renewed is None else self._renewed
            return advance_whitened(model, state, observations, key, self.steps, renewed)
        return advance_self_tuning(model, state, observations, key, self.steps)

    def belief(self, state: ChainState, features: Array, observations: Observations) -> Belief:
        model = self.prepared_model
        if isinstance(state, WhitenedState):
            return WhitenedChainBelief(features, observations, state, self.steps, model)
        return ChainBelief(features, observations, state, self.steps, model)

    def sample(
        self, observations: Observations, setup: Setup, key: Array, chains: int, draws: int
    ) -> Draws:
        model = self.prepared_model
        fit = model.start(len(observations.gram))
        if model.can_be_whitened:
            fit = self._usable(*call(fit_laplace, model, observations))
        return self._chains(nuts_draws, observations, fit, key, chains, draws)


class ChainBelief(DrawsBelief):
    """A chain's latest draws. Summaries use all, and `draw` one of this episode's `steps`."""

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
        self,
        features: Array,
        observations: Observations,
        state: WhitenedState,
        steps: int,
        model: Model,
    ) -> None:
        super().__init__(features, observations, state, steps, model)
        self.fit, self.point = state.fit, state.fit.mode

    def draw(self, key: Array, scale: float = 1.0) -> Array:
        offset = scale * self._state.window[self._choose(key)] @ self.fit.root
        return jax.nn.sigmoid(self._logits(self.point + offset))

    def _summarised(self, least: int) -> Array:
        # Not `self.draws`, so that the product is made only in a branch that needs it.
        return checkpoint_name(self._state.points(), SUMMARY)

    def _centre(self) -> Array:
        return self._logits(self.point)

    def _sites(self) -> dict[str, Array]:
        return self.model.sites(self.point, self.features.T)


@kernel
def advance_whitened(
    model: Model,
    state: WhitenedState,
    observations: Observations,
    key: Array,
    steps: int,
    renewed: float,
) -> tuple[WhitenedState, UpdateInfo]:
    """Refit the Gaussian, and make at least `steps` transitions."""
    size = len(state.window)
    fit, status = newton.fit(model, observations, state.fit)
    init, sample = _whitened_kernel(model, observations, fit)
    # `init` computes the energy and gradient anew. Those of the last episode belong to
    # other data, and would bias the draws.
    chain = init(
        state.window[(state.head - 1) % size],
        num_warmup=0,
        step_size=_STEP_SIZE,
        adapt_step_size=False,
        adapt_mass_matrix=False,
        max_tree_depth=_TREE_DEPTH,
        rng_key=key,
    )
    # Whitening keeps old draws right in place and scale, but not in skew, so they are renewed. The
    # mode's mean squared move is about the growth, unless the new answers were a surprise.
    move = jnp.mean(newton.whiten(state.fit, fit.mode) ** 2)
    change = jnp.fmax(observations.growth(state.observations), move)
    end = state.head + _transitions(change, steps, renewed)
    _, window, divergences = _fill(sample, chain, state.window, state.head, end)
    after = WhitenedState(fit, window, end % size, observations.total)
    return after, UpdateInfo(status, divergences)


@kernel
def advance_self_tuning(
    model: Model, state: SelfTuningState, observations: Observations, key: Array, steps: int
) -> tuple[SelfTuningState, UpdateInfo]:
    """Make at least `steps` transitions, after a warm-up if one is due."""
    size = len(state.window)
    due = (observations.growth(state.tuned_on) > _GROWTH) | (state.acceptance < _LEAST_ACCEPTANCE)
    init, sample = hmc(model.potential(observations), algo="NUTS")
    chain = init(
        state.window[(state.head - 1) % size],
        num_warmup=_WARMUP,
        step_size=state.step_size,
        inverse_mass_matrix=state.inverse_mass,
        target_accept_prob=0.9,
        max_tree_depth=8,
        rng_key=key,
    )
    # NumPyro adapts while its count of transitions is below the warm-up's length.
    chain = chain._replace(i=jnp.where(due, 0, _WARMUP).astype(chain.i.dtype))
    count = _transitions(observations.growth(state.observations), steps, size)
    start = jnp.where(due, -_WARMUP, state.head)
    end = jnp.where(due, max(size, steps), state.head + count)
    chain, window, divergences = _fill(sample, chain, state.window, start, end)
    after = SelfTuningState(
        window=window,
        head=end % size,
        observations=observations.total,
        tuned_on=jnp.where(due, observations.total, state.tuned_on),
        step_size=chain.adapt_state.step_size,
        inverse_mass=chain.adapt_state.inverse_mass_matrix,
        acceptance=jnp.where(due, 0.9, 0.95 * state.acceptance + 0.05 * chain.mean_accept_prob),
    )
    status = Status.NOT_CONVERGED.when(~jnp.isfinite(chain.potential_energy))
    return after, UpdateInfo(status, divergences)


def nuts_draws(
    model: Model, observations: Observations, fit: Gaussian, request: ChainRequest
) -> Draws:
    """Run one NUTS chain from a dispersed start. An irregular model adapts its mass matrix."""
    start_key, chain_key = jax.random.split(request.key)
    init, sample = _whitened_kernel(model, observations, fit)
    warmup = (_WARMUP if request.adapt else _BURN_IN) if model.can_be_whitened else _LONG_WARMUP
    start = init(
        jax.random.uniform(start_key, fit.mode.shape, minval=-2, maxval=2),
        num_warmup=warmup,
        adapt_step_size=request.adapt or not model.can_be_whitened,
        step_size=_STEP_SIZE,
        adapt_mass_matrix=not model.can_be_whitened,
        target_accept_prob=0.95,
        rng_key=chain_key,
    )

    def transition(state: HMCState) -> tuple[HMCState, Draws]:
        state = sample(state)
        statistics = {
            "lp": -state.potential_energy,
            "energy": state.energy,
            "diverging": state.diverging,
            "acceptance_rate": state.accept_prob,
            "step_size": state.adapt_state.step_size,
            "n_steps": state.num_steps,
            "tree_depth": jnp.frexp(state.num_steps.astype(float))[1],
        }
        return state, Draws(fit.mode + state.z @ fit.root, statistics)

    count = None if request.count is None else warmup + jnp.asarray(request.count)
    _, draws = repeat(transition, start, warmup + request.draws, count)
    return jax.tree.map(lambda values: values[warmup:], draws)


def _whitened_kernel(
    model: Model, observations: Observations, fit: Gaussian
) -> tuple[Callable[..., HMCState], Callable[[HMCState], HMCState]]:
    """Return NumPyro's `init` and `sample` for z, where theta = mode + z @ root."""
    potential = model.potential(observations)
    return hmc(lambda white: potential(fit.mode + white @ fit.root), algo="NUTS")


def _fill(
    sample: Callable[[HMCState], HMCState], chain: HMCState, ring: Array, start: Array, end: Array
) -> tuple[HMCState, Array, Array]:
    """Write a draw to each place of the buffer from `start` to `end`, and count divergences.

    Places below 0 are warm-up, whose divergences do not count.
    """

    def transition(
        place: Array, carry: tuple[HMCState, Array, Array]
    ) -> tuple[HMCState, Array, Array]:
        chain, ring, divergences = carry
        chain = sample(chain)
        ring = ring.at[place % len(ring)].set(chain.z)
        return chain, ring, divergences + (chain.diverging & (place >= 0))

    return lax.fori_loop(start, end, transition, (chain, ring, jnp.int32(0)))


def _transitions(change: Array, steps: int, window: float) -> Array:
    """Return how many transitions keep the window fresh after the posterior changed that much."""
    return jnp.maximum(
        jnp.ceil(jnp.minimum(change / _RENEWAL_GROWTH, 1) * window).astype(int), steps
    )
