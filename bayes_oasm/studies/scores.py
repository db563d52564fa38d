"""From fresh runs to scores, verdicts and the ranking.

A score is (return - uniform) / (oracle - uniform), with both ends averaged over all runs of the
problem. That is 1 less the regret's share of the regret of uniform picks.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayes_oasm.runtime.checks import Floats
from bayes_oasm.statistics import LEVEL
from bayes_oasm.studies.cells import Cells
from bayes_oasm.studies.identity import Cell
from bayes_oasm.studies.significance import Sample, holm
from bayes_oasm.studies.study import spelt, title
from bayes_oasm.studies.tuning import Tuned
from bayes_oasm.variants.baselines import ConstantIndex

BASELINE, BETTER, WORSE, EQUAL, UNDECIDED = "baseline", "better", "worse", "equal", "undecided"
VERDICTS = (BETTER, WORSE, EQUAL, UNDECIDED)
OWN, FLOOR = "yours", "floor"
BAYESIAN, FREQUENTIST = "logistic, Bayesian", "logistic, frequentist"
STUCK = 0.2  # of score, by which a run's last quarter is behind the baseline's median one


class Runs(NamedTuple):
    """One policy's fresh runs on one problem. Regrets are shares of that of uniform picks."""

    tuned: Tuned
    cells: list[Cell]
    regret: Floats
    late_regret: Floats  # in the last quarter of the episodes

    @property
    def score(self) -> float:
        return float(1 - self.regret.mean())

    def lead_over(self, other: "Runs") -> Sample:
        """Return the differences in score on the same users.

        In a run that was not seen, either may do no better than uniform picks.
        """
        runs = min(len(self.regret), len(other.regret))
        return Sample(other.regret[:runs] - self.regret[:runs], -other.score, self.score)


class OnProblem(NamedTuple):
    """All policies' fresh runs on one problem."""

    title: str
    policies: dict[str, Runs]
    span: float  # the mean regret of uniform picks, or NaN unless it is above 0
    uniform: Floats  # each of their runs' share of that


@dataclass(frozen=True)
class Scores:
    """All that a board knows."""

    cells: Cells
    problems: list[OnProblem]
    baseline: str
    families: dict[str, str]  # of each policy

    @property
    def own(self) -> list[str]:
        """The user's policies, which in a sweep are all but the baseline and the floors."""
        return [x for x, family in self.families.items() if family == OWN and x != self.baseline]

    @property
    def known(self) -> list[str]:
        """The benchmark's methods, but for the floors."""
        return [x for x, family in self.families.items() if family not in (OWN, FLOOR)]

    def lead(self, problem: OnProblem, policy: str) -> Sample:
        """Return a policy's differences in score from the baseline."""
        return problem.policies[policy].lead_over(problem.policies[self.baseline])

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each problem and policy, indexed by the problems' titles."""
        table = self.cells.summary()
        rows = [(problem, name) for problem in self.problems for name in problem.policies]
        tuned = [problem.policies[name].tuned for problem, name in rows]
        edges = [", ".join(f"{end} {axis}" for axis, end, *_ in one.edges()) for one in tuned]
        place = table.columns.get_loc("runs")
        table.insert(place, "settings", [spelt(one.best.point.settings) for one in tuned])
        table.insert(place + 1, "at_edge", edges)

        leads = [self.lead(*row) for row in rows]
        table["score"] = [problem.policies[name].score for problem, name in rows]
        table["stuck"] = [self._stuck(*row) for row in rows]
        table = table.join(_estimates("score_difference", leads))
        table = table.join(self._against_baseline(table["policy"], leads))
        if self.own and self.known:
            table = table.join(self._against_best_known(rows))
        table.index = [problem.title for problem, _ in rows]
        return table

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """A row for each policy, best first. Run r of every problem counts as one run."""
        names = list(self.families)
        scored = [one for one in self.problems if np.isfinite(one.span)] or self.problems
        overall = zip(*(self._overall(name, scored) for name in names), strict=True)
        columns = ("score", "score_difference", "beats_baseline")
        ranking = pd.DataFrame({"policy": names}).join(list(map(_estimates, columns, overall)))
        shares = ["beats_baseline_low", "beats_baseline_high"]
        ranking[shares] = ranking[shares].clip(0, 1)
        by_policy = self.table.groupby("policy", sort=False)
        ranking["stuck"] = by_policy["stuck"].mean().to_numpy()
        for verdict in VERDICTS:
            ranking[verdict] = by_policy["verdict"].agg(lambda x, v=verdict: sum(x == v)).to_numpy()
        ranks = ranking["score"].rank(method="min", ascending=False)
        ranking.insert(0, "rank", ranks.astype("Int64"))
        return ranking.sort_values("rank", kind="stable", ignore_index=True)

    def rows_on(self, problem: OnProblem) -> pd.DataFrame:
        """Return the table's rows of one problem, by policy and in the order of the ranking."""
        return self.table.loc[[problem.title]].set_index("policy").loc[self.ranking["policy"]]

    def _stuck(self, problem: OnProblem, policy: str) -> float:
        usual = np.median(problem.policies[self.baseline].late_regret)
        behind = problem.policies[policy].late_regret - usual
        return float(np.mean(behind > STUCK)) if np.isfinite(behind).all() else np.nan

    def _against_baseline(self, policies: pd.Series, leads: list[Sample]) -> pd.DataFrame:
        """Correct the user's rows together, and each other policy's rows among themselves."""
        own = self.own if self.families[self.baseline] != OWN else self.own + self.known
        family = policies.mask(policies.isin(own), "")[policies != self.baseline]
        tested = [
            _tested([leads[row] for row in rows.index]).set_axis(rows.index)
            for _, rows in family.groupby(family)
        ]
        table = pd.concat(tested or [_tested([])]).reindex(policies.index)
        return table.fillna({"verdict": BASELINE})

    def _against_best_known(self, rows: list[tuple[OnProblem, str]]) -> pd.DataFrame:
        """The best is chosen on these same runs, so each row counts as a test of every method."""
        rivals, leads = {}, []
        for row, (problem, name) in enumerate(rows):
            if name in self.own:
                scores = pd.Series({x: problem.policies[x].score for x in self.known})
                rivals[row] = scores.fillna(-np.inf).idxmax()
                leads.append(problem.policies[name].lead_over(problem.policies[rivals[row]]))
        columns = {
            "best_known": list(rivals.values()),
            "best_known_difference": [lead.mean for lead in leads],
            "best_known_verdict": _tested(leads, len(self.known))["verdict"].tolist(),
        }
        return pd.DataFrame(columns, list(rivals))

    def _overall(self, name: str, problems: list[OnProblem]) -> tuple[Sample, Sample, Sample]:
        """Return each run's score, lead and share of wins, as means over the problems.

        A run that was not seen may be stuck on one of them.
        """
        scores, count = [], len(problems)
        for problem in problems:
            regret = problem.policies[name].regret
            uniform = problem.uniform[: len(regret)]  # whose own luck moves the unit
            scores.append(1 - regret + regret.mean() * (uniform - uniform.mean()))
        score, leads = np.mean(scores, axis=0), [self.lead(problem, name) for problem in problems]
        lead = np.mean([one.values for one in leads], axis=0)
        least, most = np.mean([(one.least, one.most) for one in leads], axis=0) - lead.mean()
        wins = np.mean([(1 + np.sign(one.values)) / 2 for one in leads], axis=0)
        return (
            Sample(score, score.mean() * (1 - 1 / count), score.max()),
            Sample(lead, lead.mean() + least / count, lead.mean() + most / count),
            Sample(wins, wins.min(), wins.max()),
        )


def scored(
    tuned: list[list[Tuned]], cells: Cells, floors: list[Cell], known: Mapping[str, str]
) -> Scores:
    """Score the cells, which come by problem, policy and seed. `known` has methods' families."""
    seeds, planned, problems = len(cells.study.seeds), iter(cells.planned), []
    for policies, uniform in zip(tuned, floor_regrets(cells, floors), strict=True):
        span, runs = span_of(uniform), {}
        for one in policies:
            own = [next(planned) for _ in range(seeds)]
            regret, late = (cells.figure(name, own) / span for name in ("regret", "late_regret"))
            runs[one.best.point.entry.name] = Runs(one, own, regret, late * own[0].episodes)
        point = own[0].pair.problem_point
        episodes = {"episodes": own[0].episodes} if len(cells.study.episodes) > 1 else {}
        heading = title(point.entry.name, point.settings | episodes)
        problems.append(OnProblem(heading, runs, span, uniform / span))
    families = {
        name: FLOOR if _is_floor(runs.cells[0]) else known.get(name, OWN)
        for name, runs in problems[0].policies.items()
    }
    return Scores(cells, problems, str(cells.study.baseline), families)


def floor_regrets(cells: Cells, floors: list[Cell]) -> Floats:
    """Return the regrets of uniform picks as (problems, runs), from cells by problem and seed."""
    regrets, episodes = cells.figure("regret", floors), [cell.episodes for cell in floors]
    totals = cells.figure("oracle_return", floors) * np.repeat(episodes, floors[0].runs)
    regrets[np.abs(regrets) <= 1e-12 * np.abs(totals)] = 0  # which is all rounding
    return regrets.reshape(-1, len(cells.study.seeds) * floors[0].runs)


def span_of(uniform: Floats) -> float:
    """Return the unit of score. Less than rounding leaves nothing to be gained."""
    return float(uniform.mean()) if uniform.mean() > 1e-9 * np.abs(uniform).max() else np.nan


def _is_floor(cell: Cell) -> bool:
    return isinstance(getattr(cell.pair.policy, "index", None), ConstantIndex)


def _estimates(name: str, samples: Sequence[Sample]) -> pd.DataFrame:
    """Return means with their intervals. A policy differs from itself by exactly nothing."""
    rows = [(x.mean, *(x.interval() if np.any(x.values) else (0.0, 0.0))) for x in samples]
    return pd.DataFrame(rows, columns=[name, f"{name}_low", f"{name}_high"])


def _tested(leads: list[Sample], rivals: int = 1) -> pd.DataFrame:
    """Return the verdicts of one family of comparisons, each with the best of so many rivals."""
    p_values = np.array([lead.p_value() for lead in leads])
    adjusted = holm(rivals * p_values)
    p_equal = holm(rivals * np.array([lead.p_equal() for lead in leads]))

    def verdict(lead: Sample, differs: float, equal: float) -> str:
        if differs < 1 - LEVEL:
            return BETTER if lead.mean > 0 else WORSE
        is_same = len(lead.values) > 1 and not lead.values.any()
        return EQUAL if equal < 1 - LEVEL or is_same else UNDECIDED

    verdicts = list(map(verdict, leads, adjusted, p_equal))
    more = [
        lead.more_runs(rivals * len(leads)) if one == UNDECIDED else np.nan
        for lead, one in zip(leads, verdicts, strict=True)
    ]
    columns = {"p_value": p_values, "p_adjusted": adjusted, "p_equal": p_equal}
    return pd.DataFrame(columns | {"verdict": pd.Series(verdicts, dtype=object), "more_runs": more})
