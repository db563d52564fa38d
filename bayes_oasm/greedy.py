"""How the greedy step ranks the items: by Equation 19, and by their skips and costs."""

import jax.numpy as jnp
from jax import Array, lax

from bayes_oasm.observations import Numbers
from bayes_oasm.protocols import Gains, Step
from bayes_oasm.runtime.status import Status

_INFINITY = 0x7F800000  # its bits in single precision
_PRIOR_PICKS = 10  # what the other items' skips are worth, as evidence about one item's
_NEVER_ANSWERED = 0.02  # the prior chance that nobody answers an item


def score(index: Numbers, gains: Gains, is_score: bool = False) -> Numbers:
    """Return each item's expected gain, with its index as its chance (Equation 19, footnote 1)."""
    return index if is_score else gains.miss + index * (gains.hit - gains.miss)


def weighted(scores: Array, weight: Array | float) -> Array:
    """Return the scores times their weights. A negative one is divided, so a cost never helps."""
    if isinstance(weight, float) and weight == 1:
        return scores
    return jnp.where(scores < 0, scores / weight, scores * weight)


def answer_chances(answers: Array, skips: Array) -> Array:
    """Return an optimistic estimate of each item's chance of being answered, given its counts.

    It is the mean plus a standard deviation, under a Beta prior at the mean over the items. It
    falls faster while an item has only been skipped. Without any skip it is exactly 1.
    """
    picks = answers + skips + _PRIOR_PICKS
    # An item counts at most once, so that the most picked ones do not stand for all.
    usual = jnp.sum(skips / picks) / (1 + jnp.sum((answers + skips) / picks))
    skip = (skips + _PRIOR_PICKS * usual) / picks
    upper = jnp.minimum(1 - skip + jnp.sqrt(skip * (1 - skip) / (picks + 1)), 1)
    by_chance = jnp.where(answers > 0, 1, skip**skips)  # that all its picks were skipped
    return upper * by_chance / (by_chance + _NEVER_ANSWERED * (1 - by_chance))


def finite_if_only_skipped(index: Array, available: Array, answers: Array, skips: Array) -> Array:
    """Give the largest finite index, in place of +inf, to an item that has only been skipped.

    An index such as OASM's is infinite until the first answer, which may never come.
    """
    largest = jnp.max(index, where=available & jnp.isfinite(index), initial=-jnp.inf)
    only_skipped = (index == jnp.inf) & (answers == 0) & (skips > 0)
    return jnp.where(only_skipped, jnp.where(largest > -jnp.inf, largest, 1.0), index)


def best_items(index: Array, step: Step, is_score: bool) -> tuple[Array, Array]:
    """Return a mask of the items that tie exactly for the first rank, if any, and a status."""
    gains, allowed = step.gains, step.available & (index != -jnp.inf)
    finite_gains = jnp.isfinite(gains.hit) & jnp.isfinite(gains.miss)
    infinite = allowed & finite_gains & (index == jnp.inf)
    candidates = jnp.where(infinite.any(), infinite, allowed)
    ranks = jnp.where(finite_gains & jnp.isfinite(index), score(index, gains, is_score), -jnp.inf)
    ranks = weighted(jnp.where(infinite, gains.hit, ranks), step.weight)
    tied = candidates & (ranks == jnp.max(jnp.where(candidates, ranks, -jnp.inf)))
    status = Status.INDEX_IS_NAN.when((allowed & jnp.isnan(index)).any())
    status |= Status.OBJECTIVE_NOT_FINITE.when((allowed & ~finite_gains).any())
    return tied, status


def outright_best(index: Array, step: Step, is_score: bool) -> tuple[Array, Array]:
    """Return an item, and whether its score is finite and the only largest in single precision.

    That is faster than `best_items`, and then gives the same item.
    """
    scores, gains = weighted(score(index, step.gains, is_score), step.weight), step.gains
    valid = jnp.isfinite(scores) & (jnp.isfinite(gains.hit - gains.miss) if is_score else True)
    rounded = jnp.where(step.available, jnp.where(valid, scores, jnp.inf), -jnp.inf)
    bits = lax.bitcast_convert_type(rounded.astype(jnp.float32), jnp.int32)
    ranks = jnp.where(bits < 0, -(bits & 0x7FFFFFFF), bits)  # integers in the scores' order
    is_best = ranks == (best := ranks.max())
    item = jnp.where(is_best, jnp.arange(len(ranks), dtype="i4"), 0).sum(dtype="i4")
    return item, (abs(best) < _INFINITY) & (is_best.sum(dtype="i4") == 1)
