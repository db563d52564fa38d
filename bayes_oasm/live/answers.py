"""An agent's answers: those of an open episode, and all that it has learned."""

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayes_oasm.algorithm import EpisodeInputs, Learner, Picker, PolicyState, Progress
from bayes_oasm.observations import Log, Numbers
from bayes_oasm.reporting.text import counted
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.component import is_key
from bayes_oasm.runtime.random import EpisodeKeys, RunKeys

SKIP = -1
_COLUMNS = {
    "episode": "q",  # 0 for an answer that came alone, and -1, -2, ... for the episodes of logs
    "pick": "i",
    "item": "i",
    "state": "b",  # 1 for a hit, 0 for a miss, or `SKIP`
    "predicted": "d",
    "finished": "q",  # the episodes finished by now, less all that have aged it
    "propensity": "d",
    "features": "d",  # the answers' rows end to end, and only where they change
}
_SINGLE_KEYS = len(EpisodeKeys._fields) - 1  # all but those of the picks


class Answer(NamedTuple):
    """An item's position and its answer or skip, and what the policy made of it when it asked."""

    item: int
    hit: bool
    predicted: float
    features: Sequence[float] | None  # only where they change
    index: float = np.nan  # type: ignore[assignment]
    propensity: float = np.nan
    answered: bool = True
    spends: bool = True  # whether it uses up a pick and its cost, as all but some skips do


class Answers:
    """Every answer and skip that an agent has learned, in compact columns that grow in place."""

    def __init__(self, saved: Mapping[str, Numbers] | None = None) -> None:
        self._columns: dict[str, array[Any]] = {}
        for name, code in _COLUMNS.items():
            values = np.ravel([] if saved is None else saved[name]).astype(code)
            self._columns[name] = array(code, values.tobytes())

    def __len__(self) -> int:
        return len(self._columns["item"])

    @property
    def size(self) -> str:
        """The numbers of answers and of any skips, in words."""
        skips = self._columns["state"].count(SKIP)
        return counted(len(self) - skips, "answer") + f" and {counted(skips, 'skip')}" * (skips > 0)

    def extend(self, episode: int, finished: int, answers: Sequence[Answer]) -> None:
        """Add one episode's answers, or logged ones."""
        columns = self._columns
        for pick, answer in enumerate(answers, 1):
            columns["episode"].append(episode)
            columns["pick"].append(pick)
            columns["item"].append(answer.item)
            columns["state"].append(answer.hit if answer.answered else SKIP)
            columns["predicted"].append(answer.predicted)
            columns["finished"].append(finished)
            columns["propensity"].append(answer.propensity)
            if answer.features and answer.answered:
                columns["features"].extend(answer.features)

    def extend_by_log(self, log: Log, finished: int, features: Floats | None) -> None:
        """Add the episodes of a log, with each answer's features if they change."""
        earlier = np.array(self._columns["finished"]) - log.episodes
        self._columns["finished"] = array(_COLUMNS["finished"], earlier.tobytes())
        new = {
            "episode": np.min(self._columns["episode"], initial=0) - 1 - log.episode,
            "pick": log.pick + 1,
            "item": log.item,
            "state": np.where(log.answered, log.hit, SKIP),
            "predicted": np.full(len(log), np.nan),
            "finished": finished - (log.episodes - 1 - log.episode),
            "propensity": np.full(len(log), np.nan),
            "features": np.zeros(0) if features is None else features,
        }
        for name, code in _COLUMNS.items():
            self._columns[name].frombytes(new[name].astype(code).tobytes())

    def columns(self) -> dict[str, Numbers]:
        """Return a copy of each column."""
        return {name: np.array(column) for name, column in self._columns.items()}


class PackedEpisode(NamedTuple):
    """An open episode as compiled code takes it. All that changes from pick to pick is one array.

    The rows of `words` are pairs of 32-bit words: the keys, a header of t and the number of picks
    so far, and K times the item and its state, which is 2 for a skip.
    """

    words: Numbers
    offered: Numbers | None = None
    context: Numbers | None = None

    @classmethod
    def from_keys(cls, keys: Numbers, time: int, budget: int) -> Self:
        """Return an episode without answers, from one entry of `episode_keys`."""
        words = np.zeros((len(keys) + 1 + budget, 2), np.uint32)
        words[: len(keys)], words[len(keys), 0] = keys, time
        return cls(words)

    def append(self, answer: Answer) -> None:
        """Write the next pick, on the host."""
        header, state = self._header, answer.hit if answer.answered else 2
        self.words[header, 1] += 1
        self.words[header + self.words[header, 1]] = answer.item, state

    def keys(self) -> EpisodeKeys:
        """Return the episode's keys."""
        keys = jax.random.wrap_key_data(self.words[: self._header], impl="threefry2x32")
        user, inference, episode, ties, run = keys[:_SINGLE_KEYS]
        return EpisodeKeys(user, inference, episode, keys[_SINGLE_KEYS:], ties, run)

    def picker(self, learner: Learner, state: PolicyState) -> Picker:
        """Return the episode's picker."""
        time = self.words[self._header, 0].astype(int)
        inputs = EpisodeInputs(time, self.keys(), self.context, self.offered)
        return Picker(learner.problem, learner.policy, state, inputs)

    def progress(self, picker: Picker) -> Progress:
        """Return that picker's episode after the picks so far."""
        items, states = self.words[self._header + 1 :].astype(jnp.int32).T
        return picker.resume(
            items, states == 1, states < 2, self.words[self._header, 1].astype(int)
        )

    @property
    def _header(self) -> int:
        budget = (len(self.words) - _SINGLE_KEYS) // 2
        return _SINGLE_KEYS + budget


def episode_keys(keys: RunKeys, numbers: Array, picks: Array) -> Array:
    """Return the bits of each episode's keys, for as many picks as `picks` has entries."""

    def bits(number: Array) -> Array:
        own = keys.episode(number, len(picks))
        in_order = own.user, own.inference, own.episode, own.ties, own.run, own.picks
        return jnp.vstack([jax.random.key_data(key) for key in in_order])

    return jax.vmap(bits)(numbers)


@dataclass
class OpenEpisode:
    """An episode that is not finished."""

    number: int
    time: int
    learned: PolicyState  # as it was at the start
    offered: Numbers  # (items,) those that may still be asked
    context: Floats | None
    answers: list[Answer] = field(default_factory=list)  # with the skips
    pending: Answer | None = None  # asked, with no answer yet
    used: int = 0  # of the K picks
    known: int = 0  # how many of the answers were given at the start
    # If propensities are recorded: every item's at the last question, and the random numbers that
    # lead to all questions so far. Those are a mask over the draws, or each exact branch's range.
    chances: Floats | None = None
    possible: Numbers | None = None
    unfitted: PolicyState | None = None  # and, if the fit is random, what it was made from
    # What `AgentSteps` has worked out from the above, and keeps for the next pick.
    packed: PackedEpisode | None = None
    planned: list[list[float]] = field(default_factory=list)  # the next picks, while they hold

    def append(self, answer: Answer) -> None:
        """Add an answer or a skip, after which its item is no longer on offer."""
        self.answers.append(answer)
        self.used += answer.spends
        self.offered[answer.item] = False
        if not answer.answered:
            self.withdraw([])
        elif self.packed is not None:
            self.packed.append(answer)

    def withdraw(self, items: list[int]) -> None:
        """Stop offering these items, and drop what was worked out from the offer."""
        self.offered[items] = False
        self.packed, self.planned = None, []

    def __getstate__(self) -> dict[str, object]:
        states = {"learned": on_host(self.learned), "unfitted": on_host(self.unfitted)}
        return vars(self) | states | {"packed": None}


def on_host(state: PolicyState | None) -> PolicyState | None:
    """Return it in NumPy's arrays, which keep their double precision through a pickle."""
    return jax.tree.map(lambda leaf: leaf if is_key(leaf) else np.asarray(leaf), state)
