"""When Bayesian exploration beats frequentist, with the model held fixed.

python experiments/exploration.py --data FOLDER

It runs the full benchmark, the hierarchical model with the scales fixed as its rival's are, and
LinOASM and Bayes-UCB with their prior tuned too. Finished cells in --out are reused.
"""

import argparse
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from study import show

import bayes_oasm as bo
from bayes_oasm.studies.benchmark import FAMILIES

PRIORS = [0.5, 1.0, 2.0, 4.0]
TWO_KNOBS: dict[str, dict[str, Any]] = {
    "LinOASM": {
        "policy": "linoasm",
        "rho": [0.25, 0.5, 1],
        "regularization": [x**-2 for x in PRIORS],
    },
    "Bayes-UCB": {"policy": "ucb-laplace", "quantile": [0.75, 0.9, 0.99], "prior_scale": PRIORS},
}
FIXED_SCALES = {
    "fixed scales": bo.HierarchicalThompson(inference=bo.Hierarchical(learn_scales=False))
}
RIVAL, RIVALS_RUNS = "hierarchical_bonus", 50


def problem_sets(data: Path | None) -> dict[str, list[str]]:
    """Return the names of the suite's problems, by where they come from."""
    grouped, generated, with_features = bo.suite(), bo.suite(version=2), bo.suite(data)
    sets = {
        "grouped": list(grouped),
        "other designs": [name for name in generated if name not in grouped],
        "real, with features": [name for name in with_features if name not in grouped],
        "raw answers": [x for x in bo.suite(data, version=2) if x not in generated | with_features],
    }
    return {name: problems for name, problems in sets.items() if problems}


def lead(row: pd.Series) -> str:
    """Return a difference in points of score with its interval, in bold if it has a verdict."""
    mean, low, high = (100 * row[f"score_difference{end}"] for end in ("", "_low", "_high"))
    mark = "**" if row.get("verdict") in ("better", "worse") else ""
    return f"{mark}{mean:+.1f}{mark} [{low:+.1f}, {high:+.1f}]"


def relative_times(names: Iterable[str]) -> pd.Series:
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
    seconds = bo.compare(bo.suite()["sparse-features"], policies, 1000, 20).summary()["seconds"]
    return seconds / seconds["linoasm"]


def show_ranking(board: bo.Board) -> None:
    """Print a row for each method, best first."""
    ranking = board.ranking().set_index("policy")
    times = relative_times(ranking.index)
    rows = [
        [
            f"`{name}`",
            FAMILIES.get(name, "floor"),
            f"{100 * row['score']:.1f}",
            "baseline" if name == board.baseline else lead(row),
            f"{row['stuck']:.1%}",
            ", ".join(f"{row[x]:.0f}" for x in ("better", "worse", "equal", "undecided")),
            f"{float(f'{times[name]:.2g}'):g}",
        ]
        for name, row in ranking.iterrows()
    ]
    headings = ["method", "family", "score", "less LinOASM's", "stuck", "verdicts", "time"]
    show("Over the problems with features", headings, rows)


def show_problems(title: str, board: bo.Board, names: list[str]) -> None:
    """Print the baseline's score on each problem, and those policies' differences from it."""
    table = board.table().set_index(["problem", "policy"])
    rows = [
        [
            f"`{problem}`",
            f"{100 * table['score'][problem, board.baseline]:.1f}",
            *(lead(table.loc[problem, name]) for name in names),
        ]
        for problem in table.index.unique("problem")
    ]
    show(title, ["problem", *(f"`{name}`" for name in (board.baseline, *names))], rows)


def show_sets(title: str, boards: dict[str, bo.Board], names: list[str]) -> None:
    """Print the same for each set of problems."""
    rows = []
    for label, board in boards.items():
        ranking = board.ranking().set_index("policy")
        score = f"{100 * ranking['score'][board.baseline]:.1f}"
        rows.append([label, score, *(lead(ranking.loc[name]) for name in names)])
    show(title, ["problems", *(f"`{name}`" for name in (board.baseline, *names))], rows)


def main(argv: Sequence[str] | None = None) -> None:
    """Print the manual's tables. Scores are in points, of which the oracle has 100."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of real data sets")
    parser.add_argument("--out", type=Path, default=Path("out/benchmark"))
    flags = parser.parse_args(argv)
    benchmark = partial(bo.benchmark, size="full", data=flags.data, out=flags.out)
    sets = problem_sets(flags.data)
    featured = {label: problems for label, problems in sets.items() if label != "raw answers"}
    with_features = [name for problems in featured.values() for name in problems]

    board = benchmark()
    print(board, board.table()["verdict"].value_counts().to_string(), sep="\n\n", end="\n\n")
    logistic = ["ucb-laplace", "ts-laplace", "fresh_draw", "greedy"]
    show_problems("By problem", board, [*logistic, "ts-hierarchical", "beta_ucb"])
    boards = {label: benchmark(against=logistic, problems=x) for label, x in featured.items()}
    show_sets("On the logistic model", boards, logistic)
    show_ranking(board := benchmark(problems=with_features))
    board.plot().savefig(flags.out / "exploration.png", dpi=110)

    names = ["ts-hierarchical", *FIXED_SCALES]
    rivals = partial(benchmark, FIXED_SCALES, against=names[0], baseline=RIVAL, runs=RIVALS_RUNS)
    show_problems("On the hierarchical model, by problem", rivals(), names)
    show_sets("On the hierarchical model", {x: rivals(problems=sets[x]) for x in sets}, names)

    generated = sets["grouped"] + sets["other designs"]
    board = benchmark(TWO_KNOBS, against="linoasm", baseline="LinOASM", problems=generated)
    show_problems("With the prior tuned too, by problem", board, ["Bayes-UCB", "linoasm"])
    show_sets("With the prior tuned too", {"generated": board}, ["Bayes-UCB", "linoasm"])


if __name__ == "__main__":
    main()
