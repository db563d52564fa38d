"""Numerical trouble, in words."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from bayes_oasm._base.status import EXPLANATIONS, Status

_RESCALE = (
    "Rescaling the features or a stronger prior or penalty usually helps, and bo.NUTS for a "
    "hierarchical model."
)
_CURES = {
    Status.INDEX_IS_NAN: "bo.check_index tests an index of your own; else rescale the features.",
    Status.OBJECTIVE_NOT_FINITE: "bo.check_objective looks for such picks.",
}


def troubles(data: xr.Dataset) -> Iterator[str]:
    """Yield a message for each policy and each kind of trouble that it had."""
    for position, name in enumerate(data["policy"].values.tolist()):
        status = data["status"].values[position]
        for bit, explanation in EXPLANATIONS.items():
            if len(places := np.argwhere(status & bit.value)):
                run, episode = places[0]
                yield (
                    f"{name}: {explanation}, in {len(places)} of {status.size} episodes (status "
                    f"{bit.value}; first in run {run}, episode {episode + 1}). "
                    f"{_CURES.get(bit, _RESCALE)}"
                )
        divergences = data["divergences"].values[position]
        if divergences.any():
            yield (
                f"{name}: NUTS had {divergences.sum()} divergent transitions, in "
                f"{np.count_nonzero(divergences)} of {divergences.size} episodes, whose draws may "
                "be biased. Smaller features, a smaller prior_scale, or the non-centred form of a "
                "hierarchical model usually help."
            )
