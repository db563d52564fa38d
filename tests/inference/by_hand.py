"""An inference driven without `compare`. Tests that do so need the fixture `x64`."""

import jax

import bayes_oasm as bo


@jax.jit
def update(inference, state, observations):
    return inference.update(state, observations, jax.random.key(0))


def started(inference, features, items=(), hits=()):
    """Return the prepared inference, its first state, and these answers as observations."""
    inference = inference.prepare(setup := bo.Setup(features, 1))
    state = inference.init(setup, jax.random.key(0))
    return inference, state, bo.Observations.from_answers(features, items, hits)


def fitted(inference, features, items, hits):
    """Return the same with the state after an update, which must not fail."""
    inference, state, observations = started(inference, features, items, hits)
    state, info = update(inference, state, observations)
    assert info.status == 0
    return inference, state, observations


def sampled(inference, features, items, hits, chains, draws):
    """Return the inference's draws of its parameters, of shape (chains, draws, size)."""
    inference, _, observations = started(inference, features, items, hits)
    given = jax.device_put(observations), bo.Setup(features, 1), jax.random.key(0)
    return inference.sample(*given, chains, draws)[0]


def gaussian_belief(features, mode, root):
    observations = bo.Observations.from_answers(features)
    return bo.GaussianBelief(features, observations, bo.Gaussian(mode, root))
