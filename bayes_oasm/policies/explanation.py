"""Why an item was picked: every item's chance, gains, index and score at one pick."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayes_oasm import algorithm
from bayes_oasm.algorithm import Picker, Progress
from bayes_oasm.protocols import Gains
from bayes_oasm.runtime.checks import Floats

if TYPE_CHECKING:
    import pandas as pd


def explanation(picker: Picker, progress: Progress, level: Array) -> Array:
    """Return rows of all items' chances, bounds at that level, indices and gains."""
    belief, step = picker.belief(progress, picker.features(progress)), picker.step(progress)
    index = picker.index(belief, step)
    return jnp.stack([belief.estimate(), *belief.interval(level), index, *step.gains])


def explanation_table(
    rows: Floats, labels: Sequence[Any], is_score: bool, **more: Floats
) -> "pd.DataFrame":
    """Return those rows for some items. The first was picked, and the others are ranked."""
    import pandas as pd

    *values, index, hit, miss = rows
    with np.errstate(invalid="ignore", over="ignore"):
        score = np.where(np.isinf(index), index, algorithm.score(index, Gains(hit, miss), is_score))
    names = ("chance", "low", "high", "gain", "miss_gain", "index", "score")
    columns = dict(zip(names, (*values, hit, miss, index, score), strict=True)) | more
    others = np.lexsort((-hit[1:], -score[1:])) + 1
    table = pd.DataFrame(columns, pd.Index(labels, name="item"))
    return table.iloc[np.append(np.arange(len(labels))[:1], others)]
