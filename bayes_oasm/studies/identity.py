"""What decides a cell's result, as digests."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro
import scipy.sparse
from jax import Array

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
from bayes_oasm.states import LogisticWorld, PriorStates
from bayes_oasm.storage import describe

_CODE = b"code"
# Classes whose results have changed within this version, so that their earlier cells are stale.
_REVISED = {"Hierarchical": "Hierarchical, revision 2"}
_NEWER_DEFAULTS = {"refit": "episode", "scores": False}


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


class Traces(NamedTuple):
    """The traces of a cell's problem and policy. One without users' code needs none."""

    problem: Trace | None
    policy: Trace | None


def versions() -> dict[str, str]:
    """Return the versions that results depend on."""
    return {"bayes-oasm": __version__, "jax": jax.__version__, "numpyro": numpyro.__version__}


def content(value: Any) -> Content:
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
        return _trace(
            prepared, Sum(ones, 0.0), users, [(one.inference, one.index) for one in states]
        )


@float64()
def check_fit(problem: Problem, policy: BasePolicy, episodes: int) -> None:
    """Raise what `compare` would of a built-in policy that does not suit the problem."""
    _prepared(problem, policy, episodes)


def _on_cpu() -> Any:
    """Let a client and a worker with different devices round alike, if JAX may use the CPU."""
    try:
        return jax.default_device(jax.devices("cpu")[0])
    except RuntimeError:
        return nullcontext()


def _prepared(problem: Problem, policy: BasePolicy, episodes: int) -> Prepared:
    return prepare(policy, setup_of(problem, episodes), range(1, episodes + 1))


def _trace(
    prepared: Prepared, objective: ObjectiveSteps, users: SimulatedUsers, more: Any
) -> Trace:
    given = Learner(prepared.known_problem(objective), prepared.policy), users
    keys = RunKeys.from_seed(0, 0)
    state = prepared.init_state(keys, (prepared.setup.horizon or 0) * prepared.setup.budget)
    program = fingerprint(_episode, *given, keys, state, np.int64(1))
    arrays = [np.asarray(key_bits(leaf)) for leaf in jax.tree.leaves((given, more))]
    return Trace(program, content(arrays).digest, [_sums(array) for array in arrays])


def _episode(
    simulation: Learner, users: SimulatedUsers, keys: RunKeys, state: PolicyState, episode: Array
) -> Any:
    own = keys.episode(episode, simulation.problem.budget)
    user = users.user(episode, own.user)
    oracle = users.states.oracle(users.world, user, _any_seen(simulation, user))
    return simulate_episode(simulation, users, state, episode, own), oracle


def _any_seen(simulation: Learner, user: User) -> Seen:
    picked, hit = jax.random.bernoulli(user.key, shape=(2, simulation.problem.features_t.shape[1]))
    return Seen(picked, picked & hit, user.context)


def _parts(value: Any) -> Iterator[Any]:
    """Yield bytes that tell any two values apart."""
    kind = type(value)
    if isinstance(value, np.ndarray) and value.dtype != object:
        yield f"array {value.dtype.str} {value.shape}".encode()
        yield np.ascontiguousarray(value).reshape(-1).view(np.uint8)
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
    elif kind.__module__.startswith("bayes_oasm.") and isinstance(
        state := value.__getstate__() or {}, Mapping
    ):
        kept = {name: x for name, x in state.items() if _decides_results(name, x)}
        yield from _parts([_REVISED.get(kind.__name__, kind.__name__), kept])
    else:
        yield _CODE
        yield name_of(value).encode()
        if isinstance(value, Component):  # its settings are saved with the results
            yield json.dumps(describe(value)).encode()


def _decides_results(name: str, value: Any) -> bool:
    # A description may name a path, and moving a study changes no result. Settings that were added
    # later count only where they are set, so that older cells stay valid.
    is_newer_default = name in _NEWER_DEFAULTS and value == _NEWER_DEFAULTS[name]
    return name != "_description" and not is_newer_default


def _sums(array: Any) -> tuple[float, float]:
    """Return a weighted sum of the array, and the size against which its rounding is judged."""
    values = np.clip(np.nan_to_num(array.astype(float).ravel()), -1e150, 1e150)
    return float(values @ np.cos(np.arange(values.size))), float(np.abs(values).sum())
