"""A sweep's tables are those of `compare`, and no cell is stale, torn or lost."""

import json
import os
import shutil
from concurrent.futures import Future, ThreadPoolExecutor

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import scipy.stats
from matplotlib.image import imread

import bayes_oasm as bo
from tests.command import main
from tests.datasets.tastes import write_ratings
from tests.machine import interrupt_after
from tests.problems import small_problem
from tests.studies.studies import SMALL, TINY, Before, generated, sweep, write_study

pytestmark = pytest.mark.slow

GRID = {
    "problems": {"small": {"items": 40, "features": 3, "budget": 3, "seed": [0, 1]}},
    "policies": {"oasm": {}, "=lin": {"policy": "linoasm", "rho": [2, 0.1, 0.5]}},
    "episodes": 40,
    "runs": 3,
    "seed": [4, 5],
    "baseline": "oasm",
}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return sweep(GRID, tmp_path_factory.mktemp("grid"))


class Copying(ThreadPoolExecutor):
    """Runs its first cell, and hands back that result for every later one."""

    first = None

    def submit(self, *call):
        self.first = self.first or super().submit(*call)
        future = Future()
        future.set_result(self.first.result())
        return future


@pytest.fixture(scope="module")
def copying(tmp_path_factory):
    with Copying(1) as executor:
        out = tmp_path_factory.mktemp("keys")
        sweep(TINY | {"runs": 3}, out, executor)
        yield out, executor


@pytest.fixture
def keys(copying, blank_pngs):
    """Return the names under which a study's cells are kept, without the cost of running them."""
    return lambda study: sweep(study, *copying).table().query("run == 0")["cell"].tolist()


def test_the_tables_are_those_of_compare(found):
    policies = {"oasm": bo.OASM(), "lin": bo.LinOASM(rho=0.5)}
    both = [bo.compare(generated(1), policies, 40, 3, seed, False).data for seed in (4, 5)]
    rewards = np.concatenate([data["reward"].values for data in both], axis=1)
    oracle = np.concatenate([data["oracle_reward"].values for data in both])
    regrets, returns = (oracle - rewards[1]).sum(axis=1), rewards.mean(axis=2)

    assert len(found.table()) == 2 * 4 * 2 * 3
    rows = found.table().query("problem_seed == 1 and rho == 0.5")
    assert rows[["seed", "run"]].values.tolist() == [[s, r] for s in (4, 5) for r in range(3)]
    np.testing.assert_allclose(rows["regret"], regrets)
    np.testing.assert_allclose(rows["per_step_return"], returns[1])
    cell = bo.load(found.out / rows["cell"].iloc[-1])
    np.testing.assert_array_equal(cell.data["item"][0], both[1]["item"][1])

    (point,) = found.summary().query("problem_seed == 1 and rho == 0.5").itertuples()
    paired = scipy.stats.ttest_rel(returns[1], returns[0]).confidence_interval()
    assert (point.difference_low, point.difference_high) == pytest.approx(paired)
    assert (point.runs, point.regret_se) == pytest.approx((6, scipy.stats.sem(regrets)))


def test_the_files_hold_the_tables_and_a_plot_for_each_axis(found):
    plots = [f"{m}-by-{axis}.png" for m in ("regret", "return") for axis in ("problem_seed", "rho")]
    assert sorted(os.listdir(found.out)) == ["cells", *plots, "summary.csv", "table.csv"]
    assert imread(found.out / plots[1]).std() > 0
    for name, table in (("table", found.table()), ("summary", found.summary())):
        written = pd.read_csv(found.out / f"{name}.csv")
        np.testing.assert_allclose(written[["rho", "regret"]], table[["rho", "regret"]])
        assert set(written["policy"]) == {"oasm", "'=lin"}


def test_a_plot_shows_the_means_and_their_intervals(found):
    points = found.summary().query("problem_seed == 1 and policy != 'oasm'").sort_values("rho")
    figure = found.plot("rho")
    line, _, (bars,) = figure.axes[1].containers[0]
    np.testing.assert_allclose(line.get_xydata().astype(float), points[["rho", "regret"]])
    ends = np.array(bars.get_segments())[:, :, 1]
    np.testing.assert_allclose(ends, points[["regret_low", "regret_high"]])
    assert [text.get_text() for text in figure.legends[0].texts] == ["oasm", "=lin"]
    plt.close(figure)
    with pytest.raises(ValueError, match="no 'scale'"):
        found.plot("scale")
    with pytest.raises(ValueError, match="no 'per_step_return'"):
        found.plot("rho", "per_step_return")


def test_only_what_is_missing_or_damaged_is_run(found, tmp_path, blank_pngs):
    out = shutil.copytree(found.out, tmp_path / "out")
    cells = [out / name for name in found.table()["cell"].unique()]
    notes = [cell.with_suffix(".json") for cell in cells]
    cells[0].unlink()
    cells[1].write_bytes(cells[1].read_bytes()[:5000])
    flipped = bytearray(cells[2].read_bytes())
    flipped[-100] ^= 1
    cells[2].write_bytes(flipped)
    notes[3].unlink()
    notes[4].write_text(notes[4].read_text()[:50])
    notes[5].write_text(notes[5].read_text().replace('"regret": [', '"regret": [1, '))
    notes[6].write_text(json.dumps(json.loads(notes[6].read_text()) | {"format_version": 4}))
    shutil.copy(cells[8], cells[7])
    shutil.copy(notes[8], notes[7])
    again = sweep(GRID, out)
    assert (again.computed, again.reused) == (8, 8)
    pd.testing.assert_frame_equal(again.table(), found.table(), check_exact=True)

    wider = sweep(GRID | {"policies": {"linoasm": {"rho": [2.0, 3]}}, "baseline": None}, out)
    assert (wider.computed, wider.reused) == (4, 4)


def test_every_setting_and_array_is_in_the_key(keys, monkeypatch):
    base = small_problem()
    nudged, covers = base.features.copy(), base.objective.covers.toarray()
    nudged[-1, -1] = np.nextafter(nudged[-1, -1], 9)
    problems = [
        *(base, small_problem(features=nudged), small_problem(miss=0.2)),
        *(small_problem(states=bo.PriorStates(scale)) for scale in (1, 2)),
        small_problem(states=bo.LogisticStates([2.0, -2.0, 1.5])),
        bo.Problem(base.features, base.objective, 2, base.states),
        bo.Problem(base.features, bo.Coverage(covers[::-1], miss=0.1), 3, base.states),
        bo.Problem(base.features, bo.Coverage(covers, np.arange(60), 0.1), 3, base.states),
        bo.Problem(base.features, base.objective, 3, base.states, np.ones((2, 1))),
    ]
    policies = ["oasm", "ts-laplace", "ts-laplace:scale=2", "ts-laplace:prior_scale=2", "ts-nuts"]
    named = {str(place): problem for place, problem in enumerate(problems)}
    first = keys(TINY | {"problems": named})
    assert keys(TINY | {"problems": named}) == first
    first += keys(TINY | {"policies": policies})
    first += keys(TINY | {"episodes": [5, 6], "seed": [0, 1]}) + keys(TINY | {"runs": 3})
    for library in (jax, numpyro):
        monkeypatch.setattr(library, "__version__", "99")
        first += keys(TINY)
    assert len(set(first)) == len(first) == 10 + 5 + 4 + 1 + 2


@pytest.mark.parametrize("part", ["index", "rho", "model", "transform", "objective", "states"])
def test_a_global_that_a_function_reads_is_in_the_key(part, keys):
    weights, base = np.ones(40), small_problem()

    def model(features, item, n_items):
        return jnp.asarray(weights)[item] * numpyro.sample("x", dist.Normal())

    def transform(features, seen):
        return features * weights[:, None]

    policy = {
        "index": bo.Policy(bo.Counts(), lambda belief, step: belief.pulls * weights),
        "rho": bo.LinOASM(rho=lambda t, k: weights[-1] / t),
        "model": bo.Thompson(bo.Laplace(model=model)),
        "transform": bo.Thompson(transform=transform),
    }.get(part, bo.OASM())
    objective = (
        bo.Objective(lambda _, hit: hit @ weights) if part == "objective" else base.objective
    )
    states = bo.LogisticStates([1, 2, 3], transform=transform if part == "states" else None)
    problem = bo.Problem(base.features, objective, 3, states)
    study = TINY | {"problems": {"p": problem}, "policies": {"it": policy}}
    before = keys(study)
    assert keys(study) == before
    weights[-1] = 1 + 1e-9
    assert keys(study) != before


def test_a_changed_file_is_noticed_and_a_comment_or_a_move_is_not(tmp_path, keys):
    text = "runs = 2\n[problems.films]\nratings = 'r.csv'\nitems = 40\nrank = 2\n"
    text += "[policies.'own.py:policy']"
    study = write_study(tmp_path / "a", text)
    write_ratings(tmp_path / "a" / "r.csv")
    neighbour = (
        "from pathlib import Path\nWEIGHT = float(Path(__file__).with_name('w').read_text())"
    )
    study.with_name("bonus.py").write_text(neighbour)
    study.with_name("w").write_text("1")
    seen = keys(study)
    moved = shutil.copytree(tmp_path / "a", tmp_path / "b")
    (moved / "own.py").write_text("# why\n" + (moved / "own.py").read_text())
    assert keys(moved / "study.toml") == seen

    study.with_name("w").write_text("2")
    seen += keys(study)
    study.with_name("own.py").write_text((moved / "own.py").read_text().replace("sqrt", "exp"))
    seen += keys(study)
    pd.read_csv(moved / "r.csv").iloc[:-50].to_csv(study.with_name("r.csv"), index=False)
    assert len({*seen, *keys(study)}) == 4


def test_code_that_calls_back_into_python_is_never_reused(tmp_path, blank_pngs):
    def index(belief, step):
        return jax.pure_callback(lambda: order, jax.ShapeDtypeStruct((40,), np.float32))

    study = TINY | {"policies": {"it": bo.Policy(bo.Counts(), index)}, "runs": 1}
    for item in (3, 7):
        order = np.where(np.arange(40) == item, np.inf, 0).astype(np.float32)
        with pytest.warns(UserWarning, match="calls back into Python"):
            cell = sweep(study, tmp_path).table()["cell"][0]
        assert (bo.load(tmp_path / cell).data["item"].sel(pick=1) == item).all()


def test_code_that_changes_during_a_sweep_fails_its_cell(tmp_path):
    weights = np.ones(40)
    policy = bo.Policy(bo.Counts(), lambda belief, step: belief.pulls + weights)
    with (
        Before(lambda: weights.fill(2)) as executor,
        pytest.warns(UserWarning, match="it on p, 30 episodes, seed 0 failed: .*traced different"),
    ):
        found = sweep(TINY | {"policies": {"it": policy}}, tmp_path, executor)
    assert not os.listdir(tmp_path / "cells")
    assert found.summary()[["runs", "missing_runs"]].values.tolist() == [[0, 2]]


def test_a_failing_cell_is_reported_and_tried_again(tmp_path, monkeypatch, capsys):
    make_key = jax.random.wrap_key_data

    def key(bits, **options):
        if not isinstance(bits, jax.core.Tracer) and not bits.any():  # the seed 0
            raise MemoryError("no room")
        return make_key(bits, **options)

    monkeypatch.chdir(tmp_path)
    command = ["sweep", str(write_study(tmp_path / "studies"))]
    with monkeypatch.context() as patch:
        patch.setattr(jax.random, "wrap_key_data", key)
        with pytest.raises(SystemExit, match="1"):
            main(command)
    printed, table = capsys.readouterr(), pd.read_csv("out/study/table.csv")
    assert "oasm on small, 30 episodes, seed 0 failed: MemoryError: no room" in printed.err
    assert table["error"].fillna("").tolist() == ["MemoryError: no room"] * 2 + [""] * 2
    row = printed.out.splitlines()[1]
    assert float(row.split()[1]) == pytest.approx(table["per_step_return"][2:].mean(), abs=1e-3)
    assert "2 of 4" in row
    assert main(command) == 0
    assert "1 computed, 1 reused, 0 failed" in capsys.readouterr().err


def test_ctrl_c_keeps_the_finished_cells_and_no_part_of_another(tmp_path, monkeypatch, blank_pngs):
    # With fewer episodes the second round would be the last, and might end as Ctrl-C arrives.
    longer = SMALL.replace("episodes = 30", "episodes = 400")
    study = write_study(tmp_path, longer.replace("[0, 1]", "[0, 1, 2]"))
    with monkeypatch.context() as patch:
        interrupt_after(patch, 8, lambda: os.listdir(tmp_path / "out" / "cells"))
        assert main(["sweep", str(study), "--out", str(tmp_path / "out")]) == 130
    assert len(os.listdir(tmp_path / "out" / "cells")) == 2
    resumed = sweep(study, tmp_path / "out")
    assert (resumed.computed, resumed.reused, resumed.interrupted) == (2, 1, False)


def test_a_reused_cell_warns_again(tmp_path, blank_pngs):
    study = TINY | {"policies": {"nan": bo.Policy(bo.Counts(), lambda b, _: b.pulls * jnp.nan)}}
    for reused in (0, 1):
        with pytest.warns(bo.NumericalWarning, match="nan on p, .*seed 0: the index was NaN"):
            found = sweep(study, tmp_path)
        assert (found.reused, found.summary()["failures"][0]) == (reused, 60)
