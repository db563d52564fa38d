"""Checks of a fit: of its hit rates, its prior and its draws. The manual gives the method.

The rival adds an offset u ~ N(0, tau^2) to the logits of each group. Its Bayes factor over the true
chances is a martingale of mean one however the items were picked, so it passes 20 with a chance of
at most 5%. The usual chi-square has no such promise once the picks depend on earlier answers.

Two shortcuts make it smaller. The model's chances are posterior means, which fit the answers better
than the true ones do. And a group counts as binomial at its mean chance (Jensen's inequality).
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd
from scipy.special import expit, logit, logsumexp

from bayes_oasm.inference.bayesian import importance_quality
from bayes_oasm.inference.glm import GLM
from bayes_oasm.inference.hierarchical.model import HierarchicalModel
from bayes_oasm.observations import Numbers
from bayes_oasm.posterior.diagnostics import FEWEST_DRAWS, convergence
from bayes_oasm.posterior.draws import PosteriorDraws
from bayes_oasm.posterior.history import History
from bayes_oasm.reporting.text import counted, shortened
from bayes_oasm.runtime.checks import Floats

T = TypeVar("T")

CHECKS = ("items", "dependence", "picks", "drift", "prior", "draws")

_THRESHOLD = np.log(20)
_SCALES = np.array([0.03, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2])[:, None]  # tau
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(9)

_DRAWS, _REPLICAS = 200, 5  # for the predictions, and of the answers at each draw
_WELL_SAMPLED, _MOST_ITEMS = 30, 2000
_PERIODS, _MOST_PICKS, _MOST_FEATURES = 8, 20, 50
# The hits so far in an episode, less the number that was predicted.
_SURPLUS_EDGES = (-1.0, -0.35, 0.0, 0.35, 1.0)
_SURPLUS_NAMES = ("below -1", "-1 to -0.35", "-0.35 to 0", "0 to 0.35", "0.35 to 1", "above 1")
_ONE_PICK = "no episode has two answers. To group the rows, name the episode in columns="

_PRIOR_DRAWS, _TAIL = 8000, 0.001
_R_HAT, _ESS, _DIVERGENT, _EFFECTIVE = 1.05, 100, 0.005, 0.05
_MOST_DIAGNOSED = 20  # items


class Finding(NamedTuple):
    """A check's outcome, and the table that its plot shows. Without one it was not tested."""

    passed: bool
    sentence: str
    table: pd.DataFrame | None = None

    @property
    def outcome(self) -> str:
        return "not tested" if self.table is None else "passed" if self.passed else "FAILED"

    @classmethod
    def untested(cls, reason: str) -> Self:
        return cls(True, f"Not tested, since {reason}.")

    def with_caveat(self, caveat: str) -> Self:
        """Add a sentence, if the check failed."""
        return self if self.passed else self._replace(sentence=f"{self.sentence} {caveat}")


def run_checks(draws: PosteriorDraws) -> dict[str, Finding]:
    """Return the `CHECKS`. Each of the hit rates allows for the misfit that the others found."""
    chances, by_item = _predictions(draws)
    items, given_items = _items(_Answers(draws, _inside(chances)), by_item)
    drift, given_drift = _drift(given_items)  # which would pass for dependence
    dependence, given_dependence = _dependence(given_drift)
    picks = _picks(given_dependence)
    if not dependence.passed:
        if not drift.passed:
            change = logit(given_dependence.chances) - logit(given_drift.chances)
            drift, _ = _drift(given_items.shifted(change))
        caveat = "Dependence can cause this too, so mend that first."
        drift, picks = drift.with_caveat(caveat), picks.with_caveat(caveat)
    findings = items, dependence, picks, drift, _prior(draws), _sampler(draws)
    return dict(zip(CHECKS, findings, strict=True))


# The Bayes factor


class Groups(NamedTuple):
    """Each group's answers, hits and predicted hits."""

    answers: Floats
    hits: Floats
    expected: Floats

    @classmethod
    def from_answers(cls, group: Numbers, hits: Numbers, chances: Floats, size: int) -> Self:
        def total(values: Numbers | None) -> Floats:
            return np.bincount(group, values, size).astype(float)

        return cls(answers=total(None), hits=total(hits), expected=total(chances))

    def select(self, which: slice | Numbers) -> "Groups":
        return Groups(self.answers[which], self.hits[which], self.expected[which])

    def rates(self) -> str:
        """Return the hit rate of all groups together, against its prediction."""
        count = max(self.answers.sum(), 1)
        return _against(self.hits.sum() / count, self.expected.sum() / count)

    @property
    def predicted(self) -> Floats:
        """The mean chance."""
        return _inside(self.expected / np.maximum(self.answers, 1))


class Evidence(NamedTuple):
    """The log Bayes factor, and each group's most probable offset."""

    log_factor: float
    offsets: Floats

    @property
    def found(self) -> bool:
        """Whether the model is rejected. A factor of NaN is no pass."""
        return not self.log_factor < _THRESHOLD


def evidence_for_offsets(groups: Groups) -> Evidence:
    """Weigh two rivals equally: that all groups have offsets, and that one of them has."""
    offsets, seen = np.zeros(len(groups.answers)), groups.answers > 0
    if not seen.any():
        return Evidence(0.0, offsets)
    factors, modes = _log_factors(groups.answers[seen], groups.hits[seen], groups.predicted[seen])
    of_all, of_one = factors.sum(axis=1), logsumexp(factors, axis=1) - np.log(seen.sum())
    both = np.logaddexp(of_all, of_one) - np.log(2)
    offsets[seen] = modes[both.argmax()]
    return Evidence(float(logsumexp(both) - np.log(len(both))), offsets)


def _log_factors(count: Floats, hits: Floats, chance: Floats) -> tuple[Floats, Floats]:
    """Integrate each group's offset out at each tau, by quadrature about its mode."""
    centre = logit(chance)

    def log_density(offset: Floats) -> Floats:
        lost = count * (np.logaddexp(0, centre + offset) - np.logaddexp(0, centre))
        return hits * offset - lost - (offset / _SCALES) ** 2 / 2

    mode = np.zeros((len(_SCALES), len(count)))
    for _ in range(100):
        moved = expit(centre + mode)
        curvature = count * moved * (1 - moved) + _SCALES**-2
        step = (hits - count * moved - mode / _SCALES**2) / curvature
        mode += np.clip(step, -1, 1)  # Newton's full step may overshoot
        if np.abs(step).max() < 1e-8:
            break
    spread = curvature**-0.5
    terms = [log_density(mode + spread * node) + node**2 / 2 for node in _NODES]
    weights = (_WEIGHTS / _WEIGHTS.sum())[:, None, None]
    return logsumexp(terms, axis=0, b=weights) + np.log(spread / _SCALES), mode


# The hit rates


class _Answers(NamedTuple):
    """What the checks read of each answer."""

    draws: PosteriorDraws
    chances: Floats  # predicted, given the episode's earlier answers

    def groups(self, group: Numbers, size: int) -> Groups:
        return Groups.from_answers(group, self.draws.history.hits, self.chances, size)

    def corrected(self, group: Numbers, evidence: Evidence) -> "_Answers":
        """Mend a misfit that was found, so that later checks do not report it again."""
        return self.shifted(evidence.offsets[group]) if evidence.found else self

    def centred(self, part: Numbers) -> "_Answers":
        """Match the hits of each part, so that only differences within a part are evidence."""
        answers = self
        for _ in range(3):
            groups = answers.groups(part, part.max() + 1)
            rate = (groups.hits + groups.predicted) / (groups.answers + 1)
            answers = answers.shifted((logit(rate) - logit(groups.predicted))[part])
        return answers

    def shifted(self, offsets: Floats) -> "_Answers":
        return self._replace(chances=_inside(expit(logit(self.chances) + offsets)))


def _inside(chances: Floats) -> Floats:
    return np.clip(chances, 1e-12, 1 - 1e-12)


def _predictions(draws: PosteriorDraws) -> tuple[Floats, Floats]:
    """Return each answer's posterior mean chance, and at each draw each item's mean chance."""
    history, points = draws.history, draws.thinned(_DRAWS)
    if history.features is None and not draws.typed:
        by_item = expit(draws.item_logits(points))
        return by_item.mean(axis=0)[history.items], by_item
    items, total, sums = len(history.at_first_pick), np.zeros(len(history)), []
    for logits, columns in draws.in_chunks(points, history):
        chances = expit(logits)[:, columns]
        total += chances.sum(axis=0)
        sums += [np.bincount(history.items, one, items) for one in chances]
    return total / len(points), sums / np.maximum(np.bincount(history.items, None, items), 1)


def _items(answers: _Answers, by_item: Floats) -> tuple[Finding, _Answers]:
    draws, item = answers.draws, answers.draws.history.items
    groups = answers.groups(item, by_item.shape[1])
    evidence = evidence_for_offsets(groups)
    overall = answers.groups(0 * item, 1)
    together = evidence_for_offsets(overall)  # as for lack of an intercept
    factor = np.logaddexp(evidence.log_factor, together.log_factor) - np.log(2)
    evidence = evidence._replace(log_factor=factor)
    most = np.argsort(-groups.answers, kind="stable")[:_MOST_ITEMS]
    least = _WELL_SAMPLED if np.count_nonzero(groups.answers >= _WELL_SAMPLED) >= 5 else 1
    shown = most[groups.answers[most] >= least]
    chances = np.tile(np.clip(by_item[:, shown], 0, 1), (_REPLICAS, 1))
    replicas = draws.sampling.random(2).binomial(groups.answers[shown].astype(int), chances)
    bounds = np.quantile(replicas, [0.025, 0.975], axis=0, method="inverted_cdf")
    table = _rate_table(draws.history.item_labels[shown], groups.select(shown), bounds)
    outside = np.count_nonzero(~table["observed"].between(table["low"], table["high"]))
    which = f"with {least} answers or more" if least > 1 else "that were picked"
    which = "that were picked most" if len(shown) == _MOST_ITEMS else which
    fact = (
        f"{outside:,} of the {counted(len(shown), 'item')} {which} "
        f"{'lies' if outside == 1 else 'lie'} outside the 95% predictive interval"
    )
    if not evidence.found:
        text = f"The items' hit rates agree with the model: {fact}."
    elif together.log_factor > factor:
        text = (
            f"The hit rate of all items together is {overall.rates()}, and {fact}. Add an "
            "intercept, or widen its prior."
        )
    else:
        cure = "Give each item an effect of its own, as bo.Hierarchical() does"
        if draws.typed:
            cure = "Give each item an effect of its own, or widen the effects' prior"
        text = (
            f"Items differ by more than the model allows: {fact}. The furthest is "
            f"{shortened((worst := _furthest(table))['label'], 60)}, {_rates_of(worst)}. {cure}."
        )
    return Finding(not evidence.found, text, table), answers.corrected(item, evidence)


def _drift(answers: _Answers) -> tuple[Finding, _Answers]:
    """Split the episodes into periods: for all items, and for each feature's two halves."""
    history = answers.draws.history
    if (episodes := len(history.starts)) < 2:
        return Finding.untested("there is only one episode"), answers
    periods = min(_PERIODS, episodes)
    period = history.episodes.astype(np.int64) * periods // episodes
    splits: dict[tuple[str, ...], Numbers] = {
        ("all items",): np.zeros(len(history.at_first_pick), int)
    }
    for name, values in _varying_features(history):
        middle = np.median(values[history.items])
        high = values >= middle if middle > values[history.items].min() else values > middle
        splits[f"items low in {name}", f"items high in {name}"] = high.astype(int)

    def group_of(series: tuple[str, ...]) -> Numbers:
        return period + periods * splits[series][history.items]

    each = {
        series: answers.centred(half[history.items]).groups(group_of(series), periods * len(series))
        for series, half in splits.items()
    }
    evidence, series = _averaged(each)
    ends, labels = -(-np.arange(periods + 1) * episodes // periods), history.episode_labels
    names = [f"{labels[first]:,} to {labels[end - 1]:,}" for first, end in itertools.pairwise(ends)]
    table = _rate_table(names * len(series), each[series], series=np.repeat(series, periods))
    text = f"The hit rates hold steady over {periods} periods of episodes."
    if evidence.found:
        worst = _furthest(table)
        text = (
            f"The hit rates change over time, most for {shortened(worst['series'], 80)} in "
            f"episodes {worst['label']}, {_rates_of(worst)}. Fit only the later episodes, or let "
            "an agent forget, with bo.Agent(..., forgetting=)."
        )
    return Finding(not evidence.found, text, table), answers.corrected(group_of(series), evidence)


def _dependence(given: _Answers) -> tuple[Finding, _Answers]:
    """Group the later answers of episodes by how the earlier ones surprised the model.

    A user who likes one end of a feature may dislike the other, which would cancel in a plain sum.
    So the surprises are also weighted by the two items' standardised values of each feature.
    """
    history, size = given.draws.history, len(_SURPLUS_NAMES)
    if not (picks := history.picks).any():
        return Finding.untested(_ONE_PICK), given
    answers, items = given.centred(np.minimum(picks, _MOST_PICKS)), history.items
    residuals, first = history.hits - answers.chances, np.arange(len(picks)) - picks
    weights = {"": np.ones(len(history.at_first_pick))} | {
        f"weighted by likeness in {name}": (values - values[items].mean()) / values[items].std()
        for name, values in _varying_features(history)
    }

    def group_of(name: str) -> Numbers:
        terms = residuals * (weight := weights[name][items])
        before = np.cumsum(terms) - terms
        surplus = weight * (before - before[first])
        return np.where(picks > 0, np.digitize(surplus, _SURPLUS_EDGES), size)

    each = {name: answers.groups(group_of(name), size + 1).select(slice(size)) for name in weights}
    evidence, best = _averaged(each)
    fewer, more = each[best].select(slice(size // 2)), each[best].select(slice(size // 2, None))
    text = "An episode's earlier answers tell no more about its later ones than the model allows."
    if evidence.found:
        cure = "Give each episode a latent type, as bo.Hierarchical() does"
        if given.draws.typed:
            cure = "Allow more traits or types, as in bo.Hierarchical(rank=10, types=256)"
        how = f", {shortened(best, 80)}," if best else ""
        text = (
            "The answers of one episode go together more than the model allows: after more hits "
            f"than predicted{how} the rate is {more.rates()}, and after fewer "
            f"{fewer.rates()}. {cure}."
        )
    table = _rate_table(_SURPLUS_NAMES, each[best], series=best)
    at_first_pick_too = evidence._replace(offsets=np.append(evidence.offsets, 0))
    corrected = given.corrected(group_of(best), at_first_pick_too)
    return Finding(not evidence.found, text, table), corrected


def _varying_features(history: History) -> Iterator[tuple[str, Floats]]:
    """Yield the name and every item's value of the first features in which the picks differ."""
    seen = np.unique(history.items)
    columns = zip(history.feature_labels, history.at_first_pick.T, strict=True)
    varying = (
        (name, values) for name, values in columns if values[seen].std() > 1e-9 * abs(values).max()
    )
    for name, values in itertools.islice(varying, _MOST_FEATURES):
        yield f"feature {name}" if str(name).isdecimal() else str(name), values


def _averaged(groupings: dict[T, Groups]) -> tuple[Evidence, T]:
    """Return the mean Bayes factor, half of whose weight is the first's, and the best grouping."""
    names, found = list(groupings), [*map(evidence_for_offsets, groupings.values())]
    shares = np.array([1.0] + [1 / len(names[1:]) for _ in names[1:]])
    weighted = np.array([one.log_factor for one in found]) + np.log(shares / shares.sum())
    best = weighted.argmax() if (factor := float(logsumexp(weighted))) >= _THRESHOLD else 0
    return Evidence(factor, found[best].offsets), names[best]


def _picks(answers: _Answers) -> Finding:
    places = np.minimum(answers.draws.history.as_played.pick, _MOST_PICKS)
    numbers, pick = np.unique(places, return_inverse=True)
    if not pick.any():
        return Finding.untested(_ONE_PICK)
    groups = answers.centred(0 * pick).groups(pick, len(numbers))
    evidence = evidence_for_offsets(groups)
    names = [f"{k}+" if k == _MOST_PICKS else str(k) for k in numbers]
    table = _rate_table(names, groups)
    text = "The hit rate at each pick of an episode is as predicted."
    if evidence.found:
        text = (
            "The hit rate depends on the place in the episode, most at pick "
            f"{(worst := _furthest(table))['label']}, {_rates_of(worst)}. Users may tire, or leave "
            "selectively: give the model the episode so far, with transform=bo.AdaptiveFeatures()."
        )
    return Finding(not evidence.found, text, table)


def _rate_table(
    labels: Sequence[str] | Numbers,
    groups: Groups,
    bounds: Floats | None = None,
    series: Numbers = "",
) -> pd.DataFrame:
    """Return the groups' hit rates, with binomial intervals unless `bounds` gives the counts."""
    from scipy.stats import binom  # which is slow to import

    count = np.maximum(groups.answers, 1)
    if bounds is None:
        bounds = binom.ppf([[0.025], [0.975]], count, groups.predicted)
    columns = {"label": labels, "series": series, "answers": groups.answers.astype(int)}
    rates = {"observed": groups.hits / count, "predicted": groups.predicted}
    table = pd.DataFrame(columns | rates | {"low": bounds[0] / count, "high": bounds[1] / count})
    table["place"] = table.groupby("series").cumcount()
    return table[table["answers"] > 0]


def _furthest(table: pd.DataFrame) -> pd.Series:
    """Return the row whose hit rate is the most standard errors from its prediction."""
    variance = table["predicted"] * (1 - table["predicted"]) / table["answers"]
    return table.loc[((table["observed"] - table["predicted"]) ** 2 / variance).idxmax()]


def _rates_of(row: pd.Series) -> str:
    """Return a row's hit rate against its prediction, with its number of answers."""
    rates = _against(row["observed"], row["predicted"])
    return f"with {rates} in {counted(int(row['answers']), 'answer')}"


def _against(observed: float, predicted: float) -> str:
    return f"{100 * observed:.3g}% against a predicted {100 * predicted:.3g}%"


# The prior and the sampler


def _prior(draws: PosteriorDraws) -> Finding:
    """Ask whether the posterior lies where the prior has almost no mass.

    If the model is right, a posterior draw is a prior draw, so the share of prior draws with a
    lower density is uniform. Its mean over the posterior is below a with a chance of at most 2a.
    """
    if (prior := draws.prior) is None:
        return Finding.untested("the inference does not declare its prior")
    points, each = draws.thinned(1000), []
    features, random = draws.history.at_first_pick, draws.sampling.random(4)
    for _ in range(_PRIOR_DRAWS // 500):
        if (drawn := prior.prior_points(random, 500, points.shape[1])) is None:
            return Finding.untested("the prior is improper, or has a factor or an observed site")
        each.append(prior.log_prior(last := drawn, features))
    densities = {
        name: (np.sort(np.concatenate([one[name] for one in each])), values)
        for name, values in prior.log_prior(points, features).items()
    }
    if not densities:
        return Finding.untested("the model's scales are fixed")
    tails = {
        name: np.searchsorted(before, after, side="right").mean() / len(before)
        for name, (before, after) in densities.items()
    }
    site = min(tails, key=tails.__getitem__)
    name, tail = shortened(site, 60), tails[site]
    before, after = (
        _sizes(prior.sites_on_host(some, features)[site]) for some in (last, points[::2])
    )
    table = pd.concat(
        pd.DataFrame({"site": name, "series": series, "size": sizes})
        for series, sizes in (("prior", before), ("posterior", after))
    )
    if tail >= min(_TAIL, 0.025 / len(tails)):
        text = f"{100 * tail:.2g}% of its draws of {name} are less probable than the posterior's"
        return Finding(True, f"The answers do not conflict with the prior: {text}.", table)
    cure = f"Widen or move the prior of {name}"
    if isinstance(prior, GLM):
        cure = "Raise prior_scale, or rescale the features and add an intercept"
    elif isinstance(prior, HierarchicalModel):
        cure = (
            "Its tail is heavy, so the answers prevail. For another prior, copy "
            "models/hierarchical.py, change it there, and fit it with bo.NUTS(model=)"
        )
    text = (
        f"The answers conflict with the prior: {name} has a size of {np.median(after):.2g}, where "
        f"the prior expects {np.median(before):.2g} and has under {_TAIL:.1%} of its mass. {cure}."
    )
    return Finding(False, text, table)


def _sizes(values: Floats) -> Floats:
    """Return a number as it is, and an array's root mean square."""
    flat = values.reshape(len(values), -1)
    return flat[:, 0] if flat.shape[1] == 1 else np.sqrt(np.mean(flat**2, axis=1))


def _sampler(draws: PosteriorDraws) -> Finding:
    """Judge a Gaussian by its importance weights, and chains by ArviZ's diagnostics."""
    points, statistics = draws.points, draws.statistics
    if "lp" not in statistics or points.shape[1] < FEWEST_DRAWS:
        few = "lp" in statistics
        reason = f"there are under {FEWEST_DRAWS} draws"
        return Finding.untested(reason if few else "the inference gives no sample statistics")
    chain, draw = np.indices(points.shape[:2]).reshape(2, -1)
    if "log_weight" in statistics:
        table = pd.DataFrame(
            {"chain": chain, "draw": draw, "log weight": statistics["log_weight"].ravel()}
        )
        return _gaussian_check(statistics["log_weight"].ravel(), table)
    table = pd.DataFrame({"chain": chain, "draw": draw, "log density": statistics["lp"].ravel()})
    # Chains are judged by the chances, since a model's own parameters need not be identified.
    logits = draws.item_logits(points)
    items = draws.history.most_picked(_MOST_DIAGNOSED)
    found = convergence(statistics, [logits[..., at] for at in items if np.ptp(logits[..., at])])
    r_hat, ess, divergent = found.r_hat, np.fmin(found.ess_bulk, found.ess_tail), found.divergences
    facts = f"the effective sample is at least {ess:,.0f}, and {divergent} transitions diverged"
    facts = f"R-hat is at most {r_hat:.3f}, {facts}" if np.isfinite(r_hat) else facts
    if r_hat > _R_HAT or ess < min(_ESS, len(table) / 20) or divergent > _DIVERGENT * len(table):
        cure = "Take more draws, or write a hierarchical model in its non-centred form"
        if isinstance(draws.model, HierarchicalModel):
            cure = "Take more draws"
        return Finding(
            False, f"The chains have not explored the posterior: {facts}. {cure}.", table
        )
    return Finding(True, f"The chains have explored the posterior: {facts}.", table)


def _gaussian_check(log_weights: Floats, table: pd.DataFrame) -> Finding:
    shape, share = importance_quality(log_weights)
    facts = f"{share:.0%} of its draws are effective"
    if shape > -9:  # equal weights have no tail
        facts += f" (Pareto k {shape:.2f})"
    if share >= _EFFECTIVE:
        return Finding(True, f"The Gaussian is near the exact posterior: {facts}.", table)
    return Finding(False, f"The Gaussian misses the exact posterior: {facts}. Use bo.NUTS.", table)
