"""`bayes-oasm benchmark`: a user's policies against the known methods, with no study file."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any


def add_flags(command: ArgumentParser) -> None:
    """Add the flags that `benchmark` reads, but for the executor's and the formats."""
    add = command.add_argument
    add(
        "--policy",
        action="append",
        default=[],
        metavar="FILE.py:NAME",
        help="an index, an inference or a policy of your own. Options follow a colon, and one "
        "with several values is tuned, as in mine.py:ucb:c=0.5,1,2. Repeat it for more",
    )
    add("--size", choices=("quick", "full"), default="quick", help="(default: quick)")
    add("--data", type=Path, metavar="DIR", help="a folder of real data sets, to add those")
    add("--against", action="append", metavar="NAME", help="a known method; repeat it for more")
    add("--problem", action="append", metavar="NAME", help="one of the suite; repeat it for more")
    add("--baseline", default="linoasm", metavar="NAME", help="(default: linoasm)")
    add(
        "--out",
        type=Path,
        default=Path("out/benchmark"),
        metavar="DIR",
        help="where to write, and to find finished cells (default: out/benchmark)",
    )


def benchmark(arguments: Namespace) -> bool:
    """Run and print. Return whether all cells were run, and exit with 1 if any failed."""
    from bayes_oasm.cli.commands import executor_factory
    from bayes_oasm.cli.table import format_board
    from bayes_oasm.studies.benchmark import SIZES, benchmark_study, run_benchmark, two_threads

    size, own = SIZES[arguments.size], _tables(arguments.policy)
    chosen = arguments.data, arguments.against, arguments.problem, arguments.baseline
    study = benchmark_study(own, size, *chosen)
    for name, table in own.items():
        if not any(isinstance(value, list) for value in table.values()):
            advice = f"To tune an option, give it several values, as in {table['policy']}:c=0.5,1,2"
            print(f"{name} has one setting, and the others are tuned. {advice}", file=sys.stderr)
    on_dask = arguments.workers is not None or arguments.scheduler is not None
    given = (
        arguments.out,
        executor_factory(arguments) if on_dask else two_threads,
        True,
        arguments.format,
    )
    board = run_benchmark(study, size.fresh_runs, *given)
    print(format_board(board))
    print(
        f"Fresh cells: {board.computed} computed, {board.reused} reused. board.html, board.csv, "
        f"board.tex and more are in {board.out}",
        file=sys.stderr,
    )
    if board.errors and not board.interrupted:
        raise SystemExit(1)
    return not board.interrupted


def _tables(specs: list[str]) -> dict[str, dict[str, Any]]:
    """Return each policy's table under a short name. Values between commas make a list."""
    from bayes_oasm.studies.benchmark import METHODS
    from bayes_oasm.studies.names import split, value_in

    tables: dict[str, dict[str, Any]] = {}
    for spec in specs:
        name, options = split(spec)
        for key, value in options.items():
            if isinstance(value, str) and "," in value:
                options[key] = [value_in(part.strip()) for part in value.split(",")]
        short = name.rpartition(":")[2]
        label = next((x for x in (short, spec) if x not in (*tables, *METHODS)), f"my {spec}")
        tables[label] = {"policy": name, **options}
    return tables
