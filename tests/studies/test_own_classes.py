"""Users' classes in sweeps and on the command line."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pandas as pd
import pytest

import bayes_oasm as bo
from tests.command import main
from tests.own_parts import SOURCE, Drifting, Members, PerItem, example
from tests.problems import small_problem

pytestmark = pytest.mark.slow


def test_a_sweep_gives_what_compare_does_and_notices_a_changed_start(tmp_path):
    class Start(bo.Index):
        def init(self, setup, key):
            return first[0]

        def __call__(self, bonus, belief, step):
            return belief.estimate() + bonus

    first, problem = [0.5], small_problem(states=Drifting(0.5))
    policy = bo.Policy(PerItem(), Start(), refit="pick")
    study = {
        "problems": {"drift": problem},
        "policies": {"mine": {"policy": policy, "prior": [1.0, 3.0]}},
        "episodes": 10,
        "runs": 2,
    }
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        found = bo.sweep(study, tmp_path, pool, progress=False)
    same = {"it": bo.Policy(PerItem(3.0), Start(), refit="pick")}
    direct = bo.compare(problem, same, 10, 2, progress=False).summary()["regret"].item()
    assert found.summary().set_index("prior")["regret"][3.0] == pytest.approx(direct)
    study["policies"]["mine"]["prior"] = 3.0
    assert bo.sweep(study, tmp_path, progress=False).reused == 1
    first[0] = 5.0
    assert bo.sweep(study, tmp_path, progress=False).reused == 0


def test_the_command_line_runs_and_calibrates_them(tmp_path, capsys):
    def command(*words):
        return main(words), capsys.readouterr().err

    (mine := tmp_path / "mine.py").write_text(SOURCE)
    specs = f"{mine}:Members:members=5", f"{mine}:SelfTuningRadius:inference=ridge,rate=0.5"
    sizes = "--items", "40", "--episodes", "10", "--runs", "2", "--out", str(tmp_path)
    done = command("compare", *(f"--policy={spec}" for spec in specs), *sizes)
    assert done[0] == 0, done[1]
    policies = {
        "ensemble": bo.Thompson(Members(5)),
        "radius": bo.Policy(bo.Ridge(), example("SelfTuningRadius")(rate=0.5)),
    }
    direct = bo.compare(bo.datasets.synthetic(40), policies, 10, 2, progress=False)
    assert (
        bo.load(tmp_path / "results.nc").data["item"].values == direct.data["item"].values
    ).all()

    calibrate = "calibrate", str(tmp_path / "results.nc"), "--method", "laplace"
    assert "--code FILE.py:Members" in command(*calibrate)[1]
    done = command(*calibrate, "--code", f"{mine}:Members")
    assert done[0] == 0, done[1]
    assert pd.read_csv(tmp_path / "calibration.csv")["method"].unique().tolist() == [
        "own",
        "laplace",
    ]
