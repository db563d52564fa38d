"""What `fit` makes of a log and its features when it is told nothing else."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayes_oasm as bo
from tests.posterior.logs import FEATURES, uniform_log

RANDOM = np.random.default_rng(0)
ITEMS = pd.DataFrame(
    {"item_id": RANDOM.permutation(12), "quality": RANDOM.normal(size=12).round(3)}
)
PICKED = RANDOM.integers(0, 11, 3000)
CHANCES = expit(2 * ITEMS.set_index("item_id")["quality"].sort_index().to_numpy() - 3)
LOG = pd.DataFrame({"item": PICKED, "state": RANDOM.random(3000) < CHANCES[PICKED]})


@pytest.mark.parametrize("name", ["item_id", "movieId", "sku", "Unnamed: 0"])
def test_a_frame_with_ids_in_a_column_is_read_as_its_file(tmp_path, name):
    ITEMS.rename(columns={"item_id": name}).to_csv(path := tmp_path / "items.csv", index=False)
    found = bo.fit(LOG, pd.read_csv(path)).summary()
    pd.testing.assert_frame_equal(found, bo.fit(LOG, path).summary())
    assert found.index.tolist() == ["theta[quality]", "theta[intercept]"]
    assert (found["low"] < [2, -3]).all()
    assert (found["high"] > [2, -3]).all()


def test_a_first_column_that_may_hold_the_ids_is_used_or_refused():
    coded, expected = ITEMS.rename(columns={"item_id": "code"}), bo.fit(LOG, ITEMS).summary()
    with pytest.raises(ValueError, match="could mean the index, or the column 'code'"):
        bo.fit(LOG, coded)
    found = bo.fit(LOG.assign(item=PICKED + 50), coded.assign(code=coded["code"] + 50))
    pd.testing.assert_frame_equal(found.summary(), expected)
    assert "theta[code]" in bo.fit(LOG, coded.assign(code=coded["code"] + 50)).summary().index


def test_no_problem_or_agent_takes_ids_for_a_feature():
    with pytest.raises(ValueError, match=r"set_index\('item_id'\)"):
        bo.Agent(ITEMS, bo.TopK(), 1, bo.Thompson())
    with pytest.raises(ValueError, match=r"set_index\('item_id'\)"):
        bo.Problem(ITEMS, bo.TopK(), 1, bo.PriorStates())


def test_the_logistic_model_has_an_intercept_unless_the_features_hold_one():
    def names(features, **options):
        return bo.fit(LOG, features, **options).summary().index.tolist()

    quality = ITEMS.set_index("item_id")
    chances = bo.fit(LOG, quality).summary("chances")["mean"].sort_index()
    np.testing.assert_allclose(chances[:11], CHANCES[:11], atol=0.03)
    assert names(quality, intercept=False) == ["theta[quality]"]
    assert names(quality.assign(one=0.5)) == ["theta[quality]", "theta[one]"]
    assert len(names(quality.assign(kind=["a", "b"] * 6))) == 3
    assert names(quality, transform=lambda features, seen: features * ~seen.picked[:, None]) == [
        "theta[0]",
        "theta[intercept]",
    ]


def test_a_category_of_many_values_does_not_stand_in_for_an_intercept():
    log = pd.DataFrame({"item": np.arange(120) % 40, "state": np.arange(120) < 6})
    found, without = (
        bo.fit(log, np.eye(40), intercept=one).summary("chances")["mean"] for one in (True, False)
    )
    assert found.mean() < 0.12 < 0.3 < without.mean()  # for 5% of hits


def test_two_orders_of_a_log_are_compared_episode_by_episode():
    log = uniform_log(200).assign(episode=lambda log: "u" + log["episode"].astype(str))
    fitted, narrow = bo.fit(log, FEATURES), bo.Laplace(prior_scale=0.2)
    expected = fitted.compare({"narrow": narrow})
    found = fitted.compare({"narrow": bo.fit(log[::-1], FEATURES, narrow)})
    pd.testing.assert_frame_equal(found, expected, rtol=1e-5)
    assert "logistic" in found.index
    other = bo.fit(log.assign(item=log["item"][::-1].to_numpy()), FEATURES)
    with pytest.raises(ValueError, match="fitted to other answers"):
        fitted.compare({"other items": other})


@pytest.mark.parametrize(
    "size", [{"draws": 10**9}, {"chains": 10**9}, {"chains": 999, "draws": 10**6}]
)
def test_too_many_draws_are_refused(size):
    with pytest.raises(ValueError, match=r"must be a whole number|would need"):
        bo.fit(LOG, ITEMS, **size)
