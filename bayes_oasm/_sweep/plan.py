"""From a study to its cells, with every mistake found before any of them runs."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from tqdm import tqdm

from bayes_oasm._policies.policy import BasePolicy
from bayes_oasm._problem import Problem
from bayes_oasm._simulation.sizing import ComparisonSize
from bayes_oasm._spec.sources import Sources
from bayes_oasm._sweep import identity, recipes
from bayes_oasm._sweep.identity import Trace, Traces, content
from bayes_oasm._sweep.recipes import Recipe, blamed
from bayes_oasm._sweep.study import Study, Variant

_MOST_CELLS = 100_000


class Pair(NamedTuple):
    """One problem and one policy, as the study names them and as objects."""

    where: Variant
    who: Variant
    problem: Problem
    policy: BasePolicy
    recipe: Recipe


class Cell(NamedTuple):
    """One call of `compare`. Cells with the same key have the same result."""

    key: str
    pair: Pair
    episodes: int
    runs: int
    seed: int
    traces: Traces

    @property
    def reusable(self) -> bool:
        """Whether the key tells all that the result depends on."""
        return all(trace.program for trace in self.traces if trace)

    def __str__(self) -> str:
        return f"{self.pair.who} on {self.pair.where}, {self.episodes} episodes, seed {self.seed}"


def plan(study: Study, sources: Sources, progress: bool) -> list[Cell]:
    """Return the cells, in the order of the study. The quick checks come first."""
    document = study.document
    _check_size(study)
    wheres = [variant for entry in study.problems for variant in entry.variants()]
    whos = [variant for entry in study.policies for variant in entry.variants()]
    for who in whos:
        recipes.check_policy_options(document, who, sources)
    makers = [recipes.problem_maker(document, where, sources) for where in wheres]
    cells: list[Cell] = []
    with tqdm(
        total=len(wheres) * len(whos), desc="checking", leave=False, disable=not progress
    ) as bar:
        for where, make in zip(wheres, makers, strict=True):
            with blamed(document, where):
                problem = make()
                digest, has_code = content(problem)
                sizes = itertools.product(study.episodes, [study.runs], study.seeds)
                traces = {
                    x: identity.problem_trace(problem, *x) if has_code else None for x in sizes
                }
            for who in whos:
                with blamed(document, who, f"on {where}"):
                    recipe = Recipe.from_variant(who, problem)
                    pair = Pair(where, who, problem, recipe.make(sources), recipe)
                    cells += _cells(study, pair, digest, traces)
                bar.update()
    return cells


def _cells(
    study: Study, pair: Pair, digest: str, of_problem: dict[tuple[int, int, int], Trace | None]
) -> Iterator[Cell]:
    (settings, has_code), (items, width) = content(pair.policy), pair.problem.features.shape
    for episodes in study.episodes:
        ComparisonSize(items, width, pair.problem.budget, episodes, study.runs, 1).require_memory()
        if not has_code:
            identity.check_fit(pair.problem, pair.policy, episodes)
        own = None
        for seed in study.seeds:
            sizes = episodes, study.runs, seed
            if has_code and (own is None or pair.policy.starts_by_run):
                own = identity.policy_trace(pair.problem, pair.policy, *sizes)
            traces = Traces(of_problem[sizes], own)
            # Code that no trace shows is told apart by its place in the study.
            code = [t and [t.program or f"{pair.who} on {pair.where}", t.arrays] for t in traces]
            parts = [identity.versions(), digest, settings, code, *sizes]
            yield Cell(content(parts).digest[:24], pair, *sizes, traces)


def _check_size(study: Study) -> None:
    problems, policies = (
        sum(math.prod(map(len, entry.values.values())) for entry in entries)
        for entries in (study.problems, study.policies)
    )
    if (count := problems * policies * len(study.episodes) * len(study.seeds)) > _MOST_CELLS:
        with study.document.at():
            raise ValueError(f"the grid has {count:,} cells, and a sweep takes {_MOST_CELLS:,}")
