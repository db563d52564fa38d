"""Simulation-based calibration of the hierarchical model, and its sampler beside NUTS.

python experiments/hierarchical_check.py

Each run draws a population from the model's prior, lets HierarchicalThompson ask its users, and
ranks the truth among the posterior's draws. The ranks of a right posterior are uniform (Talts et
al., 2018). The prior is drawn in NumPy. NUTS fits the NumPyro model to the first few runs.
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
EDGE = 1e-5  # chances that are nearer to 0 or 1 are ranked as ties
DECLARED = run_path(str(Path(__file__).parents[1] / "models" / "hierarchical.py"))
MODEL, OF_LEVEL, OF_TRAITS = (DECLARED[name] for name in ("hierarchical", "OF_LEVEL", "OF_TRAITS"))
GIBBS, NUTS = bo.Hierarchical(**SIZE), bo.NUTS(model=partial(MODEL, **SIZE))


def prior_draw(design: Any, random: np.random.Generator) -> tuple[dict[str, Any], Any]:
    """Return the sites of a draw from the prior, and its chances as (types, items)."""
    scales = design.scales * np.abs(random.standard_t(3, design.scales.shape))
    weights = random.normal(0, scales[:, design.block])
    weights[1:, design.typed :] = 0
    own = random.normal(0, scales[:, 3], (len(design.basis), len(scales)))
    terms = design.basis @ weights.T + own
    chances = expit(terms[:, 0] + design.cloud @ terms[:, 1:].T)
    sites = dict(zip(OF_LEVEL, scales[0], strict=True))
    sites |= dict(zip(OF_TRAITS, np.linalg.norm(scales[1:], axis=0), strict=True))
    sites |= {"effect": own[:, 0], "loading": terms[:, 1:], "chance": chances.mean(axis=0)}
    return sites | {"coefficient": design.to_features[1:] @ weights[0]}, chances


def quantities(sites: Any, picks: Any) -> dict[str, Any]:
    """Return what is ranked. Each is the same under any rotation of the loadings."""
    chance, effect, loading = (np.asarray(sites[n]) for n in ("chance", "effect", "loading"))
    (second, first), chance = np.argsort(picks)[-2:], np.clip(chance, EDGE, 1 - EDGE)
    return {
        "chance of the most picked item": chance[..., first],
        "chance of the least picked item": chance[..., picks.argmin()],
        "mean chance": chance.mean(axis=-1),
        "effect of the most picked item": effect[..., first],
        "covariance of two items' logits": (loading[..., first, :] * loading[..., second, :]).sum(
            -1
        ),
        "the first `coefficient`": np.asarray(sites["coefficient"])[..., 0],
        **{f"`{name}`": np.asarray(sites[name]) for name in (*OF_LEVEL, *OF_TRAITS)},
    }


def one_run(study: Study, run: int, with_nuts: bool) -> dict[str, Any]:
    """Return the truth's ranks from 0 to 1, and the sampler's distance from NUTS."""
    base = bo.datasets.synthetic(items=ITEMS, features=2, budget=BUDGET)
    random = np.random.default_rng([study.seed, run])
    truth, chances = prior_draw(GIBBS.design(base.features), random)
    table = random.random((USERS, ITEMS)) < chances[random.integers(len(chances), size=USERS)]
    with warnings.catch_warnings():  # of all but constant states, and of chains that mix slowly
        warnings.simplefilter("ignore")
        problem = bo.Problem(base.features, bo.TopK(), BUDGET, bo.PopulationStates(table))
        policies = {"it": bo.HierarchicalThompson(inference=GIBBS)}
        results = bo.compare(problem, policies, study.episodes, 1, seed=run, progress=False)
        fit = partial(results.posterior, "it", chains=1, draws=DRAWS, seed=run, pointwise=False)
        found, other = fit().posterior, fit(using=NUTS).posterior if with_nuts else None
    picks = np.bincount(results.data["item"].values.ravel(), minlength=ITEMS)
    true, draws = quantities(truth, picks), found["chance"].values[0]
    low, high = np.quantile(draws, [0.025, 0.975], axis=0)
    row = {"held": np.mean((low <= truth["chance"]) & (truth["chance"] <= high))}
    row["nearly"] = np.mean(np.abs(truth["chance"] - np.clip(truth["chance"], low, high)) <= EDGE)
    row |= {"distance": np.nan, "width": np.nan}
    if other is not None:
        nuts = other["chance"].values[0]
        row["distance"] = np.median(np.abs(draws.mean(0) - nuts.mean(0)) / nuts.std(0))
        row["width"] = np.mean(high - low) / np.diff(np.quantile(nuts, [0.025, 0.975], 0).T).mean()
    for name, values in quantities(found, picks).items():
        below, tied = np.sum(values < true[name]), np.sum(values == true[name])
        row[name] = (below + random.random() * (tied + 1)) / (DRAWS + 1)
    return row


def experiment(study: Study, flags: argparse.Namespace) -> None:
    """Print the tests of the ranks, and how far the sampler is from NUTS."""
    jax.config.update("jax_compilation_cache_dir", str(study.out / "compiled"))  # one NUTS for all
    table = study.table(
        "ranks", lambda: pd.DataFrame(one_run(study, n, n < flags.nuts) for n in range(study.runs))
    )
    rows = [[x, f"{stats.kstest(table[x], 'uniform').pvalue:.2g}"] for x in table.columns[4:]]
    show("Uniform ranks", ["quantity", "Kolmogorov-Smirnov p-value"], rows)
    measures = {
        "held": ("true chances in their 95% intervals", ".1%"),
        "nearly": (f"or within {EDGE:.5f} of them", ".1%"),
        "distance": ("median distance from NUTS's mean, in its standard deviations", ".2f"),
        "width": ("width over NUTS's", ".2f"),
    }
    rows = [[x, f"{mean_of(table[name].dropna()):{spec}}"] for name, (x, spec) in measures.items()]
    show("The items' chances", ["", "mean over runs"], rows)


def main(argv: Sequence[str] | None = None) -> None:
    """Run the experiment."""
    parser = parser_for("hierarchical_check", __doc__, runs=600)
    parser.add_argument("--nuts", type=int, default=6, help="runs that NUTS fits too")
    parser.set_defaults(episodes=60)
    launch(parser, experiment, argv)


if __name__ == "__main__":
    main()
