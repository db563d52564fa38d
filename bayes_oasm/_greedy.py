"""The greedy step (Equation 19), with its rules for ties and for numbers that are not finite."""

from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
from jax import Array, lax

from bayes_oasm._base.random import among
from bayes_oasm._base.status import Status
from bayes_oasm.observations import Numbers
from bayes_oasm.protocols import Gains

T = TypeVar("T")
Chooser = Callable[[Array, Gains, Array, Callable[[], Array], bool], tuple[Array, Array]]
_Best = tuple[Array, Array, Array]  # a score, an item that has it, and how many do
_UNDECIDED = -1


def score(index: Numbers, gains: Gains, is_score: bool = False) -> Numbers:
    """Return each item's expected gain, with its index as its chance (Equation 19, footnote 1)."""
    return index if is_score else gains.miss + index * (gains.hit - gains.miss)


def choose(
    index: Array, gains: Gains, available: Array, tie_breaker: Callable[[], Array], is_score: bool
) -> tuple[Array, Array]:
    """Return the available item with the highest score, and a status.

    An index of +inf outranks every finite one, largest gain first. NaN ranks last, and is
    reported. Exact ties are broken by the uniform number that `tie_breaker` draws.
    """
    item, status = choose_without_ties(index, gains, available, tie_breaker, is_score)
    return lax.cond(
        status == _UNDECIDED,
        lambda: _choose_among_ties(index, gains, available, tie_breaker(), is_score),
        lambda: (item, jnp.int32(0)),
    )


def choose_without_ties(
    index: Array, gains: Gains, available: Array, tie_breaker: Callable[[], Array], is_score: bool
) -> tuple[Array, Array]:
    """Return a highest-scoring available item in one pass, and a status.

    The status is `_UNDECIDED` if the top score is tied or a score is invalid. The caller must then
    break the tie and report any failure.
    """
    scores, top = score(index, gains, is_score), jnp.finfo(float).max
    finite_gains = jnp.isfinite(gains.hit - gains.miss)
    finite_score = (jnp.abs(scores) < top) & finite_gains if is_score else jnp.abs(scores) < top
    other_rank = jnp.where((index == jnp.inf) & finite_gains, top, jnp.inf)
    ranks = jnp.where(available, jnp.where(finite_score, scores, other_rank), -jnp.inf)
    items = jnp.arange(len(scores), dtype=jnp.int32)
    best, item, count = lax.reduce(
        (ranks, items, jnp.ones_like(items)), (-jnp.inf, jnp.int32(0), jnp.int32(0)), _better, (0,)
    )
    return item, jnp.where(jnp.isfinite(best) & (count == 1), jnp.int32(0), jnp.int32(_UNDECIDED))


def run(play: Callable[[Chooser, bool], tuple[T, Array]], assume_no_ties: bool) -> tuple[T, Array]:
    """Return `play(choose, unroll=False)`: an episode's picks and their statuses.

    Exact ties and failures are rare, and a branch for them at each pick would cost more than the
    picks. So with `assume_no_ties` the episode is first played unrolled without that branch, and
    again only if the assumption was wrong. The result is the same.
    """
    if not assume_no_ties:
        return play(choose, False)
    first = play(choose_without_ties, True)
    return lax.cond((first[1] == _UNDECIDED).any(), lambda: play(choose, False), lambda: first)


def _better(left: _Best, right: _Best) -> _Best:
    best = jnp.maximum(left[0], right[0])
    count = jnp.where(left[0] == best, left[2], 0) + jnp.where(right[0] == best, right[2], 0)
    return best, jnp.where(left[0] == best, left[1], right[1]), count


def _choose_among_ties(
    index: Array, gains: Gains, available: Array, uniform: Array, is_score: bool
) -> tuple[Array, Array]:
    finite_gains = jnp.isfinite(gains.hit) & jnp.isfinite(gains.miss)
    infinite = available & finite_gains & (index == jnp.inf)
    candidates = jnp.where(infinite.any(), infinite, available)
    finite = jnp.where(finite_gains & jnp.isfinite(index), score(index, gains, is_score), -jnp.inf)
    ranks = jnp.where(infinite, gains.hit, finite)
    tied = candidates & (ranks == jnp.max(jnp.where(candidates, ranks, -jnp.inf)))
    status = Status.INDEX_IS_NAN.when((available & jnp.isnan(index)).any())
    status |= Status.OBJECTIVE_NOT_FINITE.when((available & ~finite_gains).any())
    return among(uniform, tied), status
