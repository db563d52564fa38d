import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import expit

import bayes_oasm as bo
from bayes_oasm._base.compile import call, compiled
from bayes_oasm._base.user_code import UserFunction
from bayes_oasm._inference.beliefs import chance_moments
from bayes_oasm._inference.rows import Rows
from models.logistic import logistic
from tests import reference
from tests.problems import ITEMS, run, small_problem, stage


def drawing(belief, step):
    return belief.draw(step.episode_key)


def optimism(belief, step):
    rho = 0.1 * jnp.log(step.episode * step.budget + step.pick)
    return belief.estimate() + rho * belief.gram_norm()


@pytest.mark.parametrize(
    ("own", "built_in"),
    [
        (bo.Policy(bo.Laplace(model=logistic), drawing), bo.Thompson()),
        (bo.Policy(bo.Ridge(), optimism), bo.LinOASM()),
    ],
)
def test_own_code_that_computes_the_same_makes_the_same_picks(own, built_in):
    mine, theirs = (run(small_problem(), policy, 60, 2) for policy in (own, built_in))
    np.testing.assert_array_equal(mine["item"], theirs["item"])
    np.testing.assert_allclose(mine["predicted"], theirs["predicted"], atol=1e-7)


@pytest.mark.usefixtures("x64")
def test_the_window_follows_what_the_index_asks_for():
    def window(index, **settings):
        policy = bo.Policy(bo.NUTS(**settings), index)
        return policy._learner(stage(small_problem(), 5)).inference.window

    assert window(drawing) == 16
    assert window(lambda belief, step: belief.std()) == 256
    assert window(lambda belief, step: belief.std(), window=8) == 8


def test_a_changed_global_changes_the_result():
    taste = np.arange(ITEMS, dtype=float)
    policy = bo.Policy(bo.Counts(), jax.jit(lambda belief, step: jnp.where(taste == 0, jnp.inf, 0)))
    assert (run(small_problem(), policy, 2)["item"].sel(pick=1) == 0).all()
    taste -= 7
    assert (run(small_problem(), policy, 2)["item"].sel(pick=1) == 7).all()


def apply(function, left, right):
    return function(left, right)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("kind", [np.array, jnp.array])
def test_code_is_reused_exactly_when_it_traces_the_same(kind):
    values = {"table": kind(np.ones(5000))}

    def inside_a_loop(left, right):
        return jax.lax.fori_loop(
            0, 2, lambda i, x: x + jnp.asarray(values["table"])[i + 4000], left
        )

    def program(function):
        return compiled(apply, UserFunction("index", function), 1.0, 5.0)

    first = program(inside_a_loop)
    assert program(inside_a_loop) is first
    values["table"] = kind(np.where(np.arange(5000) == 4001, 3.0, 1.0))
    assert (first(1.0, 5.0), program(inside_a_loop)(1.0, 5.0)) == (3, 5)
    assert [program(f)(1.0, 5.0) for f in (lambda a, b: 2 * a, lambda a, b: 2 * b)] == [2, 10]


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("stds", [[0, 1e-5, 0.3, 1.2], [0.3, 1.21, 4, 60]])
def test_mean_and_std_match_quadrature(stds):
    mean, std = (x.ravel() for x in np.meshgrid([-9.0, -1.0, 0.0, 2.5], stds))
    found = np.array(call(chance_moments, mean, std))

    def expect(function, m, s):
        weighted = lambda z: function(expit(m + s * z)) * stats.norm.pdf(z)  # noqa: E731
        return integrate.quad(weighted, -9, 9, points=[np.clip(-m / max(s, 1), -8, 8)])[0]

    for m, s, (first, spread) in zip(mean, std, found.T, strict=True):
        exact = expect(lambda p: p, m, s)
        assert first == pytest.approx(exact, abs=2e-6)
        assert spread == pytest.approx(
            expect(lambda p, e=exact: (p - e) ** 2, m, s) ** 0.5, abs=2e-5
        )


def ask_everything(inference, features, rows):
    state, _ = inference.update(inference.start(3), rows, None)
    belief = inference.belief(state, features.T, rows)
    names = ("features", "pulls", "wins", "theta", "precision")
    return [getattr(belief, name) for name in names], belief.gram_norm(), belief.quantile(0.9)


@pytest.mark.usefixtures("x64")
def test_a_laplace_belief_matches_numpy():
    features, items, states = small_problem().features, [3, 3, 9, 20, 3], [1, 0, 1, 1, 1]
    inference, seen = bo.Laplace(prior_scale=0.5)._engine(features, 0), features[items]
    parts, norms, upper = call(
        ask_everything, inference, features, Rows.of(features, items, states)
    )
    mode = reference.mle(seen, np.array(states, bool), 4)
    hessian, counts = (
        reference.hessian(mode, seen, 4),
        [np.bincount(items, x, ITEMS) for x in (None, states)],
    )
    for found, expected in zip(parts, [features, *counts, mode, hessian], strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)

    def lengths(matrix):
        return np.sqrt(np.diag(features @ np.linalg.inv(matrix) @ features.T))

    np.testing.assert_allclose(norms, lengths(reference.gram(seen, 4)))
    expected = expit(stats.norm.ppf(0.9, features @ mode, lengths(hessian)))
    np.testing.assert_allclose(upper, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bo.Policy(drawing, bo.Laplace()), "inference must be"),
        (
            lambda: bo.Policy(bo.Laplace(), lambda belief: 0),
            r"of \(belief, step\), but it takes \(belief\)",
        ),
        (lambda: bo.Thompson(bo.Ridge()), "must be bo.Laplace"),
        (lambda: bo.Thompson(transform=bo.AdaptiveFeatures), r"Did you mean AdaptiveFeatures\(\)"),
        (lambda: bo.Laplace(model=logistic, prior_scale=2), "declares its own prior"),
        (lambda: bo.Laplace(model=logistic, recursive=True), "built-in model only"),
        (lambda: bo.LinOASM(link="tanh"), "link: there is no 'tanh'"),
    ],
)
def test_bad_parts_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
