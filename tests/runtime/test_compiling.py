"""How the loop is compiled, and JAX's own settings, change no picks."""

import contextlib
import os
import random
import subprocess
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy.special import expit

import bayes_oasm as bo
from bayes_oasm.runtime import compiler as compiling
from tests import reference
from tests.machine import compilations, give_the_machine
from tests.problems import ITEMS, run, small_problem


def assert_same(first, second):
    for name in ("item", "state", "status", "reward", "predicted", "oracle_reward"):
        np.testing.assert_allclose(first[name], second[name], atol=1e-9)


def by_rank(belief, step):
    """Thompson sampling by way of a sort and a scatter, neither of which a kernel can hold."""
    draw = belief.draw(step.episode_key)
    order = jnp.argsort(draw + step.seen.picked)
    return jnp.zeros(ITEMS).at[order].set(draw[order])


@pytest.mark.parametrize(
    "policy",
    [
        pytest.param(bo.LinOASM(), marks=pytest.mark.slow),
        bo.Thompson(),
        pytest.param(bo.BayesUCB(), marks=pytest.mark.slow),
        pytest.param(bo.Thompson(bo.NUTS()), marks=pytest.mark.slow),
    ],
)
def test_picks_are_the_same_without_kernels(policy, monkeypatch):
    with_kernels = run(small_problem(), policy, 60, 3)
    monkeypatch.setenv("BAYES_OASM_KERNELS", "0")
    monkeypatch.delattr(compiling, "choose_kernels")
    with compilations() as events:
        assert_same(run(small_problem(), policy, 60, 3), with_kernels)
    assert events


@pytest.mark.slow
def test_a_users_index_is_in_the_kernel_unless_it_cannot_be(monkeypatch):
    built_in, kernels = run(small_problem(), bo.Thompson(), 60, 3), []
    choose = compiling.choose_kernels

    def counted(lowered):
        kernels.append(choose(lowered))

    def plain(belief, step):
        return belief.draw(step.episode_key) + 0 * step.pick

    monkeypatch.setattr(compiling, "choose_kernels", counted)
    assert_same(run(small_problem(), bo.Policy(bo.Laplace(), plain), 60, 3), built_in)
    assert kernels == [1]
    assert_same(run(small_problem(), bo.Policy(bo.Laplace(), by_rank), 60, 3), built_in)


def unusual_operations(x):
    key = jax.random.key(x[0].astype(jnp.uint32), impl="rbg")
    table = jnp.outer(x, x)
    return (
        jax.random.uniform(key, x.shape)
        + jax.lax.cummax(x)
        + x.at[x[0].astype(int)].max(2.0)[x.astype(int)]
        + jnp.abs(jnp.exp(1j * x) @ table)
        + (table.astype(jnp.float16) @ table.astype(jnp.float16)).min()
        + jax.lax.switch(x[0].astype(int), [jnp.sin, jnp.cos], x)
    )


def test_this_jax_takes_the_options_and_unusual_operations_in_a_kernel(monkeypatch, x64):
    x, kernels, choose = jnp.linspace(1, 2, 8), [], compiling.choose_kernels
    monkeypatch.setattr(compiling, "choose_kernels", lambda code: kernels.append(choose(code)))
    found = compiling.call(unusual_operations, x)
    assert kernels == [1]
    np.testing.assert_allclose(found, jax.jit(unusual_operations)(x), rtol=1e-3)


@pytest.mark.slow
def test_without_jit_an_index_sees_numbers():
    seen = []

    def index(belief, step):
        draw = belief.draw(step.episode_key)
        if not isinstance(draw, jax.core.Tracer):
            seen.append((int(step.episode), int(step.pick), float(draw.max())))
        return draw

    with jax.disable_jit():
        eager = run(small_problem(), bo.Policy(bo.Laplace(), index), 2)
    assert_same(eager, run(small_problem(), bo.Thompson(), 2))
    assert [one[:2] for one in seen[-6:]] == [(t, k) for t in (1, 2) for k in (1, 2, 3)]


@pytest.mark.slow
def test_without_jit_ties_are_broken_and_mistakes_explained():
    with jax.disable_jit():
        eager = run(small_problem(), bo.EpsilonGreedy(0.5), 2)
        with pytest.raises(ValueError, match="a number for each item"):
            run(small_problem(), bo.Policy(bo.Counts(), lambda b, step: b.estimate()[:, None]), 2)
    assert_same(eager, run(small_problem(), bo.EpsilonGreedy(0.5), 2))


def shifted(features, item, n_items):
    theta = numpyro.sample("theta", dist.StudentT(5.0).expand([features.shape[1]]).to_event(1))
    return features @ theta + numpyro.sample("shift", dist.Normal())


@pytest.mark.parametrize(
    "policy",
    [bo.Thompson(), pytest.param(bo.Thompson(bo.Laplace(model=shifted)), marks=pytest.mark.slow)],
)
def test_jaxs_seed_offset_changes_nothing(policy):
    problem = small_problem(states=bo.PriorStates())
    usual = run(problem, policy, 20, 2)
    jax.config.update("jax_random_seed_offset", 7)
    try:
        assert_same(run(problem, policy, 20, 2), usual)
    finally:
        jax.config.update("jax_random_seed_offset", 0)


ON_EACH_DEVICE = """
import jax
import bayes_oasm as bo

class Noting(bo.Laplace):
    def check(self, state, observations, name):
        print(*(device.id for device in state.mode.devices()))

problem, picks = bo.datasets.synthetic(40, 3, 3), []
for number in (1, 0, 1):
    with jax.default_device(jax.devices()[number]):
        results = bo.compare(problem, {"it": bo.Thompson(Noting())}, 20, 3, progress=False)
    picks.append(results.data["item"])
assert picks[0].equals(picks[1])
"""


@pytest.mark.slow
def test_compare_keeps_to_the_default_device():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    printed = subprocess.check_output([sys.executable, "-c", ON_EACH_DEVICE], env=environment)
    assert printed.split() == [b"1", b"0", b"1"]


def test_the_oracle_earns_what_a_policy_with_the_true_chances_does():
    problem = small_problem()
    chances = expit(problem.features @ problem.states.theta)
    data = run(problem, bo.Policy(bo.Counts(), lambda belief, step: chances), 1500, 2)
    assert len(np.unique(data["reward"])) > 4
    np.testing.assert_allclose(data["oracle_reward"], data["reward"])


def test_a_million_runs_are_refused_where_they_do_not_fit(monkeypatch):
    give_the_machine(monkeypatch, 16 * 2**30)
    with pytest.raises(ValueError, match=r"1,000,000 runs .* would need [\d,.]+ GiB"):
        run(small_problem(), bo.Thompson(), 1, 10**6)


def with_hits(features, seen):
    return jnp.column_stack([features, jnp.full(ITEMS, seen.hit.sum())])


@pytest.mark.slow
def test_answers_that_repeat_share_a_row_unless_users_code_could_tell(monkeypatch):
    rows = []

    def note(inference, state, observations, name):
        rows.append((int(observations.count), float(observations.pulls.sum())))

    monkeypatch.setattr(bo.Laplace, "check", note)
    own = bo.Policy(bo.Laplace(), lambda b, step: b.draw(step.episode_key), transform=with_hits)
    data = run(small_problem(), bo.Thompson(transform=with_hits), 300)
    assert_same(run(small_problem(), own, 300), data)
    items, hits = (data[name].values[0] for name in ("item", "state"))
    distinct = set(zip(items.ravel(), (hits.cumsum(axis=1) - hits).ravel(), strict=True))
    assert rows == [(len(distinct), 900), (900, 900)]


FEATURES = small_problem().features


class OtherRoot(bo.Laplace):
    """The same Gaussian, with a root that is not triangular."""

    def belief(self, state, features, observations):
        return super().belief(bo.Gaussian(state.mode, state.root[::-1]), features, observations)


class OwnFeatures(bo.Laplace):
    def belief(self, state, features, observations):
        return bo.GaussianBelief(FEATURES, observations, state)


@pytest.mark.slow
@pytest.mark.parametrize("inference", [OtherRoot(), OwnFeatures()])
def test_no_shortcut_changes_what_a_subclass_means(inference):
    assert_same(run(small_problem(), bo.BayesUCB(inference)), run(small_problem(), bo.BayesUCB()))


@pytest.mark.slow
def test_an_index_may_use_any_operation():
    matrix = np.random.default_rng(0).normal(size=(33, 30))

    def index(belief, step):
        key = jax.random.wrap_key_data(jnp.tile(jax.random.key_data(step.key), 2), impl="rbg")
        scaled = matrix * jax.random.uniform(key)
        more = (scaled @ scaled.T).min() + jnp.cumsum(scaled[0]).max() + jnp.median(scaled[1])
        return belief.draw(step.episode_key) * jnp.isfinite(more)

    def plain(belief, step):
        scaled = matrix * step.pick
        return belief.draw(step.episode_key) * jnp.isfinite((scaled @ scaled.T).min())

    for one in (index, plain):
        own = run(small_problem(), bo.Policy(bo.Laplace(), one))
        assert_same(own, run(small_problem(), bo.Thompson()))


@pytest.mark.slow
def test_a_compiled_index_is_reused_only_for_the_same_code():
    options = {}

    def index(belief, step):
        return jnp.cos(options["rate"] * getattr(step, options["clock"]) * np.arange(ITEMS))

    for rate, clock in [(1.0, "episode"), (1.0, "pick"), (2.0, "pick"), (1.0, "episode")]:
        options.update(rate=rate, clock=clock)
        with compilations() as events:
            items = run(small_problem(), bo.Policy(bo.Counts(), index), 5)["item"].values[0]
        for episode, item in enumerate(items[:, 0], start=1):
            values = np.cos(rate * (episode if clock == "episode" else 1) * np.arange(ITEMS))
            assert item == reference.scores(small_problem().objective, [], [], values).argmax()
    assert not events


def test_an_index_is_not_blamed_for_another_threads_random_numbers():
    others = [threading.Thread(target=random.random) for _ in range(3)]
    waiting = iter(others).__next__

    def index(belief, step):
        with contextlib.suppress(StopIteration):
            (other := waiting()).start()
            other.join()
        return belief.estimate()

    assert len(bo.check_index(index))
