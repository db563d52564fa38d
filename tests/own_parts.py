"""The manual's examples, and other parts as a user would write them."""

import inspect
import re
from pathlib import Path

import jax
import jax.numpy as jnp

import bayes_oasm as bo

PAGE = (Path(__file__).parents[1] / "docs" / "guide" / "extending.md").read_text("utf-8")
IMPORTS = "import jax\nimport jax.numpy as jnp\n\nimport bayes_oasm as bo\n"
EXAMPLES = [
    code
    for code in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    if "class SelfTuningRadius" in code or "class BlackJaxHMC" in code
]


def example(name):
    """Return what the manual defines under that name."""
    names = {"__name__": "examples"}
    exec(IMPORTS + next(code for code in EXAMPLES if re.search(rf"\b{name}\b", code)), names)
    return names[name]


class Members(bo.Inference):
    """Fits with shifted priors, whose state holds a key and depends on the run's."""

    members: int = 20

    def init(self, setup, key):
        first, key = jax.random.split(key)
        shifts = jax.random.normal(first, (self.members, setup.features.shape[1]))
        return {"shifts": shifts, "thetas": shifts, "key": key}

    def observe(self, state, batch):
        key, new = jax.random.split(state["key"])
        noise = batch.pulls / 2 * jax.random.normal(new, (self.members, len(batch.pulls)))
        return state | {"shifts": state["shifts"] + noise @ batch.features, "key": key}

    def update(self, state, observations, key):
        def fit(shift, last):
            answers = observations.features, observations.pulls, observations.wins
            return bo.fit_logistic(*answers, prior_mean=shift, start=last).mode

        return state | {"thetas": jax.vmap(fit)(state["shifts"], state["thetas"])}

    def belief(self, state, features, observations):
        return bo.DrawsBelief(features, observations, state["thetas"])


# A user's file. It leaves out the BlackJAX example, which is slow to import.
SOURCE = "\n".join([IMPORTS, *EXAMPLES[:-1], inspect.getsource(Members)])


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
