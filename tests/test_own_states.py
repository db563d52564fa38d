"""States of one's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bayes_oasm as bo
from tests.own_parts import Drifting
from tests.problems import ITEMS, run, small_problem


class Switching(bo.States):
    """Even items are sure hits until an episode, and odd ones after it."""

    until: int = 6

    def chances(self, world, user):
        return (jnp.arange(ITEMS) % 2 == 0) == (user.episode <= self.until)


def test_users_follow_the_chances_and_the_oracle_knows_them(tmp_path):
    problem = bo.Problem(small_problem().features, bo.TopK(), 3, Switching())
    results = bo.compare(problem, {"it": bo.OASM()}, 8, 2, progress=False)
    data = results.data
    assert (data["state"] == ((data["item"] % 2 == 0) == (data["episode"] <= 6))).all()
    assert (data["oracle_reward"] == 3).all()
    np.testing.assert_allclose(data["chance"][0], np.tile([0.75, 0.25], ITEMS // 2))
    results.save(tmp_path / "results.nc")
    saved = bo.load(tmp_path / "results.nc").settings["states"]
    assert saved == {"type": "Switching", "own_code": True, "until": 6}


@pytest.mark.slow
def test_each_run_has_its_own_world_and_can_be_calibrated():
    policies = {"a": bo.LinOASM(), "b": bo.LinOASM()}
    results = bo.compare(small_problem(states=Drifting()), policies, 30, 2, progress=False)
    assert np.array_equal(*results.data["state"].values)
    assert np.abs(np.diff(results.data["chance"], axis=0)).mean() > 0.05
    table = bo.calibrate(results, methods="theory", policies="a", progress=False).table()
    assert (table["coverage"] == 1).all()


@pytest.mark.slow
def test_a_subclass_of_built_in_states_does_not_keep_their_truth():
    class Halved(bo.LogisticStates):
        def chances(self, world, user):
            return super().chances(world, user) / 2

    theta = [2.0, -2.0, 1.0]
    whole, half = (
        run(small_problem(states=x(theta)), bo.OASM()) for x in (bo.LogisticStates, Halved)
    )
    np.testing.assert_allclose(half["chance"], whole["chance"] / 2)
    assert "theta" not in half


@pytest.mark.parametrize(
    ("chances", "message"),
    [
        (lambda user: jnp.ones(3), r"a chance for each item, of shape \(40,\)"),
        (lambda user: jnp.full(ITEMS, user.episode / 4), "from 0 to 1.* at episode 5"),
        (lambda user: np.random.default_rng().random(ITEMS), "jax.random"),
        (lambda user: jax.nn.one_hot(int(user.episode), ITEMS), "needs a Python number"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(chances, message):
    kind = type("Mine", (bo.States,), {"chances": lambda self, world, user: chances(user)})
    with pytest.raises(ValueError, match=f"the states 'Mine.chances'.*{message}"):
        run(small_problem(states=kind()), bo.OASM())
