"""The suite's problems of version 1, which have one design. A released problem never changes.

One class of states serves them all, so that most share each compiled policy.

Greedy explores for free where features are dense, since any pick then teaches it about all items.
Here the items fall into groups, and a pick says nothing of what sets another group apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax
from numpy.typing import NDArray
from scipy.special import expit

from bayes_oasm.datasets.neighbours import PAPER_MISS
from bayes_oasm.inference import latent_types
from bayes_oasm.objectives.coverage import Coverage
from bayes_oasm.observations import Numbers
from bayes_oasm.problem import Problem
from bayes_oasm.protocols import RunTruth, Seen, Setup, States, User
from bayes_oasm.runtime.checks import Floats, Labels
from bayes_oasm.runtime.random import below, uniform_at

TASTES = 4  # in each world
DRIFT_EPISODES = 250  # from one taste to the next
ATTRIBUTES = 3  # that matter
CONTEXTS = (-1.0, 1.0)

_VERSION = 1
_ITEMS, _ELEMENTS, _BUDGET = 192, 64, 4
_INTERCEPT = 2.0  # what all items share outweighs a group's indicator
_SIZES = (12, 13, 15, 16)  # how many elements an item covers, by group in turn


class Draws:
    """Built on PCG64's raw bits, which NumPy keeps fixed, unlike its `Generator`'s methods."""

    def __init__(self, *seed: int) -> None:
        self._bits = np.random.PCG64(list(seed))

    def uniform(self, *shape: int) -> Floats:
        """Return numbers that are uniform from -1 to 1, made without rounding."""
        return (self._bits.random_raw(shape) >> np.uint64(11)) * 2.0**-52 - 1

    def order(self, *shape: int) -> NDArray[np.intp]:
        """Return a random permutation along the last axis."""
        return np.argsort(self.uniform(*shape), axis=-1, kind="stable")


class SuiteWorld(NamedTuple):
    """One run's tastes, and how a user comes by one."""

    logits: Numbers  # (tastes, items)
    types: Numbers  # how many tastes a user is drawn from
    speed: Numbers | None  # of the drift, in tastes per episode
    theta: Numbers  # meaningful only where the states are independent and logistic


@dataclass(frozen=True, kw_only=True, repr=False)
class SuiteStates(States):
    """Logits that are the sum of a group's level, the attributes' effect, and an item's own.

    The features are an intercept, an indicator for each group, and attributes. Each run deals the
    levels to the groups anew, and draws the other effects uniformly.
    """

    problem: str
    version: int
    shape: tuple[int, int]  # of the features
    levels: tuple[float, ...]  # a logit for each group
    fixed_groups: int = 0  # the first so many keep their levels in every run
    slope: float = 0.5  # the largest coefficient of an attribute
    item_effect: float = 0.0  # the largest
    taste_levels: tuple[float, ...] | None = None  # added to the levels, and dealt for each taste
    taste_by: Literal["type", "episode", "context"] | None = None

    def __repr__(self) -> str:
        return f"SuiteStates({self.problem!r}, version={self.version})"

    def describe(self) -> dict[str, Any]:
        return {"problem": self.problem, "version": self.version}

    def for_items(
        self, shape: tuple[int, ...], items: Labels | None, columns: Labels | None
    ) -> States:
        if tuple(shape) != self.shape:
            raise ValueError(
                f"the states of {self.problem!r} need features of shape {self.shape}, not {shape}"
            )
        return self

    def init(self, setup: Setup, key: Array) -> SuiteWorld:
        draws = Draws(*np.asarray(jax.random.key_data(key)).tolist())
        thetas = self._thetas(draws, intercept=setup.features[0, 0])
        logits = thetas @ setup.features.T + self.item_effect * draws.uniform(self.shape[0])
        theta = thetas[0]
        if self.taste_by == "context":  # for Interactions(), at the contexts -1 and 1
            theta = np.append(thetas[1] + thetas[0], thetas[1] - thetas[0]) / 2
        types = np.int32(TASTES if self.taste_by == "type" else 1)
        speed = np.float64(1 / DRIFT_EPISODES) if self.taste_by == "episode" else None
        return SuiteWorld(logits, types, speed, theta)

    def _thetas(self, draws: Draws, intercept: float) -> Floats:
        """Return the coefficients of each taste, as (tastes, features)."""
        groups, fixed = len(self.levels), self.fixed_groups
        dealt = np.append(np.arange(fixed), fixed + draws.order(groups - fixed))
        levels = np.tile(np.take(self.levels, dealt), (TASTES, 1))
        if self.taste_levels is not None:
            levels += np.take(self.taste_levels, draws.order(TASTES, groups))
        slopes = np.zeros((TASTES, self.shape[1] - 1 - groups))
        slopes[:, draws.order(slopes.shape[1])[:ATTRIBUTES]] = self.slope * draws.uniform(
            ATTRIBUTES
        )
        # The intercept is the sum of the indicators. Of all thetas with these logits, this is the
        # shortest, which is the one that a penalised estimate tends to.
        shared = levels.sum(axis=1, keepdims=True) / (groups + intercept**-2)
        return np.hstack([shared / intercept, levels - shared, slopes])

    def chances(self, world: SuiteWorld, user: User) -> Array:
        if world.speed is not None:
            return jax.nn.sigmoid(_drifted(world.logits, (user.episode - 1) * world.speed))
        # The items' answers take the positions from 0, and the row of the contexts -1.
        user_type = below(uniform_at(user.key, -2), world.types)
        return jax.nn.sigmoid(jnp.asarray(world.logits)[(user_type + user.row) % TASTES])

    def oracle(self, world: SuiteWorld, user: User, seen: Seen) -> Array:
        """Know the world, the episode and the context, and infer the type from the answers."""

        def inferred(row: Numbers | int) -> Array:
            logits = jnp.asarray(world.logits)[(jnp.arange(TASTES) % world.types + row) % TASTES]
            return latent_types.chances_given(logits.T, seen.picked, seen.hit)

        if world.speed is not None:
            return self.chances(world, user)
        if user.context is None:  # nothing of the user is read, so the picks are worked out once
            return inferred(0)
        own = self.chances(world, user)
        return lax.cond(world.types > 1, lambda: inferred(user.row), lambda: own)

    def truth(self, world: SuiteWorld) -> RunTruth | None:
        chances, theta = expit(world.logits), np.asarray(world.theta)
        if self.taste_by == "episode":
            return None
        if self.taste_by == "context":
            return RunTruth(chances[: len(CONTEXTS)].mean(axis=0), theta, transformed=True)
        is_logistic = self.taste_by is None and not self.item_effect
        return RunTruth(chances.mean(axis=0), theta if is_logistic else None)


def _drifted(logits: Numbers, place: Array) -> Array:
    """Return the logits at a place between the tastes, which lie on a circle."""
    distance = jnp.abs((jnp.arange(TASTES) - place + TASTES / 2) % TASTES - TASTES / 2)
    return jnp.sum(jnp.maximum(1 - distance, 0)[:, None] * logits, axis=0)


def heading(name: str, version: int, difficulty: str) -> str:
    """Return the first lines of a problem's description."""
    return f"Suite version {version}: {name}\nDifficulty: {difficulty}"


def grouped_problems() -> dict[str, Problem]:
    """Return the problems by name. Levels are logits, one for each group."""
    graded = np.arange(16) / 8 - 2
    return dict(
        [
            _problem(
                "sparse-features",
                "sparse features. One group of 16 is far better than the rest, and only its own "
                "items show that.",
                levels=[3.0] + [-0.4] * 7 + [-2.5] * 8,
            ),
            _problem(
                "rare-hits",
                "rare hits. One pick in 25 is a hit if made at random, so a run of misses says "
                "little.",
                levels=[-1.0] + [-3.0] * 7 + [-5.0] * 8,
            ),
            _problem(
                "large-theta",
                "a large theta. Its norm is about 20, and over half of the chances are within "
                "0.001 of 0 or 1, where the link is flat.",
                levels=[8.0] + [-0.3] * 7 + [-8.0] * 8,
            ),
            _problem(
                "misleading-start",
                "a misleading start. The items that cover most are tried first and do fairly "
                "well, and all other groups are poor but the best.",
                levels=[-0.4] * 4 + [3.0] + [-2.5] * 11,
                sizes=[17] * 4 + [14] * 12,
                fixed_groups=4,
            ),
            _problem(
                "many-features",
                f"many features. Only {ATTRIBUTES} of 40 dense attributes matter, so most "
                "directions are not worth exploring.",
                levels=[-1.0] * 4,
                sizes=[14],
                attributes=40,
                slope=4.0,
            ),
            _problem(
                "item-effects",
                "item effects. Each item's logit is up to 2.5 from what its features say.",
                levels=graded - 1,
                item_effect=2.5,
            ),
            _problem(
                "dependent-states",
                f"dependent states. Each user is of one of {TASTES} hidden types that like "
                "different groups, so an answer foretells the episode's others.",
                levels=graded / 2 - 2,
                taste_levels=(5.0,) * 5 + (0.0,) * 11,
                taste_by="type",
            ),
            _problem(
                "drift",
                f"drift. The two best groups give way to others over {DRIFT_EPISODES} episodes, "
                f"in a cycle of {TASTES * DRIFT_EPISODES:,}.",
                levels=graded / 2 - 1,
                taste_levels=(3.5,) * 2 + (0.0,) * 14,
                taste_by="episode",
            ),
            _problem(
                "contexts",
                "contexts. Each of two audiences has a best group of its own, and a policy needs "
                "transform=Interactions() to tell them apart.",
                levels=[0.0] * 8,
                taste_levels=(3.0,) + (-0.4,) * 3 + (-2.5,) * 4,
                taste_by="context",
            ),
        ]
    )


def _problem(
    name: str,
    difficulty: str,
    levels: Sequence[float] | Floats,
    sizes: Sequence[int] = _SIZES,
    attributes: int = ATTRIBUTES,
    **settings: Any,
) -> tuple[str, Problem]:
    groups = len(levels)
    group = np.arange(_ITEMS) * groups // _ITEMS
    features = pd.DataFrame(
        np.column_stack(
            [
                np.full(_ITEMS, _INTERCEPT),
                np.eye(groups)[group],
                Draws(_VERSION, 1).uniform(_ITEMS, attributes) / 2,
            ]
        ),
        columns=["intercept", *_numbered("group", groups), *_numbered("attribute", attributes)],
    )
    covers = Draws(_VERSION, 2).order(_ITEMS, _ELEMENTS) < np.resize(sizes, groups)[group, None]
    states = SuiteStates(
        problem=name,
        version=_VERSION,
        shape=features.shape,
        levels=tuple(map(float, levels)),
        **settings,
    )
    contexts = pd.DataFrame({"audience": CONTEXTS}) if states.taste_by == "context" else None
    description = (
        f"{heading(name, _VERSION, difficulty)}\n"
        f"Generated: {groups} groups of {_ITEMS // groups} items. Each run draws its own world."
    )
    objective = Coverage(covers, miss=PAPER_MISS)
    return name, Problem(features, objective, _BUDGET, states, contexts, description=description)


def _numbered(word: str, count: int) -> list[str]:
    return [f"{word} {number}" for number in range(1, count + 1)]
