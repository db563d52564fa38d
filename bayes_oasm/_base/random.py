"""Random keys by address: each depends on the seed, the run, the episode and its purpose alone.

The numbers below are part of what a seed means. Changing one changes every result.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bayes_oasm._base.pytree import pytree

_USERS, _WORLD, _INFERENCE, _INDEX, _PICKS, _TIES, _POSTERIOR, _RUN, _INIT = range(9)


class EpisodeKeys(NamedTuple):
    """The keys of one episode."""

    user: Array
    inference: Array
    episode: Array  # for an index, at all picks
    picks: Array  # (budget,)
    ties: Array
    run: Array  # for an index, in all episodes


@pytree
class RunKeys:
    """The keys of one run. They are the same for every policy."""

    root: Array

    @classmethod
    def from_seed(cls, seed: int, run: int) -> "RunKeys":
        return cls(jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), run))

    def world(self) -> Array:
        """Return the key from which the states draw this run's world."""
        return jax.random.fold_in(self.root, _WORLD)

    def init(self) -> Array:
        """Return two keys, for the first state of the inference and of the index."""
        return jax.random.split(jax.random.fold_in(self.root, _INIT))

    def posterior(self) -> Array:
        """Return the key for draws that are made after the run, to inspect a posterior."""
        return jax.random.fold_in(self.root, _POSTERIOR)

    def episode(self, episode: Array, budget: int) -> EpisodeKeys:
        def key(stream: int) -> Array:
            return jax.random.fold_in(jax.random.fold_in(self.root, stream), episode)

        picks = jax.random.split(key(_PICKS), budget)
        run = jax.random.fold_in(self.root, _RUN)
        return EpisodeKeys(key(_USERS), key(_INFERENCE), key(_INDEX), picks, key(_TIES), run)


def uniform_at(key: Array, position: Array | int) -> Array:
    """Return the numbers in (0, 1) at those positions of the key's SplitMix64 sequence.

    The generator is Steele, Lea and Flood's (2014), seeded by the key's 64 bits. It serves inside
    an episode, where JAX's own would run as a loop and cost as much as a pick.
    """
    high, low = jax.random.key_data(key).astype(jnp.uint64)
    count = jnp.asarray(position).astype(jnp.uint64) + 1
    mixed = ((high << 32) | low) + count * jnp.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> 30)) * jnp.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> 27)) * jnp.uint64(0x94D049BB133111EB)
    return (((mixed ^ (mixed >> 31)) >> 12) + 0.5) * 2.0**-52


def normal(key: Array, size: int) -> Array:
    """Return independent standard normal numbers."""
    return 2**0.5 * jax.lax.erf_inv(2 * uniform_at(key, jnp.arange(size)) - 1)


def below(uniform: Array, count: Array | int) -> Array:
    """Turn a uniform number into one of 0, ..., count - 1."""
    return jnp.minimum((uniform * count).astype(jnp.int32), count - 1)


def among(uniform: Array, mask: Array) -> Array:
    """Turn a uniform number into the position of one of the mask's true entries."""
    counts = jnp.cumsum(mask, dtype=jnp.int32)
    return jnp.sum(counts <= below(uniform, counts[-1]), dtype=jnp.int32)
