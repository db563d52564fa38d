"""The table of commands, and their flags. Nothing slow is imported, so `--help` is instant."""

from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple, NoReturn

from bayes_oasm.runtime.version import __version__

DEFAULT_POLICIES = (
    "linoasm",
    "ts-laplace",
    "ts-nuts",
    "ucb-laplace",
    "ucb-nuts",
    "oasm",
    "epsilon-greedy",
)
POPULATION_POLICY = "ts-hierarchical"  # joins the defaults on real users
FEATURELESS_POLICIES = (POPULATION_POLICY, "variants.beta_thompson", "oasm")
AGENT_POLICY = "ts-laplace"
_OTHER_POLICIES = ("linoasm-theory", "mixture-ucb", "ts-svi", "ucb-svi", "greedy")


class Command(NamedTuple):
    """A command. The function of its name in `module` runs it, and tells whether it finished."""

    name: str
    module: str
    add_flags: Callable[[ArgumentParser], None]
    summary: str
    description: str


def parser() -> ArgumentParser:
    """Return the parser of all commands. It gives the chosen one as `command`."""
    top = _Parser(
        prog="bayes-oasm",
        description="Frequentist and Bayesian exploration for adaptive submodular maximisation.",
        allow_abbrev=False,  # an abbreviation would break when a later flag shares it
    )
    top.add_argument("--version", action="version", version=f"bayes-oasm {__version__}")
    choices = top.add_subparsers(required=True, metavar="COMMAND")
    for command in COMMANDS:
        own = choices.add_parser(
            command.name, help=command.summary, description=command.description, allow_abbrev=False
        )
        own.set_defaults(command=command)
        command.add_flags(own)
    return top


def flag(name: str) -> str:
    """Return an option as the command line spells it."""
    return "--no-titles" if name == "titles" else f"--{name.replace('_', '-')}"


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"bayes-oasm: error: {message} (see '{self.prog} --help')\n")


# Each command's own flags.


def _compare(command: ArgumentParser) -> None:
    _policies(
        command,
        "Repeat it for more; differences are from the first (default: the first seven, and "
        "for a population of users the eighth too)",
    )
    add = command.add_argument_group("the comparison").add_argument
    add("--episodes", type=int, default=1000, metavar="N", help="episodes per run (default: 1000)")
    add("--runs", type=int, default=20, metavar="N", help="independent runs (default: 20)")
    _seed(command)
    _out(command, "out")
    _format(command)
    _problem(command, simulated=True)


def _calibrate(command: ArgumentParser) -> None:
    add = command.add_argument
    add("results", type=Path, metavar="RESULTS", help="a results.nc from 'bayes-oasm compare'")
    add("--level", type=float, action="append", help="repeat it for more (default: 0.95)")
    add("--policy", action="append", metavar="NAME", help="repeat it for more (default: all)")
    add(
        "--method",
        action="append",
        metavar="NAME",
        help="theory, tuned, laplace, mcmc, mixture, band or own. Repeat it for more "
        "(default: the first five)",
    )
    add(
        "--norm-bound",
        type=float,
        metavar="S",
        help="a bound on the norm of theta (default: none for mixture; for theory the true norm, "
        "or on real data that of the best fit)",
    )
    _code(command)


def _fit(command: ArgumentParser) -> None:
    add = command.add_argument
    add("log", type=Path, metavar="LOG", help="a row per answer: item, state and perhaps episode")
    add(
        "--using",
        action="append",
        default=[],
        metavar="NAME",
        help="laplace, nuts, svi, hierarchical, or FILE.py:NAME for an inference of your own. "
        "Options follow a colon, as in laplace:prior_scale=2. Repeat it for more (default: "
        "hierarchical, for up to 100,000 answers or without --features; and with them laplace)",
    )
    add(
        "--model",
        action="append",
        default=[],
        metavar="FILE.py:NAME",
        help="a NumPyro model to fit by NUTS as well. Repeat it for more",
    )
    add("--no-intercept", action="store_true", help="give the logistic model none of its own")
    add("--draws", type=int, default=500, metavar="N", help="in each of four chains (default: 500)")
    _seed(command)
    _out(command, "out/fit")
    _items(command.add_argument_group("the items (default: those of the log)").add_argument)
    _transform(command)
    _reading(command, example="state=click,episode=user")


def _evaluate(command: ArgumentParser) -> None:
    add, add_file = command.add_argument, _of_files(command.add_argument)
    add("agent", type=Path, nargs="?", metavar="AGENT", help="a saved agent; or give --features")
    add("log", type=Path, metavar="LOG", help="a row per answer: item, state, episode, propensity")
    add_file("--contexts", help="a row per episode of LOG, for an agent that reads contexts")
    add_file("--learn", help="another log, which the agent learns first")
    add(
        "--split",
        type=float,
        metavar="SHARE",
        help="let the agent learn this share of the first episodes, and evaluate it on the rest",
    )
    add("--using", metavar="NAME", help="the model, as for fit (default: one like the agent's)")
    add("--level", type=float, default=0.95, help="of the intervals (default: 0.95)")
    add("--draws", type=int, default=20_000, metavar="N", help="to simulate (default: 20000)")
    add_file("--out", help="write the table as CSV too")
    _seed(command)
    _code(command)
    _reading(command, example="state=click,propensity=p")

    add = command.add_argument_group("a new agent, in place of AGENT").add_argument
    _items(add)
    _of_files(add)("--covers", help="what each item covers (default: the return counts the hits)")
    add("--miss", type=float, metavar="M", help="the share that a miss earns (default: 0)")
    add("--budget", type=int, metavar="K", help="picks per episode (default: as in the log)")
    _costs(add)
    _policies(command, f"(default: {AGENT_POLICY})")


def _play(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--agent", type=Path, default=Path("agent.nc"), metavar="FILE", help="(default: agent.nc)")
    add("--games", type=int, default=1, metavar="N", help="players in a row (default: 1)")
    add("--seed", type=int, metavar="N", help="(default: 0)")
    add("--forgetting", type=float, metavar="F", help="weight lost per game (default: 0)")
    _code(command)
    _policies(command, f"(default: {AGENT_POLICY})")
    _problem(command, simulated=False)


def _sweep(command: ArgumentParser) -> None:
    add = command.add_argument
    add("study", type=Path, metavar="STUDY", help="a TOML file")
    add("--out", type=Path, metavar="DIR", help="where to write (default: out/NAME for NAME.toml)")
    _executor(command)
    _format(command)
    add = command.add_argument_group("the confirmation").add_argument
    add(
        "--confirm",
        action="store_true",
        help="then run each policy's best setting on fresh seeds, and write the board: a table of "
        "differences from the baseline, and a ranking",
    )
    add("--one-setting", action="store_true", help="for all problems (default: one for each)")
    add("--fresh-runs", type=int, metavar="N", help="for each fresh seed (default: the study's)")
    add(
        "--fresh-seed",
        type=int,
        action="append",
        metavar="N",
        help="repeat it for more (default: each of the study's, plus 1000000)",
    )


def _benchmark(command: ArgumentParser) -> None:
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
    add("--runs", type=int, metavar="N", help="fresh runs of each policy (default: the size's)")
    add("--seed", type=int, metavar="N", help="from which all seeds follow (default: 0)")
    _out(command, "out/benchmark")
    _executor(command)
    _format(command)


COMMANDS = (
    Command(
        "compare",
        "compare",
        _compare,
        "run policies side by side on the same simulated users",
        "Run policies side by side on the same simulated users. Prints a table, and writes "
        "results.nc, summary.csv, report.html and more. Ctrl-C keeps the episodes finished so far.",
    ),
    Command(
        "calibrate",
        "calibrate",
        _calibrate,
        "measure how often each confidence interval holds the truth",
        "Measure how often each confidence interval holds the items' true chances. Prints a row "
        "for each interval and a verdict, writes calibration.csv, calibration.txt and more tables "
        "and plots beside the results, and adds its section to report.html.",
    ),
    Command(
        "fit",
        "logs",
        _fit,
        "fit, check and compare models of a log",
        "Fit models to a log of real episodes. Prints each one's checks and their comparison, and "
        "writes report.html, tables, and each fit as a file for bo.load.",
    ),
    Command(
        "evaluate",
        "logs",
        _evaluate,
        "estimate an agent's return from a log",
        "Estimate what an agent would earn per episode, from a log of another policy's episodes. "
        "Prints a table of four estimates with their intervals.",
    ),
    Command(
        "play",
        "play",
        _play,
        "answer a policy's questions yourself",
        "The paper's movie game: a policy asks whether you like K items, and recommends similar "
        "ones. It learns from every player, and is kept in a file. The flags for items and policy "
        "set up a new agent.",
    ),
    Command(
        "sweep",
        "studies",
        _sweep,
        "run a grid of problems, policies, settings and seeds",
        "Run the grid of a study file, except for the cells already finished. Prints a summary, "
        "and writes table.csv, summary.csv and plots. The exit status is 1 if a cell failed.",
    ),
    Command(
        "benchmark",
        "studies",
        _benchmark,
        "compare your policy with the known methods, each tuned, on the suite",
        "Tune your policies and the known methods on the suite's problems, and compare them on "
        "fresh seeds. Prints the verdicts and the ranking, and writes board.html, board.csv, "
        "board.tex and more. Finished cells are reused.",
    ),
)

# The flags that commands share.

_AddArgument = Callable[..., object]


def _policies(command: ArgumentParser, default: str) -> None:
    names = ", ".join([*DEFAULT_POLICIES, POPULATION_POLICY, *_OTHER_POLICIES])
    add = command.add_argument_group("the policies").add_argument
    add(
        "--policy",
        action="append",
        metavar="NAME",
        help=f"one of {names}; variants.NAME for a method from the literature; or FILE.py:NAME "
        "for an index, an inference or a policy of your own, or a function that returns one. "
        "Options follow a colon, as in ts-laplace:prior_scale=2,scale=0.5 or mine.py:ucb:c=2. "
        f"{default}",
    )
    add("--model", metavar="FILE.py:NAME", help="a NumPyro model for every Bayesian policy")
    add(
        "--norm-bound",
        type=float,
        metavar="S",
        help="a bound on the norm of theta, for linoasm-theory (default: the true norm, if known) "
        "and mixture-ucb (default: none)",
    )
    _transform(command)


def _transform(command: ArgumentParser) -> None:
    add = partial(
        command.add_argument_group("every model's features").add_argument, action="store_true"
    )
    add("--adaptive-features", help="use what the episode has seen; implies the next two")
    add("--scale-features", help="scale them, and centre them with --intercept")
    add("--intercept", help="add a constant feature")


def _problem(command: ArgumentParser, simulated: bool) -> None:
    """Add the flags of a problem, or without simulated users those of its items alone."""
    title = "the problem (default: a generated one)" if simulated else "the items"
    add = command.add_argument_group(title).add_argument
    add_file = _of_files(add)
    add_file("--ratings", help="users, items and ratings; or a MovieLens folder or zip")
    add_file("--clicks", help="users and the items that they clicked, with no ratings")
    add_file("--features", help="a table with a row per item")
    if simulated:
        add_file("--states", help="yes, no or blank, for each user and item; it may stand alone")
        add_file("--faces", help="a table of face boxes; or the GENKI-SZSL folder or zip")
        add_file("--graph", help="an edge list; acceptance is simulated without --states")
    add("--budget", type=int, metavar="K", help="picks per episode (default: 5; 7 with --faces)")
    add("--items", type=int, metavar="N", help="to generate, or to keep (default: 500)")

    _reading(command, example="user=uid,item=sku,rating=2")

    add = command.add_argument_group("with --ratings (defaults follow the scale)").add_argument
    add("--rank", type=int, metavar="D", help="latent factors (default: 10; 8 with --clicks)")
    add("--threshold", type=float, metavar="R", help="a rating above it is a like (five stars: 4)")
    add("--penalty", type=float, metavar="P", help="of the factorisation (five stars: 0.14)")
    add(
        "--raw",
        action="store_true",
        default=None,
        help="no factorisation: a rating of at least the threshold is a hit, an unrated item a "
        "skip, and the features are the genres",
    )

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
    _of_files(add)("--covers", help="what each item covers: a 0/1 table, or item and element pairs")
    add("--miss", type=float, metavar="M", help="the share that a miss earns (default: 0.1)")
    _ignore(add)
    _costs(add)
    add(
        "--standardize",
        action="store_true",
        default=None,
        help="centre and scale the features, and add an intercept",
    )

    if simulated:
        add = command.add_argument_group("with --graph, which takes --miss too").add_argument
        add("--undirected", action="store_true", default=None, help="let every edge lead both ways")
        add = command.add_argument_group("with --faces").add_argument
        add("--unit", type=float, metavar="PIXELS", help="of the features (default: 50)")


def _items(add: _AddArgument) -> None:
    """Add the flags of the table that goes with a log."""
    _of_files(add)("--features", help="a table with a row per item")
    add("--id", metavar="NAME", help="the column of --features that has the items' ids")
    _ignore(add)


def _costs(add: _AddArgument) -> None:
    add("--costs", metavar="NAME", help="the column of --features that has each item's cost")
    add("--max-cost", type=float, metavar="C", help="the most that an episode may spend")


def _ignore(add: _AddArgument) -> None:
    add("--ignore", action="append", metavar="NAME", help="a column to leave out; repeat for more")


def _reading(command: ArgumentParser, example: str) -> None:
    add = command.add_argument_group("reading files: text, Parquet or Excel").add_argument
    add(
        "--columns",
        action="extend",
        nargs="+",
        metavar="ROLE=NAME",
        help=f"which column is which, by name or position from 0, as in {example}; or "
        "ROLE=none if there is no such column",
    )
    add("--encoding", metavar="NAME", help="such as cp1250 (default: UTF-8, UTF-16 or cp1252)")
    add("--decimal", metavar="MARK", help="'.' or ','; numbers may then have thousands separators")


def _code(command: ArgumentParser) -> None:
    command.add_argument(
        "--code",
        action="append",
        default=[],
        metavar="FILE.py:NAME",
        help="a function, class or policy of your own that the file was made with, since it "
        "holds no code. Repeat it for more",
    )


def _executor(command: ArgumentParser) -> None:
    add = command.add_mutually_exclusive_group().add_argument
    add("--workers", type=int, metavar="N", help="start so many Dask workers on this machine")
    add("--scheduler", metavar="ADDRESS", help="join a Dask scheduler, such as tcp://HOST:8786")


def _format(command: ArgumentParser) -> None:
    command.add_argument(
        "--format",
        action="append",
        default=[],
        choices=("png", "pdf", "svg"),
        help="write the plots in this format, as well as PNG. Repeat it for more",
    )


def _out(command: ArgumentParser, default: str) -> None:
    words = f"where to write (default: {default})"
    command.add_argument("--out", type=Path, default=Path(default), metavar="DIR", help=words)


def _seed(command: ArgumentParser) -> None:
    command.add_argument("--seed", type=int, default=0, metavar="N", help="(default: 0)")


def _of_files(add: _AddArgument) -> _AddArgument:
    return partial(add, type=Path, metavar="FILE")
