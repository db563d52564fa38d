"""Every variant as a policy: its knobs, and its use throughout the package."""

import inspect
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import bayes_oasm as bo
from bayes_oasm.runtime import compiler
from tests import reference
from tests.problems import BUDGET, ITEMS, contextual_problem, run, small_problem

VARIANTS = {name: getattr(bo.variants, name) for name in bo.variants.__all__}
FLOORS = ["uniform", "never_learns"]
# The other three are built-in policies with other settings.
NEW = [name for name in VARIANTS if name not in ("greedy", "inflated", "variational")]
EPISODES = 200


def knobs(variant):
    return {name: one.default for name, one in inspect.signature(variant).parameters.items()}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_has_a_grid_around_its_default_and_is_in_the_manual(name):
    variant = VARIANTS[name]
    settings = math.prod(map(len, variant.grid.values()))
    assert settings == 1 if name in FLOORS else 3 <= settings <= 5
    assert "Source:" in variant.__doc__ or name in FLOORS
    assert all(knob in variant.__doc__ for knob in knobs(variant))
    assert pickle.loads(pickle.dumps((variant, variant()))) == (variant, variant())
    manual = (Path(__file__).parents[2] / "docs" / "method" / "models.md").read_text("utf-8")
    row = next(line for line in manual.splitlines() if line.startswith(f"| `{name}` |"))
    for knob, values in variant.grid.items():
        assert len({variant(**{knob: value}) for value in values}) == len(values)
        default = knobs(variant)[knob]
        assert default in values
        listed = ", ".join(f"**{x:g}**" if x == default else f"{x:g}" for x in values)
        assert f"`{knob}`: {listed} |" in row


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.parametrize("bad", [-1, float("nan"), "wide", True])
def test_a_bad_knob_is_refused_by_name(name, bad):
    for knob in knobs(VARIANTS[name]):
        with pytest.raises(ValueError, match=knob):
            VARIANTS[name](**{knob: bad})


def test_a_sampler_refuses_a_model_that_it_would_ignore():
    with pytest.raises(ValueError, match="neither a model nor recursive"):
        type(bo.variants.ensemble().inference)(recursive=True)


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    policies = {name: VARIANTS[name]() for name in NEW}
    path = tmp_path_factory.mktemp("variants") / "results.nc"
    bo.compare(small_problem(), policies, EPISODES, 4, progress=False).save(path)
    return bo.load(path)


@pytest.mark.slow
def test_all_but_the_floors_learn_and_a_file_needs_no_code(loaded):
    assert loaded.policies == {name: VARIANTS[name]() for name in NEW}
    late = loaded.data.sel(episode=slice(EPISODES // 2, None))
    regret = (late["oracle_reward"] - late["reward"]).mean(["run", "episode"]).to_series()
    assert regret.drop(FLOORS).max() < regret["never_learns"] / 2 < regret["uniform"] / 2


@pytest.mark.slow
def test_the_floors_pick_uniformly_or_by_the_gains_alone(loaded):
    for picks in loaded.data["item"].sel(policy="uniform").values.reshape(-1, BUDGET).T:
        assert stats.chisquare(np.bincount(picks, minlength=ITEMS)).pvalue > 0.001
    last = loaded.data.sel(policy="never_learns", episode=EPISODES)
    for items, states in zip(last["item"].values, last["state"].values, strict=True):
        for pick, item in enumerate(items):
            so_far = list(items[:pick]), list(states[:pick])
            scores = reference.scores(loaded.objective, *so_far, np.full(ITEMS, 0.5))
            assert scores[item] == pytest.approx(np.delete(scores, items[:pick]).max())


@pytest.mark.slow
def test_another_value_of_a_knob_changes_the_picks_and_compiles_nothing(loaded, monkeypatch):
    # The knobs were floats before, and a whole number must do as well.
    others = {name: VARIANTS[name](4) for name in NEW if name not in FLOORS}
    monkeypatch.setattr(compiler, "_compile", lambda _: pytest.fail("a program was compiled"))
    items = bo.compare(small_problem(), others, EPISODES, 4, progress=False).data["item"]
    assert (items != loaded.data["item"]).any(["run", "episode", "pick"]).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ensemble", "langevin"])
def test_posterior_and_calibrate_judge_a_sampler_by_its_own_draws(loaded, name):
    own, laplace = (
        loaded.posterior(name, chains=2, draws=300, **using).posterior["theta"]
        for using in ({}, {"using": bo.Laplace()})
    )
    np.testing.assert_allclose(own.std(["chain", "draw"]), laplace.std(["chain", "draw"]), 0.2)
    table = bo.calibrate(loaded, methods="laplace", policies=name, episodes=EPISODES).table()
    assert table["method"].tolist() == ["own"]
    assert 0.02 < table["width"].item() < 0.3


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["ensemble", "langevin", "information_directed", "hierarchical_bonus"]
)
def test_an_agent_picks_as_compare_does_also_after_saving_and_adding(loaded, name, tmp_path):
    problem, data = small_problem(), loaded.data.sel(policy=name).isel(run=0)
    agent = bo.Agent(problem.features, problem.objective, BUDGET, VARIANTS[name]())
    for number in range(8):
        if number == 4:
            agent.save(tmp_path / "agent.nc")
            agent = bo.load(tmp_path / "agent.nc")
        if number == 6 and name == "ensemble":  # whose members must outlast it
            agent.add(problem.features[:1], bo.Coverage(np.zeros((1, 60), bool), miss=0.1))
        episode = agent.start()
        for item, state in zip(*(data[x].values[number] for x in ("item", "state")), strict=True):
            assert episode.ask() == item
            episode.tell(item, state)
        episode.finish()


@pytest.mark.slow
def test_a_knob_is_an_axis_of_a_sweep(loaded, tmp_path):
    def swept(values):
        policies = {"it": {"policy": bo.variants.perturbed_leader(), "noise": values}}
        study = {"problems": {"small": small_problem()}, "policies": policies}
        return bo.sweep(study | {"episodes": EPISODES, "runs": 4}, tmp_path, progress=False)

    regret = swept([0.5, 2.0]).summary().set_index("noise")["regret"]
    assert regret[0.5] == pytest.approx(loaded.summary()["regret"]["perturbed_leader"])
    assert regret[2.0] != regret[0.5]
    assert swept([2.0, 3.0]).reused == 1


@pytest.mark.slow
def test_a_refit_follows_features_that_change():
    problem, transform = contextual_problem(), bo.Interactions()
    unperturbed = run(problem, bo.variants.perturbed_leader(0, transform=transform))
    greedy = run(problem, bo.variants.greedy(transform=transform))
    assert (unperturbed["item"] == greedy["item"]).all()
