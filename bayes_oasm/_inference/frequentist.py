"""Frequentist inference: per-item counts, and the ridge MLE with its projection."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayes_oasm._core import linalg
from bayes_oasm._core.pytree import pytree
from bayes_oasm._inference import newton
from bayes_oasm._inference.beliefs import CountBelief, RidgeBelief
from bayes_oasm._inference.model import Density
from bayes_oasm._inference.newton import Gaussian
from bayes_oasm._inference.projection import project
from bayes_oasm._inference.protocol import Report
from bayes_oasm._inference.rows import Rows


@pytree
class CountInference:
    """No model: each item is estimated from its own observations."""

    def start(self, size: int) -> None:
        return None

    def update(self, state: None, rows: Rows, key: Array) -> tuple[None, Report]:
        return None, Report.of()

    def belief(self, state: None, columns: Array, rows: Rows) -> CountBelief:
        return CountBelief(rows.per_item(rows.table.pulls), rows.per_item(rows.table.wins))


@pytree
class RidgeState:
    """The MLE, its projection, and W with W^T W the inverse of the Gram matrix."""

    fit: Gaussian
    theta: Any
    whitener: Any


@pytree
class RidgeInference:
    """Equations 15, 17 and 18. With no `norm_bound` there is no projection."""

    density: Density
    regularization: float
    norm_bound: float | None

    @classmethod
    def of(cls, regularization: float, norm_bound: float | None, items: int) -> "RidgeInference":
        return cls(Density.logistic(regularization**-0.5, items), regularization, norm_bound)

    def start(self, size: int) -> RidgeState:
        return RidgeState(Gaussian.standard(size), np.zeros(size), np.eye(size))

    def update(self, state: RidgeState, rows: Rows, key: Array) -> tuple[RidgeState, Report]:
        fit, status = newton.fit(self.density, rows, state.fit)
        whitener = gram_whitener(rows, self.regularization)
        theta = fit.mode
        if self.norm_bound is not None:
            theta, projected = project(theta, rows, whitener, self.regularization, self.norm_bound)
            status |= projected
        return RidgeState(fit, theta, whitener), Report.of(status)

    def belief(self, state: RidgeState, columns: Array, rows: Rows) -> RidgeBelief:
        return RidgeBelief(columns, state.theta, state.whitener)


def gram_whitener(rows: Rows, regularization: float) -> Array:
    """Return W with W^T W the inverse of M = sum of x x^T + lambda I (Equation 18).

    It is NaN if M overflows or is singular to rounding, and so is any index that uses it.
    """
    return linalg.whitener(rows.gram + regularization * jnp.eye(len(rows.gram)))
