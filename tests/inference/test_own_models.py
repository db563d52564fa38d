import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import optimize, stats
from scipy.special import expit, log_expit

import bayes_oasm as bo
from bayes_oasm.observations import Batch
from models.logistic import logistic
from tests import reference
from tests.inference.by_hand import fitted, sampled, started, update
from tests.inference.cases import CASES, FEATURES
from tests.problems import ITEMS, small_problem

pytestmark = pytest.mark.slow


def learned_scale(features, item, n_items):
    """Two latent numbers, so that quadrature is exact. It is NaN on a row of zeros."""
    scale = numpyro.sample("scale", dist.HalfNormal(2.0))
    slope = numpyro.sample("slope", dist.Normal())
    return scale * slope * features[:, 0] / jnp.linalg.norm(features, axis=1)


def effects(features, item, n_items):
    scale = numpyro.sample("scale", dist.HalfNormal(1.0))
    with numpyro.plate("items", n_items):
        effect = numpyro.sample("effect", dist.Normal())
    return logistic(features, item, n_items) + scale * effect[item]


def log_joint(log_scale, slope, features, states):
    signed = features[:, 0] / np.linalg.norm(features, axis=1) * np.where(states, 1, -1)
    prior = stats.halfnorm(0, 2).logpdf(np.exp(log_scale)) + log_scale + stats.norm.logpdf(slope)
    return prior + log_expit(np.multiply.outer(np.exp(log_scale) * slope, signed)).sum(axis=-1)


def exact_product(features, states):
    """The posterior mean and standard deviation of scale * slope."""
    log_scale, slope = np.meshgrid(np.linspace(-7, 2.5, 191), np.linspace(-5, 5, 201))
    weights, product = (
        np.exp(log_joint(log_scale, slope, features, states)),
        np.exp(log_scale) * slope,
    )
    mean = np.average(product, weights=weights)
    return mean, np.average((product - mean) ** 2, weights=weights) ** 0.5


@pytest.mark.usefixtures("x64")
def test_a_constrained_site_is_fitted_with_its_jacobian_across_blocks():
    random = np.random.default_rng(0)
    features = random.normal(size=(700, 2))
    states = random.random(700) < expit(features[:, 0])
    laplace, fit, _ = fitted(bo.Laplace(model=learned_scale), features, np.arange(700), states)
    found = optimize.minimize(lambda x: -log_joint(*x, features, states), [0, 1], tol=1e-6)
    assert not laplace.prepared_model.can_be_whitened
    np.testing.assert_allclose(fit.mode, found.x, atol=1e-4)


@jax.jit
def chains(inference, first, nothing, items, states, keys):
    def run(key):
        def episode(carry, inputs):
            (state, observations), (item, hit, key) = carry, inputs
            batch = Batch.from_picks(jnp.asarray(FEATURES)[item], item, hit)
            observations = observations.add(batch)
            return (inference.update(state, observations, key)[0], observations), None

        inputs = items, states, jax.random.split(key, len(items))
        (state, observations), _ = jax.lax.scan(episode, (first, nothing), inputs)
        belief = inference.belief(state, FEATURES, observations)
        return jax.scipy.special.logit(belief.draw(key)[0])

    return jax.lax.map(run, keys)


@pytest.mark.usefixtures("x64")
def test_the_adaptive_chain_draws_from_the_exact_posterior():
    items, states = np.arange(12, dtype=np.int32) % 6, np.arange(12) % 6 < 3
    start = started(bo.NUTS(model=learned_scale), FEATURES)
    keys = jax.random.split(jax.random.key(0), 150)
    logits = np.asarray(chains(*start, items[:, None], states[:, None], keys))
    products = logits * np.linalg.norm(FEATURES[0]) / FEATURES[0, 0]
    mean, std = exact_product(FEATURES[items], states)
    assert products.mean() == pytest.approx(mean, abs=4 * std / 150**0.5)
    assert products.std() == pytest.approx(std, rel=0.3)


@pytest.mark.usefixtures("x64")
def test_svi_finds_the_best_gaussian_where_laplace_is_off():
    items, states = CASES[next(iter(CASES))]
    signed = FEATURES[items] * np.where(states, 1, -1)[:, None]
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)

    def loss(x):
        factor = np.array([[np.exp(x[2]), 0], [x[4], np.exp(x[3])]])
        logits = signed @ x[:2] + nodes[:, None] * np.linalg.norm(signed @ factor, axis=1)
        likelihood = np.average(log_expit(logits).sum(axis=1), weights=weights)
        return (x[:2] @ x[:2] + (factor**2).sum()) / 2 - x[2] - x[3] - likelihood

    best = optimize.minimize(loss, np.zeros(5)).x
    (theta,) = sampled(bo.SVI(), FEATURES, items, states, 1, 100_000)
    np.testing.assert_allclose(theta.mean(axis=0), best[:2], atol=0.02)
    np.testing.assert_allclose(theta[:, 0].std(), np.exp(best[2]), rtol=0.03)
    assert np.abs(reference.mle(FEATURES[items], states) - best[:2]).max() > 0.04


def flat(features, item, n_items):
    both = numpyro.sample("both", dist.ImproperUniform(dist.constraints.real, (), (2,)))
    return both.sum() * features[:, 0]


def bilinear(features, item, n_items):
    left, right = (numpyro.sample(name, dist.Normal()) for name in ("left", "right"))
    return left * right * jnp.ones(len(features))


@pytest.mark.usefixtures("x64")
def test_a_saddle_is_left_and_a_flat_direction_is_reported(results):
    answers = FEATURES, [0] * 30, [1] * 30
    laplace, _, observations = started(bo.Laplace(model=bilinear), *answers)
    at_the_saddle = bo.Gaussian(np.zeros(2), np.eye(2))
    fit, info = update(laplace, at_the_saddle, observations)
    assert info.status == 0
    np.testing.assert_allclose(np.abs(fit.mode), np.log(29) ** 0.5, atol=1e-6)

    fit, info = update(*started(bo.Laplace(model=flat), *answers))
    assert info.status == 2  # the Hessian was not positive definite
    assert np.linalg.det(fit.root) > 0.5
    with pytest.raises(ValueError, match=r"not positive definite.*flat direction"):
        results.posterior("ts", using=bo.Laplace(model=flat))


@pytest.fixture(scope="module")
def hierarchical():
    policies = {"it": bo.BayesUCB(bo.Laplace(model=effects))}
    with pytest.warns(bo.NumericalWarning, match="it: the Laplace fit misses the posterior"):
        return bo.compare(small_problem(labelled=True), policies, 12, 2, progress=False), policies


@pytest.mark.filterwarnings("ignore:posterior.*diverged")
def test_the_posterior_has_every_site_on_its_own_scale(hierarchical):
    results, _ = hierarchical
    with pytest.warns(bo.NumericalWarning, match="posterior: the Laplace fit misses"):
        gaussian = results.posterior("it", chains=1, draws=200).posterior
    draws = results.posterior("it", using=bo.NUTS(model=effects), chains=1, draws=200).posterior
    assert 0 < draws["scale"].min() < draws["scale"].median() < gaussian["scale"].median() / 2
    assert draws["effect"].dims == ("chain", "draw", "candidate")
    logits = draws["theta"] @ results.data["features"] + draws["scale"] * draws["effect"]
    np.testing.assert_allclose(draws["chance"], expit(logits))


def test_results_open_without_the_code_and_refit_with_it(hierarchical, tmp_path):
    results, policies = hierarchical
    results.save(tmp_path / "r.nc")
    bare = bo.load(tmp_path / "r.nc")
    assert bare.summary().equals(results.summary())
    assert bare.settings["policies"]["it"]["inference"]["model"] == {"function": "effects"}
    for refit_it in (lambda: bare.posterior("it"), lambda: bo.calibrate(bare)):
        with pytest.raises(ValueError, match=r"needs your 'effects'.*bo.load"):
            refit_it()
    with pytest.raises(ValueError, match="not the policy that was saved"):
        bo.load(tmp_path / "r.nc", policies={"it": bo.BayesUCB(bo.Laplace(model=flat))})

    loaded = bo.load(tmp_path / "r.nc", policies=policies)
    table = bo.calibrate(loaded, methods=["laplace", "mcmc"], episodes=12, progress=False).table()
    laplace, mcmc = table.itertuples()
    assert "Laplace misses the posterior" in laplace.flag
    assert laplace.width > 1.2 * mcmc.width
    assert mcmc.coverage > 0.8
    assert laplace.checked == "at the listed episodes only"


def site(name, distribution):
    return lambda features, item, n_items: numpyro.sample(name, distribution) * features[:, 0]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (site("switch", dist.Bernoulli(0.5)), "discrete latent site 'switch'"),
        (lambda x, item, n: x[:, 0], "no latent site"),
        (lambda x, item, n: numpyro.param("w", 1.0) * x[:, 0], "param site 'w'"),
        (
            lambda x, item, n: logistic(x, item, n)[:, None],
            rf"shape \({ITEMS},\), but.*\({ITEMS}, 1\)",
        ),
        (
            lambda x, item, n: numpyro.sample("e", dist.Normal().expand([len(x)])),
            "sizes the site 'e'",
        ),
        (lambda x, item, n: logistic(x - x.mean(axis=0), item, n), "depend on the other rows"),
        (lambda x, item, n: jnp.log(logistic(x, item, n)), "NaN or infinite"),
        (lambda x, item, n: np.exp(logistic(x, item, n)), "line .*hands NumPy"),
    ],
)
def test_a_bad_model_is_explained(model, message):
    with pytest.raises(ValueError, match=f"the model .*{message}"):
        bo.compare(small_problem(), {"it": bo.Thompson(bo.NUTS(model=model))}, progress=False)
