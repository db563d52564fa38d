"""Tables as text for a terminal."""

from collections.abc import Sequence

import bayes_oasm as bo
from bayes_oasm._display.text import decimals, visible, with_error


def format_summary(results: bo.Results, baseline: str) -> str:
    """Return the table of policies with the oracle below them, and a line that explains it."""
    summary = results.summary(baseline)
    episodes, runs = results.data.sizes["episode"], results.data.sizes["run"]
    oracle = summary["oracle_return"].iloc[0]
    fine, coarse = decimals(oracle, 5), decimals(summary["regret"].abs().max(), 4)
    rows = [["policy", "per-step return", "regret", f"vs {baseline}", "seconds", "div.", "fail."]]
    for name, row in summary.iterrows():
        difference = plus_minus(row["difference"], row["difference_se"], fine, sign="+")
        rows.append(
            [
                str(name),
                plus_minus(row["per_step_return"], row["per_step_return_se"], fine),
                plus_minus(row["regret"], row["regret_se"], coarse),
                "" if name == baseline else difference,
                f"{row['seconds']:.1f}",
                f"{row['divergences']:.0f}",
                f"{row['failures']:.0f}",
            ]
        )
    oracle_error = results.data["oracle_reward"].mean("episode").to_series().sem()
    rows.append(["oracle", plus_minus(oracle, oracle_error, fine), *[""] * 5])
    spread = f"Means of {runs} runs +- standard errors" if runs > 1 else "One run"
    return (
        f"{aligned(rows)}\n\n{spread}, after {episodes} episodes. "
        f'"vs" is the paired difference in per-step return.\n'
        f"div.: divergent NUTS transitions. fail.: episodes with a numerical failure. "
        f"Compiling took {summary['compile_seconds'].sum():.0f} s more."
    )


def format_calibration(report: "bo.Calibration") -> str:
    """Return the intervals' figures at the last episode, with numbered notes for their flags."""
    table = report.table()
    table = table[table["episode"] == table["episode"].max()]
    notes = [flag for flag in table["flag"].unique() if flag]
    figures = ("coverage", "picked_coverage", "simultaneous", "width")
    rows = [["policy", "method", "level", "coverage", "of picked", "simultaneous", "width", "flag"]]
    for _, row in table.iterrows():
        cells = [plus_minus(row[name], row[f"{name}_se"], 3) for name in figures]
        mark = f"[{notes.index(row['flag']) + 1}]" if row["flag"] else ""
        rows.append([row["policy"], row["method"], f"{row['level']:g}", *cells, mark])
    return "\n".join([aligned(rows), *(f"[{n}] {note}" for n, note in enumerate(notes, start=1))])


def plus_minus(mean: float, error: float, places: int, sign: str = "") -> str:
    """Return a mean with its error, in ASCII."""
    return with_error(mean, error, places, sign, between="+-")


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Align names to the left, and numbers on the right and on their "+-"."""
    columns = [list(map(visible, column)) for column in zip(*rows, strict=True)]
    for column in columns[1:]:
        parts = [cell.partition(" +- ") for cell in column[1:]]
        width = max(len(error) for _, _, error in parts)
        column[1:] = [mean + sign + error.rjust(width) for mean, sign, error in parts]
    widths = [max(map(len, column)) for column in columns]
    return "\n".join(
        "   ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in zip(*columns, strict=True)
    )
