"""One history of answers, its fit by SciPy, and a variant's index given that history."""

from types import SimpleNamespace

import jax
import numpy as np
from scipy.special import expit

import bayes_oasm as bo
from tests import reference
from tests.problems import BUDGET, ITEMS, small_problem

X = small_problem().features
SEEN = np.random.default_rng(0).integers(0, ITEMS - 5, 200)
STATES = np.random.default_rng(1).random(200) < expit(X[SEEN] @ [2.0, -2.0, 1.0])
PULLS, WINS = (np.bincount(SEEN, x, ITEMS) for x in (np.ones(200), STATES))
PENALTY = 4.0  # not the default, so that a variant which ignores it fails
THETA = reference.mle(X[SEEN], STATES, PENALTY)
HESSIAN = reference.hessian(THETA, X[SEEN], PENALTY)
EPISODE, PICK = 7, 2


def indices(policy, count=1, features=X, seen=SEEN, states=STATES, **step):
    """Return the index for so many keys of the episode and of the pick, (count, items)."""
    inference, setup = policy.inference, bo.Setup(features, BUDGET)
    answers = bo.Observations.from_answers(features, seen, states)
    start, index = inference.init(setup, None), policy.make_index(setup, range(1, 9))

    def all_of(answers, keys):
        state = inference.update(start, answers, keys[0, 0])
        belief = inference.belief(state and state[0], jax.numpy.asarray(features), answers)

        def one(pair):
            given = {"episode_key": pair[0], "key": pair[1]} | step
            now = SimpleNamespace(episode=EPISODE, pick=PICK, budget=BUDGET, weight=1.0, **given)
            return index(None, belief, now) if isinstance(index, bo.Index) else index(belief, now)

        return jax.lax.map(one, keys)

    return np.asarray(jax.jit(all_of)(answers, jax.random.split(jax.random.key(0), (count, 2))))
