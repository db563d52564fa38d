"""A posterior fitted afresh to a history, as ArviZ data."""

from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import expit, log_expit

from bayes_oasm._base.checks import Labels
from bayes_oasm._base.compile import call, float64
from bayes_oasm._base.random import RunKeys
from bayes_oasm._base.status import EXPLANATIONS, Status
from bayes_oasm._base.system import require_memory
from bayes_oasm._base.warnings import NumericalWarning, warn
from bayes_oasm._inference import refit
from bayes_oasm._inference.choices import NUTS, SVI, Posterior
from bayes_oasm._inference.evidence import Evidence
from bayes_oasm._inference.model import Model
from bayes_oasm._inference.newton import Gaussian
from bayes_oasm._inference.rows import Rows
from bayes_oasm._results import arviz_bridge

_PARETO_K = 0.7


class Names(NamedTuple):
    """The labels of items and features, and what else is known of each answer."""

    items: Labels
    features: Labels
    answers: dict[str, Any]


@float64()
def posterior(
    evidence: Evidence, names: Names, using: Posterior, chains: int, draws: int, seed: int, run: int
) -> Any:
    """Return the posterior given the evidence."""
    opening, items, states = evidence[:3]
    per_answer = 9 if evidence.features is None else 32
    require_memory(
        f"{chains} chains of {draws} draws for {len(opening)} items and {len(items)} observations",
        chains * draws * (per_answer * len(items) + 24 * len(opening)),
    )
    model, key = using._model(opening), RunKeys.of(seed, run).refit()
    points, statistics = _sample(model, evidence.rows(), using, chains, draws, key)
    sites, logits = refit.sites_at(model, points, opening), refit.logits_at(model, points, opening)
    groups = {"posterior": sites | {"chance": expit(logits)}, "sample_stats": statistics}
    if len(items):
        columns = items
        if evidence.features is not None:
            logits = refit.logits_at(model, points, evidence.features, items)
            columns = np.arange(len(items))
        either = log_expit(np.concatenate([-logits, logits], axis=-1))
        random = np.random.default_rng([seed, run])
        replicated = [random.random((draws, len(items))) < expit(x)[:, columns] for x in logits]
        groups |= {
            "log_likelihood": {"state": either.take(columns + logits.shape[-1] * states, axis=-1)},
            "posterior_predictive": {"state": np.array(replicated, dtype=np.int8)},
            "observed_data": {"state": states.astype(np.int8)},
            "constant_data": {"item": items} | names.answers,
        }
    coordinates = {
        "candidate": names.items,
        "feature": names.features,
        "observation": np.arange(len(items)),
    }
    dimensions = {name: ["observation"] for name in ("state", "item", *names.answers)}
    dimensions |= _dimensions(sites, *opening.shape) | {"chance": ["candidate"]}
    return arviz_bridge.build(groups, coordinates, dimensions)


def _dimensions(sites: dict[str, Any], items: int, features: int) -> dict[str, list[str]]:
    """Label the sites that have one value for each feature, or for each item."""
    dimensions = {}
    for name, values in sites.items():
        if values.shape[2:] == (features,) and (items != features or name == "theta"):
            dimensions[name] = ["feature"]
        elif values.shape[2:] == (items,) and items != features:
            dimensions[name] = ["candidate"]
    return dimensions


def _sample(
    model: Model, rows: Rows, using: Posterior, chains: int, draws: int, key: Any
) -> refit.Draws:
    keys = [jax.random.fold_in(key, chain) for chain in range(chains)]
    fit = _fit(model, rows, using, key)
    sampler = refit.nuts_draws if isinstance(using, NUTS) else refit.gaussian_draws
    each = [call(sampler, model, rows, fit, refit.Request(key, draws)) for key in keys]
    sampled: refit.Draws = jax.tree.map(lambda *values: np.stack(values), *each)
    if divergences := np.sum(sampled.statistics.get("diverging", 0)):
        warn(
            f"posterior: {divergences} of {chains * draws} NUTS transitions diverged, so the "
            "draws may be biased",
            NumericalWarning,
        )
    if not isinstance(using, NUTS) and using.model is not None:
        warn_if_missed("posterior", type(using).__name__, model, rows, fit)
    return sampled


def _fit(model: Model, rows: Rows, using: Posterior, key: Any) -> Gaussian:
    """Return the Gaussian to draw from, or the one that whitens NUTS."""
    if isinstance(using, NUTS) and not model.regular:
        return model.start(len(rows.gram))
    if isinstance(using, SVI):
        fit, status = call(refit.vary_afresh, model, rows, key)
    else:
        fit, status = call(refit.fit_afresh, model, rows)
    if status == Status.NOT_POSITIVE_DEFINITE:
        cure = "Rescale the features, or use a smaller prior_scale"
        if using.model is not None:
            cure = "The model may have a flat direction or no mode; sample it with bo.NUTS"
        raise ValueError(
            "the posterior cannot be fitted: its Hessian overflows or is not positive definite. "
            f"{cure}."
        )
    if status:
        warn(f"posterior: {EXPLANATIONS[Status(int(status))]}", NumericalWarning)
    return fit


def warn_if_missed(who: str, method: str, model: Model, rows: Rows, fit: Gaussian) -> None:
    """Warn if the Gaussian is no usable proposal for the exact posterior."""
    request = refit.Request(RunKeys.of(0, 0).refit(), 2000)
    weights = np.asarray(call(refit.gaussian_draws, model, rows, fit, request)[1]["log_weight"])
    weights = np.where(np.isnan(weights), -np.inf, weights)
    shape = arviz_bridge.pareto_k(weights)
    # A Gaussian that is far too wide has bounded weights, but few of its draws count.
    shares = np.exp(weights - weights.max()) if shape < np.inf else np.ones(1)
    effective = shares.sum() ** 2 / (shares @ shares)
    if shape > _PARETO_K or effective < len(weights) / 100:
        warn(
            f"{who}: the {method} fit misses the posterior (Pareto k is {shape:.2f}, and "
            f"{effective:.0f} of {len(weights)} draws are effective). That is usual for a "
            "hierarchical model, whose mode lies far from its mass, and with very many "
            "parameters. Use bo.NUTS.",
            NumericalWarning,
        )
