"""Models of one history, compared by how well they predict an episode that was left out."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import betaln

from bayes_oasm.inference.bayesian import PARETO_K
from bayes_oasm.posterior.draws import PosteriorDraws
from bayes_oasm.posterior.groups import log_likelihoods
from bayes_oasm.posterior.history import History
from bayes_oasm.runtime.checks import Floats, Integers

BASELINE = "one chance for all"
_DRAWS, _MOST_EPISODES = 1000, 4000


def compare_models(models: Mapping[str, PosteriorDraws]) -> pd.DataFrame:
    """Return a row for each model and for `BASELINE`, best first."""
    from bayes_oasm.runtime import arviz  # which is slow to import

    (first, *_), paired = models.values(), {}
    for name, draws in models.items():
        draws.require_predictions(f"{name} cannot be compared")
        paired[name] = _paired(name, first.history, draws.history)
    if (episodes := len(first.history.starts)) < 2:
        raise ValueError("models cannot be compared on one episode, since it is left out in turn")
    chosen = first.sampling.random(3).permutation(episodes) < _MOST_EPISODES
    elpd, unreliable = {}, {BASELINE: 0.0}
    for name, draws in models.items():
        own = paired[name][chosen]
        some = draws.history.select(np.isin(draws.history.episodes, own))
        values, pareto_k = arviz.loo(_by_episode(draws, some))
        elpd[name] = values[np.argsort(np.argsort(own))]
        unreliable[name] = float(np.mean(~(pareto_k <= PARETO_K)))
    each = pd.DataFrame(elpd | {BASELINE: _without_features(first.history)[chosen]})
    differences = each.sub(each[each.mean().idxmax()], axis=0)
    table = pd.DataFrame(
        {
            "elpd": episodes * each.mean(),
            "elpd_se": episodes * each.sem(),
            "difference": episodes * differences.mean(),
            "difference_se": episodes * differences.sem(),
            "unreliable": [unreliable[name] for name in each],
        }
    )
    return table.sort_values("elpd", ascending=False, kind="stable").rename_axis("model")


def _paired(name: str, first: History, other: History) -> Integers:
    """Return the other history's episode for each of the first's, whatever their orders."""
    labels = [
        history.item_labels[history.items].astype(str).astype(object) for history in (first, other)
    ]
    if set(labels[0]) != set(labels[1]):  # as when one fit had a plain array of features
        labels = [first.items, other.items]
    digests = [
        np.add.reduceat(pd.util.hash_array(pd.util.hash_array(items) + own.hits), own.starts)
        for own, items in zip((first, other), labels, strict=True)
    ]
    mine, theirs = (np.argsort(own, kind="stable") for own in digests)
    if not np.array_equal(digests[0][mine], digests[1][theirs]):
        raise ValueError(f"others[{name!r}] was fitted to other answers, so cannot be compared")
    if (mine != theirs).any() and any(x.setup.contexts is not None for x in (first, other)):
        raise ValueError(
            f"others[{name!r}] has the episodes in another order, and those with the same answers "
            "may differ in their contexts. Fit both to the same log"
        )
    return theirs[np.argsort(mine)]


def _by_episode(draws: PosteriorDraws, history: History) -> Floats:
    """Return the log likelihood of these episodes, as (draws, episodes)."""
    return np.concatenate(
        [
            np.add.reduceat(log_likelihoods(predicted, history.hits), history.starts, axis=-1)
            for predicted in draws.in_chunks(draws.thinned(_DRAWS), history)
        ]
    )


def _without_features(history: History) -> Floats:
    """Return each episode's exact log probability given the others, for one uniform chance."""
    wins = np.bincount(history.episodes, history.hits)
    losses = np.bincount(history.episodes, ~history.hits)
    alpha, beta = wins.sum() + 1, losses.sum() + 1
    return betaln(alpha, beta) - betaln(alpha - wins, beta - losses)
