"""The command line's arguments. Nothing slow is imported here, so `--help` is instant."""

import argparse
from pathlib import Path
from typing import NoReturn

from bayes_oasm.cli import benchmark, evaluate, fit, policies, problems
from bayes_oasm.runtime.version import __version__


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"bayes-oasm: error: {message} (see '{self.prog} --help')\n")


def parser() -> argparse.ArgumentParser:
    """Return the parser of all commands."""
    top = _Parser(
        prog="bayes-oasm",
        description="Frequentist and Bayesian exploration for adaptive submodular maximisation.",
        allow_abbrev=False,
    )
    top.add_argument("--version", action="version", version=f"bayes-oasm {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    _add_compare(
        commands.add_parser(
            "compare",
            help="run policies side by side on the same simulated users",
            description="Run policies side by side on the same simulated users. Prints a table, "
            "and writes results.nc, summary.csv, report.html and more. Ctrl-C keeps the "
            "episodes finished so far.",
            allow_abbrev=False,  # an abbreviation would break when a later flag shares it
        )
    )
    _add_calibrate(
        commands.add_parser(
            "calibrate",
            help="measure how often each confidence interval holds the truth",
            description="Measure how often each confidence interval holds the items' true chances. "
            "Prints a table and a verdict, and writes calibration.csv, calibration.txt and more "
            "tables and plots beside the results, and adds its section to report.html.",
            allow_abbrev=False,
        )
    )
    fit.add_flags(
        commands.add_parser(
            "fit",
            help="fit, check and compare models of a log",
            description="Fit models to a log of real episodes. Prints each one's checks and their "
            "comparison, and writes report.html and tables.",
            allow_abbrev=False,
        )
    )
    evaluate.add_flags(
        commands.add_parser(
            "evaluate",
            help="estimate an agent's return from a log",
            description="Estimate what an agent would earn per episode, from a log of another "
            "policy's episodes. Prints a table of four estimates with their intervals.",
            allow_abbrev=False,
        )
    )
    _add_play(
        commands.add_parser(
            "play",
            help="answer a policy's questions yourself",
            description="The paper's movie game: a policy asks whether you like K items, and "
            "recommends similar ones. It learns from every player, and is kept in a file. The "
            "flags for items and policy set up a new agent.",
            allow_abbrev=False,
        )
    )
    _add_sweep(
        commands.add_parser(
            "sweep",
            help="run a grid of problems, policies, settings and seeds",
            description="Run the grid of a study file, except for the cells already finished. "
            "Prints a summary, and writes table.csv, summary.csv and plots. The exit status is 1 "
            "if a cell failed.",
            allow_abbrev=False,
        )
    )
    _add_benchmark(
        commands.add_parser(
            "benchmark",
            help="compare your policy with the known methods, each tuned, on the suite",
            description="Tune your policies and the known methods on the suite's problems, and "
            "compare them on fresh seeds. Prints the table and the ranking, and writes board.html, "
            "board.csv, board.tex and more. Finished cells are reused.",
            allow_abbrev=False,
        )
    )
    return top


def _add_play(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--agent", type=Path, default=Path("agent.nc"), metavar="FILE", help="(default: agent.nc)")
    add("--games", type=int, default=1, metavar="N", help="players in a row (default: 1)")
    add("--seed", type=int, metavar="N", help="(default: 0)")
    add("--forgetting", type=float, metavar="F", help="weight lost per game (default: 0)")
    _add_code(command)
    policies.add_flags(command, "(default: ts-laplace)")
    problems.add_flags(command, simulated=False)


def _add_sweep(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("study", type=Path, metavar="STUDY", help="a TOML file")
    add("--out", type=Path, metavar="DIR", help="where to write (default: out/NAME for NAME.toml)")
    _add_executor(command)
    _add_format(command)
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


def _add_benchmark(command: argparse.ArgumentParser) -> None:
    benchmark.add_flags(command)
    _add_executor(command)
    _add_format(command)


def _add_executor(command: argparse.ArgumentParser) -> None:
    add = command.add_mutually_exclusive_group().add_argument
    add("--workers", type=int, metavar="N", help="start so many Dask workers on this machine")
    add("--scheduler", metavar="ADDRESS", help="join a Dask scheduler, such as tcp://HOST:8786")


def _add_format(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--format",
        action="append",
        default=[],
        choices=("png", "pdf", "svg"),
        help="write the plots in this format, as well as PNG. Repeat it for more",
    )


def _add_calibrate(command: argparse.ArgumentParser) -> None:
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
    _add_code(command, "--model")


def _add_code(command: argparse.ArgumentParser, *aliases: str) -> None:
    command.add_argument(
        "--code",
        *aliases,
        action="append",
        default=[],
        metavar="FILE.py:NAME",
        help="a function, class or policy of your own that the file was made with, since it "
        "holds no code. Repeat it for more",
    )


def _add_compare(command: argparse.ArgumentParser) -> None:
    policies.add_flags(
        command,
        "Repeat it for more; differences are from the first (default: the first seven, and "
        "for a population of users the eighth too)",
    )
    add = command.add_argument_group("the comparison").add_argument
    add("--episodes", type=int, default=1000, metavar="N", help="episodes per run (default: 1000)")
    add("--runs", type=int, default=20, metavar="N", help="independent runs (default: 20)")
    add("--seed", type=int, default=0, metavar="N", help="seeds users and policies (default: 0)")
    add(
        "--out", type=Path, default=Path("out"), metavar="DIR", help="where to write (default: out)"
    )
    _add_format(command)
    problems.add_flags(command)
