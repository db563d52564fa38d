"""Advance all policies together, within memory, so that an interruption leaves them level."""

import functools
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from bayes_oasm.algorithm import KnownProblem, Learner
from bayes_oasm.observations import Batch, ItemCounts, Numbers
from bayes_oasm.protocols import State
from bayes_oasm.reporting.text import shortened
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.compiler import ONE_BLAS_THREAD, compiled, default_device, jax_workers
from bayes_oasm.runtime.component import key_bits, with_key_type
from bayes_oasm.runtime.random import STREAMS, RunKeys
from bayes_oasm.runtime.system import WAIT_SECONDS, cores, require_memory, result_of
from bayes_oasm.simulation.loop import CHUNK, Outcomes, SimulatedUsers, streams_of_chunk

T = TypeVar("T")
_PER_STATE = 2**13  # what JAX spends on keeping a dozen arrays
_ROUND_SECONDS = 1.0  # A round is what Ctrl-C can lose. Rounds grow until they take this long.
_CALL_SECONDS = 0.02  # Or this long for each run and policy, which is 100 times a call's overhead.
_FIRST_ROUND, _MOST_GROWTH = 8, 32
_STREAMS_OF_BATCH = jax.vmap(streams_of_chunk, (0, None))


class ComparisonSize(NamedTuple):
    """The sizes of a comparison. Estimates are in bytes."""

    items: int
    features: int
    budget: int
    episodes: int
    runs: int
    policies: int

    def require_memory(self) -> None:
        """Refuse a job that cannot fit, before any of it is built."""
        runners = self.policies + 1
        episode = sum(part.nbytes for part in Outcomes.empty((), self.budget))
        # The outcomes are held twice while they are assembled.
        results = self.runs * (2 * runners * self.episodes * episode + 16 * self.items)
        catalogue = 3 * 8 * self.items * self.features
        require_memory(
            f"{self.runs:,} runs of {self.episodes:,} episodes on {self.items:,} items with "
            f"{self.features:,} features",
            results
            + catalogue
            + runners * self.runs * self._kept
            + min(cores(), self.runs) * self._working,
        )

    def batch(self) -> int:
        """Return how many runs to compile into one program: 1 on a CPU."""
        device = default_device()
        if device.platform == "cpu":
            return 1
        room = (device.memory_stats() or {}).get("bytes_limit", 2**33)
        if (kept := (self.policies + 1) * self.runs * self._kept) + self._working > room:
            raise ValueError(
                f"{self.runs:,} runs would need {(kept + self._working) / 2**30:,.1f} GiB on the "
                f"GPU, which has {room / 2**30:,.1f} GiB"
            )
        groups = -(-self.runs // max((room - kept) // (2 * (self._working + self._kept)), 1))
        return -(-self.runs // groups)

    @property
    def _kept(self) -> int:
        """What one policy carries between the episodes of one run."""
        rows = ItemCounts.capacity(self.items, self.episodes * self.budget)
        return _PER_STATE + 4 * self.items + Batch.size(rows, self.features) + 32 * self.features**2

    @property
    def _working(self) -> int:
        """What one run needs besides, while it plays."""
        chunk = CHUNK * (5 * self.budget + 12)  # of outcomes and keys
        return 8 * (self.items * (self.features + 24) + 16 * self.features**2 + chunk)


@dataclass(frozen=True)
class Runs(Sequence[RunKeys]):
    """Each run's keys. A loop over them shows its progress, if it is slow."""

    seed: int
    total: int
    progress: bool

    def __len__(self) -> int:
        return self.total

    def __getitem__(self, place: Any) -> Any:
        run = range(self.total)[place]
        return RunKeys.from_seed(self.seed, run) if isinstance(run, int) else [self[n] for n in run]

    def __iter__(self) -> Iterator[RunKeys]:
        keys = map(self.__getitem__, range(self.total))
        return iter(_bar_if_slow(keys, self.total, "going through the runs", self.progress))


class Runner(Generic[T]):
    """All runs of one policy or of the oracle, with their outcomes so far.

    `function(shared, users, streams, state, done, count)` returns the next state, and a row for
    each episode. `unpack` gives the rows the form of `outcomes`, whose arrays have the leading
    axes (runs, episodes).

    Runs advance in groups of `batch`. One suits a CPU, whose cores take a group each. A GPU needs
    many in one program.
    """

    def __init__(
        self,
        function: Callable[..., tuple[State, Numbers]],
        shared: Learner | KnownProblem,
        *,
        users: Sequence[SimulatedUsers],
        keys: Sequence[RunKeys],
        states: Sequence[State],
        outcomes: T,
        unpack: Callable[[Floats], T],
        batch: int,
    ) -> None:
        self._shared, self._batch = shared, batch
        self.structure = jax.tree.structure(shared)  # the same for runners with one program
        self.groups = range(-(-len(keys) // batch))
        same_users = batch > 1 and users[0] is users[-1]  # which are then not stacked
        self._users = users if same_users else self._grouped(users)
        self._keys, self._states = self._grouped(keys), list(self._grouped(states))
        self._function = function if batch == 1 else _batched(function, same_users)
        self._derive = streams_of_chunk if batch == 1 else _STREAMS_OF_BATCH
        self.outcomes, self._unpack = outcomes, unpack
        self.done = [0 for _ in self.groups]  # the episodes that each group has played
        self.seconds = self.compile_seconds = 0.0

    def compile(self) -> None:
        """Get the program ready, compiling it unless these shapes have been compiled before."""
        streams = np.zeros((*np.shape(self._keys[0].run), CHUNK, STREAMS, 2), np.uint32)
        program = compiled(
            self._function, self._shared, self._users[0], streams, self._states[0], 0, 0
        )
        self._program = functools.partial(program, jax.tree.leaves(self._shared))
        self._streams = compiled(self._derive, self._keys[0], 0)

    def advance(self, group: int, end: int) -> None:
        """Play a group's next chunk of episodes, but not past `end`. Groups may go in parallel."""
        count = min(CHUNK, end - (done := self.done[group]))
        users, streams = self._users[group], self._streams(self._keys[group], done)
        self._states[group], packed = self._program(
            users, streams, self._states[group], done, count
        )

        def store(kept: Numbers, new: Floats) -> None:
            place = kept[group * self._batch : (group + 1) * self._batch, done : done + count]
            place[:] = new[: len(place)]

        rows = np.asarray(packed).reshape(self._batch, CHUNK, -1)[:, :count]
        jax.tree.map(store, self.outcomes, self._unpack(rows))
        self.done[group] += count

    def state_of_first_run(self) -> State:
        """Return what run 0 has learned so far."""
        state = self._states[0]
        return state if self._batch == 1 else jax.tree.map(lambda x: x[0], state)

    def _grouped(self, each: Sequence[State]) -> Sequence[State]:
        return each if self._batch == 1 else [self._group(each, n) for n in self.groups]

    def _group(self, each: Sequence[State], number: int) -> State:
        """Return a group's part, stacked. The last group repeats its last run to fill up."""
        some = [each[min(number * self._batch + n, len(each) - 1)] for n in range(self._batch)]
        if some[0] is some[-1]:
            return jax.tree.map(
                lambda x: jnp.broadcast_to(x, (self._batch, *jnp.shape(x))), some[0]
            )
        return jax.device_put(jax.tree.map(_stack, *some))


def _stack(*leaves: Numbers) -> Numbers:
    stacked = np.stack([key_bits(leaf) for leaf in leaves])
    return with_key_type(stacked, leaves[0])


@functools.cache
def _batched(function: Callable[..., T], same_users: bool) -> Callable[..., T]:
    return jax.vmap(function, (None, None if same_users else 0, 0, 0, None, None))


class Listener(NamedTuple):
    """Someone who waits for the first results, and has other work to get done meanwhile."""

    finished: Callable[[], None]  # called whenever a runner may have played all its episodes
    meanwhile: Callable[[], object]  # for the first core that has nothing left to compile


def play_all(
    runners: Mapping[str, Runner[Any]], episodes: int, progress: bool, listener: Listener | None
) -> int:
    """Compile and play the runners in order, and return how many episodes all have finished.

    That is fewer than `episodes` after Ctrl-C. With none finished, the interrupt is raised.
    """
    groups, count = len(next(iter(runners.values())).groups), _FIRST_ROUND
    longest = max(_ROUND_SECONDS, _CALL_SECONDS * len(runners) * groups)
    most_growth = _MOST_GROWTH * longest / _ROUND_SECONDS

    def done() -> int:
        return min(min(runner.done) for runner in runners.values())

    try:
        with ONE_BLAS_THREAD if groups > 1 else nullcontext(), jax_workers() as pool:
            _compile_all(pool, runners, episodes, progress, listener)
            with tqdm(total=episodes, desc="episodes", unit="", disable=not progress) as bar:
                bar.update(done())
                while (start := done()) < episodes:
                    end, round_seconds = min(start + count, episodes), 0.0
                    for runner in runners.values():
                        began = time.perf_counter()
                        played = _play_round(pool, runner, end)
                        deque(_bar_if_slow(played, groups, "this round", progress), maxlen=0)
                        runner.seconds += (seconds := time.perf_counter() - began)
                        round_seconds += seconds
                        if listener:
                            listener.finished()
                    bar.update(done() - start)
                    count = int(count * np.clip(longest / round_seconds, 1, most_growth))
    except KeyboardInterrupt:
        if done() == 0:
            raise
    return done()


def _bar_if_slow(runs: Iterator[T], total: int, title: str, progress: bool) -> Iterable[T]:
    """Return the runs, with a progress bar that appears only if they take seconds."""
    if not progress:
        return runs
    return tqdm(runs, title, total, leave=False, unit="run", delay=2 * _ROUND_SECONDS)


def _play_round(pool: Executor, runner: Runner[Any], end: int) -> Iterator[int]:
    """Take every group to `end`, and yield it when it is there.

    A group queues again after each chunk, so that no core waits long for the last one.
    """
    new = (group for group in runner.groups if runner.done[group] < end)
    queue = deque[tuple[int, Future[None]]]()

    def submit(groups: Iterable[int]) -> None:
        queue.extend((group, pool.submit(runner.advance, group, end)) for group in groups)

    submit(islice(new, 32 * cores()))
    while queue:
        group, future = queue.popleft()
        result_of(future)
        if runner.done[group] < end:
            submit([group])
        else:
            submit(islice(new, 1))
            yield group


def _compile_all(
    pool: Executor,
    runners: Mapping[str, Runner[Any]],
    episodes: int,
    progress: bool,
    listener: Listener | None,
) -> None:
    """Compile on all cores, and get the listener's other work done among the programs.

    For a listener, each core plays what it has compiled for up to a round, so that a short job's
    first results need not wait for the last program. Times are divided among the cores.
    """
    begun, ready = set[str](), set[str]()

    def compile_and_play(name: str) -> None:
        runner, began = runners[name], time.perf_counter()
        begun.add(name)
        runner.compile()
        ready.add(name)
        runner.compile_seconds = (time.perf_counter() - began) / min(cores(), len(runners))
        if listener:
            _play_ahead(runner, episodes, lambda: len(ready) < len(runners))

    # A runner that shares an earlier one's program goes last, so that no core waits for that.
    firsts: dict[object, str] = {}
    for name, runner in runners.items():
        firsts.setdefault(runner.structure, name)
    later = [name for name, runner in runners.items() if firsts[runner.structure] != name]
    pending = {pool.submit(compile_and_play, name) for name in firsts.values()}
    if listener:
        pool.submit(listener.meanwhile)  # which only saves time, so its errors can wait
    pending |= {pool.submit(compile_and_play, name) for name in later}
    shown: list[str] = []
    with tqdm(desc="compiling", total=len(runners), leave=False, disable=not progress) as bar:
        while pending:
            ended, pending = wait(pending, WAIT_SECONDS, FIRST_COMPLETED)
            for future in ended:
                future.result()
                bar.update()
            names = [shortened(name, 30) for name in runners if name in begun - ready]
            if names and names != shown:  # each drawing is a line in a log
                bar.set_description(f"compiling {', '.join(names[:3])}")
                shown = names
            if ended and listener:
                listener.finished()


def _play_ahead(runner: Runner[Any], episodes: int, wanted: Callable[[], bool]) -> None:
    """Play in this thread while that is `wanted`, for about a round at most."""
    began, count = time.perf_counter(), _FIRST_ROUND
    for group in runner.groups:
        while runner.done[group] < episodes:
            if (now := time.perf_counter()) - began > _ROUND_SECONDS or not wanted():
                return
            runner.advance(group, min(runner.done[group] + count, episodes))
            seconds = time.perf_counter() - now
            runner.seconds += seconds / min(cores(), len(runner.groups))
            count = min(int(count * np.clip(_ROUND_SECONDS / seconds, 1, _MOST_GROWTH)), CHUNK)
