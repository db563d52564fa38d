import copy

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import bayes_oasm as bo
from tests.live.helpers import COVERS, FEATURES, LABELS, new_agent, play
from tests.problems import BUDGET, ITEMS

FEW = LABELS[:5]
CHANCES = dict(zip(FEW, [0.1, 0.7, 0.4, 0.3, 0.6], strict=True))
ROWS = ["direct", "ips", "snips", "dr"]


def small_agent(policy=None, **settings):
    """An agent with five items left, so that logs meet its picks."""
    agent = new_agent(policy or bo.EpsilonGreedy(0.5), **settings)
    agent.retire(LABELS[5:])
    agent.learn(pd.DataFrame({"item": FEW, "state": [0, 1, 1, 0, 1]}))
    return agent


def uniform_log(episodes=2000, picks=BUDGET, items=FEW, seed=0):
    random = np.random.default_rng(seed)
    rows = [
        (episode, item, random.random() < CHANCES[item], 1 / (len(items) - pick))
        for episode in range(episodes)
        for pick, item in enumerate(random.permutation(items)[:picks].tolist())
    ]
    return pd.DataFrame(rows, columns=["episode", "item", "state", "propensity"])


def evaluate(agent, log, **settings):
    return bo.evaluate(agent, log, **{"draws": 2000} | settings)


def worth(answers):
    picked, hits = [*map(int, answers)], [int(item) for item in answers if answers[item]]
    return 0.1 * COVERS[picked].any(axis=0).sum() + 0.9 * COVERS[hits].any(axis=0).sum()


def played(agent, episodes, chances=lambda item, context: CHANCES[item], start=dict):
    """The mean return of live episodes that the agent does not learn, and its standard error."""
    agent, random, values = copy.deepcopy(agent), np.random.default_rng(1), []
    for _ in range(episodes):
        episode = agent.start(**(given := start()))
        for item in episode:
            episode.tell(item, random.random() < chances(item, given.get("context")))
        values.append(worth(episode.answers))
        episode.discard()
    return np.mean(values), np.std(values) / np.sqrt(episodes)


def assert_agrees(table, mean, error, rows=ROWS[1:]):
    for row in table.loc[rows].itertuples():
        assert abs(row.estimate - mean) < 4 * np.hypot(error, (row.high - row.low) / 4), row


def by_hand(agent, log):
    """Each answer's weight and gain. Rows without a propensity are known answers."""
    agent, chances, terms = copy.deepcopy(agent), {}, []
    for number, rows in log.groupby("episode"):
        answers, weight = {}, 1.0
        for pick, row in enumerate(rows[:BUDGET].itertuples()):
            if (key := tuple(answers.items())) not in chances:
                chances[key] = agent.start(answers=answers).explain()["propensity"]
            if row.propensity > 0:
                weight *= chances[key].get(row.item, 0) / row.propensity
            before, answers = worth(answers), answers | {row.item: row.state}
            terms.append((number, pick, weight, worth(answers) - before))
    terms = pd.DataFrame(terms, columns=["episode", "pick", "weight", "gain"])
    table = terms.set_index(["episode", "pick"]).unstack()
    return table["weight"].ffill(axis=1), table["gain"].fillna(0)


def test_the_weighted_estimates_follow_their_formulas_on_an_untidy_log():
    agent, log = small_agent(propensities=True), uniform_log(600, picks=4)
    pick, episode = log.groupby("episode").cumcount(), log["episode"]
    log.loc[(pick == 0) & (episode < 50), "propensity"] = np.nan  # known answers
    log.loc[(pick == 1) & (episode == 60), "item"] = log["item"][240]  # a repeat
    log.loc[(pick == 2) & (episode == 61), "item"] = "020"  # a retired item
    log = log[(episode < 400) | (pick < 2) | ((episode < 500) & (pick < 3))]
    learned = pd.DataFrame({"item": FEW, "state": True})  # as `learn` leaves in a history
    table = evaluate(agent, pd.concat([learned, log]))
    weight, gain = by_hand(agent, log)
    assert table.index.tolist() == ROWS
    assert table["estimate"]["ips"] == pytest.approx((weight * gain).sum(axis=1).mean())
    assert table["estimate"]["snips"] == pytest.approx(((weight * gain).sum() / weight.sum()).sum())
    for row, last in (("ips", weight[2]), ("dr", weight[2][:500])):
        assert table["ess"][row] == pytest.approx(last.sum() ** 2 / (last**2).sum())
    for words in ("100 of 600 episodes end before pick 3", "400 of 600", "50 of 600", "has 5 more"):
        assert words in table["note"]["ips"]
    assert "the model fills in" in table["note"]["dr"]


@pytest.mark.slow
def test_the_estimates_agree_with_playing_and_leave_the_agent_alone():
    agent, twin, log = small_agent(), small_agent(), uniform_log()
    table = evaluate(agent, log)
    assert_agrees(table, *played(agent, 1500))
    assert ((table["low"] < table["estimate"]) & (table["estimate"] < table["high"])).all()
    assert table["note"].tolist()[:3] == ["This rests on the model alone.", "", ""]
    assert (repr(agent), play(agent, 3)) == (repr(twin), play(twin, 3))
    alone = evaluate(small_agent(), log.drop(columns="propensity"))
    assert alone.index.tolist() == ["direct"]
    assert alone["estimate"]["direct"] == table["estimate"]["direct"]
    assert "no propensities" in alone["note"]["direct"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda log: log[:90], "30 episodes count as only"),
        (lambda log: log[:3], "1 episode count"),
        (lambda log: log.eval("propensity = propensity / 2"), "propensities are too small"),
        (lambda log: log.assign(state=False), "none of the picks .* is a hit"),
        (lambda log: log.assign(item="020"), "no logged episode has picks"),
    ],
)
def test_a_log_that_cannot_tell_says_so(change, message):
    log = change(uniform_log())
    with pytest.warns(bo.DataWarning, match=f"The log cannot tell.*{message}"):
        table = evaluate(small_agent(), log)
    assert table["note"][1:].str.contains(message).all()
    assert (table["low"] >= 0).all()
    assert (table["high"] > table["low"]).all()


def test_the_intervals_widen_by_the_episodes_that_the_logger_never_plays():
    agent, log = small_agent(bo.EpsilonGreedy(1.0)), uniform_log(items=FEW[:4])
    with pytest.warns(bo.DataWarning, match="the mean weight is 0.4 and not 1"):
        table = evaluate(agent, log)
    whole = evaluate(agent, uniform_log().round(3))  # rounded propensities raise no alarm
    assert table["estimate"]["ips"] < whole["low"]["ips"]
    assert (table["low"] < whole["low"])[1:].all()
    assert (table["high"] > whole["high"])[1:].all()


def test_a_few_whole_episodes_do_not_pass_for_many():
    log = pd.concat([uniform_log(1), uniform_log(2000, picks=1).eval("episode = episode + 1")])
    with pytest.warns(bo.DataWarning, match="with all 3 picks count as only 1 of"):
        row = evaluate(small_agent(bo.EpsilonGreedy(1.0)), log).loc["dr"]
    assert row["ess"] == pytest.approx(1)
    assert row["high"] - row["low"] > row["estimate"]


def test_the_order_of_picks_is_taken_from_their_times_or_asked_for():
    agent, log = small_agent(), uniform_log(600)
    timed = log.assign(timestamp=pd.date_range("2024-01-01", periods=len(log), freq="s"))
    pd.testing.assert_frame_equal(evaluate(agent, timed[::-1]), evaluate(agent, log))
    with pytest.raises(ValueError, match="its rows are newest first"):
        evaluate(agent, log[::-1])
    with pytest.raises(ValueError, match="in no order of time"):
        evaluate(agent, log.sample(frac=1, random_state=0))
    with pytest.raises(ValueError, match="row 4 has the pick 3, and its episode lacks"):
        evaluate(agent, log.assign(pick=log.index % BUDGET + 1).drop(index=4))


@pytest.mark.slow
@pytest.mark.parametrize("shuffled", [False, True])
def test_an_agent_that_has_learned_the_log_is_flagged(shuffled):
    agent, log = small_agent(), uniform_log()
    agent.learn(log[["item", "state"]].sample(frac=1, random_state=0) if shuffled else log)
    assert not evaluate(agent, uniform_log(seed=1))["note"].str.contains("flatters").any()
    with pytest.warns(bo.DataWarning, match="has learned from these episodes"):
        assert evaluate(agent, log)["note"].str.contains("flatters").all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"agent": bo.Thompson()}, "agent must be a bo.Agent"),
        ({"log": uniform_log(5).assign(item="x")}, "without features"),
        ({"log": uniform_log(5).assign(propensity=0)}, "must be above 0"),
        ({"log": uniform_log(1).assign(propensity=[1, None, 1])}, "lacks the propensity of 1"),
        ({"using": bo.Ridge()}, "using must be"),
        ({"level": 1}, "level must be"),
        ({"draws": 10}, "draws must be"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        bo.evaluate(**{"agent": small_agent(), "log": uniform_log(5)} | change)


def clicks(hits, episodes=3000):
    items = np.resize(LABELS, episodes)
    log = pd.DataFrame(
        {"item": items, "state": np.arange(episodes) < hits, "propensity": 1 / ITEMS}
    )
    return bo.Agent(FEATURES, bo.TopK(), 1, bo.EpsilonGreedy(1.0)), log


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The log cannot tell")
@pytest.mark.parametrize("hits", [0, 1, 12, 2995])
def test_equal_weights_give_clopper_and_pearsons_interval(hits):
    table = evaluate(*clicks(hits), level=0.9)
    exact = binomtest(hits, 3000).proportion_ci(0.9)
    for row in ("ips", "snips"):
        np.testing.assert_allclose(table.loc[row, ["low", "high"]].tolist(), exact, atol=1e-5)
    assert table[["low", "high"]].stack().between(0, 1).all()


@pytest.mark.slow
def test_the_direct_interval_is_the_posteriors():
    agent, log = clicks(900)
    log["state"] = np.random.default_rng(0).permutation(log["state"])
    row = bo.evaluate(agent, log[["item", "state"]]).loc["direct"]
    error = np.sqrt(0.3 * 0.7 / 3000)
    assert row["estimate"] == pytest.approx(0.3, abs=0.3 * error)
    assert row["high"] - row["low"] == pytest.approx(3.92 * error, rel=0.25)


@pytest.mark.slow
def test_open_bandit(real_data):
    if not (folder := real_data / "open-bandit").exists():
        pytest.skip("needs open-bandit")
    features = pd.read_csv(folder / "bts" / "item_context.csv", index_col="item_id")
    agent = bo.Agent(features[["item_feature_0"]], bo.TopK(), 1, bo.EpsilonGreedy(1.0))
    table = bo.evaluate(agent, folder / "bts" / "men.csv.gz")
    assert table["estimate"][["ips", "snips"]].round(6).tolist() == [0.003009, 0.003189]
    assert round(table["ess"]["ips"]) == 656
    assert ((table["low"] < 0.0046) & (table["high"] > 0.0046))[1:].all()
    own = bo.evaluate(agent, folder / "random" / "men.csv.gz")
    assert own["estimate"]["ips"] == pytest.approx(0.0046)


@pytest.mark.slow
@pytest.mark.parametrize(
    "policy",
    [
        bo.Thompson(bo.NUTS()),
        bo.HierarchicalThompson(),
        bo.LinOASM(transform=bo.AdaptiveFeatures()),
    ],
)
def test_other_policies_agree_with_playing(policy):
    agent, log = small_agent(policy), uniform_log(9000)
    assert_agrees(evaluate(agent, log, draws=4000), *played(agent, 1000))


@pytest.mark.slow
def test_a_live_log_with_contexts_and_known_answers():
    def chances(item, context):
        return CHANCES[item] if context[0] > 0 else 1 - CHANCES[item]

    def start():
        known = {"000": True} if random.random() < 0.3 else {}
        return {"context": random.choice([-1.0, 1.0], 1), "answers": known}

    random, contexts = np.random.default_rng(0), []
    logger = small_agent(bo.EpsilonGreedy(0.9), propensities=True)
    for _ in range(2500):
        episode = logger.start(**(given := start()))
        for item in episode:
            episode.tell(item, random.random() < chances(item, given["context"]))
        episode.finish()
        contexts.append(given["context"])
    log, agent = logger.history()[5:], new_agent(bo.Thompson(transform=bo.Interactions()))
    agent.retire(LABELS[5:])
    agent.learn(log[:150], contexts=contexts[:50])
    table = evaluate(agent, log[150:], contexts=contexts[50:], draws=8000)
    assert_agrees(table, *played(agent, 1500, chances, start))
    with pytest.raises(ValueError, match="contexts is needed"):
        evaluate(agent, log)
