"""The benchmark's baselines: the same policies, as a careful user would write them otherwise.

Each plays one run of a problem with `LogisticStates`, and returns every episode's reward.
"""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from bayesianbandits import BayesianGLM
from numpy.typing import NDArray
from numpyro.infer import MCMC, NUTS
from scipy.linalg import lapack
from scipy.special import expit, ndtri

import bayes_oasm as bo

Floats = NDArray[np.float64]


class Game:
    """Greedy episodes in NumPy, with sparse gains, and the counts of what they saw."""

    def __init__(self, problem: bo.Problem, seed: int) -> None:
        assert isinstance(problem.states, bo.LogisticStates)
        self.features, self.budget = problem.features, problem.budget
        self.covers = problem.objective.covers.astype(float)
        self.weights, self.miss = problem.objective.weights, problem.objective.miss
        self.totals = self.covers @ self.weights
        self.chances = expit(self.features @ problem.states.theta)
        self.random = np.random.default_rng(seed)
        self.pulls, self.wins = np.zeros((2, len(self.features)))

    def play(self, indices: Floats | list[Floats]) -> tuple[list[int], list[bool], float]:
        """Play one episode with one index per pick, and return its items, states and reward."""
        # What each element and each item can still earn: from any pick, and from a hit on top.
        free_any, free_hit = self.miss * self.weights, (1 - self.miss) * self.weights
        gain_any, gain_hit = self.miss * self.totals, (1 - self.miss) * self.totals
        items: list[int] = []
        states, reward = [], 0.0
        for pick, luck in enumerate(self.random.random(self.budget), start=1):
            score = gain_any + indices[pick - 1] * gain_hit
            score[items] = -np.inf
            item = int(score.argmax())
            hit = bool(luck < self.chances[item])
            reward += gain_any[item] + hit * gain_hit[item]
            items.append(item)
            states.append(hit)
            if pick < self.budget:
                covered = self.covers.indices[
                    self.covers.indptr[item] : self.covers.indptr[item + 1]
                ]
                free_any[covered] = 0
                gain_any = self.covers @ free_any
                if hit:
                    free_hit[covered] = 0
                    gain_hit = self.covers @ free_hit
        self.pulls[items] += 1
        self.wins[items] += states
        return items, states, reward

    def fit(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return the mode and the Hessian's Cholesky factor, by warm Newton on the items seen.

        It stops where the package does, and searches along the step only when far from the mode.
        """
        seen = self.pulls.nonzero()[0]
        features, pulls, wins = self.features[seen], self.pulls[seen], self.wins[seen]
        identity = np.eye(len(theta))

        def loss(theta: Floats) -> float:
            logits = features @ theta
            return float(pulls @ np.logaddexp(0, logits) - wins @ logits + theta @ theta / 2)

        while True:
            chances = expit(features @ theta)
            expected = pulls * chances
            gradient = (expected - wins) @ features + theta
            hessian = (features.T * (expected * (1 - chances))) @ features + identity
            factor, step, _ = lapack.dposv(hessian, gradient, lower=True)
            far = gradient @ step > 1
            while far and loss(theta - step) > loss(theta):
                step /= 2
            theta = theta - step
            if np.abs(features @ step).max(initial=0) <= 1e-4:
                return theta, factor


def numpy_linoasm(problem: bo.Problem, episodes: int, seed: int) -> Floats:
    """LinOASM with the tuned radius."""
    game, size = Game(problem, seed), problem.features.shape[1]
    columns = np.ascontiguousarray(game.features.T)
    theta, gram, rewards = np.zeros(size), np.eye(size), np.empty(episodes)
    for episode in range(1, episodes + 1):
        theta, _ = game.fit(theta)
        white = lapack.dtrtri(lapack.dpotrf(gram, lower=True)[0], lower=True)[0] @ columns
        radii = 0.1 * np.log(episode * game.budget + np.arange(1, game.budget + 1))
        indices = expit(theta @ columns) + np.outer(radii, np.sqrt((white * white).sum(axis=0)))
        items, _, rewards[episode - 1] = game.play(indices)
        picked = game.features[items]
        gram += picked.T @ picked
    return rewards


def numpy_thompson(problem: bo.Problem, episodes: int, seed: int) -> Floats:
    """Thompson sampling from the Laplace approximation."""
    game, size = Game(problem, seed), problem.features.shape[1]
    theta, rewards = np.zeros(size), np.empty(episodes)
    for episode in range(episodes):
        theta, factor = game.fit(theta)
        noise = lapack.dtrtrs(factor, game.random.standard_normal(size), lower=True, trans=1)[0]
        _, _, rewards[episode] = game.play([expit(game.features @ (theta + noise))] * game.budget)
    return rewards


def numpy_bayes_ucb(problem: bo.Problem, episodes: int, seed: int) -> Floats:
    """Bayes-UCB with the Laplace approximation."""
    game, size = Game(problem, seed), problem.features.shape[1]
    columns = np.ascontiguousarray(game.features.T)
    theta, rewards, lower = np.zeros(size), np.empty(episodes), np.tri(size)
    for episode, z in enumerate(ndtri(1 - 1 / np.arange(2, episodes + 2))):
        theta, factor = game.fit(theta)
        white = (lower * lapack.dtrtri(factor, lower=True)[0]) @ columns
        index = expit(theta @ columns + z * np.sqrt((white * white).sum(axis=0)))
        _, _, rewards[episode] = game.play([index] * game.budget)
    return rewards


def bayesianbandits_thompson(problem: bo.Problem, episodes: int, seed: int) -> Floats:
    """Thompson sampling from `BayesianGLM`, whose Laplace update is recursive, not a refit."""
    game, rewards = Game(problem, seed), np.empty(episodes)
    model = BayesianGLM(alpha=1.0, link="logit", random_state=game.random)
    for episode in range(episodes):
        items, states, rewards[episode] = game.play([model.sample(game.features)[0]] * game.budget)
        model.partial_fit(game.features[items], np.array(states, dtype=float))
    return rewards


@jax.jit
def _draw_afresh(
    key: NDArray[np.uint32], features: Floats, pulls: Floats, wins: Floats
) -> jax.Array:
    def model() -> None:
        theta = numpyro.sample("theta", dist.Normal().expand([features.shape[1]]).to_event(1))
        numpyro.sample("wins", dist.Binomial(pulls, logits=features @ theta), obs=wins)

    # A tenth of the usual warm-up: it need only find the posterior and a step size.
    mcmc = MCMC(NUTS(model), num_warmup=100, num_samples=1, progress_bar=False)
    mcmc.run(key)
    return mcmc.get_samples()["theta"][0]


def mcmc_thompson(problem: bo.Problem, episodes: int, seed: int) -> Floats:
    """Thompson sampling by a new `numpyro.infer.MCMC` in each episode, compiled once.

    It fits the counts of the items seen, padded to 128 rows. Only a run that sees more items
    compiles again.
    """
    game, rewards = Game(problem, seed), np.empty(episodes)
    with jax.enable_x64(True), numpyro.validation_enabled(False):
        for episode in range(episodes):
            room = 128 * (1 + np.count_nonzero(game.pulls) // 128)
            rows = np.argsort(game.pulls == 0, kind="stable")[:room]
            data = game.features[rows], game.pulls[rows], game.wins[rows]
            key = np.array([seed, episode], dtype=np.uint32)
            chances = expit(game.features @ np.asarray(_draw_afresh(key, *data)))
            _, _, rewards[episode] = game.play([chances] * game.budget)
    return rewards
