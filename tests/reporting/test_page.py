import base64
import hashlib
import shlex
import warnings
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import optimize, special, stats

import bayes_oasm as bo
from tests import reference
from tests.problems import changed, small_problem
from tests.reporting.pages import FEATURES, POLICIES, SCRIPT, Page, Unfitted, awkward


def written(folder, results, *arguments):
    results.report(folder / "report.html", *arguments)
    return Page((folder / "report.html").read_text(encoding="utf-8"))


@contextmanager
def saved_axes():
    """Provide a list that gets the axes of every figure that Matplotlib saves."""
    axes, save = [], Figure.savefig

    def savefig(figure, *arguments, **options):
        axes.extend(figure.axes)
        return save(figure, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "savefig", savefig)
        yield axes


def parameters(axes):
    """Return the plot of the posteriors, and the names of its rows."""
    [ax] = [ax for ax in axes if ax.get_xlabel() == "value"]
    return ax, [label.get_text() for label in ax.get_yticklabels()]


@pytest.fixture(scope="module")
def shown(results, tmp_path_factory):
    return written(tmp_path_factory.mktemp("page"), awkward(results), POLICIES[0])


def test_the_page_needs_nothing_else_and_allows_nothing_else(shown):
    links = [v for _, own in shown.tags for k, v in own.items() if k in ("src", "href")]
    assert all(link.startswith(("data:", "#")) for link in links)
    assert {link[1:] for link in links if link[0] == "#"} == set(shown.text) - {None, "style"}
    [policy] = [own["content"] for _, own in shown.tags if "http-equiv" in own]
    digest = base64.b64encode(hashlib.sha256(shown.text["style"].encode()).digest()).decode()
    assert policy.startswith(f"default-src 'none'; img-src data:; style-src 'sha256-{digest}';")
    assert not any("style" in own for _, own in shown.tags)
    assert [bool(own["alt"]) for tag, own in shown.tags if tag == "img"] == [True] * 5


def test_labels_stay_text(shown):
    assert not {"script", "i", "b"} & {tag for tag, _ in shown.tags}
    assert all(SCRIPT in shown.text[section] for section in ("problem", "picks", "warnings"))
    assert POLICIES[0] in shown.table("ranking", 3)
    assert not {"\x1b", "\x07"} & set("".join(shown.text.values()))
    plotted = {POLICIES[0], r"=1+1\x1b[2J", f"theta[{FEATURES[0]}]", f"theta[{FEATURES[2]}]"}
    assert plotted <= shown.plotted_text()
    command = shown.text["reproduce"].splitlines()[2]
    assert shlex.split(command)[-1] == "it's <my> file.csv"


@pytest.mark.parametrize("baseline", ["lin", "oasm"])
def test_the_ranking_is_a_paired_t_test(results, baseline, tmp_path):
    returns = results.data["reward"].mean("episode").to_pandas()
    head, *rows = written(tmp_path, changed(results, Unfitted), baseline).rows["ranking"]
    rows = [[cell.strip() for cell in row] for row in rows]
    assert [row[0] for row in rows] == returns.mean(axis=1).sort_values().index[::-1].tolist()
    for name, *cells in (row for row in rows if row[0] != baseline):
        test = stats.ttest_rel(returns.loc[name], returns.loc[baseline])
        ends = map(float, cells[head.index("95% interval") - 1].split(" to "))
        assert list(ends) == pytest.approx(list(test.confidence_interval()), abs=0.006)
        clear = "clearly better" if test.statistic > 0 else "clearly worse"
        assert cells[-1] == (clear if test.pvalue < 0.05 else "not clear")


def test_the_words_say_which_differences_are_clear(results):
    def words(*gaps):
        data = results.data.copy()
        data["reward"] = 0 * data["reward"] + 10 + np.array([[0] * 5, *gaps])[:, :, None]
        return Page(changed(results, data=data)._repr_html_()).paragraphs[2:]

    lead, leader, baseline = words([3, 2, 3, 2, 3], [1, -1, 1, -1, 1])
    assert lead.startswith("ts has the highest per-step return, 12.60.")
    assert leader == "Clearly worse than ts: oasm and lin."
    assert (
        baseline == "Clearly better than the baseline, lin: ts. No clear difference from it: oasm."
    )
    lead, baseline = words([0] * 5, [-1, -2, -1, -2, -1])
    assert lead.startswith("lin and ts share the highest")
    assert baseline.endswith("oasm. Tied with it in every run: ts.")


def test_the_posterior_is_laplaces_under_the_policys_own_prior(results, tmp_path):
    run = results.data.sel(policy="lin", run=0)
    x, y = run["features"].values[run["item"].values.ravel()], run["state"].values.ravel()
    mode = optimize.minimize(
        lambda t: 4.0 * t @ t / 2 - special.log_expit((2 * y - 1) * (x @ t)).sum(), np.zeros(3)
    ).x
    with saved_axes() as axes:
        shown = written(tmp_path, changed(results, data=results.data.sel(policy=["lin"])))
    ax, names = parameters(axes)
    bars, dots, truths = ax.collections
    (low, high), median = np.array(bars.get_segments())[..., 0].T, dots.get_offsets()[:, 0]
    # The median of 1,000 draws has a standard error of 1% of the interval's width.
    assert (abs(median - mode) < 0.04 * (high - low)).all()
    spread = np.sqrt(np.linalg.inv(reference.hessian(mode, x, 4.0)).diagonal())
    np.testing.assert_allclose(high - low, 2 * 1.96 * spread, rtol=0.12)  # four standard errors
    truth = {name: bar[0, 0] for name, bar in zip(names, truths.get_segments(), strict=True)}
    assert truth == {"theta[a]": 2, "theta[é]": -2, "theta[c]": 1}
    inside = shown.table("posterior", 1)["lin"]["True theta inside"]
    assert inside == f"{((low < [2, -2, 1]) & (high > [2, -2, 1])).sum()} of 3"


class Odd(bo.Results):
    def fit(self, name, *arguments, **options):
        if name == "ts":
            raise ValueError("singular")
        warnings.warn("shaky", bo.NumericalWarning, stacklevel=1)
        thetas = [f"theta[{place}]" for place in range(2 if name == "lin" else 500)]
        table = pd.DataFrame(
            {"low": 0, "median": 1, "high": 2, "truth": np.nan}, [*thetas, "scale"]
        )
        return SimpleNamespace(draws=SimpleNamespace(parameters=table.head, chances=lambda: table))


def test_other_posteriors_and_failures_are_shown_for_what_they_are(results, tmp_path):
    with saved_axes() as axes:
        shown = written(tmp_path, changed(results, Odd))
    fitted = {f"fitted theta[{place}]" for place in range(12)}
    assert set(parameters(axes)[1]) == {*fitted, "scale", "theta[a]", "theta[é]", "theta[c]"}
    assert {"lin: shaky", "ts has no posterior here: singular"} <= set(shown.paragraphs)
    assert "only the first 12" in shown.text["posterior"]
    assert shown.rows["posterior"][0] == ["Policy", "Prior scale"]


def test_one_policy_one_run_one_episode_and_a_huge_catalogue(results, tmp_path):
    data = results.data.isel(policy=[0], run=[0], episode=[0], candidate=np.arange(100_000) % 40)
    shown = written(
        tmp_path, changed(results, data=data.assign_coords(candidate=np.arange(100_000)))
    )
    assert "nan" not in " ".join(shown.text.values()).split()
    assert "too large to fit" in shown.text["posterior"]
    assert "first 1 of 40 episodes" in shown.text["warnings"]
    assert "episodes=40, runs=1, seed=3" in shown.text["reproduce"]


def test_long_runs_give_small_curves(results, tmp_path):
    data = results.data.isel(episode=np.arange(20_000) % 40)
    data = data.assign_coords(episode=np.arange(1, 20_001))
    tags = written(tmp_path, changed(results, Unfitted, data=data)).tags
    assert max(len(own["src"]) for tag, own in tags if tag == "img") < 100_000


def test_an_older_file_gives_a_page_with_its_numerical_failures(tmp_path):
    old = bo.load(Path(__file__).parents[1] / "files" / "results-v1.nc")
    old.data["status"][0, 0, 1] = 1
    assert "did not converge" in written(tmp_path, changed(old, Unfitted)).text["warnings"]


def test_bad_arguments_leave_the_file_alone(results, tmp_path):
    (path := tmp_path / "report.html").write_text("kept")
    other = changed(results, data=results.data.isel(run=[0]))
    foreign = bo.calibrate(other, methods="tuned", policies="ts", episodes=40, progress=False)
    for options, message in [
        ({"baseline": "best"}, "no policy 'best'"),
        ({"calibration": 0.95}, "must come from bo.calibrate"),
        ({"calibration": foreign}, "other results"),
    ]:
        with pytest.raises(ValueError, match=message):
            results.report(path, **options)
    assert path.read_text() == "kept"


def test_notebook_displays(results):
    base = small_problem(labelled=True)
    problem = bo.Problem(base.features, base.objective, 3, base.states, description=SCRIPT)
    report = bo.calibrate(awkward(results), methods="tuned", episodes=40, progress=False)
    pages = [Page(thing._repr_html_()) for thing in (problem, awkward(results), report)]
    for shown in pages:
        assert not {"script", "i"} & {tag for tag, _ in shown.tags}
        rules = shown.text["style"].strip().splitlines()
        selectors = [s for rule in rules for s in rule.partition("{")[0].split(", ")]
        assert all(selector.startswith("div.bayes-oasm") for selector in selectors)
    assert SCRIPT in pages[0].text[None]
    assert f"Warning: odd {SCRIPT}" in pages[1].text[None]
    _, summary, head, first, *_ = pages[2].rows[None]
    assert (summary[0], first[0]) == ("tuned", POLICIES[0])
    coverage = first[head.index("Coverage")]
    assert coverage.startswith(f"{report.table()['coverage'][0]:.3f} ± ")


def test_a_calibration_panel_has_room_for_its_labels(results, tmp_path):
    settings = results.settings | {"truth": {"from_prior": True, "population": False}}
    ranked = changed(results, Unfitted, data=results.data.isel(run=[0]), settings=settings)
    options = {"methods": "laplace", "policies": "ts", "episodes": 40, "progress": False}
    with saved_axes() as axes:
        written(tmp_path, ranked, None, bo.calibrate(ranked, **options))
    panels = [ax for ax in axes if "ECDF" in ax.get_ylabel()]
    assert panels
    for ax in panels:
        drawn = ax.get_tightbbox()
        assert all(ax.figure.bbox.contains(*corner) for corner in (drawn.min, drawn.max))
