"""Predictions made before the states were seen, against how often those states were hits."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from bayes_oasm._statistics import reliability_bins


def table(data: xr.Dataset, policies: Sequence[str], episodes: int) -> pd.DataFrame:
    """Return a row for each policy and each tenth of [0, 1] into which its predictions fell."""
    rows, runs = [], data.sizes["run"]
    for policy in policies:
        history = data.sel(policy=policy).isel(episode=slice(episodes))
        predicted, hit = (history[name].values.reshape(runs, -1) for name in ("predicted", "state"))
        bins = reliability_bins(predicted)
        for number in np.unique(bins):
            inside = bins == number
            counts, hits = inside.sum(axis=1), (hit & inside).sum(axis=1)
            observed, active = hits.sum() / counts.sum(), np.count_nonzero(counts)
            # The standard error of a ratio of totals, with runs as the independent units.
            squares = np.sum((hits - observed * counts) ** 2)
            error = (
                np.sqrt(squares * active / (active - 1)) / counts.sum() if active > 1 else np.nan
            )
            rows.append((policy, predicted[inside].mean(), observed, error, counts.sum()))
    return pd.DataFrame(rows, columns=["policy", "predicted", "observed", "observed_se", "picks"])
