"""What was recorded from release 0.2.0, and from its later commit 3cb54c1, still holds."""

import json

import numpy as np
import pytest

import bayes_oasm as bo
from tests.release import cases, later_cases

RECORDED = json.loads((cases.FILES / "recorded.json").read_text())
LATER = json.loads((later_cases.FILES / "recorded.json").read_text())
QUICK = ("linoasm", "thompson", "oasm", "counts", "laplace")


def each(names):
    return [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in names]


@pytest.mark.parametrize("recorded", [RECORDED, LATER], ids=["0.2.0", "3cb54c1"])
def test_every_released_call_is_still_accepted(recorded):
    now = cases.signatures()
    for name, before in recorded["signatures"].items():
        assert name in now
        if before is None:
            continue
        if name == "HierarchicalThompson":  # whose model is another, with its own default scale
            now[name][-1][2] = before[-1][2]
        # An argument that was required may have become optional.
        required = [one[0] for one in before if "_empty" in one[2]]
        now[name] = [
            next(old for old in before if old[:2] == one[:2]) if one[0] in required else one
            for one in now[name]
        ]
        positional = [one for one in before if one[1] != "KEYWORD_ONLY"]
        assert now[name][: len(positional)] == positional, name
        assert all(one in now[name] for one in before), name
        added = [one for one in now[name] if one not in before]
        assert all("_empty" not in default for _, _, default in added), name


@pytest.mark.parametrize("name", each(cases.PICKS | later_cases.PICKS))
def test_a_seed_gives_the_released_picks(name):
    found = cases.picks(*(cases.PICKS | later_cases.PICKS)[name])
    recorded = (RECORDED["picks"] | LATER["picks"])[name]
    assert found["item"] == recorded["item"]
    np.testing.assert_allclose(found["last_predicted"], recorded["last_predicted"], rtol=1e-6)
    assert found["oracle_reward"] == pytest.approx(recorded["oracle_reward"])


@pytest.mark.parametrize("name", each(later_cases.TABLES))
def test_a_seed_gives_the_released_table(name):
    found, recorded = later_cases.table(name), LATER["tables"][name]
    for column, values in recorded.items():
        close = [pytest.approx(one) if isinstance(one, float) else one for one in values]
        assert found[column] == close, column


@pytest.mark.parametrize("name", each(cases.AGENTS))
def test_a_released_agent_goes_on_as_it_did(name):
    agent = bo.load(cases.FILES / f"agent-{name}.nc", policies=cases.AGENTS[name])
    found, recorded = cases.continuation(agent), RECORDED["agents"][name]
    np.testing.assert_allclose(found["chance"], recorded["chance"], rtol=1e-9)
    episodes = 1 if name == "self-tuning" else None  # later ones follow a chain's path
    assert found["picks"][:episodes] == recorded["picks"][:episodes]


def test_a_saved_subclass_comes_back_as_missing_code_and_not_as_nuts():
    path = cases.FILES / "subclass.nc"
    results = bo.load(path)
    assert results.summary().index.tolist() == ["mine"]
    with pytest.raises(ValueError, match="this needs your 'MyLaplace'"):
        results.posterior("mine")
    policies = {"mine": bo.Thompson(cases.MyLaplace(prior_scale=2.0))}
    posterior = bo.load(path, policies=policies).posterior("mine", chains=1, draws=50)
    assert "log_weight" in posterior.sample_stats  # Laplace's, which NUTS does not have
