"""Keep compiled code between commands. Only the command line may change JAX's settings."""

import hashlib
import os
import platform
from contextlib import suppress
from pathlib import Path

_MOST_BYTES = 2**29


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
        _prune(folder, _MOST_BYTES)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)


def _processor() -> str:
    """Name the instruction set, since a cluster's unlike machines may share one home folder."""
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    flags = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return f"{platform.machine()}-{hashlib.sha256(flags.encode()).hexdigest()[:8]}"


def heal(warning: str) -> bool:
    """Empty our cache if JAX warns of one of its entries, and tell whether it did.

    JAX never replaces an entry that a full disk has torn, and does not say which file it is.
    """
    import jax

    folder = Path(jax.config.values["jax_compilation_cache_dir"] or "")
    if broken := "persistent compilation cache entry" in warning and folder.name == _processor():
        _prune(folder, 0)
    return broken


def _prune(folder: Path, most_bytes: int) -> None:
    """Keep only the most recently used entries. JAX's own limit fails on entries made without."""
    with suppress(OSError):  # another command may be at the same work
        entries = {path: path.stat() for path in folder.glob("*-cache")}
        for path in sorted(entries, key=lambda path: -entries[path].st_atime):
            most_bytes -= entries[path].st_size or 1
            if most_bytes < 0:
                path.unlink()
