"""A study's folder: its lock, its inputs, and what earlier sweeps and releases left there."""

import hashlib
import json
import shutil
from pathlib import Path

import jax
import numpyro
import pytest

import bayes_oasm as bo
from tests.release import cases
from tests.studies.studies import TINY, Before, generated, sweep

FILES = Path(__file__).parents[1] / "files"
PARTS = "figures", "warnings", "warning_kinds", "curve", "has_results"


def checksum(results, key, note):
    parts = [note[name] for name in PARTS if name in note]
    return hashlib.sha256(results.read_bytes() + json.dumps([key, parts]).encode()).hexdigest()


def put_in_place_of_a_fresh_cell(out, version, results, key):
    """A key depends on the installed versions, so a kept cell must take a fresh one's."""
    note = json.loads((FILES / f"cell-v{version}.json").read_text())
    assert note["format_version"] == version
    assert note["checksum"] == checksum(FILES / results, key, note)
    cell = out / sweep(TINY, out).table()["cell"][0]
    shutil.copy(FILES / results, cell)
    note["checksum"] = checksum(cell, cell.stem, note)
    cell.with_suffix(".json").write_text(json.dumps(note))
    return cell


def test_a_folder_in_use_is_refused(tmp_path, blank_pngs):
    def second():
        with pytest.raises(ValueError, match="in use by another"):
            sweep(TINY, tmp_path)

    assert sweep(TINY, tmp_path, Before(second)).computed == 1
    assert sweep(TINY, tmp_path).reused == 1


def test_a_board_stays_only_while_its_cells_are_the_sweeps(tmp_path, blank_pngs):
    def boards():
        return {
            path.name for name in ("board*", "ranking*", "fresh*") for path in tmp_path.glob(name)
        }

    sweep(TINY, tmp_path).confirm()
    written = boards()
    sweep(TINY, tmp_path)
    assert boards() == written >= {"board.tex", "ranking.csv"}
    sweep(TINY | {"problems": {"p": generated(1)}}, tmp_path)
    assert not boards()


def test_no_table_replaces_a_problems_file(tmp_path):
    (path := tmp_path / "table.csv").write_text("1,2,3\n")
    with pytest.raises(ValueError, match="is an input"):
        sweep(TINY | {"problems": {"p": {"ratings": path}}}, tmp_path)
    assert path.read_text() == "1,2,3\n"


def test_a_kept_note_of_this_format_is_read(tmp_path, blank_pngs):
    cell = put_in_place_of_a_fresh_cell(tmp_path, 3, "results-v3.nc", "kept")
    with pytest.warns(bo.NumericalWarning):
        found = sweep(TINY, tmp_path)
    assert (found.computed, found.reused) == (0, 1)
    returns = bo.load(cell).data["reward"].sel(policy="Policy").mean("episode")
    assert found.table()["per_step_return"].tolist() == pytest.approx(returns.values)


@pytest.mark.parametrize(
    "kept", [(1, "results-v2.nc", "kept"), (2, "results-v3.nc", "9e7038b6a1408601bf73729a")]
)
def test_a_note_of_an_earlier_format_counts_as_missing(kept, tmp_path, blank_pngs):
    put_in_place_of_a_fresh_cell(tmp_path, *kept)
    found = sweep(TINY, tmp_path)
    assert (found.computed, found.reused, found.errors) == (1, 0, {})


@pytest.mark.slow
def test_a_released_sweep_is_computed_again_and_its_files_stay(tmp_path, monkeypatch, blank_pngs):
    recorded = json.loads((cases.FILES / "recorded.json").read_text())["sweep"]
    for library in (jax, numpyro):  # so that only this package's version differs
        monkeypatch.setattr(library, "__version__", recorded["versions"][library.__name__])
    out = shutil.copytree(cases.FILES / "sweep", tmp_path / "sweep")
    old = sorted((out / "cells").glob("*.nc"))
    for own in ("notes.txt", "regret.png", "cells/mine.nc"):
        (out / own).write_text("a user's")
    before = {path: path.read_bytes() for path in out.rglob("*.*")}

    found = sweep(cases.study(), out)
    assert (found.computed, found.reused, found.errors) == (4, 0, {})
    assert found.table()["regret"].tolist() == pytest.approx(recorded["regret"])
    assert {path: path.read_bytes() for path in before} == before
    regrets = [bo.load(path).summary()["regret"].item() for path in old]
    assert sorted(regrets) == pytest.approx(sorted(found.summary()["regret"]))
