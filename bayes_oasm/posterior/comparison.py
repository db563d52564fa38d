"""Models of one history, compared by how well they predict an episode that was left out."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import betaln

from bayes_oasm.inference.bayesian import PARETO_K
from bayes_oasm.observations import Numbers
from bayes_oasm.posterior.draws import Refit
from bayes_oasm.posterior.groups import log_likelihoods
from bayes_oasm.posterior.model_fit import ModelFit
from bayes_oasm.posterior.sample import Sample
from bayes_oasm.runtime import arviz
from bayes_oasm.runtime.checks import Floats

BASELINE = "one chance for all"
_DRAWS, _MOST_EPISODES = 1000, 4000


def compare_models(models: Mapping[str, ModelFit]) -> pd.DataFrame:
    """Return a row for each model and for `BASELINE`, best first."""
    refit = next(iter(models.values())).refit
    for name, fit in models.items():
        fit.require_predictions("compared")
        if not all(map(np.array_equal, _answers(fit.refit), _answers(refit))):
            raise ValueError(f"others[{name!r}] was fitted to other answers, so cannot be compared")
    episode, random = refit.episode_numbers, refit.request.random(3)
    if (episodes := episode[-1] + 1) < 2:
        raise ValueError("models cannot be compared on one episode, since it is left out in turn")
    chosen = random.permutation(episodes) < _MOST_EPISODES
    rows, starts = chosen[episode], np.flatnonzero(refit.picks[chosen[episode]] == 0)
    found = {
        name: arviz.loo(_by_episode(fit.sample, rows, episode, starts))
        for name, fit in models.items()
    }
    found[BASELINE] = _without_features(refit.history.hits, episode)[chosen], np.zeros(1)
    each = pd.DataFrame({name: elpd for name, (elpd, _) in found.items()})
    differences = each.sub(each[each.mean().idxmax()], axis=0)
    table = pd.DataFrame(
        {
            "elpd": episodes * each.mean(),
            "elpd_se": episodes * each.sem(),
            "difference": episodes * differences.mean(),
            "difference_se": episodes * differences.sem(),
            "unreliable": {name: np.mean(~(k <= PARETO_K)) for name, (_, k) in found.items()},
        }
    )
    return table.sort_values("elpd", ascending=False, kind="stable").rename_axis("model")


def _answers(refit: Refit) -> tuple[Numbers, Numbers]:
    return refit.history.hits, refit.picks


def _by_episode(sample: Sample, rows: Numbers, episode: Numbers, starts: Numbers) -> Floats:
    """Return the log likelihood of the chosen episodes, as (draws, episodes)."""
    history = sample.history._replace(episodes=episode).rows(rows)
    return np.concatenate(
        [
            np.add.reduceat(log_likelihoods(*chunk, history.hits), starts, axis=-1)
            for chunk in sample.chunks(sample.thinned(_DRAWS), history)
        ]
    )


def _without_features(hits: Numbers, episode: Numbers) -> Floats:
    """Return each episode's exact log probability given the others, for one uniform chance."""
    wins, losses = np.bincount(episode, hits), np.bincount(episode, ~hits)
    whole = wins.sum() + 1, losses.sum() + 1
    return betaln(*whole) - betaln(whole[0] - wins, whole[1] - losses)
