"""The oracle's episodes (Equations 5 and 6), of which results keep only the reward.

Unless the oracle knows something of each user, its next pick follows from the answers so far. So
it remembers its picks in a decision tree, and plays an episode out only where the tree has a gap.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_oasm._base.jaxpr import depends, jit_is_disabled
from bayes_oasm._base.linalg import at, put_rows
from bayes_oasm._base.random import EpisodeKeys
from bayes_oasm._inference.counts import Counts
from bayes_oasm._policies.prepare import assemble_policy
from bayes_oasm._simulation.loop import each_episode
from bayes_oasm._simulation.users import SimulatedUsers
from bayes_oasm.algorithm import Answerer, EpisodeInputs, KnownProblem, Picker, PolicyState
from bayes_oasm.observations import Numbers, Observations
from bayes_oasm.protocols import Seen, User

_DEEPEST = 10  # picks, past which few episodes would have the same answers


class DecisionTree(NamedTuple):
    """Node 1 is the first pick. A miss at node n leads to node 2n, and a hit to 2n + 1."""

    items: Numbers  # at each node
    rewards: Numbers  # at each leaf, or NaN unless all picks on the way to it won outright

    @classmethod
    def empty(cls, budget: int) -> "DecisionTree | None":
        """Return a tree that knows nothing, or None if it would be too deep."""
        if budget > _DEEPEST:
            return None
        return cls(np.zeros(2**budget, np.int32), np.full(2**budget, np.nan))

    def reward(self, answer: Answerer, budget: int) -> Array:
        """Return the reward that these answers lead to, or NaN."""

        def descend(_: Array, node: Array) -> Array:
            return 2 * node + answer(at(self.items, node), jnp.zeros(()))

        return at(self.rewards, lax.fori_loop(0, budget, descend, jnp.int32(1)) - 2**budget)

    def with_episode(
        self, items: Array, hits: Array, reward: Array, fixed: Array
    ) -> "DecisionTree":
        """Return the tree with an episode's path, if its picks were `fixed` by the answers."""
        bits = np.arange(len(items))[::-1]
        leaf = jnp.sum(hits.astype(int) << bits)
        nodes = (leaf + len(self.items)) >> (bits + 1)
        return DecisionTree(
            put_rows(self.items, nodes, items, jnp.full(len(items), fixed)),
            put_rows(self.rewards, leaf[None], reward[None], fixed[None]),
        )


def oracle_chunk(
    problem: KnownProblem,
    users: SimulatedUsers,
    streams: Array,
    tree: DecisionTree | None,
    done: Array,
    count: Array,
) -> tuple[DecisionTree | None, Array]:
    """Return the tree, and a column that starts with the rewards of the next `count` episodes."""
    play = partial(_episode, problem, users)
    return each_episode(play, tree, streams, problem.budget, done, count, width=1)


def _episode(
    problem: KnownProblem,
    users: SimulatedUsers,
    tree: DecisionTree | None,
    episode: Array,
    keys: EpisodeKeys,
) -> tuple[DecisionTree | None, Array]:
    user = users.user(episode, keys.user)

    def chances(user: User, seen: Seen) -> Array:
        return users.states.oracle(users.world, user, seen._replace(context=user.context))

    def play() -> tuple[DecisionTree | None, Array]:
        policy = assemble_policy(Counts(), lambda belief, step: chances(user, step.seen))
        unread = Observations.from_answers(np.zeros((problem.features_t.shape[1], 0)))
        inputs = EpisodeInputs(episode, keys, user.context)
        picker = Picker(problem, policy, PolicyState(unread, None), inputs)
        picks, reward, _ = picker.picks(picker.start(), users.answerer(user))
        if tree is None:
            return None, reward[None]
        return tree.with_episode(picks.item, picks.hit, reward, picks.outright.all()), reward[None]

    nothing = jnp.zeros(problem.features_t.shape[1], bool)
    if (
        tree is None
        or jit_is_disabled()
        or depends(lambda user: chances(user, Seen(nothing, nothing)), user)
    ):
        return tree, play()[1]
    known = tree.reward(users.answerer(user), problem.budget)
    return lax.cond(jnp.isnan(known), play, lambda: (tree, known[None]))
