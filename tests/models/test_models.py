"""The stand-alone models: their densities against SciPy's, and two from end to end."""

from functools import partial

import jax
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import optimize, special, stats

import bayes_oasm as bo
from models.heavy_tailed import heavy_tailed
from models.hierarchical import hierarchical
from models.horseshoe import horseshoe
from models.learned_scale import learned_scale
from models.logistic import logistic
from models.probit import probit
from models.random_effects import random_effects
from tests.problems import ITEMS, SIZE, run, small_problem

pytestmark = pytest.mark.slow

RANDOM = np.random.default_rng(0)
X, ITEM = RANDOM.normal(size=(5, SIZE)), np.array([3, 0, 3, 6, 1])
THETA, LOCAL, UNITS = RANDOM.normal(size=SIZE), np.array([0.1, 2.0, 300.0]), RANDOM.normal(size=7)
normal = stats.norm.logpdf


def horseshoe_theta(tau, slab):
    """Piironen and Vehtari's own form of it."""
    return THETA * tau * np.sqrt(slab * LOCAL**2 / (slab + tau**2 * LOCAL**2))


# A model, values of its latent sites, their log prior, and the rows' chances.
CASES = {
    "logistic": (
        partial(logistic, prior_scale=2.0),
        {"theta": THETA},
        normal(THETA, scale=2).sum(),
        special.expit(X @ THETA),
    ),
    "probit": (
        partial(probit, prior_scale=2.0),
        {"theta": THETA},
        normal(THETA, scale=2).sum(),
        stats.norm.cdf(X @ THETA),
    ),
    "heavy_tailed": (
        partial(heavy_tailed, prior_scale=2.0, df=3.0),
        {"theta": THETA},
        stats.t.logpdf(THETA, 3, scale=2).sum(),
        special.expit(X @ THETA),
    ),
    "learned_scale": (
        learned_scale,
        {"scale": 0.7, "unit": THETA},
        stats.halfnorm.logpdf(0.7, scale=2) + normal(THETA).sum(),
        special.expit(0.7 * X @ THETA),
    ),
    "horseshoe": (
        partial(horseshoe, slab_scale=3.0, slab_df=5.0),
        {"tau": 0.3, "local": LOCAL, "slab": 2.5, "unit": THETA},
        stats.halfcauchy.logpdf(0.3, scale=0.1)
        + stats.halfcauchy.logpdf(LOCAL).sum()
        + stats.invgamma.logpdf(2.5, 2.5, scale=22.5)
        + normal(THETA).sum(),
        special.expit(X @ horseshoe_theta(0.3, 2.5)),
    ),
    "random_effects": (
        random_effects,
        {"theta": THETA, "scale": 0.4, "unit": UNITS},
        normal(THETA).sum() + stats.halfnorm.logpdf(0.4) + normal(UNITS).sum(),
        special.expit(X @ THETA + 0.4 * UNITS[ITEM]),
    ),
    "fixed_scale": (
        partial(random_effects, prior_scale=2.0, effect_scale=0.5),
        {"theta": THETA, "unit": UNITS},
        normal(THETA, scale=2).sum() + normal(UNITS).sum(),
        special.expit(X @ THETA + 0.5 * UNITS[ITEM]),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_density_and_chances_are_scipys(name, x64):
    model, values, log_prior, chances = CASES[name]

    @jax.jit
    def evaluate(values):
        logits = handlers.substitute(model, values)(X, ITEM, len(UNITS))
        density, sites = log_density(model, (X, ITEM, len(UNITS)), {}, values)
        return density, logits, sites["theta"]["value"]

    density, logits, theta = evaluate(values)
    assert theta.shape == (SIZE,)  # which `belief.theta` needs
    assert float(density) == pytest.approx(log_prior, abs=1e-6)
    np.testing.assert_allclose(special.expit(np.asarray(logits)), chances, rtol=1e-9)


def test_the_hierarchical_model_is_its_formula(x64):
    catalogue = small_problem().features[: len(UNITS)]
    design, random = bo.Hierarchical(rank=2).design(catalogue), np.random.default_rng(1)
    unit, own = random.uniform(0.5, 2, (3, 4)), random.normal(size=(len(UNITS), 3))
    theta, w = random.normal(size=len(design.block)), random.normal(size=(2, design.typed))
    values = {"unit_scale": unit, "unit_theta": theta, "unit_w": w, "unit_own": own}
    model, rows = partial(hierarchical, catalogue=catalogue, rank=2), (X, ITEM, len(UNITS))
    log_prior = np.log(2 * stats.t.pdf(unit, 3)).sum()
    log_prior += sum(normal(x).sum() for x in (theta, w, own))
    assert float(log_density(model, rows, {}, values)[0]) == pytest.approx(log_prior)

    scales = unit * design.scales
    expected = (own * scales[:, 3]) @ np.vstack([np.ones(len(design.cloud)), design.cloud.T])
    for column, block in enumerate(design.block):
        weight = scales[0, block] * theta[column]
        if column < design.typed:
            weight = weight + design.cloud @ (scales[1:, block] * w[:, column])
        expected += design.basis[:, column, None] * weight
    np.testing.assert_allclose(handlers.substitute(model, values)(*rows), expected[ITEM])


def test_probit_and_its_slope_stay_right_in_the_tails(x64):
    scores = np.array([-300.0, -40, -9, 0, 9, 40, 300])

    def logits(scores):
        return handlers.substitute(probit, {"theta": np.ones(1)})(scores[:, None], None, 0)

    value, slope = jax.jit(lambda at: jax.jvp(logits, (at,), (np.ones(7),)))(scores)
    below, above = special.log_ndtr(scores), special.log_ndtr(-scores)
    np.testing.assert_allclose(value, below - above, rtol=1e-8)
    np.testing.assert_allclose(slope, np.exp(normal(scores) - below - above), rtol=1e-6)


def test_laplace_with_probit_is_centred_on_scipys_mode(results):
    fit = results.posterior("ts", using=bo.Laplace(model=probit), chains=1, draws=2000)
    data = results.data.sel(policy="ts", run=0)
    seen = data["features"].values[data["item"].values.ravel()]
    signed = np.where(data["state"].values.reshape(-1, 1), seen, -seen)
    mode = optimize.minimize(
        lambda theta: theta @ theta / 2 - special.log_ndtr(signed @ theta).sum(), np.zeros(SIZE)
    ).x
    draws = fit.posterior["theta"].values[0]
    assert (np.abs(draws.mean(0) - mode) < 4 * draws.std(0) / np.sqrt(len(draws))).all()


@pytest.mark.filterwarnings("ignore:.*diverged")
def test_random_effects_learn_what_the_features_cannot_tell():
    random = np.random.default_rng(1)
    chances = np.where(random.random(ITEMS) < 0.25, 0.9, 0.1)
    problem = small_problem(states=bo.PopulationStates(random.random((500, ITEMS)) < chances))
    late = run(problem, bo.Thompson(bo.NUTS(model=random_effects)), 300).sel(
        episode=slice(200, None)
    )
    truth = chances[late["item"].values]
    assert (truth > 0.5).mean() > 0.95
    assert np.abs(late["predicted"].values - truth).mean() < 0.05
