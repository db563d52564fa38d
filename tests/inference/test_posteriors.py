"""Laplace and NUTS against the exact posterior. Tolerances are four Monte Carlo errors."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from bayes_oasm._indices.step import Step
from bayes_oasm._inference.rows import Block, Rows
from bayes_oasm._results.posterior import _sample
from numpyro.infer.util import log_density
from scipy import stats
from scipy.special import expit, logit

import bayes_oasm as bo
from bayes_oasm._base import compile as compiled
from bayes_oasm._base.compile import call
from bayes_oasm._base.random import RunKeys
from bayes_oasm._inference import model, refit
from bayes_oasm._inference.model import GLM
from bayes_oasm._inference.numpyro_model import Declared
from models.logistic import logistic
from tests import reference
from tests.inference.cases import CASES, FEATURES
from tests.problems import stage

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("x64")]
every_case = pytest.mark.parametrize("case", CASES)
PROBLEM = bo.Problem(FEATURES, bo.Coverage(np.eye(6)), 3, bo.PriorStates())


def exact(case):
    items, states = CASES[case]
    return reference.Quadrature(FEATURES[items], states)


def laplace_moments(case):
    items, states = CASES[case]
    mode = reference.mle(FEATURES[items], states)
    covariance = np.linalg.inv(reference.hessian(mode, FEATURES[items], 1.0))
    return FEATURES @ mode, np.sqrt(np.diag(FEATURES @ covariance @ FEATURES.T))


def worst_error(logits, case):
    """The largest error of the logits' first three moments, in standard errors over chains."""
    grid = exact(case)
    mean, std = grid.logit_moments(FEATURES)
    errors = []
    for power in (1, 2, 3):
        chains = (((logits - mean) / std) ** power).mean(axis=1)
        truth = grid.expect(((grid.theta @ FEATURES.T - mean) / std) ** power)
        errors.append((chains.mean(axis=0) - truth) / stats.sem(chains))
    return np.abs(errors).max()


@pytest.mark.parametrize("theta", [np.zeros(3), np.array([0.3, -2.0, 9.0])])
@pytest.mark.parametrize("own", [False, True])
def test_density_matches_numpy_and_the_stand_alone_model(theta, own):
    random = np.random.default_rng(0)
    features, items = random.normal(size=(900, 3)), random.integers(900, size=1200)
    states, seen = random.random(1200) < 0.3, features[items]
    density = Declared.of(partial(logistic, prior_scale=2.0), features) if own else GLM(2.0)
    rows = Rows.of(features, items, states)
    value, gradient, hessian = call(type(density).expansion, density, theta, rows)

    def joint():
        logits = logistic(seen, items, 900, prior_scale=2.0)
        numpyro.sample("state", dist.Bernoulli(logits=logits), obs=states)

    assert value == pytest.approx(-log_density(joint, (), {}, {"theta": theta})[0])
    np.testing.assert_allclose(gradient, reference.h(theta, seen, 0.25) - states @ seen)
    np.testing.assert_allclose(hessian, reference.hessian(theta, seen, 0.25))
    np.testing.assert_allclose(jax.grad(density.potential(rows))(theta), gradient)


@every_case
def test_laplace_has_the_exact_mode_and_curvature(case):
    items, states = CASES[case]
    fit, status = call(refit.fit_afresh, GLM(1.0), Rows.of(FEATURES, items, states))
    mode, grid = reference.mle(FEATURES[items], states), exact(case)
    assert status == 0
    np.testing.assert_allclose(fit.mode, grid.theta[grid.weights.argmax()], atol=0.05)
    np.testing.assert_allclose(fit.mode, mode, rtol=1e-9)
    precision = np.linalg.inv(fit.root.T @ fit.root)
    np.testing.assert_allclose(precision, reference.hessian(mode, FEATURES[items], 1), rtol=1e-6)


@every_case
def test_nuts_matches_quadrature_where_laplace_does_not(case):
    def logits(using):
        draws = _sample(
            GLM(1.0), Rows.of(FEATURES, *CASES[case]), using, 40, 500, jax.random.key(0)
        )
        return draws.points @ FEATURES.T

    assert worst_error(logits(bo.NUTS()), case) < 4
    assert worst_error(logits(bo.Laplace()), case) > 10


def test_both_posteriors_follow_the_one_declaration(monkeypatch):
    def shifted(features, item, n_items, *, prior_scale):
        return features @ numpyro.sample("theta", dist.Normal(jnp.full(2, 5.0), 0.1).to_event(1))

    monkeypatch.setattr(model, "logistic", shifted)
    monkeypatch.setattr(compiled, "_BUILT_IN", compiled._Recent())
    for using in (bo.Laplace(), bo.NUTS()):
        theta = _sample(GLM(1.0), Rows.of(FEATURES), using, 2, 500, jax.random.key(0)).points
        assert theta.mean() == pytest.approx(5, abs=0.02)
        assert theta.std() == pytest.approx(0.1, abs=0.02)


def indices_in_the_loop(learner, items, states, keys):
    """Feed episodes to a policy's own inference, and return its index and logits at the end."""

    def episode(carry, inputs):
        (rows, state), (number, items, states) = carry, inputs
        rows = rows.add(Block.of(jnp.asarray(FEATURES)[items], items, states))
        state, report = learner.inference.update(state, rows, keys.episode(number, 1).inference)
        return (rows, state), report.divergences

    start, numbers = (Rows.of(FEATURES), learner.inference.start(2)), jnp.arange(len(items))
    (rows, state), divergences = jax.lax.scan(episode, start, (numbers, items, states))
    belief = learner.inference.belief(state, FEATURES.T, rows)
    step = Step(jnp.array(19), 1, 1, None, None, None, keys.episode(99, 1).episode)
    return learner.index(belief, step), belief._logit_moments(), divergences.sum()


def many_runs(learner, items, states, runs):
    return jax.lax.map(
        lambda r: indices_in_the_loop(learner, items, states, RunKeys.of(0, r)), runs
    )


def replicate(policy, case, runs):
    items, states = (values.reshape(-1, 1) for values in CASES[case])
    arguments = policy._learner(stage(PROBLEM, 20)), items.astype(np.int32), states, np.arange(runs)
    index, moments, divergences = jax.device_get(call(many_runs, *arguments))
    assert divergences.sum() == 0
    return logit(index), moments


@every_case
def test_thompson_draws_in_the_loop_are_the_posterior(case):
    nuts, _ = replicate(bo.Thompson(bo.NUTS()), case, 3000)
    assert worst_error(nuts[:, None], case) < 4

    laplace, _ = replicate(bo.Thompson(bo.Laplace()), case, 3000)
    assert worst_error(laplace[:, None], case) > 6
    mean, std = laplace_moments(case)
    assert stats.kstest((laplace - mean) / std, "norm").pvalue.min() > 1e-3
    narrow, _ = replicate(bo.Thompson(bo.Laplace(), scale=0.5), case, 3000)
    np.testing.assert_allclose(narrow - mean, (laplace - mean) / 2, atol=1e-6)


@every_case
def test_bayes_ucb_in_the_loop_has_the_posterior_mean_and_spread(case):
    index, (means, stds) = replicate(bo.BayesUCB(bo.NUTS()), case, 40)
    mean, std = exact(case).logit_moments(FEATURES)
    variances = stds**2 + means.var(axis=0)  # a window's spread is about its own mean
    assert (np.abs(means.mean(axis=0) - mean) < 4 * stats.sem(means)).all()
    assert (np.abs(variances.mean(axis=0) - std**2) < 4 * stats.sem(variances)).all()
    assert (np.abs(laplace_moments(case)[0] - mean) > 8 * stats.sem(means)).any()
    np.testing.assert_allclose(expit(index), expit(means + stats.norm.ppf(0.95) * stds))
