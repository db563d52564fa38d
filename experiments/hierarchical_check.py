"""Simulation-based calibration of the hierarchical model, for NUTS and for the fast fit.

python experiments/hierarchical_check.py

Each run draws a population from the model's prior, lets HierarchicalThompson ask its users, and
ranks the truth among each posterior's draws. The ranks of a right posterior are uniform (Talts et
al., 2018). The prior is drawn in NumPy, without the NumPyro model.
"""

import argparse
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from runpy import run_path
from typing import Any

import jax
import numpy as np
import pandas as pd
from intervals import mean_of
from scipy import stats
from scipy.special import expit
from study import Study, launch, parser_for, show

import bayes_oasm as bo

SIZE: dict[str, Any] = {"rank": 2, "types": 32}
ITEMS, BUDGET, USERS, DRAWS = 20, 4, 50_000, 400
SCALES = ("intercept_scale", "feature_scale", "kernel_scale")
MODEL = run_path(str(Path(__file__).parents[1] / "models" / "hierarchical.py"))["hierarchical"]
FAST = bo.Hierarchical(**SIZE)
FITS = {"NUTS": bo.NUTS(model=partial(MODEL, **SIZE)), "fast fit": FAST}


def prior_draw(design: Any, random: np.random.Generator) -> tuple[dict[str, Any], Any]:
    """Return the sites of a draw from the prior, and its chances as (types, items)."""
    sites = {n: m * random.lognormal(0, design.scale_spread) for n, m in design.scales.items()}
    typed, rank = design.typed, design.cloud.shape[1]
    of_theta, of_w = (np.array([sites[kind + n] for n in SCALES]) for kind in ("", "type_"))
    theta = random.normal(0, of_theta[design.block])
    w = random.normal(0, of_w[design.block[:typed]], (rank, typed))
    sites["effect"] = random.normal(0, sites["effect_scale"], len(design.basis))
    sites["loading"] = design.basis[:, :typed] @ w.T
    chances = expit(design.basis @ theta + sites["effect"] + design.cloud @ sites["loading"].T)
    return sites | {"chance": chances.mean(axis=0)}, chances


def quantities(sites: Any, picks: Any) -> dict[str, Any]:
    """Return what is ranked. Each is the same under any rotation of the loadings."""
    chance, effect, loading = (np.asarray(sites[n]) for n in ("chance", "effect", "loading"))
    second, first = np.argsort(picks)[-2:]
    return {
        "chance of the most picked item": chance[..., first],
        "chance of the least picked item": chance[..., picks.argmin()],
        "mean chance": chance.mean(axis=-1),
        "effect of the most picked item": effect[..., first],
        "covariance of two items' logits": (loading[..., first, :] * loading[..., second, :]).sum(
            -1
        ),
        "`effect_scale`": np.asarray(sites["effect_scale"]),
        "`feature_scale`": np.asarray(sites["feature_scale"]),
        "`type_feature_scale`": np.asarray(sites["type_feature_scale"]),
    }


def one_run(study: Study, run: int) -> list[dict[str, Any]]:
    """Return a row for each fit: the truth's ranks from 0 to 1, and its distance from NUTS."""
    base = bo.datasets.synthetic(items=ITEMS, features=2, budget=BUDGET)
    random = np.random.default_rng([study.seed, run])
    truth, chances = prior_draw(FAST.design(base.features), random)
    table = random.random((USERS, ITEMS)) < chances[random.integers(len(chances), size=USERS)]
    problem = bo.Problem(base.features, base.objective, BUDGET, bo.PopulationStates(table))
    policies = {"it": bo.HierarchicalThompson(inference=FAST)}
    results = bo.compare(problem, policies, study.episodes, 1, seed=run, progress=False)
    picks = np.bincount(results.data["item"].values.ravel(), minlength=ITEMS)
    true, rows = quantities(truth, picks), []
    for name, fit in FITS.items():
        with warnings.catch_warnings():  # divergences are counted below
            warnings.simplefilter("ignore", bo.NumericalWarning)
            found = results.posterior("it", using=fit, chains=1, draws=DRAWS, seed=run)
        draws = found.posterior["chance"].values[0]
        low, high = np.quantile(draws, [0.025, 0.975], axis=0)
        if name == "NUTS":
            mean, std, width = draws.mean(axis=0), draws.std(axis=0), np.mean(high - low)
        row = {
            "fit": name,
            "held": np.mean((low <= truth["chance"]) & (truth["chance"] <= high)),
            "distance": np.median(np.abs(draws.mean(axis=0) - mean) / std),
            "width": np.mean(high - low) / width,
            "divergences": found.sample_stats["diverging"].values.sum() if name == "NUTS" else 0,
        }
        rows.append(
            row | {k: np.mean(v < true[k]) for k, v in quantities(found.posterior, picks).items()}
        )
    return rows


def experiment(study: Study, flags: argparse.Namespace) -> None:
    """Print the tests of the ranks, and how far the fast fit is from NUTS."""
    jax.config.update("jax_compilation_cache_dir", str(study.out / "compiled"))  # one NUTS for all
    table = study.table(
        "ranks",
        lambda: pd.DataFrame([row for run in range(study.runs) for row in one_run(study, run)]),
    )
    fits = [table[table["fit"] == name] for name in FITS]
    rows = [
        [name, *(f"{stats.kstest(fit[name], 'uniform').pvalue:.2g}" for fit in fits)]
        for name in table.columns[5:]
    ]
    show("Uniform ranks: Kolmogorov-Smirnov p-values", ["quantity", *FITS], rows)
    measures = {
        "held": ("true chances in their 95% intervals", ".1%"),
        "distance": ("median distance from NUTS's mean, in its standard deviations", ".2f"),
        "width": ("width over NUTS's", ".2f"),
        "divergences": (f"divergences in {DRAWS} draws", ".1f"),
    }
    rows = [
        [title, *(f"{mean_of(fit[name]):{spec}}" for fit in fits)]
        for name, (title, spec) in measures.items()
    ]
    show("The items' chances", ["mean over runs", *FITS], rows)


def main(argv: Sequence[str] | None = None) -> None:
    """Run the experiment."""
    parser = parser_for("hierarchical_check", __doc__, runs=100)
    parser.set_defaults(episodes=60)
    launch(parser, experiment, argv)


if __name__ == "__main__":
    main()
