"""All that an agent knows and saves, and the changes that it goes through."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from bayes_oasm.algorithm import PolicyState
from bayes_oasm.features import may_read_context
from bayes_oasm.live import steps as programs
from bayes_oasm.live.answers import Answer, History
from bayes_oasm.live.catalogue import AgentCatalogue
from bayes_oasm.live.steps import AgentSteps, PackedEpisode
from bayes_oasm.observations import Log, Numbers
from bayes_oasm.policies.inspection import Randomness, before_fit
from bayes_oasm.policies.policy import BasePolicy
from bayes_oasm.policies.prepare import check_scale
from bayes_oasm.protocols import Index
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.compiler import float64
from bayes_oasm.runtime.component import is_key
from bayes_oasm.runtime.status import NumericalWarning, explanations, warn

_DEFAULT_DRAWS, _LEAST_DRAWS, _MOST_DRAWS = 2000, 10, 10**6


class Propensities(NamedTuple):
    """Every item's chance of being asked, and what the item that was asked reveals."""

    chances: Floats  # (items,)
    # The random numbers that lead to all of the episode's questions so far: a mask over the draws,
    # or for each of `exact_branches` the range of its uniform number.
    possible: Numbers


def draws_for(setting: Any) -> int:
    """Return the number of draws that `Agent(propensities=)` asks for, or 0 to record nothing."""
    if isinstance(setting, bool | np.bool_):
        return _DEFAULT_DRAWS if setting else 0
    return checks.integer("propensities, unless True or False,", setting, _LEAST_DRAWS, _MOST_DRAWS)


def from_draws(items: Numbers, possible: Numbers, asked: int, size: int) -> Propensities:
    """Return the items' shares among the possible draws, which picked `items`, and the real one.

    With the real draw among them no pick has a share of 0, and the inverse of an episode's product
    is unbiased, but for a term of (1 - p)^(draws + 1).
    """
    counts = np.bincount(np.append(items, asked), minlength=size)
    still = possible.copy()
    still[possible] = items == asked
    return Propensities(counts / counts.sum(), still)


def from_branches(branches: Floats, possible: Floats | None, asked: int) -> Propensities:
    """Return the exact chances. Each row of `branches` has that branch's chance at its items.

    A branch takes the item at which a uniform number falls. The question after a skip uses the same
    numbers again, so only the range that led to the skipped item is still possible.
    """
    possible = np.array([[0.0, 1.0]] * 2) if possible is None else possible
    low, high = possible.T[:, :, None]
    ends = np.cumsum(branches > 0, axis=1)
    sizes = np.maximum(ends[:, -1:], 1)
    starts = np.maximum(ends - (branches > 0), low * sizes)
    ends = np.maximum(np.minimum(ends, high * sizes), starts)
    chances = np.sum(branches * (ends - starts) / sizes, axis=0)
    if not chances[asked]:  # two programs rounded a near tie differently
        return Propensities(1.0 * (np.arange(len(chances)) == asked), possible)
    total = branches.max(axis=1) @ (high - low)
    return Propensities(
        np.minimum(chances / total, 1), np.column_stack([starts[:, asked], ends[:, asked]]) / sizes
    )


@dataclass
class OpenEpisode:
    """An episode that is not finished."""

    number: int
    time: int
    learned: PolicyState  # as it was at the start
    offered: Numbers  # (items,) those that may still be asked
    context: Floats | None
    answers: list[Answer] = field(default_factory=list)
    pending: Answer | None = None  # asked, with no answer yet
    spent: int = 0  # picks used up without an answer
    known: int = 0  # how many of the answers were given at the start
    # If propensities are recorded: the parts of `Propensities` at the last question.
    chances: Floats | None = None
    possible: Numbers | None = None
    unfitted: PolicyState | None = None  # and, if the fit is random, what it was made from

    def __post_init__(self) -> None:
        self.forget_derived()

    def forget_derived(self) -> None:
        """Drop what was worked out from the offer, after a change to it."""
        self.inputs: tuple[Array | None, PackedEpisode] | None = None
        self.planned: list[list[float]] = []  # the rows of `programs.ask` that still hold

    def append(self, answer: Answer) -> None:
        """Add an answer, after which its item is no longer on offer."""
        self.answers.append(answer)
        if self.inputs is not None:
            self.inputs[1].append(answer.item, answer.hit)
        self.offered[answer.item] = False

    def __getstate__(self) -> dict[str, Any]:
        states = {"learned": _on_host(self.learned), "unfitted": _on_host(self.unfitted)}
        return vars(self) | states | {"inputs": None}


@dataclass
class AgentState:
    """The data of an agent, which `Agent` and `Episode` share."""

    catalogue: AgentCatalogue
    policy: BasePolicy
    seed: int
    forgetting: float
    horizon: int | None
    history: History = field(default_factory=History)
    started: int = 0
    finished: int = 0
    open: dict[int, OpenEpisode] = field(default_factory=dict)
    context: Floats | None = None  # the first one, which fixes the width of all
    learned: Any = None  # a `PolicyState`, once the first context is known
    draws: int = 0  # for propensities that have no closed form, or 0 to record none

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: value for name, value in vars(self).items() if name != "steps"}
        return kept | {"learned": _on_host(self.learned)}

    @functools.cached_property
    def steps(self) -> AgentSteps:
        """The compiled policy. A copy of an agent makes its own."""
        return self._steps_for(self.catalogue, self.context)

    @property
    @float64()
    def randomness(self) -> Randomness:
        """Where the policy's picks get their randomness."""
        return self.steps.randomness

    def ensure_compiled(self, given: Any) -> Floats | None:
        """Return a context after checking it, and prepare the policy if it is the first."""
        context = None
        if given is not None and may_read_context(self.policy.transform):
            context = checks.real_array("context", np.atleast_1d(given), ("value",))
        if self.learned is None:
            steps = self._steps_for(self.catalogue, context)
            check_scale([steps.prepared])
            self.steps, self.context, self.learned = steps, context, steps.init_state()
        elif not self.steps.features_change:
            return self.context
        elif getattr(context, "size", None) != getattr(self.context, "size", None):
            first = "None" if self.context is None else f"{len(self.context)} numbers"
            raise ValueError(
                f"context must be {first}, as it was in the first episode, not {given!r}"
            )
        return context

    def start(self, offered: Numbers, context: Floats | None, known: list[Answer]) -> OpenEpisode:
        """Fit the policy, and open an episode whose first answers are `known`."""
        number, time = self.started + 1, self.finished + 1
        self.steps.fixed_at(time)  # a schedule's bad value is found before anything changes
        learned, trouble = self.steps.begin(self.learned, number, time)
        warn_of_failures(number, *trouble)
        episode = OpenEpisode(number, time, learned, offered, context, known=len(known))
        if self.draws and self.randomness.in_fit:
            episode.unfitted = before_fit(self.learned, learned)
        for answer in known:
            if isinstance(self.steps.prepared.policy.index, Index):  # whose update reads these
                chance, index = self.run(programs.ranks, episode)[:, answer.item]
                answer = answer._replace(predicted=float(chance), index=float(index))
            episode.append(answer)
        self.open[number], self.learned, self.started = episode, learned, number
        return episode

    @float64()
    def propensities(self, episode: OpenEpisode, asked: int) -> Propensities:
        """Return every item's chance of being the episode's next question, which is `asked`."""
        randomness, size = self.steps.randomness, len(self.catalogue)
        if randomness.exact:
            branches = self.run(programs.branches, episode)[:, :size]
            return from_branches(branches, episode.possible, asked)
        possible = np.ones(self.draws, bool) if episode.possible is None else episode.possible
        numbers, count = np.argsort(~possible, kind="stable"), np.int64(possible.sum())
        redrawn = replace(episode, learned=episode.unfitted) if episode.unfitted else episode
        items = np.zeros(0, int)
        if count:
            items = self.run(programs.drawn_items, redrawn, randomness, numbers, count)[:count]
        return from_draws(items, possible, asked, size)

    @float64()
    def run(self, program: Callable[..., Array], episode: OpenEpisode, *more: Any) -> Numbers:
        """Run one of the `programs` on an episode as it stands."""
        if episode.inputs is None:
            packed = self.steps.pack(episode.number, episode.time)
            episode.inputs = self.steps.offer(episode.offered), packed
            for answer in episode.answers:
                packed.append(answer.item, answer.hit)
        offer, packed = episode.inputs
        rest = episode.learned, offer, episode.context, PackedEpisode(packed.words.copy())
        return self.steps.run(program, episode.time, *rest, *more)

    @float64()
    def finish(self, episode: OpenEpisode) -> None:
        """Learn an episode's answers, and close it."""
        steps, learned = self.steps, self.learned
        reads_reward = isinstance(steps.prepared.policy.index, Index)
        reward = float(self.run(programs.value, episode)) if reads_reward else 0.0
        if self.forgetting:
            learned = steps.discount(learned, 1 - self.forgetting)
        self.learned = steps.end(learned, episode.answers, episode.time, reward)
        self.finished += 1
        if episode.answers:
            known = [one._replace(predicted=np.nan) for one in episode.answers[: episode.known]]
            answers = known + episode.answers[episode.known :]
            self.history.extend(episode.number, self.finished, answers, steps.features_change)
        del self.open[episode.number]

    def learn(self, answers: list[Answer]) -> None:
        """Learn logged answers."""
        if answers:
            self.learned = self.steps.observe(self.learned, answers)
            self.history.extend(0, self.finished, answers, self.steps.features_change)

    def learn_log(self, log: Log) -> None:
        """Learn the episodes of a log, whose items are positions in the catalogue."""
        log = self.with_checked_contexts(log)
        steps = self.steps
        steps.require_episodes(
            f"the items under each episode of {log.source}", log.item, log.episode
        )
        self.learned, features = steps.observe_log(self.learned, log)
        self.history.extend_by_log(log, self.finished, features)

    def with_checked_contexts(self, log: Log) -> Log:
        """Return the log with contexts only if the policy reads them, and prepare it for them."""
        first = None if log.contexts is None else log.contexts[0]
        if first is None and self.context is not None and self.steps.features_change:
            raise ValueError(
                f"contexts is needed, since the policy reads them: a row of {len(self.context)} "
                f"numbers for each episode of {log.source}"
            )
        unread = self.ensure_compiled(first) is None or not self.steps.features_change
        return replace(log, contexts=None) if unread else log

    def extend(self, catalogue: AgentCatalogue) -> None:
        """Change to a catalogue with more items, and keep all that was learned."""
        if self.learned is not None:
            steps, before, kept = self._steps_for(catalogue, self.context), len(self.catalogue), []
            learned = steps.resize_state(self.learned, before)[0]
            for episode in self.open.values():
                own, restarted = steps.resize_state(episode.learned, before)
                fit = steps.begin(own, episode.number, episode.time)[0] if restarted else own
                if episode.unfitted and not restarted:
                    own = steps.resize_state(episode.unfitted, before)[0]
                kept.append((fit, episode.unfitted and before_fit(own, fit)))
            self.steps, self.learned = steps, learned
            for episode, states in zip(self.open.values(), kept, strict=True):
                episode.learned, episode.unfitted = states
                episode.offered = np.pad(episode.offered, (0, len(catalogue) - before))
                episode.forget_derived()
        self.catalogue = catalogue

    def retire(self, items: list[int]) -> None:
        """Make these items unavailable in open and later episodes."""
        self.catalogue = replace(self.catalogue, retired=self.catalogue.retired | set(items))
        for episode in self.open.values():
            episode.offered[items] = False
            episode.forget_derived()

    def _steps_for(self, catalogue: AgentCatalogue, context: Floats | None) -> AgentSteps:
        return AgentSteps(catalogue, self.policy, self.seed, self.horizon, context)


def warn_of_failures(number: int, status: int, divergences: int) -> None:
    """Warn of an episode's numerical trouble."""
    for explanation in explanations(status).values():
        warn(f"episode {number}: {explanation}", NumericalWarning)
    if divergences:
        message = f"the sampler had {divergences} divergent transitions, so its draws may be biased"
        warn(f"episode {number}: {message}", NumericalWarning)


def _on_host(state: PolicyState | None) -> PolicyState | None:
    """Return it in NumPy's arrays, which keep their double precision through a pickle."""
    return jax.tree.map(lambda leaf: leaf if is_key(leaf) else np.asarray(leaf), state)
