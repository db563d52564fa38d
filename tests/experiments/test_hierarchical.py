"""The scripts behind the hierarchical model's figures."""

import importlib
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from numpyro.infer import Predictive
from scipy import stats

import bayes_oasm as bo
from tests.inference.hierarchical.cases import FEATURES, two_kinds
from tests.problems import with_rewards

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).parents[2] / "experiments"


@pytest.fixture
def script(monkeypatch):
    """Return the importer of scripts, which import the modules beside them."""
    monkeypatch.syspath_prepend(FOLDER)
    yield importlib.import_module
    for path in FOLDER.glob("*.py"):
        sys.modules.pop(path.stem, None)


def test_the_tables_show_planted_rewards(script, monkeypatch, tmp_path, capsys):
    study, planted = (
        script("hierarchical_study"),
        {"LinOASM": 50, "Thompson, adaptive": 80, "greedy": 85},
    )

    def compare(self, problem, policies):
        cheap = bo.compare(two_kinds(), {"it": bo.OASM()}, self.episodes, self.runs, progress=False)
        return with_rewards(cheap, {name: planted.get(name, 90) for name in policies}, oracle=100)

    monkeypatch.setattr(study.Study, "compare", compare)
    monkeypatch.setattr(study.movies, "load", lambda _: two_kinds())
    for part in ("show_coverage", "show_suite"):
        monkeypatch.setattr(study, part, lambda *_: None)
    study.main(["--movies", "x", "--runs", "4", "--episodes", "20", "--out", str(tmp_path)])
    printed = capsys.readouterr().out
    assert "| 100.0 | 60.0% [60.0%, 60.0%] | 80.0% [80.0%, 80.0%] |" in printed
    assert "| movies | +80.00% [+80.00%, +80.00%] | +12.50% " in printed
    assert "| greedy | -10.0% [-10.0%, -10.0%] | -5.56% " in printed


def test_coverage_is_that_of_calibrate(script):
    results = bo.compare(two_kinds(), {"it": bo.Thompson()}, 200, 3, progress=False)
    found = script("hierarchical_study").coverage(results, "it", [200], np.inf).mean()
    theirs = bo.calibrate(results, methods="laplace", episodes=200, progress=False).table()
    assert found["held"] == pytest.approx(theirs["coverage"].item(), abs=0.04)
    assert found["width"] == pytest.approx(theirs["width"].item(), rel=0.05)
    assert 0 < found["often_held"] < found["often"] <= 200 * results.data.sizes["pick"] / 30


def test_the_checks_prior_is_the_declared_models(script, x64):
    check, random = script("hierarchical_check"), np.random.default_rng(0)
    design, items = check.GIBBS.design(FEATURES), np.arange(len(FEATURES))
    own = [check.prior_draw(design, random)[0] for _ in range(1000)]
    declared = Predictive(check.MODEL, num_samples=1000)(
        jax.random.key(0), FEATURES, items, len(items), catalogue=FEATURES, **check.SIZE
    )
    for name in ("effect", "loading", "feature_scale", "loading_scale"):
        ours = np.reshape([sites[name] for sites in own], (1000, -1))[:, 0]
        assert stats.ks_2samp(ours, np.reshape(declared[name], (1000, -1))[:, 0]).pvalue > 0.001
