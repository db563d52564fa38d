"""The compiled loop over episodes, which is Algorithm 1's outer loop against simulated users."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_oasm import algorithm
from bayes_oasm._base.pytree import pytree, static
from bayes_oasm._base.random import EpisodeKeys, RunKeys
from bayes_oasm._policies.policy import Policy
from bayes_oasm._simulation.users import SimulatedUsers
from bayes_oasm.algorithm import EpisodeInputs, KnownProblem, PolicyState
from bayes_oasm.observations import Numbers

CHUNK = 256  # episodes in one call
MOST_UNROLLED = 8  # Unrolled picks need far fewer operations, but take longer to compile.


@pytree
class Simulation:
    """What all runs of one policy share."""

    problem: KnownProblem
    policy: Policy | None  # None for the oracle
    assume_no_ties: bool = static(default=False)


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

    @classmethod
    def unpacked(cls, rows: Any) -> "Outcomes":
        """Undo `packed` along the last axis."""
        return cls(*np.split(rows[..., :-3], 3, axis=-1), *np.moveaxis(rows[..., -3:], -1, 0))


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
        simulation.policy or users.oracle(user),
        state,
        EpisodeInputs(episode, keys, user.context),
        users.answerer(user),
        simulation.assume_no_ties,
    )
    return state, Outcomes(record.item, record.hit, record.predicted, record.reward, *info)


def simulate_chunk(
    simulation: Simulation,
    users: SimulatedUsers,
    keys: RunKeys,
    state: PolicyState,
    done: Array,
    count: Array,
) -> tuple[PolicyState, Array]:
    """Play `count` episodes after the first `done`. Only so many packed outcomes mean anything."""
    budget, episodes = simulation.problem.budget, done + 1 + jnp.arange(CHUNK)
    all_keys = jax.vmap(lambda episode: keys.episode(episode, budget))(episodes)

    def advance(place: Array, carry: tuple[PolicyState, Array]) -> tuple[PolicyState, Array]:
        own = jax.tree.map(lambda each: each[place], all_keys)
        state, outcomes = simulate_episode(simulation, users, carry[0], done + 1 + place, own)
        return state, lax.dynamic_update_index_in_dim(carry[1], outcomes.packed(), place, 0)

    return lax.fori_loop(0, count, advance, (state, jnp.zeros((CHUNK, 3 * budget + 3))))
