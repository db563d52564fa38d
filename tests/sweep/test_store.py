import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import bayes_oasm as bo
from bayes_oasm._sweep.cells import Store

FILES = Path(__file__).parents[1] / "files"


def test_format_version_1_of_a_cells_note_still_opens(tmp_path):
    shutil.copy(FILES / "results-v2.nc", tmp_path / "kept.nc")
    shutil.copy(FILES / "cell-v1.json", tmp_path / "kept.json")
    note = Store(tmp_path).find(SimpleNamespace(key="kept", reusable=True))
    returns = bo.load(tmp_path / "kept.nc").data["reward"].sel(policy="knows").mean("episode")
    assert note.figures["per_step_return"] == pytest.approx(returns.values)
