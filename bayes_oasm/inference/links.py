"""Mean functions mu, each with the loss whose gradient is Equation 15.

That equation defines the estimate for any link. It is the MLE's for the logistic link only, and
a quasi-likelihood's for the others.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import ndtr
from jax.scipy.stats import norm

_OfRows = Callable[[Array, Array, Array], Array]  # of x . theta, pulls and wins
# The power series of Ein(x), with the highest power first.
_SERIES = np.array([(-1) ** (k + 1) / (k * math.factorial(k)) for k in range(32, 0, -1)] + [0.0])


class Binomial(dist.BinomialLogits):
    """NumPyro's Binomial, as the probability of the answers in the order they came.

    NumPyro's own `log_prob` is built from `clip` and `abs`, whose derivatives are wrong at a
    logit of exactly 0, where every fit starts. It also spends most of its time on the binomial
    coefficient, which no posterior depends on.
    """

    def log_prob(self, value: Array) -> Array:
        return -loss(self.logits, self.total_count, value)


def log1p(x: Array) -> Array:
    """Return log(1 + x) for x from 0 to 1, to rounding. Unlike XLA's, this vectorises.

    It is 2 artanh(s), for s = x / (2 + x), by the power series.
    """
    s, series = x / (2 + x), jnp.zeros(())
    for power in range(33, 0, -2):
        series = series * (s * s) + 2 / power
    return s * series


@jax.custom_jvp
def loss(logits: Array, pulls: Array, wins: Array) -> Array:
    """Return each row's negative log likelihood (Equation 14). No two large terms cancel."""
    wrong = jnp.where(logits > 0, pulls - wins, wins)
    return wrong * jnp.abs(logits) + pulls * log1p(jnp.exp(-jnp.abs(logits)))


@jax.custom_jvp
def residual(logits: Array, pulls: Array, wins: Array) -> Array:
    """Return pulls * mu(logits) - wins, the derivative of the loss (Equation 15)."""
    odds = jnp.exp(-jnp.abs(logits))
    unlikely = pulls * odds / (1 + odds)
    return jnp.where(logits > 0, pulls - wins - unlikely, unlikely - wins)


def slope(logits: Array) -> Array:
    """Return mu'(logits), accurate far into both tails."""
    odds = jnp.exp(-jnp.abs(logits))
    return odds / (1 + odds) ** 2


@loss.defjvp
def _loss_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    return loss(*primals), residual(*primals) * tangents[0]


@residual.defjvp
def _residual_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    logits, pulls, _ = primals
    return residual(*primals), pulls * slope(logits) * tangents[0]


class Link(NamedTuple):
    """mu, mu', the largest mu' (the paper's z), a row's loss, and its derivative."""

    mean: Callable[[Array], Array]
    slope: Callable[[Array], Array]
    lipschitz: float
    loss: _OfRows
    residual: _OfRows

    def least_slope(self, reach: Array) -> Array:
        """Return c_mu, the least mu' while |x . theta| <= `reach`. Each mu' has one peak."""
        return jnp.minimum(self.slope(-reach), self.slope(reach))


def _probit_loss(linear: Array, pulls: Array, wins: Array) -> Array:
    return norm.pdf(linear) * pulls + linear * _probit_residual(linear, pulls, wins)


def _probit_residual(linear: Array, pulls: Array, wins: Array) -> Array:
    return (pulls - wins) * ndtr(linear) - wins * ndtr(-linear)


def _cloglog_mean(linear: Array) -> Array:
    return -jnp.expm1(-jnp.exp(linear))


def _cloglog_slope(linear: Array) -> Array:
    return jnp.exp(linear - jnp.exp(linear))


def _cloglog_residual(linear: Array, pulls: Array, wins: Array) -> Array:
    return (pulls - wins) * _cloglog_mean(linear) - wins * jnp.exp(-jnp.exp(linear))


def _cloglog_loss(linear: Array, pulls: Array, wins: Array) -> Array:
    """The integrals of mu from the left and of 1 - mu from the right are Ein(x) and E1(x).

    Here x = exp(linear), and the two differ by linear + Euler's constant. Below 4 the power
    series gives the first, and above it the continued fraction gives the second.
    """
    x, gap = jnp.exp(linear), linear + np.euler_gamma
    left = jnp.polyval(jnp.asarray(_SERIES), jnp.minimum(x, 4), unroll=len(_SERIES))
    fraction = large = jnp.clip(x, 4, 800)
    for k in range(24, 0, -1):
        fraction = large + 2 * k - 1 - k**2 / fraction
    right = jnp.exp(-large) / fraction
    left, right = jnp.where(x < 4, left, right + gap), jnp.where(x < 4, left - gap, right)
    return (pulls - wins) * left + wins * right


LINKS = {
    "logistic": Link(jax.nn.sigmoid, slope, 0.25, loss, residual),
    "probit": Link(ndtr, norm.pdf, (2 * math.pi) ** -0.5, _probit_loss, _probit_residual),
    "cloglog": Link(_cloglog_mean, _cloglog_slope, 1 / math.e, _cloglog_loss, _cloglog_residual),
}
