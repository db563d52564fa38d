"""The `bayes-oasm` command, with its exit codes and its cache of compiled code."""

import hashlib
import os
import platform
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bayes_oasm._cli.arguments import parser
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
        from bayes_oasm._cli import commands, play

        command = getattr(play if arguments.command == "play" else commands, arguments.command)
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return 0 if command(arguments) else INTERRUPTED
    except (ValueError, OSError) as error:
        print(f"bayes-oasm: error: {visible(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("bayes-oasm: interrupted", file=sys.stderr)
        return INTERRUPTED


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    print(f"bayes-oasm: warning: {visible(message)}", file=sys.stderr)


def keep_compiled_code() -> None:
    """Point JAX's persistent cache at the user's folder, unless it is set up or turned off."""
    import jax

    chosen = os.environ.get("BAYES_OASM_CACHE")
    if chosen == "" or jax.config.values["jax_compilation_cache_dir"]:
        return
    try:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "bayes-oasm"
        folder = Path(chosen or home).expanduser() / _processor()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # only speed depends on it
        return
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)


def _processor() -> str:
    """Name the instruction set, since a cluster's unlike machines may share one home folder."""
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    flags = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return f"{platform.machine()}-{hashlib.sha256(flags.encode()).hexdigest()[:8]}"
