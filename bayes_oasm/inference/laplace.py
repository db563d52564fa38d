"""The Laplace approximation: a Gaussian at the mode, with the Hessian as its precision."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayes_oasm.inference import newton
from bayes_oasm.inference.bayesian import BayesianInference, Draws, fit_laplace, gaussian_draws
from bayes_oasm.inference.beliefs import GaussianBelief, ModeBelief
from bayes_oasm.inference.glm import GLM, GLMWithGaussianPrior
from bayes_oasm.inference.model import ModelFunction
from bayes_oasm.inference.newton import Gaussian
from bayes_oasm.inference.numpyro_model import NumPyroModel
from bayes_oasm.observations import Batch, Numbers, Observations
from bayes_oasm.protocols import Belief, Setup, State, UpdateInfo
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.compiler import call
from bayes_oasm.runtime.component import extensible, is_user_component, select
from bayes_oasm.runtime.linalg import norms, whitener
from bayes_oasm.runtime.status import Status


class RecursiveState(NamedTuple):
    """A Gaussian with its precision, and the failures since the last update."""

    fit: Gaussian
    precision: Numbers
    status: Numbers


@extensible
class Laplace(BayesianInference):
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
        returns the logit of each row, or of each row and type of user.
    recursive : bool
        Fit each episode's answers once, with the last Gaussian as the prior. With features that
        change, an episode's cost then stays constant. The result is approximate, and depends on
        the order of the answers. It is for the built-in model only.
    """

    prior_scale: float = 1.0
    model: ModelFunction | None = None
    recursive: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(recursive=checks.flag("recursive", self.recursive))
        if self.recursive and self.model is not None:
            raise ValueError("recursive=True is for the built-in model only, so give no model")

    @property
    def rereads_observations(self) -> bool:
        return not self.recursive

    def init(self, setup: Setup, key: Array) -> Gaussian | RecursiveState:
        size = setup.features.shape[1]
        if not self.recursive:
            return self.prepared_model.start(size)
        scale, identity = float(self.prior_scale), np.eye(size)
        fit = Gaussian(np.zeros(size), scale * identity)
        return RecursiveState(fit, identity / scale**2, np.int32(0))

    def update(
        self, state: State, observations: Observations, key: Array
    ) -> tuple[State, UpdateInfo]:
        if self.recursive:  # `observe` has made the fit
            return state._replace(status=0), UpdateInfo(state.status)
        fit, status = newton.fit(self.prepared_model, observations, state)
        return fit, UpdateInfo(status)

    def belief(self, state: State, features: Array, observations: Observations) -> Belief:
        if self.recursive:
            return GaussianBelief(features, observations, state.fit, self.prepared_model)
        kind = LaplaceBelief if is_user_component(self) else _NewtonBelief
        return kind(features, observations, state, self.prepared_model)

    def observe(self, state: State, batch: Batch) -> State:
        if not self.recursive:
            return state
        model = GLMWithGaussianPrior(
            1.0, prior_mean=state.fit.mode, prior_precision=state.precision
        )
        fit, status = newton.fit(model, batch, state.fit)
        failed = (status & Status.NOT_POSITIVE_DEFINITE.value) > 0
        precision = select(failed, state.precision, model.expansion(fit.mode, batch).hessian)
        return RecursiveState(fit, precision, state.status | status)

    def discount(self, state: State, keep: Array) -> State:
        if not self.recursive:
            return state
        prior = self.prior_scale**-2 * jnp.eye(len(state.precision))
        precision = prior + keep * (state.precision - prior)
        root = whitener(precision)
        mode = (root @ (keep * state.precision @ state.fit.mode)) @ root
        return RecursiveState(Gaussian(mode, root), precision, state.status)

    def sample(
        self, observations: Observations, setup: Setup, key: Array, chains: int, draws: int
    ) -> Draws:
        fit = self._usable(*call(fit_laplace, self.prepared_model, observations))
        self._warn_if_inexact("posterior", observations, fit)
        return self._chains(gaussian_draws, observations, fit, key, chains, draws)

    def check(self, state: State, observations: Observations, name: str) -> None:
        model = self.prepared_model
        if isinstance(model, NumPyroModel) and not model.gaussian_glm:
            fit, _ = call(newton.fit, model, observations, state)
            self._warn_if_inexact(name, observations, fit)


class LaplaceBelief(GaussianBelief, ModeBelief):
    """The exact Laplace fit."""


class _NewtonBelief(LaplaceBelief):
    """The same, with the lower triangular root that Newton's method gives."""

    def logit_moments(self) -> tuple[Array, Array]:
        if not isinstance(self.model, GLM):
            return super().logit_moments()
        return self._logits(self.point), norms(self.fit.root, self.features.T, lower=True)
