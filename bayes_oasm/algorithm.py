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
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from bayes_oasm import greedy
from bayes_oasm.observations import Batch, Numbers, Observations
from bayes_oasm.protocols import (
    Belief,
    Costs,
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
from bayes_oasm.runtime.linalg import put_rows
from bayes_oasm.runtime.random import EpisodeKeys, among, uniform_at
from bayes_oasm.runtime.status import Status
from bayes_oasm.runtime.tracing import repeat

# Returns whether an item is a hit and whether it is answered, given the item and its chance.
Answerer = Callable[[Array, Array], tuple[Array, Array | bool]]
NO_PICK = -1  # in place of an item, once none may be picked


def play_episode(
    problem: KnownProblem,
    policy: PreparedPolicy,
    state: PolicyState,
    inputs: EpisodeInputs,
    answer: Answerer,
) -> tuple[PolicyState, EpisodeRecord, UpdateInfo]:
    """Fit the belief, make up to K greedy picks, and learn their answers."""
    state, info = begin_episode(policy.inference, state, inputs.keys.inference)
    picker = Picker(problem, policy, state, inputs)
    picks, reward = picker.picks(picker.start(), answer)
    record = picks.record(inputs.episode, reward)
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
    """Learn the episode's answers and skips, given the features that its picks had."""
    pulls = record.answered.astype(float)
    batch = Batch(features, jnp.maximum(record.item, 0), pulls, pulls * record.hit)
    if (skips := state.skips) is not None:
        skipped = (record.item != NO_PICK) & ~record.answered
        state = state._replace(skips=put_rows(skips, batch.item, skips[batch.item] + 1, skipped))
        batch = batch.padded_last()
    state = observe(policy.inference, state, batch)
    if not isinstance(policy.index, Index):
        return state
    return state._replace(index=cast_like(policy.index.update(state.index, record), state.index))


def observe(inference: Inference, state: PolicyState, batch: Batch) -> PolicyState:
    """Add answers to the observations, and show them to the inference."""
    observed = cast_like(inference.observe(state.inference, batch), state.inference)
    return state._replace(observations=state.observations.add(batch), inference=observed)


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
            hit, answered = answer(item, predicted)
            made = Pick(
                item=item,
                hit=hit,
                answered=(item != NO_PICK) & answered,
                predicted=predicted,
                index=choice.index[item],
                features=choice.features.T[:, item],
                divergences=info.divergences,
                outright=choice.outright,
                status=choice.status | info.status,
            )
            return self.after(progress, item, hit, answered), made

        # XLA moves what no pick changes out of this loop.
        end, picks = repeat(pick, progress, self.problem.budget, count)
        return picks, self.problem.objective.value(end.memory)

    def choose(self, progress: Progress) -> Choice:
        """Take the available item with the highest score (Equation 19), if there is one.

        An index of +inf outranks every finite one, largest gain first, and an item whose index is
        -inf is never picked. NaN ranks last, and is reported. Exact ties are broken at random.

        Those cases are rare. So only if no item wins outright does a branch work out the step
        again, and compare the scores exactly.
        """
        features = self.features(progress)
        belief = self.belief(progress, features)
        index = self.index(belief, self.step(progress))

        def exactly() -> tuple[Array, Array]:
            tied, status = greedy.best_items(index, self.step(progress), self.policy.scores)
            item = among(uniform_at(self.inputs.keys.ties, progress.pick), tied)
            return jnp.where(tied.any(), item, NO_PICK), status

        best, outright = greedy.outright_best(index, self.step(progress), self.policy.scores)
        item, status = lax.cond(outright, lambda: (best, jnp.int32(0)), exactly)
        return Choice(item, status, outright, features, belief, index)

    def start(self) -> Progress:
        """Return the episode before its first pick."""
        seen = Seen.nothing(self.problem.features_t.shape[1], self.inputs.context)
        if self.state.skips is not None:
            seen = seen._replace(skipped=seen.picked)
        spent, refitted = None if self.problem.costs is None else jnp.zeros(()), None
        if self.policy.refit == "pick":
            refitted = Updated(self.state, UpdateInfo().as_arrays())
        progress = Progress(
            jnp.ones((), int), seen, self.problem.objective.start(), spent, refitted
        )
        return jax.tree.map(jnp.asarray, progress)

    def resume(self, items: Array, hits: Array, answered: Array, count: Array) -> Progress:
        """Return the episode after the first `count` of these picks."""

        def tell(place: Array, progress: Progress) -> Progress:
            return self.after(progress, items[place], hits[place], answered[place])

        return lax.fori_loop(0, count, tell, self.start())

    def index(self, belief: Belief, step: Step) -> Array:
        """Return the policy's index of each item."""
        index = self.policy.index
        if isinstance(index, Index):
            index = partial(index, self.state.index)
        values = jnp.asarray(index(belief, step), float)
        if self.state.skips is None:
            return values
        answers, _ = self.state.observations.per_item()
        return greedy.finite_if_only_skipped(values, step.available, answers, self.state.skips)

    def after(
        self, progress: Progress, item: Array, hit: Array, answered: Array | bool
    ) -> Progress:
        """Return the episode after one more pick. A skip only uses up the pick and its cost.

        `NO_PICK` changes nothing, so the choice after it is `NO_PICK` again.
        """
        made, before = item != NO_PICK, progress
        progress = lax.cond(made & answered, lambda: self._told(before, item, hit), lambda: before)
        seen, spent = progress.seen, progress.spent
        if seen.skipped is not None:
            skipped = seen.skipped[item] | (made & jnp.logical_not(answered))
            seen = seen._replace(skipped=seen.skipped.at[item].set(skipped))
        if self.problem.costs is not None:
            spent += made * self.problem.costs.of_items[item]
        return progress._replace(pick=progress.pick + made, seen=seen, spent=spent)

    def _told(self, progress: Progress, item: Array, hit: Array) -> Progress:
        """Return the episode once the objective and the policy have this pick's answer."""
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
        seen = progress.seen.after(item, hit)
        memory = self.problem.objective.add(progress.memory, item, hit)
        return progress._replace(seen=seen, memory=memory, refitted=refitted)

    def belief(self, progress: Progress, features: Array | None = None) -> Belief:
        """Return the belief about all items at this pick, whose `features` may be at hand."""
        features = self.features(progress) if features is None else features
        state = self.state if progress.refitted is None else progress.refitted.state
        belief = self.policy.inference.belief(state.inference, features, state.observations)
        return belief.given(progress.seen)

    def step(self, progress: Progress) -> Step:
        """Return what the index is told about this pick."""
        keys, seen, costs = self.inputs.keys, progress.seen, self.problem.costs
        available, weight = ~seen.picked, self.answer_chances()
        if self.inputs.offered is not None:
            available &= self.inputs.offered
        if seen.skipped is not None:
            available &= ~seen.skipped
        if costs is not None:
            available, weight = available & costs.fit(progress.spent), weight / costs.of_items
        return Step(
            episode=self.inputs.episode,
            pick=progress.pick,
            budget=self.problem.budget,
            seen=seen,
            available=available,
            key=keys.picks[progress.pick - 1],
            episode_key=keys.episode,
            gains=Gains(*self.problem.objective.gains(progress.memory)),
            horizon=self.problem.horizon,
            run_key=keys.run,
            weight=weight,
        )

    def answer_chances(self) -> Array | float:
        """Return each item's chance of being answered, from the skips of the earlier episodes."""
        if self.state.skips is None:
            return 1.0
        return greedy.answer_chances(self.state.observations.per_item()[0], self.state.skips)

    def features(self, progress: Progress) -> Array:
        """Return the features at this pick, (items, d)."""
        features, transform = self.problem.features_t.T, self.policy.transform
        return features if transform is None else transform(features, progress.seen)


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
    costs: Costs | None = None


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
    skips: Numbers | None = None  # (items,) how often each was skipped, if any can be

    def with_skips(self, items: Numbers = (), weights: Numbers | None = None) -> PolicyState:
        """Return a state that counts skips, with these added on the host."""
        skips = np.bincount(np.asarray(items, int), weights, self.observations.items).astype(float)
        return self._replace(skips=skips if self.skips is None else skips + np.asarray(self.skips))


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
    spent: Array | None  # if items have costs
    refitted: Updated | None  # with refit="pick", given the answers so far


class Choice(NamedTuple):
    """The item of one greedy step, and what it was chosen by."""

    item: Array  # or `NO_PICK`
    status: Array
    outright: Array  # whether its score was finite, and clearly above all the others
    features: Array  # of all items
    belief: Belief
    index: Array  # type: ignore[assignment]  # of all items


class Pick(NamedTuple):
    """One pick, or an episode's picks along the first axis."""

    item: Array
    hit: Array
    answered: Array
    predicted: Array
    index: Array  # type: ignore[assignment]
    features: Array
    divergences: Numbers = 0
    outright: Numbers = False
    status: Numbers = 0

    def record(self, episode: Numbers, reward: Array) -> EpisodeRecord:
        """Return an episode's picks as an `Index` gets them, with zeros after its end."""
        predicted, index = jnp.where(
            self.item == NO_PICK, 0, jnp.stack([self.predicted, self.index])
        )
        hit = self.hit & self.answered
        return EpisodeRecord(episode, self.item, hit, predicted, index, self.answered, reward)
