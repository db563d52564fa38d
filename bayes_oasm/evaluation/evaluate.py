"""`evaluate`, from a user's log to the table of estimates."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pandas as pd
from jax import Array
from numpy.typing import ArrayLike
from scipy import stats

from bayes_oasm.algorithm import NO_PICK
from bayes_oasm.datasets.files import Source
from bayes_oasm.datasets.log import read_log
from bayes_oasm.datasets.read import Columns
from bayes_oasm.evaluation import estimators
from bayes_oasm.evaluation.estimators import Estimate, Follower, Terms, Weighted, effective_size
from bayes_oasm.evaluation.model import Posterior, fit_answers
from bayes_oasm.evaluation.target import Beginnings, Episodes, Target
from bayes_oasm.live.agent import Agent
from bayes_oasm.live.state import AgentState
from bayes_oasm.observations import Log
from bayes_oasm.posterior.history import Using
from bayes_oasm.reporting.text import counted
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Bools
from bayes_oasm.runtime.compiler import float64
from bayes_oasm.runtime.random import RunKeys
from bayes_oasm.runtime.status import DataWarning, warn, warn_of_status

_REPLICATES, _WORLDS = 8, 25  # the worlds of each replicate, for the direct estimate
_LEARNED = "The agent has learned from these episodes, which flatters it."
_LEAST_EPISODES, _LEAST_HITS = 100, 5  # effective ones
_LEAST_OVERLAP = 50  # answers in a row, which two histories hardly share by chance
_WEIGHTED = ("ips", "snips", "dr")


class NotedWarning(DataWarning):
    """A doubt that the table's notes repeat, so whoever shows those need not show this."""


@float64()
def evaluate(
    agent: Agent,
    log: Source | Log,
    columns: Columns | None = None,
    *,
    using: Using | None = None,
    contexts: ArrayLike | None = None,
    level: float = 0.95,
    draws: int = 20_000,
    seed: int = 0,
    encoding: str | None = None,
    decimal: str | None = None,
) -> pd.DataFrame:
    """Estimate what an agent would earn per episode, from a log of another policy.

    The agent is frozen: it plays every episode as it would play its next, and is not changed. It
    should not have learned from this log. A `DataWarning` says when the log cannot tell.

    Parameters
    ----------
    agent : Agent
    log : DataFrame, str or Path
        As for `fit`. The column `propensity` has each pick's chance under the policy that made it,
        given the episode so far.
    columns, contexts, encoding, decimal : optional
        As for `fit`.
    using : Laplace, NUTS, SVI, Hierarchical or an Inference of your own, optional
        The model for `direct` and `dr`, which is fitted to the log on the agent's features. The
        default is the agent's own if it has one, and else the logistic model by `Laplace`.
    level : float
        Of the intervals.
    draws : int, at least 1,000
        About how many of the agent's episodes are simulated for each figure. The intervals include
        the error of that.
    seed : int

    Returns
    -------
    DataFrame
        The rows are `direct` (the model's), `ips` (per-decision importance sampling), `snips` (the
        same, self-normalised) and `dr` (doubly robust). Without propensities there is only the
        first. The columns are `estimate`, its interval `low` and `high`, the effective number of
        episodes `ess`, and a `note` of what to beware of.
    """
    if not isinstance(agent, Agent):
        raise ValueError(
            "agent must be a bo.Agent(features, objective, budget, policy), not "
            f"{checks.instance_hint(agent)}"
        )
    level, seed = checks.number("level", level, 0, 1, strict=True), checks.seed(seed)
    draws = checks.integer("draws", draws, 1000, 10**8)
    state = agent.state if agent.state.ready else replace(agent.state)  # a first context changes it
    if not isinstance(log, Log):
        log = read_log(log, columns=columns, contexts=contexts, encoding=encoding, decimal=decimal)
    read = state.checked_log(log)
    if read.propensity is not None and np.isnan(read.propensity).all():
        read = replace(read, propensity=None)
    if read.propensity is not None:
        read.require_order("the weights depend on")
        if read.inexact:
            raise ValueError(
                f"the weights need each episode's picks as they were made, but in {read.source} "
                f"{read.inexact}. Leave out such episodes, or for the model's estimate alone give "
                "--columns propensity=none (columns= in Python)"
            )
    episodes = Episodes.from_log(read, agent.budget)
    fit = partial(fit_answers, state, using, seed=seed)
    posterior, target = fit(read), Target(state, may_skip=not read.answered.all())
    first, second = jax.random.split(RunKeys.from_seed(seed, 0).posterior())

    returns = target.returns()
    rows = {"direct": _direct(target, episodes, posterior, first, draws, level).within(returns)}
    whole = _whole(target, episodes, first)
    remarks, ess = _notes_on_lengths(episodes, whole, read.episodes), dict[str, float]()
    if read.propensity is None:
        remarks["direct"] = ["The log has no propensities, so this rests on the model alone."]
    else:
        remarks["direct"].insert(0, "This rests on the model alone.")
        weighted = Weighted(_cross_fitted(target, episodes, fit, read, second, draws, seed))
        unseen = min(abs(weighted.missing_weight()), 1)
        # Where the model fills in picks, only whole episodes correct all of it.
        complete = effective_size(weighted.terms.weight[whole, -1])
        ess = {"direct": complete, "ips": weighted.ess, "snips": weighted.ess, "dr": complete}
        rows["ips"] = weighted.importance_sampling(returns, level).within(returns, unseen)
        rows["snips"] = weighted.self_normalised(returns, level).within(returns, unseen)
        rows["dr"] = weighted.doubly_robust(returns, level).within(returns, unseen)
        if reasons := _doubts(weighted, episodes):
            warn(doubt := f"The log cannot tell: {'; '.join(reasons)}.", NotedWarning)
            for row in _WEIGHTED:
                remarks[row].insert(0, doubt)
        elif complete < _LEAST_EPISODES:
            doubt = (
                f"The log cannot tell: its episodes with all {agent.budget} picks count as only "
                f"{complete:.3g} of the agent's. Give the agent a smaller budget."
            )
            warn(doubt, NotedWarning)
            remarks["dr"].insert(0, doubt)
            unlogged = 1 - np.where(whole, 1, episodes.length / agent.budget).mean()
            rows["dr"] = rows["dr"].within(returns, unlogged)
    if learned := _has_learned(state, read):
        warn(f"{_LEARNED} Evaluate it on episodes that it has not seen.", NotedWarning)
    for row, estimate in rows.items():
        if learned:
            remarks[row].append(_LEARNED)
        if estimate.value < estimate.low - 1e-9 or estimate.value > estimate.high + 1e-9:
            remarks[row].append("The estimate lies outside the range of possible returns.")
        if estimate.simulated > 0.5:
            remarks[row].append("More draws would narrow the interval.")
    warn_of_status("evaluate", target.status)
    return pd.DataFrame(
        [
            (one.value, one.low, one.high, ess.get(row, np.nan), " ".join(remarks[row]))
            for row, one in rows.items()
        ],
        pd.Index(list(rows), name="estimator"),
        ["estimate", "low", "high", "ess", "note"],
    )


def _whole(target: Target, episodes: Episodes, key: Array) -> Bools:
    """Tell which episodes have all K picks, or end where the agent would make no more either."""
    whole = episodes.length >= target.budget
    if len(rows := np.flatnonzero(~whole)):
        ends = Beginnings.from_episodes(episodes, rows, episodes.length[rows], rows)
        whole[rows] = target.next_items(target.draws(key), ends) == NO_PICK
    return whole


def _direct(
    target: Target, episodes: Episodes, posterior: Posterior, key: Array, draws: int, level: float
) -> Estimate:
    """Let the agent play in worlds from the posterior, from the starts of logged episodes."""
    count = draws // (_REPLICATES * _WORLDS)
    random, values = np.random.default_rng(jax.random.key_data(key).tolist()), []
    for replicate in jax.random.split(key, (_REPLICATES, 1 + _WORLDS)):
        own, starts = target.draws(replicate[0]), random.integers(0, len(episodes.item), draws)
        for place, world in enumerate(replicate[1:], 1):
            # Draws of this world's own, and then those that all worlds share.
            numbers = np.concatenate([place * count + np.arange(count), np.arange(count)])
            rows = starts[numbers]
            beginnings = Beginnings.from_episodes(episodes, rows, episodes.known[rows], numbers)
            rollouts = target.rollouts(own, posterior.world(world), beginnings)
            values.append(rollouts.value.reshape(2, count).mean(axis=1))
    means, paired = np.reshape(np.transpose(values), (2, _REPLICATES, _WORLDS))
    return estimators.direct(means, paired, level)


def _cross_fitted(
    target: Target,
    episodes: Episodes,
    fit: Callable[[Log], Posterior],
    log: Log,
    key: Array,
    draws: int,
    seed: int,
) -> Iterator[Terms]:
    """Yield each replicate's terms. Each half of the episodes gets a model that has not seen it."""
    half, folds = np.random.default_rng(seed).permutation(len(episodes.item)) % 2, []
    for number in np.unique(half):
        others = ~np.isin(np.arange(log.episodes), episodes.number[half == number])
        posterior = fit(log.select(others) if others[log.episode[log.answered]].any() else log)
        folds.append((Follower(target, episodes.select(half == number)), posterior))
    order = np.argsort(np.argsort(half, kind="stable"))
    count = draws / (_REPLICATES * len(folds))
    for keys in jax.random.split(key, (_REPLICATES, len(folds), 2)):
        parts = [
            follower.terms(target.draws(of_agent), posterior.world(of_world), count)
            for (follower, posterior), (of_agent, of_world) in zip(folds, keys, strict=True)
        ]
        yield jax.tree.map(lambda *each: np.concatenate(each)[order], *parts)


def _doubts(weighted: Weighted, episodes: Episodes) -> list[str]:
    """Return the reasons not to trust any weighted estimate."""
    if not weighted.ess:
        return ["no logged episode has picks that the agent would make"]
    reasons, mean = [], 1 - weighted.missing_weight()
    if weighted.ess < _LEAST_EPISODES:
        reasons.append(
            f"its {counted(len(episodes.item), 'episode')} count as only {weighted.ess:.3g} of "
            "the agent's"
        )
    if mean < 1:
        reasons.append(
            f"the mean weight is {mean:.2g} and not 1, so the logger seldom or never makes "
            "some of the agent's picks, or its propensities are too large"
        )
    elif mean > 1:
        reasons.append(
            f"the mean weight is {mean:.3g} and not 1, so the propensities are too small, or "
            "the agent has learned from this log"
        )
    hits = effective_size(np.sum(weighted.terms.weight * episodes.hit * episodes.picked, axis=1))
    if not hits:
        reasons.append("none of the picks that the agent would make is a hit")
    elif hits < _LEAST_HITS <= weighted.ess / 2:
        reasons.append(f"its episodes with a hit count as only {hits:.2g} of the agent's")
    return reasons


def _notes_on_lengths(episodes: Episodes, whole: Bools, logged: int) -> dict[str, list[str]]:
    """Return what each row makes of the episodes that do not have K picks of the logger's."""
    budget, total = episodes.item.shape[1], len(episodes.length)
    notes: dict[str, list[str]] = {row: [] for row in ("direct", *_WEIGHTED)}

    def add(marked: np.ndarray, words: str, *rows: str) -> None:
        for row in rows if marked.any() else ():
            notes[row].append(f"{marked.sum():,} of {counted(total, 'episode')} {words}.")

    short = f"end before pick {budget}, and"
    add(~whole, f"{short} the missing picks earn nothing", "ips", "snips")
    add(~whole, f"{short} the model fills in the missing picks", "dr")
    add(episodes.length > budget, f"are cut after pick {budget}", *_WEIGHTED)
    add(episodes.known > 0, "start from known answers, whose gains count", *notes)
    add(~episodes.answered.all(axis=1), "have skips, each of which uses a pick", *notes)
    for row in _WEIGHTED if logged > total else ():
        notes[row].append(
            f"The log has {logged - total:,} more without propensities, which only the model sees."
        )
    return notes


def _has_learned(agent: AgentState, log: Log) -> bool:
    """Tell whether a stretch of the agent's history has the log's answers, or the reverse.

    They may be in any order, where answers drawn afresh would hardly be just as many of each kind.
    """
    if getattr(agent.policy, "epsilon", None) == 1:  # which picks alike whatever it has learned
        return False
    history = agent.history.columns()
    pairs = (history["item"], history["state"] > 0), (log.item, log.hit)
    short, long = sorted(((2 * item + hit).astype(np.int32) for item, hit in pairs), key=len)
    if len(short) < _LEAST_OVERLAP:
        return False
    sums = np.append(np.uint64(0), np.cumsum(pd.util.hash_array(long)))
    stretches = sums[len(short) :] - sums[: -len(short)]
    _, counts = np.unique(short, return_counts=True)
    by_chance = len(stretches) * stats.multinomial.pmf(counts, len(short), counts / len(short))
    same_answers = by_chance < 1e-3 and pd.util.hash_array(short).sum() in stretches
    return same_answers or short.tobytes() in long.tobytes()
