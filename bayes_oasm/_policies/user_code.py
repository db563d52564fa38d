"""Find the mistakes in a user's inference or index before the policy is compiled."""

from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayes_oasm._base.compile import TRACING
from bayes_oasm._base.component import Component, evolve, overrides
from bayes_oasm._base.jaxpr import jit_is_disabled, named_sizes
from bayes_oasm._base.purity import require_pure
from bayes_oasm._base.pytree import key_bits, widened
from bayes_oasm._base.random import EpisodeKeys, RunKeys
from bayes_oasm._base.user_code import ExplainedError, UserFunction, is_user_code, name_of
from bayes_oasm._base.warnings import NumericalWarning, warn
from bayes_oasm._inference.beliefs import DRAW, ModelBelief
from bayes_oasm._inference.model import Model
from bayes_oasm._inference.nuts import NUTS
from bayes_oasm._policies.policy import Policy
from bayes_oasm.algorithm import EpisodeInputs, KnownProblem, Picker, PolicyState, Progress
from bayes_oasm.observations import Batch
from bayes_oasm.protocols import (
    Belief,
    EpisodeRecord,
    Index,
    Inference,
    Setup,
    State,
    States,
    split_update,
)

_MOST_DRAWS = 4  # in an episode for each distinct one, before a warning
_AtPick = Callable[[Picker, Progress], Any]


def method_of(owner: Component, name: str) -> UserFunction:
    """Return a method of a user's object, which explains its own errors."""
    roles = {Inference: "inference", Index: "index", States: "states"}
    role = next(role for kind, role in roles.items() if isinstance(owner, kind))
    return UserFunction.from_method(role, owner, name)


def initial_state(owner: Inference | Index | States, setup: Setup, key: Array) -> State:
    """Return what `init` gives. A user's numbers are widened to the types of compiled code."""
    if not is_user_code(owner):
        return owner.init(setup, key)
    init = method_of(owner, "init")
    with TRACING:
        state = init(setup, key)
    try:
        return widened(state)
    except (TypeError, ValueError) as error:
        raise init.error(f"must return arrays, or tuples and dicts of them: {error}") from None


def require_repeatable_init(owner: Inference | Index | States, setup: Setup, key: Array) -> None:
    """Require that the key decides the first state, so that a run can be replayed from its seed."""
    first, second = (jax.tree.leaves(initial_state(owner, setup, key)) for _ in range(2))
    pairs = zip(map(key_bits, first), map(key_bits, second), strict=False)
    if not all(np.allclose(*pair, equal_nan=True) for pair in pairs):
        raise method_of(owner, "init").error(
            "gives another state each time, so no seed could reproduce a run. Draw from its key, "
            "with jax.random or with np.random.default_rng(jax.random.key_data(key).tolist())"
        )


class UserCodeCheck:
    """Traces each of the user's methods alone, so that an error can name the one at fault."""

    def __init__(
        self, policy: Policy, setup: Setup, problem: KnownProblem, state: PolicyState
    ) -> None:
        self._policy, self._setup, self._state = policy, setup, state
        # All are arguments, so that code which reads one never traces like code that reads another.
        key = RunKeys.from_seed(0, 0).of_seed()
        keys = EpisodeKeys(key, key, key, jnp.broadcast_to(key, (setup.budget,)), key, key)
        given: Any = np.int64(1), keys, setup.context
        inputs = EpisodeInputs(*given)
        self._arguments = problem, state, inputs, Picker(problem, policy, state, inputs).start()
        self.index_trace: Hashable = None  # what `require_pure` gave
        self._source = name_of(policy.inference)

    def run(self) -> Counter[str]:
        """Raise at the first mistake, and else count what the index asks of a set of draws."""
        inference, index, budget = self._policy.inference, self._policy.index, self._setup.budget
        items, hits, numbers = np.zeros(budget, np.int32), np.zeros(budget, bool), np.ones(budget)
        key = RunKeys.from_seed(0, 0).of_seed()
        if is_user_code(inference):
            require_repeatable_init(inference, self._setup, key)
            batch = Batch(self._setup.features[items], items, numbers, numbers)
            self._check_update(inference, "update", self._state.observations, key)
            self._check_update(inference, "observe", batch)
            self._check_update(inference, "discount", np.float64(1))
            self._check_pick(method_of(inference, "belief"), self._estimate)
        if isinstance(index, Index):
            require_repeatable_init(index, self._setup, key)
            parts: Any = np.int64(1), items, hits, numbers, numbers, hits, np.float64(0)
            self._check_update(index, "update", EpisodeRecord(*parts))
        self.index_trace = self._check_pick(self._index_function(), self._index)
        asked = self._count_draws()
        self._warn_of_repeats(asked)
        return asked

    def _count_draws(self) -> Counter[str]:
        asked, inference = Counter[str](), self._policy.inference

        def count(picker: Picker, progress: Progress) -> None:
            picks = 1 if self._policy.refit == "pick" else self._setup.budget  # that share a belief
            asked.update(named_sizes(partial(self._index, picker), progress, picks))

        trace = partial(jax.eval_shape, partial(self._at_first_pick, count), *self._arguments)
        if not jit_is_disabled():
            trace()
            return asked
        try:  # since the default window of NUTS depends on the count
            with jax.disable_jit(False):
                if isinstance(inference, NUTS) or is_user_code(inference):  # which may hold one
                    trace()
        except ExplainedError:
            if isinstance(inference, NUTS):
                warn(
                    f"{self._index_function().title} cannot be traced, so NUTS takes it to ask "
                    "for no mean, std or quantile. If it does, give NUTS(window=256)",
                    UserWarning,
                )
        return asked

    def _check_update(self, owner: Inference | Index, name: str, *arguments: Any) -> None:
        method = method_of(owner, name)

        def update(state: State, *arguments: Any) -> State:
            after = split_update(method(state, *arguments))[0]
            method.require_like(state, after, "a state like that of init()")
            return after

        state = self._state.index if isinstance(owner, Index) else self._state.inference
        require_pure(method, update, state, *arguments)

    def _check_pick(self, function: UserFunction, use: _AtPick) -> Hashable:
        return require_pure(function, partial(self._at_first_pick, use), *self._arguments)

    def _at_first_pick(self, use: _AtPick, *arguments: Any) -> Any:
        problem, state, inputs, progress = arguments
        return use(Picker(problem, self._policy, state, inputs), progress)

    def _estimate(self, picker: Picker, progress: Progress) -> Array:
        method, state = method_of(self._policy.inference, "belief"), picker.state
        features = picker.features(progress)
        if not isinstance(belief := method(state.inference, features, state.observations), Belief):
            raise method.error(f"must return a bo.Belief, not {type(belief).__name__}")
        logistic = isinstance(belief, ModelBelief) and belief.model.is_logistic
        declared = getattr(self._policy.inference, "model", None)
        if isinstance(declared, Model) and logistic:
            raise method.error("must give its belief the model: pass self.prepared_model")
        if overrides(belief, ["estimate_of"]):
            of_item = UserFunction.from_method("belief", belief, "estimate_of")
            of_item.numbers(of_item(jnp.int32(0)), (), "one item's chance")
        estimate = UserFunction.from_method("belief", belief, "estimate")
        return estimate.numbers(estimate(), (len(features),), "a chance for each item")

    def _index_function(self) -> UserFunction:
        index = self._policy.index
        return index if isinstance(index, UserFunction) else UserFunction("index", index)

    def _index(self, picker: Picker, progress: Progress) -> Array:
        belief = evolve(picker.belief(progress, picker.features(progress)), source=self._source)
        state = [picker.state.index] * isinstance(self._policy.index, Index)
        function, step = self._index_function(), picker.step(progress)
        values = function(*state, belief, step)
        return function.numbers(values, step.available.shape, "a number for each item")

    def _warn_of_repeats(self, asked: Counter[str]) -> None:
        for name, count in asked.items():
            if name.startswith(DRAW) and count > _MOST_DRAWS * (new := int(name[len(DRAW) :])):
                warn(
                    f"{self._index_function().title} draws {count} times in an episode, but "
                    f"{self._source} has only {new} distinct draws to give, so most are repeats. "
                    "Keep more draws (for NUTS, raise steps and window), or use bo.Laplace()",
                    NumericalWarning,
                )
