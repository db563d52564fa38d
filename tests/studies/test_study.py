"""Every mistake in a study is named, with its place, before any work."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import bayes_oasm as bo
from tests.command import main
from tests.studies.studies import SMALL, generated, sweep, write_study

BROKEN = """\
def branching(belief, step):
    return belief.pulls if step.episode > 1 else belief.wins

def no_problem(size=1):
    return size
"""


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        (
            "seeds = 1\n",
            "",
            "a study has no option 'seeds'; it takes problems",
        ),
        ("seeds = 1\n", "", "Did you mean 'seed'?"),
        ("baseline = 'lin'\n", "", ": baseline: there is no 'lin'"),
        ("", "runs = 3", "[policies.oasm]: runs belongs at the top"),
        ("", "[policies.oasm]", "not valid TOML: Cannot declare ('policies', 'oasm') twice"),
        ("", "[policies.best]", "[policies.best]: invalid choice of policy: 'best'"),
        ("", "[policies.a]\npolicy = ['oasm']", "[policies.a]: policy cannot be a list"),
        (
            "",
            "[policies.linoasm]\nrh = 1",
            "[policies.linoasm]: linoasm has no option 'rh'",
        ),
        ("", "[policies.linoasm]\nrho = tuned", "line 12, column 7). Text needs straight quotes"),
        ("", "[policies.linoasm]\nrho =\xa01", "The file has no-break spaces"),
        ("", "[policies.greedy]\nepsilon = '0.1'", "must be a finite number, not '0.1'"),
        ("", "[policies.linoasm]\nrho = []", "[policies.linoasm]: rho is an empty list"),
        (
            "",
            "[policies.linoasm]\nrho = [1, 1.0]",
            "[policies.linoasm]: rho lists 1.0 twice",
        ),
        (
            "",
            "[policies.linoasm]\nrho = {to = 1}",
            "[policies.linoasm]: rho must be a value",
        ),
        ("", "[policies.linoasm]\nnorm-bound = 1\nnorm_bound = 2", "norm_bound is given twice"),
        (
            "",
            "[policies.linoasm]\ndelta = 0.1\n\n# why\nrho = [\n  1,\n  -1,\n]",
            "[policies.linoasm]: linoasm: rho must be at least 0, not -1",
        ),
        ("", "[policies.linoasm-theory]\nnorm_bound = 1e6", 'on small: rho="theory" overflows'),
        ("", "[policies.ts-nuts]\nmodel = 'gone.py:f'", "[policies.ts-nuts]: model: cannot read"),
        ("", "[policies.a]\npolicy = 'own.py:best'", "[policies.a]: own.py defines no"),
        (
            "",
            "[policies.a]\npolicy = 'broken.py:branching'\ninference = 'counts'",
            "[policies.a], on small: the index 'branching' (broken.py, line 2",
        ),
        ("", "[problems.b]\nitem = 3", "[problems.b]: 'b' has no option 'item'; it takes"),
        ("", "[problems.b]\nitem = 3", "Did you mean 'items'?"),
        ("", "[problems.b]\nitems = 4\nbudget = [1, 5]", "[problems.b]: budget is 5"),
        ("", "[problems.b]\nratings = 'gone.csv'", "[problems.b]: ratings: cannot read"),
        ("", "[problems.b]\nrank = 2", "[problems.b]: 'rank' applies only with"),
        ("", "[problems.b]\nproblem = 'broken.py:no_problem'", "must return a bo.Problem, not int"),
        ("", "[problems.b]\nproblem = 'broken.py:no_problem'\nsise = 2", "Did you mean 'size'?"),
    ],
)
def test_a_mistake_is_named_before_any_work(before, after, message, tmp_path, capsys):
    study = write_study(tmp_path, before + SMALL + after)
    (tmp_path / "broken.py").write_text(BROKEN)
    assert main(["sweep", str(study), "--out", str(tmp_path / "out")]) == 2
    printed = capsys.readouterr()
    last = printed.err.splitlines()[-1]
    assert re.fullmatch(f"bayes-oasm: error: .*study.toml.*{re.escape(message)}.*", last)
    assert not printed.out
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (3, "study must be the path"),
        ("absent.toml", "cannot read absent.toml"),
        ({}, "study['policies']: policies must be one or more named tables"),
        ({"policies": ["oasm", "oasm"]}, "policies lists 'oasm' twice"),
        ({"policies": ["oasm"], "runs": [1, 2]}, "study['runs']: runs must be a whole number"),
        ({"policies": {"a": bo.OASM}}, "study['policies']['a']: a policy must be a name"),
        ({"policies": {"a": {"policy": bo.Thompson(), "scale": -1}}}, "['a']: Thompson: scale"),
        (
            {"policies": ["oasm"], "problems": {"a": {"problem": generated(), "items": 3}}},
            "no option 'items'",
        ),
        ({"policies": ["oasm"], "seed": range(400), "episodes": range(1, 400)}, "159,600 cells"),
        ({"policies": ["oasm"], "runs": 10**6, "episodes": 10**9}, "GiB"),
    ],
)
def test_a_mistake_in_a_dict_is_named(study, message, tmp_path):
    with pytest.raises(ValueError, match=re.escape(message)):
        sweep(study, tmp_path)


def planned(study, out):
    """Return a study's table, from an executor that takes no work."""
    closed = ThreadPoolExecutor(1)
    closed.shutdown()
    with pytest.warns(UserWarning, match="after shutdown|more are in"):
        return sweep(study, out, closed).table()


def test_a_file_from_windows_reads_the_same(tmp_path):
    plain = planned(write_study(tmp_path), tmp_path)
    assert plain[["episodes", "seed"]].values.tolist() == [[30, 0], [30, 0], [30, 1], [30, 1]]
    (tmp_path / "windows.toml").write_bytes(SMALL.replace("\n", "\r\n").encode("utf-8-sig"))
    pd.testing.assert_frame_equal(planned(tmp_path / "windows.toml", tmp_path), plain)
    (tmp_path / "wide.toml").write_bytes(SMALL.encode("utf-16"))
    with pytest.raises(ValueError, match="is not UTF-8"):
        sweep(tmp_path / "wide.toml", tmp_path)


def test_lists_are_axes_but_for_an_option_that_takes_one(tmp_path):
    (tmp_path / "items.csv").write_text("id,w,x,y\na,1,2,0\nb,2,0,1\nc,9,1,5\n")
    (tmp_path / "states.csv").write_text("a,b,c\n1,0,1\n")
    files = {"features": tmp_path / "items.csv", "states": tmp_path / "states.csv", "budget": 1}
    problems = {
        "a": files | {"ignore": ["x", "y"], "radius": [1, "none"]},
        "b": files | {"ignore": [[], ["x"]]},
    }
    table = planned({"policies": ["oasm"], "problems": problems, "runs": 1}, tmp_path)
    assert table[["problem", "radius", "ignore"]].fillna("").values.tolist() == [
        ["a", 1, "['x', 'y']"],
        ["a", "none", "['x', 'y']"],
        ["b", "", "[]"],
        ["b", "", "['x']"],
    ]


def test_workers_without_dask_say_what_to_install(tmp_path, monkeypatch, capsys):
    for name, module in list(sys.modules.items()):  # forget any earlier import of Dask
        if name.startswith("bayes_oasm.") and "distributed" in vars(module):
            monkeypatch.delattr(name)
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert main(["sweep", str(write_study(tmp_path)), "--workers", "2"]) == 2
    assert "pip install '.[dask]' in a clone" in capsys.readouterr().err
