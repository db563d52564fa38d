"""Where commands write: remarks to the terminal, and never over what they read."""

import re
import sys
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

from bayes_oasm.reporting.text import visible
from bayes_oasm.runtime.system import protect


def say(*lines: object) -> None:
    """Print remarks to standard error, so that standard output has the tables alone."""
    for line in lines:
        print(visible(line), file=sys.stderr)


def protect_inputs(arguments: Namespace, folder: Path, patterns: Iterable[str]) -> None:
    """Refuse to write files of those names in the folder, if the command reads one of them."""
    inputs = [x for name, x in vars(arguments).items() if isinstance(x, Path) and name != "out"]
    code = re.findall(r"([^\s=]+\.py):", " ".join(arguments.words))
    protect([*inputs, *map(Path, code)], folder, patterns)
