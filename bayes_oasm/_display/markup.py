"""The HTML templates, and the tables that they lay out."""

import functools
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from bayes_oasm._display import text


class Table(NamedTuple):
    """Rows of formatted cells. A row's first cell is its label."""

    columns: list[str]
    rows: list[list[str]]

    @classmethod
    def from_columns(cls, columns: dict[str, Any]) -> "Table":
        """Return the table with these columns of cells, by heading."""
        return cls(list(columns), [list(row) for row in zip(*columns.values(), strict=True)])


def render(template: str, **values: Any) -> str:
    """Fill a template. Every value is escaped."""
    return _environment().get_template(template).render(**values)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bayes_oasm._display"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else text.visible(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"shortened": text.shortened, "counted": text.counted}
    return environment
