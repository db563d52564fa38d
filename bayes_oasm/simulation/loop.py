"""Algorithm 1's outer loop against simulated users, and the oracle's (Equations 5 and 6).

Unless the oracle knows something of each user, its next pick follows from the answers so far. So
it remembers its picks in a decision tree, and plays an episode out only where the tree has a gap.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_oasm import algorithm, greedy
from bayes_oasm.algorithm import (
    NO_PICK,
    Answerer,
    EpisodeInputs,
    KnownProblem,
    Learner,
    Picker,
    PolicyState,
    PreparedPolicy,
)
from bayes_oasm.inference.counts import Counts
from bayes_oasm.observations import Numbers, Observations
from bayes_oasm.policies.prepare import (
    initial_state,
    method_of,
    require_repeatable_init,
)
from bayes_oasm.problem import Problem, setup_of
from bayes_oasm.protocols import Belief, RunTruth, Seen, State, States, Step, User
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.compiler import call, capacity_for, compiled
from bayes_oasm.runtime.component import is_user_component, overrides, pytree, snapshot
from bayes_oasm.runtime.linalg import at, put_rows
from bayes_oasm.runtime.purity import require_pure
from bayes_oasm.runtime.random import EpisodeKeys, RunKeys, uniform_at
from bayes_oasm.runtime.tracing import UserFunction, depends, jit_is_disabled
from bayes_oasm.states import answered_by, true_answer_chances

T = TypeVar("T")
CHUNK = 1024  # episodes in one call
_DEEPEST = 10  # picks in the oracle's tree, past which few episodes would have the same answers


@pytree
class SimulatedUsers:
    """The states, one run's world, and what a policy is told of each user."""

    states: States
    world: State
    contexts: Numbers | None  # (rows, c)

    def user(self, episode: Array, key: Array) -> User:
        """Return the user of an episode."""
        row = self.states.row(self.world, key, 1 if self.contexts is None else len(self.contexts))
        return User(episode, key, row, None if self.contexts is None else self.contexts[row])

    def chances(self, user: User) -> Array:
        return jnp.asarray(self.states.chances(self.world, user), float)

    def answerer(self, user: User) -> Answerer:
        """Return the user's answers, each of which is the same whatever was asked before it."""
        chances, answers = self.chances(user), answered_by(self.world, user)

        def answer(item: Array, predicted: Array) -> tuple[Array, Array | bool]:
            return uniform_at(user.key, item) < chances[item], answers is None or answers[item]

        return answer

    def rows(self, keys: RunKeys, episodes: int) -> Numbers:
        """Return the rows of a run's first users."""
        numbers = np.arange(1, capacity_for(episodes, 4096) + 1)
        return np.asarray(call(_rows, self, keys, numbers))[:episodes]

    def mean_chances(self, keys: RunKeys, episodes: int) -> Floats:
        """Return each item's mean chance over a run's first users, and require valid chances."""
        total, invalid = call(_total_chances, self, keys, episodes)
        if invalid:
            raise method_of(self.states, "chances").error(
                f"must return chances from 0 to 1, but gave NaN or others at episode {invalid}"
            )
        return np.asarray(total) / episodes


def users_of_runs(problem: Problem, keys: Sequence[RunKeys], episodes: int) -> list[SimulatedUsers]:
    """Return each run's users. Runs with the same world share one object."""
    states, setup = snapshot(problem.states), setup_of(problem, episodes)
    differs = states.differs_by_run or overrides(states, ["init"], "differs_by_run")
    world_keys: Iterable[Array] = [keys[0].of_seed()]  # unread, and takes no compiling
    if differs or is_user_component(states):
        world_keys = map(compiled(RunKeys.world, keys[0]), keys if differs else keys[:1])
    worlds = (initial_state(states, setup, key) for key in world_keys)
    contexts = jax.device_put(setup.contexts)
    users = [SimulatedUsers(states, jax.device_put(world), contexts) for world in worlds]
    if is_user_component(states):
        require_repeatable_init(states, setup, keys[0].root)
        _check_code(users[0], keys[0].root, len(setup.features))
    return users * (len(keys) // len(users))


def truths_of_runs(
    users: Sequence[SimulatedUsers], keys: Sequence[RunKeys], episodes: int
) -> list[RunTruth]:
    """Return each run's truth: in closed form, or else as the mean over its users."""
    states, known = users[0].states, dict[int, RunTruth | None]()
    has_closed_form = not overrides(states, ["init", "chances", "row"], "truth")

    def truth(keys: RunKeys, users: SimulatedUsers) -> RunTruth:
        if has_closed_form and id(users) not in known:
            known[id(users)] = states.truth(jax.device_get(users.world))
        return known.get(id(users)) or RunTruth(users.mean_chances(keys, episodes))

    return list(map(truth, keys, users))


def _check_code(users: SimulatedUsers, key: Array, items: int) -> None:
    def use(
        method: UserFunction, users: SimulatedUsers, episode: Array, key: Array, *seen: Seen
    ) -> Array:
        values = method(users.world, users.user(episode, key), *seen)
        return method.numbers(values, (items,), "a chance for each item")

    seen = Seen.nothing(items, None if users.contexts is None else users.contexts[0])
    for name, more in (("chances", ()), ("oracle", (seen,))):
        method = method_of(users.states, name)
        require_pure(method, partial(use, method), users, np.int64(1), key, *more)


def _rows(users: SimulatedUsers, keys: RunKeys, episodes: Array) -> Array:
    return jax.vmap(lambda t: users.user(t, keys.episode(t, 1).user).row)(episodes)


def _total_chances(users: SimulatedUsers, keys: RunKeys, episodes: Array) -> tuple[Array, Array]:
    """Return the sum of the chances, and the first episode with an invalid one, or 0."""

    def of_user(episode: Array) -> Array:
        return users.chances(users.user(jnp.asarray(episode), keys.episode(episode, 1).user))

    def add(episode: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        chances, (total, invalid) = of_user(episode), carry
        valid = ((chances >= 0) & (chances <= 1)).all()
        return total + chances, jnp.where((invalid == 0) & ~valid, episode, invalid)

    zeros = jnp.zeros_like(of_user(jnp.ones((), int)))
    return lax.fori_loop(1, episodes + 1, add, (zeros, jnp.zeros((), int)))


class Outcomes(NamedTuple):
    """What `Results.data` keeps of each episode, under these names."""

    item: Numbers
    state: Numbers
    answered: Numbers
    predicted: Numbers
    reward: Numbers
    status: Numbers
    divergences: Numbers

    @classmethod
    def empty(cls, shape: tuple[int, ...], budget: int) -> Self:
        """Return zeros on the host, for episodes laid out in `shape`."""
        return cls(
            item=np.zeros((*shape, budget), np.int32),
            state=np.zeros((*shape, budget), bool),
            answered=np.zeros((*shape, budget), bool),
            predicted=np.zeros((*shape, budget)),
            reward=np.zeros(shape),
            status=np.zeros(shape, np.int32),
            divergences=np.zeros(shape, np.int32),
        )

    def packed(self) -> Array:
        """Return one episode's outcomes as one row, which takes one operation to store."""
        return jnp.concatenate([jnp.ravel(part).astype(float) for part in self])

    @classmethod
    def unpacked(cls, rows: Floats) -> Self:
        """Undo `packed` along the last axis."""
        item, state, answered, predicted = np.split(rows[..., :-3], 4, axis=-1)
        reward, status, divergences = np.moveaxis(rows[..., -3:], -1, 0)
        predicted = np.where(item == NO_PICK, np.nan, predicted)
        return cls(item, state, answered, predicted, reward, status, divergences)


def simulate_episode(
    learner: Learner,
    users: SimulatedUsers,
    state: PolicyState,
    episode: Array,
    keys: EpisodeKeys,
) -> tuple[PolicyState, Outcomes]:
    """Play one episode with its user."""
    user = users.user(episode, keys.user)
    state, record, info = algorithm.play_episode(
        learner.problem,
        learner.policy,
        state,
        EpisodeInputs(episode, keys, user.context),
        users.answerer(user),
    )
    return state, Outcomes(
        item=record.item,
        state=record.hit,
        answered=record.answered,
        predicted=record.predicted,
        reward=record.reward,
        status=info.status,
        divergences=info.divergences,
    )


def streams_of_chunk(keys: RunKeys, done: Array) -> Array:
    """Return the random streams of the next episodes. Compiled apart, it serves every loop."""
    return jax.vmap(keys.streams)(done + 1 + jnp.arange(CHUNK))


def simulate_chunk(
    learner: Learner,
    users: SimulatedUsers,
    streams: Array,
    state: PolicyState,
    done: Array,
    count: Array,
) -> tuple[PolicyState, Array]:
    """Play `count` episodes after the first `done`. Only so many packed outcomes mean anything."""

    def play(state: PolicyState, episode: Array, keys: EpisodeKeys) -> tuple[PolicyState, Array]:
        state, outcomes = simulate_episode(learner, users, state, episode, keys)
        return state, outcomes.packed()

    budget = learner.problem.budget
    return _each_episode(play, state, streams, budget, done, count, width=4 * budget + 3)


def _each_episode(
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
        state, table = carry
        own = jax.tree.map(lambda each: at(each, place), all_keys)
        state, row = play(state, done + 1 + place, own)
        return state, lax.dynamic_update_index_in_dim(table, row, place, 0)

    return lax.fori_loop(0, count, advance, (state, jnp.zeros((CHUNK, width))))


class DecisionTree(NamedTuple):
    """Node 1 is the first pick. A miss at node n leads to node 2n, and a hit to 2n + 1."""

    items: Numbers  # at each node
    rewards: Numbers  # at each leaf, or NaN unless all picks on the way to it won outright

    @classmethod
    def empty(cls, budget: int, may_skip: bool) -> "DecisionTree | None":
        """Return a tree that knows nothing, or None if it would be too deep or is not binary."""
        if budget > _DEEPEST or may_skip:
            return None
        return cls(np.zeros(2**budget, np.int32), np.full(2**budget, np.nan))

    def reward(self, answer: Answerer, budget: int) -> Array:
        """Return the reward that these answers lead to, or NaN."""

        def descend(_: Array, node: Array) -> Array:
            return 2 * node + answer(at(self.items, node), jnp.zeros(()))[0]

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
    play = partial(_oracle_episode, problem, users)
    return _each_episode(play, tree, streams, problem.budget, done, count, width=1)


def _oracle_episode(
    problem: KnownProblem,
    users: SimulatedUsers,
    tree: DecisionTree | None,
    episode: Array,
    keys: EpisodeKeys,
) -> tuple[DecisionTree | None, Array]:
    user = users.user(episode, keys.user)
    may_skip = answered_by(users.world, user) is not None

    def chances(user: User, seen: Seen) -> Array:
        return users.states.oracle(users.world, user, seen._replace(context=user.context))

    def index(belief: Belief, step: Step) -> Array:
        if not may_skip:
            return chances(user, step.seen)
        answered = true_answer_chances(users.world, step.seen)
        return answered * greedy.score(chances(user, step.seen), step.gains)

    def play() -> tuple[DecisionTree | None, Array]:
        policy = PreparedPolicy(Counts(), index, scores=may_skip)
        unread = Observations.from_answers(np.zeros((problem.features_t.shape[1], 0)))
        inputs = EpisodeInputs(episode, keys, user.context)
        state = PolicyState(unread, None)  # which learns no skip, so its weights are the costs'
        picker = Picker(problem, policy, state.with_skips() if may_skip else state, inputs)
        picks, reward = picker.picks(picker.start(), users.answerer(user))
        if tree is None:
            return None, reward[None]
        return tree.with_episode(picks.item, picks.hit, reward, picks.outright.all()), reward[None]

    nothing = jnp.zeros(problem.features_t.shape[1], bool)
    if (
        tree is None
        or jit_is_disabled()
        or depends(lambda user: chances(user, Seen(nothing, nothing)), user)
    ):
        _, reward = play()
        return tree, reward
    known = tree.reward(users.answerer(user), problem.budget)
    return lax.cond(jnp.isnan(known), play, lambda: (tree, known[None]))
