"""The intervals that are calibrated: what each promises, and how it is computed."""

import abc
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import expit, ndtri

from bayes_oasm.inference.mixture import Mixture
from bayes_oasm.inference.model import Model
from bayes_oasm.inference.newton import Gaussian
from bayes_oasm.inference.ridge import RidgeState
from bayes_oasm.observations import Numbers, Observations
from bayes_oasm.protocols import UpdateInfo
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.compiler import call
from bayes_oasm.runtime.linalg import norms

CHAINS = 4  # of NUTS, for the interval "mcmc"
_ON_AVERAGE = "one item at one time, on average over the prior"


class Target(NamedTuple):
    """What one run's intervals should hold."""

    chance: Floats
    logit: Floats
    best_fit: Floats | None  # the chances of the logistic model's best fit, if it is not right
    norm_bound: float


class Interval(NamedTuple):
    """Bounds on each item's chance, not cut to [0, 1], and whether they hold the true one."""

    low: Floats
    high: Floats
    inside: Numbers
    figures: Mapping[str, float] = MappingProxyType({})  # of this kind of interval alone

    @classmethod
    def from_logits(cls, low: Floats, high: Floats, truth: Floats) -> "Interval":
        """Compare logits, since chances far out in a tail all round to 1."""
        return cls(expit(low), expit(high), (low <= truth) & (truth <= high))

    def of(self, items: Numbers) -> "Interval":
        """Return the intervals of the items that a mask marks."""
        return Interval(self.low[items], self.high[items], self.inside[items], self.figures)

    def measure(self, picked: Numbers, misfit: Floats | None) -> dict[str, float]:
        """Return the shares of items inside, and the mean width.

        `misfit` is each item's distance from the best fit that the model allows. With it comes
        the coverage that these widths would have around that fit.
        """
        uncut = np.maximum(self.high - self.low, 0)
        figures = {
            "coverage": self.inside.mean(),
            "picked_coverage": self.inside[picked].mean() if picked.any() else np.nan,
            "all_inside": self.inside.min() * 1.0,
            "width": np.maximum(np.clip(self.high, 0, 1) - np.clip(self.low, 0, 1), 0).mean(),
            "uncut_width": uncut.mean(),
        }
        if misfit is not None:
            figures["best_fit_coverage"] = np.mean(misfit <= uncut / 2)
        return figures | dict(self.figures)


class Errors(NamedTuple):
    """The smallest radii that contain all true chances after each episode, and the fit's status."""

    rho: Numbers  # around the MLE
    projected_rho: Numbers
    z: Numbers  # Laplace's
    status: Numbers


def worst_errors(
    features_t: Array, chance: Array, logit: Array, state: RidgeState, info: UpdateInfo
) -> Array:
    """Return one episode's `Errors`, as an array."""

    def worst(errors: Array, lengths: Array) -> Array:
        ratios = jnp.where((errors == 0) | jnp.isnan(chance), 0.0, jnp.abs(errors) / lengths)
        # Fused with the maximum, the work on the items would not vectorise.
        return lax.optimization_barrier(ratios).max()

    lengths, logits = norms(state.whitener, features_t, lower=True), state.fit.mode @ features_t
    return jnp.stack(
        Errors(
            rho=worst(1 / (1 + jnp.exp(-logits)) - chance, lengths),
            projected_rho=worst(1 / (1 + jnp.exp(-state.theta @ features_t)) - chance, lengths),
            z=worst(logits - logit, norms(state.fit.root, features_t, lower=True)),
            status=info.status.astype(float),
        )
    )


class Checkpoint(NamedTuple):
    """One run's history up to a listed episode, with all fits of it."""

    features: Floats
    target: Target
    observations: Observations
    ridge: RidgeState
    errors: Errors  # after each episode so far
    tuned_radii: Floats  # the same
    theory_radii: dict[float, Floats]  # the same, by level
    mixture: Mixture
    model: Model  # of the credible intervals; the others are the logistic model's
    fit: Gaussian | None  # Laplace's, unless it failed
    draws: dict[str, Floats]  # of the model's parameters, by the method that made them
    own_bounds: Callable[[float], tuple[Floats, Floats]]
    own_logits: Floats | None  # draws of the policy's belief, if the band rests on them

    def mcmc_logits(self) -> Iterator[Floats]:
        """Yield the logits at NUTS's draws, as (draws, items), for some items at a time."""
        points, features = self.draws[MCMC.name], self.features
        for start in range(0, len(features), 2048):
            some = np.arange(start, min(start + 2048, len(features)), dtype=np.int32)
            yield self.model.logits_on_host(points, features[some], some)


class Method(abc.ABC):
    """A kind of interval."""

    name: ClassVar[str]
    promise: ClassVar[str]
    judged_by: ClassVar[str | None] = "coverage"  # the column that is promised to reach the level
    credible: ClassVar[bool] = False  # whether it uses the policy's own model
    every_episode: ClassVar[bool] = False  # whether `held_throughout` can tell
    on_level_curve: ClassVar[bool] = True  # whether it is cheap enough for the extra levels

    @abc.abstractmethod
    def intervals(self, now: Checkpoint, levels: Sequence[float]) -> list[Interval]:
        """Return the items' intervals at each level."""

    def held_throughout(self, now: Checkpoint, level: float) -> bool:
        """Tell whether every item was inside after every episode, as far as can be told."""
        return True


class _Theory(Method):
    name, promise = "theory", "all items and episodes at once, for any theta of norm up to S"
    judged_by = "simultaneous"
    every_episode = True

    def intervals(self, now: Checkpoint, levels: Sequence[float]) -> list[Interval]:
        return [_by_radius(now, now.ridge.theta, now.theory_radii[level][-1]) for level in levels]

    def held_throughout(self, now: Checkpoint, level: float) -> bool:
        return bool((now.errors.projected_rho <= now.theory_radii[level]).all())


class _Tuned(Method):
    name, promise = "tuned", "nothing"
    judged_by = None
    every_episode = True

    def intervals(self, now: Checkpoint, levels: Sequence[float]) -> list[Interval]:
        return [_by_radius(now, now.ridge.fit.mode, now.tuned_radii[-1])] * len(levels)

    def held_throughout(self, now: Checkpoint, level: float) -> bool:
        return bool((now.errors.rho <= now.tuned_radii).all())


class _Laplace(Method):
    name, promise = "laplace", f"{_ON_AVERAGE}, if the posterior is Gaussian"
    credible = every_episode = True

    def intervals(self, now: Checkpoint, levels: Sequence[float]) -> list[Interval]:
        if now.fit is None:
            unknown = np.full(len(now.features), np.nan)
            return [Interval(low=unknown, high=unknown, inside=unknown)] * len(levels)
        centre, std = now.model.logit_moments_on_host(now.fit, now.features)
        halves = [ndtri((1 + level) / 2) * std for level in levels]
        return [Interval.from_logits(centre - x, centre + x, now.target.logit) for x in halves]

    def held_throughout(self, now: Checkpoint, level: float) -> bool:
        return not now.model.is_logistic or bool((now.errors.z <= ndtri((1 + level) / 2)).all())


class _MCMC(Method):
    name, promise = "mcmc", _ON_AVERAGE
    credible = True

    def intervals(self, now: Checkpoint, levels: Sequence[float]) -> list[Interval]:
        """Return central intervals from the sorted draws.

        The j-th of n draws stands for the quantile j / (n + 1), which is exact on average.
        The usual (j - 1) / (n - 1) would make every interval a little too narrow.
        """
        count, parts = len(now.draws[self.name]), []
        place = np.clip((1 + np.outer([-1, 1], levels)) / 2 * (count + 1) - 1, 0, count - 1)
        below = np.minimum(place.astype(int), count - 2)
        for block in now.mcmc_logits():
            logits = np.sort(block.T, axis=1)
            lower, upper = logits[:, below], logits[:, below + 1]
            parts.append(lower + (place - below) * (upper - lower))
        return [
            Interval.from_logits(low, high, now.target.logit)
            for low, high in np.concatenate(parts).T
        ]


class _Band(Method):
    name, promise = "band", "all items at one time, on average over the prior"
    judged_by = "all_inside"
    credible = True

    def intervals(self, now: Checkpoint, levels: Sequence[float]) -> list[Interval]:
        band = fit_band(now.mcmc_logits() if now.own_logits is None else [now.own_logits])
        found = []
        for level, theory in zip(levels, THEORY.intervals(now, levels), strict=True):
            low, high = band.bounds(level)
            interval = Interval.from_logits(low, high, now.target.logit)
            figures: dict[str, float] = {
                "multiple": band.multiple(level),
                "distinct_draws": band.distinct,
                "theory_width": float(np.mean(theory.high - theory.low)),
            }
            inside = np.where(np.isnan(band.centre), np.nan, interval.inside)
            found.append(interval._replace(inside=inside, figures=figures))
        return found


class _Mixture(Method):
    name, promise = "mixture", "all items and episodes at once, for any theta"
    judged_by = "simultaneous"
    on_level_curve = False

    def intervals(self, now: Checkpoint, levels: Sequence[float]) -> list[Interval]:
        # The lower bound on x . theta is minus the upper bound on -x . theta.
        directions, found = np.vstack([-now.features, now.features]).T, []
        for level in levels:
            upper = call(
                Mixture.upper, now.mixture, now.observations, now.ridge.fit, directions, level
            )
            below, high = np.split(np.asarray(upper), 2)
            found.append(Interval.from_logits(-below, high, now.target.logit))
        return found


class _Own(Method):
    name, promise = "own", "as much as the policy's own inference does"
    credible = True

    def intervals(self, now: Checkpoint, levels: Sequence[float]) -> list[Interval]:
        chance, found = now.target.chance, []
        for low, high in map(now.own_bounds, levels):
            inside = np.where(np.isnan(low + high), np.nan, (low <= chance) & (chance <= high))
            found.append(Interval(low, high, inside))
        return found


def _by_radius(now: Checkpoint, theta: Floats, rho: float) -> Interval:
    """Return the interval of Equation 20."""
    centre = expit(now.features @ theta)
    lengths = np.linalg.norm(now.features @ now.ridge.whitener.T, axis=1)
    half = np.multiply(rho, lengths, out=np.zeros_like(lengths), where=lengths > 0)
    return Interval(centre - half, centre + half, np.abs(centre - now.target.chance) <= half)


class Band(NamedTuple):
    """Each logit's mean and standard deviation over some draws, and each draw's largest z."""

    centre: Floats
    std: Floats
    largest: Floats  # sorted
    distinct: int  # how many of the draws differ; those of an ensemble repeat

    def multiple(self, level: float) -> float:
        """Return the least multiple that holds all logits of a new draw with that probability.

        The plain quantile of the draws' largest z would be too small, for two reasons. A new draw
        lies below the j-th of n with probability j / (n + 1). And each draw has pulled the mean
        and the deviation towards itself, so its z is changed to that among the other draws.
        """
        count = self.distinct
        if count < 3:  # one draw has no spread, and two say nothing of a third
            return {0: math.nan, 1: 0.0, 2: math.inf}[count]
        rank = math.ceil(level * (count + 1) - 1e-9)
        z = self.largest[math.ceil(min(max(rank, 1), count) * len(self.largest) / count) - 1]
        rest = (count - 1 - count * z**2 / (count - 1)) / (count - 2)  # the others' variance
        z = z * count / (count - 1) / math.sqrt(rest) if rest > 0 else math.inf
        # Where the level lies beyond all draws, Bonferroni's multiple for Gaussians is a floor.
        return float(max(z, -ndtri((1 - level) / 2 / len(self.std))) if rank > count else z)

    def bounds(self, level: float) -> tuple[Floats, Floats]:
        """Return the bounds on each logit."""
        half = np.zeros_like(self.std)
        np.multiply(self.multiple(level), self.std, out=half, where=self.std > 0)
        return self.centre - half, self.centre + half


def fit_band(blocks: Iterable[Floats]) -> Band:
    """Return the band of joint draws of the logits, as (draws, items) for some items at a time."""
    centres, stds, largest, distinct = [], [], [], 0
    for logits in blocks:
        offsets = logits - logits[0]  # so that a constant logit has a deviation of exactly 0
        mean, std = offsets.mean(axis=0), offsets.std(axis=0, ddof=1)
        centres.append(logits[0] + mean)
        stds.append(std)
        largest.append((np.abs(offsets - mean) / np.where(std > 0, std, 1)).max(axis=1))
        distinct = max(distinct, len({row.tobytes() for row in logits}))
    centre, std = np.concatenate(centres), np.concatenate(stds)
    if not np.isfinite(std).all():
        centre, distinct = np.full_like(centre, np.nan), 0
    return Band(centre, std, np.sort(np.max(largest, axis=0)), distinct)


THEORY, TUNED, LAPLACE, MCMC, MIXTURE = _Theory(), _Tuned(), _Laplace(), _MCMC(), _Mixture()
BAND, OWN = _Band(), _Own()
DEFAULT_METHODS = (THEORY, TUNED, LAPLACE, MCMC, MIXTURE)
METHODS: dict[str, Method] = {method.name: method for method in (*DEFAULT_METHODS, BAND, OWN)}
