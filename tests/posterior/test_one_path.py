"""A run, its log and an agent that learned that log give the same posterior."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import bayes_oasm as bo
from tests.posterior.logs import log_of
from tests.problems import BUDGET


@pytest.fixture(scope="module")
def posteriors(results):
    """Each of the three ways to a posterior, as a function of `using`."""
    log, features = log_of(results, "ts"), results.data["features"].to_pandas()
    agent = bo.Agent(features, bo.TopK(), BUDGET, bo.Thompson())
    agent.learn(log)
    return [
        lambda using: results.posterior("ts", using=using, chains=1, draws=50),
        lambda using: bo.fit(log, features, using, intercept=False, chains=1, draws=50).posterior(),
        lambda using: agent.posterior(using=using, chains=1, draws=50),
    ]


def shifted(features, item, n_items):
    return features[:, 0] + numpyro.sample("shift", dist.Normal())


@pytest.mark.parametrize("using", [bo.Laplace(), pytest.param(shifted, marks=pytest.mark.slow)])
def test_they_give_the_same_draws(posteriors, using):
    first, *others = (posterior(using) for posterior in posteriors)
    for other in others:
        for group in ("posterior", "log_likelihood", "posterior_predictive", "observed_data"):
            assert list(other[group].data_vars) == list(first[group].data_vars)
            for name, values in first[group].data_vars.items():
                np.testing.assert_allclose(other[group][name], values)
                assert other[group][name].coords.equals(values.coords)


@pytest.mark.parametrize("using", [bo.Ridge(), bo.Laplace, "nuts"])
def test_they_refuse_alike(posteriors, using):
    for posterior in posteriors:
        with pytest.raises(ValueError, match=r"using must be bo\.Laplace\(\), bo\.NUTS\(\)"):
            posterior(using)
