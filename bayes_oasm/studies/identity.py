"""A study's cells, and the key of each: a digest of all that decides its result."""

import functools
import hashlib
import itertools
import json
import math
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro
import scipy.sparse
from jax import Array
from tqdm import tqdm

from bayes_oasm.algorithm import Learner, PolicyState
from bayes_oasm.objectives.graded import Sum
from bayes_oasm.policies.baselines import OASM
from bayes_oasm.policies.policy import BasePolicy
from bayes_oasm.policies.prepare import Prepared, prepare
from bayes_oasm.problem import Problem, objective_in, setup_of
from bayes_oasm.protocols import ObjectiveSteps, Seen, User
from bayes_oasm.runtime.compiler import fingerprint, float64
from bayes_oasm.runtime.component import Component, key_bits
from bayes_oasm.runtime.random import RunKeys
from bayes_oasm.runtime.tracing import name_of
from bayes_oasm.runtime.version import __version__
from bayes_oasm.simulation.loop import SimulatedUsers, simulate_episode, users_of_runs
from bayes_oasm.simulation.runner import ComparisonSize
from bayes_oasm.states import LogisticWorld, PriorStates
from bayes_oasm.storage import describe
from bayes_oasm.studies.names import resolve
from bayes_oasm.studies.sources import Sources
from bayes_oasm.studies.study import Point, Study, located, place_in, problem_maker, trial_policy

_CODE = b"code"
_MOST_CELLS = 100_000


class Content(NamedTuple):
    """A digest of an object's arrays and settings, which says nothing of users' code in it."""

    digest: str
    has_code: bool


class Trace(NamedTuple):
    """A fingerprint of user code: hashes of the traced episode and of its input arrays.

    A saved result is reused only while the fingerprint matches.
    """

    program: str | None  # None if it calls back into Python
    arrays: str  # some functions, such as rho, are in the program only as tables
    sums: list[tuple[float, float]]

    def matches(self, other: "Trace") -> bool:
        """Tell whether another machine's trace is this one, except for its rounding."""
        if (self.program, len(self.sums)) != (other.program, len(other.sums)):
            return False
        (mine, sizes), theirs = np.transpose(self.sums), np.transpose(other.sums)[0]
        return self.arrays == other.arrays or bool((abs(mine - theirs) <= 1e-12 * sizes).all())


class Pair(NamedTuple):
    """One problem and one policy, as the study names them and as objects."""

    problem_point: Point
    policy_point: Point
    problem: Problem
    policy: BasePolicy
    arguments: dict[str, object]  # the options that went to a user's functions

    def __str__(self) -> str:
        return f"{self.policy_point} on {self.problem_point}"


class Cell(NamedTuple):
    """One call of `compare`. Cells with the same key have the same result."""

    key: str
    pair: Pair
    episodes: int
    runs: int
    seed: int
    problem_trace: Trace | None  # a problem or a policy without users' code needs none
    policy_trace: Trace | None

    @property
    def reusable(self) -> bool:
        """Whether the key tells all that the result depends on."""
        return all(trace.program for trace in (self.problem_trace, self.policy_trace) if trace)

    def __str__(self) -> str:
        return f"{self.pair}, {self.episodes} episodes, seed {self.seed}"


def plan(study: Study, progress: bool) -> list[Cell]:
    """Return the cells by problem, policy, episodes and seed. The quick checks come first."""
    _check_size(study)
    sources = Sources(study.folder)
    problems = [point for entry in study.problems for point in entry.points()]
    policies = [point for entry in study.policies for point in entry.points()]
    for point in policies:
        trial_policy(point, sources)
    makers = {point: problem_maker(point, sources, study.folder) for point in problems}

    def pairs() -> Iterator[Pair]:
        for problem_point, make in makers.items():
            with located(problem_point.entry.place):
                problem = make()
            for point in policies:
                with located(f"{point.entry.place}, on {problem_point}"):
                    made = resolve(point.entry.kind, point.options, problem, sources=sources)
                yield Pair(problem_point, point, problem, made.policy, made.arguments)

    count = len(problems) * len(policies)
    with tqdm(pairs(), desc="checking", total=count, leave=False, disable=not progress) as checked:
        return list(cells_of(study, checked))


def replanned(study: Study, cell: Cell) -> list[Cell]:
    """Return that cell with the study's runs, once for each of its seeds."""
    return list(cells_of(replace(study, episodes=[cell.episodes]), [cell.pair]))


def _check_size(study: Study) -> None:
    problems, policies = (
        sum(math.prod(map(len, entry.values.values())) for entry in entries)
        for entries in (study.problems, study.policies)
    )
    if (count := problems * policies * len(study.episodes) * len(study.seeds)) > _MOST_CELLS:
        with located(place_in(study.path)):
            raise ValueError(f"the grid has {count:,} cells, and a sweep takes {_MOST_CELLS:,}")


def cells_of(study: Study, pairs: Iterable[Pair]) -> Iterator[Cell]:
    """Yield the pairs' cells. A problem is hashed and traced once for all its policies."""
    point = None
    for pair in pairs:
        if pair.problem_point is not point:
            point, problem, traces = pair.problem_point, content(pair.problem), {}
            if problem.has_code:
                with located(point.entry.place):
                    traces = {
                        (episodes, seed): problem_trace(pair.problem, episodes, study.runs, seed)
                        for episodes, seed in itertools.product(study.episodes, study.seeds)
                    }
        with located(f"{pair.policy_point.entry.place}, on {point}"):
            yield from _cells_of_pair(study, pair, problem.digest, traces)


def _cells_of_pair(
    study: Study, pair: Pair, problem_digest: str, problem_traces: dict[tuple[int, int], Trace]
) -> Iterator[Cell]:
    policy, runs, (items, width) = content(pair.policy), study.runs, pair.problem.features.shape
    for episodes in study.episodes:
        ComparisonSize(items, width, pair.problem.budget, episodes, runs, 1).require_memory()
        if not policy.has_code:
            _require_fit(pair.problem, pair.policy, episodes)
        of_policy = None
        for seed in study.seeds:
            if policy.has_code and (of_policy is None or pair.policy.init_depends_on_run):
                of_policy = policy_trace(pair.problem, pair.policy, episodes, runs, seed)
            of_problem = problem_traces.get((episodes, seed))
            # Code that no trace shows is told apart by its place in the study.
            code = [t and [t.program or str(pair), t.arrays] for t in (of_problem, of_policy)]
            parts = [versions(), problem_digest, policy.digest, pair.arguments, code]
            key = content([*parts, episodes, runs, seed]).digest[:24]
            yield Cell(key, pair, episodes, runs, seed, of_problem, of_policy)


# Digests and traces


def versions() -> dict[str, str]:
    """Return the versions that results depend on."""
    return {"bayes-oasm": __version__, "jax": jax.__version__, "numpyro": numpyro.__version__}


def content(value: object) -> Content:
    """Return the digest of arrays, plain values and the package's own objects, at any depth."""
    digest, has_code = hashlib.sha256(), False
    for part in _parts(value):
        has_code |= part is _CODE
        digest.update(hashlib.sha256(part).digest())
    return Content(digest.hexdigest(), has_code)


@float64()
def problem_trace(problem: Problem, episodes: int, runs: int, seed: int) -> Trace:
    """Return the fingerprint of the code in an objective or in states, with each run's world."""
    with _on_cpu():
        keys = [RunKeys.from_seed(seed, run) for run in range(runs)]
        users, objective = users_of_runs(problem, keys, episodes), objective_in(problem)
        objective.check_code()
        worlds = [one.world for one in users[1:] if one is not users[0]]
        return _trace(_prepared(problem, OASM(), episodes), objective.steps, users[0], worlds)


@float64()
def policy_trace(
    problem: Problem, policy: BasePolicy, episodes: int, runs: int, seed: int
) -> Trace:
    """Return the fingerprint of the code in a policy, with each run's first state.

    The objective is left out. It travels apart, and a constant that the two share would be one in
    the client's trace and two in a worker's.
    """
    with _on_cpu():
        prepared, ones = _prepared(problem, policy, episodes), np.ones(len(problem.features))
        users = SimulatedUsers(PriorStates(), LogisticWorld(ones, None), prepared.setup.contexts)
        states = prepared.init_states([RunKeys.from_seed(seed, run) for run in range(runs)], 0)
        starts = [(state.inference, state.index) for state in states]
        return _trace(prepared, Sum(ones, 0.0), users, starts)


@float64()
def _require_fit(problem: Problem, policy: BasePolicy, episodes: int) -> None:
    """Raise what `compare` would of a built-in policy that does not suit the problem."""
    _prepared(problem, policy, episodes)


def _on_cpu() -> AbstractContextManager[object]:
    """Let a client and a worker with different devices round alike, if JAX may use the CPU."""
    try:
        return jax.default_device(jax.devices("cpu")[0])
    except RuntimeError:
        return nullcontext()


def _prepared(problem: Problem, policy: BasePolicy, episodes: int) -> Prepared:
    return prepare(policy, setup_of(problem, episodes), range(1, episodes + 1))


def _trace(
    prepared: Prepared, objective: ObjectiveSteps, users: SimulatedUsers, of_runs: object
) -> Trace:
    """Trace one episode. `of_runs` holds the arrays that differ between runs."""
    learner = Learner(prepared.known_problem(objective), prepared.policy)
    keys = RunKeys.from_seed(0, 0)
    state = prepared.init_state(keys, (prepared.setup.horizon or 0) * prepared.setup.budget)
    program = fingerprint(_episode, learner, users, keys, state, np.int64(1))
    arrays = [np.asarray(key_bits(leaf)) for leaf in jax.tree.leaves((learner, users, of_runs))]
    return Trace(program, content(arrays).digest, [_sums(array) for array in arrays])


def _episode(
    learner: Learner, users: SimulatedUsers, keys: RunKeys, state: PolicyState, episode: Array
) -> object:
    own = keys.episode(episode, learner.problem.budget)
    user = users.user(episode, own.user)
    oracle = users.states.oracle(users.world, user, _any_seen(learner, user))
    return simulate_episode(learner, users, state, episode, own), oracle


def _any_seen(learner: Learner, user: User) -> Seen:
    picked, hit = jax.random.bernoulli(user.key, shape=(2, learner.problem.features_t.shape[1]))
    return Seen(picked, picked & hit, user.context, skipped=hit & ~picked)


def _parts(value: Any) -> Iterator[bytes | memoryview]:
    """Yield bytes that tell any two values apart."""
    kind = type(value)
    is_ours = kind.__module__.startswith("bayes_oasm.")
    if isinstance(value, np.ndarray) and value.dtype != object:
        yield f"array {value.dtype.str} {value.shape}".encode()
        yield np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
    elif isinstance(value, np.ndarray | np.generic):
        yield from _parts(value.tolist())
    elif scipy.sparse.issparse(value):
        rows = scipy.sparse.csr_array(value)
        yield from _parts([rows.shape, rows.indptr, rows.indices, rows.data])
    elif value is None or kind in (bool, int, float, str):
        yield repr(value).encode()
    elif kind is dict:
        yield from _parts(sorted(value.items()))
    elif kind in (list, tuple):
        yield f"list {len(value)}".encode()
        for part in value:
            yield from _parts(part)
    elif is_ours and isinstance(value, tuple):
        yield from _parts([kind.__name__, list(value)])
    elif is_ours and hasattr(value, "__dict__"):
        kept = {name: x for name, x in vars(value).items() if _decides_results(kind, name)}
        yield from _parts([kind.__name__, kept])
    else:
        yield _CODE
        yield name_of(value).encode()
        if isinstance(value, Component):  # its settings are saved with the results
            yield json.dumps(describe(value)).encode()


def _decides_results(kind: type, attribute: str) -> bool:
    # A description may name a path, and moving a study changes no result.
    is_derived = isinstance(getattr(kind, attribute, None), functools.cached_property)
    return attribute != "_description" and not is_derived


def _sums(array: np.ndarray) -> tuple[float, float]:
    """Return a weighted sum of the array, and the size against which its rounding is judged."""
    values = np.clip(np.nan_to_num(array.astype(float).ravel()), -1e150, 1e150)
    return float(values @ np.cos(np.arange(values.size))), float(np.abs(values).sum())
