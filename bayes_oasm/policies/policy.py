"""What every policy is made of, and the schedules that its index may follow."""

import abc
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from bayes_oasm.features import AnyTransform, check_transform
from bayes_oasm.observations import Log
from bayes_oasm.protocols import Belief, Index, Inference, Setup, Step
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import instance_hint
from bayes_oasm.runtime.component import Component, evolve, is_user_component
from bayes_oasm.runtime.tracing import MissingCode, UserFunction, require_code

AnyIndex = Index | Callable[[Belief, Step], Array]
Schedule = Callable[[Array, Array], Array]  # of t and k


@dataclass(frozen=True)
class BasePolicy(Component, abc.ABC):
    """An inference and an index, on features that a transform may change."""

    if TYPE_CHECKING:  # a subclass has each of these as a setting, or keeps the value below

        @property
        def inference(self) -> Inference: ...
        @property
        def transform(self) -> AnyTransform: ...
        @property
        def refit(self) -> str: ...
        @property
        def scores(self) -> bool: ...
    else:
        transform, refit, scores = None, "episode", False

    summaries = False  # whether the index is known to ask for a mean, a spread or a quantile
    # It is no setting, but as a field it stays with a copy that has other settings.
    _log: Log | None = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        check_transform(self.transform)
        checks.choice("refit", self.refit, ("episode", "pick"))

    @abc.abstractmethod
    def make_index(self, setup: Setup, episodes: range) -> AnyIndex:
        """Return the index, with any schedule in it evaluated at those episodes."""

    @property
    def starting_log(self) -> Log | None:
        """The log that it learns before its first episode, which `warm_start` gives it."""
        return self._log

    def starting_from(self, log: Log | None) -> Self:
        """Return a copy that starts from that log."""
        return self if log is self._log else evolve(self, _log=log)

    @property
    def init_depends_on_run(self) -> bool:
        """Whether a part of it may draw its first state from the run's key."""
        return is_user_component(self.inference) or isinstance(getattr(self, "index", None), Index)

    @property
    def traces_user_code(self) -> bool:
        """Whether a user's function or object is part of the compiled policy."""
        parts = self.transform, getattr(self.inference, "model", None)
        return any(map(callable, parts)) or is_user_component(self.inference)


@dataclass(frozen=True)
class Policy(BasePolicy):
    """Any inference, with an index of your own.

    Parameters
    ----------
    inference : Laplace, NUTS, SVI, Hierarchical, Ridge, Counts or an Inference of your own
    index : function of (belief, step), or an Index
        Plain JAX. It returns a number for each item, which the greedy step uses in place of the
        item's chance. `check_index` tries one out.
    transform : AdaptiveFeatures, Interactions or a function of (features, seen), optional
        Gives the features that the model sees, before every pick.
    refit : "episode" or "pick"
        When the inference is updated: before each episode as in the paper, or before each pick.
    scores : bool
        Whether the index returns what the greedy step maximises, and not a stand-in for the chance.
    """

    inference: Inference
    index: AnyIndex
    transform: AnyTransform = None
    _: KW_ONLY
    refit: str = "episode"
    scores: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(scores=checks.flag("scores", self.scores))
        if not isinstance(self.inference, Inference | MissingCode):
            raise ValueError(
                "inference must be bo.Laplace(), bo.NUTS(), bo.SVI(), bo.Hierarchical(), "
                "bo.Ridge(), bo.Counts() or a bo.Inference of your own, not "
                f"{instance_hint(self.inference)}"
            )
        stateful = isinstance(self.index, Index)
        checks.function(
            "index", self.index, "(state, belief, step)" if stateful else "(belief, step)"
        )

    def make_index(self, setup: Setup, episodes: range) -> AnyIndex:
        index = self.index
        return evolve(index) if isinstance(index, Index) else UserFunction("index", index)

    @property
    def traces_user_code(self) -> bool:
        return True


def check_policy(name: str, value: object) -> None:
    """Require a policy."""
    if not isinstance(value, BasePolicy):
        raise ValueError(
            f"{name} must be a policy, such as bo.LinOASM() or bo.Thompson(bo.Laplace()), "
            f"not {instance_hint(value)}"
        )


def constant(value: float) -> Schedule:
    """Return the schedule that is always `value`."""
    return Partial(_constant, value)


def tabulated(
    name: str, function: Callable[..., object], episodes: range, picks: int | None, **bounds: Any
) -> Schedule:
    """Evaluate a user's function of t, or of (t, k), at those episodes, and check every value.

    The compiled loop gets only the values. So the function may be plain Python, a bad value
    is found before any work, and a change to a global that it reads is never missed.
    """
    require_code(function)
    sizes = (len(episodes),) if picks is None else (len(episodes), picks)
    grid = np.indices(sizes).reshape(len(sizes), -1) + 1
    grid[0] += episodes.start - 1
    try:
        values = np.asarray(jax.vmap(function)(*grid.astype(float))).tolist()
    except Exception:  # It is not JAX code, or it is broken: the plain calls will tell.
        values = [_evaluate(name, function, point) for point in grid.T.tolist()]
    for point, value in zip(grid.T.tolist(), values, strict=True):
        checks.number(_call(name, point), value, **bounds)
    return Partial(_look_up, np.array(values, dtype=float).reshape(sizes[0], -1), episodes.start)


def _evaluate(name: str, function: Callable[..., object], point: list[int]) -> object:
    try:
        return function(*point)
    except Exception as error:
        raise ValueError(f"{_call(name, point)} raised {type(error).__name__}: {error}") from error


def _call(name: str, point: list[int]) -> str:
    return f"{name}({', '.join(f'{s}={n}' for s, n in zip('tk', point, strict=False))})"


def _constant(value: Array, episode: Array, pick: Array) -> Array:
    return value


def _look_up(table: Array, first: Array, episode: Array, pick: Array) -> Array:
    return table[episode - first, pick - 1 if table.shape[1] > 1 else 0]
