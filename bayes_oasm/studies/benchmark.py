"""The suite against the known methods, each tuned by a race."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tqdm import tqdm

from bayes_oasm import variants
from bayes_oasm.datasets.suite import NEWEST, suite
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.system import PathLike, workers
from bayes_oasm.studies.board import Board, floor_cells, study_facts, written_board
from bayes_oasm.studies.cells import Cells
from bayes_oasm.studies.grid import study_folder, write_tables
from bayes_oasm.studies.identity import Cell, plan, replanned
from bayes_oasm.studies.names import CONTEXTUAL, option_owners, split, value_in
from bayes_oasm.studies.scores import BAYESIAN, FREQUENTIST, scored
from bayes_oasm.studies.sources import Sources
from bayes_oasm.studies.store import Store
from bayes_oasm.studies.study import SEED_STEP, Point, Study, read_study, trial_policy
from bayes_oasm.studies.tuning import Race, Round, run_races, tuned_on_each_problem
from bayes_oasm.studies.workers import AnyExecutor, OnDemand, check_executor, kept_running

Names = str | Iterable[str] | None
Options = dict[str, object]  # a policy's table in a study

_SCALES = [0.125, 0.25, 0.5, 1.0, 2.0]
# Each method has one knob, so that all get about the same tuning.
METHODS: dict[str, Options] = {
    "linoasm": {"policy": "linoasm", "rho": [0.125, 0.25, 0.5, 1.0, 2.0]},
    "ts-laplace": {"policy": "ts-laplace", "scale": _SCALES},
    "ts-nuts": {"policy": "ts-nuts", "scale": _SCALES},
    "ucb-laplace": {"policy": "ucb-laplace", "quantile": [0.6, 0.75, 0.9, 0.99, 0.9999]},
    "ts-hierarchical": {"policy": "ts-hierarchical", "scale": [0.2, 0.4, 0.8]},
    "epsilon-greedy": {"policy": "epsilon-greedy", "epsilon": [0.003, 0.01, 0.03, 0.1, 0.3]},
    "oasm": {"policy": "oasm"},
    **{
        name: {"policy": f"variants.{name}", **getattr(variants, name).grid}
        for name in variants.__all__
        if name != "inflated"  # which is ts-laplace
    },
}
_BY_FAMILY = {
    BAYESIAN: (
        *("ts-laplace", "ts-nuts", "ucb-laplace", "optimistic", "fresh_draw", "variational"),
        *("ensemble", "langevin", "information_directed"),
    ),
    FREQUENTIST: (
        *("linoasm", "epsilon-greedy", "greedy", "hessian_bonus", "self_concordant"),
        *("randomised_ucb", "perturbed_leader", "perturbed_history"),
    ),
    "hierarchical model": ("ts-hierarchical", "hierarchical_bonus"),
    "no features": ("oasm", "beta_thompson", "beta_ucb"),
}
FAMILIES = {name: family for family, names in _BY_FAMILY.items() for name in names}
# These take about 2 to 5 times as long as LinOASM, and those 15 times or more.
_DEARER = (
    "ts-nuts",
    "langevin",
    "variational",
    "ensemble",
    "perturbed_leader",
    "perturbed_history",
)
_DEAREST = ("information_directed", "ts-hierarchical", "hierarchical_bonus")


class Effort(NamedTuple):
    """A method's runs on each problem."""

    rounds: tuple[int, ...]  # of the race among its settings
    fresh: int


class Size(NamedTuple):
    """How much is run."""

    problems: tuple[str, ...] | None  # of the generated ones, or None for all
    methods: tuple[str, ...]
    episodes: int
    efforts: tuple[Effort, Effort, Effort]  # for the cheap, the dearer and the dearest methods

    def effort(self, method: str) -> Effort:
        """Return a known method's, or that of the cheap ones for a user's policy."""
        return self.efforts[2 if method in _DEAREST else int(method in _DEARER)]


SIZES = {
    # All its problems but the last have the same shapes, so each method compiles twice.
    "quick": Size(
        ("sparse-features", "item-effects", "dependent-states", "prior-theta"),
        tuple(name for name in METHODS if name not in _DEARER + _DEAREST),
        300,
        (Effort((8, 12, 24), 200), Effort((6, 12, 18), 100), Effort((4, 6, 8), 50)),
    ),
    "full": Size(
        None,
        tuple(METHODS),
        1000,
        (Effort((10, 20, 40), 300), Effort((6, 12, 18), 200), Effort((4, 6, 8), 50)),
    ),
}
# With two threads, one cell plays while another compiles or is saved.
_TWO_THREADS = OnDemand(lambda: workers(2))


def benchmark(
    policies: Mapping[str, Any] | None = None,
    size: str = "quick",
    *,
    data: PathLike | None = None,
    against: Names = None,
    problems: Names = None,
    baseline: str = "linoasm",
    runs: int | None = None,
    seed: int | None = None,
    out: PathLike = "out/benchmark",
    executor: AnyExecutor = None,
    progress: bool = True,
) -> Board:
    """Tune your policies and the known methods on the suite, and compare them on fresh seeds.

    Like a `sweep` it resumes after Ctrl-C, and another policy reuses the others' cells.

    Parameters
    ----------
    policies : dict from name to policy, optional
        As in a study: a policy, an index, or a table such as `{"policy": ucb, "c": [0.5, 1, 2]}`,
        whose lists are tuned. A list of numbers is extended if its best is at an end.
    size : "quick" or "full"
    data : str or Path, optional
        A folder of real data sets, as for `suite`.
    against, problems : list of str, optional
        Known methods, and problems of the suite. The defaults are the size's.
    baseline : str
        A known method or one of yours, from which the differences are taken.
    runs : int, optional
        The fresh runs of every policy on each problem. The default is the size's, which gives the
        slow methods fewer.
    seed : int, optional
        The seed from which those of all runs follow. The default is 0.
    out, executor, progress : optional
        As for `sweep`. The default executor has two threads.
    """
    if not isinstance(policies, Mapping | None):
        raise ValueError(
            f'policies must be a dict by name, such as {{"mine": my_index}}, not {policies!r}'
        )
    study = benchmark_study(
        policies or {},
        size,
        data=data,
        against=against,
        problems=problems,
        baseline=baseline,
        seed=seed,
    )
    return run_benchmark(study, size, runs, out, executor, progress)


def benchmark_study(
    own: Mapping[str, object],
    size: str,
    *,
    data: PathLike | None,
    against: Names,
    problems: Names,
    baseline: str,
    seed: int | None,
) -> Study:
    """Return the study of a user's policies, each as a study takes it, and the known methods."""
    chosen, available = SIZES[checks.choice("size", size, SIZES)], suite(data, version=NEWEST)
    if problems is None:
        left_out = set(suite(version=NEWEST)) - set(chosen.problems or available)
        problems = [name for name in available if name not in left_out]
    names = checks.choices("against", chosen.methods if against is None else against, list(METHODS))
    baseline = checks.choice("baseline", baseline, [*own, *METHODS])
    if taken := [name for name in own if name in METHODS]:
        raise ValueError(f"{taken[0]!r} is a known method's name. Give your policy another")
    known = {name: METHODS[name] for name in [baseline, *names] if name in METHODS}
    problems = checks.choices("problems", problems, list(available))
    return read_study(
        {
            "problems": {name: available[name] for name in problems},
            "policies": _reading_contexts({**own, **known}),
            "episodes": chosen.episodes,
            "runs": chosen.efforts[0].rounds[0],
            "seed": 0 if seed is None else checks.seed(seed),
            "baseline": baseline,
        }
    )


def run_benchmark(
    study: Study,
    size: str,
    runs: int | None,
    out: PathLike,
    executor: AnyExecutor,
    progress: bool = True,
    formats: Sequence[str] = (),
) -> Board:
    """Tune and confirm one problem after another, since compiled programs are kept for only a few.

    Ctrl-C is raised, with the finished cells kept.
    """
    check_executor(executor)
    effort, (seed,) = SIZES[size].effort, study.seeds
    fresh = study.fresh(SIZES[size].efforts[0].fresh if runs is None else runs, seed=None)
    # The fresh seed is one step from the study's, and the later rounds' seeds follow it.
    seeds = [(seed + steps * SEED_STEP) % 2**63 for steps in (0, 2, 3)]

    def race(first: list[Cell]) -> Race:
        return Race(study, first, list(map(Round, effort(_name(first[0])).rounds, seeds)))

    def on_fresh_seed(cell: Cell) -> list[Cell]:
        if runs is None and _name(cell) != study.baseline:  # with whose runs all are paired
            return replanned(replace(fresh, runs=effort(_name(cell)).fresh), cell)
        return replanned(fresh, cell)

    def play(planned: list[Cell]) -> Cells:
        if (cells := store.run(study, planned, running, progress)).interrupted:
            raise KeyboardInterrupt
        return cells

    tuning, confirming = list[Cell](), list[Cell]()
    with (
        study_folder(study, out) as folder,
        kept_running(_TWO_THREADS if executor is None else executor) as running,
    ):
        planned = plan(study, progress)
        floors = floor_cells(fresh, planned)  # first, since it refuses more runs than fit
        problems = itertools.groupby(planned, lambda cell: cell.pair.problem_point)
        # With hundreds of runs, every pick of every cell would take gigabytes.
        store = Store(folder, keeps_results=False)
        bar = tqdm(problems, "problems", len(study.problems), unit="problem", disable=not progress)
        for (problem, first), floor in zip(bar, floors, strict=True):
            bar.set_postfix_str(str(problem))
            races = [race(list(cells)) for _, cells in itertools.groupby(first, _name)]
            run_races(races, play)
            tuning += (raced := [cell for one in races for cell in one.cells])
            (tuned,) = tuned_on_each_problem(store.cells(study, raced))
            confirming += [cell for own in tuned for cell in on_fresh_seed(own.best.cells[0])]
            play([*confirming, floor])
        tried = store.cells(study, tuning)
        write_tables(tried)
        tried.warn("table.csv")
        tuned_on_all, cells = tuned_on_each_problem(tried), store.cells(fresh, confirming)
        scores = scored(tuned_on_all, cells, floors, FAMILIES)
        facts = {"Suite": f"version {NEWEST}, size {size}"}
        facts |= study_facts(tried, cells, per_problem=True)
        return written_board(scores, tried, facts, formats)


def _name(cell: Cell) -> str:
    return cell.pair.policy_point.entry.name


def policy_tables(specs: Iterable[str]) -> dict[str, Options]:
    """Return the table of each `--policy` under a short name. Values between commas make a list."""
    tables: dict[str, Options] = {}
    for spec in specs:
        name, options = split(spec)
        for key, value in options.items():
            if isinstance(value, str) and "," in value:
                options[key] = [value_in(part.strip()) for part in value.split(",")]
        short = name.rpartition(":")[2]
        label = next((x for x in (short, spec) if x not in (*tables, *METHODS)), f"my {spec}")
        tables[label] = {"policy": name, **options}
    return tables


def _reading_contexts(policies: Mapping[str, object]) -> dict[str, object]:
    """Let every policy that takes a transform, and has none, read a problem's contexts."""
    sources = Sources()

    def is_free(point: Point) -> bool:
        policy = trial_policy(point, sources)
        takes = "transform" in option_owners(policy) and "transform" not in point.options
        typed = policy.inference.reads_episodes  # which takes no transform that changes
        return takes and policy.transform is None and not typed

    tables: dict[str, object] = {}
    for entry in read_study({"policies": policies}).policies:
        table = given if isinstance(given := policies[entry.name], Mapping) else {"policy": given}
        free = all(map(is_free, entry.points()))
        tables[entry.name] = {**table, "transform": CONTEXTUAL} if free else table
    return tables
