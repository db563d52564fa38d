"""How a board is shown: its findings, tables and figure, on a page, as text and for LaTeX.

`table` and `ranking` are the board's. Here `table` is indexed by the title of each row's problem.
"""

import math
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayes_oasm.reporting.document import Block, Document, Facts, Plot, Section, Table, Text
from bayes_oasm.reporting.plots import Interval, colour, forest, plain, show_differences
from bayes_oasm.reporting.text import counted, decimals, listed, shortened, visible, with_error
from bayes_oasm.statistics import LEVEL, POWER

BASELINE, BETTER, WORSE, TIED, UNDECIDED = "baseline", "better", "worse", "tied", "undecided"
_TITLE = "Tuned policies on fresh seeds"
_MOST_NAMED = 6
_MOST_PANELS = 23  # of problems, beside the ranking's
_LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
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
_LATEX_MARKS = {BETTER: r"$^{+}$", WORSE: r"$^{-}$"}


def document(
    table: pd.DataFrame, ranking: pd.DataFrame, warnings: Sequence[str], facts: Mapping[str, str]
) -> Document:
    """Return all that there is to say of a board."""
    plot = Plot(partial(draw, table, ranking), "The ranking and the differences, as in the tables")
    problems = [Section(name, [own]) for name, own in _problem_tables(table, ranking).items()]
    troubles = [Text(warning, "warning") for warning in warnings]
    no_trouble = Text("No cell failed, and the fresh runs gave no warnings.")
    blocks: list[Block] = [
        *map(Text, findings(table, ranking, warnings)),
        Section("Ranking", [*_ranking_blocks(table, ranking), plot], "ranking"),
        Section(
            "Differences from the baseline",
            [Text(_differences_note(table), "note"), *problems],
            "differences",
        ),
        Section("Warnings", troubles or [no_trouble], "warnings"),
        Section("The study", [Facts(facts)], "study"),
    ]
    return Document(_TITLE, blocks)


def overview(table: pd.DataFrame, ranking: pd.DataFrame, warnings: Sequence[str]) -> Document:
    """Return the ranking and the findings, for a notebook."""
    found = map(Text, findings(table, ranking, warnings))
    return Document(_TITLE, [*_ranking_blocks(table, ranking), *found])


def findings(table: pd.DataFrame, ranking: pd.DataFrame, warnings: Sequence[str]) -> Iterator[str]:
    """Yield the verdicts, who ranks first, and what to do next."""
    baseline, problems = baseline_of(table), len(table) // len(ranking)
    base = shortened(baseline, 60)
    decided = {verdict: table[table["verdict"] == verdict] for verdict in (BETTER, WORSE)}
    if len(ranking) == 1:
        yield f"{base} is the only policy, so nothing is compared."
    elif all(rows.empty for rows in decided.values()):
        yield f"No policy is shown to differ from the baseline, {base}."
    for verdict, rows in decided.items():
        names = [
            shortened(name, 40) + (f" (on {count} of {problems})" if problems > 1 else "")
            for name, count in rows["policy"].value_counts(sort=False).items()
        ]
        if names:
            yield f"{verdict.capitalize()} than the baseline, {base}: {listed(names)}."
    first, *others = ranking.itertuples()
    if others and first.iqm < others[0].iqm:
        # Without a verdict behind it, a first place must not read as a win.
        tested = all(row.worse for row in others) if first.policy == baseline else first.better
        apart = tested and all(first.iqm_high < row.iqm_low for row in others)
        yield f"{shortened(first.policy, 60)} ranks first{'' if apart else ', which may be luck'}."
    if len(more := table["more_runs"].dropna()):
        yield (
            f"{counted(len(more), 'comparison')} {'stays' if len(more) == 1 else 'stay'} "
            f"undecided. The nearest to a decision needs {_roughly(more.min())} more "
            f"{'runs' if more.min() > 1 else 'run'}."
        )
    if (table["runs"] == 1).all():
        yield "One run cannot tell a real difference from luck. Use more runs to get verdicts."
    if len(edges := table[table["at_edge"] != ""]):
        names = list(dict.fromkeys(f"{row.policy} ({row.at_edge})" for row in edges.itertuples()))
        if len(names) > _MOST_NAMED:
            names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED} more"]
        yield (
            "A best setting is at the edge of its grid, so a wider grid may do better: "
            f"{listed(names)}."
        )
    if warnings:
        count = counted(len(warnings), "warning")
        yield f"Read the {count} in the report before you rely on these numbers."


def baseline_of(table: pd.DataFrame) -> str:
    """Return the policy from which the differences are taken."""
    return table["policy"][table["verdict"] == BASELINE].iloc[0]


def _problems(table: pd.DataFrame, ranking: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each problem's title, and its rows by policy, in the order of the ranking."""
    for start in range(0, len(table), len(ranking)):
        rows = table.iloc[start : start + len(ranking)].set_index("policy")
        yield table.index[start], rows.loc[ranking["policy"]]


# Tables


def _ranking_blocks(table: pd.DataFrame, ranking: pd.DataFrame) -> tuple[Table, Text]:
    """Return the table of the ranking, and how to read it."""
    baseline = baseline_of(table)

    def figures(name: str, form: str) -> list[str]:
        values = [_shown(value, form) for value in ranking[name]]
        both = zip(values, _intervals(ranking, name, form), strict=True)
        return [f"{value} ({interval})" if interval else value for value, interval in both]

    shown = Table.from_columns(
        {
            "Policy": ranking["policy"],
            "Excess regret, IQM": figures("iqm", "+.2f"),
            "Mean": figures("mean", "+.2f"),
            "Beats the baseline": figures("beats_baseline", ".0%"),
            "Better on": map(str, ranking[BETTER]),
            "Worse on": map(str, ranking[WORSE]),
        }
    )
    shown.rows[ranking["policy"].tolist().index(baseline)] = [baseline, BASELINE, "", "", "", ""]
    note = (
        f"Excess regret is a policy's regret less that of {shortened(baseline, 60)}, in units of "
        "the latter on each problem: -0.10 saves a tenth. The interquartile mean (IQM) is of the "
        "middle half of all runs and problems, and the mean shows rare failures too. In brackets "
        f"are {LEVEL:.0%} bootstrap intervals. They are not adjusted, and decide nothing."
    )
    return shown, Text(note, "note")


def _problem_tables(table: pd.DataFrame, ranking: pd.DataFrame) -> dict[str, Table]:
    """Return each problem's table, without the columns that no problem can fill."""
    found = {name: _columns(rows) for name, rows in _problems(table, ranking)}
    filled = {name for columns in found.values() for name, cells in columns.items() if any(cells)}
    return {
        problem: Table.from_columns({name: x for name, x in columns.items() if name in filled})
        for problem, columns in found.items()
    }


def _columns(rows: pd.DataFrame) -> dict[str, list[str]]:
    if len(errors := rows["difference_se"][rows["difference_se"] > 0]):
        places = decimals(errors.median(), 2)
    else:
        places = decimals(rows["difference"].abs().max(), 3)
    signed = f"+.{min(places, 8)}f"
    differences = rows[["difference", "difference_low", "difference_high"]].copy()
    differences[rows["verdict"] == BASELINE] = np.nan
    return {
        "Policy": rows.index.tolist(),
        "Setting": [f"{x.settings}*" if x.at_edge else x.settings for x in rows.itertuples()],
        "Regret": _regrets(rows),
        "Difference": [_shown(value, signed) for value in differences["difference"]],
        f"{LEVEL:.0%} interval": _intervals(differences, "difference", signed),
        "Adjusted p": ["<0.001" if p < 0.001 else _shown(p, ".3f") for p in rows["p_adjusted"]],
        "Verdict": rows["verdict"].tolist(),
        "More runs": [_roughly(count) for count in rows["more_runs"]],
    }


def _differences_note(table: pd.DataFrame) -> str:
    base = shortened(baseline_of(table), 60)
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
    return words


def _regrets(rows: pd.DataFrame) -> list[str]:
    """Return one problem's regrets, to as many places as the smallest has meaningful digits."""
    places = max(decimals(rows["regret"].abs().min(), 3), 0)
    places = min(places, decimals(rows["regret"].abs().max(), 6))
    pairs = zip(rows["regret"], rows["regret_se"], strict=True)
    return ["" if math.isnan(mean) else with_error(mean, se, places) for mean, se in pairs]


def _intervals(rows: pd.DataFrame, name: str, form: str) -> list[str]:
    ends = zip(rows[f"{name}_low"], rows[f"{name}_high"], strict=True)
    return ["" if math.isnan(low) else f"{low:{form}} to {high:{form}}" for low, high in ends]


def _shown(value: float, form: str) -> str:
    return "" if math.isnan(value) else format(value, form)


def _roughly(runs: float) -> str:
    """Return a number of runs to two digits, since it is a rough estimate."""
    return "over 1,000,000" if runs > 1e6 else _shown(float(f"{runs:.2g}"), ",.0f")


# The figure


def draw(table: pd.DataFrame, ranking: pd.DataFrame, figure: Figure) -> Figure:
    """Draw a panel of the ranking, and one of the differences on each problem."""
    problems = list(_problems(table, ranking))
    caption = (
        f"{_TITLE}, with {LEVEL:.0%} intervals. On a problem, a filled dot differs from "
        f"{plain(baseline_of(table))} after Holm's correction."
    )
    if len(problems) > _MOST_PANELS:
        caption += f" {_MOST_PANELS} of {len(problems)} problems."
    count = 1 + min(len(problems), _MOST_PANELS)
    across = 2 if count == 4 else min(count, 3 if count < 10 else 4)
    down = -(-count // across)
    figure.set_size_inches(1.6 + 3.1 * across, 0.4 + down * (1.1 + 0.22 * len(ranking)))
    figure.suptitle(caption, fontsize="small", wrap=True)
    overall, *others = (figure.add_subplot(down, across, place + 1) for place in range(count))
    colours = {name: colour(place) for place, name in enumerate(dict.fromkeys(table["policy"]))}

    def panel(ax: Axes, rows: pd.DataFrame, name: str, label: str, marker: str) -> None:
        values = rows[[f"{name}_low", name, f"{name}_high"]].to_numpy(float)
        if show_differences(ax, "x", np.fmax.reduce(np.abs(values), axis=1)):
            label += "\n(log scale away from 0)"
        bars = [
            Interval(policy, low, middle, high, colours[policy], filled)
            for (policy, filled), (low, middle, high) in zip(
                rows["filled"].items(), values, strict=True
            )
        ]
        forest(ax, bars, marker=marker, letters=32)
        ax.set_xlabel(label, fontsize="small")
        ax.tick_params(labelsize="small", labelleft=figure.axes.index(ax) % across == 0)

    ranked = ranking.set_index("policy").assign(filled=True)
    panel(overall, ranked, "iqm", "excess regret, IQM (less is better)", "D")
    overall.invert_xaxis()  # so that better is to the right in every panel
    overall.set_title("all problems", fontsize="medium", fontweight="bold")
    for ax, (problem, rows) in zip(others, problems, strict=False):
        rows = rows.assign(filled=rows["verdict"].isin([BETTER, WORSE]))
        panel(ax, rows, "difference", "difference in per-step return (more is better)", "o")
        ax.set_title(plain(problem, 40), fontsize="medium")
    return figure


# LaTeX


def _latex_differences(table: pd.DataFrame, ranking: pd.DataFrame) -> str:
    """Return a row for each problem and policy."""
    table = table.assign(more_runs=np.nan)  # what is left to run belongs in no paper
    labels = 2 if table["settings"].any() else 1
    blocks = []
    for problem, shown in _problem_tables(table, ranking).items():
        rows = [["", *map(_text, row[:labels]), *map(_numbers, row[labels:])] for row in shown.rows]
        rows[0][0] = _text(problem)
        blocks.append(rows)
    return _tabular(["Problem", *shown.columns], blocks, 1 + labels, _differences_note(table))


def _latex_ranking(table: pd.DataFrame, ranking: pd.DataFrame) -> str:
    """Return a row for each policy."""
    shown, note = _ranking_blocks(table, ranking)
    rows = [[_text(name), *map(_numbers, cells)] for name, *cells in shown.rows]
    return _tabular(shown.columns, [rows], 1, note.text)


def _latex_regrets(table: pd.DataFrame, ranking: pd.DataFrame) -> str:
    """Return a row for each policy and a column for each problem."""
    headings, columns = ["Policy"], [list(map(_text, ranking["policy"]))]
    for problem, rows in _problems(table, ranking):
        cells = zip(_regrets(rows), rows["verdict"], strict=True)
        headings.append(problem)
        columns.append([_numbers(cell) + _LATEX_MARKS.get(verdict, "") for cell, verdict in cells])
    note = (
        "Mean regret over fresh runs, with its standard error. A raised + or - marks a policy that "
        f"is better or worse than {baseline_of(table)}, after Holm's correction."
    )
    return _tabular(headings, [list(zip(*columns, strict=True))], 1, note)


LATEX = {"table": _latex_differences, "ranking": _latex_ranking, "regret": _latex_regrets}


def _text(label: str) -> str:
    return "".join(_LATEX_ESCAPES.get(character, character) for character in visible(label))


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
