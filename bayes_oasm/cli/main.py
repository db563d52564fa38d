"""The `bayes-oasm` command, its process, and how it ends."""

import atexit
import gc
import importlib
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from bayes_oasm.cli.arguments import parser
from bayes_oasm.cli.output import say
from bayes_oasm.runtime.system import STOP_SIGNALS, writable_folder

_CACHE_BYTES = 2**29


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
            _keep_compiled_code()
        module = importlib.import_module(f"bayes_oasm.cli.{arguments.command.module}")
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            if getattr(module, arguments.command.name)(arguments):
                return 0
    except (ValueError, OSError) as error:
        say(f"bayes-oasm: error: {error}")
        return 2
    except KeyboardInterrupt:
        say("bayes-oasm: interrupted")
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
    gc.set_threshold(2_000_000)
    atexit.register(gc.freeze)
    for number in STOP_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, stop)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _keep_compiled_code() -> None:
    """Point JAX's persistent cache at the user's folder, unless it is set up or turned off.

    Only the command line may change JAX's settings. JAX's keys hold the processor's instruction
    set, so a cluster's unlike machines can share one home folder.
    """
    import jax

    chosen = os.environ.get("BAYES_OASM_CACHE")
    if chosen == "" or jax.config.values["jax_compilation_cache_dir"]:
        return
    # JAX's limit on the size fails in a folder that has entries made without one.
    folder = Path(chosen or platformdirs.user_cache_dir("bayes-oasm")).expanduser() / "compiled"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # private, since it holds code
        writable_folder(folder)
    except (OSError, ValueError):  # only speed depends on it
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)


def _show_warning(message: Warning | str, *details: object, **more: object) -> None:
    say(f"bayes-oasm: warning: {message}")
