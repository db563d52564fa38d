"""A file that no longer holds together is refused by its cause, and saving loses nothing."""

import errno
import fcntl
import os
import stat

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_oasm as bo
from tests.agent.helpers import new_agent, play
from tests.problems import small_problem


@pytest.fixture
def saved(results, tmp_path):
    results.save(tmp_path / "results.nc")
    return tmp_path / "results.nc"


def edited(path, change):
    change(xr.load_dataset(path)).to_netcdf(copy := path.with_name("edited.nc"), engine="h5netcdf")
    return copy


@pytest.mark.parametrize(
    ("name", "piece"),
    [
        ("reward", lambda results: results.data["reward"].values.tobytes()),
        ("features", lambda results: results.data["features"].values.tobytes()),
        ("attribute settings", lambda results: b'3, "episodes": 40'),
    ],
)
def test_one_flipped_bit_is_found(results, saved, name, piece):
    image = bytearray(saved.read_bytes())
    image[image.index(piece(results))] ^= 1
    saved.write_bytes(image)
    with pytest.raises(ValueError, match=f"damaged or was edited: its {name} has changed"):
        bo.load(saved)


def test_a_flipped_bit_in_an_agent_is_found(tmp_path):
    play(agent := new_agent(), 2)
    agent.save(path := tmp_path / "agent.nc")
    image = bytearray(path.read_bytes())
    image[image.index(agent.history()["predicted"].to_numpy().tobytes()) + 30] ^= 1
    path.write_bytes(image)
    with pytest.raises(ValueError, match=r"its history\.predicted has changed"):
        bo.load(path)


@pytest.mark.parametrize(
    ("cut", "message"),
    [
        ({"episode": slice(10, 20)}, "its episodes run from 11 to 20"),
        ({"episode": slice(None, None, 2)}, "its episodes run from 1 to 39"),
        ({"run": [2, 3]}, "its runs run from 2 to 3"),
        ({"policy": 0}, "must have the axes"),
        ({"pick": [0, 1]}, "another pick axis"),
        ({"feature": [0]}, "another feature axis"),
    ],
)
def test_a_cut_that_would_change_the_figures_is_refused(saved, cut, message):
    with pytest.raises(ValueError, match=message):
        bo.load(edited(saved, lambda data: data.isel(cut)))


def test_a_cut_to_the_first_episodes_of_some_policies_is_right(results, saved):
    loaded = bo.load(edited(saved, lambda data: data.isel(episode=slice(10), policy=[1])))
    expected = results.data["reward"].sel(policy="ts", episode=slice(1, 10)).mean()
    assert loaded.summary()["per_step_return"].to_dict() == {"ts": pytest.approx(float(expected))}


def test_a_locked_file_is_not_called_damaged(saved):
    with saved.open("rb+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with pytest.raises(ValueError, match=r"another program .* has locked it"):
            bo.load(saved)


def test_saving_keeps_the_permissions_and_a_failure_names_the_file(results, saved, monkeypatch):
    saved.chmod(0o640)
    results.save(saved)
    assert stat.S_IMODE(saved.stat().st_mode) == 0o640

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"cannot write .*results\.nc: No space left"):
        results.save(saved)
    assert bo.load(saved).data.equals(results.data)


@pytest.mark.parametrize("label", ["a\0b", "caf\udce9"])
@pytest.mark.parametrize("axis", ["index", "columns"])
def test_a_label_that_cannot_be_saved_is_refused_before_the_run(label, axis):
    features = pd.DataFrame(np.eye(2), **{axis: pd.Index([label, "fine"], dtype=object)})
    problem = bo.Problem(features, bo.TopK(), 1, bo.PriorStates())
    with pytest.raises(ValueError, match="cannot be saved"):
        bo.compare(problem, {"it": bo.OASM()})


def test_the_legend_tells_a_policy_named_oracle_from_the_oracle():
    results = bo.compare(small_problem(), {"oracle": bo.OASM()}, 3, 1, progress=False)
    legend = results.plot("return").get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["oracle", "true oracle"]
