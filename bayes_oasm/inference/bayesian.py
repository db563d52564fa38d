"""What the Bayesian inferences share: a model, and draws from a Gaussian fit of it."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_oasm.inference import newton
from bayes_oasm.inference.glm import GLM
from bayes_oasm.inference.latent_types import TypedModel, model_of, with_catalogue
from bayes_oasm.inference.model import Model, ModelFunction, Predictor
from bayes_oasm.inference.newton import Gaussian
from bayes_oasm.observations import Numbers, Observations
from bayes_oasm.protocols import Inference, Setup
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.compiler import call
from bayes_oasm.runtime.component import evolve, pytree, static
from bayes_oasm.runtime.random import RunKeys
from bayes_oasm.runtime.status import NumericalWarning, Status, warn, warn_of_status
from bayes_oasm.runtime.tracing import name_of

PARETO_K = 0.7  # above it, importance weights show that a Gaussian misses the posterior


class Draws(NamedTuple):
    """Points of shape (..., draws, size), and the statistics of each under ArviZ's names."""

    points: Numbers
    statistics: dict[str, Numbers]


class ModelDraws(NamedTuple):
    """Draws of a model's parameters, or without a model of the items' chances."""

    model: Predictor | None
    points: Floats
    statistics: dict[str, Numbers]


@pytree
class ChainRequest:
    """One chain of `draws` draws. Unless NUTS may `adapt`, it keeps the step size of the loop."""

    key: Array
    draws: int = static()
    adapt: bool = static(default=True)
    count: int | None = None  # NUTS makes only so many, and pads with zeros. It shapes no program.


class BayesianInference(Inference):
    """An inference for the built-in logistic model, or for a NumPyro model.

    The model's parameters are one unconstrained vector, which for the logistic model is theta. A
    subclass gets that vector's `log_density` and an `initial_point`, and returns a `DrawsBelief` or
    a `GaussianBelief` with its `prepared_model`.

    Parameters
    ----------
    prior_scale : float, above 0
        The built-in logistic model's prior is theta ~ N(0, prior_scale^2 I).
    model : function of (features, item, n_items), optional
        A NumPyro model in place of the built-in one. It declares continuous latent sites, and
        returns the logit of each row, or of each row and type of user.
    """

    prior_scale: float = 1.0
    model: ModelFunction | None = None

    def __post_init__(self) -> None:
        self._set(prior_scale=checks.positive("prior_scale", self.prior_scale))
        if self.model is None:
            return
        checks.function("model", with_catalogue(self.model, None), "(features, item, n_items)")
        if self.prior_scale != 1:
            raise ValueError(
                f"prior_scale belongs to the built-in model; {name_of(self.model)!r} declares "
                "its own prior"
            )

    def prepare(self, setup: Setup) -> Self:
        if self.model is None or isinstance(self.model, Model):
            return super().prepare(setup)
        return evolve(super().prepare(setup), model=model_of(self.model, setup))

    @property
    def reads_episodes(self) -> bool:
        return isinstance(self.model, TypedModel) or super().reads_episodes

    @property
    def prepared_model(self) -> Model:
        """The model in the form that beliefs take."""
        if self.model is None:
            return GLM(self.prior_scale)
        if not isinstance(self.model, Model):
            raise ValueError(
                "an inference with a model must be prepared first: call prepare(setup)"
            )
        return self.model

    def log_density(self, observations: Observations) -> Callable[[Array], Array]:
        """Return the log posterior as a function of the parameters, which JAX can differentiate."""
        potential = self.prepared_model.potential(observations)
        return lambda point: -potential(point)

    def initial_point(self, setup: Setup) -> Floats:
        """Return a vector of parameters at which a search or a chain can start."""
        return self.prepared_model.start(setup.features.shape[1]).mode

    def _usable(self, fit: Gaussian, status: Array) -> Gaussian:
        """Return a fit that was made for `sample`, and report its failure."""
        if status == Status.NOT_POSITIVE_DEFINITE:
            cure = "Rescale the features, or use a smaller prior_scale"
            if self.model is not None:
                cure = "The model may have a flat direction or no mode; sample it with bo.NUTS"
            raise ValueError(
                "the posterior cannot be fitted: its Hessian overflows or is not positive "
                f"definite. {cure}."
            )
        warn_of_status("posterior", int(status))
        return fit

    def _chains(
        self,
        sampler: Callable[[Model, Observations, Gaussian, ChainRequest], Draws],
        observations: Observations,
        fit: Gaussian,
        key: Array,
        chains: int,
        draws: int,
    ) -> Draws:
        """Run the sampler once for each chain."""
        requests = [ChainRequest(jax.random.fold_in(key, chain), draws) for chain in range(chains)]
        each = [call(sampler, self.prepared_model, observations, fit, one) for one in requests]
        return jax.tree.map(lambda *values: np.stack(values), *each)

    def _warn_if_inexact(self, who: str, observations: Observations, fit: Gaussian) -> None:
        """Warn if a Gaussian fit of a user's model is no usable proposal for its posterior."""
        if self.model is None:
            return
        request = ChainRequest(RunKeys.from_seed(0, 0).posterior(), 2000)
        sampled = call(gaussian_draws, self.prepared_model, observations, fit, request)
        shape, share = importance_quality(np.asarray(sampled.statistics["log_weight"]))
        # k ignores the weights' scale, so it can be large although they are all but equal.
        if share < (0.99 if shape > PARETO_K else 0.01):
            warn(
                f"{who}: the {name_of(self)} fit misses the posterior (Pareto k is {shape:.2f}, "
                f"and {share * request.draws:.0f} of {request.draws} draws are effective). That is "
                "usual for a hierarchical model, whose mode lies far from its mass, and with very "
                "many parameters. Use bo.NUTS.",
                NumericalWarning,
            )


def importance_quality(log_weights: Floats) -> tuple[float, float]:
    """Return Pareto k, and the share of the draws that are effective.

    A Gaussian that is far too wide has bounded weights, but few of its draws count.
    """
    from bayes_oasm.runtime import arviz

    log_weights = np.where(np.isnan(log_weights), -np.inf, log_weights)
    shape = arviz.pareto_k(log_weights)
    weights = np.exp(log_weights - log_weights.max()) if shape < np.inf else np.ones(1)
    return shape, float(weights.sum() ** 2 / (weights @ weights)) / len(log_weights)


def check_site_names(inference: Inference) -> None:
    """Raise if a prepared inference's model has a site that no posterior could hold."""
    if isinstance(inference, BayesianInference):
        inference.prepared_model.check_site_names()


def fit_laplace(model: Model, observations: Observations) -> tuple[Gaussian, Array]:
    """Return the Laplace fit from a cold start, and its status."""
    return newton.fit(model, observations, model.start(len(observations.gram)), tolerance=1e-7)


def gaussian_draws(
    model: Model, observations: Observations, fit: Gaussian, request: ChainRequest
) -> Draws:
    """Draw independently from the Gaussian, with log weights towards the exact posterior."""
    white = jax.random.normal(request.key, (request.draws, len(fit.mode)))
    theta, potential = fit.mode + white @ fit.root, model.potential(observations)
    lp = -lax.map(potential, theta, batch_size=min(request.draws, 200))
    log_weight = lp + potential(fit.mode) + jnp.sum(white**2, axis=1) / 2
    return Draws(theta, {"lp": lp, "log_weight": log_weight})
