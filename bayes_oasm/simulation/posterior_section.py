"""What each policy's answers say about the model, from a fit to the first run."""

import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayes_oasm.inference.bayesian import BayesianInference
from bayes_oasm.inference.hierarchical.inference import Hierarchical
from bayes_oasm.inference.laplace import Laplace
from bayes_oasm.policies.policy import BasePolicy
from bayes_oasm.protocols import Inference, is_own_inference, posterior_inference
from bayes_oasm.reporting.sections import PosteriorSection
from bayes_oasm.reporting.text import percent, shortened

_POLICIES, _ENTRIES, _FEATURES = 8, 12, 1000
_FEWEST_DRAWS, _MOST_DRAWS = 200, 1000
_BYTES = 200e6  # for one posterior
_MOST_ANSWERS = {False: 100_000, True: 25_000}  # by whether the model has latent types
_QUANTILES = (0.025, 0.5, 0.975)


def posterior_section(
    data: xr.Dataset,
    policies: Mapping[str, BasePolicy],
    posterior: Callable[..., Any],
    names: list[str],
) -> PosteriorSection:
    """Fit the first few of the named policies by `Results.posterior`, in bounded memory."""
    sizes = data.sizes
    inferences = (policies[name].inference for name in names[:_POLICIES])
    typed = any(isinstance(one, Hierarchical) for one in inferences)
    for_items = (200 if typed else 40) * sizes["candidate"]  # bytes for each draw
    episodes = min(sizes["episode"], max(1, _MOST_ANSWERS[typed] // sizes["pick"]))
    draws = np.clip(_BYTES / for_items, _FEWEST_DRAWS, _MOST_DRAWS)
    truth = {}
    if _has_theta(data):
        entries = (f"theta[{label}]" for label in data["feature"].values[:_ENTRIES].tolist())
        truth = dict(zip(entries, data["theta"].values[0].tolist(), strict=False))
    section = PosteriorSection(episodes, int(draws) // 100 * 100, truth)
    if for_items * _FEWEST_DRAWS > 3 * _BYTES or sizes["feature"] > _FEATURES:
        section.notes.append(
            f"With {sizes['candidate']:,} items and {sizes['feature']:,} features, the posterior "
            "is too large to fit for this page. Call results.posterior(policy, chains=1, "
            "draws=100) to inspect it."
        )
        return section
    if len(names) > _POLICIES:
        section.notes.append(f"Only the best {_POLICIES} of {len(names)} policies are shown.")
    for name in names[:_POLICIES]:
        _add(section, data, name, policies[name].inference, posterior)
    section.notes = list(dict.fromkeys(section.notes))
    return section


def _add(
    section: PosteriorSection,
    data: xr.Dataset,
    name: str,
    inference: Inference,
    posterior: Callable[..., Any],
) -> None:
    label = shortened(name, 60)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        for category in (UserWarning, RuntimeWarning):
            warnings.simplefilter("always", category)
        try:
            using, prior = _quick_fit(posterior_inference(inference))
            options = {"using": using, "chains": 1, "draws": section.draws, "pointwise": False}
            group = posterior(name, section.episodes, run=0, **options).posterior
        except ValueError as error:
            section.notes.append(f"{label} has no posterior here: {error}")
            return
        sites = {str(site): values for site, values in group.data_vars.items()}
        chance = sites.pop("chance", None)
        entries = _entries(sites, data)
        section.intervals[name] = dict(itertools.islice(entries, _ENTRIES))
        if next(entries, None):
            section.notes.append(f"The plot shows only the first {_ENTRIES} parameters.")
        against = _against_truth(chance, sites.get("theta"), data)
    section.rows.append([name, prior, *against])
    section.notes += [f"{label}: {warning.message}" for warning in caught]


def _quick_fit(inference: Inference) -> tuple[Inference | None, str]:
    """Return Laplace for the built-in model, or None for the policy's own, and name the prior."""
    if isinstance(inference, Hierarchical) and not is_own_inference(inference):
        return None, "learned"
    if is_own_inference(inference) or not isinstance(inference, BayesianInference):
        return None, "its own inference's"
    if inference.model is not None:
        return None, "its own model's"
    return Laplace(prior_scale=inference.prior_scale), f"{inference.prior_scale:.3g}"


def _has_theta(data: xr.Dataset) -> bool:
    return "theta" in data and "feature" in data["theta"].dims


def _by_feature(values: xr.DataArray | None, data: xr.Dataset) -> bool:
    """Tell whether a site has one entry for each of the problem's own features."""
    return (
        values is not None
        and values.dims[2:] == ("feature",)
        and np.array_equal(values["feature"], data["feature"])
    )


def _entries(sites: dict[str, xr.DataArray], data: xr.Dataset) -> Iterator[tuple[str, np.ndarray]]:
    """Yield every number's name and quantiles, theta's first."""
    for site in sorted(sites, key=lambda site: site != "theta"):
        values = sites[site]
        # Another theta than the true one must not share its rows in the plot.
        other = site == "theta" and _has_theta(data) and not _by_feature(values, data)
        axes = [values[dimension].values for dimension in values.dims[2:]]
        for place in np.ndindex(values.shape[2:]):
            inner = ", ".join(str(axis[at]) for axis, at in zip(axes, place, strict=True))
            name = "fitted " * other + (f"{site}[{inner}]" if place else site)
            yield name, np.quantile(values.values[:, :, *place], _QUANTILES)


def _against_truth(chance: Any, theta: Any, data: xr.Dataset) -> list[str]:
    cells = ["", "", ""]
    # Given a context, an item's chance is not its mean over all users.
    if (
        "contexts" not in data
        and chance is not None
        and chance.shape[2:] == data["chance"].shape[1:]
    ):
        inside, width = _inside(chance, data["chance"])
        cells[:2] = f"{width:.3f}", percent(inside.mean())
    if _has_theta(data) and _by_feature(theta, data):
        inside, _ = _inside(theta, data["theta"])
        cells[2] = f"{inside.sum()} of {len(inside)}"
    return cells


def _inside(draws: xr.DataArray, truth: xr.DataArray) -> tuple[np.ndarray, float]:
    low, _, high = np.quantile(draws.values, _QUANTILES, axis=(0, 1))
    return (low <= truth.values[0]) & (truth.values[0] <= high), float(np.mean(high - low))
