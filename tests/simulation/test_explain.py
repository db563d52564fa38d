import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import bayes_oasm as bo
from tests.problems import BUDGET, contextual_problem, small_problem


class Tiring(bo.Index):
    def init(self, setup, key):
        return jnp.zeros(len(setup.features))

    def __call__(self, state, belief, step):
        return belief.draw(step.key) - 0.01 * state

    def update(self, state, record):
        return state.at[record.item].add(record.index + record.reward / 10)


def live(problem, policy, data, seed, episode, pick):
    features = pd.DataFrame(problem.features, problem.item_labels)
    agent = bo.Agent(
        features, problem.objective, BUDGET, policy, seed, horizon=data.sizes["episode"]
    )
    for t in range(1, episode + 1):
        context = None if problem.contexts is None else problem.contexts[data["user"][t - 1]]
        own = agent.start(context=context)
        for k in range(1, BUDGET + 1):
            if (t, k) == (episode, pick):
                return own.explain(0.8)
            own.tell(own.ask(), bool(data["state"].sel(episode=t, pick=k)))
        own.finish()


def test_the_first_row_is_the_pick_with_its_label(results):
    data = results.data.sel(policy="ts", run=3, episode=17)
    table = results.explain("ts", episode=17, pick=2, run=3)
    first, second, _ = results.data["candidate"].values[data["item"]]
    assert table.index[0] == second
    assert first not in table.index
    assert table["score"].is_monotonic_decreasing
    assert table["chance"].iloc[0] == pytest.approx(float(data["predicted"][1]))
    with pytest.raises(ValueError, match="pick must be a whole number from 1 to 3, not 0"):
        results.explain("ts", 1, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "policy"),
    [
        (lambda: small_problem(labelled=True), bo.Policy(bo.Laplace(), Tiring(), refit="pick")),
        (contextual_problem, bo.LinOASM(transform=bo.Interactions())),
    ],
)
def test_it_is_what_the_live_agent_explains(make, policy):
    results = bo.compare(problem := make(), {"it": policy}, 12, 1, seed=5, progress=False)
    expected = live(problem, policy, results.data.sel(policy="it", run=0), 5, 9, 3)
    found = results.explain("it", 9, 3, level=0.8)
    assert found.index.tolist() == expected.index.tolist()
    np.testing.assert_allclose(found[expected.columns], expected, rtol=1e-6)
