"""The one module that talks to ArviZ, whose versions 0.23 and 1.x differ."""

import warnings
from typing import Any

with warnings.catch_warnings():
    # 0.23 announces 1.x on import, which a user of Python 3.11 can do nothing about.
    warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
    import arviz as az

_BEFORE_1 = az.__version__.startswith("0.")


def build(
    groups: dict[str, dict[str, Any]], coordinates: dict[str, Any], dimensions: dict[str, list[str]]
) -> Any:
    """Return an `InferenceData` under ArviZ 0.23, and a `DataTree` under 1.x."""
    with warnings.catch_warnings():
        # ArviZ guesses that the axes were swapped. Here they never are.
        warnings.filterwarnings("ignore", r".*(More chains|chain dimension to be longer)")
        if _BEFORE_1:
            return az.from_dict(**groups, coords=coordinates, dims=dimensions)
        return az.from_dict(groups, coords=coordinates, dims=dimensions)
