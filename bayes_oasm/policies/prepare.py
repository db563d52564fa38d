"""Prepare a policy for a problem, and find the mistakes in a user's inference or index."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from bayes_oasm.algorithm import (
    EpisodeInputs,
    KnownProblem,
    Picker,
    PolicyState,
    PreparedPolicy,
    Progress,
)
from bayes_oasm.features import PolicyFeatures, Transform
from bayes_oasm.inference.bayesian import BayesianInference
from bayes_oasm.inference.beliefs import DRAW, SUMMARY, ModelBelief
from bayes_oasm.inference.hierarchical.inference import Hierarchical
from bayes_oasm.inference.model import Model
from bayes_oasm.inference.nuts import NUTS
from bayes_oasm.inference.ridge import Ridge
from bayes_oasm.objectives.graded import Sum
from bayes_oasm.observations import Batch, EpisodeLog, MergedLog, ObservationLog, Observations
from bayes_oasm.policies.policy import AnyIndex, BasePolicy
from bayes_oasm.protocols import (
    Belief,
    EpisodeRecord,
    Index,
    Inference,
    ObjectiveSteps,
    Setup,
    State,
    States,
    inherited_method_applies,
    split_update,
)
from bayes_oasm.runtime.compiler import TRACING, capacity_for
from bayes_oasm.runtime.component import (
    Component,
    evolve,
    is_user_component,
    key_bits,
    overrides,
    snapshot,
    widened,
)
from bayes_oasm.runtime.linalg import largest_norm
from bayes_oasm.runtime.purity import require_pure
from bayes_oasm.runtime.random import EpisodeKeys, RunKeys
from bayes_oasm.runtime.status import DataWarning, NumericalWarning, warn
from bayes_oasm.runtime.system import require_memory
from bayes_oasm.runtime.tracing import (
    ExplainedError,
    UserFunction,
    is_user_code,
    jit_is_disabled,
    name_of,
    named_sizes,
    require_code,
)

_HUGE = 1e4  # a norm of features
_ALIKE = 0.1  # how far the prior lets any item's logit differ from the mean's
_MOST_DRAWS = 4  # in an episode for each distinct one, before a warning
_AtPick = Callable[[Picker, Progress], object]


class Prepared(NamedTuple):
    """A policy in the form that `algorithm` takes, with the features that it sees."""

    policy: PreparedPolicy
    features: PolicyFeatures
    setup: Setup
    user_code: bool
    index_trace: str | None = None  # of a user's index, if it shows all that the index does

    @property
    def horizon(self) -> int | None:
        """`step.horizon`. It is None for built-in parts, whose code must not depend on it."""
        return self.setup.horizon if self.user_code else None

    def known_problem(self, objective: ObjectiveSteps) -> KnownProblem:
        """Return what the policy knows of a problem with that objective."""
        features_t = np.ascontiguousarray(self.features.features.T)
        return KnownProblem(
            features_t, objective, self.setup.budget, self.horizon, self.setup.costs
        )

    def init_state(self, keys: RunKeys, room: int) -> PolicyState:
        """Return a run's state before any answer, with room for that many."""
        return self.init_states([keys], room)[0]

    def init_states(self, keys: Sequence[RunKeys], room: int) -> list[PolicyState]:
        """Return the same for each of several runs. Built-in parts start alike in all."""
        inference, index = self.policy.inference, self.policy.index

        def initial(key: Array, index_key: Array) -> tuple[State, State]:
            of_index = (
                initial_state(index, self.setup, index_key) if isinstance(index, Index) else None
            )
            return jax.device_put((initial_state(inference, self.setup, key), of_index))

        reads_key = is_user_component(inference) or isinstance(index, Index)
        unread = keys[0].of_seed()  # which takes no compiling
        first = initial(*keys[0].init()) if reads_key else initial(unread, unread)
        if self._has_a_row_per_answer and not keeps_observations(inference):
            room = 0
        self._require_memory(first, room, len(keys))
        observations = jax.device_put(self._no_observations(room))
        others = [initial(*own.init()) for own in keys[1:]] if reads_key else []
        skips = jax.device_put(np.zeros(observations.items)) if self.setup.may_skip else None
        states = [PolicyState(observations, *parts, skips) for parts in (first, *others)]
        return states * (len(keys) // len(states))

    @property
    def _has_a_row_per_answer(self) -> bool:
        return self.features.transform is not None or self.policy.inference.reads_episodes

    def _require_memory(self, state: State, room: int, runs: int) -> None:
        """Add what only a prepared policy can tell to the check that `compare` makes at once."""
        what = f"the policy's state in {runs:,} runs"
        size = runs * sum(key_bits(leaf).nbytes for leaf in jax.tree.leaves(state))
        if room and self._has_a_row_per_answer:
            what += f", with a row for each of {room:,} observations,"
            size += (runs + 2) * Batch.size(capacity_for(room), self.setup.features.shape[1])
        require_memory(what, size)

    def _no_observations(self, room: int) -> Observations:
        """Return empty observations with room for so many answers."""
        features = self.setup.features
        if not self._has_a_row_per_answer:
            return Observations.from_answers(features, room=room)
        none = Batch(features[:0], np.zeros(0, np.int32), np.zeros(0), np.zeros(0))
        if self.policy.inference.reads_episodes:
            shape = 0, self.setup.budget
            episodes = Batch(*(part.reshape(shape + part.shape[1:]) for part in none))
            return EpisodeLog.from_episodes(episodes, len(features), room)
        log = ObservationLog.from_batch(none, len(features), room)
        # Users' code is promised a row for each answer. So is an agent, which starts without room.
        own = is_user_code(self.policy.inference) or is_user_code(self.policy.index)
        return log if own or not room else MergedLog.from_log(log)


def prepare(
    policy: BasePolicy, problem: Setup, episodes: range, features: PolicyFeatures | None = None
) -> Prepared:
    """Return the policy ready for those episodes of a problem, or for `features` of its items."""
    require_code(policy.inference)
    features = features or policy_features(policy, problem)
    width = features.at_first_pick.shape[1]
    require_memory(f"a model with {width:,} features", 160 * width**2)
    setup = problem._replace(
        features=features.at_first_pick,
        contexts=None if problem.contexts is None else problem.contexts[:1],
        summaries=problem.summaries or policy.summaries,
    )
    inference, index = snapshot(policy.inference), policy.make_index(setup, episodes)
    ready = PreparedPolicy(
        inference.prepare(setup), index, features.transform, policy.refit, policy.scores
    )
    _check_latent_types(ready, features)
    prepared = Prepared(ready, features, setup, policy.traces_user_code)
    sizes_window = isinstance(index, Index) and isinstance(inference, NUTS)
    if not (is_user_code(ready.inference) or is_user_code(index) or sizes_window):
        return prepared
    with TRACING:
        known = prepared.known_problem(Sum(np.ones(len(setup.features)), 0.0))
        state = prepared.init_state(RunKeys.from_seed(0, 0), 0)
        check = _UserCodeCheck(ready, setup, known, state)
        asked = check.run()
    if asked[SUMMARY] and not setup.summaries:
        setup = setup._replace(summaries=True)
        ready = evolve(ready, inference=inference.prepare(setup))
    return prepared._replace(policy=ready, setup=setup, index_trace=check.index_trace)


def _check_latent_types(policy: PreparedPolicy, features: PolicyFeatures) -> None:
    """Refuse the other ways of following an episode, beside a model that does so by its types."""
    if not policy.inference.reads_episodes:
        return
    if policy.refit == "pick":
        raise ValueError(
            'refit="pick" does not go with latent types, whose belief already follows each answer '
            'of the episode. Use refit="episode"'
        )
    own_contexts = policy.inference.reads_contexts and features.ends_with_context
    if policy.transform is not None and not own_contexts:
        raise ValueError(
            "a model with latent types needs fixed features, but the transform reads the episode "
            "or its context. The types already follow the answers, and bo.Hierarchical() reads "
            "contexts itself, so leave the transform out"
        )


def prepare_inference(inference: Inference, problem: Setup, features: PolicyFeatures) -> Prepared:
    """Return an inference alone, ready to be fitted to a history."""
    return prepare(_Greedy(inference), problem, range(1, 2), features)


def check_scale(policies: Iterable[Prepared]) -> None:
    """Warn of features that the prior or the penalty does not suit, once for each fault."""
    faults = []
    for prepared in policies:
        features, inference = prepared.setup.features, prepared.policy.inference
        if isinstance(inference, Hierarchical):  # which scales them itself
            continue
        if (norm := largest_norm(features)) == 0:
            faults.append("features are all zero, so the model puts every chance at 1/2 for ever")
        elif norm > _HUGE:
            faults.append(
                f"features are huge: the largest norm is {norm:.3g}, while the default prior and "
                "penalty suit norms near 1. Rescale them, or fits may fail and NUTS may diverge."
            )
        elif len(features) > 1 and (scale := _logistic_prior_scale(inference)):
            spread = largest_norm(features - features.mean(axis=0))
            if scale * spread < _ALIKE:
                faults.append(
                    f"features are too small or too alike: no item's differ from the mean by more "
                    f"than {spread:.2g}, so the model can hardly tell the items apart. Rescale "
                    "them, as transform=bo.AdaptiveFeatures() does, or widen the prior."
                )
    for fault in dict.fromkeys(faults):
        warn(fault, DataWarning)


def _logistic_prior_scale(inference: Inference) -> float | None:
    """Return the prior's scale, if the inference fits the built-in model."""
    if isinstance(inference, Ridge):
        return inference.glm.prior_scale
    if isinstance(inference, BayesianInference) and inference.model is None:
        return inference.prior_scale
    return None


def policy_features(policy: BasePolicy, problem: Setup) -> PolicyFeatures:
    """Return the problem's features as the policy sees them."""
    measured = problem.features[: problem.initial_items]
    features = PolicyFeatures.from_transform(
        policy.transform, problem.features, problem.budget, problem.context, measured
    )
    return features.with_context(problem.context) if reads_contexts(policy.inference) else features


def reads_contexts(inference: object) -> bool:
    """Tell whether an inference, whose code may be missing, takes contexts without a transform."""
    return isinstance(inference, Inference) and inference.reads_contexts


def may_read_context(policy: BasePolicy) -> bool:
    """Tell whether a policy could depend on the context, before any context is known."""
    transform = policy.transform
    own = transform.reads_context if isinstance(transform, Transform) else transform is not None
    return own or reads_contexts(policy.inference)


@dataclass(frozen=True)
class _Greedy(BasePolicy):
    inference: Inference

    def make_index(self, setup: Setup, episodes: range) -> AnyIndex:
        return Partial(lambda belief, step: belief.estimate())


def keeps_observations(inference: Inference) -> bool:
    """Tell whether every answer must be kept for this inference to read again."""
    return inference.rereads_observations or not inherited_method_applies(
        inference, "rereads_observations"
    )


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


class _FirstPick(NamedTuple):
    problem: KnownProblem
    state: PolicyState
    inputs: EpisodeInputs
    progress: Progress


class _UserCodeCheck:
    """Traces each of the user's methods alone, so that an error can name the one at fault."""

    def __init__(
        self, policy: PreparedPolicy, setup: Setup, problem: KnownProblem, state: PolicyState
    ) -> None:
        self._policy, self._setup, self._state = policy, setup, state
        # All are arguments, so that code which reads one never traces like code that reads another.
        key = RunKeys.from_seed(0, 0).of_seed()
        keys = EpisodeKeys(key, key, key, jnp.broadcast_to(key, (setup.budget,)), key, key)
        inputs = EpisodeInputs(np.int64(1), keys, setup.context)
        progress = Picker(problem, policy, state, inputs).start()
        self._first_pick = _FirstPick(problem, state, inputs, progress)
        self.index_trace: str | None = None  # what `require_pure` gave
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
            record = EpisodeRecord(
                episode=np.int64(1),
                item=items,
                hit=hits,
                predicted=numbers,
                index=numbers,
                answered=hits,
                reward=np.float64(0),
            )
            self._check_update(index, "update", record)
        self.index_trace = self._check_pick(self._index_function(), self._index)
        asked = self._count_draws()
        self._warn_of_repeats(asked)
        return asked

    def _count_draws(self) -> Counter[str]:
        asked, inference = Counter[str](), self._policy.inference

        def count(picker: Picker, progress: Progress) -> None:
            picks = 1 if self._policy.refit == "pick" else self._setup.budget  # that share a belief
            asked.update(named_sizes(partial(self._index, picker), progress, picks))

        trace = partial(jax.eval_shape, partial(self._at_first_pick, count), self._first_pick)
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

    def _check_update(self, owner: Inference | Index, name: str, *arguments: object) -> None:
        method = method_of(owner, name)

        def update(state: State, *arguments: object) -> State:
            after, _ = split_update(method(state, *arguments))
            method.require_like(state, after, "a state like that of init()")
            return after

        state = self._state.index if isinstance(owner, Index) else self._state.inference
        require_pure(method, update, state, *arguments)

    def _check_pick(self, function: UserFunction, use: _AtPick) -> str | None:
        return require_pure(function, partial(self._at_first_pick, use), self._first_pick)

    def _at_first_pick(self, use: _AtPick, first: _FirstPick) -> object:
        return use(Picker(first.problem, self._policy, first.state, first.inputs), first.progress)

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
        belief = evolve(picker.belief(progress), source=self._source)
        function, step = self._index_function(), picker.step(progress)
        if isinstance(self._policy.index, Index):
            values = function(picker.state.index, belief, step)
        else:
            values = function(belief, step)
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
