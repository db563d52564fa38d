"""What a confirmation found."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from bayes_oasm.reporting import board_tables
from bayes_oasm.reporting.board_tables import TABLES, BoardSection
from bayes_oasm.reporting.files import remove, write_csv, write_figure
from bayes_oasm.reporting.text import visible
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.system import PathLike, as_path, replacing
from bayes_oasm.studies.cells import NOT_RUN, CellNote
from bayes_oasm.studies.workers import Outcomes

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Board:
    """Tuned policies on fresh seeds, from `Sweep.confirm`. Print it for the findings.

    Attributes
    ----------
    baseline : str
    out, computed, reused, errors, interrupted
        As for `Sweep`, of the fresh cells.
    """

    def __init__(
        self,
        section: BoardSection,
        runs: pd.DataFrame,
        outcomes: Outcomes,
        reused: int,
        errors: dict[str, str],
        out: Path,
    ) -> None:
        self._section, self._runs = section, runs
        self.baseline, self.out, self.reused, self.errors = section.baseline, out, reused, errors
        self.computed = sum(isinstance(outcome, CellNote) for outcome in outcomes.values()) - reused
        self.interrupted = NOT_RUN in outcomes.values()

    def __repr__(self) -> str:
        lines = board_tables.findings(self._section)
        return "\n".join(textwrap.fill(visible(line), 100) for line in lines)

    def _repr_html_(self) -> str:
        from bayes_oasm.reporting import html

        return html.board_view(self._section)

    def table(self) -> pd.DataFrame:
        """Return a row for each problem and policy, with the columns of `Sweep.summary` and more.

        `difference` is in per-step return from the baseline, so above 0 is better. Its interval is
        not widened for the number of comparisons. `p_adjusted` is, by Holm's rule over the whole
        table, and gives the `verdict`. `more_runs` estimates what an undecided row needs.
        `settings` has the chosen values, and `at_edge` names those at an end of their grid.
        """
        return self._section.table.copy()

    def ranking(self) -> pd.DataFrame:
        """Return a row for each policy over all problems, best first, with 95% bootstrap intervals.

        Each run's regret is divided by the baseline's mean absolute regret on that problem. `iqm`
        and `mean` are the interquartile mean and the mean of those, less the baseline's, so below 0
        is better. `beats_baseline` is the share of runs with less regret than the baseline on the
        same users. `better` and `worse` count the table's verdicts.
        """
        return self._section.ranking.copy()

    def runs(self) -> pd.DataFrame:
        """Return a row for each fresh cell and run, as `Sweep.table` does."""
        return self._runs.copy()

    def latex(self, kind: str = "table") -> str:
        """Return a `tabular` for LaTeX with the package booktabs.

        Parameters
        ----------
        kind : "table", "ranking" or "regret"
            The paired differences, the ranking, or the regrets with a column for each problem.
        """
        return TABLES[checks.choice("kind", kind, TABLES)](self._section)

    def plot(self) -> "Figure":
        """Draw the ranking, and every policy's difference from the baseline on every problem."""
        import matplotlib.pyplot as plt

        from bayes_oasm.reporting import board_plots

        return board_plots.draw(plt.figure(layout="constrained"), self._section)

    def report(self, path: PathLike) -> None:
        """Write one self-contained HTML page."""
        from bayes_oasm.reporting import html

        with replacing(as_path(path)) as temporary:
            temporary.write_bytes(html.board(self._section).encode())


def section_of(board: Board) -> BoardSection:
    """Return what tables and plots show of a board."""
    return board._section  # noqa: SLF001


def write_board(board: Board, formats: Sequence[str]) -> None:
    """Write the tables, the figure and the page to the board's folder."""
    from matplotlib.figure import Figure

    from bayes_oasm.reporting import board_plots

    tables = {"board": board.table(), "ranking": board.ranking(), "fresh-runs": board.runs()}
    for name, table in tables.items():
        write_csv(board.out / f"{name}.csv", table)
    for kind, name in (("table", "board"), ("ranking", "ranking"), ("regret", "board-regret")):
        with replacing(board.out / f"{name}.tex") as path:
            path.write_text(board.latex(kind), "utf-8")
    remove(board.out, "board")
    figure = board_plots.draw(Figure(layout="constrained"), section_of(board))
    write_figure(figure, board.out, "board", formats, dpi=120)
    board.report(board.out / "board.html")
