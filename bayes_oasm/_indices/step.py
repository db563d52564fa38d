"""What an index is told about the pick that it scores."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array


class Seen(NamedTuple):
    """The episode so far, as two boolean arrays over all items."""

    picked: Array
    hit: Array


class Step(NamedTuple):
    """One pick. `episode` and `pick` count from 1."""

    episode: Array
    pick: Array
    budget: int
    seen: Seen
    available: Array
    key: Array  # new at each pick
    episode_key: Array  # the same for all picks of the episode


Index = Callable[[Any, Step], Array]
