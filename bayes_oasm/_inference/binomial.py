"""The likelihood of wins out of pulls, with exact derivatives at every logit."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array


class Binomial(dist.BinomialLogits):
    """NumPyro's Binomial, as the probability of the answers in the order they came.

    NumPyro's own `log_prob` is built from `clip` and `abs`, whose derivatives are wrong at a
    logit of exactly 0, where every fit starts. It also spends most of its time on the binomial
    coefficient, which no posterior depends on.
    """

    def log_prob(self, value: Any) -> Array:
        return -loss(self.logits, self.total_count, value)


@jax.custom_jvp
def loss(logits: Array, pulls: Array, wins: Array) -> Array:
    """Return each row's negative log likelihood (Equation 14). No two large terms cancel."""
    wrong = jnp.where(logits > 0, pulls - wins, wins)
    return wrong * jnp.abs(logits) + pulls * jnp.log1p(jnp.exp(-jnp.abs(logits)))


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
def _loss_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return loss(*primals), residual(*primals) * tangents[0]


@residual.defjvp
def _residual_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    logits, pulls, _ = primals
    return residual(*primals), pulls * slope(logits) * tangents[0]
