"""Each episode's importance weights and doubly robust term, and the estimates from them.

All simulation is done in independent replicates. The spread among them measures the Monte Carlo
error, which the episodes share, and which is added to every interval.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from scipy import stats

from bayes_oasm.algorithm import NO_PICK
from bayes_oasm.evaluation.target import (
    OUTCOMES,
    Beginnings,
    Draws,
    Episodes,
    Returns,
    Rollouts,
    Target,
    World,
)
from bayes_oasm.observations import Numbers, places_within
from bayes_oasm.runtime.checks import Floats, Integers

_LEAST_DRAWS = 16  # that follow the episodes of one root
_SURE = 0.999  # the level at which the mean weight must differ from 1
_ROUNDING = 0.01  # of the logged propensities, which alone may move the mean weight so far


class Terms(NamedTuple):
    """What the estimates are means of. Each is unbiased over the draws."""

    weight: Floats  # (episodes, K) the product of the ratios so far, until the logger or agent ends
    weighted_gain: Floats  # (episodes, K)
    doubly_robust: Floats  # (episodes,)


class _Matches(NamedTuple):
    """How the agent follows the edges of one pick."""

    chance: Floats  # of making all picks up to each edge, given the answers
    ends: Floats  # of making the picks before each edge, and then no more
    # The draws that did, in order of their edge. With exact chances, any draw can go on.
    edge: Integers | None = None
    draw: Integers | None = None


class Follower:
    """Follows some logged episodes with the agent."""

    def __init__(self, target: Target, episodes: Episodes) -> None:
        self._target, self._episodes = target, episodes
        self._tree = _Tree.from_episodes(episodes, target.items)
        self._exact: list[_Matches] = []

    def terms(self, draws: Draws, world: World, count: float) -> Terms:
        """Return the terms from about `count` draws, and one world of the model.

        With V the model's value of the agent, Jiang and Li's (2016) estimate telescopes to
        V(start) + the sum over picks of weight * (V after the pick's outcome - its mean under the
        model, over a hit, a miss and a skip).
        """
        episodes, roots = self._episodes, self._tree.nodes[0]
        shares = roots.total(np.ones(len(episodes.item))) / len(episodes.item)
        root, draw = _repeated(np.ceil(count * shares))
        rows = roots.first[root]
        starts = Beginnings.from_episodes(episodes, rows, episodes.known[rows], draw)
        value = _means(root, self._target.rollouts(draws, world, starts).value, len(shares))

        if self._target.randomness.exact:
            self._exact = self._exact or list(self._exact_matches(draws))
        each_pick = self._exact or self._drawn_matches(draws, np.ceil(count * shares))
        logger = np.cumprod(episodes.propensity, axis=1)
        terms = Terms(np.ones(logger.shape), np.zeros(logger.shape), value[roots.of_episode])
        ended = np.zeros(len(logger))  # the weight of the agent's episodes that are already over
        for pick, matches in enumerate(each_pick):
            edges = self._tree.edges[pick]
            rows = np.flatnonzero(edges.of_episode >= 0)
            edge, outcome = edges.of_episode[rows], episodes.outcome[rows, pick]
            weight = matches.chance[edge] / np.maximum(logger[rows, pick], 1e-100)
            ended[rows] += matches.ends[edge] / np.maximum(
                logger[rows, pick - 1] if pick else 1, 1e-100
            )
            terms.weight[rows, pick:] = (weight + ended[rows])[:, None]
            totals = np.bincount(edge, weight, len(edges.first))
            wanted = count * totals / (totals.sum() or 1)
            after = self._outcomes(draws, world, pick, matches, wanted)
            terms.weighted_gain[rows, pick] = weight * after.gain[outcome, edge]
            (of_miss, of_hit, *_), chance = after.value[:, edge], after.chance[0, edge]
            expected = of_miss + chance * (of_hit - of_miss)
            if world.answer_chance is not None:
                of_skip = after.value[2, edge]
                answer_chance = world.answer_chance[episodes.item[rows, pick]]
                expected = of_skip + answer_chance * (expected - of_skip)
            surprise = (after.value[outcome, edge] - expected) * (episodes.known[rows] <= pick)
            terms.doubly_robust[rows] += weight * surprise
        return terms

    def _exact_matches(self, draws: Draws) -> Iterator[_Matches]:
        episodes, chance = self._episodes, np.ones(len(self._episodes.item))
        for pick, edges in enumerate(self._tree.edges):
            of_edges = chance[edges.first]
            asked = (of_edges > 0) & (episodes.known[edges.first] <= pick)
            beginnings = Beginnings.from_episodes(episodes, edges.first[asked], pick, 0)
            ends, given = np.zeros(len(asked)), self._target.propensities(draws, beginnings)
            of_edges[asked], ends[asked] = of_edges[asked] * given.T
            chance = of_edges[edges.of_episode]
            yield _Matches(of_edges, ends)

    def _drawn_matches(self, draws: Draws, counts: Floats) -> Iterator[_Matches]:
        """Send so many draws down from each root. A draw goes on while it makes the logged pick."""
        episodes, tree, counts = self._episodes, self._tree, np.maximum(counts, _LEAST_DRAWS)
        node, draw = _repeated(counts)
        share = 1 / counts[node]
        for pick, (nodes, edges) in enumerate(zip(tree.nodes, tree.edges, strict=True)):
            rows = nodes.first[node]
            item, asked = episodes.item[rows, pick], episodes.known[rows] <= pick
            beginnings = Beginnings.from_episodes(episodes, rows[asked], pick, draw[asked])
            item[asked] = self._target.next_items(draws, beginnings)
            ends = np.bincount(node, share[draw] * (item == NO_PICK), len(nodes.first)).astype(
                float
            )
            edge = np.where(item == NO_PICK, -1, edges.find(tree.stride * node + item))
            order = np.argsort(edge, kind="stable")[np.count_nonzero(edge < 0) :]
            edge, draw = edge[order], draw[order]
            chance = np.bincount(edge, share[draw], len(edges.first)).astype(float)
            yield _Matches(chance, ends[nodes.of_episode[edges.first]], edge, draw)
            if pick + 1 < len(tree.nodes):
                node = tree.nodes[pick + 1].find(np.concatenate([3 * edge + n for n in range(3)]))
                node, draw = node[node >= 0], np.tile(draw, 3)[node >= 0]

    def _outcomes(
        self,
        draws: Draws,
        world: World,
        pick: int,
        matches: _Matches,
        wanted: Floats,
    ) -> Rollouts:
        """Return the means of what follows each edge, with a row for each possible outcome.

        It takes about `wanted` rollouts of each edge that the agent reaches.
        """
        first = self._tree.edges[pick].first
        # After the last pick nothing is left to chance, so one is enough.
        wanted = np.ceil(wanted) if pick + 1 < self._target.budget else np.sign(wanted)
        if matches.edge is None or matches.draw is None:
            edge, draw = _repeated(wanted)
        else:
            kept = places_within(matches.edge) < wanted[matches.edge]
            edge, draw = matches.edge[kept], matches.draw[kept]
        beginnings = Beginnings.from_episodes(self._episodes, first[edge], pick + 1, draw)
        means = []
        skips = world.answer_chance is not None or not self._episodes.answered.all()
        for outcome in OUTCOMES if skips else OUTCOMES[:2]:
            beginnings.hit[:, pick], beginnings.answered[:, pick] = outcome
            rollouts = self._target.rollouts(draws, world, beginnings)
            means.append([_means(edge, values, len(first)) for values in rollouts])
        return Rollouts._make(np.stack(means, axis=1))


class _Groups(NamedTuple):
    """Episodes that are alike so far."""

    of_episode: Integers  # the group of each episode, or -1
    first: Integers  # an episode of each group
    keys: Integers  # of the groups, in rising order

    @classmethod
    def from_keys(cls, keys: Integers, among: Numbers) -> "_Groups":
        """Group the episodes of a mask by their keys."""
        distinct, first, inverse = np.unique(keys[among], return_index=True, return_inverse=True)
        of_episode = np.full(len(keys), -1)
        of_episode[among] = inverse
        return cls(of_episode, np.flatnonzero(among)[first], distinct)

    def find(self, keys: Integers) -> Integers:
        """Return the group with each of these keys, or -1."""
        places = np.searchsorted(self.keys, keys)
        return np.where(np.append(self.keys, -1)[places] == keys, places, -1)

    def total(self, values: Numbers) -> Floats:
        """Return each group's sum of a value of its episodes."""
        among = self.of_episode >= 0
        return np.bincount(self.of_episode[among], values[among], len(self.first)).astype(float)


class _Tree(NamedTuple):
    """Episodes with the same context, picks and answers so far share all work on the next pick."""

    nodes: list[_Groups]  # before each pick. A key is 3 * the edge before it + its outcome
    edges: list[_Groups]  # at each pick. A key is `stride` * its node + its item
    stride: int

    @classmethod
    def from_episodes(cls, episodes: Episodes, items: int) -> "_Tree":
        """Return the tree, which has a root for each context and each set of known answers."""
        budget, length = episodes.item.shape[1], episodes.length
        given = np.arange(episodes.known.max()) < episodes.known[:, None]
        answers = (3 * episodes.item + episodes.outcome)[:, : given.shape[1]]
        starts: list[Numbers] = [episodes.known[:, None], np.where(given, answers, -1)]
        if episodes.contexts is not None:
            starts.append(episodes.contexts)
        keys: Integers = np.unique(np.hstack(starts), axis=0, return_inverse=True)[1].ravel()
        tree = cls([], [], items)
        for pick in range(min(budget, length.max())):
            tree.nodes.append(nodes := _Groups.from_keys(keys, length > pick))
            keys = items * nodes.of_episode + episodes.item[:, pick]
            tree.edges.append(edges := _Groups.from_keys(keys, length > pick))
            keys = 3 * edges.of_episode + episodes.outcome[:, pick]
        return tree


def _repeated(counts: Floats) -> tuple[Integers, Integers]:
    """Return each position as often as its count says, and a draw of its own for every entry."""
    positions = np.repeat(np.arange(len(counts)), counts.astype(int))
    return positions, np.arange(len(positions))


def _means(groups: Integers, values: Floats, count: int) -> Floats:
    return np.bincount(groups, values, count) / np.maximum(np.bincount(groups, None, count), 1)


class Estimate(NamedTuple):
    """A number with its interval."""

    value: float
    low: float
    high: float
    simulated: float = 0.0  # the share of its variance that is Monte Carlo error

    def within(self, returns: Returns, unseen: float = 0.0) -> "Estimate":
        """Widen the interval by any return in a share of the episodes, and cut it to the range."""
        least, most = returns.least, returns.most
        low, high = self.low - unseen * (most - least), self.high + unseen * (most - least)
        if returns.certain:
            possible = low <= most and high >= least
            low, high = np.clip([low, high], least, most) if possible else (least, most)
        return self._replace(low=float(low), high=float(high))


class Weighted:
    """The terms of all episodes, averaged over the replicates."""

    def __init__(self, replicates: Iterable[Terms]) -> None:
        means, totals = [], None
        for terms in replicates:
            means.append(jax.tree.map(lambda part: part.mean(axis=0), terms))
            totals = terms if totals is None else jax.tree.map(np.add, totals, terms)
        self.terms: Terms = jax.tree.map(lambda total: total / len(means), totals)
        self._replicates: Terms = jax.tree.map(lambda *each: np.array(each), *means)
        self._last = self.terms.weight[:, -1]
        self.ess = effective_size(self._last)
        # The weight of an episode that the agent would play, were it in the log.
        self._typical = self._last.sum() / self.ess if self.ess else float(len(self._last))

    def missing_weight(self) -> float:
        """Return 1 minus the mean weight, or 0 if chance explains that.

        It is the share of the agent's episodes that the logger does not play.
        """
        mean = _mean(self._last, self._replicates.weight[:, -1], (0, self._typical), _SURE)
        differs = not self.ess or mean.high < 1 - _ROUNDING or mean.low > 1 + _ROUNDING
        return float(1 - mean.value) if differs else 0.0

    def importance_sampling(self, returns: Returns, level: float) -> Estimate:
        """Return the per-decision estimate: the mean of the sum of weight * gain."""
        terms, replicates = (
            returns.least + own.weighted_gain.sum(axis=1) for own in (self.terms, self._replicates)
        )
        largest = returns.least + self._typical * (returns.most - returns.least)
        return _mean(terms, replicates, (returns.least, largest), level)

    def self_normalised(self, returns: Returns, level: float) -> Estimate:
        """Return the sum over picks of the weighted mean gain. Its interval linearises that."""
        if not self.ess:
            return Estimate(np.nan, -np.inf, np.inf)
        weight = self.terms.weight.mean(axis=0)
        gain = self.terms.weighted_gain.mean(axis=0) / weight
        value = returns.least + gain.sum()
        terms, replicates = (
            value + ((own.weighted_gain - gain * own.weight) / weight).sum(axis=1)
            for own in (self.terms, self._replicates)
        )
        extremes = value + self._typical / weight[-1] * (
            np.array([returns.least, returns.most]) - value
        )
        return _mean(terms, replicates, extremes, level)

    def doubly_robust(self, returns: Returns, level: float) -> Estimate:
        """Return the model's value plus the weighted corrections."""
        terms = self.terms.doubly_robust
        extremes = terms.mean() + self._typical * (
            np.array([returns.least, returns.most]) - terms.mean()
        )
        return _mean(terms, self._replicates.doubly_robust, extremes, level)


def direct(means: Floats, paired: Floats, level: float) -> Estimate:
    """Return the posterior mean of the agent's value, and its central interval.

    Both arrays have a mean of rollouts for each replicate and world. A replicate's `paired` ones
    met the same draws in all worlds, so their spread is the posterior's and not the rollouts'.
    """
    worlds = paired.shape[1]
    deviations = (paired - paired.mean(axis=1, keepdims=True)) * np.sqrt(worlds / (worlds - 1))
    below, above = np.quantile(deviations, [(1 - level) / 2, (1 + level) / 2], method="weibull")
    value, noise = means.mean(), _monte_carlo_variance(means.mean(axis=1), level)
    error = stats.norm.ppf((1 + level) / 2) * np.sqrt(noise)
    simulated = noise / ((noise + deviations.var()) or 1)
    return Estimate(
        value, value - np.hypot(below, error), value + np.hypot(above, error), simulated
    )


def effective_size(weights: Floats) -> float:
    """Return Kish's effective sample size, (sum of w)^2 / sum of w^2."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def _mean(terms: Floats, replicates: Floats, extremes: Iterable[float], level: float) -> Estimate:
    """Return the mean of independent terms, with an interval that allows for their skew.

    Each end is a quantile of the Bayesian bootstrap, after one more episode is added at that
    extreme (Gaffke, 2005). For terms of 0 and 1 that is Clopper and Pearson's interval. The
    quantile is that of the gamma distribution with the bootstrap's first three moments.
    """
    (least, most), noise = extremes, _monte_carlo_variance(replicates, level)
    ends = []
    for extreme, tail in ((min(least, terms.min()), -level), (max(most, terms.max()), level)):
        more, count = np.append(terms, extreme), len(terms) + 1
        deviations = more - more.mean()
        spread = np.sqrt(np.mean(deviations**2) / (count + 1) + noise)
        skew = 2 * np.mean((deviations / (spread or 1)) ** 3) / ((count + 1) * (count + 2))
        ends.append(more.mean() + spread * stats.pearson3.ppf((1 + tail) / 2, skew))
    value, variance = terms.mean(), noise + terms.var() / len(terms)
    return Estimate(value, min(ends[0], value), max(ends[1], value), noise / (variance or 1))


def _monte_carlo_variance(replicates: Floats, level: float) -> float:
    """Return the variance of the replicates' mean, enlarged as Student's t asks of so few."""
    tail, count = (1 + level) / 2, len(replicates)
    factor = stats.t.ppf(tail, count - 1) / stats.norm.ppf(tail)
    return float(factor**2 * replicates.var(ddof=1) / count)
