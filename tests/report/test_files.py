import csv
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from bayes_oasm._report import picks, spreadsheet
from matplotlib.figure import Figure

from bayes_oasm._cli import calibrate
from bayes_oasm._cli.main import main
from bayes_oasm._cli.table import format_summary
from bayes_oasm._results import plots
from tests.report.pages import POLICIES, Page, awkward


def test_picks_against_a_plain_count(results):
    data = results.data.copy()
    data["chance"] = data["chance"] * np.linspace(0.5, 1, 5)[:, None]
    own, labels = data.sel(policy="ts"), data["candidate"].values
    items, states, chance = own["item"].values, own["state"].values, own["chance"].values
    every = [
        (labels[item], run, episode, states[run, episode, pick], chance[run, item])
        for (run, episode, pick), item in np.ndenumerate(items)
    ]
    table = picks.by_item(data, "ts")
    assert table["picks"].tolist() == sorted(Counter(items.flat).values(), reverse=True)
    for row in table.itertuples():
        _, _, episodes, hits, chances = zip(*(e for e in every if e[0] == row.item), strict=True)
        early, late = sum(e < 4 for e in episodes), sum(e >= 36 for e in episodes)
        expected = len(hits) / 200, early / 20, late / 20, np.mean(hits), np.mean(chances)
        assert row[4:] == pytest.approx(expected)
    tried = len({(label, run) for label, run, *_ in every}) / 5
    early, late = states[:, :4].mean(), states[:, 36:].mean()
    [row] = picks.overview(data, ["ts"]).rows
    assert (row[1], row[3]) == (f"{tried:.1f}", f"{early:.0%} → {late:.0%}")


def test_no_cell_is_a_formula_and_numbers_stay_numbers(tmp_path):
    formulas = ["=1+1", "+1", "-1", "@A1", "\t=1", "\r=1", " =1"]
    labels = [*formulas, "a-b", "x\r=1", 'a,"b"', "\x1b[2J"]
    spreadsheet.write(path := tmp_path / "t.csv", pd.DataFrame({"=name": labels, "x": -1.5}))
    with path.open(newline="", encoding="ascii") as file:
        head, *rows = csv.reader(file)
    assert head == ["'=name", "x"]
    assert [row[0] for row in rows] == [*(f"'{f}" for f in formulas), *labels[7:10], r"\x1b[2J"]
    assert {row[1] for row in rows} == {"-1.5"}
    spreadsheet.write(path, pd.DataFrame({"name": ["é"]}))
    assert path.read_bytes() == b"\xef\xbb\xbfname\n\xc3\xa9\n"


@pytest.mark.filterwarnings("ignore:Glyph")
def test_labels_neither_break_a_plot_nor_reach_the_terminal(results):
    ax = awkward(results).plot(ax=Figure(plots.SIZE, layout="constrained").subplots())
    ax.figure.draw_without_rendering()
    assert ax.get_legend().get_texts()[0].get_text() == POLICIES[0].replace("$", r"\$")
    assert ax.get_legend().get_window_extent().width < ax.get_window_extent().width
    assert "\x1b" not in format_summary(awkward(results), POLICIES[1])
    assert len({str(plots.style(position)) for position in range(32)}) == 32


def test_calibrate_adds_its_section_and_spares_other_results_page(
    results, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(calibrate, "PLOTS", {})  # the command line's own tests draw the PNG files
    results.save(tmp_path / "results.nc")
    awkward(results).save(tmp_path / "other.nc")
    (tmp_path / "report.html").write_text("kept")
    assert main(["calibrate", str(tmp_path / "other.nc"), "--method", "tuned"]) == 0
    assert (tmp_path / "report.html").read_text() == "kept"
    assert "\x1b[2J" not in capsys.readouterr().out
    shown = Page((tmp_path / "other-report.html").read_text(encoding="utf-8"))
    table = pd.read_csv(tmp_path / "calibration.csv").query("episode == 40")
    assert table["policy"].iloc[1] == r"'=1+1\x1b[2J"
    widths = [float(row["Width"].split()[0]) for row in shown.table("calibration", 3).values()]
    assert widths == pytest.approx(table["width"].tolist(), abs=5e-4)
    assert "tuned promises nothing" in shown.text["calibration"]
    assert {"nominal level", "mean width", "share of hits"} <= shown.plotted_text()
    copy = shutil.copy(tmp_path / "results.nc", tmp_path / "copy.nc")
    assert calibrate._page_name(copy) == "report.html"
