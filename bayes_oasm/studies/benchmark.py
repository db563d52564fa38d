"""The suite against the known methods. A released size keeps its problems, grids and seeds."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

from bayes_oasm import variants
from bayes_oasm.datasets.suite import suite
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.system import PathLike, workers
from bayes_oasm.studies.board import Board
from bayes_oasm.studies.confirm import Request, confirm
from bayes_oasm.studies.grid import run_study, tuning_of
from bayes_oasm.studies.names import CONTEXTUAL, option_owners
from bayes_oasm.studies.recipes import check_policy_options
from bayes_oasm.studies.sources import Sources
from bayes_oasm.studies.study import Variant, read_study
from bayes_oasm.studies.workers import ExecutorFactory, checked_executor

Table = dict[str, Any]  # a policy's options, as in a study
_SCALES = [0.125, 0.25, 0.5, 1.0, 2.0]
# Each method has one knob, so that all get about the same tuning.
METHODS: dict[str, Table] = {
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


def benchmark_study(
    own: Mapping[str, Any], size: Size, data: Any, against: Any, problems: Any, baseline: Any
) -> dict[str, Any]:
    """Return the study of a user's policies, each as a study takes it, and the known methods."""
    available = suite(data)
    if problems is None:
        left_out = set(suite()) - set(size.problems or available)
        problems = [name for name in available if name not in left_out]
    names = checks.choices("against", size.methods if against is None else against, list(METHODS))
    baseline = checks.choice("baseline", baseline, [*own, *METHODS])
    if taken := [name for name in own if name in METHODS]:
        raise ValueError(f"{taken[0]!r} is a known method's name. Give your policy another")
    known = {name: METHODS[name] for name in [baseline, *names] if name in METHODS}
    problems = checks.choices("problems", problems, list(available))
    return {
        "problems": {name: available[name] for name in problems},
        "policies": _reading_contexts({**own, **known}),
        "episodes": size.episodes,
        "runs": size.runs,
        "baseline": baseline,
    }


def _reading_contexts(policies: Mapping[str, Any]) -> dict[str, Any]:
    """Let every policy that takes a transform, and has none, read a problem's contexts."""
    study, tables = read_study({"policies": policies}), {}
    sources = Sources.from_folder(study.document.folder)

    def is_free(variant: Variant) -> bool:
        policy = check_policy_options(study.document, variant, sources)
        takes = "transform" in option_owners(policy) and "transform" not in variant.options
        typed = policy.inference.reads_episodes  # whose features must be fixed
        return takes and policy.transform is None and not typed

    for entry in study.policies:
        table = given if isinstance(given := policies[entry.name], Mapping) else {"policy": given}
        free = all(map(is_free, entry.variants()))
        tables[entry.name] = {**table, "transform": CONTEXTUAL} if free else table
    return tables


Names = str | Iterable[str] | None


def benchmark(
    policies: Mapping[str, Any] | None = None,
    size: str = "quick",
    *,
    data: PathLike | None = None,
    against: Names = None,
    problems: Names = None,
    baseline: str = "linoasm",
    out: PathLike = "out/benchmark",
    executor: Any = None,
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
    chosen = SIZES[checks.choice("size", size, SIZES)]
    study = benchmark_study(policies or {}, chosen, data, against, problems, baseline)
    make_executor = (
        two_threads if executor is None else partial(nullcontext, checked_executor(executor))
    )
    return run_benchmark(study, chosen.fresh_runs, out, make_executor, progress)


def two_threads() -> AbstractContextManager[Executor]:
    """Return the default executor, with which one cell plays while another compiles or is saved."""
    return workers(2, lambda: None)


def run_benchmark(
    study: Mapping[str, Any],
    fresh_runs: int,
    out: PathLike,
    make_executor: ExecutorFactory,
    progress: bool,
    formats: Sequence[str] = (),
) -> Board:
    """Sweep and confirm. Ctrl-C before the settings are chosen is raised, with the cells kept."""
    found, checked = run_study(study, out, make_executor, progress, None)
    if found.interrupted:
        raise KeyboardInterrupt
    request = Request.checked(checked, None, True, fresh_runs, None)
    return confirm(tuning_of(found), request, found.out, make_executor, formats)
