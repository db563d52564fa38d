"""`bayes-oasm evaluate`: a frozen agent's return, from a log of another policy."""

import math
import sys
import textwrap
import warnings
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bayes_oasm as bo
from bayes_oasm.cli import policies, problems
from bayes_oasm.reporting.text import counted, decimals, listed, visible

if TYPE_CHECKING:
    import pandas as pd

    from bayes_oasm.observations import Log

_OF_NEW_AGENTS = ("features", "id", "ignore", "covers", "miss", "budget")


def add_flags(command: ArgumentParser) -> None:
    """Add the flags that `evaluate` reads."""
    add, file = command.add_argument, dict[str, Any](type=Path, metavar="FILE")
    add("agent", type=Path, nargs="?", metavar="AGENT", help="a saved agent; or give --features")
    add("log", type=Path, metavar="LOG", help="a row per answer: item, state, episode, propensity")
    add("--learn", **file, help="another log, which the agent learns first")
    add(
        "--split",
        type=float,
        metavar="SHARE",
        help="let the agent learn this share of the first episodes, and evaluate it on the rest",
    )
    add("--using", metavar="NAME", help="the model, as for fit (default: one like the agent's)")
    add("--level", type=float, default=0.95, help="of the intervals (default: 0.95)")
    add("--draws", type=int, default=20_000, metavar="N", help="to simulate (default: 20000)")
    add("--seed", type=int, default=0, metavar="N", help="(default: 0)")
    add("--out", **file, help="write the table as CSV too")
    add(
        "--code",
        action="append",
        default=[],
        metavar="FILE.py:NAME",
        help="a function, class or policy of your own that the agent was made with. Repeat it "
        "for more",
    )

    add = problems.add_reading_flags(command, "state=click,propensity=p")
    add("--contexts", **file, help="a row per episode of LOG, for an agent that reads contexts")

    add = command.add_argument_group("a new agent, in place of AGENT").add_argument
    add("--features", **file, help="a table with a row per item")
    add("--id", metavar="NAME", help="the column of --features that has the items' ids")
    add("--ignore", action="append", metavar="NAME", help="a column of --features to leave out")
    add("--covers", **file, help="what each item covers (default: the return counts the hits)")
    add("--miss", type=float, metavar="M", help="the share that a miss earns (default: 0)")
    add("--budget", type=int, metavar="K", help="picks per episode (default: the log's most)")
    policies.add_flags(command, "(default: ts-laplace)")


def evaluate(arguments: Namespace) -> bool:
    """Print the estimates. The agent's file is left as it is."""
    import numpy as np

    from bayes_oasm.datasets.log import read_features, read_log
    from bayes_oasm.live.agent import catalogue_of
    from bayes_oasm.reporting.files import write_csv
    from bayes_oasm.runtime import checks
    from bayes_oasm.runtime.system import writable_folder
    from bayes_oasm.studies.names import given_options

    if (arguments.agent is None) == (arguments.features is None):
        raise ValueError("give either a saved AGENT before the LOG, or --features for a new one")
    if arguments.out is not None:
        writable_folder(arguments.out.parent)
    text = {"encoding": arguments.encoding, "decimal": arguments.decimal}
    reading = text | given_options({"columns": arguments.columns}, problems.flag)
    contexts = arguments.contexts and read_features(arguments.contexts, **text)[0]
    log = read_log(arguments.log, contexts=contexts, **reading)
    agent = _loaded(arguments) if arguments.agent else _new(arguments, log)
    log.for_items(catalogue_of(agent).every_label)  # so that an error names the file
    _say(f"Columns of the log: {log.columns}")
    if arguments.learn is not None:
        agent.learn(arguments.learn, **reading)
    if arguments.split is not None:
        share = checks.number("--split", arguments.split, 0, 1, strict=True)
        first = np.arange(log.episodes) < round(share * log.episodes)
        if first.all() or not first.any():
            raise ValueError(f"--split {share:g} of {counted(log.episodes, 'episode')} leaves none")
        early, log = log.select(first), log.select(~first)
        agent.learn(_frame(early), contexts=early.contexts)
    answers = len(agent.history())
    _say(
        f"Evaluating on {counted(log.episodes, 'episode')} an agent with a budget of "
        f"{agent.budget} that has learned {counted(answers, 'answer')}"
        + ("" if answers else " (--learn or --split would teach it)")
    )
    settings = {name: getattr(arguments, name) for name in ("level", "draws", "seed")}
    with warnings.catch_warnings():  # the notes say it
        warnings.filterwarnings("ignore", "The log cannot tell|The agent has learned")
        table = bo.evaluate(
            agent,
            _frame(log),
            using=arguments.using and policies.inference(arguments.using),
            contexts=log.contexts,
            **settings,
        )
    print(_text(table, arguments.level))
    if arguments.out is not None:
        write_csv(arguments.out, table.reset_index())
    return True


def _loaded(arguments: Namespace) -> "bo.Agent":
    given = [problems.flag(name) for name in _OF_NEW_AGENTS if getattr(arguments, name) is not None]
    if given := given + policies.given(arguments):
        raise ValueError(f"{listed(given)} set up a new agent, so give no AGENT with that")
    agent = policies.with_code(arguments.agent, arguments.code)
    if not isinstance(agent, bo.Agent):
        raise ValueError(f"{arguments.agent} holds results, not an agent")
    return agent


def _new(arguments: Namespace, log: "Log") -> "bo.Agent":
    from bayes_oasm.datasets import read_items
    from bayes_oasm.datasets.log import read_features

    if len(specs := arguments.policy or ["ts-laplace"]) > 1:
        raise ValueError("evaluate takes one --policy")
    (policy,) = policies.build(arguments, specs).values()
    file, miss, ignore = arguments.features, arguments.miss or 0.0, arguments.ignore or ()
    text = {"encoding": arguments.encoding, "decimal": arguments.decimal}
    objective: Any = bo.TopK(miss=miss)
    if arguments.covers is None:
        features, facts = read_features(file, arguments.id, ignore, **text)
    else:
        ids: Any = arguments.id and {"item": arguments.id}
        features, objective, _, facts = read_items(
            file, arguments.covers, miss=miss, ignore=ignore, titles=False, columns=ids, **text
        )
    _say("\n".join(facts))
    longest = min(int(log.pick.max()) + 1, len(features))
    budget = longest if arguments.budget is None else arguments.budget
    return bo.Agent(features, objective, budget, policy, arguments.seed, horizon=log.episodes)


def _frame(log: "Log") -> "pd.DataFrame":
    import pandas as pd

    table = {"episode": log.episode, "item": pd.Index(log.ids)[log.item], "state": log.hit}
    return pd.DataFrame(table if log.propensity is None else table | {"propensity": log.propensity})


def _text(table: "pd.DataFrame", level: float) -> str:
    from bayes_oasm.cli.table import aligned

    places = decimals(table["estimate"].abs().max(), 4)
    rows = [["estimator", "estimate", f"{100 * level:g}% low", "high", "effective episodes"]]
    for name, *values, ess, _ in table.itertuples():
        numbers = ["-" if math.isnan(value) else f"{value:.{places}f}" for value in values]
        rows.append([name, *numbers, "-" if math.isnan(ess) else f"{ess:,.0f}"])
    notes = [
        textwrap.fill(f"{listed(list(names))}: {note}", 100, subsequent_indent="  ")
        for note, names in table.groupby("note", sort=False).groups.items()
        if note
    ]
    return "\n".join([aligned(rows), "", *notes])


def _say(text: str) -> None:
    print(visible(text, keep="\n"), file=sys.stderr)
