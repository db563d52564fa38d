"""The package's warnings."""

import sys
import warnings
from types import FrameType


class DataWarning(UserWarning):
    """The input is usable, but probably not what was meant."""


class NumericalWarning(UserWarning):
    """A fit or a sampler had trouble, so the results that rest on it may be off."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line of the user's code that called into the package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith(("bayes_oasm", "contextlib")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
