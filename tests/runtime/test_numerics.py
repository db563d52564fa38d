"""The random numbers and the linear algebra behind a Gaussian belief."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, log_expit, logit

import bayes_oasm as bo
from tests.inference.by_hand import gaussian_belief

pytestmark = pytest.mark.usefixtures("x64")


def standard(size):
    """The belief in which the items' logits are independent and standard normal."""
    return gaussian_belief(np.eye(size), np.zeros(size), np.eye(size))


def test_draws_come_from_splitmix64():
    key = jax.random.wrap_key_data(jnp.array([0, 1234567], dtype=jnp.uint32))
    known = [6457827717110365317, 3203168211198807973, 9817491932198370423]  # its test vector
    expected = expit(stats.norm.ppf(np.array(known) / 2**64))
    np.testing.assert_allclose(jax.jit(standard(3).draw)(key), expected, rtol=0, atol=1e-15)


def test_normals_are_standard():
    draws = jax.jit(jax.vmap(standard(200).draw))(jax.random.split(jax.random.key(0), 100))
    assert stats.kstest(logit(np.ravel(draws)), "norm").pvalue > 1e-3


def test_a_badly_scaled_precision_is_inverted():
    matrix = np.array([[2e20, 1e10], [1e10, 1.0]])
    root = bo.Gaussian.from_precision(np.zeros(2), jnp.asarray(matrix)).root
    np.testing.assert_allclose(root @ matrix @ root.T, np.eye(2), atol=1e-12)


@pytest.mark.parametrize(
    "matrix", [[[1, 2], [2, 1]], [[np.inf, 0], [0, 1]], np.full((2, 2), 3e15) + np.eye(2)]
)
def test_a_bad_precision_never_turns_into_zero_variance(matrix):
    gaussian = bo.Gaussian.from_precision(np.zeros(2), jnp.array(matrix, dtype=float))
    assert np.isnan(gaussian.root).all()


def test_the_spreads_of_thousands_of_items_are_those_of_numpy():
    random = np.random.default_rng(0)
    root, features = random.normal(size=(3, 3)), random.normal(size=(4321, 3))
    below = jax.jit(gaussian_belief(features, np.zeros(3), root).quantile)(stats.norm.cdf(-1))
    np.testing.assert_allclose(-logit(np.asarray(below)), np.linalg.norm(features @ root.T, axis=1))


@pytest.mark.parametrize("size", [1, 5, 24, 25])
def test_a_precision_of_any_size_is_inverted(size):
    factor = np.random.default_rng(size).normal(size=(size, 2 * size))
    root = bo.Gaussian.from_precision(np.zeros(size), jnp.asarray(factor @ factor.T)).root
    expected = np.linalg.inv(np.linalg.cholesky(factor @ factor.T))
    np.testing.assert_allclose(root, expected, atol=1e-13)


def test_the_likelihood_is_right_to_rounding_at_any_logit():
    answers = jax.device_put(bo.Observations.from_answers(np.ones((1, 1)), [0], [1]))
    density = jax.jit(jax.vmap(bo.Laplace(prior_scale=1e9).log_density(answers)))
    logits = np.linspace(-40, 40, 801)
    found = np.asarray(density(logits[:, None]))
    np.testing.assert_allclose(found - found[400], log_expit(logits) + np.log(2), atol=2e-14)
