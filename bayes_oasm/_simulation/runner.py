"""Advance all policies together, so that an interruption leaves them at the same episode."""

import functools
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from tqdm import tqdm

from bayes_oasm._base.compile import compiled, float64
from bayes_oasm._base.pytree import key_bits, with_key_type
from bayes_oasm._base.random import RunKeys
from bayes_oasm._base.system import workers
from bayes_oasm._simulation.loop import CHUNK, Outcomes, Simulation, simulate_chunk
from bayes_oasm._simulation.users import SimulatedUsers
from bayes_oasm.algorithm import PolicyState

# A round is what Ctrl-C can lose. Rounds double in length while they take less than this.
_ROUND_SECONDS = 1.0


class PolicyRunner:
    """All runs of one policy, with their outcomes so far.

    Runs advance in groups of `batch`. One suits a CPU, whose cores take a group each. A GPU needs
    many in one program.
    """

    def __init__(
        self,
        simulation: Simulation,
        users: Sequence[SimulatedUsers],
        keys: Sequence[RunKeys],
        states: Sequence[PolicyState],
        episodes: int,
        batch: int,
    ) -> None:
        self._simulation, self._batch = simulation, batch
        self.groups = range(-(-len(keys) // batch))
        self._keys = [self._group(keys, n) for n in self.groups]
        self._states = [self._group(states, n) for n in self.groups]
        # Users that all runs share are not stacked.
        shared = batch > 1 and users[0] is users[-1]
        self._users = [users[0] if shared else self._group(users, n) for n in self.groups]
        self._function = simulate_chunk if batch == 1 else _batched(shared)
        self._program: Callable[..., tuple[PolicyState, Array]]
        self.outcomes = Outcomes.empty((len(keys), episodes), simulation.problem.budget)
        self.seconds = self.compile_seconds = 0.0

    @float64()
    def compile(self) -> None:
        """Get the program ready, compiling it unless these shapes have been compiled before."""
        self._program = compiled(self._function, *self._arguments(0), 0, 0)

    @float64()
    def advance(self, group: int, done: int, count: int) -> None:
        """Play the `count` episodes after a group's first `done`. Groups may go in parallel."""
        self._states[group], packed = self._program(*self._arguments(group), done, count)
        rows = np.asarray(packed).reshape(self._batch, CHUNK, -1)[:, :count]
        for kept, new in zip(self.outcomes, Outcomes.unpacked(rows), strict=True):
            place = kept[group * self._batch : (group + 1) * self._batch, done : done + count]
            place[:] = new[: len(place)]

    def state_of_first_run(self) -> PolicyState:
        """Return what run 0 has learned so far."""
        state = self._states[0]
        return state if self._batch == 1 else jax.tree.map(lambda x: x[0], state)

    def _arguments(self, group: int) -> tuple[Simulation, SimulatedUsers, RunKeys, PolicyState]:
        return self._simulation, self._users[group], self._keys[group], self._states[group]

    def _group(self, each: Sequence[Any], number: int) -> Any:
        """Return a group's part, stacked. The last group repeats its last run to fill up."""
        if self._batch == 1:
            return each[number]
        some = [each[min(number * self._batch + n, len(each) - 1)] for n in range(self._batch)]
        if some[0] is some[-1]:
            return jax.tree.map(
                lambda x: jnp.broadcast_to(x, (self._batch, *jnp.shape(x))), some[0]
            )
        return jax.device_put(jax.tree.map(_stack, *some))


def _stack(*leaves: Any) -> Any:
    stacked = np.stack([key_bits(leaf) for leaf in leaves])
    return with_key_type(stacked, leaves[0])


@functools.cache
def _batched(shared_users: bool) -> Callable[..., tuple[PolicyState, Array]]:
    return jax.vmap(simulate_chunk, (None, None if shared_users else 0, 0, 0, None, None))


def play_all(runners: Sequence[PolicyRunner], episodes: int, progress: bool) -> int:
    """Play every runner, and return how many episodes all have finished.

    That is fewer than `episodes` after Ctrl-C. With none finished, the interrupt is raised.
    """
    done, count = 0, 8
    _compile_all(runners, progress)
    try:
        with (
            workers() as pool,
            tqdm(total=episodes, desc="episodes", unit="", disable=not progress) as bar,
        ):
            while done < episodes:
                count, round_seconds = min(count, episodes - done), 0.0
                for runner in runners:
                    began = time.perf_counter()
                    _play_round(pool, runner, done, done + count)
                    seconds = time.perf_counter() - began
                    runner.seconds += seconds
                    round_seconds += seconds
                done += count
                bar.update(count)
                if round_seconds < _ROUND_SECONDS:
                    count *= 2
    except KeyboardInterrupt:
        if done == 0:
            raise
    return done


def _play_round(pool: Executor, runner: PolicyRunner, done: int, end: int) -> None:
    """Take every group to `end`. Each queues again after a chunk, so no core waits between them."""

    def submit(group: int, done: int) -> tuple[int, int, Future[None]]:
        count = min(CHUNK, end - done)
        return group, done + count, pool.submit(runner.advance, group, done=done, count=count)

    queue = deque(submit(group, done) for group in runner.groups)
    while queue:
        group, reached, future = queue.popleft()
        future.result()
        if reached < end:
            queue.append(submit(group, reached))


def _compile_all(runners: Sequence[PolicyRunner], progress: bool) -> None:
    """Compile on all cores, and share the time that it took among the runners."""

    def timed(runner: PolicyRunner) -> float:
        began = time.perf_counter()
        runner.compile()
        return time.perf_counter() - began

    began = time.perf_counter()
    with workers() as pool:
        pending = pool.map(timed, runners)
        options: Any = {"leave": False, "unit": "policy", "disable": not progress}
        spent = list(tqdm(pending, "compiling", len(runners), **options))
    share = (time.perf_counter() - began) / sum(spent)
    for runner, seconds in zip(runners, spent, strict=True):
        runner.compile_seconds = share * seconds
