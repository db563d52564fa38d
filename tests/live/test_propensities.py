import copy

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2

import bayes_oasm as bo
from tests.live.helpers import COVERS, FEATURES, LABELS, new_agent, play
from tests.problems import BUDGET, ITEMS

FEW = LABELS[:5]


def trained(policy, **settings):
    agent = new_agent(policy, **{"propensities": True} | settings)
    agent.learn(LABELS[:12], [1, 0, 0, 1, 1, 0, 1, 0, 0, 0, 1, 1])
    return agent


def test_thompsons_first_pick_follows_an_independent_posterior():
    agent = trained(bo.Thompson())
    table = agent.start().explain().sort_index()
    features, chance = FEATURES.to_numpy(), table["chance"].to_numpy()
    mode = np.linalg.lstsq(features, np.log(chance / (1 - chance)), rcond=None)[0]
    precision = np.eye(3) + (features[:12].T * (chance * (1 - chance))[:12]) @ features[:12]
    thetas = np.random.default_rng(0).multivariate_normal(mode, np.linalg.inv(precision), 100_000)
    scores = (0.1 + 0.9 / (1 + np.exp(-thetas @ features.T))) * COVERS.sum(axis=1)
    shares = np.bincount(scores.argmax(axis=1), minlength=ITEMS) / len(thetas)
    assert table["propensity"].sum() == pytest.approx(1)
    assert np.count_nonzero(shares > 0.05) > 2
    assert (abs(table["propensity"] - shares) < 4 * np.sqrt(shares / 2000) + 1e-3).all()


def test_epsilon_greedy_is_exact_among_the_available_items():
    agent = trained(bo.EpsilonGreedy(0.3))
    agent.retire(["001"])
    episode, shown = agent.start(available=LABELS[:11]), []
    for count, item in zip((10, 9, 8), episode, strict=True):
        table = episode.explain()
        best = (
            table["miss_gain"] + table["chance"] * (table["gain"] - table["miss_gain"])
        ).idxmax()
        np.testing.assert_allclose(table["propensity"], 0.3 / count + 0.7 * (table.index == best))
        shown.append(table["propensity"][item])
        episode.tell(item, True)
    assert episode.explain()["propensity"].empty
    episode.finish()
    assert agent.history()["propensity"][12:].tolist() == shown
    assert agent.history()["propensity"][:12].isna().all()


def test_a_fixed_index_gives_one_over_the_number_of_ties():
    agent = new_agent(bo.OASM(), propensities=True)
    sizes = pd.Series(COVERS.sum(axis=1), LABELS)  # unseen items go by their gains
    tied = sizes.index[sizes == sizes.mode()[0]]
    table = agent.start(available=[*tied, sizes.idxmin()]).explain()
    assert len(tied) > 2
    assert table["propensity"].tolist() == pytest.approx([1 / len(tied)] * len(tied) + [0])
    assert agent.start(available=[*tied, sizes.idxmax()]).explain()["propensity"].iloc[0] == 1


def test_recording_changes_no_pick_and_no_other_column():
    plain, recording = new_agent(), new_agent(propensities=True)
    assert play(plain, 10) == play(recording, 10)
    pd.testing.assert_frame_equal(plain.history(), recording.history().drop(columns="propensity"))
    assert "propensity" not in plain.start().explain()
    assert recording.history()["propensity"].between(1 / 2001, 1).all()


def test_explain_and_copies_leave_the_propensities_alone():
    agent, other = trained(bo.Thompson()), trained(bo.Thompson())
    for one in (agent, other):
        episode = one.start()
        episode.skip(episode.ask())
    other.open_episodes[0].explain()
    other = copy.deepcopy(other)
    for one in (agent, other):
        for item in (episode := one.open_episodes[0]):
            episode.tell(item, False)
        episode.finish()
    pd.testing.assert_frame_equal(agent.history(), other.history())


@pytest.mark.parametrize("value", [0, 1, 0.5, "yes", None])
def test_a_bad_setting_is_refused(value):
    with pytest.raises(ValueError, match="propensities, unless True or False, must be"):
        new_agent(propensities=value)


def noisy(belief, step):
    return belief.estimate() + 0.3 * jax.random.normal(step.key, (ITEMS,))


def plain(belief, step):
    return belief.estimate()


class Perturbed(bo.Inference):
    """All of its randomness is in its update."""

    def init(self, setup, key):
        return jnp.zeros(setup.features.shape[1])

    def update(self, state, observations, key):
        return 2 * jax.random.normal(key, state.shape)

    def belief(self, state, features, observations):
        return bo.DrawsBelief(features, observations, jnp.stack([state, state]))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "policy",
    [
        slow(bo.EpsilonGreedy(0.6)),
        slow(bo.Thompson()),
        slow(bo.Thompson(refit="pick")),
        slow(bo.Thompson(bo.NUTS())),
        slow(bo.Policy(bo.Laplace(), noisy)),
        slow(bo.Policy(Perturbed(), plain)),
    ],
)
def test_propensities_are_the_frequencies_given_the_earlier_questions(policy):
    """Each episode has a skip, then an answer, then a last question. The agent never learns."""
    agent, rows = trained(policy, propensities=200), []
    for _ in range(300):
        episode, asked = agent.start(available=FEW), []
        for respond in (episode.skip, lambda item: episode.tell(item, True), None):  # noqa: B023
            item = episode.ask()
            rows.append((" ".join(asked), item, episode.explain()["propensity"].reindex(FEW)))
            asked.append(item)
            if respond:
                respond(item)
        episode.discard()
    statistic = freedom = 0
    for _, group in pd.DataFrame(rows, columns=["before", "item", "chances"]).groupby("before"):
        chances = np.nan_to_num(np.array(group["chances"].tolist()))
        seen, expected = group["item"].value_counts().reindex(FEW, fill_value=0), chances.sum(0)
        statistic += ((seen - expected)[expected > 3] ** 2 / expected[expected > 3]).sum()
        freedom += max((expected > 3).sum() - 1, 0)
        if len(group) > 50:  # and they do not rest on anything that differs between episodes
            assert chances.std(axis=0).max() < 0.15
    assert freedom > 5
    assert statistic < chi2.ppf(0.999, freedom)


@pytest.mark.slow
def test_the_inverse_of_the_product_is_unbiased_with_few_draws():
    """Over episodes, each path's inverse propensities then sum to about their number."""
    agent, paths = trained(bo.Thompson(), propensities=20), []
    for _ in range(1000):
        episode, product = agent.start(available=FEW), 1.0
        for item in episode:
            product *= episode.explain()["propensity"][item]
            episode.tell(item, True)
        paths.append((" ".join(episode.answers), 1 / product))
        episode.discard()
    paths = pd.DataFrame(paths, columns=["path", "inverse"])
    shares = paths["path"].value_counts(normalize=True)
    for path, share in shares[shares > 0.05].items():
        terms = paths["inverse"] * (paths["path"] == path)
        assert abs(terms.mean() - (1 - (1 - share) ** 21)) < 4 * terms.sem()
    assert (shares > 0.05).sum() >= BUDGET
