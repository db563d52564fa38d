"""An agent's history as a table, a posterior and a plot."""

from typing import Any

import numpy as np
import pandas as pd

from bayes_oasm._agent.agent import Agent
from bayes_oasm._base import checks
from bayes_oasm._base.compile import float64
from bayes_oasm._features.view import column_names
from bayes_oasm._inference.choices import Posterior, check_posterior
from bayes_oasm._inference.evidence import Evidence


def table(agent: Agent) -> pd.DataFrame:
    """Return one row for each answer."""
    columns = agent._history.columns()
    logged = columns["episode"] == 0
    when = {n: pd.arrays.IntegerArray(columns[n].astype(int), logged) for n in ("episode", "pick")}
    return pd.DataFrame(
        when
        | {
            "item": [agent._shelf.label(item) for item in columns["item"].tolist()],
            "state": columns["state"].astype(bool),
            "predicted": columns["predicted"],
        }
    )


@float64()
def posterior(
    agent: Agent, using: Posterior | None, context: Any, chains: int, draws: int, seed: int
) -> Any:
    """Return the posterior given all answers, at their present weights."""
    from bayes_oasm._results import posterior

    using = agent._policy._inference._posterior() if using is None else using
    check_posterior("using", using)
    sizes = checks.integer("chains", chains, 1), checks.integer("draws", draws, 1)
    context = agent._wake(agent._context if context is None else context)
    shelf, columns = agent._shelf, agent._history.columns()
    opening = agent._mind.view.at(context).opening[: len(shelf)]
    width = opening.shape[1]
    features = columns["features"].reshape(-1, width) if agent._mind.changing else None
    weights = (1 - agent._forgetting) ** (agent._finished - columns["finished"])
    evidence = Evidence(opening, columns["item"], columns["state"].astype(bool), features, weights)
    own = np.array(shelf.columns or range(shelf.features.shape[1]))
    contexts = range(0 if context is None else len(context))
    names = posterior.Names(
        np.array(shelf.labels or range(len(shelf))),
        column_names(agent._policy._transform, width, own, contexts),
        {"episode": columns["episode"], "pick": columns["pick"], "weight": weights},
    )
    return posterior.posterior(evidence, names, using, *sizes, checks.seed(seed), 0)


def reliability(agent: Agent, ax: Any) -> Any:
    """Draw each tenth of the predictions against its share of hits."""
    import matplotlib.pyplot as plt
    from scipy.stats import binomtest

    from bayes_oasm._results.plots import style

    asked = table(agent).dropna(subset="predicted")
    if asked.empty:
        raise ValueError("there are no predictions to draw: finish an episode with an answer first")
    groups = asked.groupby(np.minimum(10 * asked["predicted"], 9).astype(int))
    predicted, hits, counts = groups["predicted"].mean(), groups["state"].sum(), groups.size()
    bounds = np.array([binomtest(*pair).proportion_ci() for pair in zip(hits, counts, strict=True)])
    if ax is None:
        _, ax = plt.subplots(figsize=(5.2, 4.8), layout="constrained")
    ax.plot([0, 1], [0, 1], "k:", linewidth=1.2)
    shares = (hits / counts).to_numpy()
    ax.errorbar(predicted, shares, np.abs(bounds.T - shares), marker="o", capsize=3, **style(0))
    for x, y, count in zip(predicted, bounds[:, 1], counts, strict=True):
        ax.annotate(f"{count:,}", (x, y), (0, 4), textcoords="offset points", ha="center", size=8)
    ax.set(
        xlim=(-0.03, 1.03), ylim=(-0.03, 1.07), xlabel="predicted chance", ylabel="share of hits"
    )
    note = "numbers: answers in each tenth of the predictions\n"
    note += "bars: 95% intervals, were the answers independent"
    ax.set_title(note, fontsize="small", loc="left")
    ax.grid(alpha=0.25)
    return ax
