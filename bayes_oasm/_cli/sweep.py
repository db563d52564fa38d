"""`bayes-oasm sweep`."""

import sys
from argparse import Namespace
from contextlib import nullcontext
from functools import partial

from bayes_oasm._base import checks
from bayes_oasm._cli.table import aligned, plus_minus
from bayes_oasm._display.text import decimals
from bayes_oasm._sweep.results import Sweep
from bayes_oasm._sweep.study import Study, title
from bayes_oasm._sweep.sweep import ExecutorFactory, run_study
from bayes_oasm._sweep.tables import Grid, groups


def run(arguments: Namespace) -> bool:
    """Sweep and print. Return whether all cells were run, and exit with 1 if any failed."""
    found, study = run_study(
        arguments.study, arguments.out, _executor_factory(arguments), progress=True
    )
    print(_format(found, study))
    print(
        f"Cells: {found.computed} computed, {found.reused} reused, {len(found.errors)} failed. "
        f"The tables and plots are in {found.out}",
        file=sys.stderr,
    )
    if found.errors and not found.interrupted:
        raise SystemExit(1)
    return not found.interrupted


def _executor_factory(arguments: Namespace) -> ExecutorFactory:
    if arguments.workers is None and arguments.scheduler is None:
        return nullcontext
    from bayes_oasm._sweep import cluster

    if arguments.workers is not None:
        return partial(cluster.local, checks.integer("--workers", arguments.workers, 1))
    if not arguments.scheduler.strip():
        raise ValueError("--scheduler is empty. Give an address, such as tcp://HOST:8786")
    return partial(cluster.joined, arguments.scheduler)


def _format(found: Sweep, study: Study) -> str:
    """Return a table of policies for each problem."""
    grid, baseline, blocks = Grid.from_study(study), study.baseline, []
    for world, panel in groups(found.summary(), grid.world):
        fine = decimals(panel["oracle_return"].max(), 5)
        coarse = decimals(panel["regret"].abs().max(), 4)
        figures = {
            "per-step return": ("per_step_return", fine, ""),
            "regret": ("regret", coarse, ""),
        }
        if baseline is not None:
            figures[f"vs {baseline}"] = ("difference", fine, "+")
        rows = [[title(world.pop("problem"), world), *figures, "runs", "div.", "fail."]]
        for settings, point in groups(panel, grid.player):
            row, name = point.iloc[0], settings.pop("policy")
            cells = [
                plus_minus(row[column], row[f"{column}_se"], places, sign)
                if row["runs"] and (column, name) != ("difference", baseline)
                else ""
                for column, places, sign in figures.values()
            ]
            runs = f"{row['runs']} of {row['runs'] + row['missing_runs']}"
            counts = [
                runs if row["missing_runs"] else row["runs"],
                row["divergences"],
                row["failures"],
            ]
            rows.append([title(name, settings), *cells, *map(str, counts)])
        blocks.append(aligned(rows))
    paired = ' "vs" is the paired difference in per-step return.' * (baseline is not None)
    legend = (
        f"Means over the runs of all seeds +- standard errors.{paired}\n"
        "div.: divergent NUTS transitions. fail.: episodes with a numerical failure."
    )
    return "\n\n".join([*blocks, legend])
