"""A posterior's parameters and chances as tables, at one time or through time."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from bayes_oasm.posterior.draws import Refit
from bayes_oasm.posterior.groups import named_sites
from bayes_oasm.posterior.sample import Sample
from bayes_oasm.runtime.checks import Floats

_COLUMNS = ["mean", "sd", "low", "median", "high"]


def parameters(refit: Refit, sample: Sample, most: int = 10_000) -> pd.DataFrame:
    """Return a row for each of the first parameters: theta's, and then those of small sites."""
    sites, axes = named_sites(sample, refit)

    def entries() -> Iterator[tuple[str, Floats]]:
        for site in sorted(sites, key=lambda name: (name != "theta", sites[name].size)):
            for place in np.ndindex(sites[site].shape[2:]):
                inner = ", ".join(str(axis[at]) for axis, at in zip(axes[site], place, strict=True))
                yield f"{site}[{inner}]" if place else site, sites[site][:, :, *place].ravel()

    found = dict(itertools.islice(entries(), most))
    draws = np.reshape([*found.values()], (len(found), int(np.prod(sample.points.shape[:2])))).T
    return pd.DataFrame(_figures(draws), pd.Index(list(found), name="parameter"), _COLUMNS)


def chances(refit: Refit, sample: Sample, items: Sequence[int] | None = None) -> pd.DataFrame:
    """Return a row for each item, or for those at these positions, with its answers and hits."""
    history, count = refit.history, len(sample.features)
    shown = np.arange(count) if items is None else np.asarray(items)
    points = sample.thinned(max(200, 10_000_000 // count))
    draws = 1 / (1 + np.exp(-np.clip(sample.item_logits(points)[:, shown], -700, 700)))
    answers, hits = (np.bincount(history.items, x, count)[shown] for x in (None, history.hits))
    table = pd.DataFrame(
        _figures(draws), pd.Index(refit.labels.items[shown], name="item"), _COLUMNS
    )
    return table.assign(answers=answers, hits=hits.astype(int))


def _figures(draws: Floats) -> Floats:
    quantiles = np.quantile(draws, [0.025, 0.5, 0.975], axis=0)
    return np.column_stack([draws.mean(axis=0), draws.std(axis=0), *quantiles])
