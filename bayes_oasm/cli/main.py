"""The `bayes-oasm` command, and how it ends."""

import atexit
import gc
import importlib
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from bayes_oasm.cli import cache
from bayes_oasm.cli.arguments import parser
from bayes_oasm.reporting.text import visible
from bayes_oasm.runtime.system import STOP_SIGNALS

_OWN_MODULE = ("play", "fit", "evaluate", "benchmark")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status.

    That is 0, or 2 for bad input, 1 for a sweep with a failed cell, or 128 plus the number of the
    signal that stopped it.
    """
    arguments = parser().parse_args(argv)
    arguments.words = ["bayes-oasm", *(sys.argv[1:] if argv is None else argv)]
    signals: list[int] = []
    if argv is None:  # the real command, which has the process to itself
        _set_up_process(signals)
    try:
        if argv is None:
            cache.keep_compiled_code()
        module = arguments.command if arguments.command in _OWN_MODULE else "commands"
        command = getattr(importlib.import_module(f"bayes_oasm.cli.{module}"), arguments.command)
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            if command(arguments):
                return 0
    except (ValueError, OSError) as error:
        print(f"bayes-oasm: error: {visible(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("bayes-oasm: interrupted", file=sys.stderr)
    if signals:
        sys.stdout.flush()
        os._exit(128 + signals[0])  # Python would wait for the threads that are still at work
    return 128 + signal.SIGINT


def _set_up_process(signals: list[int]) -> None:
    """Let any console show any label, and let SIGTERM and SIGHUP act as Ctrl-C does."""

    def stop(number: int, frame: object) -> None:
        signals.append(number)
        if number not in (signal.SIGINT, signal.SIGTERM):  # the terminal is gone
            for stream in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        if len(signals) == 1:
            os.write(2, b"\nbayes-oasm: stopping, and keeping what is finished\n")
        raise KeyboardInterrupt

    # Imports, tracing and plots make millions of objects that stay. Searching them for garbage
    # again and again, and once more at the end, would take a tenth of a command's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    for number in STOP_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, stop)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    if not cache.heal(str(message)):
        print(f"bayes-oasm: warning: {visible(message)}", file=sys.stderr)
