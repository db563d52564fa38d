"""The flags that choose a problem. Nothing slow is imported until one is built."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import bayes_oasm as bo
from bayes_oasm.studies.names import OPTIONS, build_problem, given_options, source_of


def add_flags(command: ArgumentParser, simulated: bool = True) -> None:
    """Add the flags that `build` reads, or without simulated users those of `items_to_play`."""
    file: dict[str, Any] = {"type": Path, "metavar": "FILE"}
    switch: dict[str, Any] = {"action": "store_true", "default": None}

    title = "the problem (default: a generated one)" if simulated else "the items"
    add = command.add_argument_group(title).add_argument
    add("--ratings", **file, help="users, items and ratings; or a MovieLens folder or zip")
    add("--clicks", **file, help="users and the items that they clicked, with no ratings")
    add("--features", **file, help=f"a table with a row per item{'; needs --states' * simulated}")
    if simulated:
        add("--faces", **file, help="a table of face boxes; or the GENKI-SZSL folder or zip")
        add("--graph", **file, help="an edge list; acceptance is simulated without --states")
        add("--states", **file, help="yes or no, with a row per user and a column per item's id")
    add("--budget", type=int, metavar="K", help="picks per episode (default: 5; 7 with --faces)")
    add("--items", type=int, metavar="N", help="to generate, or to keep (default: 500)")

    add_reading_flags(command, "user=uid,item=sku,rating=2")

    add = command.add_argument_group("with --ratings (defaults follow the scale)").add_argument
    add("--rank", type=int, metavar="D", help="latent factors (default: 10; 8 with --clicks)")
    add("--threshold", type=float, metavar="R", help="a rating above it is a like (five stars: 4)")
    add("--penalty", type=float, metavar="P", help="of the factorisation (five stars: 0.14)")

    add = command.add_argument_group("with --clicks, which takes --rank too").add_argument
    add(
        "--min-clicks",
        type=int,
        metavar="N",
        help="episodes meet users with so many (default: so that 5%% of states are hits)",
    )

    add = command.add_argument_group("with --ratings, --clicks or --features").add_argument
    add(
        "--radius",
        type=float,
        metavar="R",
        help="an item covers those this close (five stars: 0.2; else so that it covers about 3%%)",
    )
    add("--neighbours", type=float, metavar="N", help="or: the mean number that an item covers")
    add("--no-titles", action="store_false", default=None, dest="titles", help="label items by id")

    add = command.add_argument_group("with --features").add_argument
    add("--covers", **file, help="what each item covers: a 0/1 table, or item and element pairs")
    add("--miss", type=float, metavar="M", help="the share that a miss earns (default: 0.1)")
    add("--ignore", action="append", metavar="NAME", help="a column to leave out; repeat for more")
    add("--standardize", **switch, help="centre and scale the features, and add an intercept")

    if simulated:
        add = command.add_argument_group("with --graph, which takes --miss too").add_argument
        add("--undirected", **switch, help="let every edge lead both ways")
        add = command.add_argument_group("with --faces").add_argument
        add("--unit", type=float, metavar="PIXELS", help="of the features (default: 50)")


def add_reading_flags(command: ArgumentParser, example: str) -> Callable[..., Any]:
    """Add the flags of every reader of tables, and return what adds more to their group."""
    add = command.add_argument_group("reading files: text, Parquet or Excel").add_argument
    add(
        "--columns",
        action="extend",
        nargs="+",
        metavar="ROLE=NAME",
        help=f"which column is which, by name or position from 0, as in {example}",
    )
    add("--encoding", metavar="NAME", help="such as cp1250 (default: UTF-8, UTF-16 or cp1252)")
    add("--decimal", metavar="MARK", help="'.' or ','; numbers may then have thousands separators")
    return add


def build(arguments: Namespace) -> "bo.Problem":
    """Return the problem that the flags ask for."""
    return build_problem({name: getattr(arguments, name) for name in OPTIONS}, flag)


def items_to_play(arguments: Namespace) -> tuple[Any, "bo.Coverage", str]:
    """Return the features, objective and description of a problem, or of --features alone."""
    import pandas as pd

    from bayes_oasm.datasets import read_items

    given = given_options({name: getattr(arguments, name, None) for name in OPTIONS}, flag)
    if source_of(given, flag) in ("ratings", "clicks"):
        problem = build_problem(given, flag)
        table = pd.DataFrame(problem.features, problem.item_labels, problem.feature_labels)
        return table, problem.objective, problem.description
    given.pop("budget", None)
    items = read_items(**given)
    return items.features, items.objective, "\n".join(items.facts)


def flag(name: str) -> str:
    """Return an option as the command line spells it."""
    return "--no-titles" if name == "titles" else f"--{name.replace('_', '-')}"
