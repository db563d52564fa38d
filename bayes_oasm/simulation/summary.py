"""A comparison's table for a terminal, whose rows are printed as their policies finish.

Nothing here waits for Matplotlib to be imported.
"""

import math

import xarray as xr

from bayes_oasm import statistics
from bayes_oasm.algorithm import NO_PICK
from bayes_oasm.reporting.document import Block, Document, Table, Text
from bayes_oasm.reporting.text import counted, decimals, oracle_name, visible
from bayes_oasm.statistics import Timings


class SummaryTable:
    """Its columns are sized by the oracle's rewards in `data`, which every row is near or below."""

    def __init__(self, data: xr.Dataset, policies: list[str], timings: Timings) -> None:
        self._data, self._policies, self._timings = data, policies, timings
        self._baseline = baseline = policies[0]
        self._oracle = data["oracle_reward"].mean("episode").to_series()
        step, episodes = abs(self._oracle.mean()), data.sizes["episode"]
        self._sizes = [(step, decimals(step, 5)), (step * episodes, decimals(step * episodes, 5))]
        self._headings = ["per-step return", "regret", f"vs {visible(baseline)}"]
        self._headings += ["seconds", "div.", "fail."]

    def heading(self) -> str:
        """Return the first line."""
        return self._line("policy", *self._headings)

    def row(self, policy: str) -> str:
        """Return a policy's line. The data must hold it and the first policy."""
        row = statistics.summarise(self._data, self._timings, self._baseline).loc[policy]
        difference = self._cell(0, row["difference"], row["difference_se"], "+")
        return self._line(
            policy,
            self._cell(0, row["per_step_return"], row["per_step_return_se"]),
            self._cell(1, row["regret"], row["regret_se"]),
            "" if policy == self._baseline else difference,
            f"{row['seconds']:.1f}",
            f"{row['divergences']:.0f}",
            f"{row['failures']:.0f}",
        )

    def ending(self) -> str:
        """Return the oracle's line and the notes. The data must hold all policies."""
        data, timings = self._data, self._timings
        runs, oracle = data.sizes["run"], self._cell(0, self._oracle.mean(), self._oracle.sem())
        spread = f"Means of {runs} runs ± standard errors" if runs > 1 else "One run"
        note = (
            f"{spread}, after {data.sizes['episode']} episodes. "
            '"vs" is the paired difference in per-step return. '
            "div.: divergent NUTS transitions. fail.: episodes with a numerical failure. "
            f"Compiling took {sum(one['compile_seconds'] for one in timings.values()):.0f} s more."
        )
        notes = Document("", [Text(note, "note"), *use_of_picks(data, self._policies)])
        return f"{self._line(oracle_name(self._policies), oracle)}\n\n{notes.text()}"

    def _cell(self, kind: int, mean: float, error: float, sign: str = "") -> str:
        size, places = self._sizes[kind]
        text, room = f"{mean:{sign}.{places}f}", len(f"{size / 100:.{places}f}")
        return text if math.isnan(error) else f"{text} +- {error:{room}.{places}f}"

    def _line(self, label: str, *cells: str) -> str:
        labels = ["policy", oracle_name(self._policies), *self._policies]
        error = 0.0 if len(self._oracle) > 1 else math.nan
        widest = [self._cell(kind, -self._sizes[kind][0], error) for kind in (0, 1, 0)]
        widths = [
            max(len(x), len(y)) for x, y in zip(self._headings, [*widest, "", "", ""], strict=True)
        ]
        padded = (cell.rjust(width) for cell, width in zip(cells, widths, strict=False))
        start = visible(label).ljust(max(len(visible(one)) for one in labels))
        return "   ".join([start, *padded]).rstrip()


def use_of_picks(data: xr.Dataset, policies: list[str]) -> list[Block]:
    """Return each policy's picks, skips and cost, unless all picks were made, answered and free."""
    if (use := statistics.use_of_picks(data).loc[policies]).empty:
        return []
    columns = {name.capitalize(): use[name].map("{:.2f}".format) for name in use}
    note = f"Means per episode, which has at most {counted(data.sizes['pick'], 'pick')}."
    if "skips" in use:
        note += " A skip is a pick that got no answer. It earns nothing, and is no miss."
    if "cost" not in use and (data["item"] == NO_PICK).any():
        note += " An episode ends early when the index is -inf for all items that are left."
    return [Table.from_columns({"Policy": policies, **columns}), Text(note, "note")]
