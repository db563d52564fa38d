"""The package's warnings."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

_RECORDS: ContextVar[tuple[list[Warning], ...]] = ContextVar("records", default=())


class DataWarning(UserWarning):
    """The input is usable, but probably not what was meant."""


class NumericalWarning(UserWarning):
    """A fit or a sampler had trouble, so the results that rest on it may be off."""


@contextmanager
def recorded() -> Iterator[list[Warning]]:
    """Provide a list that collects the package's warnings, whatever the user's filters."""
    messages: list[Warning] = []
    token = _RECORDS.set((*_RECORDS.get(), messages))
    try:
        yield messages
    finally:
        _RECORDS.reset(token)


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line of the user's code that called into the package."""
    for record in _RECORDS.get():
        record.append(category(message))
    frame: FrameType | None = inspect.currentframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith(("bayes_oasm", "contextlib")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
