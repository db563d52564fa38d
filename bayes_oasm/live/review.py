"""An agent's history as a table, a posterior and a plot."""

from typing import Any

import numpy as np
import pandas as pd

from bayes_oasm.algorithm import PolicyState
from bayes_oasm.features import PolicyFeatures, column_names
from bayes_oasm.live.state import AgentState
from bayes_oasm.policies.bayesian import check_bayesian
from bayes_oasm.policies.prepare import prepare_inference
from bayes_oasm.posterior.history import AnswerHistory
from bayes_oasm.protocols import Inference, posterior_inference
from bayes_oasm.runtime.compiler import float64
from bayes_oasm.runtime.random import RunKeys
from bayes_oasm.statistics import reliability_bins


def table(agent: AgentState) -> pd.DataFrame:
    """Return one row for each answer."""
    columns = agent.history.columns()
    logged = columns["episode"] == 0
    when = {n: pd.arrays.IntegerArray(columns[n].astype(int), logged) for n in ("episode", "pick")}
    items = [agent.catalogue.label(item) for item in columns["item"].tolist()]
    answers = {"item": items, "state": columns["state"] > 0, "predicted": columns["predicted"]}
    if agent.draws:
        answers["propensity"] = columns["propensity"]
    return pd.DataFrame(when | answers)


@float64()
def posterior(
    agent: AgentState, using: Inference | None, context: Any, chains: int, draws: int, seed: int
) -> Any:
    """Return the posterior given all answers, at their present weights."""
    from bayes_oasm.posterior import draws as posteriors
    from bayes_oasm.posterior import groups

    request = posteriors.PosteriorRequest.from_arguments(chains, draws, seed, 0)
    inference = posterior_inference(agent.policy.inference) if using is None else using
    check_bayesian("using", inference)
    context = agent.ensure_compiled(agent.context if context is None else context)
    catalogue, columns, own = agent.catalogue, agent.history.columns(), agent.steps.prepared
    features, transform, first = own.features.for_context(context)  # which may be padded
    transformed = PolicyFeatures(features[: len(catalogue)], transform, first[: len(catalogue)])
    width = transformed.at_first_pick.shape[1]
    prepared = prepare_inference(inference, own.setup, transformed)
    episodes = columns["episode"]
    if prepared.policy.inference.reads_episodes:
        # A call of `learn` is known to be one user's only if the agent itself required that.
        unrelated = (episodes == 0) & (not agent.steps.reads_episodes)
        episodes = np.cumsum((columns["pick"] == 1) | unrelated)
    history = AnswerHistory(
        transformed.at_first_pick,
        columns["item"],
        columns["state"].astype(bool),
        columns["features"].reshape(-1, width) if agent.steps.features_change else None,
        (1 - agent.forgetting) ** (agent.finished - columns["finished"]),
        episodes,
    )
    names = np.array(catalogue.columns or range(catalogue.features.shape[1]))
    contexts = range(0 if context is None else len(context))
    labels = posteriors.PosteriorLabels(
        np.array(catalogue.labels or range(len(catalogue))),
        column_names(agent.policy.transform, width, names, contexts),
        {"episode": columns["episode"], "pick": columns["pick"], "weight": history.weights},
    )

    def last_state() -> PolicyState:
        return agent.steps.begin(agent.learned, agent.started + 1, agent.finished + 1)[0]

    keys, own_state = RunKeys.from_seed(agent.seed, 0), last_state if using is None else None
    refit = posteriors.Refit(prepared, history, labels, request, keys, last_state=own_state)
    return groups.posterior_data(refit, groups.Contents([refit.episodes]))


def reliability(agent: AgentState, ax: Any) -> Any:
    """Draw each tenth of the predictions against its share of hits."""
    import matplotlib.pyplot as plt
    from scipy.stats import binomtest

    from bayes_oasm.reporting.curves import style

    asked = table(agent).dropna(subset="predicted")
    if asked.empty:
        raise ValueError("there are no predictions to draw: finish an episode with an answer first")
    groups = asked.groupby(reliability_bins(asked["predicted"]))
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
