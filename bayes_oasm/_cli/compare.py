"""`bayes-oasm compare`."""

import sys
from argparse import Namespace

import bayes_oasm as bo
from bayes_oasm._base import checks
from bayes_oasm._base.system import writable_folder
from bayes_oasm._base.warnings import recorded
from bayes_oasm._cli import outputs, policies, problems
from bayes_oasm._cli.table import format_summary
from bayes_oasm._report.text import visible


def run(arguments: Namespace) -> bool:
    """Compare, write and print. Return whether all episodes were played."""
    checks.integer("--episodes", arguments.episodes, 1)
    checks.integer("--runs", arguments.runs, 1)
    checks.seed(arguments.seed)
    specs = arguments.policy or list(policies.DEFAULT_POLICIES)
    with recorded() as warned:
        problem = problems.build(arguments)
    chosen = policies.build(arguments, specs, problem.states)
    baseline = next(iter(chosen))
    out = writable_folder(arguments.out)
    print(visible(problem, keep="\n"), file=sys.stderr)

    results = bo.compare(problem, chosen, arguments.episodes, arguments.runs, arguments.seed)
    settings = results._contents.settings
    settings |= {"command": arguments.words, "warnings": warned + settings["warnings"]}
    try:
        written = outputs.write(results, baseline, out)
    finally:  # a full disk must not cost the table too
        print(format_summary(results, baseline))
    print(f"Wrote {', '.join(written)} in {out}", file=sys.stderr)
    return not results.interrupted
