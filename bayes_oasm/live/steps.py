"""The steps of Algorithm 1, compiled one by one for an agent's current items.

Each call has a fixed cost for every array that crosses to or from the host. So all that changes
from pick to pick goes in as one array, and each result comes back as one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from bayes_oasm import algorithm
from bayes_oasm.algorithm import (
    NO_PICK,
    Learner,
    Picker,
    PolicyState,
    PreparedPolicy,
    Progress,
)
from bayes_oasm.live.answers import Answer, OpenEpisode, PackedEpisode, episode_keys
from bayes_oasm.live.catalogue import AgentCatalogue
from bayes_oasm.observations import Batch, ItemCounts, Log, Numbers, ObservationLog, Observations
from bayes_oasm.policies import inspection
from bayes_oasm.policies.inspection import Randomness
from bayes_oasm.policies.policy import BasePolicy
from bayes_oasm.policies.prepare import keeps_observations, prepare
from bayes_oasm.protocols import EpisodeRecord, Inference, Seen, Setup, State, UpdateInfo
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.compiler import TRACING, call, capacity_for, compiled, float64
from bayes_oasm.runtime.component import cast_like, evolve, is_user_component
from bayes_oasm.runtime.random import RunKeys
from bayes_oasm.runtime.status import NumericalWarning, warn, warn_of_status
from bayes_oasm.runtime.tracing import is_user_code, jit_is_disabled, name_of, repeat

T = TypeVar("T")
_BLOCK = 256  # the episodes whose keys and schedules are prepared at once
_MOST_ITEMS_AHEAD, _MOST_PICKS_AHEAD = 2048, 8


class AgentSteps:
    """Each method that learns returns a new `PolicyState`, so an error changes no agent.

    With built-in parts only, the items are padded to a power of two, so that adding one seldom
    changes a shape. Users' functions see the true number of items.
    """

    @float64()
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
        features, objective, costs = catalogue.features, catalogue.objective, catalogue.costs
        objective.check_code()
        size = capacity_for(len(catalogue), 64)
        if not policy.traces_user_code and (padded := objective.padded(size)) is not None:
            filler = np.repeat(features[:1], size - len(catalogue), axis=0)
            features, objective = np.vstack([features, filler]), padded
            if costs is not None:
                costs = costs._replace(of_items=np.pad(costs.of_items, (0, len(filler)), "edge"))
        contexts = None if context is None else context[None]
        setup = Setup(
            features, budget, horizon, contexts, initial_items=catalogue.initial_count, costs=costs
        )
        self.prepared = prepare(policy, setup, range(1, _BLOCK + 1))
        self.features_change, self.size = self.prepared.policy.transform is not None, len(features)
        self.reads_episodes = self.prepared.policy.inference.reads_episodes
        self._problem = jax.device_put(self.prepared.known_problem(objective.steps))
        self._policy = jax.device_put(self.prepared.policy)
        self._programs: dict[Hashable, Callable[..., Numbers]] = {}
        self._flattened: dict[Hashable, tuple[object, list[Array]]] = {}
        self._learner_of_block = functools.lru_cache(2)(self._with_schedules)
        self._keys_of_block = functools.lru_cache(2)(self._episode_keys)
        self._last_offer: tuple[bytes, Array | None] = b"", None

    @functools.cached_property
    @float64()
    def randomness(self) -> Randomness:
        """Where the policy's picks get their randomness."""
        if jit_is_disabled() and self._declared.traces_user_code:  # which may not be traceable
            return Randomness(exact=False, shared=True, in_fit=is_user_code(self._policy.inference))
        offered, context = np.ones(self.size, bool), self.prepared.setup.context
        episode = self._pack(1, 1)._replace(offered=offered, context=context)
        learner, state = self.learner_at(1), self.init_state()
        with TRACING, jax.disable_jit(False):
            return jax.eval_shape(_randomness, learner, state, episode)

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

    def learner_at(self, time: int) -> Learner:
        """Return the problem and the policy, with its schedules evaluated around that t."""
        return self._learner_of_block((time - 1) // _BLOCK)

    def packed(self, episode: OpenEpisode) -> PackedEpisode:
        """Return an episode as it stands, for compiled code."""
        if episode.packed is None:
            words = self._pack(episode.number, episode.time).words
            episode.packed = PackedEpisode(words, self._offer(episode.offered), episode.context)
            for answer in episode.answers:
                if answer.spends:
                    episode.packed.append(answer)
        # JAX may share the memory of its argument, which the next answer would change.
        return PackedEpisode(episode.packed.words.copy(), episode.packed.offered, episode.context)

    def begin(self, state: PolicyState, number: int, time: int) -> algorithm.Updated:
        """Return the state fitted for the episode with that number, which plays at t = `time`."""
        if self._policy.refit == "pick":
            state = self._with_room(state, self._budget)
        packed = self._pack(number, time)
        fitted, trouble = self._call(_begin, self._policy.inference, _without_skips(state), packed)
        info = UpdateInfo._make(np.asarray(trouble).tolist())
        return algorithm.Updated(state._replace(inference=fitted), info)

    @float64()
    def run(self, program: Callable[..., object], episode: OpenEpisode, *more: object) -> Numbers:
        """Return `program(picker, progress, *more)` at the episode's next pick."""
        learner, packed = self.learner_at(episode.time), self.packed(episode)
        found = self._call(_resumed(program), learner, episode.learned, packed, *more)
        return jax.device_get(found) if isinstance(found, tuple) else np.asarray(found)

    @float64()
    def drawn_items(self, episode: OpenEpisode, draws: Numbers) -> Numbers:
        """Return the next pick under other draws of the episode's keys, which a mask marks.

        If the fit is random, each draw makes its own.
        """
        if not (count := np.int64(draws.sum())):
            return np.zeros(0, int)
        learner, state = self.learner_at(episode.time), episode.unfitted or episode.learned
        packed, numbers = self.packed(episode), np.argsort(~draws, kind="stable")
        items = self._call(_drawn_items, learner, state, packed, self.randomness, numbers, count)
        return np.asarray(items)[:count]

    def can_pick(self, episode: OpenEpisode) -> bool:
        """Tell whether the episode has a pick left, and an item that it may be used on."""
        if episode.used == self._budget:
            return False
        episode.planned = episode.planned or self.run(_ask, episode).tolist()
        return bool(episode.planned[0][0] != NO_PICK)

    def next_pick(self, episode: OpenEpisode) -> Answer:
        """Return the item to ask about, which has no answer yet, after `can_pick` found one."""
        pick, features = _Planned.from_row(episode.planned[0])
        if pick.status or pick.divergences:
            warn_of_failures(episode.number, int(pick.status), int(pick.divergences))
        return Answer(int(pick.item), False, pick.predicted, features, pick.index)

    def end(self, state: PolicyState, episode: OpenEpisode, reward: float) -> PolicyState:
        """Return the state after an episode."""
        answers, time = episode.answers, episode.time
        if not all(answer.answered for answer in answers):
            state = state.with_skips([answer.item for answer in answers if not answer.spends])
            answers = [answer for answer in answers if answer.spends]
        rows = [
            _Learned(a.item, a.answered, a.hit, a.predicted, a.index, time, reward) for a in answers
        ]
        rows += [_Learned(NO_PICK, time=time, reward=reward)] * (self._budget - len(rows))
        state, table = self._with_room(state, len(answers)), self._table(rows, answers)
        return self._call(_end, self._policy, state, table)

    def observe(self, state: PolicyState, answers: Sequence[Answer]) -> PolicyState:
        """Return the state after logged answers, in batches of K distinct items."""
        if skipped := [answer.item for answer in answers if not answer.answered]:
            state = state.with_skips(skipped)
        if not (answers := [answer for answer in answers if answer.answered]):
            return state
        rows = [_Learned(answer.item, 1, answer.hit) for answer in answers]
        items, budget = [answer.item for answer in answers], self._budget
        if not self.features_change and len(set(items)) < len(items):
            distinct, first, row = np.unique(items, return_index=True, return_inverse=True)
            wins = np.bincount(row, [answer.hit for answer in answers])
            rows = list(map(_Learned, distinct, np.bincount(row), wins))
            answers = [answers[place] for place in first.tolist()]
        state = self._with_room(state, len(rows))
        table = self._table(rows + [_Learned()] * (-len(rows) % budget), answers)
        for batch in table.reshape(-1, budget, table.shape[1]):
            state = self._call(_observe, self._policy.inference, state, batch)
        return state

    def observe_log(
        self, state: PolicyState, log: Log, forgetting: float
    ) -> tuple[PolicyState, Floats | None]:
        """Return the state after a log's episodes, and each answer's features if they change."""
        from bayes_oasm.posterior.history import History
        from bayes_oasm.posterior.replay import observe_all

        history = History.from_log(log, self.prepared.setup, self.prepared.features)
        rows = log.episodes * self._budget if self.reads_episodes else len(log)
        state = self._with_room(state, rows)
        keep, skipped = 1 - forgetting if forgetting else None, ~log.answered
        if state.skips is not None:
            state = state._replace(skips=(1 - forgetting) ** log.episodes * state.skips)
        if skipped.any():
            ages = log.episodes - 1 - log.episode[skipped]
            state = state.with_skips(log.item[skipped], (1 - forgetting) ** ages)
        return observe_all(self.prepared, state, history, keep), history.features

    def discount(self, state: PolicyState, keep: float) -> PolicyState:
        """Return the state with every answer's weight multiplied by `keep`."""
        return self._call(_discount, self._policy.inference, state, keep)

    def logged(
        self, items: list[int], hits: Sequence[bool | None], context: Floats | None
    ) -> list[Answer]:
        """Return answers that came in this order, with their features then. None is a skip."""
        seen, answers = Seen.nothing(self.size, context), []
        for item, hit in zip(items, hits, strict=True):
            features = None
            if self.features_change and hit is not None:
                row = call(
                    _features_at, self._policy.transform, self._problem.features_t, seen, item
                )
                features = np.asarray(row).tolist()
                seen = Seen(seen.picked.copy(), seen.hit.copy(), context)
                seen.picked[item], seen.hit[item] = True, hit
            answers.append(Answer(item, bool(hit), np.nan, features, answered=hit is not None))
        return answers

    def resize_state(self, state: PolicyState, before: int) -> tuple[PolicyState, bool]:
        """Return a state from when there were `before` items, and whether its fit starts again."""
        fresh, policy = self.init_state(), self._policy
        inference = _resized(policy.inference, state.inference, fresh.inference, before, self.size)
        index = _resized(policy.index, state.index, fresh.index, before, self.size)
        observations = self._resized_rows(jax.device_get(state.observations), fresh.observations)
        skips = None if state.skips is None else _cut_or_padded(state.skips, self.size, 0)
        resized = jax.device_put(PolicyState(observations, inference, index, skips))
        return resized, inference is fresh.inference

    def resize_episode(
        self, episode: OpenEpisode, before: int
    ) -> tuple[PolicyState, PolicyState | None]:
        """Return an open episode's `learned` and `unfitted` for the present items."""
        state, restarted = self.resize_state(episode.learned, before)
        fit = self.begin(state, episode.number, episode.time).state if restarted else state
        if episode.unfitted is None:
            return fit, None
        if not restarted:
            state, _ = self.resize_state(episode.unfitted, before)
        return fit, inspection.before_fit(state, fit)

    def _resized_rows(self, old: Observations, fresh: Observations) -> Observations:
        if (type(old), old.gram.shape) != (type(fresh), fresh.gram.shape):
            raise ValueError("the transform's width must not change with the number of items")
        if isinstance(old, ObservationLog):
            old = replace(old, counts=_cut_or_padded(old.counts, self.size, 0))
        elif isinstance(old, ItemCounts):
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

    def _call(
        self, program: Callable[..., T], fixed: object, state: PolicyState, *rest: object
    ) -> T:
        """Return `program(fixed, state, *rest)`, compiled for the state's capacity."""
        key = program, len(state.observations.item), state.skips is None
        if key not in self._programs:
            self._programs[key] = compiled(program, fixed, state, *rest)
        flattened, leaves = self._flattened.get(program, (None, []))
        if flattened is not fixed:  # which seldom changes, so to flatten it once is faster
            self._flattened[program] = fixed, (leaves := jax.tree.leaves(fixed))
        return self._programs[key](leaves, state, *rest)

    def _pack(self, number: int, time: int) -> PackedEpisode:
        block, place = divmod(number - 1, _BLOCK)
        return PackedEpisode.from_keys(self._keys_of_block(block)[place], time, self._budget)

    def _offer(self, offered: Numbers) -> Array | None:
        """Return a mask of items on the device. Most episodes share the last one."""
        last, offer = self._last_offer
        if (key := offered.tobytes()) != last:
            offer = jax.device_put(np.pad(offered, (0, self.size - len(offered))))
            self._last_offer = key, offer
        return offer

    def _table(self, rows: list[_Learned], answers: Sequence[Answer]) -> Floats:
        """Return the rows, the first of which are followed by the features of these answers."""
        fixed, width = self.prepared.setup.features, len(_Learned._fields)
        table = np.zeros((len(rows), width + fixed.shape[1]))
        table[:, :width] = rows
        if not self.features_change:
            table[: len(answers), width:] = fixed[[answer.item for answer in answers]]
        elif answers:
            table[: len(answers), width:] = [answer.features for answer in answers]
        return table

    def _with_room(self, state: PolicyState, more: int) -> PolicyState:
        """Return the state with rows for so many more answers."""
        observations, capacity = state.observations, len(state.observations.item)
        most = self.size
        if isinstance(observations, ObservationLog):  # a row for each answer, if any is read
            most = 2**62 if keeps_observations(self._policy.inference) else 0
        if self.reads_episodes:
            more = max(more, self._budget)
        if capacity >= most or (needed := min(int(observations.count) + more, most)) <= capacity:
            return state
        return state._replace(observations=jax.device_put(observations.with_room(needed)))

    def _with_schedules(self, block: int) -> Learner:
        if block == 0 or is_user_code(self._policy.index):
            return Learner(self._problem, self._policy)
        episodes = range(block * _BLOCK + 1, (block + 1) * _BLOCK + 1)
        index = self._declared.make_index(self.prepared.setup, episodes)
        return Learner(self._problem, evolve(self._policy, index=jax.device_put(index)))

    def _episode_keys(self, block: int) -> Numbers:
        numbers = block * _BLOCK + np.arange(1, _BLOCK + 1)
        return np.asarray(call(episode_keys, self._keys, numbers, np.zeros(self._budget)))


def warn_of_failures(number: int, status: int, divergences: int) -> None:
    """Warn of an episode's numerical trouble."""
    warn_of_status(f"episode {number}", status)
    if divergences:
        message = f"the sampler had {divergences} divergent transitions, so its draws may be biased"
        warn(f"episode {number}: {message}", NumericalWarning)


class _Planned(NamedTuple):
    """The first columns of a row that `_ask` returns. If features change, the item's follow."""

    item: Numbers
    status: Numbers
    divergences: Numbers
    predicted: Numbers
    index: Numbers  # type: ignore[assignment]

    @classmethod
    def from_row(cls, row: list[float]) -> tuple[_Planned, list[float]]:
        return cls._make(row[: len(cls._fields)]), row[len(cls._fields) :]


class _Learned(NamedTuple):
    """The first columns of a row of answers to learn. The item's features follow."""

    item: Numbers = 0
    pulls: Numbers = 0  # none for a skip or for padding
    wins: Numbers = 0
    predicted: Numbers = 0
    index: Numbers = 0  # type: ignore[assignment]
    time: Numbers = 0  # the episode's t and reward, in all its rows
    reward: Numbers = 0

    @classmethod
    def from_table(cls, table: Array) -> tuple[_Learned, Array]:
        return cls._make(table.T[: len(cls._fields)]), table[:, len(cls._fields) :]


def likelier(chance: Numbers) -> Numbers:
    """Return the answer that is assumed in looking ahead."""
    return chance >= 0.5


def value(picker: Picker, progress: Progress) -> Array:
    """Return f(A, state) of the answers so far."""
    return picker.problem.objective.value(progress.memory)


def chances_and_indices(picker: Picker, progress: Progress) -> Array:
    """Return a row of each."""
    belief = picker.belief(progress)
    return jnp.stack([belief.estimate(), picker.index(belief, picker.step(progress))])


def _ask(picker: Picker, progress: Progress) -> Array:
    """Return the next picks, as rows of `_Planned`.

    Each row after the first is the pick if the items before it get their likelier answers. Where
    picks are cheap, looking ahead costs far less than the calls that it saves.
    """
    features_change = picker.policy.transform is not None
    costly = features_change or progress.refitted or len(progress.seen.hit) > _MOST_ITEMS_AHEAD
    ahead = 1 if costly else _MOST_PICKS_AHEAD
    count = jnp.minimum(picker.problem.budget + 1 - progress.pick, ahead)
    picks, _ = picker.picks(progress, lambda item, chance: (likelier(chance), True), count)
    planned = _Planned(picks.item, picks.status, picks.divergences, picks.predicted, picks.index)
    return jnp.column_stack([*planned, picks.features] if features_change else planned)[:ahead]


@functools.cache  # since compiled code is kept by its function
def _resumed(program: Callable[..., T]) -> Callable[..., T]:
    def resumed(learner: Learner, state: PolicyState, episode: PackedEpisode, *more: Array) -> T:
        picker = episode.picker(learner, state)
        return program(picker, episode.progress(picker), *more)

    return resumed


def _randomness(learner: Learner, state: PolicyState, episode: PackedEpisode) -> Randomness:
    return Randomness.from_trace(episode.picker(learner, state))


def _drawn_items(
    learner: Learner,
    state: PolicyState,
    episode: PackedEpisode,
    randomness: Randomness,
    numbers: Array,
    count: Array,
) -> Array:
    real = episode.picker(learner, state)
    bits = inspection.draw_keys(real.inputs.keys.user, numbers, real.problem.budget)

    def draw(place: Array) -> tuple[Array, Array]:
        picker = inspection.with_keys(real, bits[place], randomness)
        picker = inspection.fitted(picker) if randomness.in_fit else picker
        return place + 1, picker.choose(episode.progress(picker)).item

    _, items = repeat(draw, jnp.zeros((), int), len(numbers), count)
    return items


def _without_skips(state: PolicyState) -> PolicyState:
    """Return the state as it is before any skip, so that the first one compiles no new fit."""
    return state if state.skips is None else state._replace(skips=None)


def _begin(inference: Inference, state: PolicyState, packed: PackedEpisode) -> tuple[State, Array]:
    state, info = algorithm.begin_episode(inference, state, packed.keys().inference)
    return state.inference, jnp.stack(info)


def _end(policy: PreparedPolicy, state: PolicyState, table: Array) -> PolicyState:
    rows, features = _Learned.from_table(table)
    record = EpisodeRecord(
        episode=rows.time[0].astype(int),
        item=rows.item.astype(jnp.int32),
        hit=rows.wins > 0,
        predicted=rows.predicted,
        index=rows.index,
        answered=rows.pulls > 0,
        reward=rows.reward[0],
    )
    return algorithm.end_episode(policy, state, record, features)


def _observe(inference: Inference, state: PolicyState, table: Array) -> PolicyState:
    rows, features = _Learned.from_table(table)
    batch = Batch(features, rows.item.astype(jnp.int32), rows.pulls, rows.wins)
    return algorithm.observe(inference, state, batch)


def _discount(inference: Inference, state: PolicyState, keep: Array) -> PolicyState:
    faded = cast_like(inference.discount(state.inference, keep), state.inference)
    skips = None if state.skips is None else keep * state.skips
    return PolicyState(state.observations.discounted(keep), faded, state.index, skips)


def _features_at(transform: Partial, features_t: Array, seen: Seen, item: Array) -> Array:
    return transform(features_t.T, seen)[item]


def _resized(owner: object, old: State, fresh: State, before: int, now: int) -> State:
    """Return the old state if it still fits, or else the fresh one.

    In a user's state, an axis with an entry for each item gets the new items' entries from `init`.
    """
    axes_before, axes_now = (jax.tree.flatten(jax.tree.map(np.ndim, x)) for x in (old, fresh))
    if axes_before == axes_now:
        sizes = ([n for x in jax.tree.leaves(state) for n in x.shape] for state in (old, fresh))
        changed = {(m, n) for m, n in zip(*sizes, strict=True) if m != n}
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
