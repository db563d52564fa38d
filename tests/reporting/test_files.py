import csv
import io
import re
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from tests.command import main
from tests.problems import changed, with_rewards
from tests.reporting.pages import POLICIES, Page, awkward, renamed

FORMULAS = ["=1+1", "+1", "-1", "@A1", "\t=1", "\r=1", " =1"]
LABELS = [*FORMULAS, "a-b", "x\r=1", 'a,"b"', "\x1b[2J", "é"]


def write_files(results, out, monkeypatch):
    """Let the command write its files for these results."""
    monkeypatch.setattr("bayes_oasm.cli.choices.policies", lambda *arguments: results.policies)
    monkeypatch.setattr("bayes_oasm.cli.compare.compare_in_turn", lambda *arguments: results)
    assert main(["compare", "--items", "40", "--policy", "oasm", "--out", str(out)]) == 0


def test_picks_against_a_plain_count(results, tmp_path, monkeypatch, blank_pngs):
    data = results.data.copy()
    data["chance"] = data["chance"] * np.linspace(0.5, 1, 5)[:, None]
    own, labels = data.sel(policy="ts"), data["candidate"].values
    items, states, chance = own["item"].values, own["state"].values, own["chance"].values
    every = [
        (labels[item], run, episode, states[run, episode, pick], chance[run, item])
        for (run, episode, pick), item in np.ndenumerate(items)
    ]
    write_files(changed(results, data=data), tmp_path, monkeypatch)
    table = pd.read_csv(tmp_path / "picks.csv", dtype={"item": str}).query("policy == 'ts'")
    assert table["picks"].tolist() == sorted(Counter(items.flat).values(), reverse=True)
    for row in table.itertuples():
        _, _, episodes, hits, chances = zip(*(e for e in every if e[0] == row.item), strict=True)
        early, late = sum(e < 4 for e in episodes), sum(e >= 36 for e in episodes)
        expected = len(hits) / 200, early / 20, late / 20, np.mean(hits), np.mean(chances)
        assert row[4:] == pytest.approx(expected)
    tried = len({(label, run) for label, run, *_ in every}) / 5
    early, late = states[:, :4].mean(), states[:, 36:].mean()
    row = Page((tmp_path / "report.html").read_text(encoding="utf-8")).table("picks", 3)["ts"]
    assert (row["Items ever tried"], row["Hit rate"]) == (
        f"{tried:.1f}",
        f"{early:.0%} → {late:.0%}",
    )


def test_no_label_is_a_formula_or_reaches_the_terminal_and_numbers_stay_numbers(
    results, tmp_path, monkeypatch, capsys, blank_pngs
):
    results = renamed(results, ["oasm", POLICIES[1], "worse"])
    data = results.data.assign_coords(candidate=[*LABELS, *map(str, range(len(LABELS), 40))])
    data["reward"] = data["reward"].copy()
    data["reward"][2] = data["reward"][0] - 1.5
    monkeypatch.setattr("bayes_oasm.simulation.report.write_page", lambda *arguments: None)
    write_files(changed(results, data=data), tmp_path, monkeypatch)
    printed = capsys.readouterr().out
    assert r"=1+1\x1b[2J" in printed
    assert "\x1b" not in printed

    assert (tmp_path / "picks.csv").read_bytes().startswith(b"\xef\xbb\xbfpolicy,")
    with (tmp_path / "picks.csv").open(newline="", encoding="utf-8-sig") as file:
        items = {row["item"] for row in csv.DictReader(file) if not row["item"].isdigit()}
    formulas = {"'" + formula.replace("\r", r"\r") for formula in FORMULAS}
    assert items == {*formulas, "a-b", r"x\r=1", 'a,"b"', r"\x1b[2J", "é"}
    with (tmp_path / "summary.csv").open(newline="", encoding="ascii") as file:
        _, formula, worse = csv.DictReader(file)
    assert formula["policy"] == r"'=1+1\x1b[2J"
    assert float(worse["difference"]) == pytest.approx(-1.5)


@pytest.mark.filterwarnings("ignore:Glyph")
def test_labels_do_not_break_a_plot(results):
    ax = awkward(results).plot(ax=Figure((7, 4.4), layout="constrained").subplots())
    ax.figure.draw_without_rendering()
    assert ax.get_legend().get_texts()[0].get_text() == POLICIES[0].replace("$", r"\$")
    assert ax.get_legend().get_window_extent().width < ax.get_window_extent().width


def test_many_policies_each_have_a_look_of_their_own(results):
    many = with_rewards(results, {str(place): 1 for place in range(32)}, oracle=2)
    ax, image = many.plot(ax=Figure().subplots()), io.StringIO()
    ax.get_legend().remove()
    ax.figure.savefig(image, format="svg")
    assert len(set(re.findall(r'style="([^"]*stroke-width: 1.6[^"]*)"', image.getvalue()))) == 32


def test_calibrate_adds_its_section_and_spares_other_results_page(
    results, tmp_path, capsys, monkeypatch, blank_pngs
):
    results.save(tmp_path / "results.nc")
    awkward(results).save(tmp_path / "other.nc")
    (tmp_path / "report.html").write_text("kept")
    assert main(["calibrate", str(tmp_path / "other.nc"), "--method", "tuned"]) == 0
    assert (tmp_path / "report.html").read_text() == "kept"
    assert "\x1b[2J" not in capsys.readouterr().out
    shown = Page((tmp_path / "other-report.html").read_text(encoding="utf-8"))
    table = pd.read_csv(tmp_path / "calibration.csv").query("episode == 40")
    assert table["policy"].iloc[1] == r"'=1+1\x1b[2J"
    _, _, head, *rows = shown.rows["calibration"]  # after the summary's one interval
    widths = [float(row[head.index("Width")].split()[0]) for row in rows]
    assert widths == pytest.approx(table["width"].tolist(), abs=5e-4)
    assert "tuned promises nothing" in shown.text["calibration"]
    assert {"nominal level", "mean width", "share of hits"} <= shown.plotted_text()
    copy = shutil.copy(tmp_path / "results.nc", tmp_path / "copy.nc")
    monkeypatch.setattr("bayes_oasm.cli.calibrate.write_page", lambda to, *_: to.write_text("new"))
    assert main(["calibrate", str(copy), "--method", "tuned", "--policy", "ts"]) == 0
    assert (tmp_path / "report.html").read_text() == "new"
