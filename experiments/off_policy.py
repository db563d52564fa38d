"""Bias and coverage of `evaluate`, on simulated logs whose true values are known.

    python experiments/off_policy.py [--logs 200] [--episodes 3000] [--draws 4000] [--seed 0]

The logs and the true values come from the NumPy code below, which shares nothing with `evaluate`.
"""

import argparse
import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import bayes_oasm as bo

ITEMS, MISS, EPSILON = 6, 0.1, 0.3
FEATURES = np.column_stack([np.ones(ITEMS), np.linspace(-1, 1, ITEMS)])
COVERS = np.array(
    [
        [1, 1, 0, 0, 0, 0, 0, 0],
        [0, 1, 1, 1, 0, 0, 0, 0],
        [0, 0, 0, 1, 1, 0, 0, 0],
        [1, 0, 0, 0, 1, 1, 0, 0],
        [0, 0, 0, 0, 0, 1, 1, 0],
        [0, 0, 1, 0, 0, 0, 1, 1],
    ],
    bool,
)
# Each kind of user's chances. The logistic model has the first world's. In the second, the items
# do not follow their features, and one user's answers go together.
WORLDS = {
    "right": expit(FEATURES @ [-0.5, 1.0])[None],
    "wrong": expit(np.array([1.0, -2.0, 1.5, 0.5, 1.0, -2.5]) + np.array([[-1.5], [1.5]])),
}
TARGETS = {"epsilon-greedy": bo.EpsilonGreedy(EPSILON), "Thompson": bo.Thompson()}
TRAINING = [0, 1, 2, 3, 4, 5, 1, 3, 5, 5], [0, 0, 1, 0, 0, 1, 1, 1, 0, 1]
_THETAS = 400_000  # behind Thompson sampling's true value
LOGGER_EPSILON, _BATCH = 0.5, 10  # of the logger that learns


class Case(NamedTuple):
    """A frozen agent, and the users whom it would meet."""

    target: str
    budget: int
    model: str
    logger: str = "fixed"  # or "learning"

    def agent(self) -> bo.Agent:
        objective = bo.Coverage(COVERS, miss=MISS)
        agent = bo.Agent(FEATURES, objective, self.budget, TARGETS[self.target])
        agent.learn(*TRAINING)
        return agent


def value(picked: Any, hits: Any) -> float:
    """Return the objective of two lists of items."""
    return MISS * COVERS[picked].any(axis=0).sum() + (1 - MISS) * COVERS[hits].any(axis=0).sum()


def true_value(case: Case) -> float:
    """Return the agent's return, by enumerating all picks and answers."""
    items, hits = FEATURES[TRAINING[0]], np.array(TRAINING[1])
    mode = np.zeros(2)
    for _ in range(30):  # Newton's method
        chances = expit(items @ mode)
        precision = np.eye(2) + (items.T * chances * (1 - chances)) @ items
        mode += np.linalg.solve(precision, items.T @ (hits - chances) - mode)
    thetas, epsilon = mode[None], EPSILON
    if case.target == "Thompson":
        random, epsilon = np.random.default_rng(0), 0.0
        thetas = random.multivariate_normal(mode, np.linalg.inv(precision), _THETAS)

    def after(indices: Any, kinds: Any, picked: list[int], hits: list[int]) -> float:
        """Sum over the rows of `indices`. `kinds` is each kind's chance with these answers."""
        if len(picked) == case.budget or not len(indices):
            return len(indices) * kinds.sum() * value(picked, hits)
        free, total = [item for item in range(ITEMS) if item not in picked], 0.0
        as_hit = np.array([value([*picked, item], [*hits, item]) for item in free])
        as_miss = np.array([value([*picked, item], hits) for item in free])
        scores = as_miss + indices[:, free] * (as_hit - as_miss)
        best = scores > scores.max(axis=1, keepdims=True) - 1e-12
        assert (best.sum(axis=1) == 1).all(), "a tie would need its own rule"
        for place, item in enumerate(free):
            chances, more = WORLDS[case.model][:, item], [*picked, item]
            branches = (1 - epsilon, indices[best[:, place]]), (epsilon / len(free), indices)
            for share, rows in (branch for branch in branches if branch[0]):
                total += share * after(rows, kinds * chances, more, [*hits, item])
                total += share * after(rows, kinds * (1 - chances), more, hits)
        return total

    kinds = len(WORLDS[case.model])
    return after(expit(thetas @ FEATURES.T), np.full(kinds, 1 / kinds), [], []) / len(thetas)


def simulated_log(case: Case, episodes: int, random: np.random.Generator) -> pd.DataFrame:
    """Return the log of the case's logger, which plays a batch of episodes at a time."""
    world, batch = WORLDS[case.model], episodes if case.logger == "fixed" else _BATCH
    counts, picks = np.ones((2, ITEMS)), []  # of misses and of hits
    for start in range(0, episodes, batch):
        rows = np.arange(min(batch, episodes - start))
        chances = world[random.integers(len(world), size=len(rows))]
        free, hit = np.ones((len(rows), ITEMS)), np.zeros(len(rows), bool)
        rates = counts[1] / counts.sum(axis=0)
        for _ in range(case.budget):
            shares = _fixed(free, hit) if case.logger == "fixed" else _greedy(free, rates)
            item = np.argmax(shares.cumsum(axis=1) > random.random((len(rows), 1)), axis=1)
            hit, free[rows, item] = random.random(len(rows)) < chances[rows, item], 0
            np.add.at(counts, (hit.astype(int), item), 1)
            picks.append((start + rows, item, hit, shares[rows, item]))
    names, columns = ("episode", "item", "state", "propensity"), zip(*picks, strict=True)
    log = pd.DataFrame(dict(zip(names, map(np.concatenate, columns), strict=True)))
    return log.sort_values("episode", kind="stable", ignore_index=True)


def _fixed(free: Any, hit: Any) -> Any:
    """Return the chances of a logger that prefers some items, and others after a hit."""
    shares = free * np.where(hit[:, None], [1, 2, 1, 1, 1, 3], [1, 2, 1, 3, 1, 2])
    return shares / shares.sum(axis=1, keepdims=True)


def _greedy(free: Any, rates: Any) -> Any:
    """Return the chances of a logger that is epsilon-greedy on the hit rates that it has seen."""
    best = np.eye(ITEMS)[(free * rates).argmax(axis=1)]
    return (1 - LOGGER_EPSILON) * best + LOGGER_EPSILON * free / free.sum(axis=1, keepdims=True)


def estimates(case: Case, logs: int, episodes: int, seed: int, **settings: Any) -> pd.DataFrame:
    """Return the rows of `evaluate` for each of so many logs."""
    agent, random, tables = case.agent(), np.random.default_rng(seed), []
    for _ in range(logs):
        log, own = simulated_log(case, episodes, random), int(random.integers(2**32))
        with warnings.catch_warnings():  # `summary` leaves out logs with few effective episodes
            warnings.simplefilter("ignore", bo.DataWarning)
            tables.append(bo.evaluate(agent, log, seed=own, **settings))
    return pd.concat(tables)


def summary(rows: pd.DataFrame, truth: float) -> pd.DataFrame:
    """Return each estimator's bias, and its coverage: in all logs, and where `ess` is over 100."""
    holds = (rows["low"] <= truth) & (truth <= rows["high"])
    rows = rows.assign(
        error=rows["estimate"] - truth,
        in_all=holds,
        holds=holds.where(rows["ess"] > 100),
        width=rows["high"] - rows["low"],
    )
    statistics: dict[str, tuple[str, str | Callable[..., Any]]] = {
        "bias": ("error", "mean"),
        "bias_se": ("error", "sem"),
        "sd": ("error", "std"),
        "coverage": ("holds", lambda holds: holds.astype(float).mean()),
        "logs": ("holds", "count"),
        "in_all": ("in_all", "mean"),
        "width": ("width", "mean"),
        "ess": ("ess", "median"),
    }
    return rows.groupby("estimator", sort=False).agg(**statistics)


def cases() -> Iterator[Case]:
    """Yield every case."""
    for logger in ("fixed", "learning"):
        yield from itertools.starmap(Case, itertools.product(TARGETS, (1, 3), WORLDS, [logger]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=200)
    parser.add_argument("--episodes", type=int, default=3000, help="in each log")
    parser.add_argument("--draws", type=int, default=4000, help="of each evaluation")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for number, case in enumerate(cases()):
        truth, seed = true_value(case), 100 * arguments.seed + number
        rows = estimates(case, arguments.logs, arguments.episodes, seed, draws=arguments.draws)
        table = summary(rows, truth)
        title = f"{case.target}, K = {case.budget}, {case.model} model, {case.logger} logger"
        print(f"\n{title}: the truth is {truth:.4f}")
        print(table.round(4).to_string(), flush=True)


if __name__ == "__main__":
    main()
