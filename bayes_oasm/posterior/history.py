"""A history of answers, with all that is known of them.

Results, an agent, `fit` and `evaluate` each build a `History`. From there they share one path.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import jax
import numpy as np
import xarray as xr
from jax import Array

from bayes_oasm.algorithm import NO_PICK, PolicyState
from bayes_oasm.features import AnyTransform, PolicyFeatures, column_names, with_ones
from bayes_oasm.observations import (
    Batch,
    EpisodeLog,
    Log,
    Numbers,
    ObservationLog,
    Observations,
    places_within,
)
from bayes_oasm.policies.bayesian import inference_for
from bayes_oasm.policies.prepare import Prepared, prepare_inference, reads_contexts
from bayes_oasm.protocols import Inference, Setup
from bayes_oasm.reporting.text import counted
from bayes_oasm.runtime.checks import Bools, Floats, Integers, Labels
from bayes_oasm.runtime.status import DataWarning, warn
from bayes_oasm.runtime.system import require_memory

Using = Inference | Callable[..., Array]  # a NumPyro model alone stands for `NUTS(model=)`

_MOST_AS_INTERCEPT = 5  # features that add up to a constant, and so stand in for one
_MOST_PICKS = 50  # of a log that a model takes as one user's, since an episode costs their square
_MOST_HIERARCHICAL = 100_000  # answers, past which that model is fitted only on request


class Played(NamedTuple):
    """Where a history's answers stood, if skips or episodes without an answer are left out."""

    episode: Integers  # (answers,) from 1, and up to 0 in a log from which a run started
    pick: Integers  # (answers,) from 1
    episodes: int  # the number of the last one, which may have no answer
    skips: Integers  # the skipped items, of the whole history even after a `select`


@dataclass(frozen=True, kw_only=True, eq=False)
class History:
    """Answers in order, and the items of which a model of them is to predict.

    Attributes
    ----------
    items, hits, episodes : arrays, shape (answers,)
        Items are positions. Episodes count 0, 1, 2, ... without gaps.
    features : array, shape (answers, width), or None
        Those that each answer had, where they change.
    contexts : array, shape (answers, c), or None
        That of each answer's user.
    weights : array, shape (answers,), or None
        What is left of each answer, where an agent forgets.
    logged : int
        How many of the first episodes are a log from which a run started.
    played : Played or None
        None if `episodes` tells it all.
    setup, policy_features
        What an inference is prepared for.
    at_first_pick : array, shape (items, width)
        The features on which all items are predicted, for the first user's context.
    wants_intercept : bool
        Whether the logistic model gets one, if the features lack it.
    transform, item_labels, feature_labels, context_labels
        Only a history that is shown to a user needs them: see `labelled`.
    columns : dict of arrays, shape (answers,), or None
        What a posterior shows of each answer, if not its episode and pick from 1.
    true_chance, true_theta : arrays or None
        What a simulation knows.
    facts : tuple of str
        Where the answers came from, a line each.
    seed : int
        With which an inference that has no `sample` is replayed.
    last_state : function or None
        Gives the state that such an inference already has after all answers, in place of a replay.
    """

    items: Integers
    hits: Bools
    episodes: Integers
    features: Floats | None = None
    contexts: Floats | None = None
    weights: Floats | None = None
    logged: int = 0
    played: Played | None = None

    setup: Setup
    policy_features: PolicyFeatures
    at_first_pick: Floats
    wants_intercept: bool = False

    transform: AnyTransform = None
    item_labels: Labels = field(default_factory=lambda: np.zeros(0))
    feature_labels: Labels = field(default_factory=lambda: np.zeros(0))
    context_labels: Labels = field(default_factory=lambda: np.zeros(0))
    columns: Mapping[str, Numbers] | None = None
    true_chance: Floats | None = None
    true_theta: Floats | None = None
    facts: tuple[str, ...] = ()

    seed: int = 0
    last_state: Callable[[], PolicyState] | None = None

    @classmethod
    def from_run(
        cls, run: xr.Dataset, setup: Setup, policy_features: PolicyFeatures, episodes: int
    ) -> Self:
        """Return the first episodes of the results of one policy in one run."""
        items, hits, answered = (run[x].values[:episodes] for x in ("item", "state", "answered"))
        made, contexts, first = items != NO_PICK, None, policy_features
        if "contexts" in run:
            contexts = run["contexts"].values[run["user"].values]
            first = policy_features.for_context(contexts[0])
        log = Log([], items[made], hits[made], answered[made], made.nonzero()[0], contexts=contexts)
        history = cls.from_log(log, setup, policy_features, episodes)
        return replace(history, at_first_pick=first.at_first_pick)

    @classmethod
    def from_log(
        cls, log: Log, setup: Setup, policy_features: PolicyFeatures, episodes: int | None = None
    ) -> Self:
        """Return the answers of a log whose items are rows of the features.

        If the number of `episodes` is given, some of them may have no row.
        """
        kept, episodes = log.answered, log.episodes if episodes is None else episodes
        answered, episode = np.unique(log.episode[kept], return_inverse=True)
        played = Played(log.episode[kept] + 1, log.pick[kept] + 1, episodes, log.item[~kept])
        history = cls(
            items=log.item[kept],
            hits=log.hit[kept],
            episodes=episode,
            contexts=None if log.contexts is None else log.contexts[log.episode[kept]],
            played=None if kept.all() and len(answered) == episodes else played,
            setup=setup,
            policy_features=policy_features,
            at_first_pick=policy_features.at_first_pick,
        )
        if policy_features.transform is None:
            return history
        if log.unordered and policy_features.reads_answers(setup.context):
            log.require_order("features that follow the answers depend on")
        history._require_room()
        batches, places, contexts = history.batches(), history.places, history.contexts
        if contexts is not None:
            contexts = contexts[places % setup.budget == 0]
        features = policy_features.observed(batches.item, batches.wins > 0, contexts)
        return replace(history, features=features.reshape(-1, features.shape[-1])[places])

    @classmethod
    def from_log_alone(
        cls, log: Log, features: Floats, transform: AnyTransform, budget: int | None, seed: int
    ) -> Self:
        """Return a log that belongs to no problem. Without a budget, K is its longest episode."""
        if not log.answered.any():
            raise ValueError(f"{log.source} has only skips, so there is no answer to fit")
        longest = int(np.bincount(log.episode[log.answered]).max())
        budget = budget or min(longest, _MOST_PICKS, len(features))
        setup = Setup(features, budget, log.episodes, log.contexts)
        policy_features = PolicyFeatures.from_transform(transform, features, budget, setup.context)
        return replace(cls.from_log(log, setup, policy_features), seed=seed)

    @classmethod
    def from_starting_log(cls, log: Log, setup: Setup, policy_features: PolicyFeatures) -> Self:
        """Return the log from which a policy starts, with contexts that fit the problem's."""
        own = setup.context
        if own is None or not policy_features.reads_context(own):
            contexts = None if own is None else np.broadcast_to(own, (log.episodes, len(own)))
            history = cls.from_log(replace(log, contexts=contexts), setup, policy_features)
            return replace(history, contexts=None)
        if log.contexts is None or log.contexts.shape[1] != len(own):
            raise ValueError(
                f"the policy reads a context of {len(own)} numbers, so its log needs contexts= "
                "with as many columns, and a row for each episode"
            )
        return cls.from_log(log, setup, policy_features)

    def following(self, log: "History") -> Self:
        """Return this history of a run, after the log from which it started."""
        features = None
        if log.features is not None and self.features is not None:
            features = np.concatenate([log.features, self.features])
        played, first, own = None, log.as_played, self.as_played
        if log.played or self.played:
            episode = np.concatenate([first.episode - first.episodes, own.episode])
            pick, skips = np.append(first.pick, own.pick), np.append(first.skips, own.skips)
            played = Played(episode, pick, own.episodes, skips)
        return replace(
            self,
            items=np.concatenate([log.items, self.items]),
            hits=np.concatenate([log.hits, self.hits]),
            episodes=np.concatenate([log.episodes, len(log.starts) + self.episodes]),
            features=features,
            contexts=None,
            logged=len(log.starts),
            played=played,
        )

    def labelled(
        self,
        transform: AnyTransform,
        items: Labels | None = None,
        features: Labels | None = None,
        contexts: Labels | None = None,
    ) -> Self:
        """Return it with labels, given those from before the transform. None means positions."""
        if items is None:
            items = np.arange(len(self.at_first_pick))
        if features is None:
            features = np.arange(self.setup.features.shape[1])
        if contexts is None:
            contexts = np.arange(0 if self.setup.context is None else len(self.setup.context))
        added = contexts if self.policy_features.ends_with_context else contexts[:0]
        names = column_names(
            transform, self.at_first_pick.shape[1] - len(added), features, contexts
        )
        return replace(
            self,
            transform=transform,
            item_labels=items,
            feature_labels=_followed_by(names, added),
            context_labels=contexts,
        )

    def for_model(self, inference: Inference) -> Self:
        """Return it with the columns that this inference's model adds to the features."""
        if reads_contexts(inference):
            return self.with_contexts()
        logistic = getattr(inference, "model", None) is None
        wanted = self.wants_intercept and logistic and not self.has_intercept
        return self.with_intercept() if wanted else self

    def with_contexts(self) -> Self:
        """Return it with the users' contexts after its fixed features, if those are known."""
        if self.features is not None:
            return self
        if self.contexts is None:
            return replace(self, setup=self.setup._replace(contexts=None))
        first = self.contexts[0] if len(self) else self.setup.context
        features = self.policy_features.with_context(first)
        return replace(
            self,
            features=np.hstack([self.at_first_pick[self.items], self.contexts]),
            policy_features=features,
            at_first_pick=features.at_first_pick,
            feature_labels=_followed_by(self.feature_labels, self.context_labels),
        )

    @property
    def has_intercept(self) -> bool:
        """Whether a feature is constant, or a few add up to a constant, as a small category's do.

        Many cannot stand in for an intercept, since the prior pulls each to a chance of a half.
        """
        rows = self.at_first_pick if self.features is None else self.features
        rows = rows / np.maximum(np.abs(rows).max(axis=0), np.finfo(float).tiny)
        if np.any((np.ptp(rows, axis=0) < 1e-6) & (rows[0] != 0)):
            return True
        weights, *_ = np.linalg.lstsq(rows, np.ones(len(rows)))
        few = np.count_nonzero(np.abs(weights) > 1e-6) <= _MOST_AS_INTERCEPT
        return bool(few and np.allclose(rows @ weights, 1, atol=1e-6))

    def with_intercept(self) -> Self:
        """Return it with a last feature of ones."""
        names = [*map(str, self.feature_labels)]
        return replace(
            self,
            features=None if self.features is None else with_ones(self.features),
            policy_features=self.policy_features.with_intercept(),
            at_first_pick=with_ones(self.at_first_pick),
            feature_labels=np.array(
                [*names, "(intercept)" if "intercept" in names else "intercept"]
            ),
        )

    def after(self, episode: int) -> Self:
        """Return the history as it was after that episode. Logged ones are not counted."""
        if episode == self.last_episode:
            return self
        early = self.select(slice(np.searchsorted(self.as_played.episode, episode, "right")))
        return replace(early, played=early.played and early.played._replace(episodes=episode))

    def select(self, which: slice | Bools) -> Self:
        """Return the answers that a slice or a mask selects, with their episodes numbered anew."""
        if played := self.played:
            played = played._replace(episode=played.episode[which], pick=played.pick[which])
        return replace(
            self,
            played=played,
            items=self.items[which],
            hits=self.hits[which],
            episodes=np.cumsum(self.picks[which] == 0) - 1,
            features=None if self.features is None else self.features[which],
            contexts=None if self.contexts is None else self.contexts[which],
            weights=None if self.weights is None else self.weights[which],
            columns=self.columns and {name: x[which] for name, x in self.columns.items()},
            last_state=None,
        )

    def __len__(self) -> int:
        return len(self.items)

    @functools.cached_property
    def picks(self) -> Integers:
        """Each answer's place in its episode, from 0."""
        return places_within(self.episodes)

    @property
    def starts(self) -> Integers:
        """The first answer of each episode."""
        return np.flatnonzero(self.picks == 0)

    @property
    def last_episode(self) -> int:
        """The number of episodes after the logged ones."""
        return self.played.episodes if self.played else len(self.starts) - self.logged

    @property
    def as_played(self) -> Played:
        """Each answer's episode and pick as a user numbers them, and the skips."""
        episode, none = self.episodes + 1 - self.logged, np.zeros(0, int)
        return self.played or Played(episode, self.picks + 1, self.last_episode, none)

    @property
    def skip_facts(self) -> list[str]:
        """A line on the skips, if there are any."""
        if not (skips := len(self.as_played.skips)):
            return []
        return [
            f"Skips: {skips:,} of {counted(skips + len(self), 'pick')}. They are left out, so the "
            "fit assumes that a skip tells nothing about the state"
        ]

    @property
    def episode_labels(self) -> Integers:
        """Each episode's number for a user: from 1, and up to 0 for the logged ones."""
        return self.as_played.episode[self.starts]

    @property
    def size(self) -> str:
        """The numbers of answers and episodes, in words."""
        return f"{counted(len(self), 'answer')} in {counted(len(self.starts), 'episode')}"

    @property
    def suits_hierarchical(self) -> bool:
        """Whether `Hierarchical` can be fitted to it in little time."""
        fixed = self.features is None or self.policy_features.ends_with_context
        return fixed and len(self) <= _MOST_HIERARCHICAL

    def most_picked(self, count: int) -> list[int]:
        """Return the positions of so many items, or of all that were picked."""
        pulls = np.bincount(self.items)
        return np.argsort(-pulls, kind="stable")[: min(count, np.count_nonzero(pulls))].tolist()

    def prepare(self, using: Using) -> Prepared:
        """Return a user's inference or model, ready to be fitted to these answers."""
        inference = inference_for("using", using)
        prepared = prepare_inference(inference, self.setup, self.policy_features)
        warn_of_split_episodes(prepared, self)
        return prepared

    def observations(self) -> Observations:
        """Return the answers as an inference takes them."""
        if self.features is None:
            return Observations.from_answers(
                self.at_first_pick, self.items, self.hits, weights=self.weights
            )
        return ObservationLog.from_batch(self._rows(), len(self.at_first_pick))

    def by_episode(self) -> EpisodeLog:
        """Return the answers as a model with latent types takes them."""
        self._require_room()
        if (rows := self.batches()).features is None:
            rows = rows._replace(features=self.at_first_pick[rows.item])
        return EpisodeLog.from_episodes(rows, len(self.at_first_pick))

    def batches(self) -> Batch:
        """Return K rows for each episode along the first axis. Fixed features are left out."""
        budget = self.setup.budget

        def placed(values: Numbers) -> Numbers:
            padded = np.zeros((self.padded_size, *values.shape[1:]), values.dtype)
            padded[self.places] = values
            return padded.reshape(len(padded) // budget, budget, *values.shape[1:])

        return jax.tree.map(placed, self._rows())

    @functools.cached_property
    def places(self) -> Integers:
        """Each answer's row, if every episode has K rows.

        An episode that is longer, or that repeats an item, goes on as a new one.
        """
        budget = self.setup.budget
        pairs = np.sort(self.episodes.astype(np.int64) * len(self.at_first_pick) + self.items)
        if self.picks.max(initial=0) < budget and np.diff(pairs).all():
            return self.episodes.astype(np.int64) * budget + self.picks
        places, group, items = [], -1, set[int]()
        for pick, item in zip(self.picks.tolist(), self.items.tolist(), strict=True):
            if not pick or item in items or len(items) == budget:
                group, items = group + 1, set()
            places.append(group * budget + len(items))
            items.add(item)
        return np.array(places)

    @property
    def padded_size(self) -> int:
        """The number of rows, if every episode has K."""
        budget = self.setup.budget
        return int(self.places.max(initial=-1) // budget + 1) * budget

    def _require_room(self) -> None:
        rows, budget = self.padded_size, self.setup.budget
        size = 40 * rows * (self.at_first_pick.shape[1] + 3)
        require_memory(f"{rows // budget:,} episodes, each padded to {budget} answers,", size)

    def _rows(self) -> Batch:
        weights = np.ones(len(self)) if self.weights is None else self.weights
        return Batch(self.features, self.items.astype(np.int32), weights, weights * self.hits)


def _followed_by(features: Labels, contexts: Labels) -> Labels:
    """Return the labels of features and contexts, which are marked where they could be mistaken."""
    if not len(contexts):
        return features
    names, own = [*map(str, features)], [*map(str, contexts)]
    clear = not any(name in names or name.isdecimal() for name in own)
    return np.array(names + [name if clear else f"context {name}" for name in own])


def warn_of_split_episodes(prepared: Prepared, history: History) -> None:
    """Warn if a model that follows an episode's answers gets some episodes in pieces."""
    budget = prepared.setup.budget
    typed = prepared.policy.inference.reads_episodes
    follows = typed or prepared.features.reads_answers(prepared.setup.context)
    if follows and history.padded_size > budget * len(history.starts):
        warn(
            f"some episodes of the log repeat an item or have over {budget} answers. The model "
            "takes what follows as another user's",
            DataWarning,
        )
