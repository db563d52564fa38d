"""What each policy picked, early and late."""

import math

import numpy as np
import pandas as pd
import xarray as xr

from bayes_oasm._display.text import Table, percent

MOST = 8


def window(data: xr.Dataset) -> int:
    """Return how many episodes count as early, and as late: a tenth of them."""
    return math.ceil(data.sizes["episode"] / 10)


def by_item(data: xr.Dataset, policy: str) -> pd.DataFrame:
    """Return a row for each item that the policy ever picked, most picked first."""
    items, states = (data[name].sel(policy=policy).values for name in ("item", "state"))
    runs, episodes, _ = items.shape
    span, count = window(data), data.sizes["candidate"]
    picks = np.bincount(items.ravel(), minlength=count)
    order = np.flatnonzero(picks)
    order = order[np.argsort(-picks[order], kind="stable")]

    def total(chosen: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        flat = None if weights is None else weights.ravel()
        return np.bincount(chosen.ravel(), flat, minlength=count)[order]

    return pd.DataFrame(
        {
            "policy": policy,
            "item": data["candidate"].values[order],
            "picks": picks[order],
            "share": picks[order] / (runs * episodes),
            "early_share": total(items[:, :span]) / (runs * span),
            "late_share": total(items[:, -span:]) / (runs * span),
            "hit_rate": total(items, states) / picks[order],
            "true_chance": total(items, _chances(data, items)) / picks[order],
        }
    )


def every(data: xr.Dataset) -> pd.DataFrame:
    """Return `by_item` for all policies, end to end."""
    return pd.concat([by_item(data, name) for name in data["policy"].values.tolist()])


def favourites(data: xr.Dataset, policy: str) -> Table:
    """Return the policy's most picked items."""
    top = by_item(data, policy).head(MOST)
    shares = {"Episodes": "share", "Early": "early_share", "Late": "late_share"}
    shares = shares if data.sizes["episode"] > 1 else {"Episodes": "share"}
    shares |= {"Hit rate": "hit_rate", "True chance": "true_chance"}
    columns = {heading: top[name].map(percent) for heading, name in shares.items()}
    return Table.from_columns({"Item": top["item"].map(str), **columns})


def overview(data: xr.Dataset, policies: list[str]) -> Table:
    """Return how widely each policy searched, and how good its picks were, early and late."""
    span, rows = window(data), []
    periods = [slice(span), slice(-span, None)][: data.sizes["episode"]]
    for name in policies:
        items, states = (data[part].sel(policy=name).values for part in ("item", "state"))
        figures = [
            [f"{_distinct(items[:, period]):,.1f}" for period in periods],
            [percent(states[:, period].mean()) for period in periods],
            [percent(_chances(data, items[:, period]).mean()) for period in periods],
        ]
        rows.append([name, f"{_distinct(items):,.1f}", *(" → ".join(pair) for pair in figures)])
    return Table(["Policy", "Items ever tried", "Items in use", "Hit rate", "True chance"], rows)


def _distinct(items: np.ndarray) -> float:
    return float(np.mean([len(np.unique(run)) for run in items]))


def _chances(data: xr.Dataset, items: np.ndarray) -> np.ndarray:
    """Return each pick's true chance, which may differ between runs."""
    return data["chance"].values[np.arange(len(items))[:, None, None], items]
