"""The paper's face detection problem (Section 4.2), from labelled boxes."""

import itertools

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayes_oasm.datasets import values
from bayes_oasm.datasets.cells import is_number, quoted
from bayes_oasm.datasets.files import File, Source, find, matches, only, opened, parent
from bayes_oasm.datasets.neighbours import PAPER_MISS, worth_of_hits
from bayes_oasm.datasets.read import Columns, Reading, Role, choose, claim, read
from bayes_oasm.datasets.table import Row, Table
from bayes_oasm.objectives.coverage import Coverage
from bayes_oasm.problem import Problem
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.status import DataWarning, warn
from bayes_oasm.states import PopulationStates

_SIDE = 100  # of the resized image, in pixels
_STEP = 10  # between regions' centres, and from a centre to its region's edge
_CENTRES = np.array(list(itertools.product(range(_STEP, _SIDE, _STEP), repeat=2)))  # Equation 27

_LABELS, _IMAGES = r"GENKI-SZSL_labels\.txt", r"GENKI-SZSL_Images\.txt"
# For each column, the first pattern that finds anything decides.
_SIZE = {
    "width": ("(image|img|im)w(idth)?", "w(idth)?"),
    "height": ("(image|img|im)h(eight)?", "h(eight)?"),
}
_CORNERS = {
    "left": ("left|xmin|minx", "x0", "x1"),
    "top": ("top|ymin|miny", "y0", "y1"),
    "right": ("right|xmax|maxx", "x2", "x1"),
    "bottom": ("bottom|ymax|maxy", "y2", "y1"),
}
_SQUARE = {
    "x": ("cx|xc|cent(re|er)x|xcent(re|er)", "x|xpos"),
    "y": ("cy|yc|cent(re|er)y|ycent(re|er)", "y|ypos"),
    "side": ("side|diameter", "size"),
}
_ROLES = {
    name: Role(name, tuple(f"(face|b?box)?({one})(px)?" for one in patterns), holds=is_number)
    for name, patterns in (_SIZE | _CORNERS | _SQUARE).items()
}


def faces(
    path: Source,
    *,
    budget: int = 7,
    unit: float = 50.0,
    columns: Columns | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> Problem:
    """Build the paper's face detection problem from one labelled face per image.

    Each episode meets one image, resized to 100 x 100 pixels. The items are 81 regions of
    20 x 20 pixels, labelled "u,v" by their centres from the top left: "10,10", "10,20", and so on
    to "90,90". A region is a hit if the face fills at least a quarter of it. The return is the
    share of the image that the picks cover, and a miss earns 0.1 (Equation 28).

    Parameters
    ----------
    path : str, Path or DataFrame
        A table with each image's width and height, and the face's left, top, right and bottom or
        its centre x, y and side, in pixels. Or the GENKI-SZSL release, as a folder or a zip.
    budget : int, from 1 to 81
    unit : float, above 0
        The features of Equation 29 are distances in units of this many pixels. The paper does
        not give one, and LinOASM's return depends on it.
    columns : dict, optional
        The columns of "width", "height", "left", "top", "right" and "bottom", or of "x", "y" and
        "side", by name or by position from 0.
    encoding : str, optional
        Of text files. By default they may be in UTF-8, UTF-16 or Windows-1252.
    decimal : "." or ",", optional
        The decimal mark of text files. With it, numbers may have thousands separators.

    Warns
    -----
    DataWarning
        If no region is ever a hit, or all always are.
    """
    budget = checks.integer("budget", budget, 1, len(_CENTRES))
    unit = checks.positive("unit", unit)
    reading = Reading.checked(list(_ROLES.values()), columns, encoding, decimal)
    boxes, source, taken = read_boxes(path, reading)
    hits = _hits(boxes)
    if hits.all() or not hits.any():
        warn(
            f"the problem is degenerate: {hits.mean():.0%} of the regions in {source} hold a face. "
            "Boxes must be in pixels, like the images' width and height.",
            DataWarning,
        )
    features = pd.DataFrame(
        _positions() / unit,
        index=[f"{u},{v}" for u, v in _CENTRES],
        columns=["distance", "right", "left", "below", "above"],
    )
    pixels = "pixel" if unit == 1 else "pixels"
    facts = [
        f"Faces: {len(hits):,} images from {source}",
        f"Columns: {taken}",
        f"Items: {len(_CENTRES)} regions of 20 x 20 pixels on a 100 x 100 image",
        f"Hits: a face fills at least a quarter of the region, {hits.mean():.0%} of the time",
        f"Features: distances from the centre, in units of {unit:g} {pixels}",
        *worth_of_hits(_area(), budget, hits),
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
    u, v = (_CENTRES - _SIDE / 2).T
    return np.column_stack([np.hypot(u, v), *np.maximum([u, -u, v, -v], 0)])


def _area() -> Coverage:
    """Return Equation 28. Regions lie on a grid, so its cells stand for their pixels exactly."""
    cells = np.array(list(itertools.product(range(_STEP // 2, _SIDE, _STEP), repeat=2)))
    covers = (np.abs(_CENTRES[:, None] - cells) < _STEP).all(axis=2)
    return Coverage(covers, np.full(len(cells), 1 / len(cells)), PAPER_MISS)


def read_boxes(path: Source, reading: Reading) -> tuple[Floats, str, str]:
    """Return each face's left, top, right and bottom on the 100 x 100 image, clipped to it.

    The other values are the table's name and which columns were read.
    """
    with opened(path) as place:
        if isinstance(place, pd.DataFrame) or not (place.is_dir() or matches(place, _LABELS)):
            return _from_table(place, reading)
        folder = place if place.is_dir() else parent(place)
        labels = find(folder, _LABELS) if place.is_dir() else [place]
        if labels and (images := _images(only(folder, labels, "labels"))):
            return _from_release(labels[0], images, reading)
        tables = find(folder, r".*\.[ct]sv") or find(folder, r".*\.(xlsx|parquet)")
        if labels and not tables:
            raise ValueError(
                f"{labels[0]} does not give the images' sizes, and there are no images in a folder "
                "named 'files' beside or above it. Give the whole release, or a CSV of boxes."
            )
        named = [table for table in tables if matches(table, r"(faces|boxes)\.\w+")]
        return _from_table(only(folder, named or tables, "table of boxes"), reading)


def _from_table(file: File | pd.DataFrame, reading: Reading) -> tuple[Floats, str, str]:
    table, given = reading.table(file, 5), reading.columns
    for box in (_CORNERS, _SQUARE):
        roles = [_ROLES[name] for name in _SIZE | box]
        lacking = (_SIZE | box).keys() - given.keys()
        is_named = any(lacking <= claim(table, row, roles, {}).keys() for row in table.head)
        if given.keys() & box or (is_named and given.keys() <= _SIZE.keys()):
            rows = read(table, roles, given, positional=False)
            numbers = values.numbers(rows.cells, [f"the {role.name}" for role in roles])
            boxes = _resized(table, rows.cells.rows, numbers[:, :2], numbers[:, 2:])
            return boxes, table.name, str(rows)
    raise table.error(
        next(row.number for row in table.plain if row.width >= table.width),
        "expected a header with the image's width and height, and the face's left, top, right "
        f"and bottom, or its centre x, y and side. {choose('width', 'left')}",
    )


def _images(labels: File) -> dict[str, File]:
    """Return the JPEGs by name. The release keeps them two folders above the labels."""
    above = [parent(labels), parent(parent(labels)), parent(parent(parent(labels)))]
    folders = [folder / "files" for folder in above[::-1] if (folder / "files").is_dir()]
    return {one.name.lower(): one for folder in folders for one in find(folder, r".*\.jpe?g", 0)}


def _from_release(file: File, images: dict[str, File], reading: Reading) -> tuple[Floats, str, str]:
    if not (beside := find(parent(file), _IMAGES, 0)):
        raise ValueError(f"{file} needs GENKI-SZSL_Images.txt beside it")
    if reading.columns:
        raise ValueError(f"columns does not apply to {file}, whose columns are fixed")
    listed, labels = reading.table(beside[0], 1), reading.table(file, 3)
    names = listed.body(listed.plain[0], [0], headed=False)
    cells = labels.body(Row(labels.plain[0].number, list(_SQUARE)), [0, 1, 2], headed=False)
    if (count := len(cells.rows)) != len(names.rows):
        raise ValueError(f"{labels} has {count} rows, and {listed} has {len(names.rows)}")
    sizes = []
    for number, (row, name) in enumerate(zip(names.rows, names.column(0), strict=True), 1):
        # The subset's own folder names its links by their line.
        if (image := images.get(name.lower()) or images.get(f"file{number:04}.jpg")) is None:
            raise listed.error(row, f"there is no image {quoted(name)}")
        sizes.append(_size(image))
    squares = values.numbers(cells, [f"the {role}" for role in _SQUARE])
    boxes = _resized(labels, cells.rows, np.array(sizes, float), squares)
    return boxes, labels.name, "x, y and side, in that order"


def _size(image: File) -> tuple[int, int]:
    from PIL import Image

    try:
        with image.open("rb") as file, Image.open(file) as picture:
            return picture.size
    except Exception as error:  # Pillow and zipfile each have many kinds
        raise ValueError(f"cannot read {image}: it is damaged, or not an image") from error


def _resized(table: Table, rows: NDArray[np.integer], sizes: Floats, boxes: Floats) -> Floats:
    """Return boxes, given by their corners or by a centre and a side, on the resized image."""
    if boxes.shape[1] == 3:
        boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    starts, ends = boxes[:, :2], boxes[:, 2:]
    for wrong, cause in [
        (sizes <= 0, "an image cannot be {size} pixels"),
        (ends <= starts, "the box has no area ({edges}, counted from the top left)"),
        ((ends <= 0) | (starts >= sizes), "the box ({edges}) is outside the {size} image"),
    ]:
        if wrong.any():
            row = wrong.any(axis=1).argmax()
            edges = "left {:g}, top {:g}, right {:g}, bottom {:g}".format(*boxes[row])
            size = "{:g} by {:g}".format(*sizes[row])
            raise table.error(rows[row], cause.format(size=size, edges=edges))
    sizes = np.tile(sizes, 2)
    return _SIDE * np.clip(boxes, 0, sizes) / sizes
