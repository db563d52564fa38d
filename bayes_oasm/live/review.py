"""An agent's history as a table, a posterior and a plot."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayes_oasm.features import PolicyFeatures
from bayes_oasm.live.answers import SKIP
from bayes_oasm.live.state import AgentState
from bayes_oasm.posterior import diagnostics
from bayes_oasm.posterior.draws import Sampling
from bayes_oasm.posterior.groups import ArvizData, Contents, posterior_data
from bayes_oasm.posterior.history import History, Using
from bayes_oasm.protocols import posterior_inference
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.compiler import float64

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def table(agent: AgentState) -> pd.DataFrame:
    """Return one row for each answer or skip."""
    columns = agent.history.columns()
    logged = columns["episode"] == 0
    when = {n: pd.arrays.IntegerArray(columns[n].astype(int), logged) for n in ("episode", "pick")}
    items = [agent.catalogue.label(item) for item in columns["item"].tolist()]
    answers = {"item": items, "state": columns["state"] > 0, "predicted": columns["predicted"]}
    if (skipped := columns["state"] == SKIP).any():
        answers |= {
            "state": pd.arrays.BooleanArray(answers["state"], skipped),
            "answered": ~skipped,
        }
    if agent.draws:
        answers["propensity"] = columns["propensity"]
    return pd.DataFrame(when | answers)


@float64()
def posterior(
    agent: AgentState,
    using: Using | None,
    context: ArrayLike | None,
    chains: int,
    draws: int,
    seed: int,
) -> ArvizData:
    """Return the posterior given all answers, at their present weights."""
    sampling = Sampling.from_arguments(chains, draws, seed)
    checked = agent.ensure_compiled(agent.context if context is None else context)
    history = _history(agent, checked)
    if using is None:
        using = posterior_inference(agent.policy.inference)
        history = replace(history, last_state=lambda: agent.next_episode(agent.context).learned)
    return posterior_data(using, history, sampling, Contents([history.last_episode]))


def _history(agent: AgentState, context: Floats | None) -> History:
    catalogue, columns, own = agent.catalogue, agent.history.columns(), agent.steps.prepared
    padded, items = own.features.for_context(context), len(catalogue)
    at_first_pick = padded.at_first_pick[:items]
    features = None
    if agent.steps.features_change:
        features = columns["features"].reshape(-1, at_first_pick.shape[1])
    # A call of `learn` is known to be one user's only if the agent itself required that.
    alone = (columns["episode"] == 0) & (not agent.steps.reads_episodes)
    episodes, told = np.cumsum((columns["pick"] == 1) | alone), columns["state"] != SKIP
    columns = {name: values[told] for name, values in columns.items() if name != "features"}
    weights = (1 - agent.forgetting) ** (agent.finished - columns["finished"])
    history = History(
        items=columns["item"],
        hits=columns["state"].astype(bool),
        episodes=np.unique(episodes[told], return_inverse=True)[1],
        features=features,
        weights=weights,
        setup=own.setup,
        policy_features=PolicyFeatures(padded.features[:items], padded.transform, at_first_pick),
        at_first_pick=at_first_pick,
        columns={"episode": columns["episode"], "pick": columns["pick"], "weight": weights},
        seed=agent.seed,
    )
    return history.labelled(
        agent.policy.transform,
        items=np.array(catalogue.labels or range(items)),
        features=np.array(catalogue.columns or range(catalogue.features.shape[1])),
    )


def reliability(agent: AgentState, ax: "Axes | None") -> "Axes":
    """Draw each tenth of the predictions against its share of hits."""
    import matplotlib.pyplot as plt

    from bayes_oasm.reporting.plots import style

    asked = table(agent).dropna(subset=["predicted", "state"])
    if asked.empty:
        raise ValueError("there are no predictions to draw: finish an episode with an answer first")
    tenths = diagnostics.reliability(
        asked[["predicted"]].to_numpy(), asked[["state"]].to_numpy(bool)
    )
    if ax is None:
        _, ax = plt.subplots(figsize=(5.2, 4.8), layout="constrained")
    ax.plot([0, 1], [0, 1], "k:", linewidth=1.2)
    bars = np.abs(tenths[["observed_low", "observed_high"]].T - tenths["observed"])
    ax.errorbar(tenths["predicted"], tenths["observed"], bars, marker="o", capsize=3, **style(0))
    for tenth in tenths.itertuples():
        top, count = (tenth.predicted, tenth.observed_high), f"{tenth.picks:,}"
        ax.annotate(count, top, (0, 4), textcoords="offset points", ha="center", size=8)
    ax.set(
        xlim=(-0.03, 1.03), ylim=(-0.03, 1.07), xlabel="predicted chance", ylabel="share of hits"
    )
    note = "numbers: answers in each tenth of the predictions\n"
    note += "bars: 95% intervals, were the answers independent"
    ax.set_title(note, fontsize="small", loc="left")
    ax.grid(alpha=0.25)
    return ax
