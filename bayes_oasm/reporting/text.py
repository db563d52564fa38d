"""Labels and numbers as text. Nothing slow is imported here."""

import math
import re
from collections.abc import Iterable
from typing import Any

# Controls, line separators, overrides of the writing direction, and what UTF-8 or XML cannot hold.
_HIDDEN = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]",
)


def visible(text: object, keep: str = "") -> str:
    r"""Spell out control characters, as in `\x1b`, apart from those to `keep`."""
    return _HIDDEN.sub(lambda m: m[0] if m[0] in keep else ascii(m[0])[1:-1], str(text))


def shortened(text: object, limit: int = 120) -> str:
    """Return visible text of at most `limit` characters. Labels often differ only at their ends."""
    whole, tail = visible(text), limit // 3
    return whole if len(whole) <= limit else f"{whole[: limit - tail - 1]}…{whole[-tail:]}"


def decimals(size: float, digits: int) -> int:
    """Return the decimal places that show so many digits of a number of that size."""
    return max(0, digits - 1 - math.floor(math.log10(abs(size)))) if 0 < abs(size) < math.inf else 0


def with_error(mean: float, error: float, places: int, sign: str = "") -> str:
    """Return a mean, with its error if it has one."""
    text = f"{mean:{sign}.{places}f}"
    return text if math.isnan(error) else f"{text} ± {error:.{places}f}"


def percent(share: float) -> str:
    """Return a share, which reads as 0% or 100% only if it is exactly that."""
    if 0 < share <= 0.005 or 0.995 <= share < 1:
        return "<1%" if share < 0.5 else ">99%"
    return f"{share:.0%}"


def oracle_name(policies: list[str]) -> str:
    """Return what to call the oracle beside these policies, which may have taken its name."""
    name = "oracle"
    while name in (policy.strip().lower() for policy in policies):
        name = f"true {name}"
    return name


def counted(count: int, noun: str) -> str:
    """Return "1 run" or "2,000 runs"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[object], limit: int = 60) -> str:
    """Return "a, b and c", with each cut to so many characters."""
    *others, last = (shortened(name, limit) for name in names)
    return f"{', '.join(others)} and {last}" if others else last


def first_labels(labels: list[Any], most: int = 8) -> str:
    """Return how many labels there are, with the first few unless they are only positions."""
    if labels == list(range(len(labels))):
        return f"{len(labels):,}"
    rest = [f"{len(labels) - most:,} more"] if len(labels) > most else []
    return f"{len(labels):,}: {listed([*labels[:most], *rest])}"
