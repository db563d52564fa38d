"""MkDocs hooks: the README as the first page, a page for each notebook, and their links."""

import posixpath
import re
from pathlib import Path
from typing import Any

import nbformat
from mkdocs.structure.files import File, Files
from nbconvert import MarkdownExporter

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
LINK = re.compile(r"(!?)\[([^\]]*)\]\((?!\w+:|#)([^)#\s]+)(#[^)]*)?\)")
TEMPLATE = """{% extends 'markdown/index.md.j2' %}
{% block data_html scoped %}
<div class="output">{{ output.data['text/html'] }}</div>
{% endblock data_html %}"""


def on_files(files: Files, config: Any) -> None:
    """Add the first page, and one for each notebook as it was saved."""
    contents: dict[str, str | bytes] = {"index.md": README.read_text("utf-8")}
    for file in files:
        if file.src_uri.endswith(".ipynb"):
            notebook = nbformat.reads(file.content_string, as_version=4)
            text, found = MarkdownExporter(raw_template=TEMPLATE).from_notebook_node(
                notebook, {"unique_key": file.name}
            )
            download = f"\n\n<a href='{file.name}.ipynb' download>Download this notebook</a>"
            contents[_page_of(file.src_uri)] = text + download
            contents |= {f"notebooks/{name}": data for name, data in found["outputs"].items()}
    for name, content in contents.items():
        files.append(File.generated(config, name, content=content))


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Turn links within the repository into links within the site."""
    uri = page.file.src_uri
    folder = "" if uri == "index.md" else posixpath.dirname(f"docs/{uri}")

    def relinked(match: re.Match[str]) -> str:
        picture, text, target, anchor = match.groups("")
        path = posixpath.normpath(posixpath.join(folder, target))
        path = "docs/index.md" if path == README.name else path
        if (ROOT / path).is_dir() or (not path.startswith("docs/") and (ROOT / path).exists()):
            return text  # a source file or a folder, which the site does not hold
        target = posixpath.relpath(_page_of(path), posixpath.dirname(f"docs/{uri}"))
        return f"{picture}[{text}]({target}{anchor})"

    return LINK.sub(relinked, markdown)


def _page_of(name: str) -> str:
    return re.sub(r"\.ipynb$", ".md", name)
