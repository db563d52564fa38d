"""Frequentist inference: per-item counts, and the ridge MLE with its projection."""

from typing import Any, ClassVar

import numpy as np
from jax import Array

from bayes_oasm._base.pytree import pytree
from bayes_oasm._inference import newton
from bayes_oasm._inference.beliefs import CountBelief, RidgeBelief
from bayes_oasm._inference.model import GLM
from bayes_oasm._inference.newton import Gaussian
from bayes_oasm._inference.projection import project
from bayes_oasm._inference.protocol import Inference, Report
from bayes_oasm._inference.rows import Rows


@pytree
class CountInference(Inference):
    """No model: each item is estimated from its own observations."""

    reads_rows: ClassVar[bool] = False

    def start(self, size: int) -> None:
        return None

    def update(self, state: None, rows: Rows, key: Array) -> tuple[None, Report]:
        return None, Report.of()

    def belief(self, state: None, columns: Array, rows: Rows) -> CountBelief:
        return CountBelief("Counts", columns, rows)


@pytree
class RidgeState:
    """The MLE, its projection, and W with W^T W the inverse of the Gram matrix."""

    fit: Gaussian
    theta: Any
    whitener: Any


@pytree
class RidgeInference(Inference):
    """Equations 15, 17 and 18. With no `norm_bound` there is no projection."""

    model: GLM
    norm_bound: float | None

    def start(self, size: int) -> RidgeState:
        return RidgeState(Gaussian.standard(size), np.zeros(size), np.eye(size))

    def update(self, state: RidgeState, rows: Rows, key: Array) -> tuple[RidgeState, Report]:
        fit, status = newton.fit(self.model, rows, state.fit)
        whitener = rows.whitener(self.model.regularization)
        theta = fit.mode
        if self.norm_bound is not None:
            theta, projected = project(self.model, theta, rows, whitener, self.norm_bound)
            status |= projected
        return RidgeState(fit, theta, whitener), Report.of(status)

    def belief(self, state: RidgeState, columns: Array, rows: Rows) -> RidgeBelief:
        return RidgeBelief(
            "Ridge", columns, rows, self.model, state.fit, state.theta, state.whitener
        )
