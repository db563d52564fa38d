"""A Gaussian fitted by NumPyro's stochastic variational inference, from the last one.

Each round of steps works in coordinates whitened by the Gaussian so far, so one learning rate
serves however far the posterior has shrunk.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array, lax, random
from numpyro import infer

from bayes_oasm.inference.bayesian import BayesianInference, Draws, gaussian_draws
from bayes_oasm.inference.beliefs import GaussianBelief
from bayes_oasm.inference.model import Model, ModelFunction
from bayes_oasm.inference.newton import Gaussian
from bayes_oasm.observations import Numbers, Observations
from bayes_oasm.protocols import Belief, Setup, UpdateInfo
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.compiler import call
from bayes_oasm.runtime.component import extensible, select
from bayes_oasm.runtime.status import Status

_PARTICLES, _RATE, _SOFTNESS = 8, 0.25, 2.0
_MOST_CORRELATED = 40  # above this many parameters, the Gaussian is diagonal
_ROUNDS = 60  # when all observations are new
# The ELBO's gradient, in whitened units, above which a last round still has far to go.
_UNSETTLED = 3.0


class VariationalState(NamedTuple):
    """The Gaussian, whose root is not triangular, and how many observations it has seen."""

    fit: Gaussian
    observations: Numbers


@extensible
class SVI(BayesianInference):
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

    prior_scale: float = 1.0
    model: ModelFunction | None = None
    steps: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(steps=checks.integer("steps", self.steps, 1))

    def init(self, setup: Setup, key: Array) -> VariationalState:
        return VariationalState(self.prepared_model.start(setup.features.shape[1]), np.float64(-1))

    def update(
        self, state: VariationalState, observations: Observations, key: Array
    ) -> tuple[VariationalState, UpdateInfo]:
        rounds = 1 + (_ROUNDS * jnp.minimum(observations.growth(state.observations), 1)).astype(int)
        fit, status = refine(self.prepared_model, observations, state.fit, key, self.steps, rounds)
        return VariationalState(fit, observations.total), UpdateInfo(status)

    def belief(
        self, state: VariationalState, features: Array, observations: Observations
    ) -> Belief:
        return GaussianBelief(features, observations, state.fit, self.prepared_model)

    def sample(
        self, observations: Observations, setup: Setup, key: Array, chains: int, draws: int
    ) -> Draws:
        fit = self._usable(*call(fit_variational, self.prepared_model, observations, key))
        self._warn_if_inexact("posterior", observations, fit)
        return self._chains(gaussian_draws, observations, fit, key, chains, draws)


class _Rounds(NamedTuple):
    done: Array
    fit: Gaussian
    settled: Array  # whether the last round had little left to do


def refine(
    model: Model,
    observations: Observations,
    fit: Gaussian,
    key: Array,
    steps: int,
    rounds: Array | int,
    cool: float = 0,
) -> tuple[Gaussian, Array]:
    """Return the Gaussian after that many rounds, and a status. `cool` slows the later rounds."""
    size, potential = len(fit.mode), model.potential(observations)
    shapes: dict[str, int | tuple[int, int]] = {"loc": size, "log_scale": size}
    if size <= _MOST_CORRELATED:
        shapes["lower"] = (size, size)

    def guide() -> None:
        own = {name: numpyro.param(name, jnp.zeros(shape)) for name, shape in shapes.items()}
        numpyro.sample("white", _Guide(own["loc"], scale_tril=_factor(own), validate_args=False))

    def one_round(last: _Rounds) -> _Rounds:
        number, frame = last.done, last.fit

        def target() -> None:
            white = numpyro.sample("white", dist.Normal(jnp.zeros(size)).to_event(1).mask(False))
            with numpyro.handlers.block():  # the potential runs the model under its own handlers
                energy = potential(frame.mode + white @ frame.root)
            numpyro.factor("posterior", -energy)

        # With a large eps, Adam is gradient descent near the optimum, and takes bounded steps far
        # off. Cooling raises eps, which also removes the bias of its normalising.
        softness = _SOFTNESS * (1 + cool * jnp.maximum(number - _ROUNDS, 0))
        optimiser = numpyro.optim.Adam(_RATE, b1=0.5, b2=0.9, eps=softness)
        svi = infer.SVI(target, guide, optimiser, infer.Trace_ELBO(_PARTICLES))
        start = svi.init(random.fold_in(key, number))
        found = svi.get_params(lax.fori_loop(0, steps, lambda _, s: svi.update(s)[0], start))
        moved = Gaussian(frame.mode + found["loc"] @ frame.root, _factor(found).T @ frame.root)
        pace = jnp.abs(jnp.concatenate([found["loc"], found["log_scale"]])).max() / (_RATE * steps)
        finite = jnp.isfinite(moved.mode.sum() + moved.root.sum())
        settled = finite & (pace < _UNSETTLED / (softness + _UNSETTLED))
        return _Rounds(number + 1, select(finite, moved, frame), settled)

    def unfinished(last: _Rounds) -> Array:
        return (last.done < rounds) | (~last.settled & (last.done < rounds + _ROUNDS))

    end = lax.while_loop(unfinished, one_round, _Rounds(jnp.zeros((), int), fit, jnp.array(False)))
    return end.fit, Status.NOT_CONVERGED.when(~end.settled)


def fit_variational(model: Model, observations: Observations, key: Array) -> tuple[Gaussian, Array]:
    """Return the variational fit from a cold start, and its status."""
    return refine(model, observations, model.start(len(observations.gram)), key, 10, 300, cool=0.5)


class _Guide(dist.MultivariateNormal):
    """A Gaussian whose density passes gradients through the draw alone.

    The ELBO's gradient is then free of noise at a Gaussian posterior (Roeder, Wu and Duvenaud's
    "sticking the landing", 2017).
    """

    def log_prob(self, value: Array) -> Array:
        loc, factor = lax.stop_gradient((self.loc, self.scale_tril))
        return dist.MultivariateNormal(loc, scale_tril=factor, validate_args=False).log_prob(value)


def _factor(parameters: dict[str, Array]) -> Array:
    diagonal = jnp.diag(jnp.exp(parameters["log_scale"]))
    return diagonal + jnp.tril(parameters["lower"], -1) if "lower" in parameters else diagonal
