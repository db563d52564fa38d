"""The frozen agent that is evaluated, resumed after the first answers of logged episodes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from bayes_oasm import greedy
from bayes_oasm.algorithm import NO_PICK, Learner, Picker, PolicyState, Progress
from bayes_oasm.live.answers import PackedEpisode
from bayes_oasm.live.state import AgentState
from bayes_oasm.objectives.custom import code_of
from bayes_oasm.observations import Log, Numbers
from bayes_oasm.policies import inspection
from bayes_oasm.policies.inspection import Randomness
from bayes_oasm.protocols import ObjectiveSteps, Seen, State, States, User
from bayes_oasm.runtime.checks import Floats, Integers
from bayes_oasm.runtime.compiler import call, compiled
from bayes_oasm.runtime.component import pytree, static
from bayes_oasm.runtime.random import uniform_at
from bayes_oasm.runtime.tracing import repeat

T = TypeVar("T")
OUTCOMES = (False, True), (True, True), (False, False)  # `hit` and `answered`: miss, hit and skip
_CHUNK = 256  # beginnings in one call
_FITS = 128  # that the draws of one key share, where the inference's update is random


class Episodes(NamedTuple):
    """The first K picks of each episode that can be evaluated."""

    number: Integers  # (episodes,) in the log
    item: Integers  # (episodes, K)
    hit: Numbers
    answered: Numbers
    propensity: Floats  # the logger's, and 1 where it made no pick
    length: Integers  # (episodes,) in the log, which may be above K
    known: Integers  # (episodes,) how many answers were given at the start
    contexts: Floats | None

    @classmethod
    def from_log(cls, log: Log, budget: int) -> "Episodes":
        """Return those with a propensity in their first K picks, or all if the log has none."""
        pick, length = log.pick, np.bincount(log.episode)
        known, propensity = np.zeros_like(length), np.ones(len(log))
        if log.propensity is not None:
            missing = np.isnan(log.propensity)
            known = np.bincount(log.episode[missing], minlength=len(length))
            if (late := missing & (pick >= known[log.episode])).any():
                raise ValueError(
                    f"{log.source} lacks the propensity of {late.sum():,} picks that follow one "
                    f"with a propensity, first that of item {log.ids[log.item[late][0]][:60]!r}. "
                    "Only an episode's first rows may lack it, as answers known at the start"
                )
            propensity = np.where(missing, 1.0, log.propensity)

        def table(values: Numbers, filler: int) -> Numbers:
            placed, kept = np.full((len(length), budget), filler, values.dtype), pick < budget
            placed[log.episode[kept], pick[kept]] = values[kept]
            return placed

        episodes = cls(
            number=np.arange(len(length)),
            item=table(log.item, 0),
            hit=table(log.hit, 0),
            answered=table(log.answered, 1),
            propensity=table(propensity, 1),
            length=length,
            known=known,
            contexts=log.contexts,
        )
        if not (usable := known < np.minimum(length, budget)).any():
            raise ValueError(
                f"{log.source} has propensities only after pick {budget}, the agent's last"
            )
        return episodes.select(usable)

    def select(self, which: Numbers) -> "Episodes":
        """Return the episodes that a mask marks."""
        return jax.tree.map(lambda part: part[which], self)

    @property
    def outcome(self) -> Integers:
        """Each pick's place in `OUTCOMES`."""
        return np.where(self.answered, self.hit, 2)

    @property
    def picked(self) -> Numbers:
        """Which entries of the tables the logger picked."""
        picks = np.arange(self.item.shape[1])
        return (picks >= self.known[:, None]) & (picks < self.length[:, None])


class Beginnings(NamedTuple):
    """The first picks of episodes, each with the draw of the agent's keys that goes on."""

    item: Numbers  # (beginnings, K)
    hit: Numbers
    answered: Numbers
    count: Numbers  # of the picks
    context: Numbers | None
    draw: Numbers

    @classmethod
    def from_episodes(
        cls, episodes: Episodes, rows: Integers, count: Numbers, draw: Numbers
    ) -> "Beginnings":
        contexts = None if episodes.contexts is None else episodes.contexts[rows]
        count, draw = (np.full(len(rows), values, np.int64) for values in (count, draw))
        item, hit = episodes.item[rows].astype(np.int32), episodes.hit[rows]
        return cls(item, hit, episodes.answered[rows], count, contexts, draw)

    def progress(self, picker: Picker, count: Array) -> Progress:
        """Return one beginning's episode after its first `count` picks."""
        return picker.resume(self.item, self.hit, self.answered, count)


class World(NamedTuple):
    """A model of the users' answers, with one draw of its parameters."""

    states: States
    parameters: State
    answer_chance: Floats | None  # of each item, if users skip


class Rollouts(NamedTuple):
    """What follows from each beginning in a world of the model."""

    value: Numbers  # an unbiased estimate of the episode's return, given the beginning
    gain: Numbers  # of the beginning's last pick
    chance: Numbers  # that this pick had of being a hit, if answered


class Returns(NamedTuple):
    """The range of an episode's return. It is `certain` for the built-in objectives."""

    least: float  # that of no picks
    most: float
    certain: bool


@pytree
class Draws:
    """The agent's next episode, under any number of draws of its random keys."""

    learner: Learner
    state: PolicyState  # after the fit, or before it if that is random
    episode: PackedEpisode
    randomness: Randomness
    items: int = static()  # without the padding
    key: Numbers = None  # from which all draws follow
    fits: State = None  # of the inference along the first axis, if its update is random

    def picker(self, beginning: Beginnings, bits: Array) -> Picker:
        """Return the picker of one beginning, given its draw's keys."""
        state, episode = self.state, self.episode._replace(context=beginning.context)
        if self.randomness.in_fit:
            fit = jax.tree.map(lambda each: each[beginning.draw % _FITS], self.fits)
            state = state._replace(inference=fit)
        return inspection.with_keys(episode.picker(self.learner, state), bits, self.randomness)


class Target:
    """An agent that plays every episode as it would play its next."""

    def __init__(self, agent: AgentState, may_skip: bool) -> None:
        steps, episode = agent.steps, agent.next_episode(agent.context)
        self.randomness, state = steps.randomness, episode.learned
        if self.randomness.in_fit:
            state = inspection.before_fit(agent.learned, state)
        state = state.with_skips() if may_skip else state
        self.items, self.budget = len(agent.catalogue), agent.catalogue.budget
        self.status = 0  # the failures of all picks so far
        self._draws = jax.device_put(
            Draws(
                steps.learner_at(episode.time),
                state,
                steps.packed(episode),
                self.randomness,
                self.items,
            )
        )
        self._built_in_objective = code_of(agent.catalogue.objective) is None
        self._programs: dict[Callable[..., object], Callable[..., Numbers]] = {}

    def returns(self) -> Returns:
        """Return the range: no pick gains more than it would as the first, nor K more than all."""
        objective = self._draws.learner.problem.objective
        least, gains = jax.device_get(call(_at_start, objective))
        most = least + np.sort(gains)[-self.budget :].sum()
        if self._built_in_objective:
            most = min(most, float(call(_of_all_hits, objective, self.items)))
        return Returns(float(least), float(most), certain=self._built_in_objective)

    def draws(self, key: Array) -> Draws:
        """Return draws that are independent of those of any other key."""
        draws = replace(self._draws, key=key)
        return replace(draws, fits=call(_fits, draws)) if self.randomness.in_fit else draws

    def propensities(self, draws: Draws, beginnings: Beginnings) -> Floats:
        """Return two columns: each beginning's exact chances of its logged item, and of ending."""
        return self._in_chunks(Partial(_propensity), draws, beginnings)

    def next_items(self, draws: Draws, beginnings: Beginnings) -> Integers:
        """Return the item that each beginning's draw picks next, or `NO_PICK`."""
        return self._in_chunks(Partial(_next_item), draws, beginnings).astype(int)

    def rollouts(self, draws: Draws, world: World, beginnings: Beginnings) -> Rollouts:
        """Play each beginning to its end, against the answers of a world."""
        return self._in_chunks(Partial(_rollout, world), draws, beginnings)

    def _in_chunks(self, function: Partial, draws: Draws, beginnings: Beginnings) -> Numbers:
        """Return what `function` gives for each beginning, and collect its statuses."""
        size, parts = len(beginnings.count), []
        leaves = jax.tree.leaves((function, draws))  # to flatten them once is faster
        for start in range(0, max(size, 1), _CHUNK):
            some = jax.tree.map(partial(_chunk, start), beginnings)
            count = np.int64(min(size - start, _CHUNK))
            if function.func not in self._programs:
                self._programs[function.func] = compiled(_for_each, function, draws, some, count)
            parts.append(
                jax.tree.map(np.asarray, self._programs[function.func](leaves, some, count))
            )
        values, statuses = jax.tree.map(lambda *each: np.concatenate(each)[:size], *parts)
        self.status |= int(np.bitwise_or.reduce(statuses))
        return values


def _chunk(start: int, values: Numbers) -> Numbers:
    padded = np.zeros((_CHUNK, *values.shape[1:]), values.dtype)
    padded[: len(values) - start] = values[start : start + _CHUNK]
    return padded


def _for_each(
    function: Callable[[Draws, Picker, Beginnings], T],
    draws: Draws,
    beginnings: Beginnings,
    count: Array,
) -> T:
    bits = inspection.draw_keys(draws.key, beginnings.draw, beginnings.item.shape[1])

    def one(place: Array) -> tuple[Array, T]:
        beginning = jax.tree.map(lambda each: each[place], beginnings)
        return place + 1, function(draws, draws.picker(beginning, bits[place]), beginning)

    _, results = repeat(one, jnp.zeros((), int), _CHUNK, count)
    return results


def _propensity(draws: Draws, picker: Picker, beginning: Beginnings) -> tuple[Array, Array]:
    chances = inspection.exact_propensities(picker, beginning.progress(picker, beginning.count))
    return jnp.stack([chances[beginning.item[beginning.count]], ~chances.any()]), jnp.int32(0)


def _next_item(draws: Draws, picker: Picker, beginning: Beginnings) -> tuple[Array, Array]:
    choice = picker.choose(beginning.progress(picker, beginning.count))
    return choice.item, choice.status


class _Played(NamedTuple):
    """One pick of a rollout."""

    gain: Array
    chance: Array
    status: Array


def _rollout(
    world: World, draws: Draws, picker: Picker, beginning: Beginnings
) -> tuple[Rollouts, Array]:
    """Return what follows from one beginning, and a status.

    After the beginning, a pick counts its expected gain and not the one drawn, and so does the
    choice of item where its propensities are exact. That leaves less to chance.
    """
    (states, parameters, answer_chance), inputs = world, picker.inputs
    user = User(inputs.episode, inputs.keys.user, jnp.zeros((), int), inputs.context)

    def pick(progress: Progress) -> tuple[Progress, _Played]:
        step, place = picker.step(progress), progress.pick - 1
        seen = Seen(step.seen.picked[: draws.items], step.seen.hit[: draws.items], inputs.context)
        chances = jnp.asarray(states.oracle(parameters, user, seen), float)
        chances = jnp.pad(chances, (0, len(step.available) - draws.items))
        choice = picker.choose(progress)
        expected = jnp.where(step.available, greedy.score(chances, step.gains), 0)
        if answer_chance is not None:
            expected *= jnp.pad(answer_chance, (0, len(chances) - draws.items))
        if draws.randomness.exact:
            expected = inspection.exact_propensities(picker, progress) @ expected
        else:
            expected = jnp.where(choice.item == NO_PICK, 0, expected[choice.item])
        logged = place < beginning.count
        item = jnp.where(logged, beginning.item[place], choice.item)
        hit = jnp.where(logged, beginning.hit[place], uniform_at(user.key, item) < chances[item])
        # The answers take the positions from 0, and a user's row and type -1 and -2.
        answered = answer_chance is None or uniform_at(user.key, -3 - item) < answer_chance[item]
        answered = jnp.where(logged, beginning.answered[place], answered)
        gain = jnp.where(hit, step.gains.hit[item], step.gains.miss[item]) * answered
        played = _Played(jnp.where(logged, gain, expected), chances[item], choice.status)
        return picker.after(progress, item, hit, answered), played

    before = jnp.maximum(beginning.count - 1, 0)  # the last answer is the loop's first step
    start, budget = beginning.progress(picker, before), picker.problem.budget
    _, picks = repeat(pick, start, budget, budget - before)
    value = picker.problem.objective.value(start.memory) + picks.gain.sum()
    return Rollouts(value, picks.gain[0], picks.chance[0]), jnp.bitwise_or.reduce(picks.status)


def _fits(draws: Draws) -> State:
    picker = draws.episode.picker(draws.learner, draws.state)
    # These numbers are no draw's, so a fit is independent of the keys that it is used with.
    numbers = np.iinfo(np.int32).max - jnp.arange(_FITS)

    def fit(bits: Array) -> State:
        own = inspection.with_keys(picker, bits, draws.randomness)
        return inspection.fitted(own).state.inference

    return lax.map(fit, inspection.draw_keys(draws.key, numbers, picker.problem.budget))


def _at_start(objective: ObjectiveSteps) -> tuple[Array, Array]:
    memory = objective.start()
    return objective.value(memory), jnp.maximum(*objective.gains(memory))


def _of_all_hits(objective: ObjectiveSteps, items: Array) -> Array:
    def add(item: Array, memory: State) -> State:
        return objective.add(memory, item, jnp.array(True))

    return objective.value(lax.fori_loop(0, items, add, objective.start()))
