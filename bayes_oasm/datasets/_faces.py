"""The paper's face detection problem (Section 4.2), from labelled boxes."""

import itertools

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayes_oasm._base import checks
from bayes_oasm._base.system import PathLike, as_path
from bayes_oasm._base.warnings import DataWarning, warn
from bayes_oasm._objectives.coverage import Coverage
from bayes_oasm._problem import Problem
from bayes_oasm._states.population import PopulationStates
from bayes_oasm.datasets._faces_file import SIDE, read_boxes
from bayes_oasm.datasets._neighbours import PAPER_MISS

Floats = NDArray[np.float64]

_STEP = 10  # between regions' centres, and from a centre to its region's edge
_CENTRES = np.array(list(itertools.product(range(_STEP, SIDE, _STEP), repeat=2)))  # Equation 27


def faces(path: PathLike, *, budget: int = 7, unit: float = 50.0) -> Problem:
    """Build the paper's face detection problem from one labelled face per image.

    Each episode meets one image, resized to 100 x 100 pixels. The items are 81 regions of
    20 x 20 pixels, labelled "u,v" by their centres from the top left: "10,10", "10,20", and so on
    to "90,90". A region is a hit if the face fills at least a quarter of it. The return is the
    share of the image that the picks cover, and a miss earns 0.1 (Equation 28).

    Parameters
    ----------
    path : str or Path
        A table with each image's width and height, and the face's left, top, right and bottom or
        its centre x, y and side, in pixels. Or the GENKI-SZSL release, as a folder or a zip.
    budget : int, from 1 to 81
    unit : float, above 0
        The features of Equation 29 are distances in units of this many pixels. The paper does
        not give one, and LinOASM's return depends on it.

    Warns
    -----
    DataWarning
        If no region is ever a hit, or all always are.
    """
    budget = checks.integer("budget", budget, 1, len(_CENTRES))
    unit = checks.positive("unit", unit)
    path = as_path(path)
    hits = _hits(read_boxes(path))
    if hits.all() or not hits.any():
        warn(
            f"the problem is degenerate: {hits.mean():.0%} of the regions in {path} hold a face. "
            "Boxes must be in pixels, like the images' width and height.",
            DataWarning,
        )
    features = pd.DataFrame(
        _positions() / unit,
        index=[f"{u},{v}" for u, v in _CENTRES],
        columns=["distance", "right", "left", "below", "above"],
    )
    facts = [
        f"Faces: {len(hits):,} images from {path}",
        f"Items: {len(_CENTRES)} regions of 20 x 20 pixels on a 100 x 100 image",
        f"Hits: a face fills at least a quarter of the region, {hits.mean():.0%} of the time",
        f"Features: distances from the centre, in units of {unit:g} pixel{'s' * (unit != 1)}",
    ]
    return Problem(features, _area(), budget, PopulationStates(hits), description="\n".join(facts))


def _hits(boxes: Floats) -> NDArray[np.bool_]:
    """Return whether each face fills a quarter of each region, as (images, regions)."""
    starts = np.maximum(boxes[:, None, :2], _CENTRES - _STEP)
    ends = np.minimum(boxes[:, None, 2:], _CENTRES + _STEP)
    # The margin keeps rounding from deciding an exact quarter.
    return np.maximum(ends - starts, 0).prod(axis=2) >= _STEP**2 - 1e-9


def _positions() -> Floats:
    """Return Equation 29, in pixels."""
    u, v = (_CENTRES - SIDE / 2).T
    return np.column_stack([np.hypot(u, v), *np.maximum([u, -u, v, -v], 0)])


def _area() -> Coverage:
    """Return Equation 28. Regions lie on a grid, so its cells stand for their pixels exactly."""
    cells = np.array(list(itertools.product(range(_STEP // 2, SIDE, _STEP), repeat=2)))
    covers = (np.abs(_CENTRES[:, None] - cells) < _STEP).all(axis=2)
    return Coverage(covers, np.full(len(cells), 1 / len(cells)), PAPER_MISS)
