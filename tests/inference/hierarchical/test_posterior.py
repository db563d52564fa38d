"""What `Hierarchical` gives to ArviZ, to summaries and to plots."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logsumexp

import bayes_oasm as bo
from tests.inference.hierarchical.cases import as_log, by_type, log_likelihoods

pytestmark = pytest.mark.slow

USING = bo.Hierarchical(rank=2, types=32)
RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"price": RANDOM.uniform(10, 90, 24), "weight": RANDOM.normal(0, 0.001, 24), "one": 2.0},
    [f"i{number}" for number in range(24)],
)
# The first eight items go together, and against the next eight. No feature tells which they are.
LOADING = np.repeat([1.5, -1.5, 0], 8)
LEVEL = 1 - 0.03 * TABLE["price"].to_numpy() + 500 * TABLE["weight"].to_numpy()


def answers(count, seed):
    random = np.random.default_rng(seed)
    items = random.random((count, 24)).argsort(axis=1)[:, :4]
    chances = expit(LEVEL[items] + LOADING[items] * random.normal(size=(count, 1)))
    return items, random.random(items.shape) < chances


def log_of(items, states):
    return as_log(items, states).assign(item=lambda log: TABLE.index[log["item"]])


@pytest.fixture(scope="module")
def fitted():
    return bo.fit(log_of(*answers(1000, 1)), TABLE, USING, draws=300)


@pytest.fixture(scope="module")
def data(fitted):
    return fitted.posterior(leave_out="episode")


def logits_of(posterior):
    """Return each draw's logits from its sites, as (draws, items, types)."""
    level = (posterior["smooth"] + posterior["effect"]).values.reshape(-1, 24, 1)
    return level + posterior["loading"].values.reshape(-1, 24, 2) @ USING.design(TABLE).cloud.T


def test_all_groups_are_of_the_same_draws(data):
    logits = logits_of(data.posterior)
    np.testing.assert_allclose(data.posterior["chance"][0], expit(logits[:300]).mean(axis=2))
    expected = log_likelihoods(logits[0], *answers(1000, 1))
    np.testing.assert_allclose(data.log_likelihood["state"][0, 0], expected)
    low, high = data.posterior_predictive["state"].mean("observation").quantile([0.05, 0.95])
    assert low < data.observed_data["state"].mean() < high
    for group in ("posterior", "prior", "sample_stats", "log_prior", "log_likelihood"):
        assert all(type(x.data) is np.ndarray for x in data[group].data_vars.values())


def test_coefficients_have_the_users_names_and_units(fitted, data):
    found = data.posterior["coefficient"]
    assert found["feature"].values.tolist() == ["price", "weight", "one"]
    mean, std = found.mean(["chain", "draw"]), found.std(["chain", "draw"])
    assert (abs(mean - [-0.03, 500, 0.5]) < 3 * std).all()
    assert (std < [0.005, 100, 0.15]).all()
    names = fitted.summary().index
    assert names[:4].tolist() == [*(f"coefficient[{x}]" for x in TABLE), "intercept"]
    assert not names.str.startswith("loading[").any()


def test_parts_that_the_answers_do_not_need_shrink_away(data):
    median = data.posterior.median(["chain", "draw"])
    assert median["loading_scale"] > 0.8
    assert max(median[name] for name in ("effect_scale", "kernel_scale")) < 0.2


def test_loo_agrees_with_compare_and_with_new_episodes(fitted, data):
    table, loo = fitted.compare({"logistic": bo.Laplace()}), az.loo(data)
    elpd, error = table.loc["Hierarchical", ["elpd", "elpd_se"]]
    assert (loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo) == pytest.approx(elpd, abs=2)
    assert table.loc["logistic", "difference"] < -3 * table.loc["logistic", "difference_se"]
    new = answers(5000, 2)
    each = [log_likelihoods(logits, *new) for logits in logits_of(data.posterior)[::20]]
    assert 1000 * logsumexp(each, axis=0, b=1 / len(each)).mean() == pytest.approx(
        elpd, abs=2.5 * error
    )


def test_the_plot_shows_the_items_that_go_together(fitted):
    ax = fitted.plot("correlations", items=TABLE.index[:16]).axes[0]
    group = np.array([int(label.get_text()[1:]) < 8 for label in ax.get_yticklabels()])
    assert np.count_nonzero(np.diff(group)) == 1
    shown = ax.images[0].get_array()
    assert shown[group[:, None] == group].mean() > 0.15
    assert shown[group[:, None] != group].mean() < -0.15
    with pytest.raises(ValueError, match="only by latent types"):
        bo.fit(log_of(*answers(20, 1)), (TABLE - TABLE.mean())[["price"]] / 30).plot("correlations")


@pytest.mark.filterwarnings("ignore::bayes_oasm.NumericalWarning")
def test_episodes_of_any_length_are_predicted_answer_by_answer():
    random = np.random.default_rng(3)
    items = [random.permutation(24)[:length] for length in (1, 24, 2, 5, 1, 17, 3)]
    states = [random.random(len(own)) < 0.4 for own in items]
    data = bo.fit(log_of(items, states), TABLE, USING, chains=1, draws=5).posterior()
    logits, expected = logits_of(data.posterior)[0], []
    for own, hits in zip(items, states, strict=True):
        so_far = [by_type(logits, own[:n], hits[:n]).mean() for n in range(len(own) + 1)]
        expected += np.diff(np.log(so_far)).tolist()
    np.testing.assert_allclose(data.log_likelihood["state"][0, 0], expected)


def test_chains_that_disagree_say_so():
    random = np.random.default_rng(4)
    users = random.normal(size=(600, 6)) @ random.normal(size=(6, 24)) > 0  # with no noise at all
    with pytest.warns(bo.NumericalWarning, match="the chains have not converged"):
        bo.fit(as_log([range(24)] * 600, users), draws=50)


@pytest.mark.parametrize("settings", [{"effects": False}, {"learn_scales": False}, {"rank": 0}])
@pytest.mark.filterwarnings("ignore::bayes_oasm.NumericalWarning")
def test_parts_can_be_switched_off(settings):
    fitted = bo.fit(log_of(*answers(100, 1)), TABLE, bo.Hierarchical(**settings), draws=50)
    found = fitted.posterior().posterior
    assert bool(found["effect"].any()) == settings.get("effects", True)
    assert bool(found["feature_scale"].std() > 1e-9) == settings.get("learn_scales", True)
    assert ("loading" in found) == ("rank" not in settings)
    assert fitted.check().loc["prior", "tested"] == settings.get("learn_scales", True)
