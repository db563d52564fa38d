"""From a table of boxes, or the GENKI-SZSL release, to each image's face."""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from bayes_oasm._base.system import PathLike, as_path
from bayes_oasm.datasets._cells import Numbers, number_in, word
from bayes_oasm.datasets._folders import (
    Place,
    above,
    entries,
    find,
    matches,
    only,
    opened,
    unwrapped,
)
from bayes_oasm.datasets._text import Row, body, error_at, read_rows

SIDE = 100  # of the resized image, in pixels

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


def read_boxes(path: PathLike) -> NDArray[np.float64]:
    """Return each image's left, top, right and bottom on the 100 x 100 image, clipped to it."""
    with opened(as_path(path)) as place:
        return np.array(list(_boxes(unwrapped(place))))


def _boxes(place: Place) -> Iterator[list[float]]:
    if matches(place, _LABELS):
        labels, place = [place], above(place)
    elif place.is_dir():
        labels = find(place, _LABELS)
    else:
        return _from_table(place)
    if labels and (images := _images(only(place, labels, "GENKI-SZSL_labels.txt"))):
        return _from_release(labels[0], images)
    tables = find(place, r".*\.[ct]sv")
    if labels and not tables:
        raise ValueError(
            f"{labels[0]} does not give the images' sizes, and there are no images in a folder "
            "named 'files' beside or above it. Give the whole release, or a CSV of boxes."
        )
    named = [table for table in tables if matches(table, r"(faces|boxes)\.[ct]sv")]
    return _from_table(only(place, named or tables, "table of boxes"))


def _from_table(path: Place) -> Iterator[list[float]]:
    rows = read_rows(path, columns=5, cell_bytes=1024)
    header, columns = _header(path, rows)
    numbers = Numbers(path)
    table = [(row, _values(numbers, row, columns)) for row in body(path, rows, header)]
    if not table:
        raise ValueError(f"{path} has a header but no boxes")
    numbers.check()
    for row, (width, height, *box) in table:
        yield _resized(path, row, box if len(box) == 4 else _corners(*box), width, height)


def _header(path: Place, rows: Iterator[Row]) -> tuple[Row, dict[str, int]]:
    above = None
    for row in rows:
        for roles in (_SIZE | _CORNERS, _SIZE | _SQUARE):
            found = {role: _places(row, patterns) for role, patterns in roles.items()}
            if all(found.values()) and len({places[0] for places in found.values()}) == len(roles):
                return row, {role: _single(path, row, role, found[role]) for role in roles}
        if not row.comment and sum(number_in(cell) is not None for cell in row.cells) >= 3:
            above = above or row
            break
        above = row
    if above is None:
        raise ValueError(f"{path} is empty")
    raise error_at(
        path,
        above,
        "expected a header with the image's width and height, and the face's left, top, right "
        "and bottom, or its centre x, y and side",
    )


def _places(row: Row, patterns: tuple[str, ...]) -> list[int]:
    words = [word(cell) for cell in row.cells]
    for pattern in patterns:
        full = f"(face|b?box)?({pattern})(px)?"
        if places := [place for place, one in enumerate(words) if re.fullmatch(full, one)]:
            return places
    return []


def _single(path: Place, header: Row, role: str, places: list[int]) -> int:
    if len(places) > 1:
        rivals = " and ".join(repr(header.cells[place]) for place in places)
        raise error_at(path, header, f"{rivals} could each be the {role}; rename all but one")
    return places[0]


def _images(labels: Place) -> dict[str, Place]:
    """Return the JPEGs by name. The release keeps them two folders above the labels."""
    images: dict[str, Place] = {}
    folder = above(labels)
    for _ in range(3):
        if (folder / "files").is_dir():
            inside = entries(folder / "files")
            images = {e.name.lower(): e for e in inside if matches(e, r".*\.jpe?g")} | images
        folder = above(folder)
    return images


def _from_release(labels: Place, images: dict[str, Place]) -> Iterator[list[float]]:
    beside = [entry for entry in entries(above(labels)) if matches(entry, _IMAGES)]
    if not beside:
        raise ValueError(f"{labels} needs GENKI-SZSL_Images.txt beside it")
    names = [row for row in read_rows(beside[0], columns=1) if not row.comment]
    rows = [row for row in read_rows(labels, columns=3) if not row.comment]
    if not rows or len(rows) != len(names):
        raise ValueError(f"{labels} has {len(rows)} rows, and {beside[0]} has {len(names)}")
    for number, (row, name) in enumerate(zip(rows, names, strict=True), 1):
        if sum(map(bool, row.cells)) != 3:
            raise error_at(labels, row, "expected three numbers: the centre x, y and the side")
        # The subset's own folder names its links by their line.
        image = images.get(name.cells[0].lower()) or images.get(f"file{number:04}.jpg")
        if image is None:
            raise error_at(beside[0], name, f"there is no image {name.cells[0]!r}")
        box = _corners(*_values(Numbers(labels), row, {"x": 0, "y": 1, "side": 2}))
        yield _resized(labels, row, box, *_size(image))


def _size(image: Place) -> tuple[int, int]:
    from PIL import Image

    try:
        with image.open("rb") as file, Image.open(file) as picture:
            return picture.size
    except Exception as error:  # Pillow and zipfile each have many kinds
        raise ValueError(f"cannot read {image}: it is damaged, or not an image") from error


def _values(numbers: Numbers, row: Row, columns: dict[str, int]) -> list[float]:
    return [numbers.read(row, row.cells[place], f"the {role}") for role, place in columns.items()]


def _corners(x: float, y: float, side: float) -> list[float]:
    return [x - side / 2, y - side / 2, x + side / 2, y + side / 2]


def _resized(path: Place, row: Row, box: list[float], width: float, height: float) -> list[float]:
    left, top, right, bottom = box
    if min(width, height) <= 0:
        raise error_at(path, row, f"an image cannot be {width:g} by {height:g} pixels")
    edges = f"left {left:g}, top {top:g}, right {right:g}, bottom {bottom:g}"
    if right <= left or bottom <= top:
        raise error_at(path, row, f"the box has no area ({edges}, counted from the top left)")
    if min(right, bottom) <= 0 or left >= width or top >= height:
        raise error_at(path, row, f"the box ({edges}) is outside the {width:g} by {height:g} image")
    sizes = (width, height, width, height)
    return [SIDE * min(max(edge, 0), size) / size for edge, size in zip(box, sizes, strict=True)]
