"""A result as blocks, and the three ways to show them: a page, a notebook's view, and plain text.

Blocks hold plain strings, which may be a user's. All escaping is done here.
"""

import base64
import functools
import hashlib
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

import jinja2
from markupsafe import Markup

from bayes_oasm.reporting.text import shortened, visible
from bayes_oasm.runtime.system import PathLike, as_path, replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LINE = 100  # characters in a terminal
_PIXELS = 96  # to an inch, in a browser


@dataclass(frozen=True)
class Text:
    """A paragraph. A note says how to read what is beside it. Code is never wrapped or cut."""

    text: str
    kind: Literal["plain", "note", "warning", "code"] = "plain"


@dataclass(frozen=True)
class Table:
    """Rows of formatted cells. A row's first cell is its label."""

    columns: list[str]
    rows: list[list[str]]

    @classmethod
    def from_columns(cls, columns: Mapping[str, Iterable[str]]) -> "Table":
        """Return the table with these columns of cells, by heading."""
        return cls(list(columns), [list(row) for row in zip(*columns.values(), strict=True)])


@dataclass(frozen=True)
class Facts:
    """Short terms, each with a value that may be long."""

    values: Mapping[str, str]


@dataclass(frozen=True)
class Plot:
    """A figure that is drawn only when it is needed. Plain text leaves it out.

    `draw` gets an empty figure with a constrained layout, sets its size, and fills it. On a page,
    figures of up to 5 inches sit side by side, and a phone scrolls those of over 6 sideways.
    """

    draw: Callable[["Figure"], object]
    alt: str

    @functools.cached_property
    def figure(self) -> "Figure":
        """It is drawn and laid out once, for the page and any file. pyplot knows nothing of it."""
        from bayes_oasm.reporting import plots

        return plots.laid_out(self.draw)


@dataclass(frozen=True)
class Section:
    """Blocks under a heading. One with an anchor is a chapter, to which the page's top links."""

    title: str
    blocks: Sequence["Block"]
    anchor: str = ""


@dataclass(frozen=True)
class Details:
    """Blocks that a page folds away under their title."""

    title: str
    blocks: Sequence["Block"]
    open: bool = False


Block = Text | Table | Facts | Plot | Section | Details


@dataclass(frozen=True)
class Document:
    """What there is to say of a result."""

    title: str
    blocks: Sequence[Block]

    def page(self) -> str:
        """Return a whole HTML page, which needs no script and no other file, and allows none."""
        style = _templates().get_template("page.css").render()
        digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
        return self._html(whole=True, style=Markup(style), style_hash=Markup(digest))

    def write(self, path: PathLike) -> None:
        """Write the page. If that fails, a previous file stays whole."""
        with replacing(as_path(path)) as temporary:
            temporary.write_bytes(self.page().encode())

    def view(self) -> str:
        """Return HTML for a notebook's cell, in the colours of its theme."""
        return self._html(whole=False)

    def text(self) -> str:
        """Return the blocks for a terminal, without the title."""
        return "\n\n".join(_paragraphs(self.blocks))

    def _html(self, **values: object) -> str:
        return _templates().get_template("document.html").render(document=self, **values)


# HTML


class _Image(NamedTuple):
    """An SVG image as a data address, with its size in pixels."""

    source: str
    width: int
    height: int


def _image(plot: Plot) -> _Image:
    from bayes_oasm.reporting import plots

    with plots.page_style():
        encoded = base64.b64encode(plots.svg(plot.figure)).decode()
    width, height = plot.figure.get_size_inches() * _PIXELS
    return _Image(f"data:image/svg+xml;base64,{encoded}", round(width), round(height))


@functools.cache
def _templates() -> jinja2.Environment:
    """Return the templates, which escape every value and spell out its control characters."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bayes_oasm.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else visible(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "shortened": shortened,
        "image": _image,
        "kind": lambda block: type(block).__name__,
    }
    return environment


# Plain text


def _paragraphs(blocks: Sequence[Block]) -> Iterator[str]:
    for block in blocks:
        match block:
            case Text(kind="code"):
                yield visible(block.text)
            case Text():
                yield _wrapped(block.text)
            case Table():
                yield _aligned(block)
            case Facts():
                yield _terms(block)
            case Section() | Details():
                yield f"{visible(block.title)}\n" + "\n\n".join(_paragraphs(block.blocks))


def _plain(text: str) -> str:
    """Spell out control characters, and write our errors in ASCII, which every console has."""
    return visible(text).replace(" ± ", " +- ")


def _wrapped(text: str, start: str = "") -> str:
    """Wrap text that hangs beside `start`. Names of policies and files stay in one piece."""
    return textwrap.fill(
        _plain(text),
        _LINE,
        initial_indent=start,
        subsequent_indent=" " * len(start),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _terms(facts: Facts) -> str:
    width = max((len(visible(term)) for term in facts.values), default=0)
    return "\n".join(
        _wrapped(value, f"  {visible(term):<{width}}  ") for term, value in facts.values.items()
    )


def _aligned(table: Table) -> str:
    """Align labels to the left, and the other cells to the right and on their "+-"."""
    labels, *others = zip(table.columns, *table.rows, strict=True)
    columns = [_padded([visible(label) for label in labels], str.ljust)]
    for heading, *cells in others:
        parts = [_plain(cell).partition(" +- ") for cell in cells]
        width = max((len(error) for _, _, error in parts), default=0)
        numbers = [mean + sign + error.rjust(width) for mean, sign, error in parts]
        columns.append(_padded([visible(heading), *numbers], str.rjust))
    return "\n".join("   ".join(row).rstrip() for row in zip(*columns, strict=True))


def _padded(cells: list[str], pad: Callable[[str, int], str]) -> list[str]:
    width = max(map(len, cells))
    return [pad(cell, width) for cell in cells]
