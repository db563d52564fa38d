"""The greedy step."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from bayes_oasm._base.random import among
from bayes_oasm._base.status import Status

_Best = tuple[Array, Array, Array]  # a score, an item that has it, and how many do


def choose(
    index: Array, hit: Array, miss: Array, available: Array, luck: Callable[[], Array]
) -> tuple[Array, Array]:
    """Return the available item with the largest miss + index * (hit - miss), and a status.

    This is Equation 19 with footnote 1's gain on a miss. An index of +inf outranks every
    finite one, largest `hit` first. NaN ranks last, and is reported. Exact ties go by
    the uniform number that `luck` draws.
    """
    item, clear = leader(index, hit, miss, available)
    return lax.cond(
        clear,
        lambda: (item, jnp.int32(0)),
        lambda: _choose_with_care(index, hit, miss, available, luck()),
    )


def leader(index: Array, hit: Array, miss: Array, available: Array) -> tuple[Array, Array]:
    """Return a best item in one pass, and whether it is `choose`'s: alone, with nothing amiss."""
    score, top = miss + index * (hit - miss), jnp.finfo(float).max
    unusual = jnp.where((index == jnp.inf) & jnp.isfinite(hit - miss), top, jnp.inf)
    plain = jnp.where(available, jnp.where(jnp.abs(score) < top, score, unusual), -jnp.inf)
    items = jnp.arange(len(score), dtype=jnp.int32)
    best, item, count = lax.reduce(
        (plain, items, jnp.ones_like(items)), (-jnp.inf, jnp.int32(0), jnp.int32(0)), _better, (0,)
    )
    return item, jnp.isfinite(best) & (count == 1)


def _better(left: _Best, right: _Best) -> _Best:
    best = jnp.maximum(left[0], right[0])
    count = jnp.where(left[0] == best, left[2], 0) + jnp.where(right[0] == best, right[2], 0)
    return best, jnp.where(left[0] == best, left[1], right[1]), count


def _choose_with_care(
    index: Array, hit: Array, miss: Array, available: Array, luck: Array
) -> tuple[Array, Array]:
    sound = jnp.isfinite(hit) & jnp.isfinite(miss)
    urgent = available & sound & (index == jnp.inf)
    candidates = jnp.where(urgent.any(), urgent, available)
    score = jnp.where(
        urgent, hit, jnp.where(sound & jnp.isfinite(index), miss + index * (hit - miss), -jnp.inf)
    )
    tied = candidates & (score == jnp.max(jnp.where(candidates, score, -jnp.inf)))
    status = Status.INDEX_IS_NAN.when((available & jnp.isnan(index)).any())
    return among(luck, tied), status | Status.OBJECTIVE_NOT_FINITE.when((available & ~sound).any())
