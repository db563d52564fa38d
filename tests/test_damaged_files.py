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
from tests.live.helpers import new_agent, play
from tests.problems import small_problem


@pytest.fixture
def saved(results, tmp_path):
    results.save(tmp_path / "results.nc")
    return tmp_path / "results.nc"


def edited(path, change):
    change(xr.load_dataset(path)).to_netcdf(copy := path.with_name("edited.nc"), engine="h5netcdf")
    return copy


@pytest.mark.parametrize("kind", ["results", "agent"])
def test_a_flipped_bit_anywhere_is_found(saved, kind):
    if kind == "agent":
        play(agent := new_agent(), 2)
        agent.save(saved)
    whole = saved.read_bytes()
    for place in range(0, len(whole) - 20, 211):
        saved.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(ValueError, match="damaged"):
            bo.load(saved)


@pytest.mark.parametrize("name", ["reward", "features", "candidate"])
def test_an_edited_array_is_named(saved, name):
    path = edited(
        saved, lambda data: data.assign({name: (data[name].dims, data[name].values[::-1])})
    )
    with pytest.raises(ValueError, match=f"damaged or was edited: its {name} has changed"):
        bo.load(path)


@pytest.mark.parametrize(
    ("cut", "message"),
    [
        ({"episode": slice(10, 20)}, "its episodes run from 11 to 20"),
        ({"episode": slice(None, None, 2)}, "its episodes run from 1 to 39"),
        ({"run": [2, 3]}, "its runs run from 2 to 3"),
        ({"run": [0, 1, 2, 3, 4, 0]}, "another run axis"),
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
