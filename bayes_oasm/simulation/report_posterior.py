"""The report's section on what each policy's answers say of the model, from the first run."""

import warnings
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
import xarray as xr
from jax import Array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bayes_oasm.inference.bayesian import BayesianInference, Draws, fit_laplace
from bayes_oasm.inference.glm import GLM
from bayes_oasm.inference.hierarchical.inference import Hierarchical
from bayes_oasm.inference.laplace import Laplace
from bayes_oasm.observations import LEAST_ROWS, Observations
from bayes_oasm.policies.policy import BasePolicy
from bayes_oasm.posterior.fitted import Fitted
from bayes_oasm.protocols import Inference, Setup, is_own_inference, posterior_inference
from bayes_oasm.reporting import plots
from bayes_oasm.reporting.document import Block, Plot, Section, Table, Text
from bayes_oasm.reporting.text import counted, percent, shortened
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.compiler import call, compiled
from bayes_oasm.statistics import has_true_theta

_POLICIES, _ENTRIES, _FEATURES = 8, 12, 1000
_FEWEST_DRAWS, _MOST_DRAWS = 200, 1000
_BYTES = 200e6  # for one posterior
_MOST_ANSWERS, _MOST_WITH_TYPES = 100_000, 25_000


class _LaplaceOnHost(Laplace):
    """Laplace's draws without their densities, which would take a second to compile."""

    def sample(
        self, observations: Observations, setup: Setup, key: Array, chains: int, draws: int
    ) -> Draws:
        fit = jax.device_get(self._usable(*call(fit_laplace, self.prepared_model, observations)))
        random = np.random.default_rng(jax.random.key_data(key).tolist())
        return Draws(fit.mode + random.normal(size=(chains, draws, len(fit.mode))) @ fit.root, {})


class _Summary(NamedTuple):
    """A policy's posterior, in the tables of `PosteriorDraws`."""

    prior: str
    parameters: pd.DataFrame
    chances: pd.DataFrame


def posterior_section(
    data: xr.Dataset, policies: Mapping[str, BasePolicy], fit: Callable[..., Fitted]
) -> Section:
    """Fit the first few of the policies, which come best first, by `Results.fit`."""
    return Section("The posterior", _blocks(data, policies, fit), "posterior")


def compile_fit(features: Floats) -> None:
    """Compile the logistic model's fit, if the problem is small enough to tell its shapes."""
    if len(features) <= LEAST_ROWS and features.shape[1] <= 50:
        compiled(fit_laplace, GLM(1.0), jax.device_put(Observations.from_answers(features)))


def _blocks(
    data: xr.Dataset, policies: Mapping[str, BasePolicy], fit: Callable[..., Fitted]
) -> list[Block]:
    sizes, names = data.sizes, list(policies)[:_POLICIES]
    typed = any(isinstance(policies[name].inference, Hierarchical) for name in names)
    per_draw = (400 if typed else 40) * sizes["candidate"]  # bytes
    if per_draw * _FEWEST_DRAWS > 3 * _BYTES or sizes["feature"] > _FEATURES:
        note = (
            f"With {sizes['candidate']:,} items and {sizes['feature']:,} features, the posterior "
            "is too large to fit for this page. Call results.posterior(policy, chains=1, "
            "draws=100) to inspect it."
        )
        return [Text(note, "warning")]
    answers = _MOST_WITH_TYPES if typed else _MOST_ANSWERS
    episodes = min(sizes["episode"], max(1, answers // sizes["pick"]))
    draws = int(np.clip(_BYTES / per_draw, _FEWEST_DRAWS, _MOST_DRAWS)) // 100 * 100

    notes, found = [], {}
    if len(policies) > _POLICIES:
        notes.append(f"Only the best {_POLICIES} of {len(policies)} policies are shown.")
    for name in names:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            for category in (UserWarning, RuntimeWarning):
                warnings.simplefilter("always", category)
            try:
                using, prior = _quick_fit(posterior_inference(policies[name].inference))
                drawn = fit(name, episodes, run=0, using=using, chains=1, draws=draws).draws
            except ValueError as error:
                notes.append(f"{shortened(name, 60)} has no posterior here: {error}")
                continue
            parameters = drawn.parameters(max(sizes["feature"], _ENTRIES + 1))
            found[name] = _Summary(prior, parameters, drawn.chances())
        notes += [f"{shortened(name, 60)}: {warning.message}" for warning in caught]
    if any(len(one.parameters) > _ENTRIES for one in found.values()):
        notes.append(f"The plot shows only the first {_ENTRIES} parameters.")
    caveats: list[Block] = [Text(note, "warning") for note in dict.fromkeys(notes)]
    if not found:
        return caveats
    part = f"the first {counted(episodes, 'episode')} of " if episodes < sizes["episode"] else ""
    intro = (
        f"The logistic model is fitted afresh to the answers that each policy saw in {part}run 0, "
        "whatever the policy itself believed. The fit is Laplace's approximation. A policy with "
        "another model, or an inference of your own, shows that one instead. The 95% "
        f"equal-tailed intervals come from {counted(draws, 'draw')}."
    )
    return [Text(intro), *caveats, *_forest(data, found), *_against_truth(data, found)]


def _quick_fit(inference: Inference) -> tuple[Inference | None, str]:
    """Return Laplace for the built-in model, or None for the policy's own, and name the prior."""
    if isinstance(inference, Hierarchical) and not is_own_inference(inference):
        return None, "learned"
    if is_own_inference(inference) or not isinstance(inference, BayesianInference):
        return None, "its own inference's"
    if inference.model is not None:
        return None, "its own model's"
    return _LaplaceOnHost(prior_scale=inference.prior_scale), f"{inference.prior_scale:.3g}"


def _forest(data: xr.Dataset, found: dict[str, _Summary]) -> list[Block]:
    """Return every policy's interval for each of the first parameters, beside the true theta."""
    truth, order = {}, data["policy"].values.tolist()
    if has_true_theta(data):
        labels = [f"theta[{label}]" for label in data["feature"].values[:_ENTRIES].tolist()]
        truth = dict(zip(labels, data["theta"].values[0].tolist(), strict=False))
    colours = {name: plots.colour(order.index(name)) for name in found}
    intervals = []
    for name, one in found.items():
        for row in one.parameters.head(_ENTRIES).itertuples():
            # Another theta than the true one must not share its rows.
            other = truth and row.Index.startswith("theta[") and np.isnan(row.truth)
            label = f"fitted {row.Index}" if other else row.Index
            intervals.append(plots.Interval(label, row.low, row.median, row.high, colours[name]))
    if not intervals:
        return []

    def draw(figure: Figure) -> None:
        rows = len({*truth, *(interval.label for interval in intervals)})
        figure.set_size_inches(5, 0.7 + rows * max(0.3, 0.07 * (len(found) + 2)))
        ax = figure.subplots()
        plots.forest(ax, intervals, truth)
        ax.set_xlabel("value")
        plots.legend_below(figure, [Line2D([], [], color=x) for x in colours.values()], list(found))

    marks = "Black bars mark the true theta." if truth else "This problem has no true theta."
    alt = f"Each policy's posterior median and 95% interval for the model's parameters. {marks}"
    return [Plot(draw, alt), Text(f"Dots are medians, in the legend's order. {marks}", "note")]


def _against_truth(data: xr.Dataset, found: dict[str, _Summary]) -> list[Block]:
    """Return how much of the truth each posterior holds, without the columns that none can fill."""
    rows = []
    for name, one in found.items():
        row = {"Policy": name, "Prior scale": one.prior}
        if len(inside := _inside(one.chances)):
            width = (one.chances["high"] - one.chances["low"]).mean()
            row["Width of an item's interval"] = f"{width:.3f}"
            row["True chances inside"] = percent(inside.mean())
        if len(inside := _inside(one.parameters)):
            row["True theta inside"] = f"{inside.sum()} of {len(inside)}"
        rows.append(row)
    note = "An item's interval is for its chance of a hit, and the width is a mean over items."
    if not has_true_theta(data):
        note += (
            " Without a true theta the model may not fit, and then misses true chances however "
            "long it learns."
        )
    note += (
        " One run is an example and not a test of coverage: bayes-oasm calibrate measures that "
        "over all runs."
    )
    return [Table.from_columns(pd.DataFrame(rows).fillna("").to_dict("list")), Text(note, "note")]


def _inside(rows: pd.DataFrame) -> pd.Series:
    """Tell of each row whose truth is known whether its interval holds it."""
    known = rows.dropna(subset="truth")
    return known["truth"].between(known["low"], known["high"])
