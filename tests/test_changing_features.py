import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import optimize, stats
from scipy.special import expit, log_expit

import bayes_oasm as bo
from models.logistic import logistic
from tests import reference
from tests.problems import BUDGET, ITEMS, contextual_problem, run, small_problem, with_taste

pytestmark = pytest.mark.slow


def rows_seen(problem, data):
    """Each pick's features under `with_taste`, in plain NumPy, as (episodes, picks, 5)."""
    features, rows = problem.features, []
    for items, states, user in zip(
        *(data[name].values for name in ("item", "state", "user")), strict=True
    ):
        for k, item in enumerate(items):
            taste = features[items[:k][states[:k]]].sum(axis=0)
            own = features[item]
            rows.append([*own, own @ taste, own[0] * problem.contexts[user, 0]])
    return np.reshape(rows, (-1, BUDGET, 5))


@pytest.fixture(scope="module")
def played():
    policies = {
        "exact": bo.Thompson(transform=with_taste),
        "recursive": bo.Thompson(bo.Laplace(recursive=True), transform=with_taste),
    }
    return bo.compare(contextual_problem(), policies, 300, 2, progress=False), policies


def test_the_fit_is_exact_on_one_row_per_observation(played):
    data = played[0].data.sel(policy="exact", run=1)
    rows, states = rows_seen(contextual_problem(), data), data["state"].values
    for episode in (1, 50, 299):
        theta = reference.mle(rows[:episode].reshape(-1, 5), states[:episode].ravel())
        np.testing.assert_allclose(
            data["predicted"][episode], expit(rows[episode] @ theta), atol=1e-7
        )


def test_the_recursive_update_is_laplace_on_each_episode_in_turn(played):
    data = played[0].data.sel(policy="recursive", run=0)
    rows, signs = rows_seen(contextual_problem(), data), np.where(data["state"], 1, -1)
    mode, precision = np.zeros(5), np.eye(5)
    for seen, sign, predicted in zip(rows[:30], signs, data["predicted"].values, strict=False):
        np.testing.assert_allclose(predicted, expit(seen @ mode), atol=1e-5)

        def loss(x, seen=seen, sign=sign, mode=mode, precision=precision):
            return (x - mode) @ precision @ (x - mode) / 2 - log_expit(sign * (seen @ x)).sum()

        mode = optimize.minimize(loss, mode, tol=1e-8).x
        precision = precision + reference.hessian(mode, seen, 0)


def test_the_posterior_is_refitted_on_those_rows_after_a_load(played, tmp_path):
    results, policies = played
    results.save(tmp_path / "r.nc")
    xr.testing.assert_identical(bo.load(tmp_path / "r.nc").data, results.data)
    with pytest.raises(ValueError, match="needs your 'with_taste'"):
        bo.load(tmp_path / "r.nc").posterior("exact")
    fitted = bo.load(tmp_path / "r.nc", policies=policies).posterior("exact", 290, run=1)
    data = results.data.sel(policy="exact", run=1).isel(episode=slice(290))
    rows, states = (
        rows_seen(contextual_problem(), data).reshape(-1, 5),
        data["state"].values.ravel(),
    )
    theta = fitted.posterior["theta"].values
    np.testing.assert_allclose(theta.mean(axis=(0, 1)), reference.mle(rows, states), atol=0.03)
    expected = log_expit(np.where(states, 1, -1) * (rows @ theta[0, 0]))
    np.testing.assert_allclose(fitted.log_likelihood["state"][0, 0], expected)


def unchanged(features, seen):
    return jnp.where(seen.picked.sum() > ITEMS, 0.0, features)  # reads `seen`, to no effect


@pytest.mark.parametrize(
    ("make", "transform"),
    [
        (bo.Thompson, lambda features, seen: features),
        (bo.Thompson, unchanged),
        (lambda **more: bo.LinOASM("theory", norm_bound=0.5, **more), unchanged),
    ],
)
def test_a_function_that_ignores_the_episode_makes_the_picks_of_fixed_features(make, transform):
    own, fixed = (run(small_problem(), make(transform=x), 120) for x in (transform, None))
    np.testing.assert_array_equal(own["item"], fixed["item"])


def test_contextual_states_follow_their_theta_and_calibrate():
    problem = contextual_problem()
    matched = bo.Laplace(prior_scale=np.mean(problem.states.theta**2) ** 0.5)
    knowing = bo.Thompson(matched, transform=problem.states.transform)
    policies = {"knows": knowing, "blind": bo.Thompson(matched)}
    results = bo.compare(problem, policies, 300, 8, progress=False)
    data, theta = results.data, problem.states.theta.reshape(3, 3)
    tastes = np.column_stack([np.ones(200), problem.contexts]) @ theta
    chances = expit(tastes @ problem.features.T)
    np.testing.assert_allclose(data["chance"][0], chances.mean(axis=0))
    assert stats.chisquare(np.bincount(data["user"].values.ravel())).pvalue > 1e-3
    own = chances[data["user"].values[..., None], data["item"].values]
    for half in (own > 0.6, own <= 0.6):
        surplus = (data["state"].values - own)[half].sum()
        assert abs(surplus) < 4 * np.sqrt((own * (1 - own))[half].sum())
    summary = results.summary("blind")
    assert summary.loc["knows", "difference_low"] > 0
    assert summary.loc["knows", "regret"] > 0

    report = bo.calibrate(
        results, methods="laplace", policies="knows", episodes=300, progress=False
    )
    assert report.table()["coverage"].item() > 0.8
    assert report.table()["width"].item() < 0.3
    assert report.table("radii")["norm_bound"].item() == pytest.approx(np.linalg.norm(theta))
    assert "at the first pick" in report.verdict().replace("\n", " ")


def test_a_populations_contexts_are_matched_to_its_users():
    table = pd.DataFrame([[1, 0], [0, 1]], ["u", "v"])
    contexts = pd.DataFrame({"age": [60, 20]}, ["v", "u"])
    parts = np.eye(2), bo.TopK(), 1, bo.PopulationStates(table)
    assert bo.Problem(*parts, contexts=contexts).contexts.tolist() == [[20], [60]]
    with pytest.raises(ValueError, match="contexts has 1 rows, but states' table has 2 users"):
        bo.Problem(*parts, contexts=contexts[:1])


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda features, seen: features[:, 0], rf"of shape \({ITEMS}, any width\)"),
        (lambda features, seen: features / seen.hit.sum(), "inf at the first pick"),
        (lambda features, seen: features * seen.context[0], "line.*NoneType"),
        (bo.Interactions(), "needs contexts"),
    ],
)
def test_a_bad_transform_is_explained(transform, message):
    with pytest.raises(ValueError, match=message):
        run(small_problem(), bo.Thompson(transform=transform))


@pytest.mark.parametrize(
    "make",
    [
        lambda **own: bo.BayesUCB(bo.NUTS(), **own),
        lambda **own: bo.MixtureUCB(**own),
        lambda **own: bo.EpsilonGreedy(0.3, **own),
        lambda **own: bo.Thompson(bo.SVI(model=logistic), **own),
    ],
    ids=["nuts", "mixture", "epsilon", "svi"],
)
def test_every_kind_of_inference_works_on_a_row_per_observation(make):
    problem = contextual_problem()
    data = run(problem, make(transform=with_taste), 100).sel(run=0)
    rows, states = rows_seen(problem, data), data["state"].values
    theta = reference.mle(rows[:-1].reshape(-1, 5), states[:-1].ravel())
    np.testing.assert_allclose(data["predicted"][-1], expit(rows[-1] @ theta), atol=0.02)
