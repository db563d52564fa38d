"""The mixture interval against quadrature and SciPy."""

import jax
import numpy as np
import pytest
from bayes_oasm._inference.refit import fit_afresh
from bayes_oasm._inference.rows import Rows
from scipy import optimize
from scipy.special import expit, log_expit, logsumexp

import bayes_oasm as bo
from bayes_oasm._base.compile import call
from bayes_oasm._inference.mixture import Mixture, evidence_bound
from bayes_oasm._inference.model import GLM
from tests import reference
from tests.inference.cases import CASES, FEATURES
from tests.problems import ITEMS, run, small_problem

pytestmark = pytest.mark.usefixtures("x64")


def fitted(features, items, states, prior_scale=1.0):
    rows = Rows.of(features, items, states)
    fit = jax.device_get(call(fit_afresh, GLM(prior_scale), rows)[0])
    return rows, fit, float(call(evidence_bound, rows, fit, prior_scale))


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
def test_the_elbo_lies_just_below_the_evidence(case, prior_scale):
    items, states = CASES[case]
    grid = reference.Quadrature(FEATURES[:0], states[:0], prior_scale)
    likelihood = log_expit(grid.theta @ FEATURES[items].T * np.where(states, 1, -1)).sum(axis=1)
    evidence = logsumexp(likelihood, b=grid.weights)
    assert evidence - 1 < fitted(FEATURES, items, states, prior_scale)[2] < evidence


@pytest.mark.parametrize("count", [1, 2, 8, 30, 400])
@pytest.mark.parametrize("scale", [1.0, 5.0])
@pytest.mark.parametrize("radius", [None, 2.0])
def test_the_bound_is_never_short_and_is_tight_with_enough_data(count, scale, radius):
    features, items, states = history(count, count, scale)
    rows, fit, elbo = fitted(features, items, states)
    directions = np.concatenate([features, -features])
    ours = np.asarray(call(Mixture.upper, Mixture(1.0, radius), rows, fit, directions.T, 0.9))[::4]
    limit = np.log(10) - elbo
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
    rows, fit, elbo = fitted(features, [0] * 20, states)
    directions = np.concatenate([features, -features]).T
    ours = np.asarray(call(Mixture.upper, Mixture(1.0, None), rows, fit, directions, 0.95))
    exact = [largest(a, features[[0] * 20], states, np.log(20) - elbo, 50) for a in features[:2]]
    np.testing.assert_allclose(ours[:3], [*exact, 0], atol=1e-5)
    assert np.isinf(ours[3:ITEMS]).all()


def test_the_set_holds_a_fixed_theta_at_every_episode_of_an_adaptive_history():
    problem = small_problem()
    data = run(problem, bo.Thompson(), 30, 60)
    margins = np.empty((60, 30))
    for r, t in np.ndindex(margins.shape):
        items, states = (data[name].values[r, : t + 1].ravel() for name in ("item", "state"))
        true_loss = loss(problem.states.theta, problem.features[items], states)[0]
        margins[r, t] = true_loss + fitted(problem.features, items, states)[2]
    for delta in (0.5, 0.2):
        assert (margins.max(axis=1) > np.log(1 / delta)).mean() <= delta
    assert (margins.max(axis=1) > 0).any(), "the set is too loose for this test to mean anything"


def test_the_policy_picks_by_the_upper_end():
    problem = small_problem()
    data = run(problem, bo.MixtureUCB(0.8), 60).sel(run=0)
    items, states = data["item"].values, data["state"].values
    for t in (39, 59):
        past, answers = items[:t].ravel(), states[:t].ravel()
        limit = np.log(5) - fitted(problem.features, past, answers)[2]
        index = expit(
            [largest(a, problem.features[past], answers, limit, 50) for a in problem.features]
        )
        for k in range(3):
            scores = reference.scores(problem.objective, items[t, :k], states[t, :k], index)
            assert scores[items[t, k]] == pytest.approx(scores.max(), abs=1e-4)
