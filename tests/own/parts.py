"""The manual's examples, and other parts as a user would write them."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp

import bayes_oasm as bo

PAGE = (Path(__file__).parents[2] / "docs" / "examples.md").read_text("utf-8")
IMPORTS, *EXAMPLES, _ = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
SOURCE = "\n".join([IMPORTS, *EXAMPLES[:-1]])  # all but BlackJAX, which is slow to import


def example(name):
    """Return what the manual defines under that name."""
    names = {"__name__": "examples"}
    exec(IMPORTS + next(code for code in EXAMPLES if re.search(rf"\b{name}\b", code)), names)
    return names[name]


class BetaBelief(bo.Belief):
    def __init__(self, features, observations, hits, misses):
        super().__init__(features, observations)
        self.hits, self.misses = hits, misses

    def estimate(self):
        return self.hits / (self.hits + self.misses)

    def draw(self, key, scale=1.0):
        spread = jnp.sqrt(self.estimate() * (1 - self.estimate()) / (self.hits + self.misses + 1))
        noise = jax.random.normal(key, spread.shape)
        return jnp.clip(self.estimate() + scale * spread * noise, 0.001, 0.999)


class PerItem(bo.Inference):
    """Counts kept in its own state, with a prior, and no model of the features."""

    prior: float = 1.0

    def init(self, setup, key):
        return jnp.full((2, len(setup.features)), self.prior)

    def observe(self, state, batch):
        return state.at[:, batch.item].add(jnp.stack([batch.wins, batch.pulls - batch.wins]))

    def update(self, state, observations, key):
        return state

    def belief(self, state, features, observations):
        return BetaBelief(features, observations, *state)


class Drifting(bo.States):
    """Theta turns from one random direction to another over the run."""

    speed: float = 1.0

    def init(self, setup, key):
        ends = 2 * jax.random.normal(key, (2, setup.features.shape[1]))
        return {"logits": ends @ setup.features.T, "horizon": setup.horizon}

    def chances(self, world, user):
        share = self.speed * user.episode / world["horizon"]
        return jax.nn.sigmoid(jnp.array([1 - share, share]) @ world["logits"])
