"""LinOASM against Algorithm 1, written out in NumPy."""

import math

import jax.numpy as jnp
import numpy as np
import pytest

import bayes_oasm as bo
from tests import reference
from tests.problems import radius, run, small_problem, weighted_problem

slow = pytest.mark.slow
EPISODES = 60


def answers_in(data):
    """The users' answers in one run. A loop that asks for any other has made another pick."""
    episodes = zip(data["item"].values, data["state"].values, strict=True)
    answers = [dict(zip(items, states, strict=True)) for items, states in episodes]
    return lambda t, item: answers[t - 1].get(item, False)


def tuned(t, k):
    return 0.1 * math.log(4 * t + k)


def theory(problem, **settings):
    return lambda t, k: reference.theory_radius(
        t, k, budget=4, features=problem.features, **settings
    )


def assert_picks_match(settings, rho):
    problem = weighted_problem()
    data = run(problem, bo.LinOASM(**settings), EPISODES).sel(run=0)
    bound = settings.get("norm_bound")
    picks, estimates, projections = reference.linoasm(
        problem, answers_in(data), EPISODES, rho, settings.get("regularization", 1.0), bound
    )
    np.testing.assert_array_equal(data["item"], picks)
    np.testing.assert_allclose(data["predicted"], estimates, atol=1e-5 if projections else 1e-8)
    assert projections > EPISODES / 2 if bound in (0.7, 1.5) else projections == 0


def test_picks_match_the_plain_loop():
    assert_picks_match({}, tuned)


@slow
@pytest.mark.parametrize(
    ("settings", "rho"),
    [
        ({"regularization": 0.2}, tuned),
        ({"norm_bound": 1.5}, tuned),
        ({"norm_bound": 0.7, "regularization": 3.0}, tuned),
        ({"norm_bound": 50.0}, tuned),
        ({"rho": lambda t, k: 3 * k / math.sqrt(t)}, lambda t, k: 3 * k / math.sqrt(t)),
        ({"rho": 2.5}, lambda t, k: 2.5),
        (
            {"rho": "theory", "norm_bound": 1.5},
            theory(weighted_problem(), norm_bound=1.5, regularization=1, horizon=60, delta=1 / 60),
        ),
    ],
)
def test_picks_match_the_plain_loop_with_other_settings(settings, rho):
    assert_picks_match(settings, rho)


@slow
def test_the_comparison_notices_rescaling_in_place_of_projecting(monkeypatch):
    monkeypatch.setattr(reference, "projection", lambda x, _, __, s: s * x / np.linalg.norm(x))
    with pytest.raises(AssertionError, match="Arrays are not equal"):
        assert_picks_match({"norm_bound": 1.5}, tuned)


@slow
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(("given", "horizon", "delta"), [({}, 77, 1 / 77), (None, 500, 0.05)])
def test_theory_radius_is_equation_21(given, horizon, delta):
    problem = weighted_problem()
    given = {"horizon": horizon, "delta": delta} if given is None else given
    policy = bo.LinOASM("theory", 2.0, 3.0, **given)
    expected = theory(problem, norm_bound=3.0, regularization=2.0, horizon=horizon, delta=delta)
    for t, k in [(1, 1), (30, 4)]:
        assert radius(policy, problem, 77, t, k) == pytest.approx(expected(t, k))


@slow
def test_fit_stays_exact_beyond_one_block_of_rows():
    problem = weighted_problem()
    data = run(problem, bo.EpsilonGreedy(1.0), 300).sel(run=0)
    items, states = data["item"].values, data["state"].values
    assert len(np.unique(items)) > 128
    theta = reference.mle(problem.features[items[:-1].ravel()], states[:-1].ravel())
    expected = reference.expit(problem.features[items[-1]] @ theta)
    np.testing.assert_allclose(data["predicted"][-1], expected, atol=1e-8)


@slow
def test_a_function_that_reads_a_changed_variable_is_never_stale():
    size = 0.0
    policy = bo.LinOASM(rho=lambda t, k: size * jnp.ones(()))
    greedy = run(small_problem(), policy)["item"]
    size = 5.0
    bold = run(small_problem(), policy)["item"]
    assert (greedy != bold).any()
    np.testing.assert_array_equal(bold, run(small_problem(), bo.LinOASM(lambda t, k: 5))["item"])
