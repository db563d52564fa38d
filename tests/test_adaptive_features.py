"""AdaptiveFeatures: its columns, what it gains, and that it knows only its own picks."""

import importlib
import itertools
import re
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import bayes_oasm as bo
from bayes_oasm.protocols import Seen
from tests.problems import BUDGET, ITEMS, SIZE, small_problem, with_rewards

pytestmark = pytest.mark.usefixtures("x64")
FEATURES = np.random.default_rng(0).normal([5, 0, -1], [1, 2, 0.5], (ITEMS, SIZE))
ANSWERS = {7: True, ITEMS - 1: False, 0: True}
ADAPTIVE = bo.Thompson(transform=bo.AdaptiveFeatures())


@jax.jit
def apply(function, features, seen):
    return function(features, seen)


def columns(features, answers, budget=BUDGET, measured=None, **parts):
    measured = features if measured is None else measured
    function = bo.AdaptiveFeatures(**parts).prepare(measured, budget)
    seen = Seen.nothing(len(features), None)
    seen.picked[list(answers)], seen.hit[list(answers)] = True, list(answers.values())
    return np.asarray(apply(function, features, seen))


def by_the_manual(features, answers, budget):
    """Return the columns by name, one item at a time."""
    picks, hit = list(answers), np.array(list(answers.values()), bool)
    squares = cdist(features, features, "sqeuclidean")
    squares /= squares.mean()
    table = []
    for item, row in enumerate((features - features.mean(axis=0)) / features.std(axis=0)):
        own = {str(j): value for j, value in enumerate(row)} | {"intercept": 1}
        own |= {"share of hits": hit.sum() / budget, "share of misses": (~hit).sum() / budget}
        own["any hit"] = hit.any()
        own |= {f"any hit x {j}": hit.any() * value for j, value in enumerate(row[:20])}
        for reach, bandwidth in (("near", 0.25), ("middle", 0.5), ("far", 1)):
            kernel = np.exp(-squares[:, picks] / (2 * bandwidth**2))
            weights = kernel[item] @ np.linalg.inv(kernel[picks] + 0.1 * np.eye(len(picks)))
            own |= {f"hits, {reach}": weights @ hit, f"misses, {reach}": weights @ ~hit}
        table.append(own)
    return list(table[0]), np.array([list(own.values()) for own in table], float)


@pytest.mark.parametrize(
    "answers", [{}, {ITEMS - 1: True}, {3: False}, {3: False, 9: True}, ANSWERS], ids=str
)
def test_columns_and_names_are_those_of_the_manual(answers):
    names, expected = by_the_manual(FEATURES, answers, BUDGET)
    np.testing.assert_allclose(columns(FEATURES, answers), expected, atol=1e-11)
    assert bo.AdaptiveFeatures().column_names(names[:SIZE], []) == names


def test_many_features_and_picks_add_few_columns():
    random = np.random.default_rng(1)
    features = random.normal(size=(60, 200))
    answers = {int(item): random.random() < 0.5 for item in random.permutation(60)[:49]}
    names, expected = by_the_manual(features, answers, 50)
    np.testing.assert_allclose(columns(features, answers, 50), expected, atol=1e-10)
    assert bo.AdaptiveFeatures().column_names(names[:200], []) == names


@pytest.mark.parametrize(("scale", "intercept"), list(itertools.product([False, True], repeat=2)))
def test_scaling_and_the_intercept_by_themselves(scale, intercept):
    transform = bo.AdaptiveFeatures(scale=scale, intercept=intercept, dependence=False)
    expected = FEATURES
    if scale:
        expected = expected - intercept * expected.mean(axis=0)
        expected = expected / np.sqrt(np.mean(expected**2, axis=0))
    for answers in ({}, ANSWERS):
        found = columns(FEATURES, answers, scale=scale, intercept=intercept, dependence=False)
        np.testing.assert_allclose(found, np.c_[expected, np.ones((ITEMS, int(intercept)))])
    assert len(transform.column_names(["a", "b", "c"], [])) == SIZE + intercept


def test_without_dependence_the_answers_about_an_item_share_one_row():
    transform = bo.AdaptiveFeatures(dependence=False)
    policy = bo.Policy(bo.Counts(), lambda b, _: b.pulls * 0 + b.observations.count, transform)
    agent = bo.Agent(FEATURES, bo.TopK(), BUDGET, policy)
    for item in (3, 3, 3, 5):
        agent.learn(item, True)
    assert (agent.start().explain()["index"] == 2).all()


def test_dependence_by_itself_leaves_the_features_as_given():
    found = columns(FEATURES, ANSWERS, scale=False, intercept=False)
    np.testing.assert_array_equal(found[:, :SIZE], FEATURES)
    np.testing.assert_allclose(found[:, -6:], columns(FEATURES, ANSWERS)[:, -6:], atol=1e-12)


@pytest.mark.parametrize("unit", [1e-300, 1e-8, 1e8, 1e306])
def test_a_common_unit_and_origin_change_nothing(unit):
    moved = columns(unit * (FEATURES + 10), ANSWERS)
    np.testing.assert_allclose(moved, columns(FEATURES, ANSWERS), atol=1e-10)


def test_every_feature_is_scaled_whatever_the_others_units():
    found = columns(FEATURES * [1e-200, 1e200, 1], ANSWERS)
    np.testing.assert_allclose(found[:, :-6], columns(FEATURES, ANSWERS)[:, :-6], atol=1e-10)
    widest = by_the_manual(FEATURES[:, 1:2], ANSWERS, BUDGET)[1]
    np.testing.assert_allclose(found[:, -6:], widest[:, -6:], atol=1e-10)


@pytest.mark.parametrize("constant", [0.0, 0.1, -1e300, 1e-320])
def test_a_constant_feature_is_zero_and_no_part_of_distances(constant):
    found = columns(np.c_[FEATURES[:, :2], np.full(ITEMS, constant)], ANSWERS)
    assert not found[:, [2, 9]].any()
    expected = by_the_manual(FEATURES[:, :2], ANSWERS, BUDGET)[1]
    np.testing.assert_allclose(np.delete(found, [2, 9], axis=1), expected, atol=1e-10)


def test_identical_items_share_the_answers():
    found = columns(np.full((ITEMS, SIZE), 0.3), ANSWERS)
    np.testing.assert_allclose(found[:, -6:], np.tile([2 / 3.1, 1 / 3.1], (ITEMS, 3)))
    assert np.isfinite(found).all()


def test_one_item_with_one_feature_and_one_pick():
    expected = [0, 1, 1, 0, 1, 0, *[1 / 1.1, 0] * 3]
    np.testing.assert_allclose(columns(np.array([[4.0]]), {0: True}, budget=1), [expected])


@pytest.mark.parametrize("filler", [0.0, 1e200, np.nan])
def test_a_row_depends_on_no_other_unpicked_row(filler):
    answers, kept = {7: True, 2: False}, [2, 7, 11]
    others = np.full_like(FEATURES, filler)
    others[kept] = FEATURES[kept]
    found = columns(others, answers, measured=FEATURES)
    np.testing.assert_array_equal(found[kept], columns(FEATURES, answers)[kept])


def test_names_stay_distinct_when_features_have_taken_them():
    taken = ["intercept", "intercept'", "any hit x intercept"]
    names = bo.AdaptiveFeatures().column_names(taken, [])
    assert names[:3] == taken
    assert len(set(names)) == len(names) == 16


def test_parts_must_be_flags():
    with pytest.raises(ValueError, match="dependence"):
        bo.AdaptiveFeatures(dependence="no")


def tastes(users=500):
    """Each user likes one half of the space. Every item's chance is 1/2, whatever its features."""
    return np.random.default_rng(2).normal(size=(users, SIZE)) @ small_problem().features.T > 0


def population(table, features=None):
    """Return a problem that pays 1 for a hit and 0.1 for a miss."""
    features = small_problem().features if features is None else features
    objective = bo.Coverage(np.eye(ITEMS, 60, dtype=bool), miss=0.1)
    return bo.Problem(features, objective, BUDGET, bo.PopulationStates(table))


def play(table, features=None, episodes=60):
    problem = population(table, features)
    return bo.compare(problem, {"it": ADAPTIVE}, episodes, 1, progress=False).data.sel(policy="it")


def test_it_beats_every_fixed_set_of_picks_when_states_depend_on_each_other():
    table = tastes()
    hits = play(table, episodes=300)["state"].values[0, 100:].sum(axis=1)
    best_fixed = np.sort(table.mean(axis=0))[-BUDGET:].sum()
    assert hits.mean() - best_fixed > 4 * hits.std() / np.sqrt(len(hits))


def picks_survive_changing_the_rest(features_of):
    table = tastes()
    before = play(table, features_of(table))
    asked = np.zeros_like(table)
    asked[before["user"].values[..., None], before["item"].values] = True
    changed = np.where(asked, table, np.arange(ITEMS) % 2 == 0)
    assert (changed != table).mean() > 0.4
    return np.array_equal(play(changed, features_of(changed))["item"], before["item"])


def test_states_that_were_never_asked_for_change_no_pick():
    assert picks_survive_changing_the_rest(lambda table: None)


def test_that_proof_catches_a_policy_that_reads_the_table():
    features = small_problem().features
    assert not picks_survive_changing_the_rest(lambda table: features + table.mean(axis=0)[:, None])


@pytest.fixture(scope="module")
def scripts():
    folder = Path(__file__).parents[1] / "experiments"
    before = set(sys.modules)
    with pytest.MonkeyPatch.context() as patch:  # scripts import the modules beside them
        patch.syspath_prepend(folder)
        yield importlib.import_module("adaptive")
    for name in {path.stem for path in folder.glob("*.py")} - before:
        sys.modules.pop(name, None)


def test_the_held_out_oracle_against_a_plain_loop(scripts):
    table = tastes(60)
    problem = small_problem(states=bo.PopulationStates(table))
    covers = problem.objective.covers.toarray()

    def value(answers):
        hits = [item for item, hit in answers.items() if hit]
        return 0.1 * covers[list(answers)].any(axis=0).sum() + 0.9 * covers[hits].any(axis=0).sum()

    rewards, strange = scripts.held_out_rewards(problem, np.arange(3), np.arange(3, 60))
    for user, reward, marked in zip(table[3:], rewards, strange, strict=True):
        answers = {}
        for _ in range(BUDGET):
            wrong = np.array(
                [sum(row[i] != hit for i, hit in answers.items()) for row in table[:3]]
            )
            chances = table[:3][wrong == wrong.min()].mean(axis=0)
            means = {
                i: round(p * value(answers | {i: True}) + (1 - p) * value(answers | {i: False}), 9)
                for i, p in enumerate(chances)
                if i not in answers
            }
            item = max(means, key=means.get)
            answers[item] = user[item]
        assert (reward, marked) == (pytest.approx(value(answers)), wrong.min() > 0)
    assert 0 < strange.mean() < 1


def test_the_experiment_gives_each_policy_its_share_of_the_gap(
    scripts, tmp_path, monkeypatch, capsys
):
    problem, fixed = population(tastes()), bo.AdaptiveFeatures(dependence=False)
    transforms = None, fixed, bo.AdaptiveFeatures()
    rewards = {bo.Thompson(bo.Laplace(recursive=True), transform=transforms[2]): 1.7}
    for transform, base in zip(transforms, (1.0, 1.2, 1.6), strict=True):
        rewards[bo.LinOASM(transform=transform)] = base
        rewards[bo.EpsilonGreedy(0, transform=transform)] = base + 0.05
        rewards[bo.Thompson(transform=transform)] = base + 0.15

    def compare(study, problem, policies):
        played = bo.compare(problem, {"it": ADAPTIVE}, study.episodes, study.runs, progress=False)
        return with_rewards(played, {name: rewards[x] for name, x in policies.items()}, oracle=2)

    monkeypatch.setattr(bo.datasets, "faces", lambda path: problem)
    monkeypatch.setattr(bo.datasets, "synthetic", lambda: problem)
    monkeypatch.setattr(scripts.Study, "compare", compare)
    scripts.main(["--faces", "f.csv", "--runs", "2", "--episodes", "20", "--out", str(tmp_path)])
    printed = re.sub(r" \[.*?\]", "", capsys.readouterr().out)  # without the intervals
    rows = [
        "| faces | 1.0000 | 1.1500 | 1.7500 | 2.0000 | +75.00% | +52.17% | 75.0% |",
        "| faces | 1.7000 | -2.86% | -2.86% | 70.0% |",
        "| Thompson sampling in place of LinOASM | +15.0% |",
        "| then scaling and the intercept | +20.0% |",
        "| then dependence | +40.0% |",
        "| left to the oracle | +25.0% |",
        "| faces | scaled | 20% | 25% | 35% | +15% |",
    ]
    assert [row for row in rows if row not in printed] == []
    assert printed.count("###") == 5
    assert (tmp_path / "adaptive.png").exists()
