"""The mixture interval against quadrature and SciPy."""

import jax
import numpy as np
import pytest
from scipy import optimize
from scipy.special import expit, log_expit, logit, logsumexp

import bayes_oasm as bo
from tests import reference
from tests.inference.by_hand import fitted
from tests.inference.cases import CASES, FEATURES
from tests.problems import ITEMS, run, small_problem

pytestmark = pytest.mark.usefixtures("x64")


@jax.jit
def lower_chances(inference, state, observations, features, level, radius):
    return inference.belief(state, features, observations).confidence_bounds(level, radius)[0]


def upper(fit, directions, level, radius=None):
    """The interval's upper end for each a . theta. Chances near 0 keep their logits' digits."""
    return -logit(np.asarray(lower_chances(*fit, -directions, level, radius)))


def elbo_of(seen, states):
    """The evidence lower bound of the Laplace fit."""
    mode, signed = reference.mle(seen, states), seen * np.where(states, 1, -1)[:, None]
    covariance = np.linalg.inv(reference.hessian(mode, seen, 1))
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    logits = signed @ mode + nodes[:, None] * np.sqrt(np.sum(seen @ covariance * seen, axis=1))
    divergence = np.trace(covariance) + mode @ mode - len(mode) - np.linalg.slogdet(covariance)[1]
    return np.average(log_expit(logits).sum(axis=1), weights=weights) - divergence / 2


def loss(theta, seen, states):
    signs = np.where(states, 1.0, -1.0)
    return -log_expit(signs * (seen @ theta)).sum(), -(
        signs * expit(-signs * (seen @ theta))
    ) @ seen


def largest(direction, seen, states, limit, radius, gamma=0):
    """The true end of the range, by SLSQP. With `gamma`, of that relaxation of the ball."""
    constraints = [
        {
            "type": "ineq",
            "fun": lambda x: limit - loss(x, seen, states)[0] - gamma * (x @ x - radius**2) / 2,
            "jac": lambda x: -loss(x, seen, states)[1] - gamma * x,
        },
        {"type": "ineq", "fun": lambda x: radius**2 - x @ x, "jac": lambda x: -2 * x},
    ]
    start = reference.mle(seen, states)
    start *= min(1, radius / max(np.linalg.norm(start), 1e-9))
    found = optimize.minimize(
        lambda x: (-direction @ x, -direction),
        start,
        jac=True,
        constraints=constraints[: 1 if gamma else 2],
        tol=1e-10,
    )
    return -found.fun


def history(seed, count, scale=1.0):
    random = np.random.default_rng(seed)
    features = small_problem().features * scale
    items = random.integers(ITEMS, size=count)
    return features, items, random.random(count) < expit(features[items] @ [1.0, -1.0, 0.5])


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("prior_scale", [0.5, 1.0])
def test_the_set_rests_on_a_bound_just_below_the_evidence(case, prior_scale):
    items, states = CASES[case]
    grid = reference.Quadrature(FEATURES[:0], states[:0], prior_scale)
    likelihood = log_expit(grid.theta @ FEATURES[items].T * np.where(states, 1, -1)).sum(axis=1)
    evidence = logsumexp(likelihood, b=grid.weights)
    fit = fitted(bo.Laplace(prior_scale=prior_scale), FEATURES, items, states)
    direction = -FEATURES[:1]  # the answers bound the first logit from below, even if separable
    exact, loose = (
        largest(direction[0], FEATURES[items], states, np.log(10) - bound, 50)
        for bound in (evidence, evidence - 1)
    )
    assert exact < upper(fit, direction, 0.9).item() < loose


@pytest.mark.parametrize("count", [1, 2, 8, 30, 400])
@pytest.mark.parametrize("scale", [1.0, 5.0])
@pytest.mark.parametrize("radius", [None, 2.0])
def test_the_bound_is_never_short_and_is_tight_with_enough_data(count, scale, radius):
    features, items, states = history(count, count, scale)
    fit = fitted(bo.Laplace(), features, items, states)
    directions = np.concatenate([features, -features])
    ours = upper(fit, directions, 0.9, radius)[::4]
    limit = np.log(10) - elbo_of(features[items], states)
    exact = np.array(
        [largest(a, features[items], states, limit, radius or 50) for a in directions[::4]]
    )
    assert (ours >= exact - 1e-5).all()
    if count == 400 and radius:
        for a, bound in zip(directions[::4], ours, strict=True):
            ends = [largest(a, features[items], states, limit, radius, g) for g in (1, 3, 10)]
            ends += [largest(a, features[items], states, limit, 50), radius * np.linalg.norm(a)]
            assert bound == pytest.approx(min(ends), abs=1e-3)
    elif count == 400:
        np.testing.assert_allclose(ours, exact, atol=1e-5)


def test_only_items_in_the_span_of_those_seen_are_bounded():
    features = small_problem().features.copy()
    features[1], features[2] = -2 * features[0], 0
    states = np.arange(20) < 14
    fit, elbo = (
        fitted(bo.Laplace(), features, [0] * 20, states),
        elbo_of(features[[0] * 20], states),
    )
    ours = upper(fit, np.concatenate([features, -features]), 0.95)
    exact = [largest(a, features[[0] * 20], states, np.log(20) - elbo, 50) for a in features[:2]]
    np.testing.assert_allclose(ours[:3], [*exact, 0], atol=1e-5)
    assert np.isinf(ours[3:ITEMS]).all()


def test_the_set_holds_a_fixed_theta_at_every_episode_of_an_adaptive_history():
    problem, deltas = small_problem(), (1.0, 0.5, 0.2)
    data, theta = run(problem, bo.Thompson(), 30, 60), problem.states.theta
    picks, answers = data["item"].values, data["state"].values
    left = np.zeros((len(deltas), 60), bool)
    for r, t in np.ndindex(60, 30):
        items, states = picks[r, : t + 1].ravel(), answers[r, : t + 1].ravel()
        fit = fitted(bo.Laplace(), problem.features, items, states)
        # The set is a level set of the loss, so theta is outside exactly if it is outside along
        # the loss's gradient there.
        normal = loss(theta, problem.features[items], states)[1]
        directions = np.tile(normal / np.linalg.norm(normal), (2 * ITEMS, 1))
        for place, delta in enumerate(deltas):
            if upper(fit, directions, 1 - delta)[0] >= directions[0] @ theta:
                break  # the later sets are larger
            left[place, r] = True
    assert (left.mean(axis=1) <= deltas).all()
    assert left[0].any(), "the set is too loose for this test to mean anything"


def test_the_policy_picks_by_the_upper_end():
    problem = small_problem()
    data = run(problem, bo.MixtureUCB(0.8), 60).sel(run=0)
    items, states = data["item"].values, data["state"].values
    for t in (39, 59):
        past, answers = items[:t].ravel(), states[:t].ravel()
        limit = np.log(5) - elbo_of(problem.features[past], answers)
        index = expit(
            [largest(a, problem.features[past], answers, limit, 50) for a in problem.features]
        )
        for k in range(3):
            scores = reference.scores(problem.objective, items[t, :k], states[t, :k], index)
            assert scores[items[t, k]] == pytest.approx(scores.max(), abs=1e-4)
