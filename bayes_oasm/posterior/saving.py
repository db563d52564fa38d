"""The file of a fit. `docs/reference/development.md` describes it."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from jax.tree_util import Partial
from scipy.special import expit

from bayes_oasm import storage
from bayes_oasm.features import PolicyFeatures
from bayes_oasm.inference.glm import GLM
from bayes_oasm.inference.hierarchical.inference import Hierarchical
from bayes_oasm.policies.prepare import reads_contexts
from bayes_oasm.posterior.draws import PosteriorDraws, Sampling, prior_of
from bayes_oasm.posterior.history import History, Played
from bayes_oasm.protocols import Inference, Setup, is_own_inference
from bayes_oasm.runtime.tracing import MissingCode, name_of

_OF_ANSWERS = ("items", "hits", "episodes", "features", "contexts")
_OF_PLAYED = ("episode", "pick", "skips")
_OF_ITEMS = ("at_first_pick", "true_chance", "true_theta")
_OF_HISTORY = ("logged", "seed", "wants_intercept")
_LABELS = ("item_labels", "feature_labels", "context_labels")
_OF_SETUP = ("budget", "horizon", "summaries")


class SavedFit(NamedTuple):
    """All that a `Fitted` keeps."""

    given: History  # before any intercept was added
    inference: Inference
    draws: PosteriorDraws
    warnings: list[str]


def write_fit(path: Path, fit: SavedFit) -> None:
    """Write the file whole, or leave what was there."""
    history, draws, inference = fit.given, fit.draws, fit.inference
    changes = history.features is not None and not history.policy_features.ends_with_context
    about = {
        "inference": storage.describe(inference),
        "transform": storage.describe(history.transform) if changes else None,
        "model": "logistic" if isinstance(draws.model, GLM) else draws.model and "declared",
        "intercept": draws.history is not history and not reads_contexts(inference),
        "with_contexts": reads_contexts(inference),
        "sampling": draws.sampling._asdict(),
        "facts": history.facts,
        "warnings": fit.warnings,
        "sites": None,
        "played": history.played and history.played.episodes,
        **{name: getattr(history, name).tolist() for name in _LABELS},
        **{name: getattr(history, name) for name in _OF_HISTORY},
        **{name: getattr(history.setup, name) for name in _OF_SETUP},
    }
    arrays = {name: getattr(history, name) for name in (*_OF_ANSWERS, *_OF_ITEMS)}
    arrays |= {"given_features": history.setup.features, "given_contexts": history.setup.contexts}
    if history.played:
        arrays |= {f"played.{name}": getattr(history.played, name) for name in _OF_PLAYED}
    arrays |= {"points": draws.points} | {f"statistics.{k}": x for k, x in draws.statistics.items()}
    if draws.missing:
        raise draws.missing.error()
    if is_own_inference(inference) or getattr(inference, "model", None) is not None:
        sites = draws.sites()  # so that the file opens without the code
        about["sites"], arrays["chances"] = list(sites), expit(draws.item_logits(draws.points))
        arrays |= {f"site{number}": values for number, values in enumerate(sites.values())}
    storage.write(path, "fit", storage.from_arrays(about, arrays))


def read_fit(path: Path, dataset: xr.Dataset, code: storage.Code) -> SavedFit:
    """Return the fit in a file, with those of the user's parts that `code` has."""
    with storage.unpacking(path):
        about, arrays = storage.to_arrays(dataset)
        inference, given = storage.restore(about["inference"], code), _history(about, arrays, code)
        history = given.with_intercept() if about["intercept"] else given
        history = given.with_contexts() if about["with_contexts"] else history
        names = [name for name in arrays if name.startswith("statistics.")]
        statistics = {name.removeprefix("statistics."): arrays[name] for name in names}
        draws = PosteriorDraws(
            history, Sampling(**about["sampling"]), None, arrays["points"], statistics, None
        )
        sites = {name: arrays[f"site{n}"] for n, name in enumerate(about["sites"] or ())}
    model = None
    if (missing := _missing(inference)) is None:
        ready = inference.prepare(history.setup._replace(features=history.at_first_pick))
        model = about["model"] and getattr(ready, "prepared_model", None)
        model = GLM(1.0) if about["model"] == "logistic" and model is None else model
        if about["model"] and isinstance(ready, Hierarchical):
            model = ready.model_of(history.by_episode())
    if about["sites"] is not None and (missing or (about["model"] and model is None)):
        missing = missing or MissingCode(name_of(inference))
        draws = replace(draws, points=arrays["chances"], saved_sites=sites, missing=missing)
        return SavedFit(given, inference, draws, about["warnings"])
    draws = replace(draws, model=model, prior=prior_of(ready, model))
    if about["sites"] is not None:
        first = expit(draws.item_logits(draws.points[:1, :1]))
        if not np.allclose(first, arrays["chances"][:1, :1]):
            raise ValueError(f"your model predicts otherwise than that of {path}. Has it changed?")
    return SavedFit(given, inference, draws, about["warnings"])


def _history(about: dict[str, Any], arrays: dict[str, Any], code: storage.Code) -> History:
    settings = {name: about[name] for name in _OF_SETUP}
    setup = Setup(arrays["given_features"], contexts=arrays.get("given_contexts"), **settings)
    fixed, transform = arrays["at_first_pick"], storage.restore(about["transform"], code)
    if transform is None and "features" in arrays and setup.context is not None:
        own, context = np.hsplit(fixed, [-len(setup.context)])
        features = PolicyFeatures(own, None, own).with_context(context[0])
    elif transform is None:
        features = PolicyFeatures(fixed, None, fixed)
    elif isinstance(transform, MissingCode):
        features = PolicyFeatures(setup.features, Partial(transform), fixed)
    else:
        features = PolicyFeatures.from_transform(
            transform, setup.features, setup.budget, setup.context
        )
    fields: dict[str, Any] = {name: about[name] for name in _OF_HISTORY}
    fields |= {name: np.array(about[name]) for name in _LABELS}
    fields |= {name: arrays.get(name) for name in (*_OF_ANSWERS, *_OF_ITEMS)}
    if (last := about.get("played")) is not None:  # since version 2
        fields["played"] = Played(episodes=last, **{x: arrays[f"played.{x}"] for x in _OF_PLAYED})
    facts = tuple(about["facts"])
    return History(
        setup=setup, policy_features=features, transform=transform, facts=facts, **fields
    )


def _missing(inference: object) -> MissingCode | None:
    parts = inference, *vars(inference).values()
    return next((part for part in parts if isinstance(part, MissingCode)), None)
