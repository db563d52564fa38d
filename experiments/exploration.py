"""When Bayesian exploration beats frequentist, by how much, and at what cost.

python experiments/exploration.py --data FOLDER

It runs the full benchmark, and then the three main families with their prior tuned too. Finished
cells in --out are reused.
"""

import argparse
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from intervals import mean_of
from study import show

import bayes_oasm as bo

# All of these fit the logistic model, so they differ only in how they explore.
FAMILIES = {
    "Bayesian": (
        *("ts-laplace", "ts-nuts", "ucb-laplace", "optimistic", "fresh_draw", "variational"),
        *("ensemble", "langevin", "information_directed"),
    ),
    "frequentist": (
        *("linoasm", "epsilon-greedy", "hessian_bonus", "self_concordant", "randomised_ucb"),
        *("perturbed_leader", "perturbed_history"),
    ),
}
PRIORS = [0.5, 1.0, 2.0, 4.0]
TWO_KNOBS: dict[str, dict[str, Any]] = {
    "linoasm": {"rho": [0.125, 0.25, 0.5, 1.0], "regularization": [x**-2 for x in PRIORS]},
    "ts-laplace": {"scale": [0.125, 0.25, 0.5, 1.0], "prior_scale": PRIORS},
    "ucb-laplace": {"quantile": [0.6, 0.75, 0.9, 0.99], "prior_scale": PRIORS},
}


def rounded(value: float) -> str:
    """Return a regret to three digits."""
    return f"{float(f'{value:.3g}'):,g}"


def excess(regret: pd.Series, baseline: pd.Series) -> str:
    """Return the paired difference as a share of the baseline's regret, with its 95% interval."""
    gap = mean_of((regret.to_numpy() - baseline.to_numpy()) / abs(baseline.mean()))
    return f"{gap.value:+.0%} ({gap.low:+.0%} to {gap.high:+.0%})"


def regrets_of(board: bo.Board) -> pd.Series:
    """Return every fresh run's regret, by problem and policy."""
    return board.runs().set_index(["problem", "policy"])["regret"].sort_index(kind="stable")


def champions(tuning: pd.DataFrame, board: bo.Board) -> list[list[str]]:
    """Choose each family's best method on the tuning runs, and compare the two on the fresh."""
    settings = tuning.groupby(["problem", "policy", "cell"])["regret"].mean()
    least, fresh, rows = settings.groupby(level=[0, 1]).min(), regrets_of(board), []
    for problem in tuning["problem"].unique():
        bayesian, frequentist = (least[problem][list(x)].idxmin() for x in FAMILIES.values())
        own = fresh[problem]
        rows.append(
            [
                f"`{problem}`",
                *(f"{rounded(own[x].mean())} `{x}`" for x in (frequentist, bayesian)),
                excess(own[bayesian], own[frequentist]),
                *(rounded(own[x].mean()) for x in ("linoasm", "greedy")),
            ]
        )
    return rows


def relative_times(names: Sequence[str]) -> pd.Series:
    """Return each method's time over LinOASM's, at its defaults. They take turns in one call."""
    built_in = {
        "linoasm": bo.LinOASM(),
        "ts-laplace": bo.Thompson(),
        "ts-nuts": bo.Thompson(bo.NUTS()),
        "ucb-laplace": bo.BayesUCB(),
        "ts-hierarchical": bo.HierarchicalThompson(),
        "epsilon-greedy": bo.EpsilonGreedy(),
        "oasm": bo.OASM(),
    }
    policies = {name: built_in.get(name) or getattr(bo.variants, name)() for name in names}
    seconds = bo.compare(bo.suite()["sparse-features"], policies, 1000, 8).summary()["seconds"]
    return seconds / seconds["linoasm"]


def ranking(board: bo.Board, times: pd.Series | None = None) -> list[list[str]]:
    """Return a row for each method, best first."""
    rows, kinds = [], {name: kind for kind, names in FAMILIES.items() for name in names}
    for row in board.ranking().to_dict("records"):
        figures = [
            f"{row[x]:+.0%} ({row[x + '_low']:+.0%} to {row[x + '_high']:+.0%})"
            for x in ("iqm", "mean")
        ] + [f"{row['better']}, {row['worse']}"]
        name = row["policy"]
        figures = ["baseline", "", ""] if name == board.baseline else figures
        time = [] if times is None else [f"{float(f'{times[name]:.2g}'):g}"]
        rows.append([f"`{name}`", kinds.get(name, ""), *figures, *time])
    return rows


def two_knobs(data: Path | None, out: Path) -> bo.Board:
    """Return the board of LinOASM, Thompson and Bayes-UCB, each with 16 settings."""
    policies = {name: grid | {"transform": "contextual"} for name, grid in TWO_KNOBS.items()}
    study = {"problems": bo.suite(data), "policies": policies, "episodes": 1000, "runs": 10}
    with ThreadPoolExecutor(2) as pool:
        return bo.sweep(study, out, pool).confirm(runs=30, executor=pool)


def main(argv: Sequence[str] | None = None) -> None:
    """Print the manual's tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of real data sets")
    parser.add_argument("--out", type=Path, default=Path("out/benchmark"))
    flags = parser.parse_args(argv)

    board = bo.benchmark(size="full", data=flags.data, out=flags.out)
    board.plot().savefig(flags.out / "exploration.png", dpi=60)
    print(board, end="\n\n")
    headings = ["problem", "best frequentist", "best Bayesian", "Bayesian less frequentist"]
    rows = champions(pd.read_csv(flags.out / "table.csv", low_memory=False), board)
    show("By problem", [*headings, "`linoasm`", "`greedy`"], rows)
    overall = ["method", "family", "excess regret, IQM", "mean", "better, worse"]
    times = relative_times(board.ranking()["policy"].tolist())
    show("Overall", [*overall, "time"], ranking(board, times))

    board = two_knobs(flags.data, flags.out)
    print(board, end="\n\n")
    fresh, others = regrets_of(board), list(TWO_KNOBS)[1:]
    rows = [
        [
            f"`{problem}`",
            rounded(np.mean(fresh[problem, "linoasm"])),
            *(excess(fresh[problem, name], fresh[problem, "linoasm"]) for name in others),
        ]
        for problem in board.table()["problem"].unique()
    ]
    show("With the prior tuned too", ["problem", *(f"`{name}`" for name in TWO_KNOBS)], rows)
    show("Overall, with the prior tuned too", overall, ranking(board))


if __name__ == "__main__":
    main()
