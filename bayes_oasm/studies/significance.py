"""Tests and intervals for a mean over runs, of which a rare one may be far from the others.

A policy that gets stuck in one run of twenty often shows none such in thirty, and Student's test
then finds it better than it is. So each test here adds one run that goes against its claim, and
weighs all runs at random, by a flat Dirichlet. The p-value is the chance that this mean falls on
the wrong side (Gaffke, 2005; Learned-Miller and Thomas, 2019). For values of 0 and 1 it is Clopper
and Pearson's. Where Student's test says less, that counts.
"""

import bisect
import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from bayes_oasm.runtime.checks import Floats
from bayes_oasm.statistics import LEVEL, POWER

MARGIN = 0.05  # of score, within which two policies are equal
_RUNS_TO_TRY = np.unique(np.geomspace(2, 1e7, 400).astype(int)).tolist()


class Sample(NamedTuple):
    """A value for each run, and how far down and up a run that was not seen might go."""

    values: Floats
    least: float
    most: float

    @property
    def mean(self) -> float:
        return float(self.values.mean())

    def p_value(self) -> float:
        """Return the two-sided p-value of a mean of 0."""
        return self._p_values(len(self.values), 0.0)[0]

    def p_equal(self) -> float:
        """Return the p-value of a mean beyond `MARGIN`, by two one-sided tests."""
        return self._p_values(len(self.values), 0.0)[1]

    def interval(self) -> tuple[float, float]:
        """Return the means that neither one-sided test rejects, at `LEVEL` in all."""
        if not self._is_testable:
            return math.nan, math.nan
        return self._lower_end(), -self._negated()._lower_end()  # noqa: SLF001

    def more_runs(self, tests: int) -> float:
        """Return how many more runs would give a verdict with the chance `POWER`.

        It is for the strictest of Holm's steps, and takes these values for the true distribution.
        """
        if not self._is_testable:
            return math.nan

        def decides(runs: int) -> bool:
            bad_luck = ndtri(POWER) * self.values.std(ddof=1) / math.sqrt(runs)
            return min(self._p_values(runs, bad_luck)) * tests < 1 - LEVEL

        more = [runs for runs in _RUNS_TO_TRY if runs > len(self.values)]
        place = bisect.bisect_left(more, True, key=decides)
        return more[place] - len(self.values) if place < len(more) else math.inf

    @property
    def _is_testable(self) -> bool:
        return len(self.values) > 1 and bool(np.isfinite(self.values).all())

    def _negated(self) -> "Sample":
        return Sample(-self.values, -self.most, -self.least)

    def _p_values(self, runs: int, handicap: float) -> tuple[float, float]:
        """Return those of a difference and of equality, as if there were so many runs."""
        if not self._is_testable:
            return math.nan, math.nan
        sides = self, self._negated()
        differs, within = (
            [side._p_above(mean + handicap, runs) for side in sides]  # noqa: SLF001
            for mean in (0, -MARGIN)
        )
        return min(2 * min(differs), 1), max(within)

    def _p_above(self, mean: float, runs: int) -> float:
        """Return the p-value of a mean of at most that. It is never below the sign test's least."""
        error = self.values.std(ddof=1) / math.sqrt(runs)
        student = stdtr(runs - 1, (mean - self.mean) / error) if error else 0.0
        return max(self._chance_below(mean, runs), float(student), 0.5**runs)

    def _lower_end(self) -> float:
        runs, tail = len(self.values), (1 - LEVEL) / 2
        student = self.mean + stdtrit(runs - 1, tail) * self.values.std(ddof=1) / math.sqrt(runs)
        if student <= self._worst or self._worst == self.values.max():
            return min(float(student), self._worst)
        if self._chance_below(student, runs) <= tail:
            return float(student)
        return float(brentq(lambda x: self._chance_below(x, runs) - tail, self._worst, student))

    @property
    def _worst(self) -> float:
        return float(np.fmin(self.least, self.values.min()))

    def _chance_below(self, mean: float, runs: int) -> float:
        """Return the chance that the randomly weighted mean is at most that.

        Its sign is that of a sum of Gamma variables, whose tail a saddlepoint gives to a few per
        cent (Barndorff-Nielsen, 1986).
        """
        gaps = np.append(self.values, self._worst) - mean
        shapes = np.append(np.full(len(self.values), runs / len(self.values)), 1.0)
        if gaps.max() <= 1e-12 * -gaps.min():
            return 1.0
        if -gaps.min() <= 1e-12 * gaps.max():
            return 0.0
        gaps /= np.abs(gaps).max()
        ends = (1 - 1e-12) / gaps.min(), (1 - 1e-12) / gaps.max()
        saddle = brentq(lambda t: shapes @ (gaps / (1 - t * gaps)), *ends, maxiter=200)
        signed_root = np.sign(saddle) * math.sqrt(abs(2 * shapes @ np.log1p(-saddle * gaps)))
        if abs(signed_root) < 1e-3:
            return 0.5
        scaled = saddle * math.sqrt(shapes @ (gaps / (1 - saddle * gaps)) ** 2)
        return float(ndtr(signed_root + math.log(scaled / signed_root) / signed_root))


def holm(p_values: Floats) -> Floats:
    """Return p-values adjusted by Holm's step-down rule. A NaN stays, and counts as a test."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    scaled = p_values[order] * np.arange(len(p_values), 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return adjusted
