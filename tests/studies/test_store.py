import hashlib
import json
import shutil
import warnings
from pathlib import Path

import pytest

import bayes_oasm as bo
from tests.studies.studies import TINY, sweep

FILES = Path(__file__).parents[1] / "files"


def checksum(results, key, note):
    parts = [note[name] for name in ("figures", "warnings", "warning_kinds") if name in note]
    return hashlib.sha256(results.read_bytes() + json.dumps([key, parts]).encode()).hexdigest()


@pytest.mark.parametrize(
    ("version", "results", "key", "policy", "warned"),
    [
        (1, "results-v2.nc", "kept", "knows", []),
        (2, "results-v3.nc", "9e7038b6a1408601bf73729a", "Policy", [bo.NumericalWarning]),
    ],
)
def test_every_format_version_of_a_cells_note_still_opens(
    version, results, key, policy, warned, tmp_path, blank_pngs
):
    note = json.loads((FILES / f"cell-v{version}.json").read_text())
    assert (note["format_version"], note["checksum"]) == (
        version,
        checksum(FILES / results, key, note),
    )
    # A key depends on the installed versions, so the kept cell takes the place of a fresh one.
    cell = tmp_path / sweep(TINY, tmp_path).table()["cell"][0]
    shutil.copy(FILES / results, cell)
    note["checksum"] = checksum(cell, cell.stem, note)
    cell.with_suffix(".json").write_text(json.dumps(note))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", bo.NumericalWarning)
        found = sweep(TINY, tmp_path)
    assert (found.computed, found.reused) == (0, 1)
    assert [one.category for one in caught if one.category is bo.NumericalWarning] == warned
    returns = bo.load(cell).data["reward"].sel(policy=policy).mean("episode")
    assert found.table()["per_step_return"].tolist() == pytest.approx(returns.values)
