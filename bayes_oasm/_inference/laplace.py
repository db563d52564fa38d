"""The Laplace approximation: a Gaussian at the mode, with the Hessian as its precision."""

from jax import Array

from bayes_oasm._core.pytree import pytree
from bayes_oasm._inference import newton
from bayes_oasm._inference.beliefs import LaplaceBelief
from bayes_oasm._inference.model import Density
from bayes_oasm._inference.newton import Gaussian
from bayes_oasm._inference.protocol import Report
from bayes_oasm._inference.rows import Rows


@pytree
class LaplaceInference:
    """An exact refit to all observations at each update, started from the last mode."""

    density: Density

    def start(self, size: int) -> Gaussian:
        return Gaussian.standard(size)

    def update(self, state: Gaussian, rows: Rows, key: Array) -> tuple[Gaussian, Report]:
        fit, status = newton.fit(self.density, rows, state)
        return fit, Report.of(status)

    def belief(self, state: Gaussian, columns: Array, rows: Rows) -> LaplaceBelief:
        return LaplaceBelief(columns, state.mode, state.root)
