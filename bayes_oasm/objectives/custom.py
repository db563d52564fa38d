"""Users' own objectives: a value function, or an object that keeps a memory."""

from collections.abc import Callable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_oasm.objectives.base import BaseObjective
from bayes_oasm.protocols import ObjectiveSteps, State
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Labels
from bayes_oasm.runtime.component import evolve, overrides, pytree, static, widened
from bayes_oasm.runtime.purity import require_pure
from bayes_oasm.runtime.tracing import MissingCode, UserFunction, name_of

_METHODS = ("start", "gains", "add", "value")
_MOST_CELLS = 2**22  # of the candidate sets that are evaluated at once
_Memory = tuple[Array, Array]  # picked, hit


class _Own(BaseObjective):
    """An objective made of a user's code, which sees the items in the features' order."""

    def __init__(self, code: Any) -> None:
        self._code = code

    def __repr__(self) -> str:
        return f"Objective({name_of(self._code)})"

    def for_items(self, count: int, items: Labels | None) -> Self:
        return evolve(self, _count=count)

    @property
    def code(self) -> Any:
        """The user's function or object. After a load it may be `MissingCode`."""
        return self._code

    def check_code(self) -> None:
        def one_pick(steps: ObjectiveSteps, item: Array, hit: Array) -> object:
            memory = steps.add(steps.start(), item, hit)
            return steps.gains(memory), steps.value(memory)

        function = UserFunction("objective", self._code)
        require_pure(function, one_pick, self.steps, np.int32(0), np.True_)


class Objective(_Own):
    """An objective from a value function, at one evaluation per item and state for each pick.

    For a faster one, pass any object with `start()`, `gains(memory)`, `add(memory, item, state)`
    and `value(memory)` as the objective. `check_objective` tests either kind.

    Parameters
    ----------
    value : function of (picked, hit)
        Plain JAX. It takes two boolean arrays of shape (items,), and returns f(A, state). Only
        picked items are hits.
    """

    def __init__(self, value: Callable[[Array, Array], Array]) -> None:
        super().__init__(checks.function("value", value, "(picked, hit)"))

    @property
    def steps(self) -> ObjectiveSteps:
        return ByValue(UserFunction("objective", self._code), self._count or 0)


class Stepwise(_Own):
    """A user's object with the four methods."""

    @property
    def steps(self) -> ObjectiveSteps:
        methods = {
            name: UserFunction.from_method("objective", self._code, name) for name in _METHODS
        }
        return ByMemory(methods, self._count or 0)


def objective_of(given: object, count: int, items: Labels | None) -> BaseObjective:
    """Return what a user passed as an objective, for items with these labels."""
    # A built-in one's compiled steps would not see the methods of a user's subclass.
    if isinstance(given, BaseObjective) and not overrides(given, _METHODS):
        return given.for_items(count, items)
    lacking = [name for name in _METHODS if not callable(getattr(given, name, None))]
    if not lacking and not isinstance(given, type):
        return Stepwise(given).for_items(count, items)
    if isinstance(given, type):
        advice = f"Pass an instance, {given.__name__}(...)"
    elif callable(given):
        advice = "Wrap a value function in bo.Objective"
    else:
        advice = f"An object of your own needs the methods {', '.join(lacking)}"
    raise ValueError(
        f"objective must be a bo.Coverage or another objective, not {type(given).__name__}. "
        f"{advice}"
    )


def code_of(objective: BaseObjective) -> Any:
    """Return the user's code in an objective, or None. After a load it may be `MissingCode`."""
    return objective.code if isinstance(objective, _Own) else None


def missing_objective(name: str, count: int) -> BaseObjective:
    """Return what stands for a user's objective in a file."""
    return Objective(MissingCode(name)).for_items(count, None)


@pytree
class ByValue:
    """Gains from one evaluation of a value function for each item and state."""

    function: UserFunction
    items: int = static()

    def start(self) -> _Memory:
        return jnp.zeros(self.items, bool), jnp.zeros(self.items, bool)

    def gains(self, memory: _Memory) -> tuple[Array, Array]:
        def either(item: Array) -> tuple[Array, Array]:
            hit, miss = (self.value(self.add(memory, item, jnp.array(x))) for x in (True, False))
            return hit, miss

        batch = min(max(_MOST_CELLS // self.items, 1), self.items)
        hit, miss = lax.map(either, jnp.arange(self.items), batch_size=batch)
        now = self.value(memory)
        return hit - now, miss - now

    def add(self, memory: _Memory, item: Array, hit: Array) -> _Memory:
        (picked, hits), own = memory, jnp.arange(self.items) == item
        return picked | own, hits | (own & hit)

    def value(self, memory: _Memory) -> Array:
        return self.function.numbers(self.function(*memory), (), "one number")


@pytree
class ByMemory:
    """An object's four methods, with what they return checked."""

    methods: dict[str, UserFunction]
    items: int = static()

    def start(self) -> State:
        return widened(self.methods["start"]())

    def gains(self, memory: State) -> tuple[Array, Array]:
        method = self.methods["gains"]
        hit, miss = method.numbers(method(memory), (2, self.items), "(hit, miss), a gain per item")
        return hit, miss

    def add(self, memory: State, item: Array, hit: Array) -> State:
        method = self.methods["add"]
        after = method(memory, item, hit)
        method.require_like(memory, after, "a memory like that of start()")
        return widened(after)

    def value(self, memory: State) -> Array:
        method = self.methods["value"]
        return method.numbers(method(memory), (), "one number")
