"""What decides a cell's result, as digests."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro
import scipy.sparse

from bayes_oasm._base.compile import fingerprint, float64
from bayes_oasm._base.random import RunKeys
from bayes_oasm._base.user_code import name_of
from bayes_oasm._episode.loop import Crowd, run_episode
from bayes_oasm._episode.play import Learner, Task
from bayes_oasm._episode.stage import Stage
from bayes_oasm._features.view import View
from bayes_oasm._objectives.protocol import Engine
from bayes_oasm._objectives.top import Sum
from bayes_oasm._policies import OASM, BasePolicy
from bayes_oasm._problem import Problem
from bayes_oasm._states.worlds import IndependentWorld, World
from bayes_oasm._version import __version__

_CODE = b"code"


class Content(NamedTuple):
    """A digest of an object's arrays and settings, which says nothing of users' code in it."""

    digest: str
    has_code: bool


class Trace(NamedTuple):
    """What a policy or a problem with users' code in it comes to, in one episode's program."""

    program: str | None  # None if it calls back into Python
    arrays: str  # some functions, such as rho, are in the program only as tables
    sums: list[tuple[float, float]]

    def matches(self, other: "Trace") -> bool:
        """Tell whether another machine's trace is this one, but for its rounding."""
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
def problem_trace(problem: Problem) -> Trace:
    """Return what the code in an objective or in states comes to."""
    with _on_cpu():
        stage, keys = _stage(problem, OASM(), 1), [RunKeys.of(0, 0)]
        world = problem.states._truths(problem._scene, keys)[0].world
        return _trace(stage, problem._objective._engine, OASM()._learner(stage), world)


@float64()
def policy_trace(problem: Problem, policy: BasePolicy, episodes: int) -> Trace:
    """Return what the code in a policy comes to on the problem's features.

    The objective is left out. It travels apart, and a constant that the two share would be one in
    the client's trace and two in a worker's.
    """
    with _on_cpu():
        stage, ones = _stage(problem, policy, episodes), np.ones(len(problem.features))
        return _trace(stage, Sum(ones, 0.0), policy._learner(stage), IndependentWorld(ones, 1))


@float64()
def check_fit(problem: Problem, policy: BasePolicy, episodes: int) -> None:
    """Raise what `compare` would of a built-in policy that does not suit the problem."""
    policy._learner(_stage(problem, policy, episodes))


def _on_cpu() -> Any:
    """Let a client and a worker with different devices trace alike."""
    return jax.default_device(jax.devices("cpu")[0])


def _stage(problem: Problem, policy: BasePolicy, episodes: int) -> Stage:
    context = None if problem.contexts is None else problem.contexts[0]
    view = View.of(policy._transform, problem.features, problem.budget, context)
    return Stage(view, problem.budget, context, range(1, episodes + 1), episodes)


def _trace(stage: Stage, objective: Engine, learner: Learner, world: World) -> Trace:
    contexts = None if stage.context is None else stage.context[None]
    given, first = (stage.task(objective), learner, Crowd(world, contexts)), np.int64(1)
    knowledge = stage.ignorance(learner.inference, len(stage.episodes) * stage.budget)
    program = fingerprint(_episode, *given, RunKeys.of(0, 0), knowledge, first)
    arrays = [np.asarray(leaf) for leaf in jax.tree.leaves(given)]
    return Trace(program, content(arrays).digest, [_sums(array) for array in arrays])


def _episode(task: Task, learner: Learner, crowd: Crowd, keys: RunKeys, *state: Any) -> Any:
    knowledge, episode = state
    own = keys.episode(episode, task.budget)
    return run_episode(task, learner, crowd, own, knowledge, episode, alone=False)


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
        # A description may name a path, and moving a study changes no result.
        yield from _parts([kind.__name__, {k: x for k, x in state.items() if k != "_description"}])
    else:
        yield _CODE
        yield name_of(value).encode()


def _sums(array: Any) -> tuple[float, float]:
    """Return a weighted sum of the array, and the size against which its rounding is judged."""
    values = np.clip(np.nan_to_num(array.astype(float).ravel()), -1e150, 1e150)
    return float(values @ np.cos(np.arange(values.size))), float(np.abs(values).sum())
