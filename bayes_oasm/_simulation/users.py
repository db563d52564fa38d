"""The simulated users of one run, and the truth about them."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_oasm._base.checks import Floats
from bayes_oasm._base.compile import call, capacity_for
from bayes_oasm._base.component import is_user_component, overrides, snapshot
from bayes_oasm._base.purity import require_pure
from bayes_oasm._base.pytree import pytree
from bayes_oasm._base.random import RunKeys, uniform_at
from bayes_oasm._base.user_code import UserFunction
from bayes_oasm._policies.user_code import initial_state, method_of, require_repeatable_init
from bayes_oasm._problem import Problem, setup_of
from bayes_oasm.algorithm import Answerer
from bayes_oasm.observations import Numbers
from bayes_oasm.protocols import RunTruth, Seen, State, States, User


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
        chances = self.chances(user)
        return lambda item, predicted: uniform_at(user.key, item) < chances[item]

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
        world_keys = (own.world() for own in (keys if differs else keys[:1]))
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
    def use(method: UserFunction, users: SimulatedUsers, episode: Array, *rest: Any) -> Array:
        key, *seen = rest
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
