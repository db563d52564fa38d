"""The frequentist rival on the hierarchical model, against SciPy and plain linear algebra."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from scipy.special import expit, log_expit, logsumexp

import bayes_oasm as bo
from bayes_oasm.inference.hierarchical.gibbs import MEDIAN

ITEMS, PICKS, EPISODES = 8, 4, 400
FEATURES = np.linspace(-1, 1, ITEMS)[:, None]
PENALISED = type(bo.variants.hierarchical_bonus().inference)


def answers(loading):
    random = np.random.default_rng(0)
    items = np.argsort(random.uniform(size=(EPISODES, ITEMS)))[:, :PICKS]
    signs = np.resize([1, -1], ITEMS)
    logits = FEATURES[:, 0] + random.normal(size=ITEMS) / 2
    logits = logits + loading * signs * random.normal(size=(EPISODES, 1))
    return items, random.uniform(size=items.shape) < expit(np.take_along_axis(logits, items, 1))


def taught(inference, index, items, hits):
    agent = bo.Agent(FEATURES, bo.TopK(), PICKS, bo.Policy(inference, index))
    episodes = np.repeat(np.arange(EPISODES), PICKS)
    agent.learn(pd.DataFrame({"episode": episodes, "item": items.ravel(), "state": hits.ravel()}))
    return agent.start()


def features_of_terms(design):
    """Return, for each term, the columns whose weights have the penalty |w|^2 / 2."""
    columns = []
    for term, scales in enumerate(MEDIAN * design.scales):
        basis = (design.basis * scales[design.block])[:, : design.typed if term else None]
        columns.append(np.hstack([basis, scales[3] * np.eye(ITEMS)]))
    return columns


def logits_by_type_at_the_mode(design, items, hits):
    columns, cloud = features_of_terms(design), np.insert(design.cloud, 0, 1, axis=1)
    ends = np.cumsum([one.shape[1] for one in columns])

    def logits(weights):
        parts = np.split(weights, ends[:-1])
        return np.column_stack([x @ w for x, w in zip(columns, parts, strict=True)]) @ cloud.T

    def loss(weights):
        by_type = log_expit(np.where(hits, 1, -1)[..., None] * logits(weights)[items]).sum(axis=1)
        return weights @ weights / 2 - logsumexp(by_type, axis=1).sum()

    return logits(optimize.minimize(loss, np.random.default_rng(1).normal(size=ends[-1])).x)


@pytest.mark.parametrize(
    ("rank", "loading", "error"), [(0, 0, 1e-3), pytest.param(1, 3, 0.03, marks=pytest.mark.slow)]
)
def test_the_estimate_is_the_penalised_mode_before_and_after_an_answer(rank, loading, error):
    inference, (items, hits) = PENALISED(rank=rank, types=32), answers(loading)
    chances = expit(logits_by_type_at_the_mode(inference.design(FEATURES), items, hits))
    episode = taught(inference, lambda belief, step: belief.estimate(), items, hits)
    found = episode.explain()["index"].sort_index()
    np.testing.assert_allclose(found, chances.mean(axis=1), atol=error)
    episode.tell(item := episode.ask(), True)
    found = episode.explain()["index"].sort_index()
    after = np.delete(chances @ chances[item] / chances[item].sum(), item)
    np.testing.assert_allclose(found, after, atol=error)
    assert (abs(after - np.delete(chances.mean(axis=1), item)).max() > 2 * error) == bool(rank)


@pytest.mark.slow
def test_the_bonus_is_equation_20_on_the_basis_and_the_indicators():
    inference, (items, hits) = PENALISED(rank=0), answers(0)
    (rows,) = features_of_terms(inference.design(FEATURES))
    gram = 4 * np.eye(rows.shape[1]) + rows[items.ravel()].T @ rows[items.ravel()]
    found = taught(inference, lambda belief, step: belief.gram_norm(), items, hits).explain()
    expected = np.sqrt(np.diag(rows @ np.linalg.solve(gram, rows.T)))
    np.testing.assert_allclose(found["index"].sort_index(), expected, rtol=1e-6)


def test_it_is_no_posterior():
    with pytest.raises(ValueError, match="inference must be"):
        bo.Thompson(PENALISED())
    with pytest.raises(ValueError, match="the scales are the penalty"):
        PENALISED(learn_scales=True)
