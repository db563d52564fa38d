"""Tables as text for a terminal."""

import textwrap
from collections.abc import Sequence

import bayes_oasm as bo
from bayes_oasm.reporting import board_tables
from bayes_oasm.reporting.sections import coverage
from bayes_oasm.reporting.text import decimals, oracle_name, visible, with_error
from bayes_oasm.studies.board import Board, section_of
from bayes_oasm.studies.grid import Sweep
from bayes_oasm.studies.study import Study, title
from bayes_oasm.studies.tables import Grid, groups


def format_summary(results: bo.Results, baseline: str) -> str:
    """Return the table of policies with the oracle below them, and a line that explains it."""
    summary = results.summary(baseline)
    episodes, runs = results.data.sizes["episode"], results.data.sizes["run"]
    oracle = summary["oracle_return"].iloc[0]
    fine, coarse = decimals(oracle, 5), decimals(summary["regret"].abs().max(), 4)
    rows = [["policy", "per-step return", "regret", f"vs {baseline}", "seconds", "div.", "fail."]]
    for name, row in summary.iterrows():
        difference = _plus_minus(row["difference"], row["difference_se"], fine, sign="+")
        rows.append(
            [
                str(name),
                _plus_minus(row["per_step_return"], row["per_step_return_se"], fine),
                _plus_minus(row["regret"], row["regret_se"], coarse),
                "" if name == baseline else difference,
                f"{row['seconds']:.1f}",
                f"{row['divergences']:.0f}",
                f"{row['failures']:.0f}",
            ]
        )
    oracle_error = results.data["oracle_reward"].mean("episode").to_series().sem()
    rows.append(
        [oracle_name(summary.index.tolist()), _plus_minus(oracle, oracle_error, fine), *[""] * 5]
    )
    spread = f"Means of {runs} runs +- standard errors" if runs > 1 else "One run"
    return (
        f"{aligned(rows)}\n\n{spread}, after {episodes} episodes. "
        f'"vs" is the paired difference in per-step return.\n'
        f"div.: divergent NUTS transitions. fail.: episodes with a numerical failure. "
        f"Compiling took {summary['compile_seconds'].sum():.0f} s more."
    )


def format_calibration(report: "bo.Calibration") -> str:
    """Return the intervals' figures at the last episode, with numbered notes for their flags."""
    table, notes = coverage(report.table(), between="+-")
    headings = [heading.lower() for heading in table.columns]
    lines = [f"[{number}] {note}" for number, note in enumerate(notes, start=1)]
    return "\n".join([aligned([headings, *table.rows]), *lines])


def format_sweep(found: Sweep, study: Study) -> str:
    """Return a table of policies for each problem."""
    grid, baseline, blocks = Grid.from_study(study), study.baseline, []
    for world, panel in groups(found.summary(), grid.world):
        fine = decimals(panel["oracle_return"].max(), 5)
        coarse = decimals(panel["regret"].abs().max(), 4)
        figures = {
            "per-step return": ("per_step_return", fine, ""),
            "regret": ("regret", coarse, ""),
        }
        if baseline is not None:
            figures[f"vs {baseline}"] = ("difference", fine, "+")
        rows = [[title(world.pop("problem"), world), *figures, "runs", "div.", "fail."]]
        for settings, point in groups(panel, grid.player):
            row, name = point.iloc[0], settings.pop("policy")
            is_baseline = name == baseline and row["difference"] == 0
            cells = [
                _plus_minus(row[column], row[f"{column}_se"], places, sign)
                if row["runs"] and not (is_baseline and column == "difference")
                else ""
                for column, places, sign in figures.values()
            ]
            runs = f"{row['runs']} of {row['runs'] + row['missing_runs']}"
            counts = [
                runs if row["missing_runs"] else row["runs"],
                row["divergences"],
                row["failures"],
            ]
            rows.append([title(name, settings), *cells, *map(str, counts)])
        blocks.append(aligned(rows))
    paired = ' "vs" is the paired difference in per-step return.' * (baseline is not None)
    legend = (
        f"Means over the runs of all seeds +- standard errors.{paired}\n"
        "div.: divergent NUTS transitions. fail.: episodes with a numerical failure."
    )
    return "\n\n".join([*blocks, legend])


def format_board(board: Board) -> str:
    """Return a table for each problem, the overall ranking, and the findings."""
    section = section_of(board)
    tables = board_tables.by_problem(section, between="+-")
    blocks = [aligned([[name, *t.columns[1:]], *t.rows]) for name, t in tables.items()]
    ranking = board_tables.ranking(section)
    blocks.append(aligned([["Overall", *ranking.columns[1:]], *ranking.rows]))
    lines = [*board_tables.notes(section).values(), *board_tables.findings(section)]
    return "\n\n".join([*blocks, *(textwrap.fill(visible(line), 100) for line in lines)])


def _plus_minus(mean: float, error: float, places: int, sign: str = "") -> str:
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
