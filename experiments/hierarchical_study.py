"""What the hierarchical model earns, how honest its intervals are, and what each part gives.

python experiments/hierarchical_study.py --answers answers/*.csv.gz --movies ml-1m/ratings.dat \\
    --faces genki-szsl/faces.csv --ratings movietweetings-100k/ratings.dat ml-latest-small

The generated problem is always played. Tables of answers get two thirds of the episodes, and the
suite a third. The ablation has a quarter of the runs.
"""

import argparse
import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import movies
import numpy as np
import pandas as pd
from intervals import Interval, excess, mean_of, ratio
from matplotlib.figure import Figure
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from study import COLOURS, Study, launch, parser_for, show

import bayes_oasm as bo

PAPER, ADAPTIVE, FULL = "LinOASM", "Thompson, adaptive", "HierarchicalThompson"
POLICIES = {
    PAPER: bo.LinOASM(),
    ADAPTIVE: bo.Thompson(transform=bo.AdaptiveFeatures()),
    FULL: bo.HierarchicalThompson(),
}
FEATURELESS = {FULL: POLICIES[FULL], "beta_thompson": bo.variants.beta_thompson()}
ABLATION = {
    "no types": bo.HierarchicalThompson(inference=bo.Hierarchical(rank=0)),
    "no effects": bo.HierarchicalThompson(inference=bo.Hierarchical(effects=False)),
    "fixed scales": bo.HierarchicalThompson(inference=bo.Hierarchical(learn_scales=False)),
    "greedy": bo.HierarchicalThompson(scale=0),
    "unshrunk draws": bo.HierarchicalThompson(scale=1),
}
GENERATED, EARLY, OFTEN = "generated", 100, 30


def returns(results: bo.Results, policy: str | None, episodes: int | None = None) -> Any:
    """Return each run's per-step return in its first episodes. The policy None is the oracle."""
    data = results.data.sel(episode=slice(episodes))
    rewards = data["reward"].sel(policy=policy) if policy else data["oracle_reward"]
    return rewards.mean("episode").values


def share_of_gap(results: bo.Results, lead: Any) -> Interval:
    """Return a lead in the first runs as a share of LinOASM's gap to the oracle in those."""
    return ratio(lead, (returns(results, None) - returns(results, PAPER))[: len(lead)])


def coverage(results: bo.Results, policy: str, episodes: Sequence[int], users: float) -> Any:
    """Test the posterior's 95% intervals against the items' true chances, in every run.

    A share is inside if it is within half a user of the interval, since no logit reaches 0.
    """
    rows = []
    for run in results.data["run"].values:
        data = results.data.sel(policy=policy, run=run)
        truth = data["chance"].values
        for episode in episodes:
            with warnings.catch_warnings():  # `show_chains` tells how far chains converge
                warnings.simplefilter("ignore", bo.NumericalWarning)
                found = results.fit(policy, episode, int(run), chains=2, draws=250)
            low, high = found.summary("chances")[["low", "high"]].to_numpy().T
            picks = np.bincount(data["item"].values[:episode].ravel(), minlength=len(truth))
            held, often = (
                (low - 0.5 / users <= truth) & (truth <= high + 0.5 / users),
                picks >= OFTEN,
            )
            counts = {"often": often.sum(), "often_held": held[often].sum()}
            shares = {"held": held.mean(), "width": np.mean(high - low)}
            rows.append({"episode": episode} | counts | shares)
    return pd.DataFrame(rows)


def show_answers(played: dict[str, bo.Results]) -> None:
    """Print each policy's return over that of the best fixed items."""
    rows = []
    for name, results in played.items():
        best = np.sort(results.data["chance"].values[0])[-results.data.sizes["pick"] :].sum()
        shares = [mean_of(returns(results, policy) / best) for policy in (*FEATURELESS, None)]
        rows.append([name, *(f"{share:.1%}" for share in shares)])
    show("Return over the best fixed items'", ["table", *FEATURELESS, "oracle"], rows)


def show_suite(study: Study) -> None:
    """Print the lead over default LinOASM on the suite's generated problems."""
    rows = []
    for name, problem in bo.suite().items():
        paper = bo.LinOASM(transform=None if problem.contexts is None else bo.Interactions())
        results = study.play(name, problem, {PAPER: paper, FULL: POLICIES[FULL]})
        rows.append(
            [f"`{name}`", f"{excess(returns(results, FULL), returns(results, PAPER)):+.1%}"]
        )
    show("Return on the suite", ["problem", "over LinOASM's"], rows)


def show_returns(played: dict[str, bo.Results]) -> None:
    """Print the returns, the shares of the gap, and the leads at the start and at the end."""
    rows, leads = [], []
    for name, results in played.items():
        paper, adaptive, full, oracle = (returns(results, one) for one in (*POLICIES, None))
        means = [f"{one.mean():#.4g}" for one in (paper, adaptive, full, oracle)]
        shares = [f"{share_of_gap(results, one - paper):.1%}" for one in (adaptive, full)]
        rows.append([name, *means, *(["", ""] if name == GENERATED else shares)])
        early = excess(returns(results, FULL, EARLY), returns(results, PAPER, EARLY))
        changes = excess(full, paper), excess(full, adaptive), early
        leads.append([name, *(f"{change:+.2%}" for change in changes)])
    header = ["problem", *POLICIES, "oracle", "gap closed, adaptive", "gap closed, hierarchical"]
    show("Per-step return", header, rows)
    header = ["problem", "over LinOASM", "over adaptive", f"over LinOASM, first {EARLY} episodes"]
    show("The lead of HierarchicalThompson", header, leads)


def show_coverage(study: Study, played: dict[str, bo.Results], problems: dict[str, Any]) -> None:
    """Print the intervals' coverage after all episodes, and how well one run's chains mix."""
    rows = []
    for name, results in played.items():
        states, last = problems[name].states, results.data.sizes["episode"]
        users = len(states.table) if isinstance(states, bo.PopulationStates) else np.inf
        runs = study.table(f"{name}-coverage", partial(coverage, results, FULL, [last], users))
        often = (
            f"{runs['often_held'].sum() / runs['often'].sum():.0%}" if runs["often"].any() else ""
        )
        cells = [f"{mean_of(runs['held']):.1%}", often, f"{runs['width'].mean():.2f}"]
        chains = study.table(f"{name}-chains", partial(mixing, results)).iloc[0]
        cells += [f"{chains['ess']:,.0f}", f"{chains['r_hat']:.2f}", f"{chains['seconds']:.0f}"]
        rows.append([name, *cells])
    header = ["problem", "items held", f"of those picked {OFTEN} times", "mean width"]
    show("95% intervals", [*header, "median ESS", "largest R-hat", "seconds"], rows)


def mixing(results: bo.Results) -> pd.DataFrame:
    """Time the first run's default posterior, and diagnose its chances."""
    began = time.perf_counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bo.NumericalWarning)
        chances = results.posterior(FULL).posterior["chance"].values
    seconds = time.perf_counter() - began
    ess, r_hat = np.median(effective_sample_size(chances)), split_gelman_rubin(chances).max()
    return pd.DataFrame({"ess": [ess], "r_hat": r_hat, "seconds": seconds})


def show_ablation(study: Study, played: dict[str, bo.Results], problems: dict[str, Any]) -> None:
    """Print what the policy loses without each part, on the users of the first runs."""
    columns: dict[str, list[str]] = {}
    for name, results in played.items():
        columns[name] = []
        for variant, policy in ABLATION.items():
            fewer = study.play(f"{name}-{variant}", problems[name], {variant: policy})
            lead = returns(fewer, variant) - returns(results, FULL)[: study.runs]
            if name == GENERATED:  # whose gap is too small to divide by
                cell = f"{ratio(lead, returns(results, FULL)[: study.runs]):+.2%}"
            else:
                cell = f"{share_of_gap(results, lead):+.1%}"
            failures = int((fewer.data["status"] != 0).sum())
            columns[name].append(cell + f" ({failures} failed fits)" * bool(failures))
    title = "Change in the share of the gap closed, or in the return on the generated problem"
    show(title, ["variant", *columns], zip(ABLATION, *columns.values(), strict=True))


def draw(played: dict[str, bo.Results]) -> Figure:
    """Draw the per-step return so far, as a share of the oracle's on the same users."""
    colours = {FULL: "black", ADAPTIVE: COLOURS["Thompson"], PAPER: COLOURS[PAPER]}
    figure = Figure(figsize=(2.2 * len(played) + 1.5, 3.6), layout="constrained")
    axes = figure.subplots(1, len(played), sharey=True, squeeze=False)[0]
    for ax, (name, results) in zip(axes, played.items(), strict=True):
        totals = results.data[["reward", "oracle_reward"]].cumsum("episode")
        episodes = totals.sizes["episode"]
        points = np.unique(np.geomspace(min(20, episodes // 2), episodes, 100).round().astype(int))
        shares = (100 * totals["reward"] / totals["oracle_reward"]).isel(episode=points - 1)
        for policy, colour in colours.items():
            mean, low, high = np.transpose([mean_of(x) for x in shares.sel(policy=policy).values.T])
            ax.plot(points, mean, color=colour, linewidth=1.4, label=policy)
            ax.fill_between(points, low, high, color=colour, alpha=0.15, linewidth=0)
        ax.axhline(100, color="0.4", linewidth=0.8)
        ax.set(xscale="log", xlabel="episode", xlim=(points[0], episodes))
        ax.set_title(name, fontsize="medium")
        ax.grid(alpha=0.25)
    axes[0].set_ylabel("return so far, % of the oracle's")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def experiment(study: Study, flags: argparse.Namespace) -> None:
    """Play the problems that the flags name and the generated one, and print every table."""
    tables = {path.name.partition(".")[0]: bo.datasets.tables(None, path) for path in flags.answers}
    shorter = replace(study, episodes=2 * study.episodes // 3)
    answered = {name: shorter.play(name, table, FEATURELESS) for name, table in tables.items()}
    show_answers(answered)
    problems = {"movies": movies.load(flags.movies)} if flags.movies else {}
    for path in flags.ratings:
        name = path.resolve().name if path.is_dir() else path.resolve().parent.name
        if name in {*problems, *tables, "faces", GENERATED}:
            raise ValueError(f"ratings are named after their folder, and {name!r} is taken")
        problems[name] = bo.datasets.ratings(path)
    problems |= {"faces": bo.datasets.faces(flags.faces)} if flags.faces else {}
    problems[GENERATED] = bo.datasets.synthetic()
    played = {name: study.play(name, problem, POLICIES) for name, problem in problems.items()}
    show_returns(played)
    failures = sum(
        int((results.data["status"] != 0).sum()) for results in (answered | played).values()
    )
    print(f"Episodes with nonzero status: {failures}\n")
    draw(played).savefig(study.out / "hierarchical.png", dpi=100)
    show_suite(replace(study, episodes=study.episodes // 3))
    show_coverage(study, answered | played, tables | problems)
    if not flags.no_ablation:
        show_ablation(replace(study, runs=max(2, study.runs // 4)), played, problems)


def main(argv: Sequence[str] | None = None) -> None:
    """Run the experiment."""
    parser = parser_for("hierarchical_study", __doc__, runs=20)
    add = parser.add_argument
    add("--answers", type=Path, nargs="+", default=[], help="tables of people by items, yes or no")
    add("--movies", type=Path, help="MovieLens ratings, for the paper's movie problem")
    add("--ratings", type=Path, nargs="+", default=[], help="ratings, at the loader's defaults")
    add("--faces", type=Path, help="the GENKI-SZSL release, or a table of boxes")
    add("--no-ablation", action="store_true", help="leave out the ablation")
    launch(parser, experiment, argv)


if __name__ == "__main__":
    main()
