import numpy as np
import pandas as pd
import pytest

import bayes_oasm as bo
from bayes_oasm.cli.main import main
from tests.posterior.logs import FEATURES, uniform_log

LABELS = [f"Film {number:02}" for number in range(len(FEATURES))]
TABLE = pd.DataFrame(FEATURES, pd.Index(LABELS, name="id"), ["a", "b", "c"])
LOG = uniform_log(40).assign(item=lambda log: np.array(LABELS)[log["item"]])


def read(log, features=TABLE, **options):
    found = bo.fit(log, features, chains=1, draws=5, **options).posterior(pointwise=False)
    columns = [found.constant_data[name].values for name in ("episode", "pick", "item")]
    return np.column_stack([*columns, found.observed_data["state"].values])


def test_a_clean_log_is_read_as_it_stands():
    expected = uniform_log(40).assign(pick=np.tile([1, 2, 3], 40))
    np.testing.assert_array_equal(
        read(LOG), expected[["episode", "pick", "item", "state"]].astype(int)
    )


@pytest.mark.parametrize(
    "changed",
    [
        lambda log: log.assign(pick=np.tile([1, 2, 3], 40)).sample(frac=1, random_state=0),
        lambda log: log.assign(episode="user " + (99 - log["episode"]).astype(str)),
        lambda log: log.assign(item=log["item"].str.upper(), state=2 * log["state"] - 1),
        lambda log: log.set_axis(["Session ID", "MOVIE", "Clicked"], axis=1),
        lambda log: log.assign(reward=0.5, position=7),
        lambda log: log.set_index("episode"),
    ],
)
def test_other_spellings_mean_the_same(changed):
    np.testing.assert_array_equal(read(changed(LOG)), read(LOG))


def test_files_mean_the_same(tmp_path):
    text = LOG.assign(state=np.where(LOG["state"], "Yes", "no")).to_csv(sep=";", index=False)
    (tmp_path / "log.csv").write_text(
        f"Export of May\n\n{text};;\n".replace("state", "y"), "utf-16"
    )
    TABLE.assign(title="x").to_csv(tmp_path / "items.csv")
    found = read(tmp_path / "log.csv", tmp_path / "items.csv", columns={"state": "y"})
    np.testing.assert_array_equal(found, read(LOG))


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (LOG.assign(state=4.5), "row 0: the state has '4.5'"),
        (LOG.assign(state=[0, -1, 1] * 40), "both 0 or no"),
        (LOG.assign(item="Heat"), "1 item without features, first 'Heat'"),
        (LOG.assign(item=None), "the item is missing"),
        (LOG.rename(columns={"state": "y"}), "cannot tell which column is the state"),
        (LOG.assign(propensity=0), "must be above 0 and at most 1"),
        (LOG[:0], "no rows"),
        (LOG.to_numpy(), "log must be a DataFrame"),
    ],
)
def test_a_bad_log_is_refused_with_its_cause(log, message):
    with pytest.raises(ValueError, match=message):
        bo.fit(log, TABLE)


@pytest.mark.slow
def test_the_command_reports_on_a_log(tmp_path, capsys):
    hostile = {"Film 00": "=<b>$x$"}
    LOG.replace(hostile).to_csv(tmp_path / "log.csv", index=False)
    TABLE.rename(index=hostile, columns={"a": "<i>$"}).to_csv(tmp_path / "items.csv")
    words = ["fit", f"{tmp_path}/log.csv", "--features", f"{tmp_path}/items.csv"]
    models = ["--using", "laplace", "--using", "laplace:prior_scale=0.01"]
    assert main([*words, *models, "--out", str(tmp_path)]) == 0
    assert "logistic predicts episodes that were left out best" in capsys.readouterr().out
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "theta[&lt;i&gt;$]" in page
    assert "<i>" not in page
    assert page.count("<img") == 2 * 7
    assert "'=<b>$x$" in pd.read_csv(tmp_path / "chances.csv")["item"].tolist()
    expected = bo.fit(LOG, TABLE).compare({}).loc["logistic", "elpd"]
    assert pd.read_csv(tmp_path / "models.csv", index_col=0).loc[
        "logistic", "elpd"
    ] == pytest.approx(expected)
    kept = bo.load(tmp_path / "fit.nc").summary()["mean"]
    np.testing.assert_allclose(kept, bo.fit(LOG, TABLE).summary()["mean"])
    assert bo.load(tmp_path / "fit-2.nc").inference == bo.Laplace(prior_scale=0.01)
    (tmp_path / "items.csv").rename(items := tmp_path / "chances.csv")
    assert main([*words[:3], str(items), "--out", str(tmp_path)]) == 2
    assert "is an input" in capsys.readouterr().err
    assert main([*words, "--using", "ridge", "--out", str(tmp_path)]) == 2
    assert "--using must be" in capsys.readouterr().err


def test_labels_and_positions_mean_the_same_in_any_frame():
    log, expected = uniform_log(40), read(uniform_log(40), FEATURES)
    as_floats = pd.DataFrame(FEATURES, np.arange(len(FEATURES), dtype=float))
    np.testing.assert_array_equal(read(log.astype({"item": float}), as_floats), expected)
    wide = pd.DataFrame(np.pad(log.to_numpy(int), [(0, 0), (1, 900)]))
    found = read(wide, FEATURES, columns={"episode": 1, "item": 2, "state": 3})
    np.testing.assert_array_equal(found, expected)


def test_contexts_in_a_doubtful_order_are_refused():
    with pytest.raises(ValueError, match="order of the log's rows or in that of the episodes' ids"):
        bo.fit(LOG[::-1], TABLE, transform=bo.Interactions(), contexts=np.ones((40, 1)))


def test_an_option_that_the_inference_lacks_is_refused(tmp_path, capsys):
    words = ["fit", "log.csv", "--features", "items.csv", "--out", str(tmp_path)]
    assert main([*words, "--using", "laplace:scale=5"]) == 2
    assert "has no option 'scale'" in capsys.readouterr().err
