"""The studies behind the findings in `docs/findings/intervals.md`.

python experiments/calibration.py widths    # the generated problem, with and without S
python experiments/calibration.py band      # the band that holds all items
python experiments/calibration.py prior     # theta drawn from the prior, 200 runs
python experiments/calibration.py ratings --ratings ml-latest-small/ratings.csv
python experiments/calibration.py policy    # the mixture interval as a policy
"""

import argparse
from pathlib import Path

import pandas as pd

import bayes_oasm as bo

POLICIES = {
    "LinOASM": bo.LinOASM(),
    "Thompson": bo.Thompson(),
    "OASM": bo.OASM(),
    "epsilon-greedy": bo.EpsilonGreedy(),
}
FIGURES = ["coverage", "coverage_se", "picked_coverage", "all_inside", "simultaneous", "width"]


def show(report: bo.Calibration, out: Path, plots: tuple[str, ...]) -> None:
    """Print the last episode's figures and the verdict, and save the plots."""
    table = report.table()
    last = table[table["episode"] == table["episode"].max()]
    print(last.set_index(["policy", "method", "level"])[FIGURES].round(3).to_string(), "\n")
    print(report, "\n")
    for kind in plots:
        report.plot(kind).savefig(out / f"calibration-{kind}.png", dpi=90)


def widths(arguments: argparse.Namespace) -> None:
    """Measure all five intervals where the model is right and theta is fixed."""
    results = bo.compare(bo.datasets.synthetic(), POLICIES, episodes=1000, runs=20)
    show(bo.calibrate(results), arguments.out, ("intervals", "radii"))
    methods = ["theory", "laplace", "mixture"]
    show(bo.calibrate(results, norm_bound=4, methods=methods, episodes=1000), arguments.out, ())


def band(arguments: argparse.Namespace) -> None:
    """Measure the band's width where theta is fixed, and its promise where theta is drawn."""
    fixed = bo.datasets.synthetic()
    results = bo.compare(fixed, POLICIES, episodes=1000, runs=20)
    report = bo.calibrate(results, methods=["mcmc", "band", "mixture"], episodes=1000)
    show(report, arguments.out, ())
    print(report.table().query("method == 'band'")[["policy", "multiple", "theory_width"]])
    drawn = bo.Problem(fixed.features, fixed.objective, fixed.budget, bo.PriorStates())
    results = bo.compare(drawn, {"Thompson": bo.Thompson()}, episodes=100, runs=400)
    report = bo.calibrate(results, [0.5, 0.8, 0.95], methods=["mcmc", "band"], episodes=100)
    show(report, arguments.out, ())


def prior(arguments: argparse.Namespace) -> None:
    """Test the posteriors themselves."""
    fixed = bo.datasets.synthetic()
    problem = bo.Problem(fixed.features, fixed.objective, fixed.budget, bo.PriorStates())
    results = bo.compare(problem, {"Thompson": bo.Thompson(bo.NUTS())}, episodes=100, runs=200)
    report = bo.calibrate(results, [0.5, 0.8, 0.95], episodes=[10, 100])
    show(report, arguments.out, ("levels", "ranks"))


def ratings(arguments: argparse.Namespace) -> None:
    """Measure the intervals where the model is wrong."""
    results = bo.compare(bo.datasets.ratings(arguments.ratings), POLICIES, episodes=1000, runs=20)
    report = bo.calibrate(results)
    show(report, arguments.out, ("reliability",))
    laplace = report.table().query("method == 'laplace'")
    print(laplace.pivot(index="policy", columns="episode", values="coverage").round(2))


def policy(arguments: argparse.Namespace) -> None:
    """Price the guarantees in regret."""
    policies = {
        "LinOASM, tuned": bo.LinOASM(),
        "LinOASM, Equation 21": bo.LinOASM("theory", norm_bound=4, delta=0.05),
        "mixture, without S": bo.MixtureUCB(),
    }
    results = bo.compare(bo.datasets.synthetic(), policies, episodes=1000, runs=6)
    with pd.option_context("display.precision", 1):
        print(results.summary()[["regret", "regret_se", "seconds"]])


def main() -> None:
    """Run one study."""
    studies = {study.__name__: study for study in (widths, band, prior, ratings, policy)}
    parser = argparse.ArgumentParser(description="The studies behind docs/findings/intervals.md.")
    parser.add_argument("study", choices=studies)
    parser.add_argument("--ratings", type=Path, help="the file for the ratings study")
    parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for plots")
    arguments = parser.parse_args()
    if arguments.study == "ratings" and arguments.ratings is None:
        parser.error("the ratings study needs --ratings")
    arguments.out.mkdir(parents=True, exist_ok=True)
    studies[arguments.study](arguments)


if __name__ == "__main__":
    main()
