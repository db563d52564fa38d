"""Random keys by address: each depends on the seed, the run, the episode and its purpose alone.

The numbers below are part of what a seed means. Changing one changes every result.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from bayes_oasm.runtime.component import pytree

_USERS, _WORLD, _INFERENCE, _INDEX, _PICKS, _TIES, _POSTERIOR, _RUN, _INIT = range(9)
STREAMS = 6  # of keys in an episode


class EpisodeKeys(NamedTuple):
    """The keys of one episode."""

    user: Array
    inference: Array
    episode: Array  # for an index, at all picks
    picks: Array  # (budget,)
    ties: Array
    run: Array  # for an index, in all episodes

    @classmethod
    def from_streams(cls, streams: Array, budget: int) -> "EpisodeKeys":
        """Return the keys with the bits that `RunKeys.streams` gave."""
        user, inference, index, picks, ties, run = map(_key, streams)
        return cls(user, inference, index, jax.random.split(picks, budget), ties, run)


@pytree
class RunKeys:
    """The keys of one run. They are the same for every policy."""

    seed: NDArray[np.uint32]  # the bits of the seed's key
    run: np.uint32

    @classmethod
    def from_seed(cls, seed: int, run: int) -> "RunKeys":
        """`jax.random.key` would add `jax_random_seed_offset` to the seed."""
        return cls(np.array(divmod(seed, 2**32), np.uint32), np.uint32(run))

    @property
    def root(self) -> Array:
        """The key from which all the others follow."""
        return jax.random.fold_in(self.of_seed(), self.run)

    def of_seed(self) -> Array:
        """Return the key that all runs share."""
        return _key(self.seed)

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
        """Return the keys of one episode."""
        return EpisodeKeys.from_streams(self.streams(episode), budget)

    def streams(self, episode: Array) -> Array:
        """Return the bits of the keys that `EpisodeKeys.from_streams` takes."""
        # Each call of the generator compiles to a loop of its own, so all streams go in one.
        fold_in = jax.vmap(jax.random.fold_in)
        numbers = jnp.array([_USERS, _INFERENCE, _INDEX, _PICKS, _TIES, _RUN])
        of_run = fold_in(jnp.broadcast_to(self.root, numbers.shape), numbers)
        of_episode = fold_in(of_run[:-1], jnp.full(STREAMS - 1, episode))
        return jax.random.key_data(jnp.concatenate([of_episode, of_run[-1:]]))


def _key(bits: Array | NDArray[np.uint32]) -> Array:
    return jax.random.wrap_key_data(jnp.asarray(bits), impl="threefry2x32")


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
    wanted, places = below(uniform, mask.sum(dtype=jnp.int32)), jnp.arange(len(mask), dtype="i4")
    bits = (len(mask) - 1).bit_length()

    def narrow(number: Array, found: Array) -> Array:  # by bisection, which compiles to little
        further = found + jnp.int32(1 << (bits - 1 - number))
        return jnp.where((mask & (places < further)).sum(dtype="i4") <= wanted, further, found)

    return jax.lax.fori_loop(0, bits, narrow, jnp.int32(0))
