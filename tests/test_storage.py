import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_oasm as bo
from tests import reference
from tests.problems import ITEMS, changed, small_problem

FILES = Path(__file__).parent / "files"


def population_results():
    states = bo.PopulationStates(np.random.default_rng(1).random((70, ITEMS)) < 0.4)
    policies = {"ρ, mine/1": bo.LinOASM(rho=lambda t, k: 1.0), "b": bo.OASM()}  # noqa: RUF001
    return bo.compare(small_problem(states=states), policies, 30, 2, 2**62, progress=False)


@pytest.mark.parametrize("kind", ["logistic", "population"])
def test_results_come_back_whole(results, kind, tmp_path):
    original = results if kind == "logistic" else population_results()
    original.save(tmp_path / "first.nc")
    bo.load(str(tmp_path / "first.nc")).save(tmp_path / "first.nc")
    loaded = bo.load(tmp_path / "first.nc")
    xr.testing.assert_identical(loaded.data, original.data)
    assert dict(loaded.data.dtypes) == dict(original.data.dtypes)
    assert loaded.settings == original.settings
    pd.testing.assert_frame_equal(loaded.summary(), original.summary())
    name = original.summary().index[0]
    before, after = (r.posterior(name, using=bo.Laplace()).posterior for r in (original, loaded))
    xr.testing.assert_equal(before["chance"], after["chance"])
    assert os.listdir(tmp_path) == ["first.nc"]


def test_format_version_1_still_opens():
    results = bo.load(FILES / "results-v1.nc")
    data = results.data
    assert dict(data["item"].sizes) == {"policy": 3, "run": 2, "episode": 6, "pick": 3}
    assert data["candidate"].values[7] == "007"
    assert data["state"].dtype == bool
    assert results.settings["policies"]["lin"]["rho"] == {"function": "my_radius"}
    assert results.settings["policies"]["ucb"]["inference"]["prior_scale"] == 2
    np.testing.assert_allclose(data["chance"], reference.expit(data["theta"] @ data["features"]))
    episode = data.sel(policy="ucb", run=1, episode=6)
    value = reference.value(results.objective, episode["item"].values, episode["state"].values)
    assert float(episode["reward"]) == pytest.approx(value)
    assert results.summary("lin").notna().all(axis=None)
    assert results.posterior("ucb").posterior["theta"].shape == (4, 500, 3)


def test_format_version_2_still_opens():
    results = bo.load(FILES / "results-v2.nc")
    data, similarity = results.data, results.objective.similarity.toarray()
    assert results.settings["description"] == "kept"
    assert results.settings["policies"]["mine"]["transform"] == {"function": "with_taste"}
    first = data.sel(policy="knows", run=1, episode=1)
    taste = np.append(1, data["contexts"][first["user"]]) @ first["theta"].values.reshape(3, 3)
    np.testing.assert_allclose(
        first["opening_chance"], reference.expit(data["features"].values @ taste)
    )
    picked = similarity[first["item"]]
    value = 0.1 * picked.max(axis=0) + 0.9 * picked[first["state"]].max(axis=0, initial=0)
    assert float(first["reward"]) == pytest.approx(value.sum())
    assert results.policies["knows"].transform == bo.Interactions()


def test_format_version_3_still_opens():
    results = bo.load(FILES / "results-v3.nc")
    settings, data = results.settings, results.data.sel(policy="Policy", run=1)
    saved = settings["policies"]["Policy"]
    assert saved["index"] == {"type": "SkipsOne", "own_code": True, "item": 7}
    assert settings["truth"] == {"from_prior": True, "population": False}
    assert settings["warning_kinds"] == ["NumericalWarning"]
    policy = results.policies["Policy"]
    assert (policy.inference, policy.refit) == (bo.Laplace(prior_scale=2), "pick")
    items, states = data["item"].values, data["state"].values
    value = reference.value(results.objective, items[-1], states[-1])
    assert float(data["reward"][-1]) == pytest.approx(value)
    seen = data["features"].values[items.ravel()]
    theta = reference.mle(seen[:-1], states.ravel()[:-1], 0.25)
    assert float(data["predicted"][-1, -1]) == pytest.approx(reference.expit(seen[-1] @ theta))


def test_format_version_4_still_opens():
    results = bo.load(FILES / "results-v4.nc")
    assert results.settings["logs"] == {"warm": 0}
    assert results.policies["cold"] == bo.Thompson()
    seen = results.posterior("warm", 1, draws=5).constant_data
    assert seen["item"].values[:3].tolist() == [7, 3, 7]
    assert seen["episode"].values.tolist() == [-1, -1, 0, 1, 1, 1]


def test_results_of_a_users_subclass_open(tmp_path):
    class Mine(bo.LinOASM):
        pass

    policies = {"it": Mine(regularization=4)}
    bo.compare(small_problem(), policies, 2, 1, progress=False).save(tmp_path / "r.nc")
    assert bo.load(tmp_path / "r.nc").policies["it"].inference == bo.Ridge(regularization=4)
    assert bo.load(tmp_path / "r.nc", policies=policies).policies == policies


def test_a_fresh_process_restores_every_built_in_part(results, tmp_path):
    policy = bo.Thompson(bo.SVI(), transform=bo.AdaptiveFeatures(scale=False))
    settings = results.settings
    settings["policies"]["ts"] = {
        "type": "Thompson",
        "inference": {"type": "SVI"},
        "transform": {"type": "AdaptiveFeatures", "scale": False},
    }
    changed(results, settings=settings).save(tmp_path / "r.nc")
    program = "import sys, bayes_oasm; print(bayes_oasm.load(sys.argv[1]).policies['ts'])"
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "r.nc"], text=True)
    assert printed.strip() == repr(policy)


def test_a_failed_save_leaves_the_previous_file(results, tmp_path, monkeypatch):
    def fill_the_disk(path, data):
        with open(path, "wb") as file:
            file.write(data[:100])
        raise OSError("No space left on device")

    path = tmp_path / "results.nc"
    path.write_bytes(b"before")
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        results.save(path)
    assert path.read_bytes() == b"before"
    assert os.listdir(tmp_path) == ["results.nc"]
    with pytest.raises(ValueError, match="does not exist"):
        results.save(tmp_path / "nowhere" / "results.nc")


def rewritten(change):
    def write(path):
        dataset = xr.load_dataset(FILES / "results-v1.nc", engine="h5netcdf")
        change(dataset).to_netcdf(path, engine="h5netcdf")

    return write


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "no such file"),
        (Path.mkdir, "is a folder"),
        (Path.touch, "not a netCDF-4 file"),
        (lambda path: path.write_text("policy,regret"), "not a netCDF-4 file"),
        (lambda path: path.write_bytes((FILES / "results-v1.nc").read_bytes()[:9000]), "cut short"),
        (rewritten(lambda d: d.drop_attrs()), "not one that bayes-oasm saved"),
        (rewritten(lambda d: d.assign_attrs(format_version=99)), "version 99.*Upgrade"),
        (rewritten(lambda d: d.drop_vars("reward")), "damaged.*reward"),
    ],
)
def test_a_bad_file_gets_a_clear_error(write, message, tmp_path):
    write(tmp_path / "bad.nc")
    with pytest.raises(ValueError, match=message):
        bo.load(tmp_path / "bad.nc")
