"""95% intervals over runs, and the rules that turn them into verdicts."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit


class Interval(NamedTuple):
    """An estimate and its 95% interval."""

    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"


def mean_of(values: Any) -> Interval:
    """Return Student's interval for the mean of one value per run."""
    runs, mean = len(values), float(np.mean(values))
    half = float(stdtrit(runs - 1, 0.975) * np.std(values, ddof=1) / np.sqrt(runs))
    return Interval(mean, mean - half, mean + half)


def bootstrap(statistic: Callable[..., Any], *arrays: Any) -> Interval:
    """Return the percentile interval of a function of means over runs, the arrays' first axis.

    Every array is resampled by the same runs, which keeps the pairing.
    """
    runs = len(arrays[0])
    weights = np.random.default_rng(0).multinomial(runs, np.full(runs, 1 / runs), 4000) / runs
    draws = [statistic(*means) for means in zip(*(weights @ a for a in arrays), strict=True)]
    low, high = np.quantile(draws, [0.025, 0.975], method="nearest")  # a draw may be infinite
    return Interval(float(statistic(*(np.mean(a, axis=0) for a in arrays))), low, high)


def ratio(top: Any, bottom: Any) -> Interval:
    """Return the ratio of two means over the same runs."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return bootstrap(np.divide, top, bottom)


def excess(top: Any, bottom: Any) -> Interval:
    """Return how far one mean is above another, as a share of that other."""
    return ratio(top - bottom, bottom)


def catch_up(curve: Any, target: float) -> float:
    """Return the episode from which the curve stays at or above the target, or infinity."""
    short = np.flatnonzero(curve < target)
    if not short.size:
        return 1
    return np.inf if short[-1] == len(curve) - 1 else int(short[-1]) + 2


def between(interval: Interval, low: float = -np.inf, high: float = np.inf) -> str:
    """Judge the claim that a quantity is in a range: is its interval inside, outside or across?"""
    capped = high < np.inf  # without a cap, an infinite ratio is in the range
    if interval.high <= low or (capped and interval.low >= high):
        return "fails"
    return "holds" if low < interval.low and (interval.high < high or not capped) else "undecided"


def jointly(verdicts: list[str]) -> str:
    """Judge several claims made at once."""
    return next(word for word in ("fails", "undecided", "holds") if word in verdicts)
