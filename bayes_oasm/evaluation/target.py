"""A log as a tree of its episodes' beginnings, and the frozen agent resumed after each."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from bayes_oasm import algorithm
from bayes_oasm.algorithm import Picker, Progress
from bayes_oasm.live.state import AgentState, warn_of_failures
from bayes_oasm.live.steps import picker_of
from bayes_oasm.objectives.custom import code_of
from bayes_oasm.observations import Integers, Log, Numbers
from bayes_oasm.policies import inspection
from bayes_oasm.policies.inspection import Randomness
from bayes_oasm.protocols import ObjectiveSteps, Seen, State, States, User
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.compiler import call, compiled
from bayes_oasm.runtime.component import pytree, static
from bayes_oasm.runtime.random import uniform_at
from bayes_oasm.runtime.tracing import hoist, repeat


class Episodes(NamedTuple):
    """The first K answers of each episode that can be evaluated."""

    number: Integers  # (episodes,) in the log
    item: Integers  # (episodes, K)
    hit: Numbers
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

        tables = table(log.item, 0), table(log.hit, 0), table(propensity, 1)
        episodes = cls(np.arange(len(length)), *tables, length, known, log.contexts)
        if not (usable := known < np.minimum(length, budget)).any():
            raise ValueError(
                f"{log.source} has propensities only after pick {budget}, the agent's last"
            )
        return episodes.select(usable)

    def select(self, which: Numbers) -> "Episodes":
        """Return the episodes that a mask marks."""
        parts: Any = (None if part is None else part[which] for part in self)
        return Episodes(*parts)

    @property
    def picked(self) -> Numbers:
        """Which entries of the tables the logger picked."""
        picks = np.arange(self.item.shape[1])
        return (picks >= self.known[:, None]) & (picks < self.length[:, None])


class Groups(NamedTuple):
    """Episodes that are alike so far."""

    of_episode: Integers  # the group of each episode, or -1
    first: Integers  # an episode of each group
    keys: Integers  # of the groups, in rising order

    @classmethod
    def from_keys(cls, keys: Integers, among: Numbers) -> "Groups":
        """Group the episodes of a mask by their keys."""
        distinct, first, inverse = np.unique(keys[among], return_index=True, return_inverse=True)
        of_episode = np.full(len(keys), -1)
        of_episode[among] = inverse
        return cls(of_episode, np.flatnonzero(among)[first], distinct)

    def find(self, keys: Integers) -> Integers:
        """Return the group with each of these keys, or -1."""
        places = np.searchsorted(self.keys, keys)
        return np.where(np.append(self.keys, -1)[places] == keys, places, -1)

    def total(self, values: Numbers) -> Floats:
        """Return each group's sum of a value of its episodes."""
        among = self.of_episode >= 0
        return np.bincount(self.of_episode[among], values[among], len(self.first)).astype(float)


class Tree(NamedTuple):
    """Episodes with the same context, picks and answers so far share all work on the next pick."""

    nodes: list[Groups]  # before each pick. A key is 2 * the edge before it + its hit
    edges: list[Groups]  # at each pick. A key is `stride` * its node + its item
    stride: int

    @classmethod
    def from_episodes(cls, episodes: Episodes, items: int) -> "Tree":
        """Return the tree, which has a root for each context and each set of known answers."""
        budget, length = episodes.item.shape[1], episodes.length
        given = np.arange(episodes.known.max()) < episodes.known[:, None]
        answers = (2 * episodes.item + episodes.hit)[:, : given.shape[1]]
        starts = [episodes.known[:, None], np.where(given, answers, -1)]
        starts += [] if episodes.contexts is None else [episodes.contexts]
        keys = np.unique(np.hstack(starts), axis=0, return_inverse=True)[1].ravel()
        tree = cls([], [], items)
        for pick in range(min(budget, length.max())):
            tree.nodes.append(nodes := Groups.from_keys(keys, length > pick))
            keys = items * nodes.of_episode + episodes.item[:, pick]
            tree.edges.append(edges := Groups.from_keys(keys, length > pick))
            keys = 2 * edges.of_episode + episodes.hit[:, pick]
        return tree


_CHUNK = 256  # beginnings in one call
_FITS = 128  # that the draws of one key share, where the inference's update is random


class Beginnings(NamedTuple):
    """The first answers of episodes, each with the draw of the agent's keys that goes on."""

    item: Numbers  # (beginnings, K)
    hit: Numbers
    count: Numbers  # of the answers
    context: Numbers | None
    draw: Numbers

    @classmethod
    def from_episodes(
        cls, episodes: Episodes, rows: Integers, count: Numbers, draw: Numbers
    ) -> "Beginnings":
        contexts = None if episodes.contexts is None else episodes.contexts[rows]
        count, draw = (np.full(len(rows), values, np.int64) for values in (count, draw))
        return cls(episodes.item[rows].astype(np.int32), episodes.hit[rows], count, contexts, draw)


class Rollouts(NamedTuple):
    """What follows from each beginning in a world of the model."""

    value: Floats  # an unbiased estimate of the episode's return, given the beginning
    gain: Floats  # of the beginning's last answer
    chance: Floats  # that this answer had of being a hit


class Returns(NamedTuple):
    """The range of an episode's return. It is `certain` for the built-in objectives."""

    least: float  # that of no picks
    most: float
    certain: bool


@pytree
class Draws:
    """The agent's next episode, under any number of draws of its random keys."""

    episode: tuple[Any, ...]  # as `programs.picker_of` takes it
    key: Array
    fits: State  # of the inference along the first axis, if its update is random
    randomness: Randomness
    items: int = static()  # without the padding

    def picker(self, beginning: Beginnings, bits: Array) -> Picker:
        """Return the picker of one beginning, given its draw's keys."""
        fixed, state, offered, _, packed = self.episode
        picker = picker_of(fixed, state, offered, beginning.context, packed)
        if self.randomness.in_fit:
            fit = jax.tree.map(lambda each: each[beginning.draw % _FITS], self.fits)
            picker = replace(picker, state=picker.state._replace(inference=fit))
        return inspection.with_keys(picker, bits, self.randomness)


class Target:
    """An agent that plays every episode as it would play its next."""

    def __init__(self, agent: AgentState) -> None:
        steps, number, time = agent.steps, agent.started + 1, agent.finished + 1
        state, trouble = steps.begin(agent.learned, number, time)
        warn_of_failures(number, *trouble)
        if steps.randomness.in_fit:
            state = inspection.before_fit(agent.learned, state)
        offered = np.ones(len(agent.catalogue), bool)
        offered[list(agent.catalogue.retired)] = False
        inputs = steps.offer(offered), agent.context, steps.pack(number, time)
        self._episode = jax.device_put((steps.fixed_at(time), state, *inputs))
        self._catalogue, self.randomness = agent.catalogue, steps.randomness
        self.items, self.budget = len(offered), agent.catalogue.budget
        self.status = 0  # the failures of all picks so far
        self._programs: dict[Callable[..., Array], Callable[..., Array]] = {}

    def returns(self) -> Returns:
        """Return the range: no pick gains more than it would as the first, nor K more than all."""
        objective = self._episode[0][0].objective
        least, gains = jax.device_get(call(_at_start, objective))
        most = least + np.sort(gains)[-self.budget :].sum()
        if built_in := code_of(self._catalogue.objective) is None:
            most = min(most, float(call(_of_all_hits, objective, self.items)))
        return Returns(float(least), float(most), built_in)

    def draws(self, key: Array) -> Draws:
        """Return draws that are independent of those of any other key."""
        draws = Draws(self._episode, key, None, self.randomness, self.items)
        return replace(draws, fits=call(_fits, draws)) if self.randomness.in_fit else draws

    def propensities(self, draws: Draws, beginnings: Beginnings) -> Floats:
        """Return the exact chance of the logged item that follows each beginning."""
        return self._in_chunks(_propensity, draws, None, beginnings)[0]

    def next_items(self, draws: Draws, beginnings: Beginnings) -> Integers:
        """Return the item that each beginning's draw picks next, or -1 if none is left."""
        return self._in_chunks(_next_item, draws, None, beginnings)[0].astype(int)

    def rollouts(
        self, draws: Draws, model: tuple[States, State], beginnings: Beginnings
    ) -> Rollouts:
        """Play each beginning to its end, against the answers of a model and one of its worlds."""
        return Rollouts(*self._in_chunks(_rollout, draws, model, beginnings)[:3])

    def _in_chunks(
        self, function: Callable[..., Array], draws: Draws, model: Any, beginnings: Beginnings
    ) -> Floats:
        """Return the function's values by column. Its last is a status, which is collected."""
        size, fixed, parts = len(beginnings.count), (Partial(function), draws, model), []
        leaves = jax.tree.leaves(fixed)  # to flatten them once is faster
        for start in range(0, max(size, 1), _CHUNK):
            some = jax.tree.map(partial(_chunk, start), beginnings)
            count = np.int64(min(size - start, _CHUNK))
            if function not in self._programs:
                self._programs[function] = compiled(_for_each, *fixed, some, count)
            parts.append(np.asarray(self._programs[function](leaves, some, count))[:count])
        columns = np.concatenate(parts).T
        self.status |= int(np.bitwise_or.reduce(columns[-1].astype(int)))
        return columns


def _chunk(start: int, values: Numbers) -> Numbers:
    padded = np.zeros((_CHUNK, *values.shape[1:]), values.dtype)
    padded[: len(values) - start] = values[start : start + _CHUNK]
    return padded


def _for_each(
    function: Callable[..., Array], draws: Draws, model: Any, beginnings: Beginnings, count: Array
) -> Array:
    bits = inspection.draw_keys(draws.key, beginnings.draw, beginnings.item.shape[1])

    def one(place: Array) -> tuple[Array, Array]:
        beginning = jax.tree.map(lambda each: each[place], beginnings)
        picker = draws.picker(beginning, bits[place])
        return place + 1, function(picker, beginning, draws, model)

    first = jnp.zeros((), int)
    return repeat(hoist(one, first), first, _CHUNK, count)[1]


def _resumed(picker: Picker, beginning: Beginnings) -> Progress:
    return picker.resume(beginning.item, beginning.hit, beginning.count)


def _propensity(picker: Picker, beginning: Beginnings, *unused: Any) -> Array:
    chances = inspection.exact_propensities(picker, _resumed(picker, beginning))
    return jnp.array([chances[beginning.item[beginning.count]], 0])


def _next_item(picker: Picker, beginning: Beginnings, *unused: Any) -> Array:
    progress = _resumed(picker, beginning)
    item, status = picker.choose(progress)[:2]
    return jnp.array([jnp.where(picker.step(progress).available.any(), item, -1), status], float)


def _rollout(
    picker: Picker, beginning: Beginnings, draws: Draws, model: tuple[States, State]
) -> Array:
    """Return a row of `Rollouts`, and a status.

    After the beginning, a pick counts its expected gain and not the one drawn, and so does the
    choice of item where its propensities are exact. That leaves less to chance.
    """
    (states, world), inputs = model, picker.inputs
    user = User(inputs.episode, inputs.keys.user, jnp.zeros((), int), inputs.context)

    def pick(progress: Progress) -> tuple[Progress, tuple[Array, Array, Array]]:
        step, place = picker.step(progress), progress.pick - 1
        seen = Seen(step.seen.picked[: draws.items], step.seen.hit[: draws.items], inputs.context)
        chances = jnp.asarray(states.oracle(world, user, seen), float)
        chances = jnp.pad(chances, (0, len(step.available) - draws.items))
        item, status = picker.choose(progress)[:2]
        expected = jnp.where(step.available, algorithm.score(chances, step.gains), 0)
        if draws.randomness.exact:
            expected = inspection.exact_propensities(picker, progress) @ expected
        else:
            expected = expected[item]
        logged = place < beginning.count
        item = jnp.where(logged, beginning.item[place], item)
        hit = jnp.where(logged, beginning.hit[place], uniform_at(user.key, item) < chances[item])
        gain = jnp.where(hit, step.gains.hit[item], step.gains.miss[item])
        made = jnp.where(logged, gain, expected), chances[item], status
        return picker.after(progress, item, hit), made

    before = jnp.maximum(beginning.count - 1, 0)  # the last answer is the loop's first step
    start, budget = _resumed(picker, beginning._replace(count=before)), picker.problem.budget
    gains, chances, statuses = repeat(hoist(pick, start), start, budget, budget - before)[1]
    value = picker.problem.objective.value(start.memory) + gains.sum()
    return jnp.array([value, gains[0], chances[0], jnp.bitwise_or.reduce(statuses)])


def _fits(draws: Draws) -> State:
    picker = picker_of(*draws.episode)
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
