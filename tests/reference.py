"""The paper's mathematics in plain NumPy and SciPy. Nothing here uses the package's own code."""

import numpy as np
from scipy import optimize, stats
from scipy.special import expit, log_expit


def value(objective, items, states):
    """Equation 26."""
    covers = objective.covers.toarray()[list(items)]
    by_any, by_hit = covers.any(axis=0), covers[np.array(states, dtype=bool)].any(axis=0)
    return objective.weights @ (objective.miss * by_any + (1 - objective.miss) * by_hit)


def gains(objective, items, states):
    """Equation 11 for every item, as a hit and as a miss."""
    covers = objective.covers.toarray()
    by_any = covers | covers[list(items)].any(axis=0)
    by_hit = covers[list(items)][np.array(states, dtype=bool)].any(axis=0)
    miss, now = objective.miss, value(objective, items, states)
    return (
        (miss * by_any + (1 - miss) * (covers | by_hit)) @ objective.weights - now,
        (miss * by_any + (1 - miss) * by_hit) @ objective.weights - now,
    )


def scores(objective, items, states, index):
    """Equation 19 with footnote 1."""
    hit, miss = gains(objective, items, states)
    score = miss + index * (hit - miss)
    score[list(items)] = -np.inf
    return score


def h(theta, seen, regularization):
    """Equation 16. `seen` has one row of features per observation."""
    return expit(seen @ theta) @ seen + regularization * theta


def hessian(theta, seen, regularization):
    slope = expit(seen @ theta) * expit(-seen @ theta)
    return (seen.T * slope) @ seen + regularization * np.eye(len(theta))


def mle(seen, states, regularization=1.0):
    """Equation 15."""
    signs = np.where(states, 1.0, -1.0)

    def gradient(theta):
        return regularization * theta - (signs * expit(-signs * (seen @ theta))) @ seen

    theta = optimize.minimize(
        lambda theta: regularization * theta @ theta / 2 - log_expit(signs * (seen @ theta)).sum(),
        np.zeros(seen.shape[1]),
        jac=gradient,
        hess=lambda theta: hessian(theta, seen, regularization),
        method="trust-exact",
        options={"gtol": 1e-9},
    ).x
    return theta - np.linalg.solve(hessian(theta, seen, regularization), gradient(theta))


def gram(seen, regularization):
    """Equation 18."""
    return seen.T @ seen + regularization * np.eye(seen.shape[1])


def projection_loss(theta, estimate, seen, regularization):
    """The square of Equation 17's norm, and its gradient."""
    error = h(theta, seen, regularization) - h(estimate, seen, regularization)
    solved = np.linalg.solve(gram(seen, regularization), error)
    return error @ solved, 2 * hessian(theta, seen, regularization) @ solved


def projection(estimate, seen, regularization, radius, starts=1):
    """Equation 17, as the best of SciPy's answers from the rescaled estimate and random starts."""
    if np.linalg.norm(estimate) <= radius:
        return estimate
    points = np.random.default_rng(0).normal(size=(starts, len(estimate)))
    points[0] = estimate
    points *= radius / np.linalg.norm(points, axis=1, keepdims=True)
    unit = projection_loss(points[0], estimate, seen, regularization)[0]

    def loss(theta):
        return tuple(x / unit for x in projection_loss(theta, estimate, seen, regularization))

    ball = {"type": "ineq", "fun": lambda x: radius**2 - x @ x, "jac": lambda x: -2 * x}
    options = {"ftol": 1e-14, "maxiter": 300}
    found = [
        optimize.minimize(loss, x, jac=True, method="SLSQP", constraints=ball, options=options).x
        for x in points
    ]
    return min((x * min(1, radius / np.linalg.norm(x)) for x in found), key=lambda x: loss(x)[0])


def theory_radius(t, k, *, budget, features, norm_bound, regularization, horizon, delta):
    """Equation 21."""
    c, d, step = np.linalg.norm(features, axis=1).max(), features.shape[1], t * budget + k
    c_mu = expit(c * norm_bound) * (1 - expit(c * norm_bound))
    root = np.sqrt(2 * d * np.log(step) * np.log(2 * step * horizon * budget / delta))
    factor = 4 * 0.25 / c_mu * (3 + 2 * np.log(1 + 2 * c**2 / regularization))
    return factor * (root + np.sqrt(regularization) * norm_bound)


def linoasm(problem, answer, episodes, rho, regularization=1.0, norm_bound=None):
    """Algorithm 1. Return the picks, their estimates, and how many episodes needed projecting."""
    features, picks, states, estimates, projections = problem.features, [], [], [], 0
    for t in range(1, episodes + 1):
        seen = features[picks]
        theta = mle(seen, np.array(states), regularization)
        if norm_bound is not None and np.linalg.norm(theta) > norm_bound:
            theta, projections = (
                projection(theta, seen, regularization, norm_bound),
                projections + 1,
            )
        norms = np.sqrt(np.diag(features @ np.linalg.inv(gram(seen, regularization)) @ features.T))
        items, answers = [], []
        for k in range(1, problem.budget + 1):
            index = expit(features @ theta) + rho(t, k) * norms
            items.append(scores(problem.objective, items, answers, index).argmax())
            answers.append(answer(t, items[-1]))
        picks, states = picks + items, states + answers
        estimates.append(expit(features[items] @ theta))
    return np.reshape(picks, (episodes, -1)), np.array(estimates), projections


def answer_chances(answers, skips):
    """The manual's estimate of each item's chance of being answered."""
    if not skips.any():
        return np.ones(len(skips))
    size = answers + skips + 10
    usual = np.sum(skips / size) / (1 + np.sum((answers + skips) / size))
    posterior = stats.beta(answers + 10 * (1 - usual), skips + 10 * usual)
    by_chance = np.where(answers > 0, 1, (1 - posterior.mean()) ** skips)
    answerable = by_chance / (by_chance + 0.02 * (1 - by_chance))
    return np.minimum(posterior.mean() + posterior.std(), 1) * answerable


def questionnaire(problem, users, rho, allowed=lambda t, k: True):
    """LinOASM on these rows of a table with gaps. Return the picks, padded by -1, and rewards."""
    features, count = problem.features, len(problem.features)
    costs = np.ones(count) if problem.costs is None else problem.costs
    told, states, skips, picks, rewards = [], [], np.zeros(count), [], []
    for t, user in enumerate(users, 1):
        seen = features[told]
        norms = np.sqrt(np.diag(features @ np.linalg.inv(gram(seen, 1.0)) @ features.T))
        index = expit(features @ mle(seen, np.array(states))) + rho * norms
        weight = answer_chances(np.bincount(told, minlength=count), skips) / costs
        asked, items, answers = [], [], []
        for k in range(1, problem.budget + 1):
            score = scores(problem.objective, items, answers, index) * weight
            fits = costs[asked].sum() + costs <= (problem.max_cost or np.inf)
            score[~(fits & allowed(t, k))] = score[asked] = -np.inf
            if score.max() == -np.inf:
                break
            asked.append(item := score.argmax())
            if np.isnan(user[item]):
                skips[item] += 1
            else:
                items, answers = [*items, item], [*answers, user[item] == 1]
        told, states = told + items, states + answers
        picks.append(asked + [-1] * (problem.budget - len(asked)))
        rewards.append(value(problem.objective, items, answers))
    return np.array(picks), np.array(rewards)


class Quadrature:
    """The exact posterior of a two-dimensional theta, on a grid."""

    def __init__(self, seen, states, prior_scale=1.0, points=301):
        axis = np.linspace(-6, 6, points) * prior_scale
        self.theta = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
        signed, counts = np.unique(
            seen * np.where(states, 1, -1)[:, None], axis=0, return_counts=True
        )
        log = log_expit(self.theta @ signed.T) @ counts
        log -= (self.theta**2).sum(axis=1) / (2 * prior_scale**2)
        self.weights = np.exp(log - log.max()) / np.exp(log - log.max()).sum()

    def expect(self, values):
        return self.weights @ values

    def logit_moments(self, features):
        mean = self.expect(self.theta)
        covariance = ((self.theta - mean).T * self.weights) @ (self.theta - mean)
        return features @ mean, np.sqrt(np.diag(features @ covariance @ features.T))
