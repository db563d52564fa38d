"""`bayes-oasm fit`: models of a log, checked and compared."""

import sys
import textwrap
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bayes_oasm as bo
from bayes_oasm.cli import policies, problems
from bayes_oasm.reporting.text import visible

if TYPE_CHECKING:
    from bayes_oasm.posterior.report import Report


def add_flags(command: ArgumentParser) -> None:
    """Add the flags that `fit` reads."""
    add = command.add_argument
    add("log", type=Path, metavar="LOG", help="a row per answer: item, state and perhaps episode")
    add("--features", type=Path, required=True, metavar="FILE", help="a table with a row per item")
    add("--out", type=Path, default=Path("out/fit"), metavar="DIR", help="(default: out/fit)")

    add = command.add_argument_group("the models").add_argument
    add(
        "--using",
        action="append",
        default=[],
        metavar="NAME",
        help="laplace, nuts, svi, hierarchical, or FILE.py:NAME for an inference of your own. "
        "Options follow a colon, as in laplace:prior_scale=2. Repeat it for more (default: "
        "laplace, and for up to 100,000 answers hierarchical too)",
    )
    add(
        "--model",
        action="append",
        default=[],
        metavar="FILE.py:NAME",
        help="a NumPyro model to fit by NUTS as well. Repeat it for more",
    )
    policies.add_feature_flags(add)
    add("--draws", type=int, default=500, metavar="N", help="in each of four chains (default: 500)")
    add("--seed", type=int, default=0, metavar="N", help="(default: 0)")

    add = problems.add_reading_flags(command, "state=click,episode=user")
    add("--id", metavar="NAME", help="the column of --features that has the items' ids")
    add("--ignore", action="append", metavar="NAME", help="a column of --features to leave out")


def fit(arguments: Namespace) -> bool:
    """Fit, print and write."""
    from bayes_oasm.cli.locks import locked
    from bayes_oasm.runtime.compiler import float64
    from bayes_oasm.runtime.system import writable_folder

    out = writable_folder(arguments.out)
    with float64(), locked(out / ".bayes-oasm.lock", f"the folder {out}", "give another --out"):
        report = _report(arguments)
        print(_text(report), flush=True)
        written = _write(report, out)
    print(visible(f"Wrote {', '.join(written)} in {out}"), file=sys.stderr)
    return True


def _report(arguments: Namespace) -> "Report":
    from bayes_oasm.datasets.log import read_features
    from bayes_oasm.posterior.fitted import with_rivals
    from bayes_oasm.posterior.report import Report
    from bayes_oasm.studies.names import given_options

    (name, first), *others = _inferences(arguments).items()
    reading = {"encoding": arguments.encoding, "decimal": arguments.decimal}
    features, read = read_features(
        arguments.features, arguments.id, arguments.ignore or (), **reading
    )
    fitted = bo.fit(
        arguments.log,
        features,
        first,
        given_options({"columns": arguments.columns}, problems.flag).get("columns"),
        transform=policies.transform(arguments),
        draws=arguments.draws,
        seed=arguments.seed,
        **reading,
    )
    own, facts = fitted.__getstate__()
    print(visible("\n".join(facts := facts + read), keep="\n"), file=sys.stderr)
    rivals = {name: fitted} | dict(others)
    if not arguments.using and own.suits_hierarchical:
        rivals["hierarchical"] = bo.Hierarchical()
    return Report.from_fits(facts, with_rivals(own, rivals))


def _inferences(arguments: Namespace) -> dict[str, Any]:
    from bayes_oasm.studies.sources import Sources

    found = {spec: policies.inference(spec) for spec in arguments.using or ["laplace"]}
    load = Sources.from_folder(Path()).load
    return found | {reference: bo.NUTS(model=load(reference)) for reference in arguments.model}


def _text(report: "Report") -> str:
    from bayes_oasm.cli.table import aligned
    from bayes_oasm.posterior.report import comparison_table, verdict

    blocks, failed = [], {}
    for name, fit in report.fits.items():
        lines = [visible(name)]
        for kind, finding in fit.findings.items():
            start = f"  {kind:<11}{finding.outcome:<11}"
            indents: Any = {"initial_indent": start, "subsequent_indent": " " * len(start)}
            lines.append(textwrap.fill(visible(finding.sentence), 100, **indents))
        blocks.append("\n".join(lines))
        failed[name] = [kind for kind, finding in fit.findings.items() if not finding.passed]
    if report.comparison is not None:
        table = comparison_table(report.comparison, between="+-")
        blocks.append(aligned([[heading.lower() for heading in table.columns], *table.rows]))
    return "\n\n".join([*blocks, "\n".join(verdict(failed, report.comparison))])


def _write(report: "Report", out: Path) -> list[str]:
    from bayes_oasm.reporting.files import write_csv
    from bayes_oasm.runtime.system import replacing

    with replacing(out / "report.html") as path:
        path.write_bytes(report.page().encode())
    (out / "models.csv").unlink(missing_ok=True)  # one episode gives none
    for name, table in (tables := report.tables()).items():
        write_csv(out / f"{name}.csv", table.reset_index())
    return ["report.html", *(f"{name}.csv" for name in tables)]
