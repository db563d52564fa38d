import numpy as np
import pytest
from scipy import integrate, optimize, stats

import bayes_oasm as bo
from tests import reference
from tests.problems import radius, run, small_problem

pytestmark = pytest.mark.slow

CURVES = {"logistic": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", CURVES)
def test_each_link_is_its_distribution(name):
    link, curve = bo.Ridge(link=name).glm.link, CURVES[name]
    points = np.array([-30, -4, -0.5, 0, 1.38, 1.39, 2.5, 6, 30.0])
    np.testing.assert_allclose(link.mean(points), curve.cdf(points))
    np.testing.assert_allclose(link.slope(points), curve.pdf(points))
    np.testing.assert_allclose(link.residual(points, 5, 2), 5 * curve.cdf(points) - 2)
    rises = [integrate.quad(lambda x: 5 * curve.cdf(x) - 2, 0, end)[0] for end in points]
    np.testing.assert_allclose(link.loss(points, 5, 2) - link.loss(0.0, 5, 2), rises, atol=1e-9)
    assert link.lipschitz == pytest.approx(curve.pdf(np.linspace(-1, 1, 201)).max())


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", ["probit", "cloglog"])
def test_equation_21_takes_the_links_constants(name):
    problem, curve = small_problem(), CURVES[name]
    own, logistic = (
        radius(bo.LinOASM("theory", norm_bound=1.5, link=link), problem, 9, 4, 2)
        for link in (name, "logistic")
    )
    reach = np.linspace(-1.5, 1.5, 1001) * np.linalg.norm(problem.features, axis=1).max()
    slopes = [c.pdf(0) / c.pdf(reach).min() for c in (curve, stats.logistic)]
    assert own / logistic == pytest.approx(slopes[0] / slopes[1])


@pytest.mark.parametrize(("name", "bound"), [("probit", None), ("cloglog", 0.5)])
def test_the_estimate_solves_equations_15_and_17(name, bound):
    problem, curve = small_problem(), CURVES[name]
    data = run(problem, bo.LinOASM(link=name, norm_bound=bound), 40).sel(run=0)
    items, states = data["item"].values, data["state"].values[:-1].ravel()
    seen = problem.features[items[:-1].ravel()]

    def score(theta):
        return (curve.cdf(seen @ theta) - states) @ seen + theta

    theta = optimize.root(score, np.zeros(3), tol=1e-12).x
    if bound:
        assert np.linalg.norm(theta) > bound
        inverse = np.linalg.inv(reference.gram(seen, 1))
        ball = {"type": "ineq", "fun": lambda x: bound**2 - x @ x}
        loss = lambda x: score(x) @ inverse @ score(x)  # noqa: E731
        theta = optimize.minimize(loss, np.zeros(3), constraints=ball, tol=1e-12).x
    expected = curve.cdf(problem.features[items[-1]] @ theta)
    np.testing.assert_allclose(data["predicted"][-1], expected, atol=1e-5)
