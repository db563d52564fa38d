"""Each item's interval at one episode, and whether it holds the truth."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import expit, ndtri

from bayes_oasm._base.checks import Floats
from bayes_oasm._base.compile import call
from bayes_oasm._base.linalg import norms
from bayes_oasm._inference import refit
from bayes_oasm._inference.frequentist import RidgeState
from bayes_oasm._inference.mixture import Mixture
from bayes_oasm._inference.model import Model
from bayes_oasm._inference.newton import Gaussian
from bayes_oasm._inference.protocol import Report
from bayes_oasm._inference.rows import Rows


class Interval(NamedTuple):
    """Bounds on each item's chance, not cut to [0, 1], and whether they hold the true one."""

    low: Floats
    high: Floats
    inside: Any

    @classmethod
    def of_logits(cls, low: Floats, high: Floats, truth: Floats) -> "Interval":
        """Compare logits, since chances far out in a tail all round to 1."""
        return cls(expit(low), expit(high), (low <= truth) & (truth <= high))

    def measure(self, picked: Any, misfit: Floats | None) -> dict[str, float]:
        """Return the shares of items inside, and the mean width.

        `misfit` is each item's distance from the best fit that the model allows. With it comes
        the coverage that these widths would have around that fit.
        """
        uncut = np.maximum(self.high - self.low, 0)
        figures = {
            "coverage": self.inside.mean(),
            "picked_coverage": self.inside[picked].mean(),
            "width": np.maximum(np.clip(self.high, 0, 1) - np.clip(self.low, 0, 1), 0).mean(),
            "uncut_width": uncut.mean(),
        }
        if misfit is not None:
            figures["best_fit_coverage"] = np.mean(misfit <= uncut / 2)
        return figures


def radius(
    features: Floats, theta: Floats, whitener: Floats, rho: float, chance: Floats
) -> Interval:
    """Return the interval of Equation 20."""
    centre, lengths = expit(features @ theta), np.linalg.norm(features @ whitener.T, axis=1)
    half = np.multiply(rho, lengths, out=np.zeros_like(lengths), where=lengths > 0)
    return Interval(centre - half, centre + half, np.abs(centre - chance) <= half)


def laplace(centre: Floats, std: Floats, level: float, truth: Floats) -> Interval:
    """Return the central credible interval of Gaussian logits."""
    half = ndtri((1 + level) / 2) * std
    return Interval.of_logits(centre - half, centre + half, truth)


def mcmc(
    model: Model, features: Floats, points: Floats, levels: Sequence[float], truth: Floats
) -> list[Interval]:
    """Return the central credible intervals of these draws (draws, size), one for each level.

    The j-th of n draws stands for the quantile j / (n + 1), which is exact on average. The usual
    (j - 1) / (n - 1) would make every interval a little too narrow.
    """
    count = len(points)
    place = np.clip((1 + np.outer([-1, 1], levels)) / 2 * (count + 1) - 1, 0, count - 1)
    below = np.minimum(place.astype(int), count - 2)
    parts = []
    for start in range(0, len(features), 2048):
        some = np.arange(start, min(start + 2048, len(features)), dtype=np.int32)
        logits = np.sort(refit.logits_at(model, points, features[some], some).T, axis=1)
        parts.append(logits[:, below] + (place - below) * (logits[:, below + 1] - logits[:, below]))
    return [Interval.of_logits(low, high, truth) for low, high in np.concatenate(parts).T]


def mixture(
    features: Floats, kind: Mixture, rows: Rows, fit: Gaussian, level: float, truth: Floats
) -> Interval:
    """Return the mixture interval."""
    directions = np.concatenate([-features, features]).T
    below, high = np.split(np.asarray(call(Mixture.upper, kind, rows, fit, directions, level)), 2)
    return Interval.of_logits(-below, high, truth)


class Errors(NamedTuple):
    """The radii that would just have held every item after each episode, and the fit's status."""

    rho: Any  # around the MLE
    projected_rho: Any
    z: Any  # Laplace's
    status: Any


def worst_errors(
    state: RidgeState, report: Report, *, columns: Array, chance: Array, logit: Array
) -> Array:
    """Return one episode's `Errors`, as an array."""

    def worst(errors: Array, lengths: Array) -> Array:
        return jnp.max(jnp.where(errors == 0, 0.0, jnp.abs(errors) / lengths))

    lengths, logits = norms(state.whitener, columns), state.fit.mode @ columns
    return jnp.stack(
        Errors(
            worst(1 / (1 + jnp.exp(-logits)) - chance, lengths),
            worst(1 / (1 + jnp.exp(-state.theta @ columns)) - chance, lengths),
            worst(logits - logit, norms(state.fit.root, columns)),
            report.status.astype(float),
        )
    )
