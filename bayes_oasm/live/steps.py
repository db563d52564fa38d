"""The compiled steps of a policy for an agent's current items.

Each call has a fixed cost for every array that crosses to or from the host. So all that changes
from pick to pick goes in as one array, and each result comes back as one.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from bayes_oasm import algorithm
from bayes_oasm.algorithm import (
    EpisodeInputs,
    KnownProblem,
    Picker,
    PolicyState,
    PreparedPolicy,
    Progress,
)
from bayes_oasm.features import PolicyFeatures
from bayes_oasm.live.answers import Answer
from bayes_oasm.live.catalogue import AgentCatalogue
from bayes_oasm.observations import Batch, Log, Numbers, ObservationLog, Observations
from bayes_oasm.policies import inspection
from bayes_oasm.policies.inspection import Randomness, explanation
from bayes_oasm.policies.policy import BasePolicy
from bayes_oasm.policies.prepare import keeps_observations, prepare
from bayes_oasm.protocols import EpisodeRecord, Inference, Seen, Setup, State
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.compiler import TRACING, call, capacity_for, compiled
from bayes_oasm.runtime.component import cast_like, evolve, is_user_component
from bayes_oasm.runtime.random import EpisodeKeys, RunKeys
from bayes_oasm.runtime.status import warn
from bayes_oasm.runtime.tracing import hoist, is_user_code, jit_is_disabled, name_of, repeat

_MOST_ITEMS_AHEAD, _MOST_PICKS_AHEAD = 2048, 8


class PackedEpisode(NamedTuple):
    """An episode as pairs of 32-bit words: its keys, (t, answers so far), and each (item, hit)."""

    words: Numbers

    @classmethod
    def from_keys(cls, keys: Numbers, time: int, budget: int) -> "PackedEpisode":
        """Return an episode without answers, from one entry of `episode_keys`."""
        words = np.zeros((len(keys) + 1 + budget, 2), np.uint32)
        words[: len(keys)], words[len(keys), 0] = keys, time
        return cls(words)

    def append(self, item: int, hit: bool) -> None:
        """Write the next answer, on the host."""
        header = self._header
        self.words[header, 1] += 1
        self.words[header + self.words[header, 1]] = item, hit

    def keys(self) -> EpisodeKeys:
        keys = jax.random.wrap_key_data(self.words[: self._header], impl="threefry2x32")
        return EpisodeKeys(keys[0], keys[1], keys[2], keys[3:-2], keys[-2], keys[-1])

    def answers(self) -> tuple[Array, Array, Array]:
        """Return t, the number of answers, and the pairs of item and hit."""
        time, count = self.words[self._header].astype(int)
        return time, count, self.words[self._header + 1 :].astype(jnp.int32)

    @property
    def _header(self) -> int:
        return len(self.words) // 2 + 2  # the K + 5 keys come before it, and K answers after


def episode_keys(keys: RunKeys, numbers: Array, picks: Array) -> Array:
    """Return the bits of each episode's keys, for as many picks as `picks` has entries."""

    def bits(number: Array) -> Array:
        return jnp.vstack([jax.random.key_data(key) for key in keys.episode(number, len(picks))])

    return jax.vmap(bits)(numbers)


def begin(inference: Inference, state: PolicyState, packed: PackedEpisode) -> tuple[State, Array]:
    """Return the inference's state for a new episode, and its status and divergences."""
    state, info = algorithm.begin_episode(inference, state, packed.keys().inference)
    return state.inference, jnp.stack([info.status, info.divergences])


def ask(*episode: Any) -> Array:
    """Return the next picks, as rows of (item, status, divergences, chance, index, features).

    Each row after the first is the pick if the items before it get their likelier answers. Where
    picks are cheap, looking ahead costs far less than the calls that it saves.
    """
    picker, progress = _resume(*episode)
    problem, features_change = picker.problem, picker.policy.transform is not None
    cheap = (
        not features_change
        and progress.refitted is None
        and len(progress.seen.hit) <= _MOST_ITEMS_AHEAD
    )
    count = jnp.minimum(problem.budget + 1 - progress.pick, _MOST_PICKS_AHEAD if cheap else 1)
    picks, _ = picker.picks(progress, lambda item, chance: likelier(chance), count=count)
    numbers = picks.item, picks.status, picks.divergences, picks.predicted, picks.index
    return jnp.column_stack([*numbers, *[picks.features] * features_change])[
        : _MOST_PICKS_AHEAD if cheap else 1
    ]


def likelier(chance: Numbers) -> Numbers:
    """Return the answer that `ask` assumes when it looks ahead."""
    return chance >= 0.5


def explain(*arguments: Any) -> Array:
    """Return rows of chances, bounds, indices and gains. The last argument is the level."""
    *episode, level = arguments
    return explanation(*_resume(*episode), level)


def ranks(*episode: Any) -> Array:
    """Return rows of chances and indices."""
    picker, progress = _resume(*episode)
    belief = picker.belief(progress, picker.features(progress))
    return jnp.stack([belief.estimate(), picker.index(belief, picker.step(progress))])


def value(*episode: Any) -> Array:
    """Return f(A, state) of the answers so far."""
    picker, progress = _resume(*episode)
    return picker.problem.objective.value(progress.memory)


def branches(*episode: Any) -> Array:
    """Return the chances of exploiting and of exploring, each at the items that it may pick."""
    chances, items = inspection.exact_branches(*_resume(*episode))
    return chances[:, None] * items


def drawn_items(*arguments: Any) -> Array:
    """Return the next pick under other draws of the episode's keys.

    The last arguments are the policy's `Randomness`, the draws' numbers, and how many are wanted.
    If the fit is random, the state is that from which it was made.
    """
    *episode, randomness, numbers, count = arguments
    real = picker_of(*episode)
    bits = inspection.draw_keys(real.inputs.keys.user, numbers, real.problem.budget)

    def draw(place: Array) -> tuple[Array, Array]:
        picker = inspection.with_keys(real, bits[place], randomness)
        picker = inspection.fitted(picker) if randomness.in_fit else picker
        return place + 1, picker.choose(_told(picker, episode[-1])).item

    first = jnp.zeros((), int)
    return repeat(hoist(draw, first), first, len(numbers), count)[1]


def end(policy: PreparedPolicy, state: PolicyState, table: Array) -> PolicyState:
    """End an episode, given rows of (item, answered, hit, chance, index, t, reward, features)."""
    item, answered, hit, predicted, index, time, reward = table.T[:7]
    picks = item.astype(jnp.int32), hit > 0, predicted, index, answered > 0
    record = EpisodeRecord(time[0].astype(int), *picks, reward[0])
    return algorithm.end_episode(policy, state, record, table[:, 7:])


def observe(inference: Inference, state: PolicyState, table: Array) -> PolicyState:
    """Learn logged answers, given rows of (item, pulls, wins, features)."""
    item, pulls, wins = table.T[:3]
    return algorithm.observe(
        inference, state, Batch(table[:, 3:], item.astype(jnp.int32), pulls, wins)
    )


def discount(inference: Inference, state: PolicyState, keep: Array) -> PolicyState:
    """Multiply every answer's weight by `keep`."""
    faded = cast_like(inference.discount(state.inference, keep), state.inference)
    return PolicyState(state.observations.discounted(keep), faded, state.index)


def features_at(transform: Partial, features_t: Array, seen: Seen, item: Array) -> Array:
    """Return an item's features at that point of an episode."""
    return transform(features_t.T, seen)[item]


def picker_of(
    fixed: tuple[KnownProblem, PreparedPolicy],
    state: PolicyState,
    offered: Array,
    context: Array | None,
    packed: PackedEpisode,
) -> Picker:
    """Return the picker of an episode, given the arguments that its programs start with."""
    time = packed.answers()[0]
    return Picker(*fixed, state, EpisodeInputs(time, packed.keys(), context, offered))


def _told(picker: Picker, packed: PackedEpisode) -> Progress:
    _, count, answers = packed.answers()
    return picker.resume(answers[:, 0], answers[:, 1] > 0, count)


def _resume(*episode: Any) -> tuple[Picker, Progress]:
    picker = picker_of(*episode)
    return picker, _told(picker, episode[-1])


_AHEAD = 256  # the episodes whose keys and schedules are prepared at once


class AgentSteps:
    """Each method takes a `PolicyState` and returns a new one, so an error changes no agent.

    With built-in parts only, the items are padded to a power of two, so that adding one seldom
    changes a shape. Users' functions see the true number of items.
    """

    def __init__(
        self,
        catalogue: AgentCatalogue,
        policy: BasePolicy,
        seed: int,
        horizon: int | None,
        context: Floats | None,
    ) -> None:
        self._declared, self._keys = policy, RunKeys.from_seed(seed, 0)
        self._budget = budget = catalogue.budget
        features, objective = catalogue.features, catalogue.objective
        objective.check_code()
        size = capacity_for(len(catalogue), 64)
        if not policy.traces_user_code and (padded := objective.padded(size)) is not None:
            filler = np.repeat(features[:1], size - len(catalogue), axis=0)
            features, objective = np.vstack([features, filler]), padded
        measured = catalogue.features[: catalogue.initial_count]
        transformed = PolicyFeatures.from_transform(
            policy.transform, features, budget, context, measured
        )
        contexts = None if context is None else context[None]
        setup = Setup(features, budget, horizon, contexts, initial_items=catalogue.initial_count)
        self.prepared = prepare(policy, setup, range(1, _AHEAD + 1), transformed)
        self.features_change, self.size = transformed.transform is not None, len(features)
        self.reads_episodes = self.prepared.policy.inference.reads_episodes
        self._problem = jax.device_put(self.prepared.known_problem(objective.steps))
        self._policy = jax.device_put(self.prepared.policy)
        self._programs: dict[Any, Any] = {}
        self._leaves: dict[Any, tuple[Any, list[Array]]] = {}
        self._policy_of_block = functools.lru_cache(2)(self._with_schedules)
        self._keys_of_block = functools.lru_cache(2)(self._episode_keys)
        self._last_offer: tuple[bytes, Array | None] = b"", None

    @functools.cached_property
    def randomness(self) -> Randomness:
        """Where the policy's picks get their randomness."""
        if jit_is_disabled() and self._declared.traces_user_code:  # which may not be traceable
            return Randomness(exact=False, shared=True, in_fit=is_user_code(self._policy.inference))
        offer, context = np.ones(self.size, bool), self.prepared.setup.context
        episode = self.fixed_at(1), self.init_state(), offer, context, self.pack(1, 1)
        with TRACING, jax.disable_jit(False):
            return jax.eval_shape(
                lambda *episode: Randomness.from_trace(picker_of(*episode)), *episode
            )

    def require_episodes(self, name: str, items: Numbers, episodes: Numbers) -> None:
        """Require that answers could be episodes of the agent's own, if the policy needs that."""
        if not (self.features_change or self.reads_episodes):
            return
        repeats = len(np.unique(episodes * self.size + items)) < len(items)
        if repeats or np.bincount(episodes).max(initial=0) > self._budget:
            cause = "the features change" if self.features_change else "each has its user's type"
            raise ValueError(
                f"{name} must be one episode's, since {cause}: distinct, in order, and "
                f"at most {self._budget}"
            )

    def init_state(self) -> PolicyState:
        """Return the state before any answer."""
        return self.prepared.init_state(self._keys, 0)

    def pack(self, number: int, time: int) -> PackedEpisode:
        """Return a new episode with that number, which plays at t = `time`."""
        block, place = divmod(number - 1, _AHEAD)
        return PackedEpisode.from_keys(self._keys_of_block(block)[place], time, self._budget)

    def fixed_at(self, time: int) -> tuple[KnownProblem, PreparedPolicy]:
        """Return the problem and the policy, with its schedules evaluated around that t."""
        return self._policy_of_block((time - 1) // _AHEAD)

    def offer(self, offered: Numbers) -> Array | None:
        """Return a mask of items as compiled code takes it. Most episodes share the last one."""
        if (key := offered.tobytes()) != self._last_offer[0]:
            self._last_offer = key, jax.device_put(np.pad(offered, (0, self.size - len(offered))))
        return self._last_offer[1]

    def begin(self, state: PolicyState, number: int, time: int) -> tuple[PolicyState, list[int]]:
        """Return the state fitted for an episode, with the status and the divergences."""
        if self._policy.refit == "pick":
            state = self._with_room(state, self._budget)
        packed = self.pack(number, time)
        fitted, info = self._run(begin, self._policy.inference, state, packed)
        return state._replace(inference=fitted), np.asarray(info).tolist()

    def run(
        self, program: Callable[..., Array], time: int, state: PolicyState, *rest: Any
    ) -> Numbers:
        """Run a program of an episode. `rest` starts with the offer, context and answers."""
        return np.asarray(self._run(program, self.fixed_at(time), state, *rest))

    def end(
        self, state: PolicyState, answers: Sequence[Answer], time: int, reward: float
    ) -> PolicyState:
        """Return the state after an episode."""
        table = np.zeros((self._budget, 7 + self.prepared.setup.features.shape[1]))
        table[:, 5:7] = time, reward
        if answers:
            table[: len(answers), :5] = [(a.item, 1, a.hit, a.predicted, a.index) for a in answers]
            table[: len(answers), 7:] = self._features(answers)
        state = self._with_room(state, len(answers))
        return self._run(end, self._policy, state, table)

    def observe(self, state: PolicyState, answers: Sequence[Answer]) -> PolicyState:
        """Return the state after logged answers."""
        table = np.column_stack([[(a.item, 1, a.hit) for a in answers], self._features(answers)])
        items, budget = table[:, 0].astype(int), self._budget
        if not self.features_change and len(set(items.tolist())) < len(items):
            _, first, row = np.unique(items, return_index=True, return_inverse=True)
            counts = [np.bincount(row, column) for column in table.T[1:3]]
            table = np.column_stack([items[first], *counts, table[first, 3:]])
        state = self._with_room(state, len(table))
        for start in range(0, len(table), budget):
            some = np.zeros((budget, table.shape[1]))
            some[: len(table) - start] = table[start : start + budget]
            state = self._run(observe, self._policy.inference, state, some)
        return state

    def observe_log(self, state: PolicyState, log: Log) -> tuple[PolicyState, Floats | None]:
        """Return the state after a log's episodes, and each answer's features if they change."""
        from bayes_oasm.posterior.history import AnswerHistory, observe_all

        history = AnswerHistory.from_log(log, self.prepared.features, self._budget)
        state = self._with_room(
            state, log.episodes * self._budget if self.reads_episodes else len(log)
        )
        return observe_all(self.prepared, state, history), history.features

    def discount(self, state: PolicyState, keep: float) -> PolicyState:
        """Return the state with every answer's weight multiplied by `keep`."""
        return self._run(discount, self._policy.inference, state, keep)

    def logged(self, items: list[int], hits: list[bool], context: Floats | None) -> list[Answer]:
        """Return answers that came in this order, with the features that they had."""
        seen, answers = Seen.nothing(self.size, context), []
        for item, hit in zip(items, hits, strict=True):
            features = None
            if self.features_change:
                given = self._policy.transform, self._problem.features_t, seen, item
                features = np.asarray(call(features_at, *given)).tolist()
                seen = Seen(seen.picked.copy(), seen.hit.copy(), context)
                seen.picked[item], seen.hit[item] = True, hit
            answers.append(Answer(item, hit, np.nan, features))
        return answers

    def resize_state(self, state: PolicyState, before: int) -> tuple[PolicyState, bool]:
        """Return a state from when there were `before` items, and whether its fit starts again."""
        fresh, policy = self.init_state(), self._policy
        inference = _resized(policy.inference, state.inference, fresh.inference, before, self.size)
        index = _resized(policy.index, state.index, fresh.index, before, self.size)
        observations = self._resized_rows(*jax.device_get((state.observations, fresh.observations)))
        resized = jax.device_put(PolicyState(observations, inference, index))
        return resized, inference is fresh.inference

    def _resized_rows(self, old: Any, fresh: Observations) -> Observations:
        if (type(old), old.gram.shape) != (type(fresh), fresh.gram.shape):
            raise ValueError("the transform's width must not change with the number of items")
        if isinstance(old, ObservationLog):
            old = replace(old, counts=_cut_or_padded(old.counts, self.size, 0))
        else:
            old = replace(old, row_of=_cut_or_padded(old.row_of, self.size, -1))
        if self.features_change:
            return old
        table = old.table.padded(max(len(old.item), len(fresh.item)))
        used = np.arange(len(table.item))[:, None] < old.count
        features = np.where(used, self.prepared.setup.features[table.item], 0)
        if not np.array_equal(features, table.features):  # a transform has moved old items
            table = table._replace(features=features)
            old = replace(old, gram=table.gram())
        return replace(old, table=table)

    def _run(self, program: Callable[..., Any], fixed: Any, state: PolicyState, *rest: Any) -> Any:
        """Run a program. The state's capacity decides its shapes, and `fixed` seldom changes."""
        key = program, len(state.observations.item)
        if key not in self._programs:
            self._programs[key] = compiled(program, fixed, state, *rest)
        if self._leaves.get(program, (None,))[0] is not fixed:  # to flatten it once is faster
            self._leaves[program] = fixed, jax.tree.leaves(fixed)
        return self._programs[key](self._leaves[program][1], state, *rest)

    def _features(self, answers: Sequence[Answer]) -> Any:
        if self.features_change:
            return [answer.features for answer in answers]
        return self.prepared.setup.features[[answer.item for answer in answers]]

    def _with_room(self, state: PolicyState, more: int) -> PolicyState:
        observations, capacity = state.observations, len(state.observations.item)
        most = self.size
        if isinstance(observations, ObservationLog):  # a row for each answer, if any is read
            most = 2**62 if keeps_observations(self._policy.inference) else 0
        more = max(more, self._budget * self.reads_episodes)
        if capacity >= most or (needed := min(int(observations.count) + more, most)) <= capacity:
            return state
        return state._replace(observations=jax.device_put(observations.with_room(needed)))

    def _with_schedules(self, block: int) -> tuple[KnownProblem, PreparedPolicy]:
        if block == 0 or is_user_code(self._policy.index):
            return self._problem, self._policy
        episodes = range(block * _AHEAD + 1, (block + 1) * _AHEAD + 1)
        index = self._declared.make_index(self.prepared.setup, episodes)
        return self._problem, evolve(self._policy, index=jax.device_put(index))

    def _episode_keys(self, block: int) -> Numbers:
        numbers = block * _AHEAD + np.arange(1, _AHEAD + 1)
        return np.asarray(call(episode_keys, self._keys, numbers, np.zeros(self._budget)))


def _resized(owner: Any, old: State, fresh: State, before: int, now: int) -> State:
    """Return the old state if it still fits, or else the fresh one.

    In a user's state, an axis with an entry for each item gets the new items' entries from `init`.
    """
    shapes = [[leaf.shape for leaf in jax.tree.leaves(state)] for state in (old, fresh)]
    same_tree = len({jax.tree.structure(state) for state in (old, fresh)}) == 1
    if same_tree and [*map(len, shapes[0])] == [*map(len, shapes[1])]:
        changed = {(m, n) for m, n in zip(*(sum(x, ()) for x in shapes), strict=True) if m != n}
        if not changed:
            return old
        if changed == {(before, now)} and is_user_component(owner):
            return jax.tree.map(lambda a, b: b.at[tuple(map(slice, a.shape))].set(a), old, fresh)
    if is_user_component(owner):
        warn(
            f"the state of {name_of(owner)} does not fit the new number of items, so it starts "
            "again from init(). The observations are kept",
            UserWarning,
        )
    return fresh


def _cut_or_padded(values: Numbers, size: int, filler: int) -> Numbers:
    """Give the last axis, which is over the items and their padding, that size."""
    padding = [(0, 0)] * (values.ndim - 1) + [(0, max(size - values.shape[-1], 0))]
    return np.pad(values[..., :size], padding, constant_values=filler)
