"""Draws and the answers that they were fitted to, as ArviZ's groups."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, log_expit

from bayes_oasm.inference.hierarchical.model import LinearisedModel
from bayes_oasm.observations import Numbers
from bayes_oasm.posterior.draws import PosteriorLabels, Refit
from bayes_oasm.posterior.sample import Sample
from bayes_oasm.runtime import arviz, checks
from bayes_oasm.runtime.checks import Floats, Labels
from bayes_oasm.runtime.status import warn
from bayes_oasm.runtime.system import require_memory

Groups = dict[str, dict[str, Numbers]]
_FITTED = ("posterior", "sample_stats", "log_prior", "log_likelihood", "posterior_predictive")


class Contents(NamedTuple):
    """What a posterior is to hold."""

    counts: list[int]  # of the episodes to fit, in rising order
    over_time: bool = False
    leave_out: str = "answer"
    pointwise: bool = True

    @classmethod
    def from_arguments(cls, episode: Any, last: int, leave_out: str, pointwise: Any) -> "Contents":
        """`episode` is None for all of them, a number, or several numbers."""
        several = isinstance(episode, Iterable) and getattr(episode, "shape", None) != ()
        given = checks.one_or_more("episode", last if episode is None else episode)
        return cls(
            sorted({checks.integer("episode", count, 0, last) for count in given}),
            several,
            checks.choice("leave_out", leave_out, ("answer", "episode"), "unit"),
            checks.flag("pointwise", pointwise),
        )


def pointwise_bytes(refit: Refit) -> int:
    """Return the memory that one draw needs for the groups with an entry for each answer."""
    history = refit.history
    if refit.typed:
        return 40 * history.padded(refit.prepared.setup.budget)
    return (11 if history.features is None else 40) * len(history.items)


def posterior_data(refit: Refit, contents: Contents, fitted: Sample | None = None) -> Any:
    """Return ArviZ data. `fitted` is the sample given all episodes, if there is one already."""
    counts, whole = contents.counts, refit
    refit = whole.first(counts[-1])
    (chains, draws, _, _), history = refit.request, refit.history
    items = len(history.at_first_pick)
    per_draw = contents.pointwise * pointwise_bytes(refit) + (200 if refit.typed else 40) * items
    require_memory(
        f"{chains} chains of {draws} draws for {items} items and {len(history.items)} observations",
        chains * draws * per_draw * (2 * len(counts) if contents.over_time else 1),
    )
    samples = [
        fitted if fitted and count == whole.episodes else whole.first(count).sample()
        for count in counts
    ]
    each = [_of_sample(sample, refit, contents) for sample in samples]
    groups = each[-1] | _of_prior(samples[-1], refit, contents.pointwise)
    if contents.over_time:
        groups |= _stacked(each)
    if len(history.items):
        groups["observed_data"] = {"state": history.hits.astype(np.int8)}
        groups["constant_data"] = {"item": history.items} | refit.labels.answers
    return arviz.build(_with_axes(groups, refit, contents, counts))


def named_sites(sample: Sample, refit: Refit) -> tuple[dict[str, Floats], dict[str, list[Labels]]]:
    """Return the draws of the model's sites, and the labels along each one's own axes."""
    sites = sample.sites()
    coordinates, dimensions = _site_axes(sites, refit.labels, refit.typed)
    return sites, {
        name: [
            coordinates.get(axis, np.arange(size))
            for axis, size in zip(dimensions[name], values.shape[2:], strict=True)
        ]
        for name, values in sites.items()
    }


def _of_sample(sample: Sample, shown: Refit, contents: Contents) -> Groups:
    """Return a sample's groups, with an entry for every answer that is shown, fitted or not."""
    groups = {"posterior": _with_chance(sample)}
    if sample.statistics:
        groups["sample_stats"] = sample.statistics
    if sample.prior is not None:
        groups["log_prior"] = sample.prior.log_prior(sample.points, sample.features)
    if not (contents.pointwise and len(shown.history.items) and sample.predicts_answers):
        return groups
    if isinstance(sample.model, LinearisedModel):  # the likelihood must be that of the sites
        sample = sample._replace(model=sample.model.exact)
    logits, columns = sample.answer_logits(sample.points, shown.history)
    values = log_likelihoods(logits, columns, shown.history.hits)
    values[..., len(sample.history.items) :] = np.nan
    if contents.leave_out == "episode":
        values = np.add.reduceat(values, shown.starts, axis=-1)
    return groups | {
        "log_likelihood": {"state": values},
        "posterior_predictive": {"state": _replicas(logits, columns, shown.request.random())},
    }


def _of_prior(sample: Sample, refit: Refit, pointwise: bool) -> Groups:
    random = refit.request.random(1)
    if (prior := sample.from_prior(random)) is None:
        return {}
    groups = {"prior": _with_chance(prior, quiet=True)}
    if pointwise and len(refit.history.items):
        groups["prior_predictive"] = {"state": _replicas(*prior.simulated_logits(random), random)}
    return groups


def log_likelihoods(logits: Floats, columns: Numbers, hits: Numbers) -> Floats:
    """Return each answer's, given its column of the logits."""
    either = log_expit(np.concatenate([-logits, logits], axis=-1))
    return either.take(columns + logits.shape[-1] * hits, axis=-1)


def _replicas(logits: Floats, columns: Numbers, random: np.random.Generator) -> Numbers:
    shape = logits.shape[1], len(columns)
    return np.array([random.random(shape) < expit(chain)[:, columns] for chain in logits], np.int8)


def _stacked(each: Sequence[Groups]) -> Groups:
    return {
        group: {name: np.stack([one[group][name] for one in each], axis=2) for name in variables}
        for group, variables in each[-1].items()
    }


def _with_axes(groups: Groups, refit: Refit, contents: Contents, counts: list[int]) -> Any:
    sites = groups["posterior"]
    after, observations = _unused("after", sites), np.arange(len(refit.history.items))
    at_one_time = {name: x[:, :, 0] if contents.over_time else x for name, x in sites.items()}
    by_site = _site_axes(at_one_time, refit.labels, refit.typed)
    described = {}
    for group, variables in groups.items():
        coordinates: dict[str, Any] = {"observation": observations}
        dimensions = {name: ["observation"] for name in variables}
        if group in ("posterior", "prior"):
            coordinates, dimensions = by_site[0], {name: by_site[1][name] for name in variables}
        elif group in ("sample_stats", "log_prior"):
            coordinates, dimensions = {}, {name: [] for name in variables}
        elif group == "log_likelihood" and contents.leave_out == "episode":
            numbers = np.arange(len(refit.starts)) + 1 - refit.logged
            coordinates, dimensions = {"episode": numbers}, {"state": ["episode"]}
        if contents.over_time and group in _FITTED:
            coordinates = coordinates | {after: counts}
            dimensions = {name: [after, *axes] for name, axes in dimensions.items()}
        described[group] = variables, coordinates, dimensions
    return described


def _with_chance(sample: Sample, quiet: bool = False) -> dict[str, Floats]:
    """Add the items' chances. A site of that name with other values is kept beside them."""
    sites, chance = sample.sites(), expit(sample.item_logits(sample.points))
    own = sites.get("chance", chance)
    if own.shape != chance.shape or not np.allclose(own, chance, equal_nan=True):
        name = _unused("chance", sites)
        if not quiet:
            message = f"posterior: the site 'chance' is called {name!r}, beside each item's"
            warn(message, UserWarning)
        sites = sites | {name: own}
    return sites | {"chance": chance}


def _site_axes(
    sites: dict[str, Floats], labels: PosteriorLabels, typed: bool
) -> tuple[dict[str, Labels], dict[str, list[str]]]:
    """Return the coordinates, and each site's dimensions, none of which is named like a site."""
    items, features = len(labels.items), len(labels.features)
    by_item, by_feature = _unused("candidate", sites), _unused("feature", sites)
    dimensions = {}
    for name, values in sites.items():
        if name == "chance" or (values.shape[2:] == (items,) and items != features):
            dimensions[name] = [by_item]
        elif values.shape[2:] == (features,) and (items != features or name == "theta"):
            dimensions[name] = [by_feature]
        else:
            dimensions[name] = [_unused(f"{name}_dim_{n}", sites) for n in range(values.ndim - 2)]
        if typed and name != "theta" and values.shape[2:3] == (items,):
            dimensions[name][0] = by_item
    return {by_item: labels.items, by_feature: labels.features}, dimensions


def _unused(name: str, taken: Mapping[str, Any]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name
