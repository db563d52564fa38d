"""The keywords of users' functions, and the variants, as options."""

from functools import partial

import numpy as np
import pytest

import bayes_oasm as bo
from tests.command import compared, main
from tests.studies.studies import SMALL, TINY, generated, sweep, write_study

MINE = """\
import bayes_oasm as bo

def ucb(belief, step, c=1.0, *, unused=0):
    return belief.estimate() + c / (1 + belief.pulls)

def needy(belief, step, c):
    return ucb(belief, step, c)

def loose(belief, step, **options):
    return ucb(belief, step, **options)

def make(c, inference=bo.Counts()):
    return bo.Policy(inference, lambda belief, step: ucb(belief, step, c))

def tuned(width=1.0):
    return bo.LinOASM(2 * width)

def nothing():
    return None

policy = bo.Policy(bo.Counts(), ucb)
"""


@pytest.fixture(autouse=True)
def mine(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(MINE)
    monkeypatch.chdir(tmp_path)


def named(spec, *flags):
    (policy,) = compared("--items=40", f"--policy={spec}", *flags)[1].values()
    return policy


@pytest.mark.parametrize("name", ["ucb", "needy", "loose", "policy"])
def test_an_indexs_keyword_stands_beside_the_policys_options(name):
    policy = named(f"mine.py:{name}:c=2,inference=ridge,regularization=3,refit=pick")
    assert (policy.index.keywords, policy.refit) == ({"c": 2}, "pick")
    assert policy.inference == bo.Ridge(regularization=3)


def test_a_function_gets_its_arguments_and_its_policy_the_rest():
    assert named("mine.py:tuned") == bo.LinOASM(2.0)
    assert named("mine.py:tuned:width=3,regularization=4") == bo.LinOASM(6, regularization=4)
    assert named("mine.py:make:c=1,inference=ridge").inference == bo.Ridge()
    assert named("variants.inflated:scale=3") == bo.variants.inflated(3)
    assert named("variants.greedy:transform=adaptive").transform == bo.AdaptiveFeatures()
    assert named("variants.greedy", "--adaptive-features").transform == bo.AdaptiveFeatures()


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("mine.py:ucb:d=2", "no option 'd'; it takes inference, transform"),
        ("mine.py:needy:d=2", "no option 'd'"),
        ("mine.py:needy", "needy needs 'c' too"),
        ("mine.py:make", "missing 1 required positional argument: 'c'"),
        ("mine.py:nothing", "must return a policy"),
        ("mine.py:tuned:width=-1", "rho must be at least 0, not -2"),
        ("variants.inflate", "there is no 'variants.inflate'"),
        ("variants.inflated:scale=-1", "variants.inflated: scale must be"),
    ],
)
def test_mistakes_are_named(spec, message, capsys):
    assert main(["compare", "--items=40", "--policy", spec]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            "[policies.a]\npolicy = 'mine.py:ucb'\nunsued = 1",
            "policies.a].*Did you mean 'unused'",
        ),
        (
            "[policies.variants.inflated]\nscal = 1",
            "variants.inflated].*Did you mean 'scale'",
        ),
        ("[policies.variants.inflated]\ngrid = 3", "variants.inflated].*grid must be"),
    ],
)
def test_a_studys_mistakes_are_placed(tmp_path, table, message):
    with pytest.raises(ValueError, match=message):
        sweep(write_study(tmp_path, SMALL + table), "out")


def ucb(belief, step, c=1.0, unused=0):
    return belief.estimate() + c / (1 + belief.pulls)


@pytest.mark.slow
def test_keywords_are_axes_in_files_and_dicts_and_are_saved(tmp_path):
    tables = (
        "[policies.index]\npolicy = 'mine.py:ucb'\ninference = 'counts'\nc = [0, 2]\n"
        "[policies.made]\npolicy = 'mine.py:make'\nc = [0, 2]\n"
    )
    found = sweep(write_study(tmp_path, SMALL.replace("[0, 1]", "0") + tables), "out")
    policies = {str(c): bo.Policy(bo.Counts(), partial(ucb, c=c)) for c in (0, 2)}
    direct = bo.compare(generated(), policies, 30, 2, progress=False).summary()["regret"]
    assert direct.nunique() == 2
    np.testing.assert_allclose(found.summary()["regret"][1:], [*direct, *direct])
    index, made = (bo.load(found.out / found.table()["cell"][row]).settings for row in (4, 8))
    assert index["arguments"] == made["arguments"] == {"c": 2}
    assert index["policies"]["Policy"]["index"] == {"function": "ucb", "keywords": {"c": 2}}
    table = {"policy": ucb, "inference": "counts", "c": [0, 2]}
    assert sweep(TINY | {"policies": {"mine": table}}, "out").reused == 2
    assert sweep(TINY | {"policies": {"mine": table | {"unused": 1}}}, "out").reused == 0


@pytest.mark.slow
@pytest.mark.parametrize("spec", ["mine.py:needy:c=2,inference=counts", "mine.py:make:c=2"])
def test_a_game_resumes_with_its_keywords(spec, tmp_path, monkeypatch, capsys):
    rows = "".join(f"{item},{item % 7},{item % 5}\n" for item in range(40))
    (tmp_path / "items.csv").write_text(f"id,a,b\n{rows}")
    monkeypatch.setattr("builtins.input", lambda _: "y")
    assert main(["play", "--features=items.csv", f"--policy={spec}"]) == 0
    code = spec if "make" in spec else "mine.py:needy"
    assert main(["play", f"--code={code}"]) == 0, capsys.readouterr().err
    assert "after 2 games" in capsys.readouterr().err
