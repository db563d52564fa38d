"""`bayes-oasm sweep` and `benchmark`."""

from argparse import Namespace

import bayes_oasm as bo
from bayes_oasm.cli.output import say
from bayes_oasm.studies.benchmark import benchmark_study, policy_tables, run_benchmark
from bayes_oasm.studies.grid import run_sweep
from bayes_oasm.studies.study import read_study
from bayes_oasm.studies.workers import AnyExecutor


def sweep(arguments: Namespace) -> bool:
    """Sweep and print, and with --confirm go on to the board."""
    runs, seed = arguments.fresh_runs, arguments.fresh_seed
    if not arguments.confirm and (arguments.one_setting or runs is not None or seed is not None):
        raise ValueError("--one-setting, --fresh-runs and --fresh-seed apply only with --confirm")
    executor = _executor(arguments)
    study = read_study(arguments.study)
    if arguments.confirm:
        study.fresh(runs, seed)  # refuses bad values before the sweep, which may take hours
    found = run_sweep(study, arguments.out, executor, formats=arguments.format)
    print(found.document().text(), flush=True)
    say(f"Cells: {_counts(found)}. The tables and plots are in {found.out}")
    if not arguments.confirm or found.interrupted:
        return _finished(found)
    per_problem = not arguments.one_setting
    board = found.confirm(per_problem=per_problem, runs=runs, seed=seed, executor=executor)
    print()
    _print_board(board)
    return _finished(board) and _finished(found)


def benchmark(arguments: Namespace) -> bool:
    """Run a user's policies against the known methods, and print the board."""
    executor = _executor(arguments)
    own = policy_tables(arguments.policy)
    study = benchmark_study(
        own,
        arguments.size,
        data=arguments.data,
        against=arguments.against,
        problems=arguments.problem,
        baseline=arguments.baseline,
        seed=arguments.seed,
    )
    for name, table in own.items():
        if not any(isinstance(value, list) for value in table.values()):
            advice = f"To tune an option, give it several values, as in {table['policy']}:c=0.5,1,2"
            say(f"{name} has one setting, and the others are tuned. {advice}")
    board = run_benchmark(
        study, arguments.size, arguments.runs, arguments.out, executor, formats=arguments.format
    )
    _print_board(board)
    return _finished(board)


def _executor(arguments: Namespace) -> AnyExecutor:
    if arguments.workers is None and arguments.scheduler is None:
        return None
    from bayes_oasm.studies import cluster  # which needs Dask

    if arguments.workers is not None:
        return cluster.local(arguments.workers)
    return cluster.joined(arguments.scheduler)


def _print_board(board: bo.Board) -> None:
    print(board.overview().text())
    where = f"board.html, board.csv, board.tex and more are in {board.out}"
    say(f"Fresh cells: {_counts(board)}. {where}")


def _counts(stage: bo.Sweep | bo.Board) -> str:
    return f"{stage.computed} computed, {stage.reused} reused, {len(stage.errors)} failed"


def _finished(stage: bo.Sweep | bo.Board) -> bool:
    """Return whether all cells were run, and exit with 1 if they were and any failed."""
    if stage.errors and not stage.interrupted:
        raise SystemExit(1)
    return not stage.interrupted
