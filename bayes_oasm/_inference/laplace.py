"""The Laplace approximation: a Gaussian at the mode, with the Hessian as its precision."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayes_oasm._base.linalg import whitener
from bayes_oasm._base.pytree import pytree, select
from bayes_oasm._base.status import Status
from bayes_oasm._inference import newton
from bayes_oasm._inference.beliefs import GaussianBelief
from bayes_oasm._inference.model import GLM, Model
from bayes_oasm._inference.newton import Gaussian
from bayes_oasm._inference.protocol import Inference, Report
from bayes_oasm._inference.rows import Block, Rows


@pytree
class LaplaceInference(Inference):
    """An exact refit to all observations at each update, started from the last mode."""

    model: Model

    def start(self, size: int) -> Gaussian:
        return self.model.start(size)

    def update(self, state: Gaussian, rows: Rows, key: Array) -> tuple[Gaussian, Report]:
        fit, status = newton.fit(self.model, rows, state)
        return fit, Report.of(status)

    def belief(self, state: Gaussian, columns: Array, rows: Rows) -> GaussianBelief:
        return GaussianBelief("Laplace", columns, rows, self.model, state)


@pytree
class Running:
    """A Gaussian with its precision, and the failures since the last update."""

    fit: Gaussian
    precision: Any
    status: Any


@dataclass(frozen=True, kw_only=True)
class _Anchored(GLM):
    """The logistic model, with the last posterior as its prior."""

    last: Running

    def _prior(self, point: Array) -> tuple[Array, Array, Array]:
        offset, precision = point - self.last.fit.mode, self.last.precision
        return offset @ precision @ offset / 2, precision @ offset, precision


@pytree
class RecursiveInference(Inference):
    """Each episode's observations are fitted once, with the last Gaussian as the prior."""

    model: GLM

    reads_rows: ClassVar[bool] = False

    def start(self, size: int) -> Running:
        scale, identity = float(self.model.prior_scale), np.eye(size)
        fit = Gaussian(np.zeros(size), scale * identity)
        return Running(fit, identity / scale**2, np.int32(0))

    def absorb(self, state: Running, new: Block) -> Running:
        model = _Anchored(self.model.prior_scale, last=state)
        fit, status = newton.fit(model, new, state.fit)
        failed = (status & Status.NOT_POSITIVE_DEFINITE.value) > 0
        precision = select(failed, state.precision, model.expansion(fit.mode, new)[2])
        return Running(fit, precision, state.status | status)

    def fade(self, state: Running, keep: Array) -> Running:
        prior = self.model.regularization * jnp.eye(len(state.precision))
        precision = prior + keep * (state.precision - prior)
        root = whitener(precision)
        mode = (root @ (keep * state.precision @ state.fit.mode)) @ root
        return Running(Gaussian(mode, root), precision, state.status)

    def update(self, state: Running, rows: Rows, key: Array) -> tuple[Running, Report]:
        return Running(state.fit, state.precision, jnp.int32(0)), Report.of(state.status)

    def belief(self, state: Running, columns: Array, rows: Rows) -> GaussianBelief:
        return GaussianBelief("recursive Laplace", columns, rows, self.model, state.fit)
