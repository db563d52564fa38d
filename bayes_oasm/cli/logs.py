"""`bayes-oasm fit` and `evaluate`, which read a log of real episodes."""

import glob
import math
import warnings
from argparse import Namespace

import numpy as np
import pandas as pd

import bayes_oasm as bo
from bayes_oasm.cli import choices
from bayes_oasm.cli.arguments import flag
from bayes_oasm.cli.output import protect_inputs, say
from bayes_oasm.datasets.from_tables import read_items
from bayes_oasm.datasets.items import no_features, read_item_table
from bayes_oasm.datasets.log import read_log
from bayes_oasm.datasets.read import Columns, Reading
from bayes_oasm.evaluation.evaluate import NotedWarning
from bayes_oasm.objectives.base import BaseObjective
from bayes_oasm.observations import Log
from bayes_oasm.posterior.fitted import with_rivals
from bayes_oasm.posterior.report import FitReport
from bayes_oasm.reporting.document import Document, Table, Text
from bayes_oasm.reporting.files import write_csv
from bayes_oasm.reporting.text import counted, decimals, listed
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.compiler import float64
from bayes_oasm.runtime.system import locked_folder, writable_folder
from bayes_oasm.studies.problems import given_options
from bayes_oasm.studies.sources import Sources

_NEW_AGENT_FLAGS = ("features", "id", "ignore", "covers", "miss", "budget", "costs", "max_cost")
_OF_FIT = ("fit.nc", "fit-[2-9].nc", "checks.csv", "parameters.csv", "chances.csv", "models.csv")


@float64()
def fit(arguments: Namespace) -> bool:
    """Fit the models, keep them, print their checks and their comparison, and write the report."""
    protect_inputs(arguments, arguments.out, [*_OF_FIT, "report.html"])
    with locked_folder(arguments.out) as out:
        fits, facts = _fits(arguments)
        saved = ["fit.nc", *(f"fit-{number}.nc" for number in range(2, len(fits) + 1))]
        for name, fitted in zip(saved, fits.values(), strict=True):
            fitted.save(out / name)
        for path in (path for name in _OF_FIT for path in out.glob(name)):
            if path.name not in saved:  # they belong to the fits that were replaced
                path.unlink()
        report = FitReport(fits, facts)
        print(report.brief().text(), flush=True)
        report.document().write(out / "report.html")
        tables = {f"{name}.csv": table for name, table in report.tables().items()}
        for name, table in tables.items():
            write_csv(out / name, table.reset_index())
    kept = [f"{file} ({name})" for file, name in zip(saved, fits, strict=True)]
    say(f"Wrote report.html, {', '.join([*kept, *tables])} in {out}")
    return True


def _fits(arguments: Namespace) -> tuple[dict[str, bo.Fitted], list[str]]:
    """Return the fits by name, and how their files were read."""
    using = arguments.using or ["laplace" if arguments.features else "hierarchical"]
    inferences = {_title(spec): choices.inference(spec) for spec in using}
    sources = Sources()
    inferences |= {model: bo.NUTS(model=sources.load(model)) for model in arguments.model}
    (name, first), *others = inferences.items()
    if arguments.features is None and (arguments.id or arguments.ignore):
        raise ValueError("--id and --ignore apply only with --features")
    features, of_features, _ = _features(arguments) if arguments.features else (None, [], None)
    fitted = bo.fit(
        arguments.log,
        features,
        first,
        _columns(arguments),
        intercept=not arguments.no_intercept,
        transform=choices.transform(arguments),
        draws=arguments.draws,
        seed=arguments.seed,
        encoding=arguments.encoding,
        decimal=arguments.decimal,
    )
    facts = [*fitted.history.facts, *of_features]
    say(*facts)
    rivals: dict[str, bo.Fitted | bo.Inference] = {name: fitted, **dict(others)}
    if not arguments.using and arguments.features and fitted.history.suits_hierarchical:
        rivals["hierarchical"] = bo.Hierarchical()
    return with_rivals(fitted, rivals), facts


def _title(spec: str) -> str:
    """Return the name of the model that --using fits, which an inference's own name is not."""
    name, _, options = spec.partition(":")
    if name not in ("laplace", "nuts", "svi") or "model=" in options:
        return spec
    return "logistic" if spec == "laplace" else f"logistic ({spec})"


def evaluate(arguments: Namespace) -> bool:
    """Print the estimates of an agent's return. Its file is left as it is."""
    if (arguments.agent is None) == (arguments.features is None):
        raise ValueError("give either a saved AGENT before the LOG, or --features for a new one")
    if (out := arguments.out and arguments.out.expanduser()) is not None:
        if out.is_dir():
            raise ValueError(
                f"--out {out} is a folder. Name a file, such as {out / 'estimates.csv'}"
            )
        protect_inputs(arguments, writable_folder(out.parent), [glob.escape(out.name)])
    columns, contexts = _columns(arguments), None
    reading = {"encoding": arguments.encoding, "decimal": arguments.decimal}
    if arguments.contexts is not None:
        contexts = read_item_table(arguments.contexts, Reading({}, **reading)).features
    log = read_log(arguments.log, columns=columns, contexts=contexts, **reading)
    agent = _saved_agent(arguments) if arguments.agent else _new_agent(arguments, log)
    say(f"Columns of the log: {log.columns}")
    if arguments.learn is not None:
        agent.learn(arguments.learn, columns=columns, **reading)
    if arguments.split is not None:
        early, log = log.split(checks.number("--split", arguments.split, 0, 1, strict=True))
        agent.learn(early)
    hint = "" if len(agent.state.history) else " (--learn or --split would teach it)"
    say(
        f"Evaluating on {counted(log.episodes, 'episode')} an agent with a budget of "
        f"{agent.budget} that has learned {agent.state.history.size}{hint}"
    )
    using = None if arguments.using is None else choices.inference(arguments.using)
    with warnings.catch_warnings(action="ignore", category=NotedWarning):
        table = bo.evaluate(
            agent,
            log,
            using=using,
            level=arguments.level,
            draws=arguments.draws,
            seed=arguments.seed,
        )
    print(_estimates(table, arguments.level).text())
    if out is not None:
        write_csv(out, table.reset_index())
    return True


def _saved_agent(arguments: Namespace) -> bo.Agent:
    if given := choices.new_agent_flags(arguments, _NEW_AGENT_FLAGS):
        raise ValueError(f"{listed(given)} set up a new agent, so give no AGENT with that")
    agent = choices.saved(arguments.agent, arguments.code)
    if not isinstance(agent, bo.Agent):
        raise ValueError(f"{arguments.agent} holds results or a fit, not an agent")
    return agent


def _new_agent(arguments: Namespace, log: Log) -> bo.Agent:
    policy, miss = choices.agent_policy(arguments), arguments.miss or 0.0
    objective: BaseObjective = bo.TopK(miss=miss)
    if arguments.covers is None:
        features, facts, costs = _features(arguments, arguments.costs)
    else:
        items = read_items(
            arguments.features,
            arguments.covers,
            miss=miss,
            ignore=arguments.ignore or (),
            titles=False,
            columns=None if arguments.id is None else {"item": arguments.id},
            encoding=arguments.encoding,
            decimal=arguments.decimal,
            costs=arguments.costs,
        )
        features, objective, _, facts, costs = items
    say(*facts)
    budget = (
        min(_usual_length(log), len(features)) if arguments.budget is None else arguments.budget
    )
    return bo.Agent(
        features,
        objective,
        budget,
        policy,
        arguments.seed,
        horizon=log.episodes,
        costs=costs,
        max_cost=arguments.max_cost,
    )


def _usual_length(log: Log) -> int:
    """Return the length of most episodes, if hardly any is longer."""
    usual, long = map(int, np.quantile(np.bincount(log.episode), [0.5, 0.95], method="higher"))
    if usual < long:
        raise ValueError(
            f"half of the episodes of {log.source} have at most {counted(usual, 'pick')}, and "
            f"others have {long}. Say how many the agent is to make, with --budget"
        )
    return usual


def _estimates(table: pd.DataFrame, level: float) -> Document:
    """Return the table of estimates, and each note once."""
    places = decimals(table["estimate"].abs().max(), 4)

    def cells(column: str, form: str) -> list[str]:
        return ["-" if math.isnan(value) else format(value, form) for value in table[column]]

    columns = {
        "estimator": table.index,
        "estimate": cells("estimate", f".{places}f"),
        f"{100 * level:g}% low": cells("low", f".{places}f"),
        "high": cells("high", f".{places}f"),
        "effective episodes": cells("ess", ",.0f"),
    }
    noted = table.groupby("note", sort=False).groups
    notes = [Text(f"{listed(list(names))}: {note}") for note, names in noted.items() if note]
    return Document("Estimates", [Table.from_columns(columns), *notes])


def _features(
    arguments: Namespace, costs: str | None = None
) -> tuple[pd.DataFrame, list[str], Floats | None]:
    columns = {} if arguments.id is None else {"item": arguments.id}
    reading = Reading(columns, arguments.encoding, arguments.decimal)
    items = read_item_table(arguments.features, reading, arguments.ignore or (), costs=costs)
    features = no_features(items.features.index) if items.features.empty else items.features
    return features.rename_axis("id"), items.facts, items.costs


def _columns(arguments: Namespace) -> Columns | None:
    return given_options({"columns": arguments.columns}, flag).get("columns")
