"""The table of the study of random effects, against SciPy."""

import importlib
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from scipy import stats

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).parents[2] / "experiments"
NAMES = ("study", "intervals", "random_effects_study")


@pytest.fixture(scope="module")
def scripts():
    with pytest.MonkeyPatch.context() as patch:  # scripts import the modules beside them
        patch.syspath_prepend(FOLDER)
        yield SimpleNamespace(**{name: importlib.import_module(name) for name in NAMES})
    for name in NAMES:
        del sys.modules[name]


def test_the_random_effects_table_pairs_runs(scripts, results, monkeypatch, capsys):
    monkeypatch.setattr(scripts.random_effects_study, "EFFECTS", "ts")
    scripts.random_effects_study.tabulate(results)
    row = next(x for x in capsys.readouterr().out.splitlines() if "oasm" in x).split(" | ")
    ts, oasm = (results.data["reward"].sel(policy=name).values for name in ("ts", "oasm"))
    for cell, part in zip(row[1:4], (slice(1), slice(27, 40), slice(40)), strict=True):
        low, high = stats.ttest_rel(
            ts[:, part].mean(1), oasm[:, part].mean(1)
        ).confidence_interval()
        wanted = oasm[:, part].mean(), (low + high) / 2, (high - low) / 2
        found = [float(x.strip("()")) for x in cell.split() if x != "±"]
        assert found == pytest.approx(wanted, abs=0.051)
