"""A board's tables and sentences, also for LaTeX."""

import math
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from bayes_oasm.reporting.text import (
    Table,
    counted,
    decimals,
    listed,
    shortened,
    visible,
    with_error,
)
from bayes_oasm.statistics import LEVEL, POWER

BASELINE, BETTER, WORSE, TIED, UNDECIDED = "baseline", "better", "worse", "tied", "undecided"
_MOST_NAMED = 6


class BoardSection(NamedTuple):
    """What tables, plots and pages show of a board."""

    table: pd.DataFrame
    ranking: pd.DataFrame
    problems: list[str]  # the title of each row's problem
    baseline: str
    facts: dict[str, str]
    warnings: list[str]

    @property
    def policies(self) -> list[str]:
        """The policies in the study's order, which gives them their colours."""
        return list(dict.fromkeys(self.table["policy"]))

    def panels(self) -> Iterator[tuple[str, pd.DataFrame]]:
        """Yield each problem's title, and its rows in the order of the ranking."""
        count = len(self.ranking)
        for start in range(0, len(self.table), count):
            rows = self.table.iloc[start : start + count].set_index("policy")
            yield self.problems[start], rows.loc[self.ranking["policy"]]


def by_problem(section: BoardSection, between: str = "±") -> dict[str, Table]:
    """Return each problem's table, without the columns that no problem can fill."""
    found = {name: _columns(rows, between) for name, rows in section.panels()}
    filled = {name for columns in found.values() for name, cells in columns.items() if any(cells)}
    return {
        problem: Table.from_columns({name: x for name, x in columns.items() if name in filled})
        for problem, columns in found.items()
    }


def regrets(rows: pd.DataFrame, between: str) -> list[str]:
    """Return one problem's regrets, to as many places as the smallest has meaningful digits."""
    places = max(decimals(rows["regret"].abs().min(), 3), 0)
    places = min(places, decimals(rows["regret"].abs().max(), 6))
    pairs = zip(rows["regret"], rows["regret_se"], strict=True)
    return [
        "" if math.isnan(mean) else with_error(mean, se, places, "", between) for mean, se in pairs
    ]


def _columns(rows: pd.DataFrame, between: str) -> dict[str, list[str]]:
    errors = rows["difference_se"][rows["difference_se"] > 0]
    places = (
        decimals(errors.median(), 2) if len(errors) else decimals(rows["difference"].abs().max(), 3)
    )
    signed = f"+.{min(places, 8)}f"
    others = [None if row.verdict == BASELINE else row for row in rows.itertuples()]
    return {
        "Policy": rows.index.tolist(),
        "Setting": [row.settings + "*" * bool(row.at_edge) for row in rows.itertuples()],
        "Regret": regrets(rows, between),
        "Difference": [_shown(row.difference, signed) if row else "" for row in others],
        f"{LEVEL:.0%} interval": [
            _interval(row, "difference", signed) if row else "" for row in others
        ],
        "Adjusted p": ["<0.001" if p < 0.001 else _shown(p, ".3f") for p in rows["p_adjusted"]],
        "Verdict": rows["verdict"].tolist(),
        "More runs": [_more(count) for count in rows["more_runs"]],
    }


def ranking(section: BoardSection) -> Table:
    """Return the table of the ranking."""

    def cells(row: Any) -> list[str]:
        if row.policy == section.baseline:
            return [BASELINE, *[""] * 4]
        forms = {"iqm": "+.2f", "mean": "+.2f", "beats_baseline": ".0%"}
        both = [(_shown(getattr(row, x), f), _interval(row, x, f)) for x, f in forms.items()]
        figures = [f"{value} ({span})" if span else value for value, span in both]
        return [*figures, str(row.better), str(row.worse)]

    headings = [
        "Policy",
        "Excess regret, IQM",
        "Mean",
        "Beats the baseline",
        "Better on",
        "Worse on",
    ]
    return Table(headings, [[row.policy, *cells(row)] for row in section.ranking.itertuples()])


def notes(section: BoardSection) -> dict[str, str]:
    """Return how to read the table, and the ranking."""
    table, base = section.table, shortened(section.baseline, 60)
    tests = counted(int((table["verdict"] != BASELINE).sum()), "comparison")
    words = (
        "Regret is a mean over fresh runs, with its standard error. The difference is in per-step "
        f"return from {base}, on the same users, so above 0 is better. Its interval holds for one "
        f"row. The p-values are adjusted by Holm's rule for the {tests}, and decide below "
        f"{1 - LEVEL:.2g}."
    )
    if table["at_edge"].any():
        words += " A star marks a setting at the edge of its grid."
    if table["more_runs"].notna().any():
        words += (
            f" So many more runs would decide a row with a chance of {POWER:.0%}, if its "
            "difference is as large as it looks."
        )
    return {
        "table": words,
        "ranking": (
            f"Excess regret is a policy's regret less that of {base}, in units of the latter on "
            "each problem: -0.10 saves a tenth. The interquartile mean (IQM) is of the middle half "
            "of all runs and problems, and the mean shows rare failures too. In brackets are "
            f"{LEVEL:.0%} bootstrap intervals. They are not adjusted, and decide nothing."
        ),
    }


def findings(section: BoardSection) -> Iterator[str]:
    """Yield the verdicts, who ranks first, and what to do next."""
    table, base = section.table.assign(where=section.problems), shortened(section.baseline, 60)
    problems = len(table) // len(section.ranking)
    decided = {verdict: table[table["verdict"] == verdict] for verdict in (BETTER, WORSE)}
    if len(section.ranking) == 1:
        yield f"{base} is the only policy, so nothing is compared."
    elif all(rows.empty for rows in decided.values()):
        yield f"No policy is shown to differ from the baseline, {base}."
    for verdict, rows in decided.items():
        counts = rows["policy"].value_counts(sort=False).items()
        names = [shortened(x, 40) + f" (on {n} of {problems})" * (problems > 1) for x, n in counts]
        if names:
            yield f"{verdict.capitalize()} than the baseline, {base}: {listed(names)}."
    first, *others = section.ranking.itertuples()
    if others and first.iqm < others[0].iqm:
        # Without a verdict behind it, a first place must not read as a win.
        tested = (
            all(row.worse for row in others) if first.policy == section.baseline else first.better
        )
        apart = tested and all(first.iqm_high < row.iqm_low for row in others)
        yield f"{shortened(first.policy, 60)} ranks first{'' if apart else ', which may be luck'}."
    if len(more := table["more_runs"].dropna()):
        yield (
            f"{counted(len(more), 'comparison')} stay{'s' * (len(more) == 1)} undecided. The "
            f"nearest to a decision needs {_more(more.min())} more run{'s' * int(more.min() > 1)}."
        )
    if (table["runs"] == 1).all():
        yield "One run cannot tell a real difference from luck. Use more runs to get verdicts."
    if len(edges := table[table["at_edge"] != ""]):
        names = list(dict.fromkeys(f"{row.policy} ({row.at_edge})" for row in edges.itertuples()))
        rest = [f"{len(names) - _MOST_NAMED} more"] * (len(names) > _MOST_NAMED)
        yield (
            "A best setting is at the edge of its grid, so a wider grid may do better: "
            f"{listed(names[:_MOST_NAMED] + rest)}."
        )
    if section.warnings:
        count = counted(len(section.warnings), "warning")
        yield f"Read the {count} in the report before you rely on these numbers."


def _shown(value: float, form: str) -> str:
    return "" if math.isnan(value) else format(value, form)


def _interval(row: Any, name: str, form: str) -> str:
    low, high = (_shown(getattr(row, f"{name}_{end}"), form) for end in ("low", "high"))
    return f"{low} to {high}" if low else ""


def _more(runs: float) -> str:
    """Return a number of runs to two digits, since it is a rough estimate."""
    return "over 1,000,000" if runs > 1e6 else _shown(float(f"{runs:.2g}"), ",.0f")


_SPECIAL = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "…": r"\ldots{}",
    "[": "{[}",  # these two would be read as arguments of the line break before them
    "*": "{*}",
}
_MARKS = {BETTER: r"$^{+}$", WORSE: r"$^{-}$"}


def differences(section: BoardSection) -> str:
    """Return a row for each problem and policy."""
    blocks, headings = [], []
    for problem, table in by_problem(section).items():
        # What is left to run belongs in no paper.
        kept = [place for place, name in enumerate(table.columns) if name != "More runs"]
        headings = ["Problem", *(table.columns[place] for place in kept)]
        labels = 1 + ("Setting" in headings)
        rows = [
            [(_text if at < labels else _numbers)(row[at]) for at in kept] for row in table.rows
        ]
        blocks.append([[_text(problem) * (place == 0), *row] for place, row in enumerate(rows)])
    note = notes(section)["table"].partition(" So many more runs")[0]
    return _tabular(headings, blocks, 2 + ("Setting" in headings), note)


def latex_ranking(section: BoardSection) -> str:
    """Return a row for each policy."""
    table = ranking(section)
    rows = [[_text(name), *map(_numbers, cells)] for name, *cells in table.rows]
    return _tabular(table.columns, [rows], 1, notes(section)["ranking"])


def latex_regrets(section: BoardSection) -> str:
    """Return a row for each policy and a column for each problem."""
    headings, columns = ["Policy"], [list(map(_text, section.ranking["policy"]))]
    for problem, rows in section.panels():
        cells = zip(regrets(rows, "±"), rows["verdict"], strict=True)
        headings.append(problem)
        columns.append([_numbers(cell) + _MARKS.get(verdict, "") for cell, verdict in cells])
    note = (
        "Mean regret over fresh runs, with its standard error. A raised + or - marks a policy that "
        f"is better or worse than {section.baseline}, after Holm's correction."
    )
    return _tabular(headings, [list(zip(*columns, strict=True))], 1, note)


def _text(label: str) -> str:
    return "".join(_SPECIAL.get(character, character) for character in visible(label))


def _numbers(cell: str) -> str:
    return re.sub(r"[+-](?=\d)", r"$\g<0>$", _text(cell))


def _tabular(
    headings: list[str], blocks: Sequence[Sequence[Sequence[str]]], labels: int, note: str
) -> str:
    """Return a table whose first so many columns are set to the left, under a comment."""
    lines = [
        f"% {line}" for line in ["Needs the package booktabs.", *textwrap.wrap(visible(note), 98)]
    ]
    lines += [rf"\begin{{tabular}}{{{'l' * labels}{'r' * (len(headings) - labels)}}}", r"\toprule"]
    lines.append(" & ".join(map(_text, headings)) + r" \\")
    for rows in blocks:
        lines += [r"\midrule", *(" & ".join(row) + r" \\" for row in rows)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


TABLES: dict[str, Callable[[BoardSection], str]] = {
    "table": differences,
    "ranking": latex_ranking,
    "regret": latex_regrets,
}
