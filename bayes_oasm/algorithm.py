"""Algorithm 1 of the paper and its greedy step (Equation 19), for any inference and index.

`compare` runs `play_episode`. An `Agent` runs its three steps one by one, since it waits for each
answer. The inference and the index of LinOASM itself are in `inference/ridge.py` and
`policies/linoasm.py`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from bayes_oasm.observations import Batch, Numbers, Observations
from bayes_oasm.protocols import (
    Belief,
    EpisodeRecord,
    Gains,
    Index,
    Inference,
    ObjectiveSteps,
    Seen,
    State,
    Step,
    UpdateInfo,
    split_update,
)
from bayes_oasm.runtime.component import cast_like, pytree, static
from bayes_oasm.runtime.random import EpisodeKeys, among, uniform_at
from bayes_oasm.runtime.status import Status
from bayes_oasm.runtime.tracing import repeat

# Returns whether an item is a hit, given the item and its estimated chance.
Answerer = Callable[[Array, Array], Array]
_INFINITY = 0x7F800000  # its bits in single precision


def play_episode(
    problem: KnownProblem,
    policy: PreparedPolicy,
    state: PolicyState,
    inputs: EpisodeInputs,
    answer: Answerer,
) -> tuple[PolicyState, EpisodeRecord, UpdateInfo]:
    """Fit the belief, make K greedy picks, and learn their answers."""
    state, info = begin_episode(policy.inference, state, inputs.keys.inference)
    picker = Picker(problem, policy, state, inputs)
    picks, reward = picker.picks(picker.start(), answer)
    record = EpisodeRecord(
        episode=inputs.episode,
        item=picks.item,
        hit=picks.hit,
        predicted=picks.predicted,
        index=picks.index,
        answered=jnp.ones(problem.budget, bool),
        reward=reward,
    )
    state = end_episode(policy, state, record, picks.features)

    status = info.status | jnp.bitwise_or.reduce(picks.status)
    status |= Status.OBJECTIVE_NOT_FINITE.when(~jnp.isfinite(reward))
    return state, record, UpdateInfo(status, info.divergences + picks.divergences.sum())


def begin_episode(inference: Inference, state: PolicyState, key: Array) -> Updated:
    """Fit the inference to all observations. For LinOASM that is Equations 15, 17 and 18."""
    fitted, info = split_update(inference.update(state.inference, state.observations, key))
    return Updated(state._replace(inference=cast_like(fitted, state.inference)), info)


def end_episode(
    policy: PreparedPolicy, state: PolicyState, record: EpisodeRecord, features: Array
) -> PolicyState:
    """Learn the episode's answers, given the features that its picks had."""
    pulls = record.answered.astype(float)
    batch = Batch(features, record.item, pulls, pulls * record.hit)
    state = observe(policy.inference, state, batch)
    if not isinstance(policy.index, Index):
        return state
    return state._replace(index=cast_like(policy.index.update(state.index, record), state.index))


def observe(inference: Inference, state: PolicyState, batch: Batch) -> PolicyState:
    """Add answers to the observations, and show them to the inference."""
    observed = cast_like(inference.observe(state.inference, batch), state.inference)
    return PolicyState(state.observations.add(batch), observed, state.index)


@dataclass(frozen=True)
class Picker:
    """The inner loop of Algorithm 1, for one episode."""

    problem: KnownProblem
    policy: PreparedPolicy
    state: PolicyState  # after `begin_episode`
    inputs: EpisodeInputs

    def picks(
        self, progress: Progress, answer: Answerer, count: Array | None = None
    ) -> tuple[Pick, Array]:
        """Make K greedy picks, or `count`. Return them and the reward."""

        def pick(progress: Progress) -> tuple[Progress, Pick]:
            choice = self.choose(progress)
            item, predicted = choice.item, choice.belief.estimate_of(choice.item)
            info = UpdateInfo() if progress.refitted is None else progress.refitted.info
            made = Pick(
                item=item,
                hit=answer(item, predicted),
                predicted=predicted,
                index=choice.index[item],
                features=choice.features.T[:, item],
                divergences=info.divergences,
                outright=choice.outright,
                status=choice.status | info.status,
            )
            return self.after(progress, item, made.hit), made

        # XLA moves what no pick changes out of this loop.
        end, picks = repeat(pick, progress, self.problem.budget, count)
        return picks, self.problem.objective.value(end.memory)

    def choose(self, progress: Progress) -> Choice:
        """Take the available item with the highest score (Equation 19).

        An index of +inf outranks every finite one, largest gain first. NaN ranks last, and is
        reported. Exact ties are broken at random.

        Those cases are rare. So scores are compared in single precision, which is faster, and only
        if none then wins outright does a branch work out the step again, and compare them exactly.
        """
        features = self.features(progress)
        belief = self.belief(progress, features)
        index = self.index(belief, self.step(progress))

        def exactly() -> tuple[Array, Array]:
            tied, status = best_items(index, self.step(progress), self.policy.scores)
            return among(uniform_at(self.inputs.keys.ties, progress.pick), tied), status

        ranks = _rounded_ranks(index, self.step(progress), self.policy.scores)
        is_best = ranks == (best := ranks.max())
        place = jnp.where(is_best, jnp.arange(len(ranks), dtype="i4"), 0).sum(dtype="i4")
        outright = (abs(best) < _INFINITY) & (is_best.sum(dtype="i4") == 1)
        item, status = lax.cond(outright, lambda: (place, jnp.int32(0)), exactly)
        return Choice(item, status, outright, features, belief, index)

    def start(self) -> Progress:
        """Return the episode before its first pick."""
        seen = Seen.nothing(self.problem.features_t.shape[1], self.inputs.context)
        refitted = None
        if self.policy.refit == "pick":
            refitted = Updated(self.state, UpdateInfo().as_arrays())
        progress = Progress(jnp.ones((), int), seen, self.problem.objective.start(), refitted)
        return jax.tree.map(jnp.asarray, progress)

    def resume(self, items: Array, hits: Array, count: Array) -> Progress:
        """Return the episode after the first `count` of these answers."""

        def tell(place: Array, progress: Progress) -> Progress:
            return self.after(progress, items[place], hits[place])

        return lax.fori_loop(0, count, tell, self.start())

    def index(self, belief: Belief, step: Step) -> Array:
        """Return the policy's index of each item."""
        index = self.policy.index
        if isinstance(index, Index):
            index = partial(index, self.state.index)
        return jnp.asarray(index(belief, step), float)

    def after(self, progress: Progress, item: Array, hit: Array) -> Progress:
        """Return the episode after one more answer."""
        refitted, inference = progress.refitted, self.policy.inference
        if refitted is not None:
            batch = Batch.from_picks(self.features(progress)[item][None], item[None], hit[None])
            key = jax.random.fold_in(self.inputs.keys.inference, progress.pick)
            state = refitted.state
            refitted = lax.cond(
                progress.pick < self.problem.budget,
                lambda: begin_episode(inference, observe(inference, state, batch), key),
                lambda: progress.refitted,
            )
        memory = self.problem.objective.add(progress.memory, item, hit)
        return Progress(progress.pick + 1, progress.seen.after(item, hit), memory, refitted)

    def belief(self, progress: Progress, features: Array | None = None) -> Belief:
        """Return the belief about all items at this pick, whose `features` may be at hand."""
        features = self.features(progress) if features is None else features
        state = self.state if progress.refitted is None else progress.refitted.state
        belief = self.policy.inference.belief(state.inference, features, state.observations)
        return belief.given(progress.seen)

    def step(self, progress: Progress) -> Step:
        """Return what the index is told about this pick."""
        keys, offered, picked = self.inputs.keys, self.inputs.offered, progress.seen.picked
        return Step(
            episode=self.inputs.episode,
            pick=progress.pick,
            budget=self.problem.budget,
            seen=progress.seen,
            available=~picked if offered is None else offered & ~picked,
            key=keys.picks[progress.pick - 1],
            episode_key=keys.episode,
            gains=Gains(*self.problem.objective.gains(progress.memory)),
            horizon=self.problem.horizon,
            run_key=keys.run,
        )

    def features(self, progress: Progress) -> Array:
        """Return the features at this pick, (items, d)."""
        features, transform = self.problem.features_t.T, self.policy.transform
        return features if transform is None else transform(features, progress.seen)


def score(index: Numbers, gains: Gains, is_score: bool = False) -> Numbers:
    """Return each item's expected gain, with its index as its chance (Equation 19, footnote 1)."""
    return index if is_score else gains.miss + index * (gains.hit - gains.miss)


def best_items(index: Array, step: Step, is_score: bool) -> tuple[Array, Array]:
    """Return a mask of the available items that tie exactly for the first rank, and a status."""
    gains, available = step.gains, step.available
    finite_gains = jnp.isfinite(gains.hit) & jnp.isfinite(gains.miss)
    infinite = available & finite_gains & (index == jnp.inf)
    candidates = jnp.where(infinite.any(), infinite, available)
    scores = score(index, gains, is_score)
    ranks = jnp.where(finite_gains & jnp.isfinite(index), scores, -jnp.inf)
    ranks = jnp.where(infinite, gains.hit, ranks)
    tied = candidates & (ranks == jnp.max(jnp.where(candidates, ranks, -jnp.inf)))
    status = Status.INDEX_IS_NAN.when((available & jnp.isnan(index)).any())
    status |= Status.OBJECTIVE_NOT_FINITE.when((available & ~finite_gains).any())
    return tied, status


def _rounded_ranks(index: Array, step: Step, is_score: bool) -> Array:
    """Return integers in the order of the scores, once those are rounded to single precision.

    Items that are not available get the bits of -inf, and those with an invalid score of +inf.
    """
    scores, gains = score(index, step.gains, is_score), step.gains
    valid = jnp.isfinite(scores) & (jnp.isfinite(gains.hit - gains.miss) if is_score else True)
    ranks = jnp.where(step.available, jnp.where(valid, scores, jnp.inf), -jnp.inf)
    bits = lax.bitcast_convert_type(ranks.astype(jnp.float32), jnp.int32)
    return jnp.where(bits < 0, -(bits & 0x7FFFFFFF), bits)


@pytree
class PreparedPolicy:
    """The parts of a policy, once they have been checked and prepared for a problem."""

    inference: Inference
    index: Index | Callable[[Belief, Step], Array]
    transform: Partial | None = None  # of (features, seen), if they change within an episode
    refit: str = static(default="episode")
    scores: bool = static(default=False)


@pytree
class KnownProblem:
    """All that a policy may know of a problem."""

    features_t: Numbers  # (d, items), the layout in which products over the items vectorise
    objective: ObjectiveSteps
    budget: int = static()
    horizon: int | None = static()


@pytree
class Learner:
    """A policy and what it knows of the problem, which all its episodes share."""

    problem: KnownProblem
    policy: PreparedPolicy


class PolicyState(NamedTuple):
    """What a policy carries from one episode to the next."""

    observations: Observations
    inference: State
    index: State = None  # type: ignore[assignment]


class Updated(NamedTuple):
    """A policy's state after an update of its inference, and what went wrong in that."""

    state: PolicyState
    info: UpdateInfo


class EpisodeInputs(NamedTuple):
    """What is given before an episode's first pick."""

    episode: Numbers  # t, from 1
    keys: EpisodeKeys
    context: Numbers | None
    offered: Numbers | None = None  # the items that may be picked, if not all


class Progress(NamedTuple):
    """An episode between two picks."""

    pick: Array  # k, from 1
    seen: Seen
    memory: State  # the objective's
    refitted: Updated | None  # with refit="pick", given the answers so far


class Choice(NamedTuple):
    """The item of one greedy step, and what it was chosen by."""

    item: Array
    status: Array
    outright: Array  # whether its score was finite, and clearly above all the others
    features: Array  # of all items
    belief: Belief
    index: Array  # type: ignore[assignment]  # of all items


class Pick(NamedTuple):
    """One pick, or an episode's picks along the first axis."""

    item: Array
    hit: Array
    predicted: Array
    index: Array  # type: ignore[assignment]
    features: Array
    divergences: Array
    outright: Array
    status: Array
