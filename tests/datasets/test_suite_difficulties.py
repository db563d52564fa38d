"""Each generated problem has the difficulty that it states, and its oracle knows no more."""

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import chi2_contingency

import bayes_oasm as bo
from tests.datasets.suite_plays import NAMES, SUITE, at_random, first_world, groups_of

RARELY = 1e-4  # the chance of a false alarm


def runs_of(name):
    data = at_random(name)
    return [data.isel(run=run) for run in range(data.sizes["run"])]


def by_group(name, values):
    groups = groups_of(name)
    return np.bincount(groups, values) / np.bincount(groups)


def counts(name, run, episodes=slice(None)):
    """Return each group's hits and misses."""
    groups, hits = groups_of(name)[run.item.values[episodes]], run.state.values[episodes]
    size = groups_of(name).max() + 1
    return np.stack([np.bincount(groups[answer], minlength=size) for answer in (hits, ~hits)])


def best_groups(name, run, episodes, count=1):
    hits, misses = counts(name, run, episodes)
    return set(np.argsort(hits / (hits + misses))[-count:])


def misfit(name, run):
    """Return how far the true logits are from the span of the features."""
    features, logits = SUITE[name].features, logit(run.chance.values)
    return logits - features @ np.linalg.lstsq(features, logits)[0]


@pytest.mark.parametrize("name", NAMES)
def test_answers_follow_the_recorded_truth(name):
    for run in runs_of(name):
        hits, misses = counts(name, run)
        chances, groups = run.chance.values[run.item].ravel(), groups_of(name)[run.item].ravel()
        expected, variance = (np.bincount(groups, x) for x in (chances, chances * (1 - chances)))
        assert (hits + misses > 300).all()
        assert (abs(hits - expected) < 5 * np.sqrt(variance) + 2).all()
    assert not np.allclose(*at_random(name).chance[:2], atol=0.01)


@pytest.mark.parametrize("name", NAMES)
def test_theta_is_recorded_only_where_it_gives_the_chances(name):
    data, features = at_random(name), SUITE[name].features
    if name in ("item-effects", "dependent-states", "drift"):
        assert "theta" not in data
        return
    rows = [features]
    if name == "contexts":
        rows = [np.hstack([features, context * features]) for context in SUITE[name].contexts]
    chances = np.mean([expit(data.theta.values @ one.T) for one in rows], axis=0)
    np.testing.assert_allclose(data.chance, chances, atol=1e-12)


@pytest.mark.parametrize("name", SUITE)
def test_picks_overlap(name):
    covers = SUITE[name].objective.covers.toarray().astype(int)
    shared = (covers @ covers.T)[np.triu_indices(len(covers), 1)]
    assert shared.mean() > 0.2 * covers.sum(axis=1).mean()


def test_sparse_features():
    assert (SUITE["sparse-features"].features == 0).mean() >= 0.75
    for run in runs_of("sparse-features"):
        second, best = np.sort(by_group("sparse-features", run.chance.values))[-2:]
        assert best > 2 * second


def test_rare_hits():
    hits = at_random("rare-hits").state.values
    assert hits.mean() == pytest.approx(1 / 25, abs=0.002 + 4 * np.sqrt(0.04 / hits.size))


def test_large_theta():
    for run in runs_of("large-theta"):
        assert np.linalg.norm(run.theta) == pytest.approx(20, rel=0.1)
        assert (abs(run.chance.values - 0.5) > 0.499).mean() > 0.5


def test_misleading_start():
    sizes = SUITE["misleading-start"].objective.covers.sum(axis=1)
    for run in runs_of("misleading-start"):
        worth, first = run.chance.values * sizes, sizes == sizes.max()
        assert worth[first].max() < 0.75 * worth.max()
        assert worth[first].mean() > 2 * worth[~first].mean()


@pytest.mark.slow
def test_many_features():
    problem = SUITE["many-features"]
    assert np.linalg.matrix_rank(problem.features) > 2 * SUITE["drift"].features.shape[1]
    dense = (problem.features != 0).all(axis=0) & (problem.features.std(axis=0) > 0)
    assert dense.sum() == 40
    assert ((at_random("many-features").theta.values[:, dense] != 0).sum(axis=1) == 3).all()


def test_item_effects():
    for run, plain in zip(runs_of("item-effects"), runs_of("sparse-features"), strict=True):
        assert misfit("item-effects", run).std() > 1
        assert misfit("sparse-features", plain).std() < 1e-9


@pytest.mark.parametrize(("name", "dependent"), [("dependent-states", True), ("rare-hits", False)])
def test_dependent_states(name, dependent):
    products = []
    for run in runs_of(name):
        residuals, groups = (
            run.state.values - run.chance.values[run.item],
            groups_of(name)[run.item],
        )
        products.extend((residuals[:, 0] * residuals[:, 1])[groups[:, 0] == groups[:, 1]])
        products.extend((residuals[:, 2] * residuals[:, 3])[groups[:, 2] == groups[:, 3]])
    assert (np.mean(products) > 4 * np.std(products) / np.sqrt(len(products))) == dependent


@pytest.mark.parametrize(("name", "drifts"), [("drift", True), ("sparse-features", False)])
def test_drift(name, drifts):
    place = np.arange(2000) % 1000
    for run in runs_of(name):
        early, late, again = (
            counts(name, run, episodes)[0] + 1
            for episodes in (place < 125, abs(place - 500) < 125, np.s_[1000:1125])
        )
        assert (chi2_contingency([early, late]).pvalue < RARELY) == drifts
        assert chi2_contingency([counts(name, run, np.s_[:125])[0] + 1, again]).pvalue > RARELY


@pytest.mark.slow
def test_drift_does_not_depend_on_the_horizon():
    short, long = at_random("drift", 300), at_random("drift").isel(episode=slice(300))
    for name in ("state", "oracle_reward"):
        np.testing.assert_array_equal(short[name], long[name])


@pytest.mark.slow
def test_contexts():
    for run in runs_of("contexts"):
        first, second = (best_groups("contexts", run, run.user.values == row) for row in (0, 1))
        assert first != second


def oracle_by_hand(problem, by_type, knows_type):
    """Return the expected reward of greedy on the types' chances, over all types and answers."""
    covers = problem.objective.covers.toarray()

    def value(mass, picked, hit):
        if len(picked) == problem.budget:
            return mass.sum() * (0.1 * covers[picked].any(0).sum() + 0.9 * covers[hit].any(0).sum())
        unpicked, unhit = ((covers & ~covers[some].any(0)).sum(1) for some in (picked, hit))
        scores = 0.1 * unpicked + 0.9 * unhit * (mass @ by_type) / mass.sum()
        scores[picked] = -1
        best = scores.argmax()
        picked, chances = [*picked, best], by_type[:, best]
        return value(mass * chances, picked, [*hit, best]) + value(
            mass * (1 - chances), picked, hit
        )

    starts = np.eye(len(by_type)) if knows_type else np.ones((1, len(by_type)))
    return sum(value(mass / len(by_type), [], []) for mass in starts)


@pytest.mark.slow
def test_the_oracle_infers_the_type():
    problem, world = SUITE["dependent-states"], first_world("dependent-states")
    rewards = at_random("dependent-states", 20_000, 1).oracle_reward.values[0]
    by_type, error = expit(world.logits), 4 * rewards.std() / np.sqrt(len(rewards))
    assert rewards.mean() == pytest.approx(oracle_by_hand(problem, by_type, False), abs=error)
    assert rewards.mean() < oracle_by_hand(problem, by_type, True) - error


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["sparse-features", "rare-hits", "large-theta", "misleading-start"]
)
def test_tuned_greedy_has_twice_the_regret_of_an_explorer(name):
    penalties = (0.01, 0.1, 1, 3, 10, 30, 100)
    policies = {f"greedy {r}": bo.EpsilonGreedy(0.0, regularization=r) for r in penalties}
    policies["explorer"] = bo.Thompson(bo.Laplace(prior_scale=2), 0.5)
    data = bo.compare(SUITE[name], policies, 1000, 20, progress=False).data
    regret = (data.oracle_reward - data.reward).sum("episode").mean("run").to_series()
    assert regret.drop("explorer").min() > 2 * regret["explorer"] > 0
