"""A posterior, its prior and the answers that it was fitted to, as ArviZ's groups."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit

from bayes_oasm.observations import Numbers
from bayes_oasm.policies.bayesian import inference_for
from bayes_oasm.posterior.draws import AnswerLogits, PosteriorDraws, Sampling, unused
from bayes_oasm.posterior.history import History, Using
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Floats, Labels
from bayes_oasm.runtime.status import warn
from bayes_oasm.runtime.system import require_memory

ArvizData = Any  # an InferenceData under ArviZ 0.23, and a DataTree under 1.x
_Groups = dict[str, dict[str, Numbers]]

_MOST_POINTWISE = 2**29  # bytes, unless they are asked for


class Contents(NamedTuple):
    """What a posterior is to hold."""

    episodes: list[int]  # after which the model is fitted, in rising order
    over_time: bool = False
    leave_out: str = "answer"
    pointwise: bool | None = True  # None: unless those groups are large

    @classmethod
    def from_arguments(
        cls, episode: int | Iterable[int] | None, last: int, leave_out: str, pointwise: bool | None
    ) -> Self:
        """`episode` is None for all of them, a number, or several numbers."""
        several = isinstance(episode, Iterable) and getattr(episode, "shape", None) != ()
        given = checks.one_or_more("episode", last if episode is None else episode)
        return cls(
            sorted({checks.integer("episode", count, 0, last) for count in given}),
            several,
            checks.choice("leave_out", leave_out, ("answer", "episode"), "unit"),
            None if pointwise is None else checks.flag("pointwise", pointwise),
        )


def posterior_data(
    using: Using, history: History, sampling: Sampling, contents: Contents
) -> ArvizData:
    """Fit the history after each episode that is asked for, and return ArviZ data."""
    inference = inference_for("using", using)
    history = history.for_model(inference)
    prepared = history.prepare(inference)
    shown, typed = history.after(contents.episodes[-1]), prepared.policy.inference.reads_episodes
    contents = within_memory(typed, shown, sampling, contents)
    histories = map(history.after, contents.episodes)
    return as_arviz(
        [PosteriorDraws.from_inference(prepared, x, sampling) for x in histories], contents
    )


def as_arviz(fits: Sequence[PosteriorDraws], contents: Contents) -> ArvizData:
    """Return the fits after those episodes as ArviZ data."""
    from bayes_oasm.runtime import arviz  # which is slow to import

    shown = fits[-1].history
    each = [_of_posterior(fit, shown, contents) for fit in fits]
    groups = each[-1] | _of_prior(fits[-1], contents) | _of_answers(shown)
    stacked = _stacked(each) if contents.over_time else {}
    after = {unused("after", groups["posterior"]): np.array(contents.episodes)}

    by_site, described = fits[-1].axes(groups["posterior"]), {}
    for group, variables in groups.items():
        axes: dict[str, dict[str, Labels]]
        if group in ("posterior", "prior"):
            axes = {name: by_site[name] for name in variables}
        elif group in ("sample_stats", "log_prior"):
            axes = {name: {} for name in variables}
        elif group == "log_likelihood" and contents.leave_out == "episode":
            axes = {"state": {"episode": shown.episode_labels}}
        else:
            axes = {name: {"observation": np.arange(len(shown))} for name in variables}
        if group in stacked:
            axes = {name: after | own for name, own in axes.items()}
        coordinates = {axis: labels for own in axes.values() for axis, labels in own.items()}
        dimensions = {name: list(own) for name, own in axes.items()}
        described[group] = arviz.Group(stacked.get(group, variables), coordinates, dimensions)
    return arviz.build(described)


def log_likelihoods(predicted: AnswerLogits, hits: Numbers) -> Floats:
    """Return each answer's, at each point."""
    logits = predicted.logits
    either = np.minimum(np.stack([-logits, logits], axis=-2), 0)
    either -= np.log1p(np.exp(-np.abs(logits)))[..., None, :]  # far faster than `log_expit`
    either = either.reshape(*logits.shape[:-1], -1)
    return either.take(predicted.columns + logits.shape[-1] * hits, axis=-1)


def within_memory(
    typed: bool, history: History, sampling: Sampling, contents: Contents
) -> Contents:
    """Settle whether there are groups with an entry for each answer, and refuse what is too big."""
    items, draws = len(history.at_first_pick), sampling.chains * sampling.draws
    if typed:
        for_items, for_answers = 400 * items, 30 * len(history)  # bytes for each draw
    else:
        for_items, for_answers = 40 * items, (11 if history.features is None else 40) * len(history)
    if contents.pointwise is None:
        size = for_answers * draws * len(contents.episodes)
        contents = contents._replace(pointwise=size <= _MOST_POINTWISE)
        if not contents.pointwise:
            warn(
                "posterior: the log likelihood and the predictive groups are left out, since "
                f"they would take {size / 2**30:.1f} GiB. check() and compare() need neither. "
                "Pass pointwise=True to have them, or pointwise=False to silence this",
                UserWarning,
            )
    copies = 2 * len(contents.episodes) if contents.over_time else 1
    require_memory(
        f"{sampling.chains} chains of {sampling.draws} draws for {items} items and "
        f"{len(history)} observations",
        copies * draws * (for_items + for_answers if contents.pointwise else for_items),
    )
    return contents


def _of_posterior(draws: PosteriorDraws, shown: History, contents: Contents) -> _Groups:
    """Return one fit's groups, with an entry for every answer that is shown, fitted or not."""
    groups = {"posterior": _with_chance(draws)}
    if draws.statistics:
        groups["sample_stats"] = draws.statistics
    if draws.prior is not None and (
        own := draws.prior.log_prior(draws.points, shown.at_first_pick)
    ):
        groups["log_prior"] = own
    if not (contents.pointwise and len(shown) and draws.predicts_answers):
        return groups
    predicted = draws.answer_logits(draws.points, shown)
    values = log_likelihoods(predicted, shown.hits)
    values[..., len(draws.history) :] = np.nan
    if contents.leave_out == "episode":
        values = np.add.reduceat(values, shown.starts, axis=-1)
    return groups | {
        "log_likelihood": {"state": values},
        "posterior_predictive": {"state": _replicas(predicted, draws.sampling.random())},
    }


def _of_prior(draws: PosteriorDraws, contents: Contents) -> _Groups:
    random = draws.sampling.random(1)
    if (prior := draws.prior_draws(random)) is None:
        return {}
    groups = {"prior": _with_chance(prior, quiet=True)}
    if contents.pointwise and len(draws.history):
        groups["prior_predictive"] = {"state": _replicas(prior.simulated_logits(random), random)}
    return groups


def _of_answers(history: History) -> _Groups:
    if not len(history):
        return {}
    numbers = {"episode": history.as_played.episode, "pick": history.as_played.pick}
    return {
        "observed_data": {"state": history.hits.astype(np.int8)},
        "constant_data": {"item": history.items, **(history.columns or numbers)},
    }


def _with_chance(draws: PosteriorDraws, quiet: bool = False) -> dict[str, Floats]:
    """Return the sites and the items' chances. A site of that name with other values is kept."""
    sites, chance = draws.sites(), expit(draws.item_logits(draws.points))
    own = sites.get("chance", chance)
    if own.shape != chance.shape or not np.allclose(own, chance, equal_nan=True):
        name = unused("chance", sites)
        if not quiet:
            message = f"posterior: the site 'chance' is called {name!r}, beside each item's"
            warn(message, UserWarning)
        sites = sites | {name: own}
    return sites | {"chance": chance}


def _replicas(predicted: AnswerLogits, random: np.random.Generator) -> Numbers:
    """Return a simulated state of each answer at each draw, made one chain at a time."""
    logits, columns = predicted
    shape = logits.shape[1], len(columns)
    return np.array(
        [random.random(shape) < expit(chain).take(columns, 1) for chain in logits], np.int8
    )


def _stacked(each: Sequence[_Groups]) -> _Groups:
    return {
        group: {name: np.stack([one[group][name] for one in each], axis=2) for name in variables}
        for group, variables in each[-1].items()
    }
