"""Refuse work that cannot fit in memory, before it starts."""

import os


def require_memory(what: str, size: float) -> None:
    """Raise if `size` bytes exceed the machine's memory, where the system tells how much it has."""
    try:
        total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError, OSError):
        return
    if size > total > 0:
        raise ValueError(
            f"{what} would need {size / 2**30:,.1f} GiB, "
            f"and this machine has {total / 2**30:,.1f} GiB"
        )
