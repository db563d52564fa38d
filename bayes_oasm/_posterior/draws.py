"""The posterior given a history, as ArviZ data."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import expit, log_expit, logit

from bayes_oasm._base import arviz_bridge, checks
from bayes_oasm._base.checks import Floats, Labels
from bayes_oasm._base.compile import TRACING
from bayes_oasm._base.component import overrides
from bayes_oasm._base.random import RunKeys
from bayes_oasm._base.system import require_memory
from bayes_oasm._base.user_code import name_of
from bayes_oasm._base.warnings import NumericalWarning, warn
from bayes_oasm._inference.bayesian import BayesianInference, ModelDraws, check_site_names
from bayes_oasm._inference.beliefs import has_parameter_draws
from bayes_oasm._inference.glm import GLM
from bayes_oasm._inference.latent_types import TypedPredictor
from bayes_oasm._policies.prepare import Prepared
from bayes_oasm._policies.user_code import method_of
from bayes_oasm._posterior.history import AnswerHistory, bytes_per_draw
from bayes_oasm.algorithm import PolicyState
from bayes_oasm.observations import Numbers
from bayes_oasm.protocols import Inference, inherited_method_applies

_MOST_REPEATS = 4  # of each distinct draw, before a warning


class PosteriorLabels(NamedTuple):
    """The labels of items and features, and what else is known of each answer."""

    items: Labels
    features: Labels
    answers: dict[str, Numbers]


class PosteriorRequest(NamedTuple):
    """How many draws to make, and from which key."""

    chains: int
    draws: int
    seed: int
    run: int

    @classmethod
    def from_arguments(cls, chains: int, draws: int, seed: int, run: int) -> "PosteriorRequest":
        sizes = checks.integer("chains", chains, 1), checks.integer("draws", draws, 1)
        return cls(*sizes, checks.seed(seed), run)

    @property
    def key(self) -> Array:
        return RunKeys.from_seed(self.seed, self.run).posterior()


def posterior(
    prepared: Prepared,
    history: AnswerHistory,
    last_state: Callable[[], PolicyState],
    labels: PosteriorLabels,
    request: PosteriorRequest,
) -> Any:
    """Return the inference's own sample, or else draws from its belief in its `last_state`."""
    features, items, (chains, draws, _, _) = history.at_first_pick, history.items, request
    inference = prepared.policy.inference
    per_answer, per_item = bytes_per_draw(inference.reads_episodes, history.features is not None)
    require_memory(
        f"{chains} chains of {draws} draws for {len(features)} items and {len(items)} observations",
        chains * draws * (per_answer * len(items) + per_item * len(features)),
    )
    check_site_names(inference)
    model, points, statistics = _by_sample(prepared, history, request) or _by_belief(
        inference, last_state(), features, request
    )
    _warn_of_failures(name_of(inference), points, statistics)
    sites = {} if model is None else model.sites_on_host(points, features)
    logits = logit(points) if model is None else model.logits_on_host(points, features)
    groups = {"posterior": _with_chance(sites, expit(logits))}
    if statistics:
        groups["sample_stats"] = statistics
    if len(items):
        groups["observed_data"] = {"state": history.hits.astype(np.int8)}
        groups["constant_data"] = {"item": items} | labels.answers
        if isinstance(model, TypedPredictor):
            episodes = history._replace(weights=None).batches(budget := prepared.setup.budget)
            logits = model.answer_logits_on_host(points, features, episodes)
            groups |= _predictions(logits, history.places(budget), history.hits, request)
        elif history.features is None:
            groups |= _predictions(logits, items, history.hits, request)
        elif model is not None:
            logits = model.logits_on_host(points, history.features, items)
            groups |= _predictions(logits, np.arange(len(items)), history.hits, request)
    by_answer = {name: ["observation"] for name in ("state", "item", *labels.answers)}
    axes = {group: ({"observation": np.arange(len(items))}, by_answer) for group in groups}
    axes["posterior"] = _posterior_axes(groups["posterior"], labels, inference.reads_episodes)
    axes["sample_stats"] = {}, {}
    return arviz_bridge.build({name: (values, *axes[name]) for name, values in groups.items()})


def _by_sample(
    prepared: Prepared, history: AnswerHistory, request: PosteriorRequest
) -> ModelDraws | None:
    inference, setup, sizes = prepared.policy.inference, prepared.setup, request[:2]
    if not inherited_method_applies(inference, "sample"):
        return None
    answers = (
        history.by_episode(setup.budget) if inference.reads_episodes else history.observations()
    )
    arguments = jax.device_put(answers), setup, request.key, *sizes
    method = method_of(inference, "sample")
    with TRACING:
        found = (method if overrides(inference, ["sample"]) else inference.sample)(*arguments)
    if found is None or isinstance(found, ModelDraws):
        return found
    points, statistics = found if isinstance(found, tuple) else (found, {})
    model = inference.prepared_model if isinstance(inference, BayesianInference) else GLM(1.0)
    shape = *sizes, len(model.start(setup.features.shape[1]).mode)
    points = method.numbers(points, shape, "draws of the model's parameters")
    return ModelDraws(model, np.asarray(points), jax.device_get(statistics))


def _by_belief(
    inference: Inference, state: PolicyState, features: Floats, request: PosteriorRequest
) -> ModelDraws:
    count, model = request.chains * request.draws, None
    with TRACING:
        belief = inference.belief(state.inference, jnp.asarray(features), state.observations)
        if has_parameter_draws(belief):
            model, points = belief.model, belief.sample_points(request.key, count)
        elif hasattr(belief, "draw"):
            points = lax.map(belief.draw, jax.random.split(request.key, count))
        else:
            raise ValueError(
                f"{name_of(inference)} has no posterior to inspect, since it defines no `sample` "
                "and its belief offers no `draw`. Pass using=bo.NUTS() to fit the logistic model "
                "to the same answers"
            )
    return ModelDraws(model, np.asarray(points, float).reshape(*request[:2], -1), {})


def _warn_of_failures(name: str, points: Floats, statistics: dict[str, Numbers]) -> None:
    flat = points.reshape(-1, points.shape[-1])
    if divergences := np.sum(statistics.get("diverging", 0)):
        warn(
            f"posterior: {divergences} of {len(flat)} {name} transitions diverged, so the draws "
            "may be biased",
            NumericalWarning,
        )
    if not np.isfinite(flat).all():
        warn(f"posterior: some draws of {name} are NaN or infinite", NumericalWarning)
    elif len(flat) > _MOST_REPEATS * (distinct := len({row.tobytes() for row in flat})):
        warn(
            f"posterior: only {distinct} of the {len(flat)} draws of {name} are distinct, so "
            "ArviZ will overstate their effective number. Ask for fewer draws, keep more in the "
            "inference's state, or give it a `sample` method",
            NumericalWarning,
        )


def _predictions(
    logits: Floats, columns: Numbers, hits: Numbers, request: PosteriorRequest
) -> dict[str, dict[str, Numbers]]:
    """Return each answer's log likelihood and a replica of it, given its column of the logits."""
    either = log_expit(np.concatenate([-logits, logits], axis=-1))
    random, shape = np.random.default_rng(request[2:]), (request.draws, len(columns))
    replicas = [random.random(shape) < expit(chain)[:, columns] for chain in logits]
    return {
        "log_likelihood": {"state": either.take(columns + logits.shape[-1] * hits, axis=-1)},
        "posterior_predictive": {"state": np.array(replicas, dtype=np.int8)},
    }


def _with_chance(sites: dict[str, Floats], chance: Floats) -> dict[str, Floats]:
    """Add the items' chances. A site of that name with other values is kept beside them."""
    own = sites.get("chance", chance)
    if own.shape != chance.shape or not np.allclose(own, chance, equal_nan=True):
        name = _unused("chance", sites)
        warn(f"posterior: the site 'chance' is called {name!r}, beside each item's", UserWarning)
        sites = sites | {name: own}
    return sites | {"chance": chance}


def _posterior_axes(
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
