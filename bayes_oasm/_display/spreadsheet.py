"""CSV files in which a spreadsheet runs no label as a formula."""

from pathlib import Path
from typing import Any

import pandas as pd

from bayes_oasm._base.system import replacing
from bayes_oasm._display.text import visible


def write(path: Path, table: pd.DataFrame) -> None:
    """Write the table without its index."""
    safe = table.rename(columns=_inert)
    for name in safe.columns:
        if not pd.api.types.is_numeric_dtype(safe[name]):
            safe[name] = safe[name].map(_inert)
    text = safe.to_csv(index=False, lineterminator="\n")
    with replacing(path) as temporary:
        # Excel needs the mark to see UTF-8, and some other readers trip over it.
        temporary.write_bytes(text.encode("ascii" if text.isascii() else "utf-8-sig"))


def _inert(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    formula = cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@"))
    return "'" * formula + visible(cell, keep="\t\n")
