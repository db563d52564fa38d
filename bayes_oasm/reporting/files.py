"""Figures and tables as files: PNG and vector formats, and CSV that runs no label as a formula."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayes_oasm.reporting.text import visible
from bayes_oasm.runtime.system import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FORMATS = ("png", "pdf", "svg")


def write_figure(
    figure: "Figure", folder: Path, name: str, formats: Sequence[str], dpi: int
) -> list[str]:
    """Write the figure as PNG and in those formats, and return the files' names."""
    import matplotlib

    files = [f"{name}.{suffix}" for suffix in dict.fromkeys(["png", *formats])]
    for file in files:
        # Publishers refuse Matplotlib's default Type 3 fonts.
        with matplotlib.rc_context({"pdf.fonttype": 42}), replacing(folder / file) as path:
            figure.savefig(path, dpi=dpi)
    return files


def remove(folder: Path, pattern: str) -> None:
    """Remove the figures whose names match, in every format."""
    for suffix in _FORMATS:
        for path in folder.glob(f"{pattern}.{suffix}"):
            path.unlink(missing_ok=True)


def write_csv(path: Path, table: pd.DataFrame) -> None:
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
    text = visible(cell, keep="\t\n")
    return f"'{text}" if formula else text
