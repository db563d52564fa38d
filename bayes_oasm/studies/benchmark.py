"""The suite against the known methods. A released size keeps its problems, grids and seeds."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from bayes_oasm import variants
from bayes_oasm.datasets.suite import suite
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.system import PathLike, workers
from bayes_oasm.studies.board import Board, confirm
from bayes_oasm.studies.grid import run_grid, study_folder
from bayes_oasm.studies.names import CONTEXTUAL, option_owners, split, value_in
from bayes_oasm.studies.sources import Sources
from bayes_oasm.studies.study import Point, Study, read_study, trial_policy
from bayes_oasm.studies.workers import AnyExecutor, OnDemand, check_executor

Names = str | Iterable[str] | None
Options = dict[str, object]  # a policy's table in a study

_SCALES = [0.125, 0.25, 0.5, 1.0, 2.0]
# Each method has one knob, so that all get about the same tuning.
METHODS: dict[str, Options] = {
    "linoasm": {"policy": "linoasm", "rho": [0.125, 0.25, 0.5, 1.0, 2.0]},
    "ts-laplace": {"policy": "ts-laplace", "scale": _SCALES},
    "ts-nuts": {"policy": "ts-nuts", "scale": _SCALES},
    "ucb-laplace": {"policy": "ucb-laplace", "quantile": [0.6, 0.75, 0.9, 0.99, 0.9999]},
    "ts-hierarchical": {"policy": "ts-hierarchical", "scale": [0.1, 0.3, 0.6]},
    "epsilon-greedy": {"policy": "epsilon-greedy", "epsilon": [0.003, 0.01, 0.03, 0.1, 0.3]},
    "oasm": {"policy": "oasm"},
    **{
        name: {"policy": f"variants.{name}", **getattr(variants, name).grid}
        for name in variants.__all__
        if name != "inflated"  # which is ts-laplace
    },
}


class Size(NamedTuple):
    """How much is run. The settings are chosen on `runs`, and confirmed on `fresh_runs`."""

    problems: tuple[str, ...] | None  # of the generated ones, or None for all
    methods: tuple[str, ...]
    episodes: int
    runs: int
    fresh_runs: int


_SLOW = ("ts-nuts", "ts-hierarchical", "variational")
SIZES = {
    # Its problems have the same shapes, so each method compiles once.
    "quick": Size(
        ("sparse-features", "misleading-start", "item-effects", "dependent-states"),
        tuple(name for name in METHODS if name not in _SLOW),
        300,
        5,
        20,
    ),
    "full": Size(None, tuple(METHODS), 1000, 10, 30),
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
    out: PathLike = "out/benchmark",
    executor: AnyExecutor = None,
    progress: bool = True,
) -> Board:
    """Tune your policies and the known methods on the suite, and compare them on fresh seeds.

    It is a `sweep` and its `confirm`, so it resumes, and another policy reuses the others' cells.

    Parameters
    ----------
    policies : dict from name to policy, optional
        As in a study: a policy, an index, or a table such as `{"policy": ucb, "c": [0.5, 1, 2]}`,
        whose lists are tuned.
    size : "quick" or "full"
    data : str or Path, optional
        A folder of real data sets, as for `suite`.
    against, problems : list of str, optional
        Known methods, and problems of the suite. The defaults are the size's.
    baseline : str
        A known method or one of yours, from which the differences are taken.
    out, executor, progress : optional
        As for `sweep`. The default executor has two threads.
    """
    if not isinstance(policies, Mapping | None):
        raise ValueError(
            f'policies must be a dict by name, such as {{"mine": my_index}}, not {policies!r}'
        )
    study = benchmark_study(
        policies or {}, size, data=data, against=against, problems=problems, baseline=baseline
    )
    return run_benchmark(study, size, out, executor, progress)


def benchmark_study(
    own: Mapping[str, object],
    size: str,
    *,
    data: PathLike | None,
    against: Names,
    problems: Names,
    baseline: str,
) -> Study:
    """Return the study of a user's policies, each as a study takes it, and the known methods."""
    chosen, available = SIZES[checks.choice("size", size, SIZES)], suite(data)
    if problems is None:
        left_out = set(suite()) - set(chosen.problems or available)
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
            "runs": chosen.runs,
            "baseline": baseline,
        }
    )


def run_benchmark(
    study: Study,
    size: str,
    out: PathLike,
    executor: AnyExecutor,
    progress: bool = True,
    formats: Sequence[str] = (),
) -> Board:
    """Sweep and confirm. Ctrl-C before the settings are chosen is raised, with the cells kept."""
    executor = _TWO_THREADS if executor is None else executor
    check_executor(executor)
    with study_folder(study, out) as folder:
        tuning = run_grid(study, folder, executor, progress)
        tuning.warn("table.csv")
        if tuning.interrupted:
            raise KeyboardInterrupt
        fresh = study.fresh(SIZES[size].fresh_runs, seed=None)
        return confirm(
            tuning, fresh, executor, per_problem=True, progress=progress, formats=formats
        )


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
