"""The compiled loop over episodes, which is Algorithm 1's outer loop against simulated users."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_oasm import algorithm
from bayes_oasm._base.linalg import at
from bayes_oasm._base.pytree import pytree
from bayes_oasm._base.random import EpisodeKeys, RunKeys
from bayes_oasm._policies.policy import Policy
from bayes_oasm._simulation.users import SimulatedUsers
from bayes_oasm.algorithm import EpisodeInputs, KnownProblem, PolicyState
from bayes_oasm.observations import Numbers

T = TypeVar("T")
CHUNK = 1024  # episodes in one call


@pytree
class Simulation:
    """What all runs of one policy share."""

    problem: KnownProblem
    policy: Policy


class Outcomes(NamedTuple):
    """What `Results.data` keeps of each episode, under these names."""

    item: Numbers
    state: Numbers
    predicted: Numbers
    reward: Numbers
    status: Numbers
    divergences: Numbers

    @classmethod
    def empty(cls, shape: tuple[int, ...], budget: int) -> "Outcomes":
        """Return zeros on the host, for episodes laid out in `shape`."""
        per_pick = [np.zeros((*shape, budget), kind) for kind in ("int32", "bool", "float64")]
        return cls(*per_pick, *(np.zeros(shape, kind) for kind in ("float64", "int32", "int32")))

    def packed(self) -> Array:
        """Return one episode's outcomes as one row, which takes one operation to store."""
        return jnp.concatenate([jnp.ravel(part).astype(float) for part in self])

    @staticmethod
    def unpacked(rows: Any) -> tuple[Numbers, ...]:
        """Undo `packed` along the last axis."""
        budget = rows.shape[-1] // 3 - 1
        per_pick = (rows[..., n * budget : (n + 1) * budget] for n in range(3))
        return (*per_pick, rows[..., -3], rows[..., -2], rows[..., -1])


def simulate_episode(
    simulation: Simulation,
    users: SimulatedUsers,
    state: PolicyState,
    episode: Array,
    keys: EpisodeKeys,
) -> tuple[PolicyState, Outcomes]:
    """Play one episode with its user."""
    user = users.user(episode, keys.user)
    state, record, info = algorithm.play_episode(
        simulation.problem,
        simulation.policy,
        state,
        EpisodeInputs(episode, keys, user.context),
        users.answerer(user),
    )
    return state, Outcomes(record.item, record.hit, record.predicted, record.reward, *info)


def streams_of_chunk(keys: RunKeys, done: Array) -> Array:
    """Return the random streams of the next episodes. Compiled apart, it serves every loop."""
    return jax.vmap(keys.streams)(done + 1 + jnp.arange(CHUNK))


def simulate_chunk(
    simulation: Simulation,
    users: SimulatedUsers,
    streams: Array,
    state: PolicyState,
    done: Array,
    count: Array,
) -> tuple[PolicyState, Array]:
    """Play `count` episodes after the first `done`. Only so many packed outcomes mean anything."""

    def play(state: PolicyState, episode: Array, keys: EpisodeKeys) -> tuple[PolicyState, Array]:
        state, outcomes = simulate_episode(simulation, users, state, episode, keys)
        return state, outcomes.packed()

    budget = simulation.problem.budget
    return each_episode(play, state, streams, budget, done, count, width=3 * budget + 3)


def each_episode(
    play: Callable[[T, Array, EpisodeKeys], tuple[T, Array]],
    state: T,
    streams: Array,
    budget: int,
    done: Array,
    count: Array,
    width: int,
) -> tuple[T, Array]:
    """Return the last state, and a table whose first `count` rows are what `play` gave."""
    all_keys = jax.vmap(lambda one: EpisodeKeys.from_streams(one, budget))(streams)

    def advance(place: Array, carry: tuple[T, Array]) -> tuple[T, Array]:
        own = jax.tree.map(lambda each: at(each, place), all_keys)
        state, row = play(carry[0], done + 1 + place, own)
        return state, lax.dynamic_update_index_in_dim(carry[1], row, place, 0)

    return lax.fori_loop(0, count, advance, (state, jnp.zeros((CHUNK, width))))
