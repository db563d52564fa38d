import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import expit

import bayes_oasm as bo
from models.logistic import logistic
from tests import reference
from tests.inference.by_hand import fitted, gaussian_belief
from tests.machine import compilations
from tests.problems import ITEMS, run, small_problem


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


def test_the_window_follows_what_the_index_asks_for():
    windows = []

    class Watched(bo.NUTS):
        def init(self, setup, key):
            state = super().init(setup, key)
            windows.append(len(state.window))
            return state

        def update(self, state, observations, key):
            return state  # a chain that never moves is quick to trace

    def window(index, **settings):
        policy = bo.Policy(Watched(**settings), index)
        bo.Agent(small_problem().features, bo.TopK(), 3, policy)
        return windows[-1]

    assert window(drawing) == 16
    assert window(lambda belief, step: belief.std()) == 256
    assert window(lambda belief, step: belief.std(), window=8) == 8


def test_code_is_reused_until_an_array_that_it_reads_changes():
    tables = {kind: kind(np.ones(5000)) for kind in (np.array, jnp.array)}

    @jax.jit
    def inside_a_loop(belief, step):
        def add(place, total):
            return total + sum(jnp.asarray(table)[place + 4000] for table in tables.values())

        return jnp.where(jnp.arange(ITEMS) == jax.lax.fori_loop(0, 2, add, 0.0), jnp.inf, 0)

    def first_pick():
        return run(small_problem(), bo.Policy(bo.Counts(), inside_a_loop), 1)["item"][0, 0, 0]

    assert first_pick() == 4
    with compilations() as events:
        assert first_pick() == 4
    assert events == []
    tables[np.array][4001] = 3
    assert first_pick() == 6
    tables[jnp.array] = tables[jnp.array].at[4001].set(3)
    assert first_pick() == 8


class OneOfTwo(bo.Index):
    side: int

    def init(self, setup, key):
        return tuple(np.eye(2))

    def __call__(self, state, belief, step):
        return state[self.side]


def test_code_that_reads_another_array_of_the_same_shape_is_not_reused():
    for side in (0, 1):
        agent = bo.Agent(np.eye(2), bo.TopK(), 1, bo.Policy(bo.Counts(), OneOfTwo(side)))
        assert agent.start().ask() == side


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("stds", [[0, 1e-5, 0.3, 1.2], [0.3, 1.21, 4, 60]])
def test_mean_and_std_match_quadrature(stds):
    mean, std = (x.ravel() for x in np.meshgrid([-9.0, -1.0, 0.0, 2.5], stds))
    belief = gaussian_belief(np.c_[mean, std], np.array([1.0, 0.0]), np.diag([0.0, 1.0]))
    found = np.array(jax.jit(lambda: (belief.mean(), belief.std()))())

    def expect(function, m, s):
        weighted = lambda z: function(expit(m + s * z)) * stats.norm.pdf(z)  # noqa: E731
        return integrate.quad(weighted, -9, 9, points=[np.clip(-m / max(s, 1), -8, 8)])[0]

    for m, s, (first, spread) in zip(mean, std, found.T, strict=True):
        exact = expect(lambda p: p, m, s)
        assert first == pytest.approx(exact, abs=2e-6)
        assert spread == pytest.approx(
            expect(lambda p, e=exact: (p - e) ** 2, m, s) ** 0.5, abs=2e-5
        )


@jax.jit
def ask_everything(inference, state, observations, features):
    belief = inference.belief(state, features, observations)
    names = ("features", "pulls", "wins", "theta", "precision")
    return [getattr(belief, name) for name in names], belief.gram_norm(), belief.quantile(0.9)


@pytest.mark.usefixtures("x64")
def test_a_laplace_belief_matches_numpy():
    features, items, states = small_problem().features, [3, 3, 9, 20, 3], [1, 0, 1, 1, 1]
    fit, seen = fitted(bo.Laplace(prior_scale=0.5), features, items, states), features[items]
    parts, norms, upper = ask_everything(*fit, features)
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
