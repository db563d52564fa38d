"""A board in words and tables: its summary, its page, and its tables for LaTeX."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import pandas as pd

from bayes_oasm.reporting.document import (
    Block,
    Details,
    Document,
    Facts,
    Plot,
    Section,
    Table,
    Text,
)
from bayes_oasm.reporting.latex import tabulars
from bayes_oasm.reporting.text import counted, decimals, listed, percent, shortened, with_error
from bayes_oasm.statistics import LEVEL, POWER
from bayes_oasm.studies import figures
from bayes_oasm.studies.scores import (
    BASELINE,
    BETTER,
    EQUAL,
    STUCK,
    VERDICTS,
    WORSE,
    Scores,
)
from bayes_oasm.studies.significance import MARGIN

_TITLE = "Tuned policies on fresh seeds"
_MOST_NAMED = 6
_LEAD = "score_difference"
_SCORE = "A score is 0 for uniform picks and 1 for the oracle."
_STUCK = (
    f"A run is stuck if its last quarter scores {STUCK:g} less than that of the baseline's median "
    "run."
)
_PLOTS = {
    "runs": ("Every run", "Each run's difference in score from the baseline, on each problem"),
    "curves": ("Regret", "Each policy's mean regret over the episodes, on each problem"),
    "tuning": ("Tuning", "The score of each setting that was tried, on each problem"),
}


def page(scores: Scores, warnings: Sequence[str], facts: Mapping[str, str]) -> Document:
    """Return all that there is to say of a board."""
    plot = Plot(partial(figures.ranking, scores), "The ranking, as in the table")
    plots = [
        Section(title, [Plot(partial(figures.KINDS[kind], scores), alt)], kind)
        for kind, (title, alt) in _PLOTS.items()
    ]
    problems = [Details(name, [_problem_table(rows)]) for name, rows in _problems(scores)]
    troubles = [Text(warning, "warning") for warning in warnings]
    no_trouble = Text("No cell failed, and the fresh runs gave no warnings.")
    blocks: list[Block] = [
        *summary(scores, warnings, tables=True),
        Section("Ranking", [*_ranking_blocks(scores), plot], "ranking"),
        *plots,
        Section("Each problem", [Text(_verdicts_note(scores), "note"), *problems], "differences"),
        Section("Warnings", troubles or [no_trouble], "warnings"),
        Section("The study", [Facts(facts)], "study"),
    ]
    return Document(_TITLE, blocks)


def overview(scores: Scores, warnings: Sequence[str]) -> Document:
    """Return the ranking and the summary, for a terminal or a notebook."""
    return Document(_TITLE, [*_ranking_blocks(scores), *summary(scores, warnings, tables=True)])


def summary(scores: Scores, warnings: Sequence[str], tables: bool = False) -> list[Block]:
    """Return how the user's policies did, or without any the known methods, and what to do next."""
    blocks: list[Block] = []
    for name in scores.own:
        rows = scores.table[scores.table["policy"] == name]
        blocks.append(Text(" ".join(_of_policy(scores, name, rows))))
        if tables:
            blocks.append(_policy_table(scores, rows))
    if not scores.own:
        blocks += map(Text, _of_known_methods(scores))
    return [*blocks, *map(Text, _advice(scores, warnings))]


def _of_policy(scores: Scores, name: str, rows: pd.DataFrame) -> Iterator[str]:
    """Yield the sentences on one policy: where it wins and loses, and where it gets stuck."""
    ranking, base = scores.ranking.set_index("policy"), shortened(scores.baseline, 60)
    if pd.isna((own := ranking.loc[name])["score"]):
        yield f"{shortened(name, 60)} has no score over all problems."
    else:
        yield (
            f"{shortened(name, 60)} scores {own['score']:.3f}, against "
            f"{ranking.loc[scores.baseline, 'score']:.3f} for {base}, and ranks "
            f"{own['rank']:.0f} of {len(ranking)}."
        )
    yield f"Against {base} it is {_where(rows, 'verdict', _LEAD)}."
    if len(scores.known) > 1:
        where = _where(rows, "best_known_verdict", "best_known_difference", "best_known")
        yield f"Against the best known method on each problem it is {where}."
    usual = scores.table["stuck"][scores.table["policy"] == scores.baseline]
    stuck = [
        f"{percent(share)} of its runs on {problem} ({base}: {percent(usual[problem])})"
        for problem, share in rows["stuck"][rows["stuck"] > 0].sort_values(ascending=False).items()
    ]
    if stuck or rows["stuck"].notna().all():
        yield f"It gets stuck in {_some(stuck) if stuck else 'no run'}."


def _where(rows: pd.DataFrame, verdicts: str, leads: str, rivals: str | None = None) -> str:
    """Name the problems with each verdict, the largest difference first."""
    parts = []
    for verdict in VERDICTS:
        own = rows[rows[verdicts] == verdict].sort_values(leads, key=abs, ascending=False)
        names = [
            f"{problem} ({_shown(row[leads], '+.3f') or 'no score'}"
            + (f" from {row[rivals]})" if rivals else ")")
            for problem, row in own.iterrows()
        ]
        if names and verdict == EQUAL:
            parts.append(f"equal within {MARGIN:g} on {_some(own.index.tolist())}")
        elif names:
            parts.append(f"{verdict} on {_some(names)}")
    return "; ".join(parts)


def _of_known_methods(scores: Scores) -> Iterator[str]:
    base, problems = shortened(scores.baseline, 60), len(scores.problems)
    if len(scores.families) == 1:
        yield f"{base} is the only policy, so nothing is compared."
        return
    for verdict in (BETTER, WORSE):
        counts = scores.ranking.set_index("policy")[verdict]
        names = [f"{name} (on {count} of {problems})" for name, count in counts.items() if count]
        yield f"Shown to be {verdict} than {base}: {listed(names or ['none'])}."


def _advice(scores: Scores, warnings: Sequence[str]) -> Iterator[str]:
    """Yield what limits the verdicts on the user's policies, or without any on all."""
    rows = scores.table
    if scores.own:
        rows = rows[rows["policy"].isin([scores.baseline, *scores.own])]
    if len(more := rows["more_runs"].dropna()):
        total = counted(int((rows["verdict"] != BASELINE).sum()), "comparison")
        yield (
            f"Undecided: {len(more)} of {total} with the baseline, which is no evidence of a tie. "
            f"The nearest to a verdict needs about {_roughly(more.min())} more "
            f"{'runs' if more.min() > 1 else 'run'}."
        )
    if (rows["runs"] == 1).all():
        yield "One run cannot tell a real difference from luck. Use more runs to get verdicts."
    if len(edges := rows[rows["at_edge"] != ""]):
        names = list(dict.fromkeys(f"{row.policy} ({row.at_edge})" for row in edges.itertuples()))
        yield (
            "A best setting is at the edge of its grid, so a wider grid may do better: "
            f"{_some(names)}."
        )
    if warnings:
        count = counted(len(warnings), "warning")
        yield f"Read the {count} in the report before you rely on these numbers."


def _some(names: list[str]) -> str:
    """List the first few. Each may be longer than a name."""
    rest = [f"{len(names) - _MOST_NAMED} more"] if len(names) > _MOST_NAMED else []
    return listed(names[:_MOST_NAMED] + rest, limit=120)


# Tables


def _problems(scores: Scores) -> Iterator[tuple[str, pd.DataFrame]]:
    """Return each problem's title, with its rows."""
    return ((problem.title, scores.rows_on(problem)) for problem in scores.problems)


def _policy_table(scores: Scores, rows: pd.DataFrame) -> Table:
    columns = {
        "Problem": rows.index.tolist(),
        "Setting": _settings(rows),
        f"Less {shortened(scores.baseline, 24)}": _leads(rows),
        "Verdict": rows["verdict"].tolist(),
        "Stuck": _shares(rows["stuck"]),
    }
    return _filled(columns)


def _ranking_blocks(scores: Scores) -> tuple[Table, Text]:
    """Return the table of the ranking, and how to read it."""
    ranking = scores.ranking
    is_baseline = ranking["policy"] == scores.baseline
    counts = ranking[list(VERDICTS)].astype(str).agg(", ".join, axis=1)
    columns = {
        "Policy": ranking["policy"].tolist(),
        "Score": [_shown(score, "z.3f") for score in ranking["score"]],
        "Difference": pd.Series(_leads(ranking)).mask(is_baseline, BASELINE).tolist(),
        "Stuck": _shares(ranking["stuck"]),
        ", ".join(VERDICTS).capitalize(): counts.mask(is_baseline, "").tolist(),
    }
    note = (
        f"{_SCORE} These are means over the problems. The difference is from "
        f"{shortened(scores.baseline, 60)} on the same users, with a {LEVEL:.0%} interval that is "
        f"not adjusted. {_STUCK} The last column counts the problems with each verdict, where "
        f"equal means within {MARGIN:g}."
    )
    return Table.from_columns(columns), Text(note, "note")


def _problem_table(rows: pd.DataFrame) -> Table:
    columns = {
        "Policy": rows.index.tolist(),
        "Setting": _settings(rows),
        "Regret": _regrets(rows),
        "Score": [_shown(score, "z.3f") for score in rows["score"]],
        "Difference": _leads(rows),
        "Adjusted p": ["<0.001" if p < 0.001 else _shown(p, ".3f") for p in rows["p_adjusted"]],
        "Verdict": rows["verdict"].tolist(),
        "Stuck": _shares(rows["stuck"]),
        "More runs": [_roughly(count) for count in rows["more_runs"]],
    }
    return _filled(columns)


def _verdicts_note(scores: Scores, more_runs: bool = True) -> str:
    words = (
        f"{_SCORE} The difference is from {shortened(scores.baseline, 60)} on the same users, with "
        f"a {LEVEL:.0%} interval for one row. Intervals and tests allow for a stuck run that was "
        f"not seen. A verdict needs a p-value below {1 - LEVEL:.2g} after Holm's correction, which "
        "is over all rows of the study's own policies, and for a known method or a floor over its "
        f"own rows. Equal means within {MARGIN:g}. {_STUCK}"
    )
    if scores.table["at_edge"].any():
        words += " A star marks a setting at the edge of its grid."
    if more_runs and scores.table["more_runs"].notna().any():
        words += (
            f" So many more runs would decide a row with a chance of {POWER:.0%}, if its "
            "difference is as it looks."
        )
    return words


def _filled(columns: Mapping[str, list[str]]) -> Table:
    return Table.from_columns({name: cells for name, cells in columns.items() if any(cells)})


def _settings(rows: pd.DataFrame) -> list[str]:
    return [f"{row.settings}*" if row.at_edge else row.settings for row in rows.itertuples()]


def _leads(rows: pd.DataFrame) -> list[str]:
    """Return the differences in score with their intervals, but none for the baseline."""

    def shown(lead: float, low: float, high: float) -> str:
        return _shown(lead, "+.3f") + ("" if math.isnan(low) else f" ({low:+.3f} to {high:+.3f})")

    leads = map(shown, rows[_LEAD], rows[f"{_LEAD}_low"], rows[f"{_LEAD}_high"])
    verdicts = rows.get("verdict", [""] * len(rows))
    return ["" if one == BASELINE else lead for lead, one in zip(leads, verdicts, strict=True)]


def _regrets(rows: pd.DataFrame) -> list[str]:
    """Return one problem's regrets, to as many places as the smallest has meaningful digits."""
    places = max(decimals(rows["regret"].abs().min(), 3), 0)
    places = min(places, decimals(rows["regret"].abs().max(), 6))
    pairs = zip(rows["regret"], rows["regret_se"], strict=True)
    return ["" if math.isnan(mean) else with_error(mean, se, places) for mean, se in pairs]


def _shares(shares: pd.Series) -> list[str]:
    return ["" if math.isnan(share) else percent(share) for share in shares]


def _shown(value: float, form: str) -> str:
    return "" if math.isnan(value) else format(value, form)


def _roughly(runs: float) -> str:
    """Return a number of runs to two digits, since it is a rough estimate."""
    return "over 1,000,000" if runs > 1e6 else _shown(float(f"{runs:.2g}"), ",.0f")


# LaTeX


def _latex_differences(scores: Scores) -> str:
    """Return a row for each problem and policy."""
    tables = {}
    for problem, rows in _problems(scores):
        settings = zip(rows.index, _settings(rows), strict=True)
        columns = {
            "Policy": [f"{name} ({setting})" if setting else name for name, setting in settings],
            "Score": [_shown(score, "z.3f") for score in rows["score"]],
            "Difference": _leads(rows),
            "Verdict": rows["verdict"].tolist(),
            "Stuck": _shares(rows["stuck"]),
        }
        tables[problem] = Table.from_columns(columns)
    return tabulars(tables, _verdicts_note(scores, more_runs=False))


def _latex_ranking(scores: Scores) -> str:
    """Return a row for each policy."""
    table, note = _ranking_blocks(scores)
    return tabulars({"": table}, note.text)


def _latex_regrets(scores: Scores) -> str:
    """Return a row for each policy and a column for each problem."""
    marks = {BETTER: "\N{SUPERSCRIPT PLUS SIGN}", WORSE: "\N{SUPERSCRIPT MINUS}"}
    headings, columns = ["Policy"], [scores.ranking["policy"].tolist()]
    for problem, rows in _problems(scores):
        cells = zip(_regrets(rows), rows["verdict"], strict=True)
        headings.append(problem)
        columns.append([cell + marks.get(verdict, "") for cell, verdict in cells])
    note = (
        "Mean regret over fresh runs, with its standard error. A raised + or - marks a policy that "
        f"is better or worse than {scores.baseline}, after Holm's correction."
    )
    return tabulars({"": Table(headings, [list(row) for row in zip(*columns, strict=True)])}, note)


LATEX = {"table": _latex_differences, "ranking": _latex_ranking, "regret": _latex_regrets}
