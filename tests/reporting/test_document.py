"""Blocks as a page, a notebook's view and plain text."""

import numpy as np
from matplotlib.figure import Figure

from bayes_oasm.reporting.document import Details, Document, Facts, Plot, Section, Table, Text
from bayes_oasm.reporting.plots import Interval, forest
from tests.reporting.pages import SCRIPT, Page

ODD = f'"{SCRIPT}\x1b[2J'


def test_every_block_keeps_a_users_text_as_text():
    plot = Plot(lambda figure: forest(figure.subplots(), [Interval("$a^$", 0, 1, 2)]), ODD)
    inner = [Text(ODD), Text(ODD, "code"), Table([ODD, ODD], [[ODD, ODD]]), Facts({ODD: ODD}), plot]
    document = Document(ODD, [Section(ODD, [Section(ODD, [Details(ODD, inner)])], "all")])
    for source in (document.page(), document.view()):
        shown = Page(source)
        assert "script" not in {tag for tag, _ in shown.tags}
        assert "\x1b" not in source
        assert shown.text["all"].count(SCRIPT) == 11
        assert "$a^$" in shown.plotted_text()
    assert "\x1b" not in document.text()
    assert document.text().count(SCRIPT) == 11


def test_plain_text_aligns_errors_in_ascii_and_draws_nothing():
    table = Table(["policy", "regret"], [["a", "10.5 ± 12.0"], ["longer", "1.5 ± 2.0"]])
    blocks = [table, Plot(lambda figure: 1 / 0, ""), Section("Notes", [Facts({"a": "x " * 50})])]
    assert Document("Title", blocks).text().splitlines() == [
        "policy         regret",
        "a        10.5 +- 12.0",
        "longer    1.5 +-  2.0",
        "",
        "Notes",
        "  a " + " x" * 48,
        "     x x",
    ]


def test_a_forest_stacks_the_intervals_of_a_label_and_marks_the_truth():
    ax = Figure().subplots()
    intervals = [Interval("b", 0, 1, 2), Interval("a", 3, 4, 5), Interval("b", 6, 7, 8)]
    forest(ax, intervals, {"c": 9, "a": 4.5})
    bars, dots, truth = ax.collections
    assert [label.get_text() for label in ax.get_yticklabels()] == ["b", "a", "c"]
    np.testing.assert_allclose(dots.get_offsets(), [[1, -0.15], [7, 0.15], [4, 1]], atol=1e-9)
    np.testing.assert_allclose(np.array(bars.get_segments())[..., 0], [[0, 2], [6, 8], [3, 5]])
    np.testing.assert_allclose(np.mean(truth.get_segments(), axis=1), [[9, 2], [4.5, 1]])
