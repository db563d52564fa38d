"""The claims of the paper's Section 4, which the movies and the faces both put to the test."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import known
import numpy as np
from intervals import between, bootstrap, catch_up, excess, jointly, mean_of, ratio
from matplotlib.figure import Figure
from scipy.special import expit
from study import COLOURS, Study, show

import bayes_oasm as bo

LARGE = 0.10  # "about" is nearer than this share; "huge", "much" and "clearly" are farther
SMALL = 0.05  # "not sensitive" is nearer than this share
NUDGE = 1.5  # a "small perturbation" multiplies or divides by this
SNAPSHOT = 100  # the episode of Figures 1b and 2b
STARTS = 25  # ten episodes are ten users, so the return after 10 takes this many times the runs

HEADER = ["the paper says", "measure; what it must be", "ours", "verdict"]
CHANCES, FIT, BLIND = "knows each chance", "knows the best logistic fit", "never learns"
SHOWN = ["LinOASM", "OASM", "epsilon-greedy"]
SHOWN += [f"{kind}, {fit}" for kind in ("Thompson", "Bayes-UCB") for fit in ("Laplace", "NUTS")]


class Claim(NamedTuple):
    """What the paper says, what was measured to test it, the figure, and the verdict."""

    paper: str
    measure: str
    ours: str
    verdict: str


class Outcome(NamedTuple):
    """A problem's results, and the rewards (runs, episodes) of all policies on the same users."""

    problem: bo.Problem
    data: Any
    rewards: dict[str, Any]
    early: Any  # (runs,) LinOASM's return after 10 episodes, each a mean of STARTS short runs

    @property
    def snapshot(self) -> int:
        """The episode that Figures 1b and 2b show."""
        return int(min(SNAPSHOT, self.data.sizes["episode"] // 2))

    def returns(self, policy: str, first: int = 1, last: int | None = None) -> Any:
        """Return each run's mean reward from the first episode to the last, both included."""
        return self.rewards[policy][:, first - 1 : last].mean(axis=1)

    def curves(self, policy: str) -> Any:
        """Return each run's per-step return after each episode."""
        return self.rewards[policy].cumsum(axis=1) / self.data["episode"].values


def scaled_radius(factor: float, budget: int) -> Any:
    """Return the schedule factor * log(tK + k). The paper's factor is 0.1."""
    return lambda episode, pick: factor * np.log(episode * budget + pick)


def nudged(budget: int) -> dict[str, bo.LinOASM]:
    """Return LinOASM with each of its two parameters a little higher and a little lower."""
    policies = {}
    for sign, factor in (("x", NUDGE), ("/", 1 / NUDGE)):
        policies[f"LinOASM, rho {sign} {NUDGE}"] = bo.LinOASM(scaled_radius(0.1 * factor, budget))
        policies[f"LinOASM, lambda {sign} {NUDGE}"] = bo.LinOASM(regularization=factor)
    return policies


def theoretical(size: int, norm_bound: float) -> bo.LinOASM:
    """Return LinOASM as Theorem 1 wants it: Equation 21, lambda = d^2 and delta = 1/n."""
    return bo.LinOASM("theory", regularization=size**2, norm_bound=norm_bound)


def blind() -> bo.Policy:
    """Return the greedy policy that takes every chance to be 1/2, whatever it sees."""
    return bo.Policy(bo.Counts(), even_chances)


def even_chances(belief: bo.Belief, step: bo.Step) -> Any:
    """Return 1/2 for every item."""
    return np.full(len(step.available), 0.5)


def play(study: Study, name: str, problem: bo.Problem, *, headline: bool) -> Outcome:
    """Run the policies that the claims need. A headline has all four Bayesian policies too."""
    theta = known.best_theta(problem)
    policies = {
        "LinOASM": bo.LinOASM(),
        "OASM": bo.OASM(),
        "epsilon-greedy": bo.EpsilonGreedy(0.1),
        "Thompson, Laplace": bo.Thompson(bo.Laplace()),
        "LinOASM, theory": theoretical(len(theta), float(np.linalg.norm(theta))),
        **nudged(problem.budget),
    }
    if headline:
        policies["Thompson, NUTS"] = bo.Thompson(bo.NUTS())
        policies["Bayes-UCB, Laplace"] = bo.BayesUCB(bo.Laplace())
        policies["Bayes-UCB, NUTS"] = bo.BayesUCB(bo.NUTS())
    data = study.play(name, problem, policies).data
    rewards = {policy: data["reward"].sel(policy=policy).values for policy in policies}
    rewards[BLIND] = study.play(f"{name}-blind", problem, {BLIND: blind()}).data["reward"].values[0]
    beliefs = {FIT: expit(problem.features @ theta), CHANCES: data["chance"].values[0]}
    for policy, chances in beliefs.items():
        rewards[policy] = known.greedy_rewards(problem, chances)[data["user"].values]
    rewards["oracle"] = data["oracle_reward"].values
    short = replace(study, runs=STARTS * study.runs, episodes=10)
    starts = short.play(name, problem, {"LinOASM": bo.LinOASM()}).data["reward"].values
    return Outcome(problem, data, rewards, starts.reshape(study.runs, -1).mean(axis=1))


def against_baselines(outcome: Outcome) -> list[Claim]:
    """Judge what the paper says of LinOASM beside OASM and epsilon-greedy."""
    ours, oasm = outcome.returns("LinOASM"), outcome.returns("OASM")
    episodes = outcome.data.sizes["episode"]
    lead, early = excess(ours, oasm), excess(outcome.early, oasm)
    needed = bootstrap(catch_up, outcome.curves("LinOASM"), oasm)
    edge = excess(ours, outcome.returns("epsilon-greedy"))
    return [
        Claim("LinOASM beats OASM", "its lead; above 0", f"{lead:+.1%}", between(lead, 0)),
        Claim("by a huge margin", f"the same; above {LARGE:.0%}", "", between(lead, LARGE)),
        Claim(
            f"OASM after {episodes:,} episodes is about LinOASM after 10",
            f"LinOASM's lead; within {LARGE:.0%}",
            f"{outcome.early.mean():.3g} against {oasm.mean():.3g}: {early:+.1%}",
            between(early, -LARGE, LARGE),
        ),
        Claim(
            "LinOASM learns two orders of magnitude faster",
            f"episodes to match OASM's {episodes:,}; at most {episodes // 100}",
            f"{needed:,.0f}".replace("inf [inf, inf]", "inf").replace("inf", "never"),
            between(needed, high=episodes // 100 + 0.5),
        ),
        Claim(
            "LinOASM beats epsilon-greedy", "its lead; above 0", f"{edge:+.1%}", between(edge, 0)
        ),
    ]


def against_oracle(outcome: Outcome) -> list[Claim]:
    """Judge what the paper says of the gap to the oracle, and of the quality that is reached."""
    ours, oracle = outcome.returns("LinOASM"), outcome.returns("oracle")
    gap = ratio(oracle - ours, oracle)
    share = ratio(oracle - outcome.returns(CHANCES), oracle - ours)
    last = min(500, outcome.data.sizes["episode"])
    span = (last - last // 5 + 1, last)
    quality = ratio(outcome.returns("LinOASM", *span), outcome.returns(CHANCES, *span))
    return [
        Claim(
            "LinOASM ends much lower than the oracle",
            f"its shortfall; above {LARGE:.0%}",
            f"{gap:.1%}",
            between(gap, LARGE),
        ),
        Claim(
            "because it takes states as independent",
            "the share of the gap that knowing each chance leaves; above 50%",
            f"{share:.0%}",
            between(share, 0.5),
        ),
        Claim(
            "Several hundred episodes give a high-quality policy",
            f"episodes {span[0]} to {span[1]}, against knowing each chance; above {1 - LARGE:.0%}",
            f"{quality:.0%}",
            between(quality, 1 - LARGE),
        ),
    ]


def on_parameters(outcome: Outcome) -> list[Claim]:
    """Judge what the paper says of lambda and rho."""
    ours = outcome.returns("LinOASM")
    changes = [excess(outcome.returns(name), ours) for name in nudged(outcome.problem.budget)]
    largest = max(changes, key=lambda change: abs(change.value))
    theory = excess(outcome.returns("LinOASM, theory"), ours)
    return [
        Claim(
            "Not sensitive to small perturbations",
            f"the largest of four changes; all within {SMALL:.0%}",
            f"{largest:+.1%}",
            jointly([between(change, -SMALL, SMALL) for change in changes]),
        ),
        Claim(
            "The theory's parameters are too conservative",
            "the change that they bring; below 0",
            f"{theory:+.1%}",
            between(theory, high=0),
        ),
    ]


def on_snapshot(outcome: Outcome, what: str, covered: Mapping[str, Any]) -> list[Claim]:
    """Judge Figure 1b or 2b, from what each policy covered in each run and episode.

    One episode may be a special moment, so as many episodes again after it are judged as well.
    """
    moment, claims = outcome.snapshot, []
    spans = {f"episode {moment}": (moment, moment)}
    spans[f"episodes {moment + 1} to {2 * moment}"] = (moment + 1, 2 * moment)
    for when, (first, last) in spans.items():
        ours, oasm = (covered[p][:, first - 1 : last].mean(axis=1) for p in ("LinOASM", "OASM"))
        times = ratio(ours, oasm)
        claims.append(
            Claim(
                f"LinOASM clearly covers more {what} than OASM, {when}",
                f"their ratio; above {1 + LARGE}",
                f"{ours.mean():.1f} against {oasm.mean():.1f}: {times:.2f}",
                between(times, 1 + LARGE),
            )
        )
    return claims


def judge(outcome: Outcome, what: str, covered: Mapping[str, Any]) -> list[Claim]:
    """Judge every claim."""
    claims = against_baselines(outcome) + against_oracle(outcome) + on_parameters(outcome)
    return claims + on_snapshot(outcome, what, covered)


def typical_run(outcome: Outcome, covered: Mapping[str, Any]) -> int:
    """Return the run to draw: the one whose lead over OASM in that episode is the median."""
    lead = (covered["LinOASM"] - covered["OASM"])[:, outcome.snapshot - 1]
    return int(np.argsort(lead, kind="stable")[len(lead) // 2])


def show_headline(outcome: Outcome, claims: list[Claim], digits: int) -> None:
    """Print the verdicts, and every policy's return."""
    runs, episodes = outcome.rewards["oracle"].shape
    show(f"Claims, {runs} runs", HEADER, claims)
    late, ours = episodes // 6, outcome.returns("LinOASM")
    rows = [
        [
            name,
            f"{mean_of(outcome.returns(name)):.{digits}f}",
            f"{mean_of(outcome.returns(name) - ours):+.{digits}f}" * (name != "LinOASM"),
            f"{outcome.returns(name, episodes - late + 1).mean():.{digits}f}",
        ]
        for name in dict.fromkeys([*SHOWN, *outcome.rewards])
    ]
    header = ["policy", f"after {episodes:,}", "less LinOASM", f"last {late} alone"]
    show("Per-step return", header, rows)
    for name in ("status", "divergences"):
        print(f"Episodes with nonzero {name}: {int((outcome.data[name] != 0).sum())}\n")


def show_variants(
    title: str, variants: Mapping[str, tuple[Outcome, list[Claim]]], digits: int
) -> None:
    """Print the returns and verdicts of several versions of a problem, side by side."""
    outcomes, verdicts = zip(*variants.values(), strict=True)
    rows = [["runs", *(o.data.sizes["run"] for o in outcomes)]]
    for name in (*SHOWN[:4], BLIND, CHANCES, "oracle"):
        rows.append([name, *(f"{o.returns(name).mean():.{digits}f}" for o in outcomes)])
    for claims in zip(*verdicts, strict=True):
        cells = (f"**{c.verdict}** {c.ours.split(': ')[-1]}".strip() for c in claims)
        rows.append([claims[0].paper, *cells])
    show(title, ["", *variants], rows)


def draw_returns(outcome: Outcome) -> Figure:
    """Draw Figure 1a or 2a: on the paper's linear axis, and on a logarithmic one."""
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    runs, episodes = outcome.rewards["oracle"].shape
    points = np.unique(np.geomspace(1, episodes, 200).round().astype(int))
    axes = figure.subplots(1, 2, sharey=True)
    for name in (*SHOWN, BLIND, CHANCES, "oracle"):
        curves = outcome.curves(name)
        colour = COLOURS.get(name.split(",")[0], "0.5" if name == BLIND else "black")
        dashes = {"oracle": ":", CHANCES: "-."}.get(name, "--" if "NUTS" in name else "-")
        mean, low, high = np.transpose([mean_of(column) for column in curves.T[points - 1]])
        for ax in axes:
            ax.plot(points, mean, color=colour, linestyle=dashes, linewidth=1.4, label=name)
            if name in SHOWN[:3]:
                ax.fill_between(points, low, high, color=colour, alpha=0.15, linewidth=0)
    for ax, scale in zip(axes, ("linear", "log"), strict=True):
        ax.axhline(outcome.returns("OASM").mean(), color=COLOURS["OASM"], linewidth=0.6)
        ax.set(xscale=scale, xlabel="episode", xlim=(1, episodes))
        ax.grid(alpha=0.25)
    axes[0].set_ylabel("per-step return")
    note = "bands: pointwise 95% intervals of the paper's learners; thin line: where OASM ends"
    figure.suptitle(f"mean of {runs} runs; {note}", fontsize="small")
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, fontsize="small"
    )
    return figure
