"""Reading a page back with the standard library's parser, and results with chosen labels."""

import base64
import re
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

import bayes_oasm as bo
from tests.problems import changed

SCRIPT = "<script>alert(1)</script>"
POLICIES = ['_$a^$ "b" \\c <i>', "=1+1\x1b[2J", "名前" + "w" * 300]
FEATURES = ["$\\nope$", "<b>&\x07", "特徴"]


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text, self.rows, self.paragraphs = [], {}, {}, []
        self._section = self._cells = self._tag = None
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self._tag = tag
        if tag == "section":
            self._section = dict(attributes)["id"]
        elif tag == "p":
            self.paragraphs.append("")
        elif tag == "tr":
            self.rows.setdefault(self._section, []).append(cells := [])
            self._cells = cells
        elif tag in ("th", "td"):
            self._cells.append("")

    def handle_endtag(self, tag):
        self._tag = None
        if tag == "tr":
            self._cells = None

    def handle_data(self, data):
        place = "style" if self._tag == "style" else self._section
        self.text[place] = self.text.get(place, "") + data
        if self._tag == "p":
            self.paragraphs[-1] += data
        if self._cells:
            self._cells[-1] += data

    def table(self, section, count):
        head, *rows = self.rows[section][: count + 1]
        return {row[0].strip(): dict(zip(head, row, strict=True)) for row in rows}

    def plotted_text(self):
        sources = [attributes["src"] for tag, attributes in self.tags if tag == "img"]
        images = [ElementTree.fromstring(base64.b64decode(s.partition(",")[2])) for s in sources]
        return {text.text for image in images for text in image.findall(".//{*}text")}


class Unfitted(bo.Results):
    """Results whose page has no posteriors, each of which would cost a fit."""

    def fit(self, *arguments, **options):
        raise ValueError("not fitted")


def renamed(results, names):
    """Return the results with other names for the policies."""

    def under_names(values):
        return dict(zip(names, values.values(), strict=True))

    return changed(
        results,
        data=results.data.assign_coords(policy=names),
        settings=results.settings | {"policies": under_names(results.settings["policies"])},
        timings=under_names(results.timings),
        policies=under_names(results.policies),
    )


def awkward(results):
    results = renamed(results, POLICIES)
    items = [f"@{SCRIPT}{label}" for label in results.data["candidate"].values]
    settings = results.settings | {
        "description": f"first\n{SCRIPT}",
        "warnings": [f"odd {SCRIPT}"],
        "command": ["bayes-oasm", "compare", "--ratings", "it's <my> file.csv"],
    }
    data = results.data.assign_coords(feature=FEATURES, candidate=items)
    return changed(results, data=data, settings=settings)


def typeset(tables, folder):
    """Return how many pages of an article the tables take, and require that they fit."""
    if not shutil.which("pdflatex"):
        pytest.skip("install pdfLaTeX and the package booktabs")
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (folder / "paper.tex").write_text(f"{start}\n{tables}\\end{{document}}", "ascii")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-1000:]
    assert not re.findall("Overfull.*", done.stdout), re.findall("Overfull.*", done.stdout)
    return int(re.search(r"\((\d+) page", done.stdout)[1])
