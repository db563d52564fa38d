"""The `bayes-oasm` command."""

import importlib
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from bayes_oasm._cli.arguments import parser
from bayes_oasm._cli.cache import keep_compiled_code
from bayes_oasm._display.text import visible

INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 0, 2 for bad input, or 130 after Ctrl-C.

    A sweep with a failed cell exits with 1.
    """
    arguments = parser().parse_args(argv)
    arguments.words = ["bayes-oasm", *(sys.argv[1:] if argv is None else argv)]
    try:
        if argv is None:  # the real command, which has the process to itself
            keep_compiled_code()
        command = importlib.import_module(f"bayes_oasm._cli.{arguments.command}")
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return 0 if command.run(arguments) else INTERRUPTED
    except (ValueError, OSError) as error:
        print(f"bayes-oasm: error: {visible(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("bayes-oasm: interrupted", file=sys.stderr)
        return INTERRUPTED


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    print(f"bayes-oasm: warning: {visible(message)}", file=sys.stderr)
