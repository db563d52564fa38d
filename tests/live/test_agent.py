import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit

import bayes_oasm as bo
from tests import reference
from tests.live.helpers import COVERS, FEATURES, LABELS, chances, new_agent, play, play_out
from tests.machine import compilations
from tests.problems import BUDGET, ITEMS, contextual_problem, run, small_problem, with_taste


def noisy(belief, step):
    return belief.draw(step.key) + 0.1 * step.seen.hit.sum() * belief.pulls / step.episode


@pytest.mark.parametrize(
    ("make", "policy", "episodes"),
    [
        (small_problem, bo.Thompson(), 300),
        (small_problem, bo.LinOASM(rho=lambda t, k: 3 * (t % 7 == k)), 300),
        (small_problem, bo.Thompson(bo.NUTS()), 30),
        (small_problem, bo.OASM(), 30),
        (small_problem, bo.EpsilonGreedy(0.3), 30),
        (small_problem, bo.Policy(bo.Laplace(), noisy), 30),
        (contextual_problem, bo.Thompson(transform=with_taste), 360),
    ],
)
def test_an_agent_makes_the_picks_of_run_0(make, policy, episodes):
    problem = make()
    data = run(problem, policy, episodes, seed=5).sel(run=0)
    agent = bo.Agent(problem.features, problem.objective, BUDGET, policy, seed=5)
    contexts = [None] * episodes if problem.contexts is None else problem.contexts[data["user"]]
    for items, states, context in zip(
        data["item"].values, data["state"].values, contexts, strict=True
    ):
        episode = agent.start(context=context)
        for item, state in zip(items, states, strict=True):
            assert episode.ask() == item
            episode.tell(item, state)
        assert episode.ask() is None
        episode.finish()
    np.testing.assert_allclose(agent.history()["predicted"], data["predicted"].values.ravel())
    assert episode.value == pytest.approx(float(data["reward"][-1]))


def mode_chances(history, weights=1.0):
    seen, states = FEATURES.loc[history["item"]].to_numpy(), history["state"].to_numpy()
    root = optimize.root(lambda x: (weights * (expit(seen @ x) - states)) @ seen + x, np.zeros(3))
    return expit(FEATURES @ root.x)


def test_available_items_limit_and_shorten_an_episode():
    agent = new_agent()
    agent.retire("009")
    assert set(play(agent, 1, available=["007", "009", "012"])[0]) == {"007", "012"}
    assert play(agent, 1, available=[]) == [{}]
    assert (agent.finished, len(agent.items)) == (2, ITEMS - 1)
    assert agent.history()["item"].sort_values().tolist() == ["007", "012"]


def test_open_episodes_keep_their_belief_and_get_their_own_draws():
    agent = new_agent()
    first, second, third = (agent.start() for _ in range(3))
    before = second.explain()
    assert not np.allclose(first.explain()["index"].sort_index(), before["index"].sort_index())
    play_out(third)
    first.tell(first.ask(), -1)
    first.finish()
    agent.learn(LABELS, [1] * ITEMS)
    pd.testing.assert_frame_equal(second.explain(), before)
    assert agent.open_episodes == [second]
    assert agent.history()["episode"].dropna().tolist() == [3, 3, 3, 1]
    np.testing.assert_allclose(chances(agent), mode_chances(agent.history()), atol=1e-7)


def test_an_item_without_an_answer_teaches_nothing_of_its_state():
    agent = new_agent()
    episode, shown = agent.start(), []
    for spend in (False, False, True, True):
        shown.append(episode.ask())
        episode.skip(shown[-1], spend=spend)
    shown.append(episode.ask())
    assert len(set(shown)) == 5
    episode.skip(shown[-1], spend=True)
    assert episode.done
    episode.finish()
    unanswered = agent.start()
    unanswered.ask()
    unanswered.finish()
    history = agent.history()
    assert history["item"].tolist() == shown
    assert history["state"].isna().all()
    assert not history["answered"].any()
    assert (chances(agent) == 0.5).all()


def test_logged_answers_give_one_posterior_in_any_order():
    random = np.random.default_rng(0)
    log = pd.DataFrame({"item": random.choice(LABELS, 200), "state": random.random(200) < 0.3})
    at_once, in_pieces = new_agent(), new_agent()
    at_once.learn(log["item"], log["state"])
    for item, state in log[::-1].itertuples(index=False):
        in_pieces.learn(item, state)
    np.testing.assert_allclose(chances(at_once), mode_chances(log), atol=1e-7)
    np.testing.assert_allclose(chances(in_pieces), mode_chances(log), atol=1e-7)
    assert at_once.finished == 0


def test_learning_an_episode_equals_playing_it_when_features_change():
    problem, policy = contextual_problem(), bo.Thompson(transform=with_taste)
    player, learner = (bo.Agent(problem.features, problem.objective, BUDGET, policy) for _ in "ab")
    for context in problem.contexts[:20]:
        (answers,) = play(player, 1, context=context)
        learner.learn(answers, answers.values(), context=context)
    tables = [a.start(context=[1, 0]).explain()["chance"].sort_index() for a in (player, learner)]
    np.testing.assert_allclose(*tables, atol=1e-7)
    with pytest.raises(ValueError, match="context must be 2 numbers"):
        player.start()
    with pytest.raises(ValueError, match="one episode's"):
        player.learn([1, 1], [1, 0], context=[1, 0])


def test_explain_lists_the_candidates_as_ask_ranks_them():
    agent = new_agent()
    play(agent, 10)
    episode = agent.start(available=LABELS[:20])
    episode.tell(first := episode.ask(), True)
    table = episode.explain(level=0.8)
    assert table["score"].idxmax() == table.index[0] == episode.ask() == episode.ask()
    assert table["score"].is_monotonic_decreasing
    assert set(table.index) == set(LABELS[:20]) - {first}
    places, history = table.index.astype(int), agent.history()
    gains = reference.gains(small_problem().objective, [int(first)], [True])
    np.testing.assert_allclose(table[["gain", "miss_gain"]].T, np.array(gains)[:, places])
    seen, own = FEATURES.loc[history["item"]].to_numpy(), FEATURES.loc[table.index].to_numpy()
    mode = reference.mle(seen, history["state"].to_numpy())
    std = np.diag(own @ np.linalg.inv(reference.hessian(mode, seen, 1)) @ own.T) ** 0.5
    expected = expit(stats.norm.interval(0.8, own @ mode, std))
    np.testing.assert_allclose(table[["low", "high"]].T, expected, atol=1e-4)


def test_explain_ranks_unseen_items_first_without_a_model():
    agent = new_agent(bo.OASM())
    agent.learn(["003"] * 10, [1] * 7 + [0] * 3)
    episode = agent.start()
    table = episode.explain()
    assert (table["score"].idxmax(), table.index[-1]) == (episode.ask(), "003")
    wilson = stats.binomtest(7, 10).proportion_ci(method="wilson")
    np.testing.assert_allclose(table.loc["003", ["chance", "low", "high"]], [0.7, *wilson])


def test_forgetting_weighs_answers_by_age_and_ends_at_the_prior():
    agent = new_agent(forgetting=0.2)
    prior = agent.start().explain().sort_index()
    play(agent, 8)
    play(agent, 2, available=[])
    weights = 0.8 ** (11 - agent.history()["episode"].to_numpy(float))
    np.testing.assert_allclose(chances(agent), mode_chances(agent.history(), weights), atol=1e-7)
    np.testing.assert_allclose(agent.posterior().constant_data["weight"], weights)
    play(agent, 120, available=[])
    faded = agent.start().explain().sort_index()
    np.testing.assert_allclose(faded[["low", "high"]], prior[["low", "high"]], atol=1e-6)


def test_the_recursive_fit_fades_to_the_prior_too():
    agent = new_agent(bo.Thompson(bo.Laplace(recursive=True, prior_scale=2)), forgetting=0.5)
    prior = agent.start().explain().sort_index()[["low", "high"]]
    play(agent, 5)
    assert (chances(agent) != 0.5).all()
    play(agent, 40, available=[])
    np.testing.assert_allclose(agent.start().explain().sort_index()[["low", "high"]], prior)


def test_added_items_keep_what_was_learned_and_seldom_compile():
    agent, whole = new_agent(count=20), new_agent()
    play(agent, 5)
    waiting = agent.start()
    asked = waiting.ask()
    with compilations() as events:
        for place in range(20, ITEMS):
            row = FEATURES.iloc[[place], ::-1]
            assert agent.add(row, objective=bo.Coverage(COVERS[[place]], miss=0.1)) == [
                LABELS[place]
            ]
            play(agent, 1)
    assert events == []
    assert waiting.ask() == asked
    assert max(play_out(waiting)) < "020"
    whole.learn(agent.history()["item"], agent.history()["state"])
    tables = [a.start().explain().sort_index()[["chance", "low", "gain"]] for a in (agent, whole)]
    np.testing.assert_allclose(*tables, atol=1e-4)


def test_own_code_sees_the_true_size_as_items_are_added():
    def per_item(features, item, n_items):
        return numpyro.sample("effect", dist.Normal().expand([n_items]).to_event(1))[item]

    policy = bo.Policy(
        bo.Laplace(model=per_item), lambda belief, step: jnp.arange(len(belief.pulls))
    )
    agent = bo.Agent(np.ones((3, 1)), bo.TopK(), 2, policy)
    agent.learn([0] * 5, [1] * 5)
    waiting, before = agent.start(), chances(agent)
    assert agent.add(np.ones((2, 1))) == [3, 4]
    assert (waiting.ask(), agent.start().ask()) == (2, 4)
    np.testing.assert_allclose(chances(agent), [*before, 0.5, 0.5], atol=1e-7)


def test_new_elements_are_matched_by_label():
    covers = pd.DataFrame({"x": [1, 0], "y": [0, 1]}, ["a", 7])
    agent = bo.Agent(
        pd.DataFrame({"f": [1, 2]}, covers.index), bo.Coverage(covers, [1, 2]), 1, bo.OASM()
    )
    more = pd.DataFrame({"z": [1], "y": [1]}, ["7b"])
    agent.add(pd.DataFrame({"f": [3]}, ["7b"]), bo.Coverage(more, [4, 2]))
    assert agent.start().explain()["gain"].to_dict() == {"7b": 6, 7: 2, "a": 1}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda a, e, told, asked: e.tell("nope", 1), "no item 'nope'"),
        (lambda a, e, told, asked: e.tell(int(asked), 1), "go by labels, such as '000'"),
        (lambda a, e, told, asked: e.tell(min({*LABELS} - {told, asked}), 1), "was not asked"),
        (lambda a, e, told, asked: e.tell(told, 1), "already told"),
        (lambda a, e, told, asked: e.tell(asked, "no"), "state must be"),
        (lambda a, e, told, asked: e.tell(asked, 0.5), "state must be"),
        (lambda a, e, told, asked: e.tell(asked, None), "state must be"),
        (lambda a, e, told, asked: e.skip(told), "already told"),
        (lambda a, e, told, asked: list(e), "tell or skip"),
        (
            lambda a, e, told, asked: a.start(available=["001", "x"]),
            "available: there is no item 'x'",
        ),
        (lambda a, e, told, asked: a.learn(["001", "002"], [1, 2]), "states must be"),
        (lambda a, e, told, asked: a.learn(["001", "002"], [1]), "2 values, but states has 1"),
        (lambda a, e, told, asked: a.retire(["001", 2]), "no item 2"),
        (lambda a, e, told, asked: a.add(FEATURES[:1], bo.TopK()), "already has an item '000'"),
        (lambda a, e, told, asked: a.add(FEATURES[:1].set_axis(["n"])), "objective is needed"),
        (lambda a, e, told, asked: a.add(np.ones((1, 3))), "must be a DataFrame"),
        (
            lambda a, e, told, asked: a.add(FEATURES[:1].set_axis(["n"]), bo.Coverage([[1]])),
            "miss=0.1",
        ),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(mistake, message):
    futures = []
    for errs in (True, False):
        agent = new_agent()
        episode = agent.start()
        episode.tell(told := episode.ask(), 1)
        if errs:
            with pytest.raises(ValueError, match=message):
                mistake(agent, episode, told, episode.ask())
        futures.append((play_out(episode), play(agent, 3), agent.items, repr(agent)))
    assert futures[0] == futures[1]


def test_a_finished_episode_is_closed():
    episode = new_agent().start()
    item = episode.ask()
    episode.finish()
    for late in (episode.ask, episode.finish, lambda: episode.tell(item, 1)):
        with pytest.raises(ValueError, match="episode 1 is finished"):
            late()


def test_theory_needs_its_horizon():
    with pytest.raises(ValueError, match="needs a horizon"):
        new_agent(bo.LinOASM("theory", norm_bound=2))


def test_a_failed_fit_is_not_silent():
    with pytest.warns(bo.DataWarning, match="huge"):
        agent = bo.Agent(FEATURES * 1e200, bo.Coverage(COVERS), BUDGET, bo.Thompson())
    agent.learn("001", 1)
    with pytest.warns(bo.NumericalWarning, match="episode 1: the Hessian overflowed"):
        agent.start()


def test_the_posterior_and_the_plot_show_the_history():
    agent = new_agent()
    with pytest.raises(ValueError, match="no predictions"):
        agent.plot_reliability()
    play(agent, 40)
    history, chance = agent.history(), agent.posterior().posterior["chance"]
    assert chance["candidate"].values.tolist() == LABELS
    np.testing.assert_allclose(chance.median(("chain", "draw")), mode_chances(history), atol=0.02)
    agent.learn("001", 1)
    points = agent.plot_reliability().containers[0][0].get_xydata()
    tenths = history.groupby(history["predicted"] * 10 // 1)[["predicted", "state"]].mean()
    np.testing.assert_allclose(points, tenths)
