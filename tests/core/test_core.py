import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from bayes_oasm._base.jaxpr import hoist
from bayes_oasm._base.linalg import norms, whitener
from bayes_oasm._base.random import normal, uniform_at

pytestmark = pytest.mark.usefixtures("x64")


def test_uniforms_are_splitmix64():
    key = jax.random.wrap_key_data(jnp.array([0, 1234567], dtype=jnp.uint32))
    known = [6457827717110365317, 3203168211198807973, 9817491932198370423]  # its test vector
    np.testing.assert_allclose(uniform_at(key, jnp.arange(3)), np.array(known) / 2**64, atol=1e-15)


def test_normals_are_standard():
    assert stats.kstest(np.asarray(normal(jax.random.key(0), 20000)), "norm").pvalue > 1e-3


def test_hoisting_keeps_the_value_and_leaves_only_the_varying_work():
    def total(fixed, picks):
        rest = hoist(lambda pick: jnp.sin(fixed) * pick[0] + 2.0, (picks[0], picks[0]))
        assert "sin" not in str(jax.make_jaxpr(rest)((picks[0], picks[0])))
        constant = hoist(lambda pick: jnp.cos(fixed), picks[0])
        return jax.lax.map(lambda pick: rest((pick, pick)) + constant(pick), picks)

    fixed, picks = np.arange(3.0), np.arange(4.0)
    expected = np.sin(fixed) * picks[:, None] + 2 + np.cos(fixed)
    np.testing.assert_allclose(jax.jit(total)(fixed, picks), expected)


def test_whitener_inverts_a_badly_scaled_matrix():
    matrix = np.array([[2e20, 1e10], [1e10, 1.0]])
    root = whitener(jnp.asarray(matrix))
    np.testing.assert_allclose(root @ matrix @ root.T, np.eye(2), atol=1e-12)


@pytest.mark.parametrize(
    "matrix", [[[1, 2], [2, 1]], [[np.inf, 0], [0, 1]], np.full((2, 2), 3e15) + np.eye(2)]
)
def test_whitener_never_turns_a_bad_matrix_into_zero_variance(matrix):
    assert np.isnan(whitener(jnp.array(matrix, dtype=float))).all()


def test_norms_in_blocks_are_those_of_numpy():
    random = np.random.default_rng(0)
    matrix, columns = random.normal(size=(3, 3)), random.normal(size=(3, 4321))
    np.testing.assert_allclose(norms(matrix, columns), np.linalg.norm(matrix @ columns, axis=0))
